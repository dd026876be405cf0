//! What a member asks of its coordinator, and what it does with the replies.
//!
//! At most three requests are under way: a quick one, a slow one, and one about offsets.

use std::task::{Context, Poll};
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Cluster, Connection};
use steady_kafka_client::{Error, Result};
use steady_kafka_protocol::Request;
use steady_kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use tokio::time::Instant;

use super::Group;
use crate::buffer::{ConsumerState, Shared};
use crate::group::commit::{Offsets, fetch_group_offsets, fetch_offsets, version_limit};
use crate::group::membership::{Call, Failure, Reply, Situation};
use crate::position::OffsetStore;
use crate::support::Alarm;

pub(super) enum OffsetsReply {
    Fetched(u64, Offsets),
    Committed(OffsetCommitResponse),
}

impl Group {
    pub(super) fn ask_about_membership(
        &mut self,
        connection: &Connection,
        alarm: &mut Alarm,
    ) -> Result<(), Failure> {
        let situation = Situation {
            topics: &self.subscription.topics,
            owned: &self.handover.owned,
            is_settled: self.handover.is_settled(),
            intent: self.intent,
            view: &self.view,
            versions: connection.versions(),
        };
        let membership = &mut self.membership;
        let quick = self
            .quick
            .is_idle()
            .then(|| membership.poll_quick(&situation, alarm))
            .flatten();
        if membership.has_left() {
            self.slow.cancel();
        }
        let slow = if self.slow.is_idle() {
            membership.poll_slow(&situation, alarm)?
        } else {
            None
        };
        if let Some(call) = quick {
            let connection = std::future::ready(Ok(connection.clone()));
            self.quick.start(perform(
                call,
                connection,
                self.cluster.clone(),
                Duration::ZERO,
            ));
            self.asked_at = Some(alarm.now);
        }
        if let Some(call) = slow {
            if let Call::Watch(topics) = &call {
                self.watched = topics
                    .iter()
                    .map(|topic| self.cluster.track(topic.clone()))
                    .collect();
            }
            let wait = membership
                .standing
                .rebalance_timeout
                .max(membership.standing.session_timeout);
            let connecting = self.coordinator.slow.connect(connection.broker());
            self.slow
                .start(perform(call, connecting, self.cluster.clone(), wait));
        }
        Ok(())
    }

    pub(super) fn ask_about_offsets(
        &mut self,
        connection: &Connection,
        state: &mut ConsumerState,
        alarm: &mut Alarm,
    ) -> Result<(), Failure> {
        if let Some(ending) = &mut self.ending
            && ending.step(connection, &self.subscription, &self.view, state, alarm)
        {
            self.committer.hurry(alarm.now);
        }
        if self.terms.store == OffsetStore::External || !self.offsets.is_idle() {
            return Ok(());
        }
        let connection = connection.clone();
        let (identity, arriving) = (&self.membership.standing.identity, &self.handover.arriving);
        if self.arrival.wants_offsets(!arriving.is_empty(), alarm) {
            // The other partitions' commits tell where one without an offset starts.
            let partitions = &self.subscription.partitions(&self.view) | arriving;
            let (group, round) = (self.name.clone(), self.handover.round);
            let needs_all = self.terms.start.depends_on_group();
            self.offsets.start(async move {
                let offsets = match needs_all {
                    true => fetch_group_offsets(&connection, &group, &partitions).await,
                    false => fetch_offsets(&connection, &group, &partitions).await,
                };
                Ok(OffsetsReply::Fetched(round, offsets?))
            });
        } else if self.terms.store != OffsetStore::Transactional
            && let Some(request) = self.committer.poll(state, identity.as_ref(), alarm)
        {
            let version = (connection.versions())
                .highest_up_to::<OffsetCommitRequest>(version_limit(&request))?;
            let reply = connection.send(&request, version, Duration::ZERO);
            self.offsets
                .start(async { Ok(OffsetsReply::Committed(reply.await.map_err(Error::from)?)) });
        }
        Ok(())
    }

    /// Applies the replies that have come. Ready if there were any.
    pub(super) fn poll_replies(&mut self, cx: &mut Context<'_>, shared: &Shared) -> Poll<()> {
        if self.coordinator.poll(cx).is_ready()
            || self.arrival.poll(cx).is_ready()
            || self.ending.as_mut().is_some_and(|e| e.poll(cx).is_ready())
        {
            return Poll::Ready(());
        }
        let quick = self.quick.poll(cx);
        self.asked_at.take_if(|_| quick.is_ready());
        let handled = if let Poll::Ready(reply) = if quick.is_ready() {
            quick
        } else {
            self.slow.poll(cx)
        } {
            reply.and_then(|reply| self.membership.handle(reply, Instant::now()))
        } else {
            let reply = std::task::ready!(self.offsets.poll(cx));
            reply.and_then(|reply| {
                shared.with(|state| self.handle_offsets(reply, state, Instant::now()))
            })
        };
        match handled {
            Ok(()) => self.coordinator.succeed(),
            Err(failure) => shared.with(|state| self.fail(failure, state, Instant::now())),
        }
        Poll::Ready(())
    }

    fn handle_offsets(
        &mut self,
        reply: OffsetsReply,
        state: &mut ConsumerState,
        now: Instant,
    ) -> Result<(), Failure> {
        match reply {
            OffsetsReply::Committed(reply) => {
                self.committer.handle(&reply, state, now)?;
                self.arrival.update_metadata(state);
            }
            OffsetsReply::Fetched(round, mut offsets) if round == self.handover.round => {
                offsets.catch_up(&state.group.transactional.last_steps);
                self.arrival.learn(&offsets, &self.subscription, now);
                if !self.handover.arriving.is_empty() {
                    (self.arrival).admit(&mut self.handover.arriving, &offsets, state, now);
                    // This renews the offsets, and holds work that was finished while they were away.
                    self.committer.hurry(now);
                    self.handover.uncommitted = 0;
                }
            }
            OffsetsReply::Fetched(..) => {}
        }
        Ok(())
    }

    pub(super) fn fail(&mut self, failure: Failure, state: &mut ConsumerState, now: Instant) {
        match failure {
            Failure::Fatal(error) => {
                self.fatal = Some(error.context(format_args!("group {:?}", self.name)).fatal())
            }
            Failure::Coordinator(error) => {
                self.quick.cancel();
                self.slow.cancel();
                self.offsets.cancel();
                self.asked_at = None;
                self.membership.handle_interruption();
                self.committer.handle_interruption(&error, state, now);
                self.coordinator.fail(error, now);
                state.buffer.wakers.wake_driver();
            }
        }
    }
}

/// Makes one call of the membership protocol. The coordinator may rightly keep it for `wait`.
async fn perform(
    call: Call,
    connecting: impl Future<Output = Result<Connection>>,
    cluster: Cluster,
    wait: Duration,
) -> Result<Reply, Failure> {
    async fn send<R: Request>(
        connection: &Connection,
        request: R,
        wait: Duration,
    ) -> Result<R::Response> {
        let version = connection
            .versions()
            .highest::<R>()
            .map_err(|e| connection.locate(e))?;
        Ok(connection.send(&request, version, wait).await?)
    }
    let connection = &connecting.await?;
    Ok(match call {
        Call::Watch(_) => Reply::Watching(cluster.refreshed().await),
        Call::Describe(request) => {
            Reply::Described(send(connection, request, Duration::ZERO).await?)
        }
        Call::Probe(request) => Reply::Probed(send(connection, request, Duration::ZERO).await?),
        Call::Join(request) => Reply::Joined(send(connection, request, wait).await?),
        Call::Sync(request) => Reply::Synced(send(connection, request, wait).await?),
        Call::Heartbeat(request) => Reply::Heartbeat(send(connection, request, wait).await?),
        Call::Reconcile(request) => Reply::Reconciled(send(connection, request, wait).await?),
        Call::Leave(request) => send(connection, request, wait).await.map(|_| Reply::Left)?,
    })
}
