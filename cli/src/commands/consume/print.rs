//! Prints records, and acknowledges each only after stdout has taken it.
//!
//! Records come in runs and go into one buffer. Unless they are decoded, nothing is awaited or
//! allocated between two flushes of a run.

use std::time::Duration;

use futures::FutureExt;
use steady_kafka::{Error, MessageRef};

use super::decode::{Decoder, Undecoded};
use super::filter::Filter;
use super::goal::Goal;
use super::outage::Wait;
use super::shown::Shown;
use super::source::Source;
use super::style::Style;
use crate::exit::{Failure, Result};
use crate::signal::Stop;
use crate::stderr::Progress;
use crate::stdout::{Flushed, Stdout};

/// How long after a signal a full pipe may hold us up. The rest of the grace is for the commit.
const PIPE_PATIENCE: Duration = Duration::from_secs(5);

/// A member's runs wait for a flush in their batches' memory, however little of them is printed.
const MAX_UNFLUSHED: usize = 1000;

/// The pause after a schema registry has failed.
const DECODE_AGAIN: Duration = Duration::from_millis(500);

/// A step that may end the printing, with the command's result.
type Step<T = ()> = Result<T, Result>;

/// Prints until the source ends or fails, `goal` is reached, the pipe closes or a signal comes.
pub async fn print<S: Source>(
    source: &mut S,
    style: &Style,
    (filter, decoder): (&Filter, &Decoder),
    goal: Goal,
    stop: &Stop,
) -> Result {
    let mut printer = Printer::<S> {
        style,
        filter,
        decoder,
        goal,
        stop,
        stdout: Stdout::new(),
        unflushed: Vec::new(),
        printed: 0,
        progress: Progress::start("printed", Stdout::is_terminal()),
        registry_wait: Wait::default(),
    };
    loop {
        if let Err(result) = printer.print_next(source).await {
            return result;
        }
    }
}

struct Printer<'a, S: Source> {
    style: &'a Style,
    filter: &'a Filter,
    decoder: &'a Decoder,
    goal: Goal,
    stop: &'a Stop,
    stdout: Stdout,
    /// The whole runs whose output is in the buffer.
    unflushed: Vec<S::Receipt>,
    printed: u64,
    progress: Progress,
    registry_wait: Wait,
}

impl<S: Source> Printer<'_, S> {
    async fn print_next(&mut self, source: &mut S) -> Step {
        if self.is_due() || self.unflushed.len() >= MAX_UNFLUSHED || self.stop.is_requested() {
            self.flush().await?;
            self.end_if_done()?;
        }
        // A source gives the runtime a turn after a long run, which is no reason to flush.
        let ready = tokio::select! {
            biased;
            next = source.next() => Some(next),
            () = tokio::task::yield_now() => None,
        };
        let next = match ready {
            Some(next) => next,
            None => {
                self.flush().await?;
                let next = self.stop.or(source.next()).await;
                next.ok_or_else(|| self.goal.stopped_after(self.printed, self.stop))?
            }
        };
        match next {
            Ok(Some(run)) => {
                if self.print_run(&run).await? {
                    self.unflushed.push(S::receipt(run));
                }
                Ok(())
            }
            ended => {
                self.flush().await?;
                Err(ended.map(drop).map_err(Failure::from))
            }
        }
    }

    /// Returns whether the whole run was taken. If not, the part that was is acknowledged.
    async fn print_run(&mut self, run: &S::Run) -> Step<bool> {
        let (mut previous, mut partition_count) = (None::<MessageRef<'_>>, None);
        for record in S::records(run) {
            if previous.is_none() {
                partition_count = self.style.partition_count(record.topic());
            } else if self.is_due() {
                self.flush_through(run, previous).await?;
                self.end_if_done()?;
                if S::is_revoked(run) {
                    return Ok(false);
                }
            }
            if self.filter.admits(&record) {
                let shown = match self.decoder.is_on() {
                    false => Shown::as_stored(record),
                    true => match self.decode(run, previous, record).await? {
                        Some(shown) => shown,
                        None => return Ok(false),
                    },
                };
                (self.style).write(&shown, partition_count, &mut self.stdout.buffer);
                self.printed += 1;
            }
            previous = Some(record);
        }
        Ok(true)
    }

    /// Gives `None` if the rest of the run is to come again, so that it holds up no rebalance.
    async fn decode<'r>(
        &mut self,
        run: &S::Run,
        previous: Option<MessageRef<'_>>,
        record: MessageRef<'r>,
    ) -> Step<Option<Shown<'r>>> {
        let mut decoded = self.decoder.decode(record).now_or_never();
        loop {
            // What has been printed must not wait for a registry, nor be lost to an error.
            if !matches!(decoded, Some(Ok(_))) {
                self.flush_through(run, previous).await?;
                self.end_if_done()?;
            }
            match decoded {
                None => {}
                Some(Ok(shown)) => {
                    self.registry_wait.end();
                    return Ok(Some(shown));
                }
                Some(Err(Undecoded::Invalid(error))) => return Err(Err(not_decoded(&error))),
                Some(Err(Undecoded::Setup(error))) => return Err(Err(error.into())),
                Some(Err(Undecoded::Outage(error))) => {
                    self.registry_wait.go_on("the schema registry", &error);
                    self.stop.or(tokio::time::sleep(DECODE_AGAIN)).await;
                    if S::REDELIVERS {
                        return Ok(None);
                    }
                }
            }
            decoded = self.stop.or(self.decoder.decode(record)).await;
        }
    }

    #[inline]
    fn is_due(&self) -> bool {
        self.printed == self.goal.limit() || self.stdout.is_full()
    }

    fn end_if_done(&self) -> Step {
        match self.printed == self.goal.limit() || self.stop.is_requested() {
            true => Err(self.goal.stopped_after(self.printed, self.stop)),
            false => Ok(()),
        }
    }

    async fn flush_through(&mut self, run: &S::Run, last: Option<MessageRef<'_>>) -> Step {
        self.flush().await?;
        if let Some(last) = &last {
            S::acknowledge_through(run, last);
        }
        Ok(())
    }

    async fn flush(&mut self) -> Step {
        let impatient = async {
            self.stop.requested().await;
            (self.stop.or_expired(tokio::time::sleep(PIPE_PATIENCE))).await;
        };
        let flushed = tokio::select! {
            biased;
            flushed = self.stdout.flush() => flushed,
            () = impatient => Err(Failure::failed(
                "stopped while nothing was reading stdout: the last records are incomplete there, \
                 and were not acknowledged",
            )),
        };
        if !matches!(flushed, Ok(Flushed::All)) {
            return Err(flushed.map(drop));
        }
        self.unflushed.drain(..).for_each(S::acknowledge);
        self.progress.set(self.printed);
        Ok(())
    }
}

fn not_decoded(error: &Error) -> Failure {
    Failure::failed(format!(
        "{error}. Nothing was skipped. Read it without -s, or set such records aside with --exec \
         and --dead-letter"
    ))
}
