//! The LZ4 frame format, around the blocks of `lz4_flex`. With the feature `lz4-c` the C library
//! writes them, which finds more matches.
//!
//! The framing is done here because record format 0 needs a wrong header checksum, one that also
//! covers the magic number (KAFKA-3160), and so that blocks inflate straight into the sink.

use lz4_flex::block::{self, DecompressError};
use twox_hash::XxHash32;

use super::{Codec, Sink};
use crate::EncodeError;
use crate::error::BatchError;

const FRAME_MAGIC: u32 = 0x184d_2204;
/// With any low four bits.
const SKIPPABLE_MAGIC: u32 = 0x184d_2a50;

const VERSION_MASK: u8 = 0xc0;
const VERSION_1: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const DICTIONARY: u8 = 0x01;

/// In a block's length: the block is not compressed.
const STORED: u32 = 1 << 31;
/// Up to this size the C library has a table with twice the entries, so larger blocks gain nothing.
const BLOCK_SIZE: usize = 64 << 10;
/// How a header says `BLOCK_SIZE`.
const BLOCK_SIZE_CODE: u8 = 4 << 4;
/// No block inflates more than this.
const MAX_RATIO: usize = 255;

const MALFORMED: BatchError = BatchError::Corrupt("its lz4 data is malformed");

pub(super) struct Encoder {
    block: Vec<u8>,
}

impl Default for Encoder {
    fn default() -> Self {
        Self {
            block: vec![0; block::get_maximum_output_size(BLOCK_SIZE)],
        }
    }
}

impl Encoder {
    pub fn compress(
        &mut self,
        magic: i8,
        input: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        let [a, b, c, d] = FRAME_MAGIC.to_le_bytes();
        let header = [a, b, c, d, VERSION_1 | INDEPENDENT_BLOCKS, BLOCK_SIZE_CODE];
        out.extend_from_slice(&header);
        out.push(checksum(if magic == 0 { &header } else { &header[4..] }));
        for chunk in input.chunks(BLOCK_SIZE) {
            let len = cfg_select! {
                feature = "lz4-c" => ::lz4::block::compress_to_buffer(chunk, None, false, &mut self.block),
                _ => block::compress_into(chunk, &mut self.block),
            };
            let len = len.map_err(|error| Codec::Lz4.failed(error))?;
            let (flag, data) = match self.block.get(..len) {
                Some(compressed) if len < chunk.len() => (0, compressed),
                _ => (STORED, chunk),
            };
            out.extend_from_slice(&(data.len() as u32 | flag).to_le_bytes());
            out.extend_from_slice(data);
        }
        out.extend_from_slice(&[0; 4]);
        Ok(())
    }
}

pub(super) fn inflate(magic: i8, mut input: &[u8], sink: &mut Sink) -> Result<(), BatchError> {
    loop {
        let frame = input;
        match word(&mut input)? {
            FRAME_MAGIC => {
                let (flags, block_size) = header(magic, frame, &mut input)?;
                blocks(flags, block_size, &mut input, sink)?;
            }
            other if other & !0xf == SKIPPABLE_MAGIC => {
                let len = word(&mut input)?;
                take(&mut input, len as usize)?;
            }
            _ => return Err(MALFORMED),
        }
        // Java stops at the end of a frame, so a broker stores whatever follows it.
        if !word(&mut { input })
            .is_ok_and(|next| next == FRAME_MAGIC || next & !0xf == SKIPPABLE_MAGIC)
        {
            return Ok(());
        }
    }
}

/// Reads what follows the magic number of `frame`: its flags and the size of its blocks.
fn header(magic: i8, frame: &[u8], input: &mut &[u8]) -> Result<(u8, usize), BatchError> {
    let &[flags, sizes] = input.first_chunk().ok_or(MALFORMED)?;
    let descriptor = take(input, if flags & CONTENT_SIZE == 0 { 2 } else { 10 })?;
    let (with_magic, _) = frame.split_at(frame.len() - input.len());
    let stated = *input.split_off_first().ok_or(MALFORMED)?;
    let intact = stated == checksum(descriptor) || (magic == 0 && stated == checksum(with_magic));
    match sizes >> 4 {
        code @ 4..=7 if intact && flags & (VERSION_MASK | DICTIONARY) == VERSION_1 => {
            Ok((flags, 1 << (8 + 2 * code)))
        }
        _ => Err(MALFORMED),
    }
}

/// The optional checksums are passed over: the batch's own CRC has covered the same bytes.
fn blocks(
    flags: u8,
    block_size: usize,
    input: &mut &[u8],
    sink: &mut Sink,
) -> Result<(), BatchError> {
    let start = sink.len();
    loop {
        let prefix = word(input)?;
        if prefix == 0 {
            break;
        }
        let data = take(input, (prefix & !STORED) as usize)?;
        if prefix & STORED != 0 {
            sink.extend(data)?;
        } else {
            let most = block_size.min(data.len().saturating_mul(MAX_RATIO));
            let (output, room) = sink.room(most);
            let written = match output.get(start..) {
                Some(earlier) if flags & INDEPENDENT_BLOCKS == 0 => {
                    block::decompress_into_with_dict(data, room, earlier)
                }
                _ => block::decompress_into(data, room),
            };
            match written {
                Ok(written) if written <= block_size => sink.advance(written)?,
                Err(DecompressError::OutputTooSmall { .. }) if room.len() < most => {
                    return Err(sink.too_large());
                }
                _ => return Err(MALFORMED),
            }
        }
        if flags & BLOCK_CHECKSUMS != 0 {
            word(input)?;
        }
    }
    if flags & CONTENT_CHECKSUM != 0 {
        word(input)?;
    }
    Ok(())
}

fn checksum(header: &[u8]) -> u8 {
    (XxHash32::oneshot(0, header) >> 8) as u8
}

fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], BatchError> {
    input.split_off(..len).ok_or(MALFORMED)
}

fn word(input: &mut &[u8]) -> Result<u32, BatchError> {
    let (word, rest) = input.split_first_chunk().ok_or(MALFORMED)?;
    *input = rest;
    Ok(u32::from_le_bytes(*word))
}
