//! The `verifiable` program beside Apache's `VerifiableProducer` and `VerifiableConsumer`.
//!
//! The events of both implementations are held to the rules that Apache's system tests apply.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use serde_json::Value;
use steady_kafka_integration_tests::{Cluster, Peer, V4_4, in_time, soon, unique};

const PROGRAM: &str = env!("CARGO_BIN_EXE_verifiable");
const PARTITIONS: usize = 4;

/// A record's partition, offset, key and value.
type Row = (i64, i64, String, String);

fn events(lines: &[String]) -> Vec<Value> {
    let parse = |line: &String| serde_json::from_str(line).expect(line);
    lines.iter().map(parse).collect()
}

fn number(event: &Value, member: &str) -> i64 {
    (event[member].as_i64()).unwrap_or_else(|| panic!("no {member} in {event}"))
}

fn rows(events: &[Value], name: &str) -> Vec<Row> {
    let row = |event: &Value| {
        let [key, value] = ["key", "value"].map(|it| event[it].as_str().unwrap().to_owned());
        (
            number(event, "partition"),
            number(event, "offset"),
            key,
            value,
        )
    };
    let named = events.iter().filter(|event| event["name"] == name);
    named.map(row).collect()
}

/// What a consumer has reported.
#[derive(Default)]
struct Report {
    records: Vec<Row>,
    assignment: BTreeSet<i64>,
    /// The partitions that it has committed since its last rebalance.
    committed: BTreeSet<i64>,
    /// The partitions of its failed commits, whose records another member may repeat.
    failed: BTreeSet<i64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Rebalancing {
    Eager,
    Cooperative,
    ConsumerProtocol,
}

impl Rebalancing {
    fn flags(self) -> &'static str {
        match self {
            Self::Eager => "",
            Self::Cooperative => {
                "--assignment-strategy org.apache.kafka.clients.consumer.CooperativeStickyAssignor"
            }
            Self::ConsumerProtocol => "--group-protocol consumer",
        }
    }

    /// Panics at the first event that the system tests would refuse.
    fn replay(self, lines: &[String]) -> Report {
        let events = events(lines);
        let mut report = Report {
            records: rows(&events, "record_data"),
            ..Report::default()
        };
        let (mut is_joined, mut positions) = (false, BTreeMap::new());
        for event in &events {
            let items = |member: &str| {
                let items = event[member].as_array().unwrap().iter();
                items.map(|item| (number(item, "partition"), item))
            };
            match event["name"].as_str().unwrap() {
                "partitions_assigned" => {
                    is_joined = true;
                    report.committed.clear();
                    if self == Self::Eager {
                        report.assignment.clear();
                    }
                    for (partition, _) in items("partitions") {
                        assert!(report.assignment.insert(partition), "{event}");
                    }
                }
                "partitions_revoked" => {
                    is_joined &= self == Self::ConsumerProtocol;
                    report.committed.clear();
                    positions.clear();
                    for (partition, _) in items("partitions") {
                        assert!(report.assignment.remove(&partition), "{event}");
                    }
                }
                "records_consumed" => {
                    assert!(is_joined, "{event}");
                    for (partition, range) in items("partitions") {
                        let [min, max] = ["minOffset", "maxOffset"].map(|it| number(range, it));
                        assert!(report.assignment.contains(&partition), "{event}");
                        assert_eq!(number(range, "count"), max - min + 1, "{event}");
                        let expected = positions.insert(partition, max + 1);
                        assert!(expected.is_none_or(|next| next == min), "{event}");
                    }
                }
                "offsets_committed" if event["success"] == true => {
                    for (partition, commit) in items("offsets") {
                        let offset = number(commit, "offset");
                        assert_eq!(positions.get(&partition), Some(&offset), "{event}");
                        report.committed.insert(partition);
                    }
                }
                "offsets_committed" => report.failed.extend(items("offsets").map(|it| it.0)),
                _ => {}
            }
        }
        report
    }
}

/// Stops a program, and checks that it reported its start and its end.
async fn stop(peer: Peer) -> Vec<String> {
    let lines = peer.stop().await;
    let names = Vec::from_iter(events(&lines).iter().map(|event| event["name"].clone()));
    assert_eq!(names[0], "startup_complete");
    assert_eq!(
        names.iter().filter(|it| *it == "shutdown_complete").count(),
        1
    );
    lines
}

/// A group in which one consumer has left, and the other has taken over its partitions.
struct Group {
    id: String,
    rebalancing: Rebalancing,
    left: Report,
    remaining: Peer,
}

impl Group {
    async fn share_and_hand_over(kafka: &Cluster, topic: &str, rebalancing: Rebalancing) -> Self {
        let id = unique("verifiable");
        let flags = format!(
            "--bootstrap-server {} --topic {topic} --group-id {id} --verbose {}",
            kafka.bootstrap(),
            rebalancing.flags(),
        );
        let ours = Peer::steady_verifiable(PROGRAM, "consumer", &flags);
        let theirs = Peer::apache_verifiable(V4_4, "VerifiableConsumer", &flags).await;
        for member in [&theirs, &ours] {
            soon("a share of both producers' records", async || {
                let report = rebalancing.replay(&member.values());
                let has = |prefix| report.records.iter().any(|row| row.3.starts_with(prefix));
                report.committed.len() == PARTITIONS / 2
                    && report.assignment == report.committed
                    && has("1.")
                    && has("2.")
            })
            .await;
        }

        let (leaving, remaining) = match rebalancing {
            Rebalancing::Cooperative => (theirs, ours),
            _ => (ours, theirs),
        };
        let left = rebalancing.replay(&stop(leaving).await);
        assert_eq!(left.assignment, BTreeSet::new());
        soon("the handover", async || {
            rebalancing.replay(&remaining.values()).committed.len() == PARTITIONS
        })
        .await;
        Self {
            id,
            rebalancing,
            left,
            remaining,
        }
    }

    async fn expect(self, kafka: &Cluster, topic: &str, stored: &BTreeSet<Row>) {
        let ends = Vec::from_iter(kafka.end_offsets(topic).await.into_iter().map(Some));
        soon("the last commit", async || {
            kafka.committed(&self.id, topic).await == ends
        })
        .await;
        let remaining = self.rebalancing.replay(&stop(self.remaining).await);
        let mut consumed = BTreeSet::new();
        for row in self.left.records.iter().chain(&remaining.records) {
            let may_repeat = self.left.failed.contains(&row.0) || remaining.failed.contains(&row.0);
            assert!(
                consumed.insert(row.clone()) || may_repeat,
                "{row:?} came twice"
            );
        }
        assert_eq!(consumed.symmetric_difference(stored).next(), None);
    }
}

#[tokio::test]
async fn each_verifiable_client_confirms_what_apaches_reports() {
    let kafka = Cluster::shared(V4_4).await;
    let topic = &kafka.fresh_topic("verifiable", PARTITIONS as i32).await;
    let flags = |prefix| {
        format!(
            "--bootstrap-server {} --topic {topic} --throughput 30 --repeating-keys 12 \
             --value-prefix {prefix}",
            kafka.bootstrap(),
        )
    };
    let producers = [
        Peer::steady_verifiable(PROGRAM, "producer", &flags(1)),
        Peer::apache_verifiable(V4_4, "VerifiableProducer", &flags(2)).await,
    ];
    let groups = [
        Rebalancing::Eager,
        Rebalancing::Cooperative,
        Rebalancing::ConsumerProtocol,
    ];
    let groups = join_all(groups.map(|it| Group::share_and_hand_over(kafka, topic, it))).await;

    let (mut stored, mut partition_of_key) = (BTreeSet::new(), BTreeMap::new());
    for (prefix, producer) in (1..).zip(producers) {
        let events = events(&stop(producer).await);
        let rows = rows(&events, "producer_send_success");
        let summary = events.iter().find(|it| it["name"] == "tool_data").unwrap();
        assert_eq!(summary["acked"], rows.len());
        for (partition, _, key, value) in &rows {
            let number: usize = value[2..].parse().unwrap();
            assert_eq!(*value, format!("{prefix}.{number}"));
            assert_eq!(*key, (number % 12).to_string());
            let first = partition_of_key.entry(key.clone()).or_insert(*partition);
            assert_eq!(first, partition, "the partition of the key {key}");
        }
        stored.extend(rows);
    }
    join_all(
        groups
            .into_iter()
            .map(|it| it.expect(kafka, topic, &stored)),
    )
    .await;
}

#[tokio::test]
async fn the_verifiable_clients_stop_after_max_messages() {
    let kafka = Cluster::shared(V4_4).await;
    let (topic, group) = (kafka.fresh_topic("verifiable", 1).await, unique("limited"));
    let run = async |role: &str, flags: &str| {
        let mut command = tokio::process::Command::new(PROGRAM);
        command.args([role, "--broker-list", &kafka.bootstrap(), "--topic", &topic]);
        let output = command.args(flags.split(' ')).kill_on_drop(true).output();
        let output = in_time(role, output).await.unwrap();
        assert!(output.status.success(), "{output:?}");
        Vec::from_iter(
            str::from_utf8(&output.stdout)
                .unwrap()
                .lines()
                .map(String::from),
        )
    };
    let sent = run("producer", "--max-messages 50 --repeating-keys 1 --acks 1").await;
    let stored = rows(&events(&sent), "producer_send_success");
    assert_eq!(stored.len(), 50);

    let flags = format!("--max-messages 7 --group-id {group} --verbose");
    let report = Rebalancing::Eager.replay(&run("consumer", &flags).await);
    assert_eq!(report.records, stored[..7]);
    assert_eq!(kafka.committed(&group, &topic).await, [Some(7)]);
}
