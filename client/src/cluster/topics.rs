//! The topics of a view.
//!
//! A producer learns of its topics one by one, and each makes a new view. So a copy shares all of
//! its memory with the original, and finding what has changed between the two costs only the changes.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use rpds::{RedBlackTreeMapSync, VectorSync};

use super::Topic;

/// Topics by name, in sorted order.
#[derive(Clone)]
pub struct Topics {
    by_name: RedBlackTreeMapSync<Arc<str>, Arc<Topic>>,
    /// A `None`, and then the names that were inserted since. A copy shares the entries, so the
    /// address of the last one identifies the map as it was at that time.
    log: VectorSync<Option<Arc<str>>>,
}

impl Topics {
    /// The topic with this name.
    pub fn get(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    /// Whether there is a topic with this name.
    pub fn contains_key(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// The names.
    pub fn keys(&self) -> impl Iterator<Item = &Arc<str>> {
        self.by_name.keys()
    }

    /// The topics.
    pub fn values(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_name.values()
    }

    /// How many topics there are.
    pub fn len(&self) -> usize {
        self.by_name.size()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// Adds a topic, or replaces the one with that name.
    pub fn insert(&mut self, name: Arc<str>, topic: Arc<Topic>) {
        // From this length on, the log takes longer to read than the map.
        if self.log.len() > self.len() + 1 {
            self.log = new_log();
        }
        self.log.push_back_mut(Some(name.clone()));
        self.by_name.insert_mut(name, topic);
    }

    /// The topics that were added, removed or changed since `old`.
    pub(super) fn changed_since(&self, old: &Self) -> BTreeSet<Arc<str>> {
        // Equal `Arc`s are compared by address alone, since `Topic` is `Eq`.
        let differs = |name: &&Arc<str>| self.get(name) != old.get(name);
        match self.inserted_since(old) {
            Some(names) => names.filter(differs).cloned().collect(),
            None => {
                let added = self.keys().filter(|name| !old.contains_key(name));
                old.keys().filter(differs).chain(added).cloned().collect()
            }
        }
    }

    /// `None` unless this began as a copy of `old`, and the log reaches back that far.
    fn inserted_since(&self, old: &Self) -> Option<impl Iterator<Item = &Arc<str>>> {
        let shared = old.log.len();
        let is_copy = std::ptr::eq(self.log.get(shared - 1)?, old.log.last()?);
        is_copy.then(|| (shared..self.log.len()).flat_map(|at| &self.log[at]))
    }
}

fn new_log() -> VectorSync<Option<Arc<str>>> {
    VectorSync::new_sync().push_back(None)
}

impl Default for Topics {
    fn default() -> Self {
        std::iter::empty().collect()
    }
}

impl FromIterator<(Arc<str>, Arc<Topic>)> for Topics {
    fn from_iter<I: IntoIterator<Item = (Arc<str>, Arc<Topic>)>>(topics: I) -> Self {
        Self {
            by_name: topics.into_iter().collect(),
            log: new_log(),
        }
    }
}

impl Extend<(Arc<str>, Arc<Topic>)> for Topics {
    fn extend<I: IntoIterator<Item = (Arc<str>, Arc<Topic>)>>(&mut self, topics: I) {
        for (name, topic) in topics {
            self.insert(name, topic);
        }
    }
}

/// As with a map, the topic must be there.
impl Index<&str> for Topics {
    type Output = Arc<Topic>;

    fn index(&self, name: &str) -> &Arc<Topic> {
        &self.by_name[name]
    }
}

impl fmt::Debug for Topics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.values()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    fn topic(name: u16, internal: bool) -> (Arc<str>, Arc<Topic>) {
        let topic = Topic {
            internal,
            ..Topic::missing(name.to_string().into())
        };
        (topic.name.clone(), Arc::new(topic))
    }

    #[test]
    fn a_new_topic_is_found_without_a_look_at_the_others() {
        let mut topics = Topics::default();
        for name in 0..1000 {
            let old = topics.clone();
            topics.extend([topic(name, false)]);
            assert_eq!(topics.inserted_since(&old).unwrap().count(), 1);
        }
    }

    #[test]
    fn the_log_does_not_outgrow_the_map() {
        let mut topics = Topics::default();
        topics.extend((0..1000).map(|n| topic(n % 10, false)));
        assert!(topics.log.len() <= 12);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_two_copies_name_exactly_the_topics_that_differ(
            steps in prop::collection::vec((any::<Index>(), 0..4_u16, any::<bool>()), 0..24),
        ) {
            let mut copies = vec![(Topics::default(), BTreeMap::new())];
            copies.push(Default::default());
            for (parent, name, internal) in steps {
                let (mut topics, mut model) = parent.get(&copies).clone();
                topics.extend([topic(name, internal)]);
                model.insert(name, internal);
                copies.push((topics, model));
            }
            for (new, now) in &copies {
                for (old, before) in &copies {
                    let differing = (0..4).filter(|name| now.get(name) != before.get(name));
                    let expected: BTreeSet<_> = differing.map(|name| topic(name, false).0).collect();
                    prop_assert_eq!(new.changed_since(old), expected);
                }
            }
        }
    }
}
