//! Which partition a key belongs to.
//!
//! A key is placed among all of a topic's partitions, with or without a leader, so that an outage
//! never moves it.

use super::record::Record;
use crate::config::Partitioning;

/// Your own rule for placing records that name no partition.
///
/// It runs inside the call that sends the record and under no lock, so a panic in it reaches only
/// that caller. It may be asked again about a record that has had to wait.
///
/// The exception is a record that [`try_enqueue`](crate::Producer::try_enqueue) takes before its
/// topic's partitions are known. The producer's task asks about that one later, and a panic then
/// fails that record with [`ErrorKind::Config`](crate::ErrorKind::Config).
///
/// ```no_run
/// # use steady_kafka_client::{Client, PartitionContext, Partitioner, Producer, Result};
/// /// Sends audit records to partition 0, and places all others by their key.
/// struct AuditFirst;
///
/// impl Partitioner for AuditFirst {
///     fn partition(&self, record: &PartitionContext<'_>) -> Option<i32> {
///         record.key()?.starts_with(b"audit-").then_some(0)
///     }
/// }
///
/// # fn example(kafka: Client) -> Result<()> {
/// let producer = Producer::builder(&kafka).partitioner(AuditFirst).build()?;
/// # Ok(()) }
/// ```
pub trait Partitioner: Send + Sync + 'static {
    /// A partition from 0 to below [`partitions`](PartitionContext::partitions), or `None` to
    /// leave it to the [`Partitioning`].
    fn partition(&self, record: &PartitionContext<'_>) -> Option<i32>;
}

/// What a [`Partitioner`] is told about a record.
#[derive(Clone, Debug)]
pub struct PartitionContext<'a> {
    record: &'a Record<'a>,
    partitions: i32,
}

impl<'a> PartitionContext<'a> {
    /// For a record whose topic has this many partitions, as a test of a partitioner needs it.
    pub fn new(record: &'a Record<'a>, partitions: i32) -> Self {
        Self { record, partitions }
    }

    /// How many partitions its topic has, with or without a leader.
    pub fn partitions(&self) -> i32 {
        self.partitions
    }

    /// Its topic.
    pub fn topic(&self) -> &'a str {
        self.record.topic
    }

    /// Its key.
    pub fn key(&self) -> Option<&'a [u8]> {
        self.record.key
    }

    /// Its value.
    pub fn value(&self) -> Option<&'a [u8]> {
        self.record.value
    }

    /// Its headers in order, as names and values.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        self.record.headers.iter().copied()
    }
}

impl Partitioning {
    /// The number whose remainder by the partition count is the key's partition, or `None` if this
    /// rule does not place such a record by its key.
    #[inline]
    pub fn key_hash(self, key: Option<&[u8]>) -> Option<u32> {
        let key = key?;
        match self {
            Self::Murmur2 => Some(murmur2(key) & i32::MAX as u32),
            Self::Fnv1a => Some((fnv1a(key) as i32).unsigned_abs()),
            Self::Fnv1aReference => Some(fnv1a(key) & i32::MAX as u32),
            Self::RoundRobin => None,
            Self::ConsistentRandom => (!key.is_empty()).then(|| crc32fast::hash(key)),
        }
    }
}

#[inline]
fn murmur2(key: &[u8]) -> u32 {
    const M: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks::<4>();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for word in words {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(M);
        hash = hash.wrapping_mul(M) ^ (mixed ^ (mixed >> 24)).wrapping_mul(M);
    }
    if !tail.is_empty() {
        let last = tail
            .iter()
            .rfold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ last).wrapping_mul(M);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(M);
    hash ^ (hash >> 15)
}

pub(super) fn fnv1a(key: &[u8]) -> u32 {
    let step = |hash: u32, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    key.iter().fold(0x811c_9dc5, step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn murmur2_gives_what_java_gives() {
        let known: [(&str, i32); 5] = [
            ("21", -973_932_308),
            ("abc", 479_470_107),
            ("foobar", -790_332_482),
            ("a-little-bit-long-string", -985_981_536),
            ("a-little-bit-longer-string", -1_486_304_829),
        ];
        for (key, hash) in known {
            assert_eq!(murmur2(key.as_bytes()) as i32, hash, "{key}");
        }
    }

    #[test]
    fn fnv1a_is_read_as_signed_as_sarama_does() {
        assert_eq!(fnv1a(b"foobar"), 0xbf9c_f968);
        assert_eq!(
            Partitioning::Fnv1a.key_hash(Some(b"foobar")),
            Some(0xbf9c_f968_u32.wrapping_neg())
        );
    }

    #[test]
    fn only_librdkafkas_rule_takes_an_empty_key_for_none() {
        assert_eq!(
            Partitioning::ConsistentRandom.key_hash(Some(b"123456789")),
            Some(0xcbf4_3926)
        );
        assert_eq!(Partitioning::ConsistentRandom.key_hash(Some(b"")), None);
        assert!(Partitioning::Murmur2.key_hash(Some(b"")).is_some());
        assert!(Partitioning::Fnv1a.key_hash(Some(b"")).is_some());
        assert_eq!(Partitioning::Murmur2.key_hash(None), None);
    }
}
