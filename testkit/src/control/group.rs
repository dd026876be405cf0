//! A consumer group's members, offsets and coordinator.

use steady_kafka_protocol::messages::consumer_protocol::Assignment;

use crate::PartitionControl;
use crate::cluster::or_fail;
use crate::model::group::{Committed, Group, Member, OFFSETS_TOPIC, offsets_partition};
use crate::model::invalid;
use crate::net::Shared;

/// A consumer group of a [`TestCluster`](crate::TestCluster).
#[derive(Clone, Debug)]
pub struct GroupControl<'a> {
    shared: &'a Shared,
    id: String,
}

/// A member of a group, as its coordinator knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupMember {
    /// The id that the coordinator gave it.
    pub id: String,
    /// Its client's name for itself.
    pub client_id: String,
    /// The topics and partitions of its last assignment, sorted.
    pub partitions: Vec<(String, i32)>,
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

    /// The text that was committed together with a partition's offset.
    pub fn commit_metadata(&self, topic: &str, partition: i32) -> Option<String> {
        self.look(|group| Some(group.committed(topic, partition)?.metadata.clone()))?
    }

    /// Sets a committed offset, as an operator's tool does.
    #[track_caller]
    pub fn commit(&self, topic: &str, partition: i32, offset: i64) {
        or_fail(self.shared.change(|model| {
            model
                .find_partition(topic, partition)
                .map(drop)
                .inspect(|()| {
                    let committed = Committed {
                        offset,
                        ..Committed::default()
                    };
                    model
                        .groups
                        .entry(self.id.clone())
                        .or_default()
                        .commit(topic, partition, committed);
                })
        }));
    }

    /// Its members, in the order in which they joined.
    pub fn members(&self) -> Vec<GroupMember> {
        self.look(|group| group.classic.members.iter().map(describe).collect())
            .unwrap_or_default()
    }

    /// Whether it has members and no rebalance is under way.
    pub fn is_stable(&self) -> bool {
        self.look(|group| group.classic.is_stable())
            .unwrap_or(false)
    }

    /// How many rebalances it has been through.
    pub fn generation(&self) -> i32 {
        self.look(|group| group.classic.generation).unwrap_or(0)
    }

    /// Expels a member, as if its session had run out.
    #[track_caller]
    pub fn expel(&self, member_id: &str) {
        or_fail(self.shared.change(|model| {
            let group = model.groups.get_mut(&self.id);
            let left = group.and_then(|group| group.classic.leave(model.now, member_id, None).ok());
            left.ok_or_else(|| invalid(format!("group {:?} has no member {member_id:?}", self.id)))
        }));
    }

    fn look<T>(&self, read: impl FnOnce(&Group) -> T) -> Option<T> {
        self.shared
            .look(|model| model.groups.get(&self.id).map(read))
    }
}

fn describe(member: &Member) -> GroupMember {
    let topics = Assignment::from_bytes(&member.assignment)
        .unwrap_or_default()
        .assigned_partitions;
    let mut partitions: Vec<_> = topics
        .iter()
        .flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|&index| (topic.topic.clone(), index))
        })
        .collect();
    partitions.sort();
    GroupMember {
        id: member.id.clone(),
        client_id: member.client_id.clone(),
        partitions,
    }
}
