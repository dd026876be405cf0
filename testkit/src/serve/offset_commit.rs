//! OffsetCommit: stored if it comes from a member of the current generation, or the group has none.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::offset_commit::{
    RequestPartition, RequestTopic, ResponsePartition, ResponseTopic,
};
use steady_kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::{Answer, Call, Serve, code_of};
use crate::model::Model;
use crate::model::group::{Committed, Identity};

/// Kafka's default for `offset.metadata.max.bytes`.
const MAX_METADATA: usize = 4096;

impl Serve for OffsetCommitRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<OffsetCommitResponse> {
        let allowed = check_sender(model, call, &self);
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
