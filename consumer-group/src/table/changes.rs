//! A table's changes, and the bounded queues in which they wait for its subscribers.
//!
//! A subscriber never holds the table up. Where it misses changes it finds an error instead.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};

use futures::Stream;
use steady_kafka_client::internal::{Task, lock};
use steady_kafka_client::{Error, Result};

use super::schema_headers::SchemaHeaders;

/// What is counted for each key beyond its bytes and its value's: its place in a half-empty node of
/// a B-tree, and two allocations with their reference counts.
const KEY_OVERHEAD: usize = 256;

/// The memory that a key and its value count for.
pub(super) fn size(key: &[u8], value: &[u8]) -> usize {
    key.len() + value.len() + KEY_OVERHEAD
}

/// A key of a [`Table`](crate::Table) that has been set or deleted.
#[derive(Clone, PartialEq, Eq)]
pub struct Change {
    pub(super) key: Arc<[u8]>,
    pub(super) value: Option<Arc<[u8]>>,
    pub(super) headers: SchemaHeaders,
}

impl Change {
    /// The key.
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    /// Its new value, or `None` if it has been deleted.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }

    fn size(&self) -> usize {
        size(self.key(), self.value().unwrap_or_default()) + self.headers.size()
    }
}

/// Gives sizes, since the contents may be secret.
impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Change")
            .field("key_len", &self.key.len())
            .field("value_len", &self.value().map(<[u8]>::len))
            .finish()
    }
}

/// The changes of a [`Table`](crate::Table), in the order in which it applied them.
///
/// ```no_run
/// # use steady_kafka_client::{ErrorKind, Result};
/// # use steady_kafka_consumer_group::Table;
/// # async fn example(prices: Table) -> Result<()> {
/// let mut changes = prices.changes();
/// loop {
///     match changes.recv().await {
///         Ok(change) => println!("evict {:?} from the cache", change.key()),
///         Err(error) if error.kind() == ErrorKind::Gap => println!("clear the cache"),
///         Err(error) => return Err(error),
///     }
/// }
/// # }
/// ```
pub struct Changes {
    queue: Arc<Mutex<ChangeQueue>>,
    /// Whether the stream has yielded a fatal error, after which it ends.
    has_failed: bool,
    _task: Arc<Task>,
}

impl Changes {
    /// The next change. The table already shows it, or a later one.
    ///
    /// # Errors
    ///
    /// [`Gap`](steady_kafka_client::ErrorKind::Gap) in the place of changes that are missing,
    /// because they were not taken in time or the table is loading anew. Wait until the table is
    /// ready, take a snapshot, and then go on receiving. Or the fatal error that has stopped the table.
    ///
    /// # Cancellation
    ///
    /// Nothing is lost.
    pub async fn recv(&mut self) -> Result<Change> {
        poll_fn(|cx| lock(&self.queue).poll_pop(cx)).await
    }
}

/// The same as calling [`Changes::recv`] in a loop. It ends after a fatal error.
impl Stream for Changes {
    type Item = Result<Change>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.has_failed {
            return Poll::Ready(None);
        }
        let received = std::task::ready!(lock(&self.queue).poll_pop(cx));
        self.has_failed = received.as_ref().is_err_and(Error::is_fatal);
        Poll::Ready(Some(received))
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").finish_non_exhaustive()
    }
}

pub(super) struct Subscribers {
    queues: Vec<Weak<Mutex<ChangeQueue>>>,
    max_bytes: usize,
    overflow: Error,
    /// The fatal error, for those who subscribe after it.
    failure: Option<Error>,
}

impl Subscribers {
    pub(super) fn new(max_bytes: usize, overflow: Error) -> Self {
        Self {
            queues: Vec::new(),
            max_bytes,
            overflow,
            failure: None,
        }
    }

    pub(super) fn add(&mut self, task: Arc<Task>) -> Changes {
        let queue = Arc::new(Mutex::new(ChangeQueue {
            error: self.failure.clone(),
            ..Default::default()
        }));
        self.queues.retain(|it| it.strong_count() > 0);
        self.queues.push(Arc::downgrade(&queue));
        Changes {
            queue,
            has_failed: false,
            _task: task,
        }
    }

    pub(super) fn publish(&self, change: &Change) {
        for queue in self.queues.iter().filter_map(Weak::upgrade) {
            lock(&queue).push(change, self.max_bytes, &self.overflow);
        }
    }

    /// Has each subscriber find `error` after the changes that it has yet to take.
    pub(super) fn interrupt(&mut self, error: &Error) {
        self.failure = error.is_fatal().then(|| error.clone());
        for queue in self.queues.iter().filter_map(Weak::upgrade) {
            let mut queue = lock(&queue);
            queue.error = Some(error.clone());
            queue.wake();
        }
    }
}

#[derive(Default)]
struct ChangeQueue {
    changes: VecDeque<Change>,
    bytes: usize,
    /// It follows the changes. Until it is taken no more are queued, so a snapshot after it has them.
    error: Option<Error>,
    waker: Option<Waker>,
}

impl ChangeQueue {
    fn push(&mut self, change: &Change, max_bytes: usize, overflow: &Error) {
        if self.bytes > 0 && self.bytes + change.size() > max_bytes {
            self.error.get_or_insert_with(|| overflow.clone());
        }
        if self.error.is_none() {
            self.bytes += change.size();
            self.changes.push_back(change.clone());
            self.wake();
        }
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    fn poll_pop(&mut self, cx: &mut Context<'_>) -> Poll<Result<Change>> {
        if let Some(change) = self.changes.pop_front() {
            self.bytes -= change.size();
            return Poll::Ready(Ok(change));
        }
        let passing = self.error.take_if(|error| !error.is_fatal());
        if let Some(error) = passing.or_else(|| self.error.clone()) {
            return Poll::Ready(Err(error));
        }
        self.waker = Some(cx.waker().clone());
        Poll::Pending
    }
}
