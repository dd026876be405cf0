//! A run of records from one opened batch.

use std::sync::Arc;

use steady_kafka_protocol::record::Span;

use crate::message::{DecodedBatch, Message};

/// Never empty. It stands for the offsets `from..end`, of which compaction may have left few.
pub(crate) struct Piece {
    pub(crate) batch: Arc<DecodedBatch>,
    pub(crate) span: Span,
    pub(crate) from: i64,
    pub(crate) end: i64,
}

/// A piece on its way to the caller.
pub(crate) struct Handed {
    pub(crate) piece: Piece,
    pub(crate) attempt: u32,
}

impl Handed {
    /// The one record that it has, and the attempt.
    #[inline(always)]
    pub(crate) fn into_message(self) -> (Message, u32) {
        let Piece { batch, span, .. } = self.piece;
        (Message { batch, span }, self.attempt)
    }
}

impl Piece {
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

    /// The records from `offset` on, if there are any.
    pub(super) fn starting_at(self, offset: i64) -> Option<Self> {
        let (_, span) = self.batch.records.split_before(self.span, offset);
        let from = self.batch.records.first_offset(span)?;
        Some(Self { span, from, ..self })
    }
}
