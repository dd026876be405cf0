//! The round that finds partitions that are not moving, names the reason, and ends their wait.
//!
//! It judges by the result: a partition that has records and stores none is a problem, whether or
//! not anything returned an error. Time in which the link is busy storing other batches, or is
//! still carrying one large request, is not held against it.

use std::time::Duration;

use tokio::time::Instant;

use super::{Sender, Track};
use crate::error::{Annotate, Error, ErrorKind};
use crate::health::{Finding, ProblemKind};
use crate::producer::Key;
use crate::producer::line::{Line, Turn};
use crate::producer::linger::TIMER_SLACK;
use crate::task::lock;

const PERIOD: Duration = Duration::from_millis(250);
/// Trouble that ends within this is not worth a word.
const GRACE: Duration = Duration::from_secs(3);
/// How long a refusal stays a problem after the partition's last record has failed.
const REFUSAL_MEMORY: Duration = Duration::from_secs(10);
/// A producer that has been idle this long gives its spare buffers back.
const REST: Duration = Duration::from_secs(10);
/// After this many failed attempts in a row, a partition is no longer merely waiting its turn.
const BAD_LUCK: u32 = 4;

impl Sender {
    pub(super) fn keep_patrolling(&mut self, now: Instant) {
        let next = now
            + PERIOD
                .min(self.shared.settings.delivery_timeout / 8)
                .max(TIMER_SLACK);
        self.next_patrol = Some(self.next_patrol.map_or(next, |known| known.min(next)));
        self.last_busy = now;
    }

    pub(super) fn patrol(&mut self, now: Instant) {
        let (shared, mut findings) = (self.shared.clone(), Vec::new());
        let mut accumulator = lock(&shared.accumulator);
        accumulator.review_lookups(&self.view, now, &shared, |cause, since| {
            findings.push(Finding {
                kind: kind_of(&cause),
                cause,
                since,
            });
        });
        drop(accumulator);
        if !findings.is_empty() {
            shared.changed.notify_waiters();
            shared.cluster.refresh();
        }
        for key in self.active.clone() {
            findings.extend(self.inspect(key, now));
        }
        self.next_patrol = None;
        if !self.active.is_empty() || !findings.is_empty() {
            self.keep_patrolling(now);
        } else if now < self.last_busy + REST {
            self.next_patrol = Some(self.last_busy + REST);
        } else {
            shared.budget.trim();
        }
        findings.retain(|finding| now >= finding.since + GRACE);
        lock(&shared.status).board.update(findings, now);
    }

    fn inspect(&mut self, key: Key, now: Instant) -> Option<Finding> {
        let timeout = self.shared.settings.delivery_timeout;
        if self.has_overdue_batch(self.tracks.get(&key)?, now) {
            self.collect(key, true, now);
        }
        let track = self.tracks.get(&key)?;
        let Some(since) = self.stalled_since(track) else {
            return self.inspect_idle(key, now);
        };
        let turn = self.line_of(track).and_then(Line::turn);
        let is_late = |turn: Turn| now >= turn.began + turn.allowance + GRACE;
        if track.leader.is_none() || turn.is_some_and(is_late) {
            // The leader may have been replaced without a word from the old one.
            self.shared.cluster.refresh();
        }
        if now < since + GRACE.min(timeout) && self.topics[key.topic].missing_since.is_none() {
            return None;
        }

        let (kind, cause) = self.cause(key, track, now);
        let deadline = since + timeout;
        // A connection that outlives the request timeout is still moving bytes.
        let in_transit = |turn: Turn| {
            let age = now - turn.began;
            turn.began < deadline && (age < turn.allowance || age > self.request_timeout())
        };
        let (topic, index) = (&self.topics[key.topic], key.partition);
        let is_gone = |since| {
            matches!(kind, ProblemKind::TopicMissing | ProblemKind::Denied)
                && now >= since + self.shared.patience().with(&cause)
        };
        let expiry = if topic.missing_since.is_some_and(is_gone) {
            Some((now, cause.clone()))
        } else if now >= deadline && !(turn.is_some_and(in_transit) && track.refusal.is_none()) {
            let place = format_args!(
                "{} partition {index} has stored nothing for {timeout:.0?}",
                topic.name
            );
            Some((
                now - timeout,
                cause.clone().context(place).with_kind(ErrorKind::Timeout),
            ))
        } else {
            None
        };
        let is_explained = kind != ProblemKind::NotAdvancing || turn.is_none();

        let track = self.tracks.get_mut(&key)?;
        if let Some((cutoff, error)) = expiry {
            track.partition.expire(cutoff, &error, &mut self.settled);
        } else if track.partition.is_in_flight()
            && track.leader.is_some_and(|id| id != track.sent_to)
        {
            track.partition.recall(&mut self.settled);
        }
        self.publish(key, now);
        self.schedule(key, now);
        is_explained.then_some(Finding { kind, cause, since })
    }

    /// Whether a partition's open batch is to be sealed though it cannot be sent. That starts its
    /// clock. And since a batch expires as one, it keeps much younger records out of it.
    fn has_overdue_batch(&self, track: &Track, now: Instant) -> bool {
        let Some(open) = track.lingering else {
            return false;
        };
        let due = self.linger.end(open);
        now > match self.stalled_since(track) {
            Some(since) => since.max(due) + self.shared.settings.delivery_timeout / 16,
            None => due,
        }
    }

    /// A partition without records is a problem only while it is stopped or keeps being refused.
    fn inspect_idle(&mut self, key: Key, now: Instant) -> Option<Finding> {
        let track = self.tracks.get_mut(&key)?;
        if let Some(cause) = lock(&self.shared.accumulator).stopped(key) {
            let refusal = track.refusal.get_or_insert(super::Refusal {
                error: cause.clone(),
                first: now,
                last: now,
            });
            return Some(Finding {
                kind: ProblemKind::PartitionFailing,
                cause,
                since: refusal.first,
            });
        }
        track
            .refusal
            .take_if(|refusal| now >= refusal.last + REFUSAL_MEMORY);
        if track.refusal.is_none() && track.lingering.is_none() {
            self.active.remove(&key);
        }
        let refusal = track
            .refusal
            .as_ref()
            .filter(|refusal| refusal.last >= refusal.first + GRACE)?;
        Some(Finding {
            kind: refused(&refusal.error),
            cause: refusal.error.clone(),
            since: refusal.first,
        })
    }

    fn line_of(&self, track: &Track) -> Option<&Line> {
        let broker = if track.partition.is_in_flight() {
            track.sent_to
        } else {
            track.leader?
        };
        self.lines.get(&broker)
    }

    fn stalled_since(&self, track: &Track) -> Option<Instant> {
        let own = track.partition.stalled_since()?;
        let waits_its_turn = track.refusal.is_none() && track.partition.failures() < BAD_LUCK;
        let others = self.line_of(track).and_then(|line| line.last_stored);
        Some(
            others
                .filter(|_| waits_its_turn)
                .map_or(own, |others| others.max(own)),
        )
    }

    /// Why a partition stores nothing, as far as is known.
    fn cause(&self, key: Key, track: &Track, now: Instant) -> (ProblemKind, Error) {
        let name = &self.topics[key.topic].name;
        if let Err(error) = self.view.leader(name, key.partition) {
            return (kind_of(&error), error);
        }
        let line = self.line_of(track);
        if let Some(error) = line.and_then(|line| line.failure.clone()) {
            return (ProblemKind::BrokerUnreachable, error);
        }
        if let Some(error) = track
            .refusal
            .as_ref()
            .map(|refusal| &refusal.error)
            .or(self.identity.failure())
        {
            return (refused(error), error.clone());
        }
        if let Some(error) = self.transaction_trouble() {
            return (ProblemKind::NoCoordinator, error);
        }
        let is_silent = |line: &&Line| match line.turn() {
            Some(turn) => now >= turn.began + turn.allowance,
            None => line.connection().is_none() || line.asking_for_identity,
        };
        if let Some(Line { broker, .. }) = line.filter(is_silent) {
            let message =
                format!("{broker} does not answer. Check the broker, and the network to it");
            let error = Error::new(ErrorKind::Timeout, message).with_broker(broker.id);
            return (ProblemKind::BrokerUnreachable, error);
        }
        let message = format!(
            "{name} partition {} is still waiting for its turn",
            key.partition
        );
        let error = Error::new(ErrorKind::Timeout, message).with_partition(name, key.partition);
        (ProblemKind::NotAdvancing, error)
    }

    /// Fails every record that is left, because the producer is ending.
    pub(in crate::producer) fn fail_all(&mut self, error: &Error, now: Instant) {
        for key in self.active.clone() {
            self.collect(key, true, now);
            let Some(track) = self
                .tracks
                .get(&key)
                .filter(|track| !track.partition.is_empty())
            else {
                continue;
            };
            let error = error.clone().advice(format_args!(
                "It was held up: {}",
                self.cause(key, track, now).1
            ));
            if let Some(track) = self.tracks.get_mut(&key) {
                track.partition.expire(now, &error, &mut self.settled);
            }
            self.publish(key, now);
        }
    }
}

/// The problem behind a view that has no leader for a partition.
fn kind_of(cause: &Error) -> ProblemKind {
    match cause.kind() {
        ErrorKind::UnknownTopic | ErrorKind::UnknownPartition => ProblemKind::TopicMissing,
        ErrorKind::Denied => ProblemKind::Denied,
        ErrorKind::Broker => ProblemKind::NoLeader,
        _ => ProblemKind::BrokerUnreachable,
    }
}

fn refused(cause: &Error) -> ProblemKind {
    match cause.kind() {
        ErrorKind::Denied => ProblemKind::Denied,
        _ => ProblemKind::PartitionFailing,
    }
}
