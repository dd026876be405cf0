//! A run of records from one opened batch.

use std::sync::Arc;

use steady_kafka_protocol::record::Span;

use crate::message::Opened;

/// Never empty. It stands for the offsets `from..end`, of which compaction may have left few.
pub(crate) struct Piece {
    pub(crate) batch: Arc<Opened>,
    pub(crate) span: Span,
    pub(crate) from: i64,
    pub(crate) end: i64,
}

/// A piece on its way to the caller.
pub(crate) struct Handed {
    pub(crate) piece: Piece,
    pub(crate) attempt: u32,
}

impl Piece {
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
