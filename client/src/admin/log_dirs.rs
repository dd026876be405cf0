//! What the brokers' disks hold, and moving replicas between the disks of one broker.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{
    AlterReplicaLogDirsRequest, DescribeLogDirsRequest, alter_replica_log_dirs as alter,
};

use super::call::{Answers, BrokerCall, by_partition, check, keys, known, request_topics};
use super::facts::facts;
use super::operation::Operation;
use super::route::Route;
use super::{Admin, Results};
use crate::TopicPartition;
use crate::error::{Annotate, Error, ErrorKind, Result, broker_error};

const DESCRIBE: Operation = Operation::reads(
    "describe the log directories of broker",
    "Describe on the cluster",
);
const MOVE: Operation = Operation::sets("move the replica of", "Alter on the cluster");

facts! {
    /// One of a broker's `log.dirs`.
    struct LogDirInfo {
        /// Its path on the broker.
        path: String => &str,
        /// Why it cannot be used, if it cannot.
        error: Option<Error> => Option<&Error>,
        /// The size of its volume, from Kafka 3.3.
        total_bytes: Option<i64>,
        /// The room left on its volume, from Kafka 3.3.
        usable_bytes: Option<i64>,
        /// What it holds, sorted.
        replicas: Vec<ReplicaInfo> => &[ReplicaInfo],
    }

    /// A replica on a disk.
    struct ReplicaInfo {
        /// Its partition.
        partition: TopicPartition => &TopicPartition,
        /// Its size.
        bytes: i64,
        /// How many offsets it is behind.
        lag: i64,
        /// Whether it is a future replica: an unfinished copy that will replace the one on another disk.
        is_future: bool,
    }
}

impl Admin {
    /// The directories of each live broker. Needs Kafka 1.0.
    ///
    /// # Errors
    ///
    /// If no broker says which brokers there are.
    pub async fn describe_log_dirs(&self) -> Result<Results<i32, Vec<LogDirInfo>>> {
        self.run_everywhere(DESCRIBE, describe).await
    }

    /// Begins to move a broker's replicas to another of its directories. Needs Kafka 1.1.
    pub async fn move_to_log_dir(
        &self,
        broker: i32,
        path: &str,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Results<TopicPartition> {
        let ask = |call, partitions| relocate(call, path, partitions);
        self.run(MOVE, keys(partitions), |_| Route::Broker(broker), ask)
            .await
    }
}

async fn describe(call: BrokerCall) -> Result<Vec<LogDirInfo>> {
    let reply = call.send(&DescribeLogDirsRequest { topics: None }).await?;
    check(reply.error_code)?;
    // Every broker has a directory. Before Kafka 3.2, an empty list means a denial.
    if reply.results.is_empty() {
        return Err(broker_error(ErrorCode::CLUSTER_AUTHORIZATION_FAILED));
    }
    let dirs = reply.results.into_iter().map(|dir| {
        let mut replicas = by_partition(
            dir.topics,
            |t| (t.name, t.partitions),
            |p| (p.partition_index, p),
        );
        replicas.sort_by(|(a, _), (b, _)| a.cmp(b));
        let replicas = replicas.into_iter().map(|(partition, p)| ReplicaInfo {
            partition,
            bytes: p.partition_size,
            lag: p.offset_lag,
            is_future: p.is_future_key,
        });
        LogDirInfo {
            path: dir.log_dir,
            error: check(dir.error_code).err(),
            total_bytes: known(dir.total_bytes),
            usable_bytes: known(dir.usable_bytes),
            replicas: replicas.collect(),
        }
    });
    let mut dirs: Vec<_> = dirs.collect();
    dirs.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(dirs)
}

async fn relocate(
    call: BrokerCall,
    path: &str,
    partitions: Vec<(TopicPartition, ())>,
) -> Answers<TopicPartition> {
    let topics = request_topics(
        &partitions,
        |index, ()| index,
        |name, partitions| alter::RequestTopic { name, partitions },
    );
    let dirs = vec![alter::RequestDir {
        path: path.into(),
        topics,
    }];
    let reply = call.send(&AlterReplicaLogDirsRequest { dirs }).await?;
    Ok(by_partition(
        reply.results,
        |t| (t.topic_name, t.partitions),
        |p| {
            let result = check(p.error_code).map_err(|error| match p.error_code {
                // Nothing says that the replica is on its way here, so waiting would not help.
                ErrorCode::REPLICA_NOT_AVAILABLE => error.with_kind(ErrorKind::UnknownPartition),
                _ => error,
            });
            (p.partition_index, result)
        },
    ))
}
