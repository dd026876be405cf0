//! What the brokers themselves say about leaders, offsets and groups.

use std::collections::BTreeMap;

use super::Cluster;
use crate::V0_10_2;
use crate::wire::{Call, Reply, key};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

/// A classic group, as its coordinator describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupState {
    /// `Stable`, `PreparingRebalance`, `Empty`, `Dead` and so on.
    pub state: String,
    /// The name of the assignor in use.
    pub protocol: String,
    /// The number of members.
    pub members: usize,
}

/// One broker's view of the cluster.
pub(super) struct View {
    pub(super) brokers: Vec<i32>,
    pub(super) topics: BTreeMap<String, Vec<Placement>>,
}

pub(super) struct Placement {
    pub(super) leader: Option<i32>,
    in_sync: Vec<i32>,
}

/// Asks for all topics, because naming one would create it.
pub(super) async fn metadata(port: u16) -> Option<View> {
    let mut reply = Call::new(key::METADATA, 0).i32(0).send(port).await?;
    let brokers = reply.array(|r| (r.i32(), r.string(), r.i32()).0);
    let topics = reply.array(|r| {
        let (_error, name) = (r.i16(), r.string());
        let mut partitions = r.array(|r| {
            let (_error, index, leader) = (r.i16(), r.i32(), r.i32());
            let (_replicas, in_sync) = (r.array(Reply::i32), r.array(Reply::i32));
            (
                index,
                Placement {
                    leader: (leader >= 0).then_some(leader),
                    in_sync,
                },
            )
        });
        partitions.sort_by_key(|&(index, _)| index);
        (
            name,
            partitions
                .into_iter()
                .map(|(_, placement)| placement)
                .collect(),
        )
    });
    Some(View {
        brokers,
        topics: topics.into_iter().collect(),
    })
}

impl Cluster {
    /// The names of all topics, sorted.
    pub async fn topics(&self) -> Vec<String> {
        self.until("metadata", || self.view())
            .await
            .topics
            .into_keys()
            .collect()
    }

    /// The brokers in one broker's Metadata response, or `None` if it does not answer.
    pub async fn brokers_listed_by(&self, broker: i32) -> Option<Vec<i32>> {
        Some(metadata(self.broker(broker).port).await?.brokers)
    }

    /// The broker that is the controller of a cluster on ZooKeeper. Needs 0.10.
    pub async fn controller(&self) -> i32 {
        let ask = || async {
            let call = Call::new(key::METADATA, 1).i32(0);
            let mut r = call.send(*self.live_ports().first()?).await?;
            let _brokers = r.array(|r| (r.i32(), r.string(), r.i32(), r.string()));
            Some(r.i32()).filter(|&id| id >= 0)
        };
        self.until("a controller", ask).await
    }

    /// The leader of each partition of a topic.
    pub async fn leaders(&self, topic: &str) -> Vec<Option<i32>> {
        self.placements(topic)
            .await
            .iter()
            .map(|placement| placement.leader)
            .collect()
    }

    /// The replicas in sync, for each partition of a topic.
    pub async fn in_sync(&self, topic: &str) -> Vec<Vec<i32>> {
        self.placements(topic)
            .await
            .into_iter()
            .map(|placement| placement.in_sync)
            .collect()
    }

    /// The high watermark of each partition. Waits for leaders that answer.
    pub async fn end_offsets(&self, topic: &str) -> Vec<i64> {
        self.until(&format!("the leaders of {topic}"), || {
            self.offsets(topic, LATEST)
        })
        .await
    }

    /// The log end offset of one replica, which may be a follower or have no leader. Needs 0.10.2.
    pub async fn replica_end_offset(&self, broker: i32, topic: &str, partition: i32) -> i64 {
        const DEBUGGING_REPLICA: i32 = -2;
        let ask = || async {
            let call = Call::new(key::LIST_OFFSETS, 1).i32(DEBUGGING_REPLICA);
            let call = call.partition(topic, partition).i64(LATEST);
            let mut r = call.send(self.broker(broker).port).await?;
            let (error, _time, offset) = (r.partition().i16(), r.i64(), r.i64());
            (error == 0).then_some(offset)
        };
        self.until(&format!("broker {broker}'s log of {topic}"), ask)
            .await
    }

    /// Where each partition ends for a reader of committed records. Needs 0.11.
    pub async fn stable_offsets(&self, topic: &str) -> Vec<i64> {
        const READ_COMMITTED: i8 = 1;
        let ask = || async {
            let mut offsets = Vec::new();
            for (index, leader) in (0..).zip(self.leaders(topic).await) {
                let call = Call::new(key::LIST_OFFSETS, 2).i32(-1).i8(READ_COMMITTED);
                let call = call.partition(topic, index).i64(LATEST);
                let mut r = call.send(self.broker(leader?).port).await?;
                let (_throttle, error, _time) = (r.i32(), r.partition().i16(), r.i64());
                offsets.push((error == 0).then(|| r.i64())?);
            }
            Some(offsets)
        };
        self.until(&format!("the leaders of {topic}"), ask).await
    }

    /// The first offset of each partition. Waits for leaders that answer.
    pub async fn start_offsets(&self, topic: &str) -> Vec<i64> {
        self.until(&format!("the leaders of {topic}"), || {
            self.offsets(topic, EARLIEST)
        })
        .await
    }

    /// The broker that coordinates a group. Waits for one, creating `__consumer_offsets` if need be.
    pub async fn coordinator(&self, group: &str) -> i32 {
        self.until(&format!("the coordinator of {group}"), || {
            self.find_coordinator(group)
        })
        .await
    }

    /// What a group has committed for each partition of a topic.
    pub async fn committed(&self, group: &str, topic: &str) -> Vec<Option<i64>> {
        let partitions: Vec<i32> = (0..).take(self.placements(topic).await.len()).collect();
        let ask = || async {
            let call = Call::new(key::OFFSET_FETCH, 1)
                .string(group)
                .i32(1)
                .string(topic);
            let call = call.array(&partitions, |call, &index| call.i32(index));
            let mut reply = self.ask_coordinator(group, call).await?;
            let mut rows = reply
                .only()
                .array(|r| (r.i32(), r.i64(), r.string(), r.i16()));
            rows.sort();
            // 0.9 answers UNKNOWN_TOPIC_OR_PARTITION where nothing is committed.
            let offset = |(_, offset, _, error)| {
                matches!(error, 0 | 3).then_some((offset >= 0).then_some(offset))
            };
            rows.into_iter().map(offset).collect()
        };
        self.until(&format!("the offsets of {group}"), ask).await
    }

    /// The leader epoch in a group's commit for one partition. Needs 2.1.
    pub async fn committed_epoch(&self, group: &str, topic: &str, partition: i32) -> Option<i32> {
        let ask = || async {
            let call = Call::new(key::OFFSET_FETCH, 5).string(group);
            let call = call.partition(topic, partition);
            let mut r = self.ask_coordinator(group, call).await?;
            let _throttle = r.i32();
            let topics = r.array(|r| {
                let _name = r.string();
                r.array(|r| (r.i32(), r.i64(), r.i32(), r.string(), r.i16()))
            });
            let (_index, _offset, epoch, _metadata, error) = topics.concat().pop()?;
            (error == 0 && r.i16() == 0).then_some((epoch >= 0).then_some(epoch))
        };
        self.until(&format!("the offsets of {group}"), ask).await
    }

    /// Commits an offset for a group that has no members.
    pub async fn commit(&self, group: &str, topic: &str, partition: i32, offset: i64) {
        let ask = || async {
            let call = Call::new(key::OFFSET_COMMIT, 2)
                .string(group)
                .i32(-1)
                .string("")
                .i64(-1);
            let call = call.partition(topic, partition).i64(offset).string("");
            (self.ask_coordinator(group, call).await?.partition().i16() == 0).then_some(())
        };
        self.until(&format!("a commit for {group}"), ask).await;
    }

    /// The state of a classic group. One that does not exist is `Dead`.
    pub async fn group(&self, group: &str) -> GroupState {
        let ask = || async {
            let call = Call::new(key::DESCRIBE_GROUPS, 0).i32(1).string(group);
            let mut r = self.ask_coordinator(group, call).await?;
            let (_count, error, _group) = (r.i32(), r.i16(), r.string());
            let (state, _kind, protocol) = (r.string(), r.string(), r.string());
            (error == 0).then(|| GroupState {
                state,
                protocol,
                members: r.i32() as usize,
            })
        };
        self.until(&format!("the state of {group}"), ask).await
    }

    pub(super) async fn view(&self) -> Option<View> {
        metadata(*self.live_ports().first()?).await
    }

    async fn placements(&self, topic: &str) -> Vec<Placement> {
        let ask = || async { self.view().await?.topics.remove(topic) };
        self.until(&format!("topic {topic}"), ask).await
    }

    async fn offsets(&self, topic: &str, time: i64) -> Option<Vec<i64>> {
        let old = self.version() < V0_10_2;
        let mut offsets = Vec::new();
        for (index, placement) in (0..).zip(self.view().await?.topics.get(topic)?) {
            let call = Call::new(key::LIST_OFFSETS, i16::from(!old)).i32(-1);
            let call = call.partition(topic, index).i64(time);
            let call = if old { call.i32(1) } else { call };
            let mut r = call.send(self.broker(placement.leader?).port).await?;
            if r.partition().i16() != 0 {
                return None;
            }
            offsets.push(if old {
                r.array(Reply::i64).pop()?
            } else {
                (r.i64(), r.i64()).1
            });
        }
        Some(offsets)
    }

    async fn find_coordinator(&self, group: &str) -> Option<i32> {
        let call = Call::new(key::FIND_COORDINATOR, 0).string(group);
        let mut reply = call.send(*self.live_ports().first()?).await?;
        (reply.i16() == 0).then(|| reply.i32())
    }

    async fn ask_coordinator(&self, group: &str, call: Call) -> Option<Reply> {
        call.send(self.broker(self.find_coordinator(group).await?).port)
            .await
    }
}
