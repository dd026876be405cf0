//! How a handler says that it has failed.

use std::error::Error;
use std::fmt::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use steady_kafka_client::internal::FAR;

use crate::support::panic_text;

/// The most bytes of an error's text that reach a header, a log or a health report.
const TEXT_MAX: usize = 1024;

/// An error of the program's own, whose `Display`, `source` and `Drop` may block or panic.
pub(super) type Cause = Box<dyn Error + Send + Sync>;

/// Why a [`Runner`](crate::Runner)'s handler has failed.
///
/// `?` makes one from any error or string, and the record is then tried again. The constructors
/// say more about the failure, and so choose what the runner does next.
///
/// ```no_run
/// # use steady_kafka_consumer_group::{HandlerError, Message};
/// # async fn save(order: &str) -> std::io::Result<()> { Ok(()) }
/// async fn handle(message: Message) -> Result<(), HandlerError> {
///     let value = message.value().unwrap_or_default();
///     let order = str::from_utf8(value).map_err(HandlerError::permanent)?;
///     save(order).await.map_err(HandlerError::unavailable)
/// }
/// ```
pub struct HandlerError(Box<Failure>);

/// It is boxed, so that a handler's result fits a register.
struct Failure {
    cause: Cause,
    kind: FailureKind,
    index: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureKind {
    Transient,
    TimedOut,
    RetryAfter(Duration),
    Unavailable,
    Permanent,
}

impl HandlerError {
    /// A failure that another attempt cannot mend, such as a value that does not parse.
    pub fn permanent(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::new(FailureKind::Permanent, cause)
    }

    /// Something that the handler depends on is down, and the record is not at fault.
    ///
    /// The whole runner pauses, and makes one call at a time until the answer changes. No attempt
    /// is spent, so an outage sends nothing to a retry topic or to the dead-letter topic.
    pub fn unavailable(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::new(FailureKind::Unavailable, cause)
    }

    /// A failed attempt whose retry must wait for `delay`, as after HTTP's `Retry-After`.
    pub fn retry_after(delay: Duration, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::new(FailureKind::RetryAfter(delay.min(FAR)), cause)
    }

    /// Names the record of a batch that caused the failure, which saves the runner searching for it.
    ///
    /// The other records are handed to the handler again. An index past the batch's end is ignored.
    #[must_use]
    pub fn at(mut self, index: usize) -> Self {
        self.0.index = Some(index);
        self
    }

    pub(super) fn new(kind: FailureKind, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        let (cause, index) = (cause.into(), None);
        Self(Box::new(Failure { cause, kind, index }))
    }

    /// Whether the record is given up without another attempt.
    pub fn is_permanent(&self) -> bool {
        self.0.kind == FailureKind::Permanent
    }

    /// Whether it says that something the handler depends on is down.
    pub fn is_unavailable(&self) -> bool {
        self.0.kind == FailureKind::Unavailable
    }

    pub(super) fn kind(&self) -> FailureKind {
        self.0.kind
    }

    pub(super) fn index(&self) -> Option<usize> {
        self.0.index
    }

    pub(super) fn into_cause(self) -> Cause {
        self.0.cause
    }

    /// Replaces the cause with its summary. Showing or dropping this error then runs none of the
    /// program's code.
    #[cold]
    pub(super) fn take_cause(&mut self) -> Cause {
        let summary = catch_unwind(AssertUnwindSafe(|| self.summary())).unwrap_or_else(|panic| {
            format!(
                "showing the handler's error panicked: {}",
                panic_text(&*panic)
            )
        });
        std::mem::replace(&mut self.0.cause, summary.into())
    }

    /// Its text and that of its sources, cut to a bound.
    pub(super) fn summary(&self) -> String {
        let mut text = Bounded(String::new());
        if write!(text, "{self}").is_err() {
            text.0.truncate(text.0.floor_char_boundary(TEXT_MAX - 3));
            text.0.push_str("...");
        }
        text.0
    }
}

// This conversion is why the type cannot be a `std::error::Error` itself.
impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for HandlerError {
    fn from(cause: E) -> Self {
        Self::new(FailureKind::Transient, cause)
    }
}

/// The cause, followed by its sources.
impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.cause)?;
        // The message of this client's own error already includes its source.
        let first: &(dyn Error + 'static) = &*self.0.cause;
        std::iter::successors(Some(first), |&error| {
            error
                .source()
                .filter(|_| !error.is::<steady_kafka_client::Error>())
        })
        .skip(1)
        .try_for_each(|source| write!(f, ": {source}"))
    }
}

impl fmt::Debug for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HandlerError")
            .field("cause", &self.0.cause)
            .field("kind", &self.0.kind)
            .field("index", &self.0.index)
            .finish()
    }
}

/// Takes text up to the bound, and then fails.
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fits = text.floor_char_boundary(TEXT_MAX - self.0.len());
        self.0.push_str(&text[..fits]);
        (fits == text.len()).then_some(()).ok_or(fmt::Error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug)]
    struct Outer(std::io::Error);

    impl fmt::Display for Outer {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("no charge")
        }
    }

    impl Error for Outer {
        fn source(&self) -> Option<&(dyn Error + 'static)> {
            Some(&self.0)
        }
    }

    #[test]
    fn a_summary_names_the_sources() {
        let error = HandlerError::from(Outer(std::io::Error::other("refused")));
        assert_eq!(error.summary(), "no charge: refused");
    }

    #[test]
    fn a_summary_does_not_repeat_the_source_of_a_kafka_error() {
        use steady_kafka_client::internal::Annotate;
        let kind = steady_kafka_client::ErrorKind::Network;
        let error = steady_kafka_client::Error::new(kind, "broker 1: reset").with_source("reset");
        assert_eq!(HandlerError::from(error).summary(), "broker 1: reset");
    }

    #[test]
    fn a_long_summary_is_cut_between_characters() {
        let summary = HandlerError::from("é".repeat(100_000)).summary();
        assert_eq!(summary, "é".repeat(510) + "...");
    }
}
