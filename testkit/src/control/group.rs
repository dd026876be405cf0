//! A consumer group's members, offsets and coordinator.

use std::io;

use steady_kafka_client::TopicPartition;
use steady_kafka_consumer_group::GroupProtocol;
use steady_kafka_protocol::LeaderEpoch;
use steady_kafka_protocol::messages::consumer_protocol::Assignment;

use crate::PartitionControl;
use crate::cluster::or_fail;
use crate::model::group::{
    Committed, ConsumerGroup, ConsumerMember, Group, Member, OFFSETS_TOPIC, offsets_partition,
};
use crate::model::{Model, invalid};
use crate::net::Shared;

/// A consumer group of a [`TestCluster`](crate::TestCluster).
#[derive(Clone, Debug)]
pub struct GroupControl<'a> {
    shared: &'a Shared,
    id: String,
}

/// A member of a group, as its coordinator knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupMember {
    pub(super) id: String,
    pub(super) client_id: String,
    pub(super) partitions: Vec<TopicPartition>,
}

impl GroupMember {
    /// Its id in the group.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its client's name for itself.
    pub fn client_id(&self) -> &str {
        &self.client_id
    }

    /// The partitions that it was given and has not given up, sorted.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }
}

impl<'a> GroupControl<'a> {
    pub(crate) fn new(shared: &'a Shared, id: &str) -> Self {
        Self {
            shared,
            id: id.to_owned(),
        }
    }

    /// The partition of `__consumer_offsets` whose leader is this group's coordinator. Move or
    /// remove that leader to move or remove the coordinator.
    pub fn offsets_partition(&self) -> PartitionControl<'a> {
        PartitionControl::new(self.shared, OFFSETS_TOPIC, offsets_partition(&self.id))
    }

    /// What it has committed for each partition of a topic.
    #[track_caller]
    pub fn committed(&self, topic: &str) -> Vec<Option<i64>> {
        let count = or_fail(
            self.shared
                .look(|model| model.find_topic(topic).map(|t| t.partitions.len())),
        );
        let offset = |index| {
            self.look(|group| Some(group.committed(topic, index)?.offset))
                .flatten()
        };
        (0..).take(count).map(offset).collect()
    }

    /// How many records of a topic lie beyond its commits. Those of transactions that are open or
    /// aborted do not count.
    #[track_caller]
    pub fn backlog(&self, topic: &str) -> usize {
        let committed = self.committed(topic);
        or_fail(self.shared.look(|model| {
            let partitions = model.find_topic(topic)?.partitions.iter().zip(committed);
            let each =
                partitions.map(|(p, offset)| p.log.committed_records(offset.unwrap_or(0)).count());
            io::Result::Ok(each.sum())
        }))
    }

    /// The text that was committed together with a partition's offset.
    pub fn commit_metadata(&self, topic: &str, partition: i32) -> Option<String> {
        self.look(|group| Some(group.committed(topic, partition)?.metadata.clone()))?
    }

    /// The leader epoch that was committed together with a partition's offset, if one was.
    pub fn commit_leader_epoch(&self, topic: &str, partition: i32) -> Option<i32> {
        self.look(|group| Some(group.committed(topic, partition)?.leader_epoch.0))?
            .filter(|&epoch| epoch >= 0)
    }

    /// Sets a committed offset, as an operator's tool does.
    #[track_caller]
    pub fn commit(&self, topic: &str, partition: i32, offset: i64) {
        self.commit_with(topic, partition, offset, None, "");
    }

    /// Sets a committed offset with a leader epoch and metadata, as another client might have.
    /// The epoch need not be that of any record: some clients commit one that is out of date.
    #[track_caller]
    pub fn commit_with(
        &self,
        topic: &str,
        partition: i32,
        offset: i64,
        leader_epoch: Option<i32>,
        metadata: &str,
    ) {
        let committed = Committed {
            offset,
            leader_epoch: leader_epoch.map_or(LeaderEpoch::NONE, LeaderEpoch),
            metadata: metadata.to_owned(),
        };
        or_fail(self.shared.change(|model| {
            model.find_partition(topic, partition)?;
            let group = model.groups.entry(self.id.clone()).or_default();
            group.commit(model.now, topic, partition, committed);
            io::Result::Ok(())
        }));
    }

    /// Removes a partition's committed offset, as its expiry does.
    pub fn delete_offset(&self, topic: &str, partition: i32) {
        self.shared.change(|model| {
            if let Some(group) = model.groups.get_mut(&self.id) {
                group.delete_offset(topic, partition);
            }
        });
    }

    /// Its members, in the order in which they joined.
    pub fn members(&self) -> Vec<GroupMember> {
        self.shared.look(|model| {
            let Some(group) = model.groups.get(&self.id) else {
                return Vec::new();
            };
            let others = group.consumer.iter().flat_map(|group| &group.members);
            let classic = group.classic.members.iter().map(describe_classic);
            let mut members: Vec<_> = classic
                .chain(others.map(|member| describe(model, member)))
                .collect();
            members
                .iter_mut()
                .for_each(|member| member.partitions.sort());
            members
        })
    }

    /// The protocol that its members speak, if it has any.
    pub fn protocol(&self) -> Option<GroupProtocol> {
        self.look(|group| match group.consumer {
            _ if group.is_empty() => None,
            Some(_) => Some(GroupProtocol::Consumer),
            None => Some(GroupProtocol::Classic),
        })?
    }

    /// Whether it has members and no rebalance is under way.
    pub fn is_stable(&self) -> bool {
        self.look(|group| {
            group
                .consumer
                .as_ref()
                .map_or(group.classic.is_stable(), ConsumerGroup::is_stable)
        })
        .unwrap_or(false)
    }

    /// Its generation, or its epoch under the consumer protocol. Each rebalance raises it.
    pub fn generation(&self) -> i32 {
        self.look(|group| {
            group
                .consumer
                .as_ref()
                .map_or(group.classic.generation, |group| group.epoch)
        })
        .unwrap_or(0)
    }

    /// Expels a member, as if its session had run out.
    #[track_caller]
    pub fn expel(&self, member_id: &str) {
        or_fail(self.shared.change(|model| {
            let group = model.groups.get_mut(&self.id);
            let left = group.and_then(|group| group.remove_member(model.now, member_id, None).ok());
            left.ok_or_else(|| invalid(format!("group {:?} has no member {member_id:?}", self.id)))
        }));
    }

    fn look<T>(&self, read: impl FnOnce(&Group) -> T) -> Option<T> {
        self.shared
            .look(|model| model.groups.get(&self.id).map(read))
    }
}

fn describe(model: &Model, member: &ConsumerMember) -> GroupMember {
    let named = |(topic, index)| {
        Some(TopicPartition::new(
            model.topic_name("", topic).ok()?,
            index,
        ))
    };
    GroupMember {
        id: member.id.clone(),
        client_id: member.client_id.clone(),
        partitions: member.held().filter_map(named).collect(),
    }
}

fn describe_classic(member: &Member) -> GroupMember {
    let topics = Assignment::from_bytes(&member.assignment)
        .unwrap_or_default()
        .assigned_partitions;
    let partitions = topics
        .iter()
        .flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|&index| TopicPartition::new(&*topic.topic, index))
        })
        .collect();
    GroupMember {
        id: member.id.clone(),
        client_id: member.client_id.clone(),
        partitions,
    }
}
