//! What a whole service asks of the runner, on paused time.

mod batches;
mod context;
mod outages;
mod quick_calls;
mod retry_topics;
mod state;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use steady_kafka::*;
use steady_kafka_integration_tests::within;
use steady_kafka_testkit::{TestCluster, TestRecord};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::speak;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
/// Longer than `max.poll.interval.ms`, and than any timeout of the client.
const LONG: Duration = Duration::from_secs(7 * 60);
const HOUR: Duration = Duration::from_secs(3600);

fn holding(count: usize, partitions: i32) -> TestCluster {
    let builder = TestCluster::builder().topic("t", partitions);
    let cluster = (builder.topic("soon", 2).topic("later", 1).topic("dead", 1)).build();
    add(&cluster, 0..count);
    cluster
}

/// Record `n` has the value `n`, and the key `n % 12`. It is in partition `n % partitions`.
fn add(cluster: &TestCluster, numbers: std::ops::Range<usize>) {
    let partitions = cluster.topic("t").end_offsets().len();
    for partition in 0..partitions {
        let here = numbers.clone().filter(|n| n % partitions == partition);
        let record = |n: usize| TestRecord::new(n.to_string()).with_key((n % 12).to_string());
        (cluster.partition("t", partition as i32)).append_in_batches(20, here.map(record));
    }
}

async fn member_of(cluster: &TestCluster, group: &str, start: Start) -> ConsumerBuilder {
    speak(Consumer::builder(&cluster.client().await, group, start).topic("t"))
}

async fn member(cluster: &TestCluster) -> ConsumerBuilder {
    member_of(cluster, "g", Start::Earliest).await
}

async fn runner(cluster: &TestCluster) -> Runner {
    Runner::new(member(cluster).await.join().await.unwrap())
}

fn committed(cluster: &TestCluster) -> i64 {
    cluster.group("g").committed("t").iter().flatten().sum()
}

async fn commits(cluster: &TestCluster, count: i64) {
    within(2 * HOUR, "the commit", async || committed(cluster) == count).await;
}

fn number(message: &Message) -> usize {
    let value = str::from_utf8(message.value().unwrap()).unwrap();
    value.parse().unwrap()
}

fn kinds(control: &Control) -> Vec<ProblemKind> {
    let mut kinds = Vec::from_iter(control.health().problems().iter().map(Problem::kind));
    kinds.dedup();
    kinds
}

fn needs_no_restart(control: &Control) -> bool {
    !(control.health().problems().iter()).any(Problem::restart_may_help)
}

/// What handlers have noted, in order.
struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Clone> Log<T> {
    fn new() -> Self {
        Self(Arc::default())
    }

    fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    async fn reaches(&self, count: usize) {
        let is_reached = async || self.0.lock().unwrap().len() >= count;
        within(2 * HOUR, "the handlers", is_reached).await;
    }
}

fn sorted(numbers: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut numbers = Vec::from_iter(numbers);
    numbers.sort_unstable();
    numbers
}

/// A runner at work.
struct Service {
    control: Control,
    task: JoinHandle<Result<()>>,
}

impl Service {
    fn start<S, F>(runner: Runner<S>, run: impl FnOnce(Runner<S>) -> F) -> Self
    where
        S: Send + Sync + 'static,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (control, task) = (runner.control(), tokio::spawn(run(runner)));
        Self { control, task }
    }

    /// The handler notes each record that it has not failed on.
    fn each<S: Send + Sync + 'static>(
        runner: Runner<S>,
        done: &Log<usize>,
        handle: impl Fn(&Message, &HandlerContext<S>) -> Result<(), HandlerError>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let done = done.clone();
        Self::start(runner, |runner| {
            runner.run_with(move |message, context| {
                std::future::ready(handle(&message, &context).map(|()| done.push(number(&message))))
            })
        })
    }

    /// The handler takes a second for a batch, and notes each that it has not failed on.
    fn batches<S: Send + Sync + 'static>(
        runner: Runner<S>,
        done: &Log<Vec<usize>>,
        handle: impl Fn(&[Message], &HandlerContext<S>) -> Result<(), HandlerError>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let (done, handle) = (done.clone(), Arc::new(handle));
        Self::start(runner, |runner| {
            runner.run_batches(move |batch, context| {
                let (done, handle) = (done.clone(), handle.clone());
                async move {
                    sleep(SECOND).await;
                    handle(&batch, &context).map(|()| done.push(batch.iter().map(number).collect()))
                }
            })
        })
    }

    async fn ended(self) -> Result<()> {
        let ended = tokio::time::timeout(2 * HOUR, self.task).await;
        ended.expect("the runner ends").unwrap()
    }

    async fn stop(self) -> Result<()> {
        self.control.shutdown(25 * SECOND);
        self.ended().await
    }
}

#[tokio::test(start_paused = true)]
async fn settings_that_cannot_work_are_refused_before_any_record_is_handled() {
    let (cluster, done) = (holding(1, 1), Log::new());
    cluster
        .topic("later")
        .set_config("cleanup.policy", "compact");
    cluster.topic("dead").set_config("retention.ms", 60_000);
    let tiers = |runner: Runner, topic| runner.retry_topics([(topic, MINUTE)]).allow_reordering();
    let external = member(&cluster).await.external_offsets();
    let reader = Reader::builder(&cluster.client().await).topic("t");
    let mut mistakes = vec![
        ("run_batches", runner(&cluster).await.batches(5, SECOND)),
        ("at least 1", runner(&cluster).await.batches(0, SECOND)),
        (
            "max.poll.interval.ms",
            runner(&cluster).await.batches(5, HOUR),
        ),
        ("rate limit", runner(&cluster).await.rate_limit(0, SECOND)),
        (
            "allow_reordering",
            runner(&cluster).await.retry_topics([("soon", SECOND)]),
        ),
        (
            "of its own",
            tiers(runner(&cluster).await, "soon").dead_letter("soon"),
        ),
        ("compacted", tiers(runner(&cluster).await, "later")),
        ("retention.ms", tiers(runner(&cluster).await, "dead")),
        (
            "retry topic \"none\"",
            tiers(runner(&cluster).await, "none"),
        ),
        (
            "partition_state",
            runner(&cluster).await.resume_from(|()| Position::End),
        ),
        (
            "in a group",
            tiers(Runner::from_reader(reader.open().await.unwrap()), "soon"),
        ),
    ];
    mistakes.push(("resume_from", Runner::new(external.join().await.unwrap())));
    for (words, runner) in mistakes {
        let error = Service::each(runner, &done, |_, _| Ok(()))
            .ended()
            .await
            .unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
    assert!(done.all().is_empty());
}
