//! The records that an open transaction has hidden from a job that stops at the end.
//!
//! The library stops at the last stable offset, and reports the offsets behind it with the log event
//! `open_transaction`. Those may hold records that other producers committed before the job began,
//! so the job is not done. It waits for the transactions to end, and then runs once more. What newer
//! transactions hide from that second run was written after the job began.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use steady_kafka::{Client, Isolation, OnGap, Position, Reader, ReaderEvent, TopicPartition};
use tracing::Event;
use tracing::field::{Field, Visit};

use crate::exit::{Failure, Result};
use crate::{duration, stderr};

static REPORTED: Mutex<Hidden> = Mutex::new(Hidden(BTreeMap::new()));

/// The offsets from the last stable offset to the high watermark, wherever the two differ.
#[derive(Default)]
pub struct Hidden(pub BTreeMap<TopicPartition, Range<i64>>);

impl Hidden {
    /// Notes what `event` reports, and returns whether it is the event `open_transaction`.
    pub fn note(event: &Event<'_>) -> bool {
        let mut report = Report::default();
        event.record(&mut report);
        if report.is_open_transaction {
            let at = TopicPartition::new(report.topic, report.partition);
            let mut reported = REPORTED.lock().unwrap_or_else(PoisonError::into_inner);
            reported.0.entry(at).or_insert(report.offsets);
        }
        report.is_open_transaction
    }

    /// What has been reported since the last call.
    pub fn take() -> Self {
        std::mem::take(&mut REPORTED.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Fails if anything is hidden.
    pub fn refuse(&self) -> Result {
        match self.is_empty() {
            true => Ok(()),
            false => Err(Failure::failed(format!(
                "{self}, which were not read. Run the command again once the transaction has \
                 ended. `steady transactions list` shows it"
            ))),
        }
    }

    /// Waits until the transactions that are open in these partitions have ended.
    async fn revealed(&self, client: &Client) -> Result {
        let mut builder = Reader::builder(client)
            .isolation(Isolation::ReadCommitted)
            .on_gap(OnGap::SkipToEarliest);
        for at in self.0.keys() {
            builder = builder.partition_from(at.topic(), at.partition(), Position::End);
        }
        // A reader starts at the last stable offset, and has caught up at the high watermark.
        let mut reader = builder.open().await?;
        while !matches!(
            reader.next_event().await?,
            Some(ReaderEvent::CaughtUp) | None
        ) {}
        Ok(())
    }
}

impl fmt::Display for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((at, Range { start, end })) = self.0.first_key_value() {
            let last = end - 1;
            write!(
                f,
                "an open transaction hides offsets {start} to {last} of {at}"
            )?;
        }
        match self.0.len() {
            0 | 1 => Ok(()),
            count => write!(f, ", and offsets of {count} partitions in all"),
        }
    }
}

#[derive(clap::Args, Clone, Copy)]
pub struct TransactionWait {
    /// How long to wait at the end for open transactions that hide records, before exiting with 1
    // By default a broker aborts a transaction after 60 s, and looks for those every 10 s.
    #[arg(long, value_name = "DURATION", default_value = "90s", value_parser = duration::parse)]
    transaction_wait: Duration,
}

impl TransactionWait {
    /// Waits until what is `hidden` can be read.
    pub async fn for_end_of(self, hidden: &Hidden, client: &Client) -> Result {
        if self.transaction_wait.is_zero() {
            return hidden.refuse();
        }
        let time = humantime::format_duration(self.transaction_wait);
        stderr::note(format!("{hidden}. Waiting up to {time} for it to end"));
        let waited = tokio::time::timeout(self.transaction_wait, hidden.revealed(client)).await;
        let advice = "To wait longer, raise --transaction-wait";
        waited.unwrap_or_else(|_| hidden.refuse().map_err(|it| it.adding(advice)))
    }
}

/// The fields of a log event.
#[derive(Default)]
struct Report {
    is_open_transaction: bool,
    topic: String,
    partition: i32,
    offsets: Range<i64>,
}

impl Visit for Report {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "event" => self.is_open_transaction = value == "open_transaction",
            "topic" => self.topic = value.into(),
            _ => {}
        }
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        match field.name() {
            "partition" => self.partition = value as i32,
            "end" => self.offsets.start = value,
            "high_watermark" => self.offsets.end = value,
            _ => {}
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}
