//! A runner's settings, and the mistakes that can be seen in them alone.

use std::collections::BTreeSet;
use std::time::Duration;

use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind, Remedy, Result};

use super::Retry;
use super::rate::RateLimit;
use super::retry_topics::Tier;

/// Which records a [`Runner`](crate::Runner) handles one after the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Those of one partition.
    #[default]
    Partition,
    /// Those of one partition that have the same key. The null key is a key like any other.
    Key,
    /// None: any two records may be handled at the same time.
    None,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Batches {
    pub(super) records: usize,
    pub(super) wait: Duration,
}

impl Default for Batches {
    fn default() -> Self {
        Self {
            records: 500,
            wait: Duration::from_millis(200),
        }
    }
}

/// The settings that decide what runs when.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub(super) order: Order,
    pub(super) concurrency: usize,
    pub(super) batches: Option<Batches>,
    pub(super) rate: Option<RateLimit>,
    pub(super) timeout: Option<Duration>,
    pub(super) retry: Retry,
    pub(super) flush_interval: Duration,
    pub(super) stop_after: u64,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            order: Order::default(),
            concurrency: 16,
            batches: None,
            rate: None,
            timeout: None,
            retry: Retry::default(),
            flush_interval: Duration::from_secs(5),
            stop_after: u64::MAX,
        }
    }
}

/// Where records go that have had their last attempt.
#[derive(Clone, Debug, Default)]
pub(super) struct Destinations {
    pub(super) tiers: Vec<Tier>,
    pub(super) allows_reordering: bool,
    pub(super) dead_letter: Option<String>,
}

pub(super) fn refuse<T>(message: &str) -> Result<T> {
    Err(Error::new(ErrorKind::Config, message))
}

impl Plan {
    /// The most records in one call. More than the rate limit allows at once would break it.
    pub(super) fn batch_max(&self) -> usize {
        let allowed = self.rate.map_or(usize::MAX, |it| it.records as usize);
        self.batches.map_or(1, |it| it.records.min(allowed))
    }

    pub(super) fn validate(&self, max_poll_interval: Duration) -> Result<()> {
        self.retry.validate()?;
        refuse(if self.concurrency == 0 {
            "a runner's concurrency must be at least 1"
        } else if self.timeout == Some(Duration::ZERO) {
            "a handler's timeout must be above zero. For no limit, leave it out"
        } else if self.batches.is_some_and(|it| it.records == 0) {
            "a batch must have room for at least 1 record"
        } else if self
            .batches
            .is_some_and(|it| it.wait > max_poll_interval / 2)
        {
            let message = "a batch may wait for at most half of max.poll.interval.ms, or the \
                           member would seem to hang";
            let advice = "Shorten the wait, or raise that limit";
            let error = Error::new(ErrorKind::Config, message);
            return Err(error.with_remedy(Remedy::ShortenBatchWait, advice));
        } else if self
            .rate
            .is_some_and(|it| it.records == 0 || it.per.is_zero())
        {
            "a rate limit must allow at least 1 record, in a time above zero"
        } else {
            return Ok(());
        })
    }
}

impl Destinations {
    pub(super) fn is_empty(&self) -> bool {
        self.tiers.is_empty() && self.dead_letter.is_none()
    }

    pub(super) fn validate(&self, order: Order) -> Result<()> {
        let topics = self
            .tiers
            .iter()
            .map(|it| &it.topic)
            .chain(&self.dead_letter);
        if topics.clone().count() != BTreeSet::from_iter(topics).len() {
            return refuse("each retry topic and the dead-letter topic must be a topic of its own");
        }
        if !self.tiers.is_empty() && order != Order::None && !self.allows_reordering {
            return refuse(
                "a record in a retry topic is overtaken by later records of its key. If that is \
                 acceptable, call allow_reordering",
            );
        }
        Ok(())
    }
}
