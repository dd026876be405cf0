//! Where a new share group starts, what it hides, and how an operator moves it.

use std::time::{Duration, SystemTime};

use steady_kafka::admin::GroupKind;
use steady_kafka::{Position, Producer, Record, ShareConsumer, Start, TopicPartition};
use steady_kafka_integration_tests::{AnyCluster, PATIENCE, soon, unique};

use super::share::{join, queue, write};
use crate::sharing::first_of;

const RESET: &str = "share.auto.offset.reset";

pub async fn a_new_group_reads_what_is_there_and_nothing_aborted(kafka: &AnyCluster) {
    let queue = queue(kafka, 1, 0..1).await;
    let builder = Producer::builder(kafka.client());
    let mut producer = builder.transactional(&queue).await.unwrap();
    let transaction = producer.begin().await.unwrap();
    // This is more than a group may lock by default, which would stop a `read_committed` group.
    let record = || Record::to(&queue).value("1");
    for _ in 0..2100 {
        drop(transaction.enqueue(record()).await.unwrap());
    }
    transaction.send(record()).await.unwrap();
    transaction.abort().await.unwrap();
    write(kafka, &queue, 2..3).await;

    let (one, other) = tokio::join!(join(kafka, &queue), join(kafka, &queue));
    assert_eq!([first_of(one).await, first_of(other).await], [0, 2]);
}

pub async fn a_new_group_starts_at_a_position(kafka: &AnyCluster) {
    let (topic, client) = (queue(kafka, 1, 0..0).await, kafka.client());
    let producer = Producer::builder(client).build().unwrap();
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
        let builder = ShareConsumer::builder(client, kafka.group(&unique("g"))).topic(&topic);
        let consumer = builder.start(Start::At(position)).join().await.unwrap();
        assert_eq!(first_of(consumer).await, expected, "{position:?}");
    }
}

pub async fn the_latest_start_is_fixed_by_joining_and_a_later_partition_is_read_whole(
    kafka: &AnyCluster,
) {
    let (queue, client) = (queue(kafka, 1, 0..1).await, kafka.client());
    let builder = ShareConsumer::builder(client, &queue).topic(&queue);
    let join = async || builder.clone().start(Start::Latest).join().await.unwrap();
    join().await.close(PATIENCE).await.unwrap();
    write(kafka, &queue, 1..2).await;
    assert_eq!(first_of(join().await).await, 1);

    kafka
        .admin()
        .add_partitions([(&queue, 2)])
        .await
        .all()
        .unwrap();
    soon("the new partition", async || {
        let client = kafka.client();
        let record = Record::to(&queue).partition(1).value("2");
        Producer::builder(client)
            .build()
            .unwrap()
            .send(record)
            .await
            .is_ok()
    })
    .await;
    assert_eq!(first_of(join().await).await, 2);
}

pub async fn a_transaction_that_commits_after_the_join_is_not_skipped(kafka: &AnyCluster) {
    let (topic, client) = (queue(kafka, 1, 0..1).await, kafka.client());
    let mut producer = Producer::builder(client)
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
        let builder = ShareConsumer::builder(client, kafka.group(&unique("g"))).topic(&topic);
        (builder.start(start).join().await.unwrap(), start, expected)
    });
    let members = futures::future::join_all(joins).await;
    transaction.commit().await.unwrap();
    write(kafka, &topic, 3..4).await;
    for (member, start, expected) in members {
        assert_eq!(first_of(member).await, expected, "{start:?}");
    }
}

pub async fn an_operators_settings_and_a_group_in_use_are_left_alone(kafka: &AnyCluster) {
    let (topic, client) = (queue(kafka, 1, 0..1).await, kafka.client());
    let builder = |group| ShareConsumer::builder(client, group).topic(&topic);

    let chosen = kafka.group("chosen");
    kafka.configure_group(&chosen, RESET, "latest").await;
    let before = kafka.group_overrides(&chosen).await;
    let consumer = builder(&chosen).join().await.unwrap();
    consumer.close(PATIENCE).await.unwrap();
    assert_eq!(kafka.group_overrides(&chosen).await, before);

    // First the group has a member, and then only start offsets.
    let used = kafka.group("used");
    let creator = builder(&used).keep_group_config();
    let creator = creator.start(Start::At(Position::Offset(0)));
    let creator = creator.join().await.unwrap();
    for member in [builder(&used).join().await.unwrap(), creator] {
        member.close(PATIENCE).await.unwrap();
    }
    assert_eq!(first_of(builder(&used).join().await.unwrap()).await, 0);
    assert_eq!(kafka.group_overrides(&used).await, []);
}

pub async fn an_operator_moves_an_empty_group_and_then_makes_it_forget(kafka: &AnyCluster) {
    let (queue, admin) = (queue(kafka, 1, 0..3).await, kafka.admin());
    let at = TopicPartition::new(&queue, 0);
    let move_to = async |offset| {
        admin
            .alter_group_offsets(&queue, [(at.clone(), offset)])
            .await
            .all()
    };
    let consumer = join(kafka, &queue).await;
    let described = admin.describe_groups([&queue]).await.all().unwrap();
    let group = &described[&queue];
    assert_eq!((group.kind(), group.members().len()), (GroupKind::Share, 1));
    assert!(move_to(2).await.is_err());
    assert_eq!(first_of(consumer).await, 0);

    move_to(2).await.unwrap();
    assert_eq!(kafka.committed(&queue).await[&at], 2);
    assert_eq!(first_of(join(kafka, &queue).await).await, 2);
    admin
        .delete_group_offsets(&queue, [at.clone()])
        .await
        .all()
        .unwrap();
    assert!(kafka.committed(&queue).await.is_empty());
    assert_eq!(first_of(join(kafka, &queue).await).await, 0);
}
