//! The headers of a dead letter, and where their last set is in a record.
//!
//! They are a stored format: names may be added, and none may change.

use std::fmt::Display;
use std::str::FromStr;

use steady_kafka_client::internal::{Annotate, check_topic_name};
use steady_kafka_client::{Error, ErrorKind, Result};

use crate::Message;
use crate::header_set::{Header, HeaderSet};

const PREFIX: &str = "dead-letter.";
/// The first header of a set.
pub(super) const TOPIC: &str = "dead-letter.topic";
pub(super) const PARTITION: &str = "dead-letter.partition";
pub(super) const OFFSET: &str = "dead-letter.offset";
pub(super) const TIMESTAMP: &str = "dead-letter.timestamp";
pub(super) const GROUP: &str = "dead-letter.group";
pub(super) const ATTEMPTS: &str = "dead-letter.attempts";
pub(super) const REASON: &str = "dead-letter.reason";
pub(super) const ERROR: &str = "dead-letter.error";

/// The last set of a record's `dead-letter.*` headers, read strictly.
pub(super) struct LastSet<'a> {
    message: &'a Message,
    set: HeaderSet<'a>,
}

impl<'a> LastSet<'a> {
    pub(super) fn of(message: &'a Message) -> Result<Self> {
        match HeaderSet::last(message, PREFIX, TOPIC) {
            Some(set) => Ok(Self { message, set }),
            None => Err(invalid(
                message,
                format_args!("is not a dead letter: it has no {TOPIC} header"),
            )),
        }
    }

    /// The record's headers without this set.
    pub(super) fn other_headers(&self) -> impl Iterator<Item = Header<'a>> + use<'a> {
        self.set.other_headers()
    }

    pub(super) fn topic(&self) -> Result<&'a str> {
        let topic = self.text(TOPIC)?.filter(|it| check_topic_name(it).is_ok());
        topic.ok_or_else(|| self.malformed(TOPIC, "is not a topic name"))
    }

    /// A number that every set has, and that is never negative.
    pub(super) fn count<T: FromStr + Default + PartialOrd>(&self, name: &str) -> Result<T> {
        match self.required(name, Self::number)? {
            number if number >= T::default() => Ok(number),
            _ => Err(self.malformed(name, "is negative")),
        }
    }

    pub(super) fn required<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Self, &str) -> Result<Option<T>>,
    ) -> Result<T> {
        read(self, name)?.ok_or_else(|| self.malformed(name, "is missing"))
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let number = self.text(name)?.map(str::parse).transpose();
        number.map_err(|_| self.malformed(name, "is not a decimal number in its range"))
    }

    pub(super) fn text(&self, name: &str) -> Result<Option<&'a str>> {
        let mut named = self.set.values(name);
        match (named.next(), named.next()) {
            (None, _) => Ok(None),
            (_, Some(_)) => Err(self.malformed(name, "is repeated")),
            (Some(None), _) => Err(self.malformed(name, "is null")),
            (Some(Some(value)), _) => (str::from_utf8(value).map(Some))
                .map_err(|_| self.malformed(name, "is not UTF-8 text")),
        }
    }

    /// Leaves out the header's value, which is a part of the record's content.
    fn malformed(&self, name: &str, fault: &str) -> Error {
        invalid(
            self.message,
            format_args!("is a malformed dead letter: in its last set of headers, {name} {fault}"),
        )
    }
}

pub(super) fn invalid(message: &Message, fault: impl Display) -> Error {
    let (partition, offset) = (&message.batch.partition, message.offset());
    let text = format!("{partition} offset {offset} {fault}");
    Error::new(ErrorKind::InvalidDeadLetter, text)
        .with_partition(message.topic(), message.partition())
}
