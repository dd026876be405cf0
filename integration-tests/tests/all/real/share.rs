//! What the portable scenarios leave out of share groups: old brokers, lost connections and rights.

use std::ops::Range;
use std::time::{Duration, Instant};

use steady_kafka::admin::{Acl, AclOperation, AclResource, Admin};
use steady_kafka::{
    Client, Credentials, ErrorKind, Outcome, Producer, Record, Sasl, ShareConsumer,
};
use steady_kafka_integration_tests::{
    Cluster, Fault, PATIENCE, V0_9, V3_9, V4_4, key, soon, unique,
};

use crate::sharing::{accept, first_of, next, seen};

const RESET: &str = "share.auto.offset.reset";

pub(super) async fn client(kafka: &Cluster) -> Client {
    let builder = Client::builder().bootstrap(kafka.bootstrap());
    builder.connect().await.unwrap()
}

/// A new topic. Its name also serves for the group.
pub(super) async fn queue(kafka: &Cluster, partitions: i32, values: Range<u32>) -> String {
    let name = unique("queue");
    kafka.topic(&name).partitions(partitions).create().await;
    write(kafka, &name, values).await;
    name
}

pub(super) async fn write(kafka: &Cluster, topic: &str, values: Range<u32>) {
    let kcat = kafka.kcat().args(["-z", "gzip"]);
    kcat.produce(topic, values.map(|n| n.to_string())).await;
}

pub(super) async fn join(kafka: &Cluster, queue: &str) -> ShareConsumer {
    let builder = ShareConsumer::builder(&client(kafka).await, queue);
    builder.topic(queue).join().await.unwrap()
}

#[tokio::test]
async fn an_older_broker_gives_a_clear_error() {
    for version in [V0_9, V3_9] {
        let client = client(Cluster::shared(version).await).await;
        let joined = ShareConsumer::builder(&client, "g").topic("t").join().await;
        let error = joined.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("need Kafka 4.2"), "{error}");
    }
}

#[tokio::test]
async fn a_member_gets_only_committed_records_and_finishes_the_aborted_ones() {
    let kafka = Cluster::shared(V4_4).await;
    let (queue, client) = (queue(kafka, 1, 0..1).await, client(kafka).await);
    let builder = Producer::builder(&client);
    let mut producer = builder.transactional(&queue).await.unwrap();
    let record = |value: &'static str| Record::to(&queue).value(value);
    for (value, commits) in [("1", false), ("2", true), ("3", false)] {
        let transaction = producer.begin().await.unwrap();
        transaction.send(record(value)).await.unwrap();
        match commits {
            true => transaction.commit().await.unwrap(),
            false => transaction.abort().await.unwrap(),
        }
    }
    let open = producer.begin().await.unwrap();
    open.send(record("4")).await.unwrap();

    let consumer = join(kafka, &queue).await;
    assert_eq!(accept(&consumer, 2).await, [(0, 1), (2, 1)]);
    let early = tokio::time::timeout(Duration::from_secs(1), consumer.recv()).await;
    assert!(early.is_err(), "{early:?}");
    open.commit().await.unwrap();
    assert_eq!(accept(&consumer, 1).await, [(4, 1)]);
    consumer.close(PATIENCE).await.unwrap();

    // The aborted records are finished, so not even a member that would take them gets them.
    write(kafka, &queue, 5..6).await;
    let dirty = Client::builder().bootstrap(kafka.bootstrap());
    let dirty = dirty.property("isolation.level", "read_uncommitted");
    let builder = ShareConsumer::builder(&dirty.unwrap().connect().await.unwrap(), &queue);
    assert_eq!(
        first_of(builder.topic(&queue).join().await.unwrap()).await,
        5
    );
}

#[tokio::test]
async fn locks_are_renewed_and_lost_connections_are_reported_and_survived() {
    const LOCK: Duration = Duration::from_secs(9);
    let kafka = Cluster::builder(V4_4)
        .relayed()
        .property("group.share.min.record.lock.duration.ms", 1000)
        .property("group.share.record.lock.duration.ms", LOCK.as_millis())
        .start()
        .await;
    let (queue, relay) = (queue(&kafka, 1, 0..1).await, kafka.relay(0));
    let consumer = join(&kafka, &queue).await;

    // Four renewals take longer than the lock lasts. The broker would refuse a late accept. The
    // record is held for two of them, and waits for its retry during the others.
    let renewals = |count| {
        soon("renewals", async move || {
            relay.count(key::SHARE_ACKNOWLEDGE) >= count
        })
    };
    let delivery = next(&consumer).await;
    renewals(2).await;
    delivery.release();
    renewals(4).await;
    let delivery = next(&consumer).await;
    assert_eq!((seen(&delivery), delivery.attempt()), ((0, 1), 2));
    delivery.accept();
    consumer.flush().await.unwrap();

    write(&kafka, &queue, 1..2).await;
    let delivery = next(&consumer).await;
    relay.on_next(key::SHARE_ACKNOWLEDGE, Fault::LoseRequest);
    delivery.accept();
    let error = consumer.flush().await.unwrap_err();
    assert_eq!(error.outcome(), Outcome::Unknown, "{error}");
    assert!(error.to_string().contains("offset 1"), "{error}");
    let again = next(&consumer).await;
    assert_eq!(seen(&again), (1, 2));
    again.accept();
    consumer.flush().await.unwrap();

    kafka.kill(0).await;
    kafka.restart(0).await;
    write(&kafka, &queue, 2..3).await;
    let delivery = next(&consumer).await;
    assert_eq!(seen(&delivery).0, 2);
    delivery.accept();
    consumer.flush().await.unwrap();

    write(&kafka, &queue, 3..4).await;
    let delivery = next(&consumer).await;
    relay.stall();
    delivery.accept();
    let error = consumer
        .close(Duration::from_millis(200))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("offset 3"), "{error}");
    relay.heal();

    // Where the group forbids renewals, a failing record outlasts its lock and is not acquired
    // again meanwhile. The second partition keeps the fetches going.
    let strict = self::queue(&kafka, 2, 0..0).await;
    (kafka.configure_group(&strict, "share.renew.acknowledge.enable", "false")).await;
    (kafka.kcat().args(["-p", "0"]).produce(&strict, ["0"])).await;
    let consumer = join(&kafka, &strict).await;
    let mut delivery = next(&consumer).await;
    let lock_ends_by = Instant::now() + LOCK;
    while Instant::now() < lock_ends_by {
        delivery.release();
        delivery = next(&consumer).await;
        assert_eq!(seen(&delivery), (0, 1));
    }
    (kafka.kcat().args(["-p", "1"]).produce(&strict, ["1"])).await;
    let other = next(&consumer).await;
    assert_eq!(seen(&other), (1, 1));
    other.accept();
    delivery.accept();
    let error = consumer.flush().await.unwrap_err();
    assert_eq!(error.partition(), Some(0), "{error}");
    let again = next(&consumer).await;
    assert_eq!(seen(&again), (0, 2));

    // A refused renewal leaves the lock in force for its term.
    let before = relay.count(key::SHARE_ACKNOWLEDGE);
    soon("a renewal", async || {
        relay.count(key::SHARE_ACKNOWLEDGE) > before
    })
    .await;
    again.accept();
    consumer.close(PATIENCE).await.unwrap();
}

#[tokio::test]
async fn without_the_right_to_prepare_a_new_group_join_gives_the_command() {
    let login = "org.apache.kafka.common.security.plain.PlainLoginModule required user_ann=\"pw\";";
    let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let kafka = Cluster::builder(V4_4)
        .listener("SECURE", "SASL_PLAINTEXT")
        .property("sasl.enabled.mechanisms", "PLAIN")
        .property("listener.name.secure.plain.sasl.jaas.config", login)
        .property("authorizer.class.name", authorizer)
        .property("super.users", "User:ANONYMOUS")
        .property("group.share.delivery.count.limit", 2)
        .start()
        .await;
    let (topic, root) = (queue(&kafka, 1, 0..2).await, client(&kafka).await);
    let allow = |operation, resource, name: &str| Acl::allow("User:ann", operation, resource, name);
    let rules = [
        allow(AclOperation::Read, AclResource::Topic, &topic),
        allow(AclOperation::Read, AclResource::Group, "*"),
        allow(AclOperation::DescribeConfigs, AclResource::Group, "visible"),
        allow(AclOperation::AlterConfigs, AclResource::Group, "own"),
    ];
    let admin = Admin::new(&root);
    admin.create_acls(rules.clone()).await.all().unwrap();
    soon("the rules to show", async || {
        admin.list_acls().await.unwrap().len() == rules.len()
    })
    .await;
    let ann = Client::builder()
        .bootstrap(format!("localhost:{}", kafka.listener_port(0, "SECURE")))
        .sasl(Sasl::plain(Credentials::new("ann", "pw")));
    let ann = ann.connect().await.unwrap();
    let builder = |group| ShareConsumer::builder(&ann, group).topic(&topic);

    for (group, quoted) in [("visible", "visible"), ("hidden $x", "'hidden $x'")] {
        let error = builder(group).join().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Denied);
        let command_end = format!("--entity-name {quoted} --add-config {RESET}=earliest");
        assert!(error.to_string().ends_with(&command_end), "{error}");
        assert!(admin.describe_groups([group]).await.all().is_err());
        kafka.configure_group(group, RESET, "earliest").await;
    }
    assert_eq!(first_of(builder("visible").join().await.unwrap()).await, 0);
    let unchecked = builder("hidden $x").keep_group_config();
    assert_eq!(first_of(unchecked.join().await.unwrap()).await, 0);
    // Once the group exists, Read is enough.
    assert_eq!(
        first_of(builder("hidden $x").join().await.unwrap()).await,
        1
    );

    // Read is also enough to check a transaction. The limit stays hidden, and is 2.
    let producer = Producer::builder(&root).transactional(&topic);
    let mut producer = producer.await.unwrap();
    let transaction = producer.begin().await.unwrap();
    let record = Record::to(&topic).value("2");
    transaction.send(record).await.unwrap();
    transaction.commit().await.unwrap();
    let consumer = builder("hidden $x").join().await.unwrap();
    next(&consumer).await.hand_back();
    let last = next(&consumer).await;
    assert_eq!((seen(&last), last.is_last_delivery()), ((2, 2), true));
    last.accept();
    consumer.close(PATIENCE).await.unwrap();

    // This group inherits the broker's delivery limit.
    let consumer = builder("own").join().await.unwrap();
    for is_last in [false, true] {
        let delivery = next(&consumer).await;
        assert_eq!(
            (seen(&delivery).0, delivery.is_last_delivery()),
            (0, is_last)
        );
        delivery.hand_back();
        assert_eq!(consumer.flush().await.is_err(), is_last);
    }
    consumer.close(PATIENCE).await.unwrap();
}
