//! A compacted topic as a map.
//!
//! The `driver` applies a reader's records to the `contents`. Beside it, the `checkpoint` loop
//! proves every few seconds that the contents are complete as of some moment. Whether the table
//! answers depends on that moment alone, so no kind of fault has to be recognised to be safe.

mod builder;
mod changes;
mod checkpoint;
mod contents;
mod driver;
mod progress;
mod schema_headers;
mod shared;
mod snapshot;
mod source;
mod state;
mod typed;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use steady_kafka_client::internal::Task;
use steady_kafka_client::{Client, Result};
use tokio::time::Instant;

pub use self::builder::TableBuilder;
pub use self::changes::{Change, Changes};
use self::shared::SharedTable;
pub use self::snapshot::TableSnapshot;
pub use self::typed::{TypedChanges, TypedTable};
use crate::health::Health;

/// The latest committed value of each key of a topic, in memory, and kept current by a task.
///
/// It answers only while it is known to be complete as of a [recent](TableBuilder::max_staleness)
/// moment. Cheap to clone. The task ends when the last clone and the last [`Changes`] are dropped.
///
/// ```no_run
/// # use steady_kafka_client::{Client, Result};
/// # use steady_kafka_consumer_group::Table;
/// # async fn example(kafka: Client) -> Result<()> {
/// let prices = Table::builder(&kafka, "prices").open().await?;
/// prices.ready().await?;
/// println!("{:?}", prices.get("apple")?);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Table {
    shared: Arc<SharedTable>,
    task: Arc<Task>,
}

impl Table {
    /// Prepares a table of all partitions of `topic`.
    pub fn builder(client: &Client, topic: impl AsRef<str>) -> TableBuilder {
        TableBuilder::new(client, topic.as_ref())
    }

    /// The topic that it reads.
    pub fn topic(&self) -> &str {
        &self.shared.topic
    }

    /// Waits until the table answers. It then holds everything that was committed before it was
    /// opened. That includes waiting for open transactions, which hide the records behind them.
    ///
    /// # Errors
    ///
    /// [`Stalled`](steady_kafka_client::ErrorKind::Stalled) if a problem has held it up for the
    /// [stall timeout](TableBuilder::stall_timeout); calling again waits on. Or the fatal error that
    /// has stopped the table.
    ///
    /// # Cancellation
    ///
    /// The table goes on loading.
    pub async fn ready(&self) -> Result<()> {
        self.shared.wait_until_ready(0).await
    }

    /// Waits until the table holds everything that was committed before this call, such as a record
    /// that you have just sent. It takes a few round trips, which concurrent calls share.
    ///
    /// # Errors
    ///
    /// As for [`ready`](Self::ready).
    ///
    /// # Cancellation
    ///
    /// It changes nothing.
    pub async fn catch_up(&self) -> Result<()> {
        let request = self.shared.write().request_checkpoint();
        self.shared.requested.notify_one();
        self.shared.wait_until_ready(request).await
    }

    /// The value of `key`, or `None` if it has none or has been deleted. Does no I/O.
    ///
    /// # Errors
    ///
    /// [`Stalled`](steady_kafka_client::ErrorKind::Stalled) while the table is loading or is staler
    /// than allowed, which passes. Or the fatal error that has stopped the table.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Bytes>> {
        let key = key.as_ref();
        let value = self.shared.read().contents(Instant::now())?.get(key);
        Ok(value.map(Bytes::from_owner))
    }

    /// How many keys have a value.
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get).
    pub fn len(&self) -> Result<usize> {
        Ok(self.shared.read().contents(Instant::now())?.entries().len())
    }

    /// Whether no key has a value.
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get).
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// All keys and values as they are now. If the table changes while the snapshot is held, it
    /// copies its index once, and lookups wait for that.
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get).
    pub fn snapshot(&self) -> Result<TableSnapshot> {
        let entries = self
            .shared
            .read()
            .contents(Instant::now())?
            .entries()
            .clone();
        Ok(TableSnapshot::new(entries))
    }

    /// A stream of the changes from now on, or from when the table is ready if that is later.
    /// To mirror the table, call this first and then take a [`snapshot`](Self::snapshot).
    pub fn changes(&self) -> Changes {
        self.shared.write().subscribers.add(self.task.clone())
    }

    /// Whether [`get`](Self::get) answers now, for a readiness probe.
    pub fn is_ready(&self) -> bool {
        self.shared.read().is_ready(Instant::now())
    }

    /// How long ago the table was last known to be complete, or `None` while it loads and once it
    /// has failed. It is checked every 5 s, and records normally show much sooner than that.
    pub fn staleness(&self) -> Option<Duration> {
        self.shared.read().staleness(Instant::now())
    }

    /// What it counts against its [memory limit](TableBuilder::memory_max_bytes).
    pub fn memory_bytes(&self) -> usize {
        self.shared.read().memory_bytes()
    }

    /// Its problems, and the state and lag of each partition. Loading is no problem. Does no I/O.
    pub fn health(&self) -> Health {
        self.shared.read().health(Instant::now())
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Table").field(&self.topic()).finish()
    }
}
