//! Deadlines, pings and optional headers, on real brokers.

use std::time::Duration;

use futures::future::join_all;
use steady_kafka::admin::{Acl, AclOperation, AclResource, Admin, ConfigChanges, ConfigResource};
use steady_kafka::*;
use steady_kafka_integration_tests::*;

use super::consumer::connect;

const SOON: Duration = Duration::from_millis(500);

#[tokio::test]
async fn a_ping_is_answered_by_every_generation_of_broker() {
    for version in [V0_9, V0_10_2, V0_11, V2_8, V4_4] {
        let client = connect(Cluster::shared(version).await).await;
        for _ in 0..3 {
            client.ping(PATIENCE).await.unwrap();
        }
    }
}

#[tokio::test]
async fn optional_headers_are_dropped_only_where_they_cannot_be_stored() {
    for (version, format, headers) in [
        (V0_9, None, 0),
        (V0_10_2, None, 0),
        (V0_11, Some("0.10.2"), 0),
        (V2_8, Some("0.10.2"), 0),
        (V0_11, None, 1),
    ] {
        let kafka = Cluster::shared(version).await;
        let topic = kafka.topic(&unique("optional"));
        let topic = match format {
            Some(format) => topic.config("message.format.version", format),
            None => topic,
        };
        let topic = topic.create().await;
        let producer = Producer::builder(&connect(kafka).await).build().unwrap();
        let mut record = OwnedRecord::to(&topic);
        record.set_value("v").set_optional_header("h", "1");
        producer.send(record.as_record()).await.unwrap();
        let log = kafka.kcat().consume(&topic).await;
        assert_eq!((log.len(), log[0].headers.len()), (1, headers), "{version}");
    }
}

/// The broker refuses a numbered batch, which then loses a record and goes in a new epoch.
#[tokio::test]
async fn a_record_is_withdrawn_from_a_refused_batch_without_breaking_the_sequence() {
    // Later releases lower `min.insync.replicas` to the number of replicas.
    let kafka = Cluster::shared(V2_8).await;
    let (topic, client) = (
        kafka.fresh_topic("withdrawn", 2).await,
        connect(kafka).await,
    );
    let (producer, admin) = (
        Producer::builder(&client).build().unwrap(),
        Admin::new(&client),
    );
    let require_replicas = async |count: &str| {
        let changes = ConfigChanges::new().set("min.insync.replicas", count);
        let altered = admin.alter_configs([(ConfigResource::Topic(topic.clone()), changes)]);
        altered.await.all().unwrap();
    };
    let to = |value| Record::to(&topic).partition(0).value(value);
    producer.send(to("first")).await.unwrap();
    require_replicas("2").await;
    soon("refusals", async || {
        let probe = producer.send(to("probe").partition(1).deadline(SOON)).await;
        probe.is_err_and(|error| error.code() == Some(code::NOT_ENOUGH_REPLICAS))
    })
    .await;

    // One that is on its way at its deadline is unknown, so there are several deadlines.
    let a = producer.try_enqueue(to("a")).unwrap();
    let names = Vec::from_iter((1..=8).map(|n| (n, format!("late-{n}"))));
    let late = names
        .iter()
        .map(|(n, name)| to(name).deadline(SOON / 2 * *n));
    let late = Vec::from_iter(late.map(|record| producer.try_enqueue(record).unwrap()));
    let b = producer.try_enqueue(to("b")).unwrap();
    let late = join_all(late).await.into_iter().map(Result::unwrap_err);
    let withdrawn = names
        .iter()
        .zip(late)
        .filter(|(_, it)| it.outcome() == Outcome::NotStored);
    let withdrawn = Vec::from_iter(withdrawn.map(|((_, name), _)| name));
    require_replicas("1").await;
    let stored = [a.await, b.await, producer.send(to("last")).await].map(Result::unwrap);

    let mut log = kafka.kcat().consume(&topic).await;
    log.retain(|record| record.partition == 0);
    let log = Vec::from_iter(log.into_iter().filter_map(|record| record.value));
    assert!(
        !withdrawn.is_empty() && !withdrawn.iter().any(|name| log.contains(name)),
        "{log:?}"
    );
    let found = stored.map(|at| &log[at.offset().unwrap() as usize]);
    assert_eq!(found, ["a", "b", "last"]);
}

/// Only sequence numbers make a broker say that a format is old.
#[tokio::test]
async fn optional_headers_are_dropped_for_an_old_format_without_idempotence_too() {
    let kafka = Cluster::builder(V0_11)
        .property(
            "authorizer.class.name",
            "kafka.security.auth.SimpleAclAuthorizer",
        )
        .property("allow.everyone.if.no.acl.found", true)
        .start()
        .await;
    let old = kafka
        .topic("old")
        .config("message.format.version", "0.10.2");
    let (old, new) = (old.create().await, kafka.fresh_topic("new", 1).await);
    let client = connect(&kafka).await;
    let (user, cluster) = ("User:ANONYMOUS", AclResource::Cluster);
    let rules = [
        Acl::allow(user, AclOperation::All, cluster, "kafka-cluster"),
        Acl::deny(
            user,
            AclOperation::IdempotentWrite,
            cluster,
            "kafka-cluster",
        ),
    ];
    Admin::new(&client).create_acls(rules).await.all().unwrap();

    let producer = Producer::builder(&client).build().unwrap();
    let send = |record: Record<'_>| {
        let mut record = OwnedRecord::from(record);
        record.set_optional_header("optional", "1");
        producer.try_enqueue(record.as_record()).unwrap()
    };
    let to = |value| Record::to(&old).value(value);
    let results = join_all([to("a"), to("b").header("needed", "1"), to("c")].map(send)).await;
    assert!(!producer.guarantees(&new).await.unwrap().idempotence());
    let codes = Vec::from_iter(results.iter().map(|it| it.as_ref().err()?.code()));
    assert_eq!(codes, [None, Some(code::UNKNOWN_SERVER_ERROR), None]);
    assert_eq!(kafka.kcat().values(&old).await, ["a", "c"]);
    send(Record::to(&new).value("d")).await.unwrap();
    assert_eq!(kafka.kcat().consume(&new).await[0].headers.len(), 1);
}
