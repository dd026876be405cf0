//! The consumer's flow controller: how much to fetch, when, and for which partitions.
//!
//! [`FetchWindow`] owns the memory budget, and a [`FetchSizer`] sizes the requests to one broker.
//! Neither does I/O or reads a clock. Together they keep these true:
//!
//! - Queued and decoded batches and the fetches in flight fit the budget, give or take one batch.
//! - A partition is fetched until its queue reaches a high mark, and again once the queue is below
//!   half of that. The mark is an equal share of the prefetch, and at least about one large batch.
//! - Beyond the one decoded batch that it is working on, no partition keeps memory that another
//!   needs in order to move. Neither fetching nor decoding takes the last of the room, and if the
//!   room runs out all the same, the longest queues are dropped.
//! - A request shrinks for low bandwidth and for a quota, but never for a broker that is slow to
//!   answer, nor for a pause of this process.
//! - Fetches that a quota refuses become so rare that they do not use up the quota themselves.

mod broker;

use std::time::Duration;

use tokio::time::Instant;

pub(crate) use broker::{FetchSizer, LinkEstimate};

const MIB: usize = 1 << 20;
/// The shortest time that a broker is asked to wait for records. It is never zero, because Tansu
/// answers such a fetch without reading its log.
pub(crate) const SHORTEST_WAIT: Duration = Duration::from_millis(5);
/// On a short link, a larger fetch is no faster and only takes more memory and cache.
const AMPLE_FETCH: usize = 4 * MIB;
/// The bytes a second that a fetch is sized to sustain across a long round trip.
const TOP_RATE: f64 = 1e9;
/// Where requests start. A broker makes a client wait for every byte by which one reply would have
/// exceeded its quota, so requests only double from one reply to the next.
const FIRST_FETCH: usize = 256 << 10;
/// The time over which a broker measures a quota by default (`quota.window.num`).
const QUOTA_WINDOW: Duration = Duration::from_secs(10);
/// The longest throttle time that `request_percentage` gives (`quota.window.size.seconds`). Smaller
/// fetches would only exceed that quota further.
pub(crate) const LONGEST_REQUEST_THROTTLE: Duration = Duration::from_secs(1);
/// A broker has forgotten a request after this long, since it keeps one sample beyond the window.
const LONGEST_QUOTA_PAUSE: Duration = Duration::from_secs(12);
/// The least time between two fetches from a broker while the receiver has enough to go on with.
/// A fast receiver then reads from a few cached buffers, and a slow one has every partition served.
const FETCH_INTERVAL: Duration = Duration::from_millis(50);
/// How long a partition waits for memory before other partitions' queues are dropped for it.
const RECLAIM_AFTER: Duration = Duration::from_millis(250);

/// The bytes that some batches take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MemoryUsage {
    /// Batches that are still as they were fetched. They can be dropped and fetched again.
    pub(crate) queued: usize,
    /// Decoded batches that have an unfinished record.
    pub(crate) decoded: usize,
}

impl MemoryUsage {
    pub(crate) fn total(self) -> usize {
        self.queued + self.decoded
    }
}

/// What a broker's next fetch competes with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Contention {
    /// How many brokers have partitions to fetch.
    pub(crate) brokers: usize,
    /// The bytes that the fetches in flight may still bring.
    pub(crate) reserved: usize,
    /// Whether the receiver has asked for a record and found none.
    pub(crate) is_receiver_waiting: bool,
}

/// Whether a fetch may be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    /// Now, for this many bytes.
    Fetch(usize),
    /// Not before this time, or before the queues have drained.
    Wait(Instant),
    /// Not before memory is freed.
    NoRoom,
}

/// The memory budget of one consumer, and its division among the partitions.
#[derive(Debug)]
pub(crate) struct FetchWindow {
    limit: usize,
    usage: MemoryUsage,
    /// How many partitions have queued batches.
    queues: usize,
    /// How many queued bytes keep the links busy. The partitions share them.
    prefetch: usize,
    /// Set while a fetch is held back: fewer queued bytes than this are worth another look.
    refill_below: Option<usize>,
    /// Whether a fetch that is held back could go if the receiver ran out of records: it only waits
    /// for its time, or memory has been freed. Otherwise the two tasks would wake each other for ever.
    may_admit: bool,
    out_of_memory_since: Option<Instant>,
}

impl FetchWindow {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            usage: MemoryUsage::default(),
            queues: 0,
            prefetch: 2 * AMPLE_FETCH,
            refill_below: None,
            may_admit: false,
            out_of_memory_since: None,
        }
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    pub(crate) fn usage(&self) -> MemoryUsage {
        self.usage
    }

    /// One partition's usage has changed. Returns whether a fetch that was held back may now go.
    #[inline]
    pub(crate) fn handle_usage(&mut self, before: MemoryUsage, after: MemoryUsage) -> bool {
        self.usage.queued = self.usage.queued + after.queued - before.queued;
        self.usage.decoded = self.usage.decoded + after.decoded - before.decoded;
        self.queues = self.queues + usize::from(after.queued > 0) - usize::from(before.queued > 0);
        let has_drained = after.queued < before.queued || after.decoded < before.decoded;
        let queued = self.usage.queued;
        self.may_admit |= has_drained;
        has_drained && self.refill_below.take_if(|mark| queued < *mark).is_some()
    }

    /// The receiver has run out of records. Returns whether a fetch that was held back may now go.
    pub(crate) fn handle_receiver_waiting(&mut self) -> bool {
        std::mem::take(&mut self.may_admit) && self.refill_below.take().is_some()
    }

    /// The queue length at which a partition is no longer fetched.
    pub(crate) fn high_mark(&self) -> usize {
        let share = self.prefetch / self.queues.max(1);
        share.max(MIB).min(self.limit / 4).max(1)
    }

    /// Whether a partition that has `own` decoded bytes may decode its next batch. Once all have
    /// `unrestricted` bytes together, each gets only a small part of what is left. A lone batch is
    /// admitted whatever its size.
    #[inline]
    pub(crate) fn may_decode(&self, own: usize, unrestricted: usize, is_compressed: bool) -> bool {
        let decoded = self.usage.decoded;
        let has_room = !is_compressed || self.usage.total() < self.limit;
        let is_fair = decoded < unrestricted || own <= self.limit.saturating_sub(decoded) / 16;
        decoded == 0 || (has_room && is_fair)
    }

    /// How many more bytes may be fetched, beside the `reserved` ones that are on their way.
    ///
    /// While the receiver is behind, queues end at half of the budget, which leaves the other half
    /// to decode them into. One fetch takes half of what is left, so the next partition finds room.
    ///
    /// While the receiver keeps up, one fetch may take all but an eighth of the budget, as it must
    /// to fill a long link. That allowance falls three times as fast as the queues grow, and is gone
    /// before they have a third of the budget.
    pub(crate) fn room(&self, reserved: usize) -> usize {
        let (limit, MemoryUsage { queued, decoded }) = (self.limit, self.usage);
        let free = limit.saturating_sub(queued + decoded + reserved);
        let while_behind = (limit / 2).saturating_sub(queued + reserved).min(free);
        let while_keeping_up = (limit - limit / 8).saturating_sub(3 * queued + decoded + reserved);
        while_keeping_up.max(while_behind.div_ceil(2))
    }

    /// Decides on the next fetch from one broker.
    pub(crate) fn admit(
        &mut self,
        broker: &mut FetchSizer,
        link: LinkEstimate,
        contention: Contention,
        now: Instant,
    ) -> Admission {
        let brokers = contention.brokers.max(1);
        self.prefetch = (2 * brokers).saturating_mul(link.ample_fetch());
        let wanted = broker.size(link).min(self.limit.div_ceil(brokers));
        let room = self.room(contention.reserved);
        // This much keeps the fastest receiver busy until the next reply begins.
        let low_mark = (self.prefetch / 4).min(self.limit / 4).max(1);
        let is_urgent = contention.is_receiver_waiting || self.usage.queued < low_mark;
        let due = broker.last_fetch().map(|at| at + FETCH_INTERVAL);
        let admission = match due.filter(|&due| now < due && !is_urgent) {
            _ if room == 0 => Admission::NoRoom,
            Some(due) => Admission::Wait(due),
            None => return Admission::Fetch(broker.start_fetch(wanted.min(room), now)),
        };
        self.may_admit |= admission != Admission::NoRoom;
        self.refill_below = self.refill_below.max(Some(low_mark));
        admission
    }

    /// Takes note of whether anything waits for memory. Once it has waited long enough, returns how
    /// many queued bytes to drop.
    pub(crate) fn poll_reclaim(&mut self, is_out_of_memory: bool, now: Instant) -> Option<usize> {
        if !is_out_of_memory {
            self.out_of_memory_since = None;
            return None;
        }
        let since = self.out_of_memory_since.get_or_insert(now);
        if now < *since + RECLAIM_AFTER {
            return None;
        }
        *since = now;
        let spare = self.limit.div_ceil(16);
        let over_the_budget = (self.usage.total() + spare).saturating_sub(self.limit);
        let over_its_half = (self.usage.queued + spare).saturating_sub(self.limit / 2);
        Some(if self.room(0) == 0 {
            over_the_budget.max(over_its_half)
        } else {
            0
        })
    }

    /// When [`poll_reclaim`](Self::poll_reclaim) is due.
    pub(crate) fn next_timeout(&self) -> Option<Instant> {
        self.out_of_memory_since.map(|since| since + RECLAIM_AFTER)
    }
}

#[cfg(test)]
mod tests;
