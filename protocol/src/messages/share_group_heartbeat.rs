//! Membership of a share group (KIP-932).

use crate::schema::schema;
use crate::{ErrorCode, TopicId};

schema! {
    api SHARE_GROUP_HEARTBEAT: ShareGroupHeartbeatRequest => ShareGroupHeartbeatResponse,
        versions 1..=1, flexible 0.., client_throttles 0..;

    /// Joins, stays or leaves. A field at its default has not changed.
    struct ShareGroupHeartbeatRequest {
        group_id: String [0..],
        /// Chosen by the member.
        member_id: String [0..],
        /// 0 joins and -1 leaves.
        member_epoch: i32 [0..],
        rack_id: Option<String> [0..],
        subscribed_topic_names: Option<Vec<String>> [0..],
    }

    /// The member's epoch, and its assignment if that may have changed.
    struct ShareGroupHeartbeatResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..],
        member_id: Option<String> [0..],
        member_epoch: i32 [0..],
        heartbeat_interval_ms: i32 [0..],
        assignment: Option<Assignment> [0..],
    }

    /// All that the member is to read. Other members may read the same.
    struct Assignment {
        topic_partitions: Vec<TopicPartitions> [0..],
    }

    /// Some partitions of one topic.
    struct TopicPartitions {
        topic_id: TopicId [0..],
        partitions: Vec<i32> [0..],
    }
}
