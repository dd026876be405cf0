//! A result for each item of a call.

use std::borrow::Borrow;
use std::collections::{BTreeMap, btree_map};

use crate::error::{Error, Result};

/// What became of each item of a call, in the order of the keys. One may fail while others succeed.
///
/// ```no_run
/// # async fn example(admin: steady_kafka_client::admin::Admin) {
/// for (topic, result) in admin.describe_topics(["orders", "invoices"]).await {
///     match result {
///         Ok(info) => println!("{topic} has {} partitions", info.partitions().len()),
///         Err(error) => eprintln!("{error}"),
///     }
/// }
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use = "any item may have failed"]
pub struct Results<K, V = ()>(pub(super) BTreeMap<K, Result<V>>);

impl<K: Ord, V> Results<K, V> {
    /// Every value, or the first error.
    ///
    /// # Errors
    ///
    /// If any item failed. The others may have taken effect all the same.
    pub fn all(self) -> Result<BTreeMap<K, V>> {
        self.into_iter()
            .map(|(key, result)| Ok((key, result?)))
            .collect()
    }

    /// The result for one item, if it was asked for.
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&Result<V>>
    where
        K: Borrow<Q>,
    {
        self.0.get(key)
    }

    /// Each item and its result.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &Result<V>)> {
        self.0.iter()
    }

    /// The same error for every key.
    pub(super) fn failed(keys: impl IntoIterator<Item = K>, error: &Error) -> Self {
        let failed = keys.into_iter().map(|key| (key, Err(error.clone())));
        Self(failed.collect())
    }

    /// The result of a call that had one item.
    pub(crate) fn only(mut self) -> Result<V> {
        let first = self.0.pop_first();
        first.map_or_else(|| Err(crate::offsets::left_out()), |(_, result)| result)
    }
}

impl<K, V> IntoIterator for Results<K, V> {
    type Item = (K, Result<V>);
    type IntoIter = btree_map::IntoIter<K, Result<V>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
