//! Reads Zstandard without the C library, at several times its cost.
//!
//! The decoder holds back one window of output, so up to 128 MiB may be inflated before the limit
//! shows. A batch has a checksum of its own, and a frame's is not looked at.

use std::io::Read;

use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use super::Sink;
use crate::error::BatchError;

const MALFORMED: BatchError = BatchError::Corrupt("its zstd data is malformed");

pub(super) fn inflate(mut input: &[u8], sink: &mut Sink) -> Result<(), BatchError> {
    loop {
        let mut frame = FrameDecoder::new();
        match frame.init(&mut input) {
            Ok(()) => inflate_frame(&mut frame, &mut input, sink)?,
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => input = input.get(length as usize..).ok_or(MALFORMED)?,
            Err(_) => return Err(MALFORMED),
        }
        if input.is_empty() {
            return Ok(());
        }
    }
}

fn inflate_frame(
    frame: &mut FrameDecoder,
    input: &mut &[u8],
    sink: &mut Sink,
) -> Result<(), BatchError> {
    sink.admit(frame.content_size().try_into().unwrap_or(usize::MAX))?;
    while !frame.is_finished() {
        frame
            .decode_blocks(&mut *input, BlockDecodingStrategy::UptoBlocks(1))
            .map_err(|_| MALFORMED)?;
        while let ready @ 1.. = frame.can_collect() {
            sink.admit(ready)?;
            let written = frame.read(sink.room(ready).1).map_err(|_| MALFORMED)?;
            sink.advance(written)?;
        }
    }
    Ok(())
}

#[cfg(all(test, feature = "zstd"))]
mod tests {
    use super::*;

    fn inflated(input: &[u8], limit: usize) -> Result<Vec<u8>, BatchError> {
        let mut sink = Sink::default();
        sink.begin(limit);
        inflate(input, &mut sink).map(|()| sink.take().0.into())
    }

    fn text(rng: &mut fastrand::Rng, len: usize) -> Vec<u8> {
        (0..len).map(|_| rng.u8(b'a'..b'f')).collect()
    }

    #[test]
    fn it_reads_what_the_c_library_writes_up_to_the_limit() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for (len, level) in [(1, 3), (100, 19), (5_000, 3), (700_000, 1)] {
            let plain = text(rng, len);
            let sized = zstd::bulk::compress(&plain, level).unwrap();
            let streamed = zstd::encode_all(&plain[..], level.min(3)).unwrap();
            let skippable = [0x50, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 9];
            let both = [&sized[..], &skippable, &streamed].concat();
            for (input, copies) in [(sized, 1), (streamed, 1), (both, 2)] {
                assert!(inflated(&input, len * copies).unwrap() == plain.repeat(copies));
                let limit = len * copies - 1;
                let refusal = inflated(&input, limit).err();
                assert_eq!(refusal, Some(BatchError::TooLarge { limit }));
            }
        }
    }

    #[test]
    fn a_cut_frame_is_malformed_and_a_damaged_one_stays_within_the_limit() {
        let rng = &mut fastrand::Rng::with_seed(2);
        let whole = zstd::bulk::compress(&text(rng, 600), 3).unwrap();
        for len in 0..whole.len() {
            assert_eq!(inflated(&whole[..len], 1000), Err(MALFORMED));
        }
        for _ in 0..2000 {
            let mut damaged = whole.clone();
            damaged[rng.usize(..whole.len())] = rng.u8(..);
            assert!(inflated(&damaged, 1000).unwrap_or_default().len() <= 1000);
        }
    }
}
