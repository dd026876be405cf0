//! The task of a share consumer. It carries requests and time, and decides nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, TryFutureExt};
use steady_kafka_client::internal::{
    Annotate, Cluster, Connection, CoordinatorClient, CoordinatorKey, Finding, Lane,
    MetricsReporter, MetricsSource, PauseDetector, Pool, RequestError,
};
use steady_kafka_client::{Error, Result};
use steady_kafka_protocol::BrokerId;
use steady_kafka_protocol::messages::{
    FetchRequest, ShareAcknowledgeRequest, ShareFetchRequest, ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse,
};
use tokio::time::{Instant, MissedTickBehavior};

use super::batch::{VerifiedFetch, check};
use super::member::{ShareAction, ShareEvent};
use super::session::{SessionReply, SessionRequest};
use super::shared::SharedMember;
use super::stable_log::TransactionOutcomes;
use super::transactions::LAST_FETCH_FROM_LEADER;

/// The longest that the task sleeps. The nearest deadline is that of a lock, which lasts at least 1 s.
const TICK: Duration = Duration::from_millis(200);

pub(super) struct ShareDriver {
    cluster: Cluster,
    coordinator: CoordinatorClient,
    member_id: String,
    leaders: Pool,
    /// Each session's connection. Taking it from the pool each time could swap it unnoticed.
    connections: BTreeMap<BrokerId, Connection>,
    pending: FuturesUnordered<BoxFuture<'static, (ShareEvent, Option<Connection>)>>,
}

impl ShareDriver {
    pub fn new(cluster: Cluster, group: Arc<str>, member_id: String) -> Self {
        Self {
            coordinator: CoordinatorClient::new(&cluster, CoordinatorKey::Group(group)),
            member_id,
            leaders: cluster.pool(Lane::Fetch),
            connections: BTreeMap::new(),
            pending: FuturesUnordered::new(),
            cluster,
        }
    }

    pub async fn run(mut self, shared: Arc<SharedMember>) {
        let source = MetricsSource::ShareConsumer {
            group: self.coordinator.key().id().into(),
            member_id: self.member_id.clone(),
        };
        let mut reporter = Some(MetricsReporter::start(&self.cluster, source));
        let mut views = self.cluster.watch();
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut pauses = PauseDetector::new(Instant::now());
        loop {
            let (mut event, mut is_tick) = (None, false);
            tokio::select! {
                biased;
                _ = ticks.tick() => is_tick = true,
                view = views.next() => event = Some(ShareEvent::View(view)),
                Some((done, opened)) = self.pending.next() => {
                    self.connections.extend(opened.map(|c| (c.broker().id, c)));
                    event = Some(done);
                }
                () = shared.driver_woken() => {}
            }
            let (mut member, now) = (shared.lock(), Instant::now());
            let pause = pauses.observe(now);
            if !pause.is_zero() {
                member.handle_pause(pause, now);
            }
            if let Some(event) = event {
                member.handle_event(event, now);
            }
            let actions = member.poll_actions(now);
            let has_ended = member.shutdown().has_ended();
            // The terminating push goes beside the requests that close the sessions.
            reporter.take_if(|_| member.shutdown().has_begun());
            if is_tick && !has_ended {
                member.handle_tick(self.throttles(now), now);
            }
            drop(member);
            shared.wake_callers();
            if has_ended {
                return;
            }
            actions.into_iter().for_each(|action| self.start(action));
        }
    }

    fn throttles(&self, now: Instant) -> Vec<Finding> {
        let throttles = self.leaders.throttles(now).into_iter();
        throttles
            .chain(self.coordinator.throttles(now))
            .map(Finding::from)
            .collect()
    }

    fn start(&mut self, action: ShareAction) {
        match action {
            ShareAction::RefreshTopic(name) => self.cluster.refresh_topic(&name),
            ShareAction::Send(id, SessionRequest::Disconnect) => self.disconnect(id),
            ShareAction::Heartbeat(request) => {
                let reply = heartbeat(self.coordinator.clone(), request);
                let event = reply.map(|reply| (ShareEvent::Heartbeat(reply), None));
                self.pending.push(event.boxed());
            }
            ShareAction::Send(id, SessionRequest::Connect(broker)) => {
                self.disconnect(id);
                let opened = self.leaders.connect(&broker).map(move |opened| {
                    let version = opened.clone().and_then(|opened| share_version(&opened));
                    let reply = version
                        .map(SessionReply::Connected)
                        .map_err(RequestError::from);
                    (ShareEvent::Reply(id, reply), opened.ok())
                });
                self.pending.push(opened.boxed());
            }
            ShareAction::Send(id, SessionRequest::Fetch(mut request, version)) => {
                let Some(connection) = self.connections.get(&id) else {
                    return;
                };
                (request.group_id, request.member_id) = self.identity();
                request.max_bytes = request.max_bytes.min(download_size(connection));
                let wait = Duration::from_millis(request.max_wait_ms as u64);
                let (reply, cluster) = (
                    connection.send(&request, version, wait),
                    self.cluster.clone(),
                );
                let reply = reply.inspect_ok(move |reply| cluster.follow_hints(&reply.into()));
                self.expect(id, reply, |reply| {
                    SessionReply::Fetched(VerifiedFetch::new(reply))
                });
            }
            ShareAction::Send(id, SessionRequest::Acknowledge(mut request, version)) => {
                let Some(connection) = self.connections.get(&id) else {
                    return;
                };
                (request.group_id, request.member_id) = self.identity();
                let reply = connection.send(&request, version, Duration::ZERO);
                self.expect(id, reply, SessionReply::Acknowledged);
            }
            ShareAction::Send(id, SessionRequest::CheckTransactions(request)) => {
                self.check_transactions(id, request);
            }
        }
    }

    fn check_transactions(&self, broker: BrokerId, mut request: FetchRequest) {
        let Some(connection) = self.connections.get(&broker) else {
            return;
        };
        request.max_bytes = request.max_bytes.min(download_size(connection));
        let outcomes =
            match (connection.versions()).highest_up_to::<FetchRequest>(LAST_FETCH_FROM_LEADER) {
                Ok(version) => {
                    let reply = connection.send(&request, version, Duration::ZERO);
                    reply.map_ok(TransactionOutcomes::new).boxed()
                }
                Err(error) => futures::future::ok(TransactionOutcomes::failed(error)).boxed(),
            };
        self.expect(broker, outcomes, SessionReply::CheckedTransactions);
    }

    fn expect<T: 'static>(
        &self,
        broker: BrokerId,
        reply: impl Future<Output = Result<T, RequestError>> + Send + 'static,
        wrap: fn(T) -> SessionReply,
    ) {
        let event = reply.map(move |reply| (ShareEvent::Reply(broker, reply.map(wrap)), None));
        self.pending.push(event.boxed());
    }

    fn identity(&self) -> (Option<String>, Option<String>) {
        let group = self.coordinator.key().id();
        (Some(group.into()), Some(self.member_id.clone()))
    }

    fn disconnect(&mut self, broker: BrokerId) {
        self.connections.remove(&broker);
        self.leaders.forget(broker);
    }
}

/// The most that a response should hold, to arrive within a few seconds.
fn download_size(connection: &Connection) -> i32 {
    i32::try_from(connection.link().download_size()).unwrap_or(i32::MAX)
}

/// The highest version of both session requests that the broker has.
pub(super) fn share_version(connection: &Connection) -> Result<i16> {
    let versions = connection.versions();
    (versions.highest::<ShareFetchRequest>())
        .and_then(|fetch| versions.highest_up_to::<ShareAcknowledgeRequest>(fetch))
        .map_err(|error| connection.locate(error))
}

async fn heartbeat(
    coordinator: CoordinatorClient,
    request: ShareGroupHeartbeatRequest,
) -> Result<ShareGroupHeartbeatResponse> {
    let locate = |error: Error| match coordinator.broker() {
        Some(broker) => error.context(&broker).with_broker(broker.id),
        None => error,
    };
    let reply = coordinator.call(&request).await.and_then(|reply| {
        let result = check(reply.error_code, &reply.error_message).map_err(locate);
        coordinator.handle_reply(result.as_ref().err(), Instant::now());
        result.map(|()| reply)
    });
    // The ongoing error adds what the metadata of __consumer_offsets shows of the cause.
    reply.map_err(|error| match coordinator.ongoing_error() {
        Some(explained) if error.is_retriable() => explained.error,
        _ => error,
    })
}
