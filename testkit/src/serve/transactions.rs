//! AddPartitionsToTxn, AddOffsetsToTxn and EndTxn, and a leader's check of a transactional write.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::add_partitions_to_txn::{ResponsePartition, ResponseTopic};
use steady_kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse, EndTxnRequest, EndTxnResponse,
};

use super::{Answer, Call, Serve, code_of};
use crate::Release;
use crate::model::Model;
use crate::model::transactions::{Holder, Transaction};

/// Runs `work` if the broker coordinates `id`.
pub(super) fn coordinate<T>(
    model: &mut Model,
    call: &Call,
    id: &str,
    work: impl FnOnce(&mut Model) -> Result<T, ErrorCode>,
) -> Result<T, ErrorCode> {
    model.script.check(call)?;
    model.check_transaction_coordinator(call.broker, id)?;
    work(model).map_err(|code| match call.release {
        release if release < Release::V2_8 => as_epoch_error(code),
        _ => code,
    })
}

/// Partitions, and coordinators before Kafka 2.7, have only the older code.
fn as_epoch_error(code: ErrorCode) -> ErrorCode {
    match code {
        ErrorCode::PRODUCER_FENCED => ErrorCode::INVALID_PRODUCER_EPOCH,
        code => code,
    }
}

/// Before KIP-890 a write is taken unchecked. Since, it must be part of an open transaction, and in
/// transaction version 2 it makes itself so. `covers` adds it if told to, and says if it is there.
pub(super) fn verify(
    model: &mut Model,
    call: &Call,
    (id, holder): (&str, Holder),
    is_version_2: bool,
    covers: impl FnOnce(&mut Transaction, bool) -> bool,
) -> Result<(), ErrorCode> {
    let transaction = match call.release {
        release if release < Release::V4_4 => return Ok(()),
        _ if is_version_2 => model.open_transaction(id, holder, true),
        _ => model.transaction(id, holder),
    };
    let is_covered = covers(transaction.map_err(as_epoch_error)?, is_version_2);
    is_covered.then_some(()).ok_or(ErrorCode::INVALID_TXN_STATE)
}

impl Serve for AddPartitionsToTxnRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<AddPartitionsToTxnResponse> {
        let (id, topics) = (
            &self.v3_and_below_transactional_id,
            &self.v3_and_below_topics,
        );
        let holder = (
            self.v3_and_below_producer_id,
            self.v3_and_below_producer_epoch,
        );
        let places = topics
            .iter()
            .flat_map(|t| t.partitions.iter().map(|&index| (t.name.clone(), index)));
        let added = coordinate(model, call, id, |model| {
            if places.clone().any(|(t, p)| model.partition(&t, p).is_err()) {
                return Err(ErrorCode::OPERATION_NOT_ATTEMPTED);
            }
            let transaction = model.open_transaction(id, holder, false)?;
            transaction.partitions.extend(places);
            Ok(())
        });
        let results = topics.iter().map(|topic| {
            let answer = |&partition_index: &i32| ResponsePartition {
                partition_index,
                partition_error_code: code_of(
                    &model.partition(&topic.name, partition_index).and(added),
                ),
            };
            ResponseTopic {
                name: topic.name.clone(),
                results_by_partition: topic.partitions.iter().map(answer).collect(),
            }
        });
        Answer::Now(AddPartitionsToTxnResponse {
            results_by_topic_v3_and_below: results.collect(),
            ..Default::default()
        })
    }
}

impl Serve for AddOffsetsToTxnRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<AddOffsetsToTxnResponse> {
        let (id, holder) = (
            &self.transactional_id,
            (self.producer_id, self.producer_epoch),
        );
        let added = coordinate(model, call, id, |model| {
            let transaction = model.open_transaction(id, holder, false)?;
            Ok(transaction.groups.insert(self.group_id))
        });
        Answer::Now(AddOffsetsToTxnResponse {
            error_code: code_of(&added),
            ..Default::default()
        })
    }
}

impl Serve for EndTxnRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<EndTxnResponse> {
        let (id, holder) = (
            &self.transactional_id,
            (self.producer_id, self.producer_epoch),
        );
        let ended = coordinate(model, call, id, |model| {
            model.end_transaction(id, holder, self.committed, call.version >= 5)
        });
        let (producer_id, producer_epoch) = ended.unwrap_or_default();
        Answer::Now(EndTxnResponse {
            error_code: code_of(&ended),
            producer_id,
            producer_epoch,
            ..Default::default()
        })
    }
}
