//! The producer's task. It turns news, answers and time into events for the [`Sender`], and carries
//! out the sender's actions. It decides nothing about records.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use steady_kafka_protocol::messages::{ApiVersionsRequest, InitProducerIdRequest};
use steady_kafka_protocol::{ApiKey, BrokerId};
use tokio::time::Instant;

use super::PartitionKey;
use super::accumulator::{Need, TopicTracker};
use super::encoders::Encoders;
use super::guarantees::ProduceFeatures;
use super::partition::Settled;
use super::request::Reply;
use super::sender::{Action, Event, Sender};
use super::shared::Shared;
use super::timeouts::{GRACE, MEMORY};
use super::window::Quota;
use super::window::tuning::TIMER_SLACK;
use crate::cluster::Cluster;
use crate::doctor::check_default_partitioner;
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::health::Meter;
use crate::metrics_push::{MetricsReporter, MetricsSource};
use crate::net::{Broker, Connection, Lane, Pool, Throttle};
use crate::pause::PauseDetector;
use crate::task::lock;

/// How often waits are checked while the producer has records.
const TICK: Duration = Duration::from_millis(250);

/// The end of something that the driver was waiting for.
enum Done {
    Event(Event),
    Dialed(Broker, Result<Connection>),
    KeysChecked(usize, Result<()>),
}

struct Driver<'a> {
    shared: &'a Shared,
    sender: Sender,
    topics: TopicTracker<'a>,
    encoders: Encoders,
    connections: BTreeMap<BrokerId, Connection>,
    /// Each broker's answers, which are taken in the order of their requests.
    replies: BTreeMap<BrokerId, VecDeque<BoxFuture<'static, Reply>>>,
    others: FuturesUnordered<BoxFuture<'a, Done>>,
    /// Connections on which to ask whether a broker is alive.
    liveness_pool: Pool,
    has_dialed: bool,
    next_tick: Option<Instant>,
    close_by: Option<Instant>,
}

pub(super) async fn run(shared: Arc<Shared>, sender: Sender, encoders: Encoders) {
    let mut driver = Driver {
        shared: &shared,
        sender,
        topics: TopicTracker::new(&shared.accumulator, &shared.cluster, shared.timeouts),
        encoders,
        connections: BTreeMap::new(),
        replies: BTreeMap::new(),
        others: FuturesUnordered::new(),
        liveness_pool: shared.cluster.pool(Lane::General),
        has_dialed: false,
        next_tick: None,
        close_by: None,
    };
    let client_id = shared.cluster.settings().client.client_id.clone();
    let mut meter = Meter::new(vec![("client_id", client_id)]);
    let transactional_id = shared.transactions.as_ref().map(|it| it.id().to_string());
    let reporter =
        MetricsReporter::start(&shared.cluster, MetricsSource::Producer(transactional_id));
    let fault = driver.drive(&mut meter).await.err();
    let message = "the producer was closed before the record was confirmed";
    let error = (fault.clone()).unwrap_or_else(|| Error::new(ErrorKind::Closed, message).fatal());
    let close_by = driver.close_by;
    driver.end(&error, Instant::now());
    meter.publish(|readings| shared.metrics().read(readings));
    if let Some(deadline) = close_by {
        reporter.close(deadline).await;
    }
    shared.end(error, fault.is_some());
}

impl Driver<'_> {
    /// Returns when the producer is closed, or cannot go on.
    async fn drive(&mut self, meter: &mut Meter) -> Result<()> {
        let (shared, mut now) = (self.shared, Instant::now());
        let (mut views, mut pauses) = (shared.cluster.watch(), PauseDetector::new(now));
        let (mut timer, mut trim_at) = (pin!(tokio::time::sleep_until(now)), None);
        loop {
            self.catch_up(now);
            if self.close_by.is_some_and(|deadline| now >= deadline) {
                return Ok(());
            }
            let had_dialed = self.has_dialed;
            let has_sent = self.act_until_sent(now);
            if self.has_dialed && !had_dialed {
                self.ask_for_id_early(now);
            }
            if self.close_by.is_some() && shared.accumulator.pending().is_settled() {
                return Ok(());
            }
            // While a tick is pending, this waits for it.
            if self.next_tick.is_none() {
                meter.publish(|readings| shared.metrics().read(readings));
            }
            if self.sender.is_busy() || self.topics.is_looking() || self.close_by.is_some() {
                let period = TICK.min(shared.timeouts.delivery / 8).max(TIMER_SLACK);
                self.next_tick.get_or_insert(now + period);
                trim_at = Some(now + MEMORY);
            } else if trim_at.take_if(|at| now >= *at).is_some() {
                shared.accumulator.pool().trim();
            }
            self.encoders.give_way().await;

            let times = [
                self.sender.next_timeout().filter(|_| !has_sent),
                self.topics.next_deadline(),
                self.next_tick,
                self.close_by,
                trim_at,
            ];
            let timer_at = times.into_iter().flatten().min();
            if let Some(at) = timer_at.filter(|at| *at != timer.deadline()) {
                timer.as_mut().reset(at);
            }
            let mut done = tokio::select! {
                biased;
                view = views.next() => match view.failure.clone().filter(Error::is_fatal) {
                    Some(error) => return Err(error),
                    None => Some(Done::Event(Event::Metadata(view))),
                },
                Some(done) = self.others.next() => Some(done),
                Some(request) = self.encoders.next() => Some(Done::Event(Event::Encoded(request?))),
                done = poll_fn(|cx| poll_reply(&mut self.replies, &shared.cluster, cx)) => Some(done),
                () = tokio::task::coop::consume_budget(), if has_sent => None,
                () = shared.accumulator.mailbox().wait() => None,
                () = &mut timer, if timer_at.is_some() => None,
            };
            now = Instant::now();
            // Without a tick to wake it, the driver may sleep for any time.
            let pause = pauses.observe(now);
            if !pause.is_zero() && self.next_tick.is_some() {
                self.sender.handle(Event::Paused(pause), now);
                self.topics.review(pause, now);
                self.close_by = self.close_by.map(|deadline| deadline + pause);
            }
            while let Some(next) = done {
                self.handle(next, now);
                done =
                    poll_fn(|cx| poll_reply(&mut self.replies, &shared.cluster, cx)).now_or_never();
            }
        }
    }

    fn handle(&mut self, done: Done, now: Instant) {
        let event = match done {
            Done::KeysChecked(topic, result) => {
                return self.topics.handle_key_check(topic, result, now);
            }
            Done::Dialed(broker, dialed) => {
                let features = dialed.and_then(|connection| {
                    let features = ProduceFeatures::of(&connection);
                    self.connections.insert(broker.id, connection);
                    features
                });
                let uplink = self.shared.cluster.link(broker.id).uplink();
                Event::Connected(broker, features, uplink)
            }
            Done::Event(event) => event,
        };
        if let Event::Metadata(view) = &event {
            self.topics.handle_view(view.clone(), now);
        }
        self.sender.handle(event, now);
    }

    /// Takes in what callers, connections and time have done.
    fn catch_up(&mut self, now: Instant) {
        let shared = self.shared;
        for (id, _) in (self.connections).extract_if(.., |_, connection| connection.is_closed()) {
            self.sender.handle(Event::Disconnected(id), now);
        }
        let news = shared.accumulator.mailbox().take(self.sender.linger_size());
        self.topics.pass_deadlines(news.parked_deadlines, now);
        for (topic, need) in news.needs {
            match need {
                Need::Metadata => self.topics.look_up(topic, now),
                Need::KeyCheck => {
                    let name = self.topics.name(topic, now);
                    let limit = shared.timeouts.delivery / 4;
                    let check = check_default_partitioner(&shared.cluster, name, limit);
                    let done = check.map(move |result| Done::KeysChecked(topic, result));
                    self.others.push(done.boxed());
                }
            }
        }
        self.follow_transaction(now);
        for key in news.changed {
            self.collect(key, false, now);
        }
        if let Some(limit) = news.close_within {
            self.close_by = self.close_by.into_iter().chain([now + limit]).min();
            self.sender.handle(Event::Close, now);
        }
        let out_of_memory = news.out_of_memory.into_iter().map(Event::OutOfMemory);
        for event in news
            .flushed_at
            .map(Event::Flush)
            .into_iter()
            .chain(out_of_memory)
        {
            self.sender.handle(event, now);
        }
        if self.next_tick.take_if(|at| now >= *at).is_some() {
            self.tick(now);
        }
    }

    fn tick(&mut self, now: Instant) {
        let quotas = self.shared.pool.throttles(now).into_iter().map(|throttle| {
            let (finding, until) = (throttle.finding(), throttle.until());
            (throttle.broker().id, Quota { finding, until })
        });
        self.sender.handle(Event::Tick(quotas.collect()), now);
        let mut findings = self.topics.review(Duration::ZERO, now);
        for name in findings.iter().filter_map(|missing| missing.cause.topic()) {
            self.shared.cluster.refresh_topic(name);
        }
        findings.extend(self.sender.diagnosis(now).findings());
        findings.retain(|finding| now >= finding.since + GRACE);
        lock(&self.shared.status).board.update(findings, now);
    }

    fn collect(&mut self, key: PartitionKey, seal: bool, now: Instant) {
        let (name, buffered) = self.topics.collect(key, seal, None, now);
        self.follow_transaction(now);
        self.sender
            .handle(Event::Buffered(key, name, buffered), now);
    }

    fn follow_transaction(&mut self, now: Instant) {
        if let Some(transactions) = &self.shared.transactions {
            let status = transactions.with(|machine| machine.status());
            self.sender.handle(Event::Transaction(status), now);
        }
    }

    /// Carries out actions until a request has left, so that answers and other tasks get their turn
    /// between requests. Returns whether one has left.
    fn act_until_sent(&mut self, now: Instant) -> bool {
        while let Some(action) = self.sender.poll_action(now) {
            let is_send = matches!(action, Action::Send(_));
            self.act(action, now);
            if is_send {
                return true;
            }
        }
        false
    }

    fn act(&mut self, action: Action, now: Instant) {
        let shared = self.shared;
        match action {
            Action::Connect(broker) => {
                self.has_dialed = true;
                self.others.push(dial(&shared.pool, broker).boxed());
            }
            Action::Disconnect(id) => {
                self.connections.remove(&id);
                self.replies.remove(&id);
                shared.pool.forget(id);
                self.liveness_pool.forget(id);
            }
            Action::InitProducerId(id, request) => {
                let connection = self.connections.get(&id).cloned().ok_or_else(disconnected);
                self.ask_for_id(id, connection, request);
            }
            Action::Seal(key) => self.collect(key, true, now),
            Action::Stop(key, error) => {
                let (_, buffered) = self.topics.collect(key, true, Some(error), now);
                self.sender.handle(Event::Stopped(key, buffered), now);
            }
            Action::AddToTransaction(key, name) => {
                let transactions = shared.transactions.as_ref();
                if transactions.is_some_and(|t| t.with(|m| m.admit((name, key.partition), now))) {
                    self.sender.handle(Event::Admitted(key), now);
                }
            }
            Action::Encode(request) => {
                if let Some(encoded) = self.encoders.encode(request) {
                    self.sender.handle(Event::Encoded(encoded), now);
                }
            }
            Action::Send(request) => {
                lock(&shared.status)
                    .traffic
                    .count(&request, shared.cluster.timings());
                let id = request.broker;
                let connection = self.connections.get(&id).ok_or_else(disconnected);
                let reply = request.send(connection, shared.settings.acks, shared.timeouts.request);
                self.replies.entry(id).or_default().push_back(reply);
            }
            Action::Settle(settled) => self.settle(settled, now),
            Action::RefreshTopic(name) => shared.cluster.refresh_topic(&name),
            Action::CheckLiveness(broker) => self
                .others
                .push(check_liveness(self.liveness_pool.clone(), broker).boxed()),
            Action::ReportLoss(id, bytes, waited) => {
                shared.cluster.link(id).request_timed_out(bytes, waited)
            }
            Action::Publish(downgrades) => lock(&shared.status).downgrades = downgrades,
        }
    }

    /// Any broker gives out producer ids. So one that the client is connected to is asked while the
    /// first connections to leaders are being opened.
    fn ask_for_id_early(&mut self, now: Instant) {
        let gives_ids =
            |it: &Connection| ProduceFeatures::of(it).is_ok_and(|it| it.guarantees.idempotence);
        if self.shared.transactions.is_none()
            && let Some(connection) = self.shared.cluster.general().find_fresh(gives_ids)
            && let Some(request) = self.sender.poll_producer_id(now)
        {
            self.ask_for_id(connection.broker().id, Ok(connection), request);
        }
    }

    fn ask_for_id(
        &mut self,
        id: BrokerId,
        connection: Result<Connection>,
        request: InitProducerIdRequest,
    ) {
        let reply = async move { connection?.call(&request).await };
        let done = reply.map(move |reply| Done::Event(Event::ProducerId(id, reply)));
        self.others.push(done.boxed());
    }

    fn settle(&mut self, settled: Vec<Settled>, now: Instant) {
        let accumulator = &self.shared.accumulator;
        // The transaction hears of a failure before any caller can see it.
        if let Some(transactions) = &self.shared.transactions
            && let Some(drain) = accumulator.drain_estimate()
        {
            let throttles = self.shared.pool.throttles(now);
            let throttled_until = throttles.iter().filter_map(Throttle::muted_until).max();
            for batch in &settled {
                if let Err(error) = &batch.settlement.result {
                    drain.remove(batch.bytes);
                    transactions.with(|machine| machine.handle_failed_record(error, now));
                    self.follow_transaction(now);
                } else {
                    drain.acknowledge(batch.bytes, throttled_until, now);
                }
            }
        }
        (accumulator.pending()).settle(settled.into_iter().map(|settled| settled.settlement));
    }

    /// Fails the records that are left, each with the reason why it was held up.
    fn end(mut self, error: &Error, now: Instant) {
        for key in self.sender.active() {
            self.collect(key, true, now);
        }
        self.sender.handle(Event::End(error.clone()), now);
        while let Some(action) = self.sender.poll_action(now) {
            if let Action::Settle(settled) = action {
                self.settle(settled, now);
            }
        }
    }
}

fn poll_reply(
    replies: &mut BTreeMap<BrokerId, VecDeque<BoxFuture<'static, Reply>>>,
    cluster: &Cluster,
    cx: &mut Context<'_>,
) -> Poll<Done> {
    for (&id, queue) in replies {
        if let Some(Poll::Ready(reply)) = queue.front_mut().map(|next| next.poll_unpin(cx)) {
            queue.pop_front();
            if let Ok(response) = &reply {
                cluster.follow_hints(&response.into());
            }
            let uplink = cluster.link(id).uplink();
            return Poll::Ready(Done::Event(Event::Response(id, reply, uplink)));
        }
    }
    Poll::Pending
}

/// A connection that cannot carry records is let go for a while. Otherwise the pool would offer it
/// again at once, and an upgrade of the broker would go unnoticed.
fn dial(pool: &Pool, broker: Broker) -> impl Future<Output = Done> {
    // This takes a bootstrap connection now, before the request for a producer id can occupy it.
    let connecting = pool.connect(&broker);
    async move {
        let mut dialed = connecting.await;
        if let Some(error) = (dialed.as_ref().ok()).and_then(|c| ProduceFeatures::of(c).err()) {
            pool.forget(broker.id);
            dialed = Err(error);
            tokio::time::sleep(GRACE).await;
        }
        Done::Dialed(broker, dialed)
    }
}

async fn check_liveness(pool: Pool, broker: Broker) -> Done {
    let was_answered = match pool.connect(&broker).await {
        // Kafka 0.9 has no such request, so each check is the handshake of a new connection.
        Ok(connection) if connection.versions().range(ApiKey::API_VERSIONS).is_none() => {
            pool.forget(broker.id);
            true
        }
        Ok(connection) => {
            let request = ApiVersionsRequest::default();
            connection.send(&request, 0, Duration::ZERO).await.is_ok()
        }
        Err(_) => false,
    };
    Done::Event(Event::Liveness(broker.id, was_answered))
}

fn disconnected() -> Error {
    Error::new(ErrorKind::Network, "the connection has ended")
}
