//! The flags that say what a record holds and where it goes.

use memchr::memmem::Finder;
use steady_kafka::Record;

use super::input;
use crate::json::Contents;
use crate::key::KeyFlags;

#[derive(clap::Args)]
#[group(id = "field_flags")]
pub struct Args {
    /// The topic to send to. It must exist
    #[arg(short, long)]
    pub topic: String,

    /// Send to this partition, whatever the key. As in kcat, -1 leaves that to the partitioner
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(-1..))]
    #[arg(allow_negative_numbers = true)]
    partition: Option<i32>,

    #[command(flatten)]
    key: KeyFlags,

    /// Split key from value at the first DELIM, such as : or '\t'. A line without it has the key of -k, or none
    #[arg(short = 'K', long, value_name = "DELIM", value_parser = input::delimiter)]
    #[arg(conflicts_with = "json", allow_hyphen_values = true)]
    pub key_delimiter: Option<Box<[u8]>>,

    /// Send an empty key or value as null
    #[arg(short = 'Z', long, conflicts_with = "json")]
    empty_is_null: bool,

    /// Add a header to every record; repeatable. Without = its value is null
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE")]
    headers: Vec<String>,

    /// Read the lines that `consume --json` writes. Each record keeps its partition and timestamp
    #[arg(short = 'J', long, conflicts_with = "key_flags")]
    pub json: bool,

    /// With --json, place records by key, and not in the partition that their line names
    #[arg(long, requires = "json", conflicts_with = "partition")]
    by_key: bool,

    /// With --json, keep each line's partition, even if the topic has another size or places keys
    /// otherwise
    #[arg(long, requires = "json", conflicts_with_all = ["partition", "by_key"])]
    pub keep_partitions: bool,

    /// With --json, send records that are older than the topic's retention.ms
    #[arg(long, requires = "json")]
    pub allow_expiry: bool,
}

/// The key, value and headers that a line gives.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    with_headers: Option<&'a Contents>,
}

impl<'a> Fields<'a> {
    #[inline]
    pub fn of(contents: &'a Contents) -> Self {
        Self {
            key: contents.key(),
            value: contents.value(),
            with_headers: Some(contents).filter(|it| !it.headers.is_empty()),
        }
    }

    pub fn headers(self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
        self.with_headers.into_iter().flat_map(Contents::headers)
    }
}

impl Args {
    /// Whether a record can have a key.
    pub fn has_keys(&self) -> bool {
        self.json || self.key_delimiter.is_some() || self.key.bytes().is_some()
    }

    /// The partition of every record.
    #[inline]
    pub fn partition(&self) -> Option<i32> {
        self.partition.filter(|&index| index >= 0)
    }

    #[inline]
    pub fn keeps_partitions(&self) -> bool {
        self.json && !self.by_key && self.partition.is_none()
    }

    /// Whether a line holds only white space, and is not the empty one that `-Z` makes a null of.
    #[inline]
    pub fn is_blank(&self, line: &[u8]) -> bool {
        line.trim_ascii().is_empty() && !(self.empty_is_null && line.is_empty())
    }

    /// The fields of a plain line, and whether it lacks a key that it should have had.
    #[inline]
    pub fn split<'a>(
        &'a self,
        line: &'a [u8],
        after_key: Option<&Finder<'_>>,
    ) -> (Fields<'a>, bool) {
        let found = after_key.and_then(|it| Some((it.find(line)?, it.needle().len())));
        let (key, value) = match found {
            Some((at, length)) => (Some(&line[..at]), &line[at + length..]),
            None => (None, line),
        };
        let is_kept = |bytes: &&[u8]| !(self.empty_is_null && bytes.is_empty());
        let fields = Fields {
            key: key.filter(is_kept).or(self.key.bytes().filter(is_kept)),
            value: Some(value).filter(is_kept),
            with_headers: None,
        };
        (
            fields,
            after_key.is_some() && found.is_none() && fields.key.is_none(),
        )
    }

    #[inline]
    pub fn record<'a>(&'a self, fields: Fields<'a>) -> Record<'a> {
        let mut record = Record::to(&self.topic)
            .nullable_key(fields.key)
            .nullable_value(fields.value);
        if let Some(contents) = fields.with_headers {
            record = record.headers(contents.headers());
        }
        if !self.headers.is_empty() {
            record = record.headers(self.headers.iter().map(|it| match it.split_once('=') {
                Some((name, value)) => (name, Some(value.as_bytes())),
                None => (&it[..], None),
            }));
        }
        match self.partition() {
            Some(partition) => record.partition(partition),
            None => record,
        }
    }
}
