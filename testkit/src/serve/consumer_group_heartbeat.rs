//! ConsumerGroupHeartbeat: joins, stays and leaves, and carries the assignment back.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::consumer_group_heartbeat::{Assignment, TopicPartitions};
use steady_kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};

use super::{Answer, Call, Serve};
use crate::model::Model;
use crate::model::group::{ASSIGNORS, AWAY, JOINING, by_topic};

/// Kafka's default for `group.consumer.heartbeat.interval.ms`.
const INTERVAL_MS: i32 = 5000;

impl Serve for ConsumerGroupHeartbeatRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<ConsumerGroupHeartbeatResponse> {
        let flaw = flaw(&self, call.version);
        let heard = match flaw {
            Some(_) => Err(ErrorCode::INVALID_REQUEST),
            None => hear(model, call, self),
        };
        Answer::Now(
            heard.unwrap_or_else(|error_code| ConsumerGroupHeartbeatResponse {
                error_code,
                error_message: flaw.map(str::to_owned),
                ..Default::default()
            }),
        )
    }
}

fn flaw(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Option<&'static str> {
    let is_blank = |text: &str| text.trim().is_empty();
    let (regex, instance_id) = (&request.subscribed_topic_regex, &request.instance_id);
    let joins = request.member_epoch == JOINING;
    let flaws = [
        (is_blank(&request.group_id), "the group id is empty"),
        (
            is_blank(&request.member_id) && (version >= 1 || !joins),
            "the member id is empty",
        ),
        (
            instance_id.as_deref().is_some_and(is_blank),
            "the instance id is empty",
        ),
        (request.member_epoch < AWAY, "no such member epoch"),
        (
            request.member_epoch == AWAY && instance_id.is_none(),
            "only a static member can keep its place",
        ),
        (
            joins && request.rebalance_timeout_ms == -1,
            "a member that joins must give a rebalance timeout",
        ),
        (
            joins && request.topic_partitions.as_deref() != Some(&[]),
            "a member that joins must say that it owns nothing",
        ),
        (
            joins && request.subscribed_topic_names.is_none() && regex.is_none(),
            "a member that joins must subscribe",
        ),
        (
            regex.as_ref().is_some_and(|regex| !regex.is_empty()),
            "the embedded cluster does not match patterns: subscribe to topics by name",
        ),
    ];
    flaws
        .into_iter()
        .find_map(|(found, flaw)| found.then_some(flaw))
}

fn hear(
    model: &mut Model,
    call: &Call,
    mut request: ConsumerGroupHeartbeatRequest,
) -> Result<ConsumerGroupHeartbeatResponse, ErrorCode> {
    model.script.check(call)?;
    if !model.has_new_features() {
        return Err(ErrorCode::UNSUPPORTED_VERSION);
    }
    let assignor = request.server_assignor.as_deref();
    if assignor.is_some_and(|name| !ASSIGNORS.contains(&name)) {
        return Err(ErrorCode::UNSUPPORTED_ASSIGNOR);
    }
    model.check_coordinator(call.broker, &request.group_id)?;
    model.check_not_share(&request.group_id, ErrorCode::GROUP_ID_NOT_FOUND)?;
    if request.member_id.is_empty() {
        request.member_id = format!("{}-{:08}", call.client_id, model.fresh_id());
    }
    if request.member_epoch == JOINING {
        let group = model.groups.entry(request.group_id.clone()).or_default();
        group.turn_consumer();
    }
    let (member_id, stays) = (request.member_id.clone(), request.member_epoch >= JOINING);
    let group = model.groups.get_mut(&request.group_id);
    let orders = group
        .and_then(|group| group.consumer.as_mut())
        .ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?
        .heartbeat(model.now, &model.topics, &call.client_id, request)?;
    let assignment = orders.assignment.map(|partitions| Assignment {
        topic_partitions: by_topic(&partitions)
            .map(|(topic_id, partitions)| TopicPartitions {
                topic_id,
                partitions,
            })
            .collect(),
    });
    Ok(ConsumerGroupHeartbeatResponse {
        member_id: Some(member_id),
        member_epoch: orders.epoch,
        heartbeat_interval_ms: if stays { INTERVAL_MS } else { 0 },
        assignment,
        ..Default::default()
    })
}
