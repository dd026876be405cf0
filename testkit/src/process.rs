//! A program under test that can be frozen while the cluster and other programs go on.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use steady_kafka_client::internal::lock;
use steady_kafka_client::simulation::behind_gate;
use tokio::time::Instant;

use crate::cluster::or_fail;

/// The tasks of one program, which can be stopped together as SIGSTOP or a paused container stops them.
///
/// A process holds the futures that are given to [`run`](Self::run), and
/// every task that steady-kafka starts on their behalf: connections, producers, consumers and a
/// runner's handlers. So connect the client inside the process. A task that your own code starts
/// with `tokio::spawn` is outside it, unless its future is from `run`.
///
/// ```
/// use std::time::Duration;
/// use steady_kafka_client::{Producer, Record};
/// use steady_kafka_testkit::{TestCluster, TestProcess};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let cluster = TestCluster::builder().topic("orders", 1).build();
/// let process = TestProcess::new();
/// let start = async { Producer::builder(&cluster.client().await).build().unwrap() };
/// let producer = process.run(start).await;
///
/// let sending = tokio::spawn(process.run(async move { producer.send(Record::to("orders").value("x")).await }));
/// process.freeze_for(Duration::from_secs(70)).await;
/// assert_eq!(cluster.topic("orders").end_offsets(), [0]);
/// sending.await.unwrap().unwrap();
/// # }
/// ```
#[derive(Clone, Default)]
pub struct TestProcess {
    /// While the process is frozen, the tasks that were due to run, in the order in which they fell due.
    waiting: Arc<Mutex<Option<Vec<Waker>>>>,
    poll_limit: Option<Arc<Mutex<PollLimit>>>,
}

/// Counts the polls since the clock last moved.
struct PollLimit {
    limit: u64,
    at: Option<Instant>,
    polls: u64,
}

impl PollLimit {
    fn count(&mut self, now: Instant) -> Result<(), String> {
        if self.at.replace(now) != Some(now) {
            self.polls = 0;
        }
        self.polls += 1;
        match self.polls > self.limit {
            true => Err(format!(
                "a process spins: over {} polls while no time passes",
                self.limit
            )),
            false => Ok(()),
        }
    }
}

impl TestProcess {
    /// A process that is running and has no tasks yet. Clones are the same process.
    pub fn new() -> Self {
        Self::default()
    }

    /// A process whose tasks panic once they have been polled `limit` times in all while no time
    /// passes. A paused clock stands still while any task runs, so a busy loop would otherwise hang
    /// the test, and no timeout could end it.
    pub fn with_poll_limit(limit: u64) -> Self {
        let (at, polls) = (None, 0);
        Self {
            poll_limit: Some(Arc::new(Mutex::new(PollLimit { limit, at, polls }))),
            ..Self::default()
        }
    }

    /// Makes `work` a part of this process, to be awaited or spawned.
    pub fn run<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let process = self.clone();
        behind_gate(Arc::new(move |cx| process.poll_running(cx)), work)
    }

    /// Stops all of its tasks at their next await. Time goes on and their connections stay open, so
    /// replies pile up unread, deadlines pass and sessions expire.
    pub fn freeze(&self) {
        lock(&self.waiting).get_or_insert_default();
    }

    /// Lets its tasks run again.
    pub fn thaw(&self) {
        let waiting = lock(&self.waiting).take();
        waiting.into_iter().flatten().for_each(Waker::wake);
    }

    /// Freezes it, waits that long, and thaws it. Call this from outside the process. Cancelling
    /// leaves it frozen.
    pub async fn freeze_for(&self, time: Duration) {
        self.freeze();
        tokio::time::sleep(time).await;
        self.thaw();
    }

    /// Whether it is frozen now.
    pub fn is_frozen(&self) -> bool {
        lock(&self.waiting).is_some()
    }

    fn poll_running(&self, cx: &Context<'_>) -> Poll<()> {
        if let Some(limit) = &self.poll_limit {
            or_fail(lock(limit).count(Instant::now()));
        }
        let mut state = lock(&self.waiting);
        let Some(waiting) = &mut *state else {
            return Poll::Ready(());
        };
        if !waiting.iter().any(|waker| waker.will_wake(cx.waker())) {
            waiting.push(cx.waker().clone());
        }
        Poll::Pending
    }
}

impl fmt::Debug for TestProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestProcess")
            .field("is_frozen", &self.is_frozen())
            .finish()
    }
}
