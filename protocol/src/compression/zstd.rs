//! Zstandard. A batch may hold several frames, and Java's do not state their size.

use std::io::Cursor;

use zstd::zstd_safe::{self, CCtx, DCtx, InBuffer, OutBuffer, ResetDirective};

use super::{Codec, Sink};
use crate::EncodeError;
use crate::error::BatchError;

const DEFAULT_LEVEL: i32 = 3;

const MALFORMED: BatchError = BatchError::Corrupt("its zstd data is malformed");

#[derive(Default)]
pub(super) struct Encoder(Option<CCtx<'static>>);

impl Encoder {
    pub fn compress(
        &mut self,
        level: Option<i32>,
        input: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        out.reserve(zstd_safe::compress_bound(input.len()));
        let end = out.len() as u64;
        let mut out = Cursor::new(out);
        out.set_position(end);
        match self.0.get_or_insert_default().compress(
            &mut out,
            input,
            level.unwrap_or(DEFAULT_LEVEL),
        ) {
            Ok(_) => Ok(()),
            Err(code) => Err(Codec::Zstd.failed(zstd_safe::get_error_name(code))),
        }
    }
}

#[derive(Default)]
pub(super) struct Decoder(Option<DCtx<'static>>);

impl Decoder {
    pub fn inflate(&mut self, input: &[u8], sink: &mut Sink) -> Result<(), BatchError> {
        let context = self.0.get_or_insert_default();
        context
            .reset(ResetDirective::SessionOnly)
            .map_err(|_| MALFORMED)?;
        // Given room for all of a frame, zstd does without a window buffer of its own.
        let mut wanted = match zstd_safe::get_frame_content_size(input).map_err(|_| MALFORMED)? {
            Some(size) => {
                let size = usize::try_from(size).unwrap_or(usize::MAX);
                sink.admit(size)?;
                size.max(1)
            }
            None => input.len().saturating_mul(2),
        };
        let mut source = InBuffer::around(input);
        loop {
            let mut room = OutBuffer::around(sink.room(wanted).1);
            let in_frame = context
                .decompress_stream(&mut room, &mut source)
                .map_err(|_| MALFORMED)?
                != 0;
            let (written, full) = (room.pos(), room.pos() == room.capacity());
            sink.advance(written)?;
            if source.pos() == input.len() {
                match (in_frame, full) {
                    (false, _) => return Ok(()),
                    (true, false) => return Err(MALFORMED),
                    (true, true) => {}
                }
            }
            wanted = 1;
        }
    }
}
