//! Acquiring records as a member of a share group (KIP-932).

use bytes::Bytes;

use super::share_acknowledge::{CurrentLeader, NodeEndpoint, RequestTopic};
use crate::schema::schema;
use crate::{ErrorCode, TopicId};

schema! {
    api SHARE_FETCH: ShareFetchRequest => ShareFetchResponse,
        versions 1..=2, flexible 0.., client_throttles 0..;

    /// Asks for records from every partition in the session, and may settle earlier ones.
    struct ShareFetchRequest {
        group_id: Option<String> [0..],
        member_id: Option<String> [0..] = Some(String::new()),
        /// 0 opens a session and -1 closes it. In between it counts the requests.
        share_session_epoch: i32 [0..],
        max_wait_ms: i32 [0..],
        min_bytes: i32 [0..],
        max_bytes: i32 [0..] = i32::MAX,
        max_records: i32 [1..],
        batch_size: i32 [1..],
        /// 0 rounds `max_records` up to whole batches, and 1 keeps to it (KIP-1206).
        share_acquire_mode: i8 [2.., ignorable],
        is_renew_ack: bool [2..],
        /// Each of these partitions joins the session.
        topics: Vec<RequestTopic> [0..],
        forgotten_topics_data: Vec<ForgottenTopic> [0..],
    }

    /// Partitions that leave the session.
    struct ForgottenTopic {
        topic_id: TopicId [0..],
        partitions: Vec<i32> [0..],
    }

    /// Batches, and which of their records are now locked for the member.
    struct ShareFetchResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..],
        acquisition_lock_timeout_ms: i32 [1..],
        responses: Vec<ResponseTopic> [0..],
        node_endpoints: Vec<NodeEndpoint> [0..],
    }

    /// The results for one topic.
    struct ResponseTopic {
        topic_id: TopicId [0..],
        partitions: Vec<ResponsePartition> [0..],
    }

    /// The result for one partition.
    struct ResponsePartition {
        partition_index: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..],
        acknowledge_error_code: ErrorCode [0..],
        acknowledge_error_message: Option<String> [0..],
        current_leader: CurrentLeader [0..],
        /// Whole batches, which may also hold records that were not acquired.
        records: Bytes [0..],
        acquired_records: Vec<AcquiredRecords> [0..],
    }

    /// A run of acquired offsets, both ends included. Not every one need have a record.
    struct AcquiredRecords {
        first_offset: i64 [0..],
        last_offset: i64 [0..],
        delivery_count: i16 [0..],
    }
}
