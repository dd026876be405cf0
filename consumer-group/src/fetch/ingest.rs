//! Applying one Fetch reply to the inbox, as its parts arrive.
//!
//! Each complete batch moves its cursor at once, so a cut connection costs only the batch that it
//! cut. Control and aborted batches move the cursor and are never queued.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Broker, View, broker_error};
use steady_kafka_client::{Error, Isolation};
use steady_kafka_protocol::compression::Decompressor;
use steady_kafka_protocol::fetch_stream::{FetchEvent, Fragment, PartitionHead};
use steady_kafka_protocol::record::{BatchError, ControlKind, RawBatch};
use steady_kafka_protocol::{ErrorCode, TopicId};
use tokio::time::Instant;

use super::cursor::LogEnd;
use super::isolation::Aborted;
use super::{Phase, Policy};
use crate::buffer::decoder::unreadable;
use crate::buffer::{FetchTicket, Inbox};
use crate::fetch::warn_if_hiding;
use crate::position::OffsetAndEpoch;

/// How long to read from a follower before asking the leader again.
const FOLLOWER_LEASE: Duration = Duration::from_secs(300);

/// A partition as a reply names it: by name or by id, never by both.
pub(super) type WireName = (Arc<str>, TopicId, i32);

/// What every reply is read by.
pub(super) struct Rules {
    pub(super) policy: Policy,
    pub(super) isolation: Isolation,
    pub(super) view: Arc<View>,
    pub(super) decompressor: Decompressor,
}

/// The partition whose batches are arriving.
struct Current {
    ticket: FetchTicket,
    aborted: Aborted,
}

pub(super) struct Ingest {
    broker: Broker,
    /// The partitions that the reply has yet to mention. A second mention finds nothing here.
    expected: BTreeMap<WireName, FetchTicket>,
    tickets: Vec<FetchTicket>,
    current: Option<Current>,
    pub(super) session_id: i32,
    pub(super) error: ErrorCode,
    pub(super) throttle: Duration,
    pub(super) has_begun: bool,
    pub(super) has_ended: bool,
    /// The count and the bytes of the batches that moved a cursor.
    pub(super) batches: usize,
    pub(super) bytes: usize,
    /// Whether an error showed the metadata to be out of date.
    pub(super) wants_metadata: bool,
}

impl Ingest {
    pub(super) fn new(broker: Broker, expected: BTreeMap<WireName, FetchTicket>) -> Self {
        Self {
            broker,
            tickets: expected.values().copied().collect(),
            expected,
            current: None,
            session_id: 0,
            error: ErrorCode::NONE,
            throttle: Duration::ZERO,
            has_begun: false,
            has_ended: false,
            batches: 0,
            bytes: 0,
            wants_metadata: false,
        }
    }

    pub(super) fn handle(
        &mut self,
        event: FetchEvent,
        inbox: &mut Inbox,
        rules: &mut Rules,
        now: Instant,
    ) {
        match event {
            FetchEvent::Head {
                throttle_ms,
                error,
                session_id,
            } => {
                (self.error, self.session_id, self.has_begun) = (error, session_id, true);
                self.throttle = Duration::from_millis(throttle_ms.try_into().unwrap_or(0));
            }
            FetchEvent::Partition(head) => self.current = self.begin(head, inbox, rules, now),
            FetchEvent::Batch(raw) => {
                let last_offset = raw.last_offset();
                if let Err(error) = self.accept(raw, inbox, rules) {
                    self.reject(&error, Some(last_offset), inbox, now);
                }
            }
            FetchEvent::Corrupt(error) => self.reject(&error, None, inbox, now),
            FetchEvent::PartitionEnd { fragment, .. } => {
                let slot = self
                    .current
                    .take()
                    .and_then(|c| inbox.slots.fetching(c.ticket));
                if let (
                    Some(slot),
                    Some(Fragment {
                        declared: Some(size),
                        ..
                    }),
                ) = (slot, fragment)
                {
                    slot.cursor.batch_size = size;
                }
            }
            FetchEvent::Preview(_) => {}
            FetchEvent::End => self.has_ended = true,
        }
    }

    fn begin(
        &mut self,
        head: PartitionHead,
        inbox: &mut Inbox,
        rules: &Rules,
        now: Instant,
    ) -> Option<Current> {
        let ticket = self
            .expected
            .remove(&(head.topic, head.topic_id, head.partition))?;
        let slot = inbox.slots.fetching(ticket)?;
        let (cursor, partition) = (&mut slot.cursor, &slot.partition);
        if !head.error.is_ok() {
            if head.error == ErrorCode::OFFSET_OUT_OF_RANGE && cursor.follower.is_none() {
                cursor.phase = Phase::OutOfRange;
            }
            self.wants_metadata = true;
            let error = broker_error(head.error)
                .context(format_args!("{} does not serve {partition}", self.broker))
                .with_broker(self.broker.id)
                .with_partition(partition.topic(), partition.partition());
            cursor.fail(error, now);
            return None;
        }
        if let Some(replica) = head
            .preferred_read_replica
            .filter(|&id| id != self.broker.id)
        {
            cursor.follower = rules
                .view
                .brokers
                .get(&replica)
                .map(|b| (b.clone(), now + FOLLOWER_LEASE));
            self.wants_metadata |= cursor.follower.is_none();
            cursor.cancel_request();
            return None;
        }
        cursor.needs_end = false;
        cursor.adopt_epoch(head.high_watermark);
        let is_committed_only = rules.isolation == Isolation::ReadCommitted;
        if head.high_watermark >= 0 {
            let stable = Some(head.last_stable_offset).filter(|&o| is_committed_only && o >= 0);
            let visible = stable.unwrap_or(head.high_watermark);
            cursor.end = Some(LogEnd {
                visible,
                high_watermark: head.high_watermark,
            });
            if rules.policy.stop_at_end && cursor.stop_at.is_none() {
                cursor.stop_at = Some(visible);
                warn_if_hiding(partition, visible, head.high_watermark);
            }
        }
        let aborted = Aborted::new(if is_committed_only {
            head.aborted
        } else {
            Vec::new()
        });
        Some(Current { ticket, aborted })
    }

    fn accept(
        &mut self,
        raw: RawBatch,
        inbox: &mut Inbox,
        rules: &mut Rules,
    ) -> Result<(), BatchError> {
        let Some(current) = &mut self.current else {
            return Ok(());
        };
        let Some(slot) = inbox.slots.fetching(current.ticket) else {
            return Ok(());
        };
        let Some(from) = slot.cursor.at().filter(|_| !slot.cursor.has_stopped()) else {
            return Ok(());
        };
        let (producer, last_offset) = (raw.producer_id(), raw.last_offset());
        let is_aborted = raw.is_transactional() && current.aborted.covers(producer, last_offset);
        let is_hidden = is_aborted || raw.is_control();
        if is_hidden {
            // It is never opened, and one flipped bit must not make records vanish.
            raw.verify()?;
        }
        if is_aborted
            && raw.is_control()
            && raw.control_kind(&mut rules.decompressor)? == Some(ControlKind::Abort)
        {
            current.aborted.end(producer);
        }
        if last_offset < from.offset {
            return Ok(());
        }
        let raw = match slot.batch_end == Some(from.offset) && !is_hidden {
            true => raw.following(from.offset)?,
            false => raw,
        };
        slot.batch_end = Some(last_offset.saturating_add(1));
        slot.cursor.advance(OffsetAndEpoch {
            offset: last_offset.saturating_add(1),
            epoch: raw.leader_epoch(),
        });
        (slot.cursor.batch_size, slot.cursor.served) = (raw.size(), current.ticket.request);
        self.batches += 1;
        self.bytes += raw.size();
        inbox.counters.fetched_bytes += raw.size() as u64;
        if !is_hidden {
            slot.enqueue(raw, from, &mut inbox.budget);
            inbox.offer(current.ticket.slot);
        }
        Ok(())
    }

    fn reject(
        &mut self,
        error: &BatchError,
        last_offset: Option<i64>,
        inbox: &mut Inbox,
        now: Instant,
    ) {
        let Some(Current { ticket, .. }) = self.current.take() else {
            return;
        };
        let Some(slot) = inbox.slots.fetching(ticket) else {
            return;
        };
        let from = slot.cursor.at().map_or(0, |at| at.offset);
        slot.cursor
            .handle_unreadable(unreadable(error, &slot.partition, from, last_offset), now);
        inbox.offer(ticket.slot);
    }

    /// The reply is whole. A partition that it left out had no news.
    pub(super) fn complete(&self, inbox: &mut Inbox) {
        self.each_waiting(inbox, |cursor| {
            cursor.answers += 1;
            cursor.succeed();
            cursor.cancel_request();
        });
    }

    /// The reply is not coming, or not the rest of it. Without a reason, that is nobody's trouble.
    pub(super) fn abandon(&self, inbox: &mut Inbox, reason: Option<&Error>, now: Instant) {
        self.each_waiting(inbox, |cursor| match reason {
            Some(error) => cursor.fail(error.clone(), now),
            None => cursor.cancel_request(),
        });
    }

    fn each_waiting(&self, inbox: &mut Inbox, change: impl Fn(&mut super::Cursor)) {
        for &ticket in &self.tickets {
            if let Some(slot) = inbox.slots.fetching(ticket) {
                change(&mut slot.cursor);
            }
        }
    }
}
