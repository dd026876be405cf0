//! The words of the history for services on the runner: their plan, their events, and the copies
//! that they leave in the retry topics and the dead-letter topic.

use std::time::Duration;

use crate::history::{Id, Partition, Place};

/// What all services of a run agree on. Each draws its other settings itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServicePlan {
    /// How many run at a time.
    pub count: usize,
    /// Whether their handlers take batches.
    pub has_batches: bool,
    /// The attempts that a record has in each topic. With a limit, there is a dead-letter topic.
    pub attempts: Option<u32>,
    /// The delays of the two retry topics, if those are used. They need a limit of attempts.
    pub retry_delays: Option<[Duration; 2]>,
    /// Whether they keep state for each partition, and where their offsets then are.
    pub state: Option<Offsets>,
    /// An outage of their database lasts a multiple of this.
    pub outage_millis: u64,
    /// Whether the cluster stays well and processes only end in good order, so that no record may
    /// be handled twice.
    pub is_undisturbed: bool,
}

/// Where a group keeps its offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offsets {
    /// It commits them.
    InKafka,
    /// It stores them with its state.
    External,
}

impl ServicePlan {
    /// The features that it combines, such as `batches+state`.
    pub fn features(&self) -> String {
        let names = [
            self.has_batches.then_some("batches"),
            self.retry_delays.map(|_| "retries"),
            self.state.map(|_| "state"),
        ];
        Vec::from_iter(names.into_iter().flatten()).join("+")
    }

    /// How a handler fails on this record in this attempt, if it does. One record in twelve is
    /// faulty, where there is a dead-letter topic for it.
    pub fn fault_of(&self, id: Id, attempt: u32) -> Option<Fault> {
        match fastrand::Rng::with_seed(!id).u8(..48) {
            _ if self.attempts.is_none() => None,
            0 => Some(Fault::Permanent),
            1 => Some(Fault::Passing),
            2..4 if attempt <= 2 => Some(Fault::Passing),
            _ => None,
        }
    }
}

/// Why a handler fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Its database is down, and it says so.
    Outage,
    /// It returns a plain error, or hangs.
    Passing,
    /// It says that the record can never succeed.
    Permanent,
}

/// A record in a call of a handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handed {
    /// Where it was read, which may be in a retry topic.
    pub read: Place,
    /// Where it says that it is from.
    pub origin: Place,
    /// Its id, if its value is intact.
    pub id: Option<Id>,
    /// The state that came with it.
    pub state: Option<Id>,
}

/// One call of a handler.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// Its records, in their order.
    pub records: Vec<Handed>,
    /// The attempt that its context names.
    pub attempt: u32,
    /// The most records that it may have.
    pub batch_max: usize,
    /// Whether the records of a partition are promised to come in their order.
    pub is_in_order: bool,
}

/// One step of a service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServiceEvent {
    /// The services of this run keep to this plan.
    Planned(ServicePlan),
    /// A handler begins.
    Called(Call),
    /// A handler is about to succeed.
    Handled(Vec<Handed>),
    /// A handler is about to fail, because of the records from these places.
    Failed(Fault, Vec<Place>),
    /// A state with this id is open for a partition.
    Opened(Id, Partition),
    /// A flush of this state begins, and says whether the member still owns its partition.
    Flushing(Id, bool),
    /// A flush is about to succeed.
    Flushed {
        /// The state's id.
        state: Id,
        /// Where the records were read whose effects it has made durable.
        records: Vec<Place>,
        /// The place below which every record is said to be finished.
        next: Option<Place>,
        /// Whether that offset is stored, in place of a commit.
        is_stored: bool,
        /// Whether the state is promised to hold no record from that offset on.
        is_exact: bool,
        /// Whether it is said to be the state's last.
        is_last: bool,
    },
}

/// A record in a retry topic or the dead-letter topic, as its headers describe it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Forwarded {
    /// Where the record first was.
    pub origin: Place,
    /// Its id, if its value is intact.
    pub id: Option<Id>,
    /// Whether it belongs to another group.
    pub is_foreign: bool,
    /// The attempts that have been made.
    pub attempts: u32,
    /// Whether it was given up for a permanent error.
    pub is_permanent: bool,
    /// Its timestamp, as a time of the history. It was stored no earlier.
    pub sent_at: Duration,
    /// When a retry is due, as a time of the history.
    pub due: Option<Duration>,
}
