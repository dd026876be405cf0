//! The rules for the share group, which compare what its members did with the brokers' state.
//!
//! A lock can end without its member knowing, so two members may finish the same record, each in
//! its own way. The brokers' state must then be that of one of them.

use std::collections::BTreeMap;
use std::time::Duration;

use steady_kafka_testkit::ShareRecordState::{Accepted, Discarded, Rejected, Skipped};

use super::facts::Facts;
use super::{Rule, Verdict, Work, reading};
use crate::history::{Entry, Event, Place, Role};
use crate::share::{self, Action, BrokerState, ShareEvent, SharePlan};

/// Each time at which the application did something with a record.
type Actions = BTreeMap<(Place, Action), Vec<Duration>>;

pub(super) fn check(facts: &Facts<'_>, verdict: &mut Verdict) {
    let Some(plan) = facts.share_plan else {
        return;
    };
    let mut actions = Actions::new();
    for Entry { at, actor, event } in facts.history {
        match *event {
            Event::Share(ShareEvent::Delivered {
                place,
                id,
                delivery_count,
                is_last,
            }) => {
                reading::check_against_log(facts, *actor, place, id, verdict);
                if is_last != (delivery_count >= plan.delivery_limit) {
                    let detail = format!(
                        "{actor} got {place:?} as delivery {delivery_count} of {}, and is_last_delivery was {is_last}",
                        plan.delivery_limit
                    );
                    verdict.breach(Rule::Delivery, detail);
                }
            }
            Event::Share(ShareEvent::Settling(place, action, _)) => {
                actions.entry((place, action)).or_default().push(*at);
            }
            // A broker answers with success for a record that the group has already passed, so a
            // confirmation says only that the record never comes again.
            Event::Share(ShareEvent::Confirmed(ref places)) => {
                for place in places {
                    let known = facts.aftermath.share_records.get(place);
                    if (known.and_then(|it| it.finished_at)).is_none_or(|finished| finished > *at) {
                        let detail = format!(
                            "{actor} had {place:?} confirmed at {at:?}, and the brokers have {known:?}"
                        );
                        verdict.breach(Rule::Confirmation, detail);
                    }
                }
            }
            _ => {}
        }
    }
    for (&place, known) in &facts.aftermath.share_records {
        if facts.aftermath.log.contains_key(&place) {
            check_record(plan, &actions, place, known, verdict);
        }
    }
}

/// Judges the brokers' state of a committed record.
fn check_record(
    plan: SharePlan,
    actions: &Actions,
    place: Place,
    known: &BrokerState,
    verdict: &mut Verdict,
) {
    let times = |action| actions.get(&(place, action)).map_or(&[][..], Vec::as_slice);
    let came_first = |action| (times(action).iter()).any(|&at| Some(at) <= known.finished_at);
    let is_justified = match known.state {
        Accepted => came_first(Action::Accept),
        Rejected => came_first(Action::Reject),
        Discarded => known.delivery_count >= plan.delivery_limit,
        Skipped => false,
        _ => true,
    };
    if !is_justified {
        let detail = format!(
            "the brokers have {place:?} as {known:?}, but it was accepted at {:?} and rejected at {:?}",
            times(Action::Accept),
            times(Action::Reject)
        );
        verdict.breach(Rule::Acknowledgement, detail);
    }
    let handed_back = times(Action::HandBack).len();
    let finished = times(Action::Accept).len() + times(Action::Reject).len();
    if plan.is_undisturbed && (known.delivery_count as usize > handed_back + 1 || finished > 1) {
        let detail = format!(
            "without a fault, {place:?} was acquired {} times, handed back {handed_back} times and finished {finished} times",
            known.delivery_count
        );
        verdict.breach(Rule::Redelivery, detail);
    }
}

/// For each partition, the first record that the brokers have neither accepted nor archived.
pub(super) fn unfinished(facts: &Facts<'_>) -> Vec<Work> {
    let mut left = BTreeMap::new();
    let places = (facts.aftermath.log.keys()).filter(|_| facts.share_plan.is_some());
    for place @ &(partition, offset) in places.filter(|place| share::TOPICS.contains(&place.0.0)) {
        let known = facts.aftermath.share_records.get(place);
        if known.is_none_or(|it| it.finished_at.is_none()) {
            left.entry(partition).or_insert(Work {
                role: Role::ShareMember,
                index: None,
                partition: Some(partition),
                offset: Some(offset),
                lacks: "acknowledged",
            });
        }
    }
    left.into_values().collect()
}
