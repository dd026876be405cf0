//! One group in one partition: what has been seen of it, and the state that follows.
//!
//! Only time between two samples counts as a stall, so a silent broker makes no partition stuck.

use std::time::Duration;

use steady_kafka_protocol::ErrorCode;
use tokio::time::Instant;

use super::figures::{LagProgress, LagState, OpenTransaction, PartitionLag};
use super::meter::Meter;
use super::probe::{FirstUnread, Probe};
use crate::TopicPartition;
use crate::error::{Error, Result};

/// How often the oldest unread record is fetched while the offset moves, or after an error.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// The same after a denial, which a broker writes to its log each time.
const PROBE_INTERVAL_IF_REFUSED: Duration = Duration::from_secs(600);
/// For how long the age of a record that has since been read stands in for that of the next.
const AGE_LASTS: Duration = Duration::from_secs(60);
/// A group that commits seldom is given up to this many times `stuck_after`.
const MOST_PATIENCE: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ownership {
    Owned,
    Unowned,
    Rebalancing,
    NoMembers,
}

/// What the coordinator said.
#[derive(Clone, Copy, Debug)]
pub(super) struct Commit {
    pub(super) at: Instant,
    pub(super) offset: Option<i64>,
    /// What a share group's coordinator has counted as unfinished.
    pub(super) unfinished: Option<i64>,
    pub(super) ownership: Ownership,
}

/// What the leader said. It is asked after the coordinator, so a group that keeps up never seems
/// past the end.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub(super) at: Instant,
    pub(super) start: i64,
    /// The last stable offset, which is below the end while a transaction is open.
    pub(super) stable: i64,
    pub(super) end: i64,
}

/// The time at which figures are worked out, and the limits that they are held to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    pub(super) now: Instant,
    pub(super) now_millis: i64,
    pub(super) stuck_after: Duration,
    pub(super) stale_after: Duration,
}

impl Clock {
    pub(super) fn stale_for(&self, read_at: Instant, has_failed: bool) -> Option<Duration> {
        Some(self.now - read_at).filter(|&age| has_failed || age > self.stale_after)
    }
}

/// What lies at the group's offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Next {
    Nothing,
    Transaction,
    Record,
}

#[derive(Debug, Default)]
pub(super) struct PartitionTrack {
    sample: Option<(Commit, Extent)>,
    pub(super) error: Option<Error>,
    /// Whether the group has neither an offset nor an owner here.
    pub(super) is_unused: bool,
    watched_since: Option<Instant>,
    /// The first sample with the present offset, ownership and [`Next`].
    unchanged_since: Option<Instant>,
    moved_at: Option<Instant>,
    /// How long the offset stood still before it last moved, which shows how often the group commits.
    last_stall: Duration,
    written: Meter,
    committed: Meter,
    first_unread: Option<FirstUnread>,
    /// The latest probe, and its error if it failed.
    probed: Option<(Instant, Option<Error>)>,
    transactional_id: Option<(i64, String)>,
}

impl PartitionTrack {
    pub(super) fn observe(&mut self, commit: Commit, extent: Result<Extent>) {
        // A former leader may answer after its successor.
        if self.sample.is_some_and(|(last, _)| commit.at < last.at) {
            return;
        }
        // The figures of a deleted topic are not stale: they will never be renewed.
        let is_gone = |it: &Error| it.code() == Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.0);
        if extent.as_ref().is_err_and(is_gone) {
            *self = Self::default();
        }
        self.is_unused = commit.offset.is_none() && commit.ownership != Ownership::Owned;
        let extent = match extent {
            Ok(extent) => extent,
            Err(error) => return self.error = Some(error),
        };
        let mut is_unchanged = false;
        if let Some((last, last_extent)) = self.sample {
            let has_finished_some = commit.unfinished.zip(last.unfinished);
            let has_moved = commit.offset != last.offset
                || has_finished_some.is_some_and(|(now, before)| now < before);
            if has_moved {
                // One move in a group without members may be a reset, which says nothing of a rhythm.
                if commit.ownership == Ownership::Owned || self.moved_at.is_some() {
                    self.last_stall = self.stalled();
                }
                self.moved_at = Some(commit.at);
            }
            if commit.ownership != last.ownership || commit.offset < last.offset {
                (self.last_stall, self.moved_at) = (Duration::ZERO, None);
            }
            is_unchanged = !has_moved
                && commit.ownership == last.ownership
                && self.next(&commit, &extent) == self.next(&last, &last_extent);
        }
        if !is_unchanged {
            self.unchanged_since = Some(commit.at);
        }
        self.watched_since.get_or_insert(commit.at);
        self.written.record(extent.at, extent.end);
        if let Some(offset) = commit.offset {
            self.committed.record(commit.at, offset);
        }
        (self.sample, self.error) = (Some((commit, extent)), None);
    }

    /// The latest probe's result, if it still holds for this offset.
    fn known_at(&self, position: i64, extent: &Extent) -> Option<&FirstUnread> {
        self.first_unread.as_ref().filter(|known| {
            // A transaction that has ended since may have been aborted.
            let has_ended = known.open_producer().is_some() && extent.stable > known.offset;
            (known.from..=known.offset).contains(&position) && !has_ended
        })
    }

    /// The first offset that may hold a record for the group.
    fn position(&self, commit: &Commit, extent: &Extent) -> i64 {
        let position = commit.offset.unwrap_or(0).max(extent.start);
        (self.known_at(position, extent)).map_or(position, |known| known.offset)
    }

    fn next(&self, commit: &Commit, extent: &Extent) -> Next {
        let position = self.position(commit, extent);
        // Only a reader of uncommitted records has an offset beyond the stable one.
        let waits = commit.offset.unwrap_or(0) <= extent.stable && position >= extent.stable;
        match () {
            () if position >= extent.end || commit.unfinished == Some(0) => Next::Nothing,
            () if waits => Next::Transaction,
            () => Next::Record,
        }
    }

    /// Zero unless there was something to read all that time.
    fn stalled(&self) -> Duration {
        match self.sample.zip(self.unchanged_since) {
            Some(((commit, extent), since)) if self.next(&commit, &extent) != Next::Nothing => {
                commit.at - since
            }
            _ => Duration::ZERO,
        }
    }

    pub(super) fn state(&self, stuck_after: Duration) -> LagState {
        let Some((commit, extent)) = &self.sample else {
            return LagState::Unknown;
        };
        let Some(offset) = commit.offset else {
            return LagState::NoOffset;
        };
        let most = stuck_after.saturating_mul(MOST_PATIENCE);
        let patience = (self.last_stall * 2).clamp(stuck_after, most);
        let has_moved = self.moved_at.is_some_and(|at| commit.at - at < patience);
        match (self.next(commit, extent), commit.ownership) {
            _ if offset > extent.end => LagState::PastEnd,
            // A single offset may have been a marker. Kafka Streams deletes what it has just committed.
            (Next::Nothing, _) if offset < extent.start - 1 && !has_moved => LagState::Expired,
            (Next::Nothing, _) => LagState::CaughtUp,
            // A consumer that assigns partitions to itself commits without being a member.
            _ if has_moved => LagState::Moving,
            (_, Ownership::NoMembers) => LagState::NoMembers,
            (_, Ownership::Rebalancing) => LagState::Rebalancing,
            (_, Ownership::Unowned) => LagState::Unowned,
            _ if self.stalled() < patience || patience.is_zero() => LagState::Behind,
            (Next::Transaction, _) => LagState::OpenTransaction,
            (Next::Record, _) if self.surely_has_record(commit, extent) => LagState::Stuck,
            (Next::Record, _) => LagState::Behind,
        }
    }

    /// Many clients commit the offset after their last record, where a transaction has its marker.
    /// So without a look at the log, a lag of one proves nothing.
    fn surely_has_record(&self, commit: &Commit, extent: &Extent) -> bool {
        let position = self.position(commit, extent);
        let has_failed = matches!(self.probed, Some((_, Some(_))));
        let is_open = (position..extent.end).contains(&extent.stable);
        let readable = if is_open { extent.stable } else { extent.end };
        match self.known_at(position, extent) {
            Some(known) if known.record.is_some() => true,
            Some(_) if !has_failed => false,
            _ => readable - position > 1,
        }
    }

    /// Whether there is no more to learn about its state and rates by waiting.
    pub(super) fn is_measured(&self, stuck_after: Duration) -> bool {
        let Some(((commit, extent), since)) = self.sample.zip(self.watched_since) else {
            return self.error.is_some();
        };
        let needed = match self.state(stuck_after) {
            _ if self.error.is_some() || self.committed.is_steady() => return true,
            _ if self.next(&commit, &extent) == Next::Nothing => return true,
            // Its stall began after the first look, as when a rebalance ended.
            LagState::Behind => stuck_after.saturating_mul(2),
            _ => stuck_after,
        };
        commit.at - since >= needed
    }

    pub(super) fn has_sample(&self) -> bool {
        self.sample.is_some()
    }

    /// The probe that is due, and its rank: the lowest is the most urgent.
    pub(super) fn wanted_probe(&self, clock: &Clock) -> Option<(impl Ord + use<>, Probe)> {
        let (commit, extent) = self.sample.as_ref()?;
        let (offset, position) = (commit.offset?, self.position(commit, extent));
        let known = self.known_at(position, extent);
        if self.next(commit, extent) == Next::Nothing || known.is_some_and(|it| it.record.is_some())
        {
            return None;
        }
        let is_stalling = self.stalled() >= clock.stuck_after / 2;
        let rest = match &self.probed {
            Some((_, Some(error))) if !error.is_retriable() => PROBE_INTERVAL_IF_REFUSED,
            Some((_, None)) if is_stalling => Duration::ZERO,
            _ => PROBE_INTERVAL,
        };
        let probed_at = self.probed.as_ref().map(|&(at, _)| at);
        let is_urgent = is_stalling && commit.ownership == Ownership::Owned;
        let probe = Probe {
            from: offset.max(extent.start),
            position,
            stable: extent.stable,
            end: extent.end,
        };
        (probed_at.is_none_or(|at| clock.now - at >= rest))
            .then_some(((!is_urgent, probed_at, position - extent.end), probe))
    }

    pub(super) fn probed(&mut self, result: Result<FirstUnread>, now: Instant) {
        self.probed = Some((now, result.as_ref().err().cloned()));
        self.first_unread = result.ok().or(self.first_unread.take());
    }

    fn transaction(&self, stuck_after: Duration) -> Option<OpenTransaction> {
        let (commit, extent) = self.sample.as_ref()?;
        let known = self.known_at(self.position(commit, extent), extent);
        let producer_id = known.and_then(FirstUnread::open_producer);
        let named = (self.transactional_id.as_ref()).filter(|(id, _)| Some(*id) == producer_id);
        (self.state(stuck_after) == LagState::OpenTransaction).then(|| OpenTransaction {
            offset: extent.stable,
            producer_id,
            transactional_id: named.map(|(_, name)| name.clone()),
        })
    }

    /// The producer that holds the group up, if its transactional id is not known.
    pub(super) fn unnamed_producer(&self, stuck_after: Duration) -> Option<i64> {
        let transaction = self.transaction(stuck_after)?;
        (transaction.producer_id).filter(|_| transaction.transactional_id.is_none())
    }

    pub(super) fn name_producer(&mut self, id: i64, name: &str) {
        if self.first_unread.and_then(|it| it.open_producer()) == Some(id) {
            self.transactional_id = Some((id, name.into()));
        }
    }

    fn oldest_unread(&self, clock: &Clock) -> Option<Duration> {
        let (commit, extent) = self.sample.as_ref()?;
        let first = self.first_unread.as_ref()?;
        let millis = clock.now_millis.saturating_sub(first.record?.timestamp?);
        let age = Duration::from_millis(millis.max(0).unsigned_abs());
        let since = clock.now - first.at;
        match self.known_at(self.position(commit, extent), extent) {
            _ if self.next(commit, extent) == Next::Nothing => None,
            Some(_) => Some(age),
            None => (since < AGE_LASTS).then(|| age.saturating_sub(since)),
        }
    }

    pub(super) fn progress(&self, clock: &Clock) -> LagProgress {
        let Some((commit, extent)) = &self.sample else {
            return LagProgress::UNKNOWN;
        };
        let state = self.state(clock.stuck_after);
        let progress = LagProgress {
            state,
            lag: (commit.offset).map(|offset| commit.unfinished.unwrap_or(extent.end - offset)),
            rate_in: self.written.rate(),
            rate_out: self.committed.rate().map(|rate| match state {
                LagState::Stuck | LagState::OpenTransaction | LagState::NoMembers => 0.0,
                _ => rate,
            }),
            oldest_unread: self.oldest_unread(clock),
            time_to_catch_up: None,
            stale_for: clock.stale_for(commit.at, self.error.is_some()),
        };
        progress.with_estimate()
    }

    /// Whether the partition holds no offsets at all.
    pub(super) fn is_empty(&self) -> bool {
        self.sample.is_some_and(|(_, it)| it.start >= it.end)
    }

    /// `offset` is the coordinator's latest word, which serves until there is a sample.
    pub(super) fn figures(
        &self,
        partition: TopicPartition,
        offset: Option<i64>,
        owners: Vec<String>,
        clock: &Clock,
    ) -> PartitionLag {
        PartitionLag {
            partition,
            offset: self.sample.map_or(offset, |(commit, _)| commit.offset),
            start: self.sample.map(|(_, extent)| extent.start),
            end: self.sample.map(|(_, extent)| extent.end),
            owners,
            progress: self.progress(clock),
            stalled_for: Some(self.stalled()).filter(|time| !time.is_zero()),
            transaction: self.transaction(clock.stuck_after),
            error: self.error.clone(),
        }
    }
}

#[cfg(test)]
mod tests;
