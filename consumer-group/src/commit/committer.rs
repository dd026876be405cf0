//! When to commit, and what came of it.
//!
//! One commit is under way at a time, so they land in order, and each holds only what was finished
//! in partitions that the member held when it was made. One that was never answered may still land
//! after its successors, so for a while the offsets are committed again even if they have not moved:
//! now and then, when a caller asks, and before a partition is given up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Backoff, SharedName, broker_error};
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::messages::offset_commit::{RequestPartition, RequestTopic};
use steady_kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use steady_kafka_protocol::{ErrorCode, TopicId};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::metadata::CommitMetadata;
use crate::TopicPartition;
use crate::alarm::Alarm;
use crate::inbox::{Inbox, Slot, SlotId, Tenure};
use crate::membership::{Failure, Identity};
use crate::position::Mark;
use crate::topic_partition::by_topic;
use crate::trouble::Trouble;

const LAST_BY_NAME: i16 = 9;
/// Before this version, which is Kafka 2.1, the offsets of a live group expire too (KIP-211).
const FIRST_THAT_KEEPS_OFFSETS: i16 = 5;
/// Within the shortest retention that such a broker can be given.
const RENEWAL: Duration = Duration::from_secs(20);

/// How long a request that was given up may still be on its way, as long as TCP tries by default.
const STRAGGLING: Duration = Duration::from_secs(15 * 60);
/// A partition whose topic is gone or denied is waited for through this many commits.
const REFUSALS: u32 = 5;

pub(crate) struct Committer {
    group: Arc<str>,
    interval: Duration,
    due: Instant,
    renew_at: Instant,
    /// Until when an unanswered commit may move the group back.
    in_doubt_until: Option<Instant>,
    /// The slots to commit until that succeeds, whether or not they have moved.
    doubted: BTreeSet<SlotId>,
    not_before: Option<Instant>,
    backoff: Backoff,
    /// What the commit under way holds.
    sent: BTreeMap<TopicPartition, (SlotId, i64)>,
    /// Callers who wait for that commit.
    waiting: Vec<oneshot::Sender<Result<()>>>,
    /// Set while acknowledged work waits for its partitions to come back, so callers must too.
    pub(crate) is_on_hold: bool,
    names: BTreeMap<TopicId, Arc<str>>,
    pub(crate) trouble: Option<Trouble>,
}

/// The offset to commit for a slot, if any may be.
fn committable(slot: &Slot) -> Option<Mark> {
    slot.finished()
        .filter(|mark| mark.offset >= 0 && !slot.cursor.is_obsolete)
}

pub(crate) fn has_uncommitted(slot: &Slot) -> bool {
    committable(slot).is_some_and(|mark| Some(mark.offset) != slot.committed)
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
            renew_at: now + RENEWAL,
            in_doubt_until: None,
            doubted: BTreeSet::new(),
            not_before: None,
            backoff: Backoff::new(Duration::from_millis(20), Duration::from_secs(1), seed),
            sent: BTreeMap::new(),
            waiting: Vec::new(),
            is_on_hold: false,
            names: BTreeMap::new(),
            trouble: None,
        }
    }

    pub(crate) fn hurry(&mut self, now: Instant) {
        self.due = now;
    }

    /// Has these slots committed once more, if an unanswered commit may have moved them back.
    pub(crate) fn confirm<'a>(&mut self, slots: impl Iterator<Item = &'a Slot>, now: Instant) {
        if Some(now) < self.in_doubt_until {
            self.doubted.extend(slots.map(|slot| slot.id));
        }
    }

    /// Whether the group may have another offset than `slot`, and a commit is likely to mend that.
    pub(crate) fn owes(&self, slot: &Slot) -> bool {
        let is_unsure = self.doubted.contains(&slot.id) || self.sent.contains_key(&slot.partition);
        let may_differ = has_uncommitted(slot) || (is_unsure && committable(slot).is_some());
        may_differ && slot.refused_commits < REFUSALS
    }

    /// Whether it is time to commit even the offsets that have not moved, lest they expire or be
    /// moved back.
    pub(crate) fn poll_renewal(&mut self, version: i16, now: Instant) -> bool {
        let is_at_risk = version < FIRST_THAT_KEEPS_OFFSETS || Some(now) < self.in_doubt_until;
        let is_due = is_at_risk && now >= self.renew_at;
        if is_due {
            self.renew_at = now + RENEWAL;
        }
        is_due
    }

    /// The next commit, if one is due. `began_with` gives each topic's first partition count.
    pub(crate) fn poll(
        &mut self,
        inbox: &mut Inbox,
        identity: Option<&Identity>,
        version: i16,
        began_with: &BTreeMap<Arc<str>, i32>,
        alarm: &mut Alarm,
    ) -> Option<OffsetCommitRequest> {
        let is_held = |slot: &Slot| slot.tenure != Tenure::Lost;
        // A new group's start is committed at once, or a crash would let "the end" move on.
        let is_first =
            |slot: &mut Slot| is_held(slot) && slot.committed.is_none() && has_uncommitted(slot);
        let is_urgent = !inbox.commit_requests.is_empty() || inbox.slots.iter_mut().any(is_first);
        if !alarm.reached(self.not_before) || !(is_urgent || alarm.reached(self.due)) {
            return None;
        }
        self.due = alarm.now + self.interval;
        alarm.reached(self.due);
        if !self.is_on_hold && !inbox.slots.iter().any(Slot::is_seeking) {
            self.waiting.append(&mut inbox.commit_requests);
        }
        if !self.waiting.is_empty() {
            self.confirm(inbox.slots.iter(), alarm.now);
        }
        let renews = self.poll_renewal(version, alarm.now);
        let slots = inbox
            .slots
            .iter()
            .filter(|s| is_held(s) && (renews || has_uncommitted(s) || self.owes(s)));
        let marks: Vec<_> = slots
            .filter_map(|slot| Some((slot, committable(slot)?)))
            .collect();
        let Some(identity) = identity.filter(|_| !marks.is_empty()) else {
            // A seek may yet lead to the very offset that is in doubt.
            let is_seeking = |id: &SlotId| inbox.slots.get(*id).is_some_and(|s| s.is_seeking());
            self.doubted.retain(is_seeking);
            self.succeed();
            return None;
        };
        self.sent = marks
            .iter()
            .map(|(s, mark)| (s.partition.clone(), (s.id, mark.offset)))
            .collect();
        let ids: BTreeMap<_, _> = marks
            .iter()
            .map(|(s, _)| (s.partition.name().clone(), s.cursor.topic_id))
            .collect();
        self.names = ids.iter().map(|(name, &id)| (id, name.clone())).collect();
        let entries = marks.iter().map(|(Slot { partition, .. }, mark)| {
            let metadata = CommitMetadata {
                began_with: began_with.get(partition.name()).copied(),
            };
            let entry = RequestPartition {
                partition_index: partition.partition(),
                committed_offset: mark.offset,
                committed_leader_epoch: mark.epoch,
                committed_metadata: Some(metadata.to_text()),
                ..Default::default()
            };
            (partition, entry)
        });
        let topics = by_topic(entries).into_iter();
        Some(OffsetCommitRequest {
            group_id: self.group.to_string(),
            generation_id_or_member_epoch: identity.generation,
            member_id: identity.member_id.clone(),
            group_instance_id: identity.instance_id.clone(),
            topics: topics
                .map(|(name, partitions)| RequestTopic {
                    name: name.to_string(),
                    topic_id: ids.get(&name).copied().unwrap_or_default(),
                    partitions,
                })
                .collect(),
            ..Default::default()
        })
    }

    pub(crate) fn handle(
        &mut self,
        reply: &OffsetCommitResponse,
        inbox: &mut Inbox,
        now: Instant,
    ) -> Result<(), Failure> {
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
                        slot.refused_commits += u32::from(is_about_topic(answer.error_code));
                    }
                    refusal = Some((answer.error_code, partition));
                } else if let Some((id, offset)) = self.sent.remove(&partition)
                    && let Some(slot) = inbox.slots.get(id)
                {
                    (slot.committed, slot.refused_commits) = (Some(offset), 0);
                    self.doubted.remove(&id);
                }
            }
        }
        if self.sent.is_empty() {
            inbox.counters.commits += 1;
            self.succeed();
            return Ok(());
        }
        let Some((code, partition)) = refusal else {
            let error = Error::new(
                ErrorKind::Protocol,
                "the coordinator's reply leaves out a partition",
            );
            self.fail(error, inbox, now);
            return Ok(());
        };
        let error = broker_error(code)
            .context(&partition)
            .with_partition(partition.topic(), partition.partition());
        if !(code.is_retriable() || is_about_membership(code)) {
            let error = error
                .clone()
                .context(format_args!("group {:?} cannot commit", self.group));
            self.waiting
                .drain(..)
                .for_each(|caller| drop(caller.send(Err(error.clone()))));
        }
        self.fail(error, inbox, now);
        Failure::check_coordinator(code)
    }

    /// The commit under way, if there is one, will not be answered.
    pub(crate) fn handle_interruption(&mut self, error: &Error, inbox: &mut Inbox, now: Instant) {
        if !self.sent.is_empty() {
            self.in_doubt_until = Some(now + STRAGGLING);
            self.fail(error.clone(), inbox, now);
        }
    }

    fn succeed(&mut self) {
        self.trouble = None;
        self.backoff.reset();
        self.waiting
            .drain(..)
            .for_each(|caller| drop(caller.send(Ok(()))));
    }

    fn fail(&mut self, error: Error, inbox: &mut Inbox, now: Instant) {
        inbox.counters.failed_commits += 1;
        // Even a refused commit may have been stored, as when its replication timed out.
        let unconfirmed = std::mem::take(&mut self.sent).into_values();
        self.doubted.extend(unconfirmed.map(|(id, _)| id));
        self.waiting.retain(|caller| !caller.is_closed());
        let error = error.context(format_args!("group {:?} cannot commit", self.group));
        Trouble::note(&mut self.trouble, error, now);
        self.not_before = Some(now + self.backoff.next_delay());
        self.hurry(now);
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

/// A refusal that no wait is likely to end.
fn is_about_topic(code: ErrorCode) -> bool {
    matches!(
        broker_error(code).kind(),
        ErrorKind::UnknownTopic | ErrorKind::Denied
    )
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
