//! What one producer or consumer has measured of its requests.
//!
//! Its connections write here once for each reply, and never for a record.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use steady_kafka_protocol::{ApiKey, BrokerId, ClientInstanceId};

use super::Durations;
use crate::task::lock;

/// The measurements of one producer or consumer. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Timings(Arc<Mutex<(TimingTotals, RecentTimings)>>);

/// What has been measured since the start.
#[derive(Clone, Debug, Default)]
pub struct TimingTotals {
    /// Connections that were opened.
    pub connections: u64,
    /// The sum of the throttle times in all replies.
    pub throttle_time: Duration,
    /// Of the requests that carry records.
    pub request_latency: Durations,
    /// Of OffsetCommit.
    pub commit_latency: Durations,
    /// The sum of the times that rebalances took.
    pub rebalance_time: Duration,
    /// The id under which a broker receives these figures, once one has assigned it.
    pub instance_id: Option<ClientInstanceId>,
}

/// What has been measured since the last push to a broker, for the averages and maximums of KIP-714.
#[derive(Clone, Debug, Default)]
pub(crate) struct RecentTimings {
    /// Of the requests that carry records, as is `throttle_time`.
    pub(crate) request_latency: BTreeMap<BrokerId, Summary>,
    pub(crate) throttle_time: Summary,
    pub(crate) commit_latency: Summary,
    pub(crate) queue_time: Summary,
    pub(crate) rebalance_time: Summary,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Summary {
    pub(crate) count: u64,
    pub(crate) sum: Duration,
    pub(crate) max: Duration,
}

impl Summary {
    pub(crate) fn merge(self, other: &Self) -> Self {
        Self {
            count: self.count + other.count,
            sum: self.sum.saturating_add(other.sum),
            max: self.max.max(other.max),
        }
    }

    fn record(&mut self, time: Duration) {
        let (count, sum, max) = (1, time, time);
        *self = self.merge(&Self { count, sum, max });
    }
}

fn carries_records(api: ApiKey) -> bool {
    matches!(api, ApiKey::PRODUCE | ApiKey::FETCH | ApiKey::SHARE_FETCH)
}

impl Timings {
    /// What has been measured since the start.
    pub fn totals(&self) -> TimingTotals {
        lock(&self.0).0.clone()
    }

    /// The totals, and what has been measured since the previous call.
    pub(crate) fn take(&self) -> (TimingTotals, RecentTimings) {
        let (totals, recent) = &mut *lock(&self.0);
        (totals.clone(), std::mem::take(recent))
    }

    pub(crate) fn set_instance_id(&self, id: ClientInstanceId) {
        lock(&self.0).0.instance_id = Some(id);
    }

    /// A member has its assignment, this long after the rebalance began.
    pub fn record_rebalance(&self, time: Duration) {
        let (totals, recent) = &mut *lock(&self.0);
        totals.rebalance_time += time;
        recent.rebalance_time.record(time);
    }

    pub(crate) fn record_connection(&self) {
        lock(&self.0).0.connections += 1;
    }

    /// A reply is complete, `latency` after its request was given to the connection.
    pub(crate) fn record_reply(&self, broker: BrokerId, api: ApiKey, latency: Duration) {
        if carries_records(api) {
            let (totals, recent) = &mut *lock(&self.0);
            totals.request_latency.record(latency, 1);
            let of_broker = recent.request_latency.entry(broker).or_default();
            of_broker.record(latency);
        } else if api == ApiKey::OFFSET_COMMIT {
            let (totals, recent) = &mut *lock(&self.0);
            totals.commit_latency.record(latency, 1);
            recent.commit_latency.record(latency);
        }
    }

    /// A reply has this throttle time, which is mostly zero.
    pub(crate) fn record_throttle(&self, api: ApiKey, time: Duration) {
        let (totals, recent) = &mut *lock(&self.0);
        totals.throttle_time += time;
        if carries_records(api) {
            recent.throttle_time.record(time);
        }
    }

    /// The batches of one request have waited this long to be sent.
    pub(crate) fn record_queue_times(&self, times: impl Iterator<Item = Duration>) {
        let (_, recent) = &mut *lock(&self.0);
        times.for_each(|time| recent.queue_time.record(time));
    }
}
