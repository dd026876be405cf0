//! Numbers that mean something of their own to Java's client or to librdkafka.
//!
//! Each stands for a value in its property's range, so no timer or field of the protocol sees more
//! than it could be given directly.

use std::ops::RangeInclusive;

/// About 25 days, which is the most that the protocol can carry in milliseconds.
const LONGEST: &str = "2147483647";
const ABOVE_32_BITS: RangeInclusive<i64> = 1 << 31..=i64::MAX;

/// The keys, their special numbers, the value that is taken for those, and what they mean.
type Special = (
    &'static str,
    RangeInclusive<i64>,
    &'static str,
    &'static str,
);

pub(in crate::config) const SPECIAL: &[Special] = &[
    (
        "delivery.timeout.ms message.timeout.ms",
        0..=0,
        LONGEST,
        "no limit, which this client takes as about 25 days",
    ),
    (
        "topic.metadata.refresh.interval.ms",
        -1..=0,
        LONGEST,
        "never. Metadata is still refreshed after an error",
    ),
    (
        "metadata.max.age.ms",
        ABOVE_32_BITS,
        LONGEST,
        "never. Java allows larger numbers than this client does",
    ),
    ("metadata.max.age.ms", 0..=0, "100", "as often as possible"),
    (
        "auto.commit.interval.ms",
        0..=0,
        "100",
        "a commit at every poll in Java, and no commits in librdkafka. This client always commits acknowledged records",
    ),
    ("batch.size", 0..=0, "1", "one record in each batch"),
    (
        "fetch.max.bytes max.partition.fetch.bytes",
        0..=0,
        "1",
        "one batch in each fetch",
    ),
    (
        "fetch.min.bytes",
        0..=0,
        "1",
        "do not wait for more records. A fetch that finds nothing still waits for fetch.max.wait.ms",
    ),
    (
        "buffer.memory",
        (1 << 41) + 1..=i64::MAX,
        "2199023255552",
        "no limit. Java allows larger numbers than this client does",
    ),
];

/// The value to take for `value`, which was given by the name `key`.
pub(in crate::config) fn ordinary<'a>(key: &str, value: &'a str) -> &'a str {
    let Ok(number) = value.parse() else {
        return value;
    };
    let applies = |(keys, numbers, ..): &&Special| {
        numbers.contains(&number) && keys.split(' ').any(|name| name == key)
    };
    SPECIAL.iter().find(applies).map_or(value, |row| row.2)
}
