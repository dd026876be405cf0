//! Puts each caller's record in an open batch of its partition, from where the driver collects it.
//!
//! A record that fits its partition's open batch costs one lock, that of the partition, and one copy.
//! The driver is told of a partition only when a batch opens, doubles in size, fills, or is first
//! awaited. A user's partitioner never runs under a lock.
//!
//! Locks nest in one order: a topic's, then a partition's, then any other.

mod clock;
mod lookup;
mod mailbox;
mod offer;
mod partition;
mod topic;
mod tracker;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

pub(super) use self::lookup::Need;
use self::lookup::{Parked, TopicLookup};
use self::mailbox::Mailbox;
use self::offer::{BEFORE_TAKEN, FOR_MEMORY, FOR_METADATA, Offer, too_late};
pub(super) use self::offer::{Declined, Extras, Mode, Placement};
use self::partition::{Growth, PartitionBuffer};
use self::topic::{TopicBuffer, TopicIndex};
pub(super) use self::tracker::TopicTracker;
use super::backlog::Backlog;
use super::buffer_pool::BufferPool;
use super::drain::DrainEstimate;
use super::partition::gap_error;
use super::pending::PendingBatches;
use super::receipt::Placed;
use super::window::Claim;
use super::{PartitionContext, PartitionKey, Record};
use crate::cluster::check_topic_name;
use crate::config::{Acks, Partitioning};
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::task::lock;

/// What a parked record takes beyond its own bytes.
const PARKED_OVERHEAD: usize = 512;

/// Every record that it has taken belongs to a [`PendingBatches`] entry until it is settled.
pub(super) struct Accumulator {
    placement: Placement,
    index: TopicIndex,
    /// By number. Whoever adds to the index holds this lock.
    topics: Mutex<Vec<Arc<TopicBuffer>>>,
    pool: Arc<BufferPool>,
    backlog: Arc<Backlog>,
    pending: PendingBatches,
    /// Only kept for transactions.
    drain: Option<DrainEstimate>,
    mailbox: Mailbox,
    /// Tells callers that a look-up has moved on, or that the producer is closed.
    routes_changed: Notify,
}

impl Accumulator {
    pub(super) fn new(placement: Placement, acks: Acks, is_transactional: bool) -> Self {
        let memory = placement.limits.memory();
        Self {
            placement,
            index: TopicIndex::default(),
            topics: Mutex::default(),
            pool: BufferPool::new(memory),
            backlog: Backlog::new(memory),
            pending: PendingBatches::new(acks),
            drain: is_transactional.then(DrainEstimate::default),
            mailbox: Mailbox::new(),
            routes_changed: Notify::new(),
        }
    }

    pub(super) fn pool(&self) -> &BufferPool {
        &self.pool
    }

    pub(super) fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    pub(super) fn pending(&self) -> &PendingBatches {
        &self.pending
    }

    pub(super) fn drain_estimate(&self) -> Option<&DrainEstimate> {
        self.drain.as_ref()
    }

    /// Takes a record if that needs no waiting.
    #[inline]
    pub(super) fn append(
        &self,
        record: &Record<'_>,
        extras: Option<&Extras>,
        mode: Mode,
        claim: Claim,
    ) -> Result<Placed, Declined> {
        record.check()?;
        self.pending.check_open()?;
        let offer = Offer::new(record, extras, &self.placement, mode, claim);
        if mode == Mode::Enqueue && self.backlog.is_yield_due(offer.size) {
            return Err(Declined::Yield);
        }
        let topic = (self.index.find(record.topic)).or_else(|_| self.add_topic(record.topic))?;
        match topic.shortcut(offer.hash.is_some()) {
            0 => self.look_up(topic, &offer),
            partitions => self.place(topic, partitions, &offer),
        }
    }

    /// Waits until a record that was `declined` is taken, or its deadline passes.
    pub(super) async fn append_later(
        &self,
        record: &Record<'_>,
        extras: Option<&Extras>,
        mode: Mode,
        declined: Declined,
    ) -> Result<Placed> {
        let mut waited = BEFORE_TAKEN;
        let taken = self.offer_again(record, extras, mode, declined, &mut waited);
        let Some(deadline) = extras.and_then(|extras| extras.deadline) else {
            return taken.await;
        };
        let timed = tokio::time::timeout_at(deadline, taken).await;
        timed.unwrap_or_else(|_| {
            // This last offer is refused as too late, which stops a gapless partition.
            self.append(record, extras, Mode::EnqueueAgain, Claim::Newcomer)
                .map_err(|_| too_late(record.topic, waited))
        })
    }

    /// Offers a record again whenever what it lacked may have come, and notes what it `waited` for.
    async fn offer_again(
        &self,
        record: &Record<'_>,
        extras: Option<&Extras>,
        mode: Mode,
        declined: Declined,
        waited: &mut &'static str,
    ) -> Result<Placed> {
        match declined {
            Declined::Failed(error) => {
                // A caller that goes on after errors must not starve the task that could end them.
                tokio::task::coop::consume_budget().await;
                return Err(error);
            }
            Declined::Yield => self.backlog.give_way().await,
            _ => {}
        }
        let mode = if mode == Mode::Enqueue {
            Mode::EnqueueAgain
        } else {
            mode
        };
        let (mut place, mut claim) = (None, Claim::Newcomer);
        loop {
            let (routes_changed, freed) = (self.routes_changed.notified(), self.pool.freed());
            match self.append(record, extras, mode, claim) {
                Ok(placed) => return Ok(placed),
                Err(Declined::Failed(error)) => return Err(error),
                Err(Declined::NoRoom(_)) if place.is_some() => freed.await,
                Err(Declined::NoRoom(index)) => {
                    *waited = FOR_MEMORY;
                    let topic = self.index.find(record.topic).ok();
                    if let Some(slot) = topic.and_then(|topic| topic.partition(index as i32)) {
                        let turn = slot.turnstile.lock().await;
                        let waiter = slot.account.wait_for(record.max_size());
                        (claim, place) = (waiter.claim(), Some((waiter, turn)));
                    }
                }
                Err(_) => {
                    (place, claim, *waited) = (None, Claim::Newcomer, FOR_METADATA);
                    routes_changed.await;
                }
            }
        }
    }

    #[cold]
    fn add_topic(&self, name: &str) -> Result<&TopicBuffer> {
        check_topic_name(name)?;
        let (mut topics, rules) = (lock(&self.topics), &self.placement);
        Ok(self.index.find(name).unwrap_or_else(|place| {
            let lookup =
                TopicLookup::new(rules.partitioning.is_none() && rules.partitioner.is_none());
            let (account, seed) = (self.pool.open_account(), rules.environment.seed());
            let topic = Arc::new(TopicBuffer::new(name, topics.len(), lookup, account, seed));
            topics.push(topic.clone());
            place.fill(topic)
        }))
    }

    /// Chooses among a topic's `partitions`, and copies the record there.
    #[inline(always)]
    fn place(
        &self,
        topic: &TopicBuffer,
        partitions: u32,
        offer: &Offer<'_>,
    ) -> Result<Placed, Declined> {
        let chosen = offer.record.partition.or_else(|| {
            let partitioner = self.placement.partitioner.as_ref()?;
            partitioner.partition(&PartitionContext::new(offer.record, partitions as i32))
        });
        let (index, is_sticky) = match (chosen, offer.hash) {
            (Some(index), _) if index as u32 >= partitions => {
                return Err(self.lacks(topic, index, partitions, offer.mode));
            }
            (Some(index), _) => (index, false),
            (None, Some(hash)) => ((hash % partitions) as i32, false),
            (None, None) if self.placement.partitioning == Some(Partitioning::RoundRobin) => {
                (topic.next_in_turn(), false)
            }
            (None, None) => (topic.sticky(), true),
        };
        match self.push(topic, (index, partitions), is_sticky, offer) {
            Err(Declined::NoRoom(_)) if is_sticky => {
                self.push_elsewhere(topic, (index, partitions), offer)
            }
            result => result,
        }
    }

    /// A record without a key need not wait for a partition that may be stuck.
    #[cold]
    fn push_elsewhere(
        &self,
        topic: &TopicBuffer,
        (full, partitions): (i32, u32),
        offer: &Offer<'_>,
    ) -> Result<Placed, Declined> {
        topic.move_sticky(full, Some(&self.pool.snapshot()));
        self.push(topic, (topic.sticky(), partitions), true, offer)
    }

    #[inline(always)]
    fn push(
        &self,
        topic: &TopicBuffer,
        (index, partitions): (i32, u32),
        is_sticky: bool,
        offer: &Offer<'_>,
    ) -> Result<Placed, Declined> {
        let mut buffer = lock(&topic.partition(index).ok_or(Declined::NoMetadata)?.buffer);
        if let Some(deadline) = offer.extras.and_then(|extras| extras.deadline) {
            self.check_deadline(topic, index, &mut buffer, deadline)?;
        }
        if !buffer.has_room(offer.size) {
            self.make_room(topic, (index, partitions), &mut buffer, offer)?;
        }
        let (placed, bytes) = buffer
            .push(offer.record, offer.timestamp(&self.placement))
            .ok_or(Declined::NoRoom(index as usize))?;
        if let Some(extras) = offer.extras {
            extras.hand_over(&placed.0, placed.1 as u32);
            if (extras.deadline).is_some_and(|at| buffer.add_deadline((at, placed.1 as u32))) {
                self.announce(topic.key(index), &mut buffer);
            }
        }
        if let Some(drain) = &self.drain {
            drain.add(bytes);
        }
        if offer.mode == Mode::Send && buffer.mark_awaited() {
            self.announce(topic.key(index), &mut buffer);
        }
        if is_sticky && buffer.count_sticky(offer.size) {
            drop(buffer);
            topic.move_sticky(index, None);
        }
        Ok(placed)
    }

    #[cold]
    fn check_deadline(
        &self,
        topic: &TopicBuffer,
        partition: i32,
        buffer: &mut PartitionBuffer,
        deadline: Instant,
    ) -> Result<()> {
        if Instant::now() < deadline {
            return Ok(());
        }
        let error = too_late(topic.name(), BEFORE_TAKEN);
        Err(self.refuse(topic, partition, buffer, error))
    }

    /// Names the partition in a record's `error`, and in gapless mode stops the partition.
    fn refuse(
        &self,
        topic: &TopicBuffer,
        partition: i32,
        buffer: &mut PartitionBuffer,
        error: Error,
    ) -> Error {
        let error = error.with_partition(topic.name(), partition);
        if self.placement.gapless {
            buffer.stop(gap_error(topic.name(), partition, &error));
            self.announce(topic.key(partition), buffer);
        }
        error
    }

    #[cold]
    fn make_room(
        &self,
        topic: &TopicBuffer,
        (partition, partitions): (i32, u32),
        buffer: &mut PartitionBuffer,
        offer: &Offer<'_>,
    ) -> Result<(), Declined> {
        // A stopped partition has no open batch, so every record for it comes this way.
        buffer.stopped().cloned().map_or(Ok(()), Err)?;
        self.announce(topic.key(partition), buffer);
        if let Err(error) = self.placement.limits.check_record(topic.name(), offer.size) {
            return Err(self.refuse(topic, partition, buffer, error).into());
        }
        let growth = Growth {
            pending: &self.pending,
            partition,
            claim: offer.claim,
            batch_max: self.placement.limits.batch_max(),
            linger_size: self.mailbox.linger_size(),
            advance_max: self.pool.limit() / 4 / partitions as usize,
        };
        if buffer.make_room(offer.size, &growth)? {
            return Ok(());
        }
        self.mailbox
            .tell(|news| _ = news.out_of_memory.insert(topic.key(partition)));
        Err(Declined::NoRoom(partition as usize))
    }

    /// For a record whose partition is not among the topic's `partitions`. It may be a new one.
    #[cold]
    fn lacks(&self, topic: &TopicBuffer, index: i32, partitions: u32, mode: Mode) -> Declined {
        if index >= 0 && mode != Mode::Try {
            let asked = topic.with_lookup(|lookup| lookup.ask_for(index, Instant::now()));
            let waiting = asked.map(|need| self.mailbox.ask(topic.number(), need));
            return waiting.map_or_else(Declined::Failed, |()| Declined::NoMetadata);
        }
        self.mailbox.ask(topic.number(), Some(Need::Metadata));
        let (name, last) = (topic.name(), partitions - 1);
        let message = format!("topic {name:?} has no partition {index}, only 0 to {last}");
        (Error::new(ErrorKind::UnknownPartition, message).with_partition(name, index)).into()
    }

    /// For a record without a shortcut. If it has to wait and its caller cannot, it is parked.
    #[cold]
    fn look_up(&self, topic: &TopicBuffer, offer: &Offer<'_>) -> Result<Placed, Declined> {
        let (is_keyed, mut partitions) = (offer.hash.is_some(), 0);
        let parked = topic.with_lookup(|lookup| {
            match lookup.route(is_keyed, Instant::now())? {
                Ok(count) => partitions = count,
                Err(need) => self.mailbox.ask(topic.number(), need),
            }
            if partitions > 0 || offer.mode != Mode::Try {
                return Err(Declined::NoMetadata);
            }
            (self.placement.limits.check_record(topic.name(), offer.size))
                .map_err(|error| error.with_topic(topic.name()))?;
            let bytes = (offer.size + PARKED_OVERHEAD).min(self.pool.limit());
            let charge = topic.account().charge(bytes, Claim::Newcomer);
            let _charge = charge.ok_or(Declined::NoRoom(0))?;
            let result = self.pending.open(None, false)?;
            result.seal(1);
            if let Some(extras) = offer.extras {
                extras.hand_over(&result, 0);
            }
            let deadline = offer.extras.and_then(|extras| extras.deadline);
            if let Some(at) = deadline {
                let parked = ((at, result.serial), (topic.number(), result.clone()));
                self.mailbox
                    .tell(|news| news.parked_deadlines.extend([parked]));
            }
            lookup.park(Parked {
                deadline,
                record: offer.record.into(),
                timestamp: offer.timestamp(&self.placement),
                is_keyed,
                result: result.clone(),
                _charge,
            });
            Ok(Placed(result, 0))
        });
        match partitions {
            0 => parked,
            _ => self.place(topic, partitions, offer),
        }
    }

    fn announce(&self, key: PartitionKey, buffer: &mut PartitionBuffer) {
        if buffer.mark_changed() {
            self.mailbox.tell(|news| news.changed.push(key));
        }
    }

    /// Lets a partition take records again, and returns whether it was stopped.
    pub(super) fn resume(&self, name: &str, index: i32) -> bool {
        let topic = self.index.find(name).ok();
        let slot = topic.and_then(|topic| Some((topic.key(index), topic.partition(index)?)));
        slot.is_some_and(|(key, slot)| {
            let mut buffer = lock(&slot.buffer);
            self.announce(key, &mut buffer);
            buffer.resume()
        })
    }

    /// Refuses records with `error` from now on, and has the driver end within `limit`.
    pub(super) fn close_within(&self, limit: Duration, error: Error) {
        self.pending.close(error);
        self.mailbox
            .tell(|news| news.close_within = news.close_within.into_iter().chain([limit]).min());
        self.routes_changed.notify_waiters();
        self.pool.wake_waiters();
    }

    /// Closes, and fails every record that is left with `error`.
    pub(super) fn abandon(&self, error: &Error) {
        self.close_within(Duration::ZERO, error.clone());
        for topic in lock(&self.topics).iter() {
            topic.with_lookup(TopicLookup::drop_parked);
            (topic.partitions()).for_each(|slot| drop(lock(&slot.buffer).drain(true)));
        }
        self.pending.abandon(error);
        self.pool.trim();
    }
}
