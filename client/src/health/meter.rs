//! Passes counters and gauges to the recorder of the `metrics` crate, if that feature is on.
//!
//! Only changes are passed on, so handles with the same labels add up, and a gauge loses a handle's
//! share when that is gone. Drivers publish when they are awake anyway: there is no timer here.

use std::collections::BTreeMap;

type Labels = Vec<(&'static str, String)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum MetricKind {
    Counter,
    Gauge,
}

/// What one producer, consumer or list of problems has published.
#[derive(Debug)]
pub struct Meter {
    labels: Labels,
    last: Readings,
}

/// All of an owner's figures at one moment. A gauge that is left out is zero.
#[derive(Debug, Default)]
pub struct Readings(BTreeMap<(&'static str, MetricKind, Labels), u64>);

impl Readings {
    /// A total since the owner's start.
    pub fn counter(&mut self, name: &'static str, total: u64) {
        self.0
            .insert((name, MetricKind::Counter, Vec::new()), total);
    }

    /// Adds to a gauge that has these labels beside its owner's.
    pub fn gauge(&mut self, name: &'static str, labels: Labels, value: u64) {
        let sum = self.0.entry((name, MetricKind::Gauge, labels)).or_default();
        *sum = sum.saturating_add(value);
    }
}

impl Meter {
    /// Every series gets `labels`.
    pub fn new(labels: Labels) -> Self {
        let last = Readings::default();
        Self { labels, last }
    }

    /// Passes on what has changed. Without the feature, `read` is not called.
    #[inline]
    pub fn publish(&mut self, read: impl FnOnce(&mut Readings)) {
        if cfg!(feature = "metrics") {
            let mut readings = Readings::default();
            read(&mut readings);
            self.replace(readings);
        }
    }

    fn replace(&mut self, readings: Readings) {
        let Readings(mut last) = std::mem::replace(&mut self.last, readings);
        for (series @ (name, kind, labels), &value) in &self.last.0 {
            let before = last.remove(series);
            if before != Some(value) {
                self.record(name, *kind, labels, before.unwrap_or(0), value);
            }
        }
        for ((name, kind, labels), before) in last {
            if kind == MetricKind::Gauge {
                self.record(name, kind, &labels, before, 0);
            }
        }
    }

    #[cfg(feature = "metrics")]
    fn record(&self, name: &'static str, kind: MetricKind, labels: &Labels, before: u64, now: u64) {
        let labels = self.labels.iter().chain(labels);
        let labels: Vec<_> = labels.map(metrics::Label::from).collect();
        match kind {
            MetricKind::Counter => {
                metrics::counter!(name, labels).increment(now.saturating_sub(before))
            }
            MetricKind::Gauge => {
                metrics::gauge!(name, labels).increment(now as f64 - before as f64)
            }
        }
    }

    #[cfg(not(feature = "metrics"))]
    fn record(&self, _: &'static str, _: MetricKind, _: &Labels, _: u64, _: u64) {
        let _ = &self.labels;
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.publish(|_| ());
    }
}
