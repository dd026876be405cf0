//! The primitives that messages are made of: varints, length prefixes and tag sections.
//!
//! Every reader checks that the bytes are there before it takes them.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::error::Problem;
use crate::{DecodeError, EncodeError};

/// One version of one API: enough to know how any field is laid out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Version {
    pub number: i16,
    pub flexible: bool,
}

impl Version {
    pub fn of<R: crate::Request>(number: i16) -> Self {
        Self {
            number,
            flexible: R::is_flexible(number),
        }
    }

    /// For request headers and embedded formats, which never use compact lengths.
    pub const fn classic(number: i16) -> Self {
        Self {
            number,
            flexible: false,
        }
    }
}

/// How wide a length is in versions that are not flexible.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Prefix {
    /// Strings: 16 bits. The limit holds in flexible versions too.
    Short,
    /// Bytes and arrays: 32 bits.
    Long,
}

impl Prefix {
    const fn max(self) -> usize {
        match self {
            Self::Short => i16::MAX as usize,
            Self::Long => i32::MAX as usize,
        }
    }

    /// Writes a length, or the mark for null.
    pub fn put(
        self,
        len: Option<usize>,
        out: &mut BytesMut,
        version: Version,
    ) -> Result<(), EncodeError> {
        let max = self.max();
        let len = match len {
            Some(len) if len > max => return Err(EncodeError::TooLong { len, max }),
            Some(len) => len as i32,
            None => -1,
        };
        match self {
            _ if version.flexible => put_uvarint((len as u32).wrapping_add(1), out),
            Self::Short => out.put_i16(len as i16),
            Self::Long => out.put_i32(len),
        }
        Ok(())
    }

    /// Reads a length, which the caller has yet to check against the bytes that follow.
    pub fn get(self, input: &mut impl Buf, version: Version) -> Result<Option<usize>, DecodeError> {
        let len = match self {
            _ if version.flexible => i64::from(get_uvarint(input)?) - 1,
            Self::Short => input.try_get_i16()?.into(),
            Self::Long => input.try_get_i32()?.into(),
        };
        match usize::try_from(len) {
            Ok(len) if len <= self.max() => Ok(Some(len)),
            _ if len == -1 => Ok(None),
            _ => Err(Problem::Length(len).into()),
        }
    }

    /// Reads a length that may not be null.
    pub fn get_present(self, input: &mut impl Buf, version: Version) -> Result<usize, DecodeError> {
        self.get(input, version)?.ok_or(Problem::Null.into())
    }
}

pub(crate) fn put_uvarint(mut value: u32, out: &mut BytesMut) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

pub(crate) fn get_uvarint(input: &mut impl Buf) -> Result<u32, DecodeError> {
    let mut value = 0u64;
    for shift in [0, 7, 14, 21, 28] {
        let byte = input.try_get_u8()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return u32::try_from(value).map_err(|_| Problem::Varint.into());
        }
    }
    Err(Problem::Varint.into())
}

pub(crate) fn put_str(
    text: Option<&str>,
    out: &mut BytesMut,
    version: Version,
) -> Result<(), EncodeError> {
    Prefix::Short.put(text.map(str::len), out, version)?;
    out.put_slice(text.unwrap_or_default().as_bytes());
    Ok(())
}

pub(crate) fn get_str<'a>(input: &mut &'a [u8], version: Version) -> Result<&'a str, DecodeError> {
    let len = Prefix::Short.get_present(input, version)?;
    let text = input.split_off(..len).ok_or(Problem::Truncated)?;
    str::from_utf8(text).map_err(|_| Problem::Utf8.into())
}

pub(crate) fn take(input: &mut Bytes, len: usize) -> Result<Bytes, DecodeError> {
    if len > input.len() {
        return Err(Problem::Truncated.into());
    }
    Ok(input.split_to(len))
}

/// Ends a struct that has no tagged fields.
pub(crate) fn put_no_tags(out: &mut BytesMut, version: Version) {
    if version.flexible {
        out.put_u8(0);
    }
}

/// Hands each tagged field to `each`. Whatever that leaves unread is skipped.
pub(crate) fn get_tags(
    input: &mut Bytes,
    version: Version,
    mut each: impl FnMut(u32, Bytes) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    if version.flexible {
        for _ in 0..get_uvarint(input)? {
            let tag = get_uvarint(input)?;
            let len = get_uvarint(input)?;
            each(tag, take(input, len as usize)?)?;
        }
    }
    Ok(())
}
