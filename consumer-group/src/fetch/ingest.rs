//! Applying one Fetch reply to the buffer, as its parts arrive.
//!
//! Each complete batch moves its partition's position at once, so a cut connection costs only the
//! batch that it cut. Control and aborted batches move the position and are never queued. Records
//! count only if they go on from where the position is, in the generation that asked for them.

use std::collections::BTreeSet;
use std::time::Duration;

use steady_kafka_client::internal::{
    Annotate, Broker, LeaderHint, LeaderHints, SharedName, broker_error,
};
use steady_kafka_client::{Isolation, TopicPartition};
use steady_kafka_protocol::compression::Decompressor;
use steady_kafka_protocol::fetch_stream::{FetchEvent, PartitionHead};
use steady_kafka_protocol::record::{BatchError, ControlKind, RawBatch};
use steady_kafka_protocol::{ErrorCode, LeaderEpoch, TopicId};
use tokio::time::Instant;

use super::isolation::Aborted;
use super::router::FetchRouter;
use super::session::{FetchSession, FetchTicket};
use crate::buffer::decoder::unreadable;
use crate::buffer::{AssignedPartition, ConsumerState, FetchBuffer, LogEnd};

/// What every reply is read with.
pub(super) struct IngestContext {
    pub(super) isolation: Isolation,
    pub(super) stop_at_end: bool,
    pub(super) decompressor: Decompressor,
    /// The new leaders that replies have named, until the driver passes them on.
    pub(super) hints: LeaderHints,
}

/// What has arrived of a reply so far.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ReplySummary {
    pub(super) has_begun: bool,
    pub(super) has_ended: bool,
    pub(super) session_id: i32,
    pub(super) error: ErrorCode,
    pub(super) throttle: Duration,
    /// The count and the bytes of the batches that moved a position.
    pub(super) batches: usize,
    pub(super) bytes: usize,
}

/// The partition whose batches are arriving.
struct Current {
    ticket: FetchTicket,
    aborted: Aborted,
    /// The size of the last batch that moved the position.
    batch_size: Option<usize>,
}

#[derive(Default)]
pub(super) struct Ingest {
    summary: ReplySummary,
    current: Option<Current>,
    /// The partition whose part of the reply is an error, which may end with a leader hint.
    refused: Option<(TopicPartition, TopicId)>,
    /// They wait for the end of the reply, which says where the leaders listen.
    hints: Vec<LeaderHint>,
    /// The partitions for which the reply had an error, or named a replica that is not known.
    failed: BTreeSet<TopicPartition>,
}

impl Ingest {
    pub(super) fn summary(&self) -> ReplySummary {
        self.summary
    }

    pub(super) fn into_failed(self) -> BTreeSet<TopicPartition> {
        self.failed
    }

    pub(super) fn handle(
        &mut self,
        events: Vec<FetchEvent>,
        source: (&Broker, &FetchSession),
        state: &mut ConsumerState,
        router: &mut FetchRouter,
        context: &mut IngestContext,
    ) {
        let (buffer, bytes_before, now) = (&mut state.buffer, self.summary.bytes, Instant::now());
        // The count of fetched bytes orders replies as a clock would, in half the space.
        let turn = state.counts.fetched_bytes + 1;
        for event in events {
            match event {
                FetchEvent::Head {
                    throttle_ms,
                    error,
                    session_id,
                } => {
                    let summary = &mut self.summary;
                    (summary.has_begun, summary.error, summary.session_id) =
                        (true, error, session_id);
                    summary.throttle = Duration::from_millis(throttle_ms.try_into().unwrap_or(0));
                }
                FetchEvent::Partition(head) => {
                    self.current = self.begin(head, source, buffer, router, context, now);
                }
                FetchEvent::Batch(raw) => {
                    self.handle_batch(raw, buffer, router, context, turn, now);
                }
                FetchEvent::Corrupt(error) => self.reject(&error, None, buffer, now),
                FetchEvent::PartitionEnd {
                    fragment,
                    current_leader,
                    ..
                } => {
                    if let Some(((name, topic_id), (leader, epoch))) =
                        self.refused.take().zip(current_leader)
                    {
                        self.hints.push(LeaderHint {
                            topic: name.name().clone(),
                            topic_id,
                            partition: name.partition(),
                            leader,
                            epoch,
                        });
                    }
                    if let Some(Current {
                        ticket, batch_size, ..
                    }) = self.current.take()
                        && let Some(size) = fragment.and_then(|it| it.declared).or(batch_size)
                    {
                        router.update(ticket.partition, |it| it.handle_batch_size(size));
                    }
                }
                FetchEvent::Preview(_) => {}
                FetchEvent::Endpoints(endpoints) => {
                    let brokers = endpoints.iter().filter_map(|it| {
                        Broker::advertised(it.node_id, &it.host, it.port, it.rack.as_deref())
                    });
                    context.hints.endpoints.extend(brokers);
                }
                FetchEvent::End => {
                    self.summary.has_ended = true;
                    context.hints.leaders.append(&mut self.hints);
                }
            }
        }
        state.counts.fetched_bytes += (self.summary.bytes - bytes_before) as u64;
    }

    fn begin(
        &mut self,
        head: PartitionHead,
        (broker, session): (&Broker, &FetchSession),
        buffer: &mut FetchBuffer,
        router: &mut FetchRouter,
        context: &IngestContext,
        now: Instant,
    ) -> Option<Current> {
        let name = session.name_of(head.topic.clone(), head.topic_id, head.partition);
        let asked = session.asked(&name)?;
        let (ticket, id) = (asked.ticket, asked.ticket.partition);
        // This also ignores a second mention of a partition, once the first has moved it.
        (ticket.partition_in(buffer)?.position.at()).filter(|at| at.offset == asked.offset)?;
        let is_follower = router.state(id)?.reads_from_a_follower();
        if !head.error.is_ok() {
            if head.error == ErrorCode::OFFSET_OUT_OF_RANGE && !is_follower {
                buffer.update(id, |partition| partition.position.handle_out_of_range());
            }
            let error = broker_error(head.error)
                .context(format_args!("{broker} does not serve {name}"))
                .with_broker(broker.id)
                .with_partition(name.topic(), name.partition());
            router.update(id, |it| it.handle_failure(error, now));
            self.refused = Some((name.clone(), asked.topic_id));
            self.failed.insert(name);
            return None;
        }
        // A follower's high watermark lags, so the goal is taken even from a leader that redirects.
        if let Some(catch_up) = (buffer.catch_up.as_mut()).filter(|_| !is_follower)
            && head.high_watermark >= 0
        {
            catch_up.handle_high_watermark(id, head.high_watermark);
        }
        // The last stable offset is no end: an open transaction holds it below records that other
        // producers have already committed.
        if context.stop_at_end && head.high_watermark >= 0 {
            buffer.update(id, |it| it.position.stop_at(head.high_watermark));
        }
        if let Some(replica) = head.preferred_read_replica.filter(|&it| it != broker.id) {
            match router.view().brokers.contains_key(&replica) {
                true => router.update(id, |it| it.handle_redirect(replica, now)),
                false => drop(self.failed.insert(name)),
            }
            return None;
        }
        let is_committed_only = context.isolation == Isolation::ReadCommitted;
        let stable = Some(head.last_stable_offset).filter(|&it| is_committed_only && it >= 0);
        let end = (head.high_watermark >= 0).then(|| LogEnd {
            visible: stable.unwrap_or(head.high_watermark),
            high_watermark: head.high_watermark,
        });
        let leader = if is_follower {
            LeaderEpoch::NONE
        } else {
            asked.leader_epoch
        };
        buffer.update(id, |it| it.position.handle_fetched_end(end, leader));
        if asked.needs_end {
            router.update(id, |_| {});
        }
        let aborted = if is_committed_only {
            head.aborted
        } else {
            Vec::new()
        };
        Some(Current {
            ticket,
            aborted: Aborted::new(aborted),
            batch_size: None,
        })
    }

    fn handle_batch(
        &mut self,
        raw: RawBatch,
        buffer: &mut FetchBuffer,
        router: &mut FetchRouter,
        context: &mut IngestContext,
        turn: u64,
        now: Instant,
    ) {
        let Some(current) = &mut self.current else {
            return;
        };
        let (ticket, last_offset, size) = (current.ticket, raw.last_offset(), raw.size());
        let appended = ticket.update(buffer, |partition| {
            append(
                raw,
                partition,
                &mut current.aborted,
                &mut context.decompressor,
            )
        });
        match appended {
            Some(Ok(true)) => {
                if current.batch_size.replace(size).is_none() {
                    // The connection may be cut before the partition's part of the reply ends.
                    router.update(ticket.partition, |it| it.handle_records(size, turn));
                }
                self.summary.batches += 1;
                self.summary.bytes += size;
            }
            Some(Err(error)) => self.reject(&error, Some(last_offset), buffer, now),
            Some(Ok(false)) | None => {}
        }
    }

    fn reject(
        &mut self,
        why: &BatchError,
        last: Option<i64>,
        buffer: &mut FetchBuffer,
        now: Instant,
    ) {
        if let Some(Current { ticket, .. }) = self.current.take() {
            ticket.update(buffer, |partition| {
                let from = partition.position.at().map_or(0, |at| at.offset);
                let error = unreadable(why, partition.name(), from, last);
                partition.position.handle_unreadable(error, now);
            });
        }
    }
}

/// Returns whether the batch has moved the position.
fn append(
    raw: RawBatch,
    partition: &mut AssignedPartition,
    aborted: &mut Aborted,
    decompressor: &mut Decompressor,
) -> Result<bool, BatchError> {
    let position = &partition.position;
    let Some(from) = position.at().filter(|_| !position.has_stopped()) else {
        return Ok(false);
    };
    let (producer, last_offset) = (raw.producer_id(), raw.last_offset());
    let is_aborted = raw.is_transactional() && aborted.covers(producer, last_offset);
    let is_hidden = is_aborted || raw.is_control();
    if is_hidden {
        // It is never decoded, and one flipped bit must not make records vanish.
        raw.verify()?;
    }
    if is_aborted && raw.is_control() && raw.control_kind(decompressor)? == Some(ControlKind::Abort)
    {
        aborted.end(producer);
    }
    if last_offset < from.offset {
        return Ok(false);
    }
    let raw = match position.follows_a_batch() && !is_hidden {
        true => raw.following(from.offset)?,
        false => raw,
    };
    partition.append(raw, is_hidden);
    Ok(true)
}
