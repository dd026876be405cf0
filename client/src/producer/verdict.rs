//! What a broker's answer says about a batch.
//!
//! An error counts as proof that nothing was written only if it is known to come before the append.
//! A leader that appends and then waits for its replicas can still answer that it timed out, has
//! too few replicas, no longer leads, has lost its disk, or no longer has the partition.

use steady_kafka_protocol::messages::ProduceResponse;
use steady_kafka_protocol::messages::produce::ResponsePartition;
use steady_kafka_protocol::{BrokerId, ErrorCode};

use crate::error::{Annotate, Error, ErrorKind};
use crate::net::RequestError;

#[derive(Clone, Debug)]
pub(super) enum Verdict {
    Stored(Option<i64>),
    /// The same batch may succeed later.
    Retry {
        error: Error,
        may_have_landed: bool,
    },
    /// Its sequence number is not the one that the broker expects.
    OutOfSequence(Error),
    TooLarge(Error),
    /// The broker does not take its codec or its format. The error has no advice yet.
    Unsupported(Error),
    /// These records, in ascending order, made the broker refuse the batch.
    BadRecords {
        error: Error,
        indices: Vec<u32>,
    },
    Failed {
        error: Error,
        may_have_landed: bool,
    },
}

impl Verdict {
    /// For a request without a reply.
    pub(super) fn unanswered(failure: &RequestError) -> Self {
        let (error, may_have_landed) = (failure.error.clone(), failure.written);
        match error.kind() {
            ErrorKind::Unsupported => Self::Failed {
                error,
                may_have_landed,
            },
            _ => Self::Retry {
                error,
                may_have_landed,
            },
        }
    }

    /// For a request of `bytes` on which the broker keeps closing the connection.
    pub(super) fn hung_up(failure: &RequestError, bytes: usize) -> Self {
        let error = failure.error.clone().with_kind(ErrorKind::TooLarge).advice(format_args!(
            "That happens each time that it is sent a request of {bytes} bytes, which may be over its limit. Send less, or raise its socket.request.max.bytes. With max.request.size, such a record is refused before it is sent"
        ));
        Self::Failed {
            error,
            may_have_landed: failure.written,
        }
    }

    /// `locate` adds the place to an error.
    fn answered(reply: &ResponsePartition, locate: impl FnOnce(Error) -> Error) -> Self {
        let code = reply.error_code;
        match code {
            ErrorCode::NONE => return Self::Stored(Some(reply.base_offset).filter(|at| *at >= 0)),
            ErrorCode::DUPLICATE_SEQUENCE_NUMBER => return Self::Stored(None),
            _ => {}
        }
        let (error, may_have_landed) = (locate(explain(reply)), !precedes_append(code));
        let blamed = reply.record_errors.iter();
        let mut indices: Vec<_> = blamed
            .filter_map(|r| u32::try_from(r.batch_index).ok())
            .collect();
        indices.sort_unstable();
        indices.dedup();
        match code {
            ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER
            | ErrorCode::UNKNOWN_PRODUCER_ID
            | ErrorCode::INVALID_PRODUCER_EPOCH => Self::OutOfSequence(error),
            ErrorCode::MESSAGE_TOO_LARGE | ErrorCode::RECORD_LIST_TOO_LARGE => {
                Self::TooLarge(error)
            }
            ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT | ErrorCode::UNSUPPORTED_COMPRESSION_TYPE => {
                Self::Unsupported(error)
            }
            _ if !may_have_landed && !indices.is_empty() => Self::BadRecords { error, indices },
            // Before 2.4 this is also the answer to a record without a key on a compacted topic.
            ErrorCode::CORRUPT_MESSAGE => Self::Failed {
                error,
                may_have_landed,
            },
            // Apache Kafka never gives this code for a batch. Redpanda does while its disk is full.
            _ if code.is_retriable() || code == ErrorCode::BROKER_NOT_AVAILABLE => Self::Retry {
                error,
                may_have_landed,
            },
            _ => Self::Failed {
                error,
                may_have_landed,
            },
        }
    }

    pub(super) fn error(&self) -> Option<&Error> {
        match self {
            Self::Stored(_) => None,
            Self::OutOfSequence(error)
            | Self::TooLarge(error)
            | Self::Unsupported(error)
            | Self::Retry { error, .. }
            | Self::BadRecords { error, .. }
            | Self::Failed { error, .. } => Some(error),
        }
    }
}

/// A response's answers by topic and partition. Two answers for one batch count as none.
pub(super) struct Answers<'a>(Vec<((i32, &'a str), &'a ResponsePartition)>);

impl<'a> Answers<'a> {
    pub(super) fn new(response: &'a ProduceResponse) -> Self {
        let mut answers = Vec::new();
        for topic in &response.responses {
            let partitions = topic.partition_responses.iter();
            answers.extend(partitions.map(|answer| ((answer.index, topic.name.as_str()), answer)));
        }
        answers.sort_unstable_by_key(|(place, _)| *place);
        Self(answers)
    }

    pub(super) fn verdict(&self, broker: BrokerId, topic: &str, index: i32) -> Verdict {
        let locate = |error: Error| {
            let error = error.context(format_args!("broker {broker} on {topic} partition {index}"));
            error.with_broker(broker).with_partition(topic, index)
        };
        let unclear = || {
            Error::new(
                ErrorKind::Protocol,
                "its reply has no one answer for the batch",
            )
        };
        let first = self.0.partition_point(|(place, _)| *place < (index, topic));
        let mut found = (self.0[first..].iter()).take_while(|(place, _)| *place == (index, topic));
        match (found.next(), found.next()) {
            (Some((_, answer)), None) => Verdict::answered(answer, locate),
            _ => Verdict::Retry {
                error: locate(unclear()),
                may_have_landed: true,
            },
        }
    }
}

fn precedes_append(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::CORRUPT_MESSAGE
            | ErrorCode::BROKER_NOT_AVAILABLE
            | ErrorCode::MESSAGE_TOO_LARGE
            | ErrorCode::RECORD_LIST_TOO_LARGE
            | ErrorCode::INVALID_TOPIC_EXCEPTION
            | ErrorCode::NOT_ENOUGH_REPLICAS
            | ErrorCode::INVALID_REQUIRED_ACKS
            | ErrorCode::TOPIC_AUTHORIZATION_FAILED
            | ErrorCode::CLUSTER_AUTHORIZATION_FAILED
            | ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED
            | ErrorCode::INVALID_TIMESTAMP
            | ErrorCode::INVALID_RECORD
            | ErrorCode::UNSUPPORTED_VERSION
            | ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT
            | ErrorCode::UNSUPPORTED_COMPRESSION_TYPE
            | ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER
            | ErrorCode::UNKNOWN_PRODUCER_ID
            | ErrorCode::INVALID_PRODUCER_EPOCH
    )
}

fn explain(reply: &ResponsePartition) -> Error {
    let of_record = reply.record_errors.first();
    let text = of_record.and_then(|record| record.batch_index_error_message.as_deref());
    let error = Error::from_broker(reply.error_code, text.or(reply.error_message.as_deref()));
    let advice = match reply.error_code {
        ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT | ErrorCode::UNSUPPORTED_COMPRESSION_TYPE => {
            return error;
        }
        ErrorCode::BROKER_NOT_AVAILABLE => {
            "Redpanda answers so while a disk is nearly full. Check the free space"
        }
        ErrorCode::MESSAGE_TOO_LARGE => "Raise the topic's max.message.bytes, or send less",
        ErrorCode::RECORD_LIST_TOO_LARGE => "Raise the topic's segment.bytes, or send less",
        ErrorCode::NOT_ENOUGH_REPLICAS | ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND => {
            "Bring the partition's replicas back, up to its min.insync.replicas"
        }
        ErrorCode::TOPIC_AUTHORIZATION_FAILED => "Grant this principal WRITE on the topic",
        ErrorCode::CLUSTER_AUTHORIZATION_FAILED => {
            "Grant this principal IDEMPOTENT_WRITE on the cluster"
        }
        ErrorCode::CORRUPT_MESSAGE => "If the topic is compacted, give every record a key",
        ErrorCode::INVALID_RECORD | ErrorCode::INVALID_TIMESTAMP => {
            "Check the record against the topic's settings"
        }
        _ => "If this lasts, look in that broker's log",
    };
    error.advice(advice)
}
