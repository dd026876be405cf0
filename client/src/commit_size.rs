//! How many offsets go into one request to a group's coordinator.
//!
//! The coordinator stores a request as one batch, which must fit the offsets topic's
//! `max.message.bytes`. It does not say how large that is, so a refusal halves the request.

use steady_kafka_protocol::ErrorCode;

/// With the longest topic names, this many still fit the broker's default of 1 MB.
const MOST: usize = 2000;

/// The most offsets to commit in one request.
#[derive(Clone, Copy, Debug)]
pub struct CommitSize(usize);

impl Default for CommitSize {
    fn default() -> Self {
        Self(MOST)
    }
}

impl CommitSize {
    /// The most offsets that the next request may hold.
    pub fn limit(self) -> usize {
        self.0
    }

    /// Takes the refusal of a request with `count` offsets. Returns whether to send them again in
    /// smaller requests.
    pub fn shrink(&mut self, code: ErrorCode, count: usize) -> bool {
        // The coordinator of Kafka 4 answers a batch that is too large with an unknown error.
        if !matches!(
            code,
            ErrorCode::INVALID_COMMIT_OFFSET_SIZE | ErrorCode::UNKNOWN_SERVER_ERROR
        ) {
            return false;
        }
        // If one offset alone is refused, the size was not the cause.
        self.0 = if count > 1 { count / 2 } else { MOST };
        count > 1
    }
}
