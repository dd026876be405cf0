//! What a partition remembers of idempotent producers, to tell a retry from a gap.

use std::collections::{BTreeMap, VecDeque};

use steady_kafka_protocol::{ErrorCode, ProducerEpoch, ProducerId};

use super::{Batch, Role};
use crate::Release;

const WINDOW: usize = 5;

/// Who wrote a batch, and its place among that producer's records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stamp {
    pub(crate) producer: ProducerId,
    pub(crate) epoch: ProducerEpoch,
    pub(crate) first_sequence: i32,
    pub(crate) last_sequence: i32,
}

/// Each producer's last batches with their offsets, newest first and all of one epoch.
#[derive(Default)]
pub(crate) struct Producers(BTreeMap<ProducerId, VecDeque<(Stamp, i64)>>);

impl Producers {
    /// `Ok(None)` if the batch may be appended, or the offset that it already has.
    pub(crate) fn check(&self, stamp: Stamp, release: Release) -> Result<Option<i64>, ErrorCode> {
        let recent = self.0.get(&stamp.producer).into_iter().flatten();
        // The window came with Kafka 1.0.
        let window = if release <= Release::V0_11 { 1 } else { WINDOW };
        if let Some(&(_, offset)) = recent
            .clone()
            .take(window)
            .find(|(known, _)| *known == stamp)
        {
            return Ok(Some(offset));
        }
        let expected = match recent.map(|(last, _)| last).next() {
            Some(last) if stamp.epoch < last.epoch => {
                return Err(ErrorCode::INVALID_PRODUCER_EPOCH);
            }
            Some(last) if stamp.epoch == last.epoch => {
                last.last_sequence.checked_add(1).unwrap_or(0)
            }
            // Since KIP-360 a producer that has been forgotten may go on where it was.
            None if release >= Release::V2_8 => stamp.first_sequence,
            None if release >= Release::V2_3 && stamp.first_sequence != 0 => {
                return Err(ErrorCode::UNKNOWN_PRODUCER_ID);
            }
            _ => 0,
        };
        if stamp.first_sequence == expected {
            Ok(None)
        } else {
            Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
        }
    }

    pub(super) fn remember(&mut self, batch: &Batch) {
        let Some(stamp) = batch.stamp else { return };
        let recent = self.0.entry(stamp.producer).or_default();
        // A marker has no sequence, and matters here only if it begins an epoch.
        if matches!(batch.role, Role::Marker { .. })
            && recent
                .front()
                .is_some_and(|(last, _)| last.epoch >= stamp.epoch)
        {
            return;
        }
        recent.retain(|(known, _)| known.epoch == stamp.epoch);
        recent.push_front((stamp, batch.base_offset));
        recent.truncate(WINDOW);
    }
}
