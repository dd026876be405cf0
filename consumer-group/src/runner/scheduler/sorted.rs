//! An ordered map for entries that mostly come and go one at a time.

use std::collections::BTreeMap;

/// An entry that finds the map empty stays outside the tree, where it costs a tenth as much.
pub(super) struct Sorted<K, V = ()> {
    /// Set only while the tree is empty.
    only: Option<(K, V)>,
    tree: BTreeMap<K, V>,
}

impl<K, V> Default for Sorted<K, V> {
    fn default() -> Self {
        let (only, tree) = (None, BTreeMap::new());
        Self { only, tree }
    }
}

impl<K: Copy + Ord, V: Copy> Sorted<K, V> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.only.is_none() && self.tree.is_empty()
    }

    #[inline]
    pub(super) fn insert(&mut self, key: K, value: V) {
        match self.is_empty() {
            true => self.only = Some((key, value)),
            false => self.insert_another(key, value),
        }
    }

    fn insert_another(&mut self, key: K, value: V) {
        self.tree.extend(self.only.take());
        self.tree.insert(key, value);
    }

    #[inline]
    pub(super) fn remove(&mut self, key: K) -> Option<V> {
        match self.only.take_if(|(only, _)| *only == key) {
            Some((_, value)) => Some(value),
            None => self.tree.remove(&key),
        }
    }

    pub(super) fn first(&self) -> Option<(K, V)> {
        self.iter().next()
    }

    pub(super) fn last(&self) -> Option<(K, V)> {
        self.iter().next_back()
    }

    #[inline]
    pub(super) fn pop_first(&mut self) -> Option<(K, V)> {
        self.only.take().or_else(|| self.tree.pop_first())
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = (K, V)> {
        let tree = self.tree.iter().map(|(&key, &value)| (key, value));
        self.only.into_iter().chain(tree)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_behaves_as_a_tree_alone_does(steps in prop::collection::vec((0..3, 0..4_u8), 0..40)) {
            let (mut sorted, mut tree) = (Sorted::default(), BTreeMap::new());
            for (value, (step, key)) in steps.into_iter().enumerate() {
                match step {
                    0 => {
                        sorted.insert(key, value);
                        tree.insert(key, value);
                    }
                    1 => prop_assert_eq!(sorted.remove(key), tree.remove(&key)),
                    _ => prop_assert_eq!(sorted.pop_first(), tree.pop_first()),
                }
                prop_assert!(sorted.iter().eq(tree.clone()));
                prop_assert_eq!(sorted.is_empty(), tree.is_empty());
            }
        }
    }
}
