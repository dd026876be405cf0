//! A member of a consumer group.

mod builder;
mod delivery;
mod event;

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::Stream;
use steady_kafka_client::{Client, Result};

use crate::buffer::{Received, Receiver};
use crate::control::Control;
use crate::position::Start;

pub use builder::ConsumerBuilder;
pub use delivery::{Batch, Delivery};
pub(crate) use event::PartitionChange;
pub use event::{Assigned, Event, Lost, Revoked};

/// Reads its share of some topics as a member of a group, and commits what it acknowledges.
///
/// Heartbeats, rebalances and commits run in the background, however slow the handler is.
/// Dropping it begins a shutdown that nobody waits for; [`close`](Self::close) waits.
///
/// ```no_run
/// # use steady_kafka_client::{Client, Result};
/// # use steady_kafka_consumer_group::{Consumer, Start};
/// # async fn example(kafka: Client) -> Result<()> {
/// let mut consumer = Consumer::builder(&kafka, "billing", Start::Earliest)
///     .topic("orders")
///     .join()
///     .await?;
/// while let Some(delivery) = consumer.recv().await? {
///     println!("{:?}", delivery.value());
///     delivery.ack();
/// }
/// consumer.close(std::time::Duration::from_secs(25)).await
/// # }
/// ```
pub struct Consumer {
    pub(crate) receiver: Receiver,
    pub(crate) control: Control,
    pub(crate) group: Arc<str>,
    pub(crate) stops_at_end: bool,
    /// Whether the stream has yielded a fatal error, after which it ends.
    pub(crate) has_failed: bool,
}

impl Consumer {
    /// Prepares a member of `group`. `start` applies where the group has no offset.
    pub fn builder(client: &Client, group: impl AsRef<str>, start: Start) -> ConsumerBuilder {
        ConsumerBuilder::new(client, group.as_ref().into(), start)
    }

    /// A handle for health, pausing, seeking, committing and shutting down.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// The next record, or `None` once the consumer has been shut down or has reached its end.
    ///
    /// # Errors
    ///
    /// Unless the error [is fatal](steady_kafka_client::Error::is_fatal), calling again goes on:
    ///
    /// - `Stalled`: the whole consumer has been unable to work for the stall timeout.
    /// - `Gap`, `Corrupt`, `TooLarge`, `Unsupported`, `NoOffset`: one partition cannot go on without
    ///   leaving out records, and stays where it is until a [seek](Control::seek).
    ///
    /// # Cancellation
    ///
    /// Nothing is lost.
    #[inline(always)]
    pub fn recv(&mut self) -> impl Future<Output = Result<Option<Delivery>>> + Send {
        Recv(self)
    }

    #[inline(always)]
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Delivery>>> {
        self.receiver
            .poll_record(cx)
            .map_ok(|record| record.map(Delivery::new))
    }

    /// The next batch of records or change of partitions, or `None` as for [`recv`](Self::recv).
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    ///
    /// # Cancellation
    ///
    /// Nothing is lost.
    pub async fn next_event(&mut self) -> Result<Option<Event>> {
        let received = poll_fn(|cx| self.receiver.poll_event(cx)).await?;
        Ok(received.map(|received| match received {
            Received::Records(attempt) => Event::Batch(Batch::new(attempt)),
            Received::Event(event) => PartitionChange::new(*event, &self.control.shared).into(),
        }))
    }

    /// Waits for the deliveries that are still out, commits what is acknowledged, and leaves the
    /// group, all within `deadline`. 25 s fits inside the time that Kubernetes allows by default.
    ///
    /// Settle or drop the deliveries that this task holds first, or it waits for them in vain.
    ///
    /// # Errors
    ///
    /// If acknowledged records could not be committed, or the consumer had failed before.
    ///
    /// # Cancellation
    ///
    /// The shutdown goes on in the background.
    pub async fn close(self, deadline: Duration) -> Result<()> {
        let control = self.control();
        control.shutdown(deadline);
        drop(self);
        control.ended().await
    }
}

/// An `async fn` would not be inlined into the caller's loop, and would return each delivery through memory.
struct Recv<'a>(&'a mut Consumer);

impl Future for Recv<'_> {
    type Output = Result<Option<Delivery>>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_recv(cx)
    }
}

/// The same as calling [`Consumer::recv`] in a loop. It ends after a fatal error.
impl Stream for Consumer {
    type Item = Result<Delivery>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.has_failed {
            return Poll::Ready(None);
        }
        let received = std::task::ready!(self.poll_recv(cx));
        self.has_failed = received.as_ref().is_err_and(|error| error.is_fatal());
        Poll::Ready(received.transpose())
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.control.abandon();
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").finish_non_exhaustive()
    }
}
