//! The settings of topics, brokers and groups.
//!
//! Changes go through IncrementalAlterConfigs alone. The older AlterConfigs resets every setting that it is
//! not given, and the secret ones cannot even be read to give them back.

use std::fmt;

use steady_kafka_protocol::messages::{
    DescribeConfigsRequest, IncrementalAlterConfigsRequest, describe_configs,
    incremental_alter_configs,
};

use super::call::{Answers, BrokerCall, check_with, keys};
use super::facts::facts;
use super::operation::{Key, Mode, Operation};
use super::route::Route;
use super::{Admin, Results};
use crate::error::{Annotate, Error};

const DESCRIBE: Operation = Operation::reads("read the settings of", "DescribeConfigs on it");
const ALTER: Operation = Operation::sets("change the settings of", "AlterConfigs on it");

const SET: i8 = 0;
const UNSET: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// Something that has settings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ConfigResource {
    /// A topic.
    Topic(String),
    /// One broker.
    Broker(i32),
    /// The defaults of every broker that has no setting of its own.
    AllBrokers,
    /// A group, from Kafka 4.0.
    Group(String),
}

impl ConfigResource {
    /// The protocol's type and name.
    fn wire(&self) -> (i8, String) {
        match self {
            Self::Topic(name) => (2, name.clone()),
            Self::Broker(id) => (4, id.to_string()),
            Self::AllBrokers => (4, String::new()),
            Self::Group(id) => (32, id.clone()),
        }
    }

    fn from_wire(kind: i8, name: String) -> Option<Self> {
        match kind {
            2 => Some(Self::Topic(name)),
            4 if name.is_empty() => Some(Self::AllBrokers),
            4 => name.parse().ok().map(Self::Broker),
            32 => Some(Self::Group(name)),
            _ => None,
        }
    }

    /// The config source of a value that was set on this very thing.
    fn own_source(&self) -> i8 {
        match self {
            Self::Topic(_) => 1,
            Self::Broker(_) => 2,
            Self::AllBrokers => 3,
            Self::Group(_) => 8,
        }
    }

    fn route(&self) -> Route {
        match self {
            Self::Broker(id) => Route::Broker(*id),
            _ => Route::Any,
        }
    }
}

impl fmt::Display for ConfigResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "topic {name:?}"),
            Self::Broker(id) => write!(f, "broker {id}"),
            Self::AllBrokers => f.write_str("all brokers"),
            Self::Group(id) => write!(f, "group {id:?}"),
        }
    }
}

impl Key for ConfigResource {
    fn add_context(&self, verb: &str, error: Error) -> Error {
        error.context(format_args!("cannot {verb} {self}"))
    }
}

facts! {
    /// One setting, and the value in force.
    struct ConfigEntry {
        /// Its name.
        name: String => &str,
        /// `None` if it has none, or it is secret.
        value: Option<String> => Option<&str>,
        /// Whether it was set on this very resource, and not inherited or read from a file.
        is_override: bool,
        /// Whether brokers keep its value to themselves.
        is_secret: bool,
        /// Whether changing it takes a restart.
        is_read_only: bool,
    }
}

/// Changes to the settings of one resource. They are made together or not at all, and leave every
/// other setting as it is. `Debug` shows no values.
#[derive(Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct ConfigChanges(Vec<(String, i8, Option<String>)>);

impl ConfigChanges {
    /// No changes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a setting a value.
    pub fn set(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.with(name.into(), SET, Some(value.into()))
    }

    /// Returns a setting to what it would inherit.
    pub fn unset(self, name: impl Into<String>) -> Self {
        self.with(name.into(), UNSET, None)
    }

    /// Adds an item to a setting that is a list.
    pub fn append(self, name: impl Into<String>, item: impl Into<String>) -> Self {
        self.with(name.into(), APPEND, Some(item.into()))
    }

    /// Takes an item from a setting that is a list.
    pub fn subtract(self, name: impl Into<String>, item: impl Into<String>) -> Self {
        self.with(name.into(), SUBTRACT, Some(item.into()))
    }

    fn with(mut self, name: String, operation: i8, value: Option<String>) -> Self {
        self.0.push((name, operation, value));
        self
    }

    /// Whether a setting of this name holds a password, a key or the like.
    pub fn is_secret(name: &str) -> bool {
        let ends = ["password", "secret", ".key", "jaas.config"];
        ends.iter()
            .any(|end| name.trim().to_ascii_lowercase().ends_with(end))
    }

    fn has_secret(&self) -> bool {
        self.0.iter().any(|(name, ..)| Self::is_secret(name))
    }
}

impl fmt::Debug for ConfigChanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.0.iter().map(|(name, ..)| name).collect();
        f.debug_tuple("ConfigChanges").field(&names).finish()
    }
}

impl Admin {
    /// Every setting of each resource, by name. Needs Kafka 0.11.
    pub async fn describe_configs(
        &self,
        resources: impl IntoIterator<Item = ConfigResource>,
    ) -> Results<ConfigResource, Vec<ConfigEntry>> {
        self.some_configs(keys(resources), None).await
    }

    /// The same for the settings with these names, which is much less to transfer.
    pub(crate) async fn some_configs(
        &self,
        resources: Vec<(ConfigResource, ())>,
        names: Option<&'static [&'static str]>,
    ) -> Results<ConfigResource, Vec<ConfigEntry>> {
        let ask = |call, resources| describe(call, resources, names);
        self.run(DESCRIBE, resources, ConfigResource::route, ask)
            .await
    }

    /// Changes some settings and leaves the others. Needs Kafka 2.3: an older broker could only
    /// replace all settings at once, so there this is an error.
    pub async fn alter_configs(
        &self,
        changes: impl IntoIterator<Item = (ConfigResource, ConfigChanges)>,
    ) -> Results<ConfigResource> {
        self.change_configs(changes.into_iter().collect(), Mode::Execute)
            .await
    }

    pub(super) async fn change_configs(
        &self,
        changes: Vec<(ConfigResource, ConfigChanges)>,
        mode: Mode,
    ) -> Results<ConfigResource> {
        // Some releases append an item that the list has already.
        let appends =
            (changes.iter().flat_map(|(_, all)| &all.0)).any(|(_, how, _)| *how == APPEND);
        let operation = if appends {
            Operation::once(ALTER.verb, ALTER.right)
        } else {
            ALTER
        };
        let ask = |call, changes| alter(call, changes, mode);
        self.run(operation.under(mode), changes, ConfigResource::route, ask)
            .await
    }
}

async fn describe(
    call: BrokerCall,
    resources: Vec<(ConfigResource, ())>,
    names: Option<&[&str]>,
) -> Answers<ConfigResource, Vec<ConfigEntry>> {
    let version = call.version::<DescribeConfigsRequest>()?;
    let mut request = DescribeConfigsRequest::default();
    for (resource, ()) in resources {
        let (resource_type, resource_name) = resource.wire();
        request.resources.push(describe_configs::RequestResource {
            resource_type,
            resource_name,
            configuration_keys: names.map(|names| names.iter().map(|&name| name.into()).collect()),
        });
    }
    let reply = call.send(&request).await?.results.into_iter();
    let answers = reply.filter_map(|found| {
        let resource = ConfigResource::from_wire(found.resource_type, found.resource_name)?;
        let entries = found.configs.into_iter().map(|config| ConfigEntry {
            is_override: match version {
                0 => !config.is_default && !config.read_only,
                _ => config.config_source == resource.own_source(),
            },
            name: config.name,
            value: config.value.filter(|_| !config.is_sensitive),
            is_secret: config.is_sensitive,
            is_read_only: config.read_only,
        });
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Some((
            resource,
            check_with(found.error_code, found.error_message).map(|()| entries),
        ))
    });
    Ok(answers.collect())
}

async fn alter(
    call: BrokerCall,
    changes: Vec<(ConfigResource, ConfigChanges)>,
    mode: Mode,
) -> Answers<ConfigResource> {
    call.version::<IncrementalAlterConfigsRequest>()
        .map_err(|error| {
            error.advice(
                "Without it a client can only replace all settings at once, which this one never \
                 does. Use the service's own tools or, for Kafka before 2.3, kafka-configs.sh with \
                 --zookeeper",
            )
        })?;
    // A broker's error text may quote the values.
    let is_quotable = !changes.iter().any(|(_, changes)| changes.has_secret());
    let mut request = IncrementalAlterConfigsRequest {
        validate_only: call.validate_only(mode)?,
        ..Default::default()
    };
    for (resource, changes) in changes {
        let (resource_type, resource_name) = resource.wire();
        let configs = changes
            .0
            .into_iter()
            .map(
                |(name, config_operation, value)| incremental_alter_configs::Change {
                    name,
                    config_operation,
                    value,
                },
            );
        request
            .resources
            .push(incremental_alter_configs::RequestResource {
                resource_type,
                resource_name,
                configs: configs.collect(),
            });
    }
    let reply = call.send(&request).await?.responses.into_iter();
    let answers = reply.filter_map(|r| {
        let result = check_with(r.error_code, r.error_message.filter(|_| is_quotable));
        Some((
            ConfigResource::from_wire(r.resource_type, r.resource_name)?,
            result,
        ))
    });
    Ok(answers.collect())
}
