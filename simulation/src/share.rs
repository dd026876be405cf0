//! The history's terms for the share group: its plan, its members' events, and what the brokers
//! know of each record.

use std::time::Duration;

use steady_kafka_testkit::ShareRecordState;

use crate::history::{Id, Place, Topic};

/// The group's id in the cluster.
pub const GROUP: &str = "workers";
/// The topics that it subscribes to.
pub const TOPICS: [Topic; 2] = [Topic::Plain, Topic::Mixed];
/// Its `share.record.lock.duration.ms`, which is the shortest that Kafka allows by default.
pub const LOCK_DURATION: Duration = Duration::from_secs(15);

/// What all members of the share group agree on. Each draws its other settings itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SharePlan {
    /// How many run at a time.
    pub count: usize,
    /// The group's `share.delivery.count.limit`.
    pub delivery_limit: u32,
    /// The group's `share.renew.acknowledge.enable`.
    pub may_renew: bool,
    /// Whether nothing happens to the cluster or to any process, so that no lock may be lost.
    pub is_undisturbed: bool,
}

/// What the application does with a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    /// It calls `accept`.
    Accept,
    /// It calls `reject`.
    Reject,
    /// It calls `release`.
    Release,
    /// It calls `hand_back`.
    HandBack,
    /// It drops the delivery.
    Drop,
}

impl Action {
    /// Whether the record is not to be delivered again.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Accept | Self::Reject)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Accept => "accept",
            Self::Reject => "reject",
            Self::Release => "release",
            Self::HandBack => "hand_back",
            Self::Drop => "drop",
        }
    }
}

/// One step of a member of the share group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShareEvent {
    /// The share group of this run keeps to this plan.
    Planned(SharePlan),
    /// A record was handed to the application.
    Delivered {
        /// Where it says that it is from.
        place: Place,
        /// Its id, if its value is intact.
        id: Option<Id>,
        /// How often the group is said to have acquired it.
        delivery_count: u32,
        /// Whether this is said to be its last delivery.
        is_last: bool,
    },
    /// The application is about to settle a delivery that it has held for this long.
    Settling(Place, Action, Duration),
    /// `flush` or `close` has confirmed the accepts and rejects of these records.
    Confirmed(Vec<Place>),
}

/// What the brokers know of a record that the share group has come to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BrokerState {
    /// How far it has come.
    pub state: ShareRecordState,
    /// How many of its deliveries are used up.
    pub delivery_count: u32,
    /// When it was accepted or archived, as a time of the history.
    pub finished_at: Option<Duration>,
}
