//! Which features a seed's services use, another group's retries, and reading what was forwarded.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::str::FromStr;
use std::time::Duration;

use fastrand::Rng;
use steady_kafka_testkit::{Release, TestCluster, TestRecord};
use tokio::time::sleep;

use super::scenario::{Scenario, pick};
use crate::history::{Group, History, Place, Topic};
use crate::payload;
use crate::service::{Forwarded, Offsets, ServicePlan};

/// How many retries another group writes into the services' topics, from the start of a run.
const FOREIGN_RETRIES: usize = 6;

/// Any of the three features, but never none. Headers need brokers from 0.11.
pub(super) fn draw(rng: &mut Rng, oldest: Release, may_be_undisturbed: bool) -> ServicePlan {
    let (millis, has_headers) = (Duration::from_millis, oldest >= Release::V0_11);
    let features = match has_headers {
        true => rng.u8(1..8),
        false => rng.u8(1..4),
    };
    let (has_retries, is_undisturbed) = (features & 4 != 0, may_be_undisturbed && rng.u8(..3) == 0);
    let delays = pick(rng, &[[100, 700], [700, 2000], [1500, 8000]]).map(millis);
    ServicePlan {
        count: pick(rng, &[1, 2, 2, 3]),
        has_batches: features & 1 != 0,
        attempts: (has_retries || (has_headers && rng.bool())).then(|| rng.u32(1..3)),
        retry_delays: has_retries.then_some(delays),
        state: (features & 2 != 0).then(|| pick(rng, &[Offsets::InKafka, Offsets::External])),
        outage_millis: if is_undisturbed {
            100
        } else {
            pick(rng, &[200, 1000, 4000])
        },
        is_undisturbed,
    }
}

/// Has another group put its own retries into the retry topics, if those are used.
pub(super) async fn share_retry_topics(cluster: &TestCluster, scenario: &Scenario) -> Infallible {
    let (plan, mut rng) = (&scenario.plan, Rng::with_seed(scenario.plan.seed));
    let is_shared = plan.services.is_some_and(|it| it.retry_delays.is_some());
    for _ in (0..FOREIGN_RETRIES).filter(|_| is_shared) {
        sleep(scenario.storm.mul_f64(rng.f64()) / FOREIGN_RETRIES as u32).await;
        let (topic, index) = (pick(&mut rng, &Topic::RETRIES), rng.i32(0..plan.partitions));
        // Half of them are due long after the run, and must hold up nothing.
        let delay = pick(&mut rng, &[0, 3_600_000]);
        let headers = [
            ("topic", Topic::Plain.name().to_owned()),
            ("partition", "0".to_owned()),
            ("offset", "0".to_owned()),
            ("group", "others".to_owned()),
            ("attempts", "1".to_owned()),
            ("due", (cluster.now_millis() + delay).to_string()),
            ("delay", delay.to_string()),
        ];
        let record = (headers.into_iter())
            .fold(TestRecord::new("foreign"), |record, (name, value)| {
                record.with_header(format!("retry.{name}"), value)
            });
        cluster.partition(topic.name(), index).append([record]);
    }
    std::future::pending().await
}

/// The records of the retry topics and the dead-letter topic. `None` stands for one whose headers
/// are not whole.
pub(super) fn read_forwarded(
    cluster: &TestCluster,
    scenario: &Scenario,
    history: &History,
) -> BTreeMap<Place, Option<Forwarded>> {
    let started = cluster.now_millis() - history.now().as_millis() as i64;
    let mut all = BTreeMap::new();
    for &topic in scenario.forwarding_topics() {
        let prefix = if topic == Topic::Dead {
            "dead-letter"
        } else {
            "retry"
        };
        for index in 0..scenario.plan.partitions {
            for record in cluster.partition(topic.name(), index).records() {
                all.insert(
                    ((topic, index), record.offset()),
                    parse(&record, prefix, started),
                );
            }
        }
    }
    all
}

fn parse(record: &TestRecord, prefix: &str, started: i64) -> Option<Forwarded> {
    fn number<T: FromStr>(text: Option<&str>) -> Option<T> {
        text?.parse().ok()
    }
    let text = |name| str::from_utf8(record.header(&format!("{prefix}.{name}"))?).ok();
    let time = |millis: i64| Duration::from_millis((millis - started).max(0) as u64);
    let partition = (Topic::named(text("topic")?)?, number(text("partition"))?);
    Some(Forwarded {
        origin: (partition, number(text("offset"))?),
        id: record.value().and_then(payload::id),
        is_foreign: text("group")? != Group::Services.name(),
        attempts: number(text("attempts"))?,
        is_permanent: text("reason") == Some("permanent"),
        sent_at: time(record.timestamp_millis()?),
        due: number(text("due")).map(time),
    })
}
