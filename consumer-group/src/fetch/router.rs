//! Whom to ask about each partition, and what.
//!
//! A partition is in at most one broker's fetch session or offset look-up, backs off after an error,
//! or waits for metadata. The router looks at a partition only when the buffer, a reply, the
//! metadata or a deadline has changed something about it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{Broker, OngoingError, RetryState, SharedName, View};
use steady_kafka_client::{Error, TopicPartition};
use steady_kafka_protocol::{BrokerId, LeaderEpoch};
use tokio::time::Instant;

use super::gap::{self, Gap};
use super::lookup::{Lookup, Question};
use super::session::{FetchTicket, Wanted};
use crate::buffer::{AssignedPartition, FetchBuffer, FetchNeed, PartitionId};
use crate::position::OnGap;

/// How long to read from a follower before asking the leader again.
const FOLLOWER_LEASE: Duration = Duration::from_secs(300);

/// What the driver is to do after a look at the partitions that have changed.
#[derive(Default)]
pub(super) struct Routes {
    /// The partitions that leave a broker's session, and whether a full queue is why.
    pub(super) leaving: Vec<(BrokerId, TopicPartition, bool)>,
    /// The partitions that join a broker's session, or want something else of it.
    pub(super) fetches: BTreeMap<BrokerId, (Broker, Vec<(TopicPartition, Wanted)>)>,
    pub(super) lookups: BTreeMap<BrokerId, (Broker, Vec<Lookup>)>,
    pub(super) stale_topics: BTreeSet<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Request {
    Lookup { leader: BrokerId, since: Instant },
    Fetch(BrokerId),
}

/// What only the driver knows of a partition.
struct FetchState {
    name: TopicPartition,
    /// The generation of the position that the rest of this is about.
    generation: u32,
    request: Option<Request>,
    /// The latest request, whose answer may still be on its way.
    last_request: Option<Request>,
    retry: RetryState,
    /// A replica that the leader said to read from (KIP-392), and until when.
    follower: Option<(BrokerId, Instant)>,
    /// The leader epoch under which the log is known to still lead up to the position (KIP-320).
    validated_for: LeaderEpoch,
    /// The size of the next batch if a fragment showed it, or else of the last.
    batch_size: usize,
    /// When a fetch last brought records, by which partitions take turns.
    served_at: Option<Instant>,
}

pub(super) struct Router {
    states: BTreeMap<PartitionId, FetchState>,
    dirty: BTreeSet<PartitionId>,
    deadlines: BTreeSet<(Instant, PartitionId)>,
    /// The partitions that have an ongoing error.
    failing: BTreeSet<PartitionId>,
    view: Arc<View>,
    on_gap: OnGap,
    rng: fastrand::Rng,
}

impl Router {
    pub(super) fn new(view: Arc<View>, on_gap: OnGap, seed: u64) -> Self {
        Self {
            states: BTreeMap::new(),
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
        let on_gap = self.on_gap;
        buffer.update(id, |partition| {
            follow_topic(partition, &self.view, on_gap, now);
        });
        let Some(partition) = buffer.partitions().get(id) else {
            if let Some(state) = self.states.remove(&id)
                && let Some(Request::Fetch(broker)) = state.request
            {
                out.leaving.push((broker, state.name, false));
            }
            self.failing.remove(&id);
            return;
        };
        let state = (self.states.entry(id))
            .or_insert_with(|| FetchState::new(partition.name().clone(), self.rng.u64(..)));
        let need = partition.fetch_need();
        let earlier = state.follow_generation(partition.position.generation());
        let target = match need {
            FetchNeed::Nothing => None,
            _ => state.target(partition, &self.view, now).map_or_else(
                |error| {
                    out.stale_topics.insert(state.name.name().clone());
                    state.retry.note(error, now);
                    None
                },
                Some,
            ),
        };
        let is_waiting =
            |target: &Target<'_>| need == FetchNeed::RecordsLater && target.2.is_none();
        if need == FetchNeed::Nothing || target.as_ref().is_some_and(is_waiting) {
            state.retry.succeed();
        }
        match state.retry.ongoing() {
            Some(_) => self.failing.insert(id),
            None => self.failing.remove(&id),
        };
        let target = target.filter(|target| state.retry.is_due(now) && !is_waiting(target));

        state.request = target.map(|(broker, _, question)| match (question, earlier) {
            (None, _) => Request::Fetch(broker.id),
            (_, Some(same @ Request::Lookup { leader, .. })) if leader == broker.id => same,
            (Some(_), _) => Request::Lookup {
                leader: broker.id,
                since: now,
            },
        });
        if let Some(Request::Fetch(broker)) = earlier.filter(|_| state.request != earlier) {
            let is_full = need == FetchNeed::RecordsLater;
            out.leaving.push((broker, state.name.clone(), is_full));
        }
        // A full partition still takes the reply that is on its way. For any other change of the
        // request, the answer to the old one must not cross the answer to the new.
        if (state.request.is_some() || need != FetchNeed::RecordsLater)
            && std::mem::replace(&mut state.last_request, state.request)
                .is_some_and(|it| Some(it) != state.request)
        {
            buffer.update(id, |partition| partition.position.cancel_requests());
            state.generation = state.generation.wrapping_add(1);
        }
        let (Some((broker, leader_epoch, question)), Some(partition)) =
            (target, buffer.partitions().get(id))
        else {
            return;
        };
        let (position, name) = (&partition.position, state.name.clone());
        let ticket = FetchTicket {
            partition: id,
            generation: state.generation,
        };
        match (question, position.at()) {
            (Some(question), _) if state.request != earlier => {
                list_for(&mut out.lookups, broker).push(Lookup {
                    ticket,
                    partition: name,
                    leader_epoch,
                    question,
                });
            }
            (None, Some(at)) => {
                let wanted = Wanted {
                    ticket,
                    topic_id: position.topic.id,
                    offset: at.offset,
                    leader_epoch,
                    is_behind: !position.is_caught_up(),
                    needs_end: !position.is_end_current(),
                    batch_size: state.batch_size,
                    served_at: state.served_at,
                };
                list_for(&mut out.fetches, broker).push((name, wanted));
            }
            _ => {}
        }
    }

    /// The look-up for a partition has ended. If the leader has confirmed the position, that is
    /// its epoch.
    pub(super) fn handle_lookup(&mut self, id: PartitionId, validated_for: Option<LeaderEpoch>) {
        if let Some(state) = self.state(id) {
            state
                .request
                .take_if(|it| matches!(it, Request::Lookup { .. }));
            state.validated_for = validated_for.unwrap_or(state.validated_for);
        }
    }

    /// A reply has brought records of a partition, or shown the size of its next batch.
    pub(super) fn handle_records(&mut self, id: PartitionId, size: usize, at: Option<Instant>) {
        if let Some(state) = self.state(id) {
            (state.batch_size, state.served_at) = (size, at.or(state.served_at));
        }
    }

    /// The leader has said to read from `replica`.
    pub(super) fn handle_redirect(&mut self, id: PartitionId, replica: BrokerId, now: Instant) {
        self.deadlines.insert((now + FOLLOWER_LEASE, id));
        if let Some(state) = self.state(id) {
            state.follower = Some((replica, now + FOLLOWER_LEASE));
        }
    }

    pub(super) fn handle_success(&mut self, id: PartitionId) {
        if self.failing.remove(&id)
            && let Some(state) = self.state(id)
        {
            state.retry.succeed();
        }
    }

    /// `broker` has answered a fetch to the end. That is a success for each partition that it
    /// `served` without an error, also if the reply left the partition out for having no news.
    pub(super) fn handle_whole_reply(
        &mut self,
        broker: BrokerId,
        served: impl Fn(&TopicPartition, FetchTicket) -> bool,
    ) {
        let has_recovered = |&partition: &PartitionId| {
            self.states.get(&partition).is_some_and(|state| {
                let generation = state.generation;
                let ticket = FetchTicket {
                    partition,
                    generation,
                };
                state.request == Some(Request::Fetch(broker)) && served(&state.name, ticket)
            })
        };
        for id in self.failing().filter(has_recovered).collect::<Vec<_>>() {
            self.handle_success(id);
        }
    }

    /// A request for one partition has failed. It backs off, and then asks the leader again.
    pub(super) fn handle_failure(&mut self, id: PartitionId, error: Error, now: Instant) {
        self.note_error(id, error, now);
        if let Some(state) = self.state(id) {
            state.retry.back_off(now);
            let deadline = state.retry.retry_at().map(|at| (at, id));
            self.deadlines.extend(deadline);
        }
    }

    /// A partition's broker has been failing or silent since `since`. The broker backs off itself.
    pub(super) fn note_error(&mut self, id: PartitionId, error: Error, since: Instant) {
        if let Some(state) = self.state(id) {
            state.retry.note(error, since);
            state.follower = None;
            self.failing.insert(id);
        }
    }

    /// Has a partition looked at again.
    pub(super) fn reconsider(&mut self, id: PartitionId) {
        self.dirty.insert(id);
    }

    /// The state of a partition that is about to change.
    fn state(&mut self, id: PartitionId) -> Option<&mut FetchState> {
        self.dirty.insert(id);
        self.states.get_mut(&id)
    }

    pub(super) fn failing(&self) -> impl Iterator<Item = PartitionId> {
        self.failing.iter().copied()
    }

    pub(super) fn error(&self, id: PartitionId) -> Option<&OngoingError> {
        self.states.get(&id)?.retry.ongoing()
    }

    pub(super) fn reads_from_a_follower(&self, id: PartitionId) -> bool {
        (self.states.get(&id)).is_some_and(|state| state.follower.is_some())
    }

    /// The broker that is being asked about a partition, and since when if it is a look-up.
    pub(super) fn broker(&self, id: PartitionId) -> Option<(BrokerId, Option<Instant>)> {
        Some(match self.states.get(&id)?.request? {
            Request::Lookup { leader, since } => (leader, Some(since)),
            Request::Fetch(broker) => (broker, None),
        })
    }
}

/// Whom to ask, the leader epoch to name, and what must be looked up before a fetch.
type Target<'a> = (&'a Broker, LeaderEpoch, Option<Question>);

impl FetchState {
    fn new(name: TopicPartition, seed: u64) -> Self {
        Self {
            name,
            generation: 0,
            request: None,
            last_request: None,
            retry: RetryState::new(seed),
            follower: None,
            validated_for: LeaderEpoch::NONE,
            batch_size: 0,
            served_at: None,
        }
    }

    /// Forgets what was about an earlier position, and returns the request that still stands.
    fn follow_generation(&mut self, generation: u32) -> Option<Request> {
        if std::mem::replace(&mut self.generation, generation) != generation {
            (self.follower, self.validated_for) = (None, LeaderEpoch::NONE);
            self.request
                .take_if(|it| matches!(it, Request::Lookup { .. }));
        }
        self.request
    }

    fn target<'a>(
        &mut self,
        partition: &AssignedPartition,
        view: &'a View,
        now: Instant,
    ) -> Result<Target<'a>, Error> {
        let (leader, found) = view.leader(self.name.topic(), self.name.partition())?;
        let unconfirmed = Some(found.epoch).filter(|&epoch| epoch != self.validated_for);
        let question = Question::before_fetching(&partition.position, unconfirmed);
        self.follower.take_if(|(_, until)| *until <= now);
        let follower = self.follower.and_then(|(id, _)| view.brokers.get(&id));
        let broker = follower.filter(|_| question.is_none()).unwrap_or(leader);
        Ok((broker, found.epoch, question))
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

fn list_for<'a, T>(
    lists: &'a mut BTreeMap<BrokerId, (Broker, Vec<T>)>,
    broker: &Broker,
) -> &'a mut Vec<T> {
    let entry = lists.entry(broker.id);
    &mut entry.or_insert_with(|| (broker.clone(), Vec::new())).1
}
