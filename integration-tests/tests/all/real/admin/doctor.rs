//! The doctor's warnings and the migration guard.

use steady_kafka::doctor::{Check, Doctor, KeyPlacement, Status, Step};
use steady_kafka::{Partitioning, Producer, Record};
use steady_kafka_integration_tests::{Cluster, PATIENCE, V0_9, V4_4, unique};

use super::{connect, finds, settings};

#[tokio::test]
async fn risks_are_warnings_and_lost_records_are_a_failure() {
    let kafka = Cluster::shared(V4_4).await;
    let (name, group) = (unique("risky"), unique("slow"));
    let topic = kafka
        .topic(&name)
        .config("unclean.leader.election.enable", true);
    topic.config("retention.ms", 36_000_000).create().await;
    let producer = Producer::builder(&connect(kafka).await.0).build().unwrap();
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    for hours in [9, 9, 0] {
        let record = Record::to(&name)
            .value("v")
            .timestamp_millis(Some(now - hours * 3_600_000));
        producer.send(record).await.unwrap();
    }
    let examine_at = async |offset| {
        kafka.commit(&group, &name, 0, offset).await;
        Doctor::new(settings(kafka))
            .topic(&name)
            .group(&group)
            .step_timeout(PATIENCE)
            .run()
            .await
            .unwrap()
    };
    let report = examine_at(1).await;
    report.require_no_failure().unwrap();
    finds(
        &report,
        Step::Durability,
        Status::Warning,
        "acks=all means one replica",
    );
    finds(
        &report,
        Step::Durability,
        Status::Warning,
        "unclean leader election is on",
    );
    finds(
        &report,
        Step::Retention,
        Status::Warning,
        "close to retention",
    );
    finds(&report, Step::Rights, Status::Ok, "may be joined");
    finds(
        &examine_at(2).await,
        Step::Retention,
        Status::Ok,
        "well ahead",
    );
    kafka.delete_records(&name, 0, 2).await;
    finds(
        &examine_at(1).await,
        Step::Retention,
        Status::Failed,
        "are gone",
    );
}

#[tokio::test]
async fn the_partitioner_of_another_client_is_named() {
    let kafka = Cluster::shared(V4_4).await;
    let (client, _) = connect(kafka).await;
    for (theirs, ours) in [
        ("partitioner=murmur2", Partitioning::Murmur2),
        ("partitioner=fnv1a", Partitioning::Fnv1a),
        (
            "partitioner=consistent_random",
            Partitioning::ConsistentRandom,
        ),
    ] {
        let topic = kafka.fresh_topic("keyed", 3).await;
        let kcat = kafka.kcat().args(["-K", ":", "-X", theirs]);
        kcat.produce(&topic, (0..60).map(|n| format!("key-{n}:v")))
            .await;
        let sample = KeyPlacement::sample(&client, &topic).await.unwrap();
        assert_eq!((sample.written_by(), sample.keys()), (Some(ours), 60));
        match sample.require(Partitioning::Murmur2) {
            Ok(()) => assert_eq!(ours, Partitioning::Murmur2),
            Err(error) => assert!(error.to_string().ends_with(theirs), "{error}"),
        }
    }
}

#[tokio::test]
async fn kafka_0_9_is_examined_unharmed_and_unchanged() {
    let kafka = Cluster::builder(V0_9).relayed().start().await;
    kafka.topic("t").partitions(3).create().await;
    let kcat = kafka.kcat().args(["-K", ":"]);
    kcat.produce("t", (0..3000).map(|n| format!("key-{n}:v")))
        .await;
    let doctor = Doctor::new(settings(&kafka))
        .group("g")
        .step_timeout(PATIENCE);
    let report = doctor.clone().topic("t").run().await.unwrap();
    report.require_no_failure().unwrap();
    finds(&report, Step::Versions, Status::Warning, "Kafka 0.9");
    // On a busy machine the rate may be low enough for a warning.
    let is_measured =
        |check: &Check| check.step() == Step::Link && check.bytes_per_second().is_some();
    assert!(report.checks().iter().any(is_measured), "{report}");
    finds(&report, Step::Partitioner, Status::Warning, "librdkafka");
    finds(
        &doctor.topic("typo").run().await.unwrap(),
        Step::Leaders,
        Status::Failed,
        "does not exist",
    );
    assert_eq!(kafka.topics().await, ["t"]);
    assert!((17..100).all(|key| kafka.relay(0).count(key) == 0));
}
