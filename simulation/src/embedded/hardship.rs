//! Trouble that outlasts the storm, so that the workload has to work with it or to name it.

use std::time::Duration;

use fastrand::Rng;
use steady_kafka_testkit::{Release, TestCluster};

use super::foreign::append;
use super::scenario::{Scenario, pick};
use crate::history::{Actor, Cause, Group, History, Partition, Place, Role, Topic};
use crate::workload::Plan;

/// The records that wait in a partition with much data. They are about 35 kB, or eight small budgets.
const BACKLOG: usize = 300;
/// Three of the longest values are still no larger than a batch of the workload's producers.
const RECORDS_PER_BATCH: usize = 3;
/// A [`BACKLOG`] in one batch is far more than a quota's window holds at this rate.
const SHUT_OUT_RATE: u64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hardship {
    /// The members fail on this record every time, and a backlog lies behind it.
    Poison(Place),
    /// Every process has these quotas, in bytes and requests a second, and there is a backlog.
    Quotas {
        produce: Option<u64>,
        fetch: Option<u64>,
        requests: Option<u64>,
    },
    /// This partition begins with a batch that never fits the members' quota.
    ShutOut(Partition),
    /// This broker acknowledges each Produce request late, but within the request timeout.
    SlowAcks(i32, Duration),
    /// This partition has no leader from the end of the storm.
    NoLeader(Partition),
    /// The members have no coordinator from when they have caught up.
    NoCoordinator,
    /// Processes are frozen, and nothing else happens to them or to the cluster.
    Freezes,
}

impl Hardship {
    /// Chooses one that the plan's processes can meet, or none.
    pub(super) fn draw(rng: &mut Rng, plan: &Plan, releases: &[Release]) -> Option<Self> {
        let mutes = releases.iter().all(|&release| release >= Release::V2_3);
        let has_members = plan.members > 0;
        // No transaction touches this topic, so trouble in it holds up no transactor and no pipe.
        let partition = (Topic::Plain, rng.i32(0..plan.partitions));
        Some(match rng.u8(..20) {
            0..3 if has_members => Self::Poison((partition, rng.i64(0..10))),
            3..6 => {
                let kinds = pick(rng, &[1, 2, 2, 3, 4, 7]);
                Self::Quotas {
                    produce: (kinds & 1 != 0).then(|| pick(rng, &[400, 1000])),
                    fetch: (kinds & 2 != 0).then(|| pick(rng, &[1000, 3000])),
                    requests: (kinds & 4 != 0).then_some(10),
                }
            }
            6 if has_members && mutes => Self::ShutOut(partition),
            7..9 => {
                let delay = Duration::from_millis(pick(rng, &[1000, 3500, 5000]));
                Self::SlowAcks(rng.i32(0..releases.len() as i32), delay)
            }
            9 => Self::NoLeader(partition),
            10 if has_members && plan.pipes == 0 => Self::NoCoordinator,
            11..13 => Self::Freezes,
            _ => return None,
        })
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Poison(_) => "poison",
            Self::Quotas { .. } => "quotas",
            Self::ShutOut(_) => "shut_out",
            Self::SlowAcks(..) => "slow_acks",
            Self::NoLeader(_) => "no_leader",
            Self::NoCoordinator => "no_coordinator",
            Self::Freezes => "freezes",
        }
    }

    /// Whether it needs timeouts of several seconds. A quota's window lasts ten seconds, and health
    /// lists only trouble that has lasted a few, whatever the client's settings.
    pub(super) fn needs_long_timeouts(self) -> bool {
        !matches!(self, Self::Poison(_) | Self::Freezes)
    }

    /// What it does before the workload starts.
    pub(super) fn prepare(self, cluster: &TestCluster, scenario: &Scenario, history: &History) {
        let backlog = |partition, per_batch| {
            append(
                cluster,
                history,
                partition,
                BACKLOG,
                per_batch,
                Duration::ZERO,
            );
        };
        let cause = match self {
            Self::Poison(place) => {
                backlog(place.0, RECORDS_PER_BATCH);
                Cause::Poison(place)
            }
            Self::Quotas { fetch, .. } => {
                if fetch.is_some() || scenario.plan.pipes > 0 {
                    backlog((Topic::Mixed, 0), RECORDS_PER_BATCH);
                }
                match scenario.releases.iter().any(|&age| age < Release::V2_3) {
                    true => Cause::QuotaOfOldBrokers,
                    false => Cause::Quota,
                }
            }
            Self::ShutOut(partition) => {
                backlog(partition, BACKLOG);
                Cause::ShutOut(partition)
            }
            Self::SlowAcks(broker, delay) => {
                cluster.broker(broker).set_ack_delay(delay);
                Cause::SlowAcks(broker)
            }
            Self::NoLeader(_) | Self::NoCoordinator | Self::Freezes => return,
        };
        history.begin_lasting(cause);
    }

    /// What it does to each process that starts.
    pub(super) fn set_quotas(self, cluster: &TestCluster, actor: Actor) {
        let client_id = actor.to_string();
        let quota = cluster.quota(&client_id);
        match self {
            Self::Quotas {
                produce,
                fetch,
                requests,
            } => {
                quota.set_producer_byte_rate(produce);
                quota.set_consumer_byte_rate(fetch);
                quota.set_request_rate(requests);
            }
            Self::ShutOut(_) if actor.role == Role::Member => {
                quota.set_consumer_byte_rate(Some(SHUT_OUT_RATE));
            }
            _ => {}
        }
    }

    /// What it does once the storm's damage is mended.
    pub(super) fn after_storm(self, cluster: &TestCluster, history: &History) {
        if let Self::NoLeader(partition @ (topic, index)) = self {
            cluster.partition(topic.name(), index).remove_leader();
            history.begin_lasting(Cause::NoLeader(partition));
        }
    }

    /// What it does once the work of the storm is finished.
    pub(super) fn after_catching_up(self, cluster: &TestCluster, history: &History) {
        if self == Self::NoCoordinator {
            let group = cluster.group(Group::Members.name());
            group.offsets_partition().remove_leader();
            history.begin_lasting(Cause::NoCoordinator(Group::Members));
        }
    }
}
