//! Compiled schemas, by the field that they are for.
//!
//! The first few stay for good in slots that are only ever read. Finding one takes no lock and
//! writes no memory, so threads that share a codec do not slow each other down.

use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use futures::future::{BoxFuture, Either, ready};
use quick_cache::Equivalent;
use steady_kafka_client::Result;
use steady_kafka_client::codec::{Field, Part};

use crate::cache::Cache;

const PINNED: usize = 16;

/// `T` is the topic, owned or borrowed.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key<I, T = String> {
    id: I,
    part: Part,
    topic: T,
}

impl<'a, I> Key<I, &'a str> {
    #[inline]
    pub fn new(field: Field<'a>, id: I) -> Self {
        let (part, topic) = (field.part(), field.topic());
        Self { id, part, topic }
    }

    pub fn into_owned(self) -> Key<I> {
        let (id, part, topic) = (self.id, self.part, self.topic.into());
        Key { id, part, topic }
    }
}

impl<I> Key<I> {
    pub fn field(&self) -> Field<'_> {
        match self.part {
            Part::Key => Field::key(&self.topic),
            Part::Value => Field::value(&self.topic),
        }
    }
}

impl<I: Eq> Equivalent<Key<I>> for Key<I, &str> {
    #[inline]
    fn equivalent(&self, key: &Key<I>) -> bool {
        self.id == key.id && self.part == key.part && self.topic == key.topic
    }
}

pub(super) struct FieldCache<I, V> {
    pinned: [OnceLock<(Key<I>, Arc<V>)>; PINNED],
    cache: Cache<Key<I>, Arc<V>>,
}

impl<I, V> FieldCache<I, V>
where
    I: Copy + Ord + Hash + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    pub fn new(capacity: usize) -> Self {
        Self {
            pinned: std::array::from_fn(|_| OnceLock::new()),
            cache: Cache::new(capacity),
        }
    }

    #[inline]
    pub fn pinned(&self, key: &Key<I, &str>) -> Option<&Arc<V>> {
        let mut filled = self.pinned.iter().map_while(OnceLock::get);
        filled.find_map(|(found, value)| key.equivalent(found).then_some(value))
    }

    /// The value, or else what `miss` gives. Only a miss allocates, and the future stays small.
    pub fn get_or<'a>(
        &self,
        key: &Key<I, &str>,
        miss: impl FnOnce() -> BoxFuture<'a, Result<Arc<V>>>,
    ) -> impl Future<Output = Result<Arc<V>>> + Send + 'a {
        match self.pinned(key).cloned().or_else(|| self.cache.get(key)) {
            Some(value) => Either::Left(ready(Ok(value))),
            None => Either::Right(miss()),
        }
    }

    /// As [`Cache::get_or_load`].
    pub async fn load(
        &self,
        key: Key<I>,
        load: BoxFuture<'static, Result<Option<Arc<V>>>>,
    ) -> Result<Option<Arc<V>>> {
        let found = self.cache.get_or_load(key.clone(), load).await?;
        if let Some(value) = &found {
            for slot in &self.pinned {
                if slot.get_or_init(|| (key.clone(), value.clone())).0 == key {
                    break;
                }
            }
        }
        Ok(found)
    }
}
