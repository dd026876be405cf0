//! What a partition may do next for the receiver.
//!
//! This is the only place that decides it. Taking records, waking the receiver, dropping queues and
//! naming what holds a partition up all ask here, and so cannot disagree.

use super::{AssignedPartition, Ownership, Phase};
use crate::window::FetchWindow;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NextStep {
    /// Deliver records that were given back.
    Redeliver,
    /// Deliver records of the decoded batch.
    Deliver,
    /// Decode the first queued batch.
    Decode,
    /// Say why the partition has halted.
    ReportHalt,
    /// Wait for a fetch.
    AwaitRecords,
    /// Wait for decoded batches to be finished.
    AwaitMemory,
    /// Wait for the application or the group: an acknowledgement, a back-off, a resume or a commit.
    AwaitOthers,
}

impl NextStep {
    #[inline]
    pub(super) fn is_for_receiver(self) -> bool {
        use NextStep::*;
        matches!(self, Redeliver | Deliver | Decode | ReportHalt)
    }

    /// Whether new records would be of no use now.
    #[inline]
    pub(crate) fn is_blocked(self) -> bool {
        matches!(
            self,
            Self::Redeliver | Self::AwaitMemory | Self::AwaitOthers
        )
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DeliveryRules {
    /// The most records that are delivered from a partition's first unfinished one on.
    run_ahead: usize,
    /// The most deliveries of one partition that the receiver holds at a time.
    outstanding_max: usize,
    /// From this many decoded bytes on, only partitions that have few may decode more.
    decoded_share: usize,
    reads_ahead: bool,
    /// Whether a partition delivers only while the receiver has its state open.
    needs_state: bool,
    is_closed: bool,
}

impl DeliveryRules {
    pub(super) fn new(memory_max_bytes: usize, run_ahead: usize) -> Self {
        Self {
            run_ahead: run_ahead.max(1),
            outstanding_max: usize::MAX,
            decoded_share: memory_max_bytes - memory_max_bytes / 8,
            reads_ahead: false,
            needs_state: false,
            is_closed: false,
        }
    }

    /// For a receiver that asks for more whenever a handler is free, however much it holds. It
    /// takes all that lies behind a stuck record, so it gets less of the memory for that.
    pub(super) fn read_ahead(&mut self, outstanding_max: usize, memory_max_bytes: usize) {
        (self.reads_ahead, self.outstanding_max) = (true, outstanding_max);
        self.decoded_share = memory_max_bytes / 2;
    }

    /// Whether the receiver [reads ahead](Self::read_ahead), so that its waiting is no fault.
    pub(crate) fn reads_ahead(&self) -> bool {
        self.reads_ahead
    }

    pub(super) fn require_state(&mut self) {
        self.needs_state = true;
    }

    pub(super) fn close(&mut self) {
        self.is_closed = true;
    }

    /// How many more records the run-ahead bound allows.
    #[inline]
    pub(crate) fn allowance(&self, partition: &AssignedPartition) -> usize {
        self.run_ahead.saturating_sub(partition.acks().run_ahead())
    }

    /// How many records of an in-order run may be outstanding.
    #[inline]
    pub(super) fn in_order_max(&self) -> usize {
        self.run_ahead.min(self.outstanding_max)
    }

    /// A partition that `is_alone` has nobody to leave memory to.
    #[inline]
    pub(super) fn next_step(
        &self,
        partition: &AssignedPartition,
        window: &FetchWindow,
        is_alone: bool,
    ) -> NextStep {
        let is_open = partition.ownership == Ownership::Owned
            && !partition.is_paused
            && (!self.needs_state || partition.state.takes_records());
        if partition.retries.first_returned().is_some() {
            let fills_a_hole = partition.ownership == Ownership::Revoking && partition.has_hole();
            return match partition.retries.is_due() && (is_open || fills_a_hole) {
                true => NextStep::Redeliver,
                false => NextStep::AwaitOthers,
            };
        }
        let (first, is_full) = (partition.queue.front(), partition.queue.is_full());
        if !is_open
            || self.is_closed
            || self.allowance(partition) == 0
            || partition.acks().outstanding() >= self.outstanding_max
            || (partition.committed.awaits_start() && (partition.has_records() || is_full))
        {
            return NextStep::AwaitOthers;
        }
        if partition.current().is_some() {
            return NextStep::Deliver;
        }
        let must_share = self.reads_ahead || !is_alone;
        let unrestricted = if must_share {
            self.decoded_share
        } else {
            usize::MAX
        };
        let own = partition.memory().decoded;
        let may_decode = |is_compressed| window.may_decode(own, unrestricted, is_compressed);
        match (first, partition.position.phase()) {
            (Some(batch), _) if may_decode(batch.raw.is_compressed()) => NextStep::Decode,
            (Some(_), _) => NextStep::AwaitMemory,
            (
                None,
                Phase::Halted {
                    is_reported: false, ..
                },
            ) => NextStep::ReportHalt,
            (None, _) if is_full && !may_decode(true) => NextStep::AwaitMemory,
            (None, _) => NextStep::AwaitRecords,
        }
    }
}
