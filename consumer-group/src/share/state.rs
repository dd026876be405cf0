//! All that a share consumer knows, and what it does next.
//!
//! Records are acquired only once the application has asked for one and no new one is left, because
//! each acquisition keeps a record from the other members and uses up one of its deliveries. For
//! the same reason a released record is retried here, under the lock that it has.

use std::collections::BTreeMap;
use std::sync::Arc;

use steady_kafka_client::internal::{
    Annotate, Broker, DEFAULT_SHUTDOWN, Finding, ProblemBoard, RequestError, SharedName, View,
};
use steady_kafka_client::{Error, ErrorKind, Problem, ProblemKind, Result};
use steady_kafka_protocol::messages::{
    ShareFetchRequest, ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse,
};
use steady_kafka_protocol::{BrokerId, TopicId};
use tokio::time::Instant;

use super::ack::{Ack, Verdict};
use super::delivery_limit::DeliveryLimit;
use super::ledger::{Ledger, Ticket};
use super::losses::Losses;
use super::membership::{Heartbeat, Membership};
use super::retries::FailuresInARow;
use super::session::{Call, Reply, Session};
use super::shelf::Shelf;
use super::window::Window;
use crate::TopicPartition;
use crate::message::Message;
use crate::settings::ConsumerSettings;
use crate::support::OngoingError;

const RECORD_LIMIT_MODE: i8 = 1;
/// Nothing is fetched while this many records are failing. That bounds the load that retries put on
/// a dependency which is down, and the number of records that lose a delivery to a restart.
pub(super) const MOST_RETRYING: usize = 500;

/// A record for the application, and the broker that it came from.
type Taken = (Message, BrokerId, Ticket);

/// What the driver is to do.
#[derive(Debug)]
pub(super) enum Action {
    Heartbeat(Heartbeat),
    Call(BrokerId, Call),
    Disconnect(BrokerId),
    RefreshMetadata,
}

/// What came of an action.
#[derive(Debug)]
pub(super) enum Event {
    Heartbeat(Result<(Broker, ShareGroupHeartbeatResponse)>),
    Reply(BrokerId, Result<Reply, RequestError>),
    View(Arc<View>),
}

pub(super) struct State {
    pub settings: ConsumerSettings,
    pub membership: Membership,
    pub sessions: BTreeMap<BrokerId, Session>,
    /// The assigned partitions and subscribed topics that no broker can be asked for.
    pub unrouted: BTreeMap<TopicPartition, OngoingError>,
    pub losses: Losses,
    pub shelf: Shelf,
    pub failures: Option<FailuresInARow>,
    /// Since when the application has been waiting for a new record.
    pub wanted_since: Option<Instant>,
    /// Set by `close`: until when held records are waited for.
    pub closing: Option<Instant>,
    /// The fatal error, if there has been one.
    pub failure: Option<OngoingError>,
    /// Set once nothing more will be sent.
    pub ended: bool,
    /// Set once every handle is dropped: when to end, whatever is still unanswered.
    unattended_until: Option<Instant>,
    delivery_limit: DeliveryLimit,
    /// Retries and new records take turns, so that neither can starve the other.
    last_was_retry: bool,
    topics: Vec<Arc<str>>,
    view: Arc<View>,
    view_is_stale: bool,
    window: Window,
    board: ProblemBoard,
    /// A stall that `take` has yet to return.
    stall: Option<Error>,
    rng: fastrand::Rng,
}

impl State {
    pub fn new(
        joining: ShareGroupHeartbeatRequest,
        settings: ConsumerSettings,
        max_acquired: usize,
        seed: u64,
        now: Instant,
    ) -> Self {
        let topics = joining.subscribed_topic_names.iter().flatten();
        Self {
            topics: topics.map(|topic| topic.as_str().into()).collect(),
            board: ProblemBoard::new(format!("share group {:?}", joining.group_id)),
            membership: Membership::new(joining, seed, now),
            sessions: BTreeMap::new(),
            unrouted: BTreeMap::new(),
            losses: Losses::default(),
            shelf: Shelf::new(&settings),
            settings,
            failures: None,
            wanted_since: None,
            closing: None,
            failure: None,
            ended: false,
            unattended_until: None,
            delivery_limit: DeliveryLimit::default(),
            last_was_retry: false,
            view: Arc::default(),
            view_is_stale: false,
            window: Window::new(max_acquired),
            stall: None,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn held(&self) -> usize {
        self.sessions.values().map(|s| s.ledger.held()).sum()
    }

    /// How many unsettled records have been released at least once.
    pub fn retrying(&self) -> usize {
        self.sessions.values().map(|s| s.ledger.retries.len()).sum()
    }

    /// Whether the application has asked for a new record, and none is left.
    pub fn has_demand(&self) -> bool {
        self.wanted_since.is_some() && !self.sessions.values().any(|s| s.ledger.has_waiting())
    }

    pub fn set_delivery_limit(&mut self, limit: DeliveryLimit) {
        self.delivery_limit = limit;
        (self.sessions.values_mut()).for_each(|s| s.ledger.delivery_limit = limit);
    }

    /// The next record, if there is one.
    pub fn take(&mut self, now: Instant) -> Result<Option<Taken>> {
        (self.sessions.values_mut()).for_each(|s| s.ledger.polled_at = now);
        if !self.last_was_retry
            && let Some(retry) = self.take_retry(now)
        {
            return Ok(Some(retry));
        }
        if let Some(taken) = self.take_new(now)?.or_else(|| self.take_retry(now)) {
            return Ok(Some(taken));
        }
        self.stall.take().map_or(Ok(None), |stall| {
            self.wanted_since = Some(now);
            Err(stall)
        })
    }

    fn take_retry(&mut self, now: Instant) -> Option<Taken> {
        let turns = (self.sessions.iter())
            .filter_map(|(&broker, session)| Some((session.ledger.retries.next()?, broker)));
        let ((_, id), broker) = turns.min().filter(|&((due, _), _)| due <= now)?;
        let (message, ticket) = self.sessions.get_mut(&broker)?.ledger.take_retry(id, now)?;
        self.last_was_retry = true;
        Some((message, broker, ticket))
    }

    /// The next record that has not been delivered yet. Without one, records are wanted from now on.
    fn take_new(&mut self, now: Instant) -> Result<Option<Taken>> {
        let room_will_come = self.held() + self.retrying() > 0;
        for (&broker, session) in &mut self.sessions {
            match session.ledger.take(&mut self.shelf, room_will_come, now) {
                Ok(None) => {}
                Ok(Some((message, ticket))) => {
                    self.window.took_one(now);
                    (self.wanted_since, self.stall, self.last_was_retry) = (None, None, false);
                    if ticket.is_last_delivery {
                        // If the record makes the process crash, nothing else will name it.
                        tracing::warn!(
                            "{} offset {} is on its last delivery ({})",
                            self.losses.name(ticket.part),
                            ticket.offset,
                            self.delivery_limit,
                        );
                    }
                    return Ok(Some((message, broker, ticket)));
                }
                Err(error) => {
                    self.fail(error.clone(), now);
                    return Err(error);
                }
            }
        }
        self.shelf.put_away();
        self.window.ran_dry(now);
        self.wanted_since.get_or_insert(now);
        Ok(None)
    }

    /// Keeps a record for a retry, or hands it back if the member is closing. Returns whether the
    /// driver needs waking.
    pub fn release(&mut self, broker: BrokerId, ticket: Ticket, now: Instant) -> bool {
        if self.closing.is_some() {
            return self.settle(broker, ticket, Verdict::Release, now);
        }
        FailuresInARow::note(&mut self.failures, now);
        if let Some(session) = self.sessions.get_mut(&broker) {
            session.ledger.retry(ticket, now);
        }
        false
    }

    /// Returns whether the driver needs waking.
    pub fn settle(
        &mut self,
        broker: BrokerId,
        ticket: Ticket,
        verdict: Verdict,
        now: Instant,
    ) -> bool {
        if verdict.is_final() {
            let was_outage = self.failures.take().is_some_and(|f| f.is_outage(now));
            if was_outage && verdict == Verdict::Accept {
                (self.sessions.values_mut()).for_each(|s| s.ledger.retries.hasten(now));
            }
        } else if self.closing.is_none() {
            FailuresInARow::note(&mut self.failures, now);
        }
        if let Some(Session { ledger, .. }) = self.sessions.get_mut(&broker) {
            let knew = ledger.has_news;
            if ledger.settle(ticket, verdict, now) {
                self.losses.collect_discards(ledger, now);
                return !knew;
            }
        }
        let ack = Ack {
            part: ticket.part,
            first: ticket.offset,
            last: ticket.offset,
            verdict,
        };
        self.losses.locks_gone(&[ack], 0, now);
        false
    }

    pub fn close(&mut self, wait_for_held_until: Instant) {
        let until = self.closing.get_or_insert(wait_for_held_until);
        *until = wait_for_held_until.min(*until);
        for session in self.sessions.values_mut() {
            session.wanted.clear();
            session.ledger.hand_back_waiting();
        }
        self.shelf.put_away();
    }

    /// Closes for a consumer that was dropped, so that no caller waits for the end.
    pub fn close_unattended(&mut self, now: Instant) {
        self.unattended_until = Some(now + DEFAULT_SHUTDOWN);
        self.close(now + DEFAULT_SHUTDOWN * 4 / 5);
    }

    /// Takes no more records, and still sends the verdicts on those that were delivered.
    fn fail(&mut self, error: Error, now: Instant) {
        if self.closing.is_none() {
            self.failure = Some(OngoingError::after(None, error.fatal(), now));
            self.close(now + self.settings.max_poll_interval);
            self.review(now);
        }
    }

    /// Ends at once. The verdicts that have no answer yet count as lost.
    pub fn abort(&mut self, error: Error, now: Instant) {
        for mut session in std::mem::take(&mut self.sessions).into_values() {
            session.abandon(&error, &mut self.losses, now);
        }
        self.fail(error, now);
        self.end();
    }

    fn end(&mut self) {
        self.ended = true;
        if self.unattended_until.is_some()
            && let Err(error) = self.losses.report_failures()
        {
            tracing::warn!("a share consumer was dropped, and {error}");
        }
    }

    pub fn poll(&mut self, now: Instant) -> Vec<Action> {
        let mut actions = Vec::new();
        if self.unattended_until.is_some_and(|until| now >= until) {
            let message = format!("closing took more than {DEFAULT_SHUTDOWN:?}");
            self.abort(Error::new(ErrorKind::Timeout, message), now);
            return actions;
        }
        if std::mem::take(&mut self.view_is_stale) {
            actions.push(Action::RefreshMetadata);
        }
        let fetch = self.fetch_limits();
        let gives_up_held = self.closing.is_some_and(|until| now >= until);
        self.sessions.retain(|&broker, session| {
            if gives_up_held {
                session.ledger.hand_back_all();
            }
            self.losses.collect_discards(&mut session.ledger, now);
            let call = session.poll(fetch.as_ref(), &mut self.losses, now);
            actions.extend(call.map(|call| Action::Call(broker, call)));
            let is_done = session.wanted.is_empty() && session.is_over();
            actions.extend(is_done.then_some(Action::Disconnect(broker)));
            !is_done
        });
        if self.closing.is_some() && self.sessions.is_empty() && self.membership.leave(now) {
            self.end();
        }
        actions.extend(self.membership.poll(now).map(Action::Heartbeat));
        actions
    }

    fn fetch_limits(&self) -> Option<ShareFetchRequest> {
        let most = match self.retrying() {
            0 => self.window.size(),
            retrying => (self.window.size()).min(MOST_RETRYING.saturating_sub(retrying)),
        };
        if !self.has_demand() || self.shelf.room() == 0 || most == 0 {
            return None;
        }
        let int = |number: usize| i32::try_from(number).unwrap_or(i32::MAX);
        let share = self.shelf.room().div_ceil(self.sessions.len().max(1));
        Some(ShareFetchRequest {
            max_wait_ms: int(self.settings.fetch_max_wait.as_millis() as usize),
            min_bytes: int(self.settings.fetch_min_bytes),
            max_bytes: int(share.min(self.settings.fetch_max_bytes)),
            max_records: int(most),
            batch_size: int(most),
            share_acquire_mode: RECORD_LIMIT_MODE,
            ..Default::default()
        })
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        let result = match event {
            Event::Heartbeat(reply) => {
                let result = self.membership.handle(reply, now);
                result.map(|()| self.route(now))
            }
            Event::View(view) => {
                let failure = view.failure.clone().filter(Error::is_fatal);
                self.view = view;
                self.route(now);
                failure.map_or(Ok(()), Err)
            }
            Event::Reply(broker, reply) => {
                let Some(session) = self.sessions.get_mut(&broker) else {
                    return;
                };
                let stale = session.handle(reply, &self.shelf, &mut self.losses, now);
                if self.closing.is_some() {
                    session.ledger.hand_back_waiting();
                }
                stale.map(|stale| self.view_is_stale |= stale)
            }
        };
        if let Err(error) = result {
            self.fail(error, now);
        }
    }

    /// Gives each assigned partition to the session with its leader.
    fn route(&mut self, now: Instant) {
        self.sessions.values_mut().for_each(|s| s.wanted.clear());
        let mut before = std::mem::take(&mut self.unrouted);
        if self.closing.is_some() {
            return;
        }
        let mut unrouted = |at: TopicPartition, error| {
            let trouble = OngoingError::after(before.remove(&at), error, now);
            self.unrouted.insert(at, trouble);
        };
        let mut current = BTreeMap::<TopicId, Arc<str>>::new();
        for name in &self.topics {
            match self.view.topic(name) {
                Ok(topic) => current.extend([(topic.id, name.clone())]),
                Err(error) => unrouted(TopicPartition::shared(name.clone(), -1), error),
            }
        }
        for &part in &self.membership.assignment {
            let Some(name) = current.get(&part.0) else {
                let why = format!("no subscribed topic has the assigned id {}", part.0);
                unrouted(
                    self.losses.name(part),
                    Error::new(ErrorKind::UnknownTopic, why),
                );
                continue;
            };
            let at = TopicPartition::shared(name.clone(), part.1);
            match self.view.leader(name, part.1) {
                Err(error) => unrouted(at, error),
                Ok((leader, _)) => {
                    let (patience, seed) = (self.settings.max_poll_interval, self.rng.u64(..));
                    let ledger = || Ledger::new(patience, self.delivery_limit, seed, now);
                    let new = || Session::new(leader.clone(), ledger(), seed, now);
                    let session = self.sessions.entry(leader.id).or_insert_with(new);
                    session.broker = leader.clone();
                    session.wanted.insert(part, at);
                }
            }
        }
        self.losses.names.append(&mut current);
        self.view_is_stale |= !self.unrouted.is_empty();
    }

    /// Brings health up to date, and notices a stall.
    pub fn review(&mut self, now: Instant) {
        if let Some(OngoingError { error, since }) = self.failure.clone() {
            // A failure to join is the caller's error alone.
            let kind = ProblemKind::Stopped;
            let stopped = self.membership.has_joined.then_some(Finding {
                kind,
                cause: error,
                since,
            });
            return self.board.update(stopped, now);
        }
        let findings = self.findings(now);
        let worked_at = self.sessions.values().filter_map(|s| s.worked_at).max();
        let timeout = self.settings.stall_timeout;
        let starved = (self.wanted_since).is_some_and(|since| {
            now >= worked_at.map_or(since, |worked_at| worked_at.max(since)) + timeout
        });
        // A member that fetches nothing because its handler fails is not stalled. An error from
        // `recv` would end the process, and each restart uses up a delivery.
        let cause = (findings.iter().filter(|_| self.retrying() == 0))
            .filter(|finding| {
                !matches!(
                    finding.kind,
                    ProblemKind::RepeatedRetries | ProblemKind::RecordDiscarded
                )
            })
            .min_by_key(|finding| finding.kind);
        self.stall = cause.filter(|_| starved).map(|finding| {
            let seconds = timeout.as_secs();
            (finding.cause.clone().with_kind(ErrorKind::Stalled))
                .context(format_args!("no records could be fetched for {seconds} s"))
        });
        self.board.update(findings, now);
    }

    pub fn problems(&self, now: Instant) -> Vec<Problem> {
        self.board.problems(now)
    }
}
