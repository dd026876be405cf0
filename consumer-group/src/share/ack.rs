//! Acknowledgements, as they are sent to a broker.

use super::{PartitionId, RecordId};

/// KIP-932's acknowledge types, numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AckType {
    /// The offset holds no record.
    Gap = 0,
    Accept = 1,
    /// Hands the record back to the group. `ShareDelivery::release` does not send this.
    Release = 2,
    Reject = 3,
    Renew = 4,
}

impl AckType {
    /// Whether the application has finished with the record, so that losing this means a duplicate.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Accept | Self::Reject)
    }
}

/// An acknowledgement on a run of offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct AckRange {
    pub partition: PartitionId,
    pub first: i64,
    pub last: i64,
    pub ack_type: AckType,
}

/// Adds an acknowledgement to `acks`, as part of the last run if it continues that run.
pub(super) fn extend_runs(
    acks: &mut Vec<AckRange>,
    (partition, first): RecordId,
    last: i64,
    ack_type: AckType,
) {
    match acks.last_mut() {
        Some(run)
            if (run.partition, run.ack_type) == (partition, ack_type) && run.last + 1 == first =>
        {
            run.last = last
        }
        _ => acks.push(AckRange {
            partition,
            first,
            last,
            ack_type,
        }),
    }
}
