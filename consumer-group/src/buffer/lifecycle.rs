//! Whether a consumer is stalled, is shutting down or has ended.

use steady_kafka_client::{Error, Result};
use tokio::time::Instant;

/// The error for a consumer that cannot work.
#[derive(Debug)]
pub(crate) struct Stall {
    pub(crate) error: Error,
    /// If the application's own records are the cause, the count of settlements. One more ends it.
    pub(crate) settlements: Option<u64>,
}

/// What is left to do for a member that stops at the end. Its receiver should not put that off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Approach {
    /// It has records to deliver, has committed them all, or does not stop.
    #[default]
    Unhurried,
    /// Its last records are in the receiver's hands.
    Delivered,
    /// Its last records are acknowledged, and their commit waits for a flush.
    Finished,
}

#[derive(Debug, Default)]
pub(crate) struct Lifecycle {
    pub(crate) approach: Approach,
    /// The error that the next receive returns, if it is still true then.
    pub(super) stall: Option<Stall>,
    /// Whether receiving ends once every partition has been delivered up to its stop offset.
    pub(super) stops_at_end: bool,
    pub(super) is_receiver_gone: bool,
    shutdown_by: Option<Instant>,
    end: Option<Result<()>>,
}

impl Lifecycle {
    #[inline]
    pub(super) fn take_stall(&mut self, settlements: u64) -> Option<Error> {
        let stall = self.stall.take()?;
        let is_current = stall.settlements.is_none_or(|count| count == settlements);
        is_current.then_some(stall.error)
    }

    /// Begins the shutdown, or brings its deadline forward.
    pub(super) fn shut_down(&mut self, deadline: Instant) {
        self.shutdown_by = Some(self.shutdown_by.map_or(deadline, |by| by.min(deadline)));
    }

    pub(crate) fn shutdown_by(&self) -> Option<Instant> {
        self.shutdown_by
    }

    /// The first result stands.
    pub(super) fn finish(&mut self, result: Result<()>) {
        self.end.get_or_insert(result);
    }

    /// How the consumer ended, once it has.
    pub(crate) fn end(&self) -> Option<&Result<()>> {
        self.end.as_ref()
    }
}
