//! Membership of a group in which the broker assigns (KIP-848).

use crate::schema::schema;
use crate::{ErrorCode, TopicId};

schema! {
    api CONSUMER_GROUP_HEARTBEAT: ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse,
        versions 0..=1, flexible 0.., client_throttles 0..;

    /// Joins, stays or leaves. A field at its default has not changed.
    struct ConsumerGroupHeartbeatRequest {
        group_id: String [0..],
        member_id: String [0..],
        /// 0 joins, -1 leaves, and -2 leaves for a while as a static member.
        member_epoch: i32 [0..],
        instance_id: Option<String> [0..],
        rack_id: Option<String> [0..],
        rebalance_timeout_ms: i32 [0..] = -1,
        subscribed_topic_names: Option<Vec<String>> [0..],
        subscribed_topic_regex: Option<String> [1..],
        server_assignor: Option<String> [0..],
        /// What the member owns.
        topic_partitions: Option<Vec<TopicPartitions>> [0..],
    }

    /// Some partitions of one topic.
    struct TopicPartitions {
        topic_id: TopicId [0..],
        partitions: Vec<i32> [0..],
    }

    /// The member's epoch, and its assignment if that has changed.
    struct ConsumerGroupHeartbeatResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..],
        member_id: Option<String> [0..],
        member_epoch: i32 [0..],
        heartbeat_interval_ms: i32 [0..],
        assignment: Option<Assignment> [0..],
    }

    /// All that the member is to own.
    struct Assignment {
        topic_partitions: Vec<TopicPartitions> [0..],
    }
}
