//! Acknowledgements, as they are sent to a broker.

use super::{Part, RecordId};

/// What an acknowledgement says, numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    NoRecord = 0,
    Accept = 1,
    /// Hands the record back to the group. `ShareDelivery::release` does not send this.
    Release = 2,
    Reject = 3,
    Renew = 4,
}

impl Verdict {
    /// Whether the record comes again against the application's will if this is lost.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Accept | Self::Reject)
    }
}

/// A verdict on a run of offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ack {
    pub part: Part,
    pub first: i64,
    pub last: i64,
    pub verdict: Verdict,
}

/// Adds a verdict to `acks`, as part of the last run if it continues that run.
pub(super) fn extend_runs(
    acks: &mut Vec<Ack>,
    (part, first): RecordId,
    last: i64,
    verdict: Verdict,
) {
    match acks.last_mut() {
        Some(run) if (run.part, run.verdict) == (part, verdict) && run.last + 1 == first => {
            run.last = last
        }
        _ => acks.push(Ack {
            part,
            first,
            last,
            verdict,
        }),
    }
}
