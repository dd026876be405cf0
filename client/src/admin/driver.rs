//! Takes the items of one call to their brokers, in one request for each, until all are settled.
//!
//! Brokers are asked side by side, and one that is slow delays only its own items.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use steady_kafka_protocol::ErrorCode;
use tokio::time::{Instant, sleep};

use super::call::{Answers, BrokerCall, invalid_argument};
use super::operation::{Key, Operation};
use super::retry::{Attempts, Effect};
use super::route::{self, Route};
use super::{Admin, Results};
use crate::error::{Annotate, Error, ErrorKind, Outcome, Result};
use crate::net::{Broker, Connection};
use crate::offsets::left_out;
use crate::pause::Stopwatch;

struct Item<K, I> {
    key: K,
    input: I,
    route: Route,
    attempts: Attempts,
}

enum Progress<K, I, V> {
    Routed(Vec<(Item<K, I>, Result<Broker>)>),
    Answered(Vec<(Item<K, I>, Result<V>)>),
    GaveUp(Vec<(K, Error)>),
}

impl Admin {
    /// Runs `ask` on the broker that `route` gives for each item. `ask` gets its items sorted.
    pub(super) async fn run<K, I, V, F>(
        &self,
        operation: Operation,
        items: Vec<(K, I)>,
        route: impl Fn(&K) -> Route + Send,
        ask: impl Fn(BrokerCall, Vec<(K, I)>) -> F + Send + Sync,
    ) -> Results<K, V>
    where
        K: Key,
        I: Clone + PartialEq + Send + Sync,
        V: Send,
        F: Future<Output = Answers<K, V>> + Send,
    {
        let (mut results, mut fresh) = (BTreeMap::new(), Vec::new());
        let (seed, mut stopwatch) = (self.cluster.environment().seed(), Stopwatch::start());
        for (key, input) in distinct(items) {
            match input {
                Ok(input) => fresh.push(Item {
                    route: route(&key),
                    attempts: Attempts::new(operation.effect, self.retry_for, seed),
                    key,
                    input,
                }),
                Err(error) => drop(results.insert(key.clone(), Err(operation.failed(&key, error)))),
            }
        }
        let mut work = FuturesUnordered::<BoxFuture<'_, Progress<K, I, V>>>::new();
        work.push(self.locate(fresh, Duration::ZERO).boxed());
        while let Some(progress) = stopwatch.run(work.next()).await {
            let mut failed = Vec::new();
            match progress {
                Progress::Routed(items) => {
                    let mut batches = BTreeMap::new();
                    for (item, broker) in items {
                        match broker {
                            Ok(broker) => {
                                let batch = batches.entry(broker.id);
                                batch.or_insert((broker, Vec::new())).1.push(item);
                            }
                            Err(error) => failed.push((item, error)),
                        }
                    }
                    for (broker, batch) in batches.into_values() {
                        work.push(self.attempt(operation, broker, batch, &ask).boxed());
                    }
                }
                Progress::Answered(items) => {
                    for (item, result) in items {
                        match result {
                            Ok(value) => drop(results.insert(item.key, Ok(value))),
                            Err(error) => failed.push((item, error)),
                        }
                    }
                }
                Progress::GaveUp(items) => {
                    for (key, error) in items {
                        results.insert(key.clone(), Err(operation.failed(&key, error)));
                    }
                }
            }
            let (mut again, mut lost, mut longest) = (Vec::new(), Vec::new(), Duration::ZERO);
            for (mut item, error) in failed {
                match item.attempts.handle_failure(error, stopwatch.elapsed()) {
                    Ok(delay) => {
                        longest = longest.max(delay);
                        again.push(item);
                    }
                    Err(error) => lost.push((item, error)),
                }
            }
            if !lost.is_empty() {
                work.push(self.give_up(lost).boxed());
            }
            if !again.is_empty() {
                work.push(self.locate(again, longest).boxed());
            }
        }
        Results(results)
    }

    /// [`run`](Self::run) for a call that has no items.
    pub(super) async fn run_one<V: Send, F: Future<Output = Result<V>> + Send>(
        &self,
        operation: Operation,
        route: Route,
        ask: impl Fn(BrokerCall) -> F + Send + Sync,
    ) -> Result<V> {
        let ask = |call, _| ask(call).map(|result| Ok(vec![((), result)]));
        let route = |_: &()| route.clone();
        self.run(operation, vec![((), ())], route, ask).await.only()
    }

    /// [`run`](Self::run) with each live broker as an item.
    pub(super) async fn run_everywhere<V: Send, F: Future<Output = Result<V>> + Send>(
        &self,
        operation: Operation,
        ask: impl Fn(BrokerCall) -> F + Send + Sync,
    ) -> Result<Results<i32, V>> {
        let view = self.view(Some(Vec::new())).await?;
        let brokers = view.brokers.keys().map(|id| (id.0, ())).collect();
        let ask = |call: BrokerCall, _| {
            let id = call.connection.broker().id.0;
            ask(call).map(move |result| Ok(vec![(id, result)]))
        };
        Ok(self
            .run(operation, brokers, |&id| Route::Broker(id), ask)
            .await)
    }

    async fn locate<K, I, V>(&self, items: Vec<Item<K, I>>, delay: Duration) -> Progress<K, I, V> {
        if !delay.is_zero() {
            sleep(delay).await;
        }
        let routes = items.iter().map(|item| item.route.clone()).collect();
        let brokers = route::resolve(&self.cluster, routes).await;
        let routed = items.into_iter().map(|item| {
            let broker = brokers.get(&item.route).cloned();
            (item, broker.unwrap_or_else(|| Err(left_out())))
        });
        Progress::Routed(routed.collect())
    }

    async fn attempt<K: Key, I: Clone, V, F: Future<Output = Answers<K, V>>>(
        &self,
        operation: Operation,
        broker: Broker,
        items: Vec<Item<K, I>>,
        ask: &impl Fn(BrokerCall, Vec<(K, I)>) -> F,
    ) -> Progress<K, I, V> {
        let changes = operation.effect != Effect::Reads;
        let inputs = items
            .iter()
            .map(|item| (item.key.clone(), item.input.clone()));
        let mut inputs: Vec<_> = inputs.collect();
        inputs.sort_by(|(a, _), (b, _)| a.cmp(b));
        let connection = self.connect(&broker, changes).await;
        let answers = match connection.clone() {
            Ok(connection) => {
                ask(
                    BrokerCall {
                        connection,
                        changes,
                    },
                    inputs,
                )
                .await
            }
            Err(error) => Err(error),
        };
        // A broker that refuses an item for a quota gives the throttle time only once, for the reply.
        let throttle = connection.ok().and_then(|it| it.throttle(Instant::now()));
        let throttle = throttle.map(|throttle| throttle.error());
        let mut answers = answers.map(BTreeMap::from_iter);
        let answered = items.into_iter().map(|item| {
            let result = match answers.as_mut().map(|answers| answers.remove(&item.key)) {
                Ok(Some(result)) => result,
                Ok(None) => Err(left_out().with_outcome(Outcome::Unknown)),
                Err(error) => Err(error.clone()),
            };
            let result = result.map_err(|error| match (&item.route, error.kind()) {
                // Metadata has just listed the topic, so this broker is out of date and a retry may help.
                (Route::Leader(_), ErrorKind::UnknownTopic) => error.with_kind(ErrorKind::Broker),
                _ if is_throttled(&error) => throttle.clone().unwrap_or(error),
                _ => error,
            });
            (item, result.map_err(|error| error.with_broker(broker.id)))
        });
        Progress::Answered(answered.collect())
    }

    /// A connection to `broker`, unless a quota would hold a request back for longer than the request
    /// timeout. The call's retries then decide how long to wait, and their error names the quota.
    async fn connect(&self, broker: &Broker, changes: bool) -> Result<Connection> {
        let pool = if changes {
            &self.change_pool
        } else {
            &self.read_pool
        };
        let connection = pool.connect(broker).await?;
        let (now, timeout) = (
            Instant::now(),
            self.cluster.settings().client.request_timeout,
        );
        match connection.throttle(now) {
            Some(throttle) if throttle.until() - now > timeout => Err(throttle.error()),
            _ => Ok(connection),
        }
    }

    /// Ends the items that are not tried again, and says why a missing coordinator is missing.
    async fn give_up<K, I, V>(&self, mut failed: Vec<(Item<K, I>, Error)>) -> Progress<K, I, V> {
        let mut view = None;
        for (item, error) in &mut failed {
            if let Route::Coordinator(key) = &item.route
                && error.is_retriable()
                && !is_throttled(error)
            {
                if view.is_none() {
                    view = self
                        .cluster
                        .describe(Some(&[key.topic().into()]))
                        .await
                        .ok();
                }
                *error = key.explain(error.clone(), view.get_or_insert_default());
            }
        }
        Progress::GaveUp(
            failed
                .into_iter()
                .map(|(item, error)| (item.key, error))
                .collect(),
        )
    }
}

fn is_throttled(error: &Error) -> bool {
    error.code() == Some(ErrorCode::THROTTLING_QUOTA_EXCEEDED.0)
}

/// Merges repeats, and refuses an item that is given in two different ways.
fn distinct<K: Ord, I: PartialEq>(items: Vec<(K, I)>) -> BTreeMap<K, Result<I>> {
    let mut all = BTreeMap::new();
    for (key, input) in items {
        match all.entry(key) {
            Entry::Vacant(entry) => drop(entry.insert(Ok(input))),
            Entry::Occupied(entry) if entry.get().as_ref().is_ok_and(|first| *first == input) => {}
            Entry::Occupied(mut entry) => {
                drop(entry.insert(Err(invalid_argument(
                    "it is given twice, in different ways",
                ))));
            }
        }
    }
    all
}
