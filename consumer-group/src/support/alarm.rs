//! When the driver must next look at its state machines.

use tokio::time::Instant;

/// The present moment, and the earliest later one that anybody has asked about.
///
/// A state machine asks whether a time has come, and if not, it is woken then. So no deadline can
/// be tested without being armed.
#[derive(Debug)]
pub(crate) struct Alarm {
    pub(crate) now: Instant,
    next: Option<Instant>,
}

impl Alarm {
    pub(crate) fn new(now: Instant) -> Self {
        Self { now, next: None }
    }

    /// Whether `at` has come. `None` always has.
    pub(crate) fn reached(&mut self, at: impl Into<Option<Instant>>) -> bool {
        let Some(at) = at.into().filter(|&at| at > self.now) else {
            return true;
        };
        self.next = Some(self.next.map_or(at, |next| next.min(at)));
        false
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.next
    }
}
