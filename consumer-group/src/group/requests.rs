//! A member's connections to its coordinator, and the requests in flight on them.
//!
//! At most three requests are in flight: a heartbeat or another that is answered at once, a request
//! of a rebalance, and one about offsets. OffsetFetch and OffsetCommit take turns, so a fetch never
//! misses this member's own last commit. A failure abandons all three, so no stale reply arrives.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use steady_kafka_client::internal::{
    Cluster, Connection, CoordinatorClient, Finding, Interest, OngoingError, Stopwatch, View,
};
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::Request;
use steady_kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse, sync_group};
use tokio::time::Instant;

use super::assignor::Members;
use super::commit::{FetchedOffsets, fetch_offsets, max_commit_version};
use super::error::GroupError;
use super::membership::{GroupContext, MemberReply, MemberRequest, Membership};
use crate::TopicPartition;
use crate::health::Report;
use crate::support::{Alarm, Pending};

pub(super) enum CoordinatorReply {
    Member(MemberReply),
    /// With the reconciler's round in which they were asked for.
    Offsets(u64, FetchedOffsets),
    Committed(OffsetCommitResponse),
}

type InFlight = Pending<Result<CoordinatorReply, GroupError>>;

pub(super) struct CoordinatorRequests {
    cluster: Cluster,
    client: CoordinatorClient,
    /// Either this is set, or `connecting` is running.
    connection: Option<Connection>,
    connecting: Pending<Result<Connection>>,
    heartbeat: InFlight,
    heartbeat_sent_at: Instant,
    rebalance: InFlight,
    offsets: InFlight,
    /// Keeps the other members' topics in the view of a leader.
    watched: Vec<Interest>,
}

impl CoordinatorRequests {
    pub(super) fn new(cluster: &Cluster, client: CoordinatorClient, open: Connection) -> Self {
        Self {
            connection: Some(open),
            cluster: cluster.clone(),
            client,
            connecting: Pending::default(),
            heartbeat: Pending::default(),
            heartbeat_sent_at: Instant::now(),
            rebalance: Pending::default(),
            offsets: Pending::default(),
            watched: Vec::new(),
        }
    }

    pub(super) fn connection(&self) -> Option<&Connection> {
        self.connection.as_ref()
    }

    pub(super) fn can_send_heartbeat(&self) -> bool {
        self.heartbeat.is_idle()
    }

    pub(super) fn can_send_offsets(&self) -> bool {
        self.offsets.is_idle()
    }

    /// Sends the heartbeat and the request of a rebalance that `membership` has due.
    pub(super) fn send_member_requests(
        &mut self,
        connection: &Connection,
        membership: &mut Membership,
        context: &GroupContext<'_>,
        alarm: &mut Alarm,
    ) -> Result<(), GroupError> {
        if self.heartbeat.is_idle()
            && let Some(request) = membership.poll_heartbeat(context, alarm)
        {
            let connected = std::future::ready(Ok(connection.clone()));
            let reply = exchange(request, connected, self.cluster.clone(), Duration::ZERO);
            self.heartbeat.start(reply);
            self.heartbeat_sent_at = alarm.now;
        }
        if membership.has_left() {
            self.rebalance.cancel();
        }
        if self.rebalance.is_idle()
            && let Some(request) = membership.poll_rebalance(context, alarm)?
        {
            if let MemberRequest::Watch(topics) = &request {
                let track = |topic| self.cluster.track(topic);
                self.watched = topics.iter().cloned().map(track).collect();
            }
            let timeouts = membership.state().timeouts();
            let wait = timeouts.rebalance.max(timeouts.session);
            let connecting = self.client.connect_for_rebalance(connection.broker());
            let reply = exchange(request, connecting, self.cluster.clone(), wait);
            self.rebalance.start(reply);
        }
        Ok(())
    }

    pub(super) fn fetch_offsets(
        &mut self,
        connection: Connection,
        partitions: BTreeSet<TopicPartition>,
        whole_group: bool,
        round: u64,
    ) {
        let key = self.client.key().clone();
        self.offsets.start(async move {
            let offsets = fetch_offsets(&connection, key.id(), &partitions, whole_group).await;
            Ok(CoordinatorReply::Offsets(round, offsets?))
        });
    }

    pub(super) fn commit(
        &mut self,
        connection: &Connection,
        request: &OffsetCommitRequest,
    ) -> Result<()> {
        let limit = max_commit_version(request);
        let version = (connection.versions()).highest_up_to::<OffsetCommitRequest>(limit)?;
        let reply = connection.send(request, version, Duration::ZERO);
        let reply = async {
            Ok(CoordinatorReply::Committed(
                reply.await.map_err(Error::from)?,
            ))
        };
        self.offsets.start(reply);
        Ok(())
    }

    /// Ready with `None` when an attempt to connect has succeeded or failed.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<CoordinatorReply, GroupError>>> {
        if let Poll::Ready(connected) = self.connecting.poll(cx) {
            match connected {
                Ok(connection) => self.connection = Some(connection),
                Err(_) => self.connecting.start(self.client.connect()),
            }
            return Poll::Ready(None);
        }
        let requests = [&mut self.heartbeat, &mut self.rebalance, &mut self.offsets];
        let reply = requests
            .into_iter()
            .map(|it| it.poll(cx))
            .find(Poll::is_ready);
        reply.unwrap_or(Poll::Pending).map(Some)
    }

    pub(super) fn handle_success(&self) {
        self.client.succeed();
    }

    pub(super) fn handle_failure(&mut self, error: Error, now: Instant) {
        self.client.fail(error, now);
        self.reconnect();
    }

    /// Starts again with new connections, and returns why the session has expired. The expiry
    /// counts as a failure of the coordinator only if this process was running.
    pub(super) fn handle_session_expiry(&mut self, was_paused: bool, now: Instant) -> Error {
        if was_paused {
            self.abandon();
            let message = "the session expired while this process did not run";
            return Error::new(ErrorKind::Timeout, message);
        }
        let throttle = self.client.throttles(now).pop();
        let error = throttle.map_or_else(CoordinatorClient::no_answer, |it| it.error());
        self.handle_failure(error.clone(), now);
        error
    }

    /// Gives up the requests in flight and their connections, without blaming the coordinator.
    pub(super) fn abandon(&mut self) {
        self.client.disconnect();
        self.reconnect();
    }

    fn reconnect(&mut self) {
        (self.heartbeat, self.rebalance, self.offsets) = Default::default();
        self.connection = None;
        self.connecting.start(self.client.connect());
    }

    /// Records an error if the heartbeat in flight is overdue, before its connection times out.
    pub(super) fn check_silence(&self, report: &Report<'_>) {
        let since = self.heartbeat_sent_at;
        if !self.heartbeat.is_idle() && report.has_lasted(since, report.timeouts.silence) {
            self.client.suspect(since, report.now);
        }
    }

    /// Why the coordinator cannot be used, and the quotas that it enforces. While it throttles this
    /// client, the quota is the reason.
    pub(super) fn problems(&self, now: Instant) -> (Option<OngoingError>, Vec<Finding>) {
        let throttles = Vec::from_iter(self.client.throttles(now).into_iter().map(Finding::from));
        let mut ongoing = self.client.ongoing_error();
        if let Some((ongoing, throttle)) = ongoing.as_mut().zip(throttles.first()) {
            ongoing.error = throttle.cause.clone();
        }
        (ongoing, throttles)
    }
}

/// Sends one request of the group protocol. The coordinator may rightly hold it for `wait`.
async fn exchange(
    request: MemberRequest,
    connecting: impl Future<Output = Result<Connection>>,
    cluster: Cluster,
    wait: Duration,
) -> Result<CoordinatorReply, GroupError> {
    async fn send<R: Request>(to: &Connection, request: R, wait: Duration) -> Result<R::Response> {
        Ok(to.send(&request, to.highest_version::<R>()?, wait).await?)
    }
    let to = &connecting.await?;
    Ok(CoordinatorReply::Member(match request {
        MemberRequest::Watch(_) => MemberReply::Watching(cluster.refreshed().await),
        MemberRequest::Assign(members, view) => {
            MemberReply::Assigned(assign(members, view, &cluster, wait).await)
        }
        MemberRequest::Describe(request) => MemberReply::Described(to.call(&request).await?),
        MemberRequest::Probe(request) => MemberReply::Probed(to.call(&request).await?),
        MemberRequest::Join(request) => MemberReply::Joined(send(to, request, wait).await?),
        MemberRequest::Sync(request) => MemberReply::Synced(send(to, request, wait).await?),
        MemberRequest::Heartbeat(request) => MemberReply::Heartbeat(to.call(&request).await?),
        MemberRequest::ConsumerHeartbeat(request) => {
            MemberReply::ConsumerHeartbeat(to.call(&request).await?)
        }
        MemberRequest::Leave(request) => {
            send(to, request, wait).await.map(|_| MemberReply::Left)?
        }
    }))
}

/// Runs a custom assignor where it holds up no heartbeat. On paused time there is no such thread.
async fn assign(
    members: Arc<Members>,
    view: Arc<View>,
    cluster: &Cluster,
    limit: Duration,
) -> Result<Vec<sync_group::MemberAssignment>> {
    let custom = members.strategy().custom().cloned();
    let Some(custom) = custom.filter(|_| cluster.environment().is_real()) else {
        return members.assign(&view);
    };
    let thread = tokio::task::spawn_blocking(move || members.assign(&view));
    match Stopwatch::start().timeout(limit, thread).await {
        Some(Ok(result)) => result,
        Some(Err(error)) => Err(custom.fault(&format!("did not finish: {error}"))),
        None => Err(custom.fault(&format!("did not return within {} s", limit.as_secs()))),
    }
}
