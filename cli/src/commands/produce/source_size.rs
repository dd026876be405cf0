//! Whether stored lines without a `partition_count`, as 0.1.0 wrote them, fit the target topic.
//!
//! Their keys tell. A partitioner puts a key at its hash modulo the number of partitions, so a few
//! keys and their partitions rule out every other number. Each chunk is sampled before any of its
//! lines is sent.

use std::collections::BTreeSet;

use steady_kafka::Partitioning;
use steady_kafka::codec::Part;

use crate::json::Parsed;
use crate::lines::Chunk;

/// Fewer keys than this often fit some partitioner and size by chance.
const TELLING_KEYS: usize = 8;
const MAX_KEYS: usize = 32;
/// The largest source that is considered.
const MAX_PARTITIONS: u32 = 10_000;
/// The partitioners that go by a key's hash.
const RULES: [Partitioning; 4] = [
    Partitioning::Murmur2,
    Partitioning::ConsistentRandom,
    Partitioning::Fnv1a,
    Partitioning::Fnv1aReference,
];
/// The index of the default among them.
const MURMUR2: usize = 0;

#[derive(Default)]
pub struct SourceSize {
    sample: Sample,
    is_judged: bool,
    /// Once this is set it stays, so that no key is placed in two ways.
    differs: bool,
    has_warned: bool,
}

impl SourceSize {
    /// `parsed` is only a buffer.
    pub fn sample(&mut self, chunk: &Chunk, parsed: &mut Parsed) {
        if self.differs || self.sample.keys.len() == MAX_KEYS {
            return;
        }
        for line in chunk.lines().flatten() {
            if memchr::memmem::rfind(line, br#""partition_count""#).is_some() {
                return;
            } else if parsed.read(line, true, |_| {}).is_err() {
                continue;
            }
            let Some(origin) = parsed.origin.filter(|_| parsed.is_stored) else {
                return;
            };
            let key = parsed.contents.key();
            let key = key.filter(|_| !parsed.decoded.contains(&Part::Key));
            self.sample.add(origin.partition.unsigned_abs(), key);
            self.is_judged = false;
        }
    }

    /// Whether a record keeps its `partition` in `topic`, which has `count` of them.
    pub fn allows(&mut self, partition: i32, topic: &str, count: i32) -> bool {
        if !std::mem::replace(&mut self.is_judged, true) {
            self.differs |= self.sample.is_of_another_size(count.unsigned_abs());
        }
        let allows = !self.differs && partition < count;
        if !allows && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "the input has no partition_count, and its keys and partitions do not fit the \
                 {count} of topic {topic:?}, so records are placed by key. With --by-key or \
                 --keep-partitions there is no such warning"
            );
        }
        allows
    }
}

#[derive(Default)]
struct Sample {
    /// The partition and the hashes of each key, in the order of [`RULES`].
    keys: BTreeSet<(u32, [Option<u32>; RULES.len()])>,
    highest_partition: u32,
}

impl Sample {
    fn add(&mut self, partition: u32, key: Option<&[u8]>) {
        self.highest_partition = self.highest_partition.max(partition);
        // librdkafka places an empty key at random.
        if let Some(key) = key.filter(|key| !key.is_empty() && self.keys.len() < MAX_KEYS) {
            let hashes = RULES.map(|rule| rule.key_hash(Some(key)));
            self.keys.insert((partition, hashes));
        }
    }

    fn is_of_another_size(&self, count: u32) -> bool {
        let least = self.highest_partition + 1;
        let fits_any = |count| (0..RULES.len()).any(|rule| self.fits(rule, count));
        if least > count {
            true
        } else if self.fits(MURMUR2, count) {
            // By default, placing these by key would change nothing.
            false
        } else if self.keys.len() < TELLING_KEYS {
            least < count
        } else {
            // Keys that fit no size were placed by a custom partitioner, which cannot be repeated.
            !fits_any(count) && (least..=MAX_PARTITIONS).any(fits_any)
        }
    }

    fn fits(&self, rule: usize, count: u32) -> bool {
        (self.keys.iter())
            .all(|(partition, hashes)| hashes[rule].is_some_and(|hash| hash % count == *partition))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        /// A backup starts with a run of one partition's records.
        #[test]
        fn the_keys_of_one_partition_show_whether_they_belong_there_in_the_target(
            rule in 0..RULES.len(),
            (source, partition) in (1..40_u32).prop_flat_map(|count| (Just(count), 0..count)),
            target in 1..40_u32,
        ) {
            let keys = (0_u32..).map(|n| format!("order-{n}").into_bytes());
            let place = |key: &[u8], count| RULES[rule].key_hash(Some(key)).unwrap() % count;
            let keys = keys.filter(|key| place(key, source) == partition).take(MAX_KEYS);
            let (mut sample, mut is_misplaced) = (Sample::default(), false);
            for key in keys {
                sample.add(partition, Some(&key));
                is_misplaced |= place(&key, target) != partition;
            }
            prop_assert_eq!(sample.is_of_another_size(target), is_misplaced);
        }
    }

    #[test]
    fn keys_that_no_partitioner_explains_keep_their_partition() {
        let mut sample = Sample::default();
        (0..30_u8).for_each(|key| sample.add(1, Some(&[key, key / 2])));
        assert!(!sample.is_of_another_size(6));
    }
}
