//! ConsumerGroupDescribe. A classic group is not found here, and tools then ask DescribeGroups.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::consumer_group_describe::{
    Assignment, Group, Member, TopicPartitions,
};
use steady_kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse,
};

use super::{Answer, Call, Serve};
use crate::Quirk;
use crate::model::Model;
use crate::model::group::{Partitions, by_topic};

const SPEAKS_THE_CONSUMER_PROTOCOL: i8 = 1;

impl Serve for ConsumerGroupDescribeRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<ConsumerGroupDescribeResponse> {
        let groups = self.group_ids.into_iter().map(|group_id| {
            let group = describe(model, call, &group_id).unwrap_or_else(|error_code| Group {
                error_code,
                ..Default::default()
            });
            Group { group_id, ..group }
        });
        Answer::Now(ConsumerGroupDescribeResponse {
            groups: groups.collect(),
            ..Default::default()
        })
    }
}

fn describe(model: &mut Model, call: &Call, id: &str) -> Result<Group, ErrorCode> {
    model.script.check(call)?;
    if !model.has_new_features() {
        return Err(ErrorCode::UNSUPPORTED_VERSION);
    }
    model.check_coordinator(call.broker, id)?;
    let group = model
        .groups
        .get(id)
        .and_then(|group| group.consumer.as_ref());
    let group = group.ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
    let members = group.members.iter().map(|member| Member {
        member_id: member.id.clone(),
        instance_id: member.instance_id.clone(),
        rack_id: member.rack_id.clone(),
        member_epoch: member.epoch,
        client_id: member.client_id.clone(),
        client_host: "/127.0.0.1".to_owned(),
        subscribed_topic_names: member.topics.iter().cloned().collect(),
        subscribed_topic_regex: Some(String::new()),
        assignment: named(model, &member.held().collect()),
        target_assignment: named(model, &member.target),
        member_type: SPEAKS_THE_CONSUMER_PROTOCOL,
    });
    Ok(Group {
        group_state: group.state_name().to_owned(),
        group_epoch: group.epoch,
        assignment_epoch: group.assignment_epoch,
        assignor_name: group.assignor().to_owned(),
        members: members.collect(),
        ..Default::default()
    })
}

/// Topics that have been deleted are left out.
fn named(model: &Model, partitions: &Partitions) -> Assignment {
    let topics = by_topic(partitions).filter_map(|(topic_id, partitions)| {
        let mut topic_name = model.topic_name("", topic_id).ok()?;
        if model.quirks.contains(&Quirk::UnnamedAssignments) {
            topic_name.clear();
        }
        Some(TopicPartitions {
            topic_id,
            topic_name,
            partitions,
        })
    });
    Assignment {
        topic_partitions: topics.collect(),
    }
}
