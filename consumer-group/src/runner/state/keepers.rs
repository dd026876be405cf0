//! Gives each partition that the consumer owns a keeper, and tells it when the partition is to go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use steady_kafka_client::internal::inherit_gate;
use steady_kafka_client::{Error, ErrorKind, Result};
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinSet};

use super::OpenState;
use super::keeper::{Keeper, Keeping, Slot};
use crate::buffer::{AssignmentId, Ownership, PartitionId};
use crate::runner::call::abrupt;

/// The states of all partitions that the consumer holds.
pub(in crate::runner) struct Keepers<S> {
    keeping: Arc<Keeping<S>>,
    slots: BTreeMap<PartitionId, (Arc<Slot<S>>, AbortHandle)>,
    /// The partitions that are to be released, once their records are settled.
    leaving: BTreeSet<PartitionId>,
    /// How many states the shutdown has dropped with records that no flush had covered.
    discarded: usize,
    tasks: JoinSet<Result<()>>,
}

impl<S: Send + Sync + 'static> Keepers<S> {
    pub(super) fn new(keeping: Keeping<S>) -> Self {
        (keeping.control.shared).with(|state| state.buffer.require_state());
        Self {
            keeping: Arc::new(keeping),
            slots: BTreeMap::new(),
            leaving: BTreeSet::new(),
            discarded: 0,
            tasks: JoinSet::new(),
        }
    }

    /// Whether any state has yet to be flushed for the last time.
    pub(super) fn is_busy(&self) -> bool {
        !self.tasks.is_empty()
    }

    /// Fails if the shutdown has ended with records that no flush has covered.
    pub(super) fn check_flushed(&self) -> Result<()> {
        let unflushed = (self.slots.values()).filter(|(slot, _)| slot.is_unflushed.load(Relaxed));
        match self.discarded + unflushed.count() {
            0 => Ok(()),
            count => Err(Error::new(
                ErrorKind::Timeout,
                format!(
                    "the runner shut down before the state of {count} partitions was flushed, since \
                     it ran out of time or no longer held them. The records since their last flush \
                     will be handled again"
                ),
            )),
        }
    }

    /// Whether each partition is where the program wants it.
    pub(super) fn have_chosen_positions(&self) -> bool {
        self.keeping.resume_from.is_none()
            || (self.slots.values()).all(|(slot, _)| slot.state.get().is_some())
    }

    /// Discards the states of lost partitions, and opens those of new ones.
    pub(super) fn handle_change(&mut self) {
        let (mut gone, mut new) = (Vec::new(), Vec::new());
        self.keeping.control.shared.with(|state| {
            let partitions = state.buffer.partitions();
            gone.extend(self.slots.extract_if(.., |&id, (slot, _)| {
                (partitions.get(id)).is_none_or(|it| it.state.losses() != slot.losses)
            }));
            let stays = state.lifecycle.shutdown_by().is_none();
            if !stays {
                let unflushed =
                    (gone.iter()).filter(|(_, (slot, _))| slot.is_unflushed.load(Relaxed));
                self.discarded += unflushed.count();
            }
            for partition in partitions.all() {
                let id = partition.id();
                if !(stays && partition.ownership() == Ownership::Owned) {
                    self.leaving.insert(id);
                } else if !self.slots.contains_key(&id) {
                    let slot = Arc::new(Slot {
                        losses: partition.state.losses(),
                        state: OnceLock::new(),
                        is_unflushed: AtomicBool::new(false),
                        release: Notify::new(),
                    });
                    self.leaving.remove(&id);
                    new.push((
                        id,
                        slot.clone(),
                        Keeper::new(self.keeping.clone(), slot, partition),
                    ));
                }
            }
        });
        // Outside the lock, because dropping a keeper takes it, and dropping a state may.
        gone.into_iter().for_each(|(_, (_, task))| task.abort());
        for (id, slot, keeper) in new {
            let task = self.tasks.spawn(inherit_gate(keeper.run()));
            self.slots.insert(id, (slot, task));
        }
    }

    /// Asks for the last flush of each leaving partition whose records are all settled.
    pub(super) fn release_settled(&mut self) {
        if self.leaving.is_empty() {
            return;
        }
        self.keeping.control.shared.with(|state| {
            let partitions = state.buffer.partitions();
            let is_settled = |id: &PartitionId| {
                (partitions.get(*id)).is_none_or(|it| it.acks().outstanding() == 0)
            };
            for id in self.leaving.extract_if(.., is_settled) {
                if let Some((slot, _)) = self.slots.get(&id) {
                    slot.release.notify_one();
                }
            }
        });
    }

    /// The state for a record that has just been delivered, unless its partition is lost by now.
    pub(super) fn admit(&self, assignment: AssignmentId) -> Option<Arc<OpenState<S>>> {
        let (slot, _) = self.slots.get(&assignment.partition)?;
        let state = slot.state.get()?;
        let is_first = (self.keeping.control.shared).with(|it| {
            (it.buffer).settle(assignment, |held| {
                slot.is_unflushed.store(true, Relaxed);
                let finished = held.finished();
                held.state.note_record(finished)
            })
        })?;
        if is_first {
            state.dirty.notify_one();
        }
        Some(state.clone())
    }

    /// The result of the next keeper that ends.
    pub(super) fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(match ready!(self.tasks.poll_join_next(cx)) {
            Some(Ok(result)) => result,
            Some(Err(error)) if error.is_cancelled() => Ok(()),
            Some(Err(error)) => Err(abrupt("a state's", &error)),
            None => return Poll::Pending,
        })
    }
}
