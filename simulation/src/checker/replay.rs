//! The rule that a group does not go back behind a place that it has [passed](Event::Passed).
//!
//! A process that was running by then may still deliver what it had fetched, but may not commit it.
//! After a truncation the workload reads a partition again from its beginning, so that is excused.

use std::collections::BTreeMap;
use std::time::Duration;

use super::facts::Facts;
use super::{Commit, Rule, Verdict};
use crate::history::{Entry, Event, Group, Partition};

/// When each group passed each offset, and when each partition was first truncated.
#[derive(Default)]
struct Milestones {
    passed: BTreeMap<(Group, Partition), Vec<(Duration, i64)>>,
    truncated: BTreeMap<Partition, Duration>,
}

impl Milestones {
    /// The highest offset that the group had passed before `before`, unless the partition had been
    /// truncated by `now`.
    fn floor(&self, group: Group, partition: Partition, before: Duration, now: Duration) -> i64 {
        if self.truncated.get(&partition).is_some_and(|&at| at <= now) {
            return 0;
        }
        let passed = self.passed.get(&(group, partition)).into_iter().flatten();
        // What was passed at the very start is older than any process.
        let earlier = passed.filter(|(at, _)| *at < before || at.is_zero());
        earlier.map(|&(_, offset)| offset).max().unwrap_or(0)
    }
}

pub(super) fn check(facts: &Facts<'_>, verdict: &mut Verdict) {
    let (mut milestones, mut births) = (Milestones::default(), BTreeMap::new());
    for &Entry {
        at,
        actor,
        ref event,
    } in facts.history
    {
        let born = *births.entry(actor).or_insert(at);
        match (event, actor.role.group()) {
            (&Event::Passed(group, (partition, offset)), _) => {
                let passed = milestones.passed.entry((group, partition)).or_default();
                passed.push((at, offset));
            }
            (Event::Truncated(lost), _) => {
                for &((partition, _), _) in lost {
                    milestones.truncated.entry(partition).or_insert(at);
                }
            }
            (&Event::Delivered { place, .. }, Some(group)) => {
                let floor = milestones.floor(group, place.0, born, at);
                if place.1 < floor {
                    let detail =
                        format!("{actor} got {place:?}, though it began after {floor} was passed");
                    verdict.breach(Rule::Replay, detail);
                }
            }
            _ => {}
        }
    }
    for &Commit {
        at,
        group,
        partition,
        offset,
    } in &facts.aftermath.commits
    {
        let floor = milestones.floor(group, partition, at, at);
        if offset < floor {
            let detail =
                format!("{group:?} went back from {floor} to {offset} in {partition:?} at {at:?}");
            verdict.breach(Rule::Replay, detail);
        }
    }
}
