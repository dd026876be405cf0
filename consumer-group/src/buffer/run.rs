//! A decoded batch, and runs of its records.

use std::sync::Arc;

use steady_kafka_client::TopicPartition;
use steady_kafka_protocol::record::{Records, Span};

use super::in_order::InOrderCounts;
use super::{AssignmentId, Shared};

/// A batch that has been checked and decompressed. Every record taken from it shares it.
pub(crate) struct DecodedBatch {
    pub(crate) records: Records,
    pub(crate) partition: TopicPartition,
    /// Where its acknowledgements go, if it came through a fetch buffer.
    pub(crate) origin: Option<Origin>,
}

/// The consumer and the assignment under which a batch was delivered.
pub(crate) struct Origin {
    pub(crate) shared: Arc<Shared>,
    pub(crate) assignment: AssignmentId,
    pub(super) in_order: InOrderCounts,
}

impl Origin {
    /// Finishes one record that was delivered by itself.
    #[inline(always)]
    pub(crate) fn acknowledge(&self, offset: i64) {
        if !self.in_order.acknowledge(offset) {
            self.acknowledge_under_lock(offset, 1);
        }
    }

    /// Finishes the `count` records that were delivered together from `offset`.
    #[inline(never)]
    pub(crate) fn acknowledge_under_lock(&self, offset: i64, count: usize) {
        (self.shared).with(|state| state.buffer.acknowledge(self.assignment, offset, count));
    }
}

/// Consecutive records of one batch, and never none. It stands for the offsets `from..end`, of
/// which compaction may have left few.
pub(crate) struct RecordRun {
    pub(crate) batch: Arc<DecodedBatch>,
    pub(crate) span: Span,
    pub(crate) from: i64,
    pub(crate) end: i64,
}

/// Records on their way to the application.
pub(crate) struct Attempt {
    pub(crate) run: RecordRun,
    /// How many times they have been delivered, counting this time.
    pub(crate) number: u32,
}

impl RecordRun {
    /// The records of `span`, for no offsets beyond theirs.
    pub(crate) fn of(batch: Arc<DecodedBatch>, span: Span) -> Self {
        let records = &batch.records;
        let from = records.first_offset(span).unwrap_or_default();
        let end = records.last_offset(span).map_or(from, |last| last + 1);
        Self {
            batch,
            span,
            from,
            end,
        }
    }

    /// Whether it has a record for each of its offsets.
    pub(super) fn is_dense(&self) -> bool {
        self.end - self.from == self.span.len() as i64
    }

    /// Splits off the first `count` records, unless that would be all of them.
    #[inline]
    pub(super) fn split_off_front(&mut self, count: usize) -> Option<Self> {
        let (head, rest) = self.batch.records.split_at(self.span, count);
        let end = self.batch.records.first_offset(rest)?;
        let from = std::mem::replace(&mut self.from, end);
        self.span = rest;
        Some(Self {
            batch: self.batch.clone(),
            span: head,
            from,
            end,
        })
    }

    /// The records below `limit`, if there are any.
    pub(super) fn ending_before(self, limit: Option<i64>) -> Option<Self> {
        let Some(end) = limit.filter(|&limit| limit < self.end) else {
            return Some(self);
        };
        let (span, _) = self.batch.records.split_before(self.span, end);
        (!span.is_empty()).then_some(Self { span, end, ..self })
    }

    /// The records from `offset` on, if there are any.
    pub(super) fn starting_at(self, offset: i64) -> Option<Self> {
        let (_, span) = self.batch.records.split_before(self.span, offset);
        let from = self.batch.records.first_offset(span)?;
        Some(Self { span, from, ..self })
    }
}
