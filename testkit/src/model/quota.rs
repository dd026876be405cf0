//! Client quotas, measured and enforced as a broker's `ClientQuotaManager` does it.
//!
//! A request is counted first and judged afterwards. Its throttle time is how much longer the
//! window would have to be for the counted amount to be within the quota.

use std::collections::BTreeMap;
use std::time::Duration;

use steady_kafka_protocol::BrokerId;
use tokio::time::Instant;

use crate::Release;
use crate::serve::Call;

/// Kafka's default for `quota.window.size.seconds`.
const SAMPLE: Duration = Duration::from_secs(1);
/// Kafka's default for `quota.window.num`.
const SAMPLES: u32 = 11;

/// What a quota limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    ProducedBytes,
    FetchedBytes,
    Requests,
}

/// The quotas of one client id, and what each broker has counted against them.
///
/// Only a resource that has a limit is counted.
#[derive(Default)]
pub(crate) struct ClientQuotas {
    per_second: BTreeMap<Resource, u64>,
    usage: BTreeMap<(BrokerId, Resource), SampledWindow>,
    throttled_requests: u64,
}

impl ClientQuotas {
    pub(crate) fn set(&mut self, resource: Resource, per_second: Option<u64>) {
        match per_second {
            Some(limit) => self.per_second.insert(resource, limit.max(1)),
            None => self.per_second.remove(&resource),
        };
    }

    pub(crate) fn throttled_requests(&self) -> u64 {
        self.throttled_requests
    }

    /// A broker keeps its counts in memory only.
    pub(crate) fn forget_broker(&mut self, broker: BrokerId) {
        self.usage.retain(|&(id, _), _| id != broker);
    }

    /// The most that a broker reads for one Fetch, so that the reply can fit the window (KAFKA-9677).
    pub(crate) fn max_fetch_bytes(&self, release: Release) -> Option<u64> {
        let limit = self.per_second.get(&Resource::FetchedBytes)?;
        let window = (SAMPLE * (SAMPLES - 1)).as_secs();
        (release >= Release::V2_8).then(|| limit.saturating_mul(window))
    }

    /// Counts a request against each of these resources, and gives its throttle time.
    pub(crate) fn charge(
        &mut self,
        now: Instant,
        call: &Call,
        amounts: &[(Resource, usize)],
    ) -> Duration {
        let mut time = Duration::ZERO;
        for &(resource, amount) in amounts {
            let Some(&limit) = self.per_second.get(&resource) else {
                continue;
            };
            let window = self.usage.entry((call.broker, resource)).or_default();
            window.record(now, amount as i64);
            let due = match (resource, window.excess(now, limit)) {
                (Resource::Requests, _) if call.release < Release::V0_11 => Duration::ZERO,
                (Resource::Requests, excess) => excess.min(SAMPLE),
                (_, excess) => excess,
            };
            // An old broker sits out one quota's delay and then the other's.
            time = match call.release.mutes_when_throttling() {
                true => time.max(due),
                false => time + due,
            };
        }
        self.throttled_requests += u64::from(!time.is_zero());
        time
    }

    /// Takes back the bytes of a Fetch reply that was charged at `now` and is not sent after all.
    pub(crate) fn refund_fetch(&mut self, now: Instant, broker: BrokerId, bytes: usize) {
        if let Some(window) = self.usage.get_mut(&(broker, Resource::FetchedBytes))
            && self.per_second.contains_key(&Resource::FetchedBytes)
        {
            window.record(now, -(bytes as i64));
        }
    }
}

/// Amounts, summed in samples of one second that each begin with an event.
///
/// The samples are in the order of their beginnings. A sample is dropped once its last event is
/// [`SAMPLES`] seconds old, so a large amount counts in full until then and not at all afterwards.
#[derive(Default)]
struct SampledWindow(Vec<Sample>);

struct Sample {
    began: Instant,
    last_event: Instant,
    sum: i64,
}

impl SampledWindow {
    fn record(&mut self, now: Instant, amount: i64) {
        self.0
            .retain(|sample| now - sample.last_event < SAMPLE * SAMPLES);
        match self.0.last_mut() {
            Some(sample) if now - sample.began < SAMPLE => {
                sample.last_event = now;
                sample.sum += amount;
            }
            _ => self.0.push(Sample {
                began: now,
                last_event: now,
                sum: amount,
            }),
        }
    }

    /// By how much the time that the sum takes at `per_second` exceeds the window.
    fn excess(&self, now: Instant, per_second: u64) -> Duration {
        let sum: i64 = self.0.iter().map(|sample| sample.sum).sum();
        let age = self.0.first().map_or(Duration::ZERO, |old| now - old.began);
        // A young window is padded with whole samples, so that a first request is no infinite rate.
        let missing = u64::from(SAMPLES - 1).saturating_sub(age.as_secs());
        let window = age + SAMPLE * missing as u32;
        let needed = Duration::from_millis(sum.max(0) as u64 * 1000 / per_second);
        Duration::from_millis(needed.saturating_sub(window).as_millis() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn a_first_burst_may_use_ten_seconds_of_the_quota() {
        let (now, mut window) = (Instant::now(), SampledWindow::default());
        window.record(now, 10_000);
        assert_eq!(window.excess(now, 1000), Duration::ZERO);
        window.record(now, 2500);
        assert_eq!(window.excess(now, 1000), MS * 2500);
    }

    #[test]
    fn waiting_earns_only_the_part_of_a_sample_until_the_window_is_full() {
        let (start, mut window) = (Instant::now(), SampledWindow::default());
        window.record(start, 12_000);
        assert_eq!(window.excess(start + MS * 400, 1000), MS * 1600);
        assert_eq!(window.excess(start + MS * 5400, 1000), MS * 1600);
        assert_eq!(window.excess(start + MS * 10_900, 1000), MS * 1100);
    }

    #[test]
    fn an_amount_is_forgotten_whole_after_eleven_seconds() {
        let (start, mut window) = (Instant::now(), SampledWindow::default());
        window.record(start, 1_000_000);
        window.record(start + MS * 10_999, 1);
        assert!(window.excess(start + MS * 10_999, 1000) > MS * 900_000);
        window.record(start + MS * 11_000, 1);
        assert_eq!(window.excess(start + MS * 11_000, 1000), Duration::ZERO);
    }
}
