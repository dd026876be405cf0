//! A table at one moment.

use std::fmt;
use std::sync::Arc;

use super::contents::Entries;

/// The keys and values of a [`Table`](crate::Table) at one moment. Cheap to clone.
///
/// ```no_run
/// # use steady_kafka_client::Result;
/// # use steady_kafka_consumer_group::Table;
/// # fn example(prices: &Table) -> Result<()> {
/// let snapshot = prices.snapshot()?;
/// for (product, price) in snapshot.iter() {
///     println!("{product:?} costs {price:?}");
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct TableSnapshot {
    entries: Arc<Entries>,
}

impl TableSnapshot {
    pub(super) fn new(entries: Arc<Entries>) -> Self {
        Self { entries }
    }

    /// The value of `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<&[u8]> {
        Some(&self.entries.get(key.as_ref())?.value)
    }

    /// How many keys have a value.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether no key has a value.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The keys and their values, in the order of the keys' bytes.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], &[u8])> + DoubleEndedIterator {
        (self.entries.iter()).map(|(key, entry)| (&**key, &*entry.value))
    }
}

/// Shows none of the content.
impl fmt::Debug for TableSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TableSnapshot({} keys)", self.len())
    }
}
