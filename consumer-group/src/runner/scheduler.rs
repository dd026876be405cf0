//! Which records run, which wait and which go back. Every step costs O(log n) for each record moved.
//!
//! - Records of one lane run one at a time, in the order in which they came.
//! - No more run at once than the concurrency allows, and the oldest goes first.
//! - A record leaves only by being finished or given back, and the records of its lane and
//!   partition that wait behind it go back with it.
//! - A partition that drains runs what lies below its highest record that is finished or running,
//!   and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

/// For how long a partition that drains still retries. The whole group may be waiting for it, so a
/// record that goes on failing is left as a hole.
pub(super) const DRAIN_RETRIES: Duration = Duration::from_secs(5);

/// What a runner may do with the records that it holds of one assignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DispatchMode {
    /// Handle them all.
    Flow,
    /// Handle those that would leave a hole below finished ones.
    Drain,
    /// Begin none: their partition is paused or lost, and may come back.
    Stop,
    /// Begin none, ever: their partition has been moved or forgotten.
    Void,
}

/// Names a record while it is held. Later records have higher ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id(u64);

/// Where a record belongs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place<P> {
    /// A partition between two seeks or losses.
    pub(super) partition: P,
    pub(super) offset: i64,
    /// A lane outlasts those, so a record that comes again waits for a handler from before.
    pub(super) lane: Option<u64>,
}

struct Entry<P, T> {
    item: T,
    place: Place<P>,
    attempts: u32,
    rests_until: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
enum Mode {
    #[default]
    Flowing,
    Draining {
        retries_until: Instant,
        /// The lowest offset that was given up. Whatever is above it will be repeated anyway.
        hole: i64,
    },
    Stopped,
}

#[derive(Default)]
struct Partition {
    mode: Mode,
    waiting: BTreeMap<i64, Id>,
    running: BTreeSet<i64>,
    highest_finished: Option<i64>,
}

impl Partition {
    /// A waiting record that is not to run.
    fn surplus(&self) -> Option<Id> {
        let (&offset, &id) = self.waiting.last_key_value()?;
        let highest = self.highest_finished.max(self.running.last().copied());
        match self.mode {
            Mode::Flowing => None,
            Mode::Draining { hole, .. } if offset < hole && Some(offset) < highest => None,
            Mode::Draining { .. } | Mode::Stopped => Some(id),
        }
    }

    fn start_draining(&mut self, now: Instant) {
        if let Mode::Flowing = self.mode {
            self.mode = Mode::Draining {
                retries_until: now + DRAIN_RETRIES,
                hole: i64::MAX,
            };
        }
    }

    /// Gives up a record, if the partition drains and cannot wait until `retry_at`.
    fn judge_retry(&mut self, offset: i64, retry_at: Option<Instant>) {
        if let Mode::Draining {
            retries_until,
            hole,
        } = &mut self.mode
            && retry_at.is_none_or(|at| at > *retries_until)
        {
            *hole = offset.min(*hole);
        }
    }
}

pub(super) struct Scheduler<P, T> {
    concurrency: usize,
    running: usize,
    next: Id,
    entries: BTreeMap<Id, Entry<P, T>>,
    partitions: BTreeMap<P, Partition>,
    lanes: BTreeSet<(u64, Id)>,
    /// First in their lanes, and waiting only for a handler to be free.
    ready: BTreeSet<Id>,
    resting: BTreeSet<(Instant, Id)>,
    given_back: Vec<T>,
}

impl<P: Copy + Ord, T> Scheduler<P, T> {
    pub(super) fn new(concurrency: usize) -> Self {
        Self {
            concurrency,
            running: 0,
            next: Id::default(),
            entries: BTreeMap::new(),
            partitions: BTreeMap::new(),
            lanes: BTreeSet::new(),
            ready: BTreeSet::new(),
            resting: BTreeSet::new(),
            given_back: Vec::new(),
        }
    }

    /// How many records it holds.
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn running(&self) -> usize {
        self.running
    }

    pub(super) fn get(&self, id: Id) -> Option<&T> {
        self.entries.get(&id).map(|entry| &entry.item)
    }

    /// Takes a record, which shows that its partition flows.
    pub(super) fn admit(&mut self, place: Place<P>, item: T) {
        let id = self.next;
        self.next.0 += 1;
        let partition = self.partitions.entry(place.partition).or_default();
        partition.mode = Mode::Flowing;
        partition.waiting.insert(place.offset, id);
        if place.lane.is_none_or(|lane| self.first_in(lane).is_none()) {
            self.ready.insert(id);
        }
        self.lanes.extend(place.lane.map(|lane| (lane, id)));
        let entry = Entry {
            item,
            place,
            attempts: 0,
            rests_until: None,
        };
        self.entries.insert(id, entry);
    }

    /// A record to run now, and the number of this attempt.
    pub(super) fn poll_start(&mut self) -> Option<(Id, &T, u32)> {
        if self.running == self.concurrency {
            return None;
        }
        let id = self.ready.pop_first()?;
        let entry = self.entries.get_mut(&id)?;
        let partition = self.partitions.get_mut(&entry.place.partition)?;
        partition.waiting.remove(&entry.place.offset);
        partition.running.insert(entry.place.offset);
        self.running += 1;
        entry.attempts = entry.attempts.saturating_add(1);
        Some((id, &entry.item, entry.attempts))
    }

    /// A record to give back.
    pub(super) fn poll_given_back(&mut self) -> Option<T> {
        self.given_back.pop()
    }

    /// When the next back-off ends.
    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.resting.first().map(|&(at, _)| at)
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        while let Some(&(at, id)) = self.resting.first().filter(|(at, _)| *at <= now) {
            self.resting.remove(&(at, id));
            self.ready.insert(id);
            self.entries
                .entry(id)
                .and_modify(|entry| entry.rests_until = None);
        }
    }

    /// Lets go of a running record, to be acknowledged.
    pub(super) fn handle_finish(&mut self, id: Id) -> Option<T> {
        let (place, partition) = self.end_attempt(id)?;
        partition.highest_finished = partition.highest_finished.max(Some(place.offset));
        self.remove(id)
    }

    /// A running record has failed. Without a time for its retry, its partition drains.
    pub(super) fn handle_failure(&mut self, id: Id, retry_at: Option<Instant>, now: Instant) {
        let Some((place, partition)) = self.end_attempt(id) else {
            return;
        };
        partition.waiting.insert(place.offset, id);
        if retry_at.is_none() {
            partition.start_draining(now);
        }
        partition.judge_retry(place.offset, retry_at);
        self.resting.extend(retry_at.map(|at| (at, id)));
        self.entries
            .entry(id)
            .and_modify(|entry| entry.rests_until = retry_at);
        self.shed(place.partition);
    }

    /// Asks what each partition may do now.
    pub(super) fn handle_change(
        &mut self,
        mut mode_of: impl FnMut(P) -> DispatchMode,
        now: Instant,
    ) {
        for name in self.partitions.keys().copied().collect::<Vec<_>>() {
            let Some(partition) = self.partitions.get_mut(&name) else {
                continue;
            };
            let mode = mode_of(name);
            // One that may come back must remember how far its handlers have got.
            let is_over = mode == DispatchMode::Void && partition.running.is_empty();
            match (mode, partition.mode) {
                (DispatchMode::Flow, _) => partition.mode = Mode::Flowing,
                (DispatchMode::Stop | DispatchMode::Void, _) => partition.mode = Mode::Stopped,
                (DispatchMode::Drain, Mode::Flowing) => {
                    partition.start_draining(now);
                    let waiting = partition.waiting.values();
                    let rests: Vec<_> = waiting
                        .filter_map(|id| self.entries.get(id))
                        .filter_map(|entry| Some((entry.place.offset, entry.rests_until?)))
                        .collect();
                    for (offset, until) in rests {
                        partition.judge_retry(offset, Some(until));
                    }
                }
                (DispatchMode::Drain, _) => {}
            }
            self.shed(name);
            if is_over {
                self.partitions.remove(&name);
            }
        }
    }

    fn end_attempt(&mut self, id: Id) -> Option<(Place<P>, &mut Partition)> {
        let place = self.entries.get(&id)?.place;
        let partition = self.partitions.get_mut(&place.partition)?;
        self.running -= usize::from(partition.running.remove(&place.offset));
        Some((place, partition))
    }

    /// Gives back the records of a partition that are not to run.
    fn shed(&mut self, name: P) {
        while let Some(partition) = self.partitions.get_mut(&name)
            && let Some(id) = partition.surplus()
        {
            partition.waiting.pop_last();
            let item = self.remove(id);
            self.given_back.extend(item);
        }
    }

    fn remove(&mut self, id: Id) -> Option<T> {
        let entry = self.entries.remove(&id)?;
        self.ready.remove(&id);
        if let Some(at) = entry.rests_until {
            self.resting.remove(&(at, id));
        }
        if let Some(lane) = entry.place.lane {
            self.lanes.remove(&(lane, id));
            let successor = self.first_in(lane).filter(|&first| first > id);
            self.ready.extend(successor);
        }
        Some(entry.item)
    }

    fn first_in(&self, lane: u64) -> Option<Id> {
        let &(found, id) = self.lanes.range((lane, Id::default())..).next()?;
        (found == lane).then_some(id)
    }
}
