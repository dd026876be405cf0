//! The few topic settings that decide whether records are kept.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::Survey;
use crate::admin::{ConfigEntry, ConfigResource};
use crate::error::Result;

pub(super) const MIN_IN_SYNC: &str = "min.insync.replicas";
pub(super) const UNCLEAN: &str = "unclean.leader.election.enable";
pub(super) const CLEANUP: &str = "cleanup.policy";
pub(super) const RETENTION_MS: &str = "retention.ms";
pub(super) const RETENTION_BYTES: &str = "retention.bytes";

/// The settings of some topics, or for each why they cannot be read.
#[derive(Default)]
pub(super) struct TopicSettings(pub(super) BTreeMap<String, Result<Vec<ConfigEntry>>>);

impl TopicSettings {
    pub(super) fn get<T: FromStr>(&self, topic: &str, name: &str) -> Option<T> {
        let entries = self.0.get(topic)?.as_ref().ok()?;
        entries
            .iter()
            .find(|entry| entry.name == name)?
            .value()?
            .parse()
            .ok()
    }
}

/// The settings that decide durability, for each examined topic.
pub(super) async fn of_examined_topics(survey: &Survey) -> TopicSettings {
    let topics = survey
        .examined()
        .iter()
        .map(|topic| topic.name.to_string())
        .collect();
    of_topics(survey, topics, &[MIN_IN_SYNC, UNCLEAN]).await
}

pub(super) async fn of_topics(
    survey: &Survey,
    topics: Vec<String>,
    names: &'static [&'static str],
) -> TopicSettings {
    let resource = |name: &String| ConfigResource::Topic(name.clone());
    let resources = topics.iter().map(|name| (resource(name), ())).collect();
    let found = survey
        .in_time(async { Ok(survey.admin.some_configs(resources, Some(names)).await) })
        .await;
    let settings = topics.into_iter().filter_map(|name| match &found {
        Ok(found) => Some((name.clone(), found.get(&resource(&name))?.clone())),
        Err(error) => Some((name, Err(error.clone()))),
    });
    TopicSettings(settings.collect())
}
