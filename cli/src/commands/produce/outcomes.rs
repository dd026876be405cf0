//! Follows receipts in input order: the report on stdout, failed lines on stderr, the exit code.
//!
//! Every receipt is counted, also when nobody reads the report any more.

use std::ops::RangeInclusive;
use std::time::Duration;

use steady_kafka::{Acks, Error, Outcome, Stored};

use super::queue::{Queue, Sent};
use crate::exit::{Failure, Result};
use crate::json::write_number;
use crate::signal::Stop;
use crate::stderr::Progress;
use crate::stdout::{Flushed, Stdout};
use crate::terminal;

pub struct Outcomes<'a> {
    stop: &'a Stop,
    /// What a record's number counts.
    unit: &'static str,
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
    pub fn new(report: bool, terminal_busy: bool, unit: &'static str, stop: &'a Stop) -> Self {
        Self {
            stop,
            unit,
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
    pub async fn follow(mut self, queue: &Queue) -> Result {
        loop {
            let Some(Sent { line, receipt }) = queue.pop() else {
                self.flush(queue).await;
                match queue.has_more().await {
                    true => continue,
                    false => break,
                }
            };
            let result = match receipt {
                Ok(mut receipt) => match receipt.try_result() {
                    Some(result) => result,
                    None => {
                        self.flush(queue).await;
                        receipt.await
                    }
                },
                Err(error) => Err(error),
            };
            match result {
                Ok(stored) => self.note_stored(stored),
                Err(error) => self.note_failed(line, error),
            }
            if self.report.as_ref().is_some_and(Stdout::is_full) {
                self.flush(queue).await;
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
            let out = &mut report.buffer;
            out.extend_from_slice(b"stored ");
            write_number(stored.partition().into(), out);
            out.push(b' ');
            write_number(stored.offset().unwrap_or(-1), out);
            out.extend_from_slice(match stored.acks() {
                Acks::All => b"\n",
                _ => b" leader-only\n",
            });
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
        let unit = self.unit;
        match lines.into_inner() {
            (first, last) if first == last => tracing::warn!("{unit} {first} {fate}: {error}"),
            (first, last) => tracing::warn!("{unit}s {first} to {last} {fate}: {error}"),
        }
    }

    async fn flush(&mut self, queue: &Queue) {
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
