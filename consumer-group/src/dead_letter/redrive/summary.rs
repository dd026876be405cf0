//! What a re-drive has done.

use std::collections::BTreeMap;

use super::router::{Fate, Letter};

/// What a [`Redrive`](crate::Redrive) has committed, or in a dry run would have.
#[derive(Clone, Debug)]
pub struct RedriveSummary {
    routes: BTreeMap<RedriveRoute, u64>,
    of_other_groups: u64,
    skipped: u64,
    is_resumed: bool,
}

/// Where some dead letters go, and who gave them up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RedriveRoute {
    pub(super) topic: String,
    pub(super) partition: Option<i32>,
    pub(super) group: Option<String>,
}

impl RedriveSummary {
    pub(super) fn new(is_resumed: bool) -> Self {
        Self {
            routes: BTreeMap::new(),
            of_other_groups: 0,
            skipped: 0,
            is_resumed,
        }
    }

    pub(super) fn count(&mut self, letter: &Letter) {
        match &letter.fate {
            Fate::Sent(route) => *self.routes.entry(route.clone()).or_default() += 1,
            Fate::OfAnotherGroup => self.of_other_groups += 1,
            Fate::Skipped(why) => {
                self.skipped += 1;
                tracing::warn!(
                    target: "steady_kafka::redrive",
                    event = "dead_letter_skipped",
                    topic = letter.message.topic(),
                    partition = letter.message.partition(),
                    offset = letter.message.offset(),
                    "{why}. Passing over it, as asked",
                );
            }
        }
    }

    /// How many dead letters were sent.
    pub fn sent(&self) -> u64 {
        self.routes.values().sum()
    }

    /// How many were sent on each route, in order of topic and partition.
    pub fn routes(&self) -> impl Iterator<Item = (&RedriveRoute, u64)> {
        self.routes.iter().map(|(route, &count)| (route, count))
    }

    /// How many were left out by [`only_group`](crate::RedriveBuilder::only_group).
    pub fn of_other_groups(&self) -> u64 {
        self.of_other_groups
    }

    /// How many records were left out by [`skip_invalid`](crate::RedriveBuilder::skip_invalid).
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// Whether the group had offsets. If it had none, the run begins with the oldest dead letter.
    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }
}

impl RedriveRoute {
    /// The topic that they go to.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition, or `None` if they are placed by key.
    pub fn partition(&self) -> Option<i32> {
        self.partition
    }

    /// The group that gave them up, unless a reader did.
    pub fn group(&self) -> Option<&str> {
        self.group.as_deref()
    }
}
