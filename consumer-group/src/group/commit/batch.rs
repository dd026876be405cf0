//! The offsets of one OffsetCommit request, and the coordinator's answer for each of them.
//!
//! They are in order of topic and partition. Names and our own metadata are kept once for each topic, so
//! adding an offset neither looks anything up nor formats anything.

use std::collections::BTreeMap;
use std::sync::Arc;

use steady_kafka_client::internal::SharedName;
use steady_kafka_protocol::messages::offset_commit::{RequestPartition, RequestTopic};
use steady_kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use steady_kafka_protocol::{ErrorCode, TopicId};

use crate::buffer::{AssignedPartition, GroupState, MemberIdentity, PartitionId, UserText};
use crate::position::OffsetAndEpoch;

/// The last version of OffsetCommit that names topics instead of giving their ids.
const LAST_BY_NAME: i16 = 9;

#[derive(Debug)]
pub(super) struct SentOffset {
    pub(super) id: PartitionId,
    pub(super) index: i32,
    pub(super) at: OffsetAndEpoch,
    pub(super) user: UserText,
    /// Whether the offset is sent only so that it does not expire. The buffer has not been told.
    pub(super) is_idle: bool,
}

#[derive(Debug)]
struct TopicOffsets {
    name: Arc<str>,
    id: TopicId,
    metadata: String,
    offsets: Vec<SentOffset>,
}

#[derive(Debug, Default)]
pub(super) struct CommitBatch {
    topics: Vec<TopicOffsets>,
    len: usize,
}

impl CommitBatch {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Adds the offset of a partition that sorts after all others here. Returns `false` if it needs
    /// another request, because it knows its topic by another id than they do.
    pub(super) fn push(
        &mut self,
        partition: &AssignedPartition,
        at: OffsetAndEpoch,
        is_idle: bool,
        group: &GroupState,
    ) -> bool {
        let (name, id) = (partition.name().name(), partition.position.topic.id);
        let offset = SentOffset {
            id: partition.id(),
            index: partition.name().partition(),
            at,
            user: group.user_text_for(partition, at.offset),
            is_idle,
        };
        match self.topics.last_mut().filter(|topic| topic.name == *name) {
            Some(topic) if topic.id != id => return false,
            Some(topic) => topic.offsets.push(offset),
            None => self.topics.push(TopicOffsets {
                name: name.clone(),
                id,
                metadata: group.metadata.text_for(partition),
                offsets: vec![offset],
            }),
        }
        self.len += 1;
        true
    }

    pub(super) fn offsets(&self) -> impl Iterator<Item = (&Arc<str>, &SentOffset)> {
        (self.topics.iter())
            .flat_map(|topic| topic.offsets.iter().map(|offset| (&topic.name, offset)))
    }

    pub(super) fn to_request(&self, group: &str, member: &MemberIdentity) -> OffsetCommitRequest {
        let topic = |topic: &TopicOffsets| {
            let partition = |offset: &SentOffset| RequestPartition {
                partition_index: offset.index,
                committed_offset: offset.at.offset,
                committed_leader_epoch: offset.at.epoch,
                committed_metadata: Some([&topic.metadata, offset.user.pair()].concat()),
                ..Default::default()
            };
            RequestTopic {
                name: topic.name.to_string(),
                topic_id: topic.id,
                partitions: topic.offsets.iter().map(partition).collect(),
            }
        };
        OffsetCommitRequest {
            group_id: group.into(),
            generation_id_or_member_epoch: member.generation,
            member_id: member.member_id.clone(),
            group_instance_id: member.instance_id.clone(),
            topics: self.topics.iter().map(topic).collect(),
            ..Default::default()
        }
    }

    /// The code for each of [`offsets`](Self::offsets), or `None` if the reply leaves it out.
    pub(super) fn codes(&self, reply: &OffsetCommitResponse) -> Vec<Option<ErrorCode>> {
        let (mut by_name, mut by_id, mut first) = (BTreeMap::new(), BTreeMap::new(), 0);
        for topic in &self.topics {
            by_name.insert(&*topic.name, (first, &topic.offsets));
            by_id.insert(topic.id, (first, &topic.offsets));
            first += topic.offsets.len();
        }
        let mut codes = vec![None; self.len];
        for topic in &reply.topics {
            let sent = match &*topic.name {
                "" => by_id.get(&topic.topic_id),
                name => by_name.get(name),
            };
            let Some(&(first, offsets)) = sent else {
                continue;
            };
            for answer in &topic.partitions {
                if let Ok(at) = offsets.binary_search_by_key(&answer.partition_index, |it| it.index)
                {
                    codes[first + at] = Some(answer.error_code);
                }
            }
        }
        codes
    }
}

/// The highest version to send `request` in. Topic ids are used wherever they are known, because
/// they keep an old offset from landing on a topic that has been recreated.
pub(in crate::group) fn max_commit_version(request: &OffsetCommitRequest) -> i16 {
    match request.topics.iter().any(|it| it.topic_id == TopicId::NONE) {
        true => LAST_BY_NAME,
        false => i16::MAX,
    }
}
