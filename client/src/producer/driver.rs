//! The task that moves requests, replies and time for a [`Sender`].

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use steady_kafka_protocol::BrokerId;
use steady_kafka_protocol::messages::InitProducerIdResponse;
use tokio::time::Instant;

use super::encoders::Encoders;
use super::guarantees::Dialect;
use super::request::Reply;
use super::sender::{Action, Sender};
use super::shared::Shared;
use super::{ProducerMetrics, key_sample};
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::health::Meter;
use crate::net::{Broker, Connection, Pool};
use crate::task::lock;

/// After this much encoding the connection gets its turn, while the bytes are still in the cache.
const YIELD_AFTER: Duration = Duration::from_micros(10);
/// How long a broker that has no version of Produce for us is left alone.
const UNUSABLE_PAUSE: Duration = Duration::from_secs(2);

/// The end of something that a request was waiting for.
enum Prelude {
    Dialed(BrokerId, Result<Connection>),
    Identified(BrokerId, Result<InitProducerIdResponse>),
    KeysChecked(usize, Result<()>),
}

struct Driver {
    shared: Arc<Shared>,
    sender: Sender,
    encoders: Encoders,
    preludes: FuturesUnordered<BoxFuture<'static, Prelude>>,
    replies: Replies,
    meter: Meter,
}

/// Each broker's replies, which are taken in the order of their requests.
#[derive(Default)]
struct Replies(BTreeMap<BrokerId, VecDeque<BoxFuture<'static, Reply>>>);

impl Replies {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<(BrokerId, Reply)> {
        for (broker, replies) in &mut self.0 {
            if let Some(Poll::Ready(reply)) = replies.front_mut().map(|next| next.poll_unpin(cx)) {
                replies.pop_front();
                return Poll::Ready((*broker, reply));
            }
        }
        Poll::Pending
    }
}

pub(super) async fn run(shared: Arc<Shared>) {
    let client_id = shared.cluster.settings().client.client_id.clone();
    let mut driver = Driver {
        sender: Sender::new(shared.clone(), shared.cluster.view(), Instant::now()),
        encoders: Encoders::new(&shared),
        preludes: FuturesUnordered::new(),
        replies: Replies::default(),
        meter: Meter::new(vec![("client_id", client_id)]),
        shared: shared.clone(),
    };
    let fault = driver.drive().await.err();
    let error = fault.clone().unwrap_or_else(|| {
        Error::new(
            ErrorKind::Closed,
            "the producer was closed before the record was confirmed",
        )
        .fatal()
    });
    driver.sender.fail_all(&error, Instant::now());
    driver.publish();
    drop(driver);
    shared.end(error, fault.is_some());
}

impl Driver {
    /// Returns when the producer is closed, or cannot go on.
    async fn drive(&mut self) -> Result<()> {
        let shared = self.shared.clone();
        let mut views = shared.cluster.watch();
        let mut timer = pin!(tokio::time::sleep_until(Instant::now()));
        loop {
            let now = Instant::now();
            self.sender.catch_up(now);
            if self.sender.is_finished(now) {
                return Ok(());
            }
            let (busy, wake_at) = match self.sender.poll_action(now) {
                Ok(action) => (self.act(action).await.map(|()| true)?, None),
                Err(wake_at) => (false, wake_at),
            };
            self.publish();
            if let Some(at) = wake_at.filter(|at| *at != timer.deadline()) {
                timer.as_mut().reset(at);
            }
            tokio::select! {
                biased;
                view = views.next() => {
                    if let Some(error) = view.failure.clone().filter(Error::is_fatal) {
                        return Err(error);
                    }
                    self.sender.handle_view(view, Instant::now());
                }
                Some(prelude) = self.preludes.next() => match prelude {
                    Prelude::Dialed(broker, dialed) => self.sender.handle_dialed(broker, dialed),
                    Prelude::Identified(broker, reply) => self.sender.handle_identity(broker, reply, Instant::now()),
                    Prelude::KeysChecked(topic, result) => {
                        lock(&shared.accumulator).handle_key_check(topic, result, &shared);
                        shared.changed.notify_waiters();
                    }
                },
                first = poll_fn(|cx| self.replies.poll_next(cx)) => {
                    let mut next = Some(first);
                    while let Some((broker, reply)) = next {
                        self.sender.handle_reply(broker, reply, Instant::now());
                        next = poll_fn(|cx| self.replies.poll_next(cx)).now_or_never();
                    }
                }
                () = tokio::task::coop::consume_budget(), if busy => {}
                () = shared.wake.notified() => {}
                () = &mut timer, if wake_at.is_some() => {}
            }
        }
    }

    fn publish(&mut self) {
        let Self { meter, shared, .. } = self;
        meter.publish(|readings| ProducerMetrics::of(shared).read(readings));
    }

    async fn act(&mut self, action: Action) -> Result<()> {
        match action {
            Action::Dial(broker) => {
                let dial = dial(self.shared.pool.clone(), broker.clone());
                self.preludes.push(
                    dial.map(move |dialed| Prelude::Dialed(broker.id, dialed))
                        .boxed(),
                );
            }
            Action::Identify(connection, request) => {
                let ask = async move {
                    Prelude::Identified(connection.broker().id, connection.call(&request).await)
                };
                self.preludes.push(ask.boxed());
            }
            Action::CheckKeys(topic, name) => {
                let check = key_sample::check(self.shared.clone(), name);
                let checked = move |result| Prelude::KeysChecked(topic, result);
                self.preludes.push(check.map(checked).boxed());
            }
            Action::Produce(first) => {
                let effort = first.effort(self.shared.codec);
                let threads = self.encoders.threads_for(effort);
                let requests = self.sender.with_followers(first, threads, Instant::now());
                for request in self.encoders.encode(requests, effort).await? {
                    let reply = request.send(self.sender.request_timeout());
                    let replies = self.replies.0.entry(request.connection.broker().id);
                    replies.or_default().push_back(reply);
                    self.sender.handle_sent(&request, Instant::now());
                }
                if effort >= YIELD_AFTER {
                    tokio::task::yield_now().await;
                }
            }
        }
        Ok(())
    }
}

/// A connection that cannot carry records is let go, or the pool would offer it again at once, and
/// an upgrade of the broker would go unnoticed.
async fn dial(pool: Pool, broker: Broker) -> Result<Connection> {
    let connection = pool.connect(&broker).await?;
    if let Err(error) = Dialect::of(&connection) {
        pool.forget(broker.id);
        tokio::time::sleep(UNUSABLE_PAUSE).await;
        return Err(error);
    }
    Ok(connection)
}
