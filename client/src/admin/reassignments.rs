//! Moving replicas between brokers.

use steady_kafka_protocol::BrokerId;
use steady_kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, ListPartitionReassignmentsRequest,
    alter_partition_reassignments as alter,
};

use super::call::{
    Answers, BROKER_TIMEOUT_MS, BrokerCall, by_partition, check_with, ids, request_topics,
};
use super::facts::facts;
use super::operation::Operation;
use super::route::Route;
use super::{Admin, Results};
use crate::TopicPartition;
use crate::error::Result;

const LIST: Operation = Operation::reads("list reassignments", "Describe on the cluster");
const START: Operation = Operation::sets("reassign", "Alter on the cluster");
const CANCEL: Operation = Operation::once("cancel the reassignment of", "Alter on the cluster");

facts! {
    /// A move of replicas that is under way.
    struct Reassignment {
        /// The partition that moves.
        partition: TopicPartition => &TopicPartition,
        /// Its brokers for now, both old and new.
        replicas: Vec<i32> => &[i32],
        /// Those that are catching up.
        adding: Vec<i32> => &[i32],
        /// Those that will drop it afterwards.
        removing: Vec<i32> => &[i32],
    }
}

impl Admin {
    /// The moves that are under way, sorted. Needs Kafka 2.4.
    ///
    /// # Errors
    ///
    /// See [`Admin`].
    pub async fn list_reassignments(&self) -> Result<Vec<Reassignment>> {
        self.run_one(LIST, Route::Controller, list).await
    }

    /// Begins to move each partition to the brokers given, the preferred leader first. The copying
    /// goes on after this returns, as fast as the brokers' throttles allow. Needs Kafka 2.4.
    pub async fn reassign(
        &self,
        targets: impl IntoIterator<Item = (TopicPartition, Vec<i32>)>,
    ) -> Results<TopicPartition> {
        let targets = targets.into_iter().map(|(at, to)| (at, Some(to))).collect();
        self.run(START, targets, |_| Route::Controller, change)
            .await
    }

    /// Stops moves that are under way, and keeps the old replicas. Needs Kafka 2.4.
    pub async fn cancel_reassignments(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Results<TopicPartition> {
        let targets = partitions.into_iter().map(|at| (at, None)).collect();
        self.run(CANCEL, targets, |_| Route::Controller, change)
            .await
    }
}

async fn list(call: BrokerCall) -> Result<Vec<Reassignment>> {
    let request = ListPartitionReassignmentsRequest {
        timeout_ms: BROKER_TIMEOUT_MS,
        topics: None,
    };
    let reply = call.send(&request).await?;
    check_with(reply.error_code, reply.error_message)?;
    let mut moves = by_partition(
        reply.topics,
        |t| (t.name, t.partitions),
        |p| (p.partition_index, p),
    );
    moves.sort_by(|(a, _), (b, _)| a.cmp(b));
    let moves = moves.into_iter().map(|(partition, p)| Reassignment {
        partition,
        replicas: ids(&p.replicas),
        adding: ids(&p.adding_replicas),
        removing: ids(&p.removing_replicas),
    });
    Ok(moves.collect())
}

async fn change(
    call: BrokerCall,
    targets: Vec<(TopicPartition, Option<Vec<i32>>)>,
) -> Answers<TopicPartition> {
    let request = AlterPartitionReassignmentsRequest {
        timeout_ms: BROKER_TIMEOUT_MS,
        topics: request_topics(
            &targets,
            |partition_index, to| alter::RequestPartition {
                partition_index,
                replicas: to
                    .as_ref()
                    .map(|to| to.iter().copied().map(BrokerId).collect()),
            },
            |name, partitions| alter::RequestTopic { name, partitions },
        ),
        ..Default::default()
    };
    let reply = call.send(&request).await?;
    check_with(reply.error_code, reply.error_message)?;
    Ok(by_partition(
        reply.responses,
        |t| (t.name, t.partitions),
        |p| (p.partition_index, check_with(p.error_code, p.error_message)),
    ))
}
