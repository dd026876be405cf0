//! What a broker has said about this client's quotas on one connection.
//!
//! Since Kafka 2.0 (KIP-219) a broker answers at once with a throttle time, and then mutes the
//! connection: it reads nothing for that long. An older broker delays the reply itself, and the
//! reply says for how long. Neither delay is a slow link or a silent broker.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use steady_kafka_protocol::{ApiKey, ErrorCode};
use tokio::time::Instant;

use super::Broker;
use crate::error::{Annotate, Error, broker_error};
use crate::health::{Finding, ProblemKind};
use crate::task::lock;

/// The longest that one connection waits for a quota. Brokers set no limit, and do not unmute a
/// connection when the quota is raised, so after this time a new connection asks again.
const MAX_WAIT: Duration = Duration::from_secs(300);
/// How long a throttle stays current after it has ended. Brokers measure in windows of a second,
/// so a client that stays over its quota gets some replies without a throttle time.
const LINGER: Duration = Duration::from_secs(2);

/// The `throttle_time_ms` of one reply.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ThrottleTime {
    time: Duration,
    /// Whether the reply's version follows KIP-219.
    client_waits: bool,
}

impl ThrottleTime {
    pub(super) fn new(millis: i32, client_waits: bool) -> Self {
        let time = Duration::from_millis(millis.try_into().unwrap_or(0));
        Self { time, client_waits }
    }

    pub(super) fn time(self) -> Duration {
        self.time
    }

    /// Whether the broker may have held this reply back.
    pub(super) fn delayed_the_reply(self) -> bool {
        !self.client_waits && !self.time.is_zero()
    }
}

/// A broker is slowing this client down because of a quota.
#[derive(Clone, Debug)]
pub struct Throttle {
    broker: Broker,
    api: ApiKey,
    reported: ThrottleTime,
    since: Instant,
    until: Instant,
    /// When the throttle stops being current.
    expires: Instant,
}

impl Throttle {
    /// The broker that throttles.
    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    /// The throttle time in the broker's latest throttled reply.
    pub fn time(&self) -> Duration {
        self.reported.time
    }

    /// When the present run of throttled replies began.
    pub fn since(&self) -> Instant {
        self.since
    }

    /// No further reply is to be expected before this time, which may have just passed.
    pub fn until(&self) -> Instant {
        self.until
    }

    /// An error that names the broker, the quota and the time.
    pub fn error(&self) -> Error {
        self.reason()
            .context(&self.broker)
            .with_broker(self.broker.id)
    }

    /// The error without the broker's name.
    pub(super) fn reason(&self) -> Error {
        // A reply has the longer of two throttle times, and does not say which quota it is from.
        let quota = match self.api {
            ApiKey::PRODUCE => "producer_byte_rate or ",
            ApiKey::FETCH | ApiKey::SHARE_FETCH => "consumer_byte_rate or ",
            ApiKey::CREATE_TOPICS | ApiKey::CREATE_PARTITIONS | ApiKey::DELETE_TOPICS => {
                "controller_mutation_rate or "
            }
            _ => "",
        };
        let message = format!(
            "it throttles this client for {:.3} s after {}, for exceeding a quota \
             ({quota}request_percentage). Raise the quota of this user or client id, or use less",
            self.time().as_secs_f64(),
            self.api,
        );
        broker_error(ErrorCode::THROTTLING_QUOTA_EXCEEDED).reworded(message)
    }

    /// The throttle as a problem of kind [`ProblemKind::Throttled`].
    pub fn finding(&self) -> Finding {
        Finding {
            kind: ProblemKind::Throttled,
            cause: self.error(),
            since: self.since,
        }
    }

    /// When the client may write again, if it is the client that has to wait.
    pub(crate) fn muted_until(&self) -> Option<Instant> {
        self.reported.client_waits.then_some(self.until)
    }

    /// Whether the broker keeps the connection muted even after [`until`](Self::until).
    pub(super) fn outlasts_the_wait(&self) -> bool {
        self.time() > MAX_WAIT
    }
}

impl From<Throttle> for Finding {
    fn from(throttle: Throttle) -> Self {
        throttle.finding()
    }
}

/// The throttles of one connection. Its task writes them, and its handles and its pool read them.
///
/// A throttle is recorded before the reply that carried it is delivered.
#[derive(Clone, Debug)]
pub(super) struct ThrottleTracker {
    broker: Broker,
    request_timeout: Duration,
    history: Arc<Mutex<History>>,
}

#[derive(Clone, Debug, Default)]
struct History {
    latest: Option<Throttle>,
    /// How long a broker from before KIP-219 may delay a reply, and until when to expect that.
    /// A small request may pass at once between two that are delayed, so that proves nothing.
    reply_delay: Option<(Duration, Instant)>,
}

impl History {
    fn reply_delay(&self, now: Instant) -> Duration {
        let current = self.reply_delay.filter(|&(_, expires)| now < expires);
        current.map_or(Duration::ZERO, |(delay, _)| delay)
    }

    fn expect_reply_delay(&mut self, delay: Duration, now: Instant) {
        if delay >= self.reply_delay(now) {
            self.reply_delay = Some((delay, now + delay + MAX_WAIT));
        }
    }
}

impl ThrottleTracker {
    pub(super) fn new(broker: Broker, request_timeout: Duration) -> Self {
        Self {
            broker,
            request_timeout,
            history: Arc::default(),
        }
    }

    /// Continues from the connection that this one replaces, since a quota belongs to the client.
    pub(super) fn inherit(&self, previous: &Self) {
        let previous = lock(&previous.history).clone();
        let mut history = lock(&self.history);
        history.reply_delay = history.reply_delay.max(previous.reply_delay);
        let both = history.latest.take().into_iter().chain(previous.latest);
        history.latest = both.max_by_key(|throttle| throttle.expires);
    }

    pub(super) fn current(&self, now: Instant) -> Option<Throttle> {
        let history = lock(&self.history);
        history.latest.as_ref().filter(|t| now < t.expires).cloned()
    }

    /// How much longer than usual the reply to a request that starts now may take.
    pub(super) fn expected_delay(&self, now: Instant) -> Duration {
        let history = lock(&self.history);
        let remaining = history.latest.as_ref().map(|throttle| throttle.until - now);
        remaining.unwrap_or_default().max(history.reply_delay(now))
    }

    pub(super) fn handle_reply(&self, api: ApiKey, reported: ThrottleTime, now: Instant) {
        let mut history = lock(&self.history);
        history.latest.take_if(|throttle| throttle.expires <= now);
        let wait = reported.time.min(MAX_WAIT);
        if wait.is_zero() {
            if let Some(throttle) = &mut history.latest {
                throttle.until = throttle.until.min(now);
                // An older broker may be delaying the next reply again, and only that will tell.
                let is_delaying = throttle.reported.delayed_the_reply();
                let next = if is_delaying {
                    2 * throttle.time()
                } else {
                    Duration::ZERO
                };
                throttle.expires = throttle.expires.min(now + next + LINGER);
            }
            return;
        }
        let (mut since, mut expires) = (now, now + wait + LINGER);
        if reported.delayed_the_reply() {
            // The next reply is likely to be delayed too, by a time that only it will tell.
            history.expect_reply_delay(wait, now);
            since = now.checked_sub(wait).unwrap_or(now);
            expires += self.request_timeout;
        }
        history.latest = Some(Throttle {
            broker: self.broker.clone(),
            api,
            reported,
            since: history.latest.as_ref().map_or(since, |t| t.since),
            until: now + wait,
            expires,
        });
    }

    /// A broker from before KIP-219 has not answered in `waited`. A quota may be delaying the reply
    /// for longer than that, and would do so at every attempt. So the next attempt waits longer.
    pub(super) fn handle_overdue_reply(&self, waited: Duration, now: Instant) {
        let (mut history, delay) = (lock(&self.history), waited.min(MAX_WAIT));
        history.expect_reply_delay(delay, now);
        if let Some(throttle) = history.latest.as_mut().filter(|it| now < it.expires) {
            throttle.expires = now + delay + self.request_timeout + LINGER;
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use steady_kafka_protocol::BrokerId;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    pub(in crate::net) fn tracker() -> ThrottleTracker {
        let broker = Broker::advertised(BrokerId(1), "host", 9092, None).unwrap();
        ThrottleTracker::new(broker, 30 * SECOND)
    }

    fn muted(seconds: i32) -> ThrottleTime {
        ThrottleTime::new(seconds * 1000, true)
    }

    #[test]
    fn a_finding_names_the_broker_the_quota_and_the_time() {
        for (api, quota) in [
            (ApiKey::PRODUCE, "(producer_byte_rate"),
            (ApiKey::FETCH, "(consumer_byte_rate"),
            (ApiKey::SHARE_FETCH, "(consumer_byte_rate"),
            (ApiKey::CREATE_TOPICS, "(controller_mutation_rate"),
            (ApiKey::HEARTBEAT, "(request_percentage"),
        ] {
            let (tracker, now) = (tracker(), Instant::now());
            tracker.handle_reply(api, muted(40), now);
            let Finding { kind, cause, .. } = tracker.current(now).unwrap().finding();
            assert_eq!((kind, cause.broker()), (ProblemKind::Throttled, Some(1)));
            assert_eq!(ProblemKind::of(&cause), kind);
            let text = cause.to_string();
            assert!(text.contains(quota) && text.contains("40.000 s"), "{text}");
        }
    }

    #[test]
    fn throttles_in_close_succession_are_one_problem_that_then_ends() {
        let (tracker, start) = (tracker(), Instant::now());
        tracker.handle_reply(ApiKey::FETCH, muted(5), start);
        tracker.handle_reply(ApiKey::FETCH, muted(0), start + 5 * SECOND);
        tracker.handle_reply(ApiKey::FETCH, muted(3), start + 6 * SECOND);
        assert_eq!(tracker.current(start + 10 * SECOND).unwrap().since(), start);
        assert!(tracker.current(start + 11 * SECOND).is_none());
        tracker.handle_reply(ApiKey::FETCH, muted(1), start + 20 * SECOND);
        let again = tracker.current(start + 20 * SECOND).unwrap();
        assert_eq!(again.since(), start + 20 * SECOND);
    }

    #[test]
    fn an_old_broker_counts_as_throttling_until_it_answers_without_a_delay() {
        let (tracker, start) = (tracker(), Instant::now());
        tracker.handle_reply(ApiKey::FETCH, ThrottleTime::new(1000, false), start);
        let later = start + 25 * SECOND;
        assert_eq!(tracker.current(later).unwrap().muted_until(), None);
        tracker.handle_reply(ApiKey::FETCH, ThrottleTime::new(0, false), later);
        assert!(tracker.current(later + 2 * SECOND + LINGER).is_none());
        assert_eq!(tracker.expected_delay(later + MAX_WAIT), Duration::ZERO);
    }

    #[test]
    fn a_small_request_that_passes_does_not_shorten_the_wait_for_a_large_one() {
        let (tracker, start) = (tracker(), Instant::now());
        tracker.handle_overdue_reply(30 * SECOND, start);
        tracker.handle_reply(ApiKey::PRODUCE, ThrottleTime::new(0, false), start + SECOND);
        tracker.handle_reply(
            ApiKey::PRODUCE,
            ThrottleTime::new(500, false),
            start + 2 * SECOND,
        );
        assert_eq!(tracker.expected_delay(start + 3 * SECOND), 30 * SECOND);
    }

    #[test]
    fn a_new_connection_inherits_the_throttle() {
        let (old, new, start) = (tracker(), tracker(), Instant::now());
        old.handle_reply(ApiKey::PRODUCE, muted(40), start);
        new.handle_reply(ApiKey::METADATA, muted(1), start);
        new.inherit(&old);
        assert_eq!(new.expected_delay(start + 10 * SECOND), 30 * SECOND);
    }
}
