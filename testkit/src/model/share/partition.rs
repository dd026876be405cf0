//! A share group's records in one partition: which are locked, by whom, and how often each was delivered.
//!
//! Every offset below `start` is finished. Those from there to `end` are in flight, and `end` grows
//! by whole batches of the log.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::BytesMut;
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::share_acknowledge::AcknowledgementBatch;
use steady_kafka_protocol::messages::share_fetch::AcquiredRecords;
use tokio::time::Instant;

use super::ShareSettings;
use crate::ShareRecordState as State;
use crate::model::{Batch, Log};

const GAP: i8 = 0;
const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;
pub(crate) const RENEW: i8 = 4;

pub(crate) struct SharePartition {
    start: i64,
    end: i64,
    /// Every offset that has been in flight. The finished ones are kept for tests to look at.
    entries: BTreeMap<i64, Entry>,
    /// No lock expires before this.
    next_expiry: Option<Instant>,
    /// A start that the first fetch has chosen is stored only with the first record that loses its lock.
    pub(crate) is_stored: bool,
}

pub(crate) struct Entry {
    pub(crate) state: State,
    pub(crate) delivery_count: i16,
    /// The member and the expiry, while the state is `Acquired`.
    lock: Option<(Arc<str>, Instant)>,
    pub(crate) finished_at: Option<Instant>,
}

/// What is left of a ShareFetch request's limits.
pub(crate) struct FetchLimits {
    pub(crate) records: i64,
    /// Whether `records` is kept to, and not rounded up to whole batches (KIP-1206).
    pub(crate) is_exact: bool,
    pub(crate) bytes: usize,
    /// The first batch of a reply is whole even if it is over the limit.
    pub(crate) owes_a_batch: bool,
}

#[derive(Default)]
pub(crate) struct Acquired {
    pub(crate) batches: BytesMut,
    pub(crate) runs: Vec<AcquiredRecords>,
}

impl Entry {
    pub(crate) fn is_finished(&self) -> bool {
        !matches!(self.state, State::Available | State::Acquired)
    }

    pub(crate) fn holder(&self) -> Option<&str> {
        self.lock.as_ref().map(|(member, _)| &**member)
    }

    fn settle(&mut self, state: State, now: Instant) {
        (self.state, self.lock) = (state, None);
        self.finished_at = self.is_finished().then_some(now);
    }

    fn release(&mut self, delivery_limit: i16, now: Instant) {
        match self.delivery_count >= delivery_limit {
            true => self.settle(State::Discarded, now),
            false => self.settle(State::Available, now),
        }
    }
}

impl SharePartition {
    pub(crate) fn starting_at(start: i64) -> Self {
        Self {
            start,
            end: start,
            entries: BTreeMap::new(),
            next_expiry: None,
            is_stored: false,
        }
    }

    pub(crate) fn start(&self) -> i64 {
        self.start
    }

    pub(crate) fn entries(&self) -> &BTreeMap<i64, Entry> {
        &self.entries
    }

    pub(crate) fn next_expiry(&self) -> Option<Instant> {
        self.next_expiry
    }

    /// How many offsets up to the end of the log are not finished (KIP-1226).
    pub(crate) fn lag(&self, log: &Log) -> i64 {
        let finished = (self.entries.range(self.start..)).filter(|(_, it)| it.is_finished());
        (log.end() - self.start - finished.count() as i64).max(0)
    }

    /// The batches that a fetch would read now, from the first that has a record to give.
    pub(crate) fn readable<'a>(
        &self,
        log: &'a Log,
        settings: ShareSettings,
    ) -> impl Iterator<Item = &'a Batch> + use<'a> {
        let start = self.start_in(log);
        let mut in_flight = self.entries.range(start..);
        let available = in_flight.find(|(_, it)| it.state == State::Available);
        let first = available.map_or(self.end.max(start), |(&offset, _)| offset);
        let visible = match settings.reads_committed {
            true => log.stable_end(),
            false => log.end(),
        };
        let end = visible.min(self.end.max(start.saturating_add(settings.max_locks)));
        (log.batches_from(first)).take_while(move |batch| first.max(batch.base_offset) < end)
    }

    /// Locks records for a member.
    ///
    /// As in Kafka, the aborted records that this skips do not move the start offset. So they count
    /// against the limit on locks until a lock or a session ends, and enough of them stop the partition.
    pub(crate) fn acquire(
        &mut self,
        log: &Log,
        settings: ShareSettings,
        member: &str,
        limits: &mut FetchLimits,
        now: Instant,
    ) -> Acquired {
        let lock: (Arc<str>, _) = (member.into(), now + settings.lock_duration);
        self.skip_to(self.start_in(log), now);
        // Once nothing in flight is left to give, a fetch takes only as many as there are locks left.
        let mut in_flight = self.entries.range(self.start..);
        let held_back = match in_flight.any(|(_, it)| it.state == State::Available) {
            true => 0,
            false => limits.records - (settings.max_locks - (self.end - self.start)),
        };
        limits.records -= held_back.max(0);
        let (mut acquired, mut unsent) = (Acquired::default(), BytesMut::new());
        let mut read_to = self.start;
        for batch in self.readable(log, settings) {
            if limits.records <= 0 || (batch.bytes.len() > limits.bytes && !limits.owes_a_batch) {
                break;
            }
            limits.bytes = limits.bytes.saturating_sub(batch.bytes.len());
            limits.owes_a_batch = false;
            self.extend_to(batch.last_offset + 1);
            // Nothing before the first batch is available, unless compaction has removed it.
            let gap = self
                .entries
                .range_mut(read_to.min(batch.base_offset)..batch.base_offset);
            (gap.filter(|(_, it)| it.state == State::Available))
                .for_each(|(_, it)| it.settle(State::Skipped, now));
            read_to = batch.last_offset + 1;
            let offsets = batch.base_offset..=batch.last_offset;
            let (chosen, is_throttled) = self.choose(offsets, settings, limits);
            if is_throttled && !acquired.runs.is_empty() {
                break;
            }
            limits.records -= chosen.len() as i64;
            let is_hidden = settings.reads_committed && log.is_aborted(batch) && !batch.is_marker();
            for &offset in &chosen {
                let Some(entry) = self.entries.get_mut(&offset) else {
                    continue;
                };
                if is_hidden {
                    entry.settle(State::Skipped, now);
                    continue;
                }
                (entry.state, entry.lock) = (State::Acquired, Some(lock.clone()));
                entry.delivery_count += 1;
                acquired.add(offset, entry.delivery_count);
            }
            // The reply is one slice of the log, from the first acquired record to the last.
            if !acquired.runs.is_empty() {
                unsent.extend_from_slice(&batch.bytes);
            }
            if !is_hidden && !chosen.is_empty() {
                acquired.batches.extend_from_slice(&unsent.split());
                self.next_expiry = Some(self.next_expiry.map_or(lock.1, |at| at.min(lock.1)));
            }
            if is_throttled {
                break;
            }
        }
        limits.records += held_back.max(0);
        acquired
    }

    /// The offsets of one batch to acquire, and whether they must travel without other batches.
    ///
    /// Past half of their deliveries, records come in ever smaller numbers, and on their last one
    /// alone. So a record that crashes its member takes no other with it.
    fn choose(
        &self,
        offsets: RangeInclusive<i64>,
        settings: ShareSettings,
        limits: &FetchLimits,
    ) -> (Vec<i64>, bool) {
        let limit = settings.delivery_limit;
        let (size, threshold) = (offsets.clone().count(), ((limit + 1) / 2).max(2));
        let available =
            (self.entries.range(offsets)).filter(|(_, it)| it.state == State::Available);
        let mut counts = available.clone().map(|(_, it)| it.delivery_count);
        let throttled = counts.find(|&count| count >= threshold);
        let mut most = throttled.map_or(size, |count| (size >> (count - threshold + 1)).max(1));
        if limits.is_exact {
            most = most.min(limits.records as usize);
        }
        let mut chosen = Vec::new();
        for (&offset, entry) in available.take(most) {
            let is_last = limit > 2 && entry.delivery_count >= limit - 1;
            if !is_last || chosen.is_empty() {
                chosen.push(offset);
            }
            if is_last {
                break;
            }
        }
        (chosen, throttled.is_some())
    }

    /// Applies all of a member's acknowledgements, or none. They are in ascending order.
    pub(crate) fn acknowledge(
        &mut self,
        now: Instant,
        settings: ShareSettings,
        member: &str,
        batches: &[AcknowledgementBatch],
    ) -> Result<(), ErrorCode> {
        let start = self.start;
        let batches = batches.iter().filter(|batch| batch.last_offset >= start);
        let offsets = |it: &AcknowledgementBatch| it.first_offset.max(start)..=it.last_offset;
        for batch in batches.clone() {
            let mut entries = self.entries.range(offsets(batch));
            if batch.last_offset >= self.end && self.start < self.end {
                return Err(ErrorCode::INVALID_REQUEST);
            } else if batch.last_offset >= self.end
                || entries.any(|(_, it)| it.holder() != Some(member))
            {
                return Err(ErrorCode::INVALID_RECORD_STATE);
            }
        }
        for batch in batches {
            for (offset, entry) in self.entries.range_mut(offsets(batch)) {
                let types = &batch.acknowledge_types;
                let own = types.get(offset.abs_diff(batch.first_offset) as usize);
                match *own.or(types.first()).unwrap_or(&GAP) {
                    GAP => entry.settle(State::Skipped, now),
                    ACCEPT => entry.settle(State::Accepted, now),
                    RELEASE => entry.release(settings.delivery_limit, now),
                    RENEW => {
                        let expiry = now + settings.lock_duration;
                        entry.lock = Some((member.into(), expiry));
                        self.next_expiry = self.next_expiry.min(Some(expiry));
                    }
                    _ => entry.settle(State::Rejected, now),
                }
                self.is_stored |= entry.lock.is_none();
            }
        }
        self.advance_start();
        Ok(())
    }

    pub(super) fn expire_locks(&mut self, now: Instant, delivery_limit: i16) {
        if self.next_expiry.is_some_and(|at| at <= now) {
            self.release_where(|_, expiry| expiry <= now, delivery_limit, now);
        }
    }

    pub(super) fn release_all_of(&mut self, member: &str, delivery_limit: i16, now: Instant) {
        self.release_where(|holder, _| holder == member, delivery_limit, now);
    }

    pub(crate) fn release_where(
        &mut self,
        is_meant: impl Fn(&str, Instant) -> bool,
        limit: i16,
        now: Instant,
    ) {
        let mut kept = Vec::new();
        for (_, entry) in self.entries.range_mut(self.start..) {
            match &entry.lock {
                Some((holder, expiry)) if is_meant(holder, *expiry) => {
                    entry.release(limit, now);
                    self.is_stored = true;
                }
                lock => kept.extend(lock.as_ref().map(|&(_, expiry)| expiry)),
            }
        }
        self.next_expiry = kept.into_iter().min();
        self.advance_start();
    }

    /// A new leader has only what was stored. An acquisition is not, so it no longer counts.
    pub(in crate::model) fn fail_over(&mut self) {
        for (_, entry) in self.entries.range_mut(self.start..) {
            if entry.state == State::Acquired {
                entry.delivery_count -= 1;
                (entry.state, entry.lock) = (State::Available, None);
            }
        }
        self.next_expiry = None;
    }

    /// The start offset, or the first after it that has been neither deleted nor compacted away.
    fn start_in(&self, log: &Log) -> i64 {
        let start = self.start.max(log.start());
        let next = log.batches_from(start).next();
        next.map_or(start, |batch| start.max(batch.base_offset))
    }

    /// Passes the records that the log no longer has.
    fn skip_to(&mut self, offset: i64, now: Instant) {
        if offset > self.start {
            let deleted = self.entries.range_mut(self.start..offset);
            (deleted.filter(|(_, it)| !it.is_finished()))
                .for_each(|(_, it)| it.settle(State::Skipped, now));
            (self.start, self.end) = (offset, self.end.max(offset));
            self.advance_start();
        }
    }

    fn extend_to(&mut self, end: i64) {
        let new = || Entry {
            state: State::Available,
            delivery_count: 0,
            lock: None,
            finished_at: None,
        };
        (self.entries).extend((self.end..end).map(|offset| (offset, new())));
        self.end = self.end.max(end);
    }

    fn advance_start(&mut self) {
        let unfinished = (self.entries.range(self.start..)).find(|(_, it)| !it.is_finished());
        self.start = unfinished.map_or(self.end, |(&offset, _)| offset);
    }
}

impl Acquired {
    fn add(&mut self, offset: i64, delivery_count: i16) {
        match self.runs.last_mut() {
            Some(run) if (run.last_offset + 1, run.delivery_count) == (offset, delivery_count) => {
                run.last_offset = offset;
            }
            _ => self.runs.push(AcquiredRecords {
                first_offset: offset,
                last_offset: offset,
                delivery_count,
            }),
        }
    }
}
