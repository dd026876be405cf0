//! One partition's records on their way from the broker to a commit.
//!
//! They pass from the `position` to the `queue`, are decoded into `current`, and stand in `acks`
//! until they are acknowledged. The offset to commit is the first one at any of these stages.
//!
//! A consumer may hold 100,000 partitions, of which few have records. So every part that an idle
//! partition has no use for is [`Sparse`].

use steady_kafka_client::TopicPartition;
use steady_kafka_protocol::LeaderEpoch;
use steady_kafka_protocol::record::RawBatch;
use tokio::time::Instant;

use super::acks::AckTracker;
use super::charges::Charges;
use super::committed::CommitState;
use super::queue::{BatchQueue, QueuedBatch};
use super::retries::Retries;
use super::state_hold::StateHold;
use super::user_metadata::UserText;
use super::{AssignmentId, Attempt, FetchPosition, PartitionId, Phase, RecordRun};
use crate::position::{OffsetAndEpoch, Position};
use crate::support::{Empty, Sparse};
use crate::window::MemoryUsage;

/// This consumer's right to a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ownership {
    Owned,
    /// Being revoked. Only records that would leave a hole below finished ones are delivered.
    Revoking,
    /// Gone, with work that was not committed. That work counts if the partition comes back.
    Lost,
}

/// What a partition needs of the fetcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FetchNeed {
    Nothing,
    /// The leader must say where the log begins and ends.
    Offsets,
    Records,
    /// Its queue is full. It needs no records yet, but must notice a truncation.
    RecordsLater,
}

/// The records that have been decoded and are not yet finished.
#[derive(Default)]
struct Decoded {
    /// What has not been delivered of the last decoded batch.
    current: Option<(RecordRun, LeaderEpoch)>,
    acks: AckTracker,
    charges: Charges,
}

impl Empty for Decoded {
    const EMPTY: &'static Self = &Self {
        current: None,
        acks: AckTracker::NONE,
        charges: Charges::NONE,
    };

    fn is_empty(&self) -> bool {
        self.current.is_none()
            && self.acks.first_unfinished().is_none()
            && self.charges.bytes() == 0
    }
}

pub(crate) struct AssignedPartition {
    assignment: AssignmentId,
    name: TopicPartition,
    pub(super) ownership: Ownership,
    pub(super) is_paused: bool,
    pub(crate) position: FetchPosition,
    pub(super) queue: Sparse<BatchQueue>,
    decoded: Sparse<Decoded>,
    pub(super) retries: Sparse<Retries>,
    pub(crate) committed: CommitState,
    pub(crate) state: Sparse<StateHold>,
}

impl AssignedPartition {
    pub(super) fn new(id: PartitionId, name: TopicPartition, is_paused: bool) -> Self {
        Self {
            assignment: AssignmentId {
                partition: id,
                generation: 0,
            },
            name,
            ownership: Ownership::Owned,
            is_paused,
            position: FetchPosition::default(),
            queue: Sparse::default(),
            decoded: Sparse::default(),
            retries: Sparse::default(),
            committed: CommitState::default(),
            state: Sparse::default(),
        }
    }

    #[inline]
    pub(crate) fn id(&self) -> PartitionId {
        self.assignment.partition
    }

    #[inline]
    pub(crate) fn assignment(&self) -> AssignmentId {
        self.assignment
    }

    pub(crate) fn name(&self) -> &TopicPartition {
        &self.name
    }

    pub(crate) fn ownership(&self) -> Ownership {
        self.ownership
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Whether it is left unread on purpose: it is paused, or its next record is not yet due.
    #[inline]
    pub(crate) fn is_held_back(&self) -> bool {
        self.is_paused || self.retries.is_deferred()
    }

    #[inline]
    pub(crate) fn acks(&self) -> &AckTracker {
        &self.decoded.acks
    }

    pub(crate) fn retries(&self) -> &Retries {
        &self.retries
    }

    #[inline]
    pub(super) fn current(&self) -> Option<&RecordRun> {
        self.decoded.current.as_ref().map(|(run, _)| run)
    }

    #[inline]
    pub(crate) fn memory(&self) -> MemoryUsage {
        MemoryUsage {
            queued: self.queue.bytes(),
            decoded: self.decoded.charges.bytes(),
        }
    }

    /// The offset below which every record is acknowledged.
    pub(crate) fn finished(&self) -> Option<OffsetAndEpoch> {
        self.decoded
            .acks
            .first_unfinished()
            .or_else(|| self.undelivered())
    }

    /// Whether every record below `offset` is acknowledged, in a log that is still being read.
    pub(crate) fn has_finished(&self, offset: i64) -> bool {
        matches!(self.position.phase(), Phase::Reading)
            && self.finished().is_some_and(|at| at.offset >= offset)
    }

    /// The first offset that has never been delivered.
    pub(crate) fn undelivered(&self) -> Option<OffsetAndEpoch> {
        let current = self
            .decoded
            .current
            .as_ref()
            .map(|(run, epoch)| OffsetAndEpoch {
                offset: run.from,
                epoch: *epoch,
            });
        let queued = self.queue.front().map(|batch| batch.from);
        current.or(queued).or(self.position.at())
    }

    /// Whether it holds records that are neither finished nor in the application's hands.
    #[inline]
    pub(crate) fn has_records(&self) -> bool {
        self.decoded.current.is_some()
            || self.queue.bytes() > 0
            || self.retries.first_returned().is_some()
    }

    /// Whether the application has deliveries of it to settle, or state for it to flush.
    pub(crate) fn is_in_use(&self) -> bool {
        self.decoded.acks.outstanding() > 0 || self.state.is_open()
    }

    /// Whether a record that was given back lies below one that is finished.
    pub(super) fn has_hole(&self) -> bool {
        (self.retries.first_returned()).is_some_and(|offset| self.decoded.acks.is_hole(offset))
    }

    /// Whether it has nothing to fetch, deliver, acknowledge or commit, until its log grows.
    pub(crate) fn is_idle(&self) -> bool {
        let position = &self.position;
        let is_read = position.is_caught_up() && !position.awaits_a_transaction();
        self.ownership == Ownership::Owned
            && matches!(position.phase(), Phase::Reading)
            && (position.has_stopped() || (is_read && position.is_end_current()))
            && !self.has_records()
            && self.decoded.acks.first_unfinished().is_none()
            && !self.is_due_for_commit()
            && !self.committed.may_be_overwritten()
    }

    #[inline]
    pub(crate) fn fetch_need(&self) -> FetchNeed {
        let is_reading = self.ownership == Ownership::Owned
            && !self.is_held_back()
            && !self.position.has_stopped();
        match self.position.phase() {
            // Even while paused or revoked, so that "the end" is the end of now, and is committed.
            Phase::Locating(_) if self.ownership != Ownership::Lost => FetchNeed::Offsets,
            Phase::OutOfRange if is_reading => FetchNeed::Offsets,
            Phase::Reading if is_reading && self.queue.is_full() => FetchNeed::RecordsLater,
            Phase::Reading if is_reading => FetchNeed::Records,
            _ => FetchNeed::Nothing,
        }
    }

    /// Moves the position past a fetched batch, and queues the batch unless it `is_hidden`.
    pub(crate) fn append(&mut self, raw: RawBatch, is_hidden: bool) {
        let Some(from) = self.position.at() else {
            return;
        };
        let follows_a_batch = self.position.follows_a_batch();
        if is_hidden && raw.base_offset() > from.offset {
            self.position.note_compaction(raw.base_offset());
        }
        self.position.advance(OffsetAndEpoch {
            offset: raw.last_offset().saturating_add(1),
            epoch: raw.leader_epoch(),
        });
        if !is_hidden {
            self.queue.push(QueuedBatch {
                raw,
                from,
                follows_a_batch,
            });
        }
    }

    /// Replaces the first queued batch with those of its decoded records that are still wanted.
    pub(super) fn accept_decoded(&mut self, records: RecordRun) {
        let Some(QueuedBatch { raw, from, .. }) = self.queue.pop() else {
            return;
        };
        let (end, wanted) = (records.end, records.starting_at(from.offset));
        if (wanted.as_ref().map_or(0, |run| run.span.len()) as i64)
            < end.saturating_sub(from.offset)
        {
            self.position.note_compaction(end);
        }
        if let Some(run) = wanted.and_then(|run| run.ending_before(self.position.limit())) {
            self.decoded.charges.add(&run);
            self.decoded.current = Some((run, raw.leader_epoch()));
        }
    }

    /// Up to `max` records of the decoded batch.
    #[inline]
    pub(super) fn take_new(&mut self, max: usize) -> Option<Attempt> {
        let Decoded { current, acks, .. } = self.decoded.allocated()?;
        let (rest, epoch) = current.as_mut().map(|(run, epoch)| (run, *epoch))?;
        let run = (rest.split_off_front(max)).or_else(|| Some(current.take()?.0))?;
        let offset = run.from;
        acks.deliver(OffsetAndEpoch { offset, epoch }, run.span.len());
        Some(Attempt { run, number: 1 })
    }

    /// Up to `max` records that were given back.
    pub(super) fn take_returned(&mut self, max: usize) -> Option<Attempt> {
        let (run, rest) = self.retries.pop(max)?;
        let number = self
            .decoded
            .acks
            .deliver_again(run.from, run.span.len(), rest);
        Some(Attempt { run, number })
    }

    /// Finishes the `count` records that were delivered together from `offset`.
    #[inline]
    pub(super) fn acknowledge(&mut self, offset: i64, count: usize) {
        if let Some(decoded) = self.decoded.allocated() {
            decoded.acks.acknowledge(offset);
            decoded.charges.finish(offset, count);
        }
        if let Some(retries) = self.retries.allocated() {
            retries.note_success(offset);
        }
    }

    /// Finishes those records of the delivery at `offset` that lie below `next`.
    pub(super) fn acknowledge_part(&mut self, offset: i64, next: i64) {
        self.decoded.acks.acknowledge_part(offset, next);
    }

    /// Takes records back as if they had never been delivered.
    pub(super) fn put_back(&mut self, run: RecordRun) {
        self.decoded.acks.put_back(run.from);
        self.retries.push(run);
    }

    /// Takes back what is unfinished of `run`. Returns how many records that is, and when they are due.
    pub(super) fn give_back(&mut self, run: RecordRun, now: Instant) -> Option<(usize, Instant)> {
        let (offset, count) = (run.from, run.span.len());
        let unfinished = self.decoded.acks.unfinished_in(offset);
        let Some(rest) = unfinished.and_then(|unfinished| run.starting_at(unfinished)) else {
            self.acknowledge(offset, count);
            return None;
        };
        let (failures, returned) = (
            self.decoded.acks.give_back(offset, rest.from),
            rest.span.len(),
        );
        self.decoded.charges.finish(offset, count - returned);
        self.retries.push(rest);
        Some((returned, self.retries.back_off(failures, now)))
    }

    /// Takes back the record at `offset`, if it was the last to be delivered, and frees the memory
    /// of all that follow it. They are fetched again from `until` on.
    pub(super) fn defer(&mut self, offset: i64, until: Instant) -> Option<()> {
        let at = self.decoded.acks.undeliver(offset)?;
        self.drop_undelivered();
        self.decoded.charges.cut(offset, 1);
        self.position.rewind(at, false);
        self.retries.defer(until);
        Some(())
    }

    /// Drops queued batches from the back, as [`BatchQueue::trim`] does, to fetch them again.
    pub(super) fn trim_queue(&mut self, wanted: usize, keep: usize) {
        if let Some(first) = self.queue.update(|queue| queue.trim(wanted, keep)) {
            self.position.rewind(first.from, first.follows_a_batch);
        }
    }

    /// Drops every record that has never been delivered, and what is being fetched.
    pub(crate) fn drop_undelivered(&mut self) {
        self.trim_queue(usize::MAX, 0);
        self.queue = Sparse::default();
        if let Some(from) = self.undelivered()
            && let Some((rest, _)) = self.decoded.allocated().and_then(|it| it.current.take())
        {
            self.decoded.charges.cut(rest.from, rest.span.len());
            self.position.rewind(from, false);
        }
        self.position.cancel_requests();
    }

    pub(super) fn set_ownership(&mut self, ownership: Ownership) {
        self.ownership = ownership;
        if ownership != Ownership::Owned {
            self.drop_undelivered();
        }
        if ownership == Ownership::Lost {
            self.decoded.update(|it| it.charges = Charges::NONE);
            let finished = self.finished();
            if let Some(flushed) = self.state.lose(finished) {
                self.rewind(flushed);
            }
        }
    }

    /// Starts again at `position`. Records that were delivered before no longer count.
    pub(crate) fn seek(&mut self, position: Position) {
        self.forget_records(self.finished_offset());
        self.position.seek(position, self.committed.is_tracked());
    }

    /// Delivers everything from `offset` again. Records that were delivered before no longer count.
    pub(crate) fn rewind(&mut self, offset: OffsetAndEpoch) {
        self.forget_records(offset.offset);
        self.position.rewind(offset, false);
    }

    fn forget_records(&mut self, from: i64) {
        self.committed.user.update(|user| user.forget_after(from));
        self.assignment.generation = self.assignment.generation.wrapping_add(1);
        (self.queue, self.decoded, self.retries) = Default::default();
    }

    /// Frees the parts that hold no records.
    pub(super) fn shrink(&mut self) {
        self.queue.shrink();
        self.decoded.shrink();
        self.retries.shrink();
    }

    fn finished_offset(&self) -> i64 {
        self.finished().map_or(i64::MIN, |at| at.offset)
    }

    /// The application's text for the records that are finished.
    pub(crate) fn user_text(&self) -> &UserText {
        self.committed.user.at(self.finished_offset())
    }

    /// Sets the application's text from an offset on, or with `None` from the present one.
    pub(crate) fn set_user_text(&mut self, from: Option<i64>, text: UserText) {
        let finished = self.finished_offset();
        self.committed.user.set(from, text, finished);
        // A flush that is under way will let some offset up to `finished` be committed.
        if !self.state.is_flushing() {
            let committable = self.state.limit(OffsetAndEpoch::at(finished));
            self.committed.user.prune(committable.offset, finished);
        }
    }

    /// The offset to commit, if any may be. A deleted topic has none, once both the metadata and
    /// the coordinator say so.
    pub(crate) fn committable(&self) -> Option<OffsetAndEpoch> {
        let topic = self.position.topic;
        let is_gone = topic.is_obsolete || (topic.is_missing && self.committed.is_topic_unknown());
        let flushed = self.finished().map(|it| self.state.limit(it));
        flushed.filter(|it| it.offset >= 0 && self.committed.is_tracked() && !is_gone)
    }

    /// Whether the partition has moved since its last commit.
    pub(crate) fn has_uncommitted(&self) -> bool {
        (self.committable()).is_some_and(|it| Some(it.offset) != self.committed.offset())
    }

    /// Whether the group may have, or be about to get, another offset than the partition's.
    pub(crate) fn owes_commit(&self) -> bool {
        (self.committable()).is_some_and(|it| self.committed.may_differ_from(it.offset))
    }

    /// Whether the next commit should hold this partition.
    pub(crate) fn is_due_for_commit(&self) -> bool {
        let renews = self.committed.needs_renewal() && !self.position.topic.is_missing;
        self.ownership != Ownership::Lost
            && (self.owes_commit() || (renews && self.committable().is_some()))
    }

    /// Whether the partition's start is known, and waits to be committed.
    pub(crate) fn has_fresh_start(&self) -> bool {
        self.committed.awaits_start() && self.is_due_for_commit()
    }

    /// Whether a seek has yet to find its offset, which must then replace the committed one.
    pub(crate) fn is_seeking(&self) -> bool {
        let is_locating = matches!(self.position.phase(), Phase::Locating(_));
        is_locating && self.committed.offset().is_some() && self.ownership != Ownership::Lost
    }
}
