//! Sending dead letters back.
//!
//! A group keeps the place and is never joined, so a run that follows a killed one waits for no
//! session to end. The transactional id alone keeps two runs apart: the later one fences the other
//! before it reads the group's offsets.

mod builder;
mod expiry;
mod input;
mod output;
mod place;
mod router;
mod summary;

use std::fmt;
use std::pin::pin;

use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Client, Error, ErrorKind, Outcome, Remedy, Result};

pub use self::builder::RedriveBuilder;
use self::input::Input;
use self::output::Output;
use self::router::{Letter, Router};
pub use self::summary::{RedriveRoute, RedriveSummary};
use crate::Message;

/// Sends each dead letter of a topic once to the topic and partition that it came from.
///
/// A copy has the dead letter's key, value and headers, but for the last set of `dead-letter.*`
/// headers, and a new timestamp. It is stored in one transaction with the offsets of a group, so a
/// run that is killed and repeated doubles nothing. A run ends where the topic did when it was
/// opened, so a record that fails again waits for the next. It waits for the transactions that were
/// open in the topic then.
///
/// ```no_run
/// # use steady_kafka_client::{Client, Result};
/// # use steady_kafka_consumer_group::Redrive;
/// # async fn example(kafka: Client) -> Result<()> {
/// let mut redrive = Redrive::builder(&kafka, "orders.dead", "orders.redrive").open().await?;
/// redrive.run().await?;
/// println!("{} were sent", redrive.summary().sent());
/// # Ok(())
/// # }
/// ```
pub struct Redrive {
    /// Gone once a run has begun, since one that was cancelled has read more than it has sent.
    work: Option<Work>,
    summary: RedriveSummary,
}

struct Work {
    input: Input,
    router: Router,
    output: Output,
}

impl Redrive {
    /// Prepares to re-drive the dead letters in `topic`. `group` keeps the place from run to run.
    /// It is not the group that gave the records up, and must have no members.
    pub fn builder(
        client: &Client,
        topic: impl AsRef<str>,
        group: impl AsRef<str>,
    ) -> RedriveBuilder {
        RedriveBuilder::new(client, topic.as_ref(), group.as_ref())
    }

    /// What has been committed so far, or in a dry run what would have been. It also holds after an error.
    pub fn summary(&self) -> &RedriveSummary {
        &self.summary
    }

    /// Sends the dead letters. A `Redrive` runs once; open another to go on after an error.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidDeadLetter`] for a record that is not a dead letter, or whose topic or
    /// partition is gone. That and a refusal of the copy name the record, and the records before it
    /// have been sent. [`ErrorKind::Fenced`] once another run has begun. Otherwise those of
    /// [`Reader::recv`](crate::Reader::recv) and [`Transaction::commit`](steady_kafka_client::Transaction::commit).
    ///
    /// # Cancellation
    ///
    /// The open transaction is aborted, or else committed without being counted in the summary.
    pub async fn run(&mut self) -> Result<()> {
        self.run_until(std::future::pending()).await.map(drop)
    }

    /// [`run`](Self::run), which also ends between two transactions once `stop` has completed.
    /// Returns whether it has reached the end. Errors and cancellation are the same.
    pub async fn run_until(&mut self, stop: impl Future<Output = ()>) -> Result<bool> {
        let Some(mut work) = self.work.take() else {
            return Err(Error::new(
                ErrorKind::Closed,
                "a re-drive runs once. Open another to go on",
            ));
        };
        let ended = work.run(stop, &mut self.summary).await;
        let closed = work.output.close().await;
        ended.and_then(|has_reached_end| closed.map(|()| has_reached_end))
    }
}

impl Work {
    async fn run(
        &mut self,
        stop: impl Future<Output = ()>,
        summary: &mut RedriveSummary,
    ) -> Result<bool> {
        let mut stop = pin!(stop);
        loop {
            let (letters, has_more) = tokio::select! {
                biased;
                () = &mut stop => return Ok(false),
                next = self.next_letters() => next,
            };
            self.send(&letters, summary).await?;
            if !has_more? {
                // This also renews the offsets that have not moved, which would expire.
                self.output.commit(&[], self.input.positions()).await?;
                return Ok(true);
            }
        }
    }

    /// The letters for one transaction, and whether more follow or why none can.
    async fn next_letters(&mut self) -> (Vec<Letter>, Result<bool>) {
        let (messages, has_more) = self.input.next_messages().await;
        let mut letters = Vec::new();
        for message in messages {
            match self.router.route(&message).await {
                Ok(letter) => letters.push(letter),
                Err(error) => return (letters, Err(stopped_at(&message, error))),
            }
        }
        (letters, has_more)
    }

    async fn send(&mut self, letters: &[Letter], summary: &mut RedriveSummary) -> Result<()> {
        if self.output.is_atomic() && letters.len() > 1 {
            match self.commit(letters, summary).await {
                // One copy that is refused aborts them all. Sending them one by one finds it.
                Err(error) if is_refusal(&error) => {}
                result => return result,
            }
        }
        for part in letters.split_inclusive(Letter::is_sent) {
            match (self.commit(part, summary).await, part.last()) {
                (Err(error), Some(letter)) if is_refusal(&error) && letter.is_sent() => {
                    return Err(stopped_at(&letter.message, error));
                }
                (result, _) => result?,
            }
        }
        Ok(())
    }

    async fn commit(&mut self, letters: &[Letter], summary: &mut RedriveSummary) -> Result<()> {
        let next = |it: &Message| (it.batch.partition.clone(), it.offset() + 1);
        let offsets = letters.iter().map(|letter| next(&letter.message));
        self.output.commit(letters, offsets.collect()).await?;
        letters.iter().for_each(|letter| summary.count(letter));
        Ok(())
    }
}

/// Whether a copy was not stored, and another attempt at it would not be either.
fn is_refusal(error: &Error) -> bool {
    error.outcome() == Outcome::NotStored
        && !error.is_retriable()
        && !error.is_fatal()
        && error.topic().is_some()
}

fn stopped_at(message: &Message, error: Error) -> Error {
    let (partition, offset) = (&message.batch.partition, message.offset());
    let error = match error.kind() {
        ErrorKind::InvalidDeadLetter => {
            let advice = "Nothing was skipped. To pass over such records, set skip_invalid";
            error.with_remedy(Remedy::SkipInvalid, advice)
        }
        _ => error.context(format_args!(
            "{partition} offset {offset} was not re-driven"
        )),
    };
    error.with_partition(message.topic(), message.partition())
}

impl fmt::Debug for Redrive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Redrive").field(&self.summary).finish()
    }
}
