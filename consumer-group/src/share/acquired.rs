//! The records acquired from one broker, from their arrival until their acknowledgement is sent.
//!
//! - The broker fails all of a partition's acknowledgements if one of them is for a record that this
//!   member no longer has locked. So nothing is sent for a record whose lock is known to be gone.
//! - The broker does not deliver a record again after its last delivery. So such a record stays here
//!   even without its lock, and leaves unfinished only through [`AcquiredRecords::take_discarded`].

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::ack::{AckRange, AckType, extend_runs};
use super::batch::{DecodedRecord, FetchedBatch, ShareDecoder};
use super::record::{AcquiredRecord, Lock, LockPolicy, Stage};
use super::retries::RetrySchedule;
use super::{PartitionId, RecordId};
use crate::message::Message;

/// Names one delivery of a record to the application.
#[derive(Clone, Copy, Debug)]
pub(super) struct DeliveryId {
    pub partition: PartitionId,
    pub offset: i64,
    pub delivery_count: i16,
    pub is_last_delivery: bool,
    pub attempt: u32,
    serial: u64,
}

impl DeliveryId {
    fn id(self) -> RecordId {
        (self.partition, self.offset)
    }
}

/// What a broker answered to a renewal.
#[derive(Clone, Copy, Debug)]
pub(super) enum Renewal {
    /// With the time at which the request was sent.
    Granted(Instant),
    /// A group may forbid renewals, so the lock may still hold for the rest of its duration.
    Refused,
    NotLeader,
}

#[derive(Debug)]
pub(super) struct AcquiredRecords {
    entries: BTreeMap<RecordId, AcquiredRecord>,
    /// The order of first deliveries. It may name entries that no longer wait.
    queue: VecDeque<RecordId>,
    retries: RetrySchedule,
    /// The records that were given up on what may be their last delivery, and have yet to be
    /// reported. Each has its delivery count.
    discarded: Vec<(RecordId, i16)>,
    policy: LockPolicy,
    deliveries: u64,
    held: usize,
    /// Whether a record has been settled since the last [`take_acks`](Self::take_acks).
    has_unsent_acks: bool,
}

impl AcquiredRecords {
    pub fn new(policy: LockPolicy, seed: u64) -> Self {
        Self {
            entries: BTreeMap::new(),
            queue: VecDeque::new(),
            retries: RetrySchedule::new(seed),
            discarded: Vec::new(),
            policy,
            deliveries: 0,
            held: 0,
            has_unsent_acks: false,
        }
    }

    /// How many records the application has.
    pub fn held(&self) -> usize {
        self.held
    }

    pub fn has_waiting(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (RecordId, &AcquiredRecord)> + Clone {
        self.entries.iter().map(|(&id, entry)| (id, entry))
    }

    pub fn retries(&self) -> &RetrySchedule {
        &self.retries
    }

    pub fn end_back_offs(&mut self, now: Instant) {
        self.retries.end_back_offs(now);
    }

    pub fn policy(&self) -> &LockPolicy {
        &self.policy
    }

    pub fn policy_mut(&mut self) -> &mut LockPolicy {
        &mut self.policy
    }

    /// Gives the application back the time in which the process did not run.
    pub fn handle_pause(&mut self, pause: Duration, now: Instant) {
        self.policy.polled_at = now.min(self.policy.polled_at + pause);
        for entry in self.entries.values_mut().filter(|entry| entry.is_held()) {
            entry.since = now.min(entry.since + pause);
        }
    }

    /// Adds a record that a fetch has acquired. If the application is handling or has finished the
    /// same record, only its lock is new, and it is not delivered twice.
    pub fn insert(&mut self, id: RecordId, entry: AcquiredRecord) {
        if let Some(known) = self.entries.get_mut(&id) {
            let carries_on = match known.stage {
                Stage::Undecided(_) | Stage::Waiting(_) => false,
                Stage::Held { .. } => entry.since < known.since + self.policy.max_poll_interval,
                Stage::Retrying(_) => true,
                Stage::Settled(ack_type) => ack_type.is_final(),
            };
            if carries_on {
                (known.lock, known.renewal_refused) = (entry.lock, false);
                known.delivery_count = entry.delivery_count;
                return;
            }
            self.held -= usize::from(known.is_held());
            self.retries.forget(id);
        }
        match entry.stage {
            Stage::Waiting(_) => self.queue.push_back(id),
            Stage::Settled(_) => self.has_unsent_acks = true,
            _ => {}
        }
        self.entries.insert(id, entry);
    }

    /// The records that wait for the outcome of their transactions, in ascending order.
    pub fn undecided(&self) -> impl Iterator<Item = (RecordId, &Arc<FetchedBatch>)> {
        self.iter().filter_map(|(id, entry)| match &entry.stage {
            Stage::Undecided(batch) => Some((id, batch)),
            _ => None,
        })
    }

    /// Queues an undecided record for delivery, since its transaction has committed.
    pub fn admit(&mut self, id: RecordId) {
        if let Some(entry) = self.entries.get_mut(&id)
            && let Stage::Undecided(batch) = &entry.stage
        {
            entry.stage = Stage::Waiting(batch.clone());
            self.queue.push_back(id);
        }
    }

    /// The next record to deliver for the first time, and its batch.
    pub fn next_waiting(&mut self, now: Instant) -> Option<(RecordId, Arc<FetchedBatch>)> {
        while let Some(&id) = self.queue.front() {
            if let Some(entry) = self.entries.get(&id)
                && let Stage::Waiting(batch) = &entry.stage
                && (!entry.lock.is_gone()
                    || self
                        .policy
                        .delivery_limit
                        .may_be_reached(entry.delivery_count))
            {
                // An overdue record keeps its place, since the answer to a renewal may be on its way.
                let is_overdue = entry.lock.has_run_for(self.policy.lock_duration, now);
                return (!is_overdue).then(|| (id, batch.clone()));
            }
            self.queue.pop_front();
        }
        None
    }

    /// Delivers the next waiting record, if it is in the batch that `decoder` has decoded.
    pub fn take(
        &mut self,
        decoder: &mut ShareDecoder,
        now: Instant,
    ) -> Option<(Message, DeliveryId)> {
        loop {
            let (id, _) = self
                .next_waiting(now)
                .filter(|(_, batch)| decoder.has_decoded(batch))?;
            self.queue.pop_front();
            self.entries.get_mut(&id)?.since = now;
            match decoder.read(id.1) {
                Some(record) => return self.deliver(id, record, now),
                None => self.conclude(id, AckType::Gap),
            }
        }
    }

    /// Delivers a released record again.
    pub fn take_retry(&mut self, id: RecordId, now: Instant) -> Option<(Message, DeliveryId)> {
        match &self.entries.get(&id)?.stage {
            Stage::Retrying(record) => self.deliver(id, record.clone(), now),
            _ => None,
        }
    }

    fn deliver(
        &mut self,
        id: RecordId,
        record: DecodedRecord,
        now: Instant,
    ) -> Option<(Message, DeliveryId)> {
        let entry = self.entries.get_mut(&id)?;
        (self.deliveries, self.held) = (self.deliveries + 1, self.held + 1);
        let (message, serial) = (record.0.clone(), self.deliveries);
        (entry.stage, entry.since) = (Stage::Held { serial, record }, now);
        let delivery = DeliveryId {
            partition: id.0,
            offset: id.1,
            delivery_count: entry.delivery_count,
            is_last_delivery: self
                .policy
                .delivery_limit
                .may_be_reached(entry.delivery_count),
            attempt: self.retries.begin(id).saturating_add(1),
            serial,
        };
        Some((message, delivery))
    }

    /// `None` if a later delivery of the record has taken this one's place.
    fn held_under(&mut self, delivery: DeliveryId) -> Option<&mut AcquiredRecord> {
        let entry = self.entries.get_mut(&delivery.id())?;
        matches!(entry.stage, Stage::Held { serial, .. } if serial == delivery.serial)
            .then_some(entry)
    }

    pub fn keep_alive(&mut self, delivery: DeliveryId, now: Instant) {
        if let Some(entry) = self.held_under(delivery) {
            entry.since = now;
        }
    }

    /// Keeps a record that the application has released, to deliver it again after a back-off.
    pub fn retry(&mut self, delivery: DeliveryId, now: Instant) {
        if let Some(entry) = self.held_under(delivery)
            && let Stage::Held { record, .. } = &entry.stage
        {
            (entry.stage, entry.since) = (Stage::Retrying(record.clone()), now);
            self.held -= 1;
            self.retries.failed(delivery.id(), now);
        }
    }

    /// Returns whether this is the first unsent acknowledgement, or `None` if a later delivery of the
    /// record has replaced this one.
    pub fn settle(
        &mut self,
        delivery: DeliveryId,
        ack_type: AckType,
        now: Instant,
    ) -> Option<bool> {
        self.held_under(delivery)?.since = now;
        let is_first = !self.has_unsent_acks;
        self.conclude(delivery.id(), ack_type);
        Some(is_first)
    }

    /// Hands back the unsettled records. Those that the application has go only if `even_held`.
    pub fn hand_back(&mut self, even_held: bool) {
        self.queue.clear();
        let chosen = (self.entries.iter())
            .filter(|(_, entry)| !entry.is_settled() && (even_held || !entry.is_held()));
        for id in chosen.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.conclude(id, AckType::Release);
        }
    }

    /// Settles a record in whichever stage it is.
    pub fn conclude(&mut self, id: RecordId, ack_type: AckType) {
        let Some(entry) = self.entries.get_mut(&id) else {
            return;
        };
        if ack_type == AckType::Release
            && self
                .policy
                .delivery_limit
                .may_be_reached(entry.delivery_count)
        {
            self.discarded.push((id, entry.delivery_count));
        }
        self.held -= usize::from(entry.is_held());
        (entry.stage, self.has_unsent_acks) = (Stage::Settled(ack_type), true);
        self.retries.forget(id);
    }

    /// The records that were handed back on what may be their last delivery since this was last called.
    pub fn take_discarded(&mut self) -> Vec<(RecordId, i16)> {
        std::mem::take(&mut self.discarded)
    }

    /// Drops the records whose locks are gone and that the application does not have. Returns the
    /// acknowledgements that are lost with them, and how many were never delivered.
    ///
    /// One released record with an expired lock stays for each partition. It keeps the partition
    /// [paused](Self::paused), and its retries show when the handler works again. An undecided
    /// record with an expired lock also stays, to keep its partition paused.
    pub fn expire(&mut self, now: Instant) -> (Vec<AckRange>, usize) {
        let (mut lost, mut undelivered, mut probed) = (Vec::new(), 0, BTreeSet::new());
        self.entries.retain(|&id @ (partition, _), entry| {
            if entry.lock.has_run_for(self.policy.lock_duration, now) {
                entry.lock = Lock::Expired;
            }
            let has_expired = entry.lock == Lock::Expired;
            let is_probe = has_expired && self.retries.contains(id) && probed.insert(partition);
            match entry.stage {
                _ if !entry.lock.is_gone() || entry.is_held() || is_probe => return true,
                Stage::Undecided(_) if has_expired => return true,
                Stage::Settled(ack_type) => extend_runs(&mut lost, id, entry.last, ack_type),
                _ if self
                    .policy
                    .delivery_limit
                    .may_be_reached(entry.delivery_count) =>
                {
                    return true;
                }
                Stage::Waiting(_) => undelivered += usize::from(has_expired),
                _ => self.retries.forget(id),
            }
            false
        });
        (lost, undelivered)
    }

    /// The partitions with an undecided record, or a failing record whose lock is not being renewed.
    ///
    /// A fetch would acquire that record again each time its lock expires, and so use up its
    /// deliveries. For a failing record the pause begins with a third of the duration left, which
    /// outlasts any long poll.
    pub fn paused(&self, now: Instant) -> BTreeSet<PartitionId> {
        let two_thirds = self.policy.lock_duration * 2 / 3;
        let is_expiring =
            |it: &AcquiredRecord| it.lock == Lock::Expired || it.lock.has_run_for(two_thirds, now);
        (self.retries.records())
            .filter(|id| self.entries.get(id).is_some_and(is_expiring))
            .chain(self.undecided().map(|(id, _)| id))
            .map(|(partition, _)| partition)
            .collect()
    }

    /// Takes out the acknowledgements to send, as runs in ascending order.
    pub fn take_acks(&mut self) -> Vec<AckRange> {
        let mut acks = Vec::new();
        self.entries.retain(|&id, entry| {
            let Stage::Settled(ack_type) = entry.stage else {
                return true;
            };
            extend_runs(&mut acks, id, entry.last, ack_type);
            false
        });
        self.has_unsent_acks = false;
        acks
    }

    pub fn renewed(&mut self, run: &AckRange, renewal: Renewal) {
        let ids = (run.partition, run.first)..=(run.partition, run.last);
        for (_, entry) in self.entries.range_mut(ids) {
            match renewal {
                Renewal::Granted(at) => entry.lock = Lock::Since(at),
                Renewal::Refused => entry.renewal_refused = true,
                Renewal::NotLeader => entry.lock = Lock::Lost,
            }
        }
    }

    pub fn lose_all_locks(&mut self) {
        (self.entries.values_mut()).for_each(|entry| entry.lock = Lock::Lost);
    }
}
