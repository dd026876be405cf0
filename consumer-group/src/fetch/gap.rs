//! What happens when the log no longer leads on from a fetch position.
//!
//! The range is always named: in an error, or in a warning if the caller chose to go on.

use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind, ProblemKind, Remedy};
use tokio::time::Instant;

use crate::buffer::AssignedPartition;
use crate::position::{OffsetAndEpoch, OnGap, Position};

#[derive(Clone, Copy, Debug)]
pub(super) enum Gap {
    /// The log now begins above the position.
    Deleted { beginning: i64 },
    /// The log ends below the position, and the broker cannot say where the two parted.
    BeyondEnd { end: i64 },
    /// A new leader's log differs from what was read, from this offset on.
    Diverged { from: i64 },
    /// The topic has another id.
    Recreated,
}

pub(super) fn handle(assigned: &mut AssignedPartition, gap: Gap, on_gap: OnGap, now: Instant) {
    let Some(at) = assigned.position.wanted() else {
        return;
    };
    let undelivered = assigned.undelivered().unwrap_or(at);
    let partition = assigned.name().clone();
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
            return assigned.drop_undelivered();
        }
        Gap::Diverged { from } => {
            assigned.drop_undelivered();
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
            "{partition} has no offset {}: its log ends at {end}. It was truncated or recreated, \
             or the offset is wrong",
            at.offset
        ),
        Gap::Recreated => {
            format!(
                "the topic of {partition} was deleted and recreated, so whatever it held from \
                 offset {} on is gone",
                at.offset
            )
        }
    };
    if on_gap == OnGap::Stop {
        let error = Error::new(ErrorKind::Gap, message)
            .with_remedy(
                Remedy::SkipGap,
                "To go on, seek the partition, or choose to skip gaps",
            )
            .with_partition(partition.topic(), partition.partition());
        return assigned.position.halt(ProblemKind::Gap, error, now);
    }
    tracing::warn!(
        target: "steady_kafka::consumer",
        event = "gap_skipped",
        topic = partition.topic(),
        partition = partition.partition(),
        "{message}. Going on, as asked",
    );
    let resume = match gap {
        Gap::Deleted { beginning } => {
            return assigned.position.place(OffsetAndEpoch::at(beginning));
        }
        Gap::Diverged { from } => {
            Position::Offset(assigned.finished().map_or(from, |f| f.offset.min(from)))
        }
        Gap::BeyondEnd { .. } | Gap::Recreated => Position::Beginning,
    };
    assigned.seek(resume);
}
