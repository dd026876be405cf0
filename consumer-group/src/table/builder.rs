//! Settings for a table, and opening it.

use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{self, Task};
use steady_kafka_client::{Client, Error, ErrorKind, Result};

use super::Table;
use super::driver::{self, Load};
use super::shared::SharedTable;
use super::source::Source;
use super::state::{TableLimits, TableState};
use crate::settings::ConsumerSettings;

/// The time between checkpoints, unless the table must be fresher than that allows.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);

/// Settings for a [`Table`]. Those for fetching are its client's, but it reads only committed records.
///
/// ```no_run
/// # use std::time::Duration;
/// # use steady_kafka_client::{Client, Result};
/// # use steady_kafka_consumer_group::Table;
/// # async fn example(kafka: Client) -> Result<()> {
/// let prices = Table::builder(&kafka, "prices")
///     .max_staleness(Duration::from_secs(600))
///     .memory_max_bytes(1 << 30)
///     .open()
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct TableBuilder {
    client: Client,
    topic: Arc<str>,
    limits: TableLimits,
}

impl TableBuilder {
    pub(super) fn new(client: &Client, topic: &str) -> Self {
        let consumer = &internal::cluster(client).settings().consumer;
        let limits = TableLimits {
            memory_max_bytes: 256 << 20,
            changes_max_bytes: 16 << 20,
            // Longer than a transaction of a crashed producer stays open by default.
            max_staleness: Duration::from_secs(120),
            stall_timeout: ConsumerSettings::from(consumer).stall_timeout,
        };
        Self {
            client: client.clone(),
            topic: topic.into(),
            limits,
        }
    }

    /// The most memory for keys and values, with 256 bytes more for each key. Past it the table
    /// stops, with a fatal [`ErrorKind::Full`]. The default is 256 MiB.
    pub fn memory_max_bytes(mut self, bytes: usize) -> Self {
        self.limits.memory_max_bytes = bytes;
        self
    }

    /// The most memory for the changes that one [`Changes`](crate::Changes) has yet to take, counted
    /// in the same way. One change is kept whatever its size. The default is 16 MiB.
    pub fn changes_max_bytes(mut self, bytes: usize) -> Self {
        self.limits.changes_max_bytes = bytes;
        self
    }

    /// For how long the table answers after it was last known to be complete. The default is 120 s,
    /// and the least is 1 s. With `Duration::MAX` it answers through an outage of any length.
    pub fn max_staleness(mut self, staleness: Duration) -> Self {
        self.limits.max_staleness = staleness;
        self
    }

    /// How long a problem may hold up [`Table::ready`] before that says so. The default is 60 s.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.limits.stall_timeout = timeout;
        self
    }

    /// Starts to load the table. [`Table::ready`] waits for the end of that.
    ///
    /// # Errors
    ///
    /// A bad setting, a topic that stays missing for 10 s, or a denial.
    ///
    /// # Cancellation
    ///
    /// Nothing is left running.
    pub async fn open(self) -> Result<Table> {
        if self.limits.max_staleness < Duration::from_secs(1) {
            let message = "a table's max_staleness must be at least 1 s. To see a record that has \
                           just been stored, call catch_up";
            return Err(Error::new(ErrorKind::Config, message));
        }
        let source = Source::new(self.client, self.topic.clone());
        let load = Load::begin(&source).await?;
        let state = TableState::new(self.topic.clone(), self.limits, load.reader.control());
        let shared = Arc::new(SharedTable::new(self.topic, state));
        let interval = CHECKPOINT_INTERVAL.min(self.limits.max_staleness / 4);
        let (work, heir) = (
            driver::run(shared.clone(), source, load, interval),
            shared.clone(),
        );
        let task = Arc::new(Task::spawn("table", work, move |error| heir.fail(error)));
        Ok(Table { shared, task })
    }
}
