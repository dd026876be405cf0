//! Forgetting a share group's positions, a topic at a time.

use crate::schema::schema;
use crate::{ErrorCode, TopicId};

schema! {
    api DELETE_SHARE_GROUP_OFFSETS: DeleteShareGroupOffsetsRequest => DeleteShareGroupOffsetsResponse,
        versions 0..=0, flexible 0.., client_throttles 0..;

    /// Topics to forget.
    struct DeleteShareGroupOffsetsRequest {
        group_id: String [0..],
        topics: Vec<RequestTopic> [0..],
    }

    /// One topic.
    struct RequestTopic {
        topic_name: String [0..],
    }

    /// Which were forgotten.
    struct DeleteShareGroupOffsetsResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..],
        responses: Vec<ResponseTopic> [0..],
    }

    /// The result for one topic.
    struct ResponseTopic {
        topic_name: String [0..],
        topic_id: TopicId [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..],
    }
}
