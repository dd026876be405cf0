//! The fetches from one broker: at most one at a time, when the window admits it.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use steady_kafka_client::internal::{
    Backoff, Broker, Connection, FetchReply, Pool, RetryState, Throttle, broker_error,
};
use steady_kafka_client::{Error, Isolation, Result, TopicPartition};
use steady_kafka_protocol::messages::FetchRequest;
use steady_kafka_protocol::{ErrorCode, Request};
use tokio::time::Instant;

use super::ingest::{Ingest, IngestContext, ReplySummary};
use super::router::FetchRouter;
use super::session::{FetchSession, Wanted};
use super::state::FetchState;
use crate::buffer::Shared;
use crate::settings::ConsumerSettings;
use crate::support::{Alarm, Pending};
use crate::window::{
    Admission, Contention, FetchSizer, LONGEST_REQUEST_THROTTLE, LinkEstimate, SHORTEST_WAIT,
};

const FIRST_WITH_TOTAL: i16 = 3;
/// The bounds of the pause after a fetch that failed or came back at once with nothing.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// What has lately come from a broker, by which health judges its partitions.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BrokerActivity {
    /// Fetches that were answered to the end.
    pub(crate) replies: u64,
    /// When a reply last brought a batch or a part of one, or a quota last explained that none did.
    pub(crate) busy_at: Option<Instant>,
    /// How many replies since the last batch were refused for exceeding a quota on bytes.
    pub(crate) refusals: u32,
}

struct InFlightFetch {
    connection: Connection,
    reply: FetchReply,
    ingest: Ingest,
    size: usize,
    /// From when an empty reply shows that the broker waited, if it was asked to.
    waited_by: Option<Instant>,
    /// The bytes that the connection had received at the last look.
    received: u64,
}

pub(super) struct BrokerFetcher {
    broker: Broker,
    session: FetchSession,
    window: FetchSizer,
    dial: Pending<Result<Connection>>,
    in_flight: Option<InFlightFetch>,
    pause: RetryState,
    /// When a partition last left the session because its queue was full.
    filled_at: Option<Instant>,
    /// When the broker last showed life, or was first waited for.
    heard_at: Instant,
    activity: BrokerActivity,
}

impl BrokerFetcher {
    pub(super) fn new(broker: Broker, fetch_max_bytes: usize, seed: u64, now: Instant) -> Self {
        Self {
            broker,
            session: FetchSession::default(),
            window: FetchSizer::new(fetch_max_bytes),
            dial: Pending::default(),
            in_flight: None,
            pause: RetryState::with_backoff(Backoff::new(SHORTEST_PAUSE, LONGEST_PAUSE, seed)),
            filled_at: None,
            heard_at: now,
            activity: BrokerActivity::default(),
        }
    }

    pub(super) fn broker(&self) -> &Broker {
        &self.broker
    }

    pub(super) fn session(&self) -> &FetchSession {
        &self.session
    }

    pub(super) fn activity(&self) -> BrokerActivity {
        self.activity
    }

    pub(super) fn last_fetch(&self) -> Option<Instant> {
        self.window.last_fetch()
    }

    /// The bytes that the fetch in flight may still bring, if there is one.
    pub(super) fn reserved(&self) -> Option<usize> {
        let fetch = self.in_flight.as_ref()?;
        Some(fetch.size.saturating_sub(fetch.ingest.summary().bytes))
    }

    pub(super) fn add(&mut self, name: TopicPartition, wanted: Wanted) {
        self.session.set(name, Some(wanted));
    }

    pub(super) fn remove(&mut self, name: TopicPartition, filled_at: Option<Instant>) {
        self.session.set(name, None);
        self.filled_at = filled_at.or(self.filled_at);
    }

    /// Returns the connection if it is open, and otherwise begins to open it.
    pub(super) fn connect(&mut self, pool: &Pool, now: Instant) -> Option<Connection> {
        if self.in_flight.is_some() || !self.dial.is_idle() {
            return None;
        }
        self.heard_at = now;
        let connection = pool.open(&self.broker);
        if connection.is_none() {
            self.dial.start(pool.connect(&self.broker));
        }
        connection
    }

    /// Gives up the connection, and goes on at the address of `broker` with a new session.
    pub(super) fn reconnect(&mut self, broker: Broker, pool: &Pool) {
        pool.forget(self.broker.id);
        self.dial.cancel();
        let in_flight = self.in_flight.take();
        (self.session).handle_failure(in_flight.map_or(0, |it| it.ingest.summary().session_id));
        self.broker = broker;
    }

    /// Sends the next fetch if it is due. Returns whether only the lack of memory keeps it back.
    pub(super) fn step(
        &mut self,
        context: &mut FetchContext<'_>,
        (brokers, reserved): (usize, usize),
        alarm: &mut Alarm,
    ) -> bool {
        if self.session.len() == 0 || !alarm.reached(self.pause.retry_at()) {
            return false;
        }
        let Some(connection) = self.connect(context.pool, alarm.now) else {
            return false;
        };
        let link = LinkEstimate {
            size: connection.link().download_size(),
            rate: connection.link().download_rate(),
            round_trip: connection.link().round_trip().unwrap_or_default(),
        };
        let admission = context.shared.with(|state| {
            let contention = Contention {
                brokers,
                reserved,
                is_receiver_waiting: state.buffer.wakers.is_receiver_waiting(),
            };
            let admission =
                (state.buffer.window).admit(&mut self.window, link, contention, alarm.now);
            state.counts.fetches += u64::from(matches!(admission, Admission::Fetch(_)));
            admission
        });
        match admission {
            Admission::Fetch(size) => {
                if let Err(error) = self.send(connection, size, link, context, alarm.now) {
                    self.fail(&error, context.router, alarm.now);
                    alarm.reached(self.pause.retry_at());
                }
            }
            Admission::Wait(until) => drop(alarm.reached(until)),
            Admission::NoRoom => return true,
        }
        false
    }

    fn send(
        &mut self,
        connection: Connection,
        size: usize,
        link: LinkEstimate,
        context: &FetchContext<'_>,
        now: Instant,
    ) -> Result<()> {
        let settings = context.settings;
        let highest = connection.highest_version::<FetchRequest>()?;
        let max_bytes = self.window.max_bytes(size, link);
        let mut request = FetchRequest {
            min_bytes: int(settings.fetch_min_bytes.min(max_bytes)),
            max_bytes: int(max_bytes),
            isolation_level: (settings.isolation == Isolation::ReadCommitted).into(),
            rack_id: context.rack.to_owned(),
            ..Default::default()
        };
        let (all, behind, mut promised) = (self.session.len(), self.session.behind(), 0);
        let (version, needs_end) = self.session.describe(&mut request, highest, |wanted| {
            // The size for a partition that is caught up does not depend on how the others do.
            let share = size / if wanted.is_behind { behind } else { all };
            let has_total = highest >= FIRST_WITH_TOTAL;
            let own = FetchSizer::partition_max_bytes(share, wanted.batch_size as usize, has_total);
            if has_total {
                return Some(int(own.min(settings.partition_fetch_max_bytes)));
            }
            let has_turn = !wanted.is_behind || promised < size;
            promised += if wanted.is_behind { own } else { 0 };
            has_turn.then(|| int(own))
        });
        // A full partition may run dry during a long poll for the others, the sooner the later it filled.
        let since_filled = self.filled_at.map(|at| (now - at).max(SHORTEST_WAIT));
        let wait = match needs_end {
            true => Duration::ZERO,
            false => since_filled
                .unwrap_or(Duration::MAX)
                .min(settings.fetch_max_wait),
        };
        request.max_wait_ms = int(wait.max(SHORTEST_WAIT).as_millis() as usize);
        if wait.is_zero() {
            request.min_bytes = 1;
        }
        self.in_flight = Some(InFlightFetch {
            reply: connection.fetch(&request, version)?,
            ingest: Ingest::default(),
            size,
            waited_by: (!wait.is_zero()).then(|| now + wait / 2),
            received: connection.received(),
            connection,
        });
        Ok(())
    }

    /// Applies what has arrived. Ready when a dial or a fetch has ended, with the partitions whose
    /// metadata may be out of date.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        shared: &Shared,
        ingest: &mut IngestContext,
        router: &mut FetchRouter,
    ) -> Poll<Vec<TopicPartition>> {
        if let Poll::Ready(dialed) = self.dial.poll(cx) {
            let stale = dialed.err().map(|e| self.fail(&e, router, Instant::now()));
            return Poll::Ready(stale.unwrap_or_default());
        }
        let failure = loop {
            let Some(fetch) = &mut self.in_flight else {
                return Poll::Pending;
            };
            let events = match ready!(fetch.reply.poll_events(cx)) {
                Ok(events) => events,
                Err(error) => break Some(error),
            };
            let source = (&self.broker, &self.session);
            shared.with(|state| fetch.ingest.handle(events, source, state, router, ingest));
            if fetch.ingest.summary().has_ended {
                break None;
            }
        };
        let Some(fetch) = self.in_flight.take() else {
            return Poll::Pending;
        };
        Poll::Ready(self.conclude(fetch, failure, router, Instant::now()))
    }

    fn conclude(
        &mut self,
        fetch: InFlightFetch,
        failure: Option<Error>,
        router: &mut FetchRouter,
        now: Instant,
    ) -> Vec<TopicPartition> {
        let ReplySummary {
            session_id,
            error,
            throttle,
            batches,
            bytes,
            ..
        } = fetch.ingest.summary();
        // Before KIP-219 a broker delays a throttled reply, and leaves the records in it. So an empty
        // reply from such a broker was not refused, and its throttle time has passed.
        let version = || fetch.connection.highest_version::<FetchRequest>();
        let was_only_delayed = batches == 0 && !version().is_ok_and(FetchRequest::client_throttles);
        let counted = if was_only_delayed {
            Duration::ZERO
        } else {
            throttle
        };
        self.window.handle_reply(batches, bytes, counted);
        if batches > 0 {
            (self.activity.busy_at, self.activity.refusals) = (Some(now), 0);
        }
        let is_refused = batches == 0 && counted > LONGEST_REQUEST_THROTTLE;
        self.activity.refusals += u32::from(is_refused);
        let refusal = || fetch.connection.locate(broker_error(error));
        let failure = failure.or_else(|| (error != ErrorCode::NONE).then(refusal));
        match failure {
            None => self.session.handle_reply(session_id),
            Some(_) => self.session.handle_failure(session_id),
        }
        // A link that is cut again and again is no fault for as long as batches get through.
        if let Some(error) = failure.as_ref().filter(|_| batches == 0) {
            return self.fail(error, router, now);
        }
        let quota_pause = self.window.quota_pause();
        match batches > 0 || fetch.waited_by.is_some_and(|at| now >= at) {
            // A fetch that is sent just as the throttle time ends would exceed the quota again.
            _ if let Some((_, pause)) = quota_pause => self.pause.back_off(now + pause),
            true => self.pause.succeed(),
            false => self.pause.back_off(now),
        }
        let failed = fetch.ingest.into_failed();
        if let Some(throttle) = fetch.connection.throttle(now).filter(|_| is_refused) {
            self.handle_refusal(&throttle, router, now);
        } else if failure.is_none() {
            self.activity.replies += u64::from(throttle.is_zero());
            router.handle_whole_reply(self.broker.id, |name, ticket| {
                let was_asked = self
                    .session
                    .asked(name)
                    .is_some_and(|it| it.ticket == ticket);
                was_asked && !failed.contains(name)
            });
        }
        // The connection's throttle ends long before such a pause, so the partitions carry it to health.
        if let Some((since, _)) = quota_pause.filter(|&(_, pause)| pause > throttle)
            && let Some(error) = fetch.connection.throttle(now).map(|it| it.error())
        {
            for (_, id) in self.session.partitions() {
                router.update(id, |it| it.note_error(error.clone(), since));
            }
        }
        failed.into_iter().collect()
    }

    /// A reply has been refused for its size. If a smaller one is too, its first batch alone exceeds
    /// the quota, and would keep every other partition out for good.
    fn handle_refusal(&mut self, throttle: &Throttle, router: &mut FetchRouter, now: Instant) {
        for (_, id) in self.session.partitions() {
            router.update(id, FetchState::handle_refusal);
        }
        // Only in a full request does the broker take the partitions in the order that we know.
        self.session.handle_failure(0);
        if self.activity.refusals > 1
            && self.session.len() > 1
            && let Some(id) = self.session.first_behind()
        {
            let until = throttle.until() + 3 * (throttle.until() - now);
            router.update(id, |it| it.set_aside(throttle.error(), now, until));
        }
    }

    /// Blames the broker for all its partitions, and returns those.
    fn fail(
        &mut self,
        error: &Error,
        router: &mut FetchRouter,
        now: Instant,
    ) -> Vec<TopicPartition> {
        self.session.handle_failure(0);
        self.pause.back_off(now);
        let blame = |(name, id): (TopicPartition, _)| {
            router.update(id, |it| it.note_error(error.clone(), now));
            name
        };
        self.session.partitions().map(blame).collect()
    }

    /// Since when a request has had no sign of life, if one is waiting. A broker that throttles
    /// this client is not silent.
    pub(super) fn silent_since(&mut self, is_throttled: bool, now: Instant) -> Option<Instant> {
        if let Some(fetch) = &mut self.in_flight {
            let received = fetch.connection.received();
            if std::mem::replace(&mut fetch.received, received) != received {
                self.heard_at = now;
                let has_begun = fetch.ingest.summary().has_begun;
                self.activity.busy_at = self.activity.busy_at.max(has_begun.then_some(now));
            }
        }
        if is_throttled {
            (self.heard_at, self.activity.busy_at) = (now, Some(now));
        }
        (self.in_flight.is_some() || !self.dial.is_idle()).then_some(self.heard_at)
    }
}

/// What every broker's fetches are made with.
pub(super) struct FetchContext<'a> {
    pub(super) shared: &'a Shared,
    pub(super) pool: &'a Pool,
    pub(super) router: &'a mut FetchRouter,
    pub(super) settings: &'a ConsumerSettings,
    pub(super) rack: &'a str,
}

fn int(size: usize) -> i32 {
    size.try_into().unwrap_or(i32::MAX)
}
