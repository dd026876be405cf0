//! What a seed's groups are up against besides faults: other clients, and the expiry of offsets.

use std::time::Duration;

use fastrand::Rng;
use steady_kafka_consumer_group::{GroupProtocol, Start};
use steady_kafka_testkit::Release;

use super::scenario::pick;
use crate::workload::Plan;

/// Long enough that a client which renews its offsets in time cannot lose them to the faults.
pub(super) const RETENTION_MINUTES: u32 = 2;
pub(super) const RETENTION: Duration = Duration::from_secs(60 * RETENTION_MINUTES as u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Situation {
    /// New groups read from the beginning.
    Ordinary,
    /// New groups start at the end, while records are being written.
    StartAtEnd,
    /// The groups idle for longer than offsets are kept. Then every process closes or crashes, more
    /// is written, and the workload runs a second time.
    Expiry { ends_in_a_crash: bool },
    /// The groups were another client's. It may have committed only the partitions that had a
    /// record, and leader epochs that are out of date, as sarama does.
    Takeover {
        skips_partitions: bool,
        has_stale_epochs: bool,
    },
    /// Another client leads the members' group. A member without a cooperative assignor may come
    /// and go, which makes the group fall back to an eager one.
    ForeignLeader { falls_back: bool },
    /// Such a member comes and goes at any moment, in a group that one of the workload leads.
    EagerVisitor,
}

impl Situation {
    /// Chooses one that the plan's readers can meet, and sets the plan up for it.
    pub(super) fn draw(rng: &mut Rng, plan: &mut Plan, oldest: Release) -> Self {
        let is_classic = plan.protocol == GroupProtocol::Classic;
        // From Kafka 2.1, a classic group keeps its offsets for as long as it has members.
        let expires_from_commit = !is_classic || oldest < Release::V2_3;
        let situation = match rng.u8(..10) {
            _ if plan.members + plan.pipes == 0 => Self::Ordinary,
            // Without timestamps, a start that a crash has left uncommitted is rightly an error.
            0 if oldest >= Release::V0_10_2 => Self::StartAtEnd,
            1 | 5 if expires_from_commit => Self::Expiry {
                ends_in_a_crash: rng.bool(),
            },
            2 => Self::Takeover {
                // Only timestamps can tell where such a partition begins.
                skips_partitions: oldest >= Release::V0_10_2 && rng.u8(..4) > 0,
                has_stale_epochs: rng.bool(),
            },
            3..5 if is_classic && plan.members > 0 => Self::ForeignLeader {
                falls_back: rng.u8(..4) > 0,
            },
            6 if is_classic && plan.members > 0 => Self::EagerVisitor,
            _ => Self::Ordinary,
        };
        match situation {
            Self::Ordinary => {}
            Self::StartAtEnd => {
                (plan.start, plan.mishap_every) = (Start::Latest, Some(plan.timeout * 3));
            }
            Self::Expiry { .. } | Self::Takeover { .. } => {
                plan.start = pick(rng, &[Start::Earliest, Start::Latest, Start::Latest]);
            }
            // The foreign members need partitions under either assignor, and handlers must still be
            // running when a rebalance ends.
            Self::ForeignLeader { .. } | Self::EagerVisitor => {
                (plan.offers_fallback, plan.handling) = (true, plan.timeout);
                (plan.partitions, plan.members) = (4, plan.members.min(2));
            }
        }
        situation
    }

    /// Only the leader epoch in a group's own commit can show a truncation, and a group that
    /// answers one reads from the beginning.
    pub(super) fn allows_truncation(self) -> bool {
        matches!(self, Self::Ordinary | Self::Expiry { .. })
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ordinary => "ordinary",
            Self::StartAtEnd => "start_at_end",
            Self::Expiry { .. } => "expiry",
            Self::Takeover { .. } => "takeover",
            Self::ForeignLeader { .. } => "foreign_leader",
            Self::EagerVisitor => "eager_visitor",
        }
    }
}
