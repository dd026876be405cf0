//! A table's contents, and the rule for when it answers.
//!
//! The contents, the moment as of which they are complete and the subscribers change together. So
//! no answer comes from contents that have been given up, and no change passes a subscriber by.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Finding, OngoingError};
use steady_kafka_client::{Error, ErrorKind, ProblemKind, Result};
use tokio::time::Instant;

use super::changes::{Change, Subscribers};
use super::contents::{Contents, Update};
use super::schema_headers::SchemaHeaders;
use crate::control::Control;
use crate::health::Health;
use crate::message::Messages;

#[derive(Clone, Copy, Debug)]
pub(super) struct TableLimits {
    pub(super) memory_max_bytes: usize,
    pub(super) changes_max_bytes: usize,
    pub(super) max_staleness: Duration,
    pub(super) stall_timeout: Duration,
}

/// The beginning of a checkpoint, before the ends of the logs are asked for.
#[derive(Clone, Copy)]
pub(super) struct Round {
    pub(super) number: u64,
    began: Instant,
    /// The last request for a checkpoint that it answers.
    request: u64,
}

pub(super) struct TableState {
    topic: Arc<str>,
    pub(super) limits: TableLimits,
    contents: Contents,
    /// The contents hold everything that was committed before this. `None` while they are loading.
    complete_as_of: Option<Instant>,
    failure: Option<OngoingError>,
    /// Why the task cannot list the ends of the logs, or open a reader.
    pub(super) obstacle: Option<OngoingError>,
    pub(super) reader: Control,
    pub(super) subscribers: Subscribers,
    /// The numbers of the last request for a checkpoint, and of the last that one has answered.
    requested: u64,
    answered: u64,
    has_seen_null_key: bool,
}

impl TableState {
    pub(super) fn new(topic: Arc<str>, limits: TableLimits, reader: Control) -> Self {
        let overflow = format!(
            "changes of the table of topic {topic:?} are missing here, because more than {} bytes \
             of them were waiting. Take a snapshot and go on, or raise changes_max_bytes",
            limits.changes_max_bytes
        );
        let overflow = Error::new(ErrorKind::Gap, overflow).with_topic(&topic);
        Self {
            topic,
            limits,
            contents: Contents::default(),
            complete_as_of: None,
            failure: None,
            obstacle: None,
            reader,
            subscribers: Subscribers::new(limits.changes_max_bytes, overflow),
            requested: 0,
            answered: 0,
            has_seen_null_key: false,
        }
    }

    pub(super) fn staleness(&self, now: Instant) -> Option<Duration> {
        self.complete_as_of.map(|as_of| now - as_of)
    }

    pub(super) fn is_ready(&self, now: Instant) -> bool {
        (self.staleness(now)).is_some_and(|age| age <= self.limits.max_staleness)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.contents.bytes()
    }

    /// The contents, if they may be used.
    pub(super) fn contents(&self, now: Instant) -> Result<&Contents> {
        if self.is_ready(now) {
            return Ok(&self.contents);
        }
        self.check_failure()?;
        let (unready, health) = (self.unready(now), self.health(now));
        Err(
            match health
                .problems
                .iter()
                .find(|it| it.kind() != ProblemKind::Stale)
            {
                Some(problem) => unready.clone().reworded(format!("{unready}: {problem}")),
                None => unready,
            },
        )
    }

    fn check_failure(&self) -> Result<()> {
        (self.failure.as_ref()).map_or(Ok(()), |failure| Err(failure.error.clone()))
    }

    fn unready(&self, now: Instant) -> Error {
        let Some(age) = self.staleness(now) else {
            return self.error(
                ErrorKind::Stalled,
                "is loading, and answers once it is ready",
            );
        };
        let (age, limit) = (age.as_secs(), self.limits.max_staleness);
        let what =
            format!("was last known to be complete {age} s ago, and max_staleness is {limit:?}");
        self.error(ErrorKind::Stalled, what)
    }

    fn error(&self, kind: ErrorKind, what: impl Display) -> Error {
        let topic = &self.topic;
        Error::new(kind, format!("the table of topic {topic:?} {what}")).with_topic(topic)
    }

    pub(super) fn health(&self, now: Instant) -> Health {
        let mut health = self.reader.health();
        if let Some(failure) = &self.failure {
            health.problems = vec![failure.finding(ProblemKind::Stopped).problem(now)];
            return health;
        }
        let is_lasting = |it: &&OngoingError| now - it.since >= self.reader.timeouts.failure;
        let obstacle = (self.obstacle.as_ref().filter(is_lasting))
            .map(|it| it.finding(ProblemKind::of(&it.error)))
            .filter(|it| health.problems.iter().all(|known| known.kind() != it.kind));
        let stale = (self.complete_as_of.filter(|_| !self.is_ready(now))).map(|as_of| Finding {
            kind: ProblemKind::Stale,
            cause: self.unready(now),
            since: as_of + self.limits.max_staleness,
        });
        let own = obstacle.into_iter().chain(stale);
        health.problems.extend(own.map(|it| it.problem(now)));
        health
    }

    /// Returns the number of the request, which only a checkpoint that begins later answers.
    pub(super) fn request_checkpoint(&mut self) -> u64 {
        self.requested += 1;
        self.requested
    }

    /// Whether a caller that has `waited` so long for the table and for `request` may go on.
    pub(super) fn has_answered(
        &self,
        request: u64,
        waited: Duration,
        now: Instant,
    ) -> Result<bool> {
        self.check_failure()?;
        let (is_done, stall) = (
            self.answered >= request && self.is_ready(now),
            self.limits.stall_timeout,
        );
        // A long load is no stall, and a quota only slows it.
        if !is_done
            && waited >= stall
            && let Some(problem) = (self.health(now).problems.iter())
                .find(|it| it.age() >= stall && it.kind() != ProblemKind::Throttled)
        {
            return Err(self.error(
                ErrorKind::Stalled,
                format_args!("cannot catch up: {problem}"),
            ));
        }
        Ok(is_done)
    }

    /// Fails once the contents are over the memory limit.
    pub(super) fn apply(&mut self, batch: &Messages) -> Result<()> {
        let had_overlap = self.contents.overlap().is_some();
        for record in batch {
            let Some(key) = record.key() else {
                self.warn_of_null_key(record.partition(), record.offset());
                continue;
            };
            let update = Update {
                key,
                value: record.value(),
                partition: record.partition(),
                timestamp: record.timestamp_millis().unwrap_or(-1),
            };
            let change = self.contents.apply(update, SchemaHeaders::of(record));
            self.check_memory()?;
            self.publish(change);
        }
        if let Some((one, other)) = self.contents.overlap().filter(|_| !had_overlap) {
            tracing::warn!(
                target: "steady_kafka::table",
                event = "key_in_two_partitions",
                topic = &*self.topic,
                "partitions {one} and {other} of topic {:?} hold the same key. Kafka has no order \
                 between them, so the table goes by timestamps. Further such keys are not logged",
                self.topic,
            );
        }
        Ok(())
    }

    fn warn_of_null_key(&mut self, partition: i32, offset: i64) {
        if !std::mem::replace(&mut self.has_seen_null_key, true) {
            tracing::warn!(
                target: "steady_kafka::table",
                event = "null_key",
                topic = &*self.topic,
                partition,
                offset,
                "{} partition {partition} offset {offset} has no key, so the table leaves it out. \
                 Further such records are not logged",
                self.topic,
            );
        }
    }

    fn check_memory(&self) -> Result<()> {
        let (contents, limit) = (&self.contents, self.limits.memory_max_bytes);
        if contents.bytes() <= limit {
            return Ok(());
        }
        let (keys, deleted) = (contents.entries().len(), contents.tombstones());
        let message = format!(
            "{keys} keys with values and {deleted} lately deleted ones take more than its limit \
             of {limit} bytes. Raise the table's memory_max_bytes"
        );
        Err(Error::new(ErrorKind::Full, message).with_topic(&self.topic))
    }

    /// What is applied during a load is no change: nobody has seen the contents before it.
    fn publish(&mut self, change: Option<Change>) {
        if let Some(change) = change.filter(|_| self.complete_as_of.is_some()) {
            self.subscribers.publish(&change);
        }
    }

    pub(super) fn begin_round(&mut self, now: Instant) -> Round {
        Round {
            number: self.contents.begin_round(),
            began: now,
            request: self.requested,
        }
    }

    /// The contents hold everything that was committed before `round` began.
    pub(super) fn complete(&mut self, round: Round) {
        self.contents.forget_tombstones_before(round.number);
        (self.complete_as_of, self.answered) = (Some(round.began), round.request);
    }

    /// See [`Contents::mark`].
    pub(super) fn mark(&mut self, batch: &Messages) {
        for key in batch.iter().filter_map(|record| record.key()) {
            self.contents.mark(key, batch.partition());
        }
    }

    /// See [`Contents::sweep`].
    pub(super) fn sweep(&mut self, partitions: &BTreeSet<i32>, since: Round) {
        for change in self.contents.sweep(partitions, since.number) {
            self.publish(Some(change));
        }
    }

    /// Gives up the contents, because the log no longer leads on from them.
    pub(super) fn reset(&mut self, gap: &Error) {
        let error = self.error(ErrorKind::Gap, format_args!("is loading anew: {gap}"));
        tracing::warn!(
            target: "steady_kafka::table",
            event = "table_reloading",
            topic = &*self.topic,
            "{error}",
        );
        self.contents = Contents::default();
        if self.complete_as_of.take().is_some() {
            self.subscribers.interrupt(&error);
        }
    }

    pub(super) fn fail(&mut self, error: Error, now: Instant) {
        let error = error.fatal();
        (self.contents, self.complete_as_of) = (Contents::default(), None);
        self.subscribers.interrupt(&error);
        self.failure = Some(OngoingError { error, since: now });
    }
}
