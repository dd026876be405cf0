//! Topics and partitions that records are waiting for, and that the metadata does not list.
//!
//! Something new takes a moment to reach every broker, so the first record waits. Once that wait
//! has run out, the records behind it are refused at once, until it appears or they stop coming.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::Key;
use crate::error::{Error, ErrorKind};

/// A refusal is forgotten when nobody has met it for this long.
const MEMORY: Duration = Duration::from_secs(10);
/// The longest wait for a partition of a topic that exists: time for a refresh or two.
const PARTITION_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Lookups(BTreeMap<Key, Lookup>);

pub(super) struct Lookup {
    pub(super) since: Instant,
    asked: Instant,
    pub(super) refusal: Option<Error>,
}

/// How long records wait.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    pub(super) missing_topic: Duration,
    pub(super) no_answer: Duration,
}

impl Patience {
    /// How long to bear with `cause`, which is why a view has no such topic or partition.
    pub(super) fn with(self, cause: &Error) -> Duration {
        match cause.kind() {
            ErrorKind::UnknownTopic => self.missing_topic,
            ErrorKind::UnknownPartition => self.missing_topic.min(PARTITION_PATIENCE),
            ErrorKind::Denied => Duration::ZERO,
            _ => self.no_answer,
        }
    }
}

impl Lookups {
    /// Notes that a record waits for `key`, unless it is to be refused.
    pub(super) fn ask(&mut self, key: Key, now: Instant) -> Option<Error> {
        let lookup = self.0.entry(key).or_insert(Lookup {
            since: now,
            asked: now,
            refusal: None,
        });
        lookup.asked = now;
        lookup.refusal.clone()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn contains(&self, key: Key) -> bool {
        self.0.contains_key(&key)
    }

    pub(super) fn concern(&self, topic: usize) -> bool {
        self.0.keys().any(|key| key.topic == topic)
    }

    /// Ends the look-ups for which `cause` has no error, refuses those that have waited too long,
    /// and calls `each` with all that remain.
    pub(super) fn review(
        &mut self,
        now: Instant,
        patience: Patience,
        cause: impl Fn(Key) -> Option<Error>,
        mut each: impl FnMut(Key, &Lookup, Error),
    ) {
        self.0.retain(|&key, lookup| {
            let Some(cause) = cause(key) else {
                return false;
            };
            match lookup.refusal {
                Some(_) if now >= lookup.asked + MEMORY => return false,
                Some(_) => lookup.refusal = Some(cause.clone()),
                None if now >= lookup.since + patience.with(&cause) => {
                    (lookup.refusal, lookup.asked) = (Some(cause.clone()), now);
                }
                None => {}
            }
            each(key, lookup, cause);
            true
        });
    }
}
