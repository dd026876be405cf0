//! A record as a caller offers it, the rules by which it is placed, and why it may be declined.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use super::clock;
use crate::Partitioning;
use crate::environment::Environment;
use crate::error::{Annotate, Error, ErrorKind};
use crate::producer::interceptor::ResultHooks;
use crate::producer::limits::SizeLimits;
use crate::producer::receipt::BatchResult;
use crate::producer::window::Claim;
use crate::producer::{Partitioner, Record};
use crate::task::lock;

/// The rules by which records are put in batches.
pub(crate) struct Placement {
    pub(crate) partitioning: Option<Partitioning>,
    pub(crate) partitioner: Option<Arc<dyn Partitioner>>,
    pub(crate) limits: SizeLimits,
    pub(crate) gapless: bool,
    pub(crate) environment: Environment,
}

/// What the caller does with the receipt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// It waits for the receipt.
    Send,
    /// It goes on to the next record, and has to be told when to yield.
    Enqueue,
    /// The same, in a call that has waited already.
    EnqueueAgain,
    /// It goes on, and cannot wait for anything.
    Try,
}

/// Why a record was not taken.
pub(crate) enum Declined {
    /// It has to be offered with its [`Extras`].
    NeedsExtras,
    Yield,
    /// There is no memory for this partition. With half a word here, every successful result would be
    /// written in halves and read whole, which stalls the processor for a tenth of a record's time.
    NoRoom(usize),
    /// The topic's partitions are not known yet, or its keys are being checked.
    NoMetadata,
    Failed(Error),
}

impl From<Error> for Declined {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Declined {
    /// For a caller that cannot wait.
    pub(crate) fn into_error(self) -> Error {
        let message = "the producer's memory budget is used up. Try again when records have been stored, or use `enqueue`, which waits";
        match self {
            Self::Failed(error) => error,
            _ => Error::new(ErrorKind::Full, message),
        }
    }
}

/// What only some records bring along. The others pay one branch for it.
pub(crate) struct Extras {
    pub(super) deadline: Option<Instant>,
    /// Until the record is taken or refused.
    hooks: Mutex<Option<ResultHooks>>,
}

impl Extras {
    pub(crate) fn new(deadline: Option<Instant>, hooks: Option<ResultHooks>) -> Self {
        let hooks = Mutex::new(hooks);
        Self { deadline, hooks }
    }

    /// Leaves the hooks with the result of a record that has been taken, and cannot be settled yet.
    pub(super) fn hand_over(&self, result: &BatchResult, index: u32) {
        if let Some(hooks) = lock(&self.hooks).take() {
            result.add_hooks(index, hooks);
        }
    }

    /// Tells the hooks that the record was not taken.
    pub(crate) fn refuse(&self, error: &Error) {
        let hooks = lock(&self.hooks).take();
        if let Some(hooks) = hooks {
            hooks.call(&Err(error.clone()));
        }
    }
}

/// The error for a record whose deadline has passed `when`, before it was in any batch.
pub(super) fn too_late(topic: &str, when: &str) -> Error {
    let message = format!("the deadline of a record for topic {topic:?} passed {when}");
    Error::new(ErrorKind::Timeout, message).with_topic(topic)
}

pub(super) const BEFORE_TAKEN: &str = "before the producer could take it";
pub(super) const FOR_METADATA: &str = "while it waited for the topic's metadata or its sample of keys. Check that the topic exists, and that the brokers answer";
pub(super) const FOR_MEMORY: &str =
    "while it waited for room in the producer's memory budget, which earlier records have filled";

/// A record, and what has been worked out about it.
pub(super) struct Offer<'a> {
    pub(super) record: &'a Record<'a>,
    pub(super) extras: Option<&'a Extras>,
    pub(super) size: usize,
    /// Set if the record is to be placed by its key.
    pub(super) hash: Option<u32>,
    /// `None` for the time at which it is taken.
    pub(super) timestamp: Option<i64>,
    pub(super) mode: Mode,
    pub(super) claim: Claim,
}

impl<'a> Offer<'a> {
    #[inline(always)]
    pub(super) fn new(
        record: &'a Record<'a>,
        extras: Option<&'a Extras>,
        rules: &Placement,
        mode: Mode,
        claim: Claim,
    ) -> Self {
        let key = record.key.filter(|_| record.partition.is_none());
        Self {
            record,
            extras,
            size: record.max_size(),
            hash: rules.partitioning.unwrap_or_default().key_hash(key),
            timestamp: record.timestamp,
            mode,
            claim,
        }
    }

    #[inline(always)]
    pub(super) fn timestamp(&self, rules: &Placement) -> i64 {
        (self.timestamp).unwrap_or_else(|| clock::now(&rules.environment))
    }
}
