//! What happens when the log no longer leads on from a cursor.
//!
//! The range is always named: in an error, or in a warning if the caller chose to go on.

use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind, ProblemKind};
use tokio::time::Instant;

use crate::buffer::{Inbox, SlotId};
use crate::position::OffsetAndEpoch;
use crate::{OnGap, Position};

#[derive(Clone, Copy, Debug)]
pub(super) enum Gap {
    /// The log now begins above the cursor.
    Deleted { beginning: i64 },
    /// The log ends below the cursor, and the broker cannot say where the two parted.
    BeyondEnd { end: i64 },
    /// A new leader's log differs from what was read, from this offset on.
    Diverged { from: i64 },
    /// The topic has another id.
    Recreated,
}

pub(super) fn handle(inbox: &mut Inbox, id: SlotId, gap: Gap, on_gap: OnGap, now: Instant) {
    let Some(slot) = inbox.slots.get(id) else {
        return;
    };
    let (Some(at), Some(undelivered)) = (slot.cursor.at(), slot.undelivered()) else {
        return;
    };
    let partition = slot.partition.clone();
    let message = match gap {
        Gap::Diverged { from } if from >= undelivered.offset => {
            tracing::warn!(
                target: "steady_kafka::consumer",
                event = "truncated",
                topic = partition.topic(),
                partition = partition.partition(),
                "{partition} lost offsets {from} to {} in an unclean election, before any of them \
                 was delivered",
                at.offset - 1,
            );
            return slot.drop_undelivered(&mut inbox.budget);
        }
        Gap::Diverged { from } => {
            slot.drop_undelivered(&mut inbox.budget);
            format!(
                "{partition} was truncated by an unclean election: offsets {from} to {} were read, \
                 and are gone or now hold other records",
                undelivered.offset - 1
            )
        }
        Gap::Deleted { beginning } => format!(
            "{partition} no longer has offsets {} to {}: they were deleted before they were read, \
             and its log now begins at {beginning}",
            at.offset,
            beginning - 1
        ),
        Gap::BeyondEnd { end } => format!(
            "{partition} has no offset {}: its log ends at {end}. It was truncated or made anew, \
             or the offset is wrong",
            at.offset
        ),
        Gap::Recreated => {
            slot.cursor.is_obsolete = true;
            format!(
                "the topic of {partition} was deleted and made anew, so whatever it held from \
                 offset {} on is gone",
                at.offset
            )
        }
    };
    if on_gap == OnGap::Stop {
        let error = Error::new(ErrorKind::Gap, message)
            .advice("To go on, seek the partition, or choose to skip gaps")
            .with_partition(partition.topic(), partition.partition());
        slot.cursor.halt(ProblemKind::Gap, error, now);
        return inbox.offer(id);
    }
    tracing::warn!(
        target: "steady_kafka::consumer",
        event = "gap_skipped",
        topic = partition.topic(),
        partition = partition.partition(),
        "{message}. Going on, as asked",
    );
    let resume = match gap {
        Gap::Deleted { beginning } => return slot.cursor.place(OffsetAndEpoch::at(beginning)),
        Gap::Diverged { from } => {
            Position::Offset(slot.finished().map_or(from, |f| f.offset.min(from)))
        }
        Gap::BeyondEnd { .. } | Gap::Recreated => Position::Beginning,
    };
    let ticket = slot.ticket();
    inbox.seek(ticket, resume);
}
