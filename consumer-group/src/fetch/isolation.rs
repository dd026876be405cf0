//! Which batches of one partition's reply belong to aborted transactions.

use std::collections::BTreeSet;

use steady_kafka_protocol::ProducerId;

#[derive(Debug, Default)]
pub(crate) struct Aborted {
    /// Transactions that have yet to begin, the next one last.
    ahead: Vec<(ProducerId, i64)>,
    open: BTreeSet<ProducerId>,
}

impl Aborted {
    /// Takes the reply's list of producers and first offsets, which brokers do not sort.
    pub(crate) fn new(mut list: Vec<(ProducerId, i64)>) -> Self {
        list.sort_by_key(|&(_, first_offset)| std::cmp::Reverse(first_offset));
        Self {
            ahead: list,
            open: BTreeSet::new(),
        }
    }

    /// Whether `producer` is in an aborted transaction at a batch that ends at `last_offset`.
    pub(crate) fn covers(&mut self, producer: ProducerId, last_offset: i64) -> bool {
        while let Some((begun, _)) = self.ahead.pop_if(|(_, first)| *first <= last_offset) {
            self.open.insert(begun);
        }
        self.open.contains(&producer)
    }

    /// The producer's abort marker has passed.
    pub(crate) fn end(&mut self, producer: ProducerId) {
        self.open.remove(&producer);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Entry {
        Data,
        Commit,
        Abort,
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn exactly_the_aborted_batches_are_hidden_from_any_start(
            log in prop::collection::vec(
                (0..3i64, prop::sample::select(vec![Entry::Data, Entry::Data, Entry::Commit, Entry::Abort])),
                1..40,
            ),
            start in 0usize..20,
        ) {
            let marker_after = |at: usize| {
                (at..log.len()).find(|&n| log[n].0 == log[at].0 && log[n].1 != Entry::Data)
            };
            let is_aborted = |at| marker_after(at).is_some_and(|n| log[n].1 == Entry::Abort);
            let begins = |at: usize| {
                log[..at].iter().rfind(|e| e.0 == log[at].0).is_none_or(|e| e.1 != Entry::Data)
            };
            let list = (0..log.len())
                .filter(|&at| log[at].1 == Entry::Data && begins(at) && is_aborted(at))
                .filter(|&at| marker_after(at) >= Some(start))
                .map(|at| (ProducerId(log[at].0), at as i64));
            let mut aborted = Aborted::new(list.collect());
            for (at, &(producer, entry)) in log.iter().enumerate().skip(start) {
                let covered = aborted.covers(ProducerId(producer), at as i64);
                match entry {
                    Entry::Data => prop_assert_eq!(covered, is_aborted(at)),
                    Entry::Abort => aborted.end(ProducerId(producer)),
                    Entry::Commit => {}
                }
            }
        }
    }
}
