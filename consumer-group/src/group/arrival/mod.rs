//! Where a newly assigned partition begins.
//!
//! That is the group's offset, or else the one in this member's `memory`. Only for a partition that
//! has neither, by the coordinator's definite word, do the `starts` decide.

mod history;
mod memory;
mod starts;
mod timestamps;

use std::collections::BTreeSet;
use std::task::{Context, Poll};
use std::time::Duration;

use steady_kafka_client::internal::{self, Annotate, Backoff, Cluster, Environment, View};
use steady_kafka_client::{Error, ErrorKind, ProblemKind, Result};
use tokio::time::Instant;

use self::history::History;
use self::memory::{Memory, Remembered};
use self::starts::{Starts, Verdict};
use super::{Subscription, Terms};
use crate::TopicPartition;
use crate::buffer::{Inbox, Slot, SlotId};
use crate::fetch::Cursor;
use crate::group::commit::Offsets;
use crate::position::OffsetAndEpoch;
use crate::support::Alarm;
use crate::support::OngoingError;

/// How often the offsets are read again while other members' partitions lack some.
const LOOK_AGAIN: Duration = Duration::from_secs(20);

pub(crate) struct Arrival {
    terms: Terms,
    environment: Environment,
    memory: Memory,
    starts: Starts,
    backoff: Backoff,
    not_before: Option<Instant>,
    looked_at: Instant,
    pub(super) trouble: Option<OngoingError>,
}

impl Arrival {
    /// `has_time_index` says whether the brokers can find an offset by time.
    pub(crate) fn new(
        terms: Terms,
        cluster: &Cluster,
        subscription: &Subscription,
        has_time_index: bool,
    ) -> Self {
        let (environment, view) = (cluster.environment().clone(), cluster.view());
        let history = History::new(subscription, &view, internal::client(cluster).cluster_id());
        let mut arrival = Self {
            terms,
            memory: Memory::default(),
            starts: Starts::new(terms.start, cluster.clone(), history, has_time_index),
            backoff: Backoff::new(
                Duration::from_millis(20),
                Duration::from_secs(1),
                environment.seed(),
            ),
            not_before: None,
            looked_at: Instant::now(),
            trouble: None,
            environment,
        };
        arrival.handle_view(&view, subscription);
        arrival
    }

    pub(super) fn handle_view(&mut self, view: &View, subscription: &Subscription) {
        for topic in self.memory.handle_view(view, &subscription.topics) {
            self.starts.history.note_new_topic(&topic);
        }
    }

    /// Keeps the offsets of partitions that have just been given up or lost.
    pub(super) fn remember(&mut self, ids: &[SlotId], was_held_last: bool, inbox: &mut Inbox) {
        for &id in ids {
            if let Some(slot) = inbox.slots.get(id) {
                self.memory.remember(slot, was_held_last);
            }
        }
    }

    /// Whether it is time to read the group's offsets.
    pub(super) fn wants_offsets(&self, has_arrivals: bool, alarm: &mut Alarm) -> bool {
        let is_starting = !self.starts.history.unstarted.is_empty();
        !self.starts.is_reading()
            && match has_arrivals {
                true => alarm.reached(self.not_before),
                false => is_starting && alarm.reached(self.looked_at + LOOK_AGAIN),
            }
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.starts.poll(cx)
    }

    /// Takes in the offsets of every subscribed partition.
    pub(crate) fn learn(&mut self, offsets: &Offsets, subscription: &Subscription, now: Instant) {
        self.looked_at = now;
        self.memory.learn(offsets);
        (self.starts.history).learn(offsets, subscription, &self.memory);
        self.starts.learn(offsets, &self.memory);
    }

    /// Notes the starts that this member has committed, and what its next commits are to say.
    pub(super) fn update_metadata(&mut self, inbox: &mut Inbox) {
        let has_offset = |slot: &mut Slot| slot.stored.offset.is_some();
        (self.starts.history.unstarted).retain(|at| !inbox.slots.named(at).is_some_and(has_offset));
        self.starts.forget_if_all_started();
        for slot in inbox.slots.iter_mut() {
            slot.stored.metadata = self.starts.history.metadata(slot.partition.topic());
        }
    }

    /// Takes up partitions whose offsets the caller keeps. They wait for its word.
    pub(super) fn admit_unplaced(
        &self,
        arriving: &mut BTreeSet<TopicPartition>,
        inbox: &mut Inbox,
    ) {
        let partitions: Vec<_> = std::mem::take(arriving).into_iter().collect();
        for partition in &partitions {
            self.fresh_slot(partition, inbox);
        }
        inbox.announce_assigned(partitions);
    }

    /// Takes up the partitions whose start is known by now. The others are asked about again.
    pub(super) fn admit(
        &mut self,
        arriving: &mut BTreeSet<TopicPartition>,
        offsets: &Offsets,
        inbox: &mut Inbox,
        now: Instant,
    ) {
        let prepared = self.starts.prepare(arriving, offsets, &self.memory, now);
        let is_waiting = |partition: &TopicPartition| {
            let placed =
                (prepared.clone()).and_then(|()| self.place(partition, offsets, inbox, now));
            (placed.map_err(|error| OngoingError::note(&mut self.trouble, error, now))).is_err()
        };
        let (waiting, admitted): (Vec<_>, _) =
            std::mem::take(arriving).into_iter().partition(is_waiting);
        if waiting.is_empty() {
            self.backoff.reset();
        } else {
            self.not_before = Some(now + self.backoff.next_delay());
        }
        arriving.extend(waiting);
        self.update_metadata(inbox);
        if !admitted.is_empty() {
            inbox.announce_assigned(admitted);
        }
    }

    /// An error says why the partition must wait.
    fn place(
        &mut self,
        partition: &TopicPartition,
        offsets: &Offsets,
        inbox: &mut Inbox,
        now: Instant,
    ) -> Result<()> {
        if let Some(committed) = offsets.get(partition)? {
            if let Some(slot) = self.resume(partition, committed.mark, inbox) {
                slot.stored.assign(Some(committed.mark.offset));
                let stated = committed.metadata.unwrap_or_default();
                slot.cursor.is_obsolete |= self.starts.history.is_obsolete(stated, slot);
            }
            return Ok(());
        }
        let verdict = match self.memory.recall(partition) {
            Some(known) if !self.terms.is_piped || known.was_held_last || known.is_obsolete => {
                self.resume_from_memory(partition, known, inbox);
                return Ok(());
            }
            Some(_) => Verdict::Refuse(
                "it expired after another member had the partition, so a pipe might double records",
            ),
            None => self.starts.decide(partition),
        };
        match verdict {
            Verdict::Wait => return Err(starts::unread()),
            Verdict::Begin(position) => {
                tracing::info!(
                    target: "steady_kafka::consumer",
                    event = "no_offset",
                    topic = partition.topic(),
                    partition = partition.partition(),
                    "the group has no offset for {partition}, and starts at {position:?}",
                );
                let slot = self.fresh_slot(partition, inbox);
                slot.stored.assign(None);
                slot.cursor.seek(position);
            }
            Verdict::Refuse(why) => {
                let message = format!(
                    "the group has no offset for {partition}: {why}. Seek the partition, reset the \
                     group's offsets, or choose another start"
                );
                let error = Error::new(ErrorKind::NoOffset, message)
                    .with_partition(partition.topic(), partition.partition());
                let slot = self.fresh_slot(partition, inbox);
                slot.stored.assign(None);
                slot.cursor.halt(ProblemKind::NoPosition, error, now);
                let id = slot.id;
                inbox.offer(id);
            }
        }
        Ok(())
    }

    /// Goes on from an offset that the group has lost. In a topic that was made anew, the cursor
    /// then finds a gap.
    fn resume_from_memory(
        &self,
        partition: &TopicPartition,
        mut known: Remembered,
        inbox: &mut Inbox,
    ) {
        // A pipe may have heard of its last commit only after it had lost the partition.
        if let Some(&(from, to)) = inbox.pipe.last_steps.get(partition)
            && from == Some(known.mark.offset)
        {
            known.mark = OffsetAndEpoch::at(to);
        }
        if let Some(slot) = self.resume(partition, known.mark, inbox) {
            slot.stored.assign(None);
            slot.cursor.is_obsolete |= known.is_obsolete;
        }
        if !known.is_obsolete {
            tracing::warn!(
                target: "steady_kafka::consumer",
                event = "offset_restored",
                topic = partition.topic(),
                partition = partition.partition(),
                "the group's offset for {partition} has expired or was deleted. This member goes \
                 on from {}, the last that it knew",
                known.mark.offset,
            );
        }
    }

    /// Has the partition go on from `committed`, and returns its slot.
    fn resume<'a>(
        &self,
        partition: &TopicPartition,
        committed: OffsetAndEpoch,
        inbox: &'a mut Inbox,
    ) -> Option<&'a mut Slot> {
        let offset = Some(committed.offset);
        let kept = (inbox.slots.named(partition))
            .filter(|slot| is_still_ahead(slot, offset))
            // A pipe's work cannot count in part: its transaction holds the output for all of it.
            .filter(|slot| !self.terms.is_piped || slot.stored.offset == offset)
            .map(|slot| slot.id);
        match kept {
            Some(id) => inbox.revive(id),
            None => self.fresh_slot(partition, inbox).cursor.place(committed),
        }
        inbox.slots.named(partition)
    }

    fn fresh_slot<'a>(&self, partition: &TopicPartition, inbox: &'a mut Inbox) -> &'a mut Slot {
        if let Some(id) = inbox.slots.named(partition).map(|lost| lost.id) {
            inbox.remove(id);
        }
        let mut cursor = Cursor::unplaced(self.environment.seed());
        // Even if it is paused from the start, it then notices when its topic is made anew.
        cursor.topic_id = self.memory.topic_id(partition.topic());
        inbox.add(partition.clone(), cursor)
    }
}

/// Whether nobody has committed past what this member finished before it lost the partition, nor
/// moved the group back. Its work then still counts.
fn is_still_ahead(lost: &Slot, committed: Option<i64>) -> bool {
    lost.finished()
        .is_some_and(|finished| (lost.stored.offset..=Some(finished.offset)).contains(&committed))
}
