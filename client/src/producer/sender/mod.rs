//! Which batches go to which broker and when, and what becomes of them.
//!
//! The [`Sender`] is a state machine. It holds no connection, takes none of the producer's locks and
//! reads no clock: the driver gives it each [`Event`] with the time, and carries out each [`Action`].
//! A step costs what the partitions with records cost, and the idle ones nothing.

mod broker;
mod diagnosis;
mod draft;
mod event;
mod expiry;
mod partition;
mod producer_id;
mod router;
#[cfg(test)]
mod tests;
mod topic;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::compression::Codec;
use steady_kafka_protocol::{BrokerId, ErrorCode, RetryClass};
use tokio::time::Instant;

use self::broker::BrokerQueue;
use self::diagnosis::Diagnosis;
use self::draft::Draft;
pub(super) use self::event::{Action, Downgrades, Event};
use self::expiry::{Expiry, Stall};
use self::producer_id::ProducerIdState;
use self::router::Router;
use super::PartitionKey;
use super::batch::Buffered;
use super::partition::{BatchLimits, PartitionQueue, Settled, gap_error};
use super::request::{Reply, Request};
use super::timeouts::{GRACE, Timeouts};
use super::transaction::TxnStatus;
use super::verdict::{Answers, Verdict};
use super::window::{BrokerWindow, Quota, SendWindow};
use crate::error::{Annotate, Error, ErrorKind};
use crate::health::ProblemKind;
use crate::net::Uplink;

/// How long an abort waits for the answers to the batches in flight.
const ABORT_WAIT: Duration = Duration::from_secs(2);
/// Later versions of Produce add their partitions to the transaction (KIP-890).
const LAST_OF_TRANSACTION_VERSION_1: i16 = 11;

pub(super) struct SenderSettings {
    pub(super) timeouts: Timeouts,
    pub(super) linger: Duration,
    pub(super) codec: Codec,
    /// How many requests may be compressed at once.
    pub(super) encoders: usize,
    pub(super) gapless: bool,
    pub(super) require_idempotence: bool,
    pub(super) transactional_id: Option<Arc<str>>,
}

/// Every batch that it is given comes out in exactly one [`Action::Settle`]. Actions that events have
/// caused are handed out before any further batch is put in a request.
pub(super) struct Sender {
    settings: SenderSettings,
    router: Router,
    window: SendWindow,
    producer_id: ProducerIdState,
    transaction: Option<TxnStatus>,
    /// Gathering pauses whenever an open batch has to be sealed.
    draft: Option<Draft>,
    /// How many requests have been started, and how many of them are being encoded.
    requests: u64,
    encoding: usize,
    next_timeout: Option<Instant>,
    actions: VecDeque<Action>,
}

impl Sender {
    pub(super) fn new(settings: SenderSettings, seed: u64, now: Instant) -> Self {
        Self {
            router: Router::new(seed),
            window: SendWindow::new(settings.linger, settings.timeouts.request),
            producer_id: ProducerIdState::new(settings.require_idempotence, !seed, now),
            transaction: None,
            draft: None,
            requests: 0,
            encoding: 0,
            next_timeout: None,
            actions: VecDeque::new(),
            settings,
        }
    }

    /// The partitions that have records, or have had an error lately.
    pub(super) fn active(&self) -> Vec<PartitionKey> {
        self.router.active().iter().copied().collect()
    }

    /// Whether there is anything for an [`Event::Tick`] to check.
    pub(super) fn is_busy(&self) -> bool {
        let mut brokers = self.router.brokers().keys();
        !self.router.active().is_empty() || brokers.any(|id| !self.window.is_idle(*id))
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
                self.encoding -= 1;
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
            Event::Paused(pause) => self.handle_pause(pause, now),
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
            match self.draft.take() {
                Some(draft) => self.gather(draft, now),
                None => self.start_next(now)?,
            }
        }
    }

    /// When to poll again if no event comes first, once a poll has found nothing to do.
    pub(super) fn next_timeout(&self) -> Option<Instant> {
        self.next_timeout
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
        self.router.partition_mut(key).push(buffered, now);
        self.update(key, now, |queue, out| {
            halt.iter().for_each(|error| queue.halt(error, out))
        });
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
        brokers.clone().any(|(id, _)| !self.window.is_idle(*id))
            && !brokers.any(|(id, queue)| self.window.is_idle(*id) && !queue.ready().is_empty())
    }

    /// Begins a connection, a request for a producer id or a draft, or else notes when one is due.
    fn start_next(&mut self, now: Instant) -> Option<()> {
        let (mut wake, mut first) = (None, None::<(Instant, _, _)>);
        let queues = self.router.brokers_mut();
        for queue in queues.filter(|queue| !queue.ready().is_empty()) {
            let (id, features) = (queue.broker().id, queue.features());
            let window = self.window.broker_mut(id);
            // The old connection's requests end first, which keeps the answers in order.
            if window.is_idle() && queue.poll_connect() {
                self.actions
                    .push_back(Action::Connect(queue.broker().clone()));
                return Some(());
            }
            let Some(features) = features else {
                continue;
            };
            let needs_id = features.guarantees.idempotence && self.transaction.is_none();
            if needs_id && !queue.is_setting_up() {
                if let Some(request) = self.producer_id.poll_request(now) {
                    queue.set_asked_for_id(true);
                    self.actions.push_back(Action::InitProducerId(id, request));
                    return Some(());
                }
                wake = self.producer_id.due();
            }
            if (!needs_id || self.producer_id.get().is_some())
                && window.has_room()
                && self.encoding < self.settings.encoders
                && let Some(due) = queue.due(window.is_idle(), now)
                && first.is_none_or(|(earliest, ..)| due < earliest)
            {
                first = Some((due, id, features));
            }
        }
        let Some((_, broker, mut features)) = first.filter(|(due, ..)| *due <= now) else {
            self.next_timeout = wake.into_iter().chain(first.map(|(due, ..)| due)).min();
            return None;
        };
        if self.transaction.as_ref().is_some_and(|t| !t.is_version_2) {
            features.version = features.version.min(LAST_OF_TRANSACTION_VERSION_1);
        }
        self.requests += 1;
        let transactional_id = self.settings.transactional_id.clone();
        let request = Request::new(self.requests, broker, features, transactional_id);
        self.draft = Some(Draft::new(request));
        Some(())
    }

    /// Gives the ready partitions their turns, until the request is full or an action is pending.
    fn gather(&mut self, mut draft: Draft, now: Instant) {
        let broker = draft.request().broker;
        while let Some(queue) = self.router.brokers().get(&broker)
            && let Some(&key) = queue.ready().front()
        {
            if !self.actions.is_empty() {
                self.draft = Some(draft);
                return;
            }
            let partition = self.router.partition(key);
            let due = partition.due(self.window.linger().half(), now);
            if due.is_some_and(|(due, is_awaited)| is_awaited || due <= now) {
                match partition.queue().next_size() {
                    Some(size) if self.add_batch(&mut draft, key, size, now).is_none() => break,
                    None if draft.should_seal(key) => {
                        self.actions.push_back(Action::Seal(key));
                        continue;
                    }
                    _ => {}
                }
            }
            self.router.update_broker(broker, BrokerQueue::pop);
            draft.visit(key);
        }
        self.router
            .update_broker(broker, |queue| queue.restart(now));
        let (visited, request) = draft.finish();
        for key in visited {
            self.router.partition_mut(key).set_listed(false);
            self.schedule(key, now);
        }
        if let Some((request, in_flight)) = request {
            self.window.broker_mut(broker).push(in_flight);
            self.encoding += 1;
            self.actions.push_back(Action::Encode(request));
        }
    }

    /// Adds a partition's next batch, which has `size` before it is cut to fit. `None` if the
    /// partition keeps its turn, because the request is full or a producer id is awaited.
    fn add_batch(
        &mut self,
        draft: &mut Draft,
        key: PartitionKey,
        size: usize,
        now: Instant,
    ) -> Option<()> {
        let (broker, number) = (draft.request().broker, draft.request().number);
        let room @ (wire_max, _) = self.window.broker_mut(broker).request_size();
        let limits = self.limits(key, draft.request(), room)?;
        if !draft.fits(self.router.topic(key), size.min(limits.batch_max), wire_max) {
            return None;
        }
        let (attempt, settled) = self.router.partition_mut(key).take(&limits, number, now);
        if let Some(attempt) = attempt {
            draft.add(key, self.router.topic(key), attempt);
        }
        self.settle(key, settled);
        Some(())
    }

    /// What a partition may put in `request`, or `None` while a producer id is awaited.
    fn limits(
        &mut self,
        key: PartitionKey,
        request: &Request,
        room: (usize, bool),
    ) -> Option<BatchLimits> {
        let (topic, features) = (self.router.topic(key), request.features);
        let broker = self.router.brokers().get(&request.broker)?.broker();
        let mut limits = topic.limits(broker, features, self.settings.codec, room);
        let is_too_old = !topic.guarantees(features).idempotence;
        let obstacle = |what| is_too_old.then(|| topic.too_old(broker, what, "0.11"));
        let Some(transaction) = &self.transaction else {
            let (queue, obstacle) = (self.router.partition(key).queue(), obstacle("idempotence"));
            return self
                .producer_id
                .apply(limits, queue, obstacle, topic, broker.id);
        };
        let (obstacle, first) = (obstacle("transactions"), transaction.first_sequence);
        let hole = self.router.partition_mut(key).follow(first).err();
        limits.unsupported = obstacle.or(limits.unsupported).or(hole);
        limits.first_sequence = Some(first);
        Some(limits)
    }

    /// Gives every batch of the broker's oldest request one verdict, whatever the reply lists.
    fn handle_response(&mut self, id: BrokerId, reply: Reply, uplink: Uplink, now: Instant) {
        let window = self.window.broker_mut(id);
        // The next request is smaller then, or none might ever cross between two cuts. The
        // connection has told the link of a timeout itself.
        if (reply.as_ref()).is_err_and(|failure| failure.error.kind() != ErrorKind::Timeout)
            && let Some((bytes, waited)) = window.slow_head(now)
        {
            self.actions
                .push_back(Action::ReportLoss(id, bytes, waited));
        }
        let Some(request) = window.pop(uplink, now) else {
            return;
        };
        let (answers, mut stored, mut stale) = (reply.as_ref().map(Answers::new), None, Vec::new());
        for (key, size) in request.batches {
            let verdict = match &answers {
                Ok(answers) => {
                    let verdict = answers.verdict(id, self.router.topic(key).name(), key.partition);
                    self.learn_from(verdict, key, size, now)
                }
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

    /// Notes what a broker's answer to a batch of `size` shows about its topic and its partition.
    fn learn_from(
        &mut self,
        verdict: Verdict,
        key: PartitionKey,
        size: usize,
        now: Instant,
    ) -> Verdict {
        let partition = self.router.partition_mut(key);
        partition.note_answer(&verdict, now);
        let is_numbered = partition.queue().is_numbered();
        let old_format = Some(ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT.0);
        match (&verdict, self.router.topic_mut(key)) {
            (Verdict::TooLarge(_), Some(topic)) => topic.handle_too_large(size),
            (Verdict::Failed { error, .. }, Some(topic))
                if is_numbered && error.code() == old_format =>
            {
                topic.handle_old_format();
                self.publish();
                return Verdict::Retry {
                    error: error.clone(),
                    may_have_landed: false,
                };
            }
            _ => {}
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
        let (timeouts, since) = (self.settings.timeouts, self.router.stalled_since(key));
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
        // Metadata from before the stall may describe a topic that has been created again since.
        let no_leader = self
            .router
            .no_leader(key)
            .filter(|_| self.router.refreshed_at(key) >= Some(since));
        let stall = Stall {
            since,
            no_leader: no_leader.zip(Some(topic.shrunk_at())),
            head: head.filter(|_| partition.broker_error().is_none()),
        };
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

    /// Moves every clock forward by the time for which this process did not run.
    fn handle_pause(&mut self, pause: Duration, now: Instant) {
        for id in self.router.brokers().keys() {
            self.window.broker_mut(*id).handle_pause(pause, now);
        }
        for topic in self.router.topics_mut() {
            topic.handle_pause(pause, now);
        }
        for key in self.active() {
            if let Some(since) = self.router.stalled_since(key) {
                self.router
                    .partition_mut(key)
                    .set_earliest_stall(now.min(since + pause));
            }
        }
    }

    /// Changes a partition's sealed batches, passes on those that are settled, and schedules the rest.
    fn update(
        &mut self,
        key: PartitionKey,
        now: Instant,
        change: impl FnOnce(&mut PartitionQueue, &mut Vec<Settled>),
    ) {
        let settled = self.router.partition_mut(key).update(change);
        self.settle(key, settled);
        self.schedule(key, now);
    }

    /// In gapless mode a failure first stops the partition, so that a caller who has seen the
    /// failure can resume it.
    fn settle(&mut self, key: PartitionKey, mut settled: Vec<Settled>) {
        if settled.is_empty() {
            return;
        }
        let (name, mut gap) = (self.router.topic(key).name(), None);
        for Settled {
            settlement, halted, ..
        } in &mut settled
        {
            if let Err(error) = &mut settlement.result {
                *error = error.clone().with_partition(name, key.partition);
                if self.settings.gapless && !*halted {
                    gap.get_or_insert_with(|| gap_error(name, key.partition, error));
                }
            }
        }
        if let Some(gap) = gap {
            let partition = self.router.partition_mut(key);
            settled.extend(partition.update(|queue, out| queue.halt(&gap, out)));
            self.actions.push_back(Action::Stop(key, gap));
        }
        self.actions.push_back(Action::Settle(settled));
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
        let old = self.router.topics_mut().filter(|t| t.has_old_format());
        self.actions.push_back(Action::Publish(Downgrades {
            lacks_producer_id: matches!(self.producer_id.get(), Some(Err(_))),
            old_format: old.map(|topic| topic.name().clone()).collect(),
        }));
    }
}
