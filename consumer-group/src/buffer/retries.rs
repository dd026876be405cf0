//! The records of one partition that are to be tried again.
//!
//! A record that is given back waits here, and holds up the new records of its partition. A record
//! that the receiver retries in its own hands is only listed, so that health can name it, and so
//! that a back-off is not taken for a handler that hangs.

use std::collections::BTreeMap;
use std::time::Duration;

use steady_kafka_client::Error;
use steady_kafka_client::internal::Backoff;
use tokio::time::Instant;

use super::RecordRun;
use crate::support::Empty;

const BACKOFF_MIN: Duration = Duration::from_millis(100);
const BACKOFF_MAX: Duration = Duration::from_secs(10);

/// A record that has failed, and that the receiver still holds.
#[derive(Debug)]
pub(crate) struct FailingRecord {
    pub(crate) attempts: u32,
    pub(crate) last_error: Error,
    pub(crate) since: Instant,
    /// When its next attempt is due. It has none while its copy is being sent to another topic.
    pub(crate) retry_at: Option<Instant>,
}

impl FailingRecord {
    /// The back-off ends when the attempt is due, even if no handler is free: they may all hang.
    pub(crate) fn is_backing_off(&self, now: Instant) -> bool {
        self.retry_at.is_none_or(|at| now < at)
    }
}

#[derive(Default)]
pub(crate) struct Retries {
    /// By first offset.
    returned: BTreeMap<i64, RecordRun>,
    /// Until when the returned records back off.
    not_before: Option<Instant>,
    /// Until when the partition's next record is not due, and nothing is fetched.
    deferred_until: Option<Instant>,
    /// By offset.
    failing: BTreeMap<i64, FailingRecord>,
}

impl Empty for Retries {
    const EMPTY: &'static Self = &Self {
        returned: BTreeMap::new(),
        not_before: None,
        deferred_until: None,
        failing: BTreeMap::new(),
    };

    fn is_empty(&self) -> bool {
        self.returned.is_empty()
            && self.failing.is_empty()
            && self.not_before.or(self.deferred_until).is_none()
    }
}

impl Retries {
    /// The offset of the first record that has been given back.
    #[inline]
    pub(super) fn first_returned(&self) -> Option<i64> {
        self.returned.first_key_value().map(|(&offset, _)| offset)
    }

    #[inline]
    pub(super) fn is_due(&self) -> bool {
        !self.returned.is_empty() && self.not_before.is_none()
    }

    /// Keeps records to be delivered again. One that has failed goes on with its back-off then.
    pub(super) fn push(&mut self, run: RecordRun) {
        if (self.failing.get(&run.from)).is_some_and(|record| record.retry_at.is_none()) {
            self.failing.remove(&run.from);
        }
        self.returned.insert(run.from, run);
    }

    /// Delays the returned records after this many `failures`, and says until when.
    pub(super) fn back_off(&mut self, failures: u32, now: Instant) -> Instant {
        let until = now + Backoff::ceiling(BACKOFF_MIN, BACKOFF_MAX, failures);
        *self
            .not_before
            .insert(self.not_before.map_or(until, |known| known.max(until)))
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        self.not_before.take_if(|until| *until <= now);
        self.deferred_until.take_if(|until| *until <= now);
    }

    pub(super) fn defer(&mut self, until: Instant) {
        self.deferred_until = Some(until);
    }

    #[inline]
    pub(crate) fn is_deferred(&self) -> bool {
        self.deferred_until.is_some()
    }

    /// Up to `max` of the returned records, and the offset at which the rest of their run begins.
    pub(super) fn pop(&mut self, max: usize) -> Option<(RecordRun, Option<i64>)> {
        let (_, mut run) = self.returned.pop_first()?;
        let Some(front) = run.split_off_front(max) else {
            return Some((run, None));
        };
        let rest = run.from;
        self.returned.insert(rest, run);
        Some((front, Some(rest)))
    }

    pub(super) fn note_failure(&mut self, offset: i64, mut record: FailingRecord) {
        record.since = (self.failing.get(&offset)).map_or(record.since, |known| known.since);
        self.failing.insert(offset, record);
    }

    #[inline]
    pub(super) fn note_success(&mut self, offset: i64) {
        self.failing.remove(&offset);
    }

    pub(crate) fn failing(&self) -> &BTreeMap<i64, FailingRecord> {
        &self.failing
    }
}
