//! One partition's batches in the accumulator: the one that is filling, behind any that are full.
//!
//! A batch stays open until it is full or can be sent, however slow the link. So a backlog is made
//! of few, large batches, which are cut to size when their turn comes.

use std::sync::Arc;

use steady_kafka_protocol::record::BatchBuilder;
use tokio::time::Instant;

use crate::error::{Error, Result};
use crate::producer::Record;
use crate::producer::backlog::{Backlog, Unwritten};
use crate::producer::batch::{Batch, Buffered, FeatureRun, RecordFeatures};
use crate::producer::buffer_pool::{Account, Charge};
use crate::producer::deadlines::Deadline;
use crate::producer::pending::PendingBatches;
use crate::producer::receipt::{BatchResult, Placed};
use crate::producer::window::{Claim, OpenBatch, next_mark};

/// Records without a key move on after this many bytes, so that partitions fill evenly.
const STICKY_BYTES: usize = 64 << 10;

/// Batches leave in the order in which they were opened. A stopped buffer has no open batch.
pub(super) struct PartitionBuffer {
    account: Account,
    backlog: Arc<Backlog>,
    filling: Option<Filling>,
    full: Vec<Batch>,
    /// What the next batch is likely to reach. It falls slowly, so that buffers of one size go round.
    usual_size: usize,
    sticky_bytes: usize,
    /// Why it takes no records, in gapless mode.
    stopped: Option<Error>,
    /// Whether the sender has been told that something changed, and has yet to look.
    is_announced: bool,
}

struct Filling {
    builder: BatchBuilder,
    /// The size that the body may reach without more memory, without being too large, and
    /// without the sender having to be told.
    room: usize,
    result: Arc<BatchResult>,
    charge: Charge,
    features: RecordFeatures,
    feature_runs: Vec<FeatureRun>,
    deadlines: Vec<Deadline>,
    open: OpenBatch,
    /// Its share of the backlog, once it waits only for its turn.
    unwritten: Option<Unwritten>,
}

/// The terms on which a batch is opened or enlarged.
pub(super) struct Growth<'a> {
    pub(super) pending: &'a PendingBatches,
    pub(super) partition: i32,
    pub(super) claim: Claim,
    pub(super) batch_max: usize,
    /// A batch that is larger than this does not linger.
    pub(super) linger_size: usize,
    /// The most that a buffer may be given before it needs it.
    pub(super) advance_max: usize,
}

impl PartitionBuffer {
    pub(super) fn new(account: Account, backlog: Arc<Backlog>) -> Self {
        Self {
            account,
            backlog,
            filling: None,
            full: Vec::new(),
            usual_size: 0,
            sticky_bytes: 0,
            stopped: None,
            is_announced: false,
        }
    }

    /// Whether a record of `size` can be pushed as things are.
    #[inline]
    pub(super) fn has_room(&self, size: usize) -> bool {
        (self.filling.as_ref()).is_some_and(|batch| batch.builder.len() + size <= batch.room)
    }

    /// Enlarges the open batch, or opens the next, for a record of `size`. Returns whether there
    /// was memory for that.
    pub(super) fn make_room(&mut self, size: usize, growth: &Growth<'_>) -> Result<bool> {
        let &Growth {
            claim, batch_max, ..
        } = growth;
        if let Some(batch) = &mut self.filling
            && let needed = batch.builder.len() + size
            && needed <= batch_max
        {
            let is_granted = needed <= batch.builder.capacity()
                || (batch.charge).enlarge(batch.builder.buffer_mut(), needed, claim);
            batch.room = (batch.builder.capacity().min(batch_max)).min(next_mark(needed));
            batch.open.size = needed;
            if is_granted && needed > growth.linger_size {
                batch.unwritten = self.backlog.add(batch.room);
            }
            return Ok(is_granted);
        }
        self.seal();
        let lend = |bytes| self.account.lend(bytes, claim);
        let expected = size.max(self.usual_size.min(growth.advance_max));
        let Some((buffer, charge)) = lend(expected).or_else(|| lend(size)) else {
            return Ok(false);
        };
        self.filling = Some(Filling {
            result: growth
                .pending
                .open(Some(growth.partition), claim == Claim::Overdraft)?,
            room: (buffer.capacity().min(batch_max.max(size))).min(next_mark(size)),
            builder: BatchBuilder::new(buffer),
            charge,
            features: RecordFeatures::default(),
            feature_runs: Vec::new(),
            deadlines: Vec::new(),
            unwritten: None,
            open: OpenBatch {
                since: Instant::now(),
                is_awaited: false,
                deadline: None,
                size,
            },
        });
        Ok(true)
    }

    /// Copies `record` into the open batch, if there is one, and returns the bytes that it added.
    #[inline(always)]
    pub(super) fn push(&mut self, record: &Record<'_>, timestamp: i64) -> Option<(Placed, usize)> {
        let batch = self.filling.as_mut()?;
        let (index, before) = (batch.builder.count(), batch.builder.len());
        let features = RecordFeatures {
            headers: record.needs_headers,
            optional_headers: !record.needs_headers && !record.headers.is_empty(),
            timestamp: record.has_own_timestamp(),
        };
        if features != batch.features {
            batch.features = features;
            batch.feature_runs.push((index as u32, features));
        }
        // An atomic operation waits for earlier writes, so this one comes before the copy.
        let placed = Placed(batch.result.clone(), index);
        let headers = record.headers.iter().copied();
        (batch.builder).push(timestamp, record.key, record.value, headers);
        let added = batch.builder.len() - before;
        batch.builder.prefetch(added);
        Some((placed, added))
    }

    /// Notes the deadline of a record in the open batch, and returns whether it is the earliest there.
    pub(super) fn add_deadline(&mut self, deadline @ (at, _): Deadline) -> bool {
        self.filling.as_mut().is_some_and(|batch| {
            batch.deadlines.push(deadline);
            let is_earliest = batch.open.deadline.is_none_or(|known| at < known);
            if is_earliest {
                batch.open.deadline = Some(at);
            }
            is_earliest
        })
    }

    /// Counts a record without a key, and returns whether such records should now move on.
    #[inline]
    pub(super) fn count_sticky(&mut self, size: usize) -> bool {
        self.sticky_bytes += size;
        let is_enough = self.sticky_bytes >= STICKY_BYTES;
        if is_enough {
            self.sticky_bytes = 0;
        }
        is_enough
    }

    /// Notes that a caller waits for the open batch, and returns whether it is the first.
    pub(super) fn mark_awaited(&mut self) -> bool {
        let batch = self.filling.as_mut();
        batch.is_some_and(|batch| !std::mem::replace(&mut batch.open.is_awaited, true))
    }

    /// Notes a change, and returns whether the sender still has to be told.
    pub(super) fn mark_changed(&mut self) -> bool {
        !std::mem::replace(&mut self.is_announced, true)
    }

    fn seal(&mut self) {
        if let Some(batch) = self.filling.take() {
            let (body, summary) = batch.builder.finish();
            self.usual_size = body.len().max(self.usual_size - self.usual_size / 4);
            let (unwritten, body) = (self.backlog.add(body.len()), batch.charge.freeze(body));
            let (result, runs, account) = (batch.result, batch.feature_runs, self.account.clone());
            // There is seldom a second, and room for four would be too large for malloc's fast path.
            if self.full.is_empty() {
                self.full.reserve_exact(1);
            }
            let sealed = Batch::new(result, body, summary, runs, account, unwritten);
            self.full.push(sealed.with_deadlines(batch.deadlines));
        }
    }

    /// Hands over the full batches, and the open one too if `seal` is set.
    pub(super) fn drain(&mut self, seal: bool) -> Buffered {
        if seal {
            self.seal();
            self.sticky_bytes = 0;
        }
        self.is_announced = false;
        Buffered {
            batches: std::mem::take(&mut self.full),
            open: self.filling.as_ref().map(|batch| batch.open),
            stopped: self.stopped.clone(),
        }
    }

    pub(super) fn stopped(&self) -> Option<&Error> {
        self.stopped.as_ref()
    }

    /// Refuses records with `error` from now on.
    pub(super) fn stop(&mut self, error: Error) {
        self.seal();
        self.stopped.get_or_insert(error);
    }

    /// Takes records again, and returns whether it was stopped.
    pub(super) fn resume(&mut self) -> bool {
        self.stopped.take().is_some()
    }
}
