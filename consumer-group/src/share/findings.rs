//! What is wrong with a share consumer now.

use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Finding};
use steady_kafka_client::{Error, ErrorKind, ProblemKind};
use tokio::time::Instant;

use super::state::State;
use crate::trouble::Trouble;

/// Trouble that heals sooner than this is not worth a line in the log.
const GRACE: Duration = Duration::from_secs(3);
/// A new group's first assignment can wait for a topic to be created.
const ASSIGNMENT_GRACE: Duration = Duration::from_secs(20);

impl State {
    pub(super) fn findings(&self, now: Instant) -> Vec<Finding> {
        use ProblemKind::*;
        let mut found = Vec::new();
        let heartbeats = self.membership.trouble.iter().map(|trouble| {
            let is_away = trouble.error.is_retriable();
            finding(
                trouble,
                if is_away {
                    NoCoordinator
                } else {
                    RebalanceStuck
                },
            )
        });
        found.extend(heartbeats);
        found.extend(self.unrouted.values().map(|t| finding(t, NoLeader)));
        for session in self.sessions.values().filter(|s| !s.wanted.is_empty()) {
            found.extend(
                session
                    .trouble
                    .iter()
                    .map(|t| finding(t, BrokerUnreachable)),
            );
            found.extend(
                session
                    .failing
                    .values()
                    .map(|t| finding(t, PartitionFailing)),
            );
        }
        found.retain(|finding| now >= finding.since + GRACE);

        let losses = self.losses.recent(now);
        found.extend(losses.map(|trouble| finding(trouble, CommitFailing)));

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

fn finding(trouble: &Trouble, otherwise: ProblemKind) -> Finding {
    let kind = match trouble.error.kind() {
        ErrorKind::Denied => ProblemKind::Denied,
        ErrorKind::UnknownTopic => ProblemKind::TopicMissing,
        _ => otherwise,
    };
    let (cause, since) = (trouble.error.clone(), trouble.since);
    Finding { kind, cause, since }
}
