//! One acquired record: how far it has come in this member, and the state of its lock.

use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::Result;
use steady_kafka_protocol::messages::share_fetch::AcquiredRecords as AcquiredRange;
use steady_kafka_protocol::record::BatchError;
use tokio::time::Instant;

use super::ack::AckType;
use super::batch::{Batches, DecodedRecord, FetchedBatch, unreadable};
use super::delivery_limit::DeliveryLimit;
use super::memory::Reservation;
use crate::TopicPartition;

/// Far more than a broker locks, and few enough that a false reply cannot exhaust memory.
const MAX_ACQUIRED: usize = 1 << 20;

/// What decides how long a record's lock lasts and is renewed.
#[derive(Clone, Copy, Debug)]
pub(super) struct LockPolicy {
    /// The broker states this in every reply.
    pub lock_duration: Duration,
    pub delivery_limit: DeliveryLimit,
    /// How long a lock is renewed for without a sign of life from the application.
    pub max_poll_interval: Duration,
    /// When the application last asked for a record.
    pub polled_at: Instant,
}

impl LockPolicy {
    /// Assumes Kafka's default lock duration, and an unknown delivery limit.
    pub fn new(max_poll_interval: Duration, now: Instant) -> Self {
        Self {
            lock_duration: Duration::from_secs(30),
            delivery_limit: DeliveryLimit::default(),
            max_poll_interval,
            polled_at: now,
        }
    }
}

#[derive(Debug)]
pub(super) enum Stage {
    /// It is part of a transaction that is not yet known to have committed.
    Undecided(Arc<FetchedBatch>),
    /// It has not been delivered yet.
    Waiting(Arc<FetchedBatch>),
    /// The application has it.
    Held {
        serial: u64,
        record: DecodedRecord,
    },
    /// The application has released it, and gets it again after a back-off.
    Retrying(DecodedRecord),
    Settled(AckType),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lock {
    /// The broker granted or renewed the lock no earlier than this.
    Since(Instant),
    /// The lock duration has passed without a renewal.
    Expired,
    /// It has ended with the share session, or with the broker's leadership.
    Lost,
}

impl Lock {
    pub fn is_gone(self) -> bool {
        !matches!(self, Self::Since(_))
    }

    /// Whether the lock is still held, and has been for `time`.
    pub fn has_run_for(self, time: Duration, now: Instant) -> bool {
        matches!(self, Self::Since(at) if now >= at + time)
    }
}

#[derive(Debug)]
pub(super) struct AcquiredRecord {
    /// The last offset. Only a gap covers more than one.
    pub last: i64,
    pub delivery_count: i16,
    pub stage: Stage,
    /// When it was acquired, delivered, kept alive or settled, whichever came last.
    pub since: Instant,
    pub lock: Lock,
    pub renewal_refused: bool,
}

impl AcquiredRecord {
    pub fn is_settled(&self) -> bool {
        matches!(self.stage, Stage::Settled(_))
    }

    /// Whether the lock still holds, and the application has shown life within the poll interval.
    pub fn is_renewable(&self, policy: &LockPolicy, now: Instant) -> bool {
        let alive_at = match self.stage {
            Stage::Settled(_) => return false,
            Stage::Held { .. } => self.since,
            Stage::Undecided(_) | Stage::Waiting(_) | Stage::Retrying(_) => {
                self.since.max(policy.polled_at)
            }
        };
        !self.lock.is_gone() && !self.renewal_refused && now < alive_at + policy.max_poll_interval
    }

    pub fn is_held(&self) -> bool {
        matches!(self.stage, Stage::Held { .. })
    }
}

/// The entries, with their offsets, for what a fetch sent at `sent_at` has acquired in a partition.
/// The member already has `known` entries. If it `checks_transactions`, their records are undecided.
pub(super) fn acquired(
    partition: &TopicPartition,
    mut ranges: Vec<AcquiredRange>,
    batches: Batches,
    memory: &Arc<Reservation>,
    sent_at: Instant,
    known: usize,
    checks_transactions: bool,
) -> Result<Vec<(i64, AcquiredRecord)>> {
    let (mut entries, mut batch) = (Vec::new(), None::<Arc<FetchedBatch>>);
    let mut batches = batches.into_iter();
    ranges.sort_by_key(|run| run.first_offset);
    for run in &ranges {
        let mut offset = run.first_offset;
        while offset <= run.last_offset {
            while batch.as_ref().is_none_or(|b| b.raw.last_offset() < offset) {
                let next = batches.next().transpose();
                let next = next.map_err(|error| unreadable(partition, offset, &error))?;
                // Offsets past the last whole batch may have records, so they get no acknowledgement.
                let Some(raw) = next else { return Ok(entries) };
                let (partition, reply) = (partition.clone(), memory.clone());
                batch = Some(Arc::new(FetchedBatch {
                    raw,
                    partition,
                    reply,
                }));
            }
            let Some(fetched) = &batch else { break };
            if known + entries.len() >= MAX_ACQUIRED {
                let error = BatchError::Corrupt("it claims over a million acquired offsets");
                return Err(unreadable(partition, offset, &error));
            }
            let gap = Stage::Settled(AckType::Gap);
            // A compressed set of format 0 or 1 hides its first offset until it is decompressed.
            let states_base = fetched.raw.magic() >= 2 || !fetched.raw.is_compressed();
            let (last, stage) = match fetched.raw.base_offset() {
                base if states_base && offset < base => (run.last_offset.min(base - 1), gap),
                _ if fetched.raw.is_control() => (offset, gap),
                _ if checks_transactions && fetched.raw.is_transactional() => {
                    (offset, Stage::Undecided(fetched.clone()))
                }
                _ => (offset, Stage::Waiting(fetched.clone())),
            };
            let entry = AcquiredRecord {
                last,
                delivery_count: run.delivery_count,
                stage,
                since: sent_at,
                lock: Lock::Since(sent_at),
                renewal_refused: false,
            };
            entries.push((offset, entry));
            let Some(next) = last.checked_add(1) else {
                break;
            };
            offset = next;
        }
    }
    Ok(entries)
}
