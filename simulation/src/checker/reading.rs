//! The rules for what is delivered, and for what is committed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::facts::Facts;
use super::{Commit, Rule, Verdict};
use crate::history::{Actor, Entry, Event, Group, Id, Partition, Place};

/// For each group and partition, an offset below which everything is known to be finished.
/// Asking in the order of time makes each record cost one look.
#[derive(Default)]
struct Frontier(BTreeMap<(Group, Partition), i64>);

impl Frontier {
    /// The first offset below a place that a group had not finished by `at`.
    fn unfinished(
        &mut self,
        facts: &Facts<'_>,
        group: Group,
        (partition, below): Place,
        at: Duration,
    ) -> Option<i64> {
        let frontier =
            (self.0.entry((group, partition))).or_insert_with(|| facts.beginning(group, partition));
        let is_open = |&offset: &i64| {
            let finished = facts.finished.get(&(group, (partition, offset)));
            finished.is_none_or(|&finished| finished > at)
        };
        let first = facts.offsets(partition, *frontier, below).find(is_open);
        *frontier = first.unwrap_or(below).max(*frontier);
        first
    }
}

pub(super) fn check(facts: &Facts<'_>, verdict: &mut Verdict) {
    let mut frontier = Frontier::default();
    for &Entry {
        at,
        actor,
        ref event,
    } in facts.history
    {
        if let Event::Overwritten(place) = event {
            let detail =
                format!("by {at:?}, {place:?} was committed while another client owned it");
            verdict.breach(Rule::Commit, detail);
        }
        let Event::Delivered { place, id, in_turn } = *event else {
            continue;
        };
        check_against_log(facts, actor, place, id, verdict);
        if in_turn && let Some(open) = frontier.unfinished(facts, Group::Members, place, at) {
            let detail = format!("{actor} got {place:?} at {at:?}, before {open} was finished");
            verdict.breach(Rule::Delivery, detail);
        }
    }
    check_commits(facts, verdict);
}

/// A delivered record must be the one that the log has, or had until a truncation, at its place.
pub(super) fn check_against_log(
    facts: &Facts<'_>,
    actor: Actor,
    place: Place,
    id: Option<Id>,
    verdict: &mut Verdict,
) {
    let record = id.and_then(|id| facts.records.get(&id));
    if !record.is_some_and(|r| r.places.contains(&place) || r.truncated.contains(&place)) {
        let held = facts.aftermath.log.get(&place);
        let detail = format!("{actor} got {id:?} from {place:?}, where the log has {held:?}");
        verdict.breach(Rule::Delivery, detail);
    }
}

fn check_commits(facts: &Facts<'_>, verdict: &mut Verdict) {
    let (mut commits, mut frontier) = (Vec::from_iter(facts.commits()), Frontier::default());
    commits.sort_by_key(|commit| commit.at);
    for Commit {
        at,
        group,
        partition,
        offset,
    } in commits
    {
        if let Some(open) = frontier.unfinished(facts, group, (partition, offset), at) {
            let detail = format!(
                "{group:?} committed {offset} for {partition:?} at {at:?}, before {open} was finished"
            );
            verdict.breach(Rule::Commit, detail);
        }
    }
}
