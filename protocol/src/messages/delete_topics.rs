//! Deleting topics.

use crate::schema::schema;
use crate::{ErrorCode, TopicId};

schema! {
    api DELETE_TOPICS: DeleteTopicsRequest => DeleteTopicsResponse,
        versions 0..=6, flexible 4.., client_throttles 2..;

    /// Topics to delete.
    struct DeleteTopicsRequest {
        topics: Vec<RequestTopic> [6..],
        topic_names: Vec<String> [0..=5, ignorable],
        timeout_ms: i32 [0..],
    }

    /// A topic, by name or by id but not both.
    struct RequestTopic {
        name: Option<String> [6..],
        topic_id: TopicId [6..],
    }

    /// Which topics were deleted.
    struct DeleteTopicsResponse {
        throttle_time_ms: i32 [1.., ignorable],
        responses: Vec<ResponseTopic> [0..],
    }

    /// The result for one topic.
    struct ResponseTopic {
        name: Option<String> [0.., nullable_from 6] = Some(String::new()),
        topic_id: TopicId [6.., ignorable],
        error_code: ErrorCode [0..],
        error_message: Option<String> [5.., ignorable],
    }
}
