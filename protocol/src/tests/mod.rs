//! Tests that need no other implementation. Those against Apache's are in `integration-tests`.

mod compression;
mod fetch_stream;
mod frames;
mod irregular;
mod messages;
mod records;

use bytes::Bytes;
use proptest::test_runner::{Config, RngSeed};

use crate::compression::{Codec, Compressor, Decompressor};
use crate::record::{BatchBuilder, BatchError, BatchHeader, RawBatch, Records};

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

fn codecs() -> impl Iterator<Item = Codec> {
    Codec::ALL.into_iter().filter(|codec| codec.is_available())
}

/// A batch in format 2. `edit` may make its header lie.
fn seal(builder: BatchBuilder, codec: Codec, edit: impl FnOnce(&mut BatchHeader)) -> Bytes {
    let (plain, summary) = builder.finish();
    let mut body = Vec::new();
    Compressor::default()
        .compress(codec, &plain, &mut body)
        .unwrap();
    let mut header = BatchHeader::new(summary, codec);
    edit(&mut header);
    [&header.encode(&body)[..], &body].concat().into()
}

/// Records with these offset deltas, and a value of ten bytes.
fn records_at(deltas: impl IntoIterator<Item = i32>) -> BatchBuilder {
    let mut builder = BatchBuilder::new(Vec::new());
    for delta in deltas {
        builder.push_at(
            delta,
            1000 + i64::from(delta),
            None,
            Some(&[delta as u8; 10]),
            std::iter::empty(),
        );
    }
    builder
}

fn raw(bytes: impl Into<Bytes>) -> RawBatch {
    RawBatch::split(&mut bytes.into()).unwrap().unwrap()
}

fn open(bytes: impl Into<Bytes>) -> Result<Records, BatchError> {
    raw(bytes).open(&mut Decompressor::default(), 1 << 20)
}
