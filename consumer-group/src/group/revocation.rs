//! One revocation: waiting for the handlers, then for the commit, and then releasing.
//!
//! A partition is released only after its delivered records are settled and committed, or after the
//! deadline for that has passed. Deadlines only get earlier.

use std::time::Duration;

use tokio::time::Instant;

use crate::buffer::{AssignedPartition, ConsumerState, Ownership, PartitionId};
use crate::support::Alarm;

/// The time that is allowed for one request to the coordinator. A commit that only keeps offsets
/// from expiring is waited for this long.
const REQUEST_TIME: Duration = Duration::from_secs(2);
/// A partition whose topic is denied is waited for through this many commits.
const MAX_DENIALS: u32 = 5;

#[derive(Clone, Copy, Debug)]
pub(super) struct RevocationDeadlines {
    handlers: Instant,
    commit: Instant,
}

impl RevocationDeadlines {
    /// Leaves time for the commit, and after that for one more request, before `end`.
    pub(super) fn ending_at(end: Instant, now: Instant) -> Self {
        let request = (end.saturating_duration_since(now) / 10).min(REQUEST_TIME);
        Self {
            handlers: end - request * 3,
            commit: end - request,
        }
    }

    pub(super) fn without_handlers(self, now: Instant) -> Self {
        Self {
            handlers: now,
            ..self
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum RevocationStep {
    AwaitApplication,
    /// Only a commit is missing, so one should be sent now.
    AwaitCommit,
    Released(Vec<PartitionId>),
}

#[derive(Debug)]
pub(super) struct Revocation {
    deadlines: RevocationDeadlines,
    /// Set once the revoked partitions' offsets are final: until when their renewal is waited for.
    renew_by: Option<Instant>,
}

impl Revocation {
    pub(super) fn new(deadlines: RevocationDeadlines) -> Self {
        Self {
            deadlines,
            renew_by: None,
        }
    }

    /// Adds partitions to the revocation. They deliver nothing new.
    pub(super) fn add(&mut self, ids: &[PartitionId], state: &mut ConsumerState) {
        state.revoke(ids);
        self.renew_by = None;
    }

    pub(super) fn shorten(&mut self, other: RevocationDeadlines) {
        self.deadlines.handlers = self.deadlines.handlers.min(other.handlers);
        self.deadlines.commit = self.deadlines.commit.min(other.commit);
    }

    /// `commits` says whether there is any commit to wait for. Once the handlers are no longer
    /// waited for, `uncommitted` is set to the number of partitions with finished work uncommitted.
    pub(super) fn step(
        &mut self,
        commits: bool,
        uncommitted: &mut usize,
        state: &mut ConsumerState,
        alarm: &mut Alarm,
    ) -> RevocationStep {
        if !state.is_drained() && !alarm.reached(self.deadlines.handlers) {
            return RevocationStep::AwaitApplication;
        }
        let awaits_commit = commits && self.awaits_commit(state, alarm);
        *uncommitted = revoking(state)
            .filter(|it| commits && it.owes_commit())
            .count();
        if awaits_commit && !alarm.reached(self.deadlines.commit) {
            return RevocationStep::AwaitCommit;
        }
        let unsettled: usize = revoking(state).map(|it| it.acks().outstanding()).sum();
        let uncommitted = *uncommitted;
        if unsettled + uncommitted > 0 {
            tracing::warn!(
                target: "steady_kafka::consumer",
                event = "handover_cut_short",
                unsettled,
                uncommitted,
                "the revocation ran out of time, with {unsettled} deliveries unsettled and \
                 {uncommitted} partitions uncommitted. Their records may be handled again",
            );
        }
        let released: Vec<_> = revoking(state).map(AssignedPartition::id).collect();
        state.release(&released, false);
        RevocationStep::Released(released)
    }

    /// Has the revoked partitions' offsets renewed, and returns whether to wait for their commit.
    fn awaits_commit(&mut self, state: &mut ConsumerState, alarm: &mut Alarm) -> bool {
        let renew_by = *self.renew_by.get_or_insert_with(|| {
            for id in Vec::from_iter(revoking(state).map(AssignedPartition::id)) {
                state.buffer.update(id, |it| it.committed.renew(alarm.now));
            }
            alarm.now + REQUEST_TIME
        });
        let may_renew = !alarm.reached(renew_by);
        revoking(state).any(|it| {
            let is_wanted = it.owes_commit() || (may_renew && it.is_due_for_commit());
            (is_wanted && it.committed.denials() < MAX_DENIALS) || it.is_seeking()
        })
    }
}

fn revoking(state: &ConsumerState) -> impl Iterator<Item = &AssignedPartition> {
    let active = state.buffer.partitions().active();
    active.filter(|it| it.ownership() == Ownership::Revoking)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::group::tests::{SECOND, add_idle, finish, with_state};

    /// The second at which a revocation of 60 s releases a partition that is never committed, and
    /// how many it then counts as uncommitted.
    fn released_after(finished: i64, commits: bool) -> (u32, usize) {
        let (mut result, start) = ((0, 0), Instant::now());
        with_state(|state| {
            let id = add_idle(state, 0, 5);
            finish(state, id, finished);
            let mut revocation =
                Revocation::new(RevocationDeadlines::ending_at(start + 90 * SECOND, start));
            revocation.add(&[id], state);
            revocation.shorten(RevocationDeadlines::ending_at(start + 60 * SECOND, start));
            loop {
                let mut alarm = Alarm::new(start + result.0 * SECOND);
                match revocation.step(commits, &mut result.1, state, &mut alarm) {
                    RevocationStep::AwaitCommit => result.0 += 1,
                    step => break assert_eq!(step, RevocationStep::Released(vec![id])),
                }
            }
        });
        result
    }

    #[test]
    fn finished_work_is_waited_for_until_the_deadline_and_a_renewal_only_briefly() {
        assert_eq!(released_after(9, true), (58, 1));
        assert_eq!(released_after(5, true), (2, 0));
        assert_eq!(released_after(9, false), (0, 0));
    }
}
