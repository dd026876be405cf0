//! What a reader reports besides records.

use steady_kafka_client::TopicPartition;

use crate::buffer::{CaughtUp, FetchBuffer};
use crate::message::Messages;

/// What [`Reader::next_event`](crate::Reader::next_event) returns.
///
/// ```no_run
/// # use steady_kafka_client::Result;
/// # use steady_kafka_consumer_group::{Reader, ReaderEvent};
/// # async fn example(mut reader: Reader) -> Result<()> {
/// while let Some(event) = reader.next_event().await? {
///     match event {
///         ReaderEvent::Batch(batch) => println!("{} records", batch.len()),
///         ReaderEvent::CaughtUp => break,
///         _ => {}
///     }
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ReaderEvent {
    /// The next records of one partition.
    Batch(Messages),
    /// Every record has been returned that this partition held when the reader began it or last
    /// moved it. Some later ones may have been too. It comes once for each such beginning.
    ///
    /// A reader of committed records first waits for the transactions that were open then, since
    /// they hide the records behind them.
    PartitionCaughtUp(TopicPartition),
    /// Every partition has caught up. It comes again if one is added or moved, once that one has.
    CaughtUp,
}

impl ReaderEvent {
    pub(super) fn next_caught_up(buffer: &mut FetchBuffer) -> Option<Self> {
        Some(match buffer.catch_up.as_mut()?.pop()? {
            CaughtUp::Partition(id) => {
                Self::PartitionCaughtUp(buffer.partitions().get(id)?.name().clone())
            }
            CaughtUp::All => Self::CaughtUp,
        })
    }
}
