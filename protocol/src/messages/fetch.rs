//! Reading records.

use bytes::Bytes;

use crate::schema::schema;
use crate::{BrokerId, ErrorCode, LeaderEpoch, ProducerId, TopicId};

schema! {
    api FETCH: FetchRequest => FetchResponse,
        versions 0..=18, flexible 12.., client_throttles 8..;

    /// Asks for records. Within a session it lists only what has changed (KIP-227).
    struct FetchRequest {
        cluster_id: Option<String> [12.., tag 0, ignorable],
        replica_id: BrokerId [0..=14] = BrokerId::NONE,
        replica_state: ReplicaState [15.., tag 1],
        max_wait_ms: i32 [0..],
        min_bytes: i32 [0..],
        max_bytes: i32 [3.., ignorable] = i32::MAX,
        /// 0 reads uncommitted records too; 1 stops at the first open transaction.
        isolation_level: i8 [4.., ignorable],
        session_id: i32 [7.., ignorable],
        /// 0 opens a session. -1 closes it, or does without.
        session_epoch: i32 [7.., ignorable] = -1,
        topics: Vec<RequestTopic> [0..],
        forgotten_topics_data: Vec<ForgottenTopic> [7..],
        rack_id: String [11.., ignorable],
    }

    /// The follower that fetches. Clients leave it at its default.
    struct ReplicaState {
        replica_id: BrokerId [15..] = BrokerId::NONE,
        replica_epoch: i64 [15..] = -1,
    }

    /// The partitions to read of one topic.
    struct RequestTopic {
        topic: String [0..=12, ignorable],
        topic_id: TopicId [13.., ignorable],
        partitions: Vec<RequestPartition> [0..],
    }

    /// Where to read in one partition, and how much.
    struct RequestPartition {
        partition: i32 [0..],
        current_leader_epoch: LeaderEpoch [9.., ignorable],
        fetch_offset: i64 [0..],
        last_fetched_epoch: LeaderEpoch [12..],
        log_start_offset: i64 [5.., ignorable] = -1,
        partition_max_bytes: i32 [0..],
        replica_directory_id: TopicId [17.., tag 0, ignorable],
        high_watermark: i64 [18.., tag 1, ignorable] = i64::MAX,
    }

    /// Partitions to take out of the session.
    struct ForgottenTopic {
        topic: String [7..=12, ignorable],
        topic_id: TopicId [13.., ignorable],
        partitions: Vec<i32> [7..],
    }

    /// Records, and the state of each partition.
    struct FetchResponse {
        throttle_time_ms: i32 [1.., ignorable],
        error_code: ErrorCode [7.., ignorable],
        session_id: i32 [7..],
        responses: Vec<ResponseTopic> [0..],
        node_endpoints: Vec<NodeEndpoint> [16.., tag 0],
    }

    /// The results for one topic.
    struct ResponseTopic {
        topic: String [0..=12, ignorable],
        topic_id: TopicId [13.., ignorable],
        partitions: Vec<ResponsePartition> [0..],
    }

    /// The result for one partition.
    struct ResponsePartition {
        partition_index: i32 [0..],
        error_code: ErrorCode [0..],
        high_watermark: i64 [0..],
        last_stable_offset: i64 [4.., ignorable] = -1,
        log_start_offset: i64 [5.., ignorable] = -1,
        diverging_epoch: DivergingEpoch [12.., tag 0],
        current_leader: CurrentLeader [12.., tag 1],
        snapshot_id: SnapshotId [12.., tag 2],
        aborted_transactions: Option<Vec<AbortedTransaction>> [4.., ignorable] = Some(Vec::new()),
        preferred_read_replica: BrokerId [11..] = BrokerId::NONE,
        /// Whole batches, and perhaps the beginning of one more.
        records: Option<Bytes> [0..],
    }

    /// The last point at which the reader's log and the leader's agree.
    struct DivergingEpoch {
        epoch: LeaderEpoch [12..],
        end_offset: i64 [12..] = -1,
    }

    /// Who leads the partition now (KIP-951).
    struct CurrentLeader {
        leader_id: BrokerId [12..] = BrokerId::NONE,
        leader_epoch: LeaderEpoch [12..],
    }

    /// A snapshot of the metadata log. Only controllers send it.
    struct SnapshotId {
        end_offset: i64 [0..] = -1,
        epoch: LeaderEpoch [0..],
    }

    /// Where an aborted transaction begins.
    struct AbortedTransaction {
        producer_id: ProducerId [4..] = ProducerId(0),
        first_offset: i64 [4..],
    }

    /// Where to reach a leader that this response names.
    struct NodeEndpoint {
        node_id: BrokerId [16..],
        host: String [16..],
        port: i32 [16..],
        rack: Option<String> [16..],
    }
}
