//! Which records run, which wait and which go back. Every step costs at most O(log n) for each record moved.
//!
//! - Records of one lane run in the order in which they came: in one call, or one call after another.
//! - The oldest record goes first, and a call has no more records than any of them allows.
//! - A record leaves only by being finished or given back, and the records of its lane and
//!   partition that wait behind it go back with it.

mod entries;
mod lanes;
mod next_batch;
mod partition;
mod partitions;
mod sorted;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::hash::Hash;

use smallvec::SmallVec;
use tokio::time::Instant;

use self::entries::Entries;
pub(super) use self::entries::Id;
use self::lanes::Lanes;
use self::next_batch::NextBatch;
pub(super) use self::partition::DRAIN_RETRIES;
use self::partition::Partition;
use self::partitions::Partitions;
use self::sorted::Sorted;

/// What a runner may do with the records that it holds of one assignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DispatchMode {
    /// Handle them all.
    Flow,
    /// Handle those that would leave a hole below finished ones, and the batch that has been begun.
    Drain,
    /// Begin none: their partition is paused or lost, and may come back.
    Stop,
    /// Begin none, ever: their partition has been moved or forgotten.
    Void,
}

/// The records of one call of the handler.
pub(super) type Ids = SmallVec<[Id; 1]>;

/// Where a record belongs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place<P> {
    /// A partition between two seeks or losses.
    pub(super) partition: P,
    pub(super) offset: i64,
    /// A lane outlasts those, so a record that comes again waits for a handler from before.
    pub(super) lane: Option<u64>,
}

/// What a record's failures mean for its next call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct History {
    /// The attempts that it has spent.
    pub(super) failures: u32,
    /// The most records that a call with this one may have.
    pub(super) batch_max: usize,
    pub(super) rests_until: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Waiting,
    Gathered,
    Running,
}

struct Entry<P, T> {
    item: T,
    place: Place<P>,
    stage: Stage,
    history: History,
    /// Until when it may wait for its batch to fill.
    lingers_until: Option<Instant>,
}

pub(super) struct Scheduler<P, T> {
    /// The history of a record that has not failed.
    fresh: History,
    entries: Entries<Entry<P, T>>,
    partitions: Partitions<P>,
    lanes: Lanes,
    /// Not resting, and first in their lanes or next after a record that is gathered.
    ready: Sorted<Id>,
    resting: BTreeSet<(Instant, Id)>,
    /// Passed over until they are recalled.
    set_aside: BTreeSet<Id>,
    next_batch: NextBatch,
    given_back: Vec<T>,
}

impl<P: Copy + Ord + Hash, T> Scheduler<P, T> {
    pub(super) fn new(batch_max: usize) -> Self {
        Self {
            fresh: History {
                failures: 0,
                batch_max,
                rests_until: None,
            },
            entries: Entries::new(),
            partitions: Partitions::new(),
            lanes: Lanes::default(),
            ready: Sorted::default(),
            resting: BTreeSet::new(),
            set_aside: BTreeSet::new(),
            next_batch: NextBatch::default(),
            given_back: Vec::new(),
        }
    }

    /// How many records it holds.
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn get(&self, id: Id) -> Option<(&T, History)> {
        (self.entries.get(&id)).map(|entry| (&entry.item, entry.history))
    }

    /// Takes a record, which shows that its partition flows.
    #[inline(always)]
    pub(super) fn admit(&mut self, place: Place<P>, item: T, lingers_until: Option<Instant>) {
        let partition = self.partitions.get_or_insert(place.partition);
        partition.flow();
        let history = (partition.given_back.remove(&place.offset)).unwrap_or(self.fresh);
        let entry = Entry {
            item,
            place,
            stage: Stage::Waiting,
            history,
            lingers_until,
        };
        let id = self.entries.insert(entry);
        partition.waiting.insert(place.offset, id);
        self.resting.extend(history.rests_until.map(|at| (at, id)));
        self.lanes.push(place.lane, id);
        self.reconsider(id);
    }

    /// Whether the next call has all the records that it can have.
    #[inline(always)]
    pub(super) fn is_call_full(&mut self) -> bool {
        // A record that is handled alone is not begun before its call is, and so need not drain.
        if self.fresh.batch_max > 1 {
            self.gather();
        }
        self.next_batch.is_full() || !self.ready.is_empty()
    }

    /// Whether a call is due. If there `may_be_more` records, one that has room lingers first.
    #[inline(always)]
    pub(super) fn has_call(&mut self, may_be_more: bool) -> bool {
        self.is_call_full()
            || !(self.next_batch.is_empty()
                || (may_be_more && self.next_batch.lingers_until().is_some()))
    }

    /// How many records the call that is due has.
    pub(super) fn next_call_len(&self) -> usize {
        self.next_batch.len().max(1)
    }

    /// Sets `ids` to the records of the next call. Each runs until it is finished, retried or abandoned.
    #[inline(always)]
    pub(super) fn start_call(&mut self, ids: &mut Ids) {
        ids.clear();
        if self.fresh.batch_max > 1 {
            self.gather();
            *ids = self.next_batch.take();
        } else if let Some((id, ())) = self.ready.pop_first() {
            ids.push(id);
        }
        for id in ids.iter() {
            if let Some(entry) = self.entries.get_mut(id)
                && let Some(partition) = self.partitions.get_mut(entry.place.partition)
            {
                (entry.stage, entry.lingers_until) = (Stage::Running, None);
                partition.waiting.remove(entry.place.offset);
                partition.running.insert(entry.place.offset, ());
                if self.fresh.batch_max > 1
                    && let Some(next) = self.lanes.after(*id)
                {
                    self.ready.remove(next);
                }
            }
        }
    }

    /// A record to give back.
    pub(super) fn poll_given_back(&mut self) -> Option<T> {
        self.given_back.pop()
    }

    /// When the next back-off ends, or the next batch has lingered for long enough.
    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let rest_ends = self.resting.first().map(|&(at, _)| at);
        rest_ends
            .into_iter()
            .chain(self.next_batch.lingers_until())
            .min()
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        if self.next_batch.lingers_until() <= Some(now) {
            self.next_batch.stop_lingering();
        }
        while let Some(&(at, id)) = self.resting.first().filter(|(at, _)| *at <= now) {
            self.resting.remove(&(at, id));
            if let Some(entry) = self.entries.get_mut(&id) {
                entry.history.rests_until = None;
            }
            self.reconsider(id);
        }
    }

    /// Lets go of a running record, to be acknowledged.
    #[inline(always)]
    pub(super) fn finish(&mut self, id: Id) -> Option<T> {
        let place = self.detach(id)?;
        if let Some(partition) = self.partitions.get_mut(place.partition) {
            partition.running.remove(place.offset);
            partition.note_finished(place.offset);
        }
        Some(self.entries.remove(&id)?.item)
    }

    /// Has a running record run again, as `history` says.
    pub(super) fn retry(&mut self, id: Id, history: History, now: Instant) {
        if let Some((place, partition)) = self.stop_running(id, history) {
            partition.judge_retry(place.offset, history.rests_until.or(Some(now)));
            self.resting.extend(history.rests_until.map(|at| (at, id)));
            self.reconsider(id);
            self.shed(place.partition);
        }
    }

    /// Has a running record's retry wait until it is [recalled](Self::recall).
    pub(super) fn set_aside(&mut self, id: Id) {
        self.set_aside.insert(id);
    }

    pub(super) fn has_set_aside(&self) -> bool {
        !self.set_aside.is_empty()
    }

    #[inline(always)]
    pub(super) fn recall(&mut self) {
        while self.has_set_aside()
            && let Some(id) = self.set_aside.pop_first()
        {
            self.reconsider(id);
        }
    }

    /// Gives back a running record that cannot be finished here. Its partition drains up to it.
    pub(super) fn abandon(&mut self, id: Id, now: Instant) {
        if let Some((_, history)) = self.get(id)
            && let Some((place, partition)) = self.stop_running(id, history)
        {
            partition.drain(None, now);
            partition.judge_retry(place.offset, None);
            self.shed(place.partition);
        }
    }

    /// A running record's handler has stopped for a revocation. If that is another partition's, the
    /// record runs again.
    pub(super) fn interrupt(&mut self, id: Id, now: Instant) {
        if let Some(entry) = self.entries.get(&id) {
            match (self.partitions.get_mut(entry.place.partition)).is_some_and(|it| it.is_flowing())
            {
                true => self.retry(id, entry.history, now),
                false => self.abandon(id, now),
            }
        }
    }

    /// No call will start before `until`. Partitions that drain and cannot wait give up their records.
    pub(super) fn postpone(&mut self, until: Instant) {
        for name in self.partitions.names() {
            if let Some(partition) = self.partitions.get_mut(name) {
                partition.judge_retry(i64::MIN, Some(until));
            }
            self.shed(name);
        }
    }

    /// The next call starts at `start`. Partitions that drain and cannot wait leave its batch, but
    /// still fill their holes.
    pub(super) fn delay_batch(&mut self, start: Instant) {
        if self.next_batch.is_empty() {
            return;
        }
        for name in self.partitions.names() {
            if (self.partitions.get_mut(name)).is_some_and(|it| it.judge_batch(start)) {
                self.shed(name);
            }
        }
    }

    /// Asks what each partition may do now.
    pub(super) fn handle_change(
        &mut self,
        mut mode_of: impl FnMut(P) -> DispatchMode,
        now: Instant,
    ) {
        for name in self.partitions.names() {
            let Some(partition) = self.partitions.get_mut(name) else {
                continue;
            };
            let mode = mode_of(name);
            // One that may come back must remember how far its handlers have got.
            let is_over = mode == DispatchMode::Void && partition.running.is_empty();
            match mode {
                DispatchMode::Flow => partition.flow(),
                DispatchMode::Stop | DispatchMode::Void => partition.stop(),
                DispatchMode::Drain if partition.is_flowing() => self.begin_draining(name, now),
                DispatchMode::Drain => {}
            }
            self.shed(name);
            if is_over {
                self.partitions.remove(name);
            }
        }
    }

    fn begin_draining(&mut self, name: P, now: Instant) {
        let Some(partition) = self.partitions.get_mut(name) else {
            return;
        };
        let (mut gathered, mut rests) = (None, Vec::new());
        for (offset, id) in partition.waiting.iter() {
            if let Some(entry) = self.entries.get_mut(&id) {
                entry.lingers_until = None;
                rests.extend(entry.history.rests_until.map(|until| (offset, until)));
                if entry.stage == Stage::Gathered {
                    gathered = Some(offset);
                    self.next_batch.stop_lingering();
                }
            }
        }
        partition.drain(gathered, now);
        for (offset, until) in rests {
            partition.judge_retry(offset, Some(until));
        }
    }

    /// Moves ready records into the next batch, for as long as they fit.
    fn gather(&mut self) {
        while let Some((id, ())) = self.ready.first()
            && let Some(entry) = self.entries.get_mut(&id)
            && (self.next_batch).try_add(id, entry.history.batch_max, entry.lingers_until)
        {
            self.ready.pop_first();
            entry.stage = Stage::Gathered;
            if !self.next_batch.is_full()
                && let Some(next) = self.lanes.after(id)
            {
                self.reconsider(next);
            }
        }
    }

    /// Works out again whether a record is ready.
    #[inline(always)]
    fn reconsider(&mut self, id: Id) {
        let is_ready = self.entries.get(&id).is_some_and(|entry| {
            let before = (self.lanes.before(id)).and_then(|before| self.entries.get(&before));
            entry.stage == Stage::Waiting
                && entry.history.rests_until.is_none()
                && !self.set_aside.contains(&id)
                && before.is_none_or(|before| before.stage == Stage::Gathered)
        });
        match is_ready {
            true => self.ready.insert(id, ()),
            false => drop(self.ready.remove(id)),
        }
    }

    fn stop_running(&mut self, id: Id, history: History) -> Option<(Place<P>, &mut Partition)> {
        let entry = self.entries.get_mut(&id)?;
        (entry.stage, entry.history) = (Stage::Waiting, history);
        let partition = self.partitions.get_mut(entry.place.partition)?;
        partition.running.remove(entry.place.offset);
        partition.waiting.insert(entry.place.offset, id);
        Some((entry.place, partition))
    }

    /// Gives back the records of a partition that are not to run.
    fn shed(&mut self, name: P) {
        while let Some(id) = (self.partitions.get_mut(name)).and_then(Partition::pop_surplus)
            && let Some(entry) = self.detach(id).and_then(|_| self.entries.remove(&id))
        {
            if entry.history != self.fresh
                && let Some(partition) = self.partitions.get_mut(name)
            {
                (partition.given_back).insert(entry.place.offset, entry.history);
            }
            self.given_back.push(entry.item);
        }
    }

    /// Takes a record out of its lane and of whatever it waits in. Its entry must be removed next.
    #[inline(always)]
    fn detach(&mut self, id: Id) -> Option<Place<P>> {
        let entry = self.entries.get(&id)?;
        let place = entry.place;
        match (entry.stage, entry.history.rests_until) {
            (Stage::Waiting, Some(at)) => drop(self.resting.remove(&(at, id))),
            (Stage::Waiting, None) => drop((self.ready.remove(id), self.set_aside.remove(&id))),
            (Stage::Gathered, _) => self.next_batch.remove(id),
            (Stage::Running, _) => {}
        }
        if let Some(next) = self.lanes.remove(place.lane, id) {
            self.reconsider(next);
        }
        Some(place)
    }
}
