//! The settings of a share consumer, and joining its group.

use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::admin::Admin;
use steady_kafka_client::internal::{self, Annotate, Stopwatch, Task};
use steady_kafka_client::{Client, Error, ErrorKind, Result};
use steady_kafka_protocol::TopicId;
use steady_kafka_protocol::messages::ShareGroupHeartbeatRequest;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use super::ShareConsumer;
use super::driver::{ShareDriver, share_version};
use super::group_config::GroupConfig;
use super::member::ShareMember;
use super::membership::UNSUPPORTED_ADVICE;
use super::setup::GroupSetup;
use super::shared::SharedMember;
use crate::Start;
use crate::options::Options;

const MAX_GROUP_BYTES: usize = i16::MAX as usize;
/// How often the group's configuration is read again, since an operator may change it.
const CONFIG_REFRESH: Duration = Duration::from_secs(60);

/// Settings for a [`ShareConsumer`]. A value that is not valid is reported by [`join`](Self::join).
///
/// A new group starts at the beginning of each partition and hides the records of aborted
/// transactions. Both are settings of the group, which `join` makes on the brokers. It changes
/// neither a group that is in use nor a value that an operator has set. In any group, a member
/// delivers no record of an open or aborted transaction, unless the client's `isolation.level` is
/// `read_uncommitted`.
///
/// ```no_run
/// # use steady_kafka_client::{Client, Result};
/// # use steady_kafka_consumer_group::{ShareConsumer, Start};
/// # async fn example(kafka: Client) -> Result<()> {
/// let consumer = ShareConsumer::builder(&kafka, "thumbnails")
///     .topic("uploads")
///     .start(Start::Latest)
///     .max_acquired(50)
///     .join()
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ShareConsumerBuilder {
    options: Options,
    group: Arc<str>,
    start: Start,
    keeps_group_config: bool,
    max_acquired: usize,
}

impl ShareConsumerBuilder {
    pub(super) fn new(client: &Client, group: Arc<str>) -> Self {
        Self {
            options: Options::new(client),
            group,
            start: Start::Earliest,
            keeps_group_config: false,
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

    /// Where the group starts if it is new. The default is [`Start::Earliest`].
    ///
    /// A group whose `share.auto.offset.reset` has been set to anything but `earliest` starts where
    /// that says, with a warning.
    pub fn start(mut self, start: Start) -> Self {
        self.start = start;
        self
    }

    /// Joins a new group without changing or checking its settings, for a client that has no right
    /// to them. Unless an operator has set them, the group then skips the records that are already
    /// there. This member still delivers no aborted records, but other clients in the group may.
    pub fn keep_group_config(mut self) -> Self {
        self.keeps_group_config = true;
        self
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

    /// Joins the group, and first prepares it if it is new. If this is cancelled, the member leaves
    /// again, and the settings that were made stay.
    ///
    /// # Errors
    /// If a setting is not valid, the brokers have no share groups ([`ErrorKind::Unsupported`]), a
    /// topic does not exist, access is denied, a group of another kind has the name, or the
    /// coordinator cannot be reached within the connect timeout. Also if a new group's settings
    /// cannot be read or made; the error then has the command that makes them. Also if the group's
    /// settings cannot be read for another reason than a lack of rights.
    pub async fn join(mut self) -> Result<ShareConsumer> {
        self.validate()?;
        self.options.cluster = self.options.cluster.with_own_timings();
        let Options {
            cluster, topics, ..
        } = &self.options;
        let version = cluster.ask_any(async |connection| Ok(share_version(&connection)));
        let version = version
            .await?
            .map_err(|error| self.cannot_join(error.advice(UNSUPPORTED_ADVICE)))?;

        let interests = cluster.follow(topics).await?;
        let timeout = cluster.settings().client.connect_timeout;
        let admin = Admin::new(&internal::client(cluster)).retry_for(timeout);
        let setup = GroupSetup {
            admin: &admin,
            options: &self.options,
            group: &self.group,
            start: self.start,
            keeps_config: self.keeps_group_config,
            version,
        };
        setup.run().await.map_err(|error| self.cannot_join(error))?;
        // This comes second, so that a member which finds the group in use sees what its creator set.
        let config = GroupConfig::read(&admin, &self.group, true).await;
        let config = config.map_err(|error| self.cannot_join(error))?;

        let shared = self.spawn(interests, config);
        let consumer = ShareConsumer::new(cluster.clone(), self.group.clone(), shared.clone());
        let joined = shared.until(|member| match member.shutdown().failure() {
            Some(failure) => Some(Err(failure.error.clone())),
            None => member.membership().has_joined().then_some(Ok(())),
        });
        let joined = Stopwatch::start().timeout(timeout, joined).await;
        joined.unwrap_or_else(|| {
            let ongoing = shared.lock().membership().error().cloned();
            let silence = || Error::new(ErrorKind::Timeout, "its coordinator has not answered");
            Err(self.cannot_join(ongoing.map_or_else(silence, |ongoing| ongoing.error)))
        })?;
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

    fn cannot_join(&self, error: Error) -> Error {
        error.context(format_args!("cannot join share group {:?}", self.group))
    }

    fn spawn(
        &self,
        interests: Vec<internal::Interest>,
        config: Option<GroupConfig>,
    ) -> Arc<SharedMember> {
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
        let mut member =
            ShareMember::new(joining, settings, self.max_acquired, seed, Instant::now());
        member.set_group_config(config.unwrap_or_default());
        let shared = SharedMember::new(member, environment.is_real().then(Handle::current));

        let driver = ShareDriver::new(cluster.clone(), self.group.clone(), member_id);
        let (run, on_death) = (driver.run(shared.clone()), shared.clone());
        let (client, group) = (internal::client(cluster), self.group.clone());
        let follow = follow_config(client, group, config, shared.clone());
        let work = async move {
            let _interests = interests;
            tokio::select! {
                biased;
                () = run => {}
                () = follow => {}
            }
        };
        Task::spawn("share consumer", work, move |error| on_death.abort(error)).detach();
        shared
    }
}

/// Keeps the group's configuration up to date, and never ends. What the client had no right to read
/// when it joined is not asked for again, since that would only fill the audit log.
async fn follow_config(
    client: Client,
    group: Arc<str>,
    first: Option<GroupConfig>,
    shared: Arc<SharedMember>,
) {
    let Some(first) = first else {
        return std::future::pending().await;
    };
    loop {
        sleep(CONFIG_REFRESH).await;
        let (admin, with_limit) = (Admin::new(&client), first.delivery_limit.is_known());
        if let Ok(Some(config)) = GroupConfig::read(&admin, &group, with_limit).await {
            shared.lock().set_group_config(config);
        }
    }
}
