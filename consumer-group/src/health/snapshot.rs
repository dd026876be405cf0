//! The public picture of a consumer's health.

use std::collections::BTreeMap;
use std::time::Duration;

use steady_kafka_client::internal::{Finding, ProblemBoard};
use steady_kafka_client::{Error, ErrorKind, LinkHealth, Problem, ProblemKind, TopicPartition};
use tokio::time::Instant;

use super::Report;
use crate::buffer::{AssignedPartition, FetchBuffer, Ownership, PartitionId, Phase};

/// How a consumer or reader is doing, at one moment.
///
/// An idle topic, a member with no partitions and a requested pause are all healthy.
///
/// ```no_run
/// # fn example(control: steady_kafka_consumer_group::Control) {
/// let health = control.health();
/// for problem in health.problems() {
///     eprintln!("{}: {problem}", problem.kind().as_str());
/// }
/// for it in health.partitions() {
///     println!("{}: {:?}, lag {:?}", it.partition(), it.state(), it.lag());
/// }
/// # }
/// ```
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

    /// What is wrong, the likeliest causes first. A fault that heals in seconds is not listed.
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
    /// It belongs to a runner's retry topic, and its next record is not yet due.
    Delayed,
    /// It is being revoked, to go to another member.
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
    pub(crate) fn all(buffer: &FetchBuffer, stuck: &StuckPartitions) -> Vec<Self> {
        let held = (buffer.partitions().all()).filter(|it| it.ownership() != Ownership::Lost);
        held.map(|it| Self::of(it, stuck.get(&it.id()).copied()))
            .collect()
    }

    pub(super) fn of(partition: &AssignedPartition, stuck: Option<ProblemKind>) -> Self {
        let acknowledged = partition.finished().map(|at| at.offset);
        let end = partition.position.end();
        let state = match (stuck, partition.position.phase(), end) {
            _ if partition.ownership() == Ownership::Revoking => PartitionState::Revoking,
            _ if partition.is_paused() => PartitionState::Paused,
            (Some(kind), ..) | (_, &Phase::Halted { kind, .. }, _) => PartitionState::Stuck(kind),
            _ if partition.is_held_back() => PartitionState::Delayed,
            (_, Phase::Unplaced | Phase::Locating(_), _) | (.., None) => PartitionState::Starting,
            (.., Some(end)) if acknowledged >= Some(end.visible) => PartitionState::CaughtUp,
            _ => PartitionState::Advancing,
        };
        Self {
            partition: partition.name().clone(),
            state,
            acknowledged,
            committed: partition.committed.offset(),
            end: end.map(|end| end.high_watermark),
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

type StuckPartitions = BTreeMap<PartitionId, ProblemKind>;

/// What the driver last found, for any thread to read.
#[derive(Debug)]
pub(crate) struct Published {
    board: ProblemBoard,
    stuck: StuckPartitions,
    /// When the driver last looked, until it ends.
    at: Option<Instant>,
}

impl Published {
    pub(crate) fn new(owner: String, now: Instant) -> Self {
        Self {
            board: ProblemBoard::new(owner),
            stuck: StuckPartitions::new(),
            at: Some(now),
        }
    }

    pub(crate) fn update(&mut self, report: Report<'_>) {
        (self.at, self.stuck) = (Some(report.now), report.stuck);
        self.board.update(report.findings, report.now);
    }

    /// The consumer has ended, and for this `cause` if nobody asked it to.
    pub(crate) fn finish(&mut self, cause: Option<Error>, now: Instant) {
        let (kind, since) = (ProblemKind::Stopped, now);
        self.at = None;
        (self.board).update(cause.map(|cause| Finding { kind, cause, since }), now);
    }

    pub(crate) fn stuck(&self) -> &StuckPartitions {
        &self.stuck
    }

    pub(crate) fn problems_started(&self) -> u64 {
        self.board.started()
    }

    /// A driver that has not run for `timeout` cannot say so itself, so that is judged here.
    pub(crate) fn problems(&self, timeout: Duration, now: Instant) -> Vec<Problem> {
        let mut problems = self.board.problems(now);
        if let Some(since) = self.at.filter(|&at| now >= at + timeout) {
            let message = "the consumer's background task is not being run. Unless the process \
                           was suspended, look for a handler that blocks the runtime's thread";
            let (kind, cause) = (
                ProblemKind::NotAdvancing,
                Error::new(ErrorKind::Stalled, message),
            );
            problems.insert(0, Finding { kind, cause, since }.problem(now));
        }
        problems
    }
}
