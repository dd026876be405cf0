//! What callers and the driver tell each other. However much has happened, the driver wakes once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::lookup::Need;
use crate::producer::PartitionKey;
use crate::producer::receipt::BatchResult;
use crate::task::lock;

/// Parked records by their deadlines and serials, each with the number of its topic.
pub(crate) type ParkedDeadlines = BTreeMap<(Instant, u64), (usize, Arc<BatchResult>)>;

/// What callers have done since the driver last looked.
#[derive(Default)]
pub(crate) struct News {
    pub(crate) changed: Vec<PartitionKey>,
    /// By the number of the topic.
    pub(crate) needs: BTreeSet<(usize, Need)>,
    pub(crate) parked_deadlines: ParkedDeadlines,
    pub(crate) flushed_at: Option<Instant>,
    pub(crate) out_of_memory: BTreeSet<PartitionKey>,
    pub(crate) close_within: Option<Duration>,
}

/// News that is added after the driver has taken the last always wakes it.
pub(crate) struct Mailbox {
    news: Mutex<News>,
    has_news: Notify,
    /// A copy of the size at which the sender's linger ends.
    linger_size: AtomicUsize,
}

impl Mailbox {
    pub(super) fn new() -> Self {
        Self {
            news: Mutex::default(),
            has_news: Notify::new(),
            linger_size: AtomicUsize::new(usize::MAX),
        }
    }

    pub(super) fn linger_size(&self) -> usize {
        self.linger_size.load(Ordering::Relaxed)
    }

    pub(super) fn ask(&self, topic: usize, need: Option<Need>) {
        if let Some(need) = need {
            self.tell(|news| _ = news.needs.insert((topic, need)));
        }
    }

    /// Adds to the news, and wakes the driver.
    pub(crate) fn tell(&self, add: impl FnOnce(&mut News)) {
        add(&mut lock(&self.news));
        self.has_news.notify_one();
    }

    pub(crate) async fn wait(&self) {
        self.has_news.notified().await;
    }

    /// Takes the news, and leaves the size at which the sender's linger ends.
    pub(crate) fn take(&self, linger_size: usize) -> News {
        self.linger_size.store(linger_size, Ordering::Relaxed);
        std::mem::take(&mut lock(&self.news))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn any_amount_of_news_wakes_the_driver_once_and_is_taken_once() {
        let mailbox = Mailbox::new();
        mailbox.ask(0, None);
        assert!(mailbox.wait().now_or_never().is_none());
        for topic in [0, 1, 0] {
            mailbox.ask(topic, Some(Need::Metadata));
        }
        assert_eq!(
            [(); 2].map(|()| mailbox.wait().now_or_never()),
            [Some(()), None]
        );
        assert_eq!([7, 8].map(|size| mailbox.take(size).needs.len()), [2, 0]);
        assert_eq!(mailbox.linger_size(), 8);
    }
}
