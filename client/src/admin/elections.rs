//! Having the controller choose leaders anew.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{ElectLeadersRequest, elect_leaders};

use super::call::{
    Answers, BROKER_TIMEOUT_MS, BrokerCall, by_partition, check, check_with, keys, request_topics,
};
use super::operation::Operation;
use super::route::Route;
use super::{Admin, Results};
use crate::TopicPartition;

const ELECT: Operation = Operation::sets("elect a leader for", "Alter on the cluster");

/// Which replica is to lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Election {
    /// The first of its replicas, if that is in sync. Needs Kafka 2.2.
    Preferred,
    /// For a partition without a leader, any live replica. Records that it lacks are lost for good.
    /// Needs Kafka 2.4.
    UncleanLosingRecords,
}

impl Admin {
    /// Holds elections, and says of each partition whether one was needed.
    pub async fn elect_leaders(
        &self,
        election: Election,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Results<TopicPartition, bool> {
        let ask = |call, partitions| elect(call, election, partitions);
        self.run(ELECT, keys(partitions), |_| Route::Controller, ask)
            .await
    }
}

async fn elect(
    call: BrokerCall,
    election: Election,
    partitions: Vec<(TopicPartition, ())>,
) -> Answers<TopicPartition, bool> {
    let topics = request_topics(
        &partitions,
        |index, ()| index,
        |topic, partitions| elect_leaders::RequestTopic { topic, partitions },
    );
    let request = ElectLeadersRequest {
        election_type: (election == Election::UncleanLosingRecords).into(),
        topic_partitions: Some(topics),
        timeout_ms: BROKER_TIMEOUT_MS,
    };
    let reply = call.send(&request).await?;
    check(reply.error_code)?;
    Ok(by_partition(
        reply.replica_election_results,
        |t| (t.topic, t.partition_result),
        |p| match p.error_code {
            ErrorCode::ELECTION_NOT_NEEDED => (p.partition_id, Ok(false)),
            code => (
                p.partition_id,
                check_with(code, p.error_message).map(|()| true),
            ),
        },
    ))
}
