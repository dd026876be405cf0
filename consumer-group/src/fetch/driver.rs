//! The connections and requests of the fetch loop.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::{self, BoxFuture, join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use steady_kafka_client::internal::{
    Annotate, Broker, Cluster, Connection, Lane, LeaderHints, OngoingError, Pool, Throttle, View,
};
use steady_kafka_client::{Error, ErrorKind, Result, TopicPartition};
use steady_kafka_protocol::BrokerId;
use steady_kafka_protocol::compression::Decompressor;
use tokio::time::Instant;

use super::FetchPolicy;
use super::broker::{BrokerActivity, BrokerFetcher, FetchContext};
use super::ends::EndWatch;
use super::ingest::IngestContext;
use super::lookup::{self, Answer, Lookup, Resolved};
use super::router::{FetchRouter, Routes};
use super::state::{FetchState, Request};
use crate::buffer::{FetchNeed, PartitionId, Shared, reclaim};
use crate::settings::ConsumerSettings;
use crate::support::Alarm;

type Answers = (Vec<Lookup>, Vec<Result<Answer>>);

/// How fetching goes for one partition.
pub(crate) struct FetchStatus<'a> {
    pub(crate) error: Option<&'a OngoingError>,
    /// The broker that is being asked about it.
    pub(crate) broker: Option<BrokerId>,
    pub(crate) activity: BrokerActivity,
}

pub(crate) struct Fetcher {
    shared: Arc<Shared>,
    cluster: Cluster,
    pool: Pool,
    settings: ConsumerSettings,
    router: FetchRouter,
    brokers: BTreeMap<BrokerId, BrokerFetcher>,
    ingest: IngestContext,
    lookups: FuturesUnordered<BoxFuture<'static, Answers>>,
    ends: EndWatch,
}

impl Fetcher {
    pub(crate) fn new(
        shared: Arc<Shared>,
        cluster: Cluster,
        settings: &ConsumerSettings,
        policy: FetchPolicy,
    ) -> Self {
        Self {
            shared,
            pool: cluster.pool_for_records(Lane::Fetch),
            settings: settings.clone(),
            router: FetchRouter::new(cluster.view(), policy.on_gap, cluster.environment().seed()),
            brokers: BTreeMap::new(),
            ingest: IngestContext {
                isolation: settings.isolation,
                stop_at_end: policy.stop_at_end,
                decompressor: Decompressor::default(),
                hints: LeaderHints::default(),
            },
            lookups: FuturesUnordered::new(),
            ends: EndWatch::default(),
            cluster,
        }
    }

    pub(crate) fn handle_view(&mut self, view: Arc<View>) {
        self.brokers.retain(|id, fetcher| {
            match view.brokers.get(id) {
                Some(broker) if broker.address == fetcher.broker().address => {}
                Some(moved) => fetcher.reconnect(moved.clone(), &self.pool),
                None => self.pool.forget(*id),
            }
            view.brokers.contains_key(id)
        });
        (self.shared).with(|state| self.router.handle_view(view, &state.buffer));
    }

    /// Starts every look-up and fetch that is due.
    pub(crate) fn step(&mut self, alarm: &mut Alarm) {
        let routes = (self.shared).with(|state| self.router.poll(&mut state.buffer, alarm.now));
        self.follow(routes, alarm.now);

        let mut reserved = self.brokers.values().filter_map(|it| it.reserved()).sum();
        let in_use = self
            .brokers
            .values_mut()
            .filter(|it| it.session().len() > 0);
        let mut in_use: Vec<_> = in_use.collect();
        in_use.sort_by_key(|fetcher| fetcher.last_fetch());
        let mut context = FetchContext {
            shared: &self.shared,
            pool: &self.pool,
            router: &mut self.router,
            settings: &self.settings,
            rack: self
                .cluster
                .settings()
                .client
                .rack
                .as_deref()
                .unwrap_or_default(),
        };
        let (brokers, mut lacks_room) = (in_use.len(), false);
        for fetcher in in_use.into_iter().filter(|it| it.reserved().is_none()) {
            lacks_room |= fetcher.step(&mut context, (brokers, reserved), alarm);
            reserved += fetcher.reserved().unwrap_or(0);
        }

        let reclaim_at = self.shared.with(|state| {
            let buffer = &mut state.buffer;
            let is_out_of_memory = lacks_room || buffer.lacks_memory();
            if let Some(bytes) = buffer.window.poll_reclaim(is_out_of_memory, alarm.now) {
                reclaim(buffer, bytes);
            }
            buffer.window.next_timeout()
        });
        alarm.reached(reclaim_at);
        alarm.reached(self.router.next_timeout());
    }

    fn follow(&mut self, routes: Routes, now: Instant) {
        for topic in &routes.stale_topics {
            self.cluster.refresh_topic(topic);
        }
        for (broker, name, is_full) in routes.leaving {
            if let Some(fetcher) = self.brokers.get_mut(&broker) {
                fetcher.remove(name, is_full.then_some(now));
            }
        }
        for (broker, partitions) in routes.fetches.into_values() {
            let fetcher = self.fetcher_for(broker, now);
            (partitions.into_entries()).for_each(|(name, wanted)| fetcher.add(name, wanted));
        }
        for (broker, mut lookups) in routes.lookups.into_values() {
            lookups.shrink_to_fit();
            lookups.sort_by(|a, b| a.partition.cmp(&b.partition));
            let connecting = self.connect_for_lookups(broker, now);
            let isolation = self.settings.isolation;
            self.lookups.push(Box::pin(async move {
                let answers = match connecting.await {
                    Ok(connection) => super::offsets::ask(&connection, &lookups, isolation).await,
                    Err(error) => vec![Err(error); lookups.len()],
                };
                (lookups, answers)
            }));
        }
    }

    /// Look-ups take the general connection, so that they wait behind no long poll. Only the first ones
    /// take the connection for fetches, if that is a reused bootstrap connection and so already open.
    fn connect_for_lookups(
        &mut self,
        broker: Broker,
        now: Instant,
    ) -> BoxFuture<'static, Result<Connection>> {
        let general = self.cluster.general().connect(&broker);
        if self.brokers.contains_key(&broker.id) {
            return general.boxed();
        }
        // A fetch will follow, so its handshake need not wait for the answer.
        let pool = self.pool.clone();
        self.fetcher_for(broker.clone(), now).connect(&pool, now);
        let Some(reused) = pool.open(&broker) else {
            return general.boxed();
        };
        // The general one is opened all the same, since `close` has no time for a handshake.
        self.lookups
            .push(general.map(|_| Answers::default()).boxed());
        future::ok(reused).boxed()
    }

    fn fetcher_for(&mut self, broker: Broker, now: Instant) -> &mut BrokerFetcher {
        self.brokers.entry(broker.id).or_insert_with(|| {
            let seed = self.cluster.environment().seed();
            BrokerFetcher::new(broker, self.settings.fetch_max_bytes, seed, now)
        })
    }

    /// Applies what has arrived. Ready when a request has ended, so that there is more to plan.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let (mut stale, mut has_ended) = (Vec::new(), false);
        self.ends.poll(cx, &self.shared);
        while let Poll::Ready(Some(answers)) = self.lookups.poll_next_unpin(cx) {
            has_ended = true;
            stale.extend(self.handle_answers(answers));
        }
        for fetcher in self.brokers.values_mut() {
            let polled = fetcher.poll(cx, &self.shared, &mut self.ingest, &mut self.router);
            if let Poll::Ready(failed) = polled {
                has_ended = true;
                stale.extend(failed);
                (self.cluster).follow_hints(&std::mem::take(&mut self.ingest.hints));
            }
        }
        self.refresh(stale.iter());
        if has_ended {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    /// Returns the partitions whose look-up has failed.
    fn handle_answers(&mut self, (lookups, answers): Answers) -> Vec<TopicPartition> {
        let (now, on_gap, mut failed) = (Instant::now(), self.router.on_gap(), Vec::new());
        self.shared.with(|state| {
            for (lookup, answer) in lookups.into_iter().zip(answers) {
                let id = lookup.ticket.partition;
                let apply = |partition: &mut _| {
                    lookup::apply(partition, answer, lookup.leader_epoch, on_gap, now)
                };
                let Some(resolved) = lookup.ticket.update(&mut state.buffer, apply) else {
                    continue;
                };
                let is_validated = matches!(resolved, Ok(Resolved::Validated));
                let validated_for = is_validated.then_some(lookup.leader_epoch);
                self.router.update(id, |it| it.handle_lookup(validated_for));
                match resolved {
                    Ok(Resolved::Placed) => self.router.update(id, FetchState::handle_success),
                    Ok(_) => {}
                    Err(error) => {
                        self.router.update(id, |it| it.handle_failure(error, now));
                        failed.push(lookup.partition);
                    }
                }
            }
            state.buffer.wakers.wake_watchers();
        });
        failed
    }

    fn refresh<'a>(&self, partitions: impl Iterator<Item = &'a TopicPartition>) {
        let topics: BTreeSet<_> = partitions.map(TopicPartition::topic).collect();
        topics
            .into_iter()
            .for_each(|it| self.cluster.refresh_topic(it));
    }

    fn refresh_topics_of(&self, ids: impl Iterator<Item = PartitionId>) {
        self.refresh(ids.filter_map(|id| self.router.state(id).map(FetchState::name)));
    }

    /// Blames the brokers that have `been_silent` for too long, well before their connections time
    /// out, and keeps the ends of the logs current.
    pub(crate) fn tick(&mut self, been_silent: impl Fn(Instant) -> bool, now: Instant) {
        // The partitions that wait for each silent broker, and since when.
        let mut waiting = BTreeMap::<BrokerId, Vec<(PartitionId, Instant)>>::new();
        for (&broker, fetcher) in &mut self.brokers {
            let since = fetcher.silent_since(self.pool.throttle(broker, now).is_some(), now);
            if let Some(since) = since.filter(|&since| been_silent(since)) {
                let partitions = fetcher.session().partitions();
                waiting.insert(broker, partitions.map(|(_, id)| (id, since)).collect());
            }
        }
        let is_out_of_memory = self.shared.with(|state| {
            let active = state.buffer.partitions().active();
            let asking = active
                .filter(|it| !self.lookups.is_empty() && it.fetch_need() != FetchNeed::Nothing);
            for partition in asking {
                if let Some(Request::Lookup {
                    leader: broker,
                    since,
                }) = self
                    .router
                    .state(partition.id())
                    .and_then(FetchState::request)
                    && been_silent(since)
                    && self.cluster.general().throttle(broker, now).is_none()
                {
                    (waiting.entry(broker).or_default()).push((partition.id(), since));
                }
            }
            state.buffer.window.next_timeout().is_some()
        });
        for (broker, partitions) in &waiting {
            let Some(broker) = self.router.view().brokers.get(broker) else {
                continue;
            };
            let message =
                format!("{broker} does not answer. Check that broker and the network to it");
            let error = Error::new(ErrorKind::Timeout, message).with_broker(broker.id);
            let error = self.cluster.with_address_hint(broker, error);
            for &(id, since) in partitions {
                (self.router).update(id, |it| it.note_error(error.clone(), since));
            }
        }
        self.refresh_topics_of(waiting.values().flatten().map(|&(id, _)| id));
        let is_held_back = is_out_of_memory || !self.pool.throttles(now).is_empty();
        self.ends
            .tick(&self.cluster, &self.shared, is_held_back, now);
    }

    /// The brokers that throttle this consumer's fetches, or its client's look-ups and metadata.
    pub(crate) fn throttles(&self, now: Instant) -> Vec<Throttle> {
        [&self.pool, self.cluster.general()]
            .map(|pool| pool.throttles(now))
            .concat()
    }

    /// The partitions that have an ongoing error.
    pub(crate) fn failing(&self) -> impl Iterator<Item = PartitionId> {
        self.router.failing()
    }

    pub(crate) fn status(&self, id: PartitionId) -> FetchStatus<'_> {
        let state = self.router.state(id);
        let broker = state
            .and_then(FetchState::request)
            .map(|request| match request {
                Request::Lookup { leader: broker, .. } | Request::Fetch(broker) => broker,
            });
        let fetcher = broker.and_then(|broker| self.brokers.get(&broker));
        FetchStatus {
            error: state.and_then(FetchState::error),
            broker,
            activity: fetcher.map(BrokerFetcher::activity).unwrap_or_default(),
        }
    }

    /// Starts afresh with the metadata, requests and connections of these partitions.
    pub(crate) fn restart(&mut self, ids: &[PartitionId]) {
        let brokers = ids.iter().filter_map(|&id| self.status(id).broker);
        for broker in brokers.collect::<BTreeSet<_>>() {
            if let Some(fetcher) = self.brokers.get_mut(&broker) {
                fetcher.reconnect(fetcher.broker().clone(), &self.pool);
            }
        }
        self.refresh_topics_of(ids.iter().copied());
        self.shared.with(|state| {
            state.counts.restarts += ids.len() as u64;
            for &id in ids {
                (state.buffer).update(id, |partition| partition.position.cancel_requests());
            }
        });
    }

    /// Closes the fetch sessions. A broker has room for few, and keeps an idle one until another
    /// client needs the place and two minutes have passed.
    pub(crate) fn close(&self) -> impl Future<Output = ()> + use<> {
        let closings = self.brokers.values().filter_map(|fetcher| {
            let (request, version) = fetcher.session().closing_request()?;
            // On its own connection the request would wait behind a long poll.
            let pool = match fetcher.reserved() {
                Some(_) => self.cluster.general(),
                None => &self.pool,
            };
            let connecting = pool.connect(fetcher.broker());
            Some(async move {
                let connection = connecting.await.ok()?;
                connection
                    .send(&request, version, Duration::ZERO)
                    .await
                    .ok()
            })
        });
        let closings = join_all(closings.collect::<Vec<_>>());
        async { drop(closings.await) }
    }
}
