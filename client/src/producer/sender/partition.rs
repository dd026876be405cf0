//! One partition as the sender sees it: its sealed batches, its open one, its leader and its errors.

use steady_kafka_protocol::{BrokerId, ErrorCode};
use tokio::time::Instant;

use crate::error::{Error, ErrorKind};
use crate::health::{Finding, ProblemKind};
use crate::producer::batch::Buffered;
use crate::producer::partition::{Attempt, BaseSequence, BatchLimits, PartitionQueue, Settled};
use crate::producer::timeouts::{GRACE, MEMORY};
use crate::producer::verdict::Verdict;
use crate::producer::window::{Linger, OpenBatch};
use crate::retry::OngoingError;

/// After this many failed attempts in a row, a partition is no longer merely waiting its turn.
const FAILURES_BEFORE_STALL: u32 = 4;

/// Its batches in flight are all at one broker, since two could answer in any order. It lasts as
/// long as the producer, whatever the metadata says, because its sequence numbers must.
pub(super) struct PartitionSender {
    queue: PartitionQueue,
    open: Option<OpenBatch>,
    leader: Option<BrokerId>,
    sent_to: BrokerId,
    /// Whether it is in its leader's queue.
    is_listed: bool,
    /// Whether the transaction allows writes, or `None` if it has not been asked. A transaction ends
    /// only when its records are settled, so this is forgotten whenever the partition has none.
    is_admitted: Option<bool>,
    /// A broker's error and when it was last given, until a batch is stored.
    broker_error: Option<(OngoingError, Instant)>,
    /// Why records pass their own deadlines, and when one last did, until a batch is stored. They may
    /// all be withdrawn before any has waited long enough to count as a stall.
    missed_deadlines: Option<(Finding, Instant)>,
    stopped: Option<OngoingError>,
    /// A stall counts from this time at the earliest, because this process was paused.
    earliest_stall: Option<Instant>,
}

impl PartitionSender {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            queue: PartitionQueue::new(seed),
            open: None,
            leader: None,
            sent_to: BrokerId::NONE,
            is_listed: false,
            is_admitted: None,
            broker_error: None,
            missed_deadlines: None,
            stopped: None,
            earliest_stall: None,
        }
    }

    pub(super) fn queue(&self) -> &PartitionQueue {
        &self.queue
    }

    /// Runs `change` on the sealed batches.
    pub(super) fn update<T>(&mut self, change: impl FnOnce(&mut PartitionQueue) -> T) -> T {
        let result = change(&mut self.queue);
        self.is_admitted = self.is_admitted.filter(|_| self.has_records());
        result
    }

    pub(super) fn push(&mut self, buffered: Buffered, now: Instant) {
        for batch in buffered.batches {
            let opened = self.open.take().map_or(now, |open| open.since);
            self.queue.push(batch, opened, now);
        }
        self.open = buffered.open;
        let earlier = self.stopped.take();
        self.stopped = (buffered.stopped).map(|error| OngoingError::after(earlier, error, now));
    }

    pub(super) fn has_records(&self) -> bool {
        self.open.is_some() || !self.queue.is_empty()
    }

    pub(super) fn open(&self) -> Option<OpenBatch> {
        self.open
    }

    pub(super) fn leader(&self) -> Option<BrokerId> {
        self.leader
    }

    /// The broker that it waits for.
    pub(super) fn broker(&self) -> Option<BrokerId> {
        Some(self.sent_to)
            .filter(|_| self.queue.is_in_flight())
            .or(self.leader)
    }

    /// A partition with a new leader is no longer listed.
    pub(super) fn set_leader(&mut self, leader: Option<BrokerId>) {
        if std::mem::replace(&mut self.leader, leader) != leader {
            self.queue.handle_new_leader();
            self.is_listed = false;
        }
    }

    pub(super) fn is_listed(&self) -> bool {
        self.is_listed
    }

    /// Returns whether it was listed before.
    pub(super) fn set_listed(&mut self, is_listed: bool) -> bool {
        std::mem::replace(&mut self.is_listed, is_listed)
    }

    pub(super) fn is_admitted(&self) -> Option<bool> {
        self.is_admitted
    }

    pub(super) fn set_admitted(&mut self, is_admitted: bool) {
        self.is_admitted = Some(is_admitted).filter(|_| self.has_records());
    }

    /// When its next batch may go to its leader, and whether a caller waits for that batch.
    pub(super) fn due(&self, linger: Linger, now: Instant) -> Option<(Instant, bool)> {
        if !self.queue.is_open() || self.broker() != self.leader || self.is_admitted == Some(false)
        {
            return None;
        }
        let ready = match self.queue.next_size() {
            Some(_) => now,
            None => linger.end(self.open?),
        };
        let retry_at = self.queue.retry_at().filter(|at| *at > now);
        let is_awaited = self.open.is_some_and(|open| open.is_awaited) && retry_at.is_none();
        Some((retry_at.map_or(ready, |at| at.max(ready)), is_awaited))
    }

    /// Continues in a transaction's epoch. That fails if the sequence has a hole, which only a new
    /// epoch from the coordinator can close.
    pub(super) fn follow(&mut self, first_sequence: BaseSequence) -> Result<(), Error> {
        if self.queue.follow(first_sequence) {
            return Ok(());
        }
        let hole = || Error::new(ErrorKind::Broker, "an earlier record has failed");
        Err(self.broker_error().cloned().unwrap_or_else(hole))
    }

    /// Puts its next batch in the request with this number. That can also fail batches.
    pub(super) fn take(
        &mut self,
        limits: &BatchLimits,
        request: u64,
        now: Instant,
    ) -> (Option<Attempt>, Vec<Settled>) {
        let mut settled = Vec::new();
        self.sent_to = self.leader.unwrap_or(BrokerId::NONE);
        let attempt = self.update(|queue| queue.take(limits, request, now, &mut settled));
        (attempt, settled)
    }

    pub(super) fn broker_error(&self) -> Option<&Error> {
        self.broker_error
            .as_ref()
            .map(|(ongoing, _)| &ongoing.error)
    }

    /// Remembers a broker's answer to a batch, before the queue is given it.
    pub(super) fn note_answer(&mut self, verdict: &Verdict, now: Instant) {
        let is_out_of_sequence = matches!(verdict, Verdict::OutOfSequence(_));
        let error = match verdict.error() {
            None => return (self.broker_error, self.missed_deadlines) = (None, None),
            // This is one of the two answers that a duplicate check expects.
            Some(_) if is_out_of_sequence && self.queue.is_checking_for_duplicate() => return,
            Some(error) => error.clone(),
        };
        tracing::debug!(target: "steady_kafka::producer", event = "batch_refused", "{error}");
        let known = self.broker_error.take().map(|(known, _)| known);
        if known.is_none()
            && error.code() == Some(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER.0)
            && self.queue.is_sound()
            && let (Some(topic), Some(partition)) = (error.topic(), error.partition())
        {
            let broker = self.sent_to;
            tracing::warn!(
                target: "steady_kafka::producer",
                event = "sequence_lost",
                broker = broker.0,
                topic,
                partition,
                "broker {broker} no longer has the last records stored in {topic} partition {partition}: they were deleted, or lost with their leader, through acks=1 or an unclean election",
            );
        }
        let ongoing = match known {
            // The batches behind a refused one are out of sequence, which is not the cause.
            Some(known) if is_out_of_sequence => known,
            known => OngoingError::after(known, error, now),
        };
        self.broker_error = Some((ongoing, now));
    }

    /// `finding` begins at the present time.
    pub(super) fn note_missed_deadline(&mut self, mut finding: Finding) {
        let now = finding.since;
        finding.since = self
            .missed_deadlines
            .as_ref()
            .map_or(now, |(first, _)| first.since);
        self.missed_deadlines = Some((finding, now));
    }

    /// The problem of a partition whose records keep passing their deadlines.
    pub(super) fn missed_deadlines(&self) -> Option<Finding> {
        let (finding, last) = self.missed_deadlines.as_ref()?;
        (*last >= finding.since + GRACE).then(|| finding.clone())
    }

    /// Since when it has had sealed batches and made no progress. While it only waits its turn, the
    /// time at which its broker `last_stored` any other batch counts as progress.
    pub(super) fn stalled_since(&self, last_stored: Option<Instant>) -> Option<Instant> {
        let waits_its_turn =
            self.broker_error.is_none() && self.queue.failures() < FAILURES_BEFORE_STALL;
        let own = Some(self.queue.stalled_since()?).max(self.earliest_stall);
        own.max(last_stored.filter(|_| waits_its_turn))
    }

    pub(super) fn set_earliest_stall(&mut self, at: Instant) {
        self.earliest_stall = Some(at);
    }

    /// Forgets an old error, and returns whether there is then nothing left to watch or to list.
    pub(super) fn retire(&mut self, now: Instant) -> bool {
        if self.queue.is_empty() {
            self.broker_error.take_if(|(_, last)| now >= *last + MEMORY);
        }
        self.missed_deadlines
            .take_if(|(_, last)| now >= *last + MEMORY);
        let is_idle = !self.has_records()
            && self.broker_error.is_none()
            && self.missed_deadlines.is_none()
            && self.stopped.is_none();
        self.is_listed &= !is_idle;
        is_idle
    }

    /// Without sealed batches, it is a problem only while it is stopped or keeps being refused.
    pub(super) fn idle_finding(&self) -> Option<Finding> {
        let refused = self.broker_error.as_ref();
        let lasting = refused.filter(|(ongoing, last)| *last >= ongoing.since + GRACE);
        let ongoing = self
            .stopped
            .as_ref()
            .or(lasting.map(|(ongoing, _)| ongoing))?;
        Some(ongoing.finding(ProblemKind::PartitionFailing))
    }
}
