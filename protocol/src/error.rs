//! Why a message or a batch could not be written or read.

use std::fmt;

use crate::VersionRange;
use crate::compression::Codec;
use crate::field::MAX_LIST_BYTES;

/// A message cannot be put into the version that was asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum EncodeError {
    /// This crate does not know the version.
    #[error("version {version} is outside the known versions {known}")]
    UnknownVersion { version: i16, known: VersionRange },
    /// Leaving the field out would change what the message means.
    #[error("{field} is set, but version {version} has no such field")]
    FieldNotInVersion { field: &'static str, version: i16 },
    /// The field is `None`, which only later versions can express.
    #[error("{field} is null, which version {version} does not allow")]
    NullNotInVersion { field: &'static str, version: i16 },
    /// A string, a list or a whole frame is longer than its length prefix can say.
    #[error("a length of {len} is more than the {max} that the protocol allows")]
    TooLong { len: usize, max: usize },
    /// An old record format has no place for something.
    #[error("record format {magic} cannot carry {what}")]
    NotInFormat { what: &'static str, magic: i8 },
    /// The codec's cargo feature is off.
    #[error("{0} is not compiled in; turn on the cargo feature \"{0}\"")]
    CodecUnavailable(Codec),
    /// The codec's library failed, as it may when memory runs out.
    #[error("{codec} could not compress: {reason}")]
    Compression { codec: Codec, reason: String },
}

/// Bytes are not the message that they were taken for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DecodeError {
    pub(crate) problem: Problem,
    field: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Problem {
    #[error("the data ends too soon")]
    Truncated,
    #[error("{0} bytes are left over")]
    Trailing(usize),
    #[error("a length of {0} is impossible")]
    Length(i64),
    #[error("its lists would take more than the limit of {} MiB of memory", MAX_LIST_BYTES >> 20)]
    Crowded,
    #[error("a null stands where none is allowed")]
    Null,
    #[error("a string is not UTF-8")]
    Utf8,
    #[error("a varint is too long")]
    Varint,
    #[error("version {0} is unknown")]
    Version(i16),
}

impl DecodeError {
    /// Names the field at fault. The innermost name wins.
    pub(crate) fn within(mut self, field: &'static str) -> Self {
        self.field.get_or_insert(field);
        self
    }
}

impl From<Problem> for DecodeError {
    fn from(problem: Problem) -> Self {
        Self {
            problem,
            field: None,
        }
    }
}

impl From<bytes::TryGetError> for DecodeError {
    fn from(_: bytes::TryGetError) -> Self {
        Problem::Truncated.into()
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.field {
            Some(field) => write!(f, "{} in {field}", self.problem),
            None => self.problem.fmt(f),
        }
    }
}

impl std::error::Error for DecodeError {}

/// The records of a batch cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// The batch is damaged, or was never valid.
    #[error("the batch is corrupt: {0}")]
    Corrupt(&'static str),
    /// The batch may be sound, but it inflates to more than the caller allows.
    #[error("the batch inflates to more than the limit of {limit} bytes")]
    TooLarge {
        /// The most that was allowed.
        limit: usize,
    },
    /// The codec's cargo feature is off.
    #[error("the batch needs {0}, which is not compiled in; turn on the cargo feature \"{0}\"")]
    CodecUnavailable(Codec),
}
