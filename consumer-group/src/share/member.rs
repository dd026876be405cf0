//! One member of a share group, as a state machine without I/O.
//!
//! The member acquires records only once the application has asked for one and no new one is left.
//! Each acquisition keeps a record from the other members, and uses up one of its deliveries. For
//! the same reason the member retries a released record itself, under the lock that it has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{DEFAULT_SHUTDOWN, Finding, RequestError, View};
use steady_kafka_client::{Error, ErrorKind, Problem, ProblemKind, Result};
use steady_kafka_protocol::BrokerId;
use steady_kafka_protocol::messages::{
    ShareFetchRequest, ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse,
};
use tokio::time::Instant;

use super::ack::{AckRange, AckType};
use super::acquired::{AcquiredRecords, DeliveryId};
use super::batch::{DecodeResult, ShareDecodeJob, ShareDecoder};
use super::health::{Diagnosis, HealthMonitor};
use super::losses::Losses;
use super::membership::ShareMembership;
use super::memory::{FetchAllowance, MemoryBudget};
use super::record::LockPolicy;
use super::retries::{FailuresInARow, MAX_RETRYING};
use super::routing::ShareRouter;
use super::session::{SessionReply, SessionRequest, ShareSession};
use super::sessions::{ShareSessions, Taken};
use super::shutdown::Shutdown;
use super::transactions::TransactionCheck;
use super::window::AcquireWindow;
use crate::settings::ConsumerSettings;
use crate::window::SHORTEST_WAIT;

/// The acquire mode in which a broker keeps to `max_records` (KIP-1206).
const RECORD_LIMIT_MODE: i8 = 1;
/// The longest poll while brokers take turns, so that one without records soon passes its turn on.
const TURN: Duration = Duration::from_millis(100);

/// The answer to a caller who asks for a record.
pub(super) enum Next {
    Record(Taken),
    /// The caller runs this job outside the mutex, hands in its result, and asks again.
    Decode(ShareDecodeJob),
    Closed,
}

/// What the driver is to do.
#[derive(Debug)]
pub(super) enum ShareAction {
    Heartbeat(ShareGroupHeartbeatRequest),
    Send(BrokerId, SessionRequest),
    RefreshTopic(Arc<str>),
}

/// What the driver has seen.
#[derive(Debug)]
pub(super) enum ShareEvent {
    Heartbeat(Result<ShareGroupHeartbeatResponse>),
    Reply(BrokerId, Result<SessionReply, RequestError>),
    View(Arc<View>),
}

pub(super) struct ShareMember {
    settings: ConsumerSettings,
    membership: ShareMembership,
    router: ShareRouter,
    sessions: ShareSessions,
    window: AcquireWindow,
    memory: MemoryBudget,
    decoder: ShareDecoder,
    failures: FailuresInARow,
    losses: Losses,
    health: HealthMonitor,
    shutdown: Shutdown,
    /// Retries and new records take turns, so that neither can starve the other.
    last_was_retry: bool,
    needs_metadata: bool,
}

impl ShareMember {
    pub fn new(
        joining: ShareGroupHeartbeatRequest,
        settings: ConsumerSettings,
        max_acquired: usize,
        seed: u64,
        now: Instant,
    ) -> Self {
        let topics = joining.subscribed_topic_names.iter().flatten();
        Self {
            router: ShareRouter::new(topics.map(|topic| topic.as_str().into()).collect()),
            health: HealthMonitor::new(&joining.group_id, settings.stall_timeout, now),
            membership: ShareMembership::new(joining, seed, now),
            sessions: ShareSessions::new(
                LockPolicy::new(settings.max_poll_interval, now),
                TransactionCheck::new(settings.isolation),
                seed,
            ),
            window: AcquireWindow::new(max_acquired),
            memory: MemoryBudget::new(settings.memory_max_bytes),
            decoder: ShareDecoder::new(settings.inflated_max_bytes),
            failures: FailuresInARow::default(),
            losses: Losses::default(),
            shutdown: Shutdown::default(),
            last_was_retry: false,
            needs_metadata: false,
            settings,
        }
    }

    pub fn membership(&self) -> &ShareMembership {
        &self.membership
    }

    pub fn shutdown(&self) -> &Shutdown {
        &self.shutdown
    }

    #[cfg(any(test, feature = "testing"))]
    pub fn memory(&self) -> &MemoryBudget {
        &self.memory
    }

    pub fn problems(&self, now: Instant) -> Vec<Problem> {
        self.health.problems(now)
    }

    pub fn sessions(&mut self) -> &mut ShareSessions {
        &mut self.sessions
    }

    /// What `flush` returns, once every acknowledgement that was given by `began` has its answer.
    pub fn poll_flush(&mut self, began: Instant) -> Option<Result<()>> {
        let is_owed = self.sessions.iter().any(|it| it.owes_answer_from(began));
        (!is_owed).then(|| self.losses.report())
    }

    /// The failed acknowledgements and discarded records since the last call, as one error.
    pub fn take_losses(&mut self) -> Result<()> {
        self.losses.report()
    }

    /// Whether the application has asked for a new record, and none is left.
    pub fn has_demand(&self) -> bool {
        self.window.waiting_since().is_some()
            && !self.sessions.records().any(AcquiredRecords::has_waiting)
    }

    /// `None` means that the caller must wait for a change.
    pub fn take(&mut self, now: Instant) -> Result<Option<Next>> {
        if let Some(failure) = self.shutdown.failure() {
            return Err(failure.error.clone());
        } else if self.shutdown.has_begun() {
            return Ok(Some(Next::Closed));
        }
        self.sessions
            .for_each(|records| records.policy_mut().polled_at = now);
        if self.last_was_retry
            && let Some(next) = self.take_new(now)
        {
            return Ok(Some(next));
        }
        if let Some(taken) = self.sessions.take_retry(now) {
            self.last_was_retry = true;
            return Ok(Some(Next::Record(taken)));
        }
        match self.take_new(now) {
            Some(next) => Ok(Some(next)),
            None => self.health.take_stall(now).map_or(Ok(None), Err),
        }
    }

    /// The next record that has not been delivered yet, or the job that decodes its batch.
    fn take_new(&mut self, now: Instant) -> Option<Next> {
        if self.decoder.is_busy() {
            return None;
        }
        for (broker, records) in self.sessions.records_mut() {
            if let Some((message, delivery)) = records.take(&mut self.decoder, now) {
                self.window.took_one(now);
                self.health.restart(now);
                self.last_was_retry = false;
                if delivery.is_last_delivery {
                    // If the record makes the process crash, nothing else will name it.
                    let limit = records.policy().delivery_limit;
                    let verb = if limit.is_known() { "is" } else { "may be" };
                    tracing::warn!(
                        "{} offset {} {verb} on its last delivery ({limit})",
                        self.losses.name(delivery.partition),
                        delivery.offset,
                    );
                }
                return Some(Next::Record((message, broker, delivery)));
            }
        }
        self.decoder.clear();
        // With the budget spent, decompression waits for the application to settle a record. If it
        // has none, no memory would ever be freed, so the budget is exceeded instead.
        let must_wait = self.memory.available() <= self.sessions.reserved_bytes()
            && (self.sessions.retrying() > 0 || self.sessions.is_any_held());
        let batch = (self.sessions.records_mut())
            .filter_map(|(_, records)| records.next_waiting(now))
            .find(|(_, batch)| !(must_wait && batch.raw.is_compressed()));
        let Some((_, batch)) = batch else {
            self.window.found_none(now);
            return None;
        };
        // The wait for a fetch is over, so the time spent decoding cannot count as a stall.
        self.window.end_wait();
        self.health.restart(now);
        self.decoder.start(batch).map(Next::Decode)
    }

    pub fn handle_decoded(&mut self, result: DecodeResult, now: Instant) {
        if let Err(error) = self.decoder.finish(result, &self.memory) {
            self.fail(error, now);
        }
        if self.shutdown.has_begun() {
            self.decoder.clear();
        }
    }

    /// Keeps a record for a retry, or hands it back if the member is closing. Returns whether the
    /// driver needs waking.
    pub fn release(&mut self, broker: BrokerId, delivery: DeliveryId, now: Instant) -> bool {
        if self.shutdown.has_begun() {
            return self.settle(broker, delivery, AckType::Release, now);
        }
        self.failures.add(now);
        if let Some(session) = self.sessions.get_mut(broker) {
            session.records_mut().retry(delivery, now);
        }
        false
    }

    /// Returns whether the driver needs waking.
    pub fn settle(
        &mut self,
        broker: BrokerId,
        delivery: DeliveryId,
        ack_type: AckType,
        now: Instant,
    ) -> bool {
        if ack_type.is_final() {
            let was_outage = std::mem::take(&mut self.failures).outage(now).is_some();
            if was_outage && ack_type == AckType::Accept {
                self.sessions.for_each(|records| records.end_back_offs(now));
            }
        } else if !self.shutdown.has_begun() {
            self.failures.add(now);
        }
        if let Some(records) = self.sessions.get_mut(broker).map(ShareSession::records_mut)
            && let Some(is_first) = records.settle(delivery, ack_type, now)
        {
            self.losses.collect_discards(records, now);
            return is_first;
        }
        let (partition, first, last) = (delivery.partition, delivery.offset, delivery.offset);
        let ack = AckRange {
            partition,
            first,
            last,
            ack_type,
        };
        self.losses.locks_gone(&[ack], 0, now);
        false
    }

    /// Takes no more records, and waits for those that the application holds until `grace_until`.
    pub fn close(&mut self, grace_until: Instant) {
        self.shutdown.begin(grace_until);
        self.sessions.assign(BTreeMap::new());
        self.sessions.for_each(|records| records.hand_back(false));
        self.decoder.clear();
    }

    /// Closes a consumer that was dropped, for which no caller waits.
    pub fn close_detached(&mut self, now: Instant) {
        self.shutdown.detach(now + DEFAULT_SHUTDOWN);
        self.close(now + DEFAULT_SHUTDOWN * 4 / 5);
    }

    /// Closes because of a fatal error. Delivered records can still be acknowledged.
    fn fail(&mut self, error: Error, now: Instant) {
        if self.shutdown.fail(error, now) {
            self.close(now + self.settings.max_poll_interval);
            self.handle_tick(Vec::new(), now);
        }
    }

    /// Ends at once. The acknowledgements that have no answer yet count as lost.
    pub fn abort(&mut self, error: Error, now: Instant) {
        self.sessions.abandon(&error, &mut self.losses, now);
        self.fail(error, now);
        self.end();
    }

    fn end(&mut self) {
        self.shutdown.end();
        if self.shutdown.is_detached()
            && let Err(error) = self.losses.report_failures()
        {
            tracing::warn!("a share consumer was dropped, and {error}");
        }
    }

    pub fn poll_actions(&mut self, now: Instant) -> Vec<ShareAction> {
        let mut actions = Vec::new();
        if self.shutdown.has_ended() {
            return actions;
        } else if self.shutdown.is_overdue(now) {
            let message = format!("closing took more than {DEFAULT_SHUTDOWN:?}");
            self.abort(Error::new(ErrorKind::Timeout, message), now);
            return actions;
        } else if self.shutdown.is_grace_over(now) {
            self.sessions.for_each(|records| records.hand_back(true));
        }
        if std::mem::take(&mut self.needs_metadata) {
            let topics = self.router.topics().iter().cloned();
            actions.extend(topics.map(ShareAction::RefreshTopic));
        }
        let brokers = self.sessions.iter().len();
        let allowance = (self.memory).allowance(brokers, self.settings.fetch_max_bytes);
        let fetch = self.fetch_limits(allowance);
        let requests =
            (self.sessions).poll_requests(fetch.as_ref(), allowance, &mut self.losses, now);
        for (broker, request) in requests {
            actions.push(ShareAction::Send(broker, request));
        }
        if self.shutdown.has_begun()
            && self.sessions.iter().len() == 0
            && self.membership.leave(now)
        {
            self.end();
        }
        let heartbeat = self.membership.poll_heartbeat(now);
        actions.extend(heartbeat.map(ShareAction::Heartbeat));
        actions
    }

    fn fetch_limits(&self, allowance: FetchAllowance) -> Option<ShareFetchRequest> {
        let records = match self.sessions.retrying() {
            0 => self.window.size(),
            retrying => (self.window.size()).min(MAX_RETRYING.saturating_sub(retrying)),
        };
        let wait = match allowance.fits_all(self.sessions.iter().len()) {
            true => self.settings.fetch_max_wait,
            false => self.settings.fetch_max_wait.min(TURN),
        };
        let int = |number: usize| i32::try_from(number).unwrap_or(i32::MAX);
        (self.has_demand() && self.memory.available() > 0 && records > 0).then(|| {
            ShareFetchRequest {
                max_wait_ms: int(wait.max(SHORTEST_WAIT).as_millis() as usize),
                min_bytes: int(self.settings.fetch_min_bytes),
                max_records: int(records),
                share_acquire_mode: RECORD_LIMIT_MODE,
                ..Default::default()
            }
        })
    }

    pub fn handle_event(&mut self, event: ShareEvent, now: Instant) {
        let result = match event {
            ShareEvent::Heartbeat(reply) => {
                let result = self.membership.handle_reply(reply, now);
                result.map(|()| self.route(now))
            }
            ShareEvent::View(view) => {
                let failure = view.failure.clone().filter(Error::is_fatal);
                self.router.handle_view(view);
                self.route(now);
                failure.map_or(Ok(()), Err)
            }
            ShareEvent::Reply(broker, reply) => {
                let Some(session) = self.sessions.get_mut(broker) else {
                    return;
                };
                if let Ok(SessionReply::Fetched(fetch)) = &reply
                    && let Some(bytes) = fetch.largest_batch()
                {
                    self.memory.handle_batch_size(bytes);
                }
                let is_stale = session.handle_reply(reply, &self.memory, &mut self.losses, now);
                if self.shutdown.has_begun() {
                    session.records_mut().hand_back(false);
                }
                is_stale.map(|is_stale| self.needs_metadata |= is_stale)
            }
        };
        if let Err(error) = result {
            self.fail(error, now);
        }
    }

    /// Gives each assigned partition to the session with its leader.
    fn route(&mut self, now: Instant) {
        if self.shutdown.has_begun() {
            return;
        }
        self.sessions
            .assign(self.router.route(self.membership.assignment(), now));
        self.losses.learn_names(self.router.names());
        self.needs_metadata |= self.router.errors().len() > 0;
    }

    /// The process did not run for `pause`. Locks and sessions have aged on the brokers all the
    /// same, but that time counts against neither the brokers nor the application's handlers.
    pub fn handle_pause(&mut self, pause: Duration, now: Instant) {
        self.health.handle_pause(pause, now);
        self.sessions
            .for_each(|records| records.handle_pause(pause, now));
    }

    /// Brings health up to date. `throttles` are the quotas that brokers enforce at present.
    pub fn handle_tick(&mut self, throttles: Vec<Finding>, now: Instant) {
        if let Some(failure) = self.shutdown.failure() {
            // A failure to join is reported to the caller of `join` alone.
            let stopped = self.membership.has_joined().then(|| Finding {
                kind: ProblemKind::Stopped,
                cause: failure.error.clone(),
                since: failure.since,
            });
            return self.health.update(Vec::from_iter(stopped), None, now);
        }
        let diagnosis = Diagnosis {
            membership: &self.membership,
            router: &self.router,
            sessions: &self.sessions,
            losses: &self.losses,
            failures: &self.failures,
            waiting_since: self.window.waiting_since(),
            is_memory_full: self.memory.available() == 0,
            now,
        };
        // A member that fetches nothing because its handler fails is not stalled. An error from
        // `recv` would end the process, and each restart uses up a delivery.
        let fetched_at = self.sessions.iter().filter_map(ShareSession::fetched_at);
        let waiting_since = diagnosis
            .waiting_since
            .filter(|_| self.sessions.retrying() == 0);
        let waiting_since = waiting_since.map(|since| fetched_at.fold(since, Instant::max));
        self.health
            .update(diagnosis.findings(throttles), waiting_since, now);
    }
}
