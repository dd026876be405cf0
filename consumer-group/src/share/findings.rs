//! What is wrong with a share consumer now, and which verdicts did not get through.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Finding};
use steady_kafka_client::{Error, ErrorKind, Outcome, ProblemKind, Result};
use steady_kafka_protocol::TopicId;
use tokio::time::Instant;

use super::Part;
use super::ledger::Ack;
use super::state::State;
use crate::TopicPartition;

/// Trouble that heals sooner than this is not worth a line in the log.
const GRACE: Duration = Duration::from_secs(3);
/// A new group's first assignment can wait for a topic to be created.
const ASSIGNMENT_GRACE: Duration = Duration::from_secs(20);
/// How long a loss counts as a problem when no success follows it.
const LOSS_MEMORY: Duration = Duration::from_secs(60);

/// The latest of an unbroken run of failures.
#[derive(Clone, Debug)]
pub(super) struct Trouble {
    pub cause: Error,
    pub since: Instant,
}

impl Trouble {
    pub fn after(earlier: Option<Self>, cause: Error, now: Instant) -> Self {
        let since = earlier.map_or(now, |earlier| earlier.since);
        Self { cause, since }
    }

    fn finding(&self, otherwise: ProblemKind) -> Finding {
        let kind = match self.cause.kind() {
            ErrorKind::Denied => ProblemKind::Denied,
            ErrorKind::UnknownTopic => ProblemKind::TopicMissing,
            _ => otherwise,
        };
        let (cause, since) = (self.cause.clone(), self.since);
        Finding { kind, cause, since }
    }
}

/// Records that will come again though the application had finished them, or never saw them.
#[derive(Debug, Default)]
pub(super) struct Losses {
    /// The names of every topic that was ever assigned.
    pub names: BTreeMap<TopicId, Arc<str>>,
    /// The first failure that nobody has been told of, and how many records they all concern.
    unreported: Option<(Error, i64)>,
    /// Losses with no success since, and when the last was.
    ongoing: Option<(Trouble, Instant)>,
}

impl Losses {
    pub fn name(&self, (id, index): Part) -> TopicPartition {
        let name = self.names.get(&id).cloned();
        TopicPartition::new(name.unwrap_or_else(|| id.to_string().into()), index)
    }

    pub fn confirmed(&mut self, acks: &[Ack]) {
        if acks.iter().any(|ack| ack.verdict.is_final()) {
            self.ongoing = None;
        }
    }

    pub fn failed(&mut self, acks: &[Ack], cause: &Error, now: Instant) {
        let mut lost = acks.iter().filter(|ack| ack.verdict.is_final()).peekable();
        let Some(first) = lost.peek() else { return };
        let (at, offset) = (self.name(first.part), first.first);
        let error = (cause.clone().with_partition(at.topic(), at.partition())).context(
            format_args!("the acknowledgement of {at} offset {offset} failed"),
        );
        let (known, count) = self.unreported.get_or_insert((error.clone(), 0));
        *count += lost.map(|ack| ack.last - ack.first + 1).sum::<i64>();
        if cause.outcome() == Outcome::Unknown {
            *known = known.clone().with_outcome(Outcome::Unknown);
        }
        self.note(error, now);
    }

    pub fn locks_gone(&mut self, acks: &[Ack], undelivered: usize, now: Instant) {
        const ADVICE: &str = "If that recurs, raise the group's share.record.lock.duration.ms";
        let timeout = |message: String| Error::new(ErrorKind::Timeout, message).advice(ADVICE);
        if undelivered > 0 {
            let what = format!("the locks of {undelivered} records ran out before their delivery");
            self.note(timeout(what), now);
        }
        if !acks.is_empty() {
            let why = "its lock had run out, or had ended with the connection to its broker";
            self.failed(acks, &timeout(why.into()), now);
        }
    }

    fn note(&mut self, error: Error, now: Instant) {
        let earlier = self.ongoing.take().map(|(trouble, _)| trouble);
        self.ongoing = Some((Trouble::after(earlier, error, now), now));
    }

    /// The failures since this was last called.
    pub fn report(&mut self) -> Result<()> {
        match self.unreported.take() {
            None => Ok(()),
            Some((first, 1)) => Err(first.context("a finished record may be delivered again")),
            Some((first, count)) => Err(first.context(format_args!(
                "{count} finished records may be delivered again. The first"
            ))),
        }
    }
}

impl State {
    pub(super) fn findings(&self, now: Instant) -> Vec<Finding> {
        use ProblemKind::*;
        let mut found = Vec::new();
        let heartbeats = self.membership.trouble.iter().map(|trouble| {
            let is_away = trouble.cause.is_retriable();
            trouble.finding(if is_away {
                NoCoordinator
            } else {
                RebalanceStuck
            })
        });
        found.extend(heartbeats);
        found.extend(self.unrouted.values().map(|t| t.finding(NoLeader)));
        for session in self.sessions.values().filter(|s| !s.wanted.is_empty()) {
            found.extend(session.trouble.iter().map(|t| t.finding(BrokerUnreachable)));
            found.extend(
                session
                    .failing
                    .values()
                    .map(|t| t.finding(PartitionFailing)),
            );
        }
        found.retain(|finding| now >= finding.since + GRACE);

        let losses = (self.losses.ongoing.iter()).filter(|(_, last)| now < *last + LOSS_MEMORY);
        found.extend(losses.map(|(trouble, _)| trouble.finding(CommitFailing)));

        let mut lasting = |kind, since: Option<Instant>, limit, cause: &dyn Fn() -> Error| {
            let since = since.filter(|&since| now >= since + limit);
            found.extend(since.map(|since| Finding {
                kind,
                cause: cause(),
                since,
            }));
        };
        let stalled = |message: &str| Error::new(ErrorKind::Stalled, message);
        let idle_since = self
            .membership
            .idle_since
            .filter(|_| self.unrouted.is_empty());
        lasting(RebalanceStuck, idle_since, ASSIGNMENT_GRACE, &|| {
            stalled(
                "the coordinator has assigned no partitions. Check that __share_group_state \
                 exists: it needs share.coordinator.state.topic.replication.factor brokers",
            )
        });
        let is_full = self.shelf.room() == 0 && self.held() > 0;
        lasting(
            HeldRecords,
            self.wanted_since.filter(|_| is_full),
            GRACE,
            &|| {
                stalled(
                    "unsettled records fill the memory budget. Settle some, or raise the budget",
                )
            },
        );
        let patience = self.settings.max_poll_interval;
        for session in self.sessions.values() {
            let Some((since, part, offset)) = session.ledger.oldest_held() else {
                continue;
            };
            lasting(HandlerStuck, Some(since), patience, &|| {
                let at = self.losses.name(part);
                stalled(&format!(
                    "{at} offset {offset} is still unsettled, so its lock is no longer renewed. \
                     Check its handler, or raise max.poll.interval.ms"
                ))
                .with_partition(at.topic(), at.partition())
            });
        }
        found
    }
}
