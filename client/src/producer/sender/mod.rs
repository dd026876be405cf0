//! Which batches go to which broker, and when.
//!
//! A partition's sequence lasts as long as the producer, whatever the metadata says. A step costs
//! what the partitions with records cost, and the idle ones nothing.

mod gather;
mod patrol;
mod replies;
mod transactional;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use steady_kafka_protocol::{BrokerId, TopicId};
use tokio::time::Instant;

use super::Key;
use super::identity::Identity;
use super::line::Line;
use super::linger::{Linger, Lingering};
use super::partition::{Partition, Settled};
use super::request::Request;
use super::shared::Shared;
use crate::cluster::View;
use crate::error::{Annotate, Error, Result};
use crate::net::{Broker, Connection};
use crate::task::lock;

/// A topic without a record for this long is left out of requests for metadata.
const TOPIC_IDLE: Duration = Duration::from_secs(300);

/// What the driver is to do.
pub(super) enum Action {
    Dial(Broker),
    Identify(Connection, InitProducerIdRequest),
    /// Samples the keys of the topic with this number and name.
    CheckKeys(usize, Arc<str>),
    Produce(Request),
}

pub(super) struct Sender {
    shared: Arc<Shared>,
    view: Arc<View>,
    topics: Vec<TopicState>,
    /// The topics whose records wait for a check of keys that has not begun.
    to_check: Vec<usize>,
    tracks: BTreeMap<Key, Track>,
    /// The partitions that have records, or have had trouble lately.
    active: BTreeSet<Key>,
    lines: BTreeMap<BrokerId, Line>,
    identity: Identity,
    /// How many of the transaction's admissions have been acted on.
    admissions: u64,
    next_request: u64,
    linger: Linger,
    /// Batches that were open by then do not linger.
    hurried_at: Option<Instant>,
    close_by: Option<Instant>,
    next_patrol: Option<Instant>,
    last_busy: Instant,
    warned_of_duplicates: bool,
    /// Results on their way from a partition to the ledger.
    settled: Vec<Settled>,
}

struct TopicState {
    name: Arc<str>,
    id: TopicId,
    /// Lowered when a broker finds a batch too large.
    batch_max: usize,
    /// How many bytes of records have lately made one byte on the wire.
    ratio: f64,
    /// Why the topic cannot be written to with idempotence, though its broker can.
    old_format: Option<Error>,
    missing_since: Option<Instant>,
    /// When it was last seen to have records.
    last_used: Instant,
}

/// A partition, and where it stands in the sender.
struct Track {
    partition: Partition,
    lingering: Option<Lingering>,
    leader: Option<BrokerId>,
    /// Where its batches in flight went.
    sent_to: BrokerId,
    /// Whether it is listed on its leader's line.
    waiting: bool,
    refusal: Option<Refusal>,
}

/// A broker's error for a partition, until the partition stores something.
struct Refusal {
    error: Error,
    first: Instant,
    last: Instant,
}

impl Sender {
    pub(super) fn new(shared: Arc<Shared>, view: Arc<View>, now: Instant) -> Self {
        let mut sender = Self {
            view,
            topics: Vec::new(),
            to_check: Vec::new(),
            tracks: BTreeMap::new(),
            active: BTreeSet::new(),
            lines: BTreeMap::new(),
            identity: Identity::new(shared.cluster.environment().seed(), now),
            admissions: 0,
            next_request: 0,
            linger: Linger::default(),
            hurried_at: None,
            close_by: None,
            next_patrol: None,
            last_busy: now,
            warned_of_duplicates: false,
            settled: Vec::new(),
            shared,
        };
        sender.adapt_linger();
        sender
    }

    fn adapt_linger(&mut self) {
        let setting = match self.close_by {
            // Records that waited for metadata can still open a batch.
            Some(_) => Duration::ZERO,
            None => self.shared.settings.linger,
        };
        let round_trips =
            (self.lines.values()).filter_map(|line| line.connection()?.0.link().round_trip());
        self.linger = Linger::new(setting, round_trips.max().unwrap_or_default());
        lock(&self.shared.accumulator).linger = self.linger;
    }

    /// Takes in what callers have done, and what time has.
    pub(super) fn catch_up(&mut self, now: Instant) {
        let news = std::mem::take(&mut lock(&self.shared.accumulator).news);
        self.topics
            .extend(news.new_topics.into_iter().map(|name| TopicState {
                name,
                id: TopicId::NONE,
                batch_max: self.shared.batch_max,
                ratio: 1.0,
                old_format: None,
                missing_since: None,
                last_used: now,
            }));
        self.to_check.extend(news.to_check);
        self.close_by = self.close_by.into_iter().chain(news.close_by).min();
        if news.close_by.is_some() {
            self.adapt_linger();
        }
        for key in news.changed {
            self.collect(key, false, now);
            self.schedule(key, now);
        }
        if news.hurried_at.is_some() || (news.starved && !self.will_free_memory()) {
            // A caller on another thread may have opened its batch after `now` was read.
            self.hurried_at = self.hurried_at.max(news.hurried_at).max(Some(now));
            self.lines
                .values_mut()
                .filter(|line| line.is_wanted())
                .for_each(|line| line.due = Some(now));
        }
        if news.lookup_began {
            self.handle_view(self.view.clone(), now);
        }
        self.follow_transaction(now);
        if self.next_patrol.is_some_and(|at| at <= now) {
            self.adapt_linger();
            self.patrol(now);
        }
    }

    /// Whether replies are about to free memory. If not, open batches may hold all of it.
    fn will_free_memory(&self) -> bool {
        let lines = || self.lines.values();
        lines().any(|line| !line.is_free())
            && !lines().any(|line| line.is_free() && line.is_wanted())
    }

    pub(super) fn handle_view(&mut self, view: Arc<View>, now: Instant) {
        self.view = view;
        for topic in &mut self.topics {
            let listed = self
                .view
                .topics
                .get(&topic.name)
                .filter(|t| !t.partitions.is_empty());
            topic.missing_since = topic
                .missing_since
                .or(Some(now))
                .filter(|_| listed.is_none());
            if let Some(listed) =
                listed.filter(|listed| ![topic.id, TopicId::NONE].contains(&listed.id))
                && std::mem::replace(&mut topic.id, listed.id) != TopicId::NONE
            {
                // It was made anew, with settings of its own.
                (topic.batch_max, topic.old_format) = (self.shared.batch_max, None);
                lock(&self.shared.status).old_format.remove(&topic.name);
            }
        }
        self.lines.retain(|id, line| {
            (line.due, line.awaited) = (None, false);
            line.waiting.clear();
            match self.view.brokers.get(id) {
                Some(broker) => line.broker = broker.clone(),
                None if line.is_unused() => {
                    self.shared.pool.forget(*id);
                    return false;
                }
                None => {}
            }
            true
        });
        for (key, track) in &mut self.tracks {
            let leader = leader(&self.view, &self.topics[key.topic].name, key.partition);
            if std::mem::replace(&mut track.leader, leader) != leader {
                track.partition.handle_new_leader();
            }
            track.waiting = false;
        }
        for key in &self.active {
            self.topics[key.topic].last_used = now;
        }
        // Those that stored least recently go first, so that a new view takes nobody's turn.
        let mut active: Vec<_> = self.active.iter().copied().collect();
        active.sort_by_key(|key| {
            self.tracks
                .get(key)
                .map(|t| t.partition.stalled_since().or(t.lingering.map(|l| l.since)))
        });
        active.into_iter().for_each(|key| self.schedule(key, now));

        let mut accumulator = lock(&self.shared.accumulator);
        for (number, topic) in self.topics.iter_mut().enumerate() {
            if now >= topic.last_used + TOPIC_IDLE && !accumulator.retire(number) {
                topic.last_used = now;
            }
        }
        accumulator.adopt(&self.view, &self.shared);
        accumulator.review_lookups(&self.view, now, &self.shared, |_, _| {});
        let looking = accumulator.has_lookups();
        drop(accumulator);
        self.shared.changed.notify_waiters();
        if looking {
            self.keep_patrolling(now);
        }
    }

    pub(super) fn handle_dialed(&mut self, broker: BrokerId, dialed: Result<Connection>) {
        if dialed.is_err() {
            self.shared.cluster.refresh();
        }
        if let Some(line) = self.lines.get_mut(&broker) {
            line.handle_dialed(dialed);
        }
        self.adapt_linger();
    }

    pub(super) fn handle_identity(
        &mut self,
        broker: BrokerId,
        reply: Result<InitProducerIdResponse>,
        now: Instant,
    ) {
        if let Some(line) = self.lines.get_mut(&broker) {
            line.asking_for_identity = false;
        }
        self.identity.handle_reply(reply, now);
        lock(&self.shared.status).lacks_identity = matches!(self.identity.get(), Some(Err(_)));
    }

    /// The next thing to do, or else when to ask again.
    pub(super) fn poll_action(&mut self, now: Instant) -> Result<Action, Option<Instant>> {
        if let Some(topic) = self.to_check.pop() {
            return Ok(Action::CheckKeys(topic, self.topics[topic].name.clone()));
        }
        loop {
            let mut wake = self.next_patrol.into_iter().chain(self.close_by).min();
            let mut wake_by = |at: Option<Instant>| wake = wake.into_iter().chain(at).min();
            let mut first: Option<(Instant, BrokerId)> = None;
            for (id, line) in self.lines.iter_mut().filter(|(_, line)| line.is_wanted()) {
                if line.poll_dial() {
                    return Ok(Action::Dial(line.broker.clone()));
                }
                let Some((connection, dialect)) = line.connection() else {
                    continue;
                };
                let needs_identity =
                    dialect.guarantees.idempotence && self.shared.transactions.is_none();
                if needs_identity && !line.asking_for_identity {
                    if let Some(request) = self.identity.poll_request(now) {
                        let connection = connection.clone();
                        line.asking_for_identity = true;
                        return Ok(Action::Identify(connection, request));
                    }
                    wake_by(self.identity.due());
                }
                if !needs_identity || self.identity.get().is_some() {
                    first = first
                        .into_iter()
                        .chain(line.next_request(now).map(|at| (at, *id)))
                        .min();
                }
            }
            match first {
                Some((due, broker)) if due <= now => {
                    if let Some(request) = self.gather(broker, now) {
                        return Ok(Action::Produce(request));
                    }
                }
                _ => {
                    wake_by(first.map(|(due, _)| due));
                    return Err(wake);
                }
            }
        }
    }

    /// Whether the producer has been closed, and has no records or no time left.
    pub(super) fn is_finished(&self, now: Instant) -> bool {
        self.close_by
            .is_some_and(|deadline| now >= deadline || self.shared.ledger.is_settled())
    }

    /// Moves a partition's full batches here, and the open one too if `seal` is set.
    fn collect(&mut self, key: Key, seal: bool, now: Instant) {
        let track = self.tracks.entry(key).or_insert_with(|| Track {
            partition: Partition::new(self.shared.cluster.environment().seed()),
            lingering: None,
            leader: leader(&self.view, &self.topics[key.topic].name, key.partition),
            sent_to: BrokerId::NONE,
            waiting: false,
            refusal: None,
        });
        let take = |batch| track.partition.push(batch, now);
        track.lingering = lock(&self.shared.accumulator).drain(key, seal, take);
        self.topics[key.topic].last_used = now;
        self.active.insert(key);
        self.keep_patrolling(now);
    }

    /// Lists a partition on its leader's line, if it has something that it may send.
    fn schedule(&mut self, key: Key, now: Instant) {
        if !self.is_admitted(key, now) {
            return;
        }
        let Some(track) = self.tracks.get_mut(&key).filter(|track| track.may_send()) else {
            return;
        };
        let Some(due) = track.due(self.linger, self.hurried_at, now) else {
            return;
        };
        let Some(broker) = track.leader.and_then(|id| self.view.brokers.get(&id)) else {
            return;
        };
        let line = self
            .lines
            .entry(broker.id)
            .or_insert_with(|| Line::new(broker.clone()));
        line.due = Some(line.due.map_or(due, |known| known.min(due)));
        line.awaited |= track.is_awaited(now);
        if !std::mem::replace(&mut track.waiting, true) {
            line.waiting.push_back(key);
        }
    }

    /// Passes on what a partition has just settled. In gapless mode a failure first stops the
    /// partition, so that a caller who has seen the failure can resume it.
    fn publish(&mut self, key: Key, now: Instant) {
        if self.settled.is_empty() {
            return;
        }
        self.report_failures(now);
        if self.shared.settings.gapless
            && let Some(cause) = self.new_failure().cloned()
            && let Some(track) = self.tracks.get_mut(&key)
        {
            let mut accumulator = lock(&self.shared.accumulator);
            let error = accumulator.stop(key, &cause);
            track.lingering =
                accumulator.drain(key, true, |batch| track.partition.push(batch, now));
            drop(accumulator);
            track.partition.halt(&error, &mut self.settled);
        }
        let name = &self.topics[key.topic].name;
        self.shared.ledger.settle(self.settled.drain(..).map(
            |Settled { mut settlement, .. }| {
                settlement.fate = settlement
                    .fate
                    .map_err(|e| e.with_partition(name, key.partition));
                settlement
            },
        ));
    }

    fn new_failure(&self) -> Option<&Error> {
        let mut fresh = self.settled.iter().filter(|settled| !settled.halted);
        fresh.find_map(|settled| settled.settlement.fate.as_ref().err())
    }
}

impl Track {
    /// Batches in flight to two brokers could be answered in any order.
    fn may_send(&self) -> bool {
        self.partition.is_open()
            && (!self.partition.is_in_flight() || self.leader == Some(self.sent_to))
    }

    /// When its next batch is to go, if it has one.
    fn due(&self, linger: Linger, hurried_at: Option<Instant>, now: Instant) -> Option<Instant> {
        let ready = match (self.partition.next_size(), self.lingering) {
            (Some(_), _) => now,
            (None, Some(open)) if Some(open.since) <= hurried_at => now,
            (None, open) => linger.end(open?),
        };
        Some(self.partition.retry_at().map_or(ready, |at| at.max(ready)))
    }

    fn is_awaited(&self, now: Instant) -> bool {
        self.lingering.is_some_and(|open| open.awaited)
            && self.partition.retry_at().is_none_or(|at| at <= now)
    }
}

fn leader(view: &View, topic: &str, partition: i32) -> Option<BrokerId> {
    let leader = view.topics.get(topic)?.partition(partition)?.leader;
    leader.filter(|id| view.brokers.contains_key(id))
}
