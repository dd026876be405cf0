//! ShareGroupHeartbeat and ShareGroupDescribe.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{
    ShareGroupDescribeRequest, ShareGroupDescribeResponse, ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse, share_group_describe as describe,
    share_group_heartbeat as heartbeat,
};

use super::share_acknowledge::is_member_id;
use super::{Answer, Call, Serve, millis};
use crate::model::Model;
use crate::model::group::{JOINING, LEAVING, by_topic};
use crate::model::share::ShareMember;

impl Serve for ShareGroupHeartbeatRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<ShareGroupHeartbeatResponse> {
        Answer::Now(hear(model, call, self).unwrap_or_else(|error_code| {
            ShareGroupHeartbeatResponse {
                error_code,
                ..Default::default()
            }
        }))
    }
}

fn hear(
    model: &mut Model,
    call: &Call,
    request: ShareGroupHeartbeatRequest,
) -> Result<ShareGroupHeartbeatResponse, ErrorCode> {
    model.script.check(call)?;
    let (group_id, member_id) = (request.group_id.clone(), request.member_id.clone());
    let (epoch, topics) = (
        request.member_epoch,
        request.subscribed_topic_names.as_ref(),
    );
    if group_id.trim().is_empty()
        || !is_member_id(&member_id)
        || epoch < LEAVING
        || (epoch == JOINING && topics.is_none_or(Vec::is_empty))
    {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    model.check_share_coordinator(call.broker, &group_id)?;
    if epoch == JOINING {
        model.create_share_group(&group_id)?;
    }
    let interval = model.share_settings(&group_id).heartbeat_interval;
    let group = model.share_groups.get_mut(&group_id);
    let group = group.ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
    let orders =
        (group.membership).heartbeat(model.now, &model.topics, &call.client_id, request)?;
    for &id in orders.assignment.iter().flatten() {
        group.partitions.entry(id).or_default();
    }
    let assignment = orders.assignment.map(|partitions| heartbeat::Assignment {
        topic_partitions: by_topic(&partitions)
            .map(|(topic_id, partitions)| heartbeat::TopicPartitions {
                topic_id,
                partitions,
            })
            .collect(),
    });
    Ok(ShareGroupHeartbeatResponse {
        member_id: Some(member_id),
        member_epoch: orders.epoch,
        heartbeat_interval_ms: if epoch == LEAVING {
            0
        } else {
            millis(interval)
        },
        assignment,
        ..Default::default()
    })
}

impl Serve for ShareGroupDescribeRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<ShareGroupDescribeResponse> {
        let groups = self.group_ids.into_iter().map(|group_id| {
            let group = describe_group(model, call, &group_id);
            let group = group.unwrap_or_else(|error_code| describe::Group {
                error_code,
                ..Default::default()
            });
            describe::Group { group_id, ..group }
        });
        Answer::Now(ShareGroupDescribeResponse {
            groups: groups.collect(),
            ..Default::default()
        })
    }
}

fn describe_group(model: &mut Model, call: &Call, id: &str) -> Result<describe::Group, ErrorCode> {
    model.script.check(call)?;
    model.check_share_coordinator(call.broker, id)?;
    let group = model.share_groups.get(id);
    let group = &group.ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?.membership;
    let members = group.members.iter().map(|it| describe_member(model, it));
    Ok(describe::Group {
        group_state: group.state_name().to_owned(),
        group_epoch: group.epoch,
        assignment_epoch: group.epoch,
        assignor_name: "simple".to_owned(),
        members: members.collect(),
        ..Default::default()
    })
}

/// Topics that have been deleted are left out.
fn describe_member(model: &Model, member: &ShareMember) -> describe::Member {
    let topics = by_topic(&member.assignment).filter_map(|(topic_id, partitions)| {
        Some(describe::TopicPartitions {
            topic_id,
            topic_name: model.topic_name("", topic_id).ok()?,
            partitions,
        })
    });
    describe::Member {
        member_id: member.id.clone(),
        rack_id: member.rack_id.clone(),
        member_epoch: member.epoch,
        client_id: member.client_id.clone(),
        client_host: "/127.0.0.1".to_owned(),
        subscribed_topic_names: member.topics.iter().cloned().collect(),
        assignment: describe::Assignment {
            topic_partitions: topics.collect(),
        },
    }
}
