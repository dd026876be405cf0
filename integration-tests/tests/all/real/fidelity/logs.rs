//! Writing, reading and looking up offsets.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use steady_kafka_integration_tests::*;
use steady_kafka_protocol::compression::{Codec, Compressor};
use steady_kafka_protocol::messages::*;
use steady_kafka_protocol::record::{BatchBuilder, BatchHeader, Records, legacy};
use steady_kafka_protocol::{BrokerId, ErrorCode, LeaderEpoch, ProducerEpoch, ProducerId};

use super::Side;

type Stamp = (ProducerId, i16, i32);

pub async fn script(side: &mut Side) {
    // Recent, or retention could delete the records.
    let time = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_millis() as i64;
    for n in 0..3 {
        side.produce("append", 0, side.batch(time + n * 10, 100, None))
            .await;
    }
    side.produce("append elsewhere", 1, side.batch(time, 100, None))
        .await;
    side.produce("no such partition", 2, side.batch(time, 100, None))
        .await;
    side.produce("too large", 0, side.batch(time, 3000, None))
        .await;
    let mut corrupt = side.batch(time, 100, None);
    corrupt[50] ^= 1;
    side.produce("corrupt", 0, corrupt).await;

    for (offset, limit) in [
        (0, 10_000),
        (0, 300),
        (0, 50),
        (1, 10_000),
        (3, 100),
        (4, 100),
    ] {
        side.fetch(
            &format!("{limit} bytes from {offset}"),
            &side.fetch_request(offset, limit),
        )
        .await;
    }
    for (what, timestamp) in [("end", -1), ("start", -2)] {
        side.list_offsets(what, timestamp).await;
    }
    if side.version >= V0_10_2 {
        side.list_offsets("between records", time + 5).await;
        side.list_offsets("after all records", time + 1000).await;
        side.fetch(
            "a small reply",
            &FetchRequest {
                max_bytes: 10,
                ..side.fetch_request(0, 10_000)
            },
        )
        .await;
    }
    if side.version >= V2_3 {
        epochs(side).await;
        sessions(side, time).await;
    }
    if side.version >= V0_11 {
        idempotence(side, time).await;
    }
}

async fn epochs(side: &mut Side) {
    let mut request = side.fetch_request(0, 10_000);
    request.topics[0].partitions[0].current_leader_epoch = LeaderEpoch(5);
    side.fetch("an epoch from the future", &request).await;
    if side.version >= V2_8 {
        let mut request = side.fetch_request(9, 10_000);
        request.topics[0].partitions[0].last_fetched_epoch = LeaderEpoch(0);
        side.fetch("past the end of an epoch", &request).await;
    }
    for epoch in [0, 1] {
        let partitions = vec![offset_for_leader_epoch::RequestPartition {
            leader_epoch: LeaderEpoch(epoch),
            ..Default::default()
        }];
        let topics = vec![offset_for_leader_epoch::RequestTopic {
            topic: side.topic.clone(),
            partitions,
        }];
        let response = side
            .call(&OffsetForLeaderEpochRequest {
                topics,
                ..Default::default()
            })
            .await;
        side.note("the end of an epoch", &response.topics[0].partitions);
    }
}

async fn sessions(side: &mut Side, time: i64) {
    let full = FetchRequest {
        session_epoch: 0,
        ..side.fetch_request(3, 10_000)
    };
    let session_id = side.fetch("a new session", &full).await;
    let next = |session_epoch| FetchRequest {
        session_id,
        session_epoch,
        ..Default::default()
    };
    let mut forgetting = next(1);
    forgetting
        .forgotten_topics_data
        .push(fetch::ForgottenTopic {
            topic: side.topic.clone(),
            topic_id: side.topic_id,
            partitions: vec![1],
        });
    side.fetch("no news", &forgetting).await;
    side.produce("append", 0, side.batch(time, 100, None)).await;
    side.fetch("news", &next(2)).await;
    side.fetch("a repeated epoch", &next(2)).await;
    side.fetch("closing", &next(-1)).await;
    side.fetch("a closed session", &next(3)).await;
}

async fn idempotence(side: &mut Side, time: i64) {
    let mut ids = Vec::new();
    let request = InitProducerIdRequest {
        transactional_id: None,
        ..Default::default()
    };
    soon("two producer ids", async || {
        let response = side.call(&request).await;
        ids.extend(response.error_code.is_ok().then_some(response.producer_id));
        ids.len() == 2
    })
    .await;
    let in_order = (0..7).map(|sequence| ("in order", (ids[0], 0, sequence)));
    let others = [
        ("the last again", (ids[0], 0, 6)),
        ("the fifth last again", (ids[0], 0, 2)),
        ("the sixth last again", (ids[0], 0, 1)),
        ("a gap", (ids[0], 0, 8)),
        ("a new epoch not from 0", (ids[0], 1, 7)),
        ("a new epoch", (ids[0], 1, 0)),
        ("an old epoch", (ids[0], 0, 7)),
        ("an unknown producer not from 0", (ids[1], 0, 3)),
    ];
    for (what, stamp) in in_order.chain(others) {
        side.produce(what, 1, side.batch(time, 1, Some(stamp)))
            .await;
    }
}

impl Side {
    /// One record, in the newest format that the release takes.
    pub(super) fn batch(&self, timestamp: i64, size: usize, stamp: Option<Stamp>) -> Vec<u8> {
        let mut builder = BatchBuilder::new(Vec::new());
        builder.push(timestamp, None, Some(&vec![b'x'; size]), std::iter::empty());
        let (body, summary) = builder.finish();
        if self.version < V0_11 {
            let records = Records::from_body(body.into(), summary).unwrap();
            let format = i8::from(self.version > V0_9);
            return legacy::encode(
                records.iter(records.all()),
                format,
                Codec::None,
                &mut Compressor::default(),
            )
            .unwrap();
        }
        let mut header = BatchHeader::new(summary, Codec::None);
        if let Some((id, epoch, sequence)) = stamp {
            (
                header.producer_id,
                header.producer_epoch,
                header.base_sequence,
            ) = (id, ProducerEpoch(epoch), sequence);
        }
        [&header.encode(&body)[..], &body].concat()
    }

    pub(super) fn produce_request(&self, index: i32, batch: Vec<u8>) -> ProduceRequest {
        let partition_data = vec![produce::RequestPartition {
            index,
            records: Some(batch.into()),
        }];
        let topic_data = vec![produce::RequestTopic {
            name: self.topic.clone(),
            topic_id: self.topic_id,
            partition_data,
        }];
        ProduceRequest {
            acks: -1,
            timeout_ms: 60_000,
            topic_data,
            ..Default::default()
        }
    }

    async fn produce(&mut self, what: &str, index: i32, batch: Vec<u8>) {
        let response = self.call(&self.produce_request(index, batch)).await;
        let part = &response.responses[0].partition_responses[0];
        self.note(what, (part.error_code, part.base_offset));
    }

    /// Partition 0 from `offset` and partition 1 from its start, without waiting.
    pub(super) fn fetch_request(&self, offset: i64, partition_max_bytes: i32) -> FetchRequest {
        let ask = |(partition, fetch_offset)| fetch::RequestPartition {
            partition,
            fetch_offset,
            partition_max_bytes,
            ..Default::default()
        };
        let partitions = [(0, offset), (1, 0)].map(ask).into();
        let topics = vec![fetch::RequestTopic {
            topic: self.topic.clone(),
            topic_id: self.topic_id,
            partitions,
        }];
        FetchRequest {
            topics,
            ..Default::default()
        }
    }

    /// Returns the session id.
    async fn fetch(&mut self, what: &str, request: &FetchRequest) -> i32 {
        let response = self.call(request).await;
        let summary = |part: &fetch::ResponsePartition| {
            let size = part.records.as_ref().map_or(0, Bytes::len);
            let end = (part.error_code == ErrorCode::NONE).then_some(part.high_watermark);
            (
                part.partition_index,
                part.error_code,
                end,
                size,
                part.diverging_epoch.end_offset,
            )
        };
        let mut parts: Vec<_> = response
            .responses
            .iter()
            .flat_map(|topic| &topic.partitions)
            .map(summary)
            .collect();
        parts.sort_by_key(|part| part.0);
        self.note(what, (response.error_code, response.session_id != 0, parts));
        response.session_id
    }

    async fn list_offsets(&mut self, what: &str, timestamp: i64) {
        let partitions = vec![list_offsets::RequestPartition {
            timestamp,
            ..Default::default()
        }];
        let topics = vec![list_offsets::RequestTopic {
            name: self.topic.clone(),
            partitions,
        }];
        let response = self
            .call(&ListOffsetsRequest {
                replica_id: BrokerId::NONE,
                topics,
                timeout_ms: 60_000,
                ..Default::default()
            })
            .await;
        let part = &response.topics[0].partitions[0];
        self.note(
            what,
            (
                part.error_code,
                &part.old_style_offsets,
                part.offset,
                part.leader_epoch,
            ),
        );
    }
}
