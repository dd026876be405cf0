//! Everything that is behind the consumer's lock, and the lock itself.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use steady_kafka_client::internal::lock;
use steady_kafka_client::{Error, Result, TopicPartition};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio::time::Instant;

use super::batch_sizer::BatchSizer;
use super::events::EventQueue;
use super::fetch_buffer::Taken;
use super::group_state::GroupState;
use super::lifecycle::Lifecycle;
use super::{AssignedPartition, FetchBuffer, Ownership, PartitionEvent, PartitionId, Stall};
use crate::settings::ConsumerSettings;

/// The consumer's state, and the means to wake whoever waits on it.
pub(crate) struct Shared {
    state: Mutex<ConsumerState>,
    driver: Notify,
    watchers: Notify,
    changes: AtomicU64,
}

impl Shared {
    pub(crate) fn new(settings: &ConsumerSettings) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(ConsumerState::new(settings)),
            driver: Notify::new(),
            watchers: Notify::new(),
            changes: AtomicU64::new(0),
        })
    }

    #[inline]
    pub(crate) fn with<T>(&self, change: impl FnOnce(&mut ConsumerState) -> T) -> T {
        let mut state = lock(&self.state);
        state.buffer.end_in_order_run();
        let result = change(&mut state);
        if let Some(due) = state.buffer.wakers.take_due() {
            drop(state);
            if let Some(receiver) = due.receiver {
                receiver.wake();
            }
            if due.driver {
                self.driver.notify_one();
            }
            if due.watchers {
                self.changes.fetch_add(1, Ordering::AcqRel);
                self.watchers.notify_waiters();
            }
        }
        result
    }

    /// Completes when there is something new for the driver to do.
    pub(crate) fn work_for_driver(&self) -> Notified<'_> {
        self.driver.notified()
    }

    /// Completes when a partition is revoked, paused or moved, or the consumer closes or ends.
    pub(crate) fn changed(&self) -> Notified<'_> {
        self.watchers.notified()
    }

    /// How many such [changes](Self::changed) there have been.
    #[inline]
    pub(crate) fn changes(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    /// Waits for such a [change](Self::changed) to make `check` return a value.
    pub(crate) async fn wait_for<T>(&self, check: impl Fn(&mut ConsumerState) -> Option<T>) -> T {
        loop {
            let changed = self.changed();
            if let Some(result) = self.with(&check) {
                return result;
            }
            changed.await;
        }
    }
}

/// The running totals of the driver and the runner, for metrics.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DriverCounts {
    pub(crate) fetches: u64,
    pub(crate) fetched_bytes: u64,
    pub(crate) commits: u64,
    pub(crate) failed_commits: u64,
    pub(crate) assignments: u64,
    pub(crate) restarts: u64,
    pub(crate) sent_to_retry_topics: u64,
    pub(crate) dead_letters: u64,
}

/// What a receiver gets when it asks for records.
pub(super) enum Take {
    Buffered(Taken),
    Event(Box<PartitionEvent>),
    Error(Error),
    End,
    /// Nothing yet. The waker has been kept.
    Nothing,
}

/// The parts that share the lock. Its methods are the steps that concern more than one of them.
pub(crate) struct ConsumerState {
    pub(crate) buffer: FetchBuffer,
    pub(crate) events: EventQueue,
    pub(crate) lifecycle: Lifecycle,
    pub(crate) group: GroupState,
    pub(crate) batch_sizer: BatchSizer,
    pub(crate) counts: DriverCounts,
}

impl ConsumerState {
    fn new(settings: &ConsumerSettings) -> Self {
        let mut buffer = FetchBuffer::new(settings.memory_max_bytes, settings.run_ahead);
        buffer.stop_offsets = settings.stop_offsets.clone();
        Self {
            buffer,
            events: EventQueue::default(),
            lifecycle: Lifecycle::default(),
            group: GroupState::default(),
            batch_sizer: BatchSizer::new(settings.batch_max_records, settings.max_poll_interval),
            counts: DriverCounts::default(),
        }
    }

    /// The next event if those are wanted, or else a stall, records from `take`, or the end.
    #[inline]
    pub(super) fn take(
        &mut self,
        wants_events: bool,
        take: impl FnOnce(&mut Self) -> Option<Taken>,
        waker: &Waker,
    ) -> Take {
        let held_up_revocation = self.events.holds_up_revocation();
        if let Some(event) = self.events.pop(wants_events) {
            return Take::Event(Box::new(event));
        }
        if held_up_revocation && !wants_events {
            self.buffer.wakers.wake_driver();
        }
        if let Some(error) = self.lifecycle.take_stall(self.buffer.counts().settlements) {
            return Take::Error(error);
        }
        take(self).map_or_else(|| self.end_or_wait(waker), Take::Buffered)
    }

    fn end_or_wait(&mut self, waker: &Waker) -> Take {
        match self.lifecycle.end() {
            Some(Err(error)) if error.is_fatal() => return Take::Error(error.clone()),
            Some(_) => return Take::End,
            None => {}
        }
        // In a shutdown, the receiver must first hear of the revocation, and be given the records
        // that would otherwise leave a hole below finished ones.
        let has_nothing_to_say = |partition: &AssignedPartition| match partition.ownership() {
            Ownership::Owned => !self.events.is_subscribed(),
            Ownership::Revoking => !partition.has_hole(),
            Ownership::Lost => true,
        };
        let partitions = self.buffer.partitions();
        if self.lifecycle.shutdown_by().is_some() && partitions.all().all(has_nothing_to_say) {
            self.receiver_left();
            return Take::End;
        }
        let is_delivered = |p: &AssignedPartition| p.position.has_stopped() && !p.has_records();
        if self.lifecycle.stops_at_end && partitions.active().all(is_delivered) {
            return Take::End;
        }
        self.buffer.park_receiver(waker);
        Take::Nothing
    }

    /// Tells the receiver of partitions that have just been added or taken up again.
    pub(crate) fn announce_assigned(&mut self, names: Vec<TopicPartition>) {
        let partitions = self.buffer.partitions();
        let found = names.iter().filter_map(|name| partitions.named(name));
        let assignments = found.map(AssignedPartition::assignment).collect();
        self.counts.assignments += 1;
        self.events
            .push(PartitionEvent::Assigned(names, assignments));
        self.buffer.wakers.wake_receiver();
    }

    /// Begins a revocation: these partitions deliver nothing new.
    pub(crate) fn revoke(&mut self, ids: &[PartitionId]) {
        let names = self.buffer.set_ownership(ids, Ownership::Revoking);
        self.events.begin_revocation(names);
    }

    /// The receiver has let go of the event of that revocation.
    pub(crate) fn revocation_heard(&mut self, number: u64) {
        if self.events.end_revocation(number) {
            self.buffer.wakers.wake_driver();
        }
    }

    /// Whether the revocation has nothing more to wait for from the application.
    pub(crate) fn is_drained(&self) -> bool {
        let has_receiver = !self.lifecycle.is_receiver_gone;
        let is_busy = |partition: &AssignedPartition| {
            partition.ownership() == Ownership::Revoking
                && (partition.is_in_use() || (partition.has_hole() && has_receiver))
        };
        let is_unheard = self.events.holds_up_revocation() && has_receiver;
        !is_unheard && !self.buffer.partitions().active().any(is_busy)
    }

    /// Whether a reader that shuts down has a receiver that is still finishing its work.
    pub(crate) fn is_receiver_finishing(&self) -> bool {
        let mut partitions = self.buffer.partitions().all();
        self.buffer.rules().reads_ahead() && partitions.any(AssignedPartition::is_in_use)
    }

    /// Gives up partitions. They still take acknowledgements that come late. If they `are_lost`,
    /// there was no revocation, and the receiver is told.
    pub(crate) fn release(&mut self, ids: &[PartitionId], are_lost: bool) {
        let names = self.buffer.set_ownership(ids, Ownership::Lost);
        self.events.end_revocation(self.events.revocations());
        if are_lost && !names.is_empty() {
            self.events.push(PartitionEvent::Lost(names));
        }
    }

    /// The application's commit metadata for a partition that the member holds.
    pub(crate) fn commit_metadata(&self, partition: &TopicPartition) -> Option<String> {
        let held = self.buffer.partitions().named(partition);
        held.filter(|it| it.ownership() != Ownership::Lost)?
            .user_text()
            .decode()
    }

    pub(crate) fn set_stall(&mut self, stall: Option<Stall>) {
        if stall.is_some() {
            self.buffer.wakers.wake_receiver();
        }
        self.lifecycle.stall = stall;
    }

    /// Has receiving end once the partitions held now have been delivered to their stop offsets.
    pub(crate) fn stop_at_end(&mut self) {
        self.lifecycle.stops_at_end = true;
        self.buffer.wakers.wake_receiver();
    }

    /// Begins the shutdown, or brings its deadline forward.
    pub(crate) fn shut_down(&mut self, deadline: Instant) {
        self.lifecycle.shut_down(deadline);
        self.buffer.close();
    }

    /// Nobody will receive again, so a revocation need not wait for that.
    pub(crate) fn receiver_left(&mut self) {
        self.lifecycle.is_receiver_gone = true;
        self.buffer.wakers.wake_driver();
    }

    /// Ends the consumer. Removing the partitions also breaks their cycle of references to it.
    pub(crate) fn finish(&mut self, result: Result<()>) {
        self.lifecycle.finish(result);
        let ids: Vec<_> = self.buffer.partitions().all().map(|p| p.id()).collect();
        ids.into_iter().for_each(|id| self.buffer.remove(id));
        self.group.commit_requests.clear();
        self.group.changes.queue.clear();
        self.events.pop(false);
        self.buffer.wakers.wake_all();
    }
}
