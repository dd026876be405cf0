//! The harness itself: what it starts is Kafka, and what it reports is true.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use steady_kafka_integration_tests::*;
use tokio::net::TcpStream;

async fn kcat_round_trips(version: Version) {
    let kafka = Cluster::shared(version).await;
    let topic = kafka.fresh_topic("witness", 2).await;
    kafka
        .kcat()
        .args(["-p", "1", "-K", ":"])
        .produce(&topic, ["a:1", "b:2"])
        .await;

    let records = kafka.kcat().consume(&topic).await;
    let seen: Vec<_> = records
        .iter()
        .map(|r| (r.partition, r.offset, r.key.as_deref(), r.value.as_deref()))
        .collect();
    assert_eq!(
        seen,
        [(1, 0, Some("a"), Some("1")), (1, 1, Some("b"), Some("2"))]
    );
    assert_eq!(kafka.end_offsets(&topic).await, [0, 2]);

    let group = unique("witness");
    kafka.commit(&group, &topic, 1, 1).await;
    assert_eq!(kafka.committed(&group, &topic).await, [None, Some(1)]);
    assert_eq!(kafka.group(&group).await.members, 0);
}

#[tokio::test]
async fn every_zookeeper_release_starts_and_carries_records() {
    for version in Version::ALL.into_iter().filter(|&version| version <= V2_8) {
        kcat_round_trips(version).await;
    }
}

#[tokio::test]
async fn every_kraft_release_starts_and_carries_records() {
    for version in Version::ALL.into_iter().filter(|&version| version > V2_8) {
        kcat_round_trips(version).await;
    }
}

#[tokio::test]
async fn the_console_tools_carry_records() {
    for version in [V0_9, V4_4] {
        let kafka = Cluster::shared(version).await;
        let topic = kafka.fresh_topic("console", 1).await;
        kafka.console().produce(&topic, ["one", "two"]).await;
        assert_eq!(kafka.console().consume(&topic, 2).await, ["one", "two"]);
    }
}

#[tokio::test]
async fn topics_grow_lose_records_and_vanish() {
    for version in [V0_11, V4_4] {
        let kafka = Cluster::shared(version).await;
        let topic = kafka
            .topic(&unique("changing"))
            .config("retention.ms", -1)
            .create()
            .await;
        kafka.kcat().produce(&topic, ["a", "b", "c"]).await;
        kafka.grow_topic(&topic, 2).await;
        kafka.delete_records(&topic, 0, 2).await;
        assert_eq!(kafka.start_offsets(&topic).await, [2, 0]);
        kafka.delete_topic(&topic).await;
        assert!(!kafka.topics().await.contains(&topic));
    }
}

#[tokio::test]
async fn a_java_source_runs_on_the_jars_of_its_release() {
    let source = "class Main { public static void main(String[] args) { System.out.print(
        args[0] + org.apache.kafka.common.utils.AppInfoParser.getVersion()); } }";
    assert_eq!(
        java::run_source(V0_9, source, &["v"], b"").await,
        b"v0.9.0.1"
    );
}

#[tokio::test]
async fn a_killed_broker_hands_over_and_comes_back_upgraded() {
    let kafka = Cluster::builder(V0_9)
        .size(2)
        .property("inter.broker.protocol.version", "0.9.0")
        .property("log.message.format.version", "0.9.0")
        .start()
        .await;
    kafka.topic("orders").assignment(&[&[1, 0]]).create().await;
    kafka.kcat().produce("orders", ["kept"]).await;

    kafka.kill(1).await;
    soon("a new leader", async || {
        kafka.leaders("orders").await == [Some(0)]
    })
    .await;
    kafka.restart_as(1, V0_10_2).await;
    soon("a full set of replicas", async || {
        kafka.in_sync("orders").await[0].len() == 2
    })
    .await;
    kafka.terminate(0).await;
    soon("the upgraded leader", async || {
        kafka.leaders("orders").await == [Some(1)] && kafka.end_offsets("orders").await > vec![0]
    })
    .await;
    assert_eq!(
        Kcat::new(&kafka.address(1), V0_10_2).values("orders").await,
        ["kept"]
    );
}

#[tokio::test]
async fn a_frozen_broker_loses_its_partitions_and_returns() {
    let kafka = Cluster::builder(V4_4)
        .size(2)
        .separate_controller()
        .relayed()
        .start()
        .await;
    kafka.topic("orders").assignment(&[&[0, 1]]).create().await;
    assert_eq!(
        kafka.relay(0).connections(),
        0,
        "only clients cross a relay"
    );

    kafka.freeze(0);
    soon("a new leader", async || {
        kafka.leaders("orders").await == [Some(1)]
    })
    .await;
    kafka.thaw(0);
    soon("a full set of replicas", async || {
        kafka.in_sync("orders").await[0].len() == 2
    })
    .await;
    kafka.kcat().produce("orders", ["relayed"]).await;
    assert!(kafka.relay(1).count(key::PRODUCE) > 0);
}

#[tokio::test]
#[should_panic(expected = "Invalid value many for configuration num.partitions")]
async fn a_broker_that_cannot_start_fails_the_test_with_its_log() {
    Cluster::builder(V0_9)
        .property("num.partitions", "many")
        .start()
        .await;
}

/// Runs itself again as a child that starts a broker, and kills that child.
#[tokio::test]
async fn no_broker_outlives_a_killed_test() {
    if std::env::var_os("STEADY_TEST_VICTIM").is_some() {
        let kafka = Cluster::shared(V0_9).await;
        println!("\nstarted {} {}", kafka.address(0), kafka.dir().display());
        let _ = std::io::stdin().read(&mut [0]);
        return;
    }
    let mut victim = Command::new(std::env::current_exe().unwrap())
        .args(["no_broker_outlives_a_killed_test", "--nocapture"])
        .env("STEADY_TEST_VICTIM", "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(victim.stdout.as_mut().unwrap()).lines();
    let line = lines
        .find_map(|line| Some(line.unwrap().strip_prefix("started ")?.to_owned()))
        .unwrap();
    let (address, dir) = line.split_once(' ').unwrap();
    assert!(TcpStream::connect(address).await.is_ok());

    victim.kill().unwrap();
    victim.wait().unwrap();
    soon("the broker to end", async || {
        TcpStream::connect(address).await.is_err()
    })
    .await;
    soon("its files to go", async || !std::fs::exists(dir).unwrap()).await;
}
