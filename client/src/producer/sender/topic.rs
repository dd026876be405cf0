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
use crate::producer::limits::{CODEC_FRAMING, batch_overhead};
use crate::producer::partition::BatchLimits;
use crate::producer::verdict::Verdict;
use crate::producer::window::SentBatch;

/// A smaller batch says little about how well a topic's records compress.
const MIN_RATIO_SAMPLE: usize = 2 << 10;
/// How long optional headers are left out before a batch is tried with them again.
const HEADERS_RETRY: Duration = Duration::from_secs(60);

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
    codec: Codec,
    format: LogFormat,
    headers: HeaderSupport,
    has_warned_of_headers: bool,
}

/// What UNSUPPORTED_FOR_MESSAGE_FORMAT has meant for a topic. Apache Kafka gives that error for sequence
/// numbers in a log of format 0 or 1, and Azure Event Hubs for a codec that it does not take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LogFormat {
    Current,
    /// A compressed batch was refused. The answer to one without sequence numbers will show why.
    InDoubt,
    Old,
    /// Batches were refused without sequence numbers too, so they have them again.
    RefusesCodec,
}

/// Whether a topic takes headers in batches without sequence numbers.
///
/// Only sequence numbers make a broker say that a log's format is old. To headers without them it
/// answers UNKNOWN_SERVER_ERROR, as it does to any fault of its own. So one such answer proves
/// nothing, and even several cost only optional headers, and only for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum HeaderSupport {
    Assumed,
    /// A batch with optional headers failed at this time, and is sent with them once more.
    Doubted(Instant),
    /// They are left out until this time.
    Lacking(Instant),
}

impl HeaderSupport {
    /// A batch has got UNKNOWN_SERVER_ERROR.
    fn handle_failure(&mut self, had_optional_headers: bool, now: Instant) {
        *self = match *self {
            // Leaving them out does not help.
            _ if !had_optional_headers => Self::Assumed,
            Self::Assumed => Self::Doubted(now),
            // The batches of one response count as one failure.
            Self::Doubted(at) if at == now => Self::Doubted(at),
            Self::Doubted(_) | Self::Lacking(_) => Self::Lacking(now + HEADERS_RETRY),
        };
    }
}

impl TopicSender {
    pub(super) fn new(name: Arc<str>, codec: Codec, view: &View, now: Instant) -> Self {
        let mut topic = Self {
            name,
            id: TopicId::NONE,
            partitions: 0,
            shrunk_at: now,
            batch_max: usize::MAX,
            ratio: 1.0,
            codec,
            format: LogFormat::Current,
            headers: HeaderSupport::Assumed,
            has_warned_of_headers: false,
        };
        topic.handle_metadata(view, now);
        topic
    }

    pub(super) fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// Whether its log is taken to be in format 0 or 1, though its broker knows format 2.
    pub(super) fn has_old_format(&self) -> bool {
        matches!(self.format, LogFormat::InDoubt | LogFormat::Old)
    }

    /// Whether the next batch may show that the log's format is not old after all.
    pub(super) fn is_format_in_doubt(&self) -> bool {
        self.format == LogFormat::InDoubt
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
            (self.batch_max, self.format) = (usize::MAX, LogFormat::Current);
            self.headers = HeaderSupport::Assumed;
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

    /// A batch that an old format refuses is retried without its sequence numbers and optional headers.
    pub(super) fn learn_from(
        &mut self,
        verdict: Verdict,
        batch: SentBatch,
        now: Instant,
    ) -> Verdict {
        let (size, is_numbered) = (batch.size, batch.is_numbered);
        if batch.has_optional_headers && matches!(verdict, Verdict::Stored(_)) {
            self.headers = HeaderSupport::Assumed;
        }
        match (verdict, self.format) {
            (
                Verdict::Failed {
                    error,
                    may_have_landed,
                },
                _,
            ) if !is_numbered && error.code() == Some(ErrorCode::UNKNOWN_SERVER_ERROR.0) => {
                self.headers.handle_failure(batch.has_optional_headers, now);
                match batch.has_optional_headers {
                    true => Verdict::Retry {
                        error,
                        may_have_landed,
                    },
                    false => Verdict::Failed {
                        error,
                        may_have_landed,
                    },
                }
            }
            (Verdict::Unsupported(error), _) => self.learn_from_refusal(error, is_numbered),
            (verdict @ Verdict::TooLarge(_), _) => {
                self.batch_max = self.batch_max.min(size / 2);
                verdict
            }
            (verdict @ Verdict::Stored(_), LogFormat::InDoubt) if !is_numbered => {
                self.format = LogFormat::Old;
                verdict
            }
            (verdict, _) => verdict,
        }
    }

    fn learn_from_refusal(&mut self, error: Error, is_numbered: bool) -> Verdict {
        let is_for_format = error.code() == Some(ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT.0);
        let (codec, may_have_landed) = (self.codec, false);
        if is_for_format && is_numbered && self.format != LogFormat::RefusesCodec {
            self.format = match (codec, self.format) {
                (Codec::None, _) | (_, LogFormat::Old) => LogFormat::Old,
                _ => LogFormat::InDoubt,
            };
            return Verdict::Retry {
                error,
                may_have_landed,
            };
        }
        if codec == Codec::None {
            return Verdict::Unsupported(error.advice("Look in that broker's log"));
        }
        if is_for_format {
            self.format = LogFormat::RefusesCodec;
        }
        // What the code usually means would mislead here, so only its name is kept.
        let (name, code) = (&self.name, ErrorCode(error.code().unwrap_or_default()));
        Verdict::Unsupported(error.reworded(format!(
            "the broker refuses batches for topic {name:?} that are compressed with {codec} ({code:?}). Choose another compression.type, or none"
        )))
    }

    /// The most that a batch takes in a request beyond its records.
    pub(super) fn batch_overhead(&self) -> usize {
        batch_overhead(&self.name) + usize::from(self.codec != Codec::None) * CODEC_FRAMING
    }

    /// What `size` bytes of records are likely to take on the wire.
    pub(super) fn wire_size(&self, size: usize) -> usize {
        (size as f64 / self.ratio) as usize
    }

    pub(super) fn guarantees(&self, features: ProduceFeatures) -> Guarantees {
        match self.has_old_format() {
            true => features.guarantees.in_old_format(),
            false => features.guarantees,
        }
    }

    /// The limits for a batch in a request of `request_size`, so far without sequence numbers.
    pub(super) fn limits(
        &self,
        broker: &Broker,
        features: ProduceFeatures,
        (request_size, is_measured): (usize, bool),
        now: Instant,
    ) -> BatchLimits {
        let can = self.guarantees(features);
        let lacked = RecordFeatures {
            headers: !can.headers,
            optional_headers: false,
            timestamp: !can.timestamps,
        };
        let what = if can.timestamps {
            "headers"
        } else {
            "headers and timestamps"
        };
        let lacks_codec = self.codec == Codec::Zstd && !can.zstd;
        BatchLimits {
            first_sequence: None,
            depth: features.depth,
            batch_max: (self.batch_max).min((request_size as f64 * self.ratio) as usize),
            growth: None,
            is_measured,
            lacks: (lacked.headers).then(|| (lacked, self.too_old(broker, what, "0.11"))),
            has_failed_on_headers: matches!(self.headers, HeaderSupport::Lacking(until) if now < until),
            unsupported: lacks_codec.then(|| self.too_old(broker, "zstd", "2.1")),
        }
    }

    pub(super) fn warn_of_dropped_headers(&mut self) {
        if !std::mem::replace(&mut self.has_warned_of_headers, true) {
            let topic = &*self.name;
            let why = match matches!(self.headers, HeaderSupport::Lacking(_)) {
                true => {
                    "A broker has answered them with UNKNOWN_SERVER_ERROR, as it does if the topic's message.format.version is below 0.11. Its log has the cause"
                }
                false => "Headers need Kafka 0.11, and a message.format.version of 0.11 or later",
            };
            tracing::warn!(
                target: "steady_kafka::producer",
                event = "optional_headers_dropped",
                topic,
                "records for topic {topic:?} are sent without their optional headers, such as a trace context. {why}",
            );
        }
    }

    /// The error for needing `what`, which came with the release `kafka`.
    pub(super) fn too_old(&self, broker: &Broker, what: &str, kafka: &str) -> Error {
        let (name, codec) = (&self.name, self.codec);
        let message = match self.format {
            LogFormat::Old => format!(
                "topic {name:?} is kept in an old format, without {what}. Raise its message.format.version to {kafka} or later"
            ),
            LogFormat::InDoubt => format!(
                "{broker} has refused a batch for topic {name:?}. Either it does not take {codec} compression, or the topic is kept in an old format, without {what}. Choose another compression.type, or raise the topic's message.format.version to {kafka} or later"
            ),
            _ => format!(
                "{broker} does not offer {what}. Use Kafka {kafka} or later, or a service that does"
            ),
        };
        Error::new(ErrorKind::Unsupported, message).with_broker(broker.id)
    }
}
