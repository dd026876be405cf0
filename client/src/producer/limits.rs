//! How large a record, a batch and a request may be.
//!
//! Sizes are those of record format 2 before compression, as in Apache's client. They are worked out
//! so that a whole request, with its headers, is within `max.request.size`. Records are larger in
//! formats 0 and 1, so the sender cuts their batches again once it knows the broker.

use steady_kafka_protocol::record::BatchHeader;

use super::window::tuning::REQUEST_MAX;
use crate::config::ProducerSettings;
use crate::error::{Error, ErrorKind, Result};

/// By default a broker closes the connection on a request over 100 MiB.
const RECORD_MAX: usize = 99 << 20;
/// The most that a request takes before its topics, without the client id and the transactional id.
const REQUEST_OVERHEAD: usize = 32;
/// The most that a batch's header and its place in a request take, without the topic's name.
const BATCH_OVERHEAD: usize = BatchHeader::LEN + 16;
const TOPIC_NAME_MAX: usize = 249;
/// The most that a codec's header and trailer add to a batch, however small it is.
pub(super) const CODEC_FRAMING: usize = 32;

/// What a batch of `topic` adds to a request beyond its records, at the most.
pub(super) fn batch_overhead(topic: &str) -> usize {
    BATCH_OVERHEAD + topic.len()
}

/// The most by which a record grows from format 2, where it takes at least 7 bytes beyond its key and
/// value. A lone record still fits its request, because formats 0 and 1 have no batch header.
pub(super) fn record_growth(magic: i8) -> usize {
    match magic {
        0 => 26 - 7,
        1 => 34 - 7,
        _ => 0,
    }
}

/// A batch of several records fits in a request. A record that is not refused fits in one by itself.
#[derive(Clone, Copy, Debug)]
pub(super) struct SizeLimits {
    memory: usize,
    /// `max.request.size` if it is set, and what it leaves for batches.
    request: Option<(usize, usize)>,
    batch_max: usize,
    request_max: usize,
}

impl SizeLimits {
    /// `id_bytes` is the length of the client id and the transactional id together.
    pub(super) fn new(settings: &ProducerSettings, id_bytes: usize) -> Self {
        let memory = settings.memory_max_bytes.min(usize::MAX / 4);
        let room = |request: usize| request.saturating_sub(REQUEST_OVERHEAD + id_bytes);
        // Records that do not compress grow a little in every codec.
        let compressible = |request: usize| room(request - request / 128);
        let allowed = compressible(settings.request_max_bytes.unwrap_or(REQUEST_MAX));
        Self {
            memory,
            request: settings.request_max_bytes.map(|size| (size, room(size))),
            batch_max: (settings.batch_max_bytes.saturating_sub(BatchHeader::LEN))
                .min(allowed.saturating_sub(BATCH_OVERHEAD + CODEC_FRAMING + TOPIC_NAME_MAX))
                .min(memory / 4)
                .min(RECORD_MAX),
            request_max: allowed.min(compressible(REQUEST_MAX)),
        }
    }

    pub(super) fn memory(&self) -> usize {
        self.memory
    }

    /// The largest body of a batch with more than one record.
    pub(super) fn batch_max(&self) -> usize {
        self.batch_max
    }

    /// The most that several batches may take in one request, each with its overhead and the
    /// [`record_growth`] of its records.
    pub(super) fn request_max(&self) -> usize {
        self.request_max
    }

    /// Refuses a record of `size` that could never be sent.
    pub(super) fn check_record(&self, topic: &str, size: usize) -> Result<()> {
        let (needed, memory) = (size + batch_overhead(topic), self.memory);
        let message = match self.request {
            Some((setting, room)) if needed > room => format!(
                "a record of {size} bytes does not fit in a request of {setting}. Raise max.request.size (message.max.bytes), or send less"
            ),
            _ if size > RECORD_MAX => {
                format!("a record of {size} bytes is over the limit of {RECORD_MAX}. Send less")
            }
            _ if size > memory => format!(
                "a record of {size} bytes is larger than the producer's whole memory budget of {memory}. Raise memory.max.bytes, or send less"
            ),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::TooLarge, message))
    }
}
