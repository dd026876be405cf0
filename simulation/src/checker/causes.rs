//! What each [`Cause`] can explain, and what it can hold up.
//!
//! The simulation knows the true causes, because it brings them about. Whatever a process says about
//! the cluster must be explained by one of them.

use std::time::Duration;

use steady_kafka_client::ProblemKind;

use super::facts::Facts;
use super::{Rule, Verdict, Work};
use crate::history::{Cause, Entry, Event, Partition, Report, Role};

pub(super) fn check(facts: &Facts<'_>, verdict: &mut Verdict) {
    for Entry { at, actor, event } in facts.history {
        let mut causes = facts.causes_at(*at);
        let text = match event {
            Event::Reported(report) if !is_true(facts, report, *at) => report.to_string(),
            Event::Blamed(broker, text) if !causes.any(|cause| troubles(cause, *broker)) => {
                format!("an error that blames broker {broker}: {text}")
            }
            _ => continue,
        };
        let causes = Vec::from_iter(facts.causes_at(*at));
        let detail = format!("at {at:?}, with {causes:?} in force, {actor} reported {text}");
        verdict.breach(Rule::Diagnosis, detail);
    }
}

fn is_true(facts: &Facts<'_>, report: &Report, at: Duration) -> bool {
    use ProblemKind::*;
    match report.kind {
        // The client has a reason to give for every fault that is simulated. A partition that stops
        // without one has lost a wake-up, even if a restart of its fetching then revives it.
        NotAdvancing => false,
        // No fault takes rights away or damages a batch.
        Denied | UnreadableBatch => false,
        NoCoordinator | TopicMissing | NoLeader | BrokerUnreachable | Throttled
        | SlowAcknowledgements => (facts.causes_at(at)).any(|cause| explains(cause, report)),
        // The other kinds are about the program or its peers, which misbehave in every run.
        _ => true,
    }
}

/// Whether a report names this cause, or what a client cannot tell from it.
fn explains(cause: Cause, report: &Report) -> bool {
    use ProblemKind::*;
    match (cause, report.kind) {
        (Cause::Storm, _) => true,
        (Cause::Quota | Cause::QuotaOfOldBrokers | Cause::ShutOut(_), Throttled) => true,
        // Before 2.0, a broker is silent until the throttle time is over.
        (Cause::QuotaOfOldBrokers, BrokerUnreachable | NoCoordinator | SlowAcknowledgements) => {
            true
        }
        (Cause::SlowAcks(broker), SlowAcknowledgements) => report.broker == Some(broker),
        (Cause::Poison((partition, _)), RepeatedRetries)
        | (Cause::NoLeader(partition), NoLeader) => {
            report.topic.zip(report.partition) == Some(partition)
        }
        (Cause::NoCoordinator(_), NoCoordinator) => true,
        _ => false,
    }
}

/// Whether a cause can make requests to this broker fail or wait.
fn troubles(cause: Cause, broker: i32) -> bool {
    match cause {
        Cause::SlowAcks(slow) => slow == broker,
        Cause::Poison(_) => false,
        _ => true,
    }
}

/// Whether a report by one who owes `work` excuses it: the report must cover the work's partition,
/// and name a lasting cause that really holds that partition up.
pub(super) fn excuses(facts: &Facts<'_>, report: &Report, work: &Work) -> bool {
    let Some(partition) = work.partition else {
        return false;
    };
    let mut lasting = facts.lasting_causes();
    covers(facts, report, partition)
        && lasting.any(|cause| explains(cause, report) && holds_up(facts, cause, work))
}

/// A report covers the narrowest thing that it names. One that names no place is about the group.
fn covers(facts: &Facts<'_>, report: &Report, partition: Partition) -> bool {
    match (report.topic, report.partition, report.broker) {
        (Some(topic), Some(index), _) => (topic, index) == partition,
        (Some(topic), None, _) => topic == partition.0,
        _ if report.kind == ProblemKind::NoCoordinator => true,
        (None, _, Some(broker)) => facts.aftermath.leaders.get(&partition) == Some(&broker),
        (None, _, None) => true,
    }
}

fn holds_up(facts: &Facts<'_>, cause: Cause, work: &Work) -> bool {
    let leader = |partition: Partition| facts.aftermath.leaders.get(&partition);
    match cause {
        Cause::Poison(place) => {
            work.role == Role::Member && work.partition.zip(work.offset) == Some(place)
        }
        // A throttled Fetch comes back empty for all of its partitions.
        Cause::ShutOut(partition) => {
            work.role == Role::Member && work.partition.map(leader) == Some(leader(partition))
        }
        Cause::NoLeader(partition) => work.partition == Some(partition),
        Cause::NoCoordinator(group) => work.role.group() == Some(group),
        // These end, or only slow the work down.
        Cause::Storm | Cause::Quota | Cause::QuotaOfOldBrokers | Cause::SlowAcks(_) => false,
    }
}
