//! The programs that double nothing when they are killed.

use super::*;

#[tokio::test]
async fn the_sink_loses_nothing_and_doubles_nothing_when_it_is_killed_on_any_cluster() {
    AnyCluster::lend(async |kafka| {
        let topic = kafka.topic("sink", 3).await;
        let group = kafka.group("sink.sqlite-sink");
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("sink.db");
        let mut command = example("sqlite_sink", kafka, [&topic, path.to_str().unwrap()]);
        // A static member takes over from its dead self without waiting for the session to end.
        command
            .env("KAFKA_GROUP_INSTANCE_ID", "only")
            .env("KAFKA_GROUP_PROTOCOL", "classic")
            .env("KAFKA_MAX_POLL_RECORDS", "50");
        let count = |what: &str| {
            let query = format!("SELECT count({what}) FROM records");
            let db = Connection::open(&path).unwrap();
            // The table is missing until the sink has started.
            db.query_row(&query, (), |row| row.get::<_, i64>(0))
                .unwrap_or(0)
        };

        let mut total = 0;
        for _ in 0..3 {
            kafka
                .produce(&topic, (total..total + 20_000).map(|n| n.to_string()))
                .await;
            total += 20_000;
            let (before, mut sink) = (count("*"), command.spawn().unwrap());
            soon("the sink to be at work", async || count("*") > before).await;
            sink.kill().await.unwrap();
        }
        let mut sink = command.spawn().unwrap();
        kafka.produce(&topic, ["last"]).await;
        soon("every record", async || {
            count("DISTINCT value") == total + 1
        })
        .await;
        stop(&mut sink, Signal::INT).await;
        assert_eq!(count("*"), total + 1);
        assert!(kafka.committed(&group).await.is_empty());
    })
    .await;
}

#[tokio::test]
async fn the_enricher_writes_each_payment_once_when_it_is_killed_on_any_cluster() {
    AnyCluster::lend(async |kafka| {
        let topic = kafka.topic("payments", 2).await;
        let enriched = kafka.topic("payments.enriched", 1).await;
        let invalid = kafka.topic("payments.invalid", 1).await;
        kafka.group("payments.enricher");
        let payments = (0..599).map(|cents| format!("c{}:{cents}", cents % 10));
        let payments = ["c3:lots".to_owned()].into_iter().chain(payments);
        kafka.produce(&topic, payments).await;

        let mut command = example("enricher", kafka, [&topic, &kafka.name("id")]);
        command
            .env("KAFKA_GROUP_INSTANCE_ID", "only")
            .env("KAFKA_GROUP_PROTOCOL", "classic");
        let mut first = command.spawn().unwrap();
        let has_output = async || {
            let end = [(TopicPartition::new(&enriched, 0), OffsetAt::End)];
            let ends = kafka.admin().list_offsets(end).await.all().unwrap();
            ends.values().sum::<i64>() > 100
        };
        soon("some output", has_output).await;
        first.kill().await.unwrap();
        let mut second = command.spawn().unwrap();
        // The first may have finished, and the second is not to be signalled before it is at work.
        kafka.produce(&topic, ["c9:599"]).await;
        let mut seen = kafka.values(&enriched, 600).await;
        assert_eq!(kafka.values(&invalid, 1).await, ["lots"]);
        stop(&mut second, Signal::TERM).await;

        let line = |cents| format!(r#"{{"cents":{cents},"fee":{}}}"#, cents / 50);
        let mut expected: Vec<_> = (0..600).map(line).collect();
        expected.sort();
        seen.sort();
        assert_eq!(seen, expected);
    })
    .await;
}
