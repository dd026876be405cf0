//! Reads a Fetch response while it arrives, and hands over each batch as soon as it is whole.
//!
//! The events do not depend on how the bytes were split. Each step reads one small unit or
//! nothing, so the cost is linear too. Only batches and the leaders' endpoints are waited for whole:
//! fragments, unknown tags and spare bytes are dropped as they come.

mod event;
#[cfg(any(test, feature = "reflect"))]
mod feed;

use std::mem;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};

pub use self::event::{FetchEvent, Fragment, PartitionHead};
#[cfg(any(test, feature = "reflect"))]
pub use self::feed::feed;
use crate::error::Problem;
use crate::field::{Field, Room};
use crate::messages::FetchRequest;
use crate::record::{self, BatchError, PREFIX_LEN, RawBatch};
use crate::wire::{self, Prefix, Version};
use crate::{BrokerId, DecodeError, ErrorCode, LeaderEpoch, ProducerId, Request, TopicId};

const DIVERGING_EPOCH_TAG: u32 = 0;
const CURRENT_LEADER_TAG: u32 = 1;
const NODE_ENDPOINTS_TAG: u32 = 0;
const FIRST_WITH_ENDPOINTS: i16 = 16;
/// Longer lists of endpoints are skipped. This has room for some thousand brokers.
const MAX_ENDPOINTS_LEN: usize = 256 << 10;
/// The size of the first preview of a batch.
const FIRST_PREVIEW: usize = 1024;

/// What comes next in the frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Head,
    Topic,
    Partition,
    Aborted,
    Records,
    Batch,
    /// The tag section that closes a struct, before its count is known.
    Close(Level),
    Tags(Level, u32),
    /// The response is over, and its spare bytes are being skipped.
    End,
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Header,
    Aborted,
    Partition,
    Topic,
    Response,
}

/// The parser of one response.
#[derive(Debug)]
pub struct FetchStream {
    version: Version,
    state: State,
    remaining: usize,
    needed: usize,
    /// Bytes to drop before the next step.
    skip: usize,
    topics_left: usize,
    partitions_left: usize,
    aborted_left: usize,
    records_left: usize,
    /// If previews are wanted, how much of the present batch must have arrived for the next one.
    preview_at: Option<usize>,
    head: PartitionHead,
    fragment: Option<Fragment>,
    diverging_epoch: Option<(LeaderEpoch, i64)>,
    current_leader: Option<(BrokerId, LeaderEpoch)>,
}

impl FetchStream {
    /// A parser for the `len` bytes that follow the correlation id.
    pub fn new(version: i16, len: usize) -> Self {
        Self {
            version: Version::of::<FetchRequest>(version),
            state: State::Close(Level::Header),
            remaining: len,
            needed: 0,
            skip: 0,
            topics_left: 0,
            partitions_left: 0,
            aborted_left: 0,
            records_left: 0,
            preview_at: None,
            head: PartitionHead::default(),
            fragment: None,
            diverging_epoch: None,
            current_leader: None,
        }
    }

    /// Also reports the front of each large batch while it arrives. Unlike the other events,
    /// previews depend on how the bytes were split.
    #[must_use]
    pub fn with_previews(mut self, is_wanted: bool) -> Self {
        self.preview_at = is_wanted.then_some(FIRST_PREVIEW);
        self
    }

    /// Takes bytes from the front of `buffer`, never past the frame, until they make an event.
    /// `None` means that more are [`needed`](Self::needed), or that the frame is done.
    ///
    /// # Errors
    /// If the frame is malformed. The parser, and the connection, are of no use after that.
    pub fn next(&mut self, buffer: &mut BytesMut) -> Result<Option<FetchEvent>, DecodeError> {
        self.needed = 0;
        while !self.is_done() {
            let skipped = self.skip.min(buffer.len());
            self.consume(buffer, skipped);
            self.skip -= skipped;
            if self.skip > 0 {
                self.needed = 1;
                break;
            }
            let event = match self.state {
                State::Batch => self.batch(buffer),
                _ => self
                    .unit(buffer)
                    .map_err(|error| error.within("FetchResponse"))?,
            };
            if event.is_some() || self.needed > 0 {
                return Ok(event);
            }
        }
        Ok(None)
    }

    /// After [`next`](Self::next) has returned `None`: the least that the buffer must hold for it
    /// to get further. For a batch this is its whole size. It is never more than
    /// [`remaining`](Self::remaining), and is 0 after an event.
    pub fn needed(&self) -> usize {
        self.needed
    }

    /// How many bytes of the frame have yet to be taken from the buffer.
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// Whether [`FetchEvent::End`] has been returned.
    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    fn consume(&mut self, buffer: &mut BytesMut, len: usize) {
        buffer.advance(len);
        self.remaining -= len;
    }

    fn batch(&mut self, buffer: &mut BytesMut) -> Option<FetchEvent> {
        let received = self.records_left;
        if received < PREFIX_LEN {
            self.end_records((received > 0).then_some(Fragment {
                received,
                declared: None,
            }));
            return None;
        }
        let Some(prefix) = buffer.first_chunk() else {
            self.needed = PREFIX_LEN;
            return None;
        };
        let arrived = buffer.len().min(received);
        match record::entry_size(prefix) {
            Err(error) => Some(self.corrupt(error)),
            Ok(size) if size > arrived && self.preview_at.is_some_and(|at| arrived >= at) => {
                // Each is a quarter longer than the last, which keeps the copying linear.
                self.preview_at = Some(arrived + arrived / 4);
                Some(FetchEvent::Preview(Bytes::copy_from_slice(
                    buffer.get(..arrived)?,
                )))
            }
            Ok(size) if size > received => {
                // A broker that converts to an old format fills up the length that it promised
                // with the start of a made-up batch at offset -1 (KIP-283).
                let is_padding = prefix.starts_with(&(-1i64).to_be_bytes());
                self.end_records((!is_padding).then_some(Fragment {
                    received,
                    declared: Some(size),
                }));
                None
            }
            Ok(size) if size > buffer.len() => {
                self.needed = size;
                None
            }
            Ok(size) => {
                self.preview_at = self.preview_at.and(Some(FIRST_PREVIEW));
                self.records_left -= size;
                self.remaining -= size;
                Some(match RawBatch::new(buffer.split_to(size).freeze()) {
                    Ok(batch) => FetchEvent::Batch(batch),
                    Err(error) => self.corrupt(error),
                })
            }
        }
    }

    fn corrupt(&mut self, error: BatchError) -> FetchEvent {
        self.end_records(None);
        FetchEvent::Corrupt(error)
    }

    fn end_records(&mut self, fragment: Option<Fragment>) {
        self.preview_at = self.preview_at.and(Some(FIRST_PREVIEW));
        self.fragment = fragment;
        self.skip = mem::take(&mut self.records_left);
        self.state = State::Close(Level::Partition);
    }

    /// Takes one step on what the buffer holds of the frame, or else takes nothing.
    fn unit(&mut self, buffer: &mut BytesMut) -> Result<Option<FetchEvent>, DecodeError> {
        let mut input = buffer.get(..self.remaining).unwrap_or(buffer);
        let available = input.len();
        match self.step(&mut input) {
            Ok(event) => {
                let used = available - input.len();
                self.consume(buffer, used);
                match self.skip.max(self.records_left) {
                    len if len > self.remaining => Err(Problem::Length(len as i64).into()),
                    _ => Ok(event),
                }
            }
            Err(error) if error.problem == Problem::Truncated && available < self.remaining => {
                self.needed = available + 1;
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// A step that runs out of input is taken again later, so it moves on only after its last read.
    fn step(&mut self, input: &mut &[u8]) -> Result<Option<FetchEvent>, DecodeError> {
        let version = self.version;
        self.state = match self.state {
            State::Head => return self.response_head(input).map(Some),
            State::Topic if self.topics_left == 0 => State::Close(Level::Response),
            State::Topic => self.topic_head(input)?,
            State::Partition if self.partitions_left == 0 => State::Close(Level::Topic),
            State::Partition => self.partition_head(input)?,
            State::Aborted if self.aborted_left == 0 => State::Records,
            State::Aborted => {
                self.head
                    .aborted
                    .push((ProducerId(input.try_get_i64()?), input.try_get_i64()?));
                self.aborted_left -= 1;
                State::Close(Level::Aborted)
            }
            State::Records => return self.records_head(input).map(Some),
            State::Close(level) if version.flexible => {
                State::Tags(level, wire::get_uvarint(input)?)
            }
            State::Close(level) | State::Tags(level, 0) => return self.close(level),
            State::Tags(level, left) => {
                let event = self.tag(level, input)?;
                self.state = State::Tags(level, left - 1);
                return Ok(event);
            }
            State::End => {
                self.state = State::Done;
                return Ok(Some(FetchEvent::End));
            }
            state @ (State::Batch | State::Done) => state,
        };
        Ok(None)
    }

    fn response_head(&mut self, input: &mut &[u8]) -> Result<FetchEvent, DecodeError> {
        let mut version = self.version.number;
        if !FetchRequest::VERSIONS.contains(version) {
            return Err(Problem::Version(version).into());
        }
        // Kafka 0.9 forgets the throttle time when a request fails as a whole. Where the count of
        // topics should be there is then nothing, or a name's length and first letters.
        if version == 1 && (self.remaining == 4 || { *input }.try_get_u64()? as u32 > 0xffff) {
            version = 0;
        }
        let throttle_ms = if version >= 1 {
            input.try_get_i32()?
        } else {
            0
        };
        let (error, session_id) = match version {
            7.. => (ErrorCode(input.try_get_i16()?), input.try_get_i32()?),
            _ => (ErrorCode::NONE, 0),
        };
        self.topics_left = Prefix::Long.get(input, self.version)?.unwrap_or(0);
        self.state = State::Topic;
        Ok(FetchEvent::Head {
            throttle_ms,
            error,
            session_id,
        })
    }

    fn topic_head(&mut self, input: &mut &[u8]) -> Result<State, DecodeError> {
        let (name, id) = match self.version.number {
            13.. => ("", TopicId(input.try_get_u128()?.to_be_bytes())),
            _ => (wire::get_str(input, self.version)?, TopicId::NONE),
        };
        self.partitions_left = Prefix::Long.get(input, self.version)?.unwrap_or(0);
        self.topics_left -= 1;
        self.head.topic_id = id;
        if !name.is_empty() || !self.head.topic.is_empty() {
            self.head.topic = Arc::from(name);
        }
        Ok(State::Partition)
    }

    fn partition_head(&mut self, input: &mut &[u8]) -> Result<State, DecodeError> {
        let (head, version) = (&mut self.head, self.version.number);
        head.partition = input.try_get_i32()?;
        head.error = ErrorCode(input.try_get_i16()?);
        head.high_watermark = input.try_get_i64()?;
        head.last_stable_offset = if version >= 4 {
            input.try_get_i64()?
        } else {
            -1
        };
        head.log_start_offset = if version >= 5 {
            input.try_get_i64()?
        } else {
            -1
        };
        if version >= 4 {
            self.aborted_left = Prefix::Long.get(input, self.version)?.unwrap_or(0);
        }
        self.partitions_left -= 1;
        Ok(State::Aborted)
    }

    fn records_head(&mut self, input: &mut &[u8]) -> Result<FetchEvent, DecodeError> {
        let replica = if self.version.number >= 11 {
            input.try_get_i32()?
        } else {
            -1
        };
        self.records_left = Prefix::Long.get(input, self.version)?.unwrap_or(0);
        self.state = State::Batch;
        Ok(FetchEvent::Partition(PartitionHead {
            topic: Arc::clone(&self.head.topic),
            aborted: mem::take(&mut self.head.aborted),
            preferred_read_replica: (replica >= 0).then_some(BrokerId(replica)),
            records_len: self.records_left,
            ..self.head
        }))
    }

    /// Reads the fields at the front of a known tag, and leaves the rest of any tag to be skipped.
    fn tag(&mut self, level: Level, input: &mut &[u8]) -> Result<Option<FetchEvent>, DecodeError> {
        let tag = wire::get_uvarint(input)?;
        let len = wire::get_uvarint(input)? as usize;
        let (before, mut event) = (input.len(), None);
        match (level, tag) {
            (Level::Partition, DIVERGING_EPOCH_TAG) => {
                let (epoch, end_offset) = (input.try_get_i32()?, input.try_get_i64()?);
                self.diverging_epoch =
                    (end_offset >= 0).then_some((LeaderEpoch(epoch), end_offset));
            }
            (Level::Partition, CURRENT_LEADER_TAG) => {
                let (leader, epoch) = (input.try_get_i32()?, input.try_get_i32()?);
                self.current_leader =
                    (leader >= 0).then_some((BrokerId(leader), LeaderEpoch(epoch)));
            }
            (Level::Response, NODE_ENDPOINTS_TAG)
                if self.version.number >= FIRST_WITH_ENDPOINTS && len <= MAX_ENDPOINTS_LEN =>
            {
                let mut list = Bytes::copy_from_slice(input.get(..len).ok_or(Problem::Truncated)?);
                let mut endpoints = Vec::new();
                // They are only a hint, so a malformed list costs the records nothing.
                let read = Field::get(
                    &mut endpoints,
                    &mut list,
                    self.version,
                    &mut Room::default(),
                );
                event = read.ok().map(|()| FetchEvent::Endpoints(endpoints));
            }
            _ => {}
        }
        self.skip = len
            .checked_sub(before - input.len())
            .ok_or(Problem::Length(len as i64))?;
        Ok(event)
    }

    fn close(&mut self, level: Level) -> Result<Option<FetchEvent>, DecodeError> {
        let (state, event) = match level {
            Level::Header => (State::Head, None),
            Level::Aborted => (State::Aborted, None),
            Level::Partition => {
                let end = FetchEvent::PartitionEnd {
                    fragment: self.fragment.take(),
                    diverging_epoch: self.diverging_epoch.take(),
                    current_leader: self.current_leader.take(),
                };
                (State::Partition, Some(end))
            }
            Level::Topic => (State::Topic, None),
            // Which of its two layouts version 1 has is a guess, so it must fit exactly.
            Level::Response if self.version.number == 1 && self.remaining > 0 => {
                return Err(Problem::Trailing(self.remaining).into());
            }
            Level::Response => {
                self.skip = self.remaining;
                (State::End, None)
            }
        };
        self.state = state;
        Ok(event)
    }
}
