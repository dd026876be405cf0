//! A member of a share group that sends each request by hand, about partition 0 of the side's topic.

use steady_kafka_integration_tests::*;
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::share_acknowledge::{
    AcknowledgementBatch, RequestPartition, RequestTopic,
};
use steady_kafka_protocol::messages::*;
use steady_kafka_protocol::record::RawBatch;
use tokio::net::TcpStream;

use super::Side;

pub const GAP: i8 = 0;
pub const ACCEPT: i8 = 1;
pub const RELEASE: i8 = 2;
pub const REJECT: i8 = 3;
pub const RENEW: i8 = 4;

/// The first offset, the last, and the type.
type Ack = (i64, i64, i8);
/// The first offset, the last, and the delivery count.
type Run = (i64, i64, i16);

pub struct Member {
    id: &'static str,
    pub client_id: String,
    /// That of its next request in the share session.
    pub epoch: i32,
    pub is_exact: bool,
    member_epoch: i32,
    stream: TcpStream,
}

impl Member {
    pub async fn new(side: &Side, id: &'static str) -> Self {
        Self {
            id,
            client_id: id.to_owned(),
            epoch: 0,
            is_exact: true,
            member_epoch: 0,
            stream: TcpStream::connect(&side.address).await.unwrap(),
        }
    }

    /// Drops the connection, and waits until the broker has ended the session that lived on it.
    pub async fn reconnect(&mut self, side: &Side) {
        self.stream = TcpStream::connect(&side.address).await.unwrap();
        soon("the session to end", async || {
            self.epoch = 99;
            self.acknowledge(side, &[]).await.error_code == ErrorCode::SHARE_SESSION_NOT_FOUND
        })
        .await;
    }

    /// The code, the number of partitions assigned, and the heartbeat interval.
    async fn beat(&mut self, side: &Side, member_epoch: i32) -> (ErrorCode, Option<usize>, i32) {
        let request = ShareGroupHeartbeatRequest {
            group_id: side.group.clone(),
            member_id: self.id.to_owned(),
            member_epoch,
            rack_id: None,
            subscribed_topic_names: Some(vec![side.topic.clone()]),
        };
        let reply = side.call(&request).await;
        if reply.error_code.is_ok() {
            self.member_epoch = reply.member_epoch;
        }
        let topics = reply.assignment.map(|it| it.topic_partitions);
        let count = topics.map(|topics| topics.iter().map(|it| it.partitions.len()).sum());
        (reply.error_code, count, reply.heartbeat_interval_ms)
    }

    pub async fn report(&mut self, side: &mut Side, what: &str, member_epoch: i32) {
        let answer = self.beat(side, member_epoch).await;
        side.note(&format!("heartbeat, {what}"), answer);
    }

    /// Sends heartbeats until it has this many partitions.
    pub async fn join(&mut self, side: &mut Side, partitions: usize) {
        soon("an assignment", async || {
            self.beat(side, self.member_epoch).await.1 == Some(partitions)
        })
        .await;
        self.report(side, "assigned", self.member_epoch).await;
    }

    fn next_epoch(&mut self) -> i32 {
        self.epoch += 1;
        self.epoch - 1
    }

    async fn acknowledge(&mut self, side: &Side, acks: &[Ack]) -> ShareAcknowledgeResponse {
        let request = ShareAcknowledgeRequest {
            group_id: Some(side.group.clone()),
            member_id: Some(self.id.to_owned()),
            share_session_epoch: self.next_epoch(),
            is_renew_ack: acks.iter().any(|ack| ack.2 == RENEW),
            topics: topics(side, acks),
        };
        side.call_on(&mut self.stream, &self.client_id, &request)
            .await
    }

    pub async fn settle(&mut self, side: &mut Side, what: &str, acks: &[Ack]) {
        let reply = self.acknowledge(side, acks).await;
        let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
        let codes = Vec::from_iter(partitions.map(|it| it.error_code));
        let seen = (reply.error_code, codes, reply.acquisition_lock_timeout_ms);
        side.note(&format!("acknowledge, {what}"), seen);
    }

    async fn fetch(&mut self, side: &Side, records: i32, acks: &[Ack]) -> ShareFetchResponse {
        let request = ShareFetchRequest {
            group_id: Some(side.group.clone()),
            member_id: Some(self.id.to_owned()),
            share_session_epoch: self.next_epoch(),
            max_wait_ms: 200,
            min_bytes: 1,
            max_records: records,
            batch_size: 1000,
            share_acquire_mode: self.is_exact.into(),
            topics: topics(side, acks),
            ..Default::default()
        };
        side.call_on(&mut self.stream, &self.client_id, &request)
            .await
    }

    /// One fetch, which should find nothing.
    pub async fn peek(&mut self, side: &mut Side, what: &str) {
        self.peek_after(side, what, &[]).await;
    }

    pub async fn peek_after(&mut self, side: &mut Side, what: &str, acks: &[Ack]) {
        let reply = self.fetch(side, 1, acks).await;
        note_fetch(side, what, &reply);
    }

    /// Fetches until a reply has records or a throttle time.
    pub async fn take(&mut self, side: &mut Side, what: &str, records: i32) -> Vec<Run> {
        let mut reply = ShareFetchResponse::default();
        soon(what, async || {
            reply = self.fetch(side, records, &[]).await;
            !runs(&reply).is_empty() || reply.throttle_time_ms > 0
        })
        .await;
        note_fetch(side, what, &reply);
        runs(&reply)
    }
}

fn topics(side: &Side, acks: &[Ack]) -> Vec<RequestTopic> {
    let batch = |&(first_offset, last_offset, kind): &Ack| AcknowledgementBatch {
        first_offset,
        last_offset,
        acknowledge_types: vec![kind],
    };
    vec![RequestTopic {
        topic_id: side.topic_id,
        partitions: vec![RequestPartition {
            partition_index: 0,
            acknowledgement_batches: acks.iter().map(batch).collect(),
        }],
    }]
}

fn note_fetch(side: &mut Side, what: &str, reply: &ShareFetchResponse) {
    let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
    let codes = (partitions.clone()).flat_map(|it| [it.error_code, it.acknowledge_error_code]);
    let codes = Vec::from_iter(codes.chain([reply.error_code]).filter(|code| !code.is_ok()));
    let mut bytes = bytes::Bytes::from_iter(partitions.flat_map(|it| it.records.clone()));
    let batches = std::iter::from_fn(|| RawBatch::split(&mut bytes).unwrap());
    let batches = Vec::from_iter(batches.map(|batch| batch.base_offset()));
    let times = (
        reply.acquisition_lock_timeout_ms,
        reply.throttle_time_ms > 0,
    );
    side.note(
        &format!("fetch, {what}"),
        (codes, runs(reply), batches, times),
    );
}

/// With neighbours joined, since a broker may cut a run anywhere.
fn runs(reply: &ShareFetchResponse) -> Vec<Run> {
    let (partitions, mut runs) = (
        reply.responses.iter().flat_map(|it| &it.partitions),
        Vec::<Run>::new(),
    );
    for run in partitions.flat_map(|it| &it.acquired_records) {
        match runs.last_mut() {
            Some(last) if (last.1 + 1, last.2) == (run.first_offset, run.delivery_count) => {
                last.1 = run.last_offset;
            }
            _ => runs.push((run.first_offset, run.last_offset, run.delivery_count)),
        }
    }
    runs
}
