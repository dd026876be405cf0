//! Removing members from a group, by sending LeaveGroup on their behalf.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{LeaveGroupRequest, ShareGroupHeartbeatRequest, leave_group};

use super::call::{Answers, BrokerCall, check, check_with, names};
use super::operation::Operation;
use super::route::Route;
use super::{Admin, GroupInfo, GroupKind, Results};
use crate::error::{Annotate, Result, broker_error};

const REMOVE: Operation = Operation::once("remove member", "Read on the group");

/// The first version that takes a list, and knows static members (KIP-345).
const FIRST_WITH_LIST: i16 = 3;
const LEAVING: i32 = -1;

impl Admin {
    /// Removes members, each named by its member id or its instance id, so that their partitions
    /// move on without a wait for the session timeout. One that is still running joins again.
    pub async fn remove_members(
        &self,
        group: &str,
        members: impl IntoIterator<Item: Into<String>>,
    ) -> Results<String> {
        let members = names(members);
        let group = match self.describe_groups([group]).await.only() {
            Ok(group) => group,
            Err(error) => return Results::failed(members.into_iter().map(|(id, ())| id), &error),
        };
        let ask = |call, members| remove_each(call, &group, members);
        self.run(REMOVE, members, |_| Route::group(&group.id), ask)
            .await
    }
}

async fn remove_each(
    call: BrokerCall,
    group: &GroupInfo,
    members: Vec<(String, ())>,
) -> Answers<String> {
    let call = &call;
    let answers = members.into_iter().map(|(name, ())| async move {
        let result = remove(call, group, &name).await;
        (name, result)
    });
    Ok(futures::future::join_all(answers).await)
}

async fn remove(call: &BrokerCall, group: &GroupInfo, name: &str) -> Result<()> {
    let member = (group.members.iter())
        .find(|member| member.id == name || member.instance_id() == Some(name))
        .ok_or_else(|| {
            let message = format!("group {:?} has none with that id or instance id", group.id);
            broker_error(ErrorCode::UNKNOWN_MEMBER_ID).reworded(message)
        })?;
    let (group_id, member_id) = (group.id.clone(), member.id.clone());
    if group.kind == GroupKind::Share {
        let request = ShareGroupHeartbeatRequest {
            group_id,
            member_id,
            member_epoch: LEAVING,
            ..Default::default()
        };
        let reply = call.send(&request).await?;
        return check_with(reply.error_code, reply.error_message);
    }
    let mut request = LeaveGroupRequest {
        group_id,
        ..Default::default()
    };
    match call.version::<LeaveGroupRequest>()? {
        ..FIRST_WITH_LIST => request.member_id = member_id,
        _ => request.members.push(leave_group::RequestMember {
            member_id,
            group_instance_id: member.instance_id.clone(),
            reason: Some("removed by an administrator".into()),
        }),
    }
    let reply = call.send(&request).await?;
    check(reply.error_code)?;
    reply
        .members
        .iter()
        .try_for_each(|member| check(member.error_code))
}
