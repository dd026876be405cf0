//! What the sender has learned about one topic: how large its batches may be, and what they can hold.

use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::compression::Codec;
use steady_kafka_protocol::{ErrorCode, TopicId};
use tokio::time::Instant;

use crate::cluster::View;
use crate::error::{Annotate, Error, ErrorKind};
use crate::net::Broker;
use crate::producer::batch::RecordFeatures;
use crate::producer::guarantees::{Guarantees, ProduceFeatures};
use crate::producer::partition::BatchLimits;
use crate::producer::verdict::Verdict;

/// A smaller batch says little about how well a topic's records compress.
const MIN_RATIO_SAMPLE: usize = 2 << 10;

/// What brokers have said of the topic holds until it is recreated under another id.
pub(super) struct TopicSender {
    name: Arc<str>,
    id: TopicId,
    partitions: usize,
    /// When the metadata last listed fewer partitions than before.
    shrunk_at: Instant,
    /// Lowered when a broker finds a batch too large.
    batch_max: usize,
    /// How many bytes of records have lately made one byte on the wire.
    ratio: f64,
    /// Whether its log is in format 0 or 1, though its broker knows format 2.
    has_old_format: bool,
}

impl TopicSender {
    pub(super) fn new(name: Arc<str>, view: &View, now: Instant) -> Self {
        let mut topic = Self {
            name,
            id: TopicId::NONE,
            partitions: 0,
            shrunk_at: now,
            batch_max: usize::MAX,
            ratio: 1.0,
            has_old_format: false,
        };
        topic.handle_metadata(view, now);
        topic
    }

    pub(super) fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub(super) fn has_old_format(&self) -> bool {
        self.has_old_format
    }

    /// Since when a partition that the metadata does not list has been missing, at the least.
    pub(super) fn shrunk_at(&self) -> Instant {
        self.shrunk_at
    }

    pub(super) fn handle_metadata(&mut self, view: &View, now: Instant) {
        let partitions = view.partition_count(&self.name);
        if partitions < std::mem::replace(&mut self.partitions, partitions) {
            self.shrunk_at = now;
        }
        let listed = view.topics.get(&self.name).filter(|_| partitions > 0);
        if let Some(listed) = listed.filter(|t| ![self.id, TopicId::NONE].contains(&t.id))
            && std::mem::replace(&mut self.id, listed.id) != TopicId::NONE
        {
            (self.batch_max, self.has_old_format) = (usize::MAX, false);
        }
    }

    pub(super) fn handle_pause(&mut self, pause: Duration, now: Instant) {
        self.shrunk_at = now.min(self.shrunk_at + pause);
    }

    pub(super) fn handle_encoded(&mut self, size: usize, wire_size: usize) {
        if size >= MIN_RATIO_SAMPLE {
            self.ratio = size as f64 / wire_size as f64;
        }
    }

    /// A batch with sequence numbers that an old format refuses is retried without them.
    pub(super) fn learn_from(
        &mut self,
        verdict: Verdict,
        size: usize,
        is_numbered: bool,
    ) -> Verdict {
        let old_format = Some(ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT.0);
        match verdict {
            Verdict::TooLarge(_) => self.batch_max = self.batch_max.min(size / 2),
            Verdict::Failed { error, .. } if is_numbered && error.code() == old_format => {
                self.has_old_format = true;
                return Verdict::Retry {
                    error,
                    may_have_landed: false,
                };
            }
            _ => {}
        }
        verdict
    }

    /// What `size` bytes of records are likely to take on the wire.
    pub(super) fn wire_size(&self, size: usize) -> usize {
        (size as f64 / self.ratio) as usize
    }

    pub(super) fn guarantees(&self, features: ProduceFeatures) -> Guarantees {
        match self.has_old_format {
            true => features.guarantees.in_old_format(),
            false => features.guarantees,
        }
    }

    /// The limits for a batch in a request of `request_size`, so far without sequence numbers.
    pub(super) fn limits(
        &self,
        broker: &Broker,
        features: ProduceFeatures,
        codec: Codec,
        (request_size, is_measured): (usize, bool),
    ) -> BatchLimits {
        let can = self.guarantees(features);
        let lacked = RecordFeatures {
            headers: !can.headers,
            timestamp: !can.timestamps,
        };
        let what = if can.timestamps {
            "headers"
        } else {
            "headers and timestamps"
        };
        let lacks_codec = codec == Codec::Zstd && !can.zstd;
        BatchLimits {
            first_sequence: None,
            depth: features.depth,
            batch_max: (self.batch_max).min((request_size as f64 * self.ratio) as usize),
            is_measured,
            lacks: (lacked.headers).then(|| (lacked, self.too_old(broker, what, "0.11"))),
            unsupported: lacks_codec.then(|| self.too_old(broker, "zstd", "2.1")),
        }
    }

    /// The error for needing `what`, which came with the release `kafka`.
    pub(super) fn too_old(&self, broker: &Broker, what: &str, kafka: &str) -> Error {
        let message = match self.has_old_format {
            true => format!(
                "topic {:?} is kept in an old format, without {what}. Raise its message.format.version to {kafka} or later",
                self.name
            ),
            false => {
                format!("{broker} is too old for {what}. Upgrade it to Kafka {kafka} or later")
            }
        };
        Error::new(ErrorKind::Unsupported, message).with_broker(broker.id)
    }
}
