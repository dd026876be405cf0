//! Whether groups have a coordinator: every group, and the one that was named.
//!
//! FindCoordinator is never sent, because it makes a broker create the offsets topic. Every broker
//! is asked about the group instead, and the one that does not refuse is its coordinator.

use futures::future::join_all;
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{DescribeGroupsRequest, describe_groups};

use super::report::{counted, some_of};
use super::{Check, Step, Survey};
use crate::admin::ConfigResource;
use crate::cluster::{CoordinatorKey, Topic};
use crate::error::{Annotate, Error, ErrorKind, Result, broker_error};
use crate::net::Connection;

pub(super) const TOPIC: &str = "__consumer_offsets";
const REPLICATION_FACTOR: &str = "offsets.topic.replication.factor";

/// The first version that says what the principal may do (KIP-430).
const FIRST_WITH_RIGHTS: i16 = 3;

#[derive(Default)]
pub(super) struct Coordinators {
    pub(super) checks: Vec<Check>,
    /// Whether a broker has answered for the named group, so that the offsets topic exists.
    pub(super) serves_group: bool,
}

pub(super) async fn check(survey: &Survey) -> Coordinators {
    let (own, all) = tokio::join!(biased; named_group(survey), all_groups(survey));
    Coordinators {
        checks: own.checks.into_iter().chain(all).collect(),
        ..own
    }
}

async fn named_group(survey: &Survey) -> Coordinators {
    let Some(key) = &survey.group else {
        return Coordinators::default();
    };
    let answers = survey
        .reached
        .values()
        .map(|connection| survey.in_time(ask(connection, key)));
    let answers = join_all(Vec::from_iter(answers)).await;
    let topic = survey.view.topic(TOPIC);
    let mut cause = broker_error(ErrorCode::COORDINATOR_NOT_AVAILABLE);
    for (connection, answer) in survey.reached.values().zip(answers) {
        match answer {
            Ok(group) => {
                let leader = topic.map(|t| {
                    format!(
                        ", the leader of {TOPIC} partition {}",
                        key.partition(t.partitions.len())
                    )
                });
                let message = format!(
                    "{key} is coordinated by {}{}",
                    connection.broker(),
                    leader.unwrap_or_default()
                );
                let rights = super::rights::for_group(key, group.authorized_operations);
                return Coordinators {
                    checks: vec![Check::ok(Step::Coordinator, message), rights],
                    serves_group: true,
                };
            }
            Err(error) if error.kind() == ErrorKind::Denied => {
                let checks = vec![super::rights::for_group(key, 0)];
                return Coordinators {
                    checks,
                    serves_group: false,
                };
            }
            Err(error) if error.code() == Some(ErrorCode::NOT_COORDINATOR.0) => {}
            Err(error) => cause = error,
        }
    }
    let error = match topic {
        Err(why) if why.kind() == ErrorKind::UnknownTopic => return Coordinators::default(),
        Err(_) => key
            .explain(cause, &survey.view)
            .advice("If no group has ever used this cluster, the first consumer mends this"),
        Ok(_) => key.explain(cause, &survey.view),
    };
    Coordinators {
        checks: vec![Check::failed(Step::Coordinator, error)],
        serves_group: false,
    }
}

async fn all_groups(survey: &Survey) -> Vec<Check> {
    match survey.view.topic(TOPIC) {
        Ok(topic) => offsets_partitions(survey, topic),
        Err(why) if why.kind() == ErrorKind::UnknownTopic => {
            vec![before_first_group(survey).await]
        }
        Err(why) if why.kind() == ErrorKind::Denied => {
            let message = format!(
                "this principal may not describe {TOPIC}, so the coordinators of other groups cannot be seen"
            );
            vec![Check::unknown(Step::Coordinator, message)]
        }
        Err(why) => vec![Check::failed(Step::Coordinator, why)],
    }
}

fn offsets_partitions(survey: &Survey, topic: &Topic) -> Vec<Check> {
    let total = topic.partitions.len();
    let dead = (0..total as i32)
        .filter_map(|index| Some((index, survey.view.leader(TOPIC, index).err()?)));
    let (dead, errors): (Vec<_>, Vec<Error>) = dead.unzip();
    let mut checks = vec![match errors.into_iter().next() {
        Some(error) => Check::failed(
            Step::Coordinator,
            error.context(format_args!(
                "no group can work whose id falls on {} of the {total} partitions of {TOPIC} ({})",
                dead.len(),
                some_of(&dead),
            )),
        ),
        None => Check::ok(
            Step::Coordinator,
            format!(
                "no leader is missing in {} of {TOPIC}",
                counted(total, "partition")
            ),
        ),
    }];
    if survey.view.brokers.len() > 1 && topic.partitions.iter().any(|p| p.replicas.len() == 1) {
        let message = format!(
            "{TOPIC} has one replica, so the loss of any broker stops some groups. Raise its replication factor"
        );
        checks.push(Check::warning(Step::Durability, message));
    }
    checks
}

/// Brokers create the offsets topic for the first group, unless they are fewer than its replicas.
async fn before_first_group(survey: &Survey) -> Check {
    let brokers = survey.view.brokers.len();
    match wanted_replicas(survey).await {
        Some(wanted) if wanted > brokers => {
            let message = format!(
                "no group can work: {TOPIC} cannot be created, since {REPLICATION_FACTOR} is {wanted} and the cluster has {}. \
                 Start more, or lower that setting",
                counted(brokers, "live broker")
            );
            Check::failed(
                Step::Coordinator,
                broker_error(ErrorCode::COORDINATOR_NOT_AVAILABLE).reworded(message),
            )
        }
        _ => Check::unknown(
            Step::Coordinator,
            format!("{TOPIC} is not listed. The brokers create it for the first group"),
        ),
    }
}

async fn wanted_replicas(survey: &Survey) -> Option<usize> {
    let broker = vec![(ConfigResource::Broker(survey.reached.keys().next()?.0), ())];
    let asking = async {
        survey
            .admin
            .some_configs(broker, Some(&[REPLICATION_FACTOR]))
            .await
            .only()
    };
    survey
        .in_time(asking)
        .await
        .ok()?
        .first()?
        .value()?
        .parse()
        .ok()
}

async fn ask(connection: &Connection, key: &CoordinatorKey) -> Result<describe_groups::Group> {
    let request = DescribeGroupsRequest {
        groups: vec![key.id().into()],
        include_authorized_operations: connection.versions().highest::<DescribeGroupsRequest>()?
            >= FIRST_WITH_RIGHTS,
    };
    // Version 6 calls a new group, or one of another kind, an error and leaves out the rights.
    let version = connection
        .versions()
        .highest_up_to::<DescribeGroupsRequest>(5)?;
    let mut reply = connection
        .send(&request, version, std::time::Duration::ZERO)
        .await?;
    let group = reply
        .groups
        .pop()
        .ok_or_else(|| Error::new(ErrorKind::Protocol, "the reply leaves the group out"))?;
    match group.error_code {
        ErrorCode::NONE => Ok(group),
        code => Err(broker_error(code)),
    }
}
