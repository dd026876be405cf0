//! The errors that concern a member as a whole, and not only the request that met them.

use steady_kafka_client::internal::broker_error;
use steady_kafka_client::{Error, ErrorKind};
use steady_kafka_protocol::ErrorCode;

#[derive(Debug)]
pub(super) enum GroupError {
    /// The coordinator must be found again, and every request in flight is abandoned.
    Coordinator(Error),
    /// The member cannot take part in a rebalance. It leaves, so that the others need not wait for
    /// its session to end, and then the consumer stops.
    Assignor(Error),
    /// The consumer stops.
    Fatal(Error),
}

impl GroupError {
    /// Fails if `code` says that this broker cannot act as the group's coordinator.
    pub(super) fn check_coordinator(code: ErrorCode) -> Result<(), Self> {
        match code {
            ErrorCode::NOT_COORDINATOR
            | ErrorCode::COORDINATOR_NOT_AVAILABLE
            | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS => Err(Self::Coordinator(broker_error(code))),
            _ => Ok(()),
        }
    }
}

/// For a request that got no reply.
impl From<Error> for GroupError {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Unsupported => Self::Fatal(error),
            _ => Self::Coordinator(error),
        }
    }
}
