//! All that a share consumer knows, and what it does next.
//!
//! Records are acquired only while the application is waiting for one and none is left, because
//! each acquisition keeps a record from the other members and uses up one of its deliveries.

use std::collections::BTreeMap;
use std::sync::Arc;

use steady_kafka_client::internal::{
    Annotate, Broker, ConsumerSettings, Finding, ProblemBoard, RequestError, SharedName, View,
};
use steady_kafka_client::{Error, ErrorKind, Problem, ProblemKind, Result};
use steady_kafka_protocol::messages::{
    ShareFetchRequest, ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse,
};
use steady_kafka_protocol::{BrokerId, TopicId};
use tokio::time::Instant;

use super::ledger::{Ack, Ticket, Verdict};
use super::losses::Losses;
use super::membership::{Heartbeat, Membership};
use super::session::{Call, Reply, Session};
use super::shelf::Shelf;
use super::window::Window;
use crate::TopicPartition;
use crate::message::Message;
use crate::trouble::Trouble;

const RECORD_LIMIT_MODE: i8 = 1;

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
    pub unrouted: BTreeMap<TopicPartition, Trouble>,
    pub losses: Losses,
    pub shelf: Shelf,
    /// Since when the application has been waiting for a record.
    pub wanted_since: Option<Instant>,
    /// Set by `close`: until when held records are waited for.
    pub closing: Option<Instant>,
    /// The fatal error, if there has been one.
    pub failure: Option<Trouble>,
    /// Set once nothing more will be sent.
    pub ended: bool,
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
            wanted_since: None,
            closing: None,
            failure: None,
            ended: false,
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

    pub fn has_supply(&self) -> bool {
        self.sessions.values().any(|s| s.ledger.has_waiting())
    }

    /// The next record, if there is one. If not, records are wanted from now on.
    pub fn take(&mut self, now: Instant) -> Result<Option<(Message, BrokerId, Ticket)>> {
        let room_will_come = self.held() > 0;
        for (&broker, session) in &mut self.sessions {
            match session.ledger.take(&mut self.shelf, room_will_come, now) {
                Ok(None) => {}
                Ok(Some((message, ticket))) => {
                    self.window.took_one(now);
                    (self.wanted_since, self.stall) = (None, None);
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
        self.stall.take().map_or(Ok(None), |stall| {
            self.wanted_since = Some(now);
            Err(stall)
        })
    }

    /// Returns whether the driver needs waking.
    pub fn settle(
        &mut self,
        broker: BrokerId,
        ticket: Ticket,
        verdict: Verdict,
        now: Instant,
    ) -> bool {
        if let Some(Session { ledger, .. }) = self.sessions.get_mut(&broker) {
            let knew = ledger.has_news;
            if ledger.settle(ticket, verdict, now) {
                return !knew;
            }
        }
        let (part, first, last) = (ticket.part, ticket.offset, ticket.offset);
        self.losses.locks_gone(
            &[Ack {
                part,
                first,
                last,
                verdict,
            }],
            0,
            now,
        );
        false
    }

    pub fn close(&mut self, wait_for_held_until: Instant) {
        let until = self.closing.get_or_insert(wait_for_held_until);
        *until = wait_for_held_until.min(*until);
        for session in self.sessions.values_mut() {
            session.wanted.clear();
            session.ledger.release_waiting();
        }
        self.shelf.put_away();
    }

    /// Takes no more records, and still sends the verdicts on those that were delivered.
    fn fail(&mut self, error: Error, now: Instant) {
        if self.closing.is_none() {
            self.failure = Some(Trouble::after(None, error.fatal(), now));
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
        self.ended = true;
    }

    pub fn poll(&mut self, now: Instant) -> Vec<Action> {
        let mut actions = Vec::new();
        if std::mem::take(&mut self.view_is_stale) {
            actions.push(Action::RefreshMetadata);
        }
        let fetch = self.fetch_limits();
        let gives_up_held = self.closing.is_some_and(|until| now >= until);
        self.sessions.retain(|&broker, session| {
            if gives_up_held {
                session.ledger.release_held();
            }
            let call = session.poll(fetch.as_ref(), &mut self.losses, now);
            actions.extend(call.map(|call| Action::Call(broker, call)));
            let is_done = session.wanted.is_empty() && session.is_over();
            actions.extend(is_done.then_some(Action::Disconnect(broker)));
            !is_done
        });
        if self.closing.is_some() && self.sessions.is_empty() && self.membership.leave(now) {
            self.ended = true;
        }
        actions.extend(self.membership.poll(now).map(Action::Heartbeat));
        actions
    }

    fn fetch_limits(&self) -> Option<ShareFetchRequest> {
        if self.wanted_since.is_none() || self.has_supply() || self.shelf.room() == 0 {
            return None;
        }
        let int = |number: usize| i32::try_from(number).unwrap_or(i32::MAX);
        let share = self.shelf.room().div_ceil(self.sessions.len().max(1));
        Some(ShareFetchRequest {
            max_wait_ms: int(self.settings.fetch_max_wait.as_millis() as usize),
            min_bytes: int(self.settings.fetch_min_bytes),
            max_bytes: int(share.min(self.settings.fetch_max_bytes)),
            max_records: int(self.window.size()),
            batch_size: int(self.window.size()),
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
                    session.ledger.release_waiting();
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
            let trouble = Trouble::after(before.remove(&at), error, now);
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
                    let new = || Session::new(leader.clone(), patience, seed, now);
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
        if let Some(Trouble { error, since }) = self.failure.clone() {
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
        let cause = findings.iter().min_by_key(|finding| finding.kind);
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
