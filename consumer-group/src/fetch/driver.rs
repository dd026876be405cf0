//! The connections and requests of the fetch loop: at most one fetch to each broker at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::StreamExt;
use futures::future::{BoxFuture, join_all};
use futures::stream::FuturesUnordered;
use steady_kafka_client::internal::{Annotate, Broker, Cluster, Lane, Pool, SharedName, View};
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::BrokerId;
use steady_kafka_protocol::compression::Decompressor;
use steady_kafka_protocol::messages::FetchRequest;
use tokio::time::Instant;

use super::Policy;
use super::ends::EndWatch;
use super::ingest::{Ingest, Rules};
use super::lookup::{self, Answer, Lookup};
use super::planner::{Planner, Target};
use super::sizing::Conditions;
use super::source::{Exchange, Source};
use crate::buffer::{Inbox, Shared, SlotId};
use crate::settings::ConsumerSettings;
use crate::support::Alarm;

type Answers = (Vec<Lookup>, Vec<Result<Answer>>);

pub(crate) struct Fetcher {
    cluster: Cluster,
    pool: Pool,
    planner: Planner,
    rules: Rules,
    sources: BTreeMap<BrokerId, Source>,
    lookups: FuturesUnordered<BoxFuture<'static, Answers>>,
    ends: EndWatch,
}

impl Fetcher {
    pub(crate) fn new(cluster: Cluster, settings: &ConsumerSettings, policy: Policy) -> Self {
        let rack = cluster.settings().client.rack.clone().unwrap_or_default();
        Self {
            pool: cluster.pool(Lane::Fetch),
            planner: Planner::new(settings.clone(), policy, rack),
            rules: Rules {
                policy,
                isolation: settings.isolation,
                view: cluster.view(),
                decompressor: Decompressor::default(),
            },
            sources: BTreeMap::new(),
            lookups: FuturesUnordered::new(),
            ends: EndWatch::default(),
            cluster,
        }
    }

    pub(crate) fn handle_view(&mut self, view: Arc<View>, inbox: &mut Inbox) {
        for slot in inbox.slots.iter_mut() {
            let cursor = &mut slot.cursor;
            let topic = view.topics.get(slot.partition.name());
            cursor.is_obsolete |= topic.is_some_and(|topic| cursor.is_replaced_by(topic.id));
            cursor.is_topic_missing = view.lacks(slot.partition.topic());
            // What it lacked may be in this view, so it need not sit out its back-off.
            if cursor.route.take().is_none() {
                cursor.not_before = None;
            }
        }
        self.rules.view = view;
    }

    /// Starts every look-up and fetch that is due.
    pub(crate) fn step(&mut self, inbox: &mut Inbox, alarm: &mut Alarm) {
        let survey = self.planner.survey(inbox, &self.rules.view, alarm);
        if survey.wants_metadata {
            self.cluster.refresh();
        }
        for (broker, lookups) in survey.lookups.into_values() {
            self.look_up(&broker, lookups);
            // A fetch will follow, so its handshake need not wait for the answer.
            let seed = || self.cluster.environment().seed();
            self.sources.entry(broker.id).or_insert_with(|| {
                let mut source = Source::new(broker, seed(), alarm.now);
                source.dial.start(self.pool.connect(&source.broker));
                source
            });
        }
        let is_needed = |source: &Source| {
            survey
                .readers
                .get(&source.broker.id)
                .is_some_and(|(b, _)| b.address == source.broker.address)
        };
        let is_gone = |source: &Source| {
            self.rules
                .view
                .brokers
                .get(&source.broker.id)
                .is_none_or(|b| b.address != source.broker.address)
        };
        let gone = self
            .sources
            .values()
            .filter(|source| is_gone(source) && !is_needed(source));
        for id in gone.map(|source| source.broker.id).collect::<Vec<_>>() {
            if let Some(source) = self.disconnect(id) {
                source.abandon(inbox, alarm.now);
            }
        }
        let share = inbox.budget.prefetch_limit() / survey.readers.len().max(1);
        let mut readers: Vec<_> = survey.readers.into_values().collect();
        readers.sort_by_key(|(broker, _)| self.planner.turn(broker.id));
        for (broker, ids) in readers {
            self.fetch(broker, &ids, share, inbox, alarm);
        }
        self.ends.step(&self.cluster, inbox, alarm.now);
    }

    fn look_up(&mut self, broker: &Broker, mut lookups: Vec<Lookup>) {
        lookups.sort_by(|a, b| a.partition.cmp(&b.partition));
        let (connecting, isolation) =
            (self.cluster.general().connect(broker), self.rules.isolation);
        self.lookups.push(Box::pin(async move {
            let answers = match connecting.await {
                Ok(connection) => super::offsets::ask(&connection, &lookups, isolation).await,
                Err(error) => vec![Err(error); lookups.len()],
            };
            (lookups, answers)
        }));
    }

    fn fetch(
        &mut self,
        broker: Broker,
        ids: &[SlotId],
        share: usize,
        inbox: &mut Inbox,
        alarm: &mut Alarm,
    ) {
        let exchanges = self
            .sources
            .values()
            .filter_map(|source| source.exchange.as_ref());
        let reserved = exchanges
            .map(|e| e.size.saturating_sub(e.ingest.bytes))
            .sum();
        let seed = || self.cluster.environment().seed();
        let source = (self.sources.entry(broker.id))
            .or_insert_with(|| Source::new(broker, seed(), alarm.now));
        if source.exchange.is_some() || !source.dial.is_idle() || !alarm.reached(source.not_before)
        {
            return;
        }
        source.heard_at = source
            .busy_at
            .map_or(alarm.now, |until| until.max(alarm.now));
        let Some(connection) = self.pool.open(&source.broker) else {
            return source.dial.start(self.pool.connect(&source.broker));
        };
        let version = match connection.versions().highest::<FetchRequest>() {
            Ok(version) => version,
            Err(error) => return source.fail_all(&connection.locate(error), inbox, alarm.now),
        };
        let link = connection.link();
        let target = Target {
            broker: source.broker.id,
            version,
            conditions: Conditions {
                link_size: link.download_size(),
                rate: link.download_rate(),
                round_trip: link.round_trip().unwrap_or_default(),
                limit: share.min(self.planner.settings.fetch_max_bytes),
                behind: 0,
            },
            batch_size: source.batch_size,
            reserved,
            session: &mut source.session,
        };
        let Some(plan) = self.planner.plan(inbox, ids, target, alarm) else {
            return;
        };
        let ingest = Ingest::new(source.broker.clone(), plan.expected);
        let wait = Duration::from_millis(plan.request.max_wait_ms as u64);
        match connection.fetch(&plan.request, plan.version) {
            Ok(reply) => {
                inbox.counters.fetches += 1;
                let waited_by = (!wait.is_zero()).then(|| alarm.now + wait / 2);
                let received = connection.received();
                source.exchange = Some(Exchange {
                    connection,
                    reply,
                    ingest,
                    size: plan.size,
                    waited_by,
                    received,
                });
            }
            Err(error) => {
                source.session.reset();
                ingest.abandon(inbox, Some(&error), alarm.now);
                inbox.wake_driver();
            }
        }
    }

    /// Applies what has arrived. Ready when a request has ended, so that there is more to plan.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, shared: &Shared) -> Poll<()> {
        let (mut has_ended, mut wants_metadata) = (false, false);
        self.ends.poll(cx, shared);
        while let Poll::Ready(Some((lookups, answers))) = self.lookups.poll_next_unpin(cx) {
            has_ended = true;
            wants_metadata |= answers.iter().any(Result::is_err);
            shared.with(|inbox| {
                for (lookup, answer) in lookups.iter().zip(answers) {
                    lookup::apply(
                        inbox,
                        lookup,
                        answer,
                        self.rules.policy.on_gap,
                        Instant::now(),
                    );
                }
            });
        }
        for source in self.sources.values_mut() {
            if let Poll::Ready(was_smooth) = source.poll(cx, shared, &mut self.rules) {
                has_ended = true;
                wants_metadata |= !was_smooth;
            }
        }
        if wants_metadata {
            self.cluster.refresh();
        }
        if has_ended {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    /// Blames a broker that has been silent for `patience`, well before its connection times out.
    pub(crate) fn notice_silence(&mut self, inbox: &mut Inbox, patience: Duration, now: Instant) {
        for source in self.sources.values_mut() {
            if let Some(exchange) = &mut source.exchange {
                let received = exchange.connection.received();
                if std::mem::replace(&mut exchange.received, received) != received {
                    source.heard_at = source.heard_at.max(now);
                    source.busy_at = source.busy_at.max(exchange.ingest.has_begun.then_some(now));
                }
            }
        }
        let patience = patience + self.planner.settings.fetch_max_wait;
        for slot in inbox.slots.iter_mut() {
            let cursor = &mut slot.cursor;
            let waited_for = match cursor.asked.filter(|asked| asked.is_lookup) {
                Some(asked) => cursor.route.as_ref().map(|route| (&route.leader, asked.at)),
                None => (cursor
                    .source()
                    .and_then(|broker| self.sources.get(&broker.id)))
                .filter(|source| source.exchange.is_some() || !source.dial.is_idle())
                .map(|source| (&source.broker, source.heard_at)),
            };
            if let Some((broker, since)) = waited_for.filter(|(_, since)| now >= *since + patience)
            {
                let message =
                    format!("{broker} does not answer. Check that broker and the network to it");
                let error = Error::new(ErrorKind::Timeout, message).with_broker(broker.id);
                cursor.suspect(error, since);
                self.cluster.refresh();
            }
        }
    }

    /// When records last flowed from `broker`, or until when it throttles this client.
    pub(crate) fn busy_at(&self, broker: BrokerId) -> Option<Instant> {
        self.sources.get(&broker)?.busy_at
    }

    /// Starts afresh with the metadata and, if one is given, with `broker`.
    pub(crate) fn restart(&mut self, broker: Option<BrokerId>, inbox: &mut Inbox, now: Instant) {
        self.cluster.refresh();
        if let Some(old) = broker.and_then(|id| self.disconnect(id)) {
            let mut new = Source::new(old.broker.clone(), self.cluster.environment().seed(), now);
            // The broker keeps a session until a fetch names it.
            new.session = old.abandon(inbox, now);
            self.sources.insert(new.broker.id, new);
        }
    }

    /// Ends the fetch sessions. A broker has room for few, and keeps an idle one until another
    /// client needs the place and two minutes have passed.
    pub(crate) fn close(&self) -> impl Future<Output = ()> + use<> {
        let farewells = self.sources.values().filter_map(|source| {
            let (request, version) = source.session.farewell()?;
            // On its own connection the request would wait behind a long poll.
            let pool = match source.exchange {
                Some(_) => self.cluster.general(),
                None => &self.pool,
            };
            let connecting = pool.connect(&source.broker);
            Some(async move {
                connecting
                    .await
                    .ok()?
                    .send(&request, version, Duration::ZERO)
                    .await
                    .ok()
            })
        });
        let farewells = join_all(farewells.collect::<Vec<_>>());
        async { drop(farewells.await) }
    }

    /// Drops the connection to `broker`. Its partitions keep their places.
    fn disconnect(&mut self, broker: BrokerId) -> Option<Source> {
        self.pool.forget(broker);
        self.sources.remove(&broker)
    }
}
