//! The state and members of share groups (KIP-932).

use crate::schema::schema;
use crate::{ErrorCode, TopicId};

schema! {
    api SHARE_GROUP_DESCRIBE: ShareGroupDescribeRequest => ShareGroupDescribeResponse,
        versions 1..=1, flexible 1.., client_throttles 1..;

    /// Asks a coordinator about its groups.
    struct ShareGroupDescribeRequest {
        group_ids: Vec<String> [0..],
        include_authorized_operations: bool [0..],
    }

    /// The groups asked about.
    struct ShareGroupDescribeResponse {
        throttle_time_ms: i32 [0..],
        groups: Vec<Group> [0..],
    }

    /// One group.
    struct Group {
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..],
        group_id: String [0..],
        group_state: String [0..],
        group_epoch: i32 [0..],
        assignment_epoch: i32 [0..],
        assignor_name: String [0..],
        members: Vec<Member> [0..],
        authorized_operations: i32 [0..] = i32::MIN,
    }

    /// A member and what it reads.
    struct Member {
        member_id: String [0..],
        rack_id: Option<String> [0..],
        member_epoch: i32 [0..],
        client_id: String [0..],
        client_host: String [0..],
        subscribed_topic_names: Vec<String> [0..],
        assignment: Assignment [0..],
    }

    /// A member's partitions.
    struct Assignment {
        topic_partitions: Vec<TopicPartitions> [0..],
    }

    /// Some partitions of one topic.
    struct TopicPartitions {
        topic_id: TopicId [0..],
        topic_name: String [0..],
        partitions: Vec<i32> [0..],
    }
}
