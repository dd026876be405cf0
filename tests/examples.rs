//! The examples, as processes against a real cluster.

#![cfg(unix)]
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

use std::path::PathBuf;
use std::process::Stdio;

use rusqlite::Connection;
use rustix::process::{Pid, Signal, kill_process};
use steady_kafka::TopicPartition;
use steady_kafka::admin::OffsetAt;
use steady_kafka_integration_tests::{AnyCluster, CLUSTER_VARIABLE, Cluster, V4_4, in_time, soon};
use steady_kafka_testkit::{TestCluster, TestRegistry};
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

const TRACE: &str = "00-0123456789abcdef0123456789abcdef-";

/// The status of an HTTP request, which carries a trace context.
async fn status_of(address: &str, request: &str) -> u16 {
    let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
    let request = format!(
        "{request} HTTP/1.0\r\ntraceparent: {TRACE}00000000000000aa-01\r\ncontent-length: 4\r\n\r\npaid"
    );
    stream.write_all(request.as_bytes()).await.unwrap();
    in_time("an answer", stream.read_to_string(&mut reply))
        .await
        .unwrap();
    reply.split(' ').nth(1).unwrap().parse().unwrap()
}

#[tokio::test]
async fn the_http_service_answers_truly_while_its_broker_is_frozen_or_away() {
    let kafka = Cluster::builder(V4_4).start().await;
    let topic = kafka.fresh_topic("orders", 2).await;
    let mut service = Command::new(built("http_orders"))
        .args([&topic, "0"])
        .env_clear()
        .env(CLUSTER_VARIABLE, kafka.bootstrap())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let (mut output, mut url) = (
        BufReader::new(service.stdout.take().unwrap()),
        String::new(),
    );
    in_time("a line", output.read_line(&mut url)).await.unwrap();
    let address = url.trim().trim_start_matches("http://");
    let spans = tokio::spawn(async move {
        let mut spans = String::new();
        output.read_to_string(&mut spans).await.map(|_| spans)
    });

    // An order's id is its index here.
    let mut answers = Vec::new();
    let mut order_until = async |status: u16| {
        soon("a round of orders with that status", async || {
            let ids = answers.len()..answers.len() + 20;
            let post = async |id| status_of(address, &format!("POST /orders/{id}")).await;
            let round = futures::future::join_all(ids.map(post)).await;
            answers.extend_from_slice(&round);
            round.iter().all(|it| *it == status)
        })
        .await;
    };
    let is_ready = async || status_of(address, "GET /ready").await == 200;

    order_until(201).await;
    soon("readiness", is_ready).await;
    kafka.freeze(0);
    // Orders leave until as many batches are in flight as may be, and then they are withdrawn.
    order_until(503).await;
    assert!(!is_ready().await);
    kafka.thaw(0);
    order_until(201).await;
    kafka.kill(0).await;
    order_until(503).await;
    assert!(!is_ready().await);
    kafka.restart(0).await;
    soon("readiness", is_ready).await;
    order_until(201).await;
    stop(&mut service, Signal::TERM).await;

    let (log, spans) = (
        kafka.kcat().consume(&topic).await,
        spans.await.unwrap().unwrap(),
    );
    assert!(answers.contains(&504));
    for (id, status) in answers.iter().enumerate() {
        let copies = log
            .iter()
            .filter(|it| it.key == Some(id.to_string()))
            .count();
        let is_true = matches!((status, copies), (201, 1) | (503, 0) | (504, 0 | 1));
        assert!(is_true, "order {id} got {status}, and has {copies} copies");
    }
    for record in &log {
        let [(name, Some(value))] = &record.headers[..] else {
            panic!("{:?}", record.headers);
        };
        let span = value.strip_prefix(TRACE).unwrap().trim_end_matches("-01");
        assert!(name == "traceparent" && spans.contains(span), "{value}");
    }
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

#[tokio::test]
async fn the_lookup_answers_from_the_whole_topic_and_follows_it_on_any_cluster() {
    AnyCluster::lend(async |kafka| {
        let topic = kafka.topic("prices", 3).await;
        kafka
            .produce(&topic, ["apple:1", "pear:2", "apple:3"])
            .await;
        let mut command = Command::new(built("price_lookup"));
        command
            .arg(&topic)
            .env_clear()
            .env(CLUSTER_VARIABLE, kafka.locator());
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        let mut lookup = command.spawn().unwrap();
        let mut stdin = lookup.stdin.take().unwrap();
        let mut lines = BufReader::new(lookup.stdout.take().unwrap()).lines();
        let mut ask = async |product: &str| {
            stdin
                .write_all(format!("{product}\n").as_bytes())
                .await
                .unwrap();
            in_time("an answer", lines.next_line())
                .await
                .unwrap()
                .unwrap()
        };
        assert_eq!(ask("apple").await, "apple: 3");
        assert_eq!(ask("plum").await, "plum: not for sale");

        kafka.produce(&topic, ["plum:4"]).await;
        soon("the new price", async || ask("plum").await == "plum: 4").await;
        drop(stdin);
        assert!(
            in_time("the example to end", lookup.wait())
                .await
                .unwrap()
                .success()
        );
    })
    .await;
}

#[tokio::test]
async fn an_avro_order_is_registered_sent_and_handled() {
    let cluster = TestCluster::builder().topic("orders", 1).listen(0).build();
    let (registry, file) = (
        TestRegistry::listen(0).unwrap(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    let (brokers, url) = (cluster.bootstrap(), registry.url());
    let properties = format!("bootstrap.servers={brokers}\nschema.registry.url={url}\n");
    std::fs::write(&file, properties).unwrap();

    let mut example = Command::new(built("avro_orders"));
    example.arg(file.path()).arg("orders").kill_on_drop(true);
    let output = in_time("the example to end", example.output())
        .await
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let handled = String::from_utf8(output.stdout).unwrap();
    assert_eq!(
        handled.trim(),
        r#"Some("o-17"): Some(Order { item: "tea", cents: 250 })"#
    );
    assert_eq!(registry.subjects(), ["orders-value"]);
    let records = cluster.partition("orders", 0).records();
    assert_eq!(records[0].value().unwrap(), b"\0\0\0\0\x01\x06tea\xf4\x03");
}
