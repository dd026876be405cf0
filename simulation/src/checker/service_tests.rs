//! A sound history of a service, and for each of its rules a change that breaks it.

use std::time::Duration;

use super::*;
use crate::history::Topic::{Dead, Plain, Retry1, Retry2};
use crate::history::{Answer, Event, Topic};
use crate::service::{Call, Fault, Handed, Offsets, ServiceEvent, ServicePlan};

const SECOND: Duration = Duration::from_secs(1);
const PLAN: ServicePlan = ServicePlan {
    count: 1,
    has_batches: true,
    attempts: Some(1),
    retry_delays: Some([SECOND; 2]),
    state: Some(Offsets::InKafka),
    outage_millis: 100,
    is_undisturbed: true,
};

fn at(topic: Topic, offset: i64) -> Place {
    ((topic, 0), offset)
}

/// A history in which each event takes a second.
#[derive(Default)]
struct Story {
    history: Vec<Entry>,
    aftermath: Aftermath,
}

impl Story {
    /// Record 1 is handled and flushed. Record 2 goes through both retry topics, and is given up.
    fn sound() -> Self {
        let mut story = Self::default();
        story.tell(Event::Started(String::new()));
        story.step(ServiceEvent::Planned(PLAN));
        for (id, offset) in [(1, 0), (2, 1)] {
            let (topic, transaction) = (Plain, None);
            story.tell(Event::Sending {
                id,
                topic,
                transaction,
            });
            story.tell(Event::Settled(id, Answer::Stored(0, Some(offset))));
            story.aftermath.add(at(Plain, offset), &payload::of(id));
        }
        story.step(ServiceEvent::Opened(9, (Plain, 0)));
        story.handle_the_first();
        story.step(ServiceEvent::Flushing(9, true));
        story.step(ServiceEvent::Flushed {
            state: 9,
            records: vec![at(Plain, 0)],
            next: Some(at(Plain, 1)),
            is_stored: false,
            is_exact: true,
            is_last: false,
        });
        let places = [at(Plain, 1), at(Retry1, 0), at(Retry2, 0), at(Dead, 0)];
        for (attempts, &[read, to]) in (1..).zip(places.array_windows()) {
            let (origin, id) = (at(Plain, 1), Some(2));
            story.call(
                Handed {
                    read,
                    origin,
                    id,
                    state: None,
                },
                attempts,
            );
            let due = Some(story.now() + SECOND);
            story.step(ServiceEvent::Failed(Fault::Passing, vec![origin]));
            let (sent_at, is_foreign, is_permanent) = (story.now(), false, false);
            let copy = Forwarded {
                origin,
                id,
                is_foreign,
                attempts,
                is_permanent,
                sent_at,
                due,
            };
            story.aftermath.forwarded.insert(to, Some(copy));
            let (group, partition, offset) = (Group::Services, read.0, read.1 + 1);
            (story.aftermath.commits).push(Commit {
                at: sent_at,
                group,
                partition,
                offset,
            });
        }
        story
    }

    fn now(&self) -> Duration {
        SECOND * self.history.len() as u32
    }

    fn tell(&mut self, event: Event) {
        let (at, role) = (self.now(), Role::Service);
        let actor = Actor {
            role,
            ..Actor::NEMESIS
        };
        self.history.push(Entry { at, actor, event });
    }

    fn step(&mut self, event: ServiceEvent) {
        self.tell(Event::Service(event));
    }

    fn call(&mut self, record: Handed, attempt: u32) {
        let (records, batch_max, is_in_order) = (vec![record], 1, true);
        self.step(ServiceEvent::Called(Call {
            records,
            attempt,
            batch_max,
            is_in_order,
        }));
    }

    fn handle_the_first(&mut self) {
        let (read, origin) = (at(Plain, 0), at(Plain, 0));
        let record = Handed {
            read,
            origin,
            id: Some(1),
            state: Some(9),
        };
        self.call(record, 1);
        self.step(ServiceEvent::Handled(vec![record]));
    }
}

/// The rules that are broken once `change` is made to the sound story.
fn broken(change: impl FnOnce(&mut Story)) -> Vec<Rule> {
    let mut story = Story::sound();
    change(&mut story);
    let violations = check(&story.history, &story.aftermath).violations;
    let rules = std::collections::BTreeSet::from_iter(violations.iter().map(|it| it.rule));
    rules.into_iter().collect()
}

fn broken_by_events(change: impl Fn(&mut ServiceEvent)) -> Vec<Rule> {
    broken(|story| {
        for entry in &mut story.history {
            if let Event::Service(event) = &mut entry.event {
                change(event);
            }
        }
    })
}

fn broken_by_copy(topic: Topic, change: impl FnOnce(&mut Forwarded)) -> Vec<Rule> {
    broken(|story| {
        let copy = story.aftermath.forwarded.get_mut(&at(topic, 0));
        change(copy.unwrap().as_mut().unwrap());
    })
}

#[test]
fn a_sound_history_passes() {
    assert_eq!(broken(|_| {}), []);
}

#[test]
fn a_record_that_is_neither_flushed_nor_forwarded_is_lost() {
    let unflushed = broken_by_events(|event| {
        if let ServiceEvent::Flushed { records, .. } = event {
            records.clear();
        }
    });
    assert_eq!(unflushed, [Rule::Commit, Rule::Progress]);
    let unsent = broken(|story| _ = story.aftermath.forwarded.pop_last());
    assert_eq!(unsent, [Rule::Commit, Rule::Progress]);
}

#[test]
fn a_batch_keeps_to_its_size() {
    let rules = broken_by_events(|event| {
        if let ServiceEvent::Called(call) = event {
            call.batch_max = 0;
        }
    });
    assert_eq!(rules, [Rule::Batch]);
}

#[test]
fn a_retry_is_the_groups_own_and_is_neither_early_nor_miscounted() {
    assert_eq!(
        broken_by_copy(Retry1, |it| it.due = Some(SECOND * 99)),
        [Rule::Retry]
    );
    assert_eq!(
        broken_by_copy(Retry1, |it| it.due = Some(SECOND)),
        [Rule::Retry]
    );
    assert_eq!(broken_by_copy(Retry2, |it| it.attempts = 1), [Rule::Retry]);
    assert!(broken_by_copy(Retry2, |it| it.is_foreign = true).contains(&Rule::Retry));
}

#[test]
fn neither_an_outage_nor_another_record_makes_a_dead_letter() {
    let rules = broken_by_events(|event| {
        if let ServiceEvent::Failed(fault, _) = event {
            *fault = Fault::Outage;
        }
    });
    assert_eq!(rules, [Rule::Blame]);
    assert_eq!(
        broken_by_copy(Dead, |it| it.is_permanent = true),
        [Rule::Blame]
    );
}

#[test]
fn a_state_is_not_flushed_once_it_is_lost_or_replaced() {
    assert_eq!(
        broken(|story| story.step(ServiceEvent::Flushing(9, false))),
        [Rule::State]
    );
    let rules = broken(|story| {
        story.step(ServiceEvent::Opened(10, (Plain, 0)));
        story.step(ServiceEvent::Flushing(9, true));
    });
    assert_eq!(rules, [Rule::State]);
}

#[test]
fn without_a_fault_no_record_is_handled_twice() {
    assert_eq!(
        broken(Story::handle_the_first),
        [Rule::State, Rule::Handover]
    );
}
