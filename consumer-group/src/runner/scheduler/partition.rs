//! Which of one partition's waiting records are still to run.
//!
//! An offset can only say that everything below it is done. So a partition that drains runs what
//! lies below its highest record that is finished, running or gathered, and nothing else.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::{History, Id, Sorted};

/// For how long a partition that drains still retries. The whole group may be waiting for it, so a
/// record that goes on failing is left as a hole.
pub(in crate::runner) const DRAIN_RETRIES: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default)]
enum Mode {
    #[default]
    Flowing,
    Draining {
        retries_until: Instant,
        /// The highest offset that had been gathered for a batch when the draining began.
        gathered: Option<i64>,
        /// The lowest offset that was given up. Whatever is above it will be repeated anyway.
        hole: i64,
    },
    Stopped,
}

#[derive(Default)]
pub(super) struct Partition {
    mode: Mode,
    pub(super) waiting: Sorted<i64, Id>,
    pub(super) running: Sorted<i64>,
    highest_finished: Option<i64>,
    /// The records that had failed when they were given back, so that a pause forgets nothing.
    pub(super) given_back: BTreeMap<i64, History>,
}

impl Partition {
    pub(super) fn is_flowing(&self) -> bool {
        matches!(self.mode, Mode::Flowing)
    }

    pub(super) fn flow(&mut self) {
        self.mode = Mode::Flowing;
    }

    pub(super) fn stop(&mut self) {
        self.mode = Mode::Stopped;
    }

    pub(super) fn drain(&mut self, gathered: Option<i64>, now: Instant) {
        if self.is_flowing() {
            self.mode = Mode::Draining {
                retries_until: now + DRAIN_RETRIES,
                gathered,
                hole: i64::MAX,
            };
        }
    }

    pub(super) fn note_finished(&mut self, offset: i64) {
        self.highest_finished = self.highest_finished.max(Some(offset));
    }

    /// Gives up a record, if the partition drains and cannot wait until `retry_at`.
    pub(super) fn judge_retry(&mut self, offset: i64, retry_at: Option<Instant>) {
        if let Mode::Draining {
            retries_until,
            hole,
            ..
        } = &mut self.mode
            && retry_at.is_none_or(|at| at > *retries_until)
        {
            *hole = offset.min(*hole);
        }
    }

    /// Gives up the batch that was gathered, if the partition drains and cannot wait until `start`.
    /// Returns whether it has.
    pub(super) fn judge_batch(&mut self, start: Instant) -> bool {
        match &mut self.mode {
            Mode::Draining {
                retries_until,
                gathered,
                ..
            } => gathered.take_if(|_| start > *retries_until).is_some(),
            Mode::Flowing | Mode::Stopped => false,
        }
    }

    /// Takes out a waiting record that is not to run.
    pub(super) fn pop_surplus(&mut self) -> Option<Id> {
        let (offset, _) = self.waiting.last()?;
        let is_needed = match self.mode {
            Mode::Flowing => true,
            Mode::Draining { gathered, hole, .. } => {
                let running = self.running.last().map(|(offset, ())| offset);
                let begun = self.highest_finished.max(running);
                offset < hole && Some(offset) <= begun.max(gathered)
            }
            Mode::Stopped => false,
        };
        (!is_needed).then(|| self.waiting.remove(offset))?
    }
}
