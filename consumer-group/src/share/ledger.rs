//! The records acquired from one broker, from their arrival until a verdict on them is sent.
//!
//! - The broker fails all of a partition's acknowledgements if one is for a record that is no
//!   longer ours. So nothing is ever sent for a record whose lock is known to be gone.
//! - The broker does not deliver a record again after its last delivery. So such a record stays
//!   here even without its lock, and leaves unfinished only by way of [`Ledger::take_discarded`].

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::Result;
use steady_kafka_protocol::messages::share_fetch::ResponsePartition;
use tokio::time::Instant;

use super::ack::{Ack, Verdict, extend_runs};
use super::delivery_limit::DeliveryLimit;
use super::entry::{Decoded, Entry, Lock, Stage, acquired};
use super::retries::RetrySchedule;
use super::shelf::{Charge, Shelf};
use super::{Part, RecordId};
use crate::TopicPartition;
use crate::message::Message;

/// Names one delivery of a record to the application.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    pub part: Part,
    pub offset: i64,
    pub delivery_count: i16,
    pub is_last_delivery: bool,
    pub attempt: u32,
    serial: u64,
}

impl Ticket {
    fn id(self) -> RecordId {
        (self.part, self.offset)
    }
}

/// What a broker answered to a renewal.
#[derive(Clone, Copy, Debug)]
pub(super) enum Renewal {
    /// With the time at which the request was sent.
    Granted(Instant),
    /// A group may forbid renewals, so the lock may still hold for the rest of its term.
    Refused,
    NotLeader,
}

#[derive(Debug)]
pub(super) struct Ledger {
    entries: BTreeMap<RecordId, Entry>,
    /// The order of first deliveries. It may name entries that no longer wait.
    queue: VecDeque<RecordId>,
    pub retries: RetrySchedule,
    /// The records that were given up on their last delivery, and have yet to be reported.
    discarded: Vec<RecordId>,
    pub lock_term: Duration,
    pub delivery_limit: DeliveryLimit,
    /// How long a record's lock is renewed for without a sign of life from the application.
    patience: Duration,
    /// When the application last asked for a record.
    pub polled_at: Instant,
    deliveries: u64,
    held: usize,
    /// Whether a verdict has been given since they were last collected.
    pub has_news: bool,
}

impl Ledger {
    pub fn new(patience: Duration, delivery_limit: DeliveryLimit, seed: u64, now: Instant) -> Self {
        Self {
            entries: BTreeMap::new(),
            queue: VecDeque::new(),
            retries: RetrySchedule::new(seed),
            discarded: Vec::new(),
            lock_term: Duration::from_secs(30),
            delivery_limit,
            patience,
            polled_at: now,
            deliveries: 0,
            held: 0,
            has_news: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// How many records the application has.
    pub fn held(&self) -> usize {
        self.held
    }

    pub fn has_waiting(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Enters what a fetch sent at `asked` has acquired.
    pub fn acquire(
        &mut self,
        (part, partition): (Part, &TopicPartition),
        reply: ResponsePartition,
        charge: &Arc<Charge>,
        asked: Instant,
    ) -> Result<()> {
        for (offset, entry) in acquired(partition, reply, charge, asked, self.entries.len())? {
            self.enter((part, offset), entry, asked);
        }
        Ok(())
    }

    /// A record that comes back while it is being handled, or finished, is not delivered twice.
    fn enter(&mut self, id: RecordId, entry: Entry, now: Instant) {
        if let Some(known) = self.entries.get_mut(&id) {
            let carries_on = match known.stage {
                Stage::Waiting(_) => false,
                Stage::Held { .. } => now < known.since + self.patience,
                Stage::Retrying(_) => true,
                Stage::Settled(verdict) => verdict.is_final(),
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
            _ => self.has_news = true,
        }
        self.entries.insert(id, entry);
    }

    /// The next record that has not been delivered yet. One that must be inflated first stays while
    /// the budget is spent, provided that `room_will_come`.
    pub fn take(
        &mut self,
        shelf: &mut Shelf,
        room_will_come: bool,
        now: Instant,
    ) -> Result<Option<(Message, Ticket)>> {
        while let Some(id @ (_, offset)) = self.queue.pop_front() {
            let Some(entry) = self.entries.get_mut(&id) else {
                continue;
            };
            let Stage::Waiting(stored) = &entry.stage else {
                continue;
            };
            if entry.lock.is_gone() && !self.delivery_limit.is_reached(entry.delivery_count) {
                continue;
            }
            // It keeps its place until it is swept, since a renewal may be on its way.
            let has_run_out = entry.lock.has_run_for(self.lock_term, now);
            if has_run_out || (shelf.is_too_full_for(stored) && room_will_come) {
                self.queue.push_front(id);
                break;
            }
            entry.since = now;
            match shelf.read(stored, offset)? {
                Some(record) => return Ok(self.deliver(id, record, now)),
                None => (entry.stage, self.has_news) = (Stage::Settled(Verdict::NoRecord), true),
            }
        }
        Ok(None)
    }

    /// Delivers a released record again.
    pub fn take_retry(&mut self, id: RecordId, now: Instant) -> Option<(Message, Ticket)> {
        match &self.entries.get(&id)?.stage {
            Stage::Retrying(record) => self.deliver(id, record.clone(), now),
            _ => None,
        }
    }

    fn deliver(
        &mut self,
        id: RecordId,
        record: Decoded,
        now: Instant,
    ) -> Option<(Message, Ticket)> {
        let entry = self.entries.get_mut(&id)?;
        (self.deliveries, self.held) = (self.deliveries + 1, self.held + 1);
        let (message, serial) = (record.0.clone(), self.deliveries);
        (entry.stage, entry.since) = (Stage::Held { serial, record }, now);
        let ticket = Ticket {
            part: id.0,
            offset: id.1,
            delivery_count: entry.delivery_count,
            is_last_delivery: self.delivery_limit.is_reached(entry.delivery_count),
            attempt: self.retries.begin(id).saturating_add(1),
            serial,
        };
        Some((message, ticket))
    }

    /// `None` if a later delivery of the record has taken this one's place.
    fn held_under(&mut self, ticket: Ticket) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(&ticket.id())?;
        matches!(entry.stage, Stage::Held { serial, .. } if serial == ticket.serial)
            .then_some(entry)
    }

    pub fn keep_alive(&mut self, ticket: Ticket, now: Instant) {
        if let Some(entry) = self.held_under(ticket) {
            entry.since = now;
        }
    }

    /// Keeps a record that the application has released, to deliver it again after a back-off.
    pub fn retry(&mut self, ticket: Ticket, now: Instant) {
        if let Some(entry) = self.held_under(ticket)
            && let Stage::Held { record, .. } = &entry.stage
        {
            (entry.stage, entry.since) = (Stage::Retrying(record.clone()), now);
            self.held -= 1;
            self.retries.failed(ticket.id(), now);
        }
    }

    /// Returns whether the verdict was taken.
    pub fn settle(&mut self, ticket: Ticket, verdict: Verdict, now: Instant) -> bool {
        let Some(entry) = self.held_under(ticket) else {
            return false;
        };
        entry.since = now;
        self.conclude(ticket.id(), verdict);
        true
    }

    /// Hands back what the application does not have at the moment.
    pub fn hand_back_waiting(&mut self) {
        self.queue.clear();
        self.hand_back(|entry| !entry.is_held());
    }

    /// Hands back every unsettled record, also those that the application has.
    pub fn hand_back_all(&mut self) {
        self.queue.clear();
        self.hand_back(|_| true);
    }

    fn hand_back(&mut self, which: impl Fn(&Entry) -> bool) {
        let chosen = (self.entries.iter()).filter(|(_, entry)| !entry.is_settled() && which(entry));
        for id in chosen.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.conclude(id, Verdict::Release);
        }
    }

    fn conclude(&mut self, id: RecordId, verdict: Verdict) {
        let Some(entry) = self.entries.get_mut(&id) else {
            return;
        };
        if verdict == Verdict::Release && self.delivery_limit.is_reached(entry.delivery_count) {
            self.discarded.push(id);
        }
        self.held -= usize::from(entry.is_held());
        (entry.stage, self.has_news) = (Stage::Settled(verdict), true);
        self.retries.forget(id);
    }

    /// The records that were handed back on their last delivery since this was last called.
    pub fn take_discarded(&mut self) -> Vec<RecordId> {
        std::mem::take(&mut self.discarded)
    }

    /// Drops the records whose locks are gone and that the application does not have. Returns the
    /// verdicts that are lost with them, and how many were never delivered.
    ///
    /// One released record with an expired lock stays for each partition. It keeps the partition
    /// [paused](Self::paused), and its retries show when the handler works again.
    pub fn sweep(&mut self, now: Instant) -> (Vec<Ack>, usize) {
        let (mut lost, mut undelivered, mut probed) = (Vec::new(), 0, BTreeSet::new());
        self.entries.retain(|&id @ (part, _), entry| {
            if entry.lock.has_run_for(self.lock_term, now) {
                entry.lock = Lock::Expired;
            }
            let has_expired = entry.lock == Lock::Expired;
            let is_probe = has_expired && self.retries.contains(id) && probed.insert(part);
            match entry.stage {
                _ if !entry.lock.is_gone() || entry.is_held() || is_probe => return true,
                Stage::Settled(verdict) => extend_runs(&mut lost, id, entry.last, verdict),
                _ if self.delivery_limit.is_reached(entry.delivery_count) => return true,
                Stage::Waiting(_) => undelivered += usize::from(has_expired),
                _ => self.retries.forget(id),
            }
            false
        });
        (lost, undelivered)
    }

    /// The partitions with a failing record whose lock is not being renewed.
    ///
    /// A fetch would acquire that record again each time its lock expires, and so use up its
    /// deliveries. The pause begins with a third of the term left, which outlasts any long poll.
    pub fn paused(&self, now: Instant) -> BTreeSet<Part> {
        let is_expiring = |entry: &Entry| {
            entry.lock == Lock::Expired || entry.lock.has_run_for(self.lock_term * 2 / 3, now)
        };
        (self.retries.records())
            .filter(|id| self.entries.get(id).is_some_and(is_expiring))
            .map(|(part, _)| part)
            .collect()
    }

    /// Takes out the verdicts to send, as runs in ascending order.
    pub fn collect_verdicts(&mut self) -> Vec<Ack> {
        let mut acks = Vec::new();
        self.entries.retain(|&id, entry| {
            let Stage::Settled(verdict) = entry.stage else {
                return true;
            };
            extend_runs(&mut acks, id, entry.last, verdict);
            false
        });
        self.has_news = false;
        acks
    }

    /// Every lock that is worth renewing, once any of them has run a third of its term.
    pub fn renewals(&self, now: Instant) -> Vec<Ack> {
        let renewable = self.entries.iter().filter(|(_, entry)| {
            let alive_at = match entry.stage {
                Stage::Settled(_) => return false,
                Stage::Held { .. } => entry.since,
                Stage::Waiting(_) | Stage::Retrying(_) => entry.since.max(self.polled_at),
            };
            !entry.lock.is_gone() && !entry.renewal_refused && now < alive_at + self.patience
        });
        let mut acks = Vec::new();
        if (renewable.clone()).any(|(_, entry)| entry.lock.has_run_for(self.lock_term / 3, now)) {
            renewable.for_each(|(&id, _)| extend_runs(&mut acks, id, id.1, Verdict::Renew));
        }
        acks
    }

    pub fn renewed(&mut self, run: &Ack, renewal: Renewal) {
        let ids = (run.part, run.first)..=(run.part, run.last);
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

    /// When the earliest verdict that is still here was given.
    pub fn oldest_verdict(&self) -> Option<Instant> {
        let settled = self.entries.values().filter(|entry| entry.is_settled());
        settled.map(|entry| entry.since).min()
    }

    /// The record that the application has had the longest, and since when.
    pub fn oldest_held(&self) -> Option<(Instant, RecordId)> {
        let held = self.entries.iter().filter(|(_, entry)| entry.is_held());
        held.map(|(&id, entry)| (entry.since, id)).min()
    }

    /// The unsettled records that lost their lock on their last delivery.
    pub fn only_copies(&self) -> impl Iterator<Item = (Instant, RecordId)> {
        (self.entries.iter())
            .filter(|(_, entry)| entry.lock.is_gone() && !entry.is_settled())
            .filter(|(_, entry)| self.delivery_limit.is_reached(entry.delivery_count))
            .map(|(&id, entry)| (entry.since, id))
    }
}
