//! What each event means for the batches that the producer holds. The `gather` module makes
//! requests of them.
//!
//! The [`Sender`] is a state machine. It holds no connection, takes none of the producer's locks and
//! reads no clock: the driver gives it each [`Event`] with the time, and carries out each [`Action`].
//! A step costs what the partitions with records cost, and the idle ones nothing.

mod broker;
mod deadline;
mod diagnosis;
mod event;
mod expiry;
mod gather;
mod partition;
mod producer_id;
mod router;
mod table;
#[cfg(test)]
mod tests;
mod topic;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::compression::Codec;
use steady_kafka_protocol::messages::InitProducerIdRequest;
use steady_kafka_protocol::{BrokerId, ErrorCode, RetryClass};
use tokio::time::Instant;

use self::broker::BrokerQueue;
use self::deadline::DeadlineTimers;
use self::diagnosis::Diagnosis;
pub(super) use self::event::{Action, Downgrades, Event};
use self::expiry::{Expiry, Stall};
use self::gather::{GatherStep, Gatherer, Sources};
use self::producer_id::ProducerIdState;
use self::router::Router;
use super::PartitionKey;
use super::batch::{Batch, Buffered};
use super::partition::{PartitionQueue, Settled, gap_error};
use super::request::Reply;
use super::timeouts::{GRACE, Timeouts};
use super::transaction::TxnStatus;
use super::verdict::{Answers, Verdict};
use super::window::{BrokerWindow, Quota, SendWindow, SentBatch};
use crate::error::{Annotate, Error, ErrorKind};
use crate::health::ProblemKind;
use crate::net::Uplink;

/// How long an abort waits for the answers to the batches in flight.
const ABORT_WAIT: Duration = Duration::from_secs(2);

pub(super) struct SenderSettings {
    pub(super) timeouts: Timeouts,
    pub(super) linger: Duration,
    pub(super) codec: Codec,
    /// The most that several batches may take in one request.
    pub(super) request_max: usize,
    /// How many requests may be compressed at once.
    pub(super) encoders: usize,
    pub(super) gapless: bool,
    pub(super) require_idempotence: bool,
    pub(super) transactional_id: Option<Arc<str>>,
}

/// Every batch that it is given comes out in exactly one [`Action::Settle`]. Actions that events have
/// caused are handed out before any further batch is put in a request.
pub(super) struct Sender {
    timeouts: Timeouts,
    gapless: bool,
    router: Router,
    window: SendWindow,
    producer_id: ProducerIdState,
    transaction: Option<TxnStatus>,
    gatherer: Gatherer,
    deadlines: DeadlineTimers,
    actions: VecDeque<Action>,
    /// These are handed out together, after the actions.
    settled: Vec<Settled>,
}

impl Sender {
    pub(super) fn new(settings: SenderSettings, seed: u64, now: Instant) -> Self {
        Self {
            router: Router::new(settings.codec, seed),
            window: SendWindow::new(settings.linger, settings.timeouts.request),
            producer_id: ProducerIdState::new(settings.require_idempotence, !seed, now),
            transaction: None,
            gatherer: Gatherer::new(
                settings.request_max,
                settings.encoders,
                settings.transactional_id,
            ),
            deadlines: DeadlineTimers::default(),
            actions: VecDeque::new(),
            settled: Vec::new(),
            timeouts: settings.timeouts,
            gapless: settings.gapless,
        }
    }

    /// The partitions that have records, or have had an error lately.
    pub(super) fn active(&self) -> Vec<PartitionKey> {
        self.router.active().iter().copied().collect()
    }

    /// Whether there is anything for an [`Event::Tick`] to check.
    pub(super) fn is_busy(&self) -> bool {
        !self.router.active().is_empty() || self.window.has_requests()
    }

    /// The size past which an open batch does not linger.
    pub(super) fn linger_size(&self) -> usize {
        self.window.linger().size()
    }

    pub(super) fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Metadata(view) => {
                for key in self.router.handle_metadata(view, now) {
                    self.schedule(key, now);
                }
                for id in self.router.remove_departed(|id| self.window.is_idle(id)) {
                    self.window.forget(id);
                    self.actions.push_back(Action::Disconnect(id));
                }
                self.publish();
            }
            Event::Buffered(key, name, buffered) => {
                self.router.activate(key, name, now);
                self.handle_buffered(key, buffered, None, now);
            }
            Event::Stopped(key, buffered) => {
                let error = buffered.stopped.clone();
                self.handle_buffered(key, buffered, error, now);
            }
            Event::Flush(at) => self.flush(at, now),
            Event::OutOfMemory(key) if self.will_free_memory(key) => {}
            Event::OutOfMemory(_) => self.flush(now, now),
            Event::Close => {
                self.window.close();
                self.flush(now, now);
            }
            Event::Connected(broker, result, uplink) => {
                if let Some(queue) = self.router.brokers().get(&broker.id)
                    && result.is_err()
                {
                    self.refresh(queue.ready().clone().into());
                }
                self.router
                    .update_broker(broker.id, |queue| queue.handle_connected(&broker, result));
                self.window.broker_mut(broker.id).set_uplink(uplink);
                self.window.adapt();
            }
            Event::Disconnected(id) => self
                .router
                .update_broker(id, BrokerQueue::handle_disconnected),
            Event::ProducerId(id, reply) => {
                self.router
                    .update_broker(id, |queue| queue.set_asked_for_id(false));
                self.producer_id.handle_response(reply, now);
                self.publish();
            }
            Event::Encoded(request) => {
                self.gatherer.handle_encoded();
                for part in request.parts.iter().filter(|_| request.failure.is_none()) {
                    if let Some(topic) = self.router.topic_mut(part.key) {
                        topic.handle_encoded(part.attempt.payload.size(), part.wire_size());
                    }
                }
                let window = self.window.broker_mut(request.broker);
                window.handle_sent(request.wire_size(), now);
                self.actions.push_back(Action::Send(request));
            }
            Event::Response(id, reply, uplink) => self.handle_response(id, reply, uplink, now),
            Event::Liveness(id, was_answered) => {
                self.window
                    .broker_mut(id)
                    .handle_liveness(was_answered, now);
                if was_answered {
                    self.router
                        .update_broker(id, |queue| queue.handle_response(None, None));
                }
            }
            Event::Transaction(status) => self.handle_transaction(status, now),
            Event::Admitted(key) => {
                self.router.partition_mut(key).set_admitted(true);
                self.schedule(key, now);
            }
            Event::Tick(quotas) => self.handle_tick(quotas, now),
            Event::Paused(pause) => {
                self.window.handle_pause(pause, now);
                self.router.handle_pause(pause, now);
            }
            Event::End(error) => {
                for key in self.active() {
                    let cause = self.diagnosis(now).of_stall(key, now).cause;
                    let error = error
                        .clone()
                        .advice(format_args!("It was held up: {cause}"));
                    self.update(key, now, |queue, out| queue.expire(now, &error, out));
                }
            }
        }
    }

    /// The next thing to do.
    pub(super) fn poll_action(&mut self, now: Instant) -> Option<Action> {
        loop {
            if let Some(action) = self.actions.pop_front() {
                return Some(action);
            }
            if let Some(key) = self.deadlines.pop_due(now) {
                self.pass_deadlines(key, now);
                continue;
            }
            if !self.settled.is_empty() {
                return Some(Action::Settle(std::mem::take(&mut self.settled)));
            }
            let mut sources = Sources {
                router: &mut self.router,
                window: &mut self.window,
                producer_id: &mut self.producer_id,
                transaction: self.transaction.as_ref(),
            };
            match self.gatherer.poll(&mut sources, now)? {
                GatherStep::Act(action) => return Some(action),
                GatherStep::Settle(key, settled) => {
                    self.settled = settled;
                    self.review_settled(key, 0);
                }
                GatherStep::Finish(visited, request) => {
                    for key in visited {
                        self.router.partition_mut(key).set_listed(false);
                        self.schedule(key, now);
                    }
                    self.actions.extend(request.map(Action::Encode));
                }
            }
        }
    }

    /// The request for a producer id, if one is due, for a driver that has a connection for it sooner
    /// than the leaders do.
    pub(super) fn poll_producer_id(&mut self, now: Instant) -> Option<InitProducerIdRequest> {
        self.producer_id.poll_request(now)
    }

    /// When to poll again if no event comes first, once a poll has found nothing to do.
    pub(super) fn next_timeout(&self) -> Option<Instant> {
        let times = [self.gatherer.next_timeout(), self.deadlines.next()];
        times.into_iter().flatten().min()
    }

    pub(super) fn diagnosis(&self, now: Instant) -> Diagnosis<'_> {
        let other_cause = match &self.transaction {
            Some(status) => status.error.as_ref().zip(Some(ProblemKind::NoCoordinator)),
            None => self
                .producer_id
                .error()
                .zip(Some(ProblemKind::PartitionFailing)),
        };
        Diagnosis::new(&self.router, &self.window, other_cause, now)
    }

    /// Takes a partition's batches. They fail with `halt`, or if the transaction is aborted.
    fn handle_buffered(
        &mut self,
        key: PartitionKey,
        buffered: Buffered,
        halt: Option<Error>,
        now: Instant,
    ) {
        let aborted = self.transaction.as_ref().and_then(|t| t.aborted.as_ref());
        let halt = halt.or_else(|| Some(aborted?.0.clone()));
        if halt.is_some() && buffered.open.is_some() {
            self.actions.push_back(Action::Seal(key));
        }
        let sealed = buffered.batches.iter().filter_map(Batch::next_deadline);
        let open = buffered.open.and_then(|open| open.deadline);
        self.deadlines.arm(key, sealed.chain(open).min());
        self.router.partition_mut(key).push(buffered, now);
        self.update(key, now, |queue, out| {
            halt.iter().for_each(|error| queue.halt(error, out))
        });
    }

    /// Fails the records of a partition whose own deadlines have passed.
    fn pass_deadlines(&mut self, key: PartitionKey, now: Instant) {
        let partition = self.router.partition(key);
        let open = partition.open().and_then(|open| open.deadline);
        if open.is_some_and(|at| at <= now) {
            self.actions.push_back(Action::Seal(key));
        }
        if partition
            .queue()
            .next_deadline()
            .is_some_and(|at| at <= now)
        {
            let finding = self.diagnosis(now).of_missed_deadline(key);
            let error = finding.cause.clone().with_kind(ErrorKind::Timeout);
            self.router.partition_mut(key).note_missed_deadline(finding);
            // The transaction is aborted, and none of its batches may stay behind for the next one.
            let is_transactional = self.transaction.is_some();
            self.update(key, now, |queue, out| match is_transactional {
                true => queue.expire(now, &error, out),
                false => queue.pass_deadlines(now, &error, out),
            });
        }
        let sealed = self.router.partition(key).queue().next_deadline();
        self.deadlines.arm(key, sealed);
        self.deadlines.arm(key, open.filter(|at| *at > now));
    }

    fn flush(&mut self, at: Instant, now: Instant) {
        // A caller on another thread may have opened its batch after `now` was read.
        self.window.flush(at.max(now));
        self.router
            .brokers_mut()
            .for_each(|queue| queue.restart(now));
    }

    /// Whether answers will free memory for a partition. If not, open batches may hold all of it.
    fn will_free_memory(&self, key: PartitionKey) -> bool {
        if !self.router.partition(key).queue().is_empty() {
            return true;
        }
        let mut brokers = self.router.brokers().iter();
        self.window.has_requests()
            && !brokers.any(|(id, queue)| self.window.is_idle(*id) && !queue.ready().is_empty())
    }

    /// Gives every batch of the broker's oldest request one verdict, whatever the reply lists.
    fn handle_response(&mut self, id: BrokerId, reply: Reply, uplink: Uplink, now: Instant) {
        let window = self.window.broker_mut(id);
        let failure = reply.as_ref().err().map(|failure| failure.error.kind());
        // The next request is smaller then, or none might ever cross between two cuts. The
        // connection has told the link of a timeout itself.
        if failure.is_some_and(|kind| kind != ErrorKind::Timeout)
            && let Some((bytes, waited)) = window.slow_head(now)
        {
            self.actions
                .push_back(Action::ReportLoss(id, bytes, waited));
        }
        let is_size_refused = window.refuses_size(failure, now);
        let Some(request) = window.pop(uplink, now) else {
            return;
        };
        let (answers, mut stored, mut stale) = (reply.as_ref().map(Answers::new), None, Vec::new());
        for batch in request.batches {
            let key = batch.key;
            let verdict = match &answers {
                Ok(answers) => {
                    let verdict = answers.verdict(id, self.router.topic(key).name(), key.partition);
                    self.learn_from(verdict, id, batch, now)
                }
                Err(failure) if is_size_refused => Verdict::hung_up(failure, request.wire_bytes),
                Err(failure) => Verdict::unanswered(failure),
            };
            let has_moved = |code| ErrorCode(code).retry_class() == RetryClass::RefreshMetadata;
            match verdict.error() {
                None => stored = Some(now),
                Some(error) if answers.is_err() || error.code().is_some_and(has_moved) => {
                    stale.push(key)
                }
                Some(_) => {}
            }
            self.update(key, now, |queue, out| {
                queue.handle_verdict(request.number, verdict, now, out)
            });
        }
        let failure = answers.err().map(|failure| failure.error.clone());
        self.router
            .update_broker(id, |queue| queue.handle_response(failure, stored));
        self.refresh(stale);
    }

    /// Makes it known if a broker's answer shows that a topic has to do without something.
    fn learn_from(
        &mut self,
        verdict: Verdict,
        id: BrokerId,
        batch: SentBatch,
        now: Instant,
    ) -> Verdict {
        let topic = self.router.topic(batch.key);
        let (had_old_format, was_in_doubt) = (topic.has_old_format(), topic.is_format_in_doubt());
        let verdict = self.router.learn_from(verdict, batch, now);
        let topic = self.router.topic(batch.key);
        if topic.has_old_format() != had_old_format {
            self.publish();
        } else if was_in_doubt
            && !topic.is_format_in_doubt()
            && let Some(queue) = self.router.brokers().get(&id)
        {
            // The warning has waited for this answer, and no other batch may follow.
            let obstacle = topic.too_old(queue.broker(), "idempotence", "0.11");
            self.producer_id.warn(&obstacle, topic, id);
        }
        verdict
    }

    /// Fails the records of a transaction that is aborted, and asks again for the partitions that
    /// wait to be added when the coordinator has added some.
    fn handle_transaction(&mut self, status: TxnStatus, now: Instant) {
        let known = self.transaction.as_ref();
        let has_added = known.is_some_and(|known| known.additions != status.additions);
        let aborted =
            (status.aborted.clone()).filter(|_| known.is_none_or(|known| known.aborted.is_none()));
        self.transaction = Some(status);
        if !has_added && aborted.is_none() {
            return;
        }
        for key in self.active() {
            let (topic, partition) = (self.router.topic(key), self.router.partition(key));
            if let Some((error, _)) = &aborted {
                self.actions
                    .extend(partition.open().map(|_| Action::Seal(key)));
                self.update(key, now, |queue, out| queue.halt(error, out));
            } else if partition.is_admitted() == Some(false) {
                (self.actions).push_back(Action::AddToTransaction(key, topic.name().clone()));
            }
        }
    }

    fn handle_tick(&mut self, mut quotas: BTreeMap<BrokerId, Quota>, now: Instant) {
        for (id, queue) in self.router.brokers() {
            if (self.window.broker_mut(*id)).handle_tick(quotas.remove(id), now) {
                self.actions
                    .push_back(Action::CheckLiveness(queue.broker().clone()));
            }
        }
        self.window.adapt();
        self.router.retire(now);
        let mut stale = self.active();
        stale.retain(|key| self.inspect(*key, now));
        self.refresh(stale);
    }

    /// Ends whatever wait of a partition has run out. Returns whether its leader is in doubt.
    fn inspect(&mut self, key: PartitionKey, now: Instant) -> bool {
        let (topic, partition) = (self.router.topic(key), self.router.partition(key));
        let (timeouts, since) = (self.timeouts, self.router.stalled_since(key));
        let window = partition.broker().and_then(|id| self.window.broker(id));
        // An open batch that cannot be sent is sealed, which starts its clock. A batch expires as
        // one, so this also keeps much younger records out of it. The usual wait for an
        // acknowledgement does not count, or a late broker would get ever smaller batches.
        let slack = window.map_or(Duration::ZERO, BrokerWindow::latency) + timeouts.delivery / 16;
        if let Some(end) = partition.open().map(|open| self.window.linger().end(open))
            && now > since.map_or(end, |since| since.max(end) + slack)
        {
            self.actions.push_back(Action::Seal(key));
        }
        let head = window.and_then(BrokerWindow::head);
        // A leader can be replaced without a word from the old one.
        let is_in_doubt =
            partition.leader().is_none() || head.is_some_and(|head| now >= head.due + GRACE);
        let Some(since) = since else {
            return partition.has_records() && is_in_doubt;
        };
        let stall = Stall::of(&self.router, key, since, head);
        let aborted = self.transaction.as_ref().and_then(|t| t.aborted.clone());
        let expired = match stall.expiry(timeouts, now) {
            _ if let Some((error, _)) = aborted.filter(|(_, at)| now >= *at + ABORT_WAIT) => {
                Some((now, error))
            }
            Some(Expiry::Missing(error)) => Some((now, error)),
            Some(Expiry::Undelivered) => {
                let (name, index, timeout) = (topic.name(), key.partition, timeouts.delivery);
                let place =
                    format_args!("{name} partition {index} has stored nothing for {timeout:.0?}");
                let error = self.diagnosis(now).of_stall(key, now).cause.context(place);
                Some((now - timeout, error.with_kind(ErrorKind::Timeout)))
            }
            None => None,
        };
        let has_moved = partition.leader().is_some() && partition.broker() != partition.leader();
        self.update(key, now, |queue, out| match expired {
            Some((cutoff, error)) => queue.expire(cutoff, &error, out),
            // An answer that is on its way is worth a wait, since a retry may make a duplicate.
            None if has_moved && now >= since + GRACE => queue.recall(out),
            None => {}
        });
        is_in_doubt
    }

    /// Changes a partition's sealed batches, passes on those that are settled, and schedules the rest.
    fn update(
        &mut self,
        key: PartitionKey,
        now: Instant,
        change: impl FnOnce(&mut PartitionQueue, &mut Vec<Settled>),
    ) {
        let first = self.settled.len();
        (self.router.partition_mut(key)).update(|queue| change(queue, &mut self.settled));
        self.review_settled(key, first);
        self.schedule(key, now);
    }

    /// Names the partition in the errors of its batches, which are the settled ones from `first` on.
    /// In gapless mode a failure first stops the partition, so that a caller who has seen the
    /// failure can resume it.
    fn review_settled(&mut self, key: PartitionKey, first: usize) {
        let mut gap = None;
        for batch in &mut self.settled[first..] {
            if let Err(error) = &mut batch.settlement.result {
                let name = self.router.topic(key).name();
                *error = error.clone().with_partition(name, key.partition);
                if self.gapless && !batch.halted {
                    gap.get_or_insert_with(|| gap_error(name, key.partition, error));
                }
            }
        }
        if let Some(gap) = gap {
            let partition = self.router.partition_mut(key);
            partition.update(|queue| queue.halt(&gap, &mut self.settled));
            self.actions.push_back(Action::Stop(key, gap));
        }
    }

    /// Puts a partition in its leader's queue, once any transaction has admitted it.
    fn schedule(&mut self, key: PartitionKey, now: Instant) {
        if let Some(transaction) = &self.transaction {
            let partition = self.router.partition_mut(key);
            if transaction.aborted.is_some() {
                partition.set_admitted(false);
            } else if partition.has_records() && partition.is_admitted().is_none() {
                partition.set_admitted(false);
                let name = self.router.topic(key).name().clone();
                self.actions.push_back(Action::AddToTransaction(key, name));
            }
        }
        self.router.schedule(key, self.window.linger(), now);
    }

    /// Asks for the metadata of these partitions' topics, and of no other.
    fn refresh(&mut self, mut keys: Vec<PartitionKey>) {
        keys.sort_unstable();
        keys.dedup_by_key(|key| key.topic);
        for key in keys {
            let name = self.router.topic(key).name().clone();
            self.actions.push_back(Action::RefreshTopic(name));
        }
    }

    fn publish(&mut self) {
        self.actions.push_back(Action::Publish(Downgrades {
            lacks_producer_id: matches!(self.producer_id.get(), Some(Err(_))),
            old_format: self.router.old_format().clone(),
        }));
    }
}
