//! The records of a dead-letter topic, from a group's offsets to the ends that it had at the start.

use std::collections::BTreeSet;
use std::time::Duration;

use steady_kafka_client::admin::{Admin, OffsetAt};
use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Client, Error, Isolation, Result, TopicPartition};
use tokio::time::{Instant, timeout_at};

use super::place::Offsets;
use crate::reader::advises_seeking;
use crate::{Message, Position, Reader};

/// What one transaction takes: little enough to be sent well within its timeout on a slow link.
const MAX_RECORDS: usize = 1000;
const MAX_BYTES: usize = 256 << 10;
const MAX_WAIT: Duration = Duration::from_millis(100);

pub(super) struct Input {
    reader: Reader,
    /// The reader learns each end only with its first fetch there, and by then the log may hold
    /// records that this run has sent and that have failed again.
    ends: Offsets,
}

impl Input {
    pub(super) async fn open(
        client: &Client,
        partitions: BTreeSet<TopicPartition>,
        committed: &Offsets,
    ) -> Result<Self> {
        let mut builder = Reader::builder(client)
            .isolation(Isolation::ReadCommitted)
            .stop_at_end();
        for at in &partitions {
            let from = committed
                .get(at)
                .map_or(Position::Beginning, |&next| next.into());
            builder = builder.partition_from(at.topic(), at.partition(), from);
        }
        let ends = partitions.into_iter().map(|at| (at, OffsetAt::End));
        let ends = Admin::new(client).list_offsets(ends).await.all()?;
        Ok(Self {
            reader: builder.open().await?,
            ends,
        })
    }

    /// The records for one transaction, and whether more follow or why none can.
    pub(super) async fn next_messages(&mut self) -> (Vec<Message>, Result<bool>) {
        let (mut messages, mut bytes, mut until) = (Vec::new(), 0, None);
        while messages.len() < MAX_RECORDS && bytes < MAX_BYTES {
            let received = match until {
                None => Ok(self.reader.recv().await),
                Some(until) => timeout_at(until, self.reader.recv()).await,
            };
            match received {
                Ok(Ok(Some(message))) if self.is_wanted(&message) => {
                    until.get_or_insert_with(|| Instant::now() + MAX_WAIT);
                    bytes += size(&message);
                    messages.push(message);
                }
                Ok(Ok(Some(_))) => {}
                Ok(last) => return (messages, last.map(|_| false).map_err(advised)),
                Err(_) => break,
            }
        }
        (messages, Ok(true))
    }

    fn is_wanted(&self, message: &Message) -> bool {
        (self.ends.get(&message.batch.partition)).is_some_and(|&end| message.offset() < end)
    }

    /// In each partition, the offset that follows all that has been returned.
    pub(super) fn positions(&self) -> Offsets {
        let health = self.reader.control().health();
        let positions = health.partitions().iter().filter_map(|it| {
            let end = *self.ends.get(it.partition())?;
            Some((it.partition().clone(), it.acknowledged()?.min(end)))
        });
        positions.collect()
    }
}

/// The caller of a re-drive cannot seek its reader.
fn advised(error: Error) -> Error {
    if !advises_seeking(&error) {
        return error;
    }
    (error.clone().reworded(error.without_advice().into()))
        .advice("To go on, reset the offset that the re-drive's group has for that partition, as `steady groups reset` does")
}

fn size(message: &Message) -> usize {
    let len = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    let headers = message
        .headers()
        .map(|(name, value)| name.len() + len(value));
    len(message.key()) + len(message.value()) + headers.sum::<usize>()
}
