//! The requests in flight to one broker: how many bytes that may be, and why an answer is late.
//!
//! Only a few seconds' worth of bytes are in flight, so little is lost with a connection. Four causes
//! of delay are kept apart:
//!
//! | Cause | Evidence | Effect |
//! |---|---|---|
//! | Bandwidth | The delay follows the request's size | Requests shrink |
//! | Broker latency | It does not | Reported |
//! | A quota | The broker said so | Reported |
//! | A pause of this process | The driver woke late | The time does not count |
//!
//! An answer on another connection shows only that the broker is alive, so it names no cause.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::outsize::OutsizeRequests;
use super::tuning::{
    LARGE_BATCH, LATE, NEARBY_BYTES_IN_FLIGHT, REQUEST_MAX, SHORT_LINGER, SMALL_REQUESTS_IN_FLIGHT,
};
use crate::error::ErrorKind;
use crate::health::Finding;
use crate::net::Uplink;
use crate::producer::PartitionKey;
use crate::producer::timeouts::GRACE;

/// Requests enter, are sent and are answered in one order. There is a head exactly while the oldest
/// of them has been sent.
#[derive(Default)]
pub(crate) struct BrokerWindow {
    request_timeout: Duration,
    uplink: Uplink,
    in_flight: VecDeque<InFlightRequest>,
    /// How many of those have been sent. The others are still being compressed.
    sent: usize,
    head: Option<Head>,
    quota: Option<Quota>,
    /// Since when the broker has kept acknowledging late.
    slow_since: Option<Instant>,
    liveness: LivenessCheck,
    outsize: OutsizeRequests,
}

pub(crate) struct InFlightRequest {
    pub(crate) number: u64,
    pub(crate) batches: Vec<SentBatch>,
    /// The sum of their sizes.
    pub(crate) size: usize,
    /// An estimate until it has been compressed.
    pub(crate) wire_bytes: usize,
}

/// A batch as it was sent. By the time of the answer, it may have expired or been sent again.
#[derive(Clone, Copy)]
pub(crate) struct SentBatch {
    pub(crate) key: PartitionKey,
    /// Before compression.
    pub(crate) size: usize,
    /// Whether it had sequence numbers.
    pub(crate) is_numbered: bool,
    pub(crate) has_optional_headers: bool,
}

/// The request that the broker is to answer next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Head {
    /// When the request before it was answered, or else when it was sent.
    pub(crate) since: Instant,
    /// When its bytes should have reached a broker that reads them.
    pub(crate) due: Instant,
}

/// A throttle that the broker has imposed.
#[derive(Clone, Debug)]
pub(crate) struct Quota {
    pub(crate) finding: Finding,
    pub(crate) until: Instant,
}

/// Why the head has not been answered, if that is more than the time that its bytes need.
#[derive(Debug)]
pub(crate) enum Delay<'a> {
    Quota(&'a Finding),
    /// The broker has been late since this time, and takes this long whatever a request's size.
    Latency(Instant, Duration),
    /// The broker is alive, answers have been late since this time, and nothing shows why yet.
    Unexplained(Instant),
    Silence,
}

/// What the broker has shown on another connection since its last answer on this one.
#[derive(Default)]
struct LivenessCheck {
    asked_at: Option<Instant>,
    /// When the last one ended, and whether it was answered.
    result: Option<(Instant, bool)>,
}

impl BrokerWindow {
    pub(super) fn new(request_timeout: Duration) -> Self {
        Self {
            request_timeout,
            ..Self::default()
        }
    }

    pub(crate) fn set_uplink(&mut self, uplink: Uplink) {
        self.uplink = uplink;
    }

    pub(super) fn round_trip(&self) -> Duration {
        self.uplink.round_trip()
    }

    /// How long the broker takes to acknowledge a request that has arrived.
    pub(crate) fn latency(&self) -> Duration {
        self.uplink.latency()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub(crate) fn head(&self) -> Option<Head> {
        self.head
    }

    /// The most bytes on the wire for the next request, and whether the link was measured to need that.
    pub(crate) fn request_size(&self) -> (usize, bool) {
        // A throttled request measures nothing, so a comparison waits until the throttle is over.
        match (self.uplink.comparison_size()).filter(|_| self.quota.is_none()) {
            Some(size) => (size, false),
            None => (self.uplink.request_size(), self.uplink.is_measured()),
        }
    }

    /// Whether another request may be gathered.
    pub(crate) fn has_room(&self) -> bool {
        let size = self.uplink.request_size();
        let is_last_untried = self.in_flight.back().is_some_and(|last| {
            let is_compressed = self.sent == self.in_flight.len();
            (self.outsize).is_untried(last.wire_bytes.max(if is_compressed {
                0
            } else {
                last.size
            }))
        });
        if is_last_untried || (self.uplink.needs_lone_request() && self.quota.is_none()) {
            return self.is_idle();
        }
        let limit = match self.uplink.is_latency_bound() && size < REQUEST_MAX {
            true => size / 2,
            false => size.saturating_add(size / 2),
        };
        let limit = match self.round_trip() + self.latency() <= SHORT_LINGER {
            true => limit.min(NEARBY_BYTES_IN_FLIGHT),
            false => limit,
        };
        let bytes: usize = self.in_flight.iter().map(|it| it.wire_bytes).sum();
        let small = (self.in_flight.iter()).filter(|it| it.size < it.batches.len() * LARGE_BATCH);
        bytes < limit && small.count() < SMALL_REQUESTS_IN_FLIGHT
    }

    pub(crate) fn push(&mut self, request: InFlightRequest) {
        self.in_flight.push_back(request);
    }

    /// The oldest request that was being compressed leaves with this size.
    pub(crate) fn handle_sent(&mut self, wire_bytes: usize, now: Instant) {
        if let Some(request) = self.in_flight.get_mut(self.sent) {
            request.wire_bytes = wire_bytes;
            self.sent += 1;
            self.head = self.head.or_else(|| self.next_head(now));
        }
    }

    fn next_head(&self, now: Instant) -> Option<Head> {
        let request = self.in_flight.front().filter(|_| self.sent > 0)?;
        let read_from = self
            .quota
            .as_ref()
            .map_or(now, |quota| quota.until.max(now));
        let due = read_from + (self.uplink).allowance(request.wire_bytes, self.request_timeout);
        Some(Head { since: now, due })
    }

    /// The head's size and how long it has waited, if losing it now hints at a slow link.
    pub(crate) fn slow_head(&self, now: Instant) -> Option<(usize, Duration)> {
        let waited = now - self.head.filter(|_| self.quota.is_none())?.since;
        (waited >= LATE).then_some((self.in_flight.front()?.wire_bytes, waited))
    }

    /// Notes how the head has ended, and returns whether the broker keeps hanging up on its size.
    pub(crate) fn refuses_size(&mut self, failure: Option<ErrorKind>, now: Instant) -> bool {
        let Some(bytes) = self.in_flight.front().map(|head| head.wire_bytes) else {
            return false;
        };
        let Some(kind) = failure else {
            self.outsize.handle_answer(bytes);
            return false;
        };
        let is_hang_up = kind == ErrorKind::Network && self.slow_head(now).is_none();
        self.outsize.handle_failure(bytes, is_hang_up)
    }

    /// A rate that may really be the broker's latency explains no delay.
    fn late_from(&self, head: Head) -> Instant {
        match self.uplink.is_inconclusive() {
            true => head.since,
            false => head.due,
        }
    }

    /// Takes out the head, which has been answered or has failed.
    pub(crate) fn pop(&mut self, uplink: Uplink, now: Instant) -> Option<InFlightRequest> {
        let (head, request) = (self.head?, self.in_flight.pop_front()?);
        self.sent -= 1;
        let was_late = now >= self.late_from(head) + GRACE
            || (self.slow_since.is_some() && !self.uplink.is_inconclusive());
        // Until a comparison has found the cause of a late answer, the report stays as it is.
        let is_slow = uplink.latency() >= GRACE || (was_late && uplink.comparison_size().is_some());
        self.slow_since = is_slow.then(|| self.slow_since.unwrap_or(head.since));
        (self.uplink, self.liveness) = (uplink, LivenessCheck::default());
        self.head = self.next_head(now);
        Some(request)
    }

    /// Takes the present throttle. Returns whether to ask now if the broker is alive.
    pub(crate) fn handle_tick(&mut self, quota: Option<Quota>, now: Instant) -> bool {
        self.quota = quota;
        let (Some(head), Some(afresh)) = (self.head, self.next_head(now)) else {
            self.slow_since = None;
            return false;
        };
        if self.quota.as_ref().is_some_and(|quota| now < quota.until) {
            let due = afresh.due;
            self.head = Some(Head { due, ..head });
            return false;
        }
        let check_at =
            (self.liveness.result).map_or(self.late_from(head) + LATE, |(at, _)| at + 2 * LATE);
        let is_due = self.liveness.asked_at.is_none() && now >= check_at;
        self.liveness.asked_at = self.liveness.asked_at.or(is_due.then_some(now));
        is_due
    }

    pub(crate) fn handle_liveness(&mut self, was_answered: bool, now: Instant) {
        if self.liveness.asked_at.take().is_some() {
            self.liveness.result = Some((now, was_answered));
        }
    }

    /// This process did not run for `pause`.
    pub(crate) fn handle_pause(&mut self, pause: Duration, now: Instant) {
        self.head = self.head.map(|head| Head {
            since: now.min(head.since + pause),
            due: head.due + pause,
        });
        self.liveness = LivenessCheck::default();
    }

    pub(crate) fn delay(&self, now: Instant) -> Option<Delay<'_>> {
        let head = self.head?;
        // A new connection takes up to four round trips before it can ask.
        let is_overdue = |at| now >= at + 2 * LATE + 4 * self.round_trip();
        let late = |since| match self.uplink.latency() {
            latency if latency >= GRACE => Delay::Latency(since, latency),
            _ => Delay::Unexplained(since),
        };
        match (&self.quota, self.liveness.result, self.slow_since) {
            (Some(quota), ..) => Some(Delay::Quota(&quota.finding)),
            (_, Some((_, false)), _) => Some(Delay::Silence),
            _ if self.liveness.asked_at.is_some_and(is_overdue) => Some(Delay::Silence),
            (.., Some(since)) => Some(late(since)),
            (_, Some((_, true)), _) => Some(late(head.since)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;
    use crate::health::ProblemKind;

    const SECOND: Duration = Duration::from_secs(1);

    fn send(window: &mut BrokerWindow, bytes: usize, now: Instant) {
        let (topic, partition) = (0, 0);
        window.push(InFlightRequest {
            number: 0,
            batches: vec![SentBatch {
                key: PartitionKey { topic, partition },
                size: bytes,
                is_numbered: true,
                has_optional_headers: false,
            }],
            size: bytes,
            wire_bytes: bytes,
        });
        window.handle_sent(bytes, now);
    }

    /// A window on a fast link, with one request sent at the time that is returned.
    fn waiting() -> (BrokerWindow, Instant) {
        let (mut window, now) = (BrokerWindow::new(30 * SECOND), Instant::now());
        window
            .uplink
            .produce_answered(1 << 20, Duration::ZERO, false);
        send(&mut window, 1000, now);
        (window, now)
    }

    #[test]
    fn only_a_broker_that_answers_at_once_is_held_to_a_few_megabytes() {
        for (latency, requests) in [(Duration::ZERO, 4), (SECOND / 10, 20)] {
            let (mut window, now) = waiting();
            window.uplink.produce_answered(100, latency, false);
            while window.has_room() && window.in_flight.len() <= 20 {
                send(&mut window, 512 << 10, now);
            }
            assert_eq!(window.in_flight.len() - 1, requests);
        }
    }

    #[test]
    fn late_requests_of_one_size_are_reported_and_only_another_size_blames_the_broker() {
        for bytes in [3000, 16_000, 500_000] {
            let (mut window, mut now) = (BrokerWindow::new(30 * SECOND), Instant::now());
            let mut exchange = |bytes| {
                send(&mut window, bytes, now);
                if window.handle_tick(None, now + 2 * SECOND) {
                    window.handle_liveness(true, now + 2 * SECOND);
                }
                let blames_broker = (window.delay(now + 4 * SECOND))
                    .map(|delay| matches!(delay, Delay::Latency(..)));
                let mut uplink = window.uplink;
                uplink.produce_answered(bytes, 6 * SECOND, false);
                window.pop(uplink, now + 6 * SECOND);
                now += 20 * SECOND;
                window.handle_tick(None, now);
                blames_broker
            };
            assert_eq!([bytes; 6].map(&mut exchange)[3..], [Some(false); 3]);
            assert_eq!([100; 2].map(&mut exchange)[1], Some(true));
        }
    }

    #[test]
    fn a_late_answer_is_silence_only_if_the_broker_ignores_another_connection_too() {
        let (mut window, sent) = waiting();
        assert!(!window.handle_tick(None, sent + SECOND / 2));
        assert!(window.handle_tick(None, sent + 2 * SECOND));
        assert!(window.delay(sent + 3 * SECOND).is_none());
        window.handle_liveness(true, sent + 3 * SECOND);
        let delay = window.delay(sent + 4 * SECOND);
        assert!(matches!(delay, Some(Delay::Unexplained(since)) if since == sent));
        assert!(window.handle_tick(None, sent + 5 * SECOND));
        assert!(matches!(
            window.delay(sent + 7 * SECOND),
            Some(Delay::Silence)
        ));
    }

    #[test]
    fn neither_a_throttle_nor_a_pause_of_this_process_makes_an_answer_late() {
        let (mut window, sent) = waiting();
        let finding = Finding {
            kind: ProblemKind::Throttled,
            cause: Error::new(ErrorKind::Broker, "over its quota"),
            since: sent,
        };
        let until = sent + 60 * SECOND;
        assert!(!window.handle_tick(Some(Quota { finding, until }), sent + 50 * SECOND));
        assert!(matches!(window.delay(until), Some(Delay::Quota(_))));
        assert!(window.slow_head(until).is_none());
        assert!(!window.handle_tick(None, until));

        let (mut window, sent) = waiting();
        let woke = sent + 70 * SECOND;
        window.handle_pause(70 * SECOND, woke);
        assert!(!window.handle_tick(None, woke));
        assert!(window.delay(woke).is_none() && window.slow_head(woke).is_none());
    }

    #[test]
    fn the_window_closes_by_bytes_by_small_requests_and_for_a_comparison() {
        let capacity = |mut window: BrokerWindow, bytes| {
            while window.has_room() {
                send(&mut window, bytes, Instant::now());
            }
            window.in_flight.len()
        };
        assert_eq!(capacity(waiting().0, 1000), SMALL_REQUESTS_IN_FLIGHT);
        assert_eq!(capacity(BrokerWindow::new(SECOND), 16 << 10), 2);
        let mut doubting = BrokerWindow::new(SECOND);
        doubting.uplink.produce_answered(1 << 20, 5 * SECOND, false);
        assert_eq!(capacity(doubting, 1000), 1);
    }
}
