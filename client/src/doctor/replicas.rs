//! Checks leaders, the ISR, and how many replicas `acks=all` waits for, from metadata and topic configs.

use steady_kafka_protocol::ErrorCode;

use super::report::{counted, some_of};
use super::settings::{MIN_IN_SYNC, TopicSettings, UNCLEAN};
use super::{Check, Step, Survey};
use crate::TopicPartition;
use crate::cluster::Partition;
use crate::error::{Annotate, ErrorKind, broker_error};
use crate::topic_partition::SharedName;

fn examined_partitions(survey: &Survey) -> impl Iterator<Item = (TopicPartition, &Partition)> {
    survey.examined().into_iter().flat_map(|topic| {
        let names = (0..).map(|index| TopicPartition::shared(topic.name.clone(), index));
        names.zip(&topic.partitions)
    })
}

pub(super) fn leaders(survey: &Survey) -> Vec<Check> {
    // The step `rights` reports a denied topic.
    let missing = survey
        .topics
        .iter()
        .filter_map(|name| survey.view.topic(name).err());
    let missing = missing.filter(|error| error.kind() != ErrorKind::Denied);
    let mut checks: Vec<_> = missing
        .map(|error| Check::failed(Step::Leaders, error))
        .collect();
    let leaderless = examined_partitions(survey).filter_map(|(at, _)| {
        let error = survey.view.leader(&at.topic, at.partition).err()?;
        Some((at, error))
    });
    let (leaderless, errors): (Vec<_>, Vec<_>) = leaderless.unzip();
    match (
        errors.into_iter().next(),
        examined_partitions(survey).count(),
    ) {
        (Some(error), _) => checks.push(Check::failed(
            Step::Leaders,
            match leaderless.split_first() {
                Some((_, others @ [_, ..])) => {
                    error.advice(format_args!("Also without one: {}", some_of(others)))
                }
                _ => error,
            },
        )),
        (None, 0) => {}
        (None, count) => {
            let (partitions, topics) = (
                counted(count, "partition"),
                counted(survey.examined().len(), "topic"),
            );
            checks.push(Check::ok(
                Step::Leaders,
                format!("none is missing in {partitions} of {topics}"),
            ));
        }
    }
    checks
}

pub(super) fn in_sync_replicas(survey: &Survey, settings: &TopicSettings) -> Vec<Check> {
    let (mut refusing, mut short, mut whole) = (Vec::new(), Vec::new(), 0);
    for (at, partition) in examined_partitions(survey).filter(|(_, p)| p.leader.is_some()) {
        let (in_sync, replicas) = (partition.in_sync.len(), partition.replicas.len());
        // From Kafka 3.7 a broker asks for no more replicas than there are.
        let least = settings.get(&at.topic, MIN_IN_SYNC).unwrap_or(1);
        let least = if caps_min_in_sync(survey) {
            replicas.min(least)
        } else {
            least
        };
        match () {
            () if in_sync < least => refusing.push(format!("{at} ({in_sync} of {least})")),
            () if in_sync < replicas => short.push(format!("{at} ({in_sync} of {replicas})")),
            () => whole += 1,
        }
    }
    let mut checks = Vec::new();
    if !refusing.is_empty() {
        let error = broker_error(ErrorCode::NOT_ENOUGH_REPLICAS).reworded(format!(
            "fewer replicas are in sync than {MIN_IN_SYNC} asks for, so writes are refused: {}. \
             Bring their brokers back",
            some_of(&refusing)
        ));
        checks.push(Check::failed(Step::Replicas, error));
    }
    if !short.is_empty() {
        let message = format!(
            "not all replicas are in sync: {}. Check the brokers that are behind",
            some_of(&short)
        );
        checks.push(Check::warning(Step::Replicas, message));
    }
    if checks.is_empty() && whole > 0 {
        checks.push(Check::ok(
            Step::Replicas,
            format!("all are in sync in {}", counted(whole, "partition")),
        ));
    }
    checks
}

fn caps_min_in_sync(survey: &Survey) -> bool {
    const FETCH_OF_3_7: i16 = 16;
    let fetch =
        |c: &crate::net::Connection| c.versions().range(steady_kafka_protocol::ApiKey::FETCH);
    survey
        .reached
        .values()
        .filter_map(fetch)
        .all(|range| range.max >= FETCH_OF_3_7)
}

pub(super) fn durability(survey: &Survey, settings: &TopicSettings) -> Vec<Check> {
    let (mut single, mut may_shrink, mut unclean) = (Vec::new(), Vec::new(), Vec::new());
    let topics = survey.examined();
    for topic in &topics {
        let name = format!("{:?}", topic.name);
        if topic.partitions.iter().any(|p| p.replicas.len() == 1) {
            single.push(name.clone());
        } else if settings.get(&topic.name, MIN_IN_SYNC) == Some(1) {
            may_shrink.push(name.clone());
        }
        if settings.get(&topic.name, UNCLEAN) == Some(true) {
            unclean.push(name);
        }
    }
    let risks = [
        (
            single,
            "acks=all means one replica",
            "there is no other, and records go with its disk. Raise the replication factor",
        ),
        (
            may_shrink,
            "acks=all can come to mean one replica",
            "min.insync.replicas is 1. With three replicas, set it to 2",
        ),
        (
            unclean,
            "unclean leader election is on",
            "a replica that is behind may take over and drop acknowledged records. Set unclean.leader.election.enable to false",
        ),
    ];
    let risks = risks.into_iter().filter(|(topics, ..)| !topics.is_empty());
    let warn = |(topics, risk, why): (Vec<_>, _, _)| {
        Check::warning(
            Step::Durability,
            format!("{risk} for {}: {why}", some_of(&topics)),
        )
    };
    let mut checks: Vec<_> = risks.map(warn).collect();
    match settings.0.values().find_map(|found| found.as_ref().err()) {
        Some(error) if error.kind() == ErrorKind::Unsupported => checks.push(Check::unknown(
            Step::Durability,
            "the brokers do not offer DescribeConfigs, so settings cannot be read. In Kafka before 0.11, unclean leader election is on unless it was turned off",
        )),
        Some(error) => checks.push(Check::unknown(Step::Durability, error)),
        None if checks.is_empty() && !topics.is_empty() => {
            checks.push(Check::ok(Step::Durability, "acks=all means two replicas or more, and elections are clean"));
        }
        None => {}
    }
    checks
}
