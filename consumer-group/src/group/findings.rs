//! What is wrong with a member as a whole, as against one of its partitions.

use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Finding};
use steady_kafka_client::{Error, ErrorKind, ProblemKind};

use super::Group;
use super::progress::Lapse;
use crate::buffer::{AssignedPartition, ConsumerState, Ownership};
use crate::health::{Report, stuck_record};
use crate::position::OffsetStore;
use crate::support::OngoingError;

/// How long past the rebalance timeout a coordinator may take to end the rebalance.
const REBALANCE_MARGIN: Duration = Duration::from_secs(5);

impl Group {
    pub(super) fn inspect(&mut self, report: &mut Report<'_>, state: &ConsumerState) {
        let timeouts = report.timeouts;
        if let Some(since) = self
            .asked_at
            .filter(|&at| report.has_lasted(at, timeouts.silence))
        {
            self.coordinator.suspect(since);
        }
        let clock = report.clock();
        let lasting = |trouble: &&OngoingError| clock(trouble.since) >= timeouts.failure;
        let (standing, name) = (&self.membership.standing, &self.name);

        let missing = &self.subscription.missing;
        for trouble in missing.values().filter(lasting) {
            let is_all = missing.len() == self.subscription.topics.len();
            report.add(trouble.finding(ProblemKind::TopicMissing), is_all);
        }
        if let Some(trouble) = self.subscription.unmatched.as_ref().filter(lasting) {
            report.add(trouble.finding(ProblemKind::TopicMissing), false);
        }
        if let Some(lapse) = self.progress.lapse {
            // A caller that asks again has ended the other lapse, and needs no error about it.
            // Nor does a runner, which waits for its handlers.
            let blocks = lapse == Lapse::Holding && !state.buffer.rules().reads_ahead();
            return report.add(self.lapse_finding(lapse, state), blocks);
        }
        // Without a coordinator everything below fails too, and would only hide the cause.
        if let Some(trouble) = self.coordinator.trouble().as_ref().filter(lasting) {
            return report.add(trouble.finding(ProblemKind::NoCoordinator), true);
        }
        if let Some(trouble) = (self.committer.trouble.as_ref())
            .or(state.group.transactional.error.as_ref())
            .filter(lasting)
        {
            // A topic that is gone keeps no other from working, nor does a renewal that fails.
            let is_owed = |assigned: &AssignedPartition| {
                assigned.ownership() != Ownership::Lost && assigned.owes_commit()
            };
            let holds_up_work = self.terms.store == OffsetStore::Transactional
                || state.buffer.partitions().active().any(is_owed);
            let blocks = holds_up_work && trouble.error.kind() != ErrorKind::UnknownTopic;
            report.add(trouble.finding(ProblemKind::CommitFailing), blocks);
        }
        if let Some(trouble) = self.arrival.trouble.as_ref().filter(lasting) {
            let is_all = self.handover.arriving.len() == self.handover.owned.len();
            report.add(trouble.finding(ProblemKind::NoPosition), is_all);
        }
        if let Some(trouble) = standing.trouble.as_ref().filter(lasting) {
            let finding = trouble.finding(ProblemKind::RebalanceStuck);
            let cause = finding
                .cause
                .context(format_args!("group {name:?} does not admit this member"));
            report.add(Finding { cause, ..finding }, true);
        } else if let Some(since) = standing.unsettled_since
            // A rebalance may rightly wait out the session of a member that has died.
            && clock(since) >= timeouts.stall.max(standing.session_timeout) + timeouts.failure
        {
            let message = format!(
                "the rebalance of group {name:?} does not end. Look for a member that is slow to \
                 give up its partitions, or that keeps joining and leaving"
            );
            let cause = Error::new(ErrorKind::Timeout, message);
            let is_overdue = clock(since) >= standing.rebalance_timeout + REBALANCE_MARGIN;
            report.add(
                Finding {
                    kind: ProblemKind::RebalanceStuck,
                    cause,
                    since,
                },
                is_overdue,
            );
        }
    }

    fn lapse_finding(&self, lapse: Lapse, state: &ConsumerState) -> Finding {
        let held = state
            .buffer
            .partitions()
            .active()
            .find(|assigned| assigned.acks().outstanding() > 0)
            .and_then(stuck_record);
        let (kind, cause) = match (lapse, held) {
            (Lapse::Holding, Some(cause)) => (ProblemKind::HandlerStuck, cause),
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
        Finding {
            kind,
            cause,
            since: self.progress.made_at,
        }
    }
}
