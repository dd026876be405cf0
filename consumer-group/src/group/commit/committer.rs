//! Commits the finished offsets, and tells the buffer and the waiting callers what came of that.
//!
//! One request is in flight at a time, so commits land in order. Each has only offsets that were
//! finished in partitions which the member owned when the request was made. A commit that is too
//! large for the coordinator takes several requests.
//!
//! A renewal reads the offsets of idle partitions without making them active. Only if it fails or
//! is cut short are they marked in the buffer, and they are then due like any others.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, CommitSize, OngoingError, SharedName, broker_error};
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::batch::{CommitBatch, SentOffset};
use super::schedule::{CommitSchedule, CommitScope};
use crate::TopicPartition;
use crate::buffer::{AssignedPartition, ConsumerState, MemberIdentity, Ownership, PartitionId};
use crate::group::error::GroupError;
use crate::position::OffsetStore;
use crate::support::Alarm;

pub(in crate::group) struct Committer {
    group: Arc<str>,
    schedule: CommitSchedule,
    size: CommitSize,
    scope: CommitScope,
    /// The partitions of the present commit that have not been sent yet, in order.
    unsent: VecDeque<PartitionId>,
    in_flight: Option<CommitBatch>,
    /// The last failure of the present commit, which does not keep its other parts from being sent.
    failure: Option<Error>,
    /// The callers who wait for the present commit.
    waiting: Vec<oneshot::Sender<Result<()>>>,
    unknown_topics: BTreeSet<Arc<str>>,
}

impl Committer {
    pub(in crate::group) fn new(
        group: Arc<str>,
        interval: Duration,
        seed: u64,
        now: Instant,
    ) -> Self {
        Self {
            group,
            schedule: CommitSchedule::new(interval, seed, now),
            size: CommitSize::default(),
            scope: CommitScope::Due,
            unsent: VecDeque::new(),
            in_flight: None,
            failure: None,
            waiting: Vec::new(),
            unknown_topics: BTreeSet::new(),
        }
    }

    pub(in crate::group) fn error(&self) -> Option<&OngoingError> {
        self.schedule.error()
    }

    /// The topics that the coordinator does not know. New metadata may confirm that they are gone.
    pub(in crate::group) fn unknown_topics(&self) -> &BTreeSet<Arc<str>> {
        &self.unknown_topics
    }

    pub(in crate::group) fn commit_soon(&mut self, now: Instant) {
        self.schedule.commit_soon(now);
    }

    /// Begins the renewal of all offsets, when that is due.
    pub(in crate::group) fn handle_tick(
        &mut self,
        store: OffsetStore,
        state: &mut ConsumerState,
        now: Instant,
    ) {
        match (self.schedule.handle_tick(now), store) {
            (true, OffsetStore::Group) => {
                let active = state.buffer.partitions().active_ids(|_| true);
                mark_for_renewal(active, state, now);
            }
            // A pipe commits the offsets that the buffer lists as due.
            (true, OffsetStore::Transactional) => state.buffer.renew_offsets(now),
            (true, OffsetStore::External) | (false, _) => {}
        }
    }

    /// Collects the offsets for the next [`request`](Self::request), if one is due. None may be in
    /// flight. While the member `has_orphans`, callers of `commit` wait, because some of their work
    /// can be committed only when its partitions come back.
    pub(in crate::group) fn collect(
        &mut self,
        is_member: bool,
        has_orphans: bool,
        state: &mut ConsumerState,
        alarm: &mut Alarm,
    ) {
        if self.unsent.is_empty() {
            let is_urgent = || {
                let mut active = state.buffer.partitions().active();
                !state.group.commit_requests.is_empty()
                    || active.any(AssignedPartition::has_fresh_start)
            };
            let Some(scope) = self.schedule.poll_commit(is_urgent, alarm) else {
                return;
            };
            self.scope = scope;
            self.begin(has_orphans, state, alarm.now);
        }
        let batch = is_member.then(|| self.next_batch(state, alarm.now));
        self.in_flight = batch.filter(|batch| batch.len() > 0);
        if self.in_flight.is_none() {
            self.conclude(state, alarm.now);
        }
    }

    /// The request for the offsets that were collected. Making it needs no lock.
    pub(in crate::group) fn request(&self, member: &MemberIdentity) -> Option<OffsetCommitRequest> {
        Some(self.in_flight.as_ref()?.to_request(&self.group, member))
    }

    fn begin(&mut self, has_orphans: bool, state: &mut ConsumerState, now: Instant) {
        if !has_orphans && !(state.buffer.partitions().active()).any(AssignedPartition::is_seeking)
        {
            self.waiting.append(&mut state.group.commit_requests);
        }
        if !self.waiting.is_empty() {
            for id in state.buffer.partitions().active_ids(|_| true) {
                state
                    .buffer
                    .update(id, |it| it.committed.check_unanswered(now));
            }
        }
        let partitions = state.buffer.partitions();
        self.unsent = match self.scope {
            CommitScope::All => partitions.ids(|_| true).into(),
            CommitScope::Due => {
                let mut due =
                    Vec::from_iter(partitions.active().filter(|it| it.is_due_for_commit()));
                due.sort_by_key(|it| it.name());
                due.into_iter().map(AssignedPartition::id).collect()
            }
        };
    }

    fn next_batch(&mut self, state: &mut ConsumerState, now: Instant) -> CommitBatch {
        let (mut batch, renews) = (CommitBatch::default(), self.scope == CommitScope::All);
        while batch.len() < self.size.limit()
            && let Some(id) = self.unsent.pop_front()
        {
            let Some(partition) = state.buffer.partitions().get(id) else {
                continue;
            };
            let is_due = partition.is_due_for_commit();
            let may_renew =
                partition.ownership() != Ownership::Lost && !partition.position.topic.is_missing;
            match partition
                .committable()
                .filter(|_| is_due || (renews && may_renew))
            {
                Some(at) if !batch.push(partition, at, !is_due, &state.group) => {
                    self.unsent.push_front(id);
                    break;
                }
                Some(at) if is_due => {
                    (state.buffer).update(id, |it| {
                        it.committed.note_sent(at.offset);
                        it.committed.user.update(|user| user.note_sent());
                    });
                }
                None if renews => mark_for_renewal([id], state, now),
                Some(_) | None => {}
            }
        }
        batch
    }

    pub(in crate::group) fn handle_reply(
        &mut self,
        reply: &OffsetCommitResponse,
        state: &mut ConsumerState,
        now: Instant,
    ) -> Result<(), GroupError> {
        let Some(batch) = self.in_flight.take() else {
            return Ok(());
        };
        let (mut failed, mut last_error) = (Vec::new(), None);
        for ((topic, sent), code) in batch.offsets().zip(batch.codes(reply)) {
            if code == Some(ErrorCode::NONE) {
                if !sent.is_idle {
                    state
                        .buffer
                        .update(sent.id, |it| it.committed.confirm(sent.at.offset));
                }
                continue;
            }
            if code == Some(ErrorCode::OFFSET_METADATA_TOO_LARGE) {
                state.group.text_limit.handle_refusal(&sent.user);
            }
            let kind = code.map(|code| broker_error(code).kind());
            update_failed(sent, state, now, |it| it.committed.note_refused(kind));
            if kind == Some(ErrorKind::UnknownTopic) {
                self.unknown_topics.insert(topic.clone());
            }
            failed.push(sent.id);
            last_error = code.map(|code| (code, topic, sent.index)).or(last_error);
        }
        let code = last_error.map_or(ErrorCode::NONE, |(code, ..)| code);
        if failed.is_empty() {
            state.counts.commits += 1;
        } else if self.size.shrink(code, batch.len()) {
            (failed.into_iter().rev()).for_each(|id| self.unsent.push_front(id));
        } else if let Some((_, topic, index)) = last_error {
            let partition = TopicPartition::shared(topic.clone(), index);
            let error = broker_error(code).context(&partition);
            let error = self.note_failure(error.with_partition(partition.topic(), index));
            if !(code.is_retriable() || is_about_membership(code)) {
                self.answer_callers(Err(error));
            }
        } else {
            let message = "the coordinator's reply leaves out a partition";
            self.note_failure(Error::new(ErrorKind::Protocol, message));
        }
        let result = GroupError::check_coordinator(code);
        if self.unsent.is_empty() || result.is_err() || is_about_membership(code) {
            self.conclude(state, now);
        }
        result
    }

    /// The request in flight, if there is one, will not be answered.
    pub(in crate::group) fn handle_interruption(
        &mut self,
        error: &Error,
        state: &mut ConsumerState,
        now: Instant,
    ) {
        if let Some(batch) = self.in_flight.take() {
            for (_, sent) in batch.offsets() {
                update_failed(sent, state, now, |it| it.committed.note_unanswered(now));
            }
            self.note_failure(error.clone());
            self.conclude(state, now);
        }
    }

    /// The partitions are gone, so the work that callers wait for will not be committed.
    pub(in crate::group) fn handle_loss(&mut self, state: &mut ConsumerState) {
        let message = "the member lost its partitions before their offsets were committed";
        self.waiting.append(&mut state.group.commit_requests);
        self.answer_callers(Err(Error::new(ErrorKind::UnknownPartition, message)));
    }

    fn note_failure(&mut self, error: Error) -> Error {
        let error = error.context(format_args!("group {:?} cannot commit", self.group));
        self.failure.insert(error).clone()
    }

    fn answer_callers(&mut self, result: Result<()>) {
        for caller in self.waiting.drain(..) {
            let _ = caller.send(result.clone());
        }
    }

    /// Ends the present commit, whatever is unsent. If any part of it failed, another follows soon.
    fn conclude(&mut self, state: &mut ConsumerState, now: Instant) {
        let unsent = std::mem::take(&mut self.unsent);
        if self.scope == CommitScope::All {
            mark_for_renewal(unsent, state, now);
        }
        if let Some(error) = self.failure.take() {
            state.counts.failed_commits += 1;
            self.waiting.retain(|caller| !caller.is_closed());
            self.schedule.handle_failure(error, now);
        } else {
            self.unknown_topics.clear();
            self.schedule.handle_success();
            self.answer_callers(Ok(()));
        }
    }
}

fn mark_for_renewal(
    ids: impl IntoIterator<Item = PartitionId>,
    state: &mut ConsumerState,
    now: Instant,
) {
    for id in ids {
        state.buffer.update(id, |it| it.committed.renew(now));
    }
}

/// Applies the failure of a commit. An idle partition is first marked as renewed and sent, which
/// was left out when its offset was collected.
fn update_failed(
    sent: &SentOffset,
    state: &mut ConsumerState,
    now: Instant,
    fail: impl FnOnce(&mut AssignedPartition),
) {
    state.buffer.update(sent.id, |partition| {
        if sent.is_idle {
            partition.committed.renew(now);
            partition.committed.note_sent(sent.at.offset);
        }
        fail(partition);
    });
}

/// Whether the commit crossed a rebalance. The heartbeats will find out what the member is now.
fn is_about_membership(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::REBALANCE_IN_PROGRESS
            | ErrorCode::ILLEGAL_GENERATION
            | ErrorCode::UNKNOWN_MEMBER_ID
            | ErrorCode::STALE_MEMBER_EPOCH
            | ErrorCode::FENCED_MEMBER_EPOCH
    )
}

#[cfg(test)]
mod tests;
