//! A history and its aftermath, indexed for the rules.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use super::service_facts::ServiceFacts;
use super::{Aftermath, Commit};
use crate::history::{
    Actor, Answer, Cause, Entry, Event, FOR_EVER, Group, Id, Partition, Place, Role, Topic,
};
use crate::share::{ShareEvent, SharePlan};

pub(super) struct Record {
    pub(super) writer: Actor,
    pub(super) sent_at: Duration,
    pub(super) topic: Topic,
    pub(super) transaction: Option<Id>,
    pub(super) answer: Option<Answer>,
    pub(super) is_withdrawn: bool,
    /// The input that it stands for.
    pub(super) source: Option<Place>,
    /// Where the log has it, in ascending order.
    pub(super) places: Vec<Place>,
    /// Where the log had it until an unclean election.
    pub(super) truncated: Vec<Place>,
}

pub(super) struct Facts<'a> {
    pub(super) history: &'a [Entry],
    pub(super) aftermath: &'a Aftermath,
    pub(super) records: BTreeMap<Id, Record>,
    pub(super) idempotent: BTreeSet<Actor>,
    pub(super) roles: BTreeSet<Role>,
    /// When each offset was first finished: acknowledged, or copied by a transaction that took effect.
    pub(super) finished: BTreeMap<(Group, Place), Duration>,
    pub(super) services: ServiceFacts<'a>,
    pub(super) share_plan: Option<SharePlan>,
    /// Where a group's work in a partition begins, unless that is at 0.
    beginnings: BTreeMap<(Group, Partition), Option<i64>>,
    causes: Vec<(Cause, Range<Duration>)>,
}

impl<'a> Facts<'a> {
    pub(super) fn gather(history: &'a [Entry], aftermath: &'a Aftermath) -> Self {
        let mut facts = Self {
            history,
            aftermath,
            records: BTreeMap::new(),
            idempotent: BTreeSet::new(),
            roles: BTreeSet::new(),
            finished: BTreeMap::new(),
            services: ServiceFacts::gather(history, aftermath),
            share_plan: None,
            beginnings: BTreeMap::new(),
            causes: Vec::new(),
        };
        history.iter().for_each(|entry| facts.take_in(entry));
        facts.find_open_beginnings();
        let of_services = facts.services.finished.iter();
        (facts.finished).extend(of_services.map(|(&place, &at)| ((Group::Services, place), at)));
        for (&place, id) in &aftermath.log {
            let Some(record) = id.and_then(|id| facts.records.get_mut(&id)) else {
                continue;
            };
            record.places.push(place);
            if let Some(source) = record.source {
                let finished = facts.finished.entry((Group::Pipes, source));
                finished.or_insert(record.sent_at);
            }
        }
        facts
    }

    fn take_in(
        &mut self,
        &Entry {
            at,
            actor,
            ref event,
        }: &Entry,
    ) {
        match *event {
            Event::Started(_) => drop(self.roles.insert(actor.role)),
            Event::Idempotent => drop(self.idempotent.insert(actor)),
            Event::Sending {
                id,
                topic,
                transaction,
            } => {
                let record = Record {
                    writer: actor,
                    sent_at: at,
                    topic,
                    transaction,
                    answer: None,
                    is_withdrawn: false,
                    source: None,
                    places: Vec::new(),
                    truncated: Vec::new(),
                };
                self.records.insert(id, record);
            }
            Event::Settled(id, answer) => self.edit(id, |r| r.answer = Some(answer)),
            Event::Withdrawn(id) => self.edit(id, |r| r.is_withdrawn = true),
            Event::Copying(id, source) => self.edit(id, |r| r.source = Some(source)),
            Event::Finished(place, _) => {
                self.finished.entry((Group::Members, place)).or_insert(at);
            }
            Event::Share(ShareEvent::Planned(plan)) => self.share_plan = Some(plan),
            Event::Begins(group, partition, offset) => {
                self.beginnings.insert((group, partition), offset);
            }
            Event::Cause(cause, ref during) => self.causes.push((cause, during.clone())),
            Event::Truncated(ref lost) => {
                for &(place, id) in lost {
                    self.edit(id, |record| record.truncated.push(place));
                }
            }
            _ => {}
        }
    }

    /// A group that may begin anywhere owes everything from the lowest offset that it was given
    /// or has committed.
    fn find_open_beginnings(&mut self) {
        let delivered = self.history.iter().filter_map(|entry| match entry.event {
            Event::Delivered { place, .. } => Some((entry.actor.role.group()?, place)),
            _ => None,
        });
        let commits = self.aftermath.commits.iter();
        let committed = commits.map(|commit| (commit.group, (commit.partition, commit.offset)));
        let reached = delivered.chain(committed);
        for (&(group, partition), beginning) in &mut self.beginnings {
            let own = reached
                .clone()
                .filter(|&(by, place)| (by, place.0) == (group, partition));
            *beginning = beginning.or_else(|| own.map(|(_, place)| place.1).min());
        }
    }

    /// Every commit, and every offset that was stored in place of one.
    pub(super) fn commits(&self) -> impl Iterator<Item = Commit> {
        self.aftermath
            .commits
            .iter()
            .chain(&self.services.commits)
            .copied()
    }

    /// The first offset of a partition that is a group's work.
    pub(super) fn beginning(&self, group: Group, partition: Partition) -> i64 {
        let known = self.beginnings.get(&(group, partition));
        known.copied().flatten().unwrap_or(0)
    }

    pub(super) fn causes_at(&self, at: Duration) -> impl Iterator<Item = Cause> {
        let current = self
            .causes
            .iter()
            .filter(move |(_, during)| during.contains(&at));
        current.map(|&(cause, _)| cause)
    }

    pub(super) fn lasting_causes(&self) -> impl Iterator<Item = Cause> {
        let lasting = self
            .causes
            .iter()
            .filter(|(_, during)| during.end == FOR_EVER);
        lasting.map(|&(cause, _)| cause)
    }

    fn edit(&mut self, id: Id, change: impl FnOnce(&mut Record)) {
        self.records.get_mut(&id).map(change);
    }

    /// The records of the log with their ids, in order. Those that nobody sent are left out.
    pub(super) fn log(&self) -> impl Iterator<Item = (Place, Id, &Record)> {
        let log = self.aftermath.log.iter();
        log.filter_map(|(&place, &id)| Some((place, id?, self.records.get(&id?)?)))
    }

    /// The offsets that hold a record in a part of a partition.
    pub(super) fn offsets(
        &self,
        partition: Partition,
        from: i64,
        below: i64,
    ) -> impl DoubleEndedIterator<Item = i64> {
        let range = (partition, from)..(partition, below.max(from));
        let forwarded = self.aftermath.forwarded.range(range.clone());
        let written = self.aftermath.log.range(range).map(|(place, _)| place.1);
        written.chain(forwarded.map(|(place, _)| place.1))
    }
}
