//! Whether an item is tried again, and what its caller is told if not.
//!
//! Once an attempt may have taken effect, no later error says that nothing happened, and a change
//! that is not safe to repeat is not sent again.

use std::time::Duration;

use steady_kafka_protocol::ErrorCode;
use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::error::{Annotate, Error, Outcome};

const PAUSE_MIN: Duration = Duration::from_millis(50);
const PAUSE_MAX: Duration = Duration::from_secs(1);

/// What an operation does to the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// Nothing.
    Reads,
    /// It sets a state, so twice is the same as once.
    Sets,
    /// A second time would fail, or hit something that was made in between.
    Once,
}

/// The attempts at one item.
#[derive(Debug)]
pub(super) struct Attempts {
    effect: Effect,
    began: Instant,
    patience: Duration,
    pauses: Backoff,
    in_doubt: bool,
}

impl Attempts {
    pub(super) fn new(effect: Effect, patience: Duration, seed: u64, now: Instant) -> Self {
        Self {
            effect,
            began: now,
            patience,
            pauses: Backoff::new(PAUSE_MIN, PAUSE_MAX, seed),
            in_doubt: false,
        }
    }

    /// The pause before the next attempt, or the last word.
    pub(super) fn handle_failure(&mut self, error: Error, now: Instant) -> Result<Duration, Error> {
        let timed_out = match error.code().map(ErrorCode) {
            Some(ErrorCode::REQUEST_TIMED_OUT) => true,
            // From a coordinator itself, this is how a write that timed out is reported.
            Some(ErrorCode::COORDINATOR_NOT_AVAILABLE) => error.broker().is_some(),
            _ => false,
        };
        self.in_doubt |=
            self.effect != Effect::Reads && (timed_out || error.outcome() == Outcome::Unknown);
        let error = error.with_outcome(Outcome::NotStored);
        let may_repeat = !(self.in_doubt && self.effect == Effect::Once);
        let left = self.patience.saturating_sub(now - self.began);
        if may_repeat && may_pass(&error) && !left.is_zero() {
            return Ok(self.pauses.next_delay().min(left));
        }
        Err(match self.in_doubt {
            true => error
                .with_outcome(Outcome::Unknown)
                .advice("The change may have been made all the same: look before you repeat it"),
            false => error,
        })
    }
}

fn may_pass(error: &Error) -> bool {
    match error.code().map(ErrorCode) {
        // They answer an election, and would answer the next one too.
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

    const PATIENCE: Duration = Duration::from_secs(3);

    /// An error, whether it may pass, and whether it leaves a change in doubt.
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
        fn doubt_is_never_forgotten_and_only_what_is_safe_is_repeated(
            effect in prop::sample::select(vec![Effect::Reads, Effect::Sets, Effect::Once]),
            failures in prop::collection::vec(0..12u8, 20),
        ) {
            let began = Instant::now();
            let (mut now, mut doubted) = (began, false);
            let mut attempts = Attempts::new(effect, PATIENCE, 1, began);
            for (error, passes, doubts) in failures.into_iter().map(failure) {
                doubted |= doubts && effect != Effect::Reads;
                let safe = !(doubted && effect == Effect::Once);
                let verdict = attempts.handle_failure(error, now);
                prop_assert_eq!(verdict.is_ok(), passes && safe && now < began + PATIENCE);
                match verdict {
                    Ok(pause) => now += pause,
                    Err(error) => {
                        prop_assert_eq!(error.outcome() == Outcome::Unknown, doubted);
                        return Ok(());
                    }
                }
            }
            prop_assert!(false, "it never gave up");
        }
    }
}
