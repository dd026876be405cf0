//! Position initialisation: where a newly assigned partition starts.
//!
//! It starts at the group's offset, or else at the last offset that this member knew the group to
//! have. The [`StartRule`] decides only if there is neither, and only after the coordinator has said
//! for certain that it has no offset.

mod history;
mod known_offsets;
mod start_rule;
#[cfg(test)]
mod tests;
mod timestamps;

use std::collections::BTreeSet;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, OngoingError, RetryState};
use steady_kafka_client::{Error, ErrorKind, ProblemKind, Remedy, Result};
use tokio::time::Instant;

pub(super) use self::history::GroupHistory;
use self::known_offsets::{KnownOffset, KnownOffsets};
use self::start_rule::StartDecision;
pub(super) use self::start_rule::StartRule;
pub(super) use self::timestamps::{LastRecords, Limits, last_records};
use super::commit::FetchedOffsets;
use super::subscription::{Subscription, Topics};
use crate::buffer::{AssignedPartition, ConsumerState, Ownership, PartitionId};
use crate::position::{OffsetAndEpoch, OffsetStore};
use crate::support::Alarm;
use crate::{Position, Start, TopicPartition};

/// How often the group's offsets are read again while other members' partitions have none.
const RECHECK_INTERVAL: Duration = Duration::from_secs(20);

pub(super) struct PositionInitializer {
    store: OffsetStore,
    known: KnownOffsets,
    history: GroupHistory,
    rule: StartRule,
    /// The partitions that the rule has started elsewhere than at their beginning, or has refused.
    started_late: BTreeSet<TopicPartition>,
    retry: RetryState,
    /// When the group's offsets were last read.
    fetched_at: Instant,
}

impl PositionInitializer {
    pub(super) fn new(
        store: OffsetStore,
        rule: StartRule,
        history: GroupHistory,
        seed: u64,
        now: Instant,
    ) -> Self {
        Self {
            store,
            known: KnownOffsets::default(),
            history,
            rule,
            started_late: BTreeSet::new(),
            retry: RetryState::new(seed),
            fetched_at: now,
        }
    }

    /// Why some partition has no position yet.
    pub(super) fn error(&self) -> Option<&OngoingError> {
        self.retry.ongoing()
    }

    /// No partition is waiting for a position any more.
    pub(super) fn clear_error(&mut self) {
        self.retry.succeed();
    }

    pub(super) fn handle_view(&mut self, subscription: &Subscription) {
        for topic in self
            .known
            .handle_view(subscription.view(), subscription.topics())
        {
            self.history.note_new_topic(&topic);
        }
    }

    /// The application has changed the subscription, whose topics were `before`.
    pub(super) fn handle_subscription(
        &mut self,
        subscription: &Subscription,
        before: &Topics,
        state: &mut ConsumerState,
        wall_millis: i64,
    ) {
        self.history.handle_subscription(subscription, before);
        for topic in subscription.topics().difference(before) {
            self.known.handle_added(topic);
        }
        self.handle_view(subscription);
        if !subscription.topics().is_subset(before) {
            self.rule.note_added_topic(wall_millis);
        }
        let is_due = |at: &TopicPartition| subscription.topics_from_earliest().contains(at.topic());
        for partition in self.started_late.extract_if(.., is_due) {
            let held = state.buffer.partitions().named(&partition);
            if let Some(id) = held.map(AssignedPartition::id) {
                state.buffer.update(id, |it| it.seek(Position::Beginning));
            }
        }
        self.update_commit_metadata(state);
    }

    /// The member has unsubscribed from the topic, and holds none of it any more.
    pub(super) fn forget(&mut self, topic: &str) {
        self.known.forget(topic);
        self.history.note_new_topic(topic);
    }

    /// Keeps the offsets of partitions that have just been released or lost.
    pub(super) fn handle_release(
        &mut self,
        ids: &[PartitionId],
        was_last_owner: bool,
        state: &ConsumerState,
    ) {
        for partition in ids
            .iter()
            .filter_map(|&id| state.buffer.partitions().get(id))
        {
            self.known.remember(partition, was_last_owner);
            self.started_late.remove(partition.name());
        }
    }

    /// Whether the start depends on what the group was like before this member joined.
    pub(super) fn needs_offsets_before_joining(&self) -> bool {
        self.store != OffsetStore::External && self.rule.may_start_at_a_time()
    }

    /// Whether the group's offsets in other topics matter too.
    pub(super) fn needs_whole_group(&self) -> bool {
        self.rule.start().depends_on_group()
    }

    /// Whether it is time to read the group's offsets.
    pub(super) fn needs_offsets(&self, has_uninitialized: bool, alarm: &mut Alarm) -> bool {
        self.wanted_timestamps().is_none()
            && match has_uninitialized {
                true => alarm.reached(self.retry.retry_at()),
                false => {
                    !self.history.unstarted().is_empty()
                        && alarm.reached(self.fetched_at + RECHECK_INTERVAL)
                }
            }
    }

    /// Fails if the member may start only from stored offsets, and the group has none at all.
    pub(super) fn check_committed_start(
        &self,
        group: &str,
        offsets: &FetchedOffsets,
        subscription: &Subscription,
    ) -> Result<()> {
        if self.rule.start() != Start::Committed
            || offsets.missing().count() != subscription.partitions().len()
        {
            return Ok(());
        }
        let message = format!(
            "group {group:?} has no offsets for these topics. Check its name; if it is new or its \
             offsets have expired, choose where it starts"
        );
        Err(Error::new(ErrorKind::NoOffset, message))
    }

    /// Takes in the offsets of every subscribed partition. `wall_millis` is the time of day.
    pub(super) fn handle_offsets(
        &mut self,
        offsets: &FetchedOffsets,
        subscription: &Subscription,
        now: Instant,
        wall_millis: i64,
    ) {
        self.fetched_at = now;
        self.known.handle_offsets(offsets);
        self.history
            .handle_offsets(offsets, subscription, &self.known);
        (self.rule).handle_offsets(offsets, &self.known, &mut self.history, wall_millis);
    }

    /// The timestamps to look up, if [`initialize`](Self::initialize) has found that it needs some.
    pub(super) fn wanted_timestamps(&self) -> Option<&Limits> {
        self.rule.wanted_timestamps()
    }

    pub(super) fn handle_last_records(&mut self, found: LastRecords) {
        self.rule.handle_last_records(found);
    }

    /// Notes the first commits of the active partitions, and sets what the next commits are to say.
    pub(super) fn update_commit_metadata(&mut self, state: &mut ConsumerState) {
        if !self.history.unstarted().is_empty() {
            let active = state.buffer.partitions().active();
            for started in active.filter(|it| it.committed.offset().is_some()) {
                self.history.note_started(started.name());
            }
        }
        self.rule.forget_if_all_started(&mut self.history);
        state.group.metadata = self.history.metadata();
    }

    /// Follows an OffsetFetch. A partition for which this member has committed an offset has
    /// started, even if it is idle and the coordinator has since lost that offset.
    pub(super) fn recheck_unstarted(&mut self, state: &mut ConsumerState) {
        let unstarted = self.history.unstarted().iter();
        let held = unstarted.filter_map(|name| state.buffer.partitions().named(name));
        for started in Vec::from_iter(held.filter(|it| it.committed.offset().is_some())) {
            self.history.note_started(started.name());
        }
        self.update_commit_metadata(state);
    }

    /// Adds partitions whose offsets the application keeps. They wait for it to seek.
    pub(super) fn initialize_external(
        &self,
        partitions: &BTreeSet<TopicPartition>,
        state: &mut ConsumerState,
    ) -> Vec<TopicPartition> {
        state.buffer.reserve(partitions);
        for partition in partitions {
            self.add(partition, state, |_| {});
        }
        partitions.iter().cloned().collect()
    }

    /// Adds the partitions whose start is known by now to the buffer, and returns them. The offsets
    /// of the others are asked for again after a back-off. This follows
    /// [`handle_offsets`](Self::handle_offsets) with the same `offsets`.
    pub(super) fn initialize(
        &mut self,
        partitions: &BTreeSet<TopicPartition>,
        offsets: &FetchedOffsets,
        state: &mut ConsumerState,
    ) -> Vec<TopicPartition> {
        let (now, history) = (self.fetched_at, &mut self.history);
        let prepared = (self.rule).prepare(partitions, offsets, &self.known, history, now);
        let mut started = Vec::with_capacity(partitions.len());
        state.buffer.reserve(partitions);
        for partition in partitions {
            match (prepared.clone()).and_then(|()| self.place(partition, offsets, state, now)) {
                Ok(()) => started.push(partition.clone()),
                Err(error) => self.retry.note(error, now),
            }
        }
        if started.len() < partitions.len() {
            self.retry.back_off(now);
        }
        started
    }

    /// An error says why the partition must wait.
    fn place(
        &mut self,
        partition: &TopicPartition,
        offsets: &FetchedOffsets,
        state: &mut ConsumerState,
        now: Instant,
    ) -> Result<()> {
        if let Some(committed) = offsets.get(partition)? {
            let id = self.resume(partition, committed.at, state);
            if let Err(error) = state.group.text_limit.check(&committed.user) {
                tracing::warn!(
                    target: "steady_kafka::consumer",
                    event = "commit_metadata_dropped",
                    topic = partition.topic(),
                    partition = partition.partition(),
                    "the next commit of {partition} will not keep another client's text: {error}",
                );
            }
            let stated = committed.metadata();
            state.buffer.update(id, |it| {
                it.committed.assign(Some(committed.at.offset));
                (it.committed.user).update(|user| user.handle_assigned(committed.user));
                it.position.topic.is_obsolete |= self.history.is_obsolete(stated, it);
            });
            return Ok(());
        }
        let is_pipe = self.store == OffsetStore::Transactional;
        let decision = match self.known.get(partition) {
            Some(known) if !is_pipe || known.was_last_owner || known.is_obsolete => {
                self.restore(partition, known, state);
                return Ok(());
            }
            Some(_) => StartDecision::Refuse(
                "it expired after another member had the partition, so a pipe might double records",
            ),
            None => self.rule.decide(partition, &self.history)?,
        };
        if !matches!(decision, StartDecision::At(Position::Beginning)) {
            self.started_late.insert(partition.clone());
        }
        self.add(partition, state, |it| {
            it.committed.assign(None);
            match decision {
                StartDecision::At(position) => {
                    tracing::info!(
                        target: "steady_kafka::consumer",
                        event = "no_offset",
                        topic = partition.topic(),
                        partition = partition.partition(),
                        "the group has no offset for {partition}, and starts at {position:?}",
                    );
                    it.seek(position);
                }
                StartDecision::Refuse(why) => {
                    let message = format!("the group has no offset for {partition}: {why}");
                    let advice =
                        "Seek the partition, reset the group's offsets, or choose another start";
                    let error = Error::new(ErrorKind::NoOffset, message)
                        .with_remedy(Remedy::ChooseStart, advice)
                        .with_partition(partition.topic(), partition.partition());
                    it.position.halt(ProblemKind::NoPosition, error, now);
                }
            }
        });
        Ok(())
    }

    /// Goes on from an offset that the group has lost. In a recreated topic, the fetcher then
    /// reports a gap.
    fn restore(
        &self,
        partition: &TopicPartition,
        mut known: KnownOffset,
        state: &mut ConsumerState,
    ) {
        // A pipe may have heard of its last commit only after it had lost the partition.
        if let Some(step) = state.group.transactional.last_steps.get(partition)
            && step.from == Some(known.at.offset)
        {
            (known.at, known.user) = (OffsetAndEpoch::at(step.to), step.user.clone());
        }
        let id = self.resume(partition, known.at, state);
        state.buffer.update(id, |it| {
            it.committed.assign(None);
            (it.committed.user).update(|user| user.handle_assigned(known.user));
            it.position.topic.is_obsolete |= known.is_obsolete;
        });
        if !known.is_obsolete {
            tracing::warn!(
                target: "steady_kafka::consumer",
                event = "offset_restored",
                topic = partition.topic(),
                partition = partition.partition(),
                "the group's offset for {partition} has expired or was deleted. This member goes \
                 on from {}, the last that it knew",
                known.at.offset,
            );
        }
    }

    /// Has the partition go on from `committed`, or from where it was lost if that work still counts.
    fn resume(
        &self,
        partition: &TopicPartition,
        committed: OffsetAndEpoch,
        state: &mut ConsumerState,
    ) -> PartitionId {
        let offset = Some(committed.offset);
        let lost = (state.buffer.partitions().named(partition))
            .filter(|it| is_still_ahead(it, offset))
            // A pipe's work cannot count in part: its transaction holds the output for all of it.
            .filter(|it| {
                self.store != OffsetStore::Transactional || it.committed.offset() == offset
            });
        match lost.map(AssignedPartition::id) {
            Some(id) => {
                state.buffer.set_ownership(&[id], Ownership::Owned);
                id
            }
            None => self.add(partition, state, |it| it.position.place(committed)),
        }
    }

    fn add(
        &self,
        partition: &TopicPartition,
        state: &mut ConsumerState,
        prepare: impl FnOnce(&mut AssignedPartition),
    ) -> PartitionId {
        state.buffer.assign(partition.clone(), |it| {
            // With its topic id, even a partition that starts paused notices a recreated topic.
            it.position.topic.id = self.known.topic_id(partition.topic());
            prepare(it);
        })
    }
}

/// Whether the work that this member finished before it lost the partition still counts. It does
/// unless somebody has committed past it, or has moved the group back. A start that was never
/// committed is no work, since nothing is delivered before that commit.
fn is_still_ahead(lost: &AssignedPartition, committed: Option<i64>) -> bool {
    lost.finished().is_some_and(|finished| {
        let from = lost.committed.offset().unwrap_or(finished.offset);
        committed.is_some_and(|committed| (from..=finished.offset).contains(&committed))
    })
}
