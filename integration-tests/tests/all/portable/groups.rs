//! Working in a group.

use std::time::Duration;

use steady_kafka::admin::{GroupInfo, GroupKind};
use steady_kafka::{
    Consumer, ConsumerBuilder, GroupProtocol, HandlerError, Message, Runner, Start,
};
use steady_kafka_integration_tests::{AnyCluster, in_time, soon};

use crate::consuming::*;

/// A topic, and a group to read it.
pub struct Work<'a> {
    kafka: &'a AnyCluster,
    pub topic: String,
    pub group: String,
    protocol: GroupProtocol,
}

impl<'a> Work<'a> {
    pub async fn new(kafka: &'a AnyCluster, protocol: GroupProtocol, partitions: u32) -> Self {
        let (topic, group) = (kafka.topic("in", partitions).await, kafka.group("g"));
        // A new cluster takes a while to make its first coordinator.
        kafka.committed(&group).await;
        Self {
            kafka,
            topic,
            group,
            protocol,
        }
    }

    pub async fn feed(&self, range: std::ops::Range<usize>) {
        let lines = range.map(|n| format!("{n}:{n}"));
        self.kafka.produce(&self.topic, lines).await;
    }

    pub fn member(&self) -> ConsumerBuilder {
        let builder = Consumer::builder(self.kafka.client(), &*self.group, Start::Earliest);
        builder.topic(&*self.topic).protocol(self.protocol)
    }

    pub async fn committed(&self) -> i64 {
        self.kafka.committed(&self.group).await.values().sum()
    }

    /// Waits until its members hold these numbers of partitions.
    async fn settled(&self, shares: &[usize]) -> GroupInfo {
        let mut found = None;
        soon("the group to settle", async || {
            let described = self
                .kafka
                .admin()
                .describe_groups([&self.group])
                .await
                .all();
            found = described
                .ok()
                .and_then(|mut groups| groups.remove(&self.group));
            found.as_ref().is_some_and(|group| {
                let held = group.members().iter().map(|m| m.partitions().len());
                group.state() == "Stable" && held.eq(shares.iter().copied())
            })
        })
        .await;
        let group = found.unwrap();
        let mut held = group.members().iter().flat_map(|it| it.partitions());
        assert!(held.all(|at| at.topic() == self.topic), "{group:?}");
        group
    }
}

pub async fn a_new_member_goes_on_from_what_was_acknowledged(
    kafka: &AnyCluster,
    protocol: GroupProtocol,
) {
    let work = Work::new(kafka, protocol, 1).await;
    work.feed(0..20).await;
    let mut first = work.member().join().await.unwrap();
    assert_eq!(take(&mut first, 7).await, numbers(0..7));
    drop(in_time("a record", first.recv()).await.unwrap());
    first.close(DEADLINE).await.unwrap();
    let lag = kafka.admin().group_lag(&work.group).await.unwrap();
    assert_eq!((lag[0].offset(), lag[0].lag()), (Some(7), Some(13)));

    let mut second = work.member().join().await.unwrap();
    assert_eq!(take(&mut second, 13).await, numbers(7..20));
    assert!(
        kafka
            .admin()
            .delete_groups([&work.group])
            .await
            .all()
            .is_err()
    );
    second.close(DEADLINE).await.unwrap();
    assert_eq!(work.committed().await, 20);
}

pub async fn members_share_the_work_and_hand_it_over_without_repeats(
    kafka: &AnyCluster,
    protocol: GroupProtocol,
) {
    let (work, handled) = (Work::new(kafka, protocol, 4).await, Handled::default());
    let start = async || {
        let consumer = work.member().join().await.unwrap();
        Worker::start(consumer, Duration::from_millis(10), &handled)
    };
    work.feed(0..600).await;
    let first = start().await;
    soon("some work", async || handled.count() >= 20).await;
    let second = start().await;
    let kind = work.settled(&[2, 2]).await.kind();
    assert_eq!(
        kind == GroupKind::Consumer,
        protocol == GroupProtocol::Consumer
    );
    work.feed(600..800).await;
    first.stop().await;
    work.settled(&[4]).await;
    soon("the commits", async || work.committed().await == 800).await;
    second.stop().await;
    assert_eq!(sorted(handled.values()), numbers(0..800));
}

pub async fn a_static_member_returns_to_its_partitions(
    kafka: &AnyCluster,
    protocol: GroupProtocol,
) {
    let (work, handled) = (Work::new(kafka, protocol, 4).await, Handled::default());
    let start = async |id| {
        let consumer = work.member().instance_id(id).join().await.unwrap();
        Worker::start(consumer, Duration::ZERO, &handled)
    };
    let (steady, restless) = (start("steady").await, start("restless").await);
    work.settled(&[2, 2]).await;
    soon("its share", async || restless.partitions().len() == 2).await;
    let share = restless.partitions();
    restless.stop().await;
    work.feed(0..100).await;

    let restless = start("restless").await;
    soon("the commits", async || work.committed().await == 100).await;
    soon("the same share", async || restless.partitions() == share).await;
    for worker in [steady, restless] {
        worker.stop().await;
    }
    assert_eq!(sorted(handled.values()), numbers(0..100));
}

pub async fn a_record_that_cannot_be_handled_becomes_a_dead_letter(
    kafka: &AnyCluster,
    protocol: GroupProtocol,
) {
    let (work, dead) = (
        Work::new(kafka, protocol, 2).await,
        kafka.topic("dead", 1).await,
    );
    kafka.produce(&work.topic, ["a:1", "b:lots", "c:3"]).await;
    let consumer = work.member().stop_at_end().join().await.unwrap();
    let parse = async |message: Message| {
        let number = text(&message).parse::<u32>();
        number.map(drop).map_err(HandlerError::permanent)
    };
    let run = Runner::new(consumer).dead_letter(&dead).run(parse);
    in_time("the run", run).await.unwrap();
    let [letter] = &kafka.read(&dead).await[..] else {
        panic!("one dead letter");
    };
    assert_eq!(text(letter), "lots");
    assert_eq!(
        letter.header("dead-letter.topic"),
        Some(work.topic.as_bytes())
    );
    assert_eq!(work.committed().await, 3);
}
