//! How a line becomes a record.

use steady_kafka::{Error, ErrorKind, Record};

use crate::partitions::Placement;
use crate::{json, terminal};

#[derive(clap::Args)]
pub struct Records {
    /// The topic to send to. It must exist
    #[arg(short, long)]
    pub topic: String,

    /// Send to this partition, whatever the key
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// Split key from value at the first DELIM, such as : or '\t'. A line without it has no key
    #[arg(short = 'K', long, value_name = "DELIM", value_parser = delimiter)]
    #[arg(conflicts_with = "json", allow_hyphen_values = true)]
    key_delimiter: Option<Box<[u8]>>,

    /// Send an empty key or value as null
    #[arg(short = 'Z', long, conflicts_with = "json")]
    empty_is_null: bool,

    /// Add a header to every record; repeatable. Without = its value is null
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE")]
    headers: Vec<String>,

    /// Read the lines that `consume --json` writes. Each record keeps its partition and timestamp
    #[arg(short = 'J', long)]
    json: bool,

    /// With --json, place records by key, and not in the partition that their line names
    #[arg(long, requires = "json", conflicts_with = "partition")]
    by_key: bool,

    /// With --json, keep each line's partition, even if the topic has another size or places keys
    /// otherwise
    #[arg(long, requires = "json", conflicts_with_all = ["partition", "by_key"])]
    pub keep_partitions: bool,

    /// Whether an odd line has had its warning. One is enough.
    #[arg(skip)]
    warned: bool,
}

/// What a line holds.
pub enum Fields<'a> {
    Text {
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
    },
    Json(json::Parsed),
}

impl Records {
    /// `None` for a line that stands for no record: a blank one among JSON lines.
    pub fn parse<'a>(&mut self, number: u64, line: &'a [u8]) -> Result<Option<Fields<'a>>, String> {
        if self.json {
            if line.trim_ascii().is_empty() {
                return Ok(None);
            }
            let parsed = json::parse(line, self.keeps_partitions())?;
            if let Some(name) = &parsed.unknown {
                self.warn_once(
                    number,
                    &format!("has the unknown member \"{name:.40}\", which is not stored"),
                );
            }
            return Ok(Some(Fields::Json(parsed)));
        }
        let (key, value) = match self.key_delimiter.as_deref() {
            None => (None, line),
            Some(delimiter) => match memchr::memmem::find(line, delimiter) {
                Some(at) => (Some(&line[..at]), &line[at + delimiter.len()..]),
                None => {
                    self.warn_once(number, "has no key delimiter, so it is sent without a key");
                    (None, line)
                }
            },
        };
        let kept = |bytes: &&[u8]| !(self.empty_is_null && bytes.is_empty());
        Ok(Some(Fields::Text {
            key: key.filter(kept),
            value: Some(value).filter(kept),
        }))
    }

    /// Whether a line can give a key.
    pub fn has_keys(&self) -> bool {
        self.json || self.key_delimiter.is_some()
    }

    /// Whether a line holds only white space, and is not the empty one that `-Z` makes a null of.
    pub fn is_blank(&self, line: &[u8]) -> bool {
        line.trim_ascii().is_empty() && !(self.empty_is_null && line.is_empty())
    }

    fn keeps_partitions(&self) -> bool {
        self.json && !self.by_key && self.partition.is_none()
    }

    /// Fails if the place would split a key, or depends on a number of partitions that cannot be learnt.
    pub async fn record<'a>(
        &'a self,
        fields: &'a Fields<'_>,
        placement: &mut Placement,
    ) -> Result<Record<'a>, Error> {
        let record = self.contents(fields);
        match (self.partition, fields) {
            (Some(partition), _) => Ok(record.partition(partition)),
            (
                None,
                Fields::Json(json::Parsed {
                    origin: Some(origin),
                    key,
                    ..
                }),
            ) => placement.place(record, key.as_deref(), *origin).await,
            (None, _) => Ok(record),
        }
    }

    /// Adds to the producer's refusal of a record the flag that helps, if one does.
    pub fn explain(&self, error: Error) -> Error {
        let advice = match (error.kind(), self.partition) {
            (ErrorKind::UnknownPartition, Some(_)) => "Give one of those to -p",
            (ErrorKind::UnknownPartition, None) if self.keeps_partitions() => {
                "Give --by-key to place records by key, or add partitions"
            }
            _ => return error,
        };
        Error::new(error.kind(), format!("{error}. {advice}"))
    }

    fn contents<'a>(&'a self, fields: &'a Fields<'_>) -> Record<'a> {
        let record = Record::to(&self.topic);
        let record = match fields {
            Fields::Text { key, value } => record.nullable_key(*key).nullable_value(*value),
            Fields::Json(json) => {
                let headers = json.headers.iter();
                let record = record
                    .nullable_key(json.key.as_deref())
                    .nullable_value(json.value.as_deref())
                    .headers(headers.map(|(name, value)| (name, value.as_deref())));
                match json.timestamp {
                    Some(original) => record.original_timestamp_millis(original),
                    None => record,
                }
            }
        };
        record.headers(self.headers.iter().map(|header| {
            (header.split_once('=')).map_or((&header[..], None), |(n, v)| (n, Some(v.as_bytes())))
        }))
    }

    fn warn_once(&mut self, number: u64, what: &str) {
        if !std::mem::replace(&mut self.warned, true) {
            tracing::warn!("line {number} {what}. Later lines like it get no warning");
        }
    }
}

fn delimiter(text: &str) -> Result<Box<[u8]>, &'static str> {
    let bytes = terminal::unescape(text);
    match bytes.is_empty() || bytes.contains(&b'\n') {
        true => Err("give at least one character, and no newline"),
        false => Ok(bytes.into()),
    }
}
