//! A Java member and a sarama member in the group of this client's members.
//!
//! The history has their records like any member's, so the checker judges the group as a whole. They
//! handle each partition in order. So if one of them starts behind a record that nobody has finished,
//! the checker finds the premature commit even though the witness never saw it.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use fastrand::Rng;
use steady_kafka_consumer_group::GroupProtocol;
use steady_kafka_integration_tests::{Cluster, ReportedRecord, Reporter, ReportingPeer};
use steady_kafka_simulation::history::{Actor, Event, Group, History, Role, Topic};
use steady_kafka_simulation::payload;
use steady_kafka_simulation::workload::Plan;
use tokio::time::{sleep, timeout};

use crate::MEMBERS;

/// After this long, a member that was asked to leave is killed, and its session runs out.
const TIME_TO_LEAVE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Foreign {
    Java,
    Sarama,
}

impl Foreign {
    pub const ALL: [Self; 2] = [Self::Java, Self::Sarama];

    /// Their numbers follow those of this client's members.
    pub fn of(actor: Actor) -> Option<Self> {
        let index = actor.index.checked_sub(MEMBERS)?;
        (actor.role == Role::Member).then(|| Self::ALL[index])
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Java => "java",
            Self::Sarama => "sarama",
        }
    }

    /// Successive lives differ, so a classic group changes between cooperative and eager rebalancing,
    /// and a group of the consumer protocol has one or two classic members.
    fn reporter(self, life: u32, protocol: GroupProtocol) -> Reporter {
        match (self, life.is_multiple_of(2)) {
            (Self::Java, true) if protocol == GroupProtocol::Consumer => Reporter::Java("consumer"),
            (Self::Java, _) => Reporter::Java("classic"),
            (Self::Sarama, true) => Reporter::Sarama("cooperative-sticky"),
            (Self::Sarama, false) => Reporter::Sarama("range"),
        }
    }
}

pub struct ForeignMember<'a> {
    client: Foreign,
    kafka: &'a Cluster,
    history: &'a History,
    protocol: GroupProtocol,
    rng: Rng,
    peer: Option<ReportingPeer>,
}

impl<'a> ForeignMember<'a> {
    pub fn new(client: Foreign, kafka: &'a Cluster, history: &'a History, plan: &Plan) -> Self {
        Self {
            client,
            kafka,
            history,
            protocol: plan.protocol,
            rng: Rng::with_seed(plan.seed + 1 + client as u64),
            peer: None,
        }
    }

    /// Starts the member, and replaces it whenever it ends. With `restarts`, also ends it now and then.
    pub async fn keep_running(&mut self, restarts: bool) -> Infallible {
        for life in 0.. {
            let actor = Actor {
                role: Role::Member,
                index: MEMBERS + self.client as usize,
                life,
            };
            let lifetime = match restarts {
                true => Duration::from_secs(self.rng.u64(30..120)),
                false => Duration::MAX,
            };
            let peer = self.join(actor).await;
            let has_ended = timeout(lifetime, self.peer.insert(peer).ended()).await;
            let fault = |kind| {
                self.history
                    .record(actor, Event::Fault(kind, String::new()))
            };
            if has_ended.is_ok() {
                fault("foreign_member_failed");
            } else if self.rng.bool() {
                fault("kill_foreign_member");
            } else {
                fault("restart_foreign_member");
                self.leave().await;
            }
            self.peer = None;
            sleep(Duration::from_secs(self.rng.u64(1..6))).await;
        }
        pending().await
    }

    pub async fn leave(&mut self) {
        if let Some(peer) = self.peer.take() {
            peer.leave(TIME_TO_LEAVE).await;
        }
    }

    async fn join(&self, actor: Actor) -> ReportingPeer {
        let reporter = self.client.reporter(actor.life, self.protocol);
        let history = self.history.clone();
        history.record(actor, Event::Started(format!("{reporter:?}")));
        let report = move |record: ReportedRecord<'_>| {
            let partition = (Topic::named(record.topic).unwrap(), record.partition);
            let (place, in_turn) = ((partition, record.offset), true);
            let id = payload::id(record.value.as_bytes());
            history.record(actor, Event::Delivered { place, id, in_turn });
            history.record(actor, Event::Finished(place, id));
        };
        let topics = Vec::from_iter(Group::Members.topics().iter().map(|topic| topic.name()));
        let (group, client_id) = ((Group::Members.name(), &topics[..]), actor.to_string());
        ReportingPeer::join(reporter, self.kafka, group, &client_id, report).await
    }
}
