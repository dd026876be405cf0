//! Judges a history against what the cluster ended with. It knows nothing of the client's insides.
//!
//! An unclean election may lose stored records, and no producer can know. The checker excuses
//! exactly those that the history lists as [truncated](crate::history::Event::Truncated), and still
//! demands that the group handles whatever took their place.

mod causes;
mod facts;
mod progress;
mod reading;
mod replay;
mod service_facts;
mod services;
mod share;
mod transactions;
mod writing;

#[cfg(test)]
mod service_tests;
#[cfg(test)]
mod share_tests;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use self::facts::Facts;
use crate::history::{Actor, Entry, Group, Id, Partition, Place, Report, Role};
use crate::payload;
use crate::service::Forwarded;
use crate::share::BrokerState;

/// What the cluster holds, read without the client under test.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Aftermath {
    /// What a reader of committed records gets. A value that is not intact has no id.
    pub log: BTreeMap<Place, Option<Id>>,
    /// What the retry topics and the dead-letter topic hold. `None` lacks some of its headers.
    pub forwarded: BTreeMap<Place, Option<Forwarded>>,
    /// Every commit that is known to have taken effect, the last of each partition among them.
    pub commits: Vec<Commit>,
    /// The brokers' state of each record that the share group has come to.
    pub share_records: BTreeMap<Place, BrokerState>,
    /// The leader of each partition that has one. Only a problem that names a broker needs it.
    pub leaders: BTreeMap<Partition, i32>,
}

impl Aftermath {
    /// Adds a record that a reader of committed ones gets.
    pub fn add(&mut self, place: Place, value: &[u8]) {
        self.log.insert(place, payload::id(value));
    }
}

/// An offset that a group had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Commit {
    /// A time of the history by which it had taken effect. The earlier, the stricter the check.
    pub at: Duration,
    /// Whose it is.
    pub group: Group,
    /// Where it is.
    pub partition: Partition,
    /// The offset of the next record to handle.
    pub offset: i64,
}

/// A promise that can be broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// A record that is called stored is in the log, where it was said to be.
    Stored,
    /// With idempotence, no record is in the log twice.
    Once,
    /// A producer's records are in a partition in the order in which it took them.
    Order,
    /// A record that is called not stored is absent, and so is anything that was never sent.
    Absent,
    /// What is delivered is what the log holds there, committed and in its turn.
    Delivery,
    /// No commit passes a record that is not finished or not flushed, or is for another client's partition.
    Commit,
    /// A group never goes back behind what it has passed for good.
    Replay,
    /// A transaction takes effect whole or not at all, and as its answer says.
    Transaction,
    /// A pipe writes one output for each input, in order.
    Pipe,
    /// A batch is within its size, and ordered records come in their order.
    Batch,
    /// A retry is the group's own, is never early, and keeps count of its attempts.
    Retry,
    /// A record spends attempts only on failures of its own, and never in an outage.
    Blame,
    /// A state is used and flushed only while its partition is owned, and holds no record twice.
    State,
    /// A rebalance or a shutdown in good order repeats no record of a service.
    Handover,
    /// A share group finishes a record only as its application has, or at its delivery limit.
    Acknowledgement,
    /// An accept or a reject that is called confirmed is for a record that never comes again.
    Confirmation,
    /// Without a fault, a share group acquires a record again only if it was handed back.
    Redelivery,
    /// Nobody holds more than the budget allows.
    Memory,
    /// Once the faults stop, the work in each partition is finished, or a problem names what holds it up.
    Progress,
    /// What a problem or an error says about the cluster is true.
    Diagnosis,
    /// Nothing panics, reports a fault that did not occur, or sends what a broker cannot read.
    Sanity,
}

impl Rule {
    /// Every rule.
    pub const ALL: [Self; 21] = [
        Self::Stored,
        Self::Once,
        Self::Order,
        Self::Absent,
        Self::Delivery,
        Self::Commit,
        Self::Replay,
        Self::Transaction,
        Self::Pipe,
        Self::Batch,
        Self::Retry,
        Self::Blame,
        Self::State,
        Self::Handover,
        Self::Acknowledgement,
        Self::Confirmation,
        Self::Redelivery,
        Self::Memory,
        Self::Progress,
        Self::Diagnosis,
        Self::Sanity,
    ];
}

/// One breach of a rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    /// What happened.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.rule, self.detail)
    }
}

/// Something that a writer or a group has yet to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Work {
    role: Role,
    /// The writer's number. Any member of a group may do the group's work.
    index: Option<usize>,
    /// `None` for a writer that has not come as far as any one partition.
    partition: Option<Partition>,
    offset: Option<i64>,
    lacks: &'static str,
}

impl Work {
    fn is_owed_by(&self, actor: Actor) -> bool {
        actor.role == self.role && self.index.is_none_or(|index| index == actor.index)
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index {
            Some(index) => write!(f, "{:?}-{index} has not {}", self.role, self.lacks)?,
            None => write!(f, "no {:?} has {}", self.role, self.lacks)?,
        }
        (self.offset).map_or(Ok(()), |offset| write!(f, " offset {offset}"))?;
        (self.partition).map_or(Ok(()), |partition| write!(f, " in {partition:?}"))
    }
}

/// What the checker makes of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// The promises that were broken.
    pub violations: Vec<Violation>,
    /// Work that a lasting cause held up, with the problem that named the cause. That breaks no promise.
    pub excused: Vec<String>,
}

impl Verdict {
    pub(crate) fn breach(&mut self, rule: Rule, detail: String) {
        self.violations.push(Violation { rule, detail });
    }
}

/// Judges a run that has ended.
pub fn check(history: &[Entry], aftermath: &Aftermath) -> Verdict {
    let (facts, mut verdict) = (Facts::gather(history, aftermath), Verdict::default());
    writing::check(&facts, &mut verdict);
    transactions::check(&facts, &mut verdict);
    reading::check(&facts, &mut verdict);
    replay::check(&facts, &mut verdict);
    services::check(&facts, &mut verdict);
    share::check(&facts, &mut verdict);
    progress::check(&facts, &mut verdict);
    causes::check(&facts, &mut verdict);
    verdict
}

/// The work that remains and that none of these problems excuses. A run can end when there is none.
pub fn unexcused(
    history: &[Entry],
    aftermath: &Aftermath,
    problems: &[(Actor, Report)],
) -> Vec<Work> {
    let facts = Facts::gather(history, aftermath);
    let mut left = progress::unfinished(&facts);
    left.retain(|work| progress::excuse(&facts, problems, work).is_none());
    left
}
