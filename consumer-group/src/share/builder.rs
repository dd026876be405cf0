//! The settings of a share consumer, and joining its group.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use steady_kafka_client::internal::{self, Annotate, Task, lock};
use steady_kafka_client::{Client, Error, ErrorKind, Isolation, Result};
use steady_kafka_protocol::TopicId;
use steady_kafka_protocol::messages::{
    DescribeConfigsRequest, ShareGroupHeartbeatRequest, describe_configs,
};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::ShareConsumer;
use super::driver::{Driver, Shared, share_version};
use super::membership::NEEDS;
use super::state::State;
use crate::options::Options;

const MAX_GROUP_BYTES: usize = i16::MAX as usize;

/// Settings for a [`ShareConsumer`]. A value that is not valid is reported by [`join`](Self::join).
///
/// Where a new group starts, which transactional records it sees, how long a lock lasts and how
/// often a record is delivered are settings of the group, kept on the brokers. By their defaults a
/// new group starts at the **end** of each partition, and also reads aborted transactions.
#[derive(Clone, Debug)]
#[must_use]
pub struct ShareConsumerBuilder {
    options: Options,
    group: Arc<str>,
    max_acquired: usize,
}

impl ShareConsumerBuilder {
    pub(super) fn new(client: &Client, group: Arc<str>) -> Self {
        Self {
            options: Options::new(client),
            group,
            max_acquired: 500,
        }
    }

    /// Adds a topic to read.
    pub fn topic(mut self, topic: impl AsRef<str>) -> Self {
        self.options.topics.insert(topic.as_ref().into());
        self
    }

    /// Adds several topics.
    pub fn topics(self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        topics.into_iter().fold(self, Self::topic)
    }

    /// The most records to acquire from a broker at once. The default is 500.
    ///
    /// The consumer starts with one, and asks for more only as far as it gets through them in a
    /// quarter of a second.
    pub fn max_acquired(mut self, records: usize) -> Self {
        self.max_acquired = records;
        self
    }

    /// The budget for records that are fetched and not yet settled. The default is 64 MiB.
    pub fn memory_max_bytes(mut self, bytes: usize) -> Self {
        self.options.settings.memory_max_bytes = bytes;
        self
    }

    /// How long the lock of an unsettled record is renewed for. The default is five minutes.
    pub fn max_poll_interval(mut self, interval: Duration) -> Self {
        self.options.settings.max_poll_interval = interval;
        self
    }

    /// How long the consumer may be unable to fetch before `recv` says so. The default is a minute.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.options.settings.stall_timeout = timeout;
        self
    }

    /// Joins the group, which the broker creates if it is new. Cancelling it leaves a member that
    /// holds nothing, until its session times out.
    ///
    /// # Errors
    /// If a setting is not valid, the brokers have no share groups ([`ErrorKind::Unsupported`]), a
    /// topic does not exist, access is denied, a group of another kind has the name, or the
    /// coordinator cannot be reached within the connect timeout.
    pub async fn join(self) -> Result<ShareConsumer> {
        self.validate()?;
        let Options {
            cluster,
            settings,
            topics,
            ..
        } = &self.options;
        let version = cluster.ask_any(async |connection| Ok(share_version(&connection)));
        version
            .await?
            .map_err(|error| self.refused(error.advice(NEEDS)))?;

        let interests = cluster.follow(topics).await?;
        let consumer = self.start(interests);
        let joined = consumer.shared.until(|state| {
            let failure = state
                .failure
                .as_ref()
                .map(|failure| Err(failure.error.clone()));
            failure.or_else(|| state.membership.has_joined.then_some(Ok(())))
        });
        let patience = cluster.settings().client.connect_timeout;
        timeout(patience, joined).await.unwrap_or_else(|_| {
            let trouble = lock(&consumer.shared.state).membership.trouble.clone();
            let silence = || Error::new(ErrorKind::Timeout, "its coordinator has not answered");
            Err(self.refused(trouble.map_or_else(silence, |trouble| trouble.error)))
        })?;
        if settings.isolation == Isolation::ReadCommitted {
            self.warn_if_uncommitted().await;
        }
        Ok(consumer)
    }

    fn validate(&self) -> Result<()> {
        let invalid = |message: &str| Err(Error::new(ErrorKind::Config, message));
        if self.group.trim().is_empty() || self.group.len() > MAX_GROUP_BYTES {
            return invalid("a share group needs a name, of at most 32,767 bytes");
        } else if self.options.topics.is_empty() {
            return invalid("a share consumer needs a topic to read");
        } else if self.max_acquired == 0 {
            return invalid("max_acquired must be at least 1");
        }
        self.options.validate()
    }

    fn refused(&self, error: Error) -> Error {
        error.context(format_args!("cannot join share group {:?}", self.group))
    }

    fn start(&self, interests: Vec<internal::Interest>) -> ShareConsumer {
        let Options {
            cluster,
            settings,
            topics,
            ..
        } = &self.options;
        let environment = cluster.environment();
        // Brokers take a member id to be a UUID, written as a topic id is.
        let random = u128::from(environment.seed()) << 64 | u128::from(environment.seed());
        let member_id = TopicId(random.to_be_bytes()).to_string();
        let joining = ShareGroupHeartbeatRequest {
            group_id: self.group.to_string(),
            member_id: member_id.clone(),
            member_epoch: 0,
            rack_id: cluster.settings().client.rack.clone(),
            subscribed_topic_names: Some(topics.iter().map(ToString::to_string).collect()),
        };
        let (settings, seed) = (settings.clone(), environment.seed());
        let state = State::new(joining, settings, self.max_acquired, seed, Instant::now());
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            work: Notify::new(),
            news: Notify::new(),
        });

        let driver = Driver::new(cluster.clone(), self.group.clone(), member_id);
        let (run, bereaved) = (driver.run(shared.clone()), shared.clone());
        let work = async move {
            let _interests = interests;
            run.await;
        };
        let task = Task::spawn("share consumer", work, move |error| {
            lock(&bereaved.state).abort(error, Instant::now());
            bereaved.news.notify_waiters();
        });
        ShareConsumer {
            cluster: cluster.clone(),
            group: self.group.clone(),
            shared,
            _task: Arc::new(task),
            stream: Default::default(),
        }
    }

    /// A member cannot choose its isolation. Without the right to read the group's settings,
    /// nothing is known and nothing is said.
    async fn warn_if_uncommitted(&self) {
        const GROUP_RESOURCE: i8 = 32;
        const SETTING: &str = "share.isolation.level";
        let request = DescribeConfigsRequest {
            resources: vec![describe_configs::RequestResource {
                resource_type: GROUP_RESOURCE,
                resource_name: self.group.to_string(),
                configuration_keys: Some(vec![SETTING.into()]),
            }],
            ..Default::default()
        };
        let request = &request;
        let ask = |connection: internal::Connection| async move { connection.call(request).await };
        let reply = self.options.cluster.ask_any(ask).await.unwrap_or_default();
        let mut configs = reply.results.iter().flat_map(|result| &result.configs);
        if configs.any(|c| c.name == SETTING && c.value.as_deref() == Some("read_uncommitted")) {
            tracing::warn!(
                "share group {:?} also delivers the records of aborted transactions. Set its \
                 {SETTING} to read_committed, or this client's isolation.level to read_uncommitted",
                self.group
            );
        }
    }
}
