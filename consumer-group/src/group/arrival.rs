//! Where a newly assigned partition begins.
//!
//! Only the coordinator's definite word that there is no offset lets [`Start`](crate::Start) apply.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Backoff, Environment, SharedName};
use steady_kafka_client::{Error, ErrorKind, ProblemKind};
use tokio::time::Instant;

use super::Terms;
use crate::commit::{Committed, Offsets};
use crate::fetch::Cursor;
use crate::inbox::{Inbox, Slot};
use crate::trouble::Trouble;
use crate::{Position, TopicPartition};

pub(super) struct Arrival {
    terms: Terms,
    environment: Environment,
    backoff: Backoff,
    pub(super) not_before: Option<Instant>,
    pub(super) trouble: Option<Trouble>,
}

impl Arrival {
    pub(super) fn new(terms: Terms, environment: Environment) -> Self {
        let backoff = Backoff::new(
            Duration::from_millis(20),
            Duration::from_secs(1),
            environment.seed(),
        );
        Self {
            terms,
            environment,
            backoff,
            not_before: None,
            trouble: None,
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

    /// Takes up the partitions that `offsets` has an answer for. The others are asked about again.
    pub(super) fn admit(
        &mut self,
        arriving: &mut BTreeSet<TopicPartition>,
        offsets: &Offsets,
        began_with: &mut BTreeMap<Arc<str>, i32>,
        inbox: &mut Inbox,
        now: Instant,
    ) {
        for (topic, count) in began_with.iter_mut() {
            *count = offsets
                .began_with(topic)
                .map_or(*count, |stated| stated.min(*count));
        }
        let mut admitted = Vec::new();
        for partition in std::mem::take(arriving) {
            match offsets.get(&partition) {
                Ok(committed) => {
                    let is_added = began_with
                        .get(partition.name())
                        .is_some_and(|&n| partition.partition() >= n);
                    self.place(&partition, committed, is_added, inbox, now);
                    admitted.push(partition);
                }
                Err(error) => {
                    Trouble::note(&mut self.trouble, error, now);
                    arriving.insert(partition);
                }
            }
        }
        if arriving.is_empty() {
            self.backoff.reset();
        } else {
            self.not_before = Some(now + self.backoff.next_delay());
        }
        if !admitted.is_empty() {
            inbox.announce_assigned(admitted);
        }
    }

    fn place(
        &self,
        partition: &TopicPartition,
        committed: Option<Committed>,
        is_added: bool,
        inbox: &mut Inbox,
        now: Instant,
    ) {
        let offset = committed.map(|committed| committed.mark.offset);
        if let Some(slot) = inbox
            .slots
            .named(partition)
            .filter(|slot| is_still_ahead(slot, offset))
            // A pipe's work cannot count in part: its transaction holds the output for all of it.
            .filter(|slot| !self.terms.is_piped || slot.committed == offset)
        {
            slot.committed = offset;
            let id = slot.id;
            return inbox.revive(id);
        }
        let slot = self.fresh_slot(partition, inbox);
        slot.committed = offset;
        if let Some(committed) = committed {
            return slot.cursor.place(committed.mark);
        }
        match if is_added {
            Some(Position::Beginning)
        } else {
            self.terms.start.position()
        } {
            Some(position) => {
                tracing::info!(
                    target: "steady_kafka::consumer",
                    event = "no_offset",
                    topic = partition.topic(),
                    partition = partition.partition(),
                    "the group has no offset for {partition}, and starts at {position:?}",
                );
                slot.cursor.seek(position);
            }
            None => {
                let message = format!(
                    "the group has no offset for {partition}: it never had one, or it expired. \
                     Seek the partition, or choose where to start"
                );
                let error = Error::new(ErrorKind::NoOffset, message)
                    .with_partition(partition.topic(), partition.partition());
                slot.cursor.halt(ProblemKind::NoPosition, error, now);
                let id = slot.id;
                inbox.offer(id);
            }
        }
    }

    fn fresh_slot<'a>(&self, partition: &TopicPartition, inbox: &'a mut Inbox) -> &'a mut Slot {
        if let Some(id) = inbox.slots.named(partition).map(|lost| lost.id) {
            inbox.remove(id);
        }
        inbox.add(partition.clone(), Cursor::unplaced(self.environment.seed()))
    }
}

/// Whether nobody has committed past what this member finished before it lost the partition, nor
/// moved the group back. Its work then still counts.
fn is_still_ahead(lost: &Slot, committed: Option<i64>) -> bool {
    lost.finished()
        .is_some_and(|finished| (lost.committed..=Some(finished.offset)).contains(&committed))
}
