//! A failure that has not yet been followed by a success.

use steady_kafka_client::internal::Finding;
use steady_kafka_client::{Error, ErrorKind, ProblemKind};
use tokio::time::Instant;

#[derive(Clone, Debug)]
pub(crate) struct OngoingError {
    /// The latest failure.
    pub(crate) error: Error,
    /// When the first one was.
    pub(crate) since: Instant,
}

impl OngoingError {
    /// A failure at `at`, which goes on from an `earlier` one if there is any.
    pub(crate) fn after(earlier: Option<Self>, error: Error, at: Instant) -> Self {
        let since = earlier.map_or(at, |earlier| earlier.since.min(at));
        Self { error, since }
    }

    pub(crate) fn note(trouble: &mut Option<Self>, error: Error, at: Instant) {
        *trouble = Some(Self::after(trouble.take(), error, at));
    }

    /// The trouble as a problem of this kind, unless it is a matter of rights.
    pub(crate) fn finding(&self, kind: ProblemKind) -> Finding {
        let kind = match self.error.kind() {
            ErrorKind::Denied | ErrorKind::Authentication => ProblemKind::Denied,
            _ => kind,
        };
        Finding {
            kind,
            cause: self.error.clone(),
            since: self.since,
        }
    }
}
