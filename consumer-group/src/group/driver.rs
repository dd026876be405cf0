//! The requests of one group member, and the order in which its state machines take their turns.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use steady_kafka_client::internal::{
    Annotate, Cluster, Connection, DEFAULT_SHUTDOWN, Interest, SharedName, View,
};
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::Request;
use steady_kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use tokio::time::Instant;

use super::arrival::Arrival;
use super::coordinator::silence;
use super::ending::Ending;
use super::handover::{Deadlines, Handover};
use super::progress::Progress;
use super::{Coordinator, Subscription};
use crate::Start;
use crate::alarm::Alarm;
use crate::commit::{Committer, Offsets, fetch_offsets, has_uncommitted, version_limit};
use crate::inbox::{Inbox, Shared, Slot, Tenure};
use crate::membership::{Call, Failure, Intent, Membership, Profile, Reply, Situation};
use crate::pending::Pending;

/// How long a stuck member tries to commit before it steps aside.
const STEP_ASIDE_TIME: Duration = Duration::from_secs(10);

/// What a consumer chose about its group, beyond its settings.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(crate) start: Start,
    pub(crate) external_offsets: bool,
    pub(crate) stop_at_end: bool,
    /// Offsets are read from Kafka, and committed by a pipe alone.
    pub(crate) is_piped: bool,
}

enum OffsetsReply {
    Fetched(u64, Offsets),
    Committed(OffsetCommitResponse),
}

pub(crate) struct Group {
    pub(super) name: Arc<str>,
    pub(super) cluster: Cluster,
    terms: Terms,
    view: Arc<View>,
    pub(super) subscription: Subscription,
    /// The other members' topics, which a leader watches.
    watched: Vec<Interest>,
    pub(super) coordinator: Coordinator,
    pub(super) membership: Membership,
    pub(super) handover: Handover,
    pub(super) arrival: Arrival,
    pub(super) committer: Committer,
    pub(super) progress: Progress,
    ending: Option<Ending>,
    pub(super) intent: Intent,
    shutdown_began: Option<Instant>,
    shutdown_by: Option<Instant>,
    quick: Pending<Result<Reply, Failure>>,
    /// Since when a quick request has been waiting for its reply.
    pub(super) asked_at: Option<Instant>,
    slow: Pending<Result<Reply, Failure>>,
    /// Reads and commits take turns, so a read never misses this member's own last commit.
    offsets: Pending<Result<OffsetsReply, Failure>>,
    fatal: Option<Error>,
}

impl Group {
    pub(crate) fn new(
        cluster: Cluster,
        profile: Profile,
        terms: Terms,
        subscription: Subscription,
        coordinator: Coordinator,
    ) -> Self {
        let (name, settings, now) = (profile.group.clone(), &profile.settings, Instant::now());
        let ending = || Ending::new(name.clone(), cluster.clone(), settings.isolation);
        Self {
            terms,
            view: cluster.view(),
            subscription,
            watched: Vec::new(),
            coordinator,
            handover: Handover::default(),
            arrival: Arrival::new(terms, cluster.environment().clone()),
            committer: Committer::new(name.clone(), settings.commit_interval, profile.seed, now),
            progress: Progress::new(settings.max_poll_interval, now),
            ending: terms.stop_at_end.then(ending),
            membership: Membership::new(profile, now),
            intent: Intent::Stay,
            shutdown_began: None,
            shutdown_by: None,
            quick: Pending::default(),
            asked_at: None,
            slow: Pending::default(),
            offsets: Pending::default(),
            fatal: None,
            name,
            cluster,
        }
    }

    /// Whether the member commits offsets itself.
    pub(crate) fn commits(&self) -> bool {
        !self.terms.external_offsets && !self.terms.is_piped
    }

    pub(crate) fn handle_view(&mut self, view: Arc<View>, now: Instant) {
        self.subscription.handle_view(&view, now);
        self.view = view;
    }

    /// Looks at the caller's progress, and forgets lost partitions that hold no work.
    pub(crate) fn tick(&mut self, inbox: &mut Inbox, now: Instant) {
        self.progress.observe(inbox, now);
        inbox
            .pace
            .fit_into(self.membership.standing.rebalance_timeout);
        let holds_work = |slot: &Slot| slot.ledger.out() > 0 || has_uncommitted(slot);
        let is_spent = |slot: &Slot| {
            slot.tenure == Tenure::Lost && (self.terms.external_offsets || !holds_work(slot))
        };
        for id in inbox.slots.ids(is_spent) {
            inbox.remove(id);
        }
        if self.membership.standing.wants_metadata || !self.subscription.missing.is_empty() {
            self.cluster.refresh();
        }
    }

    /// Starts whatever is due. Returns how the consumer ended, once it has.
    pub(crate) fn step(&mut self, inbox: &mut Inbox, alarm: &mut Alarm) -> Option<Result<()>> {
        if self.membership.handle_timeout(alarm) {
            self.fail(Failure::Coordinator(silence()), inbox, alarm.now);
        }
        self.follow_intent(inbox, alarm);
        self.hand_over(inbox, alarm);
        self.coordinator.step(alarm);
        if let Some(connection) = self.coordinator.connection.clone() {
            let asked = self.ask_about_membership(&connection, alarm);
            if let Err(failure) =
                asked.and_then(|()| self.ask_about_offsets(&connection, inbox, alarm))
            {
                self.fail(failure, inbox, alarm.now);
            }
        }
        if self.membership.standing.new_target.is_some() {
            inbox.wake_driver();
        }
        if self.terms.is_piped {
            let (standing, handover) = (&self.membership.standing, &self.handover);
            let is_settled = self.intent == Intent::Stay
                && standing.unsettled_since.is_none()
                && standing.new_target.is_none()
                && handover.is_settled()
                && handover.arriving.is_empty();
            inbox.tell_pipe(
                &standing.identity,
                &self.subscription.began_with,
                is_settled,
            );
        }
        self.outcome(alarm)
    }

    fn follow_intent(&mut self, inbox: &mut Inbox, alarm: &mut Alarm) {
        let (now, is_member) = (alarm.now, self.membership.standing.identity.is_some());
        let orphans = match self.commits() && self.intent != Intent::Close {
            true => self.handover.count_orphans(is_member, inbox, alarm),
            false => 0,
        };
        self.committer.is_on_hold = orphans > 0;
        if self.ending.as_ref().is_some_and(|ending| ending.is_reached)
            && inbox.shutdown_by().is_none()
        {
            inbox.shut_down(now + DEFAULT_SHUTDOWN);
        }
        // For half of its time, a shutdown lets the member rejoin to commit work that came late.
        let mut is_due = |by: &Instant| {
            let began = *self.shutdown_began.get_or_insert(now);
            orphans == 0 || alarm.reached(began + by.saturating_duration_since(began) / 2)
        };
        if let Some(by) = inbox.shutdown_by().filter(&mut is_due) {
            if self.shutdown_by.replace(by) != Some(by) {
                self.intent = Intent::Close;
                self.handover.uncommitted = self.handover.uncommitted.max(orphans);
                self.handover
                    .pursue(BTreeSet::new(), Deadlines::ending_at(by, now), inbox);
            }
        } else if self.intent == Intent::Stay && self.progress.lapse.is_some() {
            self.intent = Intent::StepAside;
            let by = Deadlines::ending_at(now + STEP_ASIDE_TIME, now).without_work(now);
            self.handover.pursue(BTreeSet::new(), by, inbox);
        } else if self.progress.lapse.is_none() && self.has_left() {
            self.intent = Intent::Stay;
        }
    }

    fn has_left(&self) -> bool {
        self.handover.is_settled() && self.membership.has_left() && self.quick.is_idle()
    }

    fn hand_over(&mut self, inbox: &mut Inbox, alarm: &mut Alarm) {
        let standing = &mut self.membership.standing;
        if std::mem::take(&mut standing.is_lost) && !self.handover.owned.is_empty() {
            tracing::warn!(
                target: "steady_kafka::consumer",
                event = "partitions_lost",
                group = &*self.name,
                partitions = self.handover.owned.len(),
                "this member's session in group {:?} has ended, so its partitions are lost. It will join again",
                self.name,
            );
            self.handover.lose(inbox);
            self.committer.handle_loss(inbox);
        }
        if let Some(target) = standing
            .new_target
            .take()
            .filter(|_| self.intent == Intent::Stay)
        {
            tracing::info!(
                target: "steady_kafka::consumer",
                event = "assignment_changed",
                group = &*self.name,
                partitions = target.len(),
                "group {:?} assigns {} partitions to this member",
                self.name,
                target.len(),
            );
            let by = Deadlines::ending_at(alarm.now + standing.handover_time, alarm.now);
            self.handover.pursue(target, by, inbox);
        }
        let commits = !self.terms.external_offsets && !inbox.pipe.is_gone;
        self.handover
            .step(commits, &mut self.committer, inbox, alarm);
        if self.handover.arriving.is_empty() {
            self.arrival.trouble = None;
        } else if self.terms.external_offsets {
            self.arrival
                .admit_unplaced(&mut self.handover.arriving, inbox);
        }
    }

    fn ask_about_membership(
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

    fn ask_about_offsets(
        &mut self,
        connection: &Connection,
        inbox: &mut Inbox,
        alarm: &mut Alarm,
    ) -> Result<(), Failure> {
        if let Some(ending) = &mut self.ending
            && ending.step(connection, &self.subscription, &self.view, inbox, alarm)
        {
            self.committer.hurry(alarm.now);
        }
        if self.terms.external_offsets || !self.offsets.is_idle() {
            return Ok(());
        }
        let connection = connection.clone();
        let version = connection
            .versions()
            .highest_up_to::<OffsetCommitRequest>(version_limit(inbox))?;
        let (identity, began_with) = (
            self.membership.standing.identity.as_ref(),
            &self.subscription.began_with,
        );
        let arriving = &self.handover.arriving;
        if !arriving.is_empty() && alarm.reached(self.arrival.not_before) {
            // The other partitions' commits tell how many the group began with.
            let topics: BTreeSet<_> = arriving.iter().map(|partition| partition.name()).collect();
            let partitions = &crate::TopicPartition::all_of(topics, &self.view) | arriving;
            let (group, round) = (self.name.clone(), self.handover.round);
            self.offsets.start(async move {
                Ok(OffsetsReply::Fetched(
                    round,
                    fetch_offsets(&connection, &group, &partitions).await?,
                ))
            });
        } else if self.terms.is_piped {
            inbox.pipe.renews |= self.committer.poll_renewal(version, alarm.now);
        } else if let Some(request) = self
            .committer
            .poll(inbox, identity, version, began_with, alarm)
        {
            let reply = connection.send(&request, version, Duration::ZERO);
            self.offsets
                .start(async { Ok(OffsetsReply::Committed(reply.await.map_err(Error::from)?)) });
        }
        Ok(())
    }

    /// Applies the replies that have come. Ready if there were any.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, shared: &Shared) -> Poll<()> {
        if self.coordinator.poll(cx).is_ready()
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
                shared.with(|inbox| self.handle_offsets(reply, inbox, Instant::now()))
            })
        };
        match handled {
            Ok(()) => self.coordinator.succeed(),
            Err(failure) => shared.with(|inbox| self.fail(failure, inbox, Instant::now())),
        }
        Poll::Ready(())
    }

    fn handle_offsets(
        &mut self,
        reply: OffsetsReply,
        inbox: &mut Inbox,
        now: Instant,
    ) -> Result<(), Failure> {
        match reply {
            OffsetsReply::Committed(reply) => self.committer.handle(&reply, inbox, now)?,
            OffsetsReply::Fetched(round, mut offsets) if round == self.handover.round => {
                offsets.catch_up(&inbox.pipe.last_steps);
                let began_with = &mut self.subscription.began_with;
                self.arrival.admit(
                    &mut self.handover.arriving,
                    &offsets,
                    began_with,
                    inbox,
                    now,
                );
                // Work that was finished while a partition was away is committed at once.
                self.committer.hurry(now);
                self.handover.uncommitted = 0;
            }
            OffsetsReply::Fetched(..) => {}
        }
        Ok(())
    }

    fn fail(&mut self, failure: Failure, inbox: &mut Inbox, now: Instant) {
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
                self.committer.handle_interruption(&error, inbox, now);
                self.coordinator.fail(error, now);
                inbox.wake_driver();
            }
        }
    }

    fn outcome(&mut self, alarm: &mut Alarm) -> Option<Result<()>> {
        if let Some(error) = self.fatal.take() {
            return Some(Err(error));
        }
        let by = self.shutdown_by?;
        if !self.has_left() && !alarm.reached(by) {
            return None;
        }
        if self.handover.uncommitted == 0 {
            return Some(Ok(()));
        }
        let cause = self
            .coordinator
            .trouble()
            .or(self.committer.trouble.take())
            .map(|trouble| trouble.error);
        let lost = || {
            Error::new(
                ErrorKind::Timeout,
                "it no longer held them, or ran out of time",
            )
        };
        Some(Err(cause.unwrap_or_else(lost).context(format_args!(
            "the consumer closed with acknowledged records of {} partitions uncommitted, which will be delivered again",
            self.handover.uncommitted
        ))))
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
        Call::Describe(request) => Reply::Described(send(connection, request, wait).await?),
        Call::Join(request) => Reply::Joined(send(connection, request, wait).await?),
        Call::Sync(request) => Reply::Synced(send(connection, request, wait).await?),
        Call::Heartbeat(request) => Reply::Heartbeat(send(connection, request, wait).await?),
        Call::Reconcile(request) => Reply::Reconciled(send(connection, request, wait).await?),
        Call::Leave(request) => send(connection, request, wait).await.map(|_| Reply::Left)?,
    })
}
