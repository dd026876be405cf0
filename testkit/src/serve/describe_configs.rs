//! DescribeConfigs: a topic's settings, and those of a broker or a group that the cluster models.

use std::collections::BTreeMap;

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::describe_configs::{
    Config, RequestResource, ResponseResource,
};
use steady_kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::{Answer, Call, Serve, code_of};
use crate::Release;
use crate::model::Model;
use crate::model::share::ShareSettings;

pub(super) const TOPIC: i8 = 2;
const BROKER: i8 = 4;
pub(super) const GROUP: i8 = 32;

const SET_ON_THE_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;
const SET_ON_THE_GROUP: i8 = 8;

impl Serve for DescribeConfigsRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<DescribeConfigsResponse> {
        let results = self.resources.into_iter().map(|resource| {
            let found = settings(model, call, &resource);
            let error_code = code_of(&found);
            let keys = resource.configuration_keys.unwrap_or_default();
            let wanted = found
                .into_iter()
                .flatten()
                .filter(|(name, _)| keys.is_empty() || keys.contains(name));
            let configs = wanted.map(|(name, (value, config_source))| Config {
                name,
                value: Some(value),
                is_default: call.version == 0 && config_source == DEFAULT,
                config_source,
                documentation: None,
                ..Default::default()
            });
            ResponseResource {
                error_code,
                error_message: None,
                resource_type: resource.resource_type,
                resource_name: resource.resource_name,
                configs: configs.collect(),
            }
        });
        Answer::Now(DescribeConfigsResponse {
            results: results.collect(),
            ..Default::default()
        })
    }
}

/// Each setting's value and source, by name.
fn settings(
    model: &mut Model,
    call: &Call,
    resource: &RequestResource,
) -> Result<BTreeMap<String, (String, i8)>, ErrorCode> {
    model.script.check_topic(call, &resource.resource_name)?;
    let default = |(name, value): (&str, String)| (name.to_owned(), (value, DEFAULT));
    match resource.resource_type {
        TOPIC => {
            let topic = model
                .topics
                .get(&resource.resource_name)
                .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
            let defaults = call
                .release
                .topic_defaults()
                .map(|(name, value)| default((name, value.to_owned())));
            let own = topic
                .configs
                .iter()
                .map(|(name, value)| (name.clone(), (value.clone(), SET_ON_THE_TOPIC)));
            Ok(defaults.into_iter().chain(own).collect())
        }
        GROUP if call.release >= Release::V4_4 => {
            let defaults =
                ShareSettings::DEFAULTS.map(|(name, value)| default((name, value.to_owned())));
            let own = model
                .group_configs
                .get(&resource.resource_name)
                .into_iter()
                .flatten();
            let own = own.map(|(name, value)| (name.clone(), (value.clone(), SET_ON_THE_GROUP)));
            Ok(defaults.into_iter().chain(own).collect())
        }
        BROKER if resource.resource_name == call.broker.to_string() => {
            let sessions = call.release.session_timeouts();
            let settings = [
                (
                    "auto.create.topics.enable",
                    model.auto_create_topics.to_string(),
                ),
                (
                    "offsets.retention.minutes",
                    (model.offsets_retention(call.release).as_secs() / 60).to_string(),
                ),
                (
                    "group.min.session.timeout.ms",
                    sessions.start().as_millis().to_string(),
                ),
                (
                    "group.max.session.timeout.ms",
                    sessions.end().as_millis().to_string(),
                ),
            ];
            Ok(settings.map(default).into())
        }
        _ => Err(ErrorCode::INVALID_REQUEST),
    }
}
