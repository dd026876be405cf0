//! Whether a cooperative member may keep its partitions while it joins again.
//!
//! The member offers eager assignors too, so that older clients can enter its group. If the group
//! chooses one of those, the leader reassigns every partition at once. That cannot happen if all
//! members vote for the same cooperative assignor. Such members list one more protocol, which is
//! never chosen.
//!
//! A coordinator checks a JoinGroup's protocols before its member id. The probe is a JoinGroup with
//! only that protocol, from a member that does not exist. It changes nothing, and its error is
//! UNKNOWN_MEMBER_ID only if every member lists the protocol.

use steady_kafka_client::internal::Versions;
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{JoinGroupRequest, join_group};

use crate::group::assignor::AnyAssignor;

const PROTOCOL: &str = "steady-votes-cooperative";
const NOBODY: &str = "steady-probe";
const FIRST_WITH_INSTANCE_ID: i16 = 5;

pub(super) fn may_turn_eager(offered: &[AnyAssignor]) -> bool {
    !offered.iter().all(AnyAssignor::is_cooperative)
}

/// The protocol that a member lists after the assignors that it offers, if any.
pub(super) fn declaration(offered: &[AnyAssignor]) -> Option<join_group::Protocol> {
    let votes_cooperative = offered.first().is_some_and(AnyAssignor::is_cooperative);
    (votes_cooperative && may_turn_eager(offered)).then(|| protocol(offered))
}

fn protocol(offered: &[AnyAssignor]) -> join_group::Protocol {
    let custom = offered.first().and_then(AnyAssignor::custom);
    join_group::Protocol {
        name: custom.map_or(PROTOCOL.into(), |it| format!("{PROTOCOL}-{}", it.name)),
        ..Default::default()
    }
}

pub(super) fn request(
    join: JoinGroupRequest,
    offered: &[AnyAssignor],
    versions: &Versions,
) -> JoinGroupRequest {
    let version = versions.highest::<JoinGroupRequest>().unwrap_or_default();
    JoinGroupRequest {
        member_id: NOBODY.into(),
        // A group that has moved to the consumer protocol admits any member id that is not static.
        group_instance_id: (version >= FIRST_WITH_INSTANCE_ID).then(|| NOBODY.into()),
        protocols: vec![protocol(offered)],
        ..join
    }
}

pub(super) fn all_vote_cooperative(code: ErrorCode) -> bool {
    code == ErrorCode::UNKNOWN_MEMBER_ID
}
