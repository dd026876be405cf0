//! Describing groups whose kinds are not known.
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

use super::call::{Answers, BrokerCall, answer_for, check_with, given, listed};
use super::groups::{list, no_such_group};
use super::{GroupInfo, GroupKind, MemberInfo};
use crate::error::Result;
use crate::offsets::GROUPS_PER_REQUEST;

/// The first version of ListGroups that tells kinds apart.
const FIRST_WITH_KINDS: i16 = 5;

/// What a request said of each group: `None` if it is not of that request's kind.
type Found = Vec<(String, Result<Option<GroupInfo>>)>;

pub(super) async fn describe_each(
    call: BrokerCall,
    groups: Vec<(String, ())>,
) -> Answers<String, GroupInfo> {
    let mut answers = Vec::new();
    for groups in groups.chunks(GROUPS_PER_REQUEST) {
        let mut ids = Vec::from_iter(groups.iter().map(|(id, ())| id.clone()));
        // Apache's client asks in this order too. kfake's DescribeGroups would describe a group of
        // the consumer protocol as a classic one without members.
        for kind in [
            GroupKind::Consumer,
            GroupKind::Classic,
            GroupKind::Share,
            GroupKind::Other,
        ] {
            let found = match kind {
                _ if ids.is_empty() => break,
                GroupKind::Consumer => consumer(&call, &ids).await,
                GroupKind::Classic => classic(&call, &ids).await,
                GroupKind::Share => share(&call, &ids).await,
                GroupKind::Other => other(&call, &ids).await,
            };
            // A request that fails does not undo what the earlier ones have found.
            let mut found = found.map(BTreeMap::from_iter);
            for id in std::mem::take(&mut ids) {
                match answer_for(&mut found, &id).transpose() {
                    Some(answer) => answers.push((id, answer)),
                    None => ids.push(id),
                }
            }
        }
        answers.extend(ids.into_iter().map(|id| (id, Err(no_such_group()))));
    }
    Ok(answers)
}

/// The group, if a reply describes it. A kind that is switched off has no groups.
fn if_found(
    code: ErrorCode,
    message: Option<String>,
    info: GroupInfo,
) -> (String, Result<Option<GroupInfo>>) {
    let id = info.id.clone();
    match code {
        ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::UNSUPPORTED_VERSION => (id, Ok(None)),
        code => (id, check_with(code, message).map(|()| Some(info))),
    }
}

fn none_of(ids: &[String]) -> Found {
    ids.iter().map(|id| (id.clone(), Ok(None))).collect()
}

async fn other(call: &BrokerCall, ids: &[String]) -> Result<Found> {
    let mut found = none_of(ids);
    if call.version::<ListGroupsRequest>()? >= FIRST_WITH_KINDS {
        let listed = list(call).await?;
        for (id, found) in &mut found {
            let group = listed
                .iter()
                .find(|it| it.id == *id && it.kind == GroupKind::Other);
            let info = |state| info(call, id, GroupKind::Other, state, String::new(), []);
            *found = Ok(group.and_then(|it| it.state.clone()).map(info));
        }
    }
    Ok(found)
}

async fn classic(call: &BrokerCall, ids: &[String]) -> Result<Found> {
    let request = DescribeGroupsRequest {
        groups: ids.into(),
        ..Default::default()
    };
    let groups = call.send(&request).await?.groups.into_iter().map(|group| {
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
        let code = match group.error_code {
            ErrorCode::NONE if group.group_state == "Dead" => ErrorCode::GROUP_ID_NOT_FOUND,
            code => code,
        };
        let (state, assignor) = (group.group_state, group.protocol_data);
        let info = info(
            call,
            &group.group_id,
            GroupKind::Classic,
            state,
            assignor,
            members,
        );
        if_found(code, group.error_message, info)
    });
    Ok(groups.collect())
}

/// Declares the function for a kind whose partitions the broker assigns. The messages of those
/// kinds are distinct types with the same fields, except that not all have an instance id.
macro_rules! assigned_by_broker {
    ($name:ident, $kind:expr, $request:ident, |$member:ident| $instance_id:expr) => {
        async fn $name(call: &BrokerCall, ids: &[String]) -> Result<Found> {
            if call.version::<$request>().is_err() {
                return Ok(none_of(ids));
            }
            let request = $request {
                group_ids: ids.into(),
                ..Default::default()
            };
            let groups = call.send(&request).await?.groups;
            let unnamed = (groups.iter().flat_map(|it| &it.members))
                .flat_map(|it| &it.assignment.topic_partitions)
                .filter(|it| it.topic_name.is_empty())
                .map(|it| it.topic_id)
                .collect();
            let names = topic_names(call, unnamed).await?;
            let groups = groups.into_iter().map(|group| {
                let members = group.members.into_iter().map(|$member| MemberInfo {
                    id: $member.member_id,
                    instance_id: $instance_id,
                    client_id: $member.client_id,
                    host: $member.client_host,
                    partitions: listed($member.assignment.topic_partitions, |t| {
                        let name = names.get(&t.topic_id).cloned();
                        (name.unwrap_or(t.topic_name), t.partitions)
                    }),
                });
                let (state, assignor) = (group.group_state, group.assignor_name);
                let info = info(call, &group.group_id, $kind, state, assignor, members);
                if_found(group.error_code, group.error_message, info)
            });
            Ok(groups.collect())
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
