//! What the latest request says about the registry.

use steady_kafka_client::internal::{OngoingError, ProblemBoard};
use steady_kafka_client::{Error, Problem, ProblemKind};
use tokio::time::Instant;

/// How a registry was doing when it was last asked. With warm caches that may be long ago, and
/// records then move whatever becomes of it.
#[derive(Clone, Debug)]
pub struct RegistryHealth {
    problems: Vec<Problem>,
    requests: u64,
}

impl RegistryHealth {
    /// Whether there is no problem.
    pub fn is_healthy(&self) -> bool {
        self.problems.is_empty()
    }

    /// Why no URL could be used: [`ProblemKind::RegistryUnavailable`] or [`ProblemKind::Denied`].
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    /// How many requests have been made, counting each URL that was tried.
    pub fn requests(&self) -> u64 {
        self.requests
    }
}

pub(crate) struct HealthTracker {
    board: ProblemBoard,
    ongoing: Option<OngoingError>,
    pub requests: u64,
}

impl HealthTracker {
    pub fn new() -> Self {
        Self {
            board: ProblemBoard::new("schema registry"),
            ongoing: None,
            requests: 0,
        }
    }

    /// Notes that the registry has answered, or why it has not.
    pub fn note(&mut self, failure: Option<&Error>, now: Instant) {
        let earlier = self.ongoing.take();
        self.ongoing = failure.map(|error| OngoingError::after(earlier, error.clone(), now));
        let findings = (self.ongoing.iter()).map(|it| it.finding(ProblemKind::RegistryUnavailable));
        self.board.update(findings, now);
    }

    pub fn health(&self, now: Instant) -> RegistryHealth {
        RegistryHealth {
            problems: self.board.problems(now),
            requests: self.requests,
        }
    }
}
