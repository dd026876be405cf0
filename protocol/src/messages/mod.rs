//! Requests and responses, one module for each API.
//!
//! Top-level structs and all fields carry Apache Kafka's names, and `Default` gives Kafka's
//! defaults. Beware that for some optional fields this is `Some` of an empty value.
//!
//! A field at its default may be encoded in a version that lacks it. Any other value is an error
//! there, unless the protocol allows the field to be dropped.
//!
//! To add an API, declare it in a file of its own and list it below. The oracle tests and the
//! fuzzer pick it up from that list.

pub mod consumer_protocol;
pub mod sticky_user_data;

macro_rules! apis {
    ($($module:ident::{$request:ident, $response:ident},)*) => {
        $(
            pub mod $module;
            pub use $module::{$request, $response};
        )*

        #[cfg(any(test, feature = "reflect"))]
        pub(crate) const ALL: &[crate::reflect::Api] =
            &[$(crate::reflect::Api::of::<$request>()),*];
    };
}

apis! {
    add_offsets_to_txn::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse},
    add_partitions_to_txn::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse},
    api_versions::{ApiVersionsRequest, ApiVersionsResponse},
    consumer_group_heartbeat::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse},
    create_topics::{CreateTopicsRequest, CreateTopicsResponse},
    delete_topics::{DeleteTopicsRequest, DeleteTopicsResponse},
    describe_configs::{DescribeConfigsRequest, DescribeConfigsResponse},
    describe_groups::{DescribeGroupsRequest, DescribeGroupsResponse},
    end_txn::{EndTxnRequest, EndTxnResponse},
    fetch::{FetchRequest, FetchResponse},
    find_coordinator::{FindCoordinatorRequest, FindCoordinatorResponse},
    heartbeat::{HeartbeatRequest, HeartbeatResponse},
    init_producer_id::{InitProducerIdRequest, InitProducerIdResponse},
    join_group::{JoinGroupRequest, JoinGroupResponse},
    leave_group::{LeaveGroupRequest, LeaveGroupResponse},
    list_groups::{ListGroupsRequest, ListGroupsResponse},
    list_offsets::{ListOffsetsRequest, ListOffsetsResponse},
    metadata::{MetadataRequest, MetadataResponse},
    offset_commit::{OffsetCommitRequest, OffsetCommitResponse},
    offset_fetch::{OffsetFetchRequest, OffsetFetchResponse},
    offset_for_leader_epoch::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse},
    produce::{ProduceRequest, ProduceResponse},
    sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse},
    sasl_handshake::{SaslHandshakeRequest, SaslHandshakeResponse},
    share_acknowledge::{ShareAcknowledgeRequest, ShareAcknowledgeResponse},
    share_fetch::{ShareFetchRequest, ShareFetchResponse},
    share_group_heartbeat::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse},
    sync_group::{SyncGroupRequest, SyncGroupResponse},
    txn_offset_commit::{TxnOffsetCommitRequest, TxnOffsetCommitResponse},
}
