//! Batches of format 2 that have a valid CRC and do not follow the format.
//!
//! A broker checks less than the format demands, and stores most batches as they came. This module
//! reads such a batch leniently and writes it again in regular form, so that the rest of the client
//! can rely on every record having an offset of its own.
//!
//! A broker sets aside one offset for each record, up to the batch's last offset, whatever the
//! deltas inside say. Records whose deltas repeat, go back or leave the batch get those offsets.
//! Kafka numbers them in the same way when it rewrites a compressed batch.

use super::records::Body;
use super::view::Base;
use super::{BatchBuilder, BatchError, varint};

/// The fields of one record.
struct Fields<'a> {
    timestamp_delta: i64,
    offset_delta: i32,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    header_count: i32,
    headers: &'a [u8],
}

/// How the end of a record is found.
#[derive(Clone, Copy)]
enum Framing {
    /// By the length before it. Bytes after its last field are ignored, as librdkafka ignores them.
    Length,
    /// By its last field. Kafka reads a compressed batch this way, and so stores wrong lengths.
    Fields,
}

/// What one framing finds in a batch.
struct Survey {
    framing: Framing,
    count: i32,
    reaches_the_end: bool,
    has_regular_deltas: bool,
}

/// The same records, in a body that passes the strict check.
pub(super) fn rewrite(body: &Body) -> Result<Body, BatchError> {
    let corrupt = BatchError::Corrupt;
    let surveys = [Framing::Length, Framing::Fields].map(|framing| Survey::of(body, framing));
    // Bytes after the announced records may be padding. A count that is too high is accepted only
    // if no byte is left unread.
    let complete = surveys.iter().find(|s| s.count >= body.count.max(1));
    let whole = || (surveys.iter().rev().filter(|s| s.reaches_the_end)).max_by_key(|s| s.count);
    let padding = || surveys.first().filter(|_| body.count == 0);
    let survey = (complete.or_else(whole).or_else(padding))
        .ok_or(corrupt("a record is malformed or missing"))?;
    if survey.count
        > body
            .count
            .max(body.last_offset_delta.saturating_add(1))
            .max(0)
    {
        return Err(corrupt("it has more records than offsets"));
    }

    let (mut offset, mut last_offset_delta) = (body.base.offset, body.last_offset_delta);
    if !survey.has_regular_deltas {
        offset = (offset.checked_add(i64::from(last_offset_delta) + 1 - i64::from(survey.count)))
            .filter(|first| *first >= 0)
            .ok_or(corrupt("its offsets are impossible"))?;
        last_offset_delta = survey.count - 1;
    }
    let mut builder = BatchBuilder::new(Vec::with_capacity(body.bytes.len()));
    let mut rest = body.bytes.as_ref();
    for (index, record) in
        (0..survey.count).map_while(|i| Some((i, survey.framing.next(&mut rest)?)))
    {
        let mut headers = record.headers;
        builder.push_at(
            if survey.has_regular_deltas {
                record.offset_delta
            } else {
                index
            },
            body.base.timestamp.wrapping_add(record.timestamp_delta),
            record.key,
            record.value,
            (0..record.header_count).map_while(move |_| header(&mut headers)),
        );
    }
    let (bytes, summary) = builder.finish();
    Ok(Body {
        pinned: bytes.capacity(),
        bytes: bytes.into(),
        base: Base {
            offset,
            timestamp: match body.base.log_append_time {
                true => body.base.timestamp,
                false => summary.base_timestamp,
            },
            ..body.base
        },
        count: summary.count,
        last_offset_delta: last_offset_delta.max(-1),
    })
}

impl Survey {
    fn of(body: &Body, framing: Framing) -> Self {
        let (mut rest, mut count) = (body.bytes.as_ref(), 0);
        let (mut previous, mut has_regular_deltas) = (-1, true);
        while let Some(Fields { offset_delta, .. }) = framing.next(&mut rest) {
            has_regular_deltas &= previous < offset_delta && offset_delta <= body.last_offset_delta;
            (previous, count) = (offset_delta, count + 1);
        }
        Self {
            framing,
            count,
            reaches_the_end: rest.is_empty(),
            has_regular_deltas,
        }
    }
}

impl Framing {
    /// Takes a record from the front of `input`, or takes nothing.
    fn next<'a>(self, input: &mut &'a [u8]) -> Option<Fields<'a>> {
        let mut rest = *input;
        let len = varint::get_32(&mut rest)?;
        let fields = match self {
            Self::Length => Fields::parse(&mut rest.split_off(..usize::try_from(len).ok()?)?)?,
            Self::Fields => Fields::parse(&mut rest)?,
        };
        *input = rest;
        Some(fields)
    }
}

impl<'a> Fields<'a> {
    fn parse(input: &mut &'a [u8]) -> Option<Self> {
        let _attributes = input.split_off_first()?;
        let (timestamp_delta, offset_delta) = (varint::get(input)?, varint::get_32(input)?);
        let (key, value) = (nullable(input)?, nullable(input)?);
        let header_count = match input.is_empty() {
            true => 0,
            false => varint::get_32(input)?,
        };
        let headers = *input;
        for _ in 0..header_count {
            header(input)?;
        }
        Some(Self {
            timestamp_delta,
            offset_delta,
            key,
            value,
            header_count,
            headers,
        })
    }
}

/// A null name is read as an empty one, as franz-go reads it.
fn header<'a>(input: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    Some((nullable(input)?.unwrap_or_default(), nullable(input)?))
}

/// The outer `None` means malformed. For Kafka, any negative length means null.
pub(super) fn nullable<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(varint::get_32(input)?) {
        Ok(len) => input.split_off(..len).map(Some),
        Err(_) => Some(None),
    }
}
