//! One set of dead-letter headers, as a value.

use std::fmt;

use steady_kafka_client::{Record, Result};

use super::headers::{self, LastSet};
use crate::Message;

/// The most bytes of an error's text that are written.
const ERROR_MAX: usize = 1024;

/// Where a record was, who gave it up and why: the `dead-letter.*` headers of its copy.
///
/// A [`Runner`](crate::Runner) writes them, and so can any other consumer:
///
/// ```
/// # use steady_kafka_client::{Producer, Result};
/// # use steady_kafka_consumer_group::{DeadLetter, DeadLetterReason, Message};
/// async fn give_up(producer: &Producer, message: &Message) -> Result<()> {
///     let letter = DeadLetter::new(message, DeadLetterReason::Permanent, "no such customer")
///         .with_group("billing");
///     producer.send(letter.to_record(message, "orders.dead")).await?;
///     Ok(())
/// }
///
/// fn show(dead: &Message) -> Result<()> {
///     let letter = DeadLetter::parse(dead)?;
///     println!("{} offset {}: {:?}", letter.topic(), letter.offset(), letter.error());
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct DeadLetter {
    topic: String,
    partition: Decimal<i32>,
    offset: Decimal<i64>,
    timestamp: Option<Decimal<i64>>,
    group: Option<String>,
    attempts: Decimal<u32>,
    reason: DeadLetterReason,
    error: String,
}

/// Why a record was given up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeadLetterReason {
    /// Another attempt could not have mended its failure.
    Permanent,
    /// Its last attempt failed.
    Attempts,
    /// A reason of your own, or of a later release, as it is stored.
    Other(String),
}

impl DeadLetter {
    /// The dead letter of `message`, after one attempt and with no group.
    ///
    /// An `error` of more than 1,024 bytes is cut, and then ends with `...`.
    pub fn new(message: &Message, reason: DeadLetterReason, error: impl Into<String>) -> Self {
        let mut error = error.into();
        if error.len() > ERROR_MAX {
            error.truncate(error.floor_char_boundary(ERROR_MAX - 3));
            error.push_str("...");
        }
        Self {
            topic: message.topic().to_owned(),
            partition: message.partition().into(),
            offset: message.offset().into(),
            timestamp: message.timestamp_millis().map(Decimal::from),
            group: None,
            attempts: 1.into(),
            reason,
            error,
        }
    }

    /// Reads the last set of headers of a dead letter. A record that was re-driven by other means
    /// and failed again has several. Headers and reasons of a later release are no error.
    ///
    /// # Errors
    ///
    /// [`InvalidDeadLetter`](steady_kafka_client::ErrorKind::InvalidDeadLetter) if the record has
    /// no such headers, or if one is missing, repeated or malformed. The message says which.
    pub fn parse(message: &Message) -> Result<Self> {
        let set = LastSet::of(message)?;
        Ok(Self {
            topic: set.topic()?.to_owned(),
            partition: set.count::<i32>(headers::PARTITION)?.into(),
            offset: set.count::<i64>(headers::OFFSET)?.into(),
            timestamp: set.number::<i64>(headers::TIMESTAMP)?.map(Decimal::from),
            group: set.text(headers::GROUP)?.map(str::to_owned),
            attempts: set.count::<u32>(headers::ATTEMPTS)?.into(),
            reason: DeadLetterReason::named(set.required(headers::REASON, LastSet::text)?),
            error: set.required(headers::ERROR, LastSet::text)?.to_owned(),
        })
    }

    /// Names the group that gave the record up.
    pub fn with_group(mut self, group: impl AsRef<str>) -> Self {
        self.group = Some(group.as_ref().to_owned());
        self
    }

    /// Sets how many attempts were made.
    pub fn with_attempts(mut self, attempts: u32) -> Self {
        self.attempts = attempts.into();
        self
    }

    /// Sets where the record first was, if the message is itself a copy, as in a retry topic.
    pub fn with_origin(mut self, topic: impl Into<String>, partition: i32, offset: i64) -> Self {
        (self.topic, self.partition, self.offset) = (topic.into(), partition.into(), offset.into());
        self
    }

    /// Sets the timestamp that the record first had, in milliseconds since the Unix epoch.
    pub fn with_timestamp_millis(mut self, millis: impl Into<Option<i64>>) -> Self {
        self.timestamp = millis.into().map(Decimal::from);
        self
    }

    /// A record for `topic` with the key, value and headers of `message`, and then these headers.
    ///
    /// The producer gives it a new timestamp, so that retention counts from when it was given up.
    pub fn to_record<'a>(&'a self, message: &'a Message, topic: &'a str) -> Record<'a> {
        message.to_record(topic).headers(self.headers())
    }

    /// The headers as they are stored, for [`Record::headers`].
    pub fn headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        let headers = [
            (headers::TOPIC, Some(self.topic())),
            (headers::PARTITION, Some(self.partition.text())),
            (headers::OFFSET, Some(self.offset.text())),
            (
                headers::TIMESTAMP,
                self.timestamp.as_ref().map(Decimal::text),
            ),
            (headers::GROUP, self.group()),
            (headers::ATTEMPTS, Some(self.attempts.text())),
            (headers::REASON, Some(self.reason.as_str())),
            (headers::ERROR, Some(self.error())),
        ];
        (headers.into_iter()).filter_map(|(name, value)| Some((name, Some(value?.as_bytes()))))
    }

    /// The topic that the record came from.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition that the record came from.
    pub fn partition(&self) -> i32 {
        self.partition.value
    }

    /// The record's offset in that partition.
    pub fn offset(&self) -> i64 {
        self.offset.value
    }

    /// The record's own timestamp, if it had one, in milliseconds since the Unix epoch.
    pub fn timestamp_millis(&self) -> Option<i64> {
        self.timestamp.as_ref().map(|it| it.value)
    }

    /// The group that gave the record up. A reader has none.
    pub fn group(&self) -> Option<&str> {
        self.group.as_deref()
    }

    /// How many attempts were made.
    pub fn attempts(&self) -> u32 {
        self.attempts.value
    }

    /// Why the record was given up.
    pub fn reason(&self) -> &DeadLetterReason {
        &self.reason
    }

    /// The last error, for people to read. It may hold any character.
    pub fn error(&self) -> &str {
        &self.error
    }
}

impl DeadLetterReason {
    fn named(name: &str) -> Self {
        match name {
            "permanent" => Self::Permanent,
            "attempts" => Self::Attempts,
            other => Self::Other(other.to_owned()),
        }
    }

    /// The value of the header `dead-letter.reason`.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Permanent => "permanent",
            Self::Attempts => "attempts",
            Self::Other(name) => name,
        }
    }
}

impl fmt::Display for DeadLetterReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A number beside its text, since a [`Record`] borrows the values of its headers.
#[derive(Clone, PartialEq, Eq)]
struct Decimal<T> {
    value: T,
    text: String,
}

impl<T> Decimal<T> {
    fn text(&self) -> &str {
        &self.text
    }
}

impl<T: ToString> From<T> for Decimal<T> {
    fn from(value: T) -> Self {
        let text = value.to_string();
        Self { value, text }
    }
}

impl<T> fmt::Debug for Decimal<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
