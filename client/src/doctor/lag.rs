//! Why the group is behind: it is stuck, has no members, or waits behind an open transaction.
//!
//! None of these is a failure. A service that checks its group before it joins must be able to start.

use std::collections::BTreeMap;
use std::time::Duration;

use steady_kafka_protocol::ErrorCode;

use super::report::{counted, some_of};
use super::{Check, Step, Survey};
use crate::admin::{GroupLag, LagMonitor, LagState, PartitionLag};
use crate::cluster::CoordinatorKey;
use crate::error::Annotate;

const INTERVAL: Duration = Duration::from_secs(1);

/// Does nothing unless the group `has_coordinator`, since looking for one creates the offsets topic.
pub(super) async fn check(survey: &Survey, has_coordinator: bool) -> Vec<Check> {
    let Some(key) = survey.group.as_ref().filter(|_| has_coordinator) else {
        return Vec::new();
    };
    let mut monitor = (LagMonitor::new(&survey.admin).group(key.id()))
        .topics(survey.topics.clone())
        .interval(INTERVAL)
        .stuck_after(survey.stuck_after);
    // What is missing when the time is up shows in the figures.
    let _ = tokio::time::timeout(survey.step_timeout, monitor.look()).await;
    if monitor.lag_of(key.id()).is_ok() {
        monitor.measure().await;
    }
    match monitor.lag_of(key.id()) {
        Ok(group) => report(survey, key, &group),
        Err(error) if error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND.0) => {
            let message = format!(
                "{key} has no members and no offsets: it is new, has expired, or has another id"
            );
            vec![Check::unknown(Step::Lag, message)]
        }
        Err(error) => {
            let error = error.context(format_args!("the lag of {key} cannot be told"));
            vec![Check::unknown(Step::Lag, error)]
        }
    }
}

fn report(survey: &Survey, key: &CoordinatorKey, group: &GroupLag) -> Vec<Check> {
    let mut by_state = BTreeMap::<_, Vec<_>>::new();
    for it in group.partitions() {
        let progress = it.progress();
        let state = match progress.state() {
            _ if progress.stale_for().is_some() => LagState::Unknown,
            LagState::CaughtUp => LagState::Moving,
            state => state,
        };
        if survey.topics.is_empty() || survey.topics.contains(&it.partition.topic) {
            by_state.entry(state).or_default().push(it);
        }
    }
    let findings = by_state.into_iter().rev().map(|(state, mut partitions)| {
        partitions.sort_by_key(|it| std::cmp::Reverse(it.lag()));
        finding(key, group, state, &partitions)
    });
    let mut checks = Vec::from_iter(findings);
    if checks.is_empty() {
        let members = counted(group.members().len(), "member");
        checks.push(Check::ok(
            Step::Lag,
            format!("{key} has {members}, and no offsets here yet"),
        ));
    }
    checks
}

/// What to say of the partitions that are in one state.
fn finding(
    key: &CoordinatorKey,
    group: &GroupLag,
    state: LagState,
    partitions: &[&PartitionLag],
) -> Check {
    let lag = (partitions.iter().filter_map(|it| it.lag())).fold(0, i64::saturating_add);
    let count = counted(partitions.len(), "partition");
    let names = some_of(&Vec::from_iter(partitions.iter().map(|it| it.partition())));
    let details = some_of(&Vec::from_iter(
        partitions.iter().map(|it| details(group, it)),
    ));
    let stalled = partitions.iter().filter_map(|it| it.stalled_for()).min();
    let stalled = span(stalled.unwrap_or_default());
    let has_records = |it: &&PartitionLag| it.start() < it.end();
    let warning = match state {
        LagState::Stuck => format!(
            "{key} is stuck with a lag of {lag} in {count}: no offset has moved for {stalled} in {details}. \
             Look in the owner's log for the record at that offset. A member that commits less often than that looks the same"
        ),
        LagState::OpenTransaction => format!(
            "{key} waits behind an open transaction with a lag of {lag} in {count}: {details}. \
             Readers of committed records go on once it is committed, is aborted or times out"
        ),
        LagState::NoMembers => format!(
            "{key} has no members, and a lag of {lag} in {count}: {details}. Start its consumers"
        ),
        LagState::PastEnd => format!(
            "{key} has an offset past the end in {details}, as after a truncation or in a recreated topic. Reset it"
        ),
        LagState::Expired => format!(
            "{key} has nothing left to read in {details}, because its lag of {lag} was deleted unread. Reset it"
        ),
        LagState::Rebalancing => format!(
            "{key} is rebalancing, with a lag of {lag} in {count} without an owner. If that lasts, \
             look for a member that restarts, or is slow to give up its partitions"
        ),
        LagState::Unowned => format!(
            "no member of {key} is assigned {details}. Check the members' topics, or delete the offsets of a topic that the group has left"
        ),
        LagState::NoOffset
            if partitions
                .iter()
                .any(|it| has_records(it) && !it.owners().is_empty()) =>
        {
            format!(
                "{key} has no offset in {details}. An owner that commits nothing may be stuck on its first record, \
             may have started at the end, or may keep its offsets elsewhere"
            )
        }
        LagState::NoOffset if partitions.iter().any(has_records) => format!(
            "{key} has no offset in {details}. A member starts there as its own settings say, and may skip those records"
        ),
        LagState::NoOffset => {
            return Check::ok(
                Step::Lag,
                format!("{key} has no offset in {names}, where there are no records"),
            );
        }
        LagState::Unknown => {
            let cause = partitions
                .iter()
                .find_map(|it| it.error())
                .or(group.error());
            let cause = cause.map_or(
                "a broker has not answered in time".into(),
                ToString::to_string,
            );
            return Check::unknown(
                Step::Lag,
                format!("the lag of {key} cannot be told in {names}: {cause}"),
            );
        }
        LagState::Behind => {
            let message = format!(
                "{key} has a lag of {lag} in {count}, and whether it is stuck cannot be told: {details}"
            );
            return Check::unknown(Step::Lag, message);
        }
        LagState::Moving | LagState::CaughtUp => {
            return Check::ok(Step::Lag, healthy(key, group, partitions, lag));
        }
    };
    Check::warning(Step::Lag, warning)
}

fn healthy(
    key: &CoordinatorKey,
    group: &GroupLag,
    partitions: &[&PartitionLag],
    lag: i64,
) -> String {
    let count = counted(partitions.len(), "partition");
    let has_members = group.info().is_some_and(|info| info.is_live());
    if partitions
        .iter()
        .all(|it| it.progress().state() == LagState::CaughtUp)
    {
        let members = if has_members {
            ""
        } else {
            " has no members, and"
        };
        return match lag {
            0 => format!("{key}{members} is caught up in {count}"),
            _ => format!(
                "{key}{members} is caught up in {count}: its lag of {lag} holds no record to read"
            ),
        };
    }
    let all = || partitions.iter().map(|it| it.progress());
    let rate_in = all().filter_map(|it| it.rate_in()).fold(0.0, |a, b| a + b);
    let rate_out = all().filter_map(|it| it.rate_out()).fold(0.0, |a, b| a + b);
    let how = if has_members { "" } else { " without joining" };
    format!(
        "{key} is reading {count}{how}, with a lag of {lag}: {rate_in:.1} a second come in, and {rate_out:.1} are committed"
    )
}

/// A partition, with all that helps to find the cause.
fn details(group: &GroupLag, it: &PartitionLag) -> String {
    let mut facts = Vec::new();
    match (it.offset().zip(it.lag()), it.start().zip(it.end())) {
        (Some((offset, lag)), _) => facts.push(format!("offset {offset}, lag {lag}")),
        (None, Some((start, end))) if start < end => {
            facts.push(format!("offsets {start} to {}", end - 1))
        }
        _ => facts.push("empty".into()),
    }
    let start = it
        .start()
        .filter(|&start| it.offset().is_some_and(|it| it < start));
    facts.extend(start.map(|start| format!("deleted before offset {start}")));
    facts.extend(
        (it.progress().oldest_unread())
            .map(|age| format!("oldest unread record {} old", span(age))),
    );
    facts.extend(it.transaction().map(|open| {
        match (open.transactional_id(), open.producer_id()) {
            (Some(id), _) => format!("transactional id {id:?} from offset {}", open.offset()),
            (None, Some(id)) => format!("producer {id} from offset {}", open.offset()),
            (None, None) => format!("open from offset {}", open.offset()),
        }
    }));
    let owners = group
        .owners(it)
        .map(|it| format!("{:?} at {}", it.client_id(), it.host()));
    let owners = Vec::from_iter(owners);
    facts.extend((!owners.is_empty()).then(|| format!("read by {}", some_of(&owners))));
    format!("{} ({})", it.partition(), facts.join(", "))
}

fn span(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}
