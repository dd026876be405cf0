//! When to commit, and what came of it.
//!
//! One request is under way at a time, so they land in order, and each holds only what was finished
//! in partitions that the member held when it was made. A commit that is too large for the broker
//! takes several requests.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Backoff, CommitSize, SharedName, broker_error};
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::messages::offset_commit::{RequestPartition, RequestTopic};
use steady_kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use steady_kafka_protocol::{ErrorCode, TopicId};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::TopicPartition;
use crate::buffer::{Inbox, Slot, SlotId};
use crate::group::membership::{Failure, Identity};
use crate::support::Alarm;
use crate::support::OngoingError;
use crate::topic_partition::by_topic;

const LAST_BY_NAME: i16 = 9;

pub(crate) struct Committer {
    group: Arc<str>,
    interval: Duration,
    due: Instant,
    not_before: Option<Instant>,
    backoff: Backoff,
    size: CommitSize,
    /// The part of the present commit that has not been sent yet.
    unsent: VecDeque<SlotId>,
    /// What the request under way holds.
    sent: BTreeMap<TopicPartition, (SlotId, i64)>,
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
pub(crate) fn version_limit(inbox: &mut Inbox) -> i16 {
    let lacks_id = |slot: &mut Slot| slot.cursor.topic_id == TopicId::NONE;
    if inbox.slots.iter_mut().any(lacks_id) {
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
        inbox: &mut Inbox,
        identity: Option<&Identity>,
        alarm: &mut Alarm,
    ) -> Option<OffsetCommitRequest> {
        if self.unsent.is_empty() && !self.begin(inbox, alarm) {
            return None;
        }
        let request = identity.and_then(|identity| self.next_request(inbox, identity));
        if request.is_none() {
            self.unsent.clear();
            self.conclude(inbox, alarm.now);
        }
        request
    }

    /// Begins a commit, if it is time for one.
    fn begin(&mut self, inbox: &mut Inbox, alarm: &mut Alarm) -> bool {
        let is_first = |slot: &mut Slot| slot.has_fresh_start();
        let is_urgent = !inbox.commit_requests.is_empty() || inbox.slots.iter_mut().any(is_first);
        if !alarm.reached(self.not_before) || !(is_urgent || alarm.reached(self.due)) {
            return false;
        }
        self.due = alarm.now + self.interval;
        alarm.reached(self.due);
        if !self.is_on_hold && !inbox.slots.iter().any(Slot::is_seeking) {
            self.waiting.append(&mut inbox.commit_requests);
        }
        if !self.waiting.is_empty() {
            (inbox.slots.iter_mut()).for_each(|slot| slot.stored.check_unanswered(alarm.now));
        }
        self.unsent = inbox.slots.ids(Slot::is_due_for_commit).into();
        true
    }

    fn next_request(
        &mut self,
        inbox: &mut Inbox,
        identity: &Identity,
    ) -> Option<OffsetCommitRequest> {
        let (mut entries, mut ids) = (Vec::new(), BTreeMap::new());
        while entries.len() < self.size.limit()
            && let Some(id) = self.unsent.pop_front()
        {
            let slot = inbox.slots.get(id).filter(|slot| slot.is_due_for_commit());
            let Some((mark, slot)) = slot.and_then(|slot| Some((slot.committable()?, slot))) else {
                continue;
            };
            let entry = RequestPartition {
                partition_index: slot.partition.partition(),
                committed_offset: mark.offset,
                committed_leader_epoch: mark.epoch,
                committed_metadata: Some(slot.commit_metadata()),
                ..Default::default()
            };
            slot.stored.note_sent(mark.offset);
            self.sent.insert(slot.partition.clone(), (id, mark.offset));
            ids.insert(slot.partition.name().clone(), slot.cursor.topic_id);
            entries.push((slot.partition.clone(), entry));
        }
        self.names = ids.iter().map(|(name, &id)| (id, name.clone())).collect();
        let topics = by_topic(entries.iter().map(|(at, entry)| (at, entry.clone()))).into_iter();
        let topics = topics.map(|(name, partitions)| RequestTopic {
            name: name.to_string(),
            topic_id: ids.get(&name).copied().unwrap_or_default(),
            partitions,
        });
        (!entries.is_empty()).then(|| OffsetCommitRequest {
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
        inbox: &mut Inbox,
        now: Instant,
    ) -> Result<(), Failure> {
        let count = self.sent.len();
        let refusal = self.apply(reply, inbox);
        let refused: Vec<_> = std::mem::take(&mut self.sent).into_values().collect();
        for &(id, _) in &refused {
            if let Some(slot) = inbox.slots.get(id) {
                slot.stored.note_refused();
            }
        }
        let code = refusal.as_ref().map_or(ErrorCode::NONE, |(code, _)| *code);
        if refused.is_empty() {
            inbox.counters.commits += 1;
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
            self.conclude(inbox, now);
        }
        result
    }

    /// Takes what the coordinator has stored out of `sent`, and returns the last refusal.
    fn apply(
        &mut self,
        reply: &OffsetCommitResponse,
        inbox: &mut Inbox,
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
                    if let Some(slot) = inbox.slots.named(&partition) {
                        let kind = broker_error(answer.error_code).kind();
                        slot.stored.denials += u32::from(kind == ErrorKind::Denied);
                        slot.stored.is_topic_unknown = kind == ErrorKind::UnknownTopic;
                    }
                    refusal = Some((answer.error_code, partition));
                } else if let Some((id, offset)) = self.sent.remove(&partition) {
                    inbox.confirm_commit(id, offset);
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
    pub(crate) fn handle_interruption(&mut self, error: &Error, inbox: &mut Inbox, now: Instant) {
        if self.sent.is_empty() {
            return;
        }
        for (id, _) in std::mem::take(&mut self.sent).into_values() {
            if let Some(slot) = inbox.slots.get(id) {
                slot.stored.note_unanswered(now);
            }
        }
        self.unsent.clear();
        self.note_failure(error.clone());
        self.conclude(inbox, now);
    }

    /// Ends the present commit. If any part of it failed, another follows soon.
    fn conclude(&mut self, inbox: &mut Inbox, now: Instant) {
        if let Some(error) = self.failure.take() {
            inbox.counters.failed_commits += 1;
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
    pub(crate) fn handle_loss(&mut self, inbox: &mut Inbox) {
        let message = "the member lost its partitions before their offsets were committed";
        for caller in self
            .waiting
            .drain(..)
            .chain(inbox.commit_requests.drain(..))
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
