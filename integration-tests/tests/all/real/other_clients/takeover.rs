//! Taking over a group that sarama has left, with the habits that show in its commits.

use std::time::SystemTime;

use steady_kafka::admin::GroupKind;
use steady_kafka::{Error, ErrorKind};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

impl Group<'_> {
    async fn produce_to(&self, partition: i32, value: &str, timestamp: SystemTime) {
        let record = Record::to(&self.topic).partition(partition).value(value);
        let stored = self.producer.send(record.timestamp(timestamp)).await;
        stored.unwrap();
    }

    /// Lets sarama handle `count` records and leave.
    async fn run_sarama(&self, count: usize) {
        let sarama = self.peer(SARAMA, "sarama").await;
        soon("sarama's records", async || sarama.values().len() >= count).await;
        sarama.stop().await;
    }
}

/// A topic with history in three partitions, and a group that sarama began at the topic's end.
/// Only the `active` partition has had a record since, so only that one has an offset.
async fn partly_committed_group(active: usize) -> Group<'static> {
    let group = Group::new(3).await;
    for partition in 0..3 {
        let long_ago = SystemTime::now() - HOUR;
        group.produce_to(partition, "history", long_ago).await;
    }
    let from_the_end = Library::Sarama(&["-assignor=range", "-latest"]);
    let sarama = group.peer(from_the_end, "sarama").await;
    group.balanced(1).await;
    // sarama skips what is written before it has looked up the end.
    soon("sarama's first record", async || {
        group
            .produce_to(active as i32, "handled", SystemTime::now())
            .await;
        !sarama.values().is_empty()
    })
    .await;
    let end = group.kafka.end_offsets(&group.topic).await[active];
    let expected: Vec<_> = (0..3).map(|it| (it == active).then_some(end)).collect();
    soon("sarama's commit", async || {
        group.committed().await == expected
    })
    .await;
    sarama.stop().await;
    group
}

#[tokio::test]
async fn latest_skips_nothing_since_saramas_last_commit_and_replays_no_history() {
    let group = partly_committed_group(1).await;
    group.produce(0..6).await;

    let handled = Handled::default();
    let ours = group.worker(group.consumer(Start::Latest), &handled).await;
    let ends = group.kafka.end_offsets(&group.topic).await;
    let ends: Vec<_> = ends.into_iter().map(Some).collect();
    soon("commits at the end", async || {
        group.committed().await == ends
    })
    .await;
    ours.stop().await;
    let mut values = handled.values();
    values.sort();
    assert_eq!(values, numbers(0..6));
}

#[tokio::test]
async fn committed_is_an_error_for_a_partition_that_sarama_never_committed() {
    // The other partitions then look as if they had been added later.
    let group = partly_committed_group(0).await;
    let before = group.committed().await;

    let first_value = async {
        let mut ours = group.consumer(Start::Committed).join().await?;
        let delivery = ours.recv().await?;
        Ok::<_, Error>(delivery.map(|delivery| text(&delivery)))
    };
    let error = in_time("the error", first_value).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoOffset, "{error}");
    assert_eq!(group.committed().await, before);
}

/// sarama repeats the leader epoch of the commit that it started from, however far it reads.
#[tokio::test]
async fn saramas_stale_leader_epoch_after_a_clean_restart_is_no_gap() {
    let kafka = Cluster::builder(V4_4).start().await;
    let group = Group::on(&kafka, 1).await;
    let committed = async || {
        let epoch = kafka.committed_epoch(&group.id, &group.topic, 0).await;
        (group.committed().await[0], epoch)
    };
    group.produce(0..10).await;
    let mut ours = group.classic_consumer().join().await.unwrap();
    take(&mut ours, 10).await;
    ours.close(PATIENCE).await.unwrap();
    assert_eq!(committed().await, (Some(10), Some(0)));

    kafka.restart(0).await;
    group.produce(10..20).await;
    assert_eq!(committed().await, (Some(10), Some(0)));
    group.run_sarama(10).await;
    assert_eq!(committed().await, (Some(20), Some(0)));

    group.produce(20..30).await;
    let mut ours = group.consumer(Start::Committed).join().await.unwrap();
    assert_eq!(take(&mut ours, 10).await, numbers(20..30));
    ours.close(PATIENCE).await.unwrap();
    let (offset, epoch) = committed().await;
    assert_eq!(offset, Some(30));
    assert!(epoch > Some(0), "the restart left the epoch at {epoch:?}");
}

#[tokio::test]
async fn an_empty_classic_group_keeps_its_protocol() {
    let group = Group::new(1).await;
    group.produce(0..1).await;
    group.run_sarama(1).await;
    assert_eq!(group.kafka.group(&group.id).await.state, "Empty");

    let _ours = (group.worker(group.consumer(Start::Committed), &Handled::default())).await;
    assert_eq!(group.balanced(1).await.kind(), GroupKind::Classic);
}
