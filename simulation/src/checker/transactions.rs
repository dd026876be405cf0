//! The rules for transactions, and for the pipes that are made of them.

use std::collections::BTreeMap;

use super::facts::Facts;
use super::{Rule, Verdict};
use crate::history::{Event, Group, Id};

#[derive(Default)]
struct Transaction {
    was_committing: bool,
    answer: Option<bool>,
    present: Vec<Id>,
    absent: Vec<Id>,
}

pub(super) fn check(facts: &Facts<'_>, verdict: &mut Verdict) {
    let mut all = BTreeMap::<Id, Transaction>::new();
    for entry in facts.history {
        match entry.event {
            Event::Committing(id) => all.entry(id).or_default().was_committing = true,
            Event::Decided {
                transaction,
                committed,
            } => {
                all.entry(transaction).or_default().answer = Some(committed);
            }
            _ => {}
        }
    }
    for (&id, record) in facts.records.iter().filter(|(_, r)| !r.is_withdrawn) {
        let Some(transaction) = record.transaction.map(|id| all.entry(id).or_default()) else {
            continue;
        };
        match record.places.is_empty() {
            true => transaction.absent.push(id),
            false => transaction.present.push(id),
        }
    }
    for (
        id,
        Transaction {
            was_committing,
            answer,
            present,
            absent,
        },
    ) in all
    {
        let fault = match (present.is_empty(), absent.is_empty()) {
            (false, false) => "is torn",
            (false, _) if answer == Some(false) => "was called aborted",
            (false, _) if !was_committing => "was never committed",
            (_, false) if answer == Some(true) => "was called committed",
            _ => continue,
        };
        let detail =
            format!("transaction {id} {fault}: the log has {present:?} and lacks {absent:?}");
        verdict.breach(Rule::Transaction, detail);
    }
    check_pipes(facts, verdict);
}

/// Each partition of the output follows the same partition of the input, from the pipes' beginning.
fn check_pipes(facts: &Facts<'_>, verdict: &mut Verdict) {
    let mut positions = BTreeMap::new();
    for (place, id, record) in facts.log() {
        let Some((input, offset)) = record.source else {
            continue;
        };
        let position = (positions.insert(input, offset + 1))
            .unwrap_or_else(|| facts.beginning(Group::Pipes, input));
        let due = facts.offsets(input, position, i64::MAX).next();
        if due != Some(offset) {
            let detail = format!(
                "record {id} at {place:?} stands for offset {offset} of {input:?}, when {due:?} was due"
            );
            verdict.breach(Rule::Pipe, detail);
        }
    }
}
