//! How far callers are ahead of the sockets, in batches that are too large to gain from waiting.
//!
//! A caller that is faster than the brokers would keep the whole budget full, and every byte would
//! leave the processor's cache before it was sent. So it is paused while the sockets catch up, but
//! only briefly: if they do not, it may go further ahead, until the budget is the only limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Notify;

/// Smaller batches are not counted, since a backlog makes them larger and so cheaper.
const LARGE_BATCH: usize = 128 << 10;
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Backlog {
    bytes: AtomicUsize,
    allowed: AtomicUsize,
    least_allowed: usize,
    caught_up: Notify,
}

/// A batch's share of the backlog, until this is dropped.
pub(super) struct Unwritten {
    backlog: Arc<Backlog>,
    bytes: usize,
}

impl Backlog {
    pub(super) fn new(budget: usize) -> Arc<Self> {
        let least_allowed = budget / 8;
        Arc::new(Self {
            bytes: AtomicUsize::new(0),
            allowed: AtomicUsize::new(least_allowed),
            least_allowed,
            caught_up: Notify::new(),
        })
    }

    pub(super) fn add(self: &Arc<Self>, bytes: usize) -> Option<Unwritten> {
        (bytes >= LARGE_BATCH).then(|| {
            self.bytes.fetch_add(bytes, Relaxed);
            let backlog = self.clone();
            Unwritten { backlog, bytes }
        })
    }

    fn is_long(&self) -> bool {
        self.bytes.load(Relaxed) > self.allowed.load(Relaxed)
    }

    /// Lets other tasks run, and the sockets catch up if they are about to.
    pub(super) async fn give_way(&self) {
        let caught_up = self.caught_up.notified();
        if !self.is_long() {
            return tokio::task::yield_now().await;
        }
        let pause = tokio::time::timeout(LONGEST_PAUSE, caught_up);
        if pause.await.is_err() {
            let further = self.bytes.load(Relaxed) + self.least_allowed;
            self.allowed.fetch_max(further, Relaxed);
        }
    }
}

impl Unwritten {
    /// `body`, which counts until a connection has written it or given up.
    pub(super) fn attach_to(self, body: Bytes) -> Bytes {
        struct Counted(
            Bytes,
            #[expect(dead_code, reason = "kept for its drop")] Unwritten,
        );

        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        Bytes::from_owner(Counted(body, self))
    }
}

impl Drop for Unwritten {
    fn drop(&mut self) {
        let backlog = &*self.backlog;
        let left = backlog.bytes.fetch_sub(self.bytes, Relaxed) - self.bytes;
        // Callers get half of the room that this frees, until the backlog is short again.
        let allowed = backlog
            .allowed
            .load(Relaxed)
            .min(left + backlog.least_allowed);
        let allowed = allowed.saturating_sub(self.bytes / 2);
        backlog
            .allowed
            .store(allowed.max(backlog.least_allowed), Relaxed);
        if !backlog.is_long() {
            backlog.caught_up.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    const MIB: usize = 1 << 20;

    async fn pause(backlog: &Backlog) -> Duration {
        let began = Instant::now();
        backlog.give_way().await;
        began.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_goes_on_when_the_sockets_catch_up() {
        let backlog = Backlog::new(32 * MIB);
        let body = backlog.add(9 * MIB).unwrap().attach_to(Bytes::new());
        tokio::spawn(async move {
            tokio::time::sleep(Duration::from_millis(3)).await;
            drop(body);
        });
        assert_eq!(pause(&backlog).await, Duration::from_millis(3));
    }

    #[tokio::test(start_paused = true)]
    async fn stalled_sockets_cost_a_caller_one_pause_for_each_eighth_of_the_budget() {
        let backlog = Backlog::new(32 * MIB);
        let (mut held, mut waited) = (Vec::new(), Duration::ZERO);
        for _ in 0..32 {
            held.push(backlog.add(MIB));
            waited += pause(&backlog).await;
        }
        assert_eq!(waited, 6 * LONGEST_PAUSE);

        held.clear();
        held.push(backlog.add(9 * MIB));
        assert!(backlog.is_long(), "the allowance ends with the backlog");
    }
}
