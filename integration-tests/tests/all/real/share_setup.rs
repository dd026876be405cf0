//! Where a new share group starts and what it hides, on real brokers.

use std::time::{Duration, SystemTime};

use steady_kafka::admin::{Acl, AclOperation, AclResource, Admin, ConfigResource};
use steady_kafka::{
    Client, Credentials, ErrorKind, Position, Producer, Record, Sasl, ShareConsumer, Start,
};
use steady_kafka_integration_tests::{Cluster, PATIENCE, V4_4, soon, unique};

use super::share::{client, join, next, queue, seen, write};

const RESET: &str = "share.auto.offset.reset";
const ISOLATION: &str = "share.isolation.level";

/// The settings that the group has of its own, as `name=value`.
async fn overrides(client: &Client, group: &str) -> Vec<String> {
    let resource = ConfigResource::Group(group.into());
    let found = Admin::new(client).describe_configs([resource]).await;
    (found.all().unwrap().into_values().flatten())
        .filter(|entry| entry.is_override())
        .map(|entry| format!("{}={}", entry.name(), entry.value().unwrap()))
        .collect()
}

/// Accepts the next record, closes the consumer and returns the record's value.
async fn first_of(consumer: ShareConsumer) -> u32 {
    let delivery = next(&consumer).await;
    let (value, _) = seen(&delivery);
    delivery.accept();
    consumer.close(PATIENCE).await.unwrap();
    value
}

#[tokio::test]
async fn a_new_group_reads_what_is_there_and_nothing_aborted() {
    let kafka = Cluster::shared(V4_4).await;
    let queue = queue(kafka, 1, 0..1).await;
    let builder = Producer::builder(&client(kafka).await);
    let mut producer = builder.transactional(&queue).await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction
        .send(Record::to(&queue).value("1"))
        .await
        .unwrap();
    transaction.abort().await.unwrap();
    write(kafka, &queue, 2..3).await;

    let (one, other) = tokio::join!(join(kafka, &queue), join(kafka, &queue));
    assert_eq!([first_of(one).await, first_of(other).await], [0, 2]);
}

#[tokio::test]
async fn a_new_group_starts_at_a_position() {
    let kafka = Cluster::shared(V4_4).await;
    let (topic, client) = (queue(kafka, 1, 0..0).await, client(kafka).await);
    let producer = Producer::builder(&client).build().unwrap();
    let now = SystemTime::now();
    let time = |value: u64| now + Duration::from_secs(value);
    for value in 0..5 {
        let text = value.to_string();
        let record = Record::to(&topic).value(&text);
        producer.send(record.timestamp(time(value))).await.unwrap();
    }
    for (position, expected) in [
        (Position::Offset(1), 1),
        (Position::BeforeEnd(2), 3),
        (Position::BeforeEnd(100), 0),
        (Position::Time(time(2)), 2),
    ] {
        let builder = ShareConsumer::builder(&client, unique("g")).topic(&topic);
        let consumer = builder.start(Start::At(position)).join().await.unwrap();
        assert_eq!(first_of(consumer).await, expected, "{position:?}");
    }
}

#[tokio::test]
async fn the_latest_start_is_fixed_by_joining_and_a_later_partition_is_read_whole() {
    let kafka = Cluster::shared(V4_4).await;
    let (queue, client) = (queue(kafka, 1, 0..1).await, client(kafka).await);
    let builder = ShareConsumer::builder(&client, &queue).topic(&queue);
    let join = async || builder.clone().start(Start::Latest).join().await.unwrap();
    join().await.close(PATIENCE).await.unwrap();
    write(kafka, &queue, 1..2).await;
    assert_eq!(first_of(join().await).await, 1);

    kafka.grow_topic(&queue, 2).await;
    kafka.kcat().args(["-p", "1"]).produce(&queue, ["2"]).await;
    assert_eq!(first_of(join().await).await, 2);
}

#[tokio::test]
async fn a_transaction_that_commits_after_the_join_is_not_skipped() {
    let kafka = Cluster::shared(V4_4).await;
    let (topic, client) = (queue(kafka, 1, 0..1).await, client(kafka).await);
    let mut producer = Producer::builder(&client)
        .transactional(&topic)
        .await
        .unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction
        .send(Record::to(&topic).value("1"))
        .await
        .unwrap();
    write(kafka, &topic, 2..3).await;

    let tomorrow = SystemTime::now() + Duration::from_secs(24 * 3600);
    let joins = [
        (Start::Latest, 1),
        (Start::At(Position::Time(tomorrow)), 1),
        (Start::At(Position::BeforeEnd(1)), 0),
        (Start::At(Position::Offset(2)), 2),
    ]
    .map(async |(start, expected)| {
        let builder = ShareConsumer::builder(&client, unique("g")).topic(&topic);
        (builder.start(start).join().await.unwrap(), start, expected)
    });
    let members = futures::future::join_all(joins).await;
    transaction.commit().await.unwrap();
    write(kafka, &topic, 3..4).await;
    for (member, start, expected) in members {
        assert_eq!(first_of(member).await, expected, "{start:?}");
    }
}

#[tokio::test]
async fn an_operators_settings_and_a_group_in_use_are_left_alone() {
    let kafka = Cluster::shared(V4_4).await;
    let (topic, client) = (queue(kafka, 1, 0..1).await, client(kafka).await);
    let builder = |group| ShareConsumer::builder(&client, group).topic(&topic);

    let chosen = unique("chosen");
    kafka.configure_group(&chosen, RESET, "latest").await;
    (kafka.configure_group(&chosen, ISOLATION, "read_uncommitted")).await;
    let before = overrides(&client, &chosen).await;
    let consumer = builder(&chosen).join().await.unwrap();
    consumer.close(PATIENCE).await.unwrap();
    assert_eq!(overrides(&client, &chosen).await, before);

    // First the group has a member, and then only start offsets.
    let used = unique("used");
    let creator = builder(&used).keep_group_config();
    let creator = creator.start(Start::At(Position::Offset(0)));
    let creator = creator.join().await.unwrap();
    for member in [builder(&used).join().await.unwrap(), creator] {
        member.close(PATIENCE).await.unwrap();
    }
    assert_eq!(first_of(builder(&used).join().await.unwrap()).await, 0);
    assert_eq!(overrides(&client, &used).await, [""; 0]);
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
        let command_end = format!(
            "--entity-name {quoted} --add-config {RESET}=earliest,{ISOLATION}=read_committed"
        );
        assert!(error.to_string().ends_with(&command_end), "{error}");
        assert!(admin.describe_groups([group]).await.all().is_err());
        kafka.configure_group(group, RESET, "earliest").await;
        (kafka.configure_group(group, ISOLATION, "read_committed")).await;
    }
    assert_eq!(first_of(builder("visible").join().await.unwrap()).await, 0);
    let unchecked = builder("hidden $x").keep_group_config();
    assert_eq!(first_of(unchecked.join().await.unwrap()).await, 0);
    // Once the group exists, Read is enough.
    assert_eq!(
        first_of(builder("hidden $x").join().await.unwrap()).await,
        1
    );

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
