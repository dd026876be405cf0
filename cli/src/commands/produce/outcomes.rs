//! Follows receipts in input order: the report on stdout, failed lines on stderr, the exit code.
//!
//! Every receipt is counted, also when nobody reads the report any more.

use std::io::Write;
use std::ops::RangeInclusive;
use std::time::Duration;

use steady_kafka::{Acks, Error, Outcome, Receipt, Stored};
use tokio::sync::mpsc;

use crate::exit::{Failure, Result};
use crate::signal::Stop;
use crate::stderr::Progress;
use crate::stdout::{Flushed, Stdout};
use crate::terminal;

/// A line that was given to the producer, or refused on the way.
pub struct Sent {
    pub line: u64,
    pub receipt: Result<Receipt, Error>,
}

pub struct Outcomes<'a> {
    stop: &'a Stop,
    progress: Progress,
    report: Option<Stdout>,
    /// Why the report ended early, unless that was a closed pipe.
    report_failure: Result,
    stored: u64,
    not_stored: u64,
    unknown: u64,
    /// Neighbouring lines that failed alike, which get one warning.
    failed: Option<(RangeInclusive<u64>, Error)>,
}

impl<'a> Outcomes<'a> {
    pub fn new(report: bool, terminal_busy: bool, stop: &'a Stop) -> Self {
        Self {
            stop,
            progress: Progress::start("stored", terminal_busy),
            report: report.then(Stdout::new),
            report_failure: Ok(()),
            stored: 0,
            not_stored: 0,
            unknown: 0,
            failed: None,
        }
    }

    /// Ends when `queue` has, and closes it if the report cannot be written.
    pub async fn follow(mut self, mut queue: mpsc::Receiver<Sent>) -> Result {
        loop {
            if queue.is_empty() || self.report.as_ref().is_some_and(Stdout::is_full) {
                self.flush(&mut queue).await;
            }
            let Some(Sent { line, receipt }) = queue.recv().await else {
                break;
            };
            let result = match receipt {
                Ok(receipt) => {
                    if !receipt.is_settled() {
                        self.flush(&mut queue).await;
                    }
                    receipt.await
                }
                Err(error) => Err(error),
            };
            match result {
                Ok(stored) => self.note_stored(stored),
                Err(error) => self.note_failed(line, error),
            }
        }
        let Self {
            stored,
            not_stored,
            unknown,
            ..
        } = self;
        let total = stored + not_stored + unknown;
        let verdict = match (not_stored, unknown) {
            (0, 0) => Ok(()),
            (_, 0) => Err(Failure::failed(format!(
                "records not stored: {not_stored} of {total}"
            ))),
            _ => Err(Failure::unknown(format!(
                "records that may or may not have been stored: {unknown} of {total}; \
                 not stored: {not_stored}"
            ))),
        };
        Failure::gravest(verdict, self.report_failure)
    }

    fn note_stored(&mut self, stored: Stored) {
        self.stored += 1;
        self.progress.set(self.stored);
        if let Some(report) = &mut self.report {
            let (partition, offset) = (stored.partition(), stored.offset().unwrap_or(-1));
            let caveat = if stored.acks() == Acks::All {
                ""
            } else {
                " leader-only"
            };
            // Writing to a vector cannot fail.
            let _ = writeln!(report.buffer, "stored {partition} {offset}{caveat}");
        }
    }

    fn note_failed(&mut self, line: u64, error: Error) {
        let (count, word) = match error.outcome() {
            Outcome::NotStored => (&mut self.not_stored, "not-stored "),
            Outcome::Unknown => (&mut self.unknown, "unknown "),
        };
        *count += 1;
        let reason = error.to_string();
        if let Some(report) = &mut self.report {
            report.buffer.extend(word.bytes());
            terminal::escape(reason.as_bytes(), &mut report.buffer);
            report.buffer.push(b'\n');
        }
        let alike =
            |other: &Error| other.outcome() == error.outcome() && other.to_string() == reason;
        match &mut self.failed {
            Some((lines, first)) if lines.end() + 1 == line && alike(first) => {
                *lines = *lines.start()..=line;
            }
            _ => {
                self.warn();
                self.failed = Some((line..=line, error));
            }
        }
    }

    fn warn(&mut self) {
        let Some((lines, error)) = self.failed.take() else {
            return;
        };
        let fate = match error.outcome() {
            Outcome::NotStored => "not stored",
            Outcome::Unknown => "may or may not be stored",
        };
        match lines.into_inner() {
            (first, last) if first == last => tracing::warn!("line {first} {fate}: {error}"),
            (first, last) => tracing::warn!("lines {first} to {last} {fate}: {error}"),
        }
    }

    async fn flush(&mut self, queue: &mut mpsc::Receiver<Sent>) {
        self.warn();
        let Some(report) = &mut self.report else {
            return;
        };
        // The last receipts settle as the grace ends, and their lines need a moment after it.
        let too_late = async {
            self.stop.expired().await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        };
        let flushed = tokio::select! {
            biased;
            flushed = report.flush() => flushed,
            () = too_late => Err(Failure::failed("nothing read the rest of the report")),
        };
        match flushed {
            Ok(Flushed::All) => return,
            Ok(Flushed::PipeClosed) => {}
            Err(failure) => self.report_failure = Err(failure),
        }
        self.report = None;
        queue.close();
    }
}
