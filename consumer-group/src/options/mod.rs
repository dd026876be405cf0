//! What the builders of consumers and readers have in common.

pub(crate) mod pattern;

use std::collections::BTreeSet;
use std::sync::Arc;

use steady_kafka_client::internal::{self, Cluster, check_topic_name};
use steady_kafka_client::{Client, Result};

use crate::OnGap;
use crate::settings::ConsumerSettings;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) cluster: Cluster,
    pub(crate) settings: ConsumerSettings,
    pub(crate) topics: BTreeSet<Arc<str>>,
    /// The topics that no pattern matches.
    pub(crate) exceptions: BTreeSet<String>,
    pub(crate) on_gap: OnGap,
}

impl Options {
    pub(crate) fn new(client: &Client) -> Self {
        let cluster = internal::cluster(client).clone();
        let settings = ConsumerSettings::from(&cluster.settings().consumer);
        Self {
            cluster,
            settings,
            topics: BTreeSet::new(),
            exceptions: BTreeSet::new(),
            on_gap: OnGap::default(),
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        self.cluster.settings().consumer.mistakes.check()?;
        self.topics
            .iter()
            .try_for_each(|topic| check_topic_name(topic))?;
        self.settings.validate()
    }
}

/// The methods of a builder that has its [`Options`] in a field of that name.
macro_rules! common_options {
    () => {
        /// Adds a topic, with the partitions that it has and those that it gains.
        pub fn topic(mut self, topic: impl AsRef<str>) -> Self {
            self.options.topics.insert(topic.as_ref().into());
            self
        }

        /// Adds several topics.
        pub fn topics(self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
            topics.into_iter().fold(self, Self::topic)
        }

        /// Keeps every [pattern](Self::pattern) from matching a topic, such as one for dead letters.
        pub fn except_topic(mut self, topic: impl Into<String>) -> Self {
            self.options.exceptions.insert(topic.into());
            self
        }

        /// What to do when the next records no longer exist. The default is to stop.
        pub fn on_gap(mut self, on_gap: crate::OnGap) -> Self {
            self.options.on_gap = on_gap;
            self
        }

        /// Which transactional records to deliver. The default is the committed ones.
        pub fn isolation(mut self, isolation: steady_kafka_client::Isolation) -> Self {
            self.options.settings.isolation = isolation;
            self
        }

        /// The budget for records that are fetched and not yet settled, decompressed bytes included.
        /// One batch is admitted whatever its size. The default is 64 MiB.
        pub fn memory_max_bytes(mut self, bytes: usize) -> Self {
            self.options.settings.memory_max_bytes = bytes;
            self
        }

        /// The most records in one batch. The default is 10,000.
        pub fn batch_max_records(mut self, records: usize) -> Self {
            self.options.settings.batch_max_records = records;
            self
        }

        /// How long it may be unable to work before receiving says so. The default is 60 s.
        pub fn stall_timeout(mut self, timeout: std::time::Duration) -> Self {
            self.options.settings.stall_timeout = timeout;
            self
        }
    };
}

pub(crate) use common_options;
