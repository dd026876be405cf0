//! The standard metrics of KIP-714, under the names and labels that Java gives them.
//!
//! An average or a maximum is in milliseconds, and covers the time since the previous push. It has
//! no point if nothing was measured in that time.

use std::fmt;
use std::time::Duration;

use super::otlp::{Attributes, Kind, Metric};
use crate::health::{RecentTimings, Summary, TimingTotals};

/// Whose metrics are sent.
pub enum MetricsSource {
    /// A producer, with its transactional id.
    Producer(Option<String>),
    /// A consumer or a reader.
    Consumer {
        /// Its group, unless it is a reader.
        group: Option<String>,
        /// Its `group.instance.id`.
        instance_id: Option<String>,
        /// Called for each push.
        status: Box<dyn Fn() -> MemberStatus + Send + Sync>,
    },
    /// A member of a share group.
    ShareConsumer {
        /// Its group.
        group: String,
        /// Its member id.
        member_id: String,
    },
}

impl fmt::Debug for MetricsSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MetricsSource").finish_non_exhaustive()
    }
}

/// What changes about a consumer at a rebalance.
#[derive(Debug)]
pub struct MemberStatus {
    /// How many partitions it holds.
    pub partitions: usize,
    /// Its id in its group, while it has one.
    pub member_id: Option<String>,
}

/// The totals at one moment, from which a later push counts its deltas and rates.
#[derive(Clone, Copy, Debug)]
pub(super) struct Baseline {
    /// Milliseconds since the Unix epoch.
    pub(super) time: i64,
    connections: u64,
    rebalance_time: Duration,
}

impl Baseline {
    pub(super) fn new(totals: &TimingTotals, time: i64) -> Self {
        Self {
            time,
            connections: totals.connections,
            rebalance_time: totals.rebalance_time,
        }
    }
}

#[derive(Debug)]
pub(super) struct Collector {
    source: MetricsSource,
    rack: Option<String>,
    start: Baseline,
}

impl Collector {
    /// `time` is that of the source's start, in milliseconds since the Unix epoch.
    pub(super) fn new(source: MetricsSource, rack: Option<String>, time: i64) -> Self {
        let start = Baseline::new(&TimingTotals::default(), time);
        Self {
            source,
            rack,
            start,
        }
    }

    pub(super) fn start(&self) -> Baseline {
        self.start
    }

    /// The name of every metric that this source can have.
    pub(super) fn names(&self) -> impl Iterator<Item = String> {
        let all = self.metrics(&RecentTimings::default(), self.start, self.start, false);
        all.into_iter().map(|metric| metric.name)
    }

    /// The labels that all of the metrics share. A broker adds the client id by itself.
    pub(super) fn resource(&self) -> Attributes {
        let mut labels = vec![("client_rack", self.rack.clone())];
        match &self.source {
            MetricsSource::Producer(id) => labels.push(("transactional_id", id.clone())),
            MetricsSource::Consumer {
                group,
                instance_id,
                status,
            } => labels.extend([
                ("group_id", group.clone()),
                ("group_instance_id", instance_id.clone()),
                ("group_member_id", status().member_id),
            ]),
            MetricsSource::ShareConsumer { group, member_id } => labels.extend([
                ("group_id", Some(group.clone())),
                ("group_member_id", Some(member_id.clone())),
            ]),
        }
        let labels = labels.into_iter();
        labels
            .filter_map(|(key, value)| Some((key, value?)))
            .collect()
    }

    /// Every metric, also those without a point.
    pub(super) fn metrics(
        &self,
        recent: &RecentTimings,
        previous: Baseline,
        now: Baseline,
        is_delta: bool,
    ) -> Vec<Metric> {
        let role = match self.source {
            MetricsSource::Producer(_) => "producer",
            _ => "consumer",
        };
        let mut list = MetricList {
            role,
            metrics: Vec::new(),
        };
        let from = if is_delta { previous } else { self.start };
        let sum = Kind::Sum {
            start: from.time,
            is_delta,
        };

        let seconds = now.time.saturating_sub(previous.time).max(1) as f64 / 1000.0;
        let rate = (now.connections - previous.connections) as f64 / seconds;
        list.single(
            "connection.creation.total",
            sum,
            (now.connections - from.connections) as f64,
        );
        list.single("connection.creation.rate", Kind::Gauge, rate);
        let nodes = recent.request_latency.iter();
        let nodes = nodes.map(|(id, &latency)| (vec![("node_id", format!("node-{id}"))], latency));
        list.summaries("node.request.latency", nodes.collect());

        let latency = (recent.request_latency.values()).fold(Summary::default(), Summary::merge);
        match &self.source {
            MetricsSource::Producer(_) => {
                list.summary("produce.throttle.time", recent.throttle_time);
                list.summary("record.queue.time", recent.queue_time);
            }
            MetricsSource::Consumer { status, .. } => {
                list.summary("fetch.manager.fetch.latency", latency);
                list.summary("fetch.manager.fetch.throttle.time", recent.throttle_time);
                list.single(
                    "coordinator.assigned.partitions",
                    Kind::Gauge,
                    status().partitions as f64,
                );
                list.summary("coordinator.commit.latency", recent.commit_latency);
                list.summary("coordinator.rebalance.latency", recent.rebalance_time);
                let total = millis(now.rebalance_time - from.rebalance_time);
                list.single("coordinator.rebalance.latency.total", sum, total);
            }
            MetricsSource::ShareConsumer { .. } => {
                list.summary("share.fetch.manager.fetch.latency", latency);
                list.summary(
                    "share.fetch.manager.fetch.throttle.time",
                    recent.throttle_time,
                );
            }
        }
        list.metrics
    }
}

struct MetricList {
    role: &'static str,
    metrics: Vec<Metric>,
}

impl MetricList {
    fn add(&mut self, name: &str, kind: Kind, points: Vec<(Attributes, f64)>) {
        let name = format!("org.apache.kafka.{}.{name}", self.role);
        self.metrics.push(Metric { name, kind, points });
    }

    fn single(&mut self, name: &str, kind: Kind, value: f64) {
        self.add(name, kind, vec![(Vec::new(), value)]);
    }

    fn summary(&mut self, name: &str, summary: Summary) {
        self.summaries(name, vec![(Vec::new(), summary)]);
    }

    fn summaries(&mut self, name: &str, summaries: Vec<(Attributes, Summary)>) {
        let points = |value: fn(&Summary) -> f64| {
            let measured = summaries.iter().filter(|(_, it)| it.count > 0);
            Vec::from_iter(measured.map(|(labels, it)| (labels.clone(), value(it))))
        };
        let averages = points(|it| millis(it.sum) / it.count as f64);
        self.add(&format!("{name}.avg"), Kind::Gauge, averages);
        self.add(
            &format!("{name}.max"),
            Kind::Gauge,
            points(|it| millis(it.max)),
        );
    }
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}
