//! The first step of a classic rebalance: gathering the members.

use bytes::Bytes;

use crate::ErrorCode;
use crate::schema::schema;

schema! {
    api JOIN_GROUP: JoinGroupRequest => JoinGroupResponse,
        versions 0..=9, flexible 6.., client_throttles 3..;

    /// Asks for a place in the next generation.
    struct JoinGroupRequest {
        group_id: String [0..],
        session_timeout_ms: i32 [0..],
        rebalance_timeout_ms: i32 [1.., ignorable] = -1,
        /// Empty until the coordinator has given one.
        member_id: String [0..],
        group_instance_id: Option<String> [5..],
        protocol_type: String [0..],
        /// In order of preference.
        protocols: Vec<Protocol> [0..],
        reason: Option<String> [8.., ignorable],
    }

    /// An assignor that the member offers, and its subscription.
    struct Protocol {
        name: String [0..],
        metadata: Bytes [0..],
    }

    /// The new generation.
    struct JoinGroupResponse {
        throttle_time_ms: i32 [2.., ignorable],
        error_code: ErrorCode [0..],
        generation_id: i32 [0..] = -1,
        protocol_type: Option<String> [7.., ignorable],
        protocol_name: Option<String> [0.., nullable_from 7] = Some(String::new()),
        leader: String [0..],
        skip_assignment: bool [9..],
        member_id: String [0..],
        /// Only the leader gets these.
        members: Vec<Member> [0..],
    }

    /// A member and its subscription.
    struct Member {
        member_id: String [0..],
        group_instance_id: Option<String> [5.., ignorable],
        metadata: Bytes [0..],
    }
}
