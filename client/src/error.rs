//! The error type of every operation.
//!
//! An error's message is complete by itself, fits on one line, and holds no secret.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use steady_kafka_protocol::{BrokerId, ErrorCode};

use crate::remedy::Remedy;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The most characters of a peer's text that go into a message.
const MAX_PEER_TEXT: usize = 500;

/// What went wrong, where, and what to do about it. Cheap to clone.
///
/// The message is complete by itself. If an error of another type caused this one, such as an
/// [`std::io::Error`], then [`source`](std::error::Error::source) gives it for downcasting.
///
/// ```no_run
/// # use steady_kafka_client::{Outcome, Producer, Record};
/// # async fn example(producer: Producer) {
/// match producer.send(Record::to("orders").value("paid")).await {
///     Ok(_) => {}
///     Err(error) if error.outcome() == Outcome::Unknown => eprintln!("may be stored: {error}"),
///     Err(error) if error.is_retriable() => eprintln!("safe to send again: {error}"),
///     Err(error) => eprintln!("failed with {:?}: {error}", error.kind()),
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct Error(Arc<Inner>);

#[derive(Clone, Debug)]
struct Inner {
    kind: ErrorKind,
    message: String,
    /// How many bytes at the end of the message are advice.
    advice_len: usize,
    remedy: Option<Remedy>,
    outcome: Outcome,
    fatal: bool,
    broker: Option<BrokerId>,
    topic: Option<Box<str>>,
    partition: Option<i32>,
    code: Option<ErrorCode>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting or an argument is not valid.
    Config,
    /// A broker could not be reached, or the connection broke.
    Network,
    /// A deadline passed.
    Timeout,
    /// A reply was not valid Kafka protocol.
    Protocol,
    /// The broker, or this build, lacks a feature that was asked for.
    Unsupported,
    /// An address led to another cluster than the one first contacted.
    WrongCluster,
    /// A certificate was refused, by either side, or the two sides share no TLS.
    Tls,
    /// The login failed.
    Authentication,
    /// A provider of credentials or a token endpoint failed, and a later attempt may succeed.
    Credentials,
    /// The principal lacks the right to a topic, a group or the cluster.
    Denied,
    /// The topic does not exist.
    UnknownTopic,
    /// The topic has no such partition, or this consumer does not hold it.
    UnknownPartition,
    /// A record is larger than a limit of the client or the broker.
    TooLarge,
    /// The memory budget of a producer or a table has no room.
    Full,
    /// A batch failed its checksum or could not be decoded.
    Corrupt,
    /// The records that were to be read next no longer exist.
    Gap,
    /// The group has no committed offset, and was told to start only from one.
    NoOffset,
    /// The consumer has been unable to work for the stall timeout.
    Stalled,
    /// A runner's handler has failed on a record.
    Handler,
    /// A record is not a dead letter, its dead-letter headers are malformed, or where it came from is gone.
    InvalidDeadLetter,
    /// A share group's record has used its last delivery without being accepted or rejected.
    Discarded,
    /// A newer instance with the same identity has taken over.
    Fenced,
    /// The broker refused for another reason. See [`Error::code`].
    Broker,
    /// The producer, consumer or client has been closed.
    Closed,
    /// A [codec](crate::codec) cannot decode these bytes, or cannot encode this value.
    Invalid,
    /// A service that a codec needs, such as a schema registry, cannot be used now.
    Unavailable,
}

/// What became of a record whose send failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// It is not in the log and never will be. Sending it again makes no duplicate.
    NotStored,
    /// An attempt may have been stored. Sending it again may make a duplicate.
    Unknown,
}

impl Error {
    /// Makes an error, as a test of code that handles them may need to.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Inner {
            kind,
            message: message.into(),
            advice_len: 0,
            remedy: None,
            outcome: Outcome::NotStored,
            fatal: false,
            broker: None,
            topic: None,
            partition: None,
            code: None,
            source: None,
        }))
    }

    /// The error for a code in a reply, with the broker's own text if it gave any.
    /// The text is shortened, and nothing in it can control a terminal.
    #[doc(hidden)]
    pub fn from_broker(code: ErrorCode, text: Option<&str>) -> Self {
        let error = broker_error(code);
        // The text of a denial can be a dump of the request, which may hold secrets.
        let text = text.filter(|_| error.kind() != ErrorKind::Denied);
        match text.map(printable).filter(|text| !text.is_empty()) {
            Some(text) => error.reworded(format!("{code:?}: {text}")),
            None => error,
        }
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the operation may have taken effect all the same.
    pub fn outcome(&self) -> Outcome {
        self.0.outcome
    }

    /// Whether the handle that returned this has stopped for good.
    pub fn is_fatal(&self) -> bool {
        self.0.fatal
    }

    /// Whether the same call is safe to repeat and may then succeed.
    /// Never true when the outcome is [`Outcome::Unknown`].
    pub fn is_retriable(&self) -> bool {
        use ErrorKind::*;
        let is_transient = match self.kind() {
            Network | Timeout | Credentials | Full | Stalled | Unavailable => true,
            Broker => self.0.code.is_some_and(|code| code.is_retriable()),
            _ => false,
        };
        is_transient && !self.is_fatal() && self.outcome() == Outcome::NotStored
    }

    /// The id of the broker concerned.
    pub fn broker(&self) -> Option<i32> {
        self.0.broker.map(|id| id.0)
    }

    /// The topic concerned.
    pub fn topic(&self) -> Option<&str> {
        self.0.topic.as_deref()
    }

    /// The partition concerned.
    pub fn partition(&self) -> Option<i32> {
        self.0.partition
    }

    /// The Kafka error code that a broker answered with. [`code`](crate::code) names them all.
    ///
    /// ```
    /// # use steady_kafka_client::{Error, code};
    /// fn already_exists(error: &Error) -> bool {
    ///     matches!(error.code(), Some(code::TOPIC_ALREADY_EXISTS))
    /// }
    /// ```
    pub fn code(&self) -> Option<i16> {
        self.0.code.map(|code| code.0)
    }

    /// Kafka's name for [`code`](Self::code), such as `TOPIC_ALREADY_EXISTS`, for logs and labels.
    /// A code that is newer than this release is `UNKNOWN_ERROR_CODE`.
    pub fn code_name(&self) -> Option<&'static str> {
        self.0.code.map(ErrorCode::name)
    }

    /// The message without the sentences on what to do, for a program whose users have other
    /// remedies. Advice that is woven into a message stays.
    pub fn without_advice(&self) -> &str {
        &self.0.message[..self.0.message.len() - self.0.advice_len]
    }

    /// The method that the advice recommends, for a program that has its own name for that.
    pub fn remedy(&self) -> Option<Remedy> {
        self.0.remedy
    }

    /// Keeps the source of `cause`, for an error that restates the message of `cause`.
    pub(crate) fn with_source_of(self, cause: &Self) -> Self {
        self.edit(|e| e.source = cause.0.source.clone())
    }

    fn edit(mut self, change: impl FnOnce(&mut Inner)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

/// Adds detail to an [`Error`].
pub trait Annotate: Sized {
    /// Marks the handle as stopped for good.
    fn fatal(self) -> Self;
    /// Sets the kind.
    fn with_kind(self, kind: ErrorKind) -> Self;
    /// Sets the outcome.
    fn with_outcome(self, outcome: Outcome) -> Self;
    /// Sets the broker, unless the id is negative and so stands for a bootstrap address.
    fn with_broker(self, broker: BrokerId) -> Self;
    /// Sets the topic.
    fn with_topic(self, topic: &str) -> Self;
    /// Sets the topic and partition.
    fn with_partition(self, topic: &str, partition: i32) -> Self;
    /// Keeps the underlying error, which must hold no secret. The message does not change.
    fn with_source(self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self;
    /// Replaces the message.
    fn reworded(self, message: String) -> Self;
    /// Puts `context` and a colon before the message.
    fn context(self, context: impl fmt::Display) -> Self;
    /// Puts a sentence on what to do after the message.
    fn advice(self, advice: impl fmt::Display) -> Self;
    /// The same for advice that names a method, which the command must put in other words.
    fn with_remedy(self, remedy: Remedy, advice: impl fmt::Display) -> Self;
}

impl Annotate for Error {
    fn fatal(self) -> Self {
        self.edit(|e| e.fatal = true)
    }

    fn with_kind(self, kind: ErrorKind) -> Self {
        self.edit(|e| e.kind = kind)
    }

    fn with_outcome(self, outcome: Outcome) -> Self {
        self.edit(|e| e.outcome = outcome)
    }

    fn with_broker(self, broker: BrokerId) -> Self {
        self.edit(|e| e.broker = (broker.0 >= 0).then_some(broker))
    }

    fn with_topic(self, topic: &str) -> Self {
        self.edit(|e| e.topic = Some(topic.into()))
    }

    fn with_partition(self, topic: &str, partition: i32) -> Self {
        self.with_topic(topic)
            .edit(|e| e.partition = Some(partition))
    }

    fn with_source(self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.edit(|e| e.source = Some(source.into().into()))
    }

    fn reworded(self, message: String) -> Self {
        self.edit(|e| (e.message, e.advice_len, e.remedy) = (message, 0, None))
    }

    fn context(self, context: impl fmt::Display) -> Self {
        self.edit(|e| e.message = format!("{context}: {}", e.message))
    }

    fn advice(self, advice: impl fmt::Display) -> Self {
        let kept = self.without_advice().trim_end_matches('.').len();
        self.edit(|e| {
            e.message = format!("{}. {advice}", e.message.trim_end_matches('.'));
            e.advice_len = e.message.len() - kept;
        })
    }

    fn with_remedy(self, remedy: Remedy, advice: impl fmt::Display) -> Self {
        self.advice(advice).edit(|e| e.remedy = Some(remedy))
    }
}

/// The error for a code in a broker's reply.
pub fn broker_error(code: ErrorCode) -> Error {
    let kind = match code {
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::UNKNOWN_TOPIC_ID => {
            ErrorKind::UnknownTopic
        }
        ErrorCode::TOPIC_AUTHORIZATION_FAILED
        | ErrorCode::GROUP_AUTHORIZATION_FAILED
        | ErrorCode::CLUSTER_AUTHORIZATION_FAILED
        | ErrorCode::DELEGATION_TOKEN_AUTHORIZATION_FAILED
        | ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => ErrorKind::Denied,
        ErrorCode::SASL_AUTHENTICATION_FAILED => ErrorKind::Authentication,
        // It says that the connection leads to the wrong place, and a new one may not.
        ErrorCode::REBOOTSTRAP_REQUIRED => ErrorKind::Network,
        ErrorCode::MESSAGE_TOO_LARGE | ErrorCode::RECORD_LIST_TOO_LARGE => ErrorKind::TooLarge,
        ErrorCode::UNSUPPORTED_VERSION
        | ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT
        | ErrorCode::UNSUPPORTED_COMPRESSION_TYPE => ErrorKind::Unsupported,
        ErrorCode::PRODUCER_FENCED | ErrorCode::FENCED_INSTANCE_ID => ErrorKind::Fenced,
        _ => ErrorKind::Broker,
    };
    Error::new(kind, code.to_string()).edit(|e| e.code = Some(code))
}

/// A peer's text, made fit for one line of a log.
pub fn printable(text: &str) -> String {
    let changes_direction = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let shown: String = (text.trim().chars().take(MAX_PEER_TEXT))
        .map(|c| {
            if c.is_control() || changes_direction(c) {
                ' '
            } else {
                c
            }
        })
        .collect();
    shown.trim().into()
}

/// The error for a setting that needs a Cargo feature which is off.
#[cfg(not(all(
    feature = "aws-config",
    feature = "pkcs12",
    feature = "kerberos",
    feature = "jks",
    feature = "scram",
    feature = "oidc",
    feature = "socks5"
)))]
pub(crate) fn left_out(what: &str, feature: &str) -> Error {
    let message =
        format!("{what} needs steady-kafka's {feature:?} feature, which this build lacks");
    Error::new(ErrorKind::Unsupported, message)
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// Leads with the message, because this is what a `main` that returns an error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} [{:?}", self.kind())?;
        if self.outcome() == Outcome::Unknown {
            f.write_str(", outcome unknown")?;
        }
        f.write_str(if self.is_fatal() { ", fatal]" } else { "]" })
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

// The source is only ever read, so a panic cannot leave it half changed.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_outcome_is_never_retriable() {
        let error = broker_error(ErrorCode::REQUEST_TIMED_OUT);
        assert!(error.is_retriable());
        assert!(!error.with_outcome(Outcome::Unknown).is_retriable());
    }

    #[test]
    fn a_brokers_text_is_capped_and_cannot_control_a_terminal() {
        let text = format!("\x1b[2J\n\u{202e}{}", "é".repeat(100_000));
        let error = Error::from_broker(ErrorCode::INVALID_CONFIG, Some(&text)).to_string();
        assert!(error.starts_with("INVALID_CONFIG (40): [2J  éé"), "{error}");
        assert!(error.chars().count() < MAX_PEER_TEXT + 30);
    }

    #[test]
    fn an_empty_text_and_the_text_of_a_denial_are_left_out() {
        for (code, text) in [
            (ErrorCode::INVALID_CONFIG, " "),
            (ErrorCode::CLUSTER_AUTHORIZATION_FAILED, "password=secret"),
        ] {
            let error = Error::from_broker(code, Some(text));
            assert_eq!(error.to_string(), code.to_string());
        }
    }

    #[test]
    fn a_code_can_be_matched_and_shown_by_its_name() {
        let error = broker_error(ErrorCode(36));
        assert!(matches!(
            error.code(),
            Some(crate::code::TOPIC_ALREADY_EXISTS)
        ));
        assert_eq!(error.code_name(), Some("TOPIC_ALREADY_EXISTS"));
    }

    #[test]
    fn the_source_can_be_downcast_after_detail_was_added() {
        let cause = std::io::Error::from(std::io::ErrorKind::ConnectionReset);
        let error = Error::new(ErrorKind::Network, "broke").with_source(cause);
        let error = error.clone().context("broker 1").fatal();
        let source = std::error::Error::source(&error).unwrap();
        let kind = source.downcast_ref().map(std::io::Error::kind);
        assert_eq!(kind, Some(std::io::ErrorKind::ConnectionReset));
    }

    #[test]
    fn detail_added_to_a_clone_leaves_the_original_alone() {
        let original = Error::new(ErrorKind::Network, "refused");
        let detailed = original.clone().context("broker 1").advice("Start it.");
        assert_eq!(detailed.to_string(), "broker 1: refused. Start it.");
        assert_eq!(original.to_string(), "refused");
    }

    #[test]
    fn a_remedy_lasts_as_long_as_its_advice() {
        let error = Error::new(ErrorKind::Gap, "gone").with_remedy(Remedy::SkipGap, "Seek");
        let error = error.context("t");
        assert_eq!(error.remedy(), Some(Remedy::SkipGap));
        assert_eq!(error.reworded("gone".into()).remedy(), None);
    }

    #[test]
    fn advice_can_be_left_out_whatever_was_added_around_it() {
        let error = Error::new(ErrorKind::Network, "refusé.").advice("Start it.");
        let error = error.context("broker 1").advice("Or wait");
        assert_eq!(error.without_advice(), "broker 1: refusé");
        assert_eq!(error.reworded("a. b".into()).without_advice(), "a. b");
    }
}
