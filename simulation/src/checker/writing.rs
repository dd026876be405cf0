//! The rules for what producers say of their records.

use std::collections::BTreeMap;

use super::facts::{Facts, Record};
use super::{Rule, Verdict};
use crate::history::{Answer, Id, Place};

pub(super) fn check(facts: &Facts<'_>, verdict: &mut Verdict) {
    for (place, id) in &facts.aftermath.log {
        let record = id.and_then(|id| facts.records.get(&id));
        if record.is_none_or(|record| record.topic != place.0.0) {
            let detail = format!("{place:?} holds a record that nobody sent there ({id:?})");
            verdict.breach(Rule::Absent, detail);
        }
    }
    for (&id, record) in &facts.records {
        check_answer(id, record, verdict);
        let Record { writer, places, .. } = record;
        if places.len() > 1 && facts.idempotent.contains(writer) {
            verdict.breach(
                Rule::Once,
                format!("record {id} of {writer} is at {places:?}"),
            );
        }
    }
    check_order(facts, verdict);
}

fn check_answer(id: Id, record: &Record, verdict: &mut Verdict) {
    let Record { writer, places, .. } = record;
    let mut ever = places.iter().chain(&record.truncated);
    if let Some(Answer::Stored(index, offset)) = record.answer {
        let is_there = |&((_, i), at): &Place| i == index && offset.is_none_or(|o| o == at);
        // Whether a transaction's records may be absent is for its own rule to say.
        let is_hidden = record.transaction.is_some() && places.is_empty();
        if !is_hidden && !ever.any(is_there) {
            let detail = format!(
                "record {id} of {writer} was called stored in partition {index} at {offset:?}, and is at {places:?}"
            );
            verdict.breach(Rule::Stored, detail);
        }
    } else if (record.is_withdrawn || record.answer == Some(Answer::NotStored))
        && let Some(place) = ever.next()
    {
        let detail = format!("record {id} of {writer} was called not stored, and is at {place:?}");
        verdict.breach(Rule::Absent, detail);
    }
}

/// First copies keep their order. An attempt that its producer has stopped waiting for may land
/// late where nothing refuses it: without idempotence, or once an unclean election has taken what the
/// partition knew of that producer. That frees only records that were given up, or were lost,
/// and only from the first lost offset on.
fn check_order(facts: &Facts<'_>, verdict: &mut Verdict) {
    let lost = facts.records.values().flat_map(|record| &record.truncated);
    let mut first_lost = BTreeMap::new();
    for &(partition, offset) in lost {
        let first = first_lost.entry(partition).or_insert(offset);
        *first = offset.min(*first);
    }
    let mut last = BTreeMap::new();
    for (place, id, record) in facts.log() {
        let writer = record.writer;
        let is_stored = matches!(record.answer, Some(Answer::Stored(..)));
        let is_intact = first_lost.get(&place.0).is_none_or(|&lost| place.1 < lost);
        let is_guarded = facts.idempotent.contains(&writer) && is_intact;
        let is_bound = (is_stored && record.truncated.is_empty()) || is_guarded;
        if !is_bound || record.places.first() != Some(&place) {
            continue;
        }
        if let Some(before) = last.insert((writer, place.0), id).filter(|&last| last > id) {
            let detail = format!("record {id} of {writer} is at {place:?}, after its {before}");
            verdict.breach(Rule::Order, detail);
        }
    }
}
