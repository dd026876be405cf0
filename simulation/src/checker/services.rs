//! The rules for batches, retries, dead letters and state. That services lose nothing, and commit
//! nothing that is not flushed, follows from the rules for commits and progress.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::facts::Facts;
use super::service_facts::stage;
use super::{Rule, Verdict};
use crate::history::{Actor, Cause, Id, Partition, Place, Topic};
use crate::service::{Call, Fault, Forwarded, ServiceEvent, ServicePlan};

pub(super) fn check(facts: &Facts<'_>, verdict: &mut Verdict) {
    let Some(plan) = facts.services.plan else {
        return;
    };
    let mut failures = BTreeMap::<Place, Vec<(Duration, Fault)>>::new();
    for &(at, actor, event) in &facts.services.events {
        match event {
            ServiceEvent::Called(call) => {
                let mut breach =
                    |rule, what| verdict.breach(rule, format!("at {at:?}, {actor} got {what}"));
                check_batch(facts, call, at, &mut breach);
                check_retries(facts, call, at, &mut breach);
            }
            ServiceEvent::Failed(fault, origins) => {
                (origins.iter()).for_each(|&it| failures.entry(it).or_default().push((at, *fault)));
            }
            _ => {}
        }
    }
    for (&place, copy) in &facts.aftermath.forwarded {
        let mut breach =
            |rule, what| verdict.breach(rule, format!("{place:?} holds {copy:?}, {what}"));
        match copy {
            None => breach(Rule::Retry, "whose headers are not whole"),
            Some(copy) if copy.is_foreign => {}
            Some(copy) => {
                let failures = failures.get(&copy.origin).map_or(&[][..], Vec::as_slice);
                check_copy(facts, plan, (place, copy), failures, breach);
            }
        }
    }
    check_states(facts, verdict);
    if plan.is_undisturbed {
        check_repeats(facts, verdict);
    }
}

fn check_batch(
    facts: &Facts<'_>,
    call: &Call,
    at: Duration,
    breach: &mut impl FnMut(Rule, String),
) {
    let (size, max) = (call.records.len(), call.batch_max);
    if !(1..=max).contains(&size) {
        breach(
            Rule::Batch,
            format!("{size} records, where a batch has 1 to {max}"),
        );
    }
    let mut earlier = BTreeSet::new();
    for record in &call.records {
        let (read @ (partition, offset), held) =
            (record.read, facts.aftermath.log.get(&record.origin));
        let copy = facts.aftermath.forwarded.get(&read).copied().flatten();
        let is_foreign = copy.is_some_and(|it| it.is_foreign);
        if !is_foreign
            && (held != Some(&record.id) || copy.map_or(read, |it| it.origin) != record.origin)
        {
            breach(
                Rule::Delivery,
                format!("{record:?}, where the log has {held:?}"),
            );
        }
        let before = facts.offsets(partition, 0, offset).next_back();
        if let Some(before) = before
            .map(|offset| (partition, offset))
            .filter(|_| call.is_in_order)
            && !earlier.contains(&before)
            && facts
                .services
                .passed
                .get(&before)
                .is_none_or(|&passed| passed > at)
        {
            breach(
                Rule::Batch,
                format!("{read:?} before {before:?} was finished"),
            );
        }
        if !earlier.insert(read) {
            breach(Rule::Batch, format!("{read:?} twice in one batch"));
        }
    }
}

fn check_retries(
    facts: &Facts<'_>,
    call: &Call,
    at: Duration,
    breach: &mut impl FnMut(Rule, String),
) {
    for read in call.records.iter().map(|record| record.read) {
        let Some(Some(copy)) = facts.aftermath.forwarded.get(&read) else {
            continue;
        };
        let what = match copy {
            _ if copy.is_foreign => "which is another group's".to_owned(),
            _ if copy.due > Some(at) => "before it was due".to_owned(),
            _ if call.attempt <= copy.attempts => format!("as attempt {}", call.attempt),
            _ => continue,
        };
        breach(Rule::Retry, format!("{read:?} {what}: {copy:?}"));
    }
}

/// `failures` are the calls that failed because of the copy's record, or in an outage.
fn check_copy(
    facts: &Facts<'_>,
    plan: ServicePlan,
    (place @ ((topic, _), _), copy): (Place, &Forwarded),
    failures: &[(Duration, Fault)],
    mut breach: impl FnMut(Rule, &'static str),
) {
    if facts.aftermath.log.get(&copy.origin) != Some(&copy.id) {
        breach(Rule::Retry, "which is not the record that it names");
    }
    let own =
        (failures.iter()).filter(|&&(at, fault)| at <= copy.sent_at && fault != Fault::Outage);
    if own.clone().count() < copy.attempts as usize {
        breach(
            Rule::Blame,
            "whose record has not failed that often outside an outage",
        );
    }
    if copy.is_permanent && !own.clone().any(|&(_, fault)| fault == Fault::Permanent) {
        breach(Rule::Blame, "whose record had no permanent error");
    }
    let topics = if plan.retry_delays.is_some() {
        stage(place)
    } else {
        1
    };
    if !copy.is_permanent && copy.attempts < topics * plan.attempts.unwrap_or(0) {
        breach(Rule::Retry, "which has had too few attempts to be there");
    }
    // The last failure in the topic before cannot have come sooner than this.
    let failed_at = own.clone().nth(copy.attempts.saturating_sub(1) as usize);
    let mut tiers = Topic::RETRIES
        .into_iter()
        .zip(plan.retry_delays.into_iter().flatten());
    if let Some(((_, delay), &(at, _))) = tiers.find(|&(tier, _)| tier == topic).zip(failed_at)
        && copy.due < Some(at + delay)
    {
        breach(
            Rule::Retry,
            "which is due before its topic's delay has passed",
        );
    }
}

/// A state is in use from its opening until its last flush, or until its process opens another for
/// the same partition.
fn check_states(facts: &Facts<'_>, verdict: &mut Verdict) {
    let mut open = BTreeMap::<(Actor, Partition), Id>::new();
    let mut held = BTreeSet::<(Id, Place)>::new();
    for &(at, actor, event) in &facts.services.events {
        let mut breach = |what| verdict.breach(Rule::State, format!("at {at:?}, {actor} {what}"));
        match event {
            ServiceEvent::Opened(state, partition) => {
                open.insert((actor, *partition), *state);
            }
            ServiceEvent::Called(call) => {
                let is_stale = |state, partition| open.get(&(actor, partition)) != Some(&state);
                let mut records = call.records.iter();
                if let Some(record) =
                    records.find(|it| it.state.is_some_and(|id| is_stale(id, it.read.0)))
                {
                    breach(format!(
                        "got {record:?}, with a state that is not open for it"
                    ));
                }
            }
            ServiceEvent::Handled(records) => {
                let mut entries = records.iter().filter_map(|it| Some((it.state?, it.read)));
                if let Some((state, place)) = entries.find(|&entry| !held.insert(entry)) {
                    breach(format!("added {place:?} to state {state} again"));
                }
            }
            ServiceEvent::Flushing(state, is_owned) => {
                if !is_owned || !open.values().any(|it| it == state) {
                    breach(format!(
                        "flushed state {state}, whose partition it had lost or released"
                    ));
                }
            }
            ServiceEvent::Flushed {
                state,
                records,
                next,
                is_exact,
                is_last,
                ..
            } => {
                if let Some(place) = records.iter().find(|&&it| *is_exact && Some(it) >= *next) {
                    breach(format!("flushed {place:?} with the next offset {next:?}"));
                }
                open.retain(|_, it| it != state || !is_last);
            }
            ServiceEvent::Planned(_) | ServiceEvent::Failed(..) => {}
        }
    }
}

fn check_repeats(facts: &Facts<'_>, verdict: &mut Verdict) {
    let is_calm = |at| !facts.causes_at(at).any(|cause| cause == Cause::Storm);
    let mut handled = BTreeSet::new();
    for &(at, actor, event) in &facts.services.events {
        if let ServiceEvent::Handled(records) = event
            && let Some(record) = records.iter().find(|it| !handled.insert(it.origin))
            && is_calm(at)
        {
            let detail =
                format!("at {at:?}, {actor} handled {record:?} again, with no fault to excuse it");
            verdict.breach(Rule::Handover, detail);
        }
    }
    for (origin, copies) in &facts.services.copies {
        let mut stages = BTreeSet::new();
        let is_extra = |(place, copy): &&(Place, Forwarded)| {
            let is_new = stages.insert(stage(*place));
            is_calm(copy.sent_at)
                && (!is_new || (place.0.0 == Topic::Dead && handled.contains(origin)))
        };
        if let Some((place, _)) = copies.iter().find(is_extra) {
            let detail = format!("{origin:?} was forwarded to {place:?} once too often");
            verdict.breach(Rule::Handover, detail);
        }
    }
}
