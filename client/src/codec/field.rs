//! What a codec knows about the record that it works on.

use std::fmt;

/// The key or the value of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    /// The key.
    Key,
    /// The value.
    Value,
}

/// Writes `key` or `value`.
impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Key => "key",
            Self::Value => "value",
        })
    }
}

/// The keys or the values of one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field<'a> {
    topic: &'a str,
    part: Part,
}

impl<'a> Field<'a> {
    /// The keys of `topic`.
    #[inline]
    pub fn key(topic: &'a str) -> Self {
        let part = Part::Key;
        Self { topic, part }
    }

    /// The values of `topic`.
    #[inline]
    pub fn value(topic: &'a str) -> Self {
        let part = Part::Value;
        Self { topic, part }
    }

    /// The topic.
    #[inline]
    pub fn topic(self) -> &'a str {
        self.topic
    }

    /// Whether these are its keys or its values.
    #[inline]
    pub fn part(self) -> Part {
        self.part
    }
}

/// The headers of a record. Received records have them, and `()` stands for none.
pub trait Headers: Sync {
    /// The value of the last header with this name, unless that is null.
    fn last(&self, name: &str) -> Option<&[u8]>;
}

impl Headers for () {
    fn last(&self, _: &str) -> Option<&[u8]> {
        None
    }
}
