//! One partition's place in the accumulator: the batch that is filling, behind any that are full.
//!
//! A batch stays open until it is full or can be sent, however thin the link. So a backlog is made
//! of few, large batches, which are cut to size when their turn comes.

use std::sync::Arc;

use steady_kafka_protocol::record::BatchBuilder;
use tokio::time::Instant;

use super::Record;
use super::backlog::{Backlog, Unwritten};
use super::batch::{Batch, FeatureRun, Features};
use super::budget::{Budget, Charge, Credit};
use super::ledger::Ledger;
use super::linger::{Linger, Lingering, next_mark};
use super::receipt::{Cell, Placed};
use crate::error::Error;

pub(super) struct Slot {
    backlog: Arc<Backlog>,
    open: Option<Open>,
    full: Vec<Batch>,
    /// What the next batch is likely to reach. It falls slowly, so that buffers of one size go round.
    usual_size: usize,
    /// Why it takes no records, in gapless mode.
    pub(super) stopped: Option<Error>,
    /// Whether the sender has yet to hear of a change.
    pub(super) is_news: bool,
}

struct Open {
    builder: BatchBuilder,
    /// The size that the body may reach without more memory, without being too large, and
    /// without the sender having to hear of it.
    room: usize,
    cell: Arc<Cell>,
    charge: Charge,
    features: Features,
    feature_runs: Vec<FeatureRun>,
    lingering: Lingering,
    /// Its share of the backlog, once it waits only for its turn.
    unwritten: Option<Unwritten>,
}

/// What a new or larger buffer is drawn from.
pub(super) struct Supply<'a> {
    pub(super) budget: &'a Arc<Budget>,
    pub(super) ledger: &'a Ledger,
    pub(super) credit: Credit,
    pub(super) batch_max: usize,
    pub(super) linger: Linger,
    /// The most that a buffer may be given before it needs it.
    pub(super) advance_max: usize,
}

impl Slot {
    pub(super) fn new(backlog: Arc<Backlog>) -> Self {
        Self {
            backlog,
            open: None,
            full: Vec::new(),
            usual_size: 0,
            stopped: None,
            is_news: false,
        }
    }

    /// Whether a record of `size` can be pushed as things are.
    #[inline]
    pub(super) fn has_room(&self, size: usize) -> bool {
        self.open
            .as_ref()
            .is_some_and(|open| open.builder.len() + size <= open.room)
    }

    pub(super) fn open_size(&self) -> usize {
        self.open.as_ref().map_or(0, |open| open.builder.len())
    }

    /// Whether it holds no record and is not stopped.
    pub(super) fn is_idle(&self) -> bool {
        self.open.is_none() && self.full.is_empty() && self.stopped.is_none()
    }

    /// Enlarges the open batch, or opens the next, for a record of `size`.
    pub(super) fn make_room(&mut self, partition: i32, size: usize, supply: &Supply<'_>) -> bool {
        if let Some(open) = &mut self.open {
            let needed = open.builder.len() + size;
            if needed <= supply.batch_max {
                let granted = needed <= open.builder.capacity()
                    || open
                        .charge
                        .enlarge(open.builder.buffer_mut(), needed, supply.credit);
                open.room = open
                    .builder
                    .capacity()
                    .min(supply.batch_max)
                    .min(next_mark(needed));
                open.lingering.size = needed;
                if granted && supply.linger.is_ripe(needed) {
                    open.unwritten = self.backlog.add(open.room);
                }
                return granted;
            }
            self.seal();
        }
        let expected = size.max(self.usual_size.min(supply.advance_max));
        let Some((buffer, charge)) = supply.budget.lend(expected, supply.credit) else {
            return false;
        };
        self.open = Some(Open {
            room: buffer
                .capacity()
                .min(supply.batch_max.max(size))
                .min(next_mark(size)),
            builder: BatchBuilder::new(buffer),
            cell: supply.ledger.open(partition),
            charge,
            features: Features::default(),
            feature_runs: Vec::new(),
            unwritten: None,
            lingering: Lingering {
                since: Instant::now(),
                awaited: false,
                size,
            },
        });
        true
    }

    /// Copies `record` into the open batch, if there is one.
    #[inline]
    pub(super) fn push(&mut self, record: &Record<'_>, timestamp: i64) -> Option<Placed> {
        let open = self.open.as_mut()?;
        let index = open.builder.count() as u32;
        let features = Features {
            headers: !record.headers.is_empty(),
            timestamp: record.has_own_timestamp(),
        };
        if features != open.features {
            open.features = features;
            open.feature_runs.push((index, features));
        }
        open.builder.push(
            timestamp,
            record.key,
            record.value,
            record.headers.iter().copied(),
        );
        Some(Placed(open.cell.clone(), index))
    }

    /// Notes that a caller waits for the open batch, and returns whether it is the first.
    pub(super) fn mark_awaited(&mut self) -> bool {
        let open = self.open.as_mut();
        open.is_some_and(|open| !std::mem::replace(&mut open.lingering.awaited, true))
    }

    pub(super) fn seal(&mut self) {
        if let Some(open) = self.open.take() {
            let (body, summary) = open.builder.finish();
            self.usual_size = body.len().max(self.usual_size - self.usual_size / 4);
            let (unwritten, body) = (self.backlog.add(body.len()), open.charge.freeze(body));
            let batch = Batch::new(open.cell, body, summary, open.feature_runs, unwritten);
            self.full.push(batch);
        }
    }

    /// Hands over the sealed batches, and tells of the open one.
    pub(super) fn drain(&mut self, take: impl FnMut(Batch)) -> Option<Lingering> {
        self.full.drain(..).for_each(take);
        self.open.as_ref().map(|open| open.lingering)
    }
}
