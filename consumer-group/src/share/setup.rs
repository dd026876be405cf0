//! Preparing a new share group before its first member joins.
//!
//! A member cannot choose where it starts. That is a setting of the group, and by Kafka's default a
//! group skips the records that already exist.
//!
//! A group that has members or start offsets is never changed, nor is a value that has been set.
//! Members that start together make the same changes, so they need no coordination.

use std::time::{Duration, UNIX_EPOCH};

use futures::future::join_all;
use steady_kafka_client::admin::{
    Admin, ConfigChanges, ConfigEntry, ConfigResource, GroupKind, OffsetAt,
};
use steady_kafka_client::internal::{self, Annotate, Broker, Cluster, Lane, Stopwatch};
use steady_kafka_client::{Error, ErrorKind, Isolation, Result};
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{DescribeConfigsRequest, describe_configs};
use tokio::time::sleep;

use super::configs::describe;
use crate::options::Options;
use crate::{Position, Start, TopicPartition};

const RESET: &str = "share.auto.offset.reset";
const EARLIEST: &str = "earliest";
/// The ShareFetch of Kafka 4.2, the first release that takes start offsets for a new group.
const FIRST_WITH_START_OFFSETS: i16 = 2;
const GROUP_RESOURCE: i8 = 32;
const PROPAGATION_POLL: Duration = Duration::from_millis(50);

pub(super) struct GroupSetup<'a> {
    pub admin: &'a Admin,
    pub options: &'a Options,
    pub group: &'a str,
    pub start: Start,
    pub keeps_config: bool,
    /// The brokers' version of ShareFetch.
    pub version: i16,
}

impl GroupSetup<'_> {
    /// Prepares the group if it is new.
    pub async fn run(&self) -> Result<()> {
        if !self.is_new().await? {
            return Ok(());
        }
        let settings = describe(self.admin, ConfigResource::Group(self.group.into())).await;
        self.prepare(&settings).await
    }

    async fn is_new(&self) -> Result<bool> {
        match self.admin.describe_groups([self.group]).await.all() {
            Ok(found) => {
                let is_idle = (found.values())
                    .all(|info| info.kind() == GroupKind::Share && info.members().is_empty());
                Ok(is_idle && !self.has_start_offsets().await?)
            }
            Err(error) => match error.code().map(ErrorCode) {
                Some(ErrorCode::GROUP_ID_NOT_FOUND) => Ok(true),
                // The group has members, and they read a topic that we may not describe.
                Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED) => Ok(false),
                _ => Err(error),
            },
        }
    }

    /// A failure to find out is an error: a new group that is joined unprepared skips records.
    async fn has_start_offsets(&self) -> Result<bool> {
        match self.admin.group_offsets(self.group).await {
            Ok(offsets) => Ok(!offsets.is_empty()),
            Err(error) => match error.code().map(ErrorCode) {
                // These are about a topic in which the group has offsets.
                Some(
                    ErrorCode::TOPIC_AUTHORIZATION_FAILED | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                ) => Ok(true),
                // Without that request, a group that exists has been joined before.
                _ if error.kind() == ErrorKind::Unsupported => Ok(true),
                _ => Err(error),
            },
        }
    }

    async fn prepare(&self, settings: &Result<Vec<ConfigEntry>>) -> Result<()> {
        let Some(position) = self.start.position() else {
            let message = "it has no start offsets, and was told to start only from stored ones";
            return Err(Error::new(ErrorKind::NoOffset, message).advice("Check the group's name"));
        };
        let settings = match settings {
            Ok(settings) => settings.as_slice(),
            Err(_) if self.keeps_config => &[],
            Err(error) => return Err(self.explain(error.clone())),
        };
        let reset = settings.iter().find(|entry| entry.name() == RESET);
        let value = reset.and_then(ConfigEntry::value).unwrap_or_default();
        // Another member may have set this a moment ago.
        if value == EARLIEST {
            self.await_brokers().await?;
        }
        let differing = reset.filter(|_| !value.eq_ignore_ascii_case(EARLIEST));

        // Only `earliest` is ever set from here, so any other value is an operator's choice.
        if differing.is_some_and(ConfigEntry::is_override) {
            if (position, value) != (Position::End, "latest") {
                let group = self.group;
                tracing::warn!(
                    "new share group {group:?} starts where its {RESET} says: {value:?}"
                );
            }
            return Ok(());
        }

        let offsets = match position {
            Position::Beginning => None,
            _ if self.version >= FIRST_WITH_START_OFFSETS => Some(self.offsets_at(position).await?),
            Position::End if differing.is_some() => return Ok(()),
            _ => {
                let message = "starting a new share group at this position needs the share \
                               protocol of Kafka 4.2";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        };
        // With start offsets, `earliest` is for partitions that are added later. The offsets come
        // last, since they end the set-up: after a failure before that, the next member repeats it.
        if differing.is_some() && !self.keeps_config {
            self.set_earliest().await?;
        }
        let Some(offsets) = offsets else {
            return Ok(());
        };
        match internal::start_share_group(self.admin, self.group, offsets).await {
            // A group that is not empty has just been prepared and joined by another member.
            Err(error) if error.code() == Some(ErrorCode::NON_EMPTY_GROUP.0) => Ok(()),
            stored => stored,
        }
    }

    /// The offset at `position` in each partition of the topics.
    async fn offsets_at(&self, position: Position) -> Result<Vec<(TopicPartition, i64)>> {
        let view = self.options.cluster.view();
        let mut partitions = Vec::new();
        for name in &self.options.topics {
            let indexes = (0..).take(view.topic(name)?.partitions.len());
            partitions.extend(indexes.map(|index| TopicPartition::new(name.clone(), index)));
        }
        // Unless the end is the last stable offset, a transaction that is open now is skipped when it
        // commits. An offset that was given outright need only exist.
        let isolation = match position {
            Position::Offset(_) => Isolation::ReadUncommitted,
            _ => self.options.settings.isolation,
        };
        let list = async |place| {
            let places = partitions.iter().map(|at| (at.clone(), place)).collect();
            (internal::list_visible_offsets(self.admin, places, isolation).await).all()
        };
        let last = match position {
            Position::Time(time) => {
                let millis = time
                    .duration_since(UNIX_EPOCH)
                    .unwrap_or_default()
                    .as_millis();
                OffsetAt::TimeMillis(millis.try_into().unwrap_or(i64::MAX))
            }
            _ => OffsetAt::End,
        };
        let (firsts, lasts) = (list(OffsetAt::Beginning).await?, list(last).await?);
        let choose = |((at, first), last): ((TopicPartition, i64), i64)| match position {
            Position::Beginning => Ok((at, first)),
            Position::End | Position::Time(_) => Ok((at, last)),
            Position::BeforeEnd(count) => Ok((at, last.saturating_sub_unsigned(count).max(first))),
            Position::Offset(offset) if (first..=last).contains(&offset) => Ok((at, offset)),
            Position::Offset(offset) => {
                let message =
                    format!("{at} has no offset {offset}: it begins at {first} and ends at {last}");
                Err(Error::new(ErrorKind::Gap, message).with_partition(at.topic(), at.partition()))
            }
        };
        (firsts.into_iter().zip(lasts.into_values()))
            .map(choose)
            .collect()
    }

    async fn set_earliest(&self) -> Result<()> {
        let changes = ConfigChanges::new().set(RESET, EARLIEST);
        let resource = ConfigResource::Group(self.group.into());
        let altered = self.admin.alter_configs([(resource, changes)]).await.all();
        altered.map_err(|error| self.explain(error))?;
        self.await_brokers().await
    }

    /// Waits until every broker has learnt of the setting. A partition's leader fixes the start
    /// offset at the first fetch, by the setting that it knows then.
    async fn await_brokers(&self) -> Result<()> {
        let cluster = &self.options.cluster;
        let brokers: Vec<_> = cluster.view().brokers.values().cloned().collect();
        let waits = brokers.iter().map(|broker| async move {
            let wait = await_earliest(cluster, broker, self.group);
            let timeout = cluster.settings().client.connect_timeout;
            (Stopwatch::start().timeout(timeout, wait).await).ok_or_else(|| {
                let message = format!("{broker} has not shown the group's new settings in time");
                Error::new(ErrorKind::Timeout, message).with_broker(broker.id)
            })
        });
        join_all(waits).await.into_iter().collect()
    }

    /// Adds the remedy to a failure to read or change the setting.
    fn explain(&self, error: Error) -> Error {
        if error.is_retriable() {
            return error;
        }
        error.advice(format_args!(
            "By Kafka's default a new share group skips existing records. Allow this client \
             AlterConfigs on the group. Or have an operator run the command below, and either \
             allow DescribeConfigs on the group or skip this check by keeping the group's config \
             (--keep-group-config): {}",
            self.command()
        ))
    }

    fn command(&self) -> String {
        let view = self.options.cluster.view();
        let broker = view.brokers.values().next();
        let address = broker.map(|broker| broker.address.to_string());
        format!(
            "kafka-configs.sh --bootstrap-server {} --alter --entity-type groups --entity-name {} \
             --add-config {RESET}={EARLIEST}",
            shell_word(address.as_deref().unwrap_or("BROKERS")),
            shell_word(self.group),
        )
    }
}

/// Returns once `broker` shows the setting, or cannot be reached. A broker that is down catches up
/// with the controller before it leads a partition again.
async fn await_earliest(cluster: &Cluster, broker: &Broker, group: &str) {
    let request = DescribeConfigsRequest {
        resources: vec![describe_configs::RequestResource {
            resource_type: GROUP_RESOURCE,
            resource_name: group.into(),
            configuration_keys: Some(vec![RESET.into()]),
        }],
        ..Default::default()
    };
    let pool = cluster.pool(Lane::General);
    while let Ok(connection) = pool.connect(broker).await {
        let reply = connection.call(&request).await.unwrap_or_default();
        let is_shown = (reply.results.iter().flat_map(|result| &result.configs))
            .any(|config| config.name == RESET && config.value.as_deref() == Some(EARLIEST));
        if is_shown {
            return;
        }
        sleep(PROPAGATION_POLL).await;
    }
}

/// `text` as one word of a shell command, with no character that a terminal would act on.
fn shell_word(text: &str) -> String {
    if text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
    {
        text.into()
    } else if text.chars().any(char::is_control) {
        format!("$'{}'", text.as_bytes().escape_ascii())
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::shell_word;

    #[test]
    fn a_shell_reads_a_quoted_name_as_it_was() {
        for name in [
            "jobs-1",
            "a b",
            "it's $HOME; *",
            "größe",
            "a\n'\\\x1b[0m\"ü",
        ] {
            let word = shell_word(name);
            assert!(!word.contains(char::is_control), "{word:?}");
            let mut shell = std::process::Command::new("bash");
            let output = shell.arg("-c").arg(format!("printf %s {word}")).output();
            assert_eq!(output.unwrap().stdout, name.as_bytes());
        }
    }
}
