//! The header of a batch in format 2.
//!
//! It stays apart from the body, so a batch can be given a new sequence number without being
//! compressed or copied again.

use bytes::BufMut;

use super::{BatchSummary, PREFIX_LEN};
use crate::compression::Codec;
use crate::{LeaderEpoch, ProducerEpoch, ProducerId};

/// Where each field begins.
pub(super) mod at {
    pub const LEADER_EPOCH: usize = 12;
    /// The same in every format.
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    /// The CRC covers everything from here on.
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const BASE_SEQUENCE: usize = 53;
    pub const COUNT: usize = 57;
}

/// The same bit in format 1.
pub(super) const LOG_APPEND_TIME: u8 = 1 << 3;
pub(super) const TRANSACTIONAL: u8 = 1 << 4;
pub(super) const CONTROL: u8 = 1 << 5;

/// Everything in a batch's header but its length and CRC, which follow from the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    /// A producer sends 0, and the broker fills it in.
    pub base_offset: i64,
    /// A producer sends none, and the broker fills it in.
    pub leader_epoch: LeaderEpoch,
    /// What the body is compressed with.
    pub codec: Codec,
    /// Whether the broker's time, in `max_timestamp`, overrides those of the records.
    pub log_append_time: bool,
    /// Whether the batch is part of a transaction.
    pub transactional: bool,
    /// Whether the batch holds a marker instead of data.
    pub control: bool,
    /// One less than the count, until compaction removes records.
    pub last_offset_delta: i32,
    /// The count and the timestamps.
    pub summary: BatchSummary,
    /// None without idempotence.
    pub producer_id: ProducerId,
    /// None without idempotence.
    pub producer_epoch: ProducerEpoch,
    /// The first record's sequence number, or -1 without idempotence.
    pub base_sequence: i32,
}

impl BatchHeader {
    /// The size of a header in bytes.
    pub const LEN: usize = 61;

    /// The header that a producer without idempotence sends.
    pub fn new(summary: BatchSummary, codec: Codec) -> Self {
        Self {
            base_offset: 0,
            leader_epoch: LeaderEpoch::NONE,
            codec,
            log_append_time: false,
            transactional: false,
            control: false,
            last_offset_delta: summary.count - 1,
            summary,
            producer_id: ProducerId::NONE,
            producer_epoch: ProducerEpoch::NONE,
            base_sequence: -1,
        }
    }

    /// The bytes that go before `body`, which is already compressed if it is to be.
    pub fn encode(&self, body: &[u8]) -> [u8; Self::LEN] {
        let flag = |set: bool, bit: u8| if set { bit } else { 0 };
        let attributes = self.codec as u8
            | flag(self.log_append_time, LOG_APPEND_TIME)
            | flag(self.transactional, TRANSACTIONAL)
            | flag(self.control, CONTROL);

        let mut header = [0; Self::LEN];
        let mut out = header.as_mut_slice();
        out.put_i64(self.base_offset);
        out.put_i32((Self::LEN - PREFIX_LEN + body.len()) as i32);
        out.put_i32(self.leader_epoch.0);
        out.put_i8(2);
        out.put_u32(0);
        out.put_u16(attributes.into());
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.summary.base_timestamp);
        out.put_i64(self.summary.max_timestamp);
        out.put_i64(self.producer_id.0);
        out.put_i16(self.producer_epoch.0);
        out.put_i32(self.base_sequence);
        out.put_i32(self.summary.count);

        set_crc(&mut header, body);
        header
    }
}

pub(super) fn set_crc(header: &mut [u8; BatchHeader::LEN], body: &[u8]) {
    let crc = crc32c::crc32c_append(crc32c::crc32c(&header[at::ATTRIBUTES..]), body);
    header[at::CRC..at::ATTRIBUTES].copy_from_slice(&crc.to_be_bytes());
}
