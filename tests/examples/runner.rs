//! The services on the runner.

use super::*;

#[tokio::test]
async fn the_order_service_charges_each_order_once_across_a_restart_on_any_cluster() {
    AnyCluster::lend(async |kafka| {
        let topic = kafka.topic("orders", 3).await;
        let dead = kafka.topic("orders.dead", 1).await;
        let group = kafka.group("orders.billing");
        let orders = (0..1000).map(|cents| format!("c{}:{cents}", cents % 10));
        let orders = ["c3:lots".to_owned()].into_iter().chain(orders);
        kafka
            .produce_with(&topic, &[("trace", "abc")], orders)
            .await;

        let mut charged = Vec::new();
        for enough in [100, 1000] {
            let mut service = example("order_service", kafka, [&topic, "0"])
                .spawn()
                .unwrap();
            let mut lines = BufReader::new(service.stdout.take().unwrap()).lines();
            let mut next = async || in_time("a line", lines.next_line()).await.unwrap();
            let url = next().await.unwrap();
            while charged.len() < enough {
                charged.push(next().await.unwrap());
            }
            soon("health", async || {
                get(&url).await.starts_with("HTTP/1.0 200 OK")
            })
            .await;
            stop(&mut service, Signal::TERM).await;
            while let Some(line) = next().await {
                charged.push(line);
            }
        }

        charged.sort_by_key(|line| line.split(' ').nth(1).unwrap().to_owned());
        let of = |c| {
            (c..1000)
                .step_by(10)
                .map(move |cents| format!("charged \"c{c}\" {cents}"))
        };
        assert_eq!(charged, (0..10).flat_map(of).collect::<Vec<_>>());
        assert_eq!(kafka.committed(&group).await.values().sum::<i64>(), 1001);
        let [letter] = &kafka.read(&dead).await[..] else {
            panic!("one dead letter");
        };
        assert_eq!(
            (letter.key(), letter.value()),
            (Some(&b"c3"[..]), Some(&b"lots"[..]))
        );
        for (name, value) in [
            ("trace", "abc"),
            ("dead-letter.topic", &topic),
            ("dead-letter.reason", "permanent"),
        ] {
            assert_eq!(letter.header(name), Some(value.as_bytes()));
        }
    })
    .await;
}

#[tokio::test]
async fn the_batch_sink_loses_nothing_through_a_rebalance_a_locked_database_and_a_kill_on_any_cluster()
 {
    AnyCluster::lend(async |kafka| {
        let topic = kafka.topic("sales", 4).await;
        let dead = kafka.topic("sales.dead", 1).await;
        let first_tier = kafka.topic("sales.retry-2s", 1).await;
        let second_tier = kafka.topic("sales.retry-10s", 1).await;
        let last_tier = kafka.topic("sales.retry-600s", 1).await;
        let group = kafka.group("sales.batch-sink");
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("sales.db");
        let db = Connection::open(&path).unwrap();
        db.execute_batch(
            "PRAGMA journal_mode = WAL; CREATE TABLE customers (name TEXT PRIMARY KEY);
             INSERT INTO customers VALUES ('c0'), ('c1'), ('c2'), ('c3'), ('c4'), ('c5'), ('c6');",
        )
        .unwrap();
        let count = |what: &str| {
            let query = format!("SELECT count({what}) FROM orders");
            db.query_row(&query, (), |row| row.get::<_, i64>(0))
                .unwrap()
        };
        let sell = async |cents: std::ops::Range<i64>| {
            (kafka.produce(&topic, cents.map(|n| format!("c{}:{n}", n % 7)))).await;
        };
        let mut command = example("batch_sink", kafka, [&topic, path.to_str().unwrap()]);
        command
            .arg("127.0.0.1:0")
            .env("KAFKA_GROUP_PROTOCOL", "classic")
            .env("KAFKA_SESSION_TIMEOUT_MS", "6000")
            .env("KAFKA_HEARTBEAT_INTERVAL_MS", "500");
        let mut start = async || {
            let mut sink = command.spawn().unwrap();
            let mut lines = BufReader::new(sink.stdout.take().unwrap()).lines();
            let url = in_time("a line", lines.next_line()).await.unwrap().unwrap();
            (sink, url)
        };

        kafka.produce(&topic, ["c3:lots"]).await;
        sell(0..10_000).await;
        let (mut first, url) = start().await;
        soon("the first rows", async || count("*") > 0).await;
        let (mut second, _) = start().await;
        sell(10_000..20_000).await;
        soon("the rebalance", async || {
            let groups = kafka.admin().describe_groups([&group]).await.all().unwrap();
            let members = groups[&group].members();
            members.len() == 2 && members.iter().all(|it| !it.partitions().is_empty())
        })
        .await;

        db.execute_batch("BEGIN IMMEDIATE").unwrap();
        sell(20_000..30_000).await;
        soon("the lock to show", async || {
            get(&url).await.contains(" 503 ")
        })
        .await;
        db.execute_batch("COMMIT").unwrap();
        let before = count("*");
        soon("more rows", async || count("*") > before).await;
        first.kill().await.unwrap();

        kafka.produce(&topic, ["late:30000"]).await;
        assert_eq!(kafka.values(&second_tier, 1).await, ["30000"]);
        (db.execute_batch("INSERT INTO customers VALUES ('late')")).unwrap();
        soon("every order", async || count("DISTINCT cents") == 30_001).await;
        stop(&mut second, Signal::TERM).await;

        assert_eq!(count("*"), 30_001);
        assert_eq!(kafka.values(&dead, 1).await, ["lots"]);
        assert_eq!(kafka.values(&first_tier, 1).await, ["30000"]);
        assert!(kafka.read(&last_tier).await.is_empty());
    })
    .await;
}
