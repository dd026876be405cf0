//! An ordered map for keys that come in runs, as the partitions of a topic do.
//!
//! A `BTreeMap` stores every key, and keys that arrive in order leave its nodes half empty. Here 64
//! neighbouring keys share a page, in which a key takes one bit and the values have no gaps.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use steady_kafka_client::TopicPartition;
use steady_kafka_client::internal::SharedName;

pub(crate) const PAGE_LEN: u32 = u64::BITS;

pub(crate) trait PagedKey {
    type Page: Ord;

    /// The key's page, and its place there, which is below [`PAGE_LEN`].
    fn locate(&self) -> (Self::Page, u32);
}

impl PagedKey for TopicPartition {
    /// The first partition of the page.
    type Page = Self;

    fn locate(&self) -> (Self, u32) {
        let place = self.partition().rem_euclid(PAGE_LEN as i32);
        let first = Self::shared(self.name().clone(), self.partition() - place);
        (first, place as u32)
    }
}

#[derive(Debug)]
struct Page<V> {
    /// A bit for each place that has a value. At least one is set.
    taken: u64,
    values: Vec<V>,
}

impl<V> Page<V> {
    /// Where in `values` a place is, or else where it would be.
    fn search(&self, place: u32) -> Result<usize, usize> {
        let bit = 1 << place;
        let index = (self.taken & (bit - 1)).count_ones() as usize;
        (self.taken & bit != 0).then_some(index).ok_or(index)
    }

    fn insert(&mut self, index: usize, place: u32, value: V) {
        self.taken |= 1 << place;
        self.values.reserve_exact(1);
        self.values.insert(index, value);
    }

    fn places(&self) -> impl Iterator<Item = u32> + Clone + use<V> {
        let rest =
            std::iter::successors(Some(self.taken), |bits| Some(bits & bits.checked_sub(1)?));
        rest.map(u64::trailing_zeros).take(self.values.len())
    }
}

impl<V> Default for Page<V> {
    fn default() -> Self {
        let values = Vec::new();
        Self { taken: 0, values }
    }
}

#[derive(Debug)]
pub(crate) struct PagedMap<K: PagedKey, V> {
    pages: BTreeMap<K::Page, Page<V>>,
    len: usize,
}

impl<K: PagedKey, V> Default for PagedMap<K, V> {
    fn default() -> Self {
        let pages = BTreeMap::new();
        Self { pages, len: 0 }
    }
}

impl<K: PagedKey, V> PagedMap<K, V> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        let (page, place) = key.locate();
        let page = self.pages.get(&page)?;
        page.values.get(page.search(place).ok()?)
    }

    pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let (page, place) = key.locate();
        let page = self.pages.get_mut(&page)?;
        let index = page.search(place).ok()?;
        page.values.get_mut(index)
    }

    pub(crate) fn get_or_insert_with(&mut self, key: &K, make: impl FnOnce() -> V) -> &mut V {
        let (page, place) = key.locate();
        let page = self.pages.entry(page).or_default();
        let index = page.search(place).unwrap_or_else(|index| {
            page.insert(index, place, make());
            self.len += 1;
            index
        });
        &mut page.values[index]
    }

    /// Returns the value that it has replaced.
    pub(crate) fn insert(&mut self, key: &K, value: V) -> Option<V> {
        let (page, place) = key.locate();
        let page = self.pages.entry(page).or_default();
        match page.search(place) {
            Ok(index) => return Some(std::mem::replace(&mut page.values[index], value)),
            Err(index) => page.insert(index, place, value),
        }
        self.len += 1;
        None
    }

    pub(crate) fn remove(&mut self, key: &K) -> Option<V> {
        let (page_key, place) = key.locate();
        let page = self.pages.get_mut(&page_key)?;
        let value = page.values.remove(page.search(place).ok()?);
        page.taken &= !(1 << place);
        self.len -= 1;
        if page.taken == 0 {
            self.pages.remove(&page_key);
        } else if page.values.len() < page.values.capacity() / 2 {
            page.values.shrink_to_fit();
        }
        Some(value)
    }

    /// In order of their keys.
    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.pages.values().flat_map(|page| &page.values)
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.pages.values_mut().flat_map(|page| &mut page.values)
    }
}

impl<V> PagedMap<TopicPartition, V> {
    /// In order of topic and partition.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (TopicPartition, &V)> + Clone {
        self.pages.iter().flat_map(|(first, page)| {
            let names = page.places().map(|place| name_at(first, place));
            names.zip(&page.values)
        })
    }

    /// In order of topic and partition. Each page is freed as soon as it has been passed.
    pub(crate) fn into_entries(self) -> impl Iterator<Item = (TopicPartition, V)> {
        self.pages.into_iter().flat_map(|(first, page)| {
            let names = page.places().map(move |place| name_at(&first, place));
            names.zip(page.values)
        })
    }

    /// In order of partition.
    pub(crate) fn of_topic(&self, topic: Arc<str>) -> impl Iterator<Item = &V> {
        (self.pages.range(whole(topic))).flat_map(|(_, page)| &page.values)
    }

    pub(crate) fn of_topic_mut(&mut self, topic: Arc<str>) -> impl Iterator<Item = &mut V> {
        (self.pages.range_mut(whole(topic))).flat_map(|(_, page)| &mut page.values)
    }

    pub(crate) fn remove_topic(&mut self, topic: Arc<str>) {
        for (_, page) in self.pages.extract_if(whole(topic), |_, _| true) {
            self.len -= page.values.len();
        }
    }
}

fn name_at(first: &TopicPartition, place: u32) -> TopicPartition {
    TopicPartition::shared(first.name().clone(), first.partition() + place as i32)
}

fn whole(topic: Arc<str>) -> RangeInclusive<TopicPartition> {
    TopicPartition::shared(topic.clone(), i32::MIN)..=TopicPartition::shared(topic, i32::MAX)
}

impl<K: PagedKey, V> FromIterator<(K, V)> for PagedMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::default();
        for (key, value) in entries {
            map.insert(&key, value);
        }
        map
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn key() -> impl Strategy<Value = TopicPartition> {
        let index = prop_oneof![-2..3, 62..66, Just(i32::MIN), Just(i32::MAX)];
        (prop_oneof![Just("a"), Just("b")], index).prop_map(|(t, p)| TopicPartition::new(t, p))
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_behaves_as_a_btree_map_and_keeps_no_empty_page(
            steps in prop::collection::vec((key(), 0..3), 0..60),
        ) {
            let (mut map, mut model) = (PagedMap::default(), BTreeMap::new());
            for (value, (key, step)) in steps.into_iter().enumerate() {
                match step {
                    0 => prop_assert_eq!(map.insert(&key, value), model.insert(key.clone(), value)),
                    1 => prop_assert_eq!(map.remove(&key), model.remove(&key)),
                    _ => prop_assert_eq!(
                        map.get_or_insert_with(&key, || value),
                        model.entry(key.clone()).or_insert(value)
                    ),
                }
                prop_assert_eq!((map.get(&key), map.len()), (model.get(&key), model.len()));
                prop_assert_eq!(map.get_mut(&key), model.get_mut(&key));
            }
            let all = model.iter().map(|(key, value)| (key.clone(), value));
            prop_assert!(map.iter().eq(all) && map.values().eq(model.values()));
            model.retain(|key, _| key.topic() == "b");
            prop_assert!(map.of_topic("b".into()).eq(model.values()));
            prop_assert!(map.of_topic_mut("b".into()).eq(model.values_mut()));
            map.remove_topic("a".into());
            prop_assert!(map.len() == model.len() && map.values().eq(model.values()));
            prop_assert!(map.pages.values().all(|page| !page.values.is_empty()));
            prop_assert!(map.into_entries().eq(model));
        }
    }
}
