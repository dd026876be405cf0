//! The state machine against a model of one partition on one broker.

mod behaviours;
mod decoding;
mod health;
mod retries;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{Finding, RequestError, View};
use steady_kafka_client::{Error, ErrorKind, ProblemKind};
use steady_kafka_protocol::compression::{Codec, Compressor};
use steady_kafka_protocol::messages::*;
use steady_kafka_protocol::record::{BatchBuilder, BatchHeader, Records, legacy};
use steady_kafka_protocol::{BrokerId, ErrorCode, TopicId};
use tokio::time::Instant;

use super::ack::AckType;
use super::acquired::DeliveryId;
use super::batch::VerifiedFetch;
use super::delivery_limit::DeliveryLimit;
use super::member::{Next, ShareAction, ShareEvent, ShareMember};
use super::session::{SessionReply, SessionRequest};
use crate::settings::ConsumerSettings;
use crate::support::fixture;

pub(super) const ID: TopicId = TopicId([7; 16]);
pub(super) const LEADER: BrokerId = BrokerId(0);
const LOCK: Duration = Duration::from_secs(30);
const DELIVERY_LIMIT: i16 = 5;
pub(super) const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Record {
    /// `None` for an offset that compaction has emptied.
    batch: Option<Vec<u8>>,
    locked_until: Option<Instant>,
    deliveries: i16,
    done: Option<i8>,
}

impl Record {
    fn is_free(&self, now: Instant) -> bool {
        self.done.is_none() && self.locked_until.is_none_or(|end| end <= now)
    }
}

struct World {
    member: ShareMember,
    now: Instant,
    log: BTreeMap<i64, Record>,
    version: i16,
    epoch: i32,
    is_down: bool,
    forbids_renewal: bool,
    has_left: bool,
    is_member: bool,
    throttles: Vec<Finding>,
    outage: ErrorKind,
}

fn record(offset: i64) -> Record {
    let mut builder = BatchBuilder::new(Vec::new());
    builder.push(0, None, Some(&[0; 1000]), std::iter::empty());
    let (body, summary) = builder.finish();
    let mut header = BatchHeader::new(summary, Codec::None);
    header.base_offset = offset;
    Record {
        batch: Some([&header.encode(&body)[..], &body].concat()),
        ..Record::default()
    }
}

/// The offsets below `count` in format 1, whose wrapper states only the last.
fn old_compressed_set(count: i64) -> Record {
    let mut builder = BatchBuilder::new(Vec::new());
    for _ in 0..count {
        builder.push(0, None, Some(&[0; 1000]), std::iter::empty());
    }
    let (body, summary) = builder.finish();
    let records = Records::from_body(body.into(), summary).unwrap();
    let compressor = &mut Compressor::default();
    let set = legacy::encode(records.iter(records.all()), 1, Codec::Gzip, compressor).unwrap();
    Record {
        batch: Some(set),
        ..Record::default()
    }
}

pub(super) fn view() -> Arc<View> {
    fixture::view([fixture::topic("t", ID, 1, LEADER)])
}

impl World {
    fn new(records: i64, settings: ConsumerSettings) -> Self {
        let joining = ShareGroupHeartbeatRequest {
            subscribed_topic_names: Some(vec!["t".into()]),
            ..Default::default()
        };
        let now = Instant::now();
        let mut member = ShareMember::new(joining, settings, 100, 1, now);
        (member.sessions()).set_delivery_limit(DeliveryLimit::of(DELIVERY_LIMIT));
        member.handle_event(ShareEvent::View(view()), now);
        Self {
            member,
            now,
            log: (0..records)
                .map(|offset| (offset, record(offset)))
                .collect(),
            version: 2,
            epoch: 0,
            is_down: false,
            forbids_renewal: false,
            has_left: false,
            is_member: false,
            throttles: Vec::new(),
            outage: ErrorKind::Network,
        }
    }

    /// Answers the requests that are due, for a few round trips.
    fn exchange(&mut self) {
        for _ in 0..5 {
            let actions = self.member.poll_actions(self.now);
            self.perform(actions);
        }
    }

    fn perform(&mut self, actions: Vec<ShareAction>) {
        for action in actions {
            let event = match action {
                _ if self.member.shutdown().has_ended() => return,
                ShareAction::Heartbeat(beat) => ShareEvent::Heartbeat(self.beat(&beat)),
                ShareAction::Send(_, SessionRequest::Disconnect) | ShareAction::RefreshTopic(_) => {
                    continue;
                }
                ShareAction::Send(id, call) => ShareEvent::Reply(id, self.answer(call)),
            };
            self.member.handle_event(event, self.now);
        }
    }

    fn beat(
        &mut self,
        request: &ShareGroupHeartbeatRequest,
    ) -> Result<ShareGroupHeartbeatResponse, Error> {
        self.has_left = request.member_epoch == -1;
        self.is_member |= request.member_epoch == 0;
        if !self.is_member {
            return Err(Error::from_broker(ErrorCode::UNKNOWN_MEMBER_ID, None));
        }
        let topic_partitions = vec![share_group_heartbeat::TopicPartitions {
            topic_id: ID,
            partitions: vec![0],
        }];
        Ok(ShareGroupHeartbeatResponse {
            member_epoch: 1,
            heartbeat_interval_ms: 5000,
            assignment: Some(share_group_heartbeat::Assignment { topic_partitions }),
            ..Default::default()
        })
    }

    fn answer(&mut self, call: SessionRequest) -> Result<SessionReply, RequestError> {
        if self.is_down {
            self.log
                .values_mut()
                .for_each(|record| record.locked_until = None);
            return Err(Error::new(self.outage, "the broker is down").into());
        }
        Ok(match call {
            SessionRequest::Disconnect => unreachable!("it has no reply"),
            SessionRequest::CheckTransactions(_) => unreachable!("the log has no transactions"),
            SessionRequest::Connect(_) => {
                self.epoch = 0;
                return Ok(SessionReply::Connected(self.version));
            }
            SessionRequest::Fetch(request, _) => {
                SessionReply::Fetched(VerifiedFetch::new(self.fetch(&request)))
            }
            SessionRequest::Acknowledge(request, _) => {
                SessionReply::Acknowledged(self.acknowledge(&request))
            }
        })
    }

    fn fetch(&mut self, request: &ShareFetchRequest) -> ShareFetchResponse {
        assert_eq!(request.share_session_epoch, self.epoch);
        assert!(request.max_wait_ms > 0);
        self.epoch += 1;
        let (mut records, mut acquired_records) = (Vec::new(), Vec::new());
        for (&offset, record) in self.log.iter_mut().filter(|_| !request.topics.is_empty()) {
            let is_full = acquired_records.len() >= request.max_records as usize
                || records.len() >= request.max_bytes as usize;
            if is_full && !records.is_empty() {
                break;
            }
            if record.is_free(self.now) && record.deliveries < DELIVERY_LIMIT {
                record.locked_until = Some(self.now + LOCK);
                record.deliveries += 1;
                records.extend(record.batch.iter().flatten());
                acquired_records.push(share_fetch::AcquiredRecords {
                    first_offset: offset,
                    last_offset: offset,
                    delivery_count: record.deliveries,
                });
            }
        }
        let partitions = vec![share_fetch::ResponsePartition {
            records: records.into(),
            acquired_records,
            ..Default::default()
        }];
        ShareFetchResponse {
            acquisition_lock_timeout_ms: LOCK.as_millis() as i32,
            responses: vec![share_fetch::ResponseTopic {
                topic_id: ID,
                partitions,
            }],
            ..Default::default()
        }
    }

    fn acknowledge(&mut self, request: &ShareAcknowledgeRequest) -> ShareAcknowledgeResponse {
        assert!(self.epoch > 0 && [self.epoch, -1].contains(&request.share_session_epoch));
        self.epoch += 1;
        let is_refused = request.is_renew_ack && self.forbids_renewal;
        let topics = request.topics.iter().filter(|_| !is_refused);
        let partitions = topics.flat_map(|topic| &topic.partitions);
        for run in partitions.flat_map(|partition| &partition.acknowledgement_batches) {
            for (offset, record) in self.log.range_mut(run.first_offset..=run.last_offset) {
                assert!(
                    record.locked_until > Some(self.now),
                    "{offset} is not locked"
                );
                let kind = run.acknowledge_types[0];
                assert!(kind != 0 || record.batch.is_none(), "{offset} is no gap");
                assert!(kind != 4 || (request.is_renew_ack && self.version >= 2));
                record.locked_until = (kind == 4).then_some(self.now + LOCK);
                record.done = Some(kind).filter(|kind| [0, 1, 3].contains(kind));
            }
        }
        let partitions = vec![share_acknowledge::ResponsePartition {
            error_code: match is_refused {
                true => ErrorCode::INVALID_RECORD_STATE,
                false => ErrorCode::NONE,
            },
            ..Default::default()
        }];
        ShareAcknowledgeResponse {
            responses: vec![share_acknowledge::ResponseTopic {
                topic_id: ID,
                partitions,
            }],
            ..Default::default()
        }
    }

    fn pass(&mut self, time: Duration) {
        for _ in 0..time.as_secs() {
            self.now += SECOND;
            self.exchange();
            self.member.handle_tick(self.throttles.clone(), self.now);
        }
    }

    /// Asks for a record once, and decodes its batch if it has to.
    fn take(&mut self) -> Result<Option<DeliveryId>, Error> {
        loop {
            match self.member.take(self.now)? {
                Some(Next::Decode(job)) => self.member.handle_decoded(job.run(), self.now),
                Some(Next::Record((message, _, delivery))) => {
                    assert_eq!(message.offset(), delivery.offset);
                    return Ok(Some(delivery));
                }
                Some(Next::Closed) | None => return Ok(None),
            }
        }
    }

    fn recv(&mut self) -> Result<Option<DeliveryId>, Error> {
        if let Some(delivery) = self.take()? {
            return Ok(Some(delivery));
        }
        self.exchange();
        self.take()
    }

    fn next(&mut self) -> DeliveryId {
        self.recv().unwrap().unwrap()
    }

    fn settle(&mut self, delivery: DeliveryId, ack_type: AckType) {
        self.member.settle(LEADER, delivery, ack_type, self.now);
    }

    fn release(&mut self, delivery: DeliveryId) {
        self.member.release(LEADER, delivery, self.now);
    }

    /// The offsets that the broker has given up on.
    fn discarded(&self) -> Vec<i64> {
        let is_spent = |r: &Record| r.is_free(self.now) && r.deliveries >= DELIVERY_LIMIT;
        let spent = self.log.iter().filter(|(_, record)| is_spent(record));
        spent.map(|(&offset, _)| offset).collect()
    }

    fn locked(&self) -> usize {
        let is_locked = |record: &&Record| record.locked_until > Some(self.now);
        self.log.values().filter(is_locked).count()
    }

    fn problems(&self) -> Vec<ProblemKind> {
        self.member
            .problems(self.now)
            .iter()
            .map(|p| p.kind())
            .collect()
    }
}
