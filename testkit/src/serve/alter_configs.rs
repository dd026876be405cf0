//! IncrementalAlterConfigs: sets and removes the settings of a topic or a group, all or none.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::incremental_alter_configs::{
    RequestResource, ResponseResource,
};
use steady_kafka_protocol::messages::{
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
};

use super::describe_configs::{GROUP, TOPIC};
use super::{Answer, Call, Refusal, Serve, because, verdict};
use crate::Release;
use crate::model::share::check_group_config;
use crate::model::{Model, check_config};

const SET: i8 = 0;
const DELETE: i8 = 1;

impl Serve for IncrementalAlterConfigsRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<IncrementalAlterConfigsResponse> {
        let responses = self.resources.into_iter().map(|resource| {
            let altered = alter(model, call, &resource, self.validate_only);
            let (error_code, error_message) = verdict(&altered);
            ResponseResource {
                error_code,
                error_message,
                resource_type: resource.resource_type,
                resource_name: resource.resource_name,
            }
        });
        Answer::Now(IncrementalAlterConfigsResponse {
            responses: responses.collect(),
            ..Default::default()
        })
    }
}

fn alter(
    model: &mut Model,
    call: &Call,
    resource: &RequestResource,
    validate_only: bool,
) -> Result<(), Refusal> {
    let unmodelled = || {
        because(ErrorCode::INVALID_REQUEST)(
            "the embedded cluster only sets and removes settings of topics and groups",
        )
    };
    model.script.check_topic(call, &resource.resource_name)?;
    let name = &resource.resource_name;
    let (stored, check): (_, fn(&str, &str) -> _) = match resource.resource_type {
        TOPIC => {
            let topic = model.topics.get_mut(name);
            let topic = topic.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
            (&mut topic.configs, check_config)
        }
        GROUP if call.release >= Release::V4_4 => {
            let configs = model.group_configs.entry(name.clone()).or_default();
            (configs, check_group_config)
        }
        _ => return Err(unmodelled()),
    };
    let mut configs = stored.clone();
    for change in &resource.configs {
        match (change.config_operation, &change.value) {
            (SET, Some(value)) => {
                check(&change.name, value).map_err(because(ErrorCode::INVALID_CONFIG))?;
                configs.insert(change.name.clone(), value.clone())
            }
            (DELETE, _) => configs.remove(&change.name),
            _ => return Err(unmodelled()),
        };
    }
    if !validate_only {
        *stored = configs;
    }
    Ok(())
}
