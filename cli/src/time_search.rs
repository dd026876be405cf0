//! Finds the first record that is stamped at or after a time.
//!
//! A broker's search also finds transaction markers and aborted records. In a copied topic, whose
//! markers are far newer than its records, it finds the first marker. Its answer is never too late,
//! so the search reads on from there.

use std::time::Duration;

use steady_kafka::{
    Client, Control, Error, ErrorKind, Isolation, OnGap, Position, Reader, ReaderBuilder,
    TopicPartition,
};
use tokio::time::Instant;

use crate::exit::Result;
use crate::position::{Offsets, Place};
use crate::stderr;

/// After this long, the user is told why the command is reading records.
const LONG_SEARCH: Duration = Duration::from_secs(5);
const HEALTH_INTERVAL: Duration = Duration::from_millis(250);

/// Moves each of the brokers' answers on to the first record that is stamped `millis` or later, or
/// to the end if there is none.
pub async fn move_to_records(client: &Client, offsets: &mut Offsets, millis: i64) -> Result {
    let partitions = Vec::from_iter(offsets.keys().cloned());
    let mut ends = Place::End.estimate(client, &partitions).await?;
    ends.retain(|at, end| offsets[at] < *end);
    let mut search = Search {
        millis,
        offsets,
        ends,
        long_from: Some(Instant::now() + LONG_SEARCH),
    };
    let reader = Reader::builder(client).on_gap(OnGap::SkipToEarliest);
    // The second reader looks behind an open transaction.
    for builder in [reader.clone(), reader.isolation(Isolation::ReadUncommitted)] {
        match search.read(builder).await {
            Err(error) if error.kind() == ErrorKind::Denied => {
                tracing::warn!(
                    "the offset of a time is the broker's answer, which is too early if it has \
                     matched a transaction marker. The records cannot be read to check it: {error}"
                );
                return Ok(());
            }
            result => result?,
        }
    }
    search.offsets.append(&mut search.ends);
    Ok(())
}

struct Search<'a> {
    millis: i64,
    /// Every record before these offsets is older than `millis`.
    offsets: &'a mut Offsets,
    /// The high watermark of each partition whose record has not been found.
    ends: Offsets,
    long_from: Option<Instant>,
}

impl Search<'_> {
    async fn read(&mut self, mut builder: ReaderBuilder) -> steady_kafka::Result<()> {
        if self.ends.is_empty() {
            return Ok(());
        }
        let stops = self.readable_ends(builder.clone()).await?;
        for at in self.ends.keys() {
            builder = builder.partition_from(at.topic(), at.partition(), self.offsets[at]);
        }
        let mut reader = builder.stop_before(stops).open().await?;
        let control = reader.control();
        tokio::select! {
            biased;
            scanned = self.scan(&mut reader) => scanned,
            error = denial(&control) => Err(error),
        }
    }

    /// How far a reader gets without waiting for an open transaction.
    async fn readable_ends(&self, mut builder: ReaderBuilder) -> steady_kafka::Result<Offsets> {
        for at in self.ends.keys() {
            builder = builder.partition_from(at.topic(), at.partition(), Position::End);
        }
        let (reader, mut ends) = (builder.open().await?, self.ends.clone());
        for it in reader.control().health().partitions() {
            if let Some((end, visible)) = ends.get_mut(it.partition()).zip(it.acknowledged()) {
                *end = visible.min(*end);
            }
        }
        Ok(ends)
    }

    async fn scan(&mut self, reader: &mut Reader) -> steady_kafka::Result<()> {
        while !self.ends.is_empty()
            && let Some(batch) = reader.next_batch().await?
        {
            let at = TopicPartition::new(batch.topic(), batch.partition());
            let mut next = self.offsets[&at];
            for record in batch.iter() {
                if record.timestamp_millis() >= Some(self.millis) {
                    next = record.offset();
                    self.ends.remove(&at);
                    reader.partitions().remove(&at)?;
                    break;
                }
                next = record.offset() + 1;
            }
            if (self.long_from.take_if(|from| *from < Instant::now())).is_some() {
                stderr::note(format!(
                    "reading {at} to find the time, since the broker's search has matched a \
                     transaction marker or an aborted record"
                ));
            }
            self.offsets.insert(at, next);
        }
        Ok(())
    }
}

/// Waits until a reader is denied. The reader itself would keep trying until its stall timeout.
async fn denial(control: &Control) -> Error {
    loop {
        tokio::time::sleep(HEALTH_INTERVAL).await;
        let health = control.health();
        let mut causes = health.problems().iter().map(|it| it.cause());
        if let Some(cause) = causes.find(|it| it.kind() == ErrorKind::Denied) {
            return cause.clone();
        }
    }
}
