//! OffsetForLeaderEpoch: where an epoch ended, which is how a reader detects truncation.

use steady_kafka_protocol::LeaderEpoch;
use steady_kafka_protocol::messages::offset_for_leader_epoch::{
    RequestPartition, ResponsePartition, ResponseTopic,
};
use steady_kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::{Answer, Call, Serve, code_of};
use crate::model::Model;

impl Serve for OffsetForLeaderEpochRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<OffsetForLeaderEpochResponse> {
        let topics = self.topics.into_iter().map(|asked| {
            let answer = |ask: &RequestPartition| {
                let found = model
                    .script
                    .check_partition(call, &asked.topic, ask.partition)
                    .and_then(|()| {
                        model.led_by(
                            call.broker,
                            &asked.topic,
                            ask.partition,
                            ask.current_leader_epoch,
                        )
                    })
                    .map(|partition| partition.log.end_of_epoch(ask.leader_epoch));
                let (leader_epoch, end_offset) =
                    found.ok().flatten().unwrap_or((LeaderEpoch::NONE, -1));
                ResponsePartition {
                    error_code: code_of(&found),
                    partition: ask.partition,
                    leader_epoch,
                    end_offset,
                }
            };
            ResponseTopic {
                partitions: asked.partitions.iter().map(answer).collect(),
                topic: asked.topic,
            }
        });
        Answer::Now(OffsetForLeaderEpochResponse {
            topics: topics.collect(),
            ..Default::default()
        })
    }
}
