//! The quotas of one client id.

use crate::model::quota::{ClientQuotas, Resource};
use crate::net::Shared;

/// The quotas of a client id, which all of its connections share. Each broker enforces them by
/// itself, on the rate over its last ten to twelve seconds, as with Kafka's default window.
///
/// | A broker of | Answers a request that exceeds a quota |
/// |---|---|
/// | a release before 2.0 | in full, but only when the throttle time is over |
/// | 2.0 or later (KIP-219) | at once, and then reads nothing from that connection for the throttle time. The reply to a Fetch is empty, and its records are not counted |
/// | 2.8 or later | likewise, and it cuts each Fetch down to ten seconds of the quota, but not below one batch |
///
/// ```
/// # let cluster = steady_kafka_testkit::TestCluster::builder().build();
/// cluster.quota("billing").set_consumer_byte_rate(Some(20_000));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct QuotaControl<'a> {
    shared: &'a Shared,
    client_id: &'a str,
}

impl<'a> QuotaControl<'a> {
    pub(crate) fn new(shared: &'a Shared, client_id: &'a str) -> Self {
        Self { shared, client_id }
    }

    /// Sets or removes `producer_byte_rate`, which counts whole Produce requests. A rate of 0 counts as 1.
    pub fn set_producer_byte_rate(&self, bytes_per_second: Option<u64>) {
        self.set(Resource::ProducedBytes, bytes_per_second);
    }

    /// Sets or removes `consumer_byte_rate`, which counts whole Fetch replies. A rate of 0 counts as 1.
    pub fn set_consumer_byte_rate(&self, bytes_per_second: Option<u64>) {
        self.set(Resource::FetchedBytes, bytes_per_second);
    }

    /// Sets or removes the request quota. Kafka's `request_percentage` limits the time that a broker
    /// spends on a client, and here every request takes the same time. As in Kafka, this quota
    /// throttles for at most a second, and brokers before 0.11 do not have it. A rate of 0 counts as 1.
    pub fn set_request_rate(&self, requests_per_second: Option<u64>) {
        self.set(Resource::Requests, requests_per_second);
    }

    /// How many of the client's requests have been throttled, by any broker and any quota.
    pub fn throttled_requests(&self) -> u64 {
        self.look(|quotas| quotas.throttled_requests())
    }

    fn set(&self, resource: Resource, per_second: Option<u64>) {
        self.look(|quotas| quotas.set(resource, per_second));
    }

    fn look<T>(&self, f: impl FnOnce(&mut ClientQuotas) -> T) -> T {
        self.shared
            .look(|model| f(model.quotas.entry(self.client_id.to_owned()).or_default()))
    }
}
