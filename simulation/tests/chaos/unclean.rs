//! An unclean leader election in one partition, which loses records that were stored, handled and
//! committed.
//!
//! The checker excuses only the records that kcat read from the old leader beyond the end of the new
//! leader's log. The election is requested for that partition, so no other can lose anything.

use std::collections::BTreeSet;

use steady_kafka_client::{ErrorKind, TopicPartition};
use steady_kafka_integration_tests::{Cluster, Kcat, within};
use steady_kafka_simulation::checker::{Aftermath, Rule, Violation};
use steady_kafka_simulation::history::{Actor, Entry, Event, Group, History, Role, Topic};

use crate::{BROKERS, PARTITIONS, PATIENCE, nemesis, witness};

/// The group commits at least this many records that the next leader lacks.
const RECORDS_TO_LOSE: i64 = 10;

/// Begins and ends with every broker running. The foreign members must have left the group: sarama
/// does not detect a truncation, and this client does not trust the leader epochs in others' commits.
pub async fn elect(kafka: &Cluster, history: &History, seed: u64) {
    let (topic, index) = (Topic::Plain.name(), (seed % PARTITIONS as u64) as i32);
    let leader = async || kafka.leaders(topic).await[index as usize];
    let isr = async || kafka.in_sync(topic).await.swap_remove(index as usize);
    let is_whole = async || nemesis::is_in_sync(kafka).await;
    within(PATIENCE, "every replica to catch up", is_whole).await;

    // A follower's log is a prefix of its leader's. And while the preferred replica either leads or
    // is down, the controller leaves the leadership where it is.
    let preferred = crate::replicas(index)[0];
    let stale = match leader().await == Some(preferred) {
        true => crate::replicas(index)[1],
        false => preferred,
    };
    let (version, at) = (kafka.version(), history.now());
    println!("Kafka {version}, {at:.0?}: unclean election of {stale} in partition {index}");
    kafka.terminate(stale).await;
    let has_left = async || !isr().await.contains(&stale);
    within(PATIENCE, "the follower to leave the ISR", has_left).await;
    let goal = kafka.end_offsets(topic).await[index as usize] + RECORDS_TO_LOSE;
    within(PATIENCE, "a commit that the follower misses", async || {
        kafka.committed(Group::Members.name(), topic).await[index as usize] >= Some(goal)
    })
    .await;

    // Below `min.insync.replicas` the leader takes no more records, so kcat reads all that any client
    // has read or been told is stored.
    let old = leader().await.expect("a leader");
    let third = (0..BROKERS).find(|id| ![old, stale].contains(id)).unwrap();
    kafka.terminate(third).await;
    let is_alone = async || isr().await == [old];
    within(PATIENCE, "the leader to be alone in the ISR", is_alone).await;
    let mut before = Aftermath::default();
    let kcat = Kcat::new(&kafka.address(old), version);
    witness::read_topic(kcat, Topic::Plain, &mut before).await;

    kafka.kill(old).await;
    kafka.restart(stale).await;
    let is_offline = async || leader().await.is_none();
    within(PATIENCE, "the partition to lose its leader", is_offline).await;
    let end = kafka.replica_end_offset(stale, topic, index).await;
    let partition = (Topic::Plain, index);
    let lost = before.log.range((partition, end)..(partition, i64::MAX));
    let lost = lost.map(|(&place, id)| (place, id.expect("an intact record")));
    history.record(Actor::NEMESIS, Event::Truncated(lost.collect()));
    assert_eq!(kafka.elect_unclean_leader(topic, index).await, stale);

    tokio::join!(kafka.restart(old), kafka.restart(third));
    within(PATIENCE, "every replica to catch up", is_whole).await;
}

/// Requires that another record took the offset of one that a member had finished, and that
/// consumers reported a gap in no other partition.
pub fn check(history: &[Entry], aftermath: &Aftermath) -> Vec<Violation> {
    let (mut finished, mut was_replaced) = (BTreeSet::new(), false);
    let (mut truncated, mut details) = (BTreeSet::new(), Vec::new());
    for Entry { actor, event, .. } in history {
        match event {
            Event::Finished(place, id) => drop(finished.insert((*place, *id))),
            Event::Truncated(lost) => {
                for &(place @ ((topic, index), _), id) in lost {
                    truncated.insert(TopicPartition::new(topic.name(), index).to_string());
                    was_replaced |= finished.contains(&(place, Some(id)))
                        && aftermath.log.get(&place).is_some_and(|&it| it != Some(id));
                }
            }
            // A gapless producer uses this kind for a partition that it has stopped.
            Event::Failed {
                kind: ErrorKind::Gap,
                text,
                ..
            } if actor.role != Role::Producer && !truncated.iter().any(|it| text.contains(it)) => {
                details.push(format!("{actor} got a gap without a truncation: {text}"));
            }
            _ => {}
        }
    }
    if !was_replaced {
        details.push("the unclean election replaced no record that was handled".into());
    }
    let rule = Rule::Sanity;
    Vec::from_iter(details.into_iter().map(|detail| Violation { rule, detail }))
}
