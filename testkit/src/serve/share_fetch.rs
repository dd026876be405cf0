//! ShareFetch: a long poll that locks records for a member, after any acknowledgements that it carries.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::BytesMut;
use steady_kafka_protocol::messages::share_acknowledge::{CurrentLeader, NodeEndpoint};
use steady_kafka_protocol::messages::share_fetch::{ResponsePartition, ResponseTopic};
use steady_kafka_protocol::messages::{ShareFetchRequest, ShareFetchResponse};
use steady_kafka_protocol::{ErrorCode, LeaderEpoch, frame};
use tokio::time::Instant;

use super::share_acknowledge::{acknowledge, identify};
use super::{Answer, Call, ONE_REQUEST, Progress, Serve, code_of, millis};
use crate::model::quota::Resource;
use crate::model::share::{
    Acquired, CLOSING, FetchLimits, OPENING, PartitionId, SessionKey, SharePartition, ShareSettings,
};
use crate::model::{Log, Model};

const RECORD_LIMIT_MODE: i8 = 1;

impl Serve for ShareFetchRequest {
    const HAS_BYTE_QUOTA: bool = true;

    fn serve(mut self, model: &mut Model, call: &Call) -> Answer<ShareFetchResponse> {
        let quotas = model.quotas.get(&call.client_id);
        if let Some(cap) = quotas.and_then(|quotas| quotas.max_fetch_bytes(call.release)) {
            self.max_bytes = self.max_bytes.min(cap.try_into().unwrap_or(i32::MAX));
        }
        let deadline = model.now + Duration::from_millis(self.max_wait_ms.try_into().unwrap_or(0));
        let mut poll = match Poll::begin(model, call, self) {
            Ok(poll) => poll,
            Err(error_code) => {
                return Answer::Now(ShareFetchResponse {
                    error_code,
                    throttle_time_ms: millis(call.charge(model, &[ONE_REQUEST])),
                    ..Default::default()
                });
            }
        };
        Answer::Later(Box::new(move |model| match poll.wait(model, deadline) {
            Some(until) => Progress::WaitUntil(Some(until)),
            None => Progress::Done(poll.finish(model)),
        }))
    }
}

struct Poll {
    call: Call,
    request: ShareFetchRequest,
    key: SessionKey,
    /// The session's partitions, each with its topic's name or the reason to refuse it.
    wanted: Vec<(PartitionId, Result<String, ErrorCode>)>,
    acknowledged: BTreeMap<PartitionId, ErrorCode>,
}

impl Poll {
    fn begin(
        model: &mut Model,
        call: &Call,
        request: ShareFetchRequest,
    ) -> Result<Self, ErrorCode> {
        let (group, member) = (request.group_id.clone(), request.member_id.clone());
        let (key, epoch) = (
            identify(model, call, group, member)?,
            request.share_session_epoch,
        );
        let named = request.topics.iter().flat_map(|topic| {
            let partitions = topic.partitions.iter();
            partitions.map(|it| {
                (
                    (topic.topic_id, it.partition_index),
                    &it.acknowledgement_batches,
                )
            })
        });
        let acks = named.clone().filter(|(_, batches)| !batches.is_empty());
        let limits = [
            request.max_bytes,
            request.min_bytes,
            request.max_records,
            request.max_wait_ms,
        ];
        if (epoch == OPENING && acks.clone().next().is_some())
            || (request.is_renew_ack && limits != [0; 4])
        {
            return Err(ErrorCode::INVALID_REQUEST);
        }

        let sessions = &mut model.broker_mut(call.broker).share_sessions;
        let partitions = match epoch {
            OPENING => sessions.open(key.clone(), call.connection),
            _ => sessions.resume(&key, epoch)?,
        };
        partitions.extend(named.map(|(id, _)| id));
        for topic in &request.forgotten_topics_data {
            partitions.retain(|(id, n)| *id != topic.topic_id || !topic.partitions.contains(n));
        }
        let fetches = epoch != CLOSING && !request.is_renew_ack;
        let mut ids = Vec::from_iter(partitions.iter().copied().filter(|_| fetches));
        // Each partition has its turn at the front, or a busy one could starve the rest.
        let turn = (epoch as usize).checked_rem(ids.len()).unwrap_or(0);
        ids.rotate_left(turn);

        let acknowledged = acks.map(|(id, batches)| {
            let result = acknowledge(model, call, &key, id, batches, request.is_renew_ack);
            (id, code_of(&result))
        });
        let acknowledged = acknowledged.collect();
        if epoch == CLOSING {
            model.close_share_session(call.broker, &key);
        }
        let resolve = |id: PartitionId| {
            let name = model.topic_name("", id.0)?;
            (model.script.check_partition(call, &name, id.1)).map(|()| name)
        };
        Ok(Self {
            wanted: ids
                .iter()
                .copied()
                .zip(ids.iter().copied().map(resolve))
                .collect(),
            call: call.clone(),
            request,
            key,
            acknowledged,
        })
    }

    /// The group's state in a partition, and the log. The first fetch fixes the start offset.
    fn open<'a>(
        &self,
        model: &'a mut Model,
        (id, name): &(PartitionId, Result<String, ErrorCode>),
        settings: ShareSettings,
    ) -> Result<(&'a mut SharePartition, &'a Log), ErrorCode> {
        let (name, now) = (name.as_ref().map_err(|&code| code)?, model.unix_millis());
        model.topic_name("", id.0)?;
        model.led_by(self.call.broker, name, id.1, LeaderEpoch::NONE)?;
        let log = &model.topics[name].partitions[id.1 as usize].log;
        let group = model.share_groups.get_mut(&self.key.group);
        let state = group.and_then(|group| group.partitions.get_mut(id));
        let state = match state.ok_or(ErrorCode::UNKNOWN_SERVER_ERROR)? {
            Some(state) => state,
            unset => unset.insert(SharePartition::starting_at(match settings.start_at_age {
                None => log.end(),
                Some(Duration::MAX) => log.start(),
                // Kafka does not fall back to the end, so the fetch fails until there is a record.
                Some(age) => {
                    let first = log.first_since(now - age.as_millis() as i64);
                    first.ok_or(ErrorCode::OFFSET_NOT_AVAILABLE)?.offset
                }
            })),
        };
        Ok((state, log))
    }

    /// When to look again, or `None` if it is time to answer.
    fn wait(&self, model: &mut Model, deadline: Instant) -> Option<Instant> {
        let (settings, mut until) = (model.share_settings(&self.key.group), deadline);
        let mut missing = self.request.min_bytes.min(self.request.max_bytes).max(1) as usize;
        for wanted in &self.wanted {
            let (partition, log) = self.open(model, wanted, settings).ok()?;
            until = partition.next_expiry().map_or(until, |at| at.min(until));
            for batch in partition.readable(log, settings) {
                missing = missing.checked_sub(batch.bytes.len()).filter(|&n| n > 0)?;
            }
        }
        (model.now < deadline && !self.wanted.is_empty()).then_some(until)
    }

    /// As Kafka does, a broker sends an empty reply in place of one that is throttled. The records
    /// that it has acquired for that reply stay locked, and have used up a delivery.
    fn finish(&mut self, model: &mut Model) -> ShareFetchResponse {
        let response = self.respond(model);
        let (call, now) = (&self.call, model.now);
        let Some(quotas) = model.quotas.get_mut(&call.client_id) else {
            return response;
        };
        let mut encoded = BytesMut::new();
        // A reply that cannot be encoded is complained about when it is sent.
        let _ =
            frame::encode_response::<ShareFetchRequest>(&mut encoded, &response, call.version, 0);
        let amounts = [(Resource::FetchedBytes, encoded.len()), ONE_REQUEST];
        let throttle_time_ms = millis(quotas.charge(now, call, &amounts));
        if throttle_time_ms == 0 {
            return response;
        }
        quotas.refund_fetch(now, call.broker, encoded.len());
        let parts = self.acknowledgements();
        ShareFetchResponse {
            throttle_time_ms,
            responses: by_topic(parts),
            ..response
        }
    }

    fn acknowledgements(&self) -> BTreeMap<PartitionId, ResponsePartition> {
        let part = |(&id, &acknowledge_error_code): (&PartitionId, &ErrorCode)| {
            let part = ResponsePartition {
                acknowledge_error_code,
                ..Default::default()
            };
            (id, part)
        };
        self.acknowledged.iter().map(part).collect()
    }

    fn respond(&self, model: &mut Model) -> ShareFetchResponse {
        let (settings, now) = (model.share_settings(&self.key.group), model.now);
        let mut limits = FetchLimits {
            records: self.request.max_records.into(),
            is_exact: self.request.share_acquire_mode == RECORD_LIMIT_MODE,
            bytes: self.request.max_bytes.try_into().unwrap_or(0),
            owes_a_batch: true,
        };
        let (mut parts, mut hinted) = (self.acknowledgements(), BTreeSet::new());
        for wanted @ (id, name) in &self.wanted {
            let acquired = (self.open(model, wanted, settings)).map(|(state, log)| {
                state.acquire(log, settings, &self.key.member, &mut limits, now)
            });
            match acquired {
                Ok(Acquired { runs, .. }) if runs.is_empty() => {}
                Ok(Acquired { batches, runs }) => {
                    let part = parts.entry(*id).or_default();
                    (part.records, part.acquired_records) = (batches.freeze(), runs);
                }
                Err(code) => {
                    let part = parts.entry(*id).or_default();
                    part.error_code = code;
                    if let Ok(name) = name
                        && let Some((leader_id, leader_epoch)) = model.leader_hint(name, id.1, code)
                    {
                        hinted.insert(leader_id);
                        part.current_leader = CurrentLeader {
                            leader_id,
                            leader_epoch,
                        };
                    }
                }
            }
        }
        let endpoints = hinted.into_iter().map(|id| model.broker(id));
        let endpoints = endpoints.map(|broker| NodeEndpoint {
            node_id: broker.id,
            host: broker.host.clone(),
            port: broker.port.into(),
            rack: None,
        });
        ShareFetchResponse {
            acquisition_lock_timeout_ms: millis(settings.lock_duration),
            responses: by_topic(parts),
            node_endpoints: endpoints.collect(),
            ..Default::default()
        }
    }
}

fn by_topic(parts: BTreeMap<PartitionId, ResponsePartition>) -> Vec<ResponseTopic> {
    let parts = parts.into_iter().map(|((topic, partition_index), part)| {
        (
            topic,
            ResponsePartition {
                partition_index,
                ..part
            },
        )
    });
    let topics = steady_kafka_client::internal::by_topic(parts).into_iter();
    topics
        .map(|(topic_id, partitions)| ResponseTopic {
            topic_id,
            partitions,
        })
        .collect()
}
