//! Produce: a leader's checks, in Kafka's order, and then the append.

use std::collections::BTreeSet;

use steady_kafka_protocol::messages::produce::{
    CurrentLeader, NodeEndpoint, RequestPartition, ResponsePartition, ResponseTopic,
};
use steady_kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use steady_kafka_protocol::{ErrorCode, LeaderEpoch};

use super::transactions::verify;
use super::{Answer, Call, ONE_REQUEST, Serve, millis};
use crate::Release;
use crate::model::group::OFFSETS_TOPIC;
use crate::model::quota::Resource;
use crate::model::transactions::STATE_TOPIC;
use crate::model::{Batch, Model, Role};

impl Serve for ProduceRequest {
    const HAS_BYTE_QUOTA: bool = true;

    fn serve(self, model: &mut Model, call: &Call) -> Answer<ProduceResponse> {
        let mut response = ProduceResponse::default();
        let (mut failed, mut hinted) = (false, BTreeSet::new());
        for topic in self.topic_data {
            let name = model.topic_name(&topic.name, topic.topic_id);
            let mut partition_responses = Vec::new();
            for data in topic.partition_data {
                let index = data.index;
                let stored = name.clone().and_then(|name| {
                    store(
                        model,
                        call,
                        self.acks,
                        self.transactional_id.as_deref(),
                        &name,
                        data,
                    )
                });
                partition_responses.push(stored.unwrap_or_else(|error_code| {
                    failed = true;
                    let hint = name
                        .as_ref()
                        .ok()
                        .and_then(|name| model.leader_hint(name, index, error_code));
                    let hint = hint.filter(|_| call.version >= 10);
                    hinted.extend(hint.map(|(leader, _)| leader));
                    let current_leader = hint.map(|(leader_id, leader_epoch)| CurrentLeader {
                        leader_id,
                        leader_epoch,
                    });
                    ResponsePartition {
                        index,
                        error_code,
                        base_offset: -1,
                        current_leader: current_leader.unwrap_or_default(),
                        ..Default::default()
                    }
                }));
            }
            response.responses.push(ResponseTopic {
                name: topic.name,
                topic_id: topic.topic_id,
                partition_responses,
            });
        }
        response
            .node_endpoints
            .extend(
                hinted
                    .into_iter()
                    .map(|id| model.broker(id))
                    .map(|broker| NodeEndpoint {
                        node_id: broker.id,
                        host: broker.host.clone(),
                        port: broker.port.into(),
                        rack: None,
                    }),
            );
        let bytes = (Resource::ProducedBytes, call.size);
        let throttle = match self.acks {
            // The request quota spares a request that wants no reply.
            0 => call.charge(model, &[bytes]),
            _ => call.charge(model, &[bytes, ONE_REQUEST]),
        };
        response.throttle_time_ms = millis(throttle);
        match self.acks {
            // Hanging up is the only way to tell a producer that wants no reply.
            0 if failed => Answer::Close,
            0 => Answer::Nothing(throttle),
            _ => Answer::Now(response),
        }
    }
}

fn store(
    model: &mut Model,
    call: &Call,
    acks: i16,
    transactional_id: Option<&str>,
    name: &str,
    data: RequestPartition,
) -> Result<ResponsePartition, ErrorCode> {
    let index = data.index;
    model.script.check_partition(call, name, index)?;
    if !(-1..=1).contains(&acks) {
        return Err(ErrorCode::INVALID_REQUIRED_ACKS);
    }
    if [OFFSETS_TOPIC, STATE_TOPIC].contains(&name) {
        return Err(ErrorCode::INVALID_TOPIC_EXCEPTION);
    }
    let partition = model.led_by(call.broker, name, index, LeaderEpoch::NONE)?;
    let limit = |setting| model.topics[name].limit(setting, call.release);
    if acks == -1 && model.in_sync(partition).len() < limit("min.insync.replicas") {
        return Err(ErrorCode::NOT_ENOUGH_REPLICAS);
    }

    let batches = Batch::split(data.records.unwrap_or_default(), call.release)?;
    check_shape(&batches, call)?;
    if batches
        .iter()
        .any(|batch| batch.bytes.len() > limit("max.message.bytes"))
    {
        return Err(ErrorCode::MESSAGE_TOO_LARGE);
    }
    let stamp = batches.first().and_then(|batch| batch.stamp);
    if let Some(stamp) = stamp.filter(|_| batches.iter().any(|b| b.role == Role::Transactional)) {
        let id = transactional_id.ok_or(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED)?;
        let (sender, place) = (
            (id, (stamp.producer, stamp.epoch)),
            (name.to_owned(), index),
        );
        verify(model, call, sender, call.version >= 12, |known, add| {
            known.partitions.extend(add.then(|| place.clone()));
            known.partitions.contains(&place)
        })?;
    }
    let partition = model.partition(name, index)?;
    let duplicate = stamp
        .map(|stamp| partition.producers.check(stamp, call.release))
        .transpose()?
        .flatten();
    let log_start_offset = partition.log.start();
    let base_offset = match duplicate {
        Some(offset) => offset,
        None => {
            let batches =
                Batch::for_log(batches, call.release.record_format(), partition.log.end())?;
            let partition = model
                .find_partition(name, index)
                .map_err(|_| ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
            partition.append(batches)
        }
    };
    model.script.check_after_storing(call)?;
    Ok(ResponsePartition {
        index,
        base_offset,
        log_start_offset,
        ..Default::default()
    })
}

/// From version 3 a partition carries exactly one batch of format 2; before, messages of older formats.
fn check_shape(batches: &[Batch], call: &Call) -> Result<(), ErrorCode> {
    let fits = match (call.version, batches) {
        (3.., [batch]) => batch.format == 2,
        (3.., _) | (_, []) => false,
        _ => batches
            .iter()
            .all(|batch| batch.format <= call.release.record_format().min(1)),
    };
    if !fits {
        return Err(if call.release >= Release::V2_8 {
            ErrorCode::INVALID_RECORD
        } else {
            ErrorCode::CORRUPT_MESSAGE
        });
    }
    if call.version < 7 && batches.iter().any(Batch::is_zstd) {
        return Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE);
    }
    Ok(())
}
