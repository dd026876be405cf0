//! How long records wait for something that is wrong, and how long it lasts before it is reported.

use std::time::Duration;

use crate::error::{Error, ErrorKind};

/// An error that ends within this time is not reported. It allows for a metadata refresh or two.
pub(super) const GRACE: Duration = Duration::from_secs(3);
/// How long an error is remembered after a record last met it, and spare buffers after their last use.
pub(super) const MEMORY: Duration = Duration::from_secs(10);

/// The settings that end a record's wait.
#[derive(Clone, Copy, Debug)]
pub(super) struct Timeouts {
    pub(super) missing_topic: Duration,
    pub(super) delivery: Duration,
    pub(super) request: Duration,
}

impl Timeouts {
    /// How long to wait for a topic or partition, given why the metadata does not list it. `None` if
    /// the cause does not show that it is missing.
    pub(super) fn for_missing(self, cause: &Error) -> Option<Duration> {
        match cause.kind() {
            ErrorKind::UnknownTopic | ErrorKind::UnknownPartition => Some(self.missing_topic),
            ErrorKind::Denied => Some(Duration::ZERO),
            _ => None,
        }
    }
}
