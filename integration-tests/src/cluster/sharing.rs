//! How tests share a machine: one common broker per release, and a few clusters of their own at a time.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Weak};
use std::thread::available_parallelism;

use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

use super::Cluster;
use crate::Version;

/// A name, for a topic or a group, that no other test of this process has.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

impl Cluster {
    /// The single broker of `version` that all tests share, started on first use.
    /// It has no relay and cannot be stopped. Name topics and groups with [`unique`].
    pub async fn shared(version: Version) -> &'static Self {
        static SHARED: [OnceCell<Cluster>; Version::ALL.len()] =
            [const { OnceCell::const_new() }; _];
        let index = Version::ALL
            .iter()
            .position(|&known| known == version)
            .unwrap();
        SHARED[index]
            .get_or_init(|| Self::builder(version).launch(None))
            .await
    }
}

/// The right to run dedicated clusters. A test's second cluster shares the turn of its first, or
/// tests that each hold one and want another would wait for ever.
pub(crate) async fn turn() -> Arc<OwnedSemaphorePermit> {
    static TURNS: LazyLock<Arc<Semaphore>> = LazyLock::new(|| {
        let cores = available_parallelism().map_or(1, usize::from);
        Arc::new(Semaphore::new((cores / 2).clamp(3, 6)))
    });
    thread_local! {
        static HELD: RefCell<Weak<OwnedSemaphorePermit>> = const { RefCell::new(Weak::new()) };
    }
    if let Some(turn) = HELD.with_borrow(Weak::upgrade) {
        return turn;
    }
    let turn = Arc::new(TURNS.clone().acquire_owned().await.unwrap());
    HELD.set(Arc::downgrade(&turn));
    turn
}
