//! How far callers are ahead of the sockets, in batches that are too large to gain from waiting.
//!
//! A caller that is faster than the brokers would keep the whole budget full, and every byte would
//! leave the processor's cache before it was sent. So it is paused while the sockets catch up, but
//! only briefly. What has not left by then no longer counts, so that a stuck partition slows no other
//! and an outage can still fill the budget.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::window::tuning::{BYTES_BETWEEN_YIELDS, LARGE_BATCH, LONGEST_PAUSE};
use crate::task::lock;

pub(super) struct Backlog {
    allowed: usize,
    count: Mutex<Count>,
    caught_up: Notify,
    since_yield: [SinceYield; COUNTERS],
}

/// The bytes enqueued on one thread since a caller last let other tasks run there. Each is alone in
/// its cache lines. Threads that share one may lose each other's updates, which does no harm.
#[derive(Default)]
#[repr(align(128))]
struct SinceYield(AtomicUsize);

const COUNTERS: usize = 16;

/// Which counter this thread uses.
#[inline(always)]
fn counter_index() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Relaxed));
    NUMBER.with(|number| number % COUNTERS)
}

#[derive(Default)]
struct Count {
    bytes: usize,
    /// Those that a connection has been given, as they are on the wire.
    queued: usize,
    /// How often the bytes have been discounted.
    round: u64,
}

/// A batch's share of the backlog, until this is dropped.
pub(super) struct Unwritten {
    backlog: Arc<Backlog>,
    share: Count,
}

impl Backlog {
    pub(super) fn new(budget: usize) -> Arc<Self> {
        Arc::new(Self {
            allowed: budget / 8,
            count: Mutex::default(),
            caught_up: Notify::new(),
            since_yield: Default::default(),
        })
    }

    /// Counts a record of `size`, and returns whether its caller should [`give_way`](Self::give_way).
    #[inline]
    pub(super) fn is_yield_due(&self, size: usize) -> bool {
        let SinceYield(counter) = &self.since_yield[counter_index()];
        let bytes = counter.load(Relaxed);
        let is_due = bytes >= BYTES_BETWEEN_YIELDS;
        let bytes = if is_due { size } else { bytes + size };
        counter.store(bytes, Relaxed);
        is_due
    }

    /// A small batch is not counted, since a backlog makes it larger and so cheaper.
    pub(super) fn add(self: &Arc<Self>, bytes: usize) -> Option<Unwritten> {
        (bytes >= LARGE_BATCH).then(|| {
            let mut count = lock(&self.count);
            count.bytes += bytes;
            let (backlog, queued, round) = (self.clone(), 0, count.round);
            let share = Count {
                bytes,
                queued,
                round,
            };
            Unwritten { backlog, share }
        })
    }

    fn allows(&self, count: &Count) -> bool {
        count.bytes <= self.allowed && count.queued <= 2 * BYTES_BETWEEN_YIELDS
    }

    /// Lets other tasks run, and the sockets catch up if they are about to.
    pub(super) async fn give_way(&self) {
        let caught_up = self.caught_up.notified();
        if self.allows(&lock(&self.count)) {
            return tokio::task::yield_now().await;
        }
        if timeout(LONGEST_PAUSE, caught_up).await.is_err() {
            let mut count = lock(&self.count);
            (count.bytes, count.queued, count.round) = (0, 0, count.round + 1);
            self.caught_up.notify_waiters();
        }
    }
}

impl Unwritten {
    /// `body`, which counts until a connection has written it or given up.
    pub(super) fn attach_to(mut self, body: Bytes) -> Bytes {
        struct Counted(
            Bytes,
            #[expect(dead_code, reason = "kept for its drop")] Unwritten,
        );

        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        let mut count = lock(&self.backlog.count);
        if count.round == self.share.round {
            self.share.queued = body.len();
            count.queued += body.len();
        }
        drop(count);
        Bytes::from_owner(Counted(body, self))
    }
}

impl Drop for Unwritten {
    fn drop(&mut self) {
        let mut count = lock(&self.backlog.count);
        if count.round == self.share.round {
            count.bytes -= self.share.bytes;
            count.queued -= self.share.queued;
        }
        if self.backlog.allows(&count) {
            drop(count);
            self.backlog.caught_up.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::Instant;

    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn a_yield_is_due_once_for_each_stretch_of_bytes() {
        let backlog = Backlog::new(1 << 20);
        let sizes = [BYTES_BETWEEN_YIELDS, 1, 1];
        assert_eq!(
            sizes.map(|size| backlog.is_yield_due(size)),
            [false, true, false]
        );
    }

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
    async fn less_may_wait_in_a_connection_than_for_its_turn() {
        let backlog = Backlog::new(32 * MIB);
        let sealed = backlog.add(2 * MIB).unwrap();
        assert_eq!(pause(&backlog).await, Duration::ZERO);
        let stuck = sealed.attach_to(vec![0; 2 * MIB].into());
        assert_eq!(pause(&backlog).await, LONGEST_PAUSE);
        assert_eq!(pause(&backlog).await, Duration::ZERO);
        drop(stuck);
        assert_eq!(pause(&backlog).await, Duration::ZERO);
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
    }

    #[tokio::test(start_paused = true)]
    async fn a_stuck_partition_costs_the_others_one_pause() {
        let backlog = Backlog::new(32 * MIB);
        let stuck = backlog.add(20 * MIB);
        assert_eq!(pause(&backlog).await, LONGEST_PAUSE);
        for _ in 0..100 {
            let _soon_written = backlog.add(MIB);
            assert_eq!(pause(&backlog).await, Duration::ZERO);
        }
        let _next = backlog.add(5 * MIB);
        drop(stuck);
        assert_eq!(pause(&backlog).await, LONGEST_PAUSE);
    }
}
