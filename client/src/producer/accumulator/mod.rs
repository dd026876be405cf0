//! Where callers put records, under one lock, and where the sender fetches them.
//!
//! A record that fits its partition's open batch is copied and that is all. The sender hears of a
//! partition only when a batch opens, doubles in size, fills, or is first awaited.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tokio::time::Instant;

use self::key_check::KeyCheck;
use super::batch::Batch;
use super::budget::{Charge, Credit};
use super::clock::Clock;
use super::ledger::Settlement;
use super::linger::{Linger, Lingering};
use super::lookup::{Lookup, Lookups};
use super::receipt::{Cell, Placed, Receipt};
use super::record::OwnedRecord;
use super::shared::Shared;
use super::slot::{Slot, Supply};
use super::{Key, Record};
use crate::cluster::{Interest, Topic, View, check_topic_name};
use crate::error::{Annotate, Error, ErrorKind, Result};

/// Callers let other tasks run after about this many bytes, which is 100 to 200 µs of work.
const BYTES_BETWEEN_YIELDS: usize = 256 << 10;
/// Records without a key move on after this many bytes, so that partitions fill evenly.
const STICKY_BYTES: usize = 64 << 10;
/// What a record that waits for metadata takes beyond its own bytes.
const PARKED_OVERHEAD: usize = 512;

/// A record, and what can be worked out about it before the lock is taken.
pub(super) struct Offer<'a> {
    pub(super) record: &'a Record<'a>,
    pub(super) size: usize,
    pub(super) hash: Option<u32>,
    /// `None` for the time at which it is taken.
    pub(super) timestamp: Option<i64>,
    pub(super) manner: Manner,
    pub(super) claim: Claim,
}

/// What the caller does with the receipt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    /// Waits for it.
    Send,
    /// Goes on to the next record, and has to be told when to yield.
    Enqueue,
    /// The same, in a call that has waited already.
    EnqueueAgain,
    /// Goes on, and cannot wait for anything.
    Try,
}

/// The caller's right to memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    /// None while others wait, or a large record might wait for ever.
    Newcomer,
    FirstInLine,
    /// The record has been accepted already.
    Owed,
}

/// Why a record was not taken.
pub(super) enum Declined {
    Yield,
    NoRoom,
    /// The topic's partitions are not known yet, or its keys are being checked.
    NoMetadata,
    Failed(Error),
}

/// What the sender has not yet heard.
#[derive(Default)]
pub(super) struct News {
    pub(super) changed: Vec<Key>,
    pub(super) new_topics: Vec<Arc<str>>,
    pub(super) lookup_began: bool,
    /// The topics whose keys are to be checked.
    pub(super) to_check: Vec<usize>,
    /// Batches that were open by then are not to linger.
    pub(super) hurried_at: Option<Instant>,
    /// A caller found no memory.
    pub(super) starved: bool,
    pub(super) close_by: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Accumulator {
    topics: Vec<TopicSlots>,
    by_name: BTreeMap<Arc<str>, usize>,
    last_used: usize,
    since_yield: usize,
    clock: Clock,
    lookups: Lookups,
    pub(super) news: News,
    /// A copy of the sender's.
    pub(super) linger: Linger,
    /// Why no more records are taken.
    pub(super) closed: Option<Error>,
    pub(super) waiting_for_room: usize,
}

struct TopicSlots {
    name: Arc<str>,
    interest: Option<Interest>,
    /// The last metadata that listed partitions.
    metadata: Option<Arc<Topic>>,
    partitions: u32,
    /// Never fewer than `partitions`.
    slots: Vec<Slot>,
    sticky: u32,
    sticky_bytes_left: usize,
    key_check: KeyCheck,
    parked: VecDeque<Parked>,
}

/// A record that `try_enqueue` took before the topic's partitions were known, or while its keys
/// were being checked.
struct Parked {
    record: OwnedRecord,
    timestamp: i64,
    cell: Arc<Cell>,
    _charge: Charge,
}

impl TopicSlots {
    /// The partition for a record without a key.
    fn sticky(&mut self, size: usize) -> u32 {
        if self.sticky_bytes_left == 0 {
            let (count, current) = (self.partitions, self.sticky);
            let partitions = self
                .metadata
                .as_ref()
                .map_or(&[][..], |topic| &topic.partitions);
            let usable = |&index: &u32| {
                partitions[index as usize].leader.is_some()
                    && self.slots[index as usize].stopped.is_none()
            };
            let mut following = (1..=count).map(|step| (current + step) % count);
            self.sticky = following.find(usable).unwrap_or((current + 1) % count);
            self.sticky_bytes_left = STICKY_BYTES;
        }
        self.sticky_bytes_left = self.sticky_bytes_left.saturating_sub(size);
        self.sticky
    }
}

impl Accumulator {
    #[inline]
    pub(super) fn offer(&mut self, offer: &Offer<'_>, shared: &Shared) -> Result<Placed, Declined> {
        if let Some(error) = &self.closed {
            return Err(Declined::Failed(error.clone()));
        }
        if offer.manner == Manner::Enqueue {
            if self.since_yield >= BYTES_BETWEEN_YIELDS {
                self.since_yield = offer.size;
                return Err(Declined::Yield);
            }
            self.since_yield += offer.size;
        }
        let name = offer.record.topic;
        if self
            .topics
            .get(self.last_used)
            .is_none_or(|topic| *topic.name != *name)
        {
            self.last_used = self.find_or_add(name, shared).map_err(Declined::Failed)?;
        }
        self.place(self.last_used, offer, shared)
    }

    #[inline]
    fn place(
        &mut self,
        number: usize,
        offer: &Offer<'_>,
        shared: &Shared,
    ) -> Result<Placed, Declined> {
        let (topic, record) = (&mut self.topics[number], offer.record);
        let count = topic.partitions;
        if count == 0 {
            return self.look_up(
                Key {
                    topic: number,
                    partition: 0,
                },
                offer,
                shared,
            );
        }
        if !matches!(topic.key_check, KeyCheck::Passed) && topic.must_wait_for_key_check(offer)? {
            return self.wait_for_key_check(number, offer, shared);
        }
        let chosen = record.partition.or_else(|| {
            let partitioner = shared.partitioner.as_ref()?;
            partitioner.partition(&crate::PartitionContext::new(record, count as i32))
        });
        let partition = match (chosen, offer.hash) {
            (Some(partition), _) => partition,
            (None, Some(hash)) => (hash % count) as i32,
            (None, None) => topic.sticky(offer.size) as i32,
        };
        let key = Key {
            topic: number,
            partition,
        };
        if partition as u32 >= count {
            return self.look_up(key, offer, shared);
        }
        if !topic.slots[partition as usize].has_room(offer.size) {
            self.make_room(key, offer, shared)?;
        }
        let timestamp = self.timestamp(offer, shared);
        let slot = self.slot(key);
        let before = slot.open_size();
        let placed = slot.push(record, timestamp).ok_or(Declined::NoRoom)?;
        if let Some(transactions) = &shared.transactions {
            transactions.drain.add(slot.open_size() - before);
        }
        if offer.manner == Manner::Send && slot.mark_awaited() {
            self.announce(key, shared);
        }
        Ok(placed)
    }

    #[inline(always)]
    fn timestamp(&mut self, offer: &Offer<'_>, shared: &Shared) -> i64 {
        (offer.timestamp).unwrap_or_else(|| self.clock.now(shared.cluster.environment()))
    }

    #[inline]
    fn slot(&mut self, key: Key) -> &mut Slot {
        &mut self.topics[key.topic].slots[key.partition as usize]
    }

    fn find_or_add(&mut self, name: &str, shared: &Shared) -> Result<usize> {
        if let Some(&number) = self.by_name.get(name) {
            return Ok(number);
        }
        check_topic_name(name)?;
        let (name, number) = (Arc::<str>::from(name), self.topics.len());
        self.by_name.insert(name.clone(), number);
        self.news.new_topics.push(name.clone());
        self.topics.push(TopicSlots {
            name,
            interest: None,
            metadata: None,
            partitions: 0,
            slots: Vec::new(),
            sticky: (shared.cluster.environment().seed() as u16).into(),
            sticky_bytes_left: 0,
            key_check: KeyCheck::initial(shared),
            parked: VecDeque::new(),
        });
        Ok(number)
    }

    #[cold]
    fn make_room(&mut self, key: Key, offer: &Offer<'_>, shared: &Shared) -> Result<(), Declined> {
        // A stopped slot has no open batch, so every record for it comes this way.
        if let Some(error) = &self.slot(key).stopped {
            return Err(Declined::Failed(error.clone()));
        }
        if offer.size > shared.record_max() {
            return Err(Declined::Failed(
                self.refuse_oversized(key, offer.size, shared),
            ));
        }
        let supply = Supply {
            budget: &shared.budget,
            ledger: &shared.ledger,
            credit: if offer.claim == Claim::Owed {
                Credit::Overdraft
            } else {
                Credit::WithinLimit
            },
            batch_max: shared.batch_max,
            linger: self.linger,
            advance_max: shared.budget.limit() / 4 / self.topics[key.topic].partitions as usize,
        };
        if offer.claim == Claim::Newcomer && self.waiting_for_room > 0 {
            return Err(Declined::NoRoom);
        }
        let granted = self.slot(key).make_room(key.partition, offer.size, &supply);
        self.announce(key, shared);
        if !granted {
            self.news.starved = true;
            shared.wake.notify_one();
            return Err(Declined::NoRoom);
        }
        Ok(())
    }

    fn refuse_oversized(&mut self, key: Key, size: usize, shared: &Shared) -> Error {
        let error = shared
            .oversized(size)
            .with_partition(&self.topics[key.topic].name, key.partition);
        if shared.settings.gapless {
            self.stop(key, &error);
            self.announce(key, shared);
        }
        error
    }

    #[cold]
    fn look_up(
        &mut self,
        key: Key,
        offer: &Offer<'_>,
        shared: &Shared,
    ) -> Result<Placed, Declined> {
        let topic = &mut self.topics[key.topic];
        let no_such_partition = || {
            let (name, index, last) = (&topic.name, key.partition, topic.partitions - 1);
            let message = format!("topic {name:?} has no partition {index}, only 0 to {last}");
            Declined::Failed(
                Error::new(ErrorKind::UnknownPartition, message).with_partition(name, index),
            )
        };
        if topic.partitions > 0 && (key.partition < 0 || offer.manner == Manner::Try) {
            shared.cluster.refresh();
            return Err(no_such_partition());
        }
        topic
            .interest
            .get_or_insert_with(|| shared.cluster.track(topic.name.clone()));
        if !self.lookups.contains(key) {
            // The first interest in a topic brings a query of its own.
            if shared.cluster.view().topics.contains_key(&topic.name) {
                shared.cluster.refresh();
            }
            self.news.lookup_began = true;
            shared.wake.notify_one();
        }
        if let Some(refusal) = self.lookups.ask(key, Instant::now()) {
            return Err(Declined::Failed(refusal));
        }
        self.park(key.topic, offer, shared)
    }

    /// Keeps a record whose caller cannot wait, and tells any other caller to offer it again.
    fn park(
        &mut self,
        number: usize,
        offer: &Offer<'_>,
        shared: &Shared,
    ) -> Result<Placed, Declined> {
        if offer.manner != Manner::Try || offer.claim == Claim::Owed {
            return Err(Declined::NoMetadata);
        }
        if offer.size > shared.record_max() {
            return Err(Declined::Failed(
                shared
                    .oversized(offer.size)
                    .with_topic(&self.topics[number].name),
            ));
        }
        let bytes = (offer.size + PARKED_OVERHEAD).min(shared.budget.limit());
        let charge = shared
            .budget
            .charge(bytes, Credit::WithinLimit)
            .ok_or(Declined::NoRoom)?;
        let cell = shared.ledger.open(-1);
        cell.seal(1);
        let timestamp = self.timestamp(offer, shared);
        self.topics[number].parked.push_back(Parked {
            record: OwnedRecord::copy_of(offer.record),
            timestamp,
            cell: cell.clone(),
            _charge: charge,
        });
        Ok(Placed(cell, 0))
    }

    fn announce(&mut self, key: Key, shared: &Shared) {
        if !std::mem::replace(&mut self.slot(key).is_news, true) {
            self.news.changed.push(key);
            if self.news.changed.len() == 1 {
                shared.wake.notify_one();
            }
        }
    }

    /// Ends the linger of every open batch.
    pub(super) fn hurry(&mut self, shared: &Shared) {
        self.news.hurried_at = Some(Instant::now());
        shared.wake.notify_one();
    }

    /// The cells of the records that wait for metadata.
    pub(super) fn parked(&self) -> Vec<Arc<Cell>> {
        let parked = self.topics.iter().flat_map(|topic| &topic.parked);
        parked.map(|parked| parked.cell.clone()).collect()
    }

    /// Hands over a partition's full batches, and the open one too if `seal` is set.
    pub(super) fn drain(
        &mut self,
        key: Key,
        seal: bool,
        take: impl FnMut(Batch),
    ) -> Option<Lingering> {
        let topic = &mut self.topics[key.topic];
        let slot = &mut topic.slots[key.partition as usize];
        slot.is_news = false;
        if seal {
            slot.seal();
            if topic.sticky == key.partition as u32 {
                topic.sticky_bytes_left = 0;
            }
        }
        slot.drain(take)
    }

    /// Refuses a partition's records from now on, and returns the error for them.
    pub(super) fn stop(&mut self, key: Key, cause: &Error) -> Error {
        let (name, index) = (self.topics[key.topic].name.clone(), key.partition);
        let message = format!(
            "{name} partition {index} is stopped, so as to leave no gap, until it is resumed. A record failed: {cause}"
        );
        let error = Error::new(ErrorKind::Gap, message).with_partition(&name, index);
        let slot = self.slot(key);
        slot.seal();
        slot.stopped.get_or_insert(error).clone()
    }

    pub(super) fn stopped(&mut self, key: Key) -> Option<Error> {
        self.slot(key).stopped.clone()
    }

    pub(super) fn resume(&mut self, topic: &str, partition: i32) -> Option<Error> {
        let slots = &mut self.topics[*self.by_name.get(topic)?].slots;
        slots
            .get_mut(usize::try_from(partition).ok()?)?
            .stopped
            .take()
    }

    /// Drops every record, for the ledger to fail.
    pub(super) fn clear(&mut self) {
        for topic in &mut self.topics {
            topic.parked.clear();
            for slot in &mut topic.slots {
                slot.seal();
                slot.drain(drop);
            }
        }
    }
}

mod key_check;
mod metadata;
