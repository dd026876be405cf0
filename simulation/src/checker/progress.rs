//! The rules for how a run goes on and ends: in its budget, without false alarms, and with all done.

use std::collections::{BTreeMap, BTreeSet};

use steady_kafka_client::ErrorKind;

use super::facts::Facts;
use super::{Rule, Verdict};
use crate::history::{Entry, Event, Group, Role};

pub(super) fn check(facts: &Facts<'_>, verdict: &mut Verdict) {
    let (mut problems, mut was_truncated) = (BTreeMap::new(), false);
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
            Event::Problem(text) => drop(problems.entry(actor.role).or_insert(text)),
            _ => {}
        }
    }
    for (role, work) in unfinished(facts) {
        match problems.get(&role) {
            Some(problem) => verdict.excused.push(format!("{work}, but: {problem}")),
            None => verdict.breach(
                Rule::Progress,
                format!("{work}, and no problem is reported"),
            ),
        }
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

pub(super) fn unfinished(facts: &Facts<'_>) -> Vec<(Role, String)> {
    let (mut writers, mut vanished, mut handled) =
        (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    for &Entry {
        actor, ref event, ..
    } in facts.history
    {
        let writer = (actor.role, actor.index);
        match *event {
            Event::Started(_) if matches!(actor.role, Role::Producer | Role::Transactor) => {
                writers.entry(writer).or_insert(false);
            }
            Event::Recovered => drop(writers.insert(writer, true)),
            Event::Vanished => drop(vanished.insert(actor)),
            Event::Finished(place, id) => drop(handled.insert((place, id))),
            _ => {}
        }
    }
    let mut left = Vec::new();
    for ((role, index), _) in writers.into_iter().filter(|(_, recovered)| !recovered) {
        left.push((
            role,
            format!("{role:?}-{index} has not written since the faults stopped"),
        ));
    }
    let unanswered = facts.records.iter().find(|(_, record)| {
        let is_settled = record.answer.is_some() || record.is_withdrawn;
        !is_settled && record.transaction.is_none() && !vanished.contains(&record.writer)
    });
    left.extend(unanswered.map(|(id, r)| (r.writer.role, format!("record {id} has no answer"))));

    // A commit that is late may land after a higher one, which repeats work and loses none.
    let mut highest = BTreeMap::new();
    for commit in &facts.aftermath.commits {
        let offset = highest.entry((commit.group, commit.partition)).or_insert(0);
        *offset = commit.offset.max(*offset);
    }
    for (role, group) in [(Role::Member, Group::Members), (Role::Pipe, Group::Pipes)] {
        let log = facts.aftermath.log.iter();
        let mut wanted = log.filter(|&(&(partition, offset), _)| {
            group.topics().contains(&partition.0) && offset >= facts.beginning(group, partition)
        });
        let first = wanted.find_map(|(&place, &id)| {
            // By its id, since another record may have had this offset before a truncation.
            let is_handled = match group {
                Group::Members => handled.contains(&(place, id)),
                Group::Pipes => facts.finished.contains_key(&(group, place)),
            };
            let is_committed = highest.get(&(group, place.0)) > Some(&place.1);
            let lacks = if is_handled { "committed" } else { "handled" };
            (!is_handled || !is_committed).then(|| format!("{group:?} have not {lacks} {place:?}"))
        });
        left.extend(
            first
                .filter(|_| facts.roles.contains(&role))
                .map(|work| (role, work)),
        );
    }
    left
}
