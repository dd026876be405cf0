//! What this principal may do, as the brokers themselves say (KIP-430). Nothing is tried out.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{MetadataRequest, metadata};

use super::{Check, Step, Survey};
use crate::admin::AclOperation;
use crate::cluster::CoordinatorKey;
use crate::error::{Annotate, ErrorKind, Result, broker_error};

/// The first version of Metadata that has `topic_authorized_operations`.
const FIRST_WITH_RIGHTS: i16 = 8;
/// The value of `authorized_operations` from a broker that was not asked for it, or cannot tell.
const OPERATIONS_OMITTED: i32 = i32::MIN;

fn may(rights: i32, operation: AclOperation) -> bool {
    rights & 1 << operation.code() != 0
}

pub(super) fn for_group(key: &CoordinatorKey, rights: i32) -> Check {
    match rights {
        OPERATIONS_OMITTED => Check::unknown(
            Step::Rights,
            format!("{key} may be described; the broker does not say whether it may be joined"),
        ),
        _ if may(rights, AclOperation::Read) => {
            Check::ok(Step::Rights, format!("{key} may be joined"))
        }
        _ => {
            let message = format!("access to {key} is denied. Grant this principal Read on it");
            Check::failed(
                Step::Rights,
                broker_error(ErrorCode::GROUP_AUTHORIZATION_FAILED).reworded(message),
            )
        }
    }
}

pub(super) async fn check(survey: &Survey) -> Vec<Check> {
    let denied = survey
        .topics
        .iter()
        .filter_map(|name| survey.view.topic(name).err());
    let denied = denied.filter(|error| error.kind() == ErrorKind::Denied);
    let mut checks: Vec<_> = denied
        .map(|error| Check::failed(Step::Rights, error))
        .collect();
    if survey.named().is_empty() {
        return checks;
    }
    match survey.in_time(ask_rights(survey)).await {
        Ok(None) => checks.push(Check::unknown(
            Step::Rights,
            "the brokers do not say who may write to a topic, as Kafka does from 2.3",
        )),
        Ok(Some(topics)) => checks.extend(topics.into_iter().map(|topic| for_topic(survey, topic))),
        Err(error) => checks.push(Check::unknown(
            Step::Rights,
            error.context("the rights to topics cannot be told"),
        )),
    }
    checks
}

async fn ask_rights(survey: &Survey) -> Result<Option<Vec<metadata::ResponseTopic>>> {
    let topics = survey
        .named()
        .into_iter()
        .map(|topic| metadata::RequestTopic {
            name: Some(topic.name.to_string()),
            ..Default::default()
        });
    let request = MetadataRequest {
        topics: Some(topics.collect()),
        allow_auto_topic_creation: false,
        include_topic_authorized_operations: true,
        ..Default::default()
    };
    for connection in survey.reached.values() {
        if connection.versions().highest::<MetadataRequest>()? >= FIRST_WITH_RIGHTS {
            return Ok(Some(connection.call(&request).await?.topics));
        }
    }
    Ok(None)
}

/// With a group, the topic must be readable. Without one, Read or Write is enough.
fn for_topic(survey: &Survey, topic: metadata::ResponseTopic) -> Check {
    let (name, rights) = (
        topic.name.unwrap_or_default(),
        topic.topic_authorized_operations,
    );
    let passed = |what| Check::ok(Step::Rights, format!("topic {name:?} may be {what}"));
    let missing = match (
        may(rights, AclOperation::Read),
        may(rights, AclOperation::Write),
    ) {
        _ if rights == OPERATIONS_OMITTED => {
            return Check::unknown(
                Step::Rights,
                format!("the broker does not say who may use topic {name:?}"),
            );
        }
        (true, true) => return passed("read and written"),
        (true, false) => return passed("read, but not written"),
        (false, _) if survey.group.is_some() => "Read",
        (false, true) => return passed("written, but not read"),
        (false, false) => "Read or Write",
    };
    let message =
        format!("access to topic {name:?} is denied. Grant this principal {missing} on it");
    let error = broker_error(ErrorCode::TOPIC_AUTHORIZATION_FAILED).reworded(message);
    Check::failed(Step::Rights, error.with_topic(&name))
}
