//! Takes the items of one call to their brokers, in one request for each, until all are settled.
//!
//! Brokers are asked side by side, and one that is slow delays only its own items.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep};

use super::call::{Answers, Call, left_out, mistake};
use super::operation::{Key, Operation};
use super::retry::{Attempts, Effect};
use super::route::{self, Route};
use super::{Admin, Results};
use crate::error::{Annotate, Error, ErrorKind, Outcome, Result};
use crate::net::Broker;

struct Item<K, I> {
    key: K,
    input: I,
    route: Route,
    attempts: Attempts,
}

enum Step<K, I, V> {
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
        ask: impl Fn(Call, Vec<(K, I)>) -> F + Send + Sync,
    ) -> Results<K, V>
    where
        K: Key,
        I: Clone + PartialEq + Send + Sync,
        V: Send,
        F: Future<Output = Answers<K, V>> + Send,
    {
        let (mut results, mut fresh) = (BTreeMap::new(), Vec::new());
        let (seed, now) = (self.cluster.environment().seed(), Instant::now());
        for (key, input) in distinct(items) {
            match input {
                Ok(input) => fresh.push(Item {
                    route: route(&key),
                    attempts: Attempts::new(operation.effect, self.patience, seed, now),
                    key,
                    input,
                }),
                Err(error) => drop(results.insert(key.clone(), Err(operation.failed(&key, error)))),
            }
        }
        let mut work = FuturesUnordered::<BoxFuture<'_, Step<K, I, V>>>::new();
        work.push(self.locate(fresh, Duration::ZERO).boxed());
        while let Some(step) = work.next().await {
            let mut failed = Vec::new();
            match step {
                Step::Routed(items) => {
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
                Step::Answered(items) => {
                    for (item, result) in items {
                        match result {
                            Ok(value) => drop(results.insert(item.key, Ok(value))),
                            Err(error) => failed.push((item, error)),
                        }
                    }
                }
                Step::GaveUp(items) => {
                    for (key, error) in items {
                        results.insert(key.clone(), Err(operation.failed(&key, error)));
                    }
                }
            }
            let (mut again, mut lost, mut longest) = (Vec::new(), Vec::new(), Duration::ZERO);
            for (mut item, error) in failed {
                match item.attempts.handle_failure(error, Instant::now()) {
                    Ok(pause) => {
                        longest = longest.max(pause);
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
        ask: impl Fn(Call) -> F + Send + Sync,
    ) -> Result<V> {
        let ask = |call, _| ask(call).map(|result| Ok(vec![((), result)]));
        let route = |_: &()| route.clone();
        self.run(operation, vec![((), ())], route, ask).await.only()
    }

    /// [`run`](Self::run) with each live broker as an item.
    pub(super) async fn run_everywhere<V: Send, F: Future<Output = Result<V>> + Send>(
        &self,
        operation: Operation,
        ask: impl Fn(Call) -> F + Send + Sync,
    ) -> Result<Results<i32, V>> {
        let view = self.view(Some(Vec::new())).await?;
        let brokers = view.brokers.keys().map(|id| (id.0, ())).collect();
        let ask = |call: Call, _| {
            let id = call.connection.broker().id.0;
            ask(call).map(move |result| Ok(vec![(id, result)]))
        };
        Ok(self
            .run(operation, brokers, |&id| Route::Broker(id), ask)
            .await)
    }

    async fn locate<K, I, V>(&self, items: Vec<Item<K, I>>, pause: Duration) -> Step<K, I, V> {
        if !pause.is_zero() {
            sleep(pause).await;
        }
        let routes = items.iter().map(|item| item.route.clone()).collect();
        let brokers = route::resolve(&self.cluster, routes).await;
        let routed = items.into_iter().map(|item| {
            let broker = brokers.get(&item.route).cloned();
            (item, broker.unwrap_or_else(|| Err(left_out())))
        });
        Step::Routed(routed.collect())
    }

    async fn attempt<K: Key, I: Clone, V, F: Future<Output = Answers<K, V>>>(
        &self,
        operation: Operation,
        broker: Broker,
        items: Vec<Item<K, I>>,
        ask: &impl Fn(Call, Vec<(K, I)>) -> F,
    ) -> Step<K, I, V> {
        let changes = operation.effect != Effect::Reads;
        let inputs = items
            .iter()
            .map(|item| (item.key.clone(), item.input.clone()));
        let mut inputs: Vec<_> = inputs.collect();
        inputs.sort_by(|(a, _), (b, _)| a.cmp(b));
        let answers = match self.pool.connect(&broker).await {
            Ok(connection) => {
                ask(
                    Call {
                        connection,
                        changes,
                    },
                    inputs,
                )
                .await
            }
            Err(error) => Err(error),
        };
        let mut answers = answers.map(BTreeMap::from_iter);
        let answered = items.into_iter().map(|item| {
            let result = match answers.as_mut().map(|answers| answers.remove(&item.key)) {
                Ok(Some(result)) => result,
                Ok(None) => Err(left_out().with_outcome(Outcome::Unknown)),
                Err(error) => Err(error.clone()),
            };
            let result = result.map_err(|error| match (&item.route, error.kind()) {
                // Metadata has just listed it, so this broker has yet to hear of it or has lost it.
                (Route::Leader(_), ErrorKind::UnknownTopic) => error.with_kind(ErrorKind::Broker),
                _ => error,
            });
            (item, result.map_err(|error| error.with_broker(broker.id)))
        });
        Step::Answered(answered.collect())
    }

    /// Says what is behind a coordinator that never came.
    async fn give_up<K, I, V>(&self, mut failed: Vec<(Item<K, I>, Error)>) -> Step<K, I, V> {
        let mut view = None;
        for (item, error) in &mut failed {
            if let Some(key) = item
                .route
                .coordinator_key()
                .filter(|_| error.is_retriable())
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
        Step::GaveUp(
            failed
                .into_iter()
                .map(|(item, error)| (item.key, error))
                .collect(),
        )
    }
}

/// Merges repeats, and refuses an item that is given in two different ways.
fn distinct<K: Ord, I: PartialEq>(items: Vec<(K, I)>) -> BTreeMap<K, Result<I>> {
    let mut all = BTreeMap::new();
    for (key, input) in items {
        match all.entry(key) {
            Entry::Vacant(entry) => drop(entry.insert(Ok(input))),
            Entry::Occupied(entry) if entry.get().as_ref().is_ok_and(|first| *first == input) => {}
            Entry::Occupied(mut entry) => {
                drop(entry.insert(Err(mistake("it is given twice, in different ways"))));
            }
        }
    }
    all
}
