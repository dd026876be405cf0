//! Waiting for a codec whose service is down, and saying so in health.

use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::time::Duration;

use futures::future::{Either, poll_immediate, ready};
use tokio::time::{Instant, sleep};

use crate::backoff::Backoff;
use crate::codec::unavailable;
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::health::{Finding, Problem, ProblemBoard, ProblemKind};
use crate::pause::Stopwatch;
use crate::task::lock;

/// A wait that ends within this time is not reported.
const GRACE: Duration = Duration::from_secs(3);

/// The callers of one producer or table that are waiting for a codec. A topic has a problem for as
/// long as any of them has waited for longer than `GRACE`.
#[derive(Debug)]
pub struct CodecOutages {
    seed: u64,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// By topic, the problem and how many callers have it.
    topics: BTreeMap<String, (Finding, usize)>,
    board: ProblemBoard,
}

impl CodecOutages {
    /// `owner` is the name in log events and metrics.
    pub fn new(owner: &str, seed: u64) -> Self {
        let (topics, board) = (BTreeMap::new(), ProblemBoard::new(owner));
        let state = Mutex::new(State { topics, board });
        Self { seed, state }
    }

    /// The current problems.
    pub fn problems(&self, now: Instant) -> Vec<Problem> {
        lock(&self.state).board.problems(now)
    }

    /// How many problems have started so far.
    pub fn started(&self) -> u64 {
        lock(&self.state).board.started()
    }

    /// Repeats `attempt` for up to `limit`, while its error is retriable. One that succeeds without
    /// waiting costs no timer, lock or allocation.
    pub async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        topic: &str,
        limit: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let mut first = pin!(attempt());
        let first = match poll_immediate(&mut first).await {
            Some(Ok(done)) => return Ok(done),
            Some(Err(error)) => Either::Left(ready(Err(error))),
            None => Either::Right(first),
        };
        let mut wait = Wait::new(self, topic, limit);
        let done = Box::pin(async {
            let mut result = wait.watch(pin!(first)).await?;
            let mut backoff = Backoff::for_connecting(self.seed);
            while let Some(error) = result.as_ref().err().filter(|error| error.is_retriable()) {
                wait.cause = error.clone();
                wait.watch(pin!(sleep(backoff.next_delay()))).await?;
                result = wait.watch(pin!(attempt())).await?;
            }
            result
        });
        done.await.map_err(|error| error.with_topic(topic))
    }
}

impl State {
    fn publish(&mut self) {
        let findings = self.topics.values().map(|(finding, _)| finding.clone());
        self.board.update(findings, Instant::now());
    }
}

/// One caller's wait. Dropping it takes back its share of the problem.
struct Wait<'a> {
    outages: &'a CodecOutages,
    topic: &'a str,
    limit: Duration,
    stopwatch: Stopwatch,
    cause: Error,
    is_reported: bool,
}

impl<'a> Wait<'a> {
    fn new(outages: &'a CodecOutages, topic: &'a str, limit: Duration) -> Self {
        let silence = format_args!(
            "a codec for {topic} has had no answer from a service that it needs, such as a schema registry"
        );
        Self {
            outages,
            topic,
            limit,
            stopwatch: Stopwatch::start(),
            cause: unavailable(silence),
            is_reported: false,
        }
    }

    /// Waits for `work`, and fails at the limit.
    async fn watch<T>(&mut self, mut work: Pin<&mut impl Future<Output = T>>) -> Result<T> {
        if self.limit > GRACE {
            if let Some(done) = self.stopwatch.timeout(GRACE, &mut work).await {
                return Ok(done);
            }
            self.report();
        }
        let done = self.stopwatch.timeout(self.limit, work).await;
        done.ok_or_else(|| {
            let error = self.cause.clone().with_kind(ErrorKind::Unavailable);
            error.context(format_args!("gave up after {:?}", self.limit))
        })
    }

    fn report(&mut self) {
        let finding = Finding {
            kind: ProblemKind::RegistryUnavailable,
            cause: self.cause.clone().with_topic(self.topic),
            since: Instant::now() - self.stopwatch.elapsed(),
        };
        let mut state = lock(&self.outages.state);
        let entry = state.topics.entry(self.topic.into());
        let (known, callers) = entry.or_insert_with(|| (finding.clone(), 0));
        known.cause = finding.cause;
        *callers += usize::from(!std::mem::replace(&mut self.is_reported, true));
        state.publish();
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if self.is_reported {
            let mut state = lock(&self.outages.state);
            state.topics.retain(|topic, (_, callers)| {
                *callers -= usize::from(topic == self.topic);
                *callers > 0
            });
            state.publish();
        }
    }
}
