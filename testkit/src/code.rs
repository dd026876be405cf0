//! Kafka's error codes by name, for a [`Fault`](crate::Fault) or a [`TestError`](crate::TestError).
//!
//! They are the numbers that `Error::code` returns. One that is missing here can be given as a number.

use steady_kafka_protocol::ErrorCode;

macro_rules! codes {
    ($($name:ident $meaning:literal)*) => {
        $(
            #[doc = $meaning]
            pub const $name: i16 = ErrorCode::$name.0;
        )*
    };
}

codes! {
    UNKNOWN_SERVER_ERROR "The broker failed in a way that it has no name for."
    OFFSET_OUT_OF_RANGE "The log does not hold the offset."
    CORRUPT_MESSAGE "A batch failed its checksum."
    UNKNOWN_TOPIC_OR_PARTITION "The broker does not know the topic or the partition."
    LEADER_NOT_AVAILABLE "The partition has no leader."
    NOT_LEADER_OR_FOLLOWER "Another broker leads the partition."
    REQUEST_TIMED_OUT "The broker gave up waiting for its replicas or its controller."
    MESSAGE_TOO_LARGE "A batch is larger than the topic allows."
    COORDINATOR_LOAD_IN_PROGRESS "The coordinator is still reading its state."
    COORDINATOR_NOT_AVAILABLE "No broker coordinates the group or the transaction."
    NOT_COORDINATOR "Another broker coordinates the group or the transaction."
    NOT_ENOUGH_REPLICAS "Too few replicas are in sync, and nothing was stored."
    NOT_ENOUGH_REPLICAS_AFTER_APPEND "Too few replicas are in sync, and the leader has stored the batch."
    ILLEGAL_GENERATION "A classic group has moved on without the member."
    UNKNOWN_MEMBER_ID "The group has no such member."
    REBALANCE_IN_PROGRESS "A classic group is rebalancing."
    INVALID_COMMIT_OFFSET_SIZE "A commit is larger than the offsets topic allows."
    TOPIC_AUTHORIZATION_FAILED "The principal lacks a right to the topic."
    GROUP_AUTHORIZATION_FAILED "The principal lacks a right to the group."
    CLUSTER_AUTHORIZATION_FAILED "The principal lacks a right to the cluster."
    TOPIC_ALREADY_EXISTS "A topic of that name exists."
    POLICY_VIOLATION "A rule of the cluster forbids the request."
    CONCURRENT_TRANSACTIONS "The last transaction has not finished ending."
    TRANSACTIONAL_ID_AUTHORIZATION_FAILED "The principal lacks a right to the transactional id."
    FENCED_INSTANCE_ID "Another member has taken over the instance id."
    INVALID_RECORD "The broker refuses a record."
    PRODUCER_FENCED "Another producer has taken over the transactional id."
    FENCED_MEMBER_EPOCH "A group under the consumer protocol has moved on without the member."
    STALE_MEMBER_EPOCH "The member's epoch is too old for a commit."
}
