//! The records acquired from one broker, from their arrival until a verdict on them is sent.
//!
//! The broker fails all of a partition's acknowledgements if one is for a record that is no longer
//! ours. So nothing is ever sent for a record whose lock is known to be gone.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::Result;
use steady_kafka_protocol::messages::share_fetch::ResponsePartition;
use steady_kafka_protocol::record::{BatchError, RawBatch};
use tokio::time::Instant;

use super::Part;
use super::shelf::{Charge, Shelf, Stored, unreadable};
use crate::TopicPartition;
use crate::message::Message;

/// Far more than a broker locks, and little enough that a false claim cannot exhaust memory.
const MOST_ENTRIES: usize = 1 << 20;

/// What an acknowledgement says, numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    NoRecord = 0,
    Accept = 1,
    Release = 2,
    Reject = 3,
    Renew = 4,
}

impl Verdict {
    /// Whether the record comes again against the application's will if this is lost.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Accept | Self::Reject)
    }
}

/// A verdict on a run of offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ack {
    pub part: Part,
    pub first: i64,
    pub last: i64,
    pub verdict: Verdict,
}

/// Names one delivery of a record.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    pub part: Part,
    pub offset: i64,
    pub delivery_count: i16,
    serial: u64,
}

#[derive(Debug)]
enum Stage {
    Waiting(Arc<Stored>),
    Held { serial: u64, _charge: Arc<Charge> },
    Settled(Verdict),
}

#[derive(Debug)]
struct Entry {
    /// Only offsets without records are kept as a run.
    last: i64,
    delivery_count: i16,
    stage: Stage,
    /// When it was acquired, delivered, kept alive or settled, whichever came last.
    since: Instant,
    /// No later than the broker began its lock's term. `None` if the lock is gone.
    locked_at: Option<Instant>,
    renewal_refused: bool,
}

#[derive(Debug)]
pub(super) struct Ledger {
    entries: BTreeMap<(Part, i64), Entry>,
    /// The order of delivery. It may name entries that no longer wait.
    queue: VecDeque<(Part, i64)>,
    pub lock_term: Duration,
    /// How long a record's lock is renewed for.
    patience: Duration,
    deliveries: u64,
    held: usize,
    /// Whether a verdict has been given since they were last collected.
    pub has_news: bool,
}

impl Ledger {
    pub fn new(patience: Duration) -> Self {
        Self {
            entries: BTreeMap::new(),
            queue: VecDeque::new(),
            lock_term: Duration::from_secs(30),
            patience,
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
        mut reply: ResponsePartition,
        charge: &Arc<Charge>,
        asked: Instant,
    ) -> Result<()> {
        let mut batch = None::<Arc<Stored>>;
        reply.acquired_records.sort_by_key(|run| run.first_offset);
        for run in &reply.acquired_records {
            let mut offset = run.first_offset;
            while offset <= run.last_offset {
                while batch.as_ref().is_none_or(|b| b.raw.last_offset() < offset) {
                    let next = RawBatch::split(&mut reply.records);
                    let next = next.map_err(|error| unreadable(partition, offset, &error))?;
                    // Offsets past the last whole batch may have records, so they get no verdict.
                    let Some(raw) = next else { return Ok(()) };
                    // Its header is about to be trusted to say which offsets have no record.
                    (raw.verify()).map_err(|error| unreadable(partition, offset, &error))?;
                    let (partition, reply) = (partition.clone(), charge.clone());
                    batch = Some(Arc::new(Stored {
                        raw,
                        partition,
                        reply,
                    }));
                }
                let Some(stored) = &batch else { break };
                if self.entries.len() >= MOST_ENTRIES {
                    let error = BatchError::Corrupt("it claims over a million acquired offsets");
                    return Err(unreadable(partition, offset, &error));
                }
                let no_record = Stage::Settled(Verdict::NoRecord);
                // A compressed set of format 0 or 1 hides its first offset until it is inflated.
                let states_base = stored.raw.magic() >= 2 || !stored.raw.is_compressed();
                let (last, stage) = match stored.raw.base_offset() {
                    base if states_base && offset < base => {
                        (run.last_offset.min(base - 1), no_record)
                    }
                    _ if stored.raw.is_control() => (offset, no_record),
                    _ => (offset, Stage::Waiting(stored.clone())),
                };
                let entry = Entry {
                    last,
                    delivery_count: run.delivery_count,
                    stage,
                    since: asked,
                    locked_at: Some(asked),
                    renewal_refused: false,
                };
                self.enter((part, offset), entry, asked);
                let Some(next) = last.checked_add(1) else {
                    break;
                };
                offset = next;
            }
        }
        Ok(())
    }

    /// A record that comes back while it is being handled, or finished, is not delivered twice.
    fn enter(&mut self, key: (Part, i64), entry: Entry, now: Instant) {
        if let Some(known) = self.entries.get_mut(&key) {
            let carries_on = match known.stage {
                Stage::Waiting(_) => false,
                Stage::Held { .. } => now < known.since + self.patience,
                Stage::Settled(verdict) => verdict.is_final(),
            };
            if carries_on {
                (known.locked_at, known.renewal_refused) = (entry.locked_at, false);
                return;
            }
            self.held -= usize::from(matches!(known.stage, Stage::Held { .. }));
        }
        match entry.stage {
            Stage::Waiting(_) => self.queue.push_back(key),
            _ => self.has_news = true,
        }
        self.entries.insert(key, entry);
    }

    /// The next record. One that must be inflated first stays while the budget is spent, provided
    /// that `room_will_come`.
    pub fn take(
        &mut self,
        shelf: &mut Shelf,
        room_will_come: bool,
        now: Instant,
    ) -> Result<Option<(Message, Ticket)>> {
        while let Some(key @ (part, offset)) = self.queue.pop_front() {
            let Some(entry) = self.entries.get_mut(&key) else {
                continue;
            };
            let Stage::Waiting(stored) = &entry.stage else {
                continue;
            };
            let Some(locked_at) = entry.locked_at else {
                continue;
            };
            // It keeps its place until it is swept, since a renewal may be on its way.
            let has_run_out = now >= locked_at + self.lock_term;
            if has_run_out || (shelf.is_too_full_for(stored) && room_will_come) {
                self.queue.push_front(key);
                break;
            }
            entry.since = now;
            let Some((message, _charge)) = shelf.read(stored, offset)? else {
                (entry.stage, self.has_news) = (Stage::Settled(Verdict::NoRecord), true);
                continue;
            };
            (self.deliveries, self.held) = (self.deliveries + 1, self.held + 1);
            let (serial, delivery_count) = (self.deliveries, entry.delivery_count);
            entry.stage = Stage::Held { serial, _charge };
            return Ok(Some((
                message,
                Ticket {
                    part,
                    offset,
                    delivery_count,
                    serial,
                },
            )));
        }
        Ok(None)
    }

    /// `None` if a later delivery of the record has taken this one's place.
    fn held_under(&mut self, ticket: Ticket) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(&(ticket.part, ticket.offset))?;
        matches!(entry.stage, Stage::Held { serial, .. } if serial == ticket.serial)
            .then_some(entry)
    }

    pub fn keep_alive(&mut self, ticket: Ticket, now: Instant) {
        if let Some(entry) = self.held_under(ticket) {
            entry.since = now;
        }
    }

    /// Returns whether the verdict was taken.
    pub fn settle(&mut self, ticket: Ticket, verdict: Verdict, now: Instant) -> bool {
        let Some(entry) = self.held_under(ticket) else {
            return false;
        };
        (entry.stage, entry.since) = (Stage::Settled(verdict), now);
        (self.held, self.has_news) = (self.held - 1, true);
        true
    }

    /// Gives back what has not been delivered.
    pub fn release_waiting(&mut self) {
        self.queue.clear();
        for entry in self.entries.values_mut() {
            if matches!(entry.stage, Stage::Waiting(_)) {
                entry.stage = Stage::Settled(Verdict::Release);
            }
        }
    }

    /// Gives back what the application still has.
    pub fn release_held(&mut self) {
        for entry in self.entries.values_mut() {
            if matches!(entry.stage, Stage::Held { .. }) {
                entry.stage = Stage::Settled(Verdict::Release);
            }
        }
        self.held = 0;
    }

    /// Drops the undelivered and the settled records whose locks are gone. Returns the verdicts
    /// that are lost with them, and how many were never delivered.
    pub fn sweep(&mut self, now: Instant) -> (Vec<Ack>, usize) {
        let (mut lost, mut undelivered) = (Vec::new(), 0);
        self.entries.retain(|&(part, first), entry| {
            let ran_out = entry.locked_at.take_if(|at| now >= *at + self.lock_term);
            match entry.stage {
                _ if entry.locked_at.is_some() => return true,
                Stage::Held { .. } => return true,
                Stage::Waiting(_) => undelivered += usize::from(ran_out.is_some()),
                Stage::Settled(verdict) => lost.push(Ack {
                    part,
                    first,
                    last: entry.last,
                    verdict,
                }),
            }
            false
        });
        (lost, undelivered)
    }

    /// Takes out the verdicts to send, as runs in ascending order.
    pub fn collect_verdicts(&mut self) -> Vec<Ack> {
        let mut acks = Vec::new();
        self.entries.retain(|&key, entry| {
            let Stage::Settled(verdict) = entry.stage else {
                return true;
            };
            extend_runs(&mut acks, key, entry.last, verdict);
            false
        });
        self.has_news = false;
        acks
    }

    /// Every lock that is worth renewing, once any of them has run a third of its term.
    pub fn renewals(&self, now: Instant) -> Vec<Ack> {
        let renewable = self.entries.iter().filter_map(|(&key, entry)| {
            let is_open = !matches!(entry.stage, Stage::Settled(_));
            let wanted = is_open && !entry.renewal_refused && now < entry.since + self.patience;
            Some((key, entry.locked_at.filter(|_| wanted)?))
        });
        let mut acks = Vec::new();
        if renewable
            .clone()
            .any(|(_, at)| now >= at + self.lock_term / 3)
        {
            renewable.for_each(|(key, _)| extend_runs(&mut acks, key, key.1, Verdict::Renew));
        }
        acks
    }

    /// Records a renewal, or its refusal. A group may forbid renewals, so a refusal does not mean
    /// that the lock is gone.
    pub fn renewed(&mut self, run: &Ack, at: Option<Instant>) {
        for (_, entry) in self
            .entries
            .range_mut((run.part, run.first)..=(run.part, run.last))
        {
            (entry.locked_at, entry.renewal_refused) = (at.or(entry.locked_at), at.is_none());
        }
    }

    pub fn lose_all_locks(&mut self) {
        self.queue.clear();
        (self.entries.values_mut()).for_each(|entry| entry.locked_at = None);
    }

    /// When the earliest verdict that is still here was given.
    pub fn oldest_verdict(&self) -> Option<Instant> {
        let settled = (self.entries.values()).filter(|e| matches!(e.stage, Stage::Settled(_)));
        settled.map(|entry| entry.since).min()
    }

    /// The record that the application has had the longest, and since when.
    pub fn oldest_held(&self) -> Option<(Instant, Part, i64)> {
        let held = (self.entries.iter()).filter(|(_, e)| matches!(e.stage, Stage::Held { .. }));
        held.map(|(&(part, offset), entry)| (entry.since, part, offset))
            .min()
    }
}

fn extend_runs(acks: &mut Vec<Ack>, (part, first): (Part, i64), last: i64, verdict: Verdict) {
    match acks.last_mut() {
        Some(run) if (run.part, run.verdict) == (part, verdict) && run.last + 1 == first => {
            run.last = last
        }
        _ => acks.push(Ack {
            part,
            first,
            last,
            verdict,
        }),
    }
}
