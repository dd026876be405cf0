//! Bugs to plant in the client, one at a time, to show that the checker finds them.
//!
//! The client has no hook for them. Each replaces one expression in a copy of its source, behind a
//! switch that is read at run time, so that one build serves for all of them.

use std::path::Path;
use std::{fs, io};

use crate::checker::Rule;

/// The environment variable that names the one bug which is switched on in the copy.
pub const SWITCH: &str = "STEADY_PLANTED_BUG";

/// One bug.
#[derive(Clone, Copy, Debug)]
pub struct Plant {
    /// What the client then does wrong.
    pub name: &'static str,
    /// The rule that must be seen to break.
    pub rule: Rule,
    /// From the root of the workspace.
    pub file: &'static str,
    /// A whole expression that is there exactly once, and overlaps no other bug's.
    pub text: &'static str,
    /// The body of a block that takes its place, and has the same type.
    pub replacement: &'static str,
}

/// The source of a file of the workspace at `root`, with all of that file's bugs in it.
///
/// # Errors
///
/// If the file cannot be read, or does not have a bug's text exactly once.
pub fn planted_source(root: &Path, file: &Path) -> io::Result<String> {
    let mut source = fs::read_to_string(root.join(file))?;
    for plant in PLANTS.iter().filter(|plant| Path::new(plant.file) == file) {
        let Plant {
            name,
            file,
            text,
            replacement,
            ..
        } = plant;
        if source.matches(text).count() != 1 {
            let message = format!(
                "{file} does not have the text of {name} exactly once: update simulation/src/plants.rs"
            );
            return Err(io::Error::other(message));
        }
        let is_on = format!(
            "{{ static ON: std::sync::OnceLock<bool> = std::sync::OnceLock::new(); \
             *ON.get_or_init(|| std::env::var({SWITCH:?}).is_ok_and(|it| it == {name:?})) }}"
        );
        let switched = format!("(if {is_on} {{ {replacement} }} else {{ {text} }})");
        source = source.replace(text, &switched);
    }
    Ok(source)
}

/// Every bug.
pub const PLANTS: &[Plant] = &[
    Plant {
        name: "aborted-records-delivered",
        rule: Rule::Delivery,
        file: "consumer-group/src/fetch/ingest.rs",
        text: "is_aborted || raw.is_control()",
        replacement: "raw.is_control()",
    },
    Plant {
        name: "runner-ignores-order",
        rule: Rule::Delivery,
        file: "consumer-group/src/runner/start.rs",
        text: "Intake::new(source, plan, retry_topics)",
        replacement: "plan.order = crate::Order::None; Intake::new(source, plan, retry_topics)",
    },
    Plant {
        name: "runner-acknowledges-a-failure",
        rule: Rule::Commit,
        file: "consumer-group/src/runner/dispatcher.rs",
        text: "self.scheduler.retry(id, history, now)",
        replacement: "self.finish(id)",
    },
    Plant {
        name: "revocation-acknowledges-queued-records",
        rule: Rule::Commit,
        file: "consumer-group/src/runner/dispatcher.rs",
        text: "held.delivery.put_back()",
        replacement: "use crate::buffer::Ownership::{Lost, Owned};
        let is_revoked = held.delivery.assignment().is_some_and(|id| self.control.shared.with(|state| {
            let ownership = state.buffer.partitions().assigned(id).map(|it| it.ownership());
            state.lifecycle.shutdown_by().is_none() && !matches!(ownership, None | Some(Owned | Lost))
        }));
        if is_revoked { held.delivery.ack() } else { held.delivery.put_back() }",
    },
    Plant {
        name: "batch-exceeds-its-size",
        rule: Rule::Batch,
        file: "consumer-group/src/runner/plan.rs",
        text: "it.records.min(allowed)",
        replacement: "it.records.min(allowed) + 1",
    },
    Plant {
        name: "batch-overtakes-its-predecessor",
        rule: Rule::Batch,
        file: "consumer-group/src/runner/scheduler/mod.rs",
        text: "before.stage == Stage::Gathered",
        replacement: "before.stage != Stage::Waiting",
    },
    Plant {
        name: "first-of-a-batch-takes-the-blame",
        rule: Rule::Blame,
        file: "consumer-group/src/runner/blame.rs",
        text: "error.index().filter(|&index| index < records.len())",
        replacement: "error.index().or(Some(0))",
    },
    Plant {
        name: "outage-spends-attempts",
        rule: Rule::Blame,
        file: "consumer-group/src/runner/dispatcher.rs",
        text: "self.pace.outage().filter(|_| is_outage)",
        replacement: "self.pace.outage().filter(|_| false)",
    },
    Plant {
        name: "revocation-leaves-holes",
        rule: Rule::Handover,
        file: "consumer-group/src/runner/scheduler/partition.rs",
        text: "offset < hole && Some(offset) <= begun.max(gathered)",
        replacement: "offset < hole && Some(offset) <= begun.min(gathered)",
    },
    Plant {
        name: "retry-comes-early",
        rule: Rule::Retry,
        file: "consumer-group/src/runner/retry_topics/mod.rs",
        text: "self.wait_for(read, schedule)",
        replacement: "self.wait_for(read, schedule).filter(|wait| *wait > SHORTEST_WAIT)",
    },
    Plant {
        name: "retry-forgets-its-attempts",
        rule: Rule::Retry,
        file: "consumer-group/src/runner/intake.rs",
        text: "self.retried.as_ref().map_or(0, |it| it.attempts)",
        replacement: "self.retried.as_ref().map_or(0, |it| it.attempts.min(1))",
    },
    Plant {
        name: "foreign-retry-is-handled",
        rule: Rule::Retry,
        file: "consumer-group/src/runner/retry_topics/mod.rs",
        text: "schedule.group != &*self.group",
        replacement: "schedule.group.is_empty()",
    },
    Plant {
        name: "commit-passes-the-flush",
        rule: Rule::Commit,
        file: "consumer-group/src/buffer/state_hold.rs",
        text: "self.flushed.filter(|it| it.offset < finished.offset)",
        replacement: "self.flushed.filter(|it| it.offset > finished.offset)",
    },
    Plant {
        name: "lost-state-is-flushed",
        rule: Rule::State,
        file: "consumer-group/src/buffer/state_hold.rs",
        text: "self.losses.wrapping_add(1)",
        replacement: "self.losses",
    },
    Plant {
        name: "flush-runs-beside-a-handler",
        rule: Rule::State,
        file: "consumer-group/src/runner/state/mod.rs",
        text: "plan.order == Order::Partition",
        replacement: "plan.order == Order::None",
    },
    Plant {
        name: "fetch-skips-an-offset",
        rule: Rule::Commit,
        file: "consumer-group/src/buffer/partition.rs",
        text: "raw.last_offset().saturating_add(1)",
        replacement: "raw.last_offset().saturating_add(1 + i64::from(is_hidden))",
    },
    Plant {
        name: "pipe-does-not-rewind",
        rule: Rule::Pipe,
        file: "consumer-group/src/pipe/input.rs",
        text: "offsets::rewind(state, taken)",
        replacement: "offsets::rewind(state, taken.into_iter().take(1).collect())",
    },
    Plant {
        name: "pipe-takes-a-commit-for-an-abort",
        rule: Rule::Pipe,
        file: "consumer-group/src/pipe/input.rs",
        text: "self.committing.is_none()",
        replacement: "self.committing = None; true",
    },
    Plant {
        name: "prefetch-ignores-the-budget",
        rule: Rule::Memory,
        file: "consumer-group/src/buffer/fetch_buffer.rs",
        text: "FetchWindow::new(memory_max_bytes)",
        replacement: "FetchWindow::new(memory_max_bytes << 8)",
    },
    Plant {
        name: "truncation-goes-unnoticed",
        rule: Rule::Progress,
        file: "consumer-group/src/fetch/lookup.rs",
        text: "unconfirmed? > read",
        replacement: "unconfirmed? < read",
    },
    Plant {
        name: "idle-offsets-are-not-renewed",
        rule: Rule::Replay,
        file: "consumer-group/src/group/commit/schedule.rs",
        text: "now >= self.renewed_at + RENEWAL_INTERVAL",
        replacement: "now >= self.renewed_at + RENEWAL_INTERVAL * 1000",
    },
    Plant {
        name: "idle-pipe-renews-nothing",
        rule: Rule::Pipe,
        file: "consumer-group/src/pipe/offsets.rs",
        text: "any_active(state, AssignedPartition::is_due_for_commit)",
        replacement: "any_active(state, AssignedPartition::owes_commit)",
    },
    Plant {
        name: "uncommitted-partition-starts-at-the-end",
        rule: Rule::Commit,
        file: "consumer-group/src/group/positions/start_rule.rs",
        text: "!self.start.is_latest() || self.is_group_new",
        replacement: "self.start.is_latest() || self.is_group_new",
    },
    Plant {
        name: "uncommitted-partition-is-taken-for-added",
        rule: Rule::Replay,
        file: "consumer-group/src/group/positions/start_rule.rs",
        text: "history.is_added(partition)",
        replacement: "history.is_added(partition) || !self.is_group_new",
    },
    Plant {
        name: "delivery-precedes-the-first-commit",
        rule: Rule::Commit,
        file: "consumer-group/src/buffer/delivery_rules.rs",
        text: "partition.committed.awaits_start() && (partition.has_records() || is_full)",
        replacement: "false",
    },
    Plant {
        name: "foreign-epoch-proves-a-truncation",
        rule: Rule::Sanity,
        file: "consumer-group/src/group/commit/offsets.rs",
        text: "metadata.map_or(LeaderEpoch::NONE, |_| found.leader_epoch)",
        replacement: "found.leader_epoch",
    },
    Plant {
        name: "partitions-are-kept-through-a-fall-back",
        rule: Rule::Replay,
        file: "consumer-group/src/group/membership/classic/mod.rs",
        text: "Ok(MemberRequest::Probe(probe::request(
                    request,
                    self.offered.all(),
                    context.versions,
                )))",
        replacement: "self.claimed.clear();
            (self.state, self.is_heartbeat_binding) = (ClassicState::Joining, false);
            (self.snapshot, self.is_snapshot_checked) = (snapshot, false);
            Ok(MemberRequest::Join(request))",
    },
    Plant {
        name: "failing-record-goes-unreported",
        rule: Rule::Progress,
        file: "consumer-group/src/health/watch.rs",
        text: "failing.values().find(|record| record.attempts >= REPEATED)",
        replacement: "return None",
    },
    Plant {
        name: "stuck-partition-takes-all-memory",
        rule: Rule::Progress,
        file: "consumer-group/src/window/mod.rs",
        text: "decoded == 0 || (has_room && is_fair)",
        replacement: "decoded == 0 || (has_room && (is_fair || true))",
    },
    Plant {
        name: "fetches-do-not-shrink-for-a-quota",
        rule: Rule::Progress,
        file: "consumer-group/src/window/broker.rs",
        text: "batches == 0 && !throttle.is_zero()",
        replacement: "false",
    },
    Plant {
        name: "own-pause-is-held-against-the-broker",
        rule: Rule::Diagnosis,
        file: "consumer-group/src/health/report.rs",
        text: "end > since",
        replacement: "false",
    },
    Plant {
        name: "share-close-accepts-unfinished-records",
        rule: Rule::Acknowledgement,
        file: "consumer-group/src/share/acquired.rs",
        text: "self.conclude(id, AckType::Release)",
        replacement: "self.conclude(id, AckType::Accept)",
    },
    Plant {
        name: "unanswered-share-acknowledgement-is-confirmed",
        rule: Rule::Confirmation,
        file: "consumer-group/src/share/session.rs",
        text: "losses.failed(acks, &error.clone().with_outcome(outcome), now)",
        replacement: "losses.confirmed(acks)",
    },
    Plant {
        name: "share-locks-are-not-renewed",
        rule: Rule::Redelivery,
        file: "consumer-group/src/share/session.rs",
        text: "version >= FIRST_WITH_RENEWAL",
        replacement: "false",
    },
    Plant {
        name: "share-consumer-ignores-its-budget",
        rule: Rule::Memory,
        file: "consumer-group/src/share/member.rs",
        text: "MemoryBudget::new(settings.memory_max_bytes)",
        replacement: "MemoryBudget::new(settings.memory_max_bytes << 8)",
    },
    Plant {
        name: "expelled-share-member-does-not-rejoin",
        rule: Rule::Progress,
        file: "consumer-group/src/share/membership.rs",
        text: "self.request.member_epoch = JOIN_EPOCH",
        replacement: "",
    },
    Plant {
        name: "slow-broker-is-called-unreachable",
        rule: Rule::Diagnosis,
        file: "client/src/producer/sender/diagnosis.rs",
        text: "(ProblemKind::SlowAcknowledgements, since, message)",
        replacement: "(ProblemKind::BrokerUnreachable, since, message)",
    },
    Plant {
        name: "out-of-sequence-counts-as-stored",
        rule: Rule::Stored,
        file: "client/src/producer/partition/outcome.rs",
        text: "at > 0",
        replacement: "if at > 0 {
            out.push(Settled { settlement: entry.batch.settlement(Ok(None)), bytes: entry.batch.size(), halted: false });
            (entry.state, self.stored_early) = (BatchState::Stored, self.stored_early + 1);
        }
        at > 0",
    },
    Plant {
        name: "retry-gets-new-numbers",
        rule: Rule::Once,
        file: "client/src/producer/partition/attempt.rs",
        text: "entry.base.is_none() && limits.first_sequence.is_some()",
        replacement: "limits.first_sequence.is_some()",
    },
    Plant {
        name: "batches-are-pipelined-without-idempotence",
        rule: Rule::Order,
        file: "client/src/producer/partition/attempt.rs",
        text: "if limits.first_sequence.is_some() {
            limits.depth
        } else {
            1
        }",
        replacement: "limits.depth",
    },
    Plant {
        name: "halves-of-a-batch-change-places",
        rule: Rule::Order,
        file: "client/src/producer/partition/mod.rs",
        text: "self.queue.insert(at + 1, back)",
        replacement: "self.queue.insert(at + usize::from(at < self.in_flight), back)",
    },
    Plant {
        name: "doubt-is-forgotten",
        rule: Rule::Absent,
        file: "client/src/producer/partition/outcome.rs",
        text: "head.outcome_unknown || in_flight",
        replacement: "in_flight",
    },
    Plant {
        name: "commit-does-not-wait-for-records",
        rule: Rule::Transaction,
        file: "client/src/producer/transaction/machine/calls.rs",
        text: "!txn.is_flushed",
        replacement: "!txn.is_flushed && phase == TxnPhase::Draining",
    },
    Plant {
        name: "unanswered-commit-is-called-aborted",
        rule: Rule::Transaction,
        file: "client/src/producer/transaction/machine/replies.rs",
        text: "(failure.error, may_pass, failure.written)",
        replacement: "(failure.error, may_pass && asked_in != TxnPhase::Committing, false)",
    },
    Plant {
        name: "producer-ignores-its-budget",
        rule: Rule::Memory,
        file: "client/src/producer/accumulator/mod.rs",
        text: "BufferPool::new(memory)",
        replacement: "BufferPool::new(memory << 8)",
    },
    Plant {
        name: "old-broker-is-asked-for-versions",
        rule: Rule::Sanity,
        file: "client/src/net/handshake.rs",
        text: "opening != Opening::ApiVersions",
        replacement: "opening == Opening::ApiVersions",
    },
];
