//! The headers of a dead letter, and where their last set is in a record.
//!
//! They are a stored format: names may be added, and none may change.

use std::fmt::Display;
use std::str::FromStr;

use steady_kafka_client::internal::{Annotate, check_topic_name};
use steady_kafka_client::{Error, ErrorKind, Result};

use crate::Message;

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

type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// The `dead-letter.*` headers of a record, from its last `dead-letter.topic` on.
///
/// Others may stand among or after them, such as an interceptor's, and are no part of the set.
pub(super) struct LastSet<'a> {
    message: &'a Message,
    start: usize,
}

impl<'a> LastSet<'a> {
    pub(super) fn of(message: &'a Message) -> Result<Self> {
        let headers = message.headers().enumerate();
        let starts = headers.filter(|(_, (name, _))| *name == TOPIC.as_bytes());
        match starts.last() {
            Some((start, _)) => Ok(Self { message, start }),
            None => Err(invalid(
                message,
                format_args!("is not a dead letter: it has no {TOPIC} header"),
            )),
        }
    }

    /// The record's headers without this set.
    pub(super) fn other_headers(&self) -> impl Iterator<Item = Header<'a>> + use<'a> {
        let start = self.start;
        (self.message.headers().enumerate())
            .filter(move |(index, (name, _))| {
                *index < start || !name.starts_with(PREFIX.as_bytes())
            })
            .map(|(_, header)| header)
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
        let headers = self.message.headers().skip(self.start);
        let mut named = headers.filter(|(it, _)| *it == name.as_bytes());
        match (named.next(), named.next()) {
            (None, _) => Ok(None),
            (_, Some(_)) => Err(self.malformed(name, "is repeated")),
            (Some((_, None)), _) => Err(self.malformed(name, "is null")),
            (Some((_, Some(value))), _) => (str::from_utf8(value).map(Some))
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
