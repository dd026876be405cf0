//! The accumulator's topics and their partitions, which callers find without taking a lock.
//!
//! Both only ever grow, so a link that is written once is all that a reader needs to follow.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::lookup::TopicLookup;
use super::partition::PartitionBuffer;
use crate::cluster::Topic;
use crate::producer::PartitionKey;
use crate::producer::backlog::Backlog;
use crate::producer::buffer_pool::{Account, BufferPool};
use crate::producer::partitioner::fnv1a;
use crate::producer::window::MemoryBudget;
use crate::task::lock;

/// A tree of topics, in which the bits of a name's hash choose the way.
#[derive(Default)]
pub(super) struct TopicIndex(OnceLock<Box<(Arc<TopicBuffer>, [TopicIndex; 2])>>);

impl TopicIndex {
    /// The topic, or else the empty place where it belongs.
    #[inline]
    pub(super) fn find(&self, name: &str) -> Result<&TopicBuffer, &Self> {
        let (mut node, mut hash) = (self, None);
        loop {
            let (topic, below) = &**node.0.get().ok_or(node)?;
            if *topic.name == *name {
                return Ok(topic);
            }
            let bits = hash.get_or_insert_with(|| fnv1a(name.as_bytes()));
            *bits = bits.rotate_left(1);
            node = &below[*bits as usize & 1];
        }
    }

    /// Fills a place that [`find`](Self::find) has given. Only one thread may do so at a time.
    pub(super) fn fill(&self, topic: Arc<TopicBuffer>) -> &TopicBuffer {
        &(self.0)
            .get_or_init(|| Box::new((topic, Default::default())))
            .0
    }
}

/// One partition, with a lock of its own. It shares no cache line with its neighbours.
#[repr(align(64))]
pub(super) struct PartitionSlot {
    pub(super) buffer: Mutex<PartitionBuffer>,
    pub(super) account: Account,
    /// Callers wait for memory for this partition in turn.
    pub(super) turnstile: tokio::sync::Mutex<()>,
}

/// The partitions that a topic gained at one time, and those that it gained later.
#[derive(Default)]
struct Partitions(OnceLock<Box<(Vec<PartitionSlot>, Partitions)>>);

/// The counts that callers read are those of the lookup as of its last change, and every partition
/// below them exists.
pub(super) struct TopicBuffer {
    name: Arc<str>,
    number: usize,
    partitions: Partitions,
    /// [`TopicLookup::shortcut`], for records without and with a key.
    shortcuts: [AtomicU32; 2],
    /// The partition for records without a key.
    sticky: AtomicU32,
    /// Where round robin goes on. It changes only under the lock of `snapshot`.
    turn: AtomicU32,
    /// The last metadata that listed partitions.
    snapshot: Mutex<Option<Arc<Topic>>>,
    lookup: Mutex<TopicLookup>,
    /// Pays for the parked records.
    account: Account,
}

impl TopicBuffer {
    pub(super) fn new(
        name: &str,
        number: usize,
        lookup: TopicLookup,
        account: Account,
        seed: u64,
    ) -> Self {
        Self {
            name: name.into(),
            number,
            partitions: Partitions::default(),
            shortcuts: Default::default(),
            sticky: AtomicU32::new((seed as u16).into()),
            turn: AtomicU32::new(0),
            snapshot: Mutex::default(),
            lookup: Mutex::new(lookup),
            account,
        }
    }

    pub(super) fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub(super) fn number(&self) -> usize {
        self.number
    }

    #[inline]
    pub(super) fn key(&self, partition: i32) -> PartitionKey {
        let topic = self.number;
        PartitionKey { topic, partition }
    }

    pub(super) fn account(&self) -> &Account {
        &self.account
    }

    #[inline]
    pub(super) fn shortcut(&self, is_keyed: bool) -> u32 {
        self.shortcuts[usize::from(is_keyed)].load(Ordering::Acquire)
    }

    pub(super) fn with_lookup<T>(&self, change: impl FnOnce(&mut TopicLookup) -> T) -> T {
        let mut lookup = lock(&self.lookup);
        let result = change(&mut lookup);
        for (is_keyed, shortcut) in [false, true].into_iter().zip(&self.shortcuts) {
            shortcut.store(lookup.shortcut(is_keyed), Ordering::Release);
        }
        result
    }

    #[inline]
    pub(super) fn partition(&self, index: i32) -> Option<&PartitionSlot> {
        let (mut part, mut index) = (&self.partitions, usize::try_from(index).ok()?);
        loop {
            let (slots, later) = &**part.0.get()?;
            match slots.get(index) {
                Some(slot) => return Some(slot),
                None => (part, index) = (later, index - slots.len()),
            }
        }
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = &PartitionSlot> {
        (0..).map_while(|index| self.partition(index))
    }

    /// Takes metadata that lists partitions. Only the driver calls this.
    pub(super) fn adopt(&self, topic: &Arc<Topic>, pool: &Arc<BufferPool>, backlog: &Arc<Backlog>) {
        let (mut last, mut lacking) = (&self.partitions, topic.partitions.len());
        while let Some((slots, later)) = last.0.get().map(|part| &**part) {
            (last, lacking) = (later, lacking.saturating_sub(slots.len()));
        }
        let new_slot = |account: Account| PartitionSlot {
            buffer: Mutex::new(PartitionBuffer::new(account.clone(), backlog.clone())),
            account,
            turnstile: Default::default(),
        };
        if lacking > 0 {
            let slots = (0..lacking).map(|_| new_slot(pool.open_account()));
            (last.0).get_or_init(|| Box::new((slots.collect(), Partitions::default())));
        }
        if lock(&self.snapshot).replace(topic.clone()).as_ref() != Some(topic) {
            self.move_sticky(self.sticky(), None);
        }
        self.with_lookup(|lookup| lookup.set_partitions(topic.partitions.len() as u32));
    }

    #[inline]
    pub(super) fn sticky(&self) -> i32 {
        self.sticky.load(Ordering::Relaxed) as i32
    }

    /// The partition after the last one that this gave, of those that have a leader and are not
    /// stopped if there are any.
    pub(super) fn next_in_turn(&self) -> i32 {
        let snapshot = lock(&self.snapshot);
        let partitions = snapshot.as_ref().map_or(&[][..], |topic| &topic.partitions);
        let (count, turn) = (partitions.len() as u32, self.turn.load(Ordering::Relaxed));
        let is_usable = |index: &u32| {
            let slot = partitions[*index as usize]
                .leader
                .and(self.partition(*index as i32));
            slot.is_some_and(|slot| lock(&slot.buffer).stopped().is_none())
        };
        let usable = (0..count).map(|step| (turn + step) % count).find(is_usable);
        let index = usable.unwrap_or(turn % count.max(1));
        self.turn.store(index + 1, Ordering::Relaxed);
        index as i32
    }

    /// If records without a key go to `from`, sends them to the next partition that has a leader and
    /// is not stopped, or with a `budget` to the one of those that holds the least of it.
    pub(super) fn move_sticky(&self, from: i32, budget: Option<&MemoryBudget>) {
        if self.sticky() != from {
            return;
        }
        let snapshot = lock(&self.snapshot);
        let Some(partitions) = snapshot.as_ref().map(|topic| &topic.partitions) else {
            return;
        };
        let count = partitions.len() as i32;
        let (mut next, mut least) = ((from + 1) % count, usize::MAX);
        for index in (1..=count).map(|step| (from + step) % count) {
            // Only a partition that would be the best so far is locked.
            if let Some(slot) = partitions[index as usize].leader.and(self.partition(index))
                && let held = budget.map_or(0, |budget| slot.account.held_in(budget))
                && held < least
                && lock(&slot.buffer).stopped().is_none()
            {
                (next, least) = (index, held);
            }
            if least == 0 {
                break;
            }
        }
        self.sticky.store(next as u32, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use steady_kafka_protocol::{BrokerId, ErrorCode, LeaderEpoch, TopicId};

    use super::*;
    use crate::cluster::Partition;
    use crate::producer::window::Claim;

    fn metadata(count: usize) -> Arc<Topic> {
        let partition = Partition {
            leader: Some(BrokerId(0)),
            epoch: LeaderEpoch::NONE,
            replicas: [].into(),
            in_sync: [].into(),
        };
        Arc::new(Topic {
            name: "t".into(),
            id: TopicId::NONE,
            internal: false,
            error: ErrorCode::NONE,
            partitions: vec![partition; count],
        })
    }

    fn buffer(name: &str, number: usize, pool: &Arc<BufferPool>) -> TopicBuffer {
        TopicBuffer::new(
            name,
            number,
            TopicLookup::new(false),
            pool.open_account(),
            9,
        )
    }

    #[test]
    fn the_emptiest_partition_is_found_without_locking_the_fuller_ones() {
        let pool = BufferPool::new(1000);
        let topic = buffer("t", 0, &pool);
        topic.adopt(&metadata(4), &pool, &Backlog::new(1));
        let from = topic.sticky();
        let slot = |step| topic.partition((from + step) % 4).unwrap();
        let _charges = [(1, 20), (2, 30), (3, 10), (4, 40)]
            .map(|(step, bytes)| slot(step).account.charge(bytes, Claim::Newcomer));
        let _busy = [2, 4].map(|step| lock(&slot(step).buffer));
        topic.move_sticky(from, Some(&pool.snapshot()));
        assert_eq!(topic.sticky(), (from + 3) % 4);
    }

    #[test]
    fn every_topic_is_found_again() {
        let (index, pool) = (TopicIndex::default(), BufferPool::new(1));
        for number in 0..1000 {
            let name = number.to_string();
            let place = index.find(&name).err().unwrap();
            place.fill(Arc::new(buffer(&name, number, &pool)));
        }
        let found = |number: usize| index.find(&number.to_string()).ok().map(|t| t.number);
        assert!((0..1000).all(|number| found(number) == Some(number)));
        assert_eq!(found(1000), None);
    }

    #[test]
    fn a_topic_that_shrinks_keeps_its_buffers_and_routes_only_to_the_partitions_that_are_left() {
        let (pool, backlog) = (BufferPool::new(1), Backlog::new(1));
        let topic = buffer("t", 0, &pool);
        for (count, buffers) in [(4, 4), (6, 6), (2, 6), (7, 7)] {
            topic.adopt(&metadata(count), &pool, &backlog);
            assert_eq!(topic.partitions().count(), buffers);
            assert_eq!(topic.shortcut(true) as usize, count);
            assert!((topic.sticky() as usize) < count);
        }
    }
}
