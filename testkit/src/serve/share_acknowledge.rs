//! ShareAcknowledge, and the part of it that a ShareFetch can carry.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::share_acknowledge::{
    AcknowledgementBatch, RequestTopic, ResponsePartition, ResponseTopic,
};
use steady_kafka_protocol::messages::{ShareAcknowledgeRequest, ShareAcknowledgeResponse};

use super::{Answer, Call, Serve, code_of, millis};
use crate::model::Model;
use crate::model::share::{CLOSING, PartitionId, RENEW, SessionKey};

/// The length of a UUID as Java writes it.
const MAX_MEMBER_ID: usize = 36;

impl Serve for ShareAcknowledgeRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<ShareAcknowledgeResponse> {
        Answer::Now(respond(model, call, self).unwrap_or_else(|error_code| {
            ShareAcknowledgeResponse {
                error_code,
                ..Default::default()
            }
        }))
    }
}

fn respond(
    model: &mut Model,
    call: &Call,
    request: ShareAcknowledgeRequest,
) -> Result<ShareAcknowledgeResponse, ErrorCode> {
    let key = identify(model, call, request.group_id, request.member_id)?;
    let sessions = &mut model.broker_mut(call.broker).share_sessions;
    sessions.resume(&key, request.share_session_epoch)?;
    let answer = |topic: &RequestTopic| {
        let partitions = topic.partitions.iter().map(|partition| {
            let id = (topic.topic_id, partition.partition_index);
            let batches = &partition.acknowledgement_batches;
            let result = acknowledge(model, call, &key, id, batches, request.is_renew_ack);
            ResponsePartition {
                partition_index: id.1,
                error_code: code_of(&result),
                ..Default::default()
            }
        });
        ResponseTopic {
            topic_id: topic.topic_id,
            partitions: partitions.collect(),
        }
    };
    let responses = request.topics.iter().map(answer).collect();
    if request.share_session_epoch == CLOSING {
        model.close_share_session(call.broker, &key);
    }
    Ok(ShareAcknowledgeResponse {
        acquisition_lock_timeout_ms: millis(model.share_settings(&key.group).lock_duration),
        responses,
        ..Default::default()
    })
}

/// The session that a request means. An injected error about sessions strikes the whole request.
pub(super) fn identify(
    model: &mut Model,
    call: &Call,
    group: Option<String>,
    member: Option<String>,
) -> Result<SessionKey, ErrorCode> {
    if let Err(
        code @ (ErrorCode::SHARE_SESSION_NOT_FOUND
        | ErrorCode::INVALID_SHARE_SESSION_EPOCH
        | ErrorCode::SHARE_SESSION_LIMIT_REACHED
        | ErrorCode::GROUP_AUTHORIZATION_FAILED),
    ) = model.script.check(call)
    {
        return Err(code);
    } else if !model.has_new_features() {
        return Err(ErrorCode::UNSUPPORTED_VERSION);
    }
    match (group, member) {
        (Some(group), Some(member)) if is_member_id(&member) => Ok(SessionKey { group, member }),
        _ => Err(ErrorCode::INVALID_REQUEST),
    }
}

pub(super) fn is_member_id(id: &str) -> bool {
    (1..=MAX_MEMBER_ID).contains(&id.len())
}

pub(super) fn acknowledge(
    model: &mut Model,
    call: &Call,
    key: &SessionKey,
    id: PartitionId,
    batches: &[AcknowledgementBatch],
    is_renewal: bool,
) -> Result<(), ErrorCode> {
    let name = model.topic_name("", id.0)?;
    model.script.check_partition(call, &name, id.1)?;
    let (now, settings) = (model.now, model.share_settings(&key.group));
    if !are_well_formed(batches, is_renewal) {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    model.partition(&name, id.1)?;
    if batches.is_empty() {
        return Ok(());
    }
    // A broker that no longer leads a partition has forgotten it, and so names no new leader.
    let partition = model.share_partition_at(call.broker, &key.group, id);
    let partition = partition.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
    let renews = |batch: &AcknowledgementBatch| batch.acknowledge_types.contains(&RENEW);
    if !settings.may_renew && batches.iter().any(renews) {
        return Err(ErrorCode::INVALID_RECORD_STATE);
    }
    partition.acknowledge(now, settings, &key.member, batches)
}

fn are_well_formed(batches: &[AcknowledgementBatch], is_renewal: bool) -> bool {
    let highest_type = if is_renewal { RENEW } else { RENEW - 1 };
    let is_well_formed = |batch: &AcknowledgementBatch| {
        let (types, span) = (
            &batch.acknowledge_types,
            batch.last_offset.abs_diff(batch.first_offset),
        );
        batch.first_offset <= batch.last_offset
            && (types.len() == 1 || types.len().checked_sub(1) == Some(span as usize))
            && types.iter().all(|it| (0..=highest_type).contains(it))
    };
    batches.iter().all(is_well_formed)
        && batches.is_sorted_by(|a, b| a.last_offset < b.first_offset)
}
