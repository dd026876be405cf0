//! A produce quota and a fetch quota for every client id, which stay on for the whole run.
//!
//! The workload's rate depends on the machine, so no fixed quota would always throttle it and never
//! starve it. Each quota is therefore lowered in steps until it throttles this client, and then restored.

use std::convert::Infallible;
use std::time::Duration;

use fastrand::Rng;
use steady_kafka_integration_tests::Cluster;
use tokio::time::sleep;

use crate::proof::Count;
use crate::traffic::{self, Traffic};
use crate::witness;

/// In bytes a second. Kafka's window of ten seconds then still has room for the largest batch.
const LOWEST_RATE: u32 = 512;
/// A throttle lasts as long as it takes to bring the rate within the quota, so the steps are small.
const PERCENT_LEFT_BY_A_STEP: u32 = 80;
const STEP_TIME: Duration = Duration::from_millis(700);

pub struct Quota {
    name: &'static str,
    /// In bytes a second. At several times the workload's rate, it lets a backlog clear.
    usual_rate: u32,
    evidence: Count,
}

pub const PRODUCE: Quota = Quota {
    name: "producer_byte_rate",
    usual_rate: 8 << 10,
    evidence: traffic::THROTTLED_PRODUCE,
};

pub const FETCH: Quota = Quota {
    name: "consumer_byte_rate",
    usual_rate: 16 << 10,
    evidence: traffic::THROTTLED_FETCH,
};

/// Sets both quotas to their usual rates, and exempts the witness.
pub async fn restore(kafka: &Cluster) {
    (kafka.set_quota(Some(witness::CLIENT_ID), FETCH.name, 1 << 30)).await;
    for quota in [PRODUCE, FETCH] {
        kafka.set_quota(None, quota.name, quota.usual_rate).await;
    }
}

impl Quota {
    pub async fn vary(&self, kafka: &Cluster, traffic: &Traffic, seed: u64) -> Infallible {
        let throttles = || traffic.tally().get(self.evidence.0, self.evidence.1);
        let (mut rng, mut hold) = (Rng::with_seed(seed + u64::from(self.usual_rate)), 0);
        loop {
            let (before, mut rate) = (throttles(), self.usual_rate);
            while throttles() == before {
                if rate > LOWEST_RATE {
                    rate = LOWEST_RATE.max(rate * PERCENT_LEFT_BY_A_STEP / 100);
                    kafka.set_quota(None, self.name, rate).await;
                }
                sleep(STEP_TIME).await;
            }
            sleep(Duration::from_secs(hold)).await;
            kafka.set_quota(None, self.name, self.usual_rate).await;
            sleep(Duration::from_secs(rng.u64(45..75))).await;
            hold = rng.u64(0..15);
        }
    }
}
