//! A named reason why work is not moving.

use std::fmt;
use std::time::Duration;

use steady_kafka_protocol::{ErrorCode, RetryClass};

use crate::error::{Error, ErrorKind};

/// Something that keeps records from moving, for as long as it does.
///
/// ```no_run
/// # use steady_kafka_client::{Problem, Producer};
/// // A liveness probe fails only if restarting this process could help.
/// fn is_alive(producer: &Producer) -> bool {
///     !producer.health().problems().iter().any(Problem::restart_may_help)
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Problem {
    pub(super) kind: ProblemKind,
    pub(super) cause: Error,
    pub(super) age: Duration,
}

/// The class of a [`Problem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ProblemKind {
    /// The handle has stopped for good.
    Stopped,
    /// The group's coordinator cannot be found or reached.
    NoCoordinator,
    /// The login is refused, or the principal lacks the right to a topic or a group.
    Denied,
    /// A topic does not exist.
    TopicMissing,
    /// A partition has no leader.
    NoLeader,
    /// A broker cannot be reached, or its link is dead.
    BrokerUnreachable,
    /// A broker slows this client down, because the client is over a quota.
    Throttled,
    /// A broker is alive, and its acknowledgements are late. The message says whether the broker is
    /// known to be the cause.
    SlowAcknowledgements,
    /// A broker keeps refusing requests for a partition.
    PartitionFailing,
    /// The member cannot join its group, or a rebalance does not end.
    RebalanceStuck,
    /// Acknowledged records are not getting committed.
    CommitFailing,
    /// The records that were to be read next no longer exist.
    Gap,
    /// The next batch is corrupt, too large, or in a codec that this build lacks.
    UnreadableBatch,
    /// It is not known where to start reading a partition.
    NoPosition,
    /// A transaction that is still open hides the records behind it.
    OpenTransaction,
    /// A runner's handler says that something it depends on is down, so the runner pauses and probes.
    DependencyUnavailable,
    /// A runner cannot open or flush the state of a partition.
    StateFailing,
    /// A delivered record has been neither acknowledged nor given back.
    HandlerStuck,
    /// A record keeps being given back.
    RepeatedRetries,
    /// A share group's record has used its last delivery without being accepted or rejected.
    RecordDiscarded,
    /// Unacknowledged records fill the memory budget or the run-ahead bound.
    HeldRecords,
    /// Records are ready and the application is not asking for them.
    NotReceiving,
    /// A partition is behind, wanted and not moving, for no known reason.
    NotAdvancing,
    /// A schema registry cannot be reached, or its URL leads to something else.
    RegistryUnavailable,
    /// A table has not been known to be complete for longer than it allows, and does not answer.
    Stale,
}

impl ProblemKind {
    /// The kind of problem that `error` is, when it keeps a partition or a broker from working.
    #[doc(hidden)]
    pub fn of(error: &Error) -> Self {
        use ErrorKind::*;
        let code = error.code().map_or(ErrorCode::NONE, ErrorCode);
        let kind = match error.kind() {
            // Metadata names no broker. One broker that lacks a listed topic is only behind.
            UnknownTopic | UnknownPartition if error.broker().is_none() => Self::TopicMissing,
            Network | Timeout | WrongCluster | Tls | Credentials => Self::BrokerUnreachable,
            Protocol | Config if error.partition().is_none() => Self::BrokerUnreachable,
            _ if code == ErrorCode::LEADER_NOT_AVAILABLE => Self::NoLeader,
            _ if code.retry_class() == RetryClass::FindCoordinator => Self::NoCoordinator,
            _ => Self::PartitionFailing,
        };
        Self::of_or(error, kind)
    }

    /// The same for a caller that knows what failed, such as a commit. A denial, a refused login
    /// and a quota have their own kinds wherever they occur. Any other error is `otherwise`.
    #[doc(hidden)]
    pub fn of_or(error: &Error, otherwise: Self) -> Self {
        match error.kind() {
            ErrorKind::Denied | ErrorKind::Authentication => Self::Denied,
            _ if error.code() == Some(ErrorCode::THROTTLING_QUOTA_EXCEEDED.0) => Self::Throttled,
            _ => otherwise,
        }
    }

    /// A stable name in snake case, as it appears in logs.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stopped => "stopped",
            Self::NoCoordinator => "no_coordinator",
            Self::Denied => "denied",
            Self::TopicMissing => "topic_missing",
            Self::NoLeader => "no_leader",
            Self::BrokerUnreachable => "broker_unreachable",
            Self::Throttled => "throttled",
            Self::SlowAcknowledgements => "slow_acknowledgements",
            Self::PartitionFailing => "partition_failing",
            Self::RebalanceStuck => "rebalance_stuck",
            Self::CommitFailing => "commit_failing",
            Self::Gap => "gap",
            Self::UnreadableBatch => "unreadable_batch",
            Self::NoPosition => "no_position",
            Self::OpenTransaction => "open_transaction",
            Self::DependencyUnavailable => "dependency_unavailable",
            Self::StateFailing => "state_failing",
            Self::HandlerStuck => "handler_stuck",
            Self::RepeatedRetries => "repeated_retries",
            Self::RecordDiscarded => "record_discarded",
            Self::HeldRecords => "held_records",
            Self::NotReceiving => "not_receiving",
            Self::NotAdvancing => "not_advancing",
            Self::RegistryUnavailable => "registry_unavailable",
            Self::Stale => "stale",
        }
    }
}

impl Problem {
    /// The class of the problem.
    pub fn kind(&self) -> ProblemKind {
        self.kind
    }

    /// What is wrong and what to do, with the broker, topic and partition concerned.
    pub fn cause(&self) -> &Error {
        &self.cause
    }

    /// How long it had lasted when this was taken.
    pub fn age(&self) -> Duration {
        self.age
    }

    /// Whether the fault may lie in this process, so that restarting it could help.
    ///
    /// A liveness probe should fail on these alone: a restart does not mend a cluster.
    pub fn restart_may_help(&self) -> bool {
        use ProblemKind::*;
        matches!(
            self.kind,
            Stopped | HandlerStuck | HeldRecords | NotReceiving | NotAdvancing
        )
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "for {} s, {}", self.age.as_secs(), self.cause)
    }
}

#[cfg(test)]
mod tests {
    use steady_kafka_protocol::BrokerId;

    use super::*;
    use crate::error::{Annotate, broker_error};

    #[test]
    fn a_refused_login_is_a_denial_whatever_it_interrupted() {
        let refused = broker_error(ErrorCode::SASL_AUTHENTICATION_FAILED);
        assert_eq!(ProblemKind::of(&refused), ProblemKind::Denied);
        for context in [ProblemKind::NoCoordinator, ProblemKind::BrokerUnreachable] {
            assert_eq!(ProblemKind::of_or(&refused, context), ProblemKind::Denied);
        }
    }

    #[test]
    fn errors_are_classified_by_what_they_show() {
        use ProblemKind::*;
        let unknown = broker_error(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        for (error, kind) in [
            (unknown.clone(), TopicMissing),
            (unknown.with_broker(BrokerId(1)), PartitionFailing),
            (broker_error(ErrorCode::LEADER_NOT_AVAILABLE), NoLeader),
            (broker_error(ErrorCode::NOT_COORDINATOR), NoCoordinator),
            (
                broker_error(ErrorCode::NOT_ENOUGH_REPLICAS),
                PartitionFailing,
            ),
            (Error::new(ErrorKind::Tls, "expired"), BrokerUnreachable),
        ] {
            assert_eq!(ProblemKind::of(&error), kind, "{error}");
        }
    }
}
