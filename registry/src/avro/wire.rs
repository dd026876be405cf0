//! The primitives of Avro's binary encoding. Nothing here allocates for a length that it reads.

use super::fault::{Checked, Fault, fail};

/// The bytes of a datum that have not been read yet.
#[derive(Clone, Copy)]
pub(super) struct Input<'a>(pub(super) &'a [u8]);

impl<'a> Input<'a> {
    #[inline(always)]
    pub(super) fn long(&mut self) -> Checked<i64> {
        let zigzag = match self.0 {
            [byte @ ..0x80, rest @ ..] => {
                self.0 = rest;
                u64::from(*byte)
            }
            _ => self.varint()?,
        };
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    #[inline]
    fn varint(&mut self) -> Checked<u64> {
        let mut value = 0;
        for (index, &byte) in self.0.iter().enumerate() {
            if index == 9 && byte > 1 {
                fail!("an integer has more than 64 bits");
            }
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                self.0 = &self.0[index + 1..];
                return Ok(value);
            }
        }
        Err(Fault::new("the data ends too early"))
    }

    #[inline(always)]
    pub(super) fn take(&mut self, size: usize) -> Checked<&'a [u8]> {
        let Some((taken, rest)) = self.0.split_at_checked(size) else {
            return Err(too_short(size, self.0.len()));
        };
        self.0 = rest;
        Ok(taken)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Checked<[u8; N]> {
        self.take(N)?.try_into().map_err(Fault::new)
    }

    #[inline(always)]
    pub(super) fn bytes(&mut self) -> Checked<&'a [u8]> {
        match usize::try_from(self.long()?) {
            Ok(size) => self.take(size),
            Err(_) => Err(Fault::new("a length is negative")),
        }
    }

    pub(super) fn string(&mut self) -> Checked<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| Fault::new("a string is not UTF-8"))
    }

    /// Reads the index of a union's branch or an enum's symbol, and gives that one.
    #[inline(always)]
    pub(super) fn choose<'c, T>(&mut self, choices: &'c [T]) -> Checked<&'c T> {
        let index = self.long()?;
        let chosen = usize::try_from(index).ok().and_then(|at| choices.get(at));
        chosen.ok_or_else(|| no_such_choice(index, choices.len()))
    }

    /// The number of items in the next block of an array or a map, which is 0 at its end.
    #[inline(always)]
    pub(super) fn block(&mut self) -> Checked<u64> {
        let count = self.long()?;
        if count < 0 {
            let _size_in_bytes = self.long()?;
        }
        Ok(count.unsigned_abs())
    }
}

#[cold]
fn too_short(size: usize, left: usize) -> Fault {
    Fault::new(format_args!(
        "the data ends too early: a value needs {size} bytes, and {left} are left"
    ))
}

#[cold]
fn no_such_choice(index: i64, count: usize) -> Fault {
    Fault::new(format_args!(
        "a union or an enum with {count} choices has the index {index}"
    ))
}

pub(super) fn put_long(output: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        output.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    output.push(zigzag as u8);
}

pub(super) fn put_bytes(output: &mut Vec<u8>, bytes: &[u8]) {
    put_long(output, bytes.len() as i64);
    output.extend_from_slice(bytes);
}
