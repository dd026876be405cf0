//! Passes counters, gauges and histograms to the recorder of the `metrics` crate, if that feature is on.
//!
//! Only changes are passed on, so handles with the same labels add up, and a gauge loses a handle's
//! share when that is gone. Drivers publish when they are awake anyway: there is no timer here.
//!
//! A histogram goes as the series that Prometheus makes of one: `_bucket`, `_count` and `_sum`. That
//! crate's own histograms take each value singly, and its Prometheus exporter keeps them all in
//! memory until somebody drains it.

use std::collections::BTreeMap;

use super::Histogram;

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
pub struct Readings {
    series: BTreeMap<(&'static str, MetricKind, Labels), u64>,
    histograms: BTreeMap<&'static str, Histogram>,
}

impl Readings {
    /// A total since the owner's start.
    pub fn counter(&mut self, name: &'static str, total: u64) {
        self.series
            .insert((name, MetricKind::Counter, Vec::new()), total);
    }

    /// Adds to a gauge that has these labels beside its owner's.
    pub fn gauge(&mut self, name: &'static str, labels: Labels, value: u64) {
        let sum = self
            .series
            .entry((name, MetricKind::Gauge, labels))
            .or_default();
        *sum = sum.saturating_add(value);
    }

    /// All values since the owner's start.
    pub fn histogram(&mut self, name: &'static str, values: &Histogram) {
        self.histograms.insert(name, values.clone());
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
        let earlier = std::mem::replace(&mut self.last, readings);
        for (name, values) in &self.last.histograms {
            let before = earlier.histograms.get(name);
            if before != Some(values) {
                self.record_histogram(name, before, values);
            }
        }
        let mut last = earlier.series;
        for (series @ (name, kind, labels), &value) in &self.last.series {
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

    #[cfg(feature = "metrics")]
    fn record_histogram(&self, name: &str, before: Option<&Histogram>, now: &Histogram) {
        let labels = Vec::from_iter(self.labels.iter().map(metrics::Label::from));
        let mut earlier = before.into_iter().flat_map(Histogram::buckets);
        for (bound, total) in now.buckets() {
            let bound = match bound.is_finite() {
                true => bound.to_string(),
                false => "+Inf".into(),
            };
            let labels = [&labels[..], &[metrics::Label::new("le", bound)]].concat();
            let added = total - earlier.next().map_or(0, |(_, total)| total);
            metrics::counter!(format!("{name}_bucket"), labels).increment(added);
        }
        let (count, sum) = before.map_or((0, 0.0), |it| (it.count(), it.sum()));
        metrics::counter!(format!("{name}_count"), labels.clone()).increment(now.count() - count);
        // That crate's counters are whole numbers, so this is a gauge that only grows.
        metrics::gauge!(format!("{name}_sum"), labels).increment(now.sum() - sum);
    }

    #[cfg(not(feature = "metrics"))]
    fn record_histogram(&self, _: &str, _: Option<&Histogram>, _: &Histogram) {}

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
