//! Whether a topic's records can be placed yet, and the records that wait until they can.
//!
//! A new topic or partition takes a moment to reach every broker, so the first record waits for it.
//! Once that wait has run out, later records are refused at once, until it appears or they stop coming.
//!
//! For a producer with no chosen partitioner, the first record that is placed by its key starts a
//! check of the topic's keys. Every later record waits with it, so that none overtakes another.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::View;
use crate::error::{Error, ErrorKind, Result};
use crate::health::{Finding, ProblemKind};
use crate::producer::OwnedRecord;
use crate::producer::buffer_pool::Charge;
use crate::producer::receipt::BatchResult;
use crate::producer::timeouts::{GRACE, MEMORY, Timeouts};

/// A record that `try_enqueue` took before it could be placed.
pub(super) struct Parked {
    pub(super) record: OwnedRecord,
    pub(super) timestamp: i64,
    pub(super) deadline: Option<Instant>,
    pub(super) is_keyed: bool,
    pub(super) result: Arc<BatchResult>,
    pub(super) _charge: Charge,
}

/// What a record that has to wait needs the driver to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    Metadata,
    KeyCheck,
}

/// A partition count by which to place a record, or that it has to wait.
pub(super) type Route = std::result::Result<u32, Option<Need>>;

enum KeyCheck {
    /// No record has been placed by its key yet.
    Due,
    Running,
    /// It has passed, or is not needed.
    Passed,
    /// Records that would be placed by their keys get this error.
    Failed(Error),
}

struct Missing {
    since: Instant,
    /// Until when the metadata had not shown it to be missing, as when no broker answered.
    unconfirmed_until: Instant,
    last_asked: Instant,
    /// Set once the wait has run out.
    error: Option<Error>,
}

/// While any record is parked or being placed, no other record gets a route.
pub(super) struct TopicLookup {
    /// From the last metadata that listed any, or 0.
    partitions: u32,
    /// The partitions that records wait for. Partition 0 stands for the topic.
    missing: BTreeMap<i32, Missing>,
    key_check: KeyCheck,
    parked: VecDeque<Parked>,
    is_placing: bool,
}

impl TopicLookup {
    pub(super) fn new(checks_keys: bool) -> Self {
        Self {
            partitions: 0,
            missing: BTreeMap::new(),
            key_check: if checks_keys {
                KeyCheck::Due
            } else {
                KeyCheck::Passed
            },
            parked: VecDeque::new(),
            is_placing: false,
        }
    }

    /// The count by which callers may place records without asking, or 0 if they have to ask.
    pub(super) fn shortcut(&self, is_keyed: bool) -> u32 {
        match self.key_check {
            _ if self.is_placing || !self.parked.is_empty() => 0,
            KeyCheck::Passed => self.partitions,
            KeyCheck::Due | KeyCheck::Failed(_) if !is_keyed => self.partitions,
            _ => 0,
        }
    }

    pub(super) fn route(&mut self, is_keyed: bool, now: Instant) -> Result<Route> {
        match self.partitions {
            0 => self.ask_for(0, now).map(Err),
            _ if self.is_placing || !self.parked.is_empty() => Ok(Err(None)),
            _ => self.check_keys(is_keyed),
        }
    }

    fn check_keys(&mut self, is_keyed: bool) -> Result<Route> {
        match &self.key_check {
            KeyCheck::Running => return Ok(Err(None)),
            KeyCheck::Due if is_keyed && self.partitions > 1 => {
                self.key_check = KeyCheck::Running;
                return Ok(Err(Some(Need::KeyCheck)));
            }
            KeyCheck::Due if is_keyed => self.key_check = KeyCheck::Passed,
            KeyCheck::Failed(error) if is_keyed => return Err(error.clone()),
            _ => {}
        }
        Ok(Ok(self.partitions))
    }

    /// Notes that a record waits for `partition`, unless it is to be refused.
    pub(super) fn ask_for(&mut self, partition: i32, now: Instant) -> Result<Option<Need>> {
        let need = (!self.missing.contains_key(&partition)).then_some(Need::Metadata);
        let missing = self.missing.entry(partition).or_insert(Missing {
            since: now,
            unconfirmed_until: now,
            last_asked: now,
            error: None,
        });
        missing.last_asked = now;
        missing.error.clone().map_or(Ok(need), Err)
    }

    pub(super) fn park(&mut self, parked: Parked) {
        self.parked.push_back(parked);
    }

    /// The oldest parked record with its partition count or its error, unless it has to wait on.
    /// It counts as being placed until the next call.
    pub(super) fn unpark(&mut self) -> std::result::Result<(Parked, Result<u32>), Option<Need>> {
        self.is_placing = false;
        let is_keyed = self.parked.front().ok_or(None)?.is_keyed;
        let topic_error = self.missing.get(&0).and_then(|topic| topic.error.clone());
        let route = match self.partitions {
            0 => Err(topic_error.ok_or(None)?),
            _ => self.check_keys(is_keyed),
        };
        let count = match route {
            Ok(route) => Ok(route?),
            Err(error) => Err(error),
        };
        self.is_placing = true;
        Ok((self.parked.pop_front().ok_or(None)?, count))
    }

    pub(super) fn set_partitions(&mut self, partitions: u32) {
        self.partitions = partitions;
        self.missing.retain(|index, _| *index as u32 >= partitions);
    }

    pub(super) fn handle_key_check(&mut self, result: Result<()>) {
        self.key_check = result.map_or_else(KeyCheck::Failed, |()| KeyCheck::Passed);
    }

    /// Ends the waits that have run out, and returns what is still missing. This process did not run
    /// for the last `pause`.
    pub(super) fn review(
        &mut self,
        (view, name): (&View, &str),
        timeouts: Timeouts,
        pause: Duration,
        now: Instant,
    ) -> Vec<Finding> {
        let mut findings = Vec::new();
        self.missing.retain(|&partition, missing| {
            let is_forgotten = missing.error.is_some() && now >= missing.last_asked + MEMORY;
            let (Err(cause), false) = (view.leader(name, partition), is_forgotten) else {
                return false;
            };
            missing.since = now.min(missing.since + pause);
            missing.unconfirmed_until = now.min(missing.unconfirmed_until + pause);
            let (start, mut timeout) = match timeouts.for_missing(&cause) {
                Some(timeout) => (missing.unconfirmed_until, timeout),
                None => {
                    missing.unconfirmed_until = now;
                    (missing.since, timeouts.delivery)
                }
            };
            if cause.kind() == ErrorKind::UnknownPartition {
                timeout = timeout.min(GRACE);
            }
            if missing.error.is_none() && now >= start + timeout {
                (missing.error, missing.last_asked) = (Some(cause.clone()), now);
            }
            missing.error = missing.error.take().map(|_| cause.clone());
            let (kind, since) = (ProblemKind::of(&cause), missing.since);
            findings.push(Finding { kind, cause, since });
            true
        });
        findings
    }

    /// Forgets the partitions and returns true, unless a record waits for the topic.
    pub(super) fn retire(&mut self) -> bool {
        match self.key_check {
            KeyCheck::Running => return false,
            _ if !self.missing.is_empty() || !self.parked.is_empty() => return false,
            KeyCheck::Failed(_) => self.key_check = KeyCheck::Due,
            _ => {}
        }
        self.partitions = 0;
        true
    }

    /// Frees the memory of the oldest parked records, as far as they have failed at their deadlines.
    pub(super) fn drop_overdue(&mut self) {
        while self
            .parked
            .pop_front_if(|it| it.result.is_settled())
            .is_some()
        {}
    }

    pub(super) fn drop_parked(&mut self) {
        self.parked.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_first_key_holds_up_every_record_and_a_failed_check_refuses_only_keys() {
        let (mut lookup, now) = (TopicLookup::new(true), Instant::now());
        lookup.set_partitions(3);
        assert_eq!([false, true].map(|keyed| lookup.shortcut(keyed)), [3, 0]);
        assert_eq!(lookup.route(true, now).unwrap(), Err(Some(Need::KeyCheck)));
        assert_eq!(lookup.route(false, now).unwrap(), Err(None));
        assert_eq!(lookup.shortcut(false), 0);
        lookup.handle_key_check(Err(Error::new(ErrorKind::Config, "another rule")));
        assert_eq!(lookup.route(false, now).unwrap(), Ok(3));
        assert!(lookup.route(true, now).is_err());
    }

    #[test]
    fn a_wait_for_metadata_runs_out_only_while_the_process_runs() {
        let (mut lookup, start) = (TopicLookup::new(false), Instant::now());
        let timeouts = Timeouts {
            missing_topic: 10 * SECOND,
            delivery: 120 * SECOND,
            request: 30 * SECOND,
        };
        let is_refused = |lookup: &mut TopicLookup, pause, now| {
            lookup.review((&View::default(), "t"), timeouts, pause, now);
            lookup.route(false, now).is_err()
        };
        assert_eq!(
            lookup.route(false, start).unwrap(),
            Err(Some(Need::Metadata))
        );
        assert!(!is_refused(&mut lookup, 200 * SECOND, start + 200 * SECOND));
        assert!(is_refused(
            &mut lookup,
            Duration::ZERO,
            start + 320 * SECOND
        ));
        lookup.set_partitions(1);
        assert_eq!(lookup.route(false, start + 321 * SECOND).unwrap(), Ok(1));
    }
}
