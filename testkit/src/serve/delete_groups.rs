//! DeleteGroups: a group without members goes, with its offsets.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::delete_groups::ResponseGroup;
use steady_kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::{Answer, Call, Serve, code_of};
use crate::model::Model;

impl Serve for DeleteGroupsRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<DeleteGroupsResponse> {
        let results = self.groups_names.into_iter().map(|group_id| ResponseGroup {
            error_code: code_of(&delete(model, call, &group_id)),
            group_id,
            error_message: None,
        });
        Answer::Now(DeleteGroupsResponse {
            results: results.collect(),
            ..Default::default()
        })
    }
}

fn delete(model: &mut Model, call: &Call, id: &str) -> Result<(), ErrorCode> {
    model.script.check(call)?;
    model.check_coordinator(call.broker, id)?;
    let is_empty = match (model.groups.get(id), model.share_groups.get(id)) {
        (Some(group), _) => group.is_empty(),
        (_, Some(group)) => group.membership.members.is_empty(),
        _ => return Err(ErrorCode::GROUP_ID_NOT_FOUND),
    };
    if !is_empty {
        return Err(ErrorCode::NON_EMPTY_GROUP);
    }
    model.groups.remove(id);
    model.share_groups.remove(id);
    Ok(())
}
