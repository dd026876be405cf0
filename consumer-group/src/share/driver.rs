//! The task of a share consumer. It carries requests and time, and decides nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use steady_kafka_client::Result;
use steady_kafka_client::internal::{
    Annotate, Broker, Cluster, Connection, CoordinatorKey, Lane, Pool, RequestError, lock,
};
use steady_kafka_protocol::BrokerId;
use steady_kafka_protocol::messages::{
    ShareAcknowledgeRequest, ShareFetchRequest, ShareGroupHeartbeatResponse,
};
use tokio::sync::Notify;
use tokio::time::{Instant, MissedTickBehavior};

use super::membership::Heartbeat;
use super::session::{Call, Reply, refusal};
use super::state::{Action, Event, State};

/// Nothing that depends on time is more urgent than this. The shortest lock lasts a second.
const TICK: Duration = Duration::from_millis(200);

/// What the task and the handles share.
pub(super) struct Shared {
    pub state: Mutex<State>,
    /// Wakes the task.
    pub work: Notify,
    /// Wakes every waiting caller.
    pub news: Notify,
}

impl Shared {
    /// Calls `check` now, and after each change until it gives something.
    pub async fn until<T>(&self, mut check: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let news = self.news.notified();
            if let Some(found) = check(&mut lock(&self.state)) {
                return found;
            }
            news.await;
        }
    }
}

pub(super) struct Driver {
    cluster: Cluster,
    group: CoordinatorKey,
    member_id: String,
    coordinators: Pool,
    leaders: Pool,
    /// Each session's connection. Taking it from the pool each time could swap it unnoticed.
    connections: BTreeMap<BrokerId, Connection>,
    pending: FuturesUnordered<BoxFuture<'static, (Event, Option<Connection>)>>,
}

impl Driver {
    pub fn new(cluster: Cluster, group: Arc<str>, member_id: String) -> Self {
        Self {
            group: CoordinatorKey::Group(group),
            member_id,
            coordinators: cluster.pool(Lane::Coordinator),
            leaders: cluster.pool(Lane::Fetch),
            connections: BTreeMap::new(),
            pending: FuturesUnordered::new(),
            cluster,
        }
    }

    pub async fn run(mut self, shared: Arc<Shared>) {
        let mut views = self.cluster.watch();
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let (mut event, mut is_tick) = (None, false);
            tokio::select! {
                biased;
                _ = ticks.tick() => is_tick = true,
                view = views.next() => event = Some(Event::View(view)),
                Some((done, opened)) = self.pending.next() => {
                    self.connections.extend(opened.map(|c| (c.broker().id, c)));
                    event = Some(done);
                }
                () = shared.work.notified() => {}
            }
            let actions = {
                let (mut state, now) = (lock(&shared.state), Instant::now());
                if let Some(event) = event {
                    state.handle(event, now);
                }
                let actions = (!state.ended).then(|| state.poll(now));
                if is_tick && !state.ended {
                    state.review(now);
                }
                actions.filter(|_| !state.ended)
            };
            shared.news.notify_waiters();
            let Some(actions) = actions else { return };
            actions.into_iter().for_each(|action| self.start(action));
        }
    }

    fn start(&mut self, action: Action) {
        match action {
            Action::RefreshMetadata => self.cluster.refresh(),
            Action::Disconnect(broker) => self.disconnect(broker),
            Action::Heartbeat(heartbeat) => {
                let (cluster, pool) = (self.cluster.clone(), self.coordinators.clone());
                let reply = beat(cluster, pool, self.group.clone(), heartbeat);
                (self.pending).push(reply.map(|reply| (Event::Heartbeat(reply), None)).boxed());
            }
            Action::Call(id, Call::Connect(broker)) => {
                self.disconnect(id);
                let opened = self.leaders.connect(&broker).map(move |opened| {
                    let version = opened.clone().and_then(|opened| share_version(&opened));
                    let reply = version.map(Reply::Connected).map_err(RequestError::from);
                    (Event::Reply(id, reply), opened.ok())
                });
                self.pending.push(opened.boxed());
            }
            Action::Call(id, Call::Fetch(mut request, version)) => {
                let Some(connection) = self.connections.get(&id) else {
                    return;
                };
                (request.group_id, request.member_id) = self.identity();
                let fits = i32::try_from(connection.link().download_size()).unwrap_or(i32::MAX);
                request.max_bytes = request.max_bytes.min(fits);
                let wait = Duration::from_millis(request.max_wait_ms.max(1) as u64);
                self.expect(id, connection.send(&request, version, wait), Reply::Fetched);
            }
            Action::Call(id, Call::Acknowledge(mut request, version)) => {
                let Some(connection) = self.connections.get(&id) else {
                    return;
                };
                (request.group_id, request.member_id) = self.identity();
                let reply = connection.send(&request, version, Duration::ZERO);
                self.expect(id, reply, Reply::Acknowledged);
            }
        }
    }

    fn expect<T: 'static>(
        &self,
        broker: BrokerId,
        reply: impl Future<Output = Result<T, RequestError>> + Send + 'static,
        wrap: fn(T) -> Reply,
    ) {
        let event = reply.map(move |reply| (Event::Reply(broker, reply.map(wrap)), None));
        self.pending.push(event.boxed());
    }

    fn identity(&self) -> (Option<String>, Option<String>) {
        (Some(self.group.id().into()), Some(self.member_id.clone()))
    }

    fn disconnect(&mut self, broker: BrokerId) {
        self.connections.remove(&broker);
        self.leaders.forget(broker);
    }
}

/// The highest version of both session requests that the broker has.
pub(super) fn share_version(connection: &Connection) -> Result<i16> {
    let versions = connection.versions();
    (versions.highest::<ShareFetchRequest>())
        .and_then(|fetch| versions.highest_up_to::<ShareAcknowledgeRequest>(fetch))
        .map_err(|error| connection.locate(error))
}

async fn beat(
    cluster: Cluster,
    pool: Pool,
    group: CoordinatorKey,
    Heartbeat {
        coordinator,
        request,
    }: Heartbeat,
) -> Result<(Broker, ShareGroupHeartbeatResponse)> {
    let was_known = coordinator.is_some();
    let attempt = async {
        let coordinator = match coordinator {
            Some(known) => known,
            None => cluster.find_coordinator(&group).await?,
        };
        let reply = pool.connect(&coordinator).await?.call(&request).await?;
        refusal(reply.error_code, &reply.error_message)
            .map_err(|error| error.context(&coordinator).with_broker(coordinator.id))?;
        Ok((coordinator, reply))
    };
    let result: Result<_> = attempt.await;
    match result {
        Err(error) if error.is_retriable() && !was_known => {
            Err(cluster.explain_coordinator(&group, error).await)
        }
        other => other,
    }
}
