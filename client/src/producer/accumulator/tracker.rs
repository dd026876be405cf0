//! The driver's side of the accumulator: it collects batches, keeps the topics in use in the
//! cluster's metadata, and places the records that were parked until that came.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::lookup::TopicLookup;
use super::mailbox::ParkedDeadlines;
use super::offer::{FOR_METADATA, too_late};
use super::topic::TopicBuffer;
use super::{Accumulator, Declined, Extras, Mode, Offer};
use crate::cluster::{Cluster, Interest, View};
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::health::Finding;
use crate::producer::PartitionKey;
use crate::producer::batch::Buffered;
use crate::producer::pending::{Members, Settlement};
use crate::producer::receipt::Receipt;
use crate::producer::timeouts::Timeouts;
use crate::producer::window::Claim;
use crate::task::lock;

/// A topic without a record for this long is left out of requests for metadata.
const TOPIC_IDLE: Duration = Duration::from_secs(300);
/// The search for such topics looks at all of them, so it is not repeated for every view.
const IDLE_SEARCH_INTERVAL: Duration = Duration::from_secs(10);

/// A topic is tracked whenever a record waits for it or has been collected from it and is unsettled.
pub(crate) struct TopicTracker<'a> {
    accumulator: &'a Accumulator,
    cluster: &'a Cluster,
    timeouts: Timeouts,
    view: Arc<View>,
    /// By the number of the topic.
    tracked: BTreeMap<usize, Tracked>,
    next_idle_search: Option<Instant>,
    /// The topics that records wait for, wholly or for a partition.
    looking_for: BTreeSet<usize>,
    /// Some of these may have been placed since.
    deadlines: ParkedDeadlines,
}

struct Tracked {
    topic: Arc<TopicBuffer>,
    last_used: Instant,
    _interest: Interest,
}

impl<'a> TopicTracker<'a> {
    pub(crate) fn new(
        accumulator: &'a Accumulator,
        cluster: &'a Cluster,
        timeouts: Timeouts,
    ) -> Self {
        Self {
            accumulator,
            cluster,
            timeouts,
            view: Arc::default(),
            tracked: BTreeMap::new(),
            next_idle_search: None,
            looking_for: BTreeSet::new(),
            deadlines: ParkedDeadlines::new(),
        }
    }

    fn track(&mut self, number: usize, now: Instant) -> &Arc<TopicBuffer> {
        let tracked = self.tracked.entry(number).or_insert_with(|| {
            let topic = lock(&self.accumulator.topics)[number].clone();
            let _interest = self.cluster.track(topic.name().clone());
            Tracked {
                topic,
                last_used: now,
                _interest,
            }
        });
        tracked.last_used = now;
        &tracked.topic
    }

    pub(crate) fn name(&mut self, number: usize, now: Instant) -> Arc<str> {
        self.track(number, now).name().clone()
    }

    /// Takes a partition's full batches, and the open one too if `seal` is set. With `stop`, the
    /// partition refuses further records with that error.
    pub(crate) fn collect(
        &mut self,
        key: PartitionKey,
        seal: bool,
        stop: Option<Error>,
        now: Instant,
    ) -> (Arc<str>, Buffered) {
        let topic = self.track(key.topic, now);
        let buffered = topic.partition(key.partition).map(|slot| {
            let mut buffer = lock(&slot.buffer);
            if let Some(error) = stop {
                buffer.stop(error);
            }
            buffer.drain(seal)
        });
        let buffered = buffered.unwrap_or_default();
        if seal || buffered.stopped.is_some() {
            topic.move_sticky(key.partition, None);
        }
        (topic.name().clone(), buffered)
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first_key_value().map(|((at, _), _)| *at)
    }

    /// Takes note of `new` deadlines of parked records, and fails the records whose deadlines have passed.
    pub(crate) fn pass_deadlines(&mut self, new: ParkedDeadlines, now: Instant) {
        self.deadlines.extend(new);
        while self.next_deadline().is_some_and(|at| at <= now)
            && let Some((_, (number, batch))) = self.deadlines.pop_first()
        {
            if batch.is_settled() {
                continue;
            }
            let topic = lock(&self.accumulator.topics)[number].clone();
            self.accumulator.pending.settle([Settlement {
                batch,
                records: Members::All(0..1),
                result: Err(too_late(topic.name(), FOR_METADATA)),
            }]);
            // In gapless mode the record keeps its place, to stop its partition once that is known.
            if !self.accumulator.placement.gapless {
                topic.with_lookup(TopicLookup::drop_overdue);
            }
        }
    }

    pub(crate) fn is_looking(&self) -> bool {
        !self.looking_for.is_empty()
    }

    /// Asks for a topic's metadata, because a record needs more than is known.
    pub(crate) fn look_up(&mut self, number: usize, now: Instant) {
        let topic = self.track(number, now).clone();
        self.cluster.refresh_topic(topic.name());
        self.looking_for.insert(number);
        self.adopt(&topic);
    }

    pub(crate) fn handle_view(&mut self, view: Arc<View>, now: Instant) {
        let changed = view.changed_since(&self.view);
        self.view = view;
        if self.next_idle_search.is_none_or(|at| now >= at) {
            self.next_idle_search = Some(now + IDLE_SEARCH_INTERVAL);
            self.retire_idle(now);
        }
        for name in changed {
            if let Ok(topic) = self.accumulator.index.find(&name)
                && self.tracked.contains_key(&topic.number())
            {
                self.adopt(topic);
            }
        }
        self.review(Duration::ZERO, now);
    }

    fn retire_idle(&mut self, now: Instant) {
        self.tracked.retain(|_, tracked| {
            if now < tracked.last_used + TOPIC_IDLE {
                return true;
            }
            tracked.last_used = now;
            let is_used = (tracked.topic.partitions())
                .any(|slot| slot.account.held() > 0 || lock(&slot.buffer).stopped().is_some());
            is_used || !tracked.topic.with_lookup(TopicLookup::retire)
        });
    }

    /// A topic for which the view lists no partitions keeps those that it had.
    fn adopt(&self, topic: &TopicBuffer) {
        if let Ok(metadata) = self.view.topic(topic.name()) {
            topic.adopt(metadata, &self.accumulator.pool, &self.accumulator.backlog);
            self.place_parked(topic);
        }
    }

    /// Ends the waits for metadata that have run out, and returns what is still missing. This
    /// process did not run for the last `pause`.
    pub(crate) fn review(&mut self, pause: Duration, now: Instant) -> Vec<Finding> {
        let mut findings = Vec::new();
        for number in std::mem::take(&mut self.looking_for) {
            let topic = self.track(number, now).clone();
            let (name, timeouts) = (&**topic.name(), self.timeouts);
            let missing = topic.with_lookup(|l| l.review((&self.view, name), timeouts, pause, now));
            self.place_parked(&topic);
            if !missing.is_empty() {
                self.looking_for.insert(number);
            } else if topic.partition(0).is_none() {
                self.tracked.remove(&number);
            }
            findings.extend(missing);
        }
        findings
    }

    pub(crate) fn handle_key_check(&mut self, number: usize, result: Result<()>, now: Instant) {
        let topic = self.track(number, now).clone();
        topic.with_lookup(|lookup| lookup.handle_key_check(result));
        self.place_parked(&topic);
    }

    /// Places a topic's parked records in order, up to the first that has to wait on, and lets the
    /// callers that wait for the topic try again.
    ///
    /// The callers of these records have returned, so this is the one place where a user's
    /// partitioner runs on the producer's task. A panic in it fails only its record.
    fn place_parked(&self, topic: &TopicBuffer) {
        let accumulator = self.accumulator;
        let unpark = || topic.with_lookup(TopicLookup::unpark);
        while let Ok((parked, partitions)) =
            unpark().map_err(|need| accumulator.mailbox.ask(topic.number(), need))
        {
            let record = parked.record.as_record();
            let extras = Extras::new(
                parked.deadline,
                parked.result.take_hooks(0..1).pop().map(|(_, hooks)| hooks),
            );
            let offer = Offer {
                timestamp: Some(parked.timestamp),
                ..Offer::new(
                    &record,
                    Some(&extras),
                    &accumulator.placement,
                    Mode::Try,
                    Claim::Overdraft,
                )
            };
            let placed = partitions.and_then(|partitions| {
                let place = AssertUnwindSafe(|| accumulator.place(topic, partitions, &offer));
                let panicked = |_| Error::new(ErrorKind::Config, "the partitioner panicked");
                let placed = catch_unwind(place).map_err(panicked);
                (placed.map_err(|error| error.with_topic(topic.name()))?)
                    .map_err(Declined::into_error)
            });
            let placed = placed.inspect_err(|error| extras.refuse(error));
            // An overdue record has had its result, and has just been refused as too late.
            if !parked.result.is_settled() {
                (accumulator.pending).forward(parked.result.clone(), placed.map(Receipt::new));
            }
        }
        accumulator.routes_changed.notify_waiters();
    }
}
