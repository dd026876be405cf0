//! The records of all partitions between the fetcher and the application.
//!
//! Every change of a partition passes through [`FetchBuffer::update`], which works out what follows
//! from it. So no code path can forget to count memory or to wake somebody, and these always hold:
//!
//! - The window's usage is the sum of the partitions'.
//! - A partition that has something for the receiver is in the ready queue.
//! - A partition that lacks only memory is looked at again whenever memory is freed.
//! - A partition whose position or need has changed is listed for the fetcher.

use std::collections::BTreeSet;
use std::task::Waker;

use steady_kafka_client::{Error, Result, TopicPartition};
use tokio::time::Instant;

use super::catch_up::CatchUp;
use super::decoder::DecodeJob;
use super::delivery_rules::{DeliveryRules, NextStep};
use super::in_order::InOrderRun;
use super::partitions::Partitions;
use super::pauses::Pauses;
use super::ready::ReadyQueue;
use super::snapshot::Snapshot;
use super::wakers::Wakers;
use super::{
    AssignedPartition, AssignmentId, Attempt, FailingRecord, Ownership, PartitionId, RecordRun,
};
use crate::stop_offsets::StopOffsets;
use crate::window::FetchWindow;

/// Up to this many partitions keep their allocations from one batch to the next. With more, the
/// memory matters more than allocating anew.
pub(super) const FEW_PARTITIONS: usize = 1024;

/// Running totals, for metrics and for telling whether the application makes progress.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DeliveryCounts {
    pub(crate) delivered: u64,
    pub(crate) acknowledged: u64,
    pub(crate) retried: u64,
    /// Acknowledgements and returns of any kind, also those that came too late to count.
    pub(crate) settlements: u64,
}

/// What the buffer has for the receiver.
pub(super) enum Taken {
    Records(Attempt),
    /// One record, and a run from which to take the next ones without the lock.
    InOrder(RecordRun, InOrderRun),
    /// A batch to decode outside the lock. It stays queued meanwhile.
    Decode(Box<DecodeJob>),
    /// Why a partition has halted. It comes after the records that were fetched before.
    Halt(Error),
}

pub(crate) struct FetchBuffer {
    partitions: Partitions,
    pub(crate) window: FetchWindow,
    pub(crate) wakers: Wakers,
    /// Only a reader has one.
    pub(crate) catch_up: Option<CatchUp>,
    pub(super) stop_offsets: StopOffsets,
    rules: DeliveryRules,
    pauses: Pauses,
    ready: ReadyQueue,
    awaiting_memory: Vec<PartitionId>,
    changed: Vec<PartitionId>,
    retry_deadlines: BTreeSet<(Instant, PartitionId)>,
    counts: DeliveryCounts,
    /// Whether the receiver waits on purpose with all that it holds, so that nothing hangs.
    pub(crate) is_receiver_resting: bool,
}

impl FetchBuffer {
    pub(super) fn new(memory_max_bytes: usize, run_ahead: usize) -> Self {
        Self {
            partitions: Partitions::default(),
            window: FetchWindow::new(memory_max_bytes),
            wakers: Wakers::default(),
            catch_up: None,
            stop_offsets: StopOffsets::default(),
            rules: DeliveryRules::new(memory_max_bytes, run_ahead),
            pauses: Pauses::default(),
            ready: ReadyQueue::default(),
            awaiting_memory: Vec::new(),
            changed: Vec::new(),
            retry_deadlines: BTreeSet::new(),
            counts: DeliveryCounts::default(),
            is_receiver_resting: false,
        }
    }

    #[inline]
    pub(crate) fn partitions(&self) -> &Partitions {
        &self.partitions
    }

    #[inline]
    pub(crate) fn counts(&self) -> DeliveryCounts {
        self.counts
    }

    pub(crate) fn rules(&self) -> &DeliveryRules {
        &self.rules
    }

    /// See [`DeliveryRules::read_ahead`].
    pub(crate) fn read_ahead(&mut self, outstanding_max: usize) {
        self.rules.read_ahead(outstanding_max, self.window.limit());
        for id in self.partitions.active_ids(|_| true) {
            self.update(id, |_| {});
        }
    }

    /// For a receiver that keeps state for each partition. It must not have taken a record yet.
    pub(crate) fn require_state(&mut self) {
        self.rules.require_state();
    }

    #[inline]
    pub(crate) fn next_step(&self, partition: &AssignedPartition) -> NextStep {
        (self.rules).next_step(partition, &self.window, self.partitions.len() == 1)
    }

    /// Changes one partition, if it is still here.
    #[inline]
    pub(crate) fn update<T>(
        &mut self,
        id: PartitionId,
        change: impl FnOnce(&mut AssignedPartition) -> T,
    ) -> Option<T> {
        let before = Snapshot::of(&self.partitions.entry(id)?.partition);
        let result = change(&mut self.partitions.entry(id)?.partition);
        self.follow_change(id, before);
        Some(result)
    }

    fn follow_change(&mut self, id: PartitionId, before: Snapshot) -> Option<()> {
        let changed = self.partitions.get(id)?;
        let memory = changed.memory();
        if self.window.handle_usage(before.memory, memory) {
            self.wakers.wake_driver();
        }

        let (next, are_many) = (
            self.next_step(changed),
            self.partitions.len() > FEW_PARTITIONS,
        );
        let entry = self.partitions.entry(id)?;
        let partition = &mut entry.partition;
        if let Some(queue) = partition.queue.allocated() {
            queue.apply_marks(|| self.window.high_mark(), next);
        }
        if are_many && memory.total() == 0 {
            partition.shrink();
        }
        if next.is_for_receiver() && !std::mem::replace(&mut entry.is_ready, true) {
            self.ready.push(id);
            self.wakers.wake_receiver();
        } else if next == NextStep::AwaitMemory
            && !std::mem::replace(&mut entry.is_awaiting_memory, true)
        {
            self.awaiting_memory.push(id);
        }

        let after = Snapshot::of(partition);
        if after.fetch != before.fetch && !std::mem::replace(&mut entry.is_changed, true) {
            self.changed.push(id);
        }
        if let Some(catch_up) = &mut self.catch_up {
            if after.status.0 != before.status.0 {
                catch_up.restart(id, None);
            } else if catch_up.follow(partition) {
                self.wakers.wake_receiver();
            }
        }
        if after.status != before.status {
            self.wakers.wake_all();
        } else if after.fetch.needs_other_requests_than(before.fetch) {
            self.wakers.wake_driver();
            // A partition that has reached its stop offset may be the last one.
            if partition.position.has_stopped() {
                self.wakers.wake_receiver();
            }
        }
        if partition.ownership != Ownership::Owned {
            // A revocation waits for the last delivery, and a shutdown for the last hole.
            self.wakers.wake_receiver();
            if before.outstanding > 0 && after.outstanding == 0 {
                self.wakers.wake_driver();
            }
        }

        if memory.total() < before.memory.total() || memory.decoded < before.memory.decoded {
            for id in std::mem::take(&mut self.awaiting_memory) {
                if let Some(entry) = self.partitions.entry(id) {
                    entry.is_awaiting_memory = false;
                    let unchanged = Snapshot::of(&entry.partition);
                    self.follow_change(id, unchanged);
                }
            }
        }
        Some(())
    }

    /// Makes room for partitions that are about to be assigned.
    pub(crate) fn reserve(&mut self, names: &BTreeSet<TopicPartition>) {
        let is_new = |name: &&TopicPartition| self.partitions.named(name).is_none();
        self.partitions.reserve(names.iter().filter(is_new).count());
    }

    /// Begins to read a partition afresh, from the position that `prepare` gives it.
    pub(crate) fn assign(
        &mut self,
        name: TopicPartition,
        prepare: impl FnOnce(&mut AssignedPartition),
    ) -> PartitionId {
        if let Some(earlier) = self.partitions.named(&name) {
            self.remove(earlier.id());
        }
        let (is_paused, limit) = (self.pauses.contains(&name), self.stop_offsets.of(&name));
        let id = (self.partitions).insert(|id| AssignedPartition::new(id, name, is_paused));
        self.update(id, |partition| {
            // This lists it for the fetcher even if it has no position yet.
            partition.position.cancel_requests();
            partition.position.set_limit(limit);
            prepare(partition);
        });
        self.wakers.wake_watchers();
        id
    }

    pub(crate) fn remove(&mut self, id: PartitionId) {
        self.update(id, |partition| partition.set_ownership(Ownership::Lost));
        self.partitions.remove(id);
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.remove(id);
        }
        self.wakers.wake_all();
    }

    /// Returns the names of those partitions.
    pub(crate) fn set_ownership(
        &mut self,
        ids: &[PartitionId],
        ownership: Ownership,
    ) -> Vec<TopicPartition> {
        let set = |partition: &mut AssignedPartition| {
            partition.set_ownership(ownership);
            partition.name().clone()
        };
        ids.iter().filter_map(|&id| self.update(id, set)).collect()
    }

    /// Pauses or resumes one partition, or all of them.
    pub(crate) fn set_paused(&mut self, name: Option<&TopicPartition>, is_paused: bool) {
        self.pauses.set(name, is_paused);
        let ids = match name {
            Some(name) => Vec::from_iter(self.partitions.named(name).map(|it| it.id())),
            None => self.partitions.ids(|_| true),
        };
        for id in ids {
            self.update(id, |partition| partition.is_paused = is_paused);
        }
    }

    /// Has every offset committed again, whether or not it has moved.
    pub(crate) fn renew_offsets(&mut self, now: Instant) {
        for id in self.partitions.ids(|_| true) {
            self.update(id, |partition| partition.committed.renew(now));
        }
    }

    /// Delivers no more new records.
    pub(super) fn close(&mut self) {
        self.rules.close();
        self.wakers.wake_all();
    }

    /// Up to `max` records of the partition whose turn it is. With `in_order`, the receiver may
    /// take the following ones without the lock.
    #[inline]
    pub(super) fn take(&mut self, max: usize, in_order: bool) -> Option<Taken> {
        while let Some(id) = self.ready.front() {
            if let Some(taken) = self.take_from(id, max, in_order) {
                return Some(taken);
            }
            self.ready.pop();
            if let Some(entry) = self.partitions.entry(id) {
                entry.is_ready = false;
                self.update(id, |_| {});
            }
        }
        None
    }

    #[inline]
    fn take_from(&mut self, id: PartitionId, max: usize, in_order: bool) -> Option<Taken> {
        let next = self.next_step(self.partitions.get(id)?);
        let partition = &mut self.partitions.entry(id)?.partition;
        let allowance = self.rules.allowance(partition);
        let attempt = match next {
            NextStep::Redeliver => partition.take_returned(max)?,
            // A receiver that still holds records would end a run with its next acknowledgement.
            NextStep::Deliver if in_order && partition.acks().run_ahead() == 0 => {
                let dense = partition.current().filter(|run| run.is_dense());
                let begin = |records| InOrderRun::begin(records, self.rules.in_order_max());
                if let Some((first, run)) = dense.and_then(begin) {
                    self.ready.begin_in_order_run();
                    return Some(Taken::InOrder(first, run));
                }
                partition.take_new(1)?
            }
            NextStep::Deliver => partition.take_new(max.min(allowance))?,
            NextStep::Decode => return DecodeJob::of(partition).map(Box::new).map(Taken::Decode),
            NextStep::ReportHalt => return partition.position.report_halt().map(Taken::Halt),
            NextStep::AwaitRecords | NextStep::AwaitMemory | NextStep::AwaitOthers => return None,
        };
        self.counts.delivered += attempt.run.span.len() as u64;
        self.ready.note_served(partition.current().is_none());
        Some(Taken::Records(attempt))
    }

    /// Enters what an in-order run has done, if there is one.
    #[inline]
    pub(super) fn end_in_order_run(&mut self) {
        if let Some(id) = self.ready.take_in_order_run() {
            self.enter_in_order_run(id);
        }
    }

    #[inline(never)]
    fn enter_in_order_run(&mut self, id: PartitionId) -> Option<()> {
        let partition = &mut self.partitions.entry(id)?.partition;
        let (assignment, run) = (partition.assignment(), partition.current()?);
        let (from, outstanding) = (run.from, run.batch.origin.as_ref()?.in_order.end());
        let finished = (outstanding.start - from) as usize;
        self.counts.delivered += (outstanding.end - from) as u64;
        if finished > 0 {
            partition.take_new(finished);
        }
        for _ in outstanding {
            partition.take_new(1);
        }
        self.ready.note_served(partition.current().is_none());
        (finished > 0).then(|| self.acknowledge(assignment, from, finished))
    }

    pub(super) fn park_receiver(&mut self, waker: &Waker) {
        // A pipe polls again after every step of the driver. If that woke the driver too, the two
        // would spin for as long as a fetch has no room.
        let was_waiting = self.wakers.is_receiver_waiting();
        self.wakers.park_receiver(waker);
        if !was_waiting && self.window.handle_receiver_waiting() {
            self.wakers.wake_driver();
        }
    }

    /// Takes the result of decoding a batch, unless its partition has moved on meanwhile.
    pub(super) fn handle_decoded(&mut self, job: &DecodeJob, result: Result<RecordRun>) {
        self.settle(job.assignment, |partition| match result {
            _ if !job.is_first_in(partition) => {}
            Ok(records) => partition.accept_decoded(records),
            Err(error) => {
                partition.drop_undelivered();
                partition.position.handle_unreadable(error, Instant::now());
            }
        });
    }

    /// Changes a partition, unless it has been moved or removed since `assignment` began.
    #[inline]
    pub(crate) fn settle<T>(
        &mut self,
        assignment: AssignmentId,
        change: impl FnOnce(&mut AssignedPartition) -> T,
    ) -> Option<T> {
        self.partitions.assigned(assignment)?;
        self.update(assignment.partition, change)
    }

    /// Finishes the `count` records that were delivered together from `offset`.
    #[inline]
    pub(crate) fn acknowledge(&mut self, assignment: AssignmentId, offset: i64, count: usize) {
        self.counts.settlements += 1;
        self.counts.acknowledged += count as u64;
        self.settle(assignment, |partition| partition.acknowledge(offset, count));
    }

    /// Finishes those records of the delivery at `offset` that lie below `next`.
    pub(crate) fn acknowledge_part(&mut self, assignment: AssignmentId, offset: i64, next: i64) {
        self.counts.settlements += 1;
        self.settle(assignment, |it| it.acknowledge_part(offset, next));
    }

    /// Has what is unfinished of `run` delivered again after a back-off. Returns how much that is.
    pub(crate) fn give_back(&mut self, assignment: AssignmentId, run: RecordRun) -> usize {
        let (count, now) = (run.span.len(), Instant::now());
        let retry = self.settle(assignment, |partition| partition.give_back(run, now));
        let returned = retry.flatten().map_or(0, |(returned, due)| {
            self.retry_deadlines.insert((due, assignment.partition));
            self.wakers.wake_driver();
            returned
        });
        self.counts.settlements += 1;
        self.counts.retried += returned as u64;
        self.counts.acknowledged += (count - returned) as u64;
        returned
    }

    /// Takes records back as if they had never been delivered. That is neither an attempt nor
    /// progress, and a revocation does not wait for them.
    pub(crate) fn put_back(&mut self, assignment: AssignmentId, run: RecordRun) {
        self.settle(assignment, |partition| partition.put_back(run));
    }

    /// See [`AssignedPartition::defer`]. Returns whether the record was taken back.
    pub(crate) fn defer(&mut self, assignment: AssignmentId, offset: i64, until: Instant) -> bool {
        let deferred = self.settle(assignment, |partition| partition.defer(offset, until));
        deferred.flatten().is_some_and(|()| {
            self.retry_deadlines.insert((until, assignment.partition));
            self.wakers.wake_driver();
            true
        })
    }

    /// The receiver has failed at the record at `offset`, and keeps it to try again.
    pub(crate) fn note_failure(&mut self, of: AssignmentId, offset: i64, record: FailingRecord) {
        self.counts.settlements += 1;
        self.counts.retried += 1;
        self.settle(of, |it| it.retries.note_failure(offset, record));
    }

    /// Ends the back-offs that are due, and says when the next one is.
    pub(crate) fn handle_timeout(&mut self, now: Instant) -> Option<Instant> {
        while let Some(&(due, id)) = self.retry_deadlines.first() {
            if now < due {
                return Some(due);
            }
            self.retry_deadlines.pop_first();
            self.update(id, |it| it.retries.update(|it| it.handle_timeout(now)));
        }
        None
    }

    /// Ends the turn of a partition that has delivered, so that a slow handler is shared among them
    /// all, and stops looking at the partitions that have become idle.
    pub(crate) fn tick(&mut self) {
        self.ready.end_turn_if_served();
        self.partitions.retire_idle();
    }

    /// The partitions whose position or need has changed since the last call, or that are gone.
    pub(crate) fn take_changed(&mut self) -> Vec<PartitionId> {
        for &id in &self.changed {
            if let Some(entry) = self.partitions.entry(id) {
                entry.is_changed = false;
            }
        }
        std::mem::take(&mut self.changed)
    }

    /// Whether a partition has no records to work on, and lacks the memory to decode any.
    pub(crate) fn lacks_memory(&self) -> bool {
        let mut waiting = self
            .awaiting_memory
            .iter()
            .filter_map(|&id| self.partitions.get(id));
        waiting.any(|partition| partition.memory().decoded == 0)
    }
}
