//! gzip. A batch may hold several members, one after another.

use std::io::Read;

use flate2::bufread::MultiGzDecoder;
use flate2::{Compress, Compression, FlushCompress, Status};

use super::{Codec, Sink};
use crate::EncodeError;
use crate::error::BatchError;

/// On JSON, the usual level of 6 takes half as much CPU again to save 2% of the bytes.
const LEVEL: u32 = 3;

pub(super) struct Encoder(Compress);

impl Default for Encoder {
    fn default() -> Self {
        Self(Compress::new_gzip(Compression::new(LEVEL), 15))
    }
}

impl Encoder {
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

pub(super) fn inflate(input: &[u8], sink: &mut Sink) -> Result<(), BatchError> {
    let mut decoder = MultiGzDecoder::new(input);
    let mut wanted = input.len().saturating_mul(2).max(1);
    loop {
        match decoder.read(sink.room(wanted).1) {
            Ok(0) => return Ok(()),
            Ok(written) => sink.advance(written)?,
            Err(_) => return Err(BatchError::Corrupt("its gzip data is malformed")),
        }
        wanted = 1;
    }
}
