//! Which broker gets the next request, and which batches go in it.
//!
//! The broker whose batch has been due longest goes first, and its ready partitions take turns. A
//! request stays within its limits, except that its first batch may be of any size.

use std::sync::Arc;

use tokio::time::Instant;

use super::broker::BrokerQueue;
use super::event::Action;
use super::producer_id::ProducerIdState;
use super::router::Router;
use crate::producer::PartitionKey;
use crate::producer::limits::record_growth;
use crate::producer::partition::{BatchLimits, Settled};
use crate::producer::request::{Part, Request};
use crate::producer::transaction::TxnStatus;
use crate::producer::window::{InFlightRequest, SendWindow, SentBatch};

/// A draft has room for up to this many partitions from the start.
const USUAL_PARTS: usize = 64;
/// Later versions of Produce add their partitions to the transaction (KIP-890).
const LAST_OF_TRANSACTION_VERSION_1: i16 = 11;

/// It gathers one request at a time, and begins none while every encoder is busy.
pub(super) struct Gatherer {
    request_max: usize,
    transactional_id: Option<Arc<str>>,
    idle_encoders: usize,
    requests: u64,
    /// Gathering pauses whenever the sender has to do something for it.
    draft: Option<Draft>,
    next_timeout: Option<Instant>,
}

/// What the sender lends to the gatherer for one step.
pub(super) struct Sources<'a> {
    pub(super) router: &'a mut Router,
    pub(super) window: &'a mut SendWindow,
    pub(super) producer_id: &'a mut ProducerIdState,
    pub(super) transaction: Option<&'a TxnStatus>,
}

/// What the sender has to do before gathering goes on.
pub(super) enum GatherStep {
    Act(Action),
    /// These batches of a partition have failed instead of joining the request.
    Settle(PartitionKey, Vec<Settled>),
    /// These partitions have had their turn, and this is the request unless it is empty.
    Finish(Vec<PartitionKey>, Option<Request>),
}

struct Draft {
    request: Request,
    visited: Vec<PartitionKey>,
    /// The last partition whose open batch was sealed for this request.
    sealed: Option<PartitionKey>,
    size: usize,
    wire_size: usize,
    /// What is left of the largest request, measured in the broker's record format before compression.
    room: usize,
}

impl Gatherer {
    pub(super) fn new(
        request_max: usize,
        encoders: usize,
        transactional_id: Option<Arc<str>>,
    ) -> Self {
        Self {
            request_max,
            transactional_id,
            idle_encoders: encoders,
            requests: 0,
            draft: None,
            next_timeout: None,
        }
    }

    pub(super) fn handle_encoded(&mut self) {
        self.idle_encoders += 1;
    }

    /// When there is a step to take, if the last poll found none.
    pub(super) fn next_timeout(&self) -> Option<Instant> {
        self.next_timeout
    }

    /// Goes on with the draft, or begins a connection, a request for a producer id or a new draft.
    pub(super) fn poll(&mut self, from: &mut Sources<'_>, now: Instant) -> Option<GatherStep> {
        if let Some(draft) = self.draft.take() {
            return Some(self.gather(draft, from, now));
        }
        let (mut wake, mut first) = (None, None::<(Instant, _, _)>);
        for queue in from
            .router
            .brokers_mut()
            .filter(|it| !it.ready().is_empty())
        {
            let id = queue.broker().id;
            let window = from.window.broker_mut(id);
            // The old connection's requests end first, which keeps the answers in order.
            if window.is_idle() && queue.poll_connect(now) {
                return Some(GatherStep::Act(Action::Connect(queue.broker().clone())));
            }
            let Some(features) = queue.features() else {
                continue;
            };
            let needs_id = features.guarantees.idempotence && from.transaction.is_none();
            if needs_id && !queue.is_setting_up() {
                if let Some(request) = from.producer_id.poll_request(now) {
                    queue.set_asked_for_id(true);
                    return Some(GatherStep::Act(Action::InitProducerId(id, request)));
                }
                wake = from.producer_id.due();
            }
            if (!needs_id || from.producer_id.get().is_some())
                && window.has_room()
                && self.idle_encoders > 0
                && let Some(due) = queue.due(window.is_idle(), now)
                && first.is_none_or(|(earliest, ..)| due < earliest)
            {
                first = Some((due, id, features));
            }
        }
        self.next_timeout = wake.into_iter().chain(first.map(|(due, ..)| due)).min();
        let (_, broker, mut features) = first.filter(|(due, ..)| *due <= now)?;
        if from.transaction.is_some_and(|it| !it.is_version_2) {
            features.version = features.version.min(LAST_OF_TRANSACTION_VERSION_1);
        }
        self.requests += 1;
        let mut draft = Draft {
            request: Request::new(
                self.requests,
                broker,
                features,
                self.transactional_id.clone(),
            ),
            visited: Vec::new(),
            sealed: None,
            size: 0,
            wire_size: 0,
            room: self.request_max,
        };
        let ready = from.router.brokers()[&broker]
            .ready()
            .len()
            .min(USUAL_PARTS);
        draft.request.parts.reserve(ready);
        draft.visited.reserve(ready);
        Some(self.gather(draft, from, now))
    }

    /// Gives the ready partitions their turns, until the request is full or the sender is needed.
    fn gather(&mut self, mut draft: Draft, from: &mut Sources<'_>, now: Instant) -> GatherStep {
        let broker = draft.request.broker;
        while let Some(queue) = from.router.brokers().get(&broker)
            && let Some(&key) = queue.ready().front()
        {
            let (partition, mut failed) = (from.router.partition(key), Vec::new());
            let due = partition.due(from.window.linger().half(), now);
            if due.is_some_and(|(due, is_awaited)| is_awaited || due <= now) {
                if let Some(size) = partition.queue().next_size() {
                    let Some(settled) = draft.add(key, size, from, now) else {
                        break;
                    };
                    failed = settled;
                } else if draft.sealed.replace(key) != Some(key) {
                    self.draft = Some(draft);
                    return GatherStep::Act(Action::Seal(key));
                }
            }
            from.router.update_broker(broker, BrokerQueue::pop);
            draft.visited.push(key);
            if !failed.is_empty() {
                self.draft = Some(draft);
                return GatherStep::Settle(key, failed);
            }
        }
        from.router.update_broker(broker, |it| it.restart(now));
        let mut request = draft.request;
        if request.parts.is_empty() {
            return GatherStep::Finish(draft.visited, None);
        }
        request.parts.sort_unstable_by_key(|part| part.key);
        let sent = |part: &Part| SentBatch {
            key: part.key,
            size: part.attempt.payload.size(),
            is_numbered: part.attempt.base.is_some(),
            has_optional_headers: part.attempt.has_optional_headers,
        };
        from.window.broker_mut(broker).push(InFlightRequest {
            number: request.number,
            batches: request.parts.iter().map(sent).collect(),
            size: draft.size,
            wire_bytes: draft.wire_size,
        });
        self.idle_encoders -= 1;
        GatherStep::Finish(draft.visited, Some(request))
    }
}

impl Draft {
    /// Adds a partition's next batch, which has `size` before it is cut to fit, and returns any
    /// batches that failed instead. `None` if the partition keeps its turn, because the request is
    /// full or a producer id is awaited.
    fn add(
        &mut self,
        key: PartitionKey,
        size: usize,
        from: &mut Sources<'_>,
        now: Instant,
    ) -> Option<Vec<Settled>> {
        let room @ (wire_max, _) = from.window.broker_mut(self.request.broker).request_size();
        let mut limits = self.limits(key, room, from, now)?;
        let topic = from.router.topic(key);
        let overhead = topic.batch_overhead();
        let wire_size = self.wire_size + topic.wire_size(size.min(limits.batch_max)) + overhead;
        // A batch cannot always be cut, so the limit that must hold goes by its whole size.
        let growth = record_growth(self.request.features.magic);
        let grown = size + growth * from.router.partition(key).queue().next_count();
        let is_full = grown + overhead > self.room || wire_size > wire_max;
        if is_full && !self.request.parts.is_empty() {
            return None;
        }
        limits.growth = (growth > 0).then(|| (growth, self.room.saturating_sub(overhead)));
        let partition = from.router.partition_mut(key);
        let (attempt, settled) = partition.take(&limits, self.request.number, now);
        if let Some(attempt) = attempt {
            if attempt.has_dropped_headers
                && let Some(topic) = from.router.topic_mut(key)
            {
                topic.warn_of_dropped_headers();
            }
            let topic = from.router.topic(key);
            self.size += attempt.payload.size();
            let grown = attempt.payload.size() + growth * attempt.count;
            self.room = self.room.saturating_sub(grown + overhead);
            self.wire_size += topic.wire_size(attempt.payload.size()) + overhead;
            let part = Part::new(key, topic.name().clone(), attempt);
            self.request.parts.push(part);
        }
        Some(settled)
    }

    /// What a partition may put in the request, or `None` while a producer id is awaited.
    fn limits(
        &self,
        key: PartitionKey,
        room: (usize, bool),
        from: &mut Sources<'_>,
        now: Instant,
    ) -> Option<BatchLimits> {
        let (topic, features) = (from.router.topic(key), self.request.features);
        let broker = from.router.brokers().get(&self.request.broker)?.broker();
        let mut limits = topic.limits(broker, features, room, now);
        let is_too_old = !topic.guarantees(features).idempotence;
        let obstacle = |what| is_too_old.then(|| topic.too_old(broker, what, "0.11"));
        let Some(transaction) = from.transaction else {
            let (queue, obstacle) = (from.router.partition(key).queue(), obstacle("idempotence"));
            return (from.producer_id).apply(limits, queue, obstacle, topic, broker.id);
        };
        let (obstacle, first) = (obstacle("transactions"), transaction.first_sequence);
        let hole = from.router.partition_mut(key).follow(first).err();
        limits.unsupported = obstacle.or(limits.unsupported).or(hole);
        limits.first_sequence = Some(first);
        Some(limits)
    }
}
