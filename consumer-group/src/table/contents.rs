//! The map, and the memory that it takes.
//!
//! Keys and values are copied, so that no entry keeps a fetched batch alive. Within a partition the
//! later record wins. Kafka has no order between partitions, so there the later timestamp wins and
//! then the higher partition, whichever was fetched first.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::changes::{Change, size};
use super::schema_headers::SchemaHeaders;

pub(super) type Entries = BTreeMap<Arc<[u8]>, Entry>;

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) value: Arc<[u8]>,
    pub(super) headers: SchemaHeaders,
    source: Source,
}

/// Where the record that decides a key came from.
#[derive(Clone, Copy)]
struct Source {
    timestamp: i64,
    partition: i32,
    /// The round in which a record of the key was last seen in that partition.
    round: u64,
}

/// A record that has a key.
#[derive(Clone, Copy, Debug)]
pub(super) struct Update<'a> {
    pub(super) key: &'a [u8],
    pub(super) value: Option<&'a [u8]>,
    pub(super) partition: i32,
    pub(super) timestamp: i64,
}

#[derive(Default)]
pub(super) struct Contents {
    /// Shared with snapshots, and copied if it changes while one is held.
    entries: Arc<Entries>,
    /// The keys deleted lately, for which another partition may yet bring an older value.
    tombstones: BTreeMap<Arc<[u8]>, Source>,
    bytes: usize,
    round: u64,
    /// The first two partitions that were seen to share a key.
    overlap: Option<(i32, i32)>,
}

impl Contents {
    pub(super) fn entries(&self) -> &Arc<Entries> {
        &self.entries
    }

    pub(super) fn get(&self, key: &[u8]) -> Option<Arc<[u8]>> {
        Some(self.entries.get(key)?.value.clone())
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn tombstones(&self) -> usize {
        self.tombstones.len()
    }

    pub(super) fn overlap(&self) -> Option<(i32, i32)> {
        self.overlap
    }

    /// Returns what has changed, if anything has.
    pub(super) fn apply(&mut self, update: Update<'_>, headers: SchemaHeaders) -> Option<Change> {
        let source = Source {
            timestamp: update.timestamp,
            partition: update.partition,
            round: self.round,
        };
        let live = (self.entries.get_key_value(update.key)).map(|(key, it)| (key, &it.source));
        let known = live.or_else(|| self.tombstones.get_key_value(update.key));
        if let Some((_, known)) = known.filter(|(_, it)| it.partition != source.partition) {
            self.overlap
                .get_or_insert((known.partition, source.partition));
            if (source.timestamp, source.partition) < (known.timestamp, known.partition) {
                return None;
            }
        }
        let key = known.map_or_else(|| update.key.into(), |(key, _)| key.clone());
        let value = update.value.map(Arc::from);
        let entries = Arc::make_mut(&mut self.entries);
        let (replaced, was_deleted) = match value.clone() {
            Some(value) => (
                entries.insert(
                    key.clone(),
                    Entry {
                        value,
                        headers: headers.clone(),
                        source,
                    },
                ),
                self.tombstones.remove(&key).is_some(),
            ),
            None => (
                entries.remove(&key),
                self.tombstones.insert(key.clone(), source).is_some(),
            ),
        };
        self.bytes += size(&key, update.value.unwrap_or_default());
        self.bytes += value.as_ref().map_or(0, |_| headers.size());
        self.bytes -= replaced.as_ref().map_or(0, |it| it.headers.size());
        if replaced.is_some() || was_deleted {
            self.bytes -= size(&key, replaced.as_ref().map_or(&[], |it| &it.value));
        }
        (replaced.is_some() || value.is_some()).then_some(Change {
            key,
            value,
            headers,
        })
    }

    /// Tells what is seen from now on from what was seen before. Returns the number of the new round.
    pub(super) fn begin_round(&mut self) -> u64 {
        self.round += 1;
        self.round
    }

    /// Every partition has been read as far as it reached when `round` began. So no value that is
    /// older than a tombstone of an earlier round can still come.
    pub(super) fn forget_tombstones_before(&mut self, round: u64) {
        self.tombstones.retain(|key, source| {
            if source.round < round {
                self.bytes -= size(key, &[]);
            }
            source.round >= round
        });
    }

    /// A partition still holds a record of `key`.
    pub(super) fn mark(&mut self, key: &[u8], partition: i32) {
        let entry = Arc::make_mut(&mut self.entries).get_mut(key);
        if let Some(entry) = entry.filter(|it| it.source.partition == partition) {
            entry.source.round = self.round;
        }
    }

    /// Deletes the keys of `partitions` that have been neither set nor marked since `round` began.
    pub(super) fn sweep(&mut self, partitions: &BTreeSet<i32>, round: u64) -> Vec<Change> {
        let is_gone = |_: &Arc<[u8]>, entry: &mut Entry| {
            entry.source.round < round && partitions.contains(&entry.source.partition)
        };
        let gone = Arc::make_mut(&mut self.entries).extract_if(.., is_gone);
        let deletion = |(key, entry): (Arc<[u8]>, Entry)| {
            self.bytes -= size(&key, &entry.value) + entry.headers.size();
            Change {
                key,
                value: None,
                headers: entry.headers,
            }
        };
        gone.map(deletion).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        /// The history is in the order of its timestamps, and any key may be in any partition.
        #[test]
        fn the_last_record_of_each_key_wins_whichever_partition_is_fetched_first(
            history in prop::collection::vec((0..3usize, 0..5u8, prop::option::of(0..9usize)), 0..40),
            turns in prop::collection::vec(0..3usize, 0..60),
        ) {
            let history: Vec<_> = (history.into_iter())
                .map(|(partition, key, len)| (partition, [key], len.map(|len| vec![key; len])))
                .collect();
            let mut logs = [0, 1, 2].map(|of| (0..).zip(&history).filter(move |(_, it)| it.0 == of));
            let rest = (0..3).flat_map(|partition| [partition; 40]);
            let (mut contents, mut mirror) = (Contents::default(), BTreeMap::new());
            for turn in turns.into_iter().chain(rest) {
                let Some((timestamp, (_, key, value))) = logs[turn].next() else { continue };
                let (value, partition) = (value.as_deref(), turn as i32);
                if let Some(change) = contents.apply(Update { key, value, partition, timestamp }, SchemaHeaders::default()) {
                    mirror.insert(change.key().to_vec(), change.value().map(<[u8]>::to_vec));
                }
            }
            let round = contents.begin_round();
            contents.forget_tombstones_before(round);

            let mut expected: BTreeMap<_, _> =
                history.iter().map(|(_, key, value)| (key.to_vec(), value.clone())).collect();
            expected.retain(|_, value| value.is_some());
            mirror.retain(|_, value| value.is_some());
            let held = (contents.entries.iter()).map(|(key, it)| (key.to_vec(), Some(it.value.to_vec())));
            prop_assert_eq!(&held.collect::<BTreeMap<_, _>>(), &expected);
            prop_assert_eq!(&mirror, &expected);
            let sizes = contents.entries.iter().map(|(key, it)| size(key, &it.value));
            prop_assert_eq!(contents.bytes(), sizes.sum::<usize>());
        }
    }
}
