//! How a line becomes a record. The buffers here serve every line in turn.

use std::collections::BTreeSet;

use memchr::memmem::Finder;
use steady_kafka::{Client, Error, ErrorKind, Record};

use super::encode::Encoder;
use super::fields::{self, Fields};
use super::input::Input;
use super::retention::Retention;
use super::source_size::SourceSize;
use crate::exit::Failure;
use crate::json::{Contents, Parsed};
use crate::largest::{self, Largest};
use crate::lines::{self, BadLine, Chunk};
use crate::partitions::Placement;
use crate::when;

/// How many kinds of odd line get a warning.
const MAX_WARNINGS: usize = 20;

pub struct Records {
    flags: fields::Args,
    after_key: Option<Finder<'static>>,
    encoder: Encoder,
    placement: Placement,
    /// `None` with `--keep-partitions`.
    source_size: Option<SourceSize>,
    retention: Retention,
    is_plain_text: bool,
    skips_blanks: bool,
    /// The number of the latest line.
    number: u64,
    /// How many more records `-c` allows.
    left: u64,
    /// The number of the line that gave the largest record.
    largest: Largest<u64>,
    parsed: Parsed,
    encoded: Contents,
    warnings: Warnings,
}

/// Why a line makes no record.
pub enum Refusal {
    Line(String),
    /// The topic would split its key or delete it at once, or cannot be asked about that. No later
    /// line is sent.
    Topic(Error),
}

impl From<String> for Refusal {
    fn from(why: String) -> Self {
        Self::Line(why)
    }
}

impl Records {
    pub fn new(
        flags: fields::Args,
        encoder: Encoder,
        input: &Input,
        count: Option<u64>,
        client: &Client,
    ) -> Self {
        Self {
            after_key: (flags.key_delimiter.as_deref()).map(|it| Finder::new(it).into_owned()),
            placement: Placement::new(client, &flags.topic, flags.keep_partitions, None),
            source_size: (!flags.keep_partitions).then(SourceSize::default),
            retention: Retention::new(client, flags.allow_expiry),
            is_plain_text: input.is_plain_text(),
            skips_blanks: !input.is_whole() && (flags.json || encoder.takes_json_values()),
            flags,
            encoder,
            number: 0,
            left: count.unwrap_or(u64::MAX),
            largest: Largest::new(),
            parsed: Parsed::default(),
            encoded: Contents::default(),
            warnings: Warnings::default(),
        }
    }

    pub fn topic(&self) -> &str {
        &self.flags.topic
    }

    #[inline]
    pub fn number(&self) -> u64 {
        self.number
    }

    #[inline]
    pub fn is_at_count(&self) -> bool {
        self.left == 0
    }

    pub fn start_chunk(&mut self, chunk: &Chunk) {
        self.retention.read_clock();
        if self.flags.keeps_partitions() {
            self.placement.look_at_target();
            if let Some(size) = &mut self.source_size {
                size.sample(chunk, &mut self.parsed);
            }
        }
    }

    /// The record of the next line, or `None` for a blank one where JSON is due. It waits only
    /// to learn about the topic, at the first records that keep their partitions or timestamps.
    #[inline]
    pub async fn next<'a>(
        &'a mut self,
        line: Result<&'a [u8], BadLine>,
    ) -> Result<Option<Record<'a>>, Refusal> {
        if self.skips_blanks && line.is_ok_and(|line| self.flags.is_blank(line)) {
            self.number += 1;
            return Ok(None);
        }
        (self.number, self.left) = (self.number + 1, self.left - 1);
        let line = line.map_err(|why| why.to_string())?;
        if self.number == 1
            && self.is_plain_text
            && let Some(what) = lines::suspicion(line)
        {
            tracing::warn!("line 1 {what}. Save the input as UTF-8 with LF or CRLF");
        }
        let mut fields = if self.flags.json {
            self.read_json(line)?;
            Fields::of(&self.parsed.contents)
        } else {
            let (fields, lacks_key) = self.flags.split(line, self.after_key.as_ref());
            if lacks_key {
                let what = "has no key delimiter, so it is sent without a key";
                self.warnings.once(self.number, "-K", || what.into());
            } else if self.is_plain_text && self.flags.is_blank(line) {
                let what = "is blank, and is sent as a record like any other line";
                self.warnings
                    .once(self.number, "blank line", || what.into());
            }
            fields
        };
        if self.encoder.is_on() {
            Box::pin(self.encoder.encode(fields, &mut self.encoded)).await?;
            fields = Fields::of(&self.encoded);
        }
        let size = largest::size(fields.key, fields.value, fields.headers());
        self.largest.note(size, self.number);
        let mut record = self.flags.record(fields);
        if let Some(original) = self.parsed.timestamp {
            record = record.original_timestamp_millis(original);
            if let Some(at) = original.filter(|&at| self.retention.may_delete(at)) {
                let checked = Box::pin(self.retention.check(&self.flags.topic, at)).await;
                checked.map_err(Refusal::Topic)?;
            }
        }
        if let Some(origin) = self.parsed.origin {
            if origin.partition_count.is_none()
                && self.parsed.is_stored
                && let Some(size) = &mut self.source_size
            {
                let count = self.placement.target_count().await;
                let count = count.map_err(Refusal::Topic)?;
                if !size.allows(origin.partition, &self.flags.topic, count) {
                    return Ok(Some(record));
                }
            }
            let placed = self.placement.place(record, fields.key, origin).await;
            record = placed.map_err(Refusal::Topic)?;
        }
        Ok(Some(record))
    }

    fn read_json(&mut self, line: &[u8]) -> Result<(), String> {
        let (number, warnings) = (self.number, &mut self.warnings);
        self.parsed
            .read(line, self.flags.keeps_partitions(), |name| {
                let what = || format!("has the unknown member \"{name:.40}\", which is not stored");
                warnings.once(number, &name[..name.floor_char_boundary(40)], what);
            })?;
        if let Some(unit) = self.parsed.timestamp.flatten().and_then(when::other_unit) {
            warnings.once(number, "timestamp", || {
                format!(
                    "has a timestamp that looks like {unit}, which misleads retention. It is kept, \
                     since a line with an offset is of a stored record"
                )
            });
        }
        self.encoder.check_decoded(&self.parsed.decoded)
    }

    /// Adds to the producer's refusal of a record the flag that helps, if one does.
    pub fn explain(&self, error: Error) -> Error {
        let advice = match (error.kind(), self.flags.partition()) {
            (ErrorKind::UnknownPartition, Some(_)) => "Give one of those to -p",
            (ErrorKind::UnknownPartition, None) if self.flags.keeps_partitions() => {
                "Give --by-key to place records by key, or add partitions"
            }
            _ => return error,
        };
        Error::new(error.kind(), format!("{error}. {advice}"))
    }

    /// As [`explain`](Self::explain), for an error that has aborted the transaction of every `unit`.
    pub fn explain_abort(&self, error: Error, unit: &str) -> Failure {
        (self.largest).explain(self.explain(error), |number| format!("{unit} {number}"))
    }
}

/// The kinds of odd line that have had their warning. One for each is enough.
#[derive(Default)]
struct Warnings(BTreeSet<String>);

impl Warnings {
    fn once(&mut self, number: u64, kind: &str, what: impl FnOnce() -> String) {
        if self.0.len() < MAX_WARNINGS && !self.0.contains(kind) {
            self.0.insert(kind.into());
            tracing::warn!(
                "line {number} {}. Later lines like it get no warning",
                what()
            );
        }
    }
}
