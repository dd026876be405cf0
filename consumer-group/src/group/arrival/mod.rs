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

use steady_kafka_client::internal::{self, Annotate, Backoff, Cluster, View};
use steady_kafka_client::{Error, ErrorKind, ProblemKind, Result};
use tokio::time::Instant;

use self::history::History;
use self::memory::{Memory, Remembered};
use self::starts::{Starts, Verdict};
use super::{Subscription, Terms};
use crate::TopicPartition;
use crate::buffer::{AssignedPartition, ConsumerState, Ownership, PartitionId};
use crate::group::commit::Offsets;
use crate::position::OffsetAndEpoch;
use crate::position::OffsetStore;
use crate::support::Alarm;
use crate::support::OngoingError;

/// How often the offsets are read again while other members' partitions lack some.
const LOOK_AGAIN: Duration = Duration::from_secs(20);

pub(crate) struct Arrival {
    terms: Terms,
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
    pub(super) fn remember(
        &mut self,
        ids: &[PartitionId],
        was_held_last: bool,
        state: &mut ConsumerState,
    ) {
        for &id in ids {
            if let Some(assigned) = state.buffer.partitions().get(id) {
                self.memory.remember(assigned, was_held_last);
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
    pub(super) fn update_metadata(&mut self, state: &mut ConsumerState) {
        let has_offset = |assigned: &AssignedPartition| assigned.committed.offset().is_some();
        (self.starts.history.unstarted)
            .retain(|at| !state.buffer.partitions().named(at).is_some_and(has_offset));
        self.starts.forget_if_all_started();
        state.group.metadata = self.starts.history.metadata();
    }

    /// Takes up partitions whose offsets the caller keeps. They wait for its word.
    pub(super) fn admit_unplaced(
        &self,
        arriving: &mut BTreeSet<TopicPartition>,
        state: &mut ConsumerState,
    ) {
        let partitions: Vec<_> = std::mem::take(arriving).into_iter().collect();
        for partition in &partitions {
            self.assign_afresh(partition, state, |_| {});
        }
        state.announce_assigned(partitions);
    }

    /// Takes up the partitions whose start is known by now. The others are asked about again.
    pub(super) fn admit(
        &mut self,
        arriving: &mut BTreeSet<TopicPartition>,
        offsets: &Offsets,
        state: &mut ConsumerState,
        now: Instant,
    ) {
        let prepared = self.starts.prepare(arriving, offsets, &self.memory, now);
        let is_waiting = |partition: &TopicPartition| {
            let placed =
                (prepared.clone()).and_then(|()| self.place(partition, offsets, state, now));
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
        self.update_metadata(state);
        if !admitted.is_empty() {
            state.announce_assigned(admitted);
        }
    }

    /// An error says why the partition must wait.
    fn place(
        &mut self,
        partition: &TopicPartition,
        offsets: &Offsets,
        state: &mut ConsumerState,
        now: Instant,
    ) -> Result<()> {
        if let Some(committed) = offsets.get(partition)? {
            let id = self.resume(partition, committed.mark, state);
            state.buffer.update(id, |assigned| {
                assigned.committed.assign(Some(committed.mark.offset));
                let stated = committed.metadata.unwrap_or_default();
                assigned.position.topic.is_obsolete |=
                    self.starts.history.is_obsolete(stated, assigned);
            });
            return Ok(());
        }
        let verdict = match self.memory.recall(partition) {
            Some(known)
                if self.terms.store != OffsetStore::Transactional
                    || known.was_held_last
                    || known.is_obsolete =>
            {
                self.resume_from_memory(partition, known, state);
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
                self.assign_afresh(partition, state, |assigned| {
                    assigned.committed.assign(None);
                    assigned.seek(position);
                });
            }
            Verdict::Refuse(why) => {
                let message = format!(
                    "the group has no offset for {partition}: {why}. Seek the partition, reset the \
                     group's offsets, or choose another start"
                );
                let error = Error::new(ErrorKind::NoOffset, message)
                    .with_partition(partition.topic(), partition.partition());
                self.assign_afresh(partition, state, |assigned| {
                    assigned.committed.assign(None);
                    assigned.position.halt(ProblemKind::NoPosition, error, now);
                });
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
        state: &mut ConsumerState,
    ) {
        // A pipe may have heard of its last commit only after it had lost the partition.
        if let Some(&(from, to)) = state.group.transactional.last_steps.get(partition)
            && from == Some(known.mark.offset)
        {
            known.mark = OffsetAndEpoch::at(to);
        }
        let id = self.resume(partition, known.mark, state);
        state.buffer.update(id, |assigned| {
            assigned.committed.assign(None);
            assigned.position.topic.is_obsolete |= known.is_obsolete;
        });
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

    /// Has the partition go on from `committed`, and returns its assigned.
    fn resume(
        &self,
        partition: &TopicPartition,
        committed: OffsetAndEpoch,
        state: &mut ConsumerState,
    ) -> PartitionId {
        let offset = Some(committed.offset);
        let kept = (state.buffer.partitions().named(partition))
            .filter(|assigned| is_still_ahead(assigned, offset))
            // A pipe's work cannot count in part: its transaction holds the output for all of it.
            .filter(|assigned| {
                self.terms.store != OffsetStore::Transactional
                    || assigned.committed.offset() == offset
            })
            .map(|assigned| assigned.id());
        match kept {
            Some(id) => {
                state.buffer.set_ownership(&[id], Ownership::Owned);
                id
            }
            None => self.assign_afresh(partition, state, |assigned| {
                assigned.position.place(committed)
            }),
        }
    }

    fn assign_afresh(
        &self,
        partition: &TopicPartition,
        state: &mut ConsumerState,
        prepare: impl FnOnce(&mut AssignedPartition),
    ) -> PartitionId {
        state.buffer.assign(partition.clone(), |assigned| {
            // Even if it is paused from the start, it then notices when its topic is recreated.
            assigned.position.topic.id = self.memory.topic_id(partition.topic());
            prepare(assigned);
        })
    }
}

/// Whether nobody has committed past what this member finished before it lost the partition, nor
/// moved the group back. Its work then still counts.
fn is_still_ahead(lost: &AssignedPartition, committed: Option<i64>) -> bool {
    lost.finished().is_some_and(|finished| {
        (lost.committed.offset()..=Some(finished.offset)).contains(&committed)
    })
}
