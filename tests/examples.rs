//! The examples, as processes against a real cluster.

#![cfg(unix)]
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

use std::path::PathBuf;
use std::process::Stdio;

use rusqlite::Connection;
use rustix::process::{Pid, Signal, kill_process};
use steady_kafka::TopicPartition;
use steady_kafka::admin::OffsetAt;
use steady_kafka_integration_tests::{AnyCluster, CLUSTER_VARIABLE, in_time, soon};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

/// Cargo does not build examples for a run of some of the tests, so this asks it to.
fn built(example: &str) -> PathBuf {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    // Cargo set these for this test. Build scripts that watch them would all run again.
    let is_ours =
        |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for name in std::env::vars().map(|(name, _)| name).filter(is_ours) {
        cargo.env_remove(name);
    }
    let output = cargo
        .args([
            "build",
            "--workspace",
            "--message-format=json",
            "--example",
            example,
        ])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let messages =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    let path = messages.filter_map(|message| Some(message.unwrap()["executable"].as_str()?.into()));
    path.last().expect("cargo names the example")
}

fn example(name: &str, kafka: &AnyCluster, arguments: [&str; 2]) -> Command {
    let mut command = Command::new(built(name));
    command
        .args(arguments)
        .env_clear()
        .env(CLUSTER_VARIABLE, kafka.locator())
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    command
}

async fn stop(child: &mut Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), signal).unwrap();
    assert!(
        in_time("the example to end", child.wait())
            .await
            .unwrap()
            .success()
    );
}

async fn get(url: &str) -> String {
    let (address, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
    let request = format!("GET /{path} HTTP/1.1\r\nHost: {address}\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_to_string(&mut reply).await.unwrap();
    reply
}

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

/// The output of an example that ends by itself.
async fn output_of(mut command: Command) -> String {
    let output = in_time("the example to end", command.output())
        .await
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn typed_orders_come_back_past_a_record_that_is_not_json_on_any_cluster() {
    AnyCluster::lend(async |kafka| {
        let topic = kafka.topic("typed", 1).await;
        kafka.produce(&topic, ["not JSON"]).await;
        let group = kafka.group("typed");
        let output = output_of(example("json_orders", kafka, [&topic, &group])).await;
        let expected = [
            r#"Order { customer: "ann", cents: 250 }"#,
            r#"Order { customer: "bob", cents: 1999 }"#,
        ];
        assert_eq!(output.lines().collect::<Vec<_>>(), expected);
        assert_eq!(kafka.committed(&group).await.values().sum::<i64>(), 3);
    })
    .await;
}

#[tokio::test]
async fn a_trace_goes_on_under_a_new_span_on_any_cluster() {
    const TRACE: &str = "00-0123456789abcdef0123456789abcdef-";
    AnyCluster::lend(async |kafka| {
        let from = kafka.topic("traced", 1).await;
        let to = kafka.topic("checked", 1).await;
        let parent = format!("{TRACE}00000000000000aa-01");
        kafka.group("traced.checker");
        kafka
            .produce_with(&from, &[("traceparent", &parent)], ["paid"])
            .await;

        let log = output_of(example("trace_context", kafka, [&from, &to])).await;
        let passed = kafka.read(&to).await;
        let child = str::from_utf8(passed[0].header("traceparent").unwrap()).unwrap();
        assert!(passed[0].headers().len() == 1 && child.starts_with(TRACE) && child != parent);
        let spans = format!("partition=0 offset=0 attempt=1}}:check{{traceparent={child:?}}}");
        assert!(log.contains(&spans), "{log}");
    })
    .await;
}

#[tokio::test]
async fn prometheus_is_told_what_the_consumer_has_done_on_any_cluster() {
    AnyCluster::lend(async |kafka| {
        let topic = kafka.topic("watched", 2).await;
        kafka.produce(&topic, ["a", "b", "c"]).await;
        let group = kafka.group("watched.watched");
        let mut service = example("prometheus", kafka, [&topic, "0"]).spawn().unwrap();
        let mut lines = BufReader::new(service.stdout.take().unwrap()).lines();
        let url = in_time("a line", lines.next_line()).await.unwrap().unwrap();
        let line =
            format!(r#"records_acknowledged_total{{client_id="steady-kafka",group="{group}"}} 3"#);
        soon("the count", async || get(&url).await.contains(&line)).await;
        stop(&mut service, Signal::INT).await;
    })
    .await;
}
