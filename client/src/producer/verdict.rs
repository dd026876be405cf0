//! What a broker's answer says about a batch.
//!
//! An error counts as proof that nothing was written only if it is known to come before the append.
//! A leader that appends and then waits for its replicas can still answer that it timed out, has
//! too few replicas, no longer leads, has lost its disk, or no longer has the partition.

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::produce::ResponsePartition;

use crate::error::{Annotate, Error, ErrorKind, broker_error};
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

    /// `locate` adds the place to an error.
    pub(super) fn answered(reply: &ResponsePartition, locate: impl FnOnce(Error) -> Error) -> Self {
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
            _ if !may_have_landed && !indices.is_empty() => Self::BadRecords { error, indices },
            // Before 2.4 this is also the answer to a record without a key on a compacted topic.
            ErrorCode::CORRUPT_MESSAGE => Self::Failed {
                error,
                may_have_landed,
            },
            _ if code.is_retriable() => Self::Retry {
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
            | Self::Retry { error, .. }
            | Self::BadRecords { error, .. }
            | Self::Failed { error, .. } => Some(error),
        }
    }
}

fn precedes_append(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::CORRUPT_MESSAGE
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
    let mut error = broker_error(reply.error_code);
    let of_record = reply
        .record_errors
        .first()
        .and_then(|r| r.batch_index_error_message.as_ref());
    if let Some(said) = of_record
        .or(reply.error_message.as_ref())
        .filter(|said| !said.is_empty())
    {
        let message = format!("{error} ({:?})", said.chars().take(300).collect::<String>());
        error = error.reworded(message);
    }
    error.advice(match reply.error_code {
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
    })
}
