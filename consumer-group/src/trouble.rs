//! A failure that has not yet been followed by a success.

use steady_kafka_client::internal::Finding;
use steady_kafka_client::{Error, ErrorKind, ProblemKind};
use tokio::time::Instant;

#[derive(Clone, Debug)]
pub(crate) struct Trouble {
    /// The latest failure.
    pub(crate) error: Error,
    /// When the first one was.
    pub(crate) since: Instant,
}

impl Trouble {
    pub(crate) fn note(trouble: &mut Option<Self>, error: Error, since: Instant) {
        let since = trouble
            .as_ref()
            .map_or(since, |known| known.since.min(since));
        *trouble = Some(Self { error, since });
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
