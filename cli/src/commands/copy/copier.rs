//! The loop of a copy: a pipe within one cluster, or a mirror between two.

use std::time::Duration;

use steady_kafka::{Control, Ended, Message, Mirror, Pipe, Record, Result, RetentionCheck};

use crate::largest::{self, Largest};
use crate::partitions::Placement;

pub enum Copier {
    Pipe(Box<(Pipe, RetentionCheck)>),
    Mirror(Box<Mirror>),
}

/// Where copies go.
pub struct Route<'a> {
    pub topic: &'a str,
    /// `None` places them by key.
    pub placement: Option<Placement>,
    /// The partition and offset of the open transaction's largest record.
    pub largest: Largest<(i32, i64)>,
}

impl<'a> Route<'a> {
    async fn copy_of<'m>(&mut self, message: &'m Message) -> Result<Record<'m>>
    where
        'a: 'm,
    {
        let size = largest::size(message.key(), message.value(), message.headers());
        (self.largest).note(size, (message.partition(), message.offset()));
        let record = message.to_record(self.topic);
        let record = record.original_timestamp_millis(message.timestamp_millis());
        let Some(placement) = &mut self.placement else {
            return Ok(record);
        };
        let origin = placement.origin_of(message).await?;
        placement.place(record, message.key(), origin).await
    }
}

impl Copier {
    pub fn control(&self) -> Control {
        match self {
            Self::Pipe(pipe) => pipe.0.control(),
            Self::Mirror(mirror) => mirror.control(),
        }
    }

    /// Runs one transaction, and gives the number of records that it committed. `None` is the end.
    pub async fn step(&mut self, route: &mut Route<'_>) -> Result<Option<u64>> {
        let mut count = 0;
        route.largest = Largest::new();
        let ended = match self {
            Self::Pipe(both) => {
                let (pipe, retention) = &mut **both;
                let Some(mut transaction) = pipe.begin().await? else {
                    return Ok(None);
                };
                while let Some(message) = transaction.next().await? {
                    retention.check(&message)?;
                    transaction.enqueue(route.copy_of(&message).await?).await?;
                    count += 1;
                }
                transaction.commit().await?
            }
            Self::Mirror(mirror) => {
                let Some(mut transaction) = mirror.begin().await? else {
                    return Ok(None);
                };
                while let Some(message) = transaction.next_message() {
                    transaction.enqueue(route.copy_of(&message).await?).await?;
                    count += 1;
                }
                transaction.commit().await?
            }
        };
        Ok(Some(if ended == Ended::Committed { count } else { 0 }))
    }

    pub async fn close(self, deadline: Duration) -> Result<()> {
        match self {
            Self::Pipe(pipe) => pipe.0.close(deadline).await,
            Self::Mirror(mirror) => mirror.close(deadline).await,
        }
    }
}
