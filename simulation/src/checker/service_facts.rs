//! When the services were done with each record that they read, in an input or in a retry topic.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Aftermath, Commit};
use crate::history::{Actor, Entry, Event, Group, Place, Topic};
use crate::service::{Forwarded, ServiceEvent, ServicePlan};

#[derive(Default)]
pub(super) struct ServiceFacts<'a> {
    pub(super) plan: Option<ServicePlan>,
    pub(super) events: Vec<(Duration, Actor, &'a ServiceEvent)>,
    /// The services' own copies, by the place that their record first had.
    pub(super) copies: BTreeMap<Place, Vec<(Place, Forwarded)>>,
    /// When each record was first handled, or sent on to a later topic.
    pub(super) passed: BTreeMap<Place, Duration>,
    /// The same, but a record whose effect is in a state counts only once that is flushed.
    pub(super) finished: BTreeMap<Place, Duration>,
    /// The offsets that were stored outside Kafka.
    pub(super) commits: Vec<Commit>,
}

/// How many topics a record has been through before it is in this one.
pub(super) fn stage(((topic, _), _): Place) -> u32 {
    match topic {
        Topic::Plain | Topic::Mixed | Topic::Copies => 0,
        Topic::Retry1 => 1,
        Topic::Retry2 => 2,
        Topic::Dead => 3,
    }
}

impl<'a> ServiceFacts<'a> {
    pub(super) fn gather(history: &'a [Entry], aftermath: &Aftermath) -> Self {
        let mut facts = Self::default();
        for Entry { at, actor, event } in history {
            if let Event::Service(event) = event {
                facts.events.push((*at, *actor, event));
                facts.take_in(*at, event);
            }
        }
        for (&place, copy) in &aftermath.forwarded {
            match *copy {
                Some(copy) if copy.is_foreign => facts.note(place, Duration::ZERO, true),
                Some(copy) => facts
                    .copies
                    .entry(copy.origin)
                    .or_default()
                    .push((place, copy)),
                None => {}
            }
        }
        for (origin, copies) in facts.copies.clone() {
            for place in copies.iter().map(|&(place, _)| place).chain([origin]) {
                let later = copies.iter().filter(|(it, _)| stage(*it) > stage(place));
                if let Some(at) = later.map(|(_, copy)| copy.sent_at).min() {
                    facts.note(place, at, true);
                }
            }
        }
        facts
    }

    fn take_in(&mut self, at: Duration, event: &ServiceEvent) {
        match event {
            ServiceEvent::Planned(plan) => self.plan = Some(*plan),
            ServiceEvent::Handled(records) => {
                (records.iter()).for_each(|it| self.note(it.read, at, it.state.is_none()));
            }
            ServiceEvent::Flushed {
                records,
                next,
                is_stored,
                ..
            } => {
                records.iter().for_each(|&place| self.note(place, at, true));
                let (stored, group) = (next.filter(|_| *is_stored), Group::Services);
                self.commits
                    .extend(stored.map(|(partition, offset)| Commit {
                        at,
                        group,
                        partition,
                        offset,
                    }));
            }
            _ => {}
        }
    }

    fn note(&mut self, place: Place, at: Duration, is_durable: bool) {
        let lower = |times: &mut BTreeMap<Place, Duration>| {
            let first = times.entry(place).or_insert(at);
            *first = at.min(*first);
        };
        lower(&mut self.passed);
        if is_durable {
            lower(&mut self.finished);
        }
    }
}
