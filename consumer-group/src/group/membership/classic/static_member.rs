//! Whether a static member that restarts may keep the assignment of its predecessor.
//!
//! The coordinator gives it that assignment without a rebalance, whatever has changed meanwhile.

use std::collections::BTreeSet;

use steady_kafka_client::internal::Versions;
use steady_kafka_protocol::messages::DescribeGroupsRequest;
use steady_kafka_protocol::messages::describe_groups::{Group, Member};

use crate::group::assignor;
use crate::group::membership::GroupContext;

const FIRST_WITH_INSTANCE_ID: i16 = 4;
/// The length of the hyphen and the UUID that end a member id.
const SUFFIX: usize = 37;

/// The member that has this instance id. Kafka 2.3 tells it only as the start of the member id.
pub(super) fn predecessor<'a>(
    group: &'a Group,
    instance_id: &str,
    versions: &Versions,
) -> Option<&'a Member> {
    let version = versions
        .highest::<DescribeGroupsRequest>()
        .unwrap_or_default();
    group.members.iter().find(|member| {
        let id = &member.member_id;
        let prefix = id.get(..id.len().saturating_sub(SUFFIX));
        match version {
            FIRST_WITH_INSTANCE_ID.. => member.group_instance_id.as_deref() == Some(instance_id),
            _ => prefix == Some(instance_id),
        }
    })
}

/// Whether `predecessor` subscribed to the same topics, and each of their partitions has an owner.
/// That cannot be told while the group is rebalancing.
pub(super) fn is_up_to_date(
    group: &Group,
    predecessor: &Member,
    context: &GroupContext<'_>,
) -> bool {
    let assignments = group.members.iter();
    let owned: BTreeSet<_> = assignments
        .filter_map(|member| assignor::parse_assignment(&member.member_assignment).ok())
        .flatten()
        .collect();
    group.group_state == "Stable"
        && assignor::parse_topics(&predecessor.member_metadata)
            .is_ok_and(|was| was == **context.topics)
        && context
            .view
            .partitions(context.topics.iter())
            .is_subset(&owned)
}
