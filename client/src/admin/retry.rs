//! Whether an item is tried again, and what its caller is told if not.
//!
//! Once an attempt may have taken effect, no later error says that nothing happened, and a change
//! that is not safe to repeat is not sent again.

use std::time::Duration;

use steady_kafka_protocol::ErrorCode;

use crate::backoff::Backoff;
use crate::error::{Annotate, Error, Outcome};

/// What an operation does to the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// It changes nothing.
    Reads,
    /// It sets a state, so twice is the same as once.
    Sets,
    /// Repeating it would fail, or would affect something that was created in between.
    Once,
}

/// The attempts at one item.
#[derive(Debug)]
pub(super) struct Attempts {
    effect: Effect,
    retry_for: Duration,
    backoff: Backoff,
    is_outcome_unknown: bool,
}

impl Attempts {
    pub(super) fn new(effect: Effect, retry_for: Duration, seed: u64) -> Self {
        Self {
            effect,
            retry_for,
            backoff: Backoff::standard(seed),
            is_outcome_unknown: false,
        }
    }

    /// The delay before the next attempt, or the error for the caller.
    /// `elapsed` is the time since the call began.
    pub(super) fn handle_failure(
        &mut self,
        error: Error,
        elapsed: Duration,
    ) -> Result<Duration, Error> {
        let timed_out = match error.code().map(ErrorCode) {
            Some(ErrorCode::REQUEST_TIMED_OUT) => true,
            // From a coordinator itself, this is how a write that timed out is reported.
            Some(ErrorCode::COORDINATOR_NOT_AVAILABLE) => error.broker().is_some(),
            _ => false,
        };
        self.is_outcome_unknown |=
            self.effect != Effect::Reads && (timed_out || error.outcome() == Outcome::Unknown);
        let error = error.with_outcome(Outcome::NotStored);
        let may_repeat = !(self.is_outcome_unknown && self.effect == Effect::Once);
        let left = self.retry_for.saturating_sub(elapsed);
        if may_repeat && is_retriable(&error) && !left.is_zero() {
            return Ok(self.backoff.next_delay().min(left));
        }
        Err(match self.is_outcome_unknown {
            true => error
                .with_outcome(Outcome::Unknown)
                .advice("The change may have been made all the same: look before you repeat it"),
            false => error,
        })
    }
}

fn is_retriable(error: &Error) -> bool {
    match error.code().map(ErrorCode) {
        // These are the result of an election, and another election would have the same result.
        Some(
            ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE | ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE,
        ) => false,
        _ => error.is_retriable(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::error::{ErrorKind, broker_error};

    const RETRY_FOR: Duration = Duration::from_secs(3);

    /// An error, whether it is retriable, and whether it leaves the outcome of a change unknown.
    fn failure(number: u8) -> (Error, bool, bool) {
        let broken = Error::new(ErrorKind::Network, "broken");
        match number {
            0 => (broker_error(ErrorCode::INVALID_CONFIG), false, false),
            1 => (broken.with_outcome(Outcome::Unknown), true, true),
            2 => (broker_error(ErrorCode::REQUEST_TIMED_OUT), true, true),
            3..8 => (broken, true, false),
            _ => (broker_error(ErrorCode::NOT_CONTROLLER), true, false),
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_unknown_outcome_is_never_forgotten_and_only_what_is_safe_is_repeated(
            effect in prop::sample::select(vec![Effect::Reads, Effect::Sets, Effect::Once]),
            failures in prop::collection::vec(0..12u8, 20),
        ) {
            let (mut elapsed, mut is_unknown) = (Duration::ZERO, false);
            let mut attempts = Attempts::new(effect, RETRY_FOR, 1);
            for (error, is_retriable, leaves_unknown) in failures.into_iter().map(failure) {
                is_unknown |= leaves_unknown && effect != Effect::Reads;
                let safe = !(is_unknown && effect == Effect::Once);
                let decision = attempts.handle_failure(error, elapsed);
                prop_assert_eq!(decision.is_ok(), is_retriable && safe && elapsed < RETRY_FOR);
                match decision {
                    Ok(delay) => elapsed += delay,
                    Err(error) => {
                        prop_assert_eq!(error.outcome() == Outcome::Unknown, is_unknown);
                        return Ok(());
                    }
                }
            }
            prop_assert!(false, "it never gave up");
        }
    }
}
