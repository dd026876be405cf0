//! Acknowledgements, as they are sent to a broker, and what its refusals of them mean.

use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind};
use steady_kafka_protocol::ErrorCode;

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

/// Whether the broker does not lead the partition any more, so that its locks there have ended.
pub(super) fn is_not_leader(error: &Error) -> bool {
    matches!(
        error.code().map(ErrorCode),
        Some(
            ErrorCode::NOT_LEADER_OR_FOLLOWER
                | ErrorCode::FENCED_LEADER_EPOCH
                | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                | ErrorCode::UNKNOWN_TOPIC_ID
        )
    )
}

/// Names the cause of a refused acknowledgement.
///
/// A broker drops a group's state in a partition when it stops leading it, and then answers with
/// UNKNOWN_TOPIC_OR_PARTITION. The request names topics by id, so a deleted one is UNKNOWN_TOPIC_ID.
pub(super) fn explain_refusal(error: Error) -> Error {
    let code = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
    if error.code() != Some(code.0) {
        return error;
    }
    error.with_kind(ErrorKind::Broker).reworded(format!(
        "it no longer has the group's locks in the partition, as after a change of leader: {code:?}"
    ))
}
