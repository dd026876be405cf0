//! DeleteRecords: moves the start of a log forward.

use steady_kafka_protocol::messages::delete_records::{
    RequestPartition, ResponsePartition, ResponseTopic,
};
use steady_kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use steady_kafka_protocol::{ErrorCode, LeaderEpoch};

use super::{Answer, Call, Serve, code_of};
use crate::model::Model;

const UP_TO_THE_END: i64 = -1;

impl Serve for DeleteRecordsRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<DeleteRecordsResponse> {
        let topics = self.topics.into_iter().map(|topic| {
            let answer = |ask: &RequestPartition| {
                let start = delete(model, call, &topic.name, ask);
                ResponsePartition {
                    partition_index: ask.partition_index,
                    low_watermark: start.unwrap_or(-1),
                    error_code: code_of(&start),
                }
            };
            ResponseTopic {
                partitions: topic.partitions.iter().map(answer).collect(),
                name: topic.name,
            }
        });
        Answer::Now(DeleteRecordsResponse {
            topics: topics.collect(),
            ..Default::default()
        })
    }
}

fn delete(
    model: &mut Model,
    call: &Call,
    topic: &str,
    ask: &RequestPartition,
) -> Result<i64, ErrorCode> {
    let index = ask.partition_index;
    model.script.check_partition(call, topic, index)?;
    model.led_by(call.broker, topic, index, LeaderEpoch::NONE)?;
    let partition = model.find_partition(topic, index);
    let log = &mut partition
        .or(Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION))?
        .log;
    let offset = match ask.offset {
        UP_TO_THE_END => log.end(),
        offset @ 0.. => offset.max(log.start()),
        _ => return Err(ErrorCode::OFFSET_OUT_OF_RANGE),
    };
    log.delete_before(offset)
        .or(Err(ErrorCode::OFFSET_OUT_OF_RANGE))?;
    Ok(log.start())
}
