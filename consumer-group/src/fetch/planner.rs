//! Deciding what to ask of which broker.
//!
//! The partition that was served longest ago is asked for first, and one with enough queued is not
//! asked for, so under one budget none starves another.

use std::collections::BTreeMap;
use std::time::Duration;

use steady_kafka_client::internal::{Broker, SharedName, View};
use steady_kafka_client::{Isolation, Result};
use steady_kafka_protocol::messages::FetchRequest;
use steady_kafka_protocol::{BrokerId, LeaderEpoch, TopicId};
use tokio::time::Instant;

use super::cursor::{Asked, Route};
use super::gap::{self, Gap};
use super::ingest::WireName;
use super::lookup::{self, Lookup};
use super::session::{Session, Want};
use super::sizing::Conditions;
use super::{Phase, Policy};
use crate::buffer::{FetchTicket, Inbox, Slot, SlotId, Tenure};
use crate::settings::ConsumerSettings;
use crate::support::Alarm;

const FIRST_WITH_TOTAL: i16 = 3;
const FIRST_WITH_TOPIC_IDS: i16 = 13;
/// A fetch costs both sides something for each partition that it names. So one for the last of the
/// memory waits this long after the one before, for each hundred, unless the receiver has run dry.
const PAUSE_FOR_A_HUNDRED: Duration = Duration::from_millis(3);
/// While the receiver has enough to go on with, a broker is asked no more often than this. A fast
/// receiver then reads from a few cached buffers, and a slow one still has every partition served.
const PAUSE_WHILE_STOCKED: Duration = Duration::from_millis(50);
const SHORTEST_WAIT: Duration = Duration::from_millis(5);

/// What the partitions need next, by broker.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) lookups: BTreeMap<BrokerId, (Broker, Vec<Lookup>)>,
    pub(super) readers: BTreeMap<BrokerId, (Broker, Vec<SlotId>)>,
    pub(super) wants_metadata: bool,
}

/// One fetch, ready to send.
pub(super) struct Plan {
    pub(super) request: FetchRequest,
    pub(super) version: i16,
    pub(super) expected: BTreeMap<WireName, FetchTicket>,
    pub(super) size: usize,
}

/// What the planner must know of one broker.
pub(super) struct Target<'a> {
    pub(super) broker: BrokerId,
    pub(super) version: i16,
    pub(super) conditions: Conditions,
    /// The mean size of the batches in its last reply that had any.
    pub(super) batch_size: usize,
    /// Bytes that the other fetches under way may still bring.
    pub(super) reserved: usize,
    pub(super) session: &'a mut Session,
}

pub(super) struct Planner {
    pub(super) settings: ConsumerSettings,
    policy: Policy,
    rack: String,
    requests: u64,
    /// The number and the time of the last fetch from each broker.
    last_fetches: BTreeMap<BrokerId, (u64, Instant)>,
}

impl Planner {
    pub(super) fn new(settings: ConsumerSettings, policy: Policy, rack: String) -> Self {
        Self {
            settings,
            policy,
            rack,
            requests: 0,
            last_fetches: BTreeMap::new(),
        }
    }

    fn ask(
        &self,
        slot: &mut Slot,
        broker: BrokerId,
        is_lookup: bool,
        alarm: &Alarm,
    ) -> FetchTicket {
        let request = self.requests;
        slot.cursor.asked = Some(Asked {
            request,
            broker,
            at: alarm.now,
            epoch: (slot.cursor.route.as_ref()).map_or(LeaderEpoch::NONE, |route| route.epoch),
            is_lookup,
        });
        FetchTicket {
            slot: slot.id,
            request,
        }
    }

    /// Lowest for the broker that was asked longest ago, which has first claim on scarce memory.
    pub(super) fn turn(&self, broker: BrokerId) -> Option<u64> {
        self.last_fetches.get(&broker).map(|&(number, _)| number)
    }

    /// Finds each partition's leader. Look-ups that it returns count as asked.
    pub(super) fn survey(&mut self, inbox: &mut Inbox, view: &View, alarm: &mut Alarm) -> Survey {
        let (mut survey, mut recreated) = (Survey::default(), Vec::new());
        self.requests += 1;
        inbox.note_survey();
        for slot in inbox.slots.iter_mut().filter(|slot| is_wanted(slot)) {
            if !alarm.reached(slot.cursor.not_before) {
                continue;
            }
            let route = match route(slot, view) {
                Ok(Some(route)) => route,
                Ok(None) => {
                    recreated.push(slot.id);
                    continue;
                }
                Err(error) => {
                    survey.wants_metadata = true;
                    slot.cursor.fail(error, alarm.now);
                    alarm.reached(slot.cursor.not_before);
                    continue;
                }
            };
            slot.cursor
                .follower
                .take_if(|(_, until)| *until <= alarm.now);
            let question = lookup::question(&slot.cursor);
            let broker = slot
                .cursor
                .source()
                .filter(|_| question.is_none())
                .unwrap_or(&route.leader)
                .clone();
            // A request to a broker that is no longer the one to ask need not run to its timeout.
            slot.cursor.asked.take_if(|asked| asked.broker != broker.id);
            match question {
                Some(_) if slot.cursor.asked.is_some() => {}
                Some(question) => {
                    let ticket = self.ask(slot, broker.id, true, alarm);
                    let partition = slot.partition.clone();
                    let lookup = Lookup {
                        ticket,
                        partition,
                        leader_epoch: route.epoch,
                        question,
                    };
                    survey
                        .lookups
                        .entry(broker.id)
                        .or_insert((broker, Vec::new()))
                        .1
                        .push(lookup);
                }
                None => survey
                    .readers
                    .entry(broker.id)
                    .or_insert((broker, Vec::new()))
                    .1
                    .push(slot.id),
            }
        }
        for id in recreated {
            gap::handle(inbox, id, Gap::Recreated, self.policy.on_gap, alarm.now);
            inbox.wake_driver();
        }
        survey
    }

    /// The next fetch of `ids` from one broker, unless none of them has room for more.
    pub(super) fn plan(
        &mut self,
        inbox: &mut Inbox,
        ids: &[SlotId],
        mut target: Target<'_>,
        alarm: &mut Alarm,
    ) -> Option<Plan> {
        let is_behind = |&&id: &&SlotId| {
            inbox
                .slots
                .get(id)
                .is_some_and(|s| !s.cursor.is_caught_up())
        };
        target.conditions.behind = ids.iter().filter(is_behind).count();
        let (hungry, wait) = self.select(inbox, ids, target.conditions.low_water(), alarm);
        let pause = PAUSE_FOR_A_HUNDRED * (hungry.len() / 100) as u32;
        let last = self.last_fetches.get(&target.broker).map(|&(_, at)| at);
        let last = last.filter(|_| !inbox.is_receiver_waiting());
        let is_soon = last.is_some_and(|at| alarm.now < at + pause);
        if stock(inbox, ids) >= target.conditions.enough_stock()
            && !alarm.reached(last.map(|at| at + PAUSE_WHILE_STOCKED))
        {
            inbox.hungry_below = Some(usize::MAX);
            return None;
        }
        let wanted = target.conditions.total();
        let size = admit(inbox, &hungry, wanted, target.reserved, is_soon)?;
        self.last_fetches
            .insert(target.broker, (self.requests, alarm.now));
        let conditions = Conditions {
            limit: size,
            ..target.conditions
        };

        let lacks_id = |&id: &SlotId| {
            inbox
                .slots
                .get(id)
                .is_some_and(|s| s.cursor.topic_id == TopicId::NONE)
        };
        let version = match hungry.iter().any(lacks_id) {
            true => target.version.min(FIRST_WITH_TOPIC_IDS - 1),
            false => target.version,
        };
        self.requests += 1;
        let (mut wants, mut expected, mut promised) = (Vec::new(), BTreeMap::new(), 0);
        for id in hungry {
            let slot = inbox.slots.get(id)?;
            let (cursor, partition) = (&slot.cursor, slot.partition.clone());
            if cursor.needs_end {
                target.session.expect(&partition);
            }
            // A caught-up partition's size does not depend on how the others are doing.
            let sharers = if cursor.is_caught_up() {
                ids.len()
            } else {
                conditions.behind
            };
            let max_bytes = if version >= FIRST_WITH_TOTAL {
                conditions
                    .per_partition(sharers, cursor.batch_size)
                    .min(self.settings.partition_fetch_max_bytes)
            } else if promised < size || cursor.is_caught_up() {
                conditions.per_partition_without_total(sharers, cursor.batch_size)
            } else {
                continue;
            };
            promised += if cursor.is_caught_up() { 0 } else { max_bytes };
            let want = Want {
                topic_id: cursor.topic_id,
                offset: cursor.at()?.offset,
                leader_epoch: cursor
                    .route
                    .as_ref()
                    .map_or(LeaderEpoch::NONE, |route| route.epoch),
                max_bytes: int(max_bytes),
            };
            let name = match version {
                FIRST_WITH_TOPIC_IDS.. => {
                    (Default::default(), want.topic_id, partition.partition())
                }
                _ => (
                    partition.name().clone(),
                    TopicId::NONE,
                    partition.partition(),
                ),
            };
            expected.insert(name, self.ask(slot, target.broker, false, alarm));
            wants.push((partition, want));
        }

        let max_bytes = if conditions.prefers_one_batch(target.batch_size) {
            1
        } else {
            size
        };
        let mut request = FetchRequest {
            max_wait_ms: int(wait.as_millis() as usize),
            min_bytes: int(self.settings.fetch_min_bytes.min(max_bytes)),
            max_bytes: int(max_bytes),
            isolation_level: (self.settings.isolation == Isolation::ReadCommitted).into(),
            rack_id: self.rack.clone(),
            ..Default::default()
        };
        target.session.describe(&mut request, version, wants);
        Some(Plan {
            request,
            version,
            expected,
            size,
        })
    }

    /// The partitions that have room, in their turn, and how long the broker may wait for news.
    fn select(
        &self,
        inbox: &mut Inbox,
        ids: &[SlotId],
        low_water: usize,
        alarm: &Alarm,
    ) -> (Vec<SlotId>, Duration) {
        let (mut hungry, mut wait) = (Vec::new(), self.settings.fetch_max_wait);
        for &id in ids {
            let Some(slot) = inbox
                .slots
                .get(id)
                .filter(|slot| slot.cursor.asked.is_none())
            else {
                continue;
            };
            if slot.is_held_up(inbox.run_ahead) || slot.queued_bytes() >= low_water {
                // It may run dry during a long poll for the others, the sooner the later it filled.
                let since = *slot.cursor.full_since.get_or_insert(alarm.now);
                wait = wait.min((alarm.now - since).max(SHORTEST_WAIT));
                inbox.hungry_below = inbox.hungry_below.max(Some(low_water));
                continue;
            }
            if slot.cursor.needs_end {
                wait = Duration::ZERO;
            }
            slot.cursor.full_since = None;
            hungry.push((slot.cursor.served, slot.partition.clone(), id));
        }
        hungry.sort_unstable();
        (hungry.into_iter().map(|(.., id)| id).collect(), wait)
    }
}

/// How many bytes these partitions have queued that the receiver can take.
fn stock(inbox: &mut Inbox, ids: &[SlotId]) -> usize {
    let queued = |&id: &SlotId| {
        let slot = inbox.slots.get(id)?;
        (!slot.is_held_up(inbox.run_ahead)).then(|| slot.queued_bytes())
    };
    ids.iter().filter_map(queued).sum()
}

fn is_wanted(slot: &Slot) -> bool {
    match slot.cursor.phase {
        Phase::Unplaced | Phase::Halted { .. } => false,
        // Even while paused or leaving, so that "the end" is the end of now, and can be committed.
        Phase::Locating(_) => slot.tenure != Tenure::Lost,
        Phase::Reading | Phase::OutOfRange => {
            slot.tenure == Tenure::Owned && !slot.paused && !slot.cursor.has_stopped()
        }
    }
}

/// The partition's leader, or `None` if its topic is no longer the one that was being read.
fn route(slot: &mut Slot, view: &View) -> Result<Option<Route>> {
    let (cursor, partition) = (&mut slot.cursor, &slot.partition);
    if cursor.route.is_none() {
        let id = view.topic(partition.topic())?.id;
        if cursor.is_obsolete || cursor.is_replaced_by(id) {
            return Ok(None);
        }
        if id != TopicId::NONE {
            cursor.topic_id = id;
        }
        let (leader, found) = view.leader(partition.topic(), partition.partition())?;
        cursor.route = Some(Route {
            leader: leader.clone(),
            epoch: found.epoch,
        });
        cursor
            .follower
            .take_if(|(broker, _)| view.brokers.get(&broker.id) != Some(broker));
    }
    Ok(cursor.route.clone())
}

/// How much of `wanted` the budget allows. If a partition would go without, the prefetch of those
/// that cannot be delivered anyway makes room.
fn admit(
    inbox: &mut Inbox,
    hungry: &[SlotId],
    wanted: usize,
    reserved: usize,
    is_soon: bool,
) -> Option<usize> {
    let worthwhile = wanted.div_ceil(4);
    let is_dry = |slot: &mut Slot| !slot.has_records();
    let would_starve = hungry
        .iter()
        .any(|&id| inbox.slots.get(id).is_some_and(is_dry));
    if would_starve && inbox.budget.room(reserved) < worthwhile {
        inbox.evict_held_up();
    }
    let room = inbox.budget.room(reserved);
    if hungry.is_empty() {
        None
    } else if room >= worthwhile || (would_starve && room > 0 && !is_soon) {
        Some(wanted.min(room))
    } else {
        inbox.hungry_below = Some(usize::MAX);
        None
    }
}

fn int(size: usize) -> i32 {
    size.try_into().unwrap_or(i32::MAX)
}
