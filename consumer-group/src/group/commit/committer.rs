//! When to commit, and what came of it.
//!
//! One request is under way at a time, so they land in order, and each holds only what was finished
//! in partitions that the member held when it was made. A commit that is too large for the broker
//! takes several requests.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{
    Annotate, Backoff, CommitSize, SharedName, broker_error, by_topic,
};
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::messages::offset_commit::{RequestPartition, RequestTopic};
use steady_kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use steady_kafka_protocol::{ErrorCode, TopicId};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::TopicPartition;
use crate::buffer::{AssignedPartition, ConsumerState, PartitionId};
use crate::group::membership::{Failure, Identity};
use crate::support::Alarm;
use crate::support::OngoingError;

const LAST_BY_NAME: i16 = 9;

pub(crate) struct Committer {
    group: Arc<str>,
    interval: Duration,
    due: Instant,
    not_before: Option<Instant>,
    backoff: Backoff,
    size: CommitSize,
    /// The part of the present commit that has not been sent yet.
    unsent: VecDeque<PartitionId>,
    /// What the request under way holds.
    sent: BTreeMap<TopicPartition, (PartitionId, i64)>,
    /// The last failure of the present commit, which does not keep its other parts from being sent.
    failure: Option<Error>,
    /// Callers who wait for the present commit.
    waiting: Vec<oneshot::Sender<Result<()>>>,
    /// Set while acknowledged work waits for its partitions to come back, so callers must too.
    pub(crate) is_on_hold: bool,
    names: BTreeMap<TopicId, Arc<str>>,
    pub(crate) trouble: Option<OngoingError>,
}

/// The highest version to commit in. By topic id, an old offset cannot land on a topic made anew.
pub(crate) fn version_limit(request: &OffsetCommitRequest) -> i16 {
    if request
        .topics
        .iter()
        .any(|topic| topic.topic_id == TopicId::NONE)
    {
        LAST_BY_NAME
    } else {
        i16::MAX
    }
}

impl Committer {
    pub(crate) fn new(group: Arc<str>, interval: Duration, seed: u64, now: Instant) -> Self {
        Self {
            group,
            interval,
            due: now + interval,
            not_before: None,
            backoff: Backoff::new(Duration::from_millis(20), Duration::from_secs(1), seed),
            size: CommitSize::default(),
            unsent: VecDeque::new(),
            sent: BTreeMap::new(),
            failure: None,
            waiting: Vec::new(),
            is_on_hold: false,
            names: BTreeMap::new(),
            trouble: None,
        }
    }

    pub(crate) fn hurry(&mut self, now: Instant) {
        self.due = now;
    }

    /// Whether the coordinator knows no such topic, which fresh metadata may confirm.
    pub(crate) fn wants_metadata(&self) -> bool {
        (self.trouble.as_ref()).is_some_and(|it| it.error.kind() == ErrorKind::UnknownTopic)
    }

    /// The next request, if one is due.
    pub(crate) fn poll(
        &mut self,
        state: &mut ConsumerState,
        identity: Option<&Identity>,
        alarm: &mut Alarm,
    ) -> Option<OffsetCommitRequest> {
        if self.unsent.is_empty() && !self.begin(state, alarm) {
            return None;
        }
        let request = identity.and_then(|identity| self.next_request(state, identity));
        if request.is_none() {
            self.unsent.clear();
            self.conclude(state, alarm.now);
        }
        request
    }

    /// Begins a commit, if it is time for one.
    fn begin(&mut self, state: &mut ConsumerState, alarm: &mut Alarm) -> bool {
        let is_urgent = !state.group.commit_requests.is_empty()
            || state
                .buffer
                .partitions()
                .active()
                .any(AssignedPartition::has_fresh_start);
        if !alarm.reached(self.not_before) || !(is_urgent || alarm.reached(self.due)) {
            return false;
        }
        self.due = alarm.now + self.interval;
        alarm.reached(self.due);
        if !self.is_on_hold
            && !state
                .buffer
                .partitions()
                .active()
                .any(AssignedPartition::is_seeking)
        {
            self.waiting.append(&mut state.group.commit_requests);
        }
        if !self.waiting.is_empty() {
            for id in state.buffer.partitions().active_ids(|_| true) {
                state.buffer.update(id, |assigned| {
                    assigned.committed.check_unanswered(alarm.now)
                });
            }
        }
        let due = state
            .buffer
            .partitions()
            .active()
            .filter(|it| it.is_due_for_commit());
        let mut due: Vec<_> = due.collect();
        due.sort_by_key(|it| it.name());
        self.unsent = due.into_iter().map(AssignedPartition::id).collect();
        true
    }

    fn next_request(
        &mut self,
        state: &mut ConsumerState,
        identity: &Identity,
    ) -> Option<OffsetCommitRequest> {
        let (mut entries, mut ids) = (Vec::new(), BTreeMap::new());
        while entries.len() < self.size.limit()
            && let Some(id) = self.unsent.pop_front()
        {
            let assigned = state
                .buffer
                .partitions()
                .get(id)
                .filter(|assigned| assigned.is_due_for_commit());
            let Some((mark, assigned)) =
                assigned.and_then(|assigned| Some((assigned.committable()?, assigned)))
            else {
                continue;
            };
            let entry = RequestPartition {
                partition_index: assigned.name().partition(),
                committed_offset: mark.offset,
                committed_leader_epoch: mark.epoch,
                committed_metadata: Some(state.group.metadata.text_for(assigned)),
                ..Default::default()
            };
            self.sent.insert(assigned.name().clone(), (id, mark.offset));
            ids.insert(assigned.name().name().clone(), assigned.position.topic.id);
            entries.push((assigned.name().name().clone(), entry));
            state
                .buffer
                .update(id, |assigned| assigned.committed.note_sent(mark.offset));
        }
        self.names = ids.iter().map(|(name, &id)| (id, name.clone())).collect();
        let is_empty = entries.is_empty();
        let topics = by_topic(entries).into_iter();
        let topics = topics.map(|(name, partitions)| RequestTopic {
            name: name.to_string(),
            topic_id: ids.get(&name).copied().unwrap_or_default(),
            partitions,
        });
        (!is_empty).then(|| OffsetCommitRequest {
            group_id: self.group.to_string(),
            generation_id_or_member_epoch: identity.generation,
            member_id: identity.member_id.clone(),
            group_instance_id: identity.instance_id.clone(),
            topics: topics.collect(),
            ..Default::default()
        })
    }

    pub(crate) fn handle(
        &mut self,
        reply: &OffsetCommitResponse,
        state: &mut ConsumerState,
        now: Instant,
    ) -> Result<(), Failure> {
        let count = self.sent.len();
        let refusal = self.apply(reply, state);
        let refused: Vec<_> = std::mem::take(&mut self.sent).into_values().collect();
        for &(id, _) in &refused {
            state
                .buffer
                .update(id, |assigned| assigned.committed.note_refused(None));
        }
        let code = refusal.as_ref().map_or(ErrorCode::NONE, |(code, _)| *code);
        if refused.is_empty() {
            state.counts.commits += 1;
        } else if self.size.shrink(code, count) {
            (refused.iter().rev()).for_each(|&(id, _)| self.unsent.push_front(id));
        } else {
            self.note_refusal(refusal);
        }
        let result = Failure::check_coordinator(code);
        if result.is_err() || is_about_membership(code) {
            self.unsent.clear();
        }
        if self.unsent.is_empty() {
            self.conclude(state, now);
        }
        result
    }

    /// Takes what the coordinator has stored out of `sent`, and returns the last refusal.
    fn apply(
        &mut self,
        reply: &OffsetCommitResponse,
        state: &mut ConsumerState,
    ) -> Option<(ErrorCode, TopicPartition)> {
        let mut refusal = None;
        for topic in &reply.topics {
            let by_id = self
                .names
                .get(&topic.topic_id)
                .filter(|_| topic.name.is_empty());
            let name = by_id.cloned().unwrap_or_else(|| topic.name.as_str().into());
            for answer in &topic.partitions {
                let partition = TopicPartition::shared(name.clone(), answer.partition_index);
                if !answer.error_code.is_ok() {
                    if let Some(&(id, _)) = self.sent.get(&partition) {
                        let kind = broker_error(answer.error_code).kind();
                        state
                            .buffer
                            .update(id, |assigned| assigned.committed.note_refused(Some(kind)));
                    }
                    refusal = Some((answer.error_code, partition));
                } else if let Some((id, offset)) = self.sent.remove(&partition) {
                    state
                        .buffer
                        .update(id, |assigned| assigned.committed.confirm(offset));
                }
            }
        }
        refusal
    }

    fn note_refusal(&mut self, refusal: Option<(ErrorCode, TopicPartition)>) {
        let Some((code, partition)) = refusal else {
            let message = "the coordinator's reply leaves out a partition";
            return self.note_failure(Error::new(ErrorKind::Protocol, message));
        };
        let error = broker_error(code)
            .context(&partition)
            .with_partition(partition.topic(), partition.partition());
        self.note_failure(error);
        if !(code.is_retriable() || is_about_membership(code)) {
            for caller in self.waiting.drain(..) {
                let _ = caller.send(self.failure.clone().map_or(Ok(()), Err));
            }
        }
    }

    fn note_failure(&mut self, error: Error) {
        self.failure = Some(error.context(format_args!("group {:?} cannot commit", self.group)));
    }

    /// The request under way, if there is one, will not be answered.
    pub(crate) fn handle_interruption(
        &mut self,
        error: &Error,
        state: &mut ConsumerState,
        now: Instant,
    ) {
        if self.sent.is_empty() {
            return;
        }
        for (id, _) in std::mem::take(&mut self.sent).into_values() {
            state
                .buffer
                .update(id, |assigned| assigned.committed.note_unanswered(now));
        }
        self.unsent.clear();
        self.note_failure(error.clone());
        self.conclude(state, now);
    }

    /// Ends the present commit. If any part of it failed, another follows soon.
    fn conclude(&mut self, state: &mut ConsumerState, now: Instant) {
        if let Some(error) = self.failure.take() {
            state.counts.failed_commits += 1;
            self.waiting.retain(|caller| !caller.is_closed());
            OngoingError::note(&mut self.trouble, error, now);
            self.not_before = Some(now + self.backoff.next_delay());
            return self.hurry(now);
        }
        self.trouble = None;
        self.backoff.reset();
        for caller in self.waiting.drain(..) {
            let _ = caller.send(Ok(()));
        }
    }

    /// The partitions are gone, so what callers wait for will not be committed.
    pub(crate) fn handle_loss(&mut self, state: &mut ConsumerState) {
        let message = "the member lost its partitions before their offsets were committed";
        for caller in self
            .waiting
            .drain(..)
            .chain(state.group.commit_requests.drain(..))
        {
            let _ = caller.send(Err(Error::new(ErrorKind::Fenced, message)));
        }
    }
}

/// A commit that crossed a rebalance. The heartbeats will settle what the member is now.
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
