//! ListOffsets: the ends of a log, or the first record since a time.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::list_offsets::{
    RequestPartition, ResponsePartition, ResponseTopic,
};
use steady_kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::{Answer, Call, Serve};
use crate::model::Model;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;

impl Serve for ListOffsetsRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<ListOffsetsResponse> {
        let topics = self.topics.into_iter().map(|topic| {
            let answer = |ask: &RequestPartition| {
                let found = look_up(model, call, self.isolation_level != 0, &topic.name, ask);
                let found = found.unwrap_or_else(|error_code| ResponsePartition {
                    error_code,
                    ..Default::default()
                });
                ResponsePartition {
                    partition_index: ask.partition_index,
                    ..found
                }
            };
            ResponseTopic {
                partitions: topic.partitions.iter().map(answer).collect(),
                name: topic.name,
            }
        });
        Answer::Now(ListOffsetsResponse {
            topics: topics.collect(),
            ..Default::default()
        })
    }
}

fn look_up(
    model: &mut Model,
    call: &Call,
    committed: bool,
    topic: &str,
    ask: &RequestPartition,
) -> Result<ResponsePartition, ErrorCode> {
    model
        .script
        .check_partition(call, topic, ask.partition_index)?;
    let log = &model
        .led_by(
            call.broker,
            topic,
            ask.partition_index,
            ask.current_leader_epoch,
        )?
        .log;
    let since = |time| {
        log.first_since(time)
            .map(|record| (record.offset, record.timestamp.unwrap_or(-1)))
    };
    let found = match ask.timestamp {
        LATEST if committed => Some((log.stable_end(), -1)),
        LATEST => Some((log.end(), -1)),
        EARLIEST | EARLIEST_LOCAL => Some((log.start(), -1)),
        MAX_TIMESTAMP => log
            .batches_from(0)
            .map(|batch| batch.max_timestamp)
            .max()
            .and_then(since),
        ..0 => None,
        // Version 0 knows only when segments were written, and this log is one segment.
        _ if call.version == 0 => Some((log.start(), -1)),
        time => since(time).filter(|&(offset, _)| !committed || offset < log.stable_end()),
    };
    let mut response = ResponsePartition::default();
    match found {
        Some((offset, _)) if call.version == 0 => response.old_style_offsets.push(offset),
        Some((offset, timestamp)) => {
            (response.offset, response.timestamp) = (offset, timestamp);
            if call.version >= 4 {
                response.leader_epoch = log.epoch_at(offset);
            }
        }
        None => {}
    }
    Ok(response)
}
