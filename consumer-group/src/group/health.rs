//! The problems of a member as a whole, as opposed to those of one partition.
//!
//! A cause hides its consequences: a member that has stepped aside or has no coordinator reports
//! nothing about commits, positions or rebalances.

use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Finding, OngoingError};
use steady_kafka_client::{Error, ErrorKind, ProblemKind};
use tokio::time::Instant;

use super::membership::MemberState;
use super::poll_timer::{PollTimeout, PollTimer};
use super::reconciler::Reconciler;
use super::subscription::Subscription;
use crate::buffer::{ConsumerState, Ownership};
use crate::health::{Report, stuck_record};
use crate::position::OffsetStore;

/// How long past the rebalance timeout a coordinator may take to end the rebalance.
const REBALANCE_MARGIN: Duration = Duration::from_secs(5);

/// A read-only look at the parts of a member, from which its problems are derived.
pub(super) struct GroupDiagnosis<'a> {
    pub(super) name: &'a str,
    pub(super) store: OffsetStore,
    pub(super) subscription: &'a Subscription,
    pub(super) member: &'a MemberState,
    pub(super) poll_timer: &'a PollTimer,
    pub(super) reconciler: &'a Reconciler,
    pub(super) coordinator_error: Option<&'a OngoingError>,
    pub(super) commit_error: Option<&'a OngoingError>,
    pub(super) position_error: Option<&'a OngoingError>,
    pub(super) throttles: &'a [Finding],
}

impl GroupDiagnosis<'_> {
    pub(super) fn report(&self, state: &ConsumerState, report: &mut Report<'_>) {
        let (ran_since, grace) = (report.clock(), report.timeouts.failure);
        let is_lasting = |error: &&OngoingError| ran_since(error.since) >= grace;

        let missing = self.subscription.missing();
        for error in missing.values().filter(is_lasting) {
            let is_all = missing.len() == self.subscription.topics().len();
            report.add(error.finding(ProblemKind::TopicMissing), is_all);
        }
        if let Some(error) = self.subscription.unmatched().filter(is_lasting) {
            report.add(error.finding(ProblemKind::TopicMissing), false);
        }
        if let Some((timeout, since)) = self.poll_timer.exceeded() {
            // A stall error helps only an application that holds records and asks for more. Asking
            // ends `NotReceiving`, and a runner waits for its handlers.
            let blocks = timeout == PollTimeout::Holding && !state.buffer.rules().reads_ahead();
            return report.add(self.poll_timeout(timeout, since, state), blocks);
        }
        if let Some(error) = self.coordinator_error.filter(is_lasting) {
            return report.add(error.finding(ProblemKind::NoCoordinator), true);
        }
        let pipe_delay = &state.group.transactional.delay;
        let delays = self.throttles.iter().chain(pipe_delay);
        for delay in delays.filter(|it| ran_since(it.since) >= grace) {
            report.add(delay.clone(), false);
        }
        let commit_error = self
            .commit_error
            .or(state.group.transactional.error.as_ref());
        if let Some(error) = commit_error.filter(is_lasting) {
            // Neither a deleted topic nor a failed renewal keeps other work from being committed.
            let mut active = state.buffer.partitions().active();
            let holds_up_work = self.store == OffsetStore::Transactional
                || active.any(|it| it.ownership() != Ownership::Lost && it.owes_commit());
            let blocks = holds_up_work && error.error.kind() != ErrorKind::UnknownTopic;
            report.add(error.finding(ProblemKind::CommitFailing), blocks);
        }
        if let Some(error) = self.position_error.filter(is_lasting) {
            let is_all = self.reconciler.uninitialized().len() == self.reconciler.owned().len();
            report.add(error.finding(ProblemKind::NoPosition), is_all);
        }
        match self.member.error().filter(is_lasting) {
            Some(error) => {
                let mut finding = error.finding(ProblemKind::RebalanceStuck);
                let context = format_args!("group {:?} does not admit this member", self.name);
                finding.cause = finding.cause.context(context);
                report.add(finding, true);
            }
            None => self.report_long_rebalance(report),
        }
    }

    fn report_long_rebalance(&self, report: &mut Report<'_>) {
        let (limits, timeouts) = (report.timeouts, self.member.timeouts());
        // A rebalance may rightly wait out the session of a member that has died.
        let longest = limits.stall.max(timeouts.session) + limits.failure;
        let Some(since) =
            (self.member.rebalancing_since()).filter(|&at| report.has_lasted(at, longest))
        else {
            return;
        };
        let message = format!(
            "the rebalance of group {:?} does not end. Look for a member that is slow to give up \
             its partitions, or that keeps joining and leaving",
            self.name
        );
        let (kind, cause) = (
            ProblemKind::RebalanceStuck,
            Error::new(ErrorKind::Timeout, message),
        );
        let is_overdue = report.has_lasted(since, timeouts.rebalance + REBALANCE_MARGIN);
        report.add(Finding { kind, cause, since }, is_overdue);
    }

    fn poll_timeout(&self, timeout: PollTimeout, since: Instant, state: &ConsumerState) -> Finding {
        let mut active = state.buffer.partitions().active();
        let held = active.find(|it| it.acks().outstanding() > 0);
        let (kind, cause) = match (timeout, held.and_then(stuck_record)) {
            (PollTimeout::Holding, Some(cause)) => (ProblemKind::HandlerStuck, cause),
            _ => {
                let message = "records are ready, and the application has stopped asking for them";
                (
                    ProblemKind::NotReceiving,
                    Error::new(ErrorKind::Stalled, message),
                )
            }
        };
        let cause = cause.advice(format_args!(
            "The member stays out of group {:?} until it makes progress, so that another can try",
            self.name
        ));
        Finding { kind, cause, since }
    }
}
