//! The problems of a share consumer, and the stall error that `recv` returns.
//!
//! A stall needs both a named cause and a stall timeout in which the application waited and no
//! fetch succeeded. Time in which the process did not run is not counted.

use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Finding, OngoingError, ProblemBoard};
use steady_kafka_client::{Error, ErrorKind, Problem, ProblemKind};
use tokio::time::Instant;

use super::acquired::AcquiredRecords;
use super::losses::Losses;
use super::membership::ShareMembership;
use super::retries::{FailuresInARow, MAX_RETRYING};
use super::routing::ShareRouter;
use super::session::ShareSession;
use super::sessions::ShareSessions;

/// An error that ends sooner than this is not reported.
const GRACE: Duration = Duration::from_secs(3);
/// A new group's first assignment can wait for `__share_group_state` to be created.
const ASSIGNMENT_GRACE: Duration = Duration::from_secs(20);

/// Keeps the published problems and the pending stall error.
pub(super) struct HealthMonitor {
    board: ProblemBoard,
    stall_timeout: Duration,
    /// The stall timeout runs from here at the earliest.
    counts_from: Instant,
    stall: Option<Error>,
}

impl HealthMonitor {
    pub fn new(group: &str, stall_timeout: Duration, now: Instant) -> Self {
        Self {
            board: ProblemBoard::new(format!("share group {group:?}")),
            stall_timeout,
            counts_from: now,
            stall: None,
        }
    }

    /// Withdraws the stall error, and starts the stall timeout again.
    pub fn restart(&mut self, now: Instant) {
        (self.counts_from, self.stall) = (now, None);
    }

    pub fn handle_pause(&mut self, pause: Duration, now: Instant) {
        self.restart(now.min(self.counts_from + pause));
    }

    /// Publishes `findings`. `waiting_since` is when the wait for a successful fetch began.
    pub fn update(&mut self, findings: Vec<Finding>, waiting_since: Option<Instant>, now: Instant) {
        self.counts_from = self.counts_from.max(waiting_since.unwrap_or(now));
        let is_overdue = waiting_since.is_some() && now >= self.counts_from + self.stall_timeout;
        let stops_fetching = |finding: &&Finding| {
            !matches!(
                finding.kind,
                ProblemKind::RepeatedRetries | ProblemKind::RecordDiscarded
            )
        };
        let cause = findings
            .iter()
            .filter(stops_fetching)
            .min_by_key(|finding| finding.kind);
        self.stall = cause.filter(|_| is_overdue).map(|finding| {
            let seconds = self.stall_timeout.as_secs();
            (finding.cause.clone().with_kind(ErrorKind::Stalled))
                .context(format_args!("no records could be fetched for {seconds} s"))
        });
        self.board.update(findings, now);
    }

    /// The stall error, which is returned once for each stall timeout.
    pub fn take_stall(&mut self, now: Instant) -> Option<Error> {
        self.stall.take().inspect(|_| self.restart(now))
    }

    pub fn problems(&self, now: Instant) -> Vec<Problem> {
        self.board.problems(now)
    }
}

/// A read-only look at the parts of a member, from which its problems are derived.
pub(super) struct Diagnosis<'a> {
    pub membership: &'a ShareMembership,
    pub router: &'a ShareRouter,
    pub sessions: &'a ShareSessions,
    pub losses: &'a Losses,
    pub failures: &'a FailuresInARow,
    pub waiting_since: Option<Instant>,
    pub is_memory_full: bool,
    pub now: Instant,
}

impl Diagnosis<'_> {
    pub fn findings(&self, throttles: Vec<Finding>) -> Vec<Finding> {
        let mut found = throttles;
        found.extend(self.sessions.iter().filter_map(|it| it.throttle(self.now)));
        found.extend(self.request_errors());
        found.extend(self.held_records());
        found.retain(|finding| self.now >= finding.since + GRACE);
        found.extend(self.losses.findings(self.now));
        found.extend(self.missing_assignment());
        self.sessions
            .records()
            .for_each(|records| self.find_unsettled(records, &mut found));
        found.extend(self.retries());
        found
    }

    fn request_errors(&self) -> impl Iterator<Item = Finding> {
        let heartbeat = self.membership.error().map(|ongoing| {
            ongoing.finding(match ongoing.error.is_retriable() {
                true => ProblemKind::NoCoordinator,
                false => ProblemKind::RebalanceStuck,
            })
        });
        let fetches = self.sessions.iter().flat_map(ShareSession::errors);
        let classify = |ongoing: &OngoingError| ongoing.finding(ProblemKind::of(&ongoing.error));
        heartbeat
            .into_iter()
            .chain(self.router.errors().chain(fetches).map(classify))
    }

    fn held_records(&self) -> Option<Finding> {
        let is_blocked =
            self.is_memory_full && self.sessions.is_any_held() && self.sessions.retrying() == 0;
        let since = self.waiting_since.filter(|_| is_blocked)?;
        let message = "unsettled records fill the memory budget. Settle some, or raise the budget";
        let cause = Error::new(ErrorKind::Stalled, message);
        Some(Finding {
            kind: ProblemKind::HeldRecords,
            cause,
            since,
        })
    }

    fn missing_assignment(&self) -> Option<Finding> {
        let since = self.membership.unassigned_since()?;
        let message = "the coordinator has assigned no partitions. Check that __share_group_state \
                       exists: it needs share.coordinator.state.topic.replication.factor brokers";
        (self.router.errors().len() == 0 && self.now >= since + ASSIGNMENT_GRACE).then(|| Finding {
            kind: ProblemKind::RebalanceStuck,
            cause: Error::new(ErrorKind::Stalled, message),
            since,
        })
    }

    fn find_unsettled(&self, records: &AcquiredRecords, found: &mut Vec<Finding>) {
        let policy = records.policy();
        let mut add = |kind, error, (since, id), what: &str| {
            let cause = self.losses.about(id, error, what);
            found.push(Finding { kind, cause, since });
        };
        let limit = policy.delivery_limit;
        for (id, it) in records.iter() {
            if it.lock.is_gone() && !it.is_settled() && limit.is_reached(it.delivery_count) {
                let what = format!(
                    "has lost its lock on its last delivery ({limit}), so the group discards it. \
                     This member goes on delivering its own copy"
                );
                let kind = ProblemKind::RecordDiscarded;
                add(kind, ErrorKind::Discarded, (it.since, id), &what);
            }
        }
        let held = records.iter().filter(|(_, it)| it.is_held());
        if let Some(oldest) = held.map(|(id, it)| (it.since, id)).min()
            && self.now >= oldest.0 + policy.max_poll_interval
        {
            let what = "is still unsettled, so its lock is no longer renewed. \
                        Check its handler, or raise max.poll.interval.ms";
            add(ProblemKind::HandlerStuck, ErrorKind::Stalled, oldest, what);
        }
    }

    /// Names the first record that keeps failing in each partition, or else the failures in a row.
    fn retries(&self) -> Vec<Finding> {
        let (kind, mut found) = (ProblemKind::RepeatedRetries, Vec::new());
        let is_full = self.sessions.retrying() >= MAX_RETRYING || self.is_memory_full;
        for records in self.sessions.records() {
            let (paused, mut previous) = (records.paused(self.now), None);
            for (id @ (partition, _), failures, since) in records.retries().repeated() {
                if previous.replace(partition) == Some(partition) {
                    continue;
                }
                let effect = if paused.contains(&partition) {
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
        if found.is_empty()
            && let Some((count, since)) = self.failures.outage(self.now)
        {
            let message = format!(
                "the last {count} deliveries were all released or handed back. Check the handler"
            );
            let cause = Error::new(ErrorKind::Handler, message);
            found.push(Finding { kind, cause, since });
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_needs_a_whole_timeout_of_running_time_and_is_returned_once() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut monitor = HealthMonitor::new("g", Duration::from_secs(60), start);
        let cause = Error::new(ErrorKind::Network, "down");
        let finding = Finding {
            kind: ProblemKind::BrokerUnreachable,
            cause,
            since: start,
        };
        monitor.handle_pause(Duration::from_secs(70), at(80));
        let stalls = [80, 129, 130, 131, 190].map(|seconds| {
            monitor.update(vec![finding.clone()], Some(start), at(seconds));
            monitor.take_stall(at(seconds)).is_some()
        });
        assert_eq!(stalls, [false, false, true, false, true]);
    }
}
