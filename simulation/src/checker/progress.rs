//! The rules for how a run goes on and ends: in its budget, without false alarms, and with all done.
//!
//! Progress is judged for each partition by itself, so one that is rightly stuck hides no other.

use std::collections::{BTreeMap, BTreeSet};

use steady_kafka_client::ErrorKind;

use super::facts::Facts;
use super::{Rule, Verdict, Work, causes, share};
use crate::history::{Actor, Entry, Event, Group, Report, Role, Topic};

pub(super) fn check(facts: &Facts<'_>, verdict: &mut Verdict) {
    let (mut problems, mut vanished, mut was_truncated) = (Vec::new(), BTreeSet::new(), false);
    for Entry { actor, event, .. } in facts.history {
        match event {
            Event::Holding { bytes, allowed } if bytes > allowed => {
                let detail = format!("{actor} held {bytes} bytes, and may hold {allowed}");
                verdict.breach(Rule::Memory, detail);
            }
            Event::Truncated(_) => was_truncated = true,
            Event::Failed { kind, text, .. } if !has_cause(*kind, actor.role, was_truncated) => {
                verdict.breach(Rule::Sanity, format!("{actor} got {kind:?}: {text}"));
            }
            Event::Problem(report) => problems.push((*actor, report.clone())),
            Event::Vanished => drop(vanished.insert(*actor)),
            _ => {}
        }
    }
    // Closing answers every record, whatever is wrong.
    let unanswered = facts.records.iter().find(|(_, record)| {
        let is_settled = record.answer.is_some() || record.is_withdrawn;
        !is_settled && record.transaction.is_none() && !vanished.contains(&record.writer)
    });
    if let Some((id, _)) = unanswered {
        verdict.breach(Rule::Progress, format!("record {id} has no answer"));
    }
    for work in unfinished(facts) {
        if let Some(report) = excuse(facts, &problems, &work) {
            verdict.excused.push(format!("{work}, but: {report}"));
            continue;
        }
        let reports = problems.iter().filter(|(actor, _)| work.is_owed_by(*actor));
        let reports = Vec::from_iter(reports.map(|(_, report)| report.to_string()));
        let detail = format!("{work}, and none of these problems excuses that: {reports:?}");
        verdict.breach(Rule::Progress, detail);
    }
}

/// Whether faults of the network and the cluster can lead to such an error.
fn has_cause(kind: ErrorKind, role: Role, was_truncated: bool) -> bool {
    use ErrorKind::*;
    match kind {
        Config | Protocol | Corrupt | WrongCluster | NoOffset | Handler => false,
        // A gapless producer uses this kind for a partition that it has stopped.
        Gap => was_truncated || role == Role::Producer,
        _ => true,
    }
}

pub(super) fn excuse<'a>(
    facts: &Facts<'_>,
    problems: &'a [(Actor, Report)],
    work: &Work,
) -> Option<&'a Report> {
    let own = problems.iter().filter(|(actor, _)| work.is_owed_by(*actor));
    (own.map(|(_, report)| report)).find(|report| causes::excuses(facts, report, work))
}

pub(super) fn unfinished(facts: &Facts<'_>) -> Vec<Work> {
    let mut left = unwritten(facts);
    left.extend(unread(facts));
    left.extend(share::unfinished(facts));
    left
}

/// For each writer that has not recovered, the partitions that it is still trying to write to.
fn unwritten(facts: &Facts<'_>) -> Vec<Work> {
    let (mut writers, mut recovered) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeSet::new());
    for Entry { actor, event, .. } in facts.history {
        if !matches!(actor.role, Role::Producer | Role::Transactor) {
            continue;
        }
        let owed = writers.entry((actor.role, actor.index)).or_default();
        match event {
            Event::Probing(partition) => drop(owed.insert(*partition)),
            Event::Probed(partition) => drop(owed.remove(partition)),
            Event::Recovered => drop(recovered.insert((actor.role, actor.index))),
            _ => {}
        }
    }
    writers.retain(|writer, _| !recovered.contains(writer));
    let mut left = Vec::new();
    for ((role, index), owed) in writers {
        let everywhere = owed.is_empty().then_some(None);
        let places = owed.into_iter().map(Some).chain(everywhere);
        left.extend(places.map(|partition| Work {
            role,
            index: Some(index),
            partition,
            offset: None,
            lacks: "written since the faults stopped",
        }));
    }
    left
}

/// For each group and partition, the first record that is not both handled and committed.
fn unread(facts: &Facts<'_>) -> Vec<Work> {
    let handled = BTreeSet::from_iter(facts.history.iter().filter_map(|entry| match entry.event {
        Event::Finished(place, id) => Some((place, id)),
        _ => None,
    }));
    // A commit that is late may land after a higher one, which repeats work and loses none.
    let mut highest = BTreeMap::new();
    for commit in facts.commits() {
        let offset = highest.entry((commit.group, commit.partition)).or_insert(0);
        *offset = commit.offset.max(*offset);
    }
    let mut left = BTreeMap::new();
    let readers = [
        (Role::Member, Group::Members),
        (Role::Pipe, Group::Pipes),
        (Role::Service, Group::Services),
    ];
    for (role, group) in readers
        .into_iter()
        .filter(|(role, _)| facts.roles.contains(role))
    {
        let log = facts.aftermath.log.iter().map(|(&place, &id)| (place, id));
        let inputs = log.filter(|(place, _)| group.topics().contains(&place.0.0));
        let retries = (facts.aftermath.forwarded.keys())
            .filter(|place| group == Group::Services && Topic::RETRIES.contains(&place.0.0));
        for (place @ (partition, offset), id) in inputs.chain(retries.map(|&place| (place, None))) {
            if offset < facts.beginning(group, partition) {
                continue;
            }
            // By its id, since another record may have had this offset before a truncation.
            let is_handled = match group {
                Group::Members => handled.contains(&(place, id)),
                Group::Pipes | Group::Services => facts.finished.contains_key(&(group, place)),
            };
            if !is_handled || highest.get(&(group, partition)) <= Some(&offset) {
                left.entry((role, partition)).or_insert(Work {
                    role,
                    index: None,
                    partition: Some(partition),
                    offset: Some(offset),
                    lacks: if is_handled { "committed" } else { "handled" },
                });
            }
        }
    }
    left.into_values().collect()
}
