//! DescribeGroups, for classic groups. Assignors and assignments are shown only while a group is stable.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::describe_groups::{Group, Member};
use steady_kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::{Answer, Call, Serve};
use crate::Quirk;
use crate::model::Model;

impl Serve for DescribeGroupsRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<DescribeGroupsResponse> {
        let groups = self.groups.into_iter().map(|group_id| {
            let group = describe(model, call, &group_id).unwrap_or_else(|error_code| Group {
                error_code,
                ..Default::default()
            });
            Group { group_id, ..group }
        });
        Answer::Now(DescribeGroupsResponse {
            groups: groups.collect(),
            ..Default::default()
        })
    }
}

fn describe(model: &mut Model, call: &Call, id: &str) -> Result<Group, ErrorCode> {
    model.script.check(call)?;
    model.check_coordinator(call.broker, id)?;
    let classic = model.groups.get(id).filter(|group| {
        group.consumer.is_none() || model.quirks.contains(&Quirk::EveryGroupLooksClassic)
    });
    let Some(group) = classic.map(|group| &group.classic) else {
        let error_code = if call.version >= 6 {
            ErrorCode::GROUP_ID_NOT_FOUND
        } else {
            ErrorCode::NONE
        };
        return Ok(Group {
            error_code,
            group_state: "Dead".to_owned(),
            ..Default::default()
        });
    };
    let stable = group.is_stable();
    let members = group.members.iter().map(|member| Member {
        member_id: member.id.clone(),
        group_instance_id: member.instance_id.clone(),
        client_id: member.client_id.clone(),
        client_host: "/127.0.0.1".to_owned(),
        member_metadata: member
            .subscription(&group.protocol)
            .filter(|_| stable)
            .cloned()
            .unwrap_or_default(),
        member_assignment: if stable {
            member.assignment.clone()
        } else {
            Default::default()
        },
    });
    Ok(Group {
        group_state: group.state_name(call.release).to_owned(),
        protocol_type: group.protocol_type.clone(),
        protocol_data: if stable {
            group.protocol.clone()
        } else {
            String::new()
        },
        members: members.collect(),
        ..Default::default()
    })
}
