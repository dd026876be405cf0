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
    alter_client_quotas::{AlterClientQuotasRequest, AlterClientQuotasResponse},
    alter_partition_reassignments::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse},
    alter_replica_log_dirs::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse},
    alter_share_group_offsets::{AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse},
    alter_user_scram_credentials::{AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse},
    api_versions::{ApiVersionsRequest, ApiVersionsResponse},
    consumer_group_describe::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse},
    consumer_group_heartbeat::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse},
    create_acls::{CreateAclsRequest, CreateAclsResponse},
    create_delegation_token::{CreateDelegationTokenRequest, CreateDelegationTokenResponse},
    create_partitions::{CreatePartitionsRequest, CreatePartitionsResponse},
    create_topics::{CreateTopicsRequest, CreateTopicsResponse},
    delete_acls::{DeleteAclsRequest, DeleteAclsResponse},
    delete_groups::{DeleteGroupsRequest, DeleteGroupsResponse},
    delete_records::{DeleteRecordsRequest, DeleteRecordsResponse},
    delete_share_group_offsets::{DeleteShareGroupOffsetsRequest, DeleteShareGroupOffsetsResponse},
    delete_topics::{DeleteTopicsRequest, DeleteTopicsResponse},
    describe_acls::{DescribeAclsRequest, DescribeAclsResponse},
    describe_client_quotas::{DescribeClientQuotasRequest, DescribeClientQuotasResponse},
    describe_configs::{DescribeConfigsRequest, DescribeConfigsResponse},
    describe_delegation_token::{DescribeDelegationTokenRequest, DescribeDelegationTokenResponse},
    describe_groups::{DescribeGroupsRequest, DescribeGroupsResponse},
    describe_log_dirs::{DescribeLogDirsRequest, DescribeLogDirsResponse},
    describe_producers::{DescribeProducersRequest, DescribeProducersResponse},
    describe_share_group_offsets::{DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponse},
    describe_transactions::{DescribeTransactionsRequest, DescribeTransactionsResponse},
    describe_user_scram_credentials::{DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse},
    elect_leaders::{ElectLeadersRequest, ElectLeadersResponse},
    end_txn::{EndTxnRequest, EndTxnResponse},
    expire_delegation_token::{ExpireDelegationTokenRequest, ExpireDelegationTokenResponse},
    fetch::{FetchRequest, FetchResponse},
    find_coordinator::{FindCoordinatorRequest, FindCoordinatorResponse},
    get_telemetry_subscriptions::{GetTelemetrySubscriptionsRequest, GetTelemetrySubscriptionsResponse},
    heartbeat::{HeartbeatRequest, HeartbeatResponse},
    incremental_alter_configs::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse},
    init_producer_id::{InitProducerIdRequest, InitProducerIdResponse},
    join_group::{JoinGroupRequest, JoinGroupResponse},
    leave_group::{LeaveGroupRequest, LeaveGroupResponse},
    list_groups::{ListGroupsRequest, ListGroupsResponse},
    list_offsets::{ListOffsetsRequest, ListOffsetsResponse},
    list_partition_reassignments::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse},
    list_transactions::{ListTransactionsRequest, ListTransactionsResponse},
    metadata::{MetadataRequest, MetadataResponse},
    offset_commit::{OffsetCommitRequest, OffsetCommitResponse},
    offset_delete::{OffsetDeleteRequest, OffsetDeleteResponse},
    offset_fetch::{OffsetFetchRequest, OffsetFetchResponse},
    offset_for_leader_epoch::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse},
    produce::{ProduceRequest, ProduceResponse},
    push_telemetry::{PushTelemetryRequest, PushTelemetryResponse},
    renew_delegation_token::{RenewDelegationTokenRequest, RenewDelegationTokenResponse},
    sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse},
    sasl_handshake::{SaslHandshakeRequest, SaslHandshakeResponse},
    share_acknowledge::{ShareAcknowledgeRequest, ShareAcknowledgeResponse},
    share_fetch::{ShareFetchRequest, ShareFetchResponse},
    share_group_describe::{ShareGroupDescribeRequest, ShareGroupDescribeResponse},
    share_group_heartbeat::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse},
    sync_group::{SyncGroupRequest, SyncGroupResponse},
    txn_offset_commit::{TxnOffsetCommitRequest, TxnOffsetCommitResponse},
}
