//! Which record of a failed call is at fault, and what becomes of each.
//!
//! A record is given up only if it failed alone, or if the handler named it. Any other batch that
//! fails is halved, so one bad record among n is found in about 2 log n calls.

use tokio::time::Instant;

use super::Retry;
use super::handler_error::{FailureKind, HandlerError};
use super::scheduler::History;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Retry(History),
    /// It has had its last attempt in this topic.
    GiveUp,
}

/// The fate of each record of a call that has failed for a fault of its own.
pub(super) fn judge(
    error: &HandlerError,
    records: &[History],
    retry: Retry,
    rng: &mut fastrand::Rng,
    now: Instant,
) -> Vec<Fate> {
    let attempt = |record: &History| record.failures.saturating_add(1);
    let is_last = |record: &History| error.is_permanent() || retry.is_last(attempt(record));
    let mut rest_after = |attempt| match error.kind() {
        FailureKind::Permanent => None,
        FailureKind::RetryAfter(delay) => Some(now + delay),
        _ => Some(now + retry.delay(attempt, rng)),
    };
    let culprit = match records {
        [_] => Some(0),
        _ => error.index().filter(|&index| index < records.len()),
    };
    if let Some(culprit) = culprit {
        let fate = |(index, record): (usize, &History)| match index == culprit {
            false => Fate::Retry(*record),
            true if is_last(record) => Fate::GiveUp,
            true => Fate::Retry(History {
                failures: attempt(record),
                batch_max: 1,
                rests_until: rest_after(attempt(record)),
            }),
        };
        return records.iter().enumerate().map(fate).collect();
    }
    // More and smaller calls are the wrong answer to a dependency that asks for a pause.
    let stays_whole =
        matches!(error.kind(), FailureKind::RetryAfter(_)) && !records.iter().any(is_last);
    let rests_until = rest_after(1);
    let fate = |record: &History| match stays_whole {
        true => History {
            failures: attempt(record),
            rests_until,
            ..*record
        },
        false => History {
            batch_max: records.len().div_ceil(2),
            rests_until,
            ..*record
        },
    };
    records.iter().map(fate).map(Fate::Retry).collect()
}
