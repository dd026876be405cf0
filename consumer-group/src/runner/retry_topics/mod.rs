//! Topics in which failed records wait for their next attempt.
//!
//! The runner's own member reads them. All records of a topic have the same delay, so when one is
//! not yet due, its partition is simply left unread until it is. That needs no memory and no handler.

mod headers;

use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::admin::{Admin, ConfigResource};
use steady_kafka_client::internal::{self, Annotate, Cluster, FAR};
use steady_kafka_client::{Error, ErrorKind, Result};

use self::headers::Schedule;
use crate::Message;

/// A partition that waits is fetched again when its time comes. This bounds how often that is.
const SHORTEST_WAIT: Duration = Duration::from_millis(500);
/// A record that is due further ahead than its delay and this was written by a wrong clock. To wait
/// for it could stop its partition for years.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(60);
/// How long the check of the topics' settings may hold up the start.
const CHECK_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub(super) struct Tier {
    pub(super) topic: String,
    pub(super) delay: Duration,
}

/// A record that has come through a retry topic.
pub(super) struct Retried {
    pub(super) original: Message,
    /// The attempts that were made before it was put there.
    pub(super) attempts: u32,
    tier: usize,
}

/// What to do with a record that has just been read.
pub(super) enum Arrival {
    /// Handle it as it is: it is no retry.
    New,
    /// Handle it, once it has waited for this much longer.
    Retry(Retried, Option<Duration>),
    /// Acknowledge it. The group that it belongs to reads it too.
    Foreign,
}

pub(super) struct RetryTopics {
    tiers: Vec<Tier>,
    group: Arc<str>,
    cluster: Cluster,
}

impl RetryTopics {
    pub(super) fn new(tiers: Vec<Tier>, group: Arc<str>, cluster: Cluster) -> Self {
        Self {
            tiers,
            group,
            cluster,
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.tiers.iter().map(|tier| &*tier.topic)
    }

    /// Refuses a topic that would delete a retry before it is due, if its settings can be read.
    pub(super) async fn check_settings(&self) -> Result<()> {
        let admin = Admin::new(&internal::client(&self.cluster)).retry_for(CHECK_TIME);
        let resource = |topic: &str| ConfigResource::Topic(topic.into());
        let described = admin.describe_configs(self.names().map(resource)).await;
        for Tier { topic, delay } in &self.tiers {
            let setting = |name| {
                let entries = described.get(&resource(topic))?.as_ref().ok()?;
                entries.iter().find(|it| it.name() == name)?.value()
            };
            let retention = setting("retention.ms").and_then(|it| it.parse().ok());
            let fault = if setting("cleanup.policy").is_some_and(|it| it.contains("compact")) {
                "is compacted, so one retry of a key would replace another. Set its cleanup.policy to delete"
            } else if retention.is_some_and(|millis| Duration::from_millis(millis) <= *delay) {
                "would delete its records before they are due. Raise its retention.ms well above the delay"
            } else {
                continue;
            };
            let message = format!("retry topic {topic:?} {fault}");
            return Err(Error::new(ErrorKind::Config, message).with_topic(topic));
        }
        Ok(())
    }

    /// A record that somebody else has put into a retry topic is new, since none is ever skipped.
    pub(super) fn sort(&self, read: &Message) -> Arrival {
        let retry = || {
            let tier = self.names().position(|topic| topic == read.topic())?;
            let schedule = Schedule::of(read)?;
            if schedule.group != &*self.group {
                return Some(Arrival::Foreign);
            }
            let retried = Retried {
                original: headers::original(read)?,
                attempts: schedule.attempts,
                tier,
            };
            Some(Arrival::Retry(retried, self.wait_for(read, schedule)))
        };
        retry().unwrap_or(Arrival::New)
    }

    fn wait_for(&self, read: &Message, schedule: Schedule<'_>) -> Option<Duration> {
        let span = |millis: i64| Duration::from_millis(millis.max(0).unsigned_abs()).min(FAR);
        let now = self.cluster.environment().now_millis();
        let (left, delay) = (span(schedule.due.saturating_sub(now)), span(schedule.delay));
        if left > delay + CLOCK_TOLERANCE {
            tracing::warn!(
                target: "steady_kafka::runner",
                event = "clocks_disagree",
                topic = read.topic(),
                partition = read.partition(),
                "a retry with a delay of {delay:?} is due in {left:?}, so its writer's clock and \
                 this one disagree. It is tried now",
            );
            return None;
        }
        (!left.is_zero()).then(|| left.max(SHORTEST_WAIT.min(delay)))
    }

    /// Where a record goes that has failed, and the headers that it gets there. It goes to the next
    /// topic whose delay is `at_least` that long, or else waits that long in the last one.
    pub(super) fn next(
        &self,
        original: &Message,
        retried: Option<&Retried>,
        (attempts, error): (u32, &str),
        at_least: Duration,
    ) -> Option<(&str, Vec<(&'static str, String)>)> {
        let later = self.tiers.get(retried.map_or(0, |it| it.tier + 1)..)?;
        let tier = (later.iter().find(|it| it.delay >= at_least)).or(later.last())?;
        let delay = tier.delay.max(at_least).min(FAR).as_millis() as i64;
        let schedule = Schedule {
            group: &self.group,
            attempts,
            // The clock is read in whole milliseconds, and the retry must not come early.
            due: self.cluster.environment().now_millis() + 1 + delay,
            delay,
        };
        Some((&tier.topic, schedule.headers(original, error)))
    }
}

/// The record that `copy` was made from, and the headers that would make the same copy of it.
#[cfg(feature = "testing")]
pub fn read_retry(copy: &Message) -> Option<(Message, Vec<(&'static str, String)>)> {
    let original = headers::original(copy)?;
    let headers = Schedule::of(copy)?.headers(&original, "");
    Some((original, headers))
}
