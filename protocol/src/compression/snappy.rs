//! Snappy. Java frames it as xerial's library does, and most other clients send one raw block.

use super::{Codec, Sink};
use crate::EncodeError;
use crate::error::BatchError;

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The format's version and the oldest that can read it. Some writers garble these.
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
/// As far as a match can reach. Java writes half of this, and reads any size.
const BLOCK_SIZE: usize = 64 << 10;
/// No block inflates more than this: at best, three bytes stand for 64.
const MAX_RATIO: usize = 22;

const MALFORMED: BatchError = BatchError::Corrupt("its snappy data is malformed");

pub(super) struct Encoder {
    context: snap::raw::Encoder,
    block: Vec<u8>,
}

impl Default for Encoder {
    fn default() -> Self {
        Self {
            context: snap::raw::Encoder::new(),
            block: vec![0; snap::raw::max_compress_len(BLOCK_SIZE)],
        }
    }
}

impl Encoder {
    pub fn compress(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<(), EncodeError> {
        out.extend_from_slice(XERIAL_MAGIC);
        out.extend_from_slice(&XERIAL_VERSIONS);
        for chunk in input.chunks(BLOCK_SIZE) {
            let len = self.context.compress(chunk, &mut self.block);
            let len = len.map_err(|error| Codec::Snappy.failed(error))?;
            out.extend_from_slice(&(len as u32).to_be_bytes());
            out.extend_from_slice(self.block.split_at(len).0);
        }
        Ok(())
    }
}

pub(super) fn inflate(mut input: &[u8], sink: &mut Sink) -> Result<(), BatchError> {
    if !input.starts_with(XERIAL_MAGIC) {
        return inflate_block(input, sink);
    }
    // Java ignores a rest that is too short to be the length of a block, so a broker stores it.
    while input.len() >= 4 {
        if let Some(rest) = input.strip_prefix(XERIAL_MAGIC) {
            input = rest.get(XERIAL_VERSIONS.len()..).ok_or(MALFORMED)?;
            continue;
        }
        let (len, rest) = input.split_first_chunk().ok_or(MALFORMED)?;
        let (block, rest) = rest
            .split_at_checked(u32::from_be_bytes(*len) as usize)
            .ok_or(MALFORMED)?;
        inflate_block(block, sink)?;
        input = rest;
    }
    Ok(())
}

fn inflate_block(block: &[u8], sink: &mut Sink) -> Result<(), BatchError> {
    let len = snap::raw::decompress_len(block).map_err(|_| MALFORMED)?;
    if len / MAX_RATIO > block.len() {
        return Err(MALFORMED);
    }
    sink.admit(len)?;
    let written = snap::raw::Decoder::new().decompress(block, sink.room(len).1);
    sink.advance(written.map_err(|_| MALFORMED)?)
}
