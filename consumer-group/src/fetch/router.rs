//! Whom to ask about each partition, and what.
//!
//! A partition is in at most one broker's fetch session or offset look-up, backs off after an error,
//! or waits for metadata. The router looks at a partition only when the buffer, a reply, the
//! metadata or a deadline has changed something about it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use steady_kafka_client::TopicPartition;
use steady_kafka_client::internal::{Broker, SharedName, View};
use steady_kafka_protocol::BrokerId;
use tokio::time::Instant;

use super::gap::{self, Gap};
use super::lookup::Lookup;
use super::session::{FetchTicket, Wanted};
use super::state::{FetchState, Step};
use crate::buffer::{AssignedPartition, FetchBuffer, FetchNeed, PartitionId};
use crate::position::OnGap;
use crate::support::PagedMap;

/// What the driver is to do after a look at the partitions that have changed.
#[derive(Default)]
pub(super) struct Routes {
    /// The partitions that leave a broker's session, and whether a full queue is why.
    pub(super) leaving: Vec<(BrokerId, TopicPartition, bool)>,
    /// The partitions that join a broker's session, or want something else of it.
    pub(super) fetches: BTreeMap<BrokerId, (Broker, PagedMap<TopicPartition, Wanted>)>,
    pub(super) lookups: BTreeMap<BrokerId, (Broker, Vec<Lookup>)>,
    pub(super) stale_topics: BTreeSet<Arc<str>>,
}

pub(super) struct FetchRouter {
    states: PagedMap<PartitionId, FetchState>,
    dirty: BTreeSet<PartitionId>,
    deadlines: BTreeSet<(Instant, PartitionId)>,
    /// The partitions that have an ongoing error.
    failing: BTreeSet<PartitionId>,
    view: Arc<View>,
    on_gap: OnGap,
    rng: fastrand::Rng,
}

impl FetchRouter {
    pub(super) fn new(view: Arc<View>, on_gap: OnGap, seed: u64) -> Self {
        Self {
            states: PagedMap::default(),
            dirty: BTreeSet::new(),
            deadlines: BTreeSet::new(),
            failing: BTreeSet::new(),
            view,
            on_gap,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub(super) fn view(&self) -> &Arc<View> {
        &self.view
    }

    pub(super) fn on_gap(&self) -> OnGap {
        self.on_gap
    }

    pub(super) fn handle_view(&mut self, view: Arc<View>, buffer: &FetchBuffer) {
        for topic in view.changed_since(&self.view) {
            (self.dirty).extend(buffer.partitions().of_topic(&topic).map(|it| it.id()));
        }
        // Those that still have no leader then ask for the next refresh.
        self.dirty.extend(&self.failing);
        self.view = view;
    }

    /// When a back-off or a follower's lease next ends.
    pub(super) fn next_timeout(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(at, _)| at)
    }

    /// Looks at every partition about which something has changed.
    pub(super) fn poll(&mut self, buffer: &mut FetchBuffer, now: Instant) -> Routes {
        while let Some(&(_, id)) = self.deadlines.first().filter(|(at, _)| *at <= now) {
            self.deadlines.pop_first();
            self.dirty.insert(id);
        }
        self.dirty.extend(buffer.take_changed());
        let mut routes = Routes::default();
        for id in std::mem::take(&mut self.dirty) {
            self.route(id, buffer, &mut routes, now);
        }
        routes
    }

    fn route(&mut self, id: PartitionId, buffer: &mut FetchBuffer, out: &mut Routes, now: Instant) {
        let routed = buffer.update(id, |partition| {
            follow_topic(partition, &self.view, self.on_gap, now);
            let fresh = || FetchState::new(partition, self.rng.u64(..));
            let state = self.states.get_or_insert_with(&id, fresh);
            let (earlier, step) = (
                state.fetches_from(),
                state.route(partition, &self.view, now),
            );
            let name = partition.name();
            if let Some(broker) = earlier.filter(|_| state.fetches_from() != earlier) {
                let is_full = partition.fetch_need() == FetchNeed::RecordsLater;
                out.leaving.push((broker, name.clone(), is_full));
            }
            match step {
                Some(Step::Fetch(broker, wanted)) => {
                    list_for(&mut out.fetches, broker).insert(name, wanted);
                }
                Some(Step::LookUp(broker, lookup)) => {
                    list_for(&mut out.lookups, broker).push(lookup)
                }
                Some(Step::RefreshMetadata) => drop(out.stale_topics.insert(name.name().clone())),
                None => {}
            }
            state.error().is_some()
        });
        if routed.is_none()
            && let Some(gone) = self.states.remove(&id)
            && let Some(broker) = gone.fetches_from()
        {
            out.leaving.push((broker, gone.name().clone(), false));
        }
        match routed {
            Some(true) => self.failing.insert(id),
            _ => self.failing.remove(&id),
        };
    }

    /// Tells a partition's state of something, and has the partition looked at again.
    pub(super) fn update(&mut self, id: PartitionId, change: impl FnOnce(&mut FetchState)) {
        if let Some(state) = self.states.get_mut(&id) {
            let before = state.next_timeout();
            change(state);
            let deadline = state.next_timeout().filter(|&at| Some(at) != before);
            self.deadlines.extend(deadline.map(|at| (at, id)));
            self.failing.extend(state.error().map(|_| id));
            self.dirty.insert(id);
        }
    }

    /// `broker` has answered a fetch to the end. That is a success for each partition that it
    /// `served` without an error, also if the reply left the partition out for having no news.
    pub(super) fn handle_whole_reply(
        &mut self,
        broker: BrokerId,
        served: impl Fn(&TopicPartition, FetchTicket) -> bool,
    ) {
        let has_recovered = |&id: &PartitionId| {
            let state = self
                .state(id)
                .filter(|it| it.fetches_from() == Some(broker));
            state.is_some_and(|it| served(it.name(), it.ticket()))
        };
        for id in self.failing().filter(has_recovered).collect::<Vec<_>>() {
            self.update(id, FetchState::handle_success);
        }
    }

    pub(super) fn failing(&self) -> impl Iterator<Item = PartitionId> {
        self.failing.iter().copied()
    }

    pub(super) fn state(&self, id: PartitionId) -> Option<&FetchState> {
        self.states.get(&id)
    }
}

/// Takes in what the metadata says of a partition's topic. One that was recreated is a gap.
fn follow_topic(partition: &mut AssignedPartition, view: &View, on_gap: OnGap, now: Instant) {
    let topic = view.topic(partition.name().topic()).ok().map(|it| it.id);
    partition.position.topic.is_missing = view.lacks(partition.name().topic());
    let Some(id) = topic else { return };
    partition.position.handle_topic_id(id);
    if partition.position.topic.is_obsolete && partition.fetch_need() != FetchNeed::Nothing {
        gap::handle(partition, Gap::Recreated, on_gap, now);
        partition.position.handle_topic_id(id);
    }
}

fn list_for<'a, T: Default>(
    lists: &'a mut BTreeMap<BrokerId, (Broker, T)>,
    broker: &Broker,
) -> &'a mut T {
    let entry = lists.entry(broker.id);
    &mut entry.or_insert_with(|| (broker.clone(), T::default())).1
}
