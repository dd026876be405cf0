//! The idempotent and transactional producers that a partition's leader remembers.

use steady_kafka_protocol::messages::{DescribeProducersRequest, describe_producers};

use super::call::{Answers, BrokerCall, by_partition, check_with, keys, known, request_topics};
use super::facts::facts;
use super::operation::Operation;
use super::route::Route;
use super::{Admin, Results};
use crate::TopicPartition;

const DESCRIBE: Operation = Operation::reads("describe the producers of", "Read on the topic");

facts! {
    /// What one producer last wrote to a partition.
    struct ProducerInfo {
        /// Its producer id.
        id: i64,
        /// Its epoch.
        epoch: i32,
        /// The sequence number of its last record.
        last_sequence: i32,
        /// The time of its last record, in milliseconds since 1970.
        last_timestamp_millis: Option<i64>,
        /// Where its open transaction begins. Readers of committed records wait there.
        transaction_start: Option<i64>,
    }
}

impl Admin {
    /// The producers of each partition, by id. Needs Kafka 2.8.
    pub async fn describe_producers(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Results<TopicPartition, Vec<ProducerInfo>> {
        self.run(DESCRIBE, keys(partitions), Route::leader, describe)
            .await
    }
}

async fn describe(
    call: BrokerCall,
    partitions: Vec<(TopicPartition, ())>,
) -> Answers<TopicPartition, Vec<ProducerInfo>> {
    let topics = request_topics(
        &partitions,
        |index, ()| index,
        |name, partition_indexes| describe_producers::RequestTopic {
            name,
            partition_indexes,
        },
    );
    let reply = call.send(&DescribeProducersRequest { topics }).await?;
    Ok(by_partition(
        reply.topics,
        |t| (t.name, t.partitions),
        |p| {
            let producers = p.active_producers.iter().map(|producer| ProducerInfo {
                id: producer.producer_id.0,
                epoch: producer.producer_epoch,
                last_sequence: producer.last_sequence,
                last_timestamp_millis: known(producer.last_timestamp),
                transaction_start: known(producer.current_txn_start_offset),
            });
            let mut producers: Vec<_> = producers.collect();
            producers.sort_by_key(|producer| producer.id);
            (
                p.partition_index,
                check_with(p.error_code, p.error_message).map(|()| producers),
            )
        },
    ))
}
