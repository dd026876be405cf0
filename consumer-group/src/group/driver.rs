//! The order in which the parts of a member take their turns.
//!
//! A step takes the consumer's lock twice: to bring the owned partitions in line with the
//! assignment, and to collect the offsets to commit. The protocol, the assignors and the encoding
//! of requests run outside it. A step and a tick look only at the active partitions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use steady_kafka_client::internal::{
    self, Annotate, Cluster, CoordinatorClient, CoordinatorKey, DEFAULT_SHUTDOWN, View,
};
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::messages::ListOffsetsRequest;
use tokio::time::Instant;

use super::commit::{Committer, FetchedOffsets, fetch_offsets};
use super::error::GroupError;
use super::health::GroupDiagnosis;
use super::intent::{IntentInputs, MemberIntent};
use super::lookups::Lookups;
use super::membership::{GroupContext, Intent, MemberConfig, Membership, MissingMetadata};
use super::poll_timer::{Activity, PollTimer};
use super::positions::{GroupHistory, PositionInitializer, StartRule};
use super::reconciler::Reconciler;
use super::requests::{CoordinatorReply, CoordinatorRequests};
use super::revocation::{RevocationDeadlines, RevocationStep};
use super::stop_at_end::{EndRequest, StopAtEnd};
use super::subscription::Subscription;
use crate::buffer::{ConsumerState, Shared, SubscriptionChange};
use crate::driver::Assignment;
use crate::health::Report;
use crate::position::OffsetStore;
use crate::settings::ConsumerSettings;
use crate::support::Alarm;
use crate::{Start, TopicPartition};

/// How long the first join waits for topics that the application is adding, to save a rebalance.
const MAX_JOIN_DELAY: Duration = Duration::from_secs(2);

/// What a consumer's builder chose about its group, beyond the settings.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GroupOptions {
    pub(crate) start: Start,
    pub(crate) store: OffsetStore,
    pub(crate) stop_at_end: bool,
}

/// One member of a consumer group.
pub(crate) struct Group {
    name: Arc<str>,
    store: OffsetStore,
    cluster: Cluster,
    subscription: Subscription,
    membership: Membership,
    poll_timer: PollTimer,
    intent: MemberIntent,
    reconciler: Reconciler,
    positions: PositionInitializer,
    committer: Committer,
    stop_at_end: Option<StopAtEnd>,
    requests: CoordinatorRequests,
    lookups: Lookups,
    /// Until when the first join may be deferred. `None` once the member has been admitted.
    join_by: Option<Instant>,
}

impl Group {
    /// Reaches the coordinator, and learns whether the group is new if the start depends on that.
    /// The member joins once it is driven.
    pub(crate) async fn open(
        cluster: &Cluster,
        name: Arc<str>,
        settings: &ConsumerSettings,
        options: GroupOptions,
        subscription: Subscription,
    ) -> Result<Self> {
        let coordinator = CoordinatorClient::new(cluster, CoordinatorKey::Group(name.clone()));
        let connection = coordinator.wait_until_connected().await?;
        let (environment, store) = (cluster.environment(), options.store);
        let history = GroupHistory::new(&subscription, internal::client(cluster).cluster_id());
        // ListOffsets finds an offset by time from version 1, in Kafka 0.10.1.
        let has_time_index = connection.highest_version::<ListOffsetsRequest>().ok() >= Some(1);
        let rule = StartRule::new(options.start, has_time_index);
        let seed = environment.seed();
        let mut positions = PositionInitializer::new(store, rule, history, seed, Instant::now());
        positions.handle_view(&subscription);
        // If the coordinator cannot tell yet, it is asked again when partitions are assigned.
        if positions.needs_offsets_before_joining()
            && let Ok(offsets) =
                fetch_offsets(&connection, &name, &subscription.partitions(), true).await
        {
            positions.check_committed_start(&name, &offsets, &subscription)?;
            let (now, wall_millis) = (Instant::now(), environment.now_millis());
            positions.handle_offsets(&offsets, &subscription, now, wall_millis);
        }
        let config = MemberConfig {
            group: name.clone(),
            settings: settings.clone(),
            rack: cluster.settings().client.rack.clone(),
            seed: environment.seed(),
        };
        let now = Instant::now();
        Ok(Self {
            committer: Committer::new(name.clone(), settings.commit_interval, config.seed, now),
            membership: Membership::new(config, now),
            poll_timer: PollTimer::new(settings.max_poll_interval, now),
            intent: MemberIntent::default(),
            reconciler: Reconciler::default(),
            stop_at_end: options.stop_at_end.then(StopAtEnd::default),
            lookups: Lookups::new(cluster.clone(), settings),
            requests: CoordinatorRequests::new(cluster, coordinator, connection),
            cluster: cluster.clone(),
            join_by: Some(now + MAX_JOIN_DELAY),
            name,
            store,
            subscription,
            positions,
        })
    }

    /// How many lost partitions hold finished work that the member may yet be able to commit.
    fn count_orphans(&mut self, state: &ConsumerState, alarm: &mut Alarm) -> usize {
        if self.store != OffsetStore::Group || self.intent.get() == Intent::Close {
            return 0;
        }
        let is_member = self.membership.state().identity().is_some();
        self.reconciler.count_orphans(is_member, state, alarm)
    }

    fn has_left(&self) -> bool {
        self.reconciler.is_reconciled()
            && self.membership.has_left()
            && self.requests.can_send_heartbeat()
    }

    fn change_subscription(
        &mut self,
        change: SubscriptionChange,
        state: &mut ConsumerState,
        now: Instant,
    ) -> Result<()> {
        let before = self.subscription.topics().clone();
        match change {
            SubscriptionChange::Add {
                topics,
                from_earliest,
            } => {
                for (name, interest) in topics {
                    self.subscription.add(name, interest, from_earliest);
                }
            }
            SubscriptionChange::Remove(name) => self.subscription.remove(name)?,
        }
        self.subscription.handle_view(self.cluster.view(), now);
        let (subscription, wall_millis) =
            (&self.subscription, self.cluster.environment().now_millis());
        (self.positions).handle_subscription(subscription, &before, state, wall_millis);
        if *subscription.topics() == before {
            return Ok(());
        }
        let end = now + self.membership.state().timeouts().revocation;
        let wanted = |it: &TopicPartition| !subscription.is_unsubscribed(it.topic());
        (self.reconciler).handle_subscription(
            wanted,
            RevocationDeadlines::ending_at(end, now),
            state,
        );
        self.membership.handle_subscription();
        if let Some(stop_at_end) = &mut self.stop_at_end {
            self.lookups.cancel_end_check();
            stop_at_end.handle_subscription(subscription.topics());
        }
        Ok(())
    }

    /// Applies the changes that the application has asked for.
    fn follow_subscription(&mut self, state: &mut ConsumerState, now: Instant) {
        for (change, caller) in std::mem::take(&mut state.group.changes.queue) {
            let _ = caller.send(self.change_subscription(change, state, now));
        }
    }

    fn follow_intent(&mut self, state: &mut ConsumerState, alarm: &mut Alarm) {
        if self.stop_at_end.as_ref().is_some_and(StopAtEnd::is_reached)
            && !state.group.changes.is_expected()
            && state.lifecycle.shutdown_by().is_none()
        {
            state.shut_down(alarm.now + DEFAULT_SHUTDOWN);
        }
        let orphans = self.count_orphans(state, alarm);
        let inputs = IntentInputs {
            shutdown_by: state.lifecycle.shutdown_by(),
            has_orphans: orphans > 0,
            is_stuck: self.poll_timer.exceeded().is_some(),
            has_left: self.has_left(),
        };
        if let Some(deadlines) = self.intent.poll_revocation(inputs, alarm) {
            if self.intent.get() == Intent::Close {
                self.reconciler.abandon_orphans(orphans);
            }
            self.reconciler
                .set_target(BTreeSet::new(), deadlines, state);
        }
    }

    fn reconcile(&mut self, state: &mut ConsumerState, alarm: &mut Alarm) {
        let (now, stays) = (alarm.now, self.intent.get() == Intent::Stay);
        if self.membership.take_loss() && !self.reconciler.owned().is_empty() {
            tracing::warn!(
                target: "steady_kafka::consumer",
                event = "partitions_lost",
                group = &*self.name,
                partitions = self.reconciler.owned().len(),
                "group {:?} may have given this member's partitions to others, so they are lost. It will join again",
                self.name,
            );
            let lost = self.reconciler.lose_all(state, now);
            self.positions.handle_release(&lost, true, state);
            self.committer.handle_loss(state);
        }
        if let Some(mut target) = self.membership.take_target().filter(|_| stays) {
            target.retain(|it| !self.subscription.is_unsubscribed(it.topic()));
            tracing::info!(
                target: "steady_kafka::consumer",
                event = "assignment_changed",
                group = &*self.name,
                partitions = target.len(),
                "group {:?} assigns {} partitions to this member",
                self.name,
                target.len(),
            );
            let end = now + self.membership.state().timeouts().revocation;
            (self.reconciler).set_target(target, RevocationDeadlines::ending_at(end, now), state);
        }
        let is_external = self.store == OffsetStore::External;
        let commits = !is_external && !state.group.transactional.have_ended;
        match self.reconciler.step(commits, state, alarm) {
            RevocationStep::AwaitApplication => {}
            RevocationStep::AwaitCommit => self.committer.commit_soon(now),
            RevocationStep::Released(ids) => self.positions.handle_release(&ids, !stays, state),
        }
        let uninitialized = self.reconciler.uninitialized();
        if uninitialized.is_empty() {
            self.positions.clear_error();
        } else if is_external {
            let started = self.positions.initialize_external(uninitialized, state);
            self.reconciler.handle_initialized(started, state);
        }
        state
            .group
            .set_member(&self.name, self.membership.state().identity());
    }

    fn send_member_requests(
        &mut self,
        expects_change: bool,
        alarm: &mut Alarm,
    ) -> Result<(), GroupError> {
        if self.membership.state().identity().is_some() {
            self.join_by = None;
        }
        let Some(connection) = self.requests.connection().cloned() else {
            return Ok(());
        };
        let context = GroupContext {
            topics: self.subscription.topics(),
            owned: self.reconciler.owned(),
            is_reconciled: self.reconciler.is_reconciled(),
            intent: self.intent.get(),
            defers_join: expects_change && self.join_by.is_some_and(|by| !alarm.reached(by)),
            view: self.subscription.view(),
            versions: connection.versions(),
        };
        (self.requests).send_member_requests(&connection, &mut self.membership, &context, alarm)
    }

    fn send_offset_requests(
        &mut self,
        shared: &Shared,
        alarm: &mut Alarm,
    ) -> Result<(), GroupError> {
        let connection = self.requests.connection().cloned();
        let may_send = connection.is_some()
            && self.store != OffsetStore::External
            && self.requests.can_send_offsets();
        let has_uninitialized = !self.reconciler.uninitialized().is_empty();
        let fetches = may_send && self.positions.needs_offsets(has_uninitialized, alarm);
        let commits = may_send && !fetches && self.store == OffsetStore::Group;
        let end_request = shared.with(|state| {
            self.publish_membership(state);
            if let Some(approach) = (self.stop_at_end.as_ref()).map(|it| it.approach(&state.buffer))
                && std::mem::replace(&mut state.lifecycle.approach, approach) != approach
            {
                state.buffer.wakers.wake_watchers();
            }
            let stop_at_end = self.stop_at_end.as_mut().filter(|_| connection.is_some());
            let end_request = stop_at_end.and_then(|it| it.poll_request(&state.buffer, alarm));
            if let Some(EndRequest::FetchOffsets(_)) = end_request {
                // This member has finished its own partitions, and the others wait to see that.
                self.committer.commit_soon(alarm.now);
            }
            if commits {
                // Counted again, since an acknowledgement may have come while the lock was free.
                let has_orphans = self.count_orphans(state, alarm) > 0;
                let is_member = self.membership.state().identity().is_some();
                self.committer.collect(is_member, has_orphans, state, alarm);
            }
            end_request
        });
        let Some(connection) = connection else {
            return Ok(());
        };
        if let Some(request) = end_request {
            (self.lookups).check_end(request, &self.subscription, &connection, self.name.clone());
        }
        if fetches {
            // The other partitions' commits tell where a partition without an offset starts.
            let partitions = &self.subscription.partitions() | self.reconciler.uninitialized();
            let (round, whole_group) =
                (self.reconciler.round(), self.positions.needs_whole_group());
            (self.requests).fetch_offsets(connection, partitions, whole_group, round);
        } else if let Some(identity) = self.membership.state().identity().filter(|_| commits)
            && let Some(request) = self.committer.request(identity)
        {
            self.requests.commit(&connection, &request)?;
        }
        Ok(())
    }

    /// Publishes what sending the member's requests has changed, such as having left the group.
    fn publish_membership(&self, state: &mut ConsumerState) {
        let member = self.membership.state();
        state.group.set_member(&self.name, member.identity());
        if member.has_new_target() {
            state.buffer.wakers.wake_driver();
        }
        if self.store == OffsetStore::Transactional {
            state.group.transactional.is_assignment_final = self.intent.get() == Intent::Stay
                && member.identity().is_some()
                && member.rebalancing_since().is_none()
                && !member.has_new_target()
                && self.reconciler.is_reconciled()
                && self.reconciler.uninitialized().is_empty();
            state.buffer.wakers.wake_watchers();
        }
    }

    fn handle_reply(
        &mut self,
        reply: CoordinatorReply,
        shared: &Shared,
        now: Instant,
    ) -> Result<(), GroupError> {
        let expiry = self.membership.state().session_expiry();
        match reply {
            // A reply that waited while the process did not run must not renew an expired session.
            CoordinatorReply::Member(_) if expiry.is_some_and(|at| now >= at) => {}
            CoordinatorReply::Member(reply) => self.membership.handle_reply(reply, now)?,
            CoordinatorReply::Committed(reply) => shared.with(|state| {
                let result = self.committer.handle_reply(&reply, state, now);
                result.map(|()| self.positions.update_commit_metadata(state))
            })?,
            CoordinatorReply::Offsets(round, offsets) if round == self.reconciler.round() => {
                self.handle_offsets(offsets, shared, now);
            }
            CoordinatorReply::Offsets(..) => {}
        }
        Ok(())
    }

    fn handle_offsets(&mut self, mut offsets: FetchedOffsets, shared: &Shared, now: Instant) {
        let wall_millis = self.cluster.environment().now_millis();
        // A pipe's commit must not fall between reading its last steps and placing the partitions.
        shared.with(|state| {
            offsets.catch_up(&state.group.transactional.last_steps);
            (self.positions).handle_offsets(&offsets, &self.subscription, now, wall_millis);
            let uninitialized = self.reconciler.uninitialized();
            if !uninitialized.is_empty() {
                let started = (self.positions).initialize(uninitialized, &offsets, state);
                self.reconciler.handle_initialized(started, state);
                // The commit renews the new partitions' offsets, and includes any work that was
                // finished while they were lost.
                self.committer.commit_soon(now);
            }
            self.positions.recheck_unstarted(state);
        });
        if let Some(limits) = self.positions.wanted_timestamps() {
            self.lookups.read_last_records(limits.clone());
        }
    }

    fn handle_error(&mut self, error: GroupError, shared: &Shared, now: Instant) {
        match error {
            GroupError::Fatal(error) => {
                let error = error.context(format_args!("group {:?}", self.name));
                self.intent.fail(error.fatal());
            }
            GroupError::Assignor(error) => {
                let error = error.context(format_args!("group {:?}", self.name));
                self.intent.close_with(error, now);
            }
            GroupError::Coordinator(error) => {
                self.requests.handle_failure(error.clone(), now);
                self.handle_interruption(&error, shared, now);
            }
        }
    }

    /// The requests that were in flight will not be answered.
    fn handle_interruption(&mut self, error: &Error, shared: &Shared, now: Instant) {
        self.membership.handle_interruption();
        shared.with(|state| {
            self.committer.handle_interruption(error, state, now);
            state.buffer.wakers.wake_driver();
        });
    }

    fn refresh_metadata(&self) {
        let unassignable = match self.membership.state().missing_metadata() {
            MissingMetadata::None => &[][..],
            MissingMetadata::Topics(names) => names,
            MissingMetadata::TopicId => return self.cluster.refresh(),
        };
        let missing = self.subscription.missing().keys();
        for name in missing
            .chain(unassignable)
            .chain(self.committer.unknown_topics())
        {
            self.cluster.refresh_topic(name);
        }
    }
}

impl Assignment for Group {
    fn group(&self) -> Option<(&str, OffsetStore)> {
        Some((&self.name, self.store))
    }

    fn handle_view(&mut self, view: &Arc<View>, _: &Shared, now: Instant) {
        self.subscription.handle_view(view.clone(), now);
        self.positions.handle_view(&self.subscription);
        self.membership.handle_view();
    }

    fn tick(&mut self, shared: &Shared, report: &mut Report<'_>) {
        report.logs_to_read = self.stop_at_end.as_ref().map(StopAtEnd::logs);
        self.requests.check_silence(report);
        self.refresh_metadata();
        let (coordinator, throttles) = self.requests.problems(report.now);
        shared.with(|state| {
            let activity = Activity::of(&state.buffer, report.now);
            (self.poll_timer).handle_activity(activity, report.clock(), report.now);
            (state.batch_sizer).fit_into(self.membership.state().timeouts().rebalance);
            self.positions.update_commit_metadata(state);
            self.committer.handle_tick(self.store, state, report.now);
            Reconciler::forget_lost(self.store, state);
            let partitions = state.buffer.partitions();
            let is_held = |topic: &str| partitions.all().any(|it| it.name().topic() == topic);
            for topic in self.subscription.release(is_held) {
                self.positions.forget(&topic);
            }
            // A pipe that is assigned nothing makes no further commit that could end its error.
            let is_settled = self.membership.state().rebalancing_since().is_none();
            if is_settled && self.reconciler.owned().is_empty() {
                state.group.transactional.error = None;
            }
            let diagnosis = GroupDiagnosis {
                name: &self.name,
                store: self.store,
                subscription: &self.subscription,
                member: self.membership.state(),
                poll_timer: &self.poll_timer,
                reconciler: &self.reconciler,
                coordinator_error: coordinator.as_ref(),
                commit_error: self.committer.error(),
                position_error: self.positions.error(),
                throttles: &throttles,
            };
            diagnosis.report(state, report);
        });
    }

    fn step(&mut self, shared: &Shared, was_paused: bool, alarm: &mut Alarm) -> Option<Result<()>> {
        let now = alarm.now;
        if self.membership.handle_timeout(alarm) {
            let error = self.requests.handle_session_expiry(was_paused, now);
            self.handle_interruption(&error, shared, now);
        }
        if let Some(time) = self.membership.poll_rebalance_time(now) {
            self.cluster.timings().record_rebalance(time);
        }
        let topics = self.subscription.topics().clone();
        let expects_change = shared.with(|state| {
            self.follow_subscription(state, now);
            self.follow_intent(state, alarm);
            self.reconcile(state, alarm);
            state.group.changes.is_expected()
        });
        if topics != *self.subscription.topics() && self.membership.can_replace_join() {
            // The rebalance that is under way then serves for the new topics too.
            self.requests.abandon();
            let error = Error::new(ErrorKind::Closed, "the subscription has changed");
            self.handle_interruption(&error, shared, now);
        }
        let sent = self.send_member_requests(expects_change, alarm);
        if let Err(error) = sent.and_then(|()| self.send_offset_requests(shared, alarm)) {
            self.handle_error(error, shared, now);
        }
        let cause = || (self.requests.problems(now).0).or_else(|| self.committer.error().cloned());
        let (has_left, uncommitted) = (self.has_left(), self.reconciler.uncommitted());
        self.intent
            .poll_outcome(has_left, uncommitted, cause, alarm)
    }

    fn poll(&mut self, cx: &mut Context<'_>, shared: &Shared) -> Poll<()> {
        let stop_at_end = self.stop_at_end.as_mut();
        if (self.lookups.poll(cx, &mut self.positions, stop_at_end)).is_ready() {
            return Poll::Ready(());
        }
        if let Some(reply) = std::task::ready!(self.requests.poll(cx)) {
            let now = Instant::now();
            match reply.and_then(|reply| self.handle_reply(reply, shared, now)) {
                Ok(()) => self.requests.handle_success(),
                Err(error) => self.handle_error(error, shared, now),
            }
        }
        Poll::Ready(())
    }
}
