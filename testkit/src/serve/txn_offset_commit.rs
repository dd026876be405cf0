//! TxnOffsetCommit: offsets that their group holds back until the transaction ends.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::txn_offset_commit::{
    RequestPartition, RequestTopic, ResponsePartition, ResponseTopic,
};
use steady_kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::offset_commit::{MAX_METADATA, check_size};
use super::transactions::verify;
use super::{Answer, Call, Serve, code_of};
use crate::model::Model;
use crate::model::group::{Committed, Identity};

impl Serve for TxnOffsetCommitRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<TxnOffsetCommitResponse> {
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
                error_code: code_of(&allowed.and_then(|()| hold(model, call, &self, topic, ask))),
            };
            ResponseTopic {
                partitions: topic.partitions.iter().map(answer).collect(),
                name: topic.name.clone(),
                topic_id: topic.topic_id,
            }
        });
        Answer::Now(TxnOffsetCommitResponse {
            topics: topics.collect(),
            ..Default::default()
        })
    }
}

fn check_sender(
    model: &mut Model,
    call: &Call,
    request: &TxnOffsetCommitRequest,
) -> Result<(), ErrorCode> {
    let (name, holder) = (
        &request.group_id,
        (request.producer_id, request.producer_epoch),
    );
    model.script.check(call)?;
    model.check_coordinator(call.broker, name)?;
    model.check_not_share(name, ErrorCode::GROUP_ID_NOT_FOUND)?;
    let sender = (&*request.transactional_id, holder);
    verify(model, call, sender, call.version >= 5, |known, add| {
        known.groups.extend(add.then(|| name.clone()));
        known.groups.contains(name)
    })?;
    let partitions = request.topics.iter().flat_map(|topic| {
        let asked = topic.partitions.iter();
        asked.filter_map(|ask| model.identify(&topic.name, topic.topic_id, ask.partition_index))
    });
    let partitions: Vec<_> = partitions.collect();
    let group = model.groups.entry(name.clone()).or_default();
    if group.epochs.get(&holder.0) > Some(&holder.1) {
        return Err(ErrorCode::INVALID_PRODUCER_EPOCH);
    }
    let from = Identity {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        generation: request.generation_id_or_member_epoch,
    };
    if from.generation < 0 && from.member_id.is_empty() {
        return Ok(());
    }
    match group.check_commit(model.now, from, &partitions) {
        Err(ErrorCode::STALE_MEMBER_EPOCH) if call.version < 6 => {
            Err(ErrorCode::ILLEGAL_GENERATION)
        }
        Err(ErrorCode::REBALANCE_IN_PROGRESS) => Ok(()),
        checked => checked,
    }
}

fn hold(
    model: &mut Model,
    call: &Call,
    request: &TxnOffsetCommitRequest,
    topic: &RequestTopic,
    ask: &RequestPartition,
) -> Result<(), ErrorCode> {
    let (name, index) = (
        model.topic_name(&topic.name, topic.topic_id)?,
        ask.partition_index,
    );
    model.script.check_partition(call, &name, index)?;
    model.check_cache(call.broker)?;
    model.partition(&name, index)?;
    let metadata = ask.committed_metadata.clone().unwrap_or_default();
    if metadata.len() > MAX_METADATA {
        return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
    }
    let committed = Committed {
        offset: ask.committed_offset,
        leader_epoch: ask.committed_leader_epoch,
        metadata,
    };
    let group = model.groups.entry(request.group_id.clone()).or_default();
    let pending = group.pending.entry(request.producer_id).or_default();
    pending.insert((name, index), committed);
    Ok(())
}
