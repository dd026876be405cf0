//! The four codecs, in the framings that Kafka uses for them.
//!
//! Contexts are made at first use and kept. Inflation stops as soon as it passes its limit.

// With a codec left out, what only that codec calls is left over.
#![cfg_attr(
    not(all(
        feature = "gzip",
        feature = "snappy",
        feature = "lz4",
        feature = "zstd"
    )),
    allow(unused)
)]

#[cfg(feature = "gzip")]
mod gzip;
#[cfg(feature = "lz4")]
mod lz4;
mod sink;
#[cfg(feature = "snappy")]
mod snappy;
#[cfg(feature = "zstd")]
mod zstd;
#[cfg(any(test, all(feature = "zstd-decode", not(feature = "zstd"))))]
mod zstd_decode;

use std::fmt;
use std::ops::RangeInclusive;

use bytes::Bytes;

use self::sink::Sink;
use crate::EncodeError;
use crate::error::BatchError;

/// How the records of a batch are compressed. The discriminant is the number on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Codec {
    /// Not at all.
    #[default]
    None = 0,
    /// Written at level 3 by default.
    Gzip = 1,
    /// Written in xerial's framing; read in that or raw.
    Snappy = 2,
    /// The LZ4 frame format.
    Lz4 = 3,
    /// Written at level 3 by default. Needs record format 2 and Kafka 2.1.
    Zstd = 4,
}

impl Codec {
    /// Every codec, in the order of their numbers.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// Whether the codec's cargo feature is on, so that it can be written as well as read.
    pub const fn is_available(self) -> bool {
        match self {
            Self::None => true,
            Self::Gzip => cfg!(feature = "gzip"),
            Self::Snappy => cfg!(feature = "snappy"),
            Self::Lz4 => cfg!(feature = "lz4"),
            Self::Zstd => cfg!(feature = "zstd"),
        }
    }

    /// The levels that it can be written at, if it has any. LZ4 is written in its fast mode.
    pub const fn levels(self) -> Option<RangeInclusive<i32>> {
        match self {
            Self::Gzip => Some(0..=9),
            Self::Zstd => Some(-131_072..=22),
            Self::None | Self::Snappy | Self::Lz4 => None,
        }
    }

    /// The name that `compression.type` takes.
    pub const fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }

    /// The codec in the low three bits of a batch's attributes, in any format.
    pub(crate) fn from_attributes(attributes: u8) -> Result<Self, BatchError> {
        let codec = Self::ALL.get(usize::from(attributes & 7));
        codec
            .copied()
            .ok_or(BatchError::Corrupt("its codec is unknown"))
    }

    fn failed(self, reason: impl ToString) -> EncodeError {
        EncodeError::Compression {
            codec: self,
            reason: reason.to_string(),
        }
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Compresses batches, one after another, with any codec.
#[derive(Default)]
pub struct Compressor {
    level: Option<i32>,
    #[cfg(feature = "gzip")]
    gzip: Option<gzip::Encoder>,
    #[cfg(feature = "snappy")]
    snappy: Option<Box<snappy::Encoder>>,
    #[cfg(feature = "lz4")]
    lz4: Option<lz4::Encoder>,
    #[cfg(feature = "zstd")]
    zstd: zstd::Encoder,
}

impl Compressor {
    /// Compresses at `level`, or at the nearest that a codec has. `None` is the codec's default.
    #[allow(clippy::needless_update, reason = "each other field needs a feature")]
    pub fn at_level(level: Option<i32>) -> Self {
        Self {
            level,
            ..Self::default()
        }
    }

    /// Appends `input`, compressed, to `out`.
    ///
    /// # Errors
    /// If the codec is not compiled in, or its library fails.
    pub fn compress(
        &mut self,
        codec: Codec,
        input: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        self.compress_for(2, codec, input, out)
    }

    /// As [`compress`](Self::compress), with the quirks of the record format `magic`.
    pub(crate) fn compress_for(
        &mut self,
        magic: i8,
        codec: Codec,
        input: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        match codec {
            Codec::None => {
                out.extend_from_slice(input);
                Ok(())
            }
            #[cfg(feature = "gzip")]
            Codec::Gzip => (self
                .gzip
                .get_or_insert_with(|| gzip::Encoder::new(self.level)))
            .compress(input, out),
            #[cfg(feature = "snappy")]
            Codec::Snappy => self.snappy.get_or_insert_default().compress(input, out),
            #[cfg(feature = "lz4")]
            Codec::Lz4 => self.lz4.get_or_insert_default().compress(magic, input, out),
            #[cfg(feature = "zstd")]
            Codec::Zstd => self.zstd.compress(self.level, input, out),
            #[allow(unreachable_patterns, reason = "reached when a feature is off")]
            _ => Err(EncodeError::CodecUnavailable(codec)),
        }
    }
}

impl fmt::Debug for Compressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compressor").finish_non_exhaustive()
    }
}

/// Inflates batches, one after another, with any codec. It keeps a few buffers for reuse.
#[derive(Default)]
pub struct Decompressor {
    sink: Sink,
    #[cfg(feature = "zstd")]
    zstd: zstd::Decoder,
}

impl Decompressor {
    /// Inflates what [`Compressor::compress`] or another client made, to at most `limit` bytes.
    ///
    /// # Errors
    /// If the input is malformed or inflates past the limit, or the codec is not compiled in.
    pub fn decompress(
        &mut self,
        codec: Codec,
        input: &[u8],
        limit: usize,
    ) -> Result<Bytes, BatchError> {
        Ok(self.inflate(2, codec, input, limit)?.0)
    }

    /// Returns the bytes, and the size of the buffer that they keep alive.
    pub(crate) fn inflate(
        &mut self,
        magic: i8,
        codec: Codec,
        input: &[u8],
        limit: usize,
    ) -> Result<(Bytes, usize), BatchError> {
        let inflated = self
            .fill(magic, codec, input, limit)
            .map(|()| self.sink.take());
        self.sink.trim();
        inflated
    }

    /// What comes out of `input` before it is cut short, is malformed or passes the limit.
    pub(crate) fn inflate_front(
        &mut self,
        magic: i8,
        codec: Codec,
        input: &[u8],
        limit: usize,
    ) -> Bytes {
        let _ = self.fill(magic, codec, input, limit);
        self.sink.take().0
    }

    fn fill(
        &mut self,
        magic: i8,
        codec: Codec,
        input: &[u8],
        limit: usize,
    ) -> Result<(), BatchError> {
        let sink = &mut self.sink;
        sink.begin(limit);
        match codec {
            Codec::None => sink.extend(input),
            #[cfg(feature = "gzip")]
            Codec::Gzip => gzip::inflate(input, sink),
            #[cfg(feature = "snappy")]
            Codec::Snappy => snappy::inflate(input, sink),
            #[cfg(feature = "lz4")]
            Codec::Lz4 => lz4::inflate(magic, input, sink),
            #[cfg(feature = "zstd")]
            Codec::Zstd => self.zstd.inflate(input, sink),
            #[cfg(all(feature = "zstd-decode", not(feature = "zstd")))]
            Codec::Zstd => zstd_decode::inflate(input, sink),
            #[allow(unreachable_patterns, reason = "reached when a feature is off")]
            _ => Err(BatchError::CodecUnavailable(codec)),
        }
    }
}

impl fmt::Debug for Decompressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decompressor").finish_non_exhaustive()
    }
}
