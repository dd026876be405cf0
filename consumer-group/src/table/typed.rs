//! A table seen through codecs.
//!
//! The table holds bytes, and a value is decoded each time that it is asked for. So the memory limit
//! stays exact, a bad record spoils only its own key, and a registry that is down stops no loading.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use steady_kafka_client::codec::{Codec, Field, Headers, Output};
use steady_kafka_client::internal::{Annotate, CodecOutages};
use steady_kafka_client::{Error, ErrorKind, Result};
use tokio::time::Instant;

use super::{Change, Changes, Table};
use crate::health::Health;

/// A [`Table`] with typed keys and values. Cheap to clone.
///
/// Its methods wait only for a codec, as for a schema that is not cached yet. They retry one that
/// is unavailable for up to the table's [stall timeout](crate::TableBuilder::stall_timeout).
///
/// ```no_run
/// # use steady_kafka_client::{Client, Result, codec};
/// # use steady_kafka_consumer_group::Table;
/// # async fn example(kafka: Client) -> Result<()> {
/// let prices = Table::builder(&kafka, "prices").open().await?.typed(codec::Utf8, codec::I64);
/// prices.table().ready().await?;
/// let cents: Option<i64> = prices.get("apple").await?;
/// # Ok(())
/// # }
/// ```
pub struct TypedTable<K, V>(Arc<Inner<K, V>>);

type Entries<'a, K, V> = BoxStream<'a, Result<(K, V)>>;

struct Inner<K, V> {
    table: Table,
    key: K,
    value: V,
    outages: CodecOutages,
    stall_timeout: Duration,
}

impl Table {
    /// Gives it codecs. Of a record's headers they see only `__key_schema_id` and `__value_schema_id`.
    pub fn typed<K: Codec, V: Codec>(self, key: K, value: V) -> TypedTable<K, V> {
        let state = self.shared.read();
        let seed = state.reader.cluster.environment().seed();
        let stall_timeout = state.limits.stall_timeout;
        drop(state);
        TypedTable(Arc::new(Inner {
            table: self,
            key,
            value,
            outages: CodecOutages::new("table", seed),
            stall_timeout,
        }))
    }
}

impl<K: Codec, V: Codec> TypedTable<K, V> {
    /// The table of bytes, for [`ready`](Table::ready), [`catch_up`](Table::catch_up) and the rest.
    pub fn table(&self) -> &Table {
        &self.0.table
    }

    /// The value of `key`, or `None` if it has none or has been deleted.
    ///
    /// Keys are compared by their bytes, as compaction does. So the key codec must write them as
    /// the topic's producer does, with the same schema.
    ///
    /// # Errors
    ///
    /// Those of [`Table::get`]. [`ErrorKind::Invalid`] if the key does not encode or its value does
    /// not decode, and [`ErrorKind::Unavailable`] if a codec stays unavailable.
    ///
    /// # Cancellation
    ///
    /// It changes nothing.
    pub async fn get(&self, key: &K::Borrowed) -> Result<Option<V::Owned>> {
        let Inner { table, .. } = &*self.0;
        self.retry(|| async {
            let mut output = Output::new();
            let encoded = (self.0.key).encode(key, Field::key(table.topic()), &mut output);
            (encoded.await).map_err(|error| self.failed("a key was not encoded", error))?;
            // The table's own error is not one to wait out here.
            let state = || table.shared.read();
            let entry = (state().contents(Instant::now()))
                .map(|it| it.entries().get(output.bytes()).cloned());
            match entry {
                Ok(Some(entry)) => Ok(Ok(Some(self.value(&entry.value, &entry.headers).await?))),
                other => Ok(other.map(|_| None)),
            }
        })
        .await?
    }

    /// All keys and values as they are now, in the order of the keys' bytes. An entry that fails
    /// is an error in its place, as for [`get`](Self::get), and the others still follow.
    ///
    /// # Errors
    ///
    /// Those of [`Table::snapshot`].
    pub fn snapshot(&self) -> Result<Entries<'_, K::Owned, V::Owned>> {
        let entries = (self
            .table()
            .shared
            .read()
            .contents(Instant::now())?
            .entries())
        .clone();
        let entries = Vec::from_iter(entries.iter().map(|(key, it)| (key.clone(), it.clone())));
        let decoded = stream::iter(entries).then(move |(key, entry)| async move {
            self.retry(|| async {
                let key = self.key(&key, &entry.headers).await?;
                Ok((key, self.value(&entry.value, &entry.headers).await?))
            })
            .await
        });
        Ok(decoded.boxed())
    }

    /// As [`Table::changes`].
    pub fn changes(&self) -> TypedChanges<K, V> {
        TypedChanges {
            table: self.clone(),
            changes: self.table().changes(),
            taken: None,
        }
    }

    /// As [`Table::health`], and whether a caller is waiting for a codec.
    pub fn health(&self) -> Health {
        let mut health = self.table().health();
        (health.problems).extend(self.0.outages.problems(Instant::now()));
        health
    }

    fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> impl Future<Output = Result<T>> {
        (self.0.outages).retry(self.table().topic(), self.0.stall_timeout, attempt)
    }

    async fn key(&self, bytes: &[u8], headers: &dyn Headers) -> Result<K::Owned> {
        let decoded = (self.0.key).decode(bytes, Field::key(self.table().topic()), headers);
        (decoded.await).map_err(|error| self.failed("a key was not decoded", error))
    }

    async fn value(&self, bytes: &[u8], headers: &dyn Headers) -> Result<V::Owned> {
        let decoded = (self.0.value).decode(bytes, Field::value(self.table().topic()), headers);
        (decoded.await).map_err(|error| self.failed("a value was not decoded", error))
    }

    fn failed(&self, what: &str, error: Error) -> Error {
        let topic = self.table().topic();
        error.context(format_args!("in the table of topic {topic:?}, {what}"))
    }
}

impl<K, V> Clone for TypedTable<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V> fmt::Debug for TypedTable<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TypedTable")
            .field(&self.0.table.topic())
            .finish()
    }
}

/// The changes of a [`TypedTable`], in the order in which it applied them.
///
/// ```no_run
/// # use steady_kafka_client::{Result, codec};
/// # use steady_kafka_consumer_group::TypedTable;
/// # async fn example(stock: TypedTable<codec::Utf8, codec::I64>) -> Result<()> {
/// let mut changes = stock.changes();
/// loop {
///     match changes.recv().await? {
///         (item, Some(count)) => println!("{item}: {count}"),
///         (item, None) => println!("{item} was deleted"),
///     }
/// }
/// # }
/// ```
pub struct TypedChanges<K, V> {
    table: TypedTable<K, V>,
    changes: Changes,
    /// A change stays here until it is decoded or has proved invalid.
    taken: Option<Change>,
}

impl<K: Codec, V: Codec> TypedChanges<K, V> {
    /// The next key that has changed, with its new value or `None` if it has been deleted.
    ///
    /// # Errors
    ///
    /// Those of [`Changes::recv`]. [`ErrorKind::Invalid`] in the place of a change that does not
    /// decode. After any other error of a codec, the next call tries the same change again.
    ///
    /// # Cancellation
    ///
    /// Nothing is lost.
    pub async fn recv(&mut self) -> Result<(K::Owned, Option<V::Owned>)> {
        let change = &*match &mut self.taken {
            Some(change) => change,
            taken => taken.insert(self.changes.recv().await?),
        };
        let table = &self.table;
        let decoded = table.retry(|| async {
            let key = table.key(change.key(), &change.headers).await?;
            Ok(match change.value() {
                Some(value) => (key, Some(table.value(value, &change.headers).await?)),
                None => (key, None),
            })
        });
        let decoded = decoded.await;
        if (decoded.as_ref().err()).is_none_or(|error| error.kind() == ErrorKind::Invalid) {
            self.taken = None;
        }
        decoded
    }
}

impl<K, V> fmt::Debug for TypedChanges<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TypedChanges").finish_non_exhaustive()
    }
}
