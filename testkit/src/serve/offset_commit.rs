//! OffsetCommit: stored if it comes from a member of the current generation, or the group has none.

use steady_kafka_protocol::messages::offset_commit::{
    RequestPartition, RequestTopic, ResponsePartition, ResponseTopic,
};
use steady_kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use steady_kafka_protocol::{ErrorCode, TopicId};

use super::{Answer, Call, Serve, code_of};
use crate::Release;
use crate::model::Model;
use crate::model::group::{Committed, Identity, OFFSETS_TOPIC};

/// Kafka's default for `offset.metadata.max.bytes`.
pub(super) const MAX_METADATA: usize = 4096;
const BATCH_HEADER: usize = 61;
/// About what an offset's record takes in the offsets topic, apart from its three strings.
const RECORD_OVERHEAD: usize = 45;

impl Serve for OffsetCommitRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<OffsetCommitResponse> {
        let allowed = check_sender(model, call, &self).and_then(|()| {
            let offsets = self.topics.iter().flat_map(|topic| {
                let asked = topic.partitions.iter();
                asked.map(|ask| (&*topic.name, topic.topic_id, &ask.committed_metadata))
            });
            check_size(model, call, &self.group_id, offsets)
        });
        let topics = self.topics.iter().map(|topic| {
            let answer = |ask: &RequestPartition| ResponsePartition {
                partition_index: ask.partition_index,
                error_code: code_of(
                    &allowed.and_then(|()| commit(model, call, &self.group_id, topic, ask)),
                ),
            };
            let partitions = topic.partitions.iter().map(answer).collect();
            ResponseTopic {
                name: topic.name.clone(),
                topic_id: topic.topic_id,
                partitions,
            }
        });
        Answer::Now(OffsetCommitResponse {
            topics: topics.collect(),
            ..Default::default()
        })
    }
}

fn check_sender(
    model: &mut Model,
    call: &Call,
    request: &OffsetCommitRequest,
) -> Result<(), ErrorCode> {
    model.script.check(call)?;
    model.check_coordinator(call.broker, &request.group_id)?;
    model.check_not_share(&request.group_id, ErrorCode::GROUP_ID_NOT_FOUND)?;
    let from = Identity {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        generation: request.generation_id_or_member_epoch,
    };
    let partitions = request.topics.iter().flat_map(|topic| {
        let asked = topic.partitions.iter();
        asked.filter_map(|ask| model.identify(&topic.name, topic.topic_id, ask.partition_index))
    });
    let partitions: Vec<_> = partitions.collect();
    match model.groups.get_mut(&request.group_id) {
        Some(group) => group.check_commit(model.now, from, &partitions),
        None if from.generation < 0 => Ok(()),
        None if call.version >= 9 => Err(ErrorCode::GROUP_ID_NOT_FOUND),
        None => Err(ErrorCode::ILLEGAL_GENERATION),
    }
}

/// A commit is one batch in the offsets topic, and must fit that topic's `max.message.bytes`. Each
/// offset is given by its topic's name or id, and its metadata.
pub(super) fn check_size<'a>(
    model: &Model,
    call: &Call,
    group: &str,
    offsets: impl Iterator<Item = (&'a str, TopicId, &'a Option<String>)>,
) -> Result<(), ErrorCode> {
    let records = offsets.filter_map(|(name, id, metadata)| {
        let metadata = metadata.as_ref().map_or(0, String::len);
        let name = model.topic_name(name, id).ok()?;
        (metadata <= MAX_METADATA).then_some(RECORD_OVERHEAD + group.len() + name.len() + metadata)
    });
    let size = BATCH_HEADER + records.sum::<usize>();
    let limit = (model.topics.get(OFFSETS_TOPIC)).map_or(usize::MAX, |topic| {
        topic.limit("max.message.bytes", call.release)
    });
    match call.release {
        _ if size <= limit => Ok(()),
        // Without batches, the limit is for each offset alone.
        Release::V0_9 | Release::V0_10_2 => Ok(()),
        Release::V0_11 | Release::V2_3 | Release::V2_8 => {
            Err(ErrorCode::INVALID_COMMIT_OFFSET_SIZE)
        }
        // The coordinator of Kafka 4.0 no longer says what is wrong.
        Release::V4_4 => Err(ErrorCode::UNKNOWN_SERVER_ERROR),
    }
}

fn commit(
    model: &mut Model,
    call: &Call,
    group: &str,
    topic: &RequestTopic,
    ask: &RequestPartition,
) -> Result<(), ErrorCode> {
    let name = model.topic_name(&topic.name, topic.topic_id)?;
    model
        .script
        .check_partition(call, &name, ask.partition_index)?;
    model.check_cache(call.broker)?;
    model.partition(&name, ask.partition_index)?;
    let metadata = ask.committed_metadata.clone().unwrap_or_default();
    if metadata.len() > MAX_METADATA {
        return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
    }
    let committed = Committed {
        offset: ask.committed_offset,
        leader_epoch: ask.committed_leader_epoch,
        metadata,
    };
    model.commit(group, &name, ask.partition_index, committed);
    Ok(())
}
