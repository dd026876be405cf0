//! gzip. A batch may hold several members, one after another.

use std::io::Read;

use flate2::bufread::GzDecoder;
use flate2::{Compress, Compression, FlushCompress, Status};

use super::{Codec, Sink};
use crate::EncodeError;
use crate::error::BatchError;

/// On JSON, the usual level of 6 takes half as much CPU again to save 2% of the bytes.
const DEFAULT_LEVEL: i32 = 3;
/// The format's two identifying bytes, and its only method.
const MEMBER_MAGIC: [u8; 3] = [0x1f, 0x8b, 8];

pub(super) struct Encoder(Compress);

impl Encoder {
    pub fn new(level: Option<i32>) -> Self {
        let level = level.unwrap_or(DEFAULT_LEVEL).clamp(0, 9) as u32;
        Self(Compress::new_gzip(Compression::new(level), 15))
    }

    pub fn compress(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<(), EncodeError> {
        self.0.reset();
        loop {
            let rest = input.get(self.0.total_in() as usize..).unwrap_or_default();
            out.reserve(rest.len() / 2 + 1024);
            let status = self.0.compress_vec(rest, out, FlushCompress::Finish);
            if status.map_err(|error| Codec::Gzip.failed(error))? == Status::StreamEnd {
                return Ok(());
            }
        }
    }
}

/// Bytes after the last member are ignored. Java ignores them too, so a broker stores them.
pub(super) fn inflate(mut input: &[u8], sink: &mut Sink) -> Result<(), BatchError> {
    loop {
        inflate_member(&mut input, sink)?;
        if !input.starts_with(&MEMBER_MAGIC) {
            return Ok(());
        }
    }
}

fn inflate_member(input: &mut &[u8], sink: &mut Sink) -> Result<(), BatchError> {
    let mut wanted = input
        .len()
        .saturating_mul(2)
        .saturating_sub(sink.len())
        .max(1);
    let mut decoder = GzDecoder::new(input);
    loop {
        match decoder.read(sink.room(wanted).1) {
            Ok(0) => return Ok(()),
            Ok(written) => sink.advance(written)?,
            Err(_) => return Err(BatchError::Corrupt("its gzip data is malformed")),
        }
        wanted = 1;
    }
}
