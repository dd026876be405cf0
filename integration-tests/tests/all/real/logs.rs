//! Logs that a real broker has rewritten: by compaction, and with its own timestamps.

use std::time::{Duration, UNIX_EPOCH};

use steady_kafka::{Client, Compression, Producer, Reader, Record};
use steady_kafka_integration_tests::{Cluster, V0_10_2, V4_4, in_time, soon, unique};
use steady_kafka_protocol::record::RawBatch;

use super::consumer::connect;
use crate::consuming::read;

/// Stores `records` as one batch of a producer of its own.
async fn store<'a>(
    client: &Client,
    compression: Compression,
    records: impl IntoIterator<Item = Record<'a>>,
) {
    let builder = Producer::builder(client).compression(compression);
    let producer = builder.linger(Duration::from_secs(3600)).build().unwrap();
    for record in records {
        producer.enqueue(record).await.unwrap();
    }
    producer.flush().await.unwrap();
}

/// The last offset and the count of each batch in the first segment of a topic.
fn on_disk(kafka: &Cluster, topic: &str) -> Option<Vec<(i64, i32)>> {
    let path = kafka.dir().join(format!("data-0/{topic}-0/{:020}.log", 0));
    let mut log = std::fs::read(path).ok()?.into();
    let batches = std::iter::from_fn(|| RawBatch::split(&mut log).ok()?);
    Some(
        batches
            .map(|batch| (batch.last_offset(), batch.record_count()))
            .collect(),
    )
}

#[tokio::test]
async fn compacted_batches_without_a_tail_or_without_records_are_read_past() {
    let kafka = Cluster::shared(V4_4).await;
    let topic = (kafka
        .topic(&unique("compacted"))
        .config("cleanup.policy", "compact"))
    .config("segment.ms", 60_000)
    .config("min.cleanable.dirty.ratio", 0.0);
    let (topic, client) = (topic.create().await, connect(kafka).await);
    // The last batch is so much later than the others that it begins a new segment.
    let now = UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let record = |key: &'static str, age| {
        Record::to(&topic)
            .key(key)
            .value(key)
            .timestamp_millis(now - age)
    };
    for keys in [&["a", "x"][..], &["y"], &["x", "y"]] {
        store(
            &client,
            Compression::None,
            keys.iter().map(|key| record(key, 600_000)),
        )
        .await;
    }
    store(&client, Compression::None, [record("z", 0)]).await;
    // A producer's last batch outlives its records, for the sake of its sequence number.
    soon("the cleaner", async || {
        on_disk(kafka, &topic) == Some(vec![(1, 1), (2, 0), (4, 2)])
    })
    .await;

    let one_batch = Client::builder()
        .bootstrap(kafka.bootstrap())
        .property("fetch.max.bytes", "1");
    let one_batch = one_batch.unwrap().connect().await.unwrap();
    for (from, rest) in [
        (0, &["a", "x", "y", "z"][..]),
        (1, &["x", "y", "z"]),
        (2, &["x", "y", "z"]),
    ] {
        let reader = Reader::builder(&one_batch)
            .partition_from(&topic, 0, from)
            .stop_at_end();
        assert_eq!(
            read(&mut reader.open().await.unwrap(), usize::MAX).await,
            rest
        );
    }
}

#[tokio::test]
async fn the_brokers_time_wins_where_it_is_set_and_a_batch_may_span_years() {
    const TIMES: [i64; 3] = [1_600_000_000_000, 1_000_000_000_000, 1_700_000_000_000];
    for version in [V0_10_2, V4_4] {
        let kafka = Cluster::shared(version).await;
        let client = connect(kafka).await;
        for kind in ["CreateTime", "LogAppendTime"] {
            let topic = kafka
                .topic(&unique("stamped"))
                .config("message.timestamp.type", kind);
            let topic = topic.config("retention.ms", -1).create().await;
            let began = UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
            let records = TIMES.map(|time| Record::to(&topic).value("v").timestamp_millis(time));
            store(&client, Compression::Gzip, records).await;

            let mut reader = Reader::builder(&client).topic(&topic).open().await.unwrap();
            let witnessed = kafka.kcat().consume(&topic).await;
            assert_eq!(witnessed.len(), TIMES.len());
            for (given, theirs) in TIMES.into_iter().zip(witnessed) {
                let ours = in_time("a record", reader.recv()).await.unwrap().unwrap();
                let ours = ours.timestamp_millis();
                match kind {
                    "CreateTime" => assert_eq!([ours, theirs.timestamp], [Some(given); 2]),
                    _ => assert!(
                        ours > Some(began - 60_000) && ours == theirs.timestamp,
                        "{version}: {ours:?}"
                    ),
                }
            }
        }
    }
}
