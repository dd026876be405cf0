//! The settings of a share consumer, and joining its group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::admin::{Admin, ConfigEntry};
use steady_kafka_client::internal::{self, Annotate, Stopwatch, Task};
use steady_kafka_client::{Client, Error, ErrorKind, Isolation, Result};
use steady_kafka_protocol::TopicId;
use steady_kafka_protocol::messages::ShareGroupHeartbeatRequest;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use super::ShareConsumer;
use super::configs::{describe_group, value_of};
use super::delivery_limit::DeliveryLimit;
use super::driver::{ShareDriver, share_version};
use super::member::ShareMember;
use super::membership::UNSUPPORTED_ADVICE;
use super::setup::GroupSetup;
use super::shared::SharedMember;
use crate::options::Options;
use crate::{Start, TopicPartition};

const MAX_GROUP_BYTES: usize = i16::MAX as usize;
/// How often the group's delivery limit is read again, since an operator may change it.
const LIMIT_REFRESH: Duration = Duration::from_secs(60);

/// Settings for a [`ShareConsumer`]. A value that is not valid is reported by [`join`](Self::join).
///
/// A new group starts at the beginning of each partition. That is a setting of the group, which
/// `join` makes on the brokers. It changes neither a group that is in use nor a value that an
/// operator has set. A member delivers no record of an open or aborted transaction, unless the
/// client's `isolation.level` is `read_uncommitted`.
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
    /// there.
    pub fn keep_group_config(mut self) -> Self {
        self.keeps_group_config = true;
        self
    }

    /// The most records to acquire from a broker at once. The default is 500.
    ///
    /// The consumer starts with one, and asks for more only as far as it gets through them in a
    /// quarter of a second. Records that it knows to be aborted do not count.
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
        let limit = self.read_config(&admin).await;
        let limit = limit.map_err(|error| self.cannot_join(error))?;
        let start_offsets = self.start_offsets(&admin).await;

        let shared = self.spawn(interests, limit, start_offsets);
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

    /// Returns the group's delivery limit, and warns of a config that can stop the group.
    async fn read_config(&self, admin: &Admin) -> Result<DeliveryLimit> {
        let Some(settings) = describe_group(admin, &self.group).await? else {
            return Ok(DeliveryLimit::default());
        };
        warn_if_read_committed(&self.group, &settings);
        DeliveryLimit::read(admin, &settings).await
    }

    /// The start offsets that a `read_committed` member compares with the last stable offsets. They
    /// only save a delivery, so the member also joins without them.
    async fn start_offsets(&self, admin: &Admin) -> BTreeMap<TopicPartition, i64> {
        if self.options.settings.isolation != Isolation::ReadCommitted {
            return BTreeMap::new();
        }
        (admin.group_offsets(&self.group).await).unwrap_or_else(|error| {
            let group = &self.group;
            tracing::debug!("cannot read the start offsets of share group {group:?}: {error}");
            BTreeMap::new()
        })
    }

    fn cannot_join(&self, error: Error) -> Error {
        error.context(format_args!("cannot join share group {:?}", self.group))
    }

    fn spawn(
        &self,
        interests: Vec<internal::Interest>,
        limit: DeliveryLimit,
        start_offsets: BTreeMap<TopicPartition, i64>,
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
        member.sessions().set_delivery_limit(limit);
        member.sessions().set_start_offsets(start_offsets);
        let shared = SharedMember::new(member, environment.is_real().then(Handle::current));

        let driver = ShareDriver::new(cluster.clone(), self.group.clone(), member_id);
        let (run, on_death) = (driver.run(shared.clone()), shared.clone());
        let (client, group) = (internal::client(cluster), self.group.clone());
        let follow = follow_limit(client, group, limit, shared.clone());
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

fn warn_if_read_committed(group: &str, settings: &[ConfigEntry]) {
    let isolation = value_of(settings, "share.isolation.level");
    if isolation.is_some_and(|value| value.eq_ignore_ascii_case("read_committed")) {
        tracing::warn!(
            "share group {group:?} has share.isolation.level=read_committed, with which Kafka can \
             stop a partition at an aborted transaction of more records than \
             share.partition.max.record.locks. Set it to read_uncommitted, unless the group's \
             members on other clients need it"
        );
    }
}

/// Keeps the delivery limit up to date, and never ends. A limit that the client had no right to read
/// when it joined is not asked for again, since that would only fill the audit log.
async fn follow_limit(
    client: Client,
    group: Arc<str>,
    first: DeliveryLimit,
    shared: Arc<SharedMember>,
) {
    if !first.is_known() {
        return std::future::pending().await;
    }
    loop {
        sleep(LIMIT_REFRESH).await;
        let admin = Admin::new(&client);
        if let Ok(Some(settings)) = describe_group(&admin, &group).await
            && let Ok(limit) = DeliveryLimit::read(&admin, &settings).await
        {
            shared.lock().sessions().set_delivery_limit(limit);
        }
    }
}
