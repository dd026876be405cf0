//! Fetch: a long poll that ends with enough bytes, an error or its deadline.
//!
//! As on a real broker, records are cut at the size limit wherever that falls. From version 3 the
//! first batch of a reply is whole even if it is over the limit (KIP-74).

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use steady_kafka_protocol::messages::fetch::{
    AbortedTransaction, CurrentLeader, DivergingEpoch, NodeEndpoint, ResponsePartition,
    ResponseTopic,
};
use steady_kafka_protocol::messages::{FetchRequest, FetchResponse};
use steady_kafka_protocol::{BrokerId, ErrorCode, LeaderEpoch, frame};

use super::{Answer, Call, ONE_REQUEST, Progress, Serve, millis};
use crate::Quirk;
use crate::model::fetch_session::{Round, Wanted};
use crate::model::quota::Resource;
use crate::model::{Log, Model};

const READ_COMMITTED: i8 = 1;

impl Serve for FetchRequest {
    const HAS_BYTE_QUOTA: bool = true;

    fn serve(mut self, model: &mut Model, call: &Call) -> Answer<FetchResponse> {
        if self.max_wait_ms <= 0 && model.quirks.contains(&Quirk::EmptyFetchWithoutWait) {
            return Answer::Now(FetchResponse::default());
        }
        let quotas = model.quotas.get(&call.client_id);
        if let Some(cap) = quotas.and_then(|quotas| quotas.max_fetch_bytes(call.release)) {
            self.max_bytes = self.max_bytes.min(cap.try_into().unwrap_or(i32::MAX));
            self.min_bytes = self.min_bytes.min(self.max_bytes);
        }
        let deadline = model.now + Duration::from_millis(self.max_wait_ms.try_into().unwrap_or(0));
        let mut poll = match Poll::begin(model, call, self) {
            Ok(poll) => poll,
            Err(error_code) => {
                return Answer::Now(FetchResponse {
                    error_code,
                    throttle_time_ms: millis(call.charge(model, &[ONE_REQUEST])),
                    ..Default::default()
                });
            }
        };
        Answer::Later(Box::new(move |model| {
            let parts = poll.read(model);
            if model.now >= deadline || poll.is_satisfied(&parts) {
                Progress::Done(poll.finish(model, parts))
            } else {
                Progress::WaitUntil(Some(deadline))
            }
        }))
    }
}

struct Poll {
    call: Call,
    request: FetchRequest,
    round: Round,
    /// For each wanted partition, its topic's name or the reason to refuse it.
    names: Vec<Result<String, ErrorCode>>,
}

impl Poll {
    fn begin(model: &mut Model, call: &Call, request: FetchRequest) -> Result<Self, ErrorCode> {
        if let Err(
            code @ (ErrorCode::FETCH_SESSION_ID_NOT_FOUND
            | ErrorCode::INVALID_FETCH_SESSION_EPOCH
            | ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR),
        ) = model.script.check(call)
        {
            return Err(code);
        }
        let fresh_id = model.fresh_id();
        let round = model
            .broker_mut(call.broker)
            .sessions
            .begin(&request, fresh_id)?;
        let resolve = |wanted: &Wanted| {
            let name = model.topic_name(&wanted.topic, wanted.topic_id)?;
            model
                .script
                .check_partition(call, &name, wanted.ask.partition)
                .map(|()| name)
        };
        let names = round.wanted.iter().map(resolve).collect();
        Ok(Self {
            call: call.clone(),
            request,
            round,
            names,
        })
    }

    /// One part for each wanted partition.
    fn read(&self, model: &Model) -> Vec<ResponsePartition> {
        let mut budget = Budget {
            left: self.request.max_bytes.try_into().unwrap_or(0),
            owes_a_batch: self.call.version >= 3,
        };
        let read = |(wanted, name): (&Wanted, &Result<String, ErrorCode>)| {
            let index = wanted.ask.partition;
            let read = name.as_ref().map_err(|&code| code).and_then(|name| {
                let partition = model.led_by(
                    self.call.broker,
                    name,
                    index,
                    wanted.ask.current_leader_epoch,
                )?;
                self.read_log(&partition.log, wanted, &mut budget)
            });
            read.unwrap_or_else(|error_code| {
                let hint = name
                    .as_ref()
                    .ok()
                    .and_then(|name| model.leader_hint(name, index, error_code));
                let hint = hint.filter(|_| self.call.version >= 16);
                let current_leader = hint.map(|(leader_id, leader_epoch)| CurrentLeader {
                    leader_id,
                    leader_epoch,
                });
                ResponsePartition {
                    partition_index: index,
                    error_code,
                    high_watermark: -1,
                    current_leader: current_leader.unwrap_or_default(),
                    records: Some(Bytes::new()),
                    ..Default::default()
                }
            })
        };
        self.round
            .wanted
            .iter()
            .zip(&self.names)
            .map(read)
            .collect()
    }

    fn read_log(
        &self,
        log: &Log,
        wanted: &Wanted,
        budget: &mut Budget,
    ) -> Result<ResponsePartition, ErrorCode> {
        let ask = &wanted.ask;
        let committed = self.request.isolation_level == READ_COMMITTED;
        let mut part = ResponsePartition {
            partition_index: ask.partition,
            high_watermark: log.end(),
            last_stable_offset: log.stable_end(),
            log_start_offset: log.start(),
            aborted_transactions: committed.then(Vec::new),
            records: Some(Bytes::new()),
            ..Default::default()
        };
        if ask.last_fetched_epoch != LeaderEpoch::NONE && ask.fetch_offset >= log.start() {
            let (epoch, end_offset) = log
                .end_of_epoch(ask.last_fetched_epoch)
                .ok_or(ErrorCode::OFFSET_OUT_OF_RANGE)?;
            if epoch < ask.last_fetched_epoch || end_offset < ask.fetch_offset {
                part.diverging_epoch = DivergingEpoch { epoch, end_offset };
                return Ok(part);
            }
        }
        if !(log.start()..=log.end()).contains(&ask.fetch_offset) {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }

        let version = self.call.version;
        let newest_format = match version {
            ..2 => 0,
            2..4 => 1,
            _ => 2,
        };
        let end = if committed {
            log.stable_end()
        } else {
            log.end()
        };
        let mut limit = budget
            .left
            .min(ask.partition_max_bytes.try_into().unwrap_or(0));
        let (mut records, mut last) = (BytesMut::new(), -1);
        for batch in log
            .batches_from(ask.fetch_offset)
            .take_while(|batch| batch.base_offset < end)
        {
            if batch.is_zstd() && version < 10 {
                return Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE);
            }
            let bytes = batch.in_format_up_to(newest_format)?;
            if records.is_empty() && bytes.len() > limit && version >= 3 {
                if !budget.owes_a_batch {
                    break;
                }
                limit = bytes.len();
            }
            last = batch.last_offset;
            records.extend_from_slice(&bytes[..bytes.len().min(limit - records.len())]);
            if records.len() == limit {
                break;
            }
        }
        if let Some(list) = &mut part.aborted_transactions {
            let aborted = log.aborted_from(ask.fetch_offset).iter();
            list.extend(
                aborted
                    .filter(|(_, range)| *range.start() <= last)
                    .map(|(id, range)| AbortedTransaction {
                        producer_id: *id,
                        first_offset: *range.start(),
                    }),
            );
        }
        budget.left = budget.left.saturating_sub(records.len());
        budget.owes_a_batch &= records.is_empty();
        part.records = Some(records.freeze());
        Ok(part)
    }

    fn is_satisfied(&self, parts: &[ResponsePartition]) -> bool {
        let size: usize = parts.iter().map(size_of_records).sum();
        parts.is_empty()
            || size >= self.request.min_bytes.try_into().unwrap_or(0)
            || parts.iter().any(is_urgent)
    }

    /// Charges the reply to the client's quotas. A broker that mutes sends an empty reply in place of
    /// one that is throttled, and takes back what it charged.
    fn finish(&mut self, model: &mut Model, parts: Vec<ResponsePartition>) -> FetchResponse {
        let mut response = self.respond(model, parts);
        let (call, now) = (&self.call, model.now);
        if let Some(quotas) = model.quotas.get_mut(&call.client_id) {
            let mut encoded = BytesMut::new();
            // A reply that cannot be encoded is complained about when it is sent.
            let _ =
                frame::encode_response::<FetchRequest>(&mut encoded, &response, call.version, 0);
            let amounts = [(Resource::FetchedBytes, encoded.len()), ONE_REQUEST];
            response.throttle_time_ms = millis(quotas.charge(now, call, &amounts));
            if response.throttle_time_ms > 0 && call.release.mutes_when_throttling() {
                quotas.refund_fetch(now, call.broker, encoded.len());
                let sessions = &mut model.broker_mut(call.broker).sessions;
                return FetchResponse {
                    session_id: sessions.finish_throttled(&self.round, &self.request),
                    throttle_time_ms: response.throttle_time_ms,
                    ..Default::default()
                };
            }
        }
        let sessions = &mut model.broker_mut(call.broker).sessions;
        sessions.finish(&mut self.round);
        response
    }

    /// Leaves out partitions that the session has no news of, and sends those that were served to
    /// the back of its line.
    fn respond(&mut self, model: &Model, parts: Vec<ResponsePartition>) -> FetchResponse {
        let mut response = FetchResponse {
            session_id: self.round.session_id,
            ..Default::default()
        };
        let (mut served, mut hinted) = (Vec::new(), BTreeSet::new());
        for (mut wanted, part) in std::mem::take(&mut self.round.wanted)
            .into_iter()
            .zip(parts)
        {
            let bounds = Some([
                part.log_start_offset,
                part.last_stable_offset,
                part.high_watermark,
            ]);
            let has_records = size_of_records(&part) > 0;
            if std::mem::replace(&mut wanted.told, bounds) != bounds
                || has_records
                || is_urgent(&part)
            {
                hinted.insert(part.current_leader.leader_id);
                match response.responses.last_mut() {
                    Some(last)
                        if last.topic == wanted.topic && last.topic_id == wanted.topic_id =>
                    {
                        last.partitions.push(part)
                    }
                    _ => response.responses.push(ResponseTopic {
                        topic: wanted.topic.clone(),
                        topic_id: wanted.topic_id,
                        partitions: vec![part],
                    }),
                }
            }
            if has_records {
                &mut served
            } else {
                &mut self.round.wanted
            }
            .push(wanted);
        }
        self.round.wanted.append(&mut served);
        hinted.remove(&BrokerId::NONE);
        response
            .node_endpoints
            .extend(
                hinted
                    .into_iter()
                    .map(|id| model.broker(id))
                    .map(|broker| NodeEndpoint {
                        node_id: broker.id,
                        host: broker.host.clone(),
                        port: broker.port.into(),
                        rack: None,
                    }),
            );
        response
    }
}

/// What is left of a reply's size.
struct Budget {
    left: usize,
    owes_a_batch: bool,
}

fn size_of_records(part: &ResponsePartition) -> usize {
    part.records.as_ref().map_or(0, Bytes::len)
}

fn is_urgent(part: &ResponsePartition) -> bool {
    !part.error_code.is_ok() || part.diverging_epoch.end_offset >= 0
}
