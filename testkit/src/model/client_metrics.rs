//! The subscription to clients' metrics, and what each broker remembers of a client instance (KIP-714).

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use steady_kafka_protocol::{BrokerId, ClientInstanceId};
use tokio::time::Instant;

use crate::LoggedPush;

#[derive(Clone, Debug)]
pub(crate) struct ClientMetrics {
    pub(crate) prefixes: Vec<String>,
    pub(crate) interval: Duration,
    /// Changes with the subscription.
    pub(crate) subscription_id: i32,
    pub(crate) instances: BTreeMap<(BrokerId, ClientInstanceId), ClientInstance>,
    pub(crate) pushes: VecDeque<LoggedPush>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ClientInstance {
    /// Its latest request that came in time, and whether that was a push.
    pub(crate) latest: Option<(Instant, bool)>,
    pub(crate) has_terminated: bool,
}

impl Default for ClientMetrics {
    fn default() -> Self {
        Self {
            prefixes: Vec::new(),
            interval: Duration::from_secs(300),
            subscription_id: 0,
            instances: BTreeMap::new(),
            pushes: VecDeque::new(),
        }
    }
}

impl ClientMetrics {
    /// Brokers then forget when each instance last asked.
    pub(crate) fn subscribe(&mut self, prefixes: Vec<String>, interval: Duration) {
        (self.prefixes, self.interval) = (prefixes, interval);
        self.subscription_id += 1;
        self.instances.clear();
    }

    /// Whether a request comes in time. Only the first push after a subscription may come early.
    pub(crate) fn admit(
        &mut self,
        key: (BrokerId, ClientInstanceId),
        is_push: bool,
        now: Instant,
    ) -> bool {
        let instance = self.instances.entry(key).or_default();
        let is_in_time = (instance.latest)
            .is_none_or(|(at, was_push)| (is_push && !was_push) || now - at >= self.interval);
        if is_in_time {
            instance.latest = Some((now, is_push));
        }
        is_in_time
    }
}
