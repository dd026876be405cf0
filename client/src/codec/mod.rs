//! Turning keys and values into bytes, and back.
//!
//! A [`Codec`] never sees a null. The typed producer, runner and table give a null key or value as
//! `None`, so a tombstone is never a decoding error.

mod field;
#[cfg(feature = "json")]
mod json;
mod output;
mod plain;

use std::fmt::Display;

pub use field::{Field, Headers, Part};
#[cfg(feature = "json")]
pub use json::Json;
pub use output::Output;
pub use plain::{Bytes, I16, I32, I64, Utf8};

use crate::error::{Error, ErrorKind, Result, printable};

/// The format of a topic's keys or values.
///
/// The methods may wait, as for a schema that is not cached yet. They are not boxed, so one that
/// does not wait costs what a plain function does. Each makes one attempt: its caller retries. Each
/// must be safe to cancel.
///
/// The kind of an error says whose fault it is:
///
/// | Error | Means | A send | A runner |
/// |---|---|---|---|
/// | [`invalid`] | These bytes, or this value, are wrong | fails | treats it as permanent |
/// | [`unavailable`], or any that [is retriable](Error::is_retriable) | A service is down | retries | pauses and retries |
/// | Any other | The setup is wrong, as with a refused login | fails | pauses and retries |
///
/// ```
/// # use steady_kafka_client::{Result, codec};
/// use codec::{Codec, Field, Headers, Output};
///
/// struct Flag;
///
/// impl Codec for Flag {
///     type Borrowed = bool;
///     type Owned = bool;
///
///     async fn encode(&self, flag: &bool, _: Field<'_>, output: &mut Output<'_>) -> Result<()> {
///         output.buffer().push(u8::from(*flag));
///         Ok(())
///     }
///
///     async fn decode(&self, bytes: &[u8], _: Field<'_>, _: &dyn Headers) -> Result<bool> {
///         match bytes {
///             [byte @ (0 | 1)] => Ok(*byte == 1),
///             _ => Err(codec::invalid("a flag is one byte, 0 or 1")),
///         }
///     }
/// }
/// ```
pub trait Codec: Send + Sync + 'static {
    /// What is encoded, such as `str`.
    type Borrowed: Sync + ?Sized;
    /// What is decoded, such as `String`.
    type Owned: Send + 'static;

    /// Makes sure that values can be written to `field`. A typed producer calls it as it starts.
    fn check(&self, field: Field<'_>) -> impl Future<Output = Result<()>> + Send {
        let _ = field;
        async { Ok(()) }
    }

    /// Writes `value` to the empty buffer of `output`, and sets any headers that go with it.
    fn encode(
        &self,
        value: &Self::Borrowed,
        field: Field<'_>,
        output: &mut Output<'_>,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Reads a value that takes up all of `bytes`.
    fn decode(
        &self,
        bytes: &[u8],
        field: Field<'_>,
        headers: &dyn Headers,
    ) -> impl Future<Output = Result<Self::Owned>> + Send;
}

/// The error for bytes that do not decode, or a value that does not encode: [`ErrorKind::Invalid`].
///
/// The reason is shortened and put on one line, since it may quote a record.
#[cold]
pub fn invalid(reason: impl Display) -> Error {
    Error::new(ErrorKind::Invalid, printable(&reason.to_string()))
}

/// The error for a service that a codec needs and cannot use now: [`ErrorKind::Unavailable`].
#[cold]
pub fn unavailable(reason: impl Display) -> Error {
    Error::new(ErrorKind::Unavailable, printable(&reason.to_string()))
}

#[cfg(test)]
mod tests;
