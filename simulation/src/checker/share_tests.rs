//! Histories of one record in a share group, and the rules that each of them breaks.

use std::time::Duration;

use steady_kafka_testkit::ShareRecordState::{
    self, Accepted, Acquired, Discarded, Rejected, Skipped,
};

use super::*;
use crate::history::{Answer, Event, Topic};
use crate::share::Action::{self, Accept, HandBack, Reject, Release};
use crate::share::{ShareEvent, SharePlan};

const PLACE: Place = ((Topic::Plain, 0), 0);
const PLAN: SharePlan = SharePlan {
    count: 1,
    delivery_limit: 2,
    may_renew: true,
    is_undisturbed: false,
};

fn settling(action: Action) -> ShareEvent {
    ShareEvent::Settling(PLACE, action, Duration::ZERO)
}

/// The events happen in seconds 1, 2 and so on. The brokers end with a state, a delivery count and
/// the second in which they finished the record.
fn broken(
    plan: SharePlan,
    events: &[ShareEvent],
    (state, delivery_count, finished): (ShareRecordState, u32, Option<u64>),
) -> Vec<Rule> {
    let entry = |second, event| Entry {
        at: Duration::from_secs(second),
        actor: Actor::NEMESIS,
        event,
    };
    let sending = Event::Sending {
        id: 1,
        topic: Topic::Plain,
        transaction: None,
    };
    let mut history = vec![
        entry(0, Event::Share(ShareEvent::Planned(plan))),
        entry(0, sending),
        entry(0, Event::Settled(1, Answer::Stored(0, Some(0)))),
    ];
    history.extend(
        (1..)
            .zip(events)
            .map(|(at, it)| entry(at, Event::Share(it.clone()))),
    );
    let mut aftermath = Aftermath::default();
    aftermath.add(PLACE, &payload::of(1));
    let known = BrokerState {
        state,
        delivery_count,
        finished_at: finished.map(Duration::from_secs),
    };
    aftermath.share_records.insert(PLACE, known);
    let violations = check(&history, &aftermath).violations;
    violations.iter().map(|it| it.rule).collect()
}

#[test]
fn a_share_delivery_must_match_the_log_and_know_whether_it_is_the_last() {
    let delivered = |id, delivery_count, is_last| {
        let delivery = ShareEvent::Delivered {
            place: PLACE,
            id: Some(id),
            delivery_count,
            is_last,
        };
        broken(PLAN, &[delivery, settling(Accept)], (Accepted, 2, Some(2)))
    };
    assert_eq!(delivered(1, 1, false), []);
    assert_eq!(delivered(1, 2, true), []);
    assert_eq!(delivered(1, 2, false), [Rule::Delivery]);
    assert_eq!(delivered(7, 1, false), [Rule::Delivery]);
}

#[test]
fn the_brokers_finish_a_record_only_after_the_application_or_at_the_delivery_limit() {
    let events = [settling(Release), settling(Accept)];
    for end in [(Accepted, 1, Some(2)), (Discarded, 2, Some(1))] {
        assert_eq!(broken(PLAN, &events, end), []);
    }
    for end in [
        (Accepted, 1, Some(1)),
        (Rejected, 1, Some(2)),
        (Discarded, 1, Some(2)),
        (Skipped, 1, Some(2)),
    ] {
        assert_eq!(broken(PLAN, &events, end), [Rule::Acknowledgement]);
    }
    assert_eq!(broken(PLAN, &events, (Acquired, 1, None)), [Rule::Progress]);
}

#[test]
fn a_confirmed_record_must_be_finished_by_then() {
    let events = [settling(Reject), ShareEvent::Confirmed(vec![PLACE])];
    assert_eq!(broken(PLAN, &events, (Rejected, 1, Some(2))), []);
    assert_eq!(
        broken(PLAN, &events, (Rejected, 2, Some(3))),
        [Rule::Confirmation]
    );
}

#[test]
fn without_a_fault_only_a_record_that_was_handed_back_is_acquired_again() {
    let undisturbed = SharePlan {
        is_undisturbed: true,
        ..PLAN
    };
    let after = |plan, first, count| {
        broken(
            plan,
            &[settling(first), settling(Accept)],
            (Accepted, count, Some(2)),
        )
    };
    assert_eq!(after(undisturbed, HandBack, 2), []);
    assert_eq!(after(undisturbed, Release, 2), [Rule::Redelivery]);
    assert_eq!(after(undisturbed, Accept, 1), [Rule::Redelivery]);
    assert_eq!(after(PLAN, Release, 2), []);
}
