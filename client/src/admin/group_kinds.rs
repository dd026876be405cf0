//! Describing a group whose kind is not known.
//!
//! Each kind has a request of its own, and a coordinator answers "not found" to the wrong one. So
//! they are tried in turn, and a group is missing only if none finds it.

use std::collections::{BTreeMap, BTreeSet};

use steady_kafka_protocol::messages::consumer_protocol::Assignment;
use steady_kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DescribeGroupsRequest, ListGroupsRequest, MetadataRequest,
    ShareGroupDescribeRequest, metadata,
};
use steady_kafka_protocol::{ErrorCode, TopicId};

use super::call::{Answers, BrokerCall, check_with, given, listed};
use super::groups::{list, no_such_group};
use super::{GroupInfo, GroupKind, MemberInfo};
use crate::error::Result;
use crate::offsets::left_out;

/// The first version of ListGroups that tells kinds apart.
const FIRST_WITH_KINDS: i16 = 5;

pub(super) async fn describe_each(
    call: BrokerCall,
    groups: Vec<(String, ())>,
) -> Answers<String, GroupInfo> {
    let call = &call;
    let answers = groups.into_iter().map(|(id, ())| async move {
        let group = describe(call, &id).await;
        (id, group)
    });
    Ok(futures::future::join_all(answers).await)
}

async fn describe(call: &BrokerCall, id: &str) -> Result<GroupInfo> {
    // Apache's client asks in this order too. kfake's DescribeGroups would describe a group of the
    // consumer protocol as a classic one without members.
    if let Some(group) = consumer(call, id).await? {
        return Ok(group);
    }
    if let Some(group) = classic(call, id).await? {
        return Ok(group);
    }
    if let Some(group) = share(call, id).await? {
        return Ok(group);
    }
    if call.version::<ListGroupsRequest>()? >= FIRST_WITH_KINDS
        && let Some(group) = list(call).await?.into_iter().find(|group| group.id == id)
        && let (GroupKind::Other, Some(state)) = (group.kind, group.state)
    {
        return Ok(info(call, id, GroupKind::Other, state, String::new(), []));
    }
    Err(no_such_group())
}

/// Whether a reply describes the group. A kind that is switched off has no groups.
fn is_found(code: ErrorCode, message: Option<String>) -> Result<bool> {
    match code {
        ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::UNSUPPORTED_VERSION => Ok(false),
        code => check_with(code, message).map(|()| true),
    }
}

async fn classic(call: &BrokerCall, id: &str) -> Result<Option<GroupInfo>> {
    let request = DescribeGroupsRequest {
        groups: vec![id.into()],
        ..Default::default()
    };
    let group = call
        .send(&request)
        .await?
        .groups
        .pop()
        .ok_or_else(left_out)?;
    if !is_found(group.error_code, group.error_message)? || group.group_state == "Dead" {
        return Ok(None);
    }
    let members = group.members.into_iter().map(|member| {
        // Kafka Connect and others use assignment formats of their own.
        let assignment = Assignment::from_bytes(&member.member_assignment).ok();
        let assignment = assignment.filter(|_| group.protocol_type == "consumer");
        let topics = assignment.unwrap_or_default().assigned_partitions;
        MemberInfo {
            id: member.member_id,
            instance_id: member.group_instance_id,
            client_id: member.client_id,
            host: member.client_host,
            partitions: listed(topics, |t| (t.topic, t.partitions)),
        }
    });
    Ok(Some(info(
        call,
        id,
        GroupKind::Classic,
        group.group_state,
        group.protocol_data,
        members,
    )))
}

/// Declares the function for a kind whose partitions the broker assigns. The messages of those
/// kinds are distinct types with the same fields, except that not all have an instance id.
macro_rules! assigned_by_broker {
    ($name:ident, $kind:expr, $request:ident, |$member:ident| $instance_id:expr) => {
        async fn $name(call: &BrokerCall, id: &str) -> Result<Option<GroupInfo>> {
            if call.version::<$request>().is_err() {
                return Ok(None);
            }
            let request = $request {
                group_ids: vec![id.into()],
                ..Default::default()
            };
            let mut reply = call.send(&request).await?;
            let group = reply.groups.pop().ok_or_else(left_out)?;
            let topics = group
                .members
                .iter()
                .flat_map(|it| &it.assignment.topic_partitions);
            let unnamed = topics
                .filter(|it| it.topic_name.is_empty())
                .map(|it| it.topic_id);
            let names = topic_names(call, unnamed.collect()).await?;
            let members = group.members.into_iter().map(|$member| MemberInfo {
                id: $member.member_id,
                instance_id: $instance_id,
                client_id: $member.client_id,
                host: $member.client_host,
                partitions: listed($member.assignment.topic_partitions, |t| {
                    (
                        names.get(&t.topic_id).cloned().unwrap_or(t.topic_name),
                        t.partitions,
                    )
                }),
            });
            let (state, assignor) = (group.group_state, group.assignor_name);
            let info = info(call, id, $kind, state, assignor, members);
            Ok(is_found(group.error_code, group.error_message)?.then_some(info))
        }
    };
}

assigned_by_broker! { consumer, GroupKind::Consumer, ConsumerGroupDescribeRequest, |m| m.instance_id }
assigned_by_broker! { share, GroupKind::Share, ShareGroupDescribeRequest, |m| None }

/// Looks up the topics that an assignment gives only by their ids, as kfake's do.
async fn topic_names(
    call: &BrokerCall,
    ids: BTreeSet<TopicId>,
) -> Result<BTreeMap<TopicId, String>> {
    if ids.is_empty() {
        return Ok(BTreeMap::new());
    }
    let by_id = |topic_id| metadata::RequestTopic {
        topic_id,
        name: None,
    };
    let request = MetadataRequest {
        topics: Some(ids.into_iter().map(by_id).collect()),
        allow_auto_topic_creation: false,
        ..Default::default()
    };
    let topics = call.send(&request).await?.topics.into_iter();
    Ok(topics
        .filter_map(|it| Some((it.topic_id, it.name?)))
        .collect())
}

fn info(
    call: &BrokerCall,
    id: &str,
    kind: GroupKind,
    state: String,
    assignor: String,
    members: impl IntoIterator<Item = MemberInfo>,
) -> GroupInfo {
    let mut members: Vec<_> = members.into_iter().collect();
    members.sort_by(|a, b| a.id.cmp(&b.id));
    for member in &mut members {
        // Java puts a slash before an address that has no host name.
        member.host = member.host.trim_start_matches('/').into();
    }
    GroupInfo {
        id: id.into(),
        kind,
        state,
        assignor: given(assignor),
        coordinator: call.connection.broker().id.0,
        members,
    }
}
