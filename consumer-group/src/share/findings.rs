//! What is wrong with a share consumer now.

use std::time::Duration;

use steady_kafka_client::internal::Finding;
use steady_kafka_client::{Error, ErrorKind, ProblemKind};
use tokio::time::Instant;

use super::state::{MOST_RETRYING, State};
use crate::support::OngoingError;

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
        self.find_discards(&mut found, now);
        self.find_retries(&mut found, now);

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
        let is_full = self.shelf.room() == 0 && self.held() > 0 && self.retrying() == 0;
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
            let Some((since, id)) = session.ledger.oldest_held() else {
                continue;
            };
            lasting(HandlerStuck, Some(since), patience, &|| {
                let what = "is still unsettled, so its lock is no longer renewed. \
                            Check its handler, or raise max.poll.interval.ms";
                self.losses.about(id, ErrorKind::Stalled, what)
            });
        }
        found
    }

    fn find_discards(&self, found: &mut Vec<Finding>, now: Instant) {
        let kind = ProblemKind::RecordDiscarded;
        found.extend((self.losses.recent_discards(now)).map(|trouble| finding(trouble, kind)));
        for ledger in self.sessions.values().map(|session| &session.ledger) {
            for (since, id) in ledger.only_copies() {
                let what = format!(
                    "has lost its lock on its last delivery ({}), so the group discards it. This \
                     member goes on delivering its own copy",
                    ledger.delivery_limit
                );
                let cause = self.losses.about(id, ErrorKind::Discarded, &what);
                found.push(Finding { kind, cause, since });
            }
        }
    }

    /// Names the first record that keeps failing in each partition, or else the failures in a row.
    fn find_retries(&self, found: &mut Vec<Finding>, now: Instant) {
        let (kind, before) = (ProblemKind::RepeatedRetries, found.len());
        let is_full = self.retrying() >= MOST_RETRYING || self.shelf.room() == 0;
        for ledger in self.sessions.values().map(|session| &session.ledger) {
            let (paused, mut previous) = (ledger.paused(now), None);
            for (id @ (part, _), failures, since) in ledger.retries.repeated() {
                if previous.replace(part) == Some(part) {
                    continue;
                }
                let effect = if paused.contains(&part) {
                    "Its lock is not being renewed, so this member has paused the partition"
                } else if is_full {
                    "So many records are failing that this member fetches no more"
                } else {
                    "The partition stops share.partition.max.record.locks past it"
                };
                let what = format!(
                    "has failed {failures} times. {effect}. Check the handler, and have it reject \
                     a record that can never succeed"
                );
                let cause = self.losses.about(id, ErrorKind::Handler, &what);
                found.push(Finding { kind, cause, since });
            }
        }
        if found.len() == before
            && let Some(failures) = self.failures.filter(|f| f.is_outage(now))
        {
            let message = format!(
                "the last {} deliveries were all released or handed back. Check the handler",
                failures.count
            );
            let (cause, since) = (Error::new(ErrorKind::Handler, message), failures.first);
            found.push(Finding { kind, cause, since });
        }
    }
}

fn finding(trouble: &OngoingError, otherwise: ProblemKind) -> Finding {
    let kind = match trouble.error.kind() {
        ErrorKind::Denied => ProblemKind::Denied,
        ErrorKind::UnknownTopic => ProblemKind::TopicMissing,
        _ => otherwise,
    };
    let (cause, since) = (trouble.error.clone(), trouble.since);
    Finding { kind, cause, since }
}
