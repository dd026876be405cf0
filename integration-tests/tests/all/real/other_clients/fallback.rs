//! A group that falls back from cooperative to eager under a Java leader.
//!
//! Java's default offers range and then cooperative-sticky, so it is an eager member, and as the
//! leader it assumes that every member has given up its partitions before it joined.

use bytes::Buf;
use futures::future::join_all;
use steady_kafka::Reader;
use tokio::time::timeout;

use super::*;

/// How long our handlers run on after their partitions are revoked, unless others overtake them.
const HANDLER_TIME: Duration = Duration::from_secs(5);

/// Every offset that the group has committed for each partition, in the coordinator's order.
async fn commit_history(group: &Group<'_>) -> Vec<Vec<i64>> {
    fn string<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
        let length = bytes.get_u16().into();
        bytes.split_off(..length).unwrap()
    }
    let reader = Reader::builder(&group.client).topic("__consumer_offsets");
    let reader = reader.isolation(steady_kafka::Isolation::ReadUncommitted);
    let mut reader = reader.stop_at_end().open().await.unwrap();
    let mut history = vec![Vec::new(); group.partitions];
    while let Some(record) = in_time("a commit", reader.recv()).await.unwrap() {
        // Keys of versions 0 and 1 name a group, a topic and a partition.
        let mut key = record.key().unwrap();
        if key.get_i16() <= 1 && string(&mut key) == group.id.as_bytes() {
            let (_topic, partition) = (string(&mut key), key.get_i32());
            let mut value = record.value().unwrap();
            let (_version, offset) = (value.get_i16(), value.get_i64());
            history[partition as usize].push(offset);
        }
    }
    history
}

#[tokio::test]
async fn falling_back_to_eager_while_our_handlers_run_never_moves_a_commit_back() {
    let (group, handled) = (Group::new(6).await, Handled::default());
    let quick = ["auto.commit.interval.ms=200", "heartbeat.interval.ms=500"];
    let java = group.kafka.console();
    let java = java.args(quick.iter().flat_map(|it| ["--command-property", it]));
    let java = java.join(&group.id, &group.topic).await;
    group.balanced(1).await;

    // Two of ours outvote it. Each then begins a record in both of its partitions.
    let join = async || group.consumer(Start::Earliest).join().await.unwrap();
    let mut ours = [join().await, join().await];
    let cooperative = group.balanced(3).await;
    assert_eq!(cooperative.assignor(), Some("cooperative-sticky"));
    group.produce(0..6).await;
    let mut in_hand = Vec::new();
    for consumer in &mut ours {
        for _ in 0..2 {
            in_hand.push(in_time("a record", consumer.recv()).await.unwrap().unwrap());
        }
    }
    group.produce(6..60).await;

    let kcat = group.kafka.kcat().args([
        "-X",
        "partition.assignment.strategy=range",
        "-X",
        "auto.commit.interval.ms=200",
    ]);
    let kcat = kcat.join(&group.id, &group.topic);
    let revoked = join_all(in_hand.iter().map(|delivery| delivery.revoked()));
    in_time("the fall back", revoked).await;
    let overtaken = soon("others to overtake our handlers", async || {
        let committed = group.committed().await;
        (in_hand.iter()).any(|delivery| committed[delivery.partition() as usize] == Some(10))
    });
    let _ = timeout(HANDLER_TIME, overtaken).await;
    for delivery in in_hand {
        handled.push(text(&delivery));
        delivery.ack();
    }

    let workers = ours.map(|consumer| Worker::start(consumer, Duration::ZERO, &handled));
    soon("a stable group that has committed everything", async || {
        let state = group.kafka.group(&group.id).await;
        (&*state.state, &*state.protocol, state.members) == ("Stable", "range", 4)
            && workers.iter().all(|worker| !worker.partitions().is_empty())
            && group.committed().await == [Some(10); 6]
    })
    .await;
    for mut offsets in commit_history(&group).await {
        offsets.dedup();
        assert!(offsets.is_sorted(), "a commit moved back: {offsets:?}");
        assert_eq!(offsets.last(), Some(&10));
    }
    let values = [handled.values(), java.stop().await, kcat.stop().await].concat();
    assert_eq!(sorted(values), numbers(0..60));
}
