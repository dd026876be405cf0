//! IncrementalAlterConfigs: sets and removes a topic's settings, all or none.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::incremental_alter_configs::{
    RequestResource, ResponseResource,
};
use steady_kafka_protocol::messages::{
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
};

use super::describe_configs::TOPIC;
use super::{Answer, Call, Refusal, Serve, because, verdict};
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
            "the embedded cluster only sets and removes settings of topics",
        )
    };
    model.script.check_topic(call, &resource.resource_name)?;
    if resource.resource_type != TOPIC {
        return Err(unmodelled());
    }
    let topic = model.topics.get_mut(&resource.resource_name);
    let topic = topic.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
    let mut configs = topic.configs.clone();
    for change in &resource.configs {
        match (change.config_operation, &change.value) {
            (SET, Some(value)) => {
                check_config(&change.name, value).map_err(because(ErrorCode::INVALID_CONFIG))?;
                configs.insert(change.name.clone(), value.clone())
            }
            (DELETE, _) => configs.remove(&change.name),
            _ => return Err(unmodelled()),
        };
    }
    if !validate_only {
        topic.configs = configs;
    }
    Ok(())
}
