//! A member of a classic group that behaves as Apache's Java consumer does.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use steady_kafka_client::TopicPartition;
use steady_kafka_client::internal::{Partition, Topic, View, lock};
use steady_kafka_consumer_group::Assignor;
use steady_kafka_consumer_group::testing::assignor::{self, Members, Offer};
use steady_kafka_protocol::messages::consumer_protocol::Assignment;
use steady_kafka_protocol::messages::{
    JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse, join_group,
    sync_group,
};
use steady_kafka_protocol::{ErrorCode, LeaderEpoch};
use tokio::sync::oneshot::Receiver;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::task::JoinHandle;

use crate::Release;
use crate::model::Model;
use crate::model::group::{Classic, Committed, Identity, Member};
use crate::net::Shared;

const CLIENT_ID: &str = "foreign";
const PROTOCOL_TYPE: &str = "consumer";
/// The most that every release allows.
const SESSION_TIMEOUT_MS: i32 = 30_000;
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// How often it looks for the coordinator's answer during a rebalance.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A member of a classic group that stands for another client, made by
/// [`TestCluster::foreign_member`](crate::TestCluster::foreign_member). Dropping it leaves the group.
///
/// It follows the rules of Apache's Java consumer. It keeps its partitions through a rebalance only
/// if every assignor that it offers is cooperative. As the leader, it pays no heed to what members
/// still own unless the group's assignor is cooperative, and it adds no user data to assignments.
///
/// It reads no records, and commits only when told to. Its client id is `foreign`. It has no
/// connection, so no fault of a request or a link strikes it.
#[derive(Debug)]
#[must_use = "dropping it leaves the group"]
pub struct ForeignMember {
    shared: Arc<Shared>,
    state: Arc<Mutex<Membership>>,
    task: JoinHandle<()>,
}

impl ForeignMember {
    pub(crate) fn join(
        shared: Arc<Shared>,
        group: &str,
        topics: BTreeSet<Arc<str>>,
        assignors: Vec<Assignor>,
    ) -> Self {
        let mut membership = Membership {
            group: group.to_owned(),
            topics,
            assignors,
            id: String::new(),
            generation: -1,
            assigned: BTreeSet::new(),
            led: None,
            phase: Phase::Outside,
        };
        // Joining at once makes it the leader of a group that had no members.
        shared.change(|model| membership.step(model));
        let state = Arc::new(Mutex::new(membership));
        let task = tokio::spawn(run(shared.clone(), state.clone()));
        Self {
            shared,
            state,
            task,
        }
    }

    /// The partitions that it owns, sorted. An eager member owns none during a rebalance.
    pub fn partitions(&self) -> Vec<TopicPartition> {
        lock(&self.state).owned().into_iter().collect()
    }

    /// Whether it made the group's latest assignment.
    pub fn is_leader(&self) -> bool {
        lock(&self.state).led.is_some()
    }

    /// Commits an offset, with no leader epoch or metadata. Returns false, and commits nothing,
    /// if it does not own the partition or the coordinator refuses its generation.
    pub fn commit(&self, topic: &str, partition: i32, offset: i64) -> bool {
        let state = lock(&self.state);
        let is_owner = state
            .owned()
            .contains(&TopicPartition::new(topic, partition));
        let committed = Committed {
            offset,
            ..Committed::default()
        };
        is_owner
            && self.shared.change(|model| {
                let now = model.now;
                model.partition(topic, partition)?;
                state.classic(model)?.check_commit(now, state.identity())?;
                model.commit(&state.group, topic, partition, committed);
                Ok::<_, ErrorCode>(())
            }) == Ok(())
    }
}

impl Drop for ForeignMember {
    fn drop(&mut self) {
        self.task.abort();
        let mut state = lock(&self.state);
        state.phase = Phase::Left;
        self.shared.change(|model| {
            let group = model.groups.get_mut(&state.group);
            // It may have been expelled already.
            group.map(|group| group.classic.leave(model.now, &state.id, None))
        });
    }
}

async fn run(shared: Arc<Shared>, state: Arc<Mutex<Membership>>) {
    loop {
        let pause = match lock(&state).phase {
            Phase::Stable => HEARTBEAT_INTERVAL,
            _ => POLL_INTERVAL,
        };
        tokio::time::sleep(pause).await;
        let mut state = lock(&state);
        shared.change(|model| state.step(model));
    }
}

#[derive(Debug)]
enum Phase {
    Outside,
    Joining(Receiver<JoinGroupResponse>),
    Syncing(Receiver<SyncGroupResponse>),
    Stable,
    Left,
}

#[derive(Debug)]
struct Membership {
    group: String,
    topics: BTreeSet<Arc<str>>,
    assignors: Vec<Assignor>,
    /// Empty until it has joined, and again once the group has forgotten it.
    id: String,
    generation: i32,
    assigned: BTreeSet<TopicPartition>,
    /// As the leader: the members' topics, and the partitions that those had when it assigned them.
    led: Option<(BTreeSet<Arc<str>>, BTreeSet<TopicPartition>)>,
    phase: Phase,
}

impl Membership {
    fn is_cooperative(&self) -> bool {
        self.assignors.iter().copied().all(assignor::is_cooperative)
    }

    fn owned(&self) -> BTreeSet<TopicPartition> {
        match matches!(self.phase, Phase::Stable) || self.is_cooperative() {
            true => self.assigned.clone(),
            false => BTreeSet::new(),
        }
    }

    fn identity(&self) -> Identity<'_> {
        Identity {
            member_id: &self.id,
            instance_id: None,
            generation: self.generation,
        }
    }

    fn classic<'a>(&self, model: &'a mut Model) -> Result<&'a mut Classic, ErrorCode> {
        let coordinator = model.coordinator(&self.group);
        model.membership(
            coordinator.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?,
            &self.group,
        )
    }

    /// Sends the next request, if the last one has been answered.
    fn step(&mut self, model: &mut Model) {
        let stepped = match &mut self.phase {
            Phase::Outside => self.join(model),
            Phase::Joining(answer) => match poll(answer) {
                Some(joined) => joined.and_then(|joined| self.sync(model, &joined)),
                None => Ok(()),
            },
            Phase::Syncing(answer) => match poll(answer) {
                Some(synced) => synced.and_then(|synced| self.accept(&synced)),
                None => Ok(()),
            },
            Phase::Stable => self.heartbeat(model),
            Phase::Left => Ok(()),
        };
        let Err(code) = stepped else { return };
        self.phase = Phase::Outside;
        if code == ErrorCode::UNKNOWN_MEMBER_ID {
            self.id.clear();
        }
        if matches!(
            code,
            ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::ILLEGAL_GENERATION
        ) {
            (self.generation, self.assigned, self.led) = (-1, BTreeSet::new(), None);
        }
    }

    fn join(&mut self, model: &mut Model) -> Result<(), ErrorCode> {
        let offer = Offer {
            topics: &self.topics,
            owned: &self.owned(),
            previous: &self.assigned,
            generation: self.generation,
            rack: None,
        };
        let protocols = self.assignors.iter().filter_map(|&assignor| {
            Some(join_group::Protocol {
                name: assignor::name(assignor).to_owned(),
                metadata: assignor::subscription(assignor, &offer).ok()?,
            })
        });
        let request = JoinGroupRequest {
            session_timeout_ms: SESSION_TIMEOUT_MS,
            protocols: protocols.collect(),
            ..Default::default()
        };
        let (now, is_new) = (model.now, self.id.is_empty());
        let id = match is_new {
            true => format!("{CLIENT_ID}-{:08}", model.fresh_id()),
            false => self.id.clone(),
        };
        let member = Member::new(now, id.clone(), CLIENT_ID, request);
        let group = model.groups.entry(self.group.clone()).or_default();
        group.turn_classic()?;
        let classic = self.classic(model)?;
        classic.check_protocols(PROTOCOL_TYPE, &member)?;
        self.phase = Phase::Joining(classic.join(now, PROTOCOL_TYPE, member, is_new)?);
        self.id = id;
        Ok(())
    }

    fn sync(&mut self, model: &mut Model, joined: &JoinGroupResponse) -> Result<(), ErrorCode> {
        check(joined.error_code)?;
        (self.generation, self.led) = (joined.generation_id, None);
        let mut request = SyncGroupRequest {
            member_id: self.id.clone(),
            generation_id: self.generation,
            ..Default::default()
        };
        if joined.leader == self.id {
            request.assignments =
                (self.assign(model, joined)).ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;
        }
        let now = model.now;
        self.phase = Phase::Syncing(self.classic(model)?.sync(now, &request)?);
        Ok(())
    }

    fn assign(
        &mut self,
        model: &Model,
        joined: &JoinGroupResponse,
    ) -> Option<Vec<sync_group::MemberAssignment>> {
        let chosen = assignor::by_name(joined.protocol_name.as_deref()?)?;
        let members = Members::parse(chosen, &joined.members);
        let topics = members.topics();
        let view = view_of(model, &topics);
        let mut assignments = members.assign(&view).ok()?;
        for given in &mut assignments {
            let bare = Assignment {
                user_data: None,
                ..Assignment::from_bytes(&given.assignment).ok()?
            };
            given.assignment = bare.to_bytes(0).ok()?;
        }
        let partitions = view.partitions(&topics);
        self.led = Some((topics, partitions));
        Some(assignments)
    }

    fn accept(&mut self, synced: &SyncGroupResponse) -> Result<(), ErrorCode> {
        check(synced.error_code)?;
        let given = assignor::parse_assignment(&synced.assignment).unwrap_or_default();
        // What a cooperative member gives up has no owner until the next round (KIP-429).
        let has_given_up = !self.owned().is_subset(&given);
        self.assigned = given;
        self.phase = match has_given_up {
            true => Phase::Outside,
            false => Phase::Stable,
        };
        Ok(())
    }

    fn heartbeat(&mut self, model: &mut Model) -> Result<(), ErrorCode> {
        if model.coordinator(&self.group).is_none() {
            return Ok(());
        }
        let now = model.now;
        self.classic(model)?
            .heartbeat(now, self.identity(), Release::default())?;
        if let Some((topics, partitions)) = &self.led
            && view_of(model, topics).partitions(topics) != *partitions
        {
            self.phase = Phase::Outside;
        }
        Ok(())
    }
}

fn poll<T>(answer: &mut Receiver<T>) -> Option<Result<T, ErrorCode>> {
    match answer.try_recv() {
        Ok(response) => Some(Ok(response)),
        Err(TryRecvError::Closed) => Some(Err(ErrorCode::REBALANCE_IN_PROGRESS)),
        Err(TryRecvError::Empty) => None,
    }
}

fn check(code: ErrorCode) -> Result<(), ErrorCode> {
    match code {
        ErrorCode::NONE => Ok(()),
        code => Err(code),
    }
}

/// The metadata that an assignor needs of these topics.
fn view_of(model: &Model, names: &BTreeSet<Arc<str>>) -> View {
    let mut view = View::default();
    for name in names {
        let Some(topic) = model.topics.get(&**name) else {
            continue;
        };
        let partitions = topic.partitions.iter().map(|partition| Partition {
            leader: partition.leader,
            epoch: LeaderEpoch::NONE,
            replicas: partition.replicas.as_slice().into(),
            in_sync: [].into(),
        });
        let topic = Topic {
            name: name.clone(),
            id: topic.id,
            internal: false,
            error: ErrorCode::NONE,
            partitions: partitions.collect(),
        };
        view.topics.insert(name.clone(), Arc::new(topic));
    }
    view
}
