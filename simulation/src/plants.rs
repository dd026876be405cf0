//! Bugs to plant in the client, one at a time, to show that the checker finds them.
//!
//! The client has no hook for them. Each is a replacement in a copy of its source.

use crate::checker::Rule;

/// One bug.
#[derive(Clone, Copy, Debug)]
pub struct Plant {
    /// What the client then does wrong.
    pub name: &'static str,
    /// The rule that must be seen to break.
    pub rule: Rule,
    /// From the root of the workspace.
    pub file: &'static str,
    /// What is there, exactly once.
    pub text: &'static str,
    /// What takes its place.
    pub replacement: &'static str,
}

/// Every bug. Those of one crate stand together, so that the others are not rebuilt between them.
pub const PLANTS: &[Plant] = &[
    Plant {
        name: "aborted-records-delivered",
        rule: Rule::Delivery,
        file: "consumer-group/src/fetch/ingest.rs",
        text: "is_hidden = is_aborted || raw.is_control()",
        replacement: "is_hidden = raw.is_control()",
    },
    Plant {
        name: "runner-ignores-order",
        rule: Rule::Delivery,
        file: "consumer-group/src/runner/start.rs",
        text: "let intake = Intake::new(source, plan, retry_topics);",
        replacement: "plan.order = crate::Order::None;
    let intake = Intake::new(source, plan, retry_topics);",
    },
    Plant {
        name: "runner-acknowledges-a-failure",
        rule: Rule::Commit,
        file: "consumer-group/src/runner/dispatcher.rs",
        text: "self.scheduler.retry(id, history, now);",
        replacement: "self.finish(id);",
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
        text: "offset: raw.last_offset().saturating_add(1),",
        replacement: "offset: raw.last_offset().saturating_add(1 + i64::from(is_hidden)),",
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
        text: "if self.committing.is_none() {",
        replacement: "if self.committing.take().is_none_or(|_| true) {",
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
        text: "if !self.start.is_latest() || self.is_group_new {",
        replacement: "if self.start.is_latest() || self.is_group_new {",
    },
    Plant {
        name: "uncommitted-partition-is-taken-for-added",
        rule: Rule::Replay,
        file: "consumer-group/src/group/positions/start_rule.rs",
        text: "if history.is_added(partition) {",
        replacement: "if history.is_added(partition) || !self.is_group_new {",
    },
    Plant {
        name: "delivery-precedes-the-first-commit",
        rule: Rule::Commit,
        file: "consumer-group/src/buffer/delivery_rules.rs",
        text: "|| (partition.committed.awaits_start() && (partition.has_records() || is_full))",
        replacement: "",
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
        text: "return Ok(MemberRequest::Probe(probe::request(
                    request,
                    self.offered.all(),
                    context.versions,
                )));
            }
            _ => {}
        }
        self.claimed.clone_from(context.owned);",
        replacement: "}
            _ => {}
        }
        self.claimed.clear();",
    },
    Plant {
        name: "failing-record-goes-unreported",
        rule: Rule::Progress,
        file: "consumer-group/src/health/watch.rs",
        text: "const REPEATED: u32 = 3;",
        replacement: "const REPEATED: u32 = u32::MAX;",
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
        text: "let is_refused = batches == 0 && !throttle.is_zero();",
        replacement: "let is_refused = false;",
    },
    Plant {
        name: "own-pause-is-held-against-the-broker",
        rule: Rule::Diagnosis,
        file: "consumer-group/src/health/report.rs",
        text: "take_while(|&&(end, _)| end > since)",
        replacement: "take_while(|_| false)",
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
        text: "Verdict::OutOfSequence(_) if at > 0 => {}",
        replacement: "Verdict::OutOfSequence(_) if at > 0 => {
            out.push(Settled { settlement: entry.batch.settlement(Ok(None)), bytes: entry.batch.size(), halted: false });
            (entry.state, self.stored_early) = (BatchState::Stored, self.stored_early + 1);
        }",
    },
    Plant {
        name: "retry-gets-new-numbers",
        rule: Rule::Once,
        file: "client/src/producer/partition/attempt.rs",
        text: "if entry.base.is_none() && limits.first_sequence.is_some() {",
        replacement: "if limits.first_sequence.is_some() {",
    },
    Plant {
        name: "halves-of-a-batch-change-places",
        rule: Rule::Order,
        file: "client/src/producer/partition/mod.rs",
        text: "self.queue.insert(at + 1, back);",
        replacement: "self.queue.insert(at + usize::from(at < self.in_flight), back);",
    },
    Plant {
        name: "doubt-is-forgotten",
        rule: Rule::Absent,
        file: "client/src/producer/partition/outcome.rs",
        text: "if head.outcome_unknown || in_flight {",
        replacement: "if in_flight {",
    },
    Plant {
        name: "commit-does-not-wait-for-records",
        rule: Rule::Transaction,
        file: "client/src/producer/transaction/machine/calls.rs",
        text: "phase if !txn.is_flushed => phase,",
        replacement: "TxnPhase::Draining if !txn.is_flushed => TxnPhase::Draining,",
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
        text: "if opening != Opening::ApiVersions &&",
        replacement: "if opening == Opening::ApiVersions &&",
    },
];
