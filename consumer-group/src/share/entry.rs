//! One acquired record: how far it has come in this member, and the state of its lock.

use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::Result;
use steady_kafka_protocol::messages::share_fetch::ResponsePartition;
use steady_kafka_protocol::record::{BatchError, RawBatch};
use tokio::time::Instant;

use super::ack::Verdict;
use super::shelf::{Charge, Stored, unreadable};
use crate::TopicPartition;
use crate::message::Message;

/// Far more than a broker locks, and little enough that a false claim cannot exhaust memory.
const MOST_ENTRIES: usize = 1 << 20;

/// A decoded record, and the charge for the memory that it keeps alive.
pub(super) type Decoded = (Message, Arc<Charge>);

#[derive(Debug)]
pub(super) enum Stage {
    /// It has not been delivered yet.
    Waiting(Arc<Stored>),
    /// The application has it.
    Held {
        serial: u64,
        record: Decoded,
    },
    /// The application has released it, and gets it again after a back-off.
    Retrying(Decoded),
    Settled(Verdict),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lock {
    /// The broker began the lock's term no earlier than this.
    Since(Instant),
    /// Its term has passed without a renewal.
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
pub(super) struct Entry {
    /// Only offsets without records are kept as a run.
    pub last: i64,
    pub delivery_count: i16,
    pub stage: Stage,
    /// When it was acquired, delivered, kept alive or settled, whichever came last.
    pub since: Instant,
    pub lock: Lock,
    pub renewal_refused: bool,
}

impl Entry {
    pub fn is_settled(&self) -> bool {
        matches!(self.stage, Stage::Settled(_))
    }

    pub fn is_held(&self) -> bool {
        matches!(self.stage, Stage::Held { .. })
    }
}

/// The entries, with their offsets, for what a fetch sent at `asked` has acquired in a partition.
/// The member already has `known` entries.
pub(super) fn acquired(
    partition: &TopicPartition,
    mut reply: ResponsePartition,
    charge: &Arc<Charge>,
    asked: Instant,
    known: usize,
) -> Result<Vec<(i64, Entry)>> {
    let (mut entries, mut batch) = (Vec::new(), None::<Arc<Stored>>);
    reply.acquired_records.sort_by_key(|run| run.first_offset);
    for run in &reply.acquired_records {
        let mut offset = run.first_offset;
        while offset <= run.last_offset {
            while batch.as_ref().is_none_or(|b| b.raw.last_offset() < offset) {
                let next = RawBatch::split(&mut reply.records);
                let next = next.map_err(|error| unreadable(partition, offset, &error))?;
                // Offsets past the last whole batch may have records, so they get no verdict.
                let Some(raw) = next else { return Ok(entries) };
                // Its header is about to be trusted to say which offsets have no record.
                (raw.verify()).map_err(|error| unreadable(partition, offset, &error))?;
                let (partition, reply) = (partition.clone(), charge.clone());
                batch = Some(Arc::new(Stored {
                    raw,
                    partition,
                    reply,
                }));
            }
            let Some(stored) = &batch else { break };
            if known + entries.len() >= MOST_ENTRIES {
                let error = BatchError::Corrupt("it claims over a million acquired offsets");
                return Err(unreadable(partition, offset, &error));
            }
            let no_record = Stage::Settled(Verdict::NoRecord);
            // A compressed set of format 0 or 1 hides its first offset until it is inflated.
            let states_base = stored.raw.magic() >= 2 || !stored.raw.is_compressed();
            let (last, stage) = match stored.raw.base_offset() {
                base if states_base && offset < base => (run.last_offset.min(base - 1), no_record),
                _ if stored.raw.is_control() => (offset, no_record),
                _ => (offset, Stage::Waiting(stored.clone())),
            };
            let entry = Entry {
                last,
                delivery_count: run.delivery_count,
                stage,
                since: asked,
                lock: Lock::Since(asked),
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
