//! Transactional ids, and ending a transaction that holds readers up.

use std::time::Duration;

use steady_kafka_protocol::messages::{
    DescribeTransactionsRequest, InitProducerIdRequest, ListTransactionsRequest,
};

use super::call::{Answers, BrokerCall, check, known, listed, names};
use super::facts::facts;
use super::operation::Operation;
use super::route::Route;
use super::{Admin, Results};
use crate::TopicPartition;
use crate::error::Result;

const RIGHT_TO_SEE: &str = "Describe on the transactional id";
const LIST: Operation = Operation::reads("list the transactions of broker", RIGHT_TO_SEE);
const DESCRIBE: Operation = Operation::reads("describe transactional id", RIGHT_TO_SEE);
const FENCE: Operation = Operation::once("fence transactional id", "Write on the transactional id");

facts! {
    /// A transactional id and its latest transaction.
    struct TransactionInfo {
        /// The id.
        id: String => &str,
        /// The state as the broker names it, such as `Ongoing` or `CompleteCommit`.
        state: String => &str,
        /// The broker that coordinates it.
        coordinator: i32,
        /// The producer id that it has now.
        producer_id: i64,
        /// The producer epoch.
        producer_epoch: i32,
        /// How long a transaction may stay open before the coordinator aborts it.
        timeout: Duration,
        /// When the transaction began, in milliseconds since 1970.
        started_millis: Option<i64>,
        /// The partitions in the transaction while it is open, sorted.
        partitions: Vec<TopicPartition> => &[TopicPartition],
    }
}

impl Admin {
    /// The transactional ids that each live broker coordinates, sorted. Needs Kafka 3.0.
    ///
    /// # Errors
    ///
    /// If no broker says which brokers there are.
    pub async fn list_transactions(&self) -> Result<Results<i32, Vec<String>>> {
        self.run_everywhere(LIST, list).await
    }

    /// Describes transactional ids. Needs Kafka 3.0.
    pub async fn describe_transactions(
        &self,
        ids: impl IntoIterator<Item: Into<String>>,
    ) -> Results<String, TransactionInfo> {
        self.run(DESCRIBE, names(ids), |id| Route::transaction(id), describe)
            .await
    }

    /// Aborts the open transaction of each id and fences its producer, as a new instance would.
    /// An id that did not exist is registered. Needs Kafka 0.11.
    pub async fn fence_producers(
        &self,
        ids: impl IntoIterator<Item: Into<String>>,
    ) -> Results<String> {
        self.run(FENCE, names(ids), |id| Route::transaction(id), fence)
            .await
    }
}

async fn list(call: BrokerCall) -> Result<Vec<String>> {
    let reply = call.send(&ListTransactionsRequest::default()).await?;
    check(reply.error_code)?;
    let mut ids: Vec<_> = reply
        .transaction_states
        .into_iter()
        .map(|t| t.transactional_id)
        .collect();
    ids.sort();
    Ok(ids)
}

async fn describe(call: BrokerCall, ids: Vec<(String, ())>) -> Answers<String, TransactionInfo> {
    let transactional_ids = ids.into_iter().map(|(id, ())| id).collect();
    let reply = call
        .send(&DescribeTransactionsRequest { transactional_ids })
        .await?;
    let answers = reply.transaction_states.into_iter().map(|t| {
        let info = TransactionInfo {
            id: t.transactional_id.clone(),
            state: t.transaction_state,
            coordinator: call.connection.broker().id.0,
            producer_id: t.producer_id.0,
            producer_epoch: t.producer_epoch.into(),
            timeout: Duration::from_millis(t.transaction_timeout_ms.try_into().unwrap_or(0)),
            started_millis: known(t.transaction_start_time_ms),
            partitions: listed(t.topics, |t| (t.topic, t.partitions)),
        };
        (t.transactional_id, check(t.error_code).map(|()| info))
    });
    Ok(answers.collect())
}

async fn fence(call: BrokerCall, ids: Vec<(String, ())>) -> Answers<String> {
    let call = &call;
    let answers = ids.into_iter().map(|(id, ())| async move {
        let request = InitProducerIdRequest {
            transactional_id: Some(id.clone()),
            // No transaction follows, so the timeout only has to be below any broker's limit.
            transaction_timeout_ms: 1000,
            ..Default::default()
        };
        (
            id,
            call.send(&request)
                .await
                .and_then(|reply| check(reply.error_code)),
        )
    });
    Ok(futures::future::join_all(answers).await)
}
