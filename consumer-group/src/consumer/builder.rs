//! Settings for a group consumer, and joining the group.

use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::{Client, Error, ErrorKind, Isolation, Result, TopicPartition};

use super::Consumer;
use crate::custom_assignor::{CustomAssignor, PartitionAssignor};
use crate::driver;
use crate::fetch::FetchPolicy;
use crate::group::assignor::OfferedAssignors;
use crate::group::{Group, GroupOptions, Subscription};
use crate::options::pattern::Patterns;
use crate::options::{Options, common_options};
use crate::position::{OffsetStore, Start};
use crate::settings::{Assignor, GroupProtocol};

/// Settings for a [`Consumer`]. They start from its client's.
///
/// ```no_run
/// # use std::time::Duration;
/// # use steady_kafka_client::{Client, Result};
/// # use steady_kafka_consumer_group::{Consumer, Start};
/// # async fn example(kafka: Client) -> Result<()> {
/// let consumer = Consumer::builder(&kafka, "billing", Start::Earliest)
///     .pattern("orders-.*")
///     .except_topic("orders-dead")
///     .max_poll_interval(Duration::from_secs(60))
///     .join()
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    options: Options,
    group: Arc<str>,
    patterns: Vec<String>,
    group_options: GroupOptions,
}

impl ConsumerBuilder {
    pub(crate) fn new(client: &Client, group: Arc<str>, start: Start) -> Self {
        let group_options = GroupOptions {
            start,
            store: OffsetStore::Group,
            stop_at_end: false,
        };
        Self {
            options: Options::new(client),
            group,
            patterns: Vec::new(),
            group_options,
        }
    }

    common_options!();

    /// Adds every topic whose whole name matches a regular expression, Kafka's own excepted.
    /// A topic that is created later is found at the next metadata refresh, and read from its
    /// beginning.
    pub fn pattern(mut self, pattern: impl Into<String>) -> Self {
        self.patterns.push(pattern.into());
        self
    }

    /// Shuts down once the group's offsets have reached the high watermark that every partition of
    /// its topics had when this member started.
    ///
    /// With `read_committed`, the member waits for the transactions that were open then, since they
    /// hide every later record. Receiving returns [`ErrorKind::Stalled`] if one stays open for the
    /// stall timeout.
    pub fn stop_at_end(mut self) -> Self {
        self.group_options.stop_at_end = true;
        self
    }

    /// [Stops at the end](Self::stop_at_end), and in each of these partitions before its offset at
    /// the latest. The member delivers no record from there on, and so commits none.
    ///
    /// Of a topic that has a partition here, the other partitions are not read at all.
    pub fn stop_before(mut self, offsets: impl IntoIterator<Item = (TopicPartition, i64)>) -> Self {
        self.options.settings.stop_offsets.extend(offsets);
        self.stop_at_end()
    }

    /// Leaves the keeping of offsets to the caller: none is read from Kafka or committed to it.
    /// Each partition waits for [`Assigned::resume_from`](crate::Assigned::resume_from) or a seek.
    pub fn external_offsets(mut self) -> Self {
        self.group_options.store = OffsetStore::External;
        self
    }

    /// How long the member may hold records without settling any. Past it, it reports the stuck
    /// record, commits what is done and lets another member try. The default is 300 s.
    pub fn max_poll_interval(mut self, interval: Duration) -> Self {
        self.options.settings.max_poll_interval = interval;
        self
    }

    /// How often acknowledged records are committed. The default is every second.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.options.settings.commit_interval = interval;
        self
    }

    /// How many records of a partition may be delivered from its lowest unacknowledged one on,
    /// and so be repeated after a crash although they were acknowledged. The default is 50,000.
    pub fn run_ahead(mut self, records: usize) -> Self {
        self.options.settings.run_ahead = records;
        self
    }

    /// The group protocol. By default an existing group keeps its own, even while it is empty, and
    /// a new one gets the best that the broker has.
    pub fn protocol(mut self, protocol: GroupProtocol) -> Self {
        self.options.settings.group_protocol = Some(protocol);
        self
    }

    /// The assignors to offer, best first. By default, all. This chooses the classic protocol.
    pub fn assignors(mut self, assignors: impl IntoIterator<Item = Assignor>) -> Self {
        self.options.settings.assignors = assignors.into_iter().collect();
        self
    }

    /// Offers an assignor of the application's own, after any that were added before. This chooses
    /// the classic protocol. Built-in ones are then offered only if [`assignors`](Self::assignors)
    /// names them, and after it, which lets a running group move to it one member at a time.
    pub fn custom_assignor(mut self, assignor: impl PartitionAssignor) -> Self {
        (self.options.settings.custom_assignors).push(CustomAssignor::new(assignor));
        self
    }

    /// The broker's assignor to ask for, by default `uniform` or `range`. The group uses the one
    /// that most members ask for. This chooses the consumer protocol (KIP-848). A name that the
    /// broker does not know is a fatal error from the first receive.
    pub fn remote_assignor(mut self, name: impl Into<String>) -> Self {
        self.options.settings.remote_assignor = Some(name.into());
        self
    }

    /// How long the group waits for a silent member. By default it is 45 s, or the nearest that the
    /// broker allows. This chooses the classic protocol.
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.options.settings.session_timeout = Some(timeout);
        self
    }

    /// The time between heartbeats. The default is 3 s. This chooses the classic protocol.
    pub fn heartbeat_interval(mut self, interval: Duration) -> Self {
        self.options.settings.heartbeat_interval = Some(interval);
        self
    }

    /// Makes the member static: if it is back within the session timeout it has the same
    /// partitions, without a rebalance. Each member needs its own id. Needs brokers from 2.3.
    pub fn instance_id(mut self, id: impl Into<String>) -> Self {
        self.options.settings.instance_id = Some(id.into());
        self
    }

    /// Starts the member. It returns once the topics are known and the coordinator is reached.
    /// The rebalance goes on in the background.
    ///
    /// # Errors
    ///
    /// A bad setting, a topic that stays missing for 10 s, a denial, a coordinator that is not
    /// reached within the connect timeout, or with [`Start::Committed`] a group without offsets.
    ///
    /// # Cancellation
    ///
    /// The group has not been joined.
    pub async fn join(self) -> Result<Consumer> {
        self.validate()?;
        let Self {
            options:
                Options {
                    cluster,
                    settings,
                    topics,
                    exceptions,
                    on_gap,
                },
            group,
            patterns,
            group_options,
        } = self;
        let cluster = cluster.with_own_timings();
        let patterns = Patterns::compile(&patterns, exceptions)?;
        let subscription = Subscription::open(&cluster, topics, patterns).await?;
        let stops_at_end = group_options.stop_at_end;
        let member = Group::open(
            &cluster,
            group.clone(),
            &settings,
            group_options,
            subscription,
        )
        .await?;
        let policy = FetchPolicy {
            on_gap,
            stop_at_end: false,
        };
        let (control, receiver) = driver::spawn(&cluster, &settings, policy, member);
        Ok(Consumer {
            receiver,
            control,
            group,
            stops_at_end,
            has_failed: false,
        })
    }

    /// Leaves every commit to a pipe.
    pub(crate) fn piped(mut self) -> Result<Self> {
        if self.group_options.store == OffsetStore::External {
            let message =
                "a pipe commits its offsets in its transactions, so it cannot have external ones";
            return Err(Error::new(ErrorKind::Config, message));
        }
        self.group_options.store = OffsetStore::Transactional;
        self.validate().map(|()| self)
    }

    pub(crate) fn client(&self) -> Client {
        steady_kafka_client::internal::client(&self.options.cluster)
    }

    pub(crate) fn settings(&self) -> &crate::settings::ConsumerSettings {
        &self.options.settings
    }

    fn validate(&self) -> Result<()> {
        let settings = self.settings();
        let is_classic = settings.required_protocol() == Some(GroupProtocol::Classic);
        let mistake = if self.group.is_empty() || self.group.len() > i16::MAX as usize {
            "a group id must have 1 to 32,767 bytes"
        } else if self.options.topics.is_empty() && self.patterns.is_empty() {
            "a consumer needs a topic or a pattern"
        } else if self.group_options.store == OffsetStore::External
            && self.group_options.stop_at_end
        {
            "stopping at the end goes by the group's offsets, so it cannot be used with external ones"
        } else if self.group_options.store == OffsetStore::Transactional
            && self.settings().isolation != Isolation::ReadCommitted
        {
            "a pipe must read only committed records. Leave isolation.level at read_committed"
        } else if is_classic && settings.remote_assignor.is_some() {
            "group.remote.assignor needs the consumer protocol, and group.protocol, an assignor, \
             session.timeout.ms or heartbeat.interval.ms chooses the classic one. Remove one of them"
        } else if !is_classic && !settings.custom_assignors.is_empty() {
            "a custom assignor needs the classic protocol, and group.protocol is consumer. Remove \
             one of them"
        } else {
            OfferedAssignors::of(settings).validate()?;
            return self.options.validate();
        };
        Err(Error::new(ErrorKind::Config, mistake))
    }
}
