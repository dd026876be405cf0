//! The handle to a member of a share group.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::Stream;
use steady_kafka_client::internal::{Cluster, FAR};
use steady_kafka_client::{Client, Error, ErrorKind, Result};
use tokio::time::{Instant, timeout};

use super::shared::SharedMember;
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
    cluster: Cluster,
    group: Arc<str>,
    shared: Arc<SharedMember>,
    _close_on_drop: Arc<CloseOnDrop>,
    stream: Streaming,
}

/// Shared by a consumer's clones, and not by its deliveries or its task.
struct CloseOnDrop(Arc<SharedMember>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.lock().close_detached(Instant::now());
        self.0.wake_driver();
    }
}

impl ShareConsumer {
    pub(super) fn new(cluster: Cluster, group: Arc<str>, shared: Arc<SharedMember>) -> Self {
        Self {
            cluster,
            group,
            _close_on_drop: Arc::new(CloseOnDrop(shared.clone())),
            shared,
            stream: Streaming::default(),
        }
    }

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
        ShareDelivery::receive(self.shared.clone()).await
    }

    /// Waits until the brokers have answered every acknowledgement given so far. Cancelling it
    /// does nothing.
    ///
    /// # Errors
    /// [`ErrorKind::Discarded`] if a record was handed back on its last delivery since the last
    /// report. Another kind if an `accept` or a `reject` has failed, as when its lock had run out or
    /// its connection broke; those records may come again. Either way the consumer goes on.
    pub async fn flush(&self) -> Result<()> {
        let began = Instant::now();
        self.shared.until(|member| member.poll_flush(began)).await
    }

    /// Hands back the records that wait for a delivery or a retry, sends every acknowledgement and
    /// leaves the group, within `deadline`. It closes every clone.
    ///
    /// Deliveries that are still held are waited for during four fifths of that time, and then
    /// handed back. If this is cancelled, closing goes on in the background.
    ///
    /// # Errors
    /// As [`flush`](Self::flush), including for acknowledgements that had no answer by the deadline.
    pub async fn close(&self, deadline: Duration) -> Result<()> {
        let deadline = deadline.min(FAR);
        self.shared.lock().close(Instant::now() + deadline * 4 / 5);
        self.shared.wake_driver();
        let ended = (self.shared).until(|member| member.shutdown().has_ended().then_some(()));
        if timeout(deadline, ended).await.is_err() {
            let message = format!("closing took more than {deadline:?}");
            self.shared.abort(Error::new(ErrorKind::Timeout, message));
        }
        self.shared.lock().take_losses()
    }

    /// The id by which the cluster knows this member's metrics (KIP-714). A broker that takes metrics assigns
    /// it about a second after the start. With any other, or `enable.metrics.push=false`, there is none.
    pub fn client_instance_id(&self) -> Option<String> {
        self.cluster
            .timings()
            .totals()
            .instance_id
            .map(|id| id.to_string())
    }

    /// What keeps records from moving, if anything does. Does no I/O.
    ///
    /// It lists no partitions, since a member has no position of its own in any.
    pub fn health(&self) -> Health {
        let problems = self.shared.lock().problems(Instant::now());
        Health {
            problems,
            partitions: Vec::new(),
            links: self.cluster.links(),
        }
    }

    #[cfg(feature = "testing")]
    pub(crate) fn buffered_bytes(&self) -> usize {
        self.shared.lock().memory().used()
    }
}

type Receiving = Pin<Box<dyn Future<Output = Result<Option<ShareDelivery>>> + Send + Sync>>;

/// The state of one clone's [`Stream`].
#[derive(Default)]
struct Streaming {
    /// This future holds no record while it is pending, so it may be dropped at any time.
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
        let receive = || Box::pin(ShareDelivery::receive(shared.clone())) as Receiving;
        let receiving = stream.receiving.get_or_insert_with(receive);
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
