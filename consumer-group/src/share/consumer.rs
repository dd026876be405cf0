//! The handle to a member of a share group.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::Stream;
use steady_kafka_client::internal::{Cluster, lock};
use steady_kafka_client::{Client, Error, ErrorKind, Result};
use tokio::time::{Instant, timeout};

use super::driver::Shared;
use super::{ShareConsumerBuilder, ShareDelivery};
use crate::Health;

/// A member of a share group (KIP-932), which uses topics as a queue.
///
/// Any number of members take records from the same partition, in no set order, and settle each
/// on its own. It needs Kafka 4.2. Clones are the same member, so several tasks can each call
/// [`recv`](Self::recv).
///
/// ```no_run
/// # use std::time::Duration;
/// # use steady_kafka_client::{Client, Result};
/// # use steady_kafka_consumer_group::ShareConsumer;
/// # async fn resize(_: Option<&[u8]>) -> Result<()> { Ok(()) }
/// # async fn example(kafka: Client) -> Result<()> {
/// let consumer = ShareConsumer::builder(&kafka, "thumbnails").topic("uploads").join().await?;
/// while let Some(delivery) = consumer.recv().await? {
///     match resize(delivery.value()).await {
///         Ok(()) => delivery.accept(),
///         Err(error) if error.is_retriable() => delivery.release(),
///         Err(_) => delivery.reject(),
///     }
/// }
/// consumer.close(Duration::from_secs(25)).await
/// # }
/// ```
///
/// Dropping the last clone [closes](Self::close) the consumer in the background, within 25 s. That
/// needs the runtime to live on, so call `close` before `main` returns.
#[derive(Clone)]
pub struct ShareConsumer {
    pub(super) cluster: Cluster,
    pub(super) group: Arc<str>,
    pub(super) shared: Arc<Shared>,
    pub(super) _close_on_drop: Arc<CloseOnDrop>,
    pub(super) stream: Streaming,
}

/// Shared by a consumer's clones, and not by its deliveries or its task.
pub(super) struct CloseOnDrop(pub Arc<Shared>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        lock(&self.0.state).close_unattended(Instant::now());
        self.0.work.notify_one();
    }
}

impl ShareConsumer {
    /// Starts from the client's consumer settings.
    pub fn builder(client: &Client, group: impl AsRef<str>) -> ShareConsumerBuilder {
        ShareConsumerBuilder::new(client, group.as_ref().into())
    }

    /// The next record, or `None` once any clone has begun to close. Cancelling it loses nothing.
    ///
    /// # Errors
    /// [`ErrorKind::Stalled`] after nothing could be fetched for the stall timeout; calling again
    /// goes on. Any other error is fatal, such as a batch that cannot be read.
    pub async fn recv(&self) -> Result<Option<ShareDelivery>> {
        receive(&self.shared).await
    }

    /// Waits until the brokers have answered every verdict given so far. Cancelling it does nothing.
    ///
    /// # Errors
    /// [`ErrorKind::Discarded`] if a record was handed back on its last delivery since the last
    /// report. Another kind if an `accept` or a `reject` has failed, as when its lock had run out or
    /// its connection broke; those records may come again. Either way the consumer goes on.
    pub async fn flush(&self) -> Result<()> {
        let began = Instant::now();
        self.shared
            .until(|state| {
                let owed = state.sessions.values().any(|s| s.owes_answer_from(began));
                (!owed).then(|| state.losses.report())
            })
            .await
    }

    /// Hands back the records that wait for a delivery or a retry, sends every verdict and leaves
    /// the group, within `deadline`. It closes every clone.
    ///
    /// Deliveries that are still held are waited for during four fifths of that time, and then
    /// handed back. If this is cancelled, closing goes on in the background.
    ///
    /// # Errors
    /// As [`flush`](Self::flush), including for verdicts that had no answer by the deadline.
    pub async fn close(&self, deadline: Duration) -> Result<()> {
        const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
        let deadline = deadline.min(LONGEST);
        lock(&self.shared.state).close(Instant::now() + deadline * 4 / 5);
        self.shared.work.notify_one();
        let ended = timeout(
            deadline,
            self.shared.until(|state| state.ended.then_some(())),
        )
        .await;
        let mut state = lock(&self.shared.state);
        if ended.is_err() {
            let message = format!("closing took more than {deadline:?}");
            state.abort(Error::new(ErrorKind::Timeout, message), Instant::now());
            self.shared.work.notify_one();
        }
        state.losses.report()
    }

    /// What keeps records from moving, if anything does. Does no I/O.
    ///
    /// It lists no partitions, since a member has no position of its own in any.
    pub fn health(&self) -> Health {
        let problems = lock(&self.shared.state).problems(Instant::now());
        Health {
            problems,
            partitions: Vec::new(),
            links: self.cluster.links(),
        }
    }
}

async fn receive(shared: &Arc<Shared>) -> Result<Option<ShareDelivery>> {
    tokio::task::coop::consume_budget().await;
    let taken = shared.until(|state| {
        if let Some(failure) = &state.failure {
            return Some(Err(failure.error.clone()));
        } else if state.closing.is_some() {
            return Some(Ok(None));
        }
        let had_demand = state.has_demand();
        let taken = state.take(Instant::now()).transpose();
        if state.has_demand() && !had_demand {
            shared.work.notify_one();
        }
        taken.map(|taken| taken.map(Some))
    });
    Ok(taken.await?.map(|(message, broker, ticket)| ShareDelivery {
        message,
        shared: shared.clone(),
        broker,
        ticket,
        verdict: None,
    }))
}

type Receiving = Pin<Box<dyn Future<Output = Result<Option<ShareDelivery>>> + Send + Sync>>;

/// Where one clone stands as a stream.
#[derive(Default)]
pub(super) struct Streaming {
    /// It holds no record while it is pending, so it may be left behind.
    receiving: Option<Receiving>,
    has_failed: bool,
}

impl Clone for Streaming {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// The same as calling [`ShareConsumer::recv`] in a loop. It ends after a fatal error.
impl Stream for ShareConsumer {
    type Item = Result<ShareDelivery>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { shared, stream, .. } = self.get_mut();
        if stream.has_failed {
            return Poll::Ready(None);
        }
        let receiving = stream.receiving.get_or_insert_with(|| {
            let shared = shared.clone();
            Box::pin(async move { receive(&shared).await })
        });
        let received = ready!(receiving.as_mut().poll(cx));
        stream.receiving = None;
        stream.has_failed = received
            .as_ref()
            .is_err_and(|error| error.kind() != ErrorKind::Stalled);
        Poll::Ready(received.transpose())
    }
}

impl fmt::Debug for ShareConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ShareConsumer({:?})", self.group)
    }
}
