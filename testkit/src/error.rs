//! Errors made to order, for testing the code that handles them.

use steady_kafka_client::internal::{Annotate, broker_error};
use steady_kafka_client::{Error, ErrorKind, Outcome};
use steady_kafka_protocol::ErrorCode;

/// The plan of an [`Error`], which is not fatal and has stored nothing unless it is told otherwise.
///
/// ```
/// # use steady_kafka_client::{ErrorKind, Outcome};
/// # use steady_kafka_testkit::{TestError, code};
/// let error = TestError::new(ErrorKind::Timeout).outcome(Outcome::Unknown).build();
/// assert!(!error.is_retriable());
///
/// let error = TestError::from_code(code::TOPIC_AUTHORIZATION_FAILED).partition("orders", 2).build();
/// assert_eq!((error.kind(), error.topic()), (ErrorKind::Denied, Some("orders")));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct TestError(Error);

impl TestError {
    /// An error of this kind.
    pub fn new(kind: ErrorKind) -> Self {
        Self(Error::new(kind, format!("a test's error of kind {kind:?}")))
    }

    /// The error that the client makes of a broker's [`code`](crate::code).
    pub fn from_code(code: i16) -> Self {
        Self(broker_error(ErrorCode(code)))
    }

    /// Sets what it displays.
    pub fn message(self, message: impl Into<String>) -> Self {
        Self(self.0.reworded(message.into()))
    }

    /// Sets whether the operation may have taken effect.
    pub fn outcome(self, outcome: Outcome) -> Self {
        Self(self.0.with_outcome(outcome))
    }

    /// Sets the topic and the partition concerned.
    pub fn partition(self, topic: &str, partition: i32) -> Self {
        Self(self.0.with_partition(topic, partition))
    }

    /// Says that the handle which returned it has stopped for good.
    pub fn fatal(self) -> Self {
        Self(self.0.fatal())
    }

    /// The error.
    pub fn build(self) -> Error {
        self.0
    }
}
