//! Counts of durations or sizes in fixed buckets. Recording one allocates nothing.

use std::time::Duration;

/// The last bucket has no upper bound.
const BUCKETS: usize = 20;

/// The upper bounds of the buckets, in the unit that is recorded.
#[derive(Debug, PartialEq)]
struct Scale {
    bounds: [u64; BUCKETS - 1],
    /// How many of that unit make the one that is shown.
    per_unit: f64,
}

const MICROS: u64 = 1_000;
const MILLIS: u64 = 1_000_000;
const SECONDS: u64 = 1_000_000_000;

#[rustfmt::skip]
static NANOSECONDS: Scale = Scale {
    bounds: [
        100 * MICROS, 250 * MICROS, 500 * MICROS, MILLIS, 2500 * MICROS, 5 * MILLIS, 10 * MILLIS,
        25 * MILLIS, 50 * MILLIS, 100 * MILLIS, 250 * MILLIS, 500 * MILLIS, SECONDS, 2500 * MILLIS,
        5 * SECONDS, 10 * SECONDS, 30 * SECONDS, 60 * SECONDS, 300 * SECONDS,
    ],
    per_unit: SECONDS as f64,
};

#[rustfmt::skip]
static BYTES: Scale = Scale {
    bounds: [
        64, 128, 256, 512, 1 << 10, 2 << 10, 4 << 10, 8 << 10, 16 << 10, 32 << 10, 64 << 10,
        128 << 10, 256 << 10, 512 << 10, 1 << 20, 2 << 20, 4 << 20, 8 << 20, 16 << 20,
    ],
    per_unit: 1.0,
};

/// How durations or sizes were distributed since a handle's start. Values are in seconds or bytes.
///
/// The buckets of durations reach from 100 µs to 5 minutes, and those of sizes from 64 bytes to 16 MiB.
#[derive(Clone, Debug, PartialEq)]
pub struct Histogram {
    scale: &'static Scale,
    counts: [u64; BUCKETS],
    /// 64 bits of nanoseconds would last 10,000 busy handlers for three weeks.
    sum: u128,
}

impl Histogram {
    /// How many values there were.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The sum of the values.
    pub fn sum(&self) -> f64 {
        self.sum as f64 / self.scale.per_unit
    }

    /// Each bucket's upper bound, with the count of all values up to and including that bound, as
    /// in Prometheus. The last bound is infinite.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> + use<> {
        let Scale { bounds, per_unit } = self.scale;
        let bounds = bounds.iter().map(move |&bound| bound as f64 / per_unit);
        let totals = self.counts.into_iter().scan(0, |total, count| {
            *total += count;
            Some(*total)
        });
        bounds.chain([f64::INFINITY]).zip(totals)
    }

    /// The lowest bucket bound that at least this share of the values is within: 0.99 gives an
    /// upper bound of the 99th percentile. `None` if there are no values, or `share` is above 1.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let rank = share * self.count() as f64;
        let mut buckets = self.buckets();
        let bucket = buckets.find(|&(_, total)| total > 0 && total as f64 >= rank);
        bucket.map(|(bound, _)| bound)
    }

    fn new(scale: &'static Scale) -> Self {
        let (counts, sum) = ([0; BUCKETS], 0);
        Self { scale, counts, sum }
    }

    fn record(&mut self, value: u64, times: u32) {
        let bucket = self.scale.bounds.partition_point(|&bound| bound < value);
        self.counts[bucket] += u64::from(times);
        self.sum += u128::from(value) * u128::from(times);
    }
}

/// A [`Histogram`] of durations that is being recorded.
#[derive(Clone, Debug)]
pub struct Durations(Histogram);

impl Default for Durations {
    fn default() -> Self {
        Self(Histogram::new(&NANOSECONDS))
    }
}

impl Durations {
    /// Counts `duration` this many times.
    pub fn record(&mut self, duration: Duration, times: u32) {
        let nanos = duration.as_nanos().try_into().unwrap_or(u64::MAX);
        self.0.record(nanos, times);
    }

    /// What has been recorded.
    pub fn histogram(&self) -> &Histogram {
        &self.0
    }
}

/// A [`Histogram`] of sizes that is being recorded.
#[derive(Clone, Debug)]
pub(crate) struct Sizes(Histogram);

impl Default for Sizes {
    fn default() -> Self {
        Self(Histogram::new(&BYTES))
    }
}

impl Sizes {
    pub(crate) fn record(&mut self, bytes: usize) {
        self.0.record(bytes as u64, 1);
    }

    pub(crate) fn histogram(&self) -> &Histogram {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_bucket_counts_the_values_up_to_and_including_its_bound(
            values in prop::collection::vec((0..26_u32, 0..3_usize), 0..50),
        ) {
            let values = Vec::from_iter(values.iter().map(|(power, near)| (1 << power) + near - 1));
            let mut sizes = Sizes::default();
            values.iter().for_each(|&value| sizes.record(value));
            for (bound, total) in sizes.histogram().buckets() {
                let within = values.iter().filter(|&&value| value as f64 <= bound);
                prop_assert_eq!(total, within.count() as u64);
            }
            prop_assert_eq!(sizes.histogram().sum(), values.iter().sum::<usize>() as f64);
        }
    }

    #[test]
    fn a_quantile_is_the_bound_of_its_bucket() {
        let mut durations = Durations::default();
        assert_eq!(durations.histogram().quantile(0.5), None);
        durations.record(Duration::from_millis(3), 98);
        durations.record(Duration::from_secs(1), 1);
        durations.record(Duration::MAX, 1);
        let quantiles = [0.0, 0.98, 0.99, 1.0].map(|it| durations.histogram().quantile(it));
        assert_eq!(quantiles, [0.005, 0.005, 1.0, f64::INFINITY].map(Some));
    }
}
