//! ListGroups: the groups that this broker coordinates.

use steady_kafka_protocol::messages::list_groups::Group;
use steady_kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};

use super::{Answer, Call, Serve};
use crate::model::Model;

impl Serve for ListGroupsRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<ListGroupsResponse> {
        if let Err(error_code) = model.script.check(call) {
            return Answer::Now(ListGroupsResponse {
                error_code,
                ..Default::default()
            });
        }
        let passes = |filter: &[String], value: &str| {
            filter.is_empty()
                || filter
                    .iter()
                    .any(|wanted| wanted.eq_ignore_ascii_case(value))
        };
        let share_groups = model.share_groups.iter().map(|(id, group)| Group {
            group_id: id.clone(),
            protocol_type: "share".to_owned(),
            group_state: group.membership.state_name().to_owned(),
            group_type: "share".to_owned(),
        });
        let groups = model
            .groups
            .iter()
            .map(|(id, group)| {
                let classic = &group.classic;
                let (kind, protocol_type, state) = match &group.consumer {
                    Some(group) => ("consumer", "consumer", group.state_name()),
                    None => (
                        "classic",
                        &*classic.protocol_type,
                        classic.state_name(call.release),
                    ),
                };
                Group {
                    group_id: id.clone(),
                    protocol_type: protocol_type.to_owned(),
                    group_state: state.to_owned(),
                    group_type: kind.to_owned(),
                }
            })
            .chain(share_groups)
            .filter(|group| {
                model.coordinator(&group.group_id) == Some(call.broker)
                    && passes(&self.states_filter, &group.group_state)
                    && passes(&self.types_filter, &group.group_type)
            });
        Answer::Now(ListGroupsResponse {
            groups: groups.collect(),
            ..Default::default()
        })
    }
}
