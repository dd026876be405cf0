//! The zigzag varints inside records. This is the innermost loop of producing and of consuming.

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub(super) fn len(value: i64) -> usize {
    // Bits divided by 7 and rounded up, without the division.
    ((zigzag(value) | 1).ilog2() as usize * 9 + 73) / 64
}

#[inline(always)]
pub(super) fn put(value: i64, out: &mut Vec<u8>) {
    let mut bits = zigzag(value);
    if bits < 1 << 7 {
        out.push(bits as u8);
    } else if bits < 1 << 14 {
        out.extend_from_slice(&[bits as u8 | 0x80, (bits >> 7) as u8]);
    } else {
        while bits >= 0x80 {
            out.push(bits as u8 | 0x80);
            bits >>= 7;
        }
        out.push(bits as u8);
    }
}

/// A few short varints side by side, to be written at one go.
#[derive(Clone, Copy)]
pub(super) struct Packed {
    bits: u64,
    pub len: usize,
}

impl Packed {
    pub const ZERO: Self = Self { bits: 0, len: 1 };

    /// `None` if `value` takes more than three bytes.
    #[inline(always)]
    pub fn new(value: i64) -> Option<Self> {
        let bits = zigzag(value);
        let (low, middle) = (bits & 0x7f | 0x80, bits >> 7 << 8);
        let (bits, len) = match bits {
            ..0x80 => (bits, 1),
            0x80..0x4000 => (low | middle, 2),
            0x4000..0x20_0000 => (low | middle & 0x7f00 | 0x8000 | bits >> 14 << 16, 3),
            _ => return None,
        };
        Some(Self { bits, len })
    }

    /// Together they take at most eight bytes.
    #[inline(always)]
    pub fn then(self, next: Self) -> Self {
        let (bits, len) = (self.bits | next.bits << (8 * self.len), self.len + next.len);
        Self { bits, len }
    }

    /// Needs room for eight bytes.
    #[inline(always)]
    pub fn put(self, out: &mut Vec<u8>) {
        let end = out.len() + self.len;
        out.extend_from_slice(&self.bits.to_le_bytes());
        out.truncate(end);
    }
}

#[inline(always)]
pub(super) fn get(input: &mut &[u8]) -> Option<i64> {
    get_bits(input).map(|bits| (bits >> 1) as i64 ^ -((bits & 1) as i64))
}

/// As Kafka reads a length or an offset delta: bits beyond the 32nd are dropped.
pub(super) fn get_32(input: &mut &[u8]) -> Option<i32> {
    let bits = get_bits(input)? as u32;
    Some((bits >> 1) as i32 ^ -((bits & 1) as i32))
}

#[inline(always)]
fn get_bits(input: &mut &[u8]) -> Option<u64> {
    let low = |byte: u8| u64::from(byte & 0x7f);
    let (bits, rest) = match **input {
        [a, ref rest @ ..] if a < 0x80 => (low(a), rest),
        [a, b, ref rest @ ..] if b < 0x80 => (low(a) | low(b) << 7, rest),
        [a, b, c, ref rest @ ..] if c < 0x80 => (low(a) | low(b) << 7 | low(c) << 14, rest),
        _ => get_long(input)?,
    };
    *input = rest;
    Some(bits)
}

#[cold]
fn get_long(mut input: &[u8]) -> Option<(u64, &[u8])> {
    let mut bits = 0;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first()?;
        bits |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((bits, input));
        }
    }
    None
}

/// The size of bytes, or of a null, with the length before them.
#[inline]
pub(super) fn bytes_len(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| len(bytes.len() as i64) + bytes.len())
}

#[inline(always)]
pub(super) fn put_bytes(bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    match bytes {
        Some(bytes) => {
            put(bytes.len() as i64, out);
            out.extend_from_slice(bytes);
        }
        None => put(-1, out),
    }
}

/// The outer `None` means malformed, and the inner one null.
#[inline(always)]
pub(super) fn get_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    // The lowest bit is the sign. Rotated to the top, it makes a length that no input has.
    let bits = get_bits(input)?;
    let len = usize::try_from(bits.rotate_right(1)).unwrap_or(usize::MAX);
    let Some((bytes, rest)) = input.split_at_checked(len) else {
        return (bits == zigzag(-1)).then_some(None);
    };
    *input = rest;
    Some(Some(bytes))
}

#[test]
fn a_packed_varint_has_the_bytes_of_a_plain_one() {
    let near = |bits: u32| (-3..3).flat_map(move |by| [(1 << bits) + by, by - (1 << bits)]);
    for value in (0..22).flat_map(near).chain([12_345, 999_999]) {
        let (mut plain, mut packed) = (Vec::new(), Vec::new());
        put(value, &mut plain);
        match Packed::new(value) {
            Some(varint) => {
                varint.then(varint).put(&mut packed);
                assert_eq!(packed, plain.repeat(2), "{value}");
            }
            None => assert!(plain.len() > 3, "{value}"),
        }
    }
}
