//! The public picture of a consumer's health.

use std::time::Duration;

use steady_kafka_client::internal::{Finding, ProblemBoard};
use steady_kafka_client::{Error, ErrorKind, LinkHealth, Problem, ProblemKind};
use tokio::time::Instant;

use crate::TopicPartition;
use crate::buffer::{Inbox, Slot, Tenure};
use crate::fetch::Phase;

/// How a consumer or reader is doing, at one moment.
///
/// An idle topic, a member with no partitions and a requested pause are all healthy.
#[derive(Clone, Debug)]
pub struct Health {
    pub(crate) problems: Vec<Problem>,
    pub(crate) partitions: Vec<PartitionHealth>,
    pub(crate) links: Vec<LinkHealth>,
}

impl Health {
    /// Whether there is no problem.
    pub fn is_healthy(&self) -> bool {
        self.problems.is_empty()
    }

    /// What is wrong, the likeliest causes first. Trouble that heals in seconds is not listed.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    /// The partitions that it holds, in order.
    pub fn partitions(&self) -> &[PartitionHealth] {
        &self.partitions
    }

    /// What has been measured of the links to brokers.
    pub fn links(&self) -> &[LinkHealth] {
        &self.links
    }
}

/// What a partition is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PartitionState {
    /// It has not been fetched from yet.
    Starting,
    /// It has records still to be acknowledged, and nothing is in their way.
    Advancing,
    /// Everything that can be read of it is acknowledged.
    CaughtUp,
    /// It was paused.
    Paused,
    /// It is being handed over to another member.
    Revoking,
    /// It cannot advance. [`Health::problems`] says more.
    Stuck(ProblemKind),
}

/// How one partition is doing.
#[derive(Clone, Debug)]
pub struct PartitionHealth {
    partition: TopicPartition,
    state: PartitionState,
    acknowledged: Option<i64>,
    committed: Option<i64>,
    end: Option<i64>,
}

impl PartitionHealth {
    pub(crate) fn all(inbox: &Inbox) -> Vec<Self> {
        inbox
            .slots
            .iter()
            .filter(|slot| slot.tenure != Tenure::Lost)
            .map(Self::of)
            .collect()
    }

    fn of(slot: &Slot) -> Self {
        let acknowledged = slot.finished().map(|mark| mark.offset);
        let state = match (slot.stuck, &slot.cursor.phase, slot.cursor.end) {
            _ if slot.tenure == Tenure::Revoking => PartitionState::Revoking,
            _ if slot.paused => PartitionState::Paused,
            (Some(kind), ..) | (_, &Phase::Halted { kind, .. }, _) => PartitionState::Stuck(kind),
            (_, Phase::Unplaced | Phase::Locating(_), _) | (.., None) => PartitionState::Starting,
            (.., Some(end)) if acknowledged >= Some(end.visible) => PartitionState::CaughtUp,
            _ => PartitionState::Advancing,
        };
        let end = slot.cursor.end.map(|end| end.high_watermark);
        Self {
            partition: slot.partition.clone(),
            state,
            acknowledged,
            committed: slot.stored.offset,
            end,
        }
    }

    /// Which partition it is.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// What it is doing.
    pub fn state(&self) -> PartitionState {
        self.state
    }

    /// The offset below which every record is acknowledged. A reader's are when it returns them.
    pub fn acknowledged(&self) -> Option<i64> {
        self.acknowledged
    }

    /// The group's committed offset.
    pub fn committed(&self) -> Option<i64> {
        self.committed
    }

    /// The end of the log, as it was at most about ten seconds ago if its leader can be reached.
    pub fn end(&self) -> Option<i64> {
        self.end
    }

    /// How many offsets lie between the acknowledged one and the end.
    pub fn lag(&self) -> Option<u64> {
        Some(
            self.end?
                .saturating_sub(self.acknowledged?)
                .try_into()
                .unwrap_or(0),
        )
    }
}

/// What the driver last found, for any thread to read.
#[derive(Debug)]
pub(crate) struct Published {
    pub(crate) board: ProblemBoard,
    pub(crate) at: Instant,
    pub(crate) has_ended: bool,
}

impl Published {
    /// A driver that does not run cannot say so, so that is judged here.
    pub(crate) fn problems(&self, patience: Duration, now: Instant) -> Vec<Problem> {
        let mut problems = self.board.problems(now);
        if !self.has_ended && now >= self.at + patience {
            let message = "the consumer's background task is not being run. Look for a handler that blocks the runtime's thread";
            let cause = Error::new(ErrorKind::Stalled, message);
            problems.insert(
                0,
                Finding {
                    kind: ProblemKind::NotAdvancing,
                    cause,
                    since: self.at,
                }
                .problem(now),
            );
        }
        problems
    }
}
