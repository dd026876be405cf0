//! The types that a field may have, and how each is written and read.

use std::fmt::Debug;

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::error::Problem;
#[cfg(any(test, feature = "reflect"))]
use crate::reflect::Slot;
use crate::wire::{self, Prefix, Version};
use crate::{
    ApiKey, BrokerId, DecodeError, EncodeError, ErrorCode, LeaderEpoch, ProducerEpoch, ProducerId,
    TopicId,
};

/// The most elements that a list gets room for on the word of its count alone. An element can be
/// a hundred times larger in memory than on the wire, so the bytes left are too weak a bound.
const TRUSTED_COUNT: usize = 1024;

/// The most memory that the entries of one message's lists may take: four million partitions' worth
/// of metadata.
pub(crate) const MAX_LIST_BYTES: usize = 512 << 20;

/// How much more memory the entries of lists may take, while one message is read or several that
/// are kept together. It begins at 512 MiB.
#[derive(Debug)]
pub struct Room(usize);

impl Default for Room {
    fn default() -> Self {
        Self(MAX_LIST_BYTES)
    }
}

impl Room {
    /// Another limit than the usual one.
    pub fn of(bytes: usize) -> Self {
        Self(bytes)
    }

    /// Reads a whole message. One that cannot be read takes no room, since nothing of it is kept.
    pub(crate) fn read<M: Field + Default>(
        &mut self,
        mut input: Bytes,
        version: Version,
    ) -> Result<M, DecodeError> {
        let (mut message, mut left) = (M::default(), Self(self.0));
        message.get(&mut input, version, &mut left)?;
        *self = left;
        Ok(message)
    }

    fn take(&mut self, bytes: usize) -> Result<(), DecodeError> {
        self.0 = self.0.checked_sub(bytes).ok_or(Problem::Crowded)?;
        Ok(())
    }
}

pub(crate) trait Field: Debug {
    fn put(&self, out: &mut BytesMut, version: Version) -> Result<(), EncodeError>;

    /// Reads into a value that holds its default.
    fn get(
        &mut self,
        input: &mut Bytes,
        version: Version,
        room: &mut Room,
    ) -> Result<(), DecodeError>;

    fn is_null(&self) -> bool {
        false
    }

    #[cfg(any(test, feature = "reflect"))]
    fn slot(&mut self) -> Slot<'_>;
}

/// A type that may stand in an `Option`.
pub(crate) trait Nullable: Field + Default {
    /// The length that doubles as the mark for null. A struct has none, and gets a byte for it.
    const PREFIX: Option<Prefix>;
}

macro_rules! numbers {
    ($($type:ty: $put:ident $get:ident $slot:ident $(.$inner:tt)?;)*) => {$(
        impl Field for $type {
            fn put(&self, out: &mut BytesMut, _: Version) -> Result<(), EncodeError> {
                out.$put((*self)$(.$inner)?);
                Ok(())
            }

            fn get(&mut self, input: &mut Bytes, _: Version, _: &mut Room) -> Result<(), DecodeError> {
                (*self)$(.$inner)? = input.$get()?;
                Ok(())
            }

            #[cfg(any(test, feature = "reflect"))]
            fn slot(&mut self) -> Slot<'_> {
                Slot::$slot(&mut (*self)$(.$inner)?)
            }
        }
    )*};
}

numbers! {
    i8: put_i8 try_get_i8 I8;
    i16: put_i16 try_get_i16 I16;
    i32: put_i32 try_get_i32 I32;
    i64: put_i64 try_get_i64 I64;
    f64: put_f64 try_get_f64 F64;
    ApiKey: put_i16 try_get_i16 I16 .0;
    BrokerId: put_i32 try_get_i32 I32 .0;
    ErrorCode: put_i16 try_get_i16 I16 .0;
    LeaderEpoch: put_i32 try_get_i32 I32 .0;
    ProducerEpoch: put_i16 try_get_i16 I16 .0;
    ProducerId: put_i64 try_get_i64 I64 .0;
}

impl Field for bool {
    fn put(&self, out: &mut BytesMut, _: Version) -> Result<(), EncodeError> {
        out.put_u8((*self).into());
        Ok(())
    }

    fn get(&mut self, input: &mut Bytes, _: Version, _: &mut Room) -> Result<(), DecodeError> {
        *self = input.try_get_u8()? != 0;
        Ok(())
    }

    #[cfg(any(test, feature = "reflect"))]
    fn slot(&mut self) -> Slot<'_> {
        Slot::Bool(self)
    }
}

impl Field for TopicId {
    fn put(&self, out: &mut BytesMut, _: Version) -> Result<(), EncodeError> {
        out.put_slice(&self.0);
        Ok(())
    }

    fn get(&mut self, input: &mut Bytes, _: Version, _: &mut Room) -> Result<(), DecodeError> {
        Ok(input.try_copy_to_slice(&mut self.0)?)
    }

    #[cfg(any(test, feature = "reflect"))]
    fn slot(&mut self) -> Slot<'_> {
        Slot::Id(self)
    }
}

impl Field for crate::ClientInstanceId {
    fn put(&self, out: &mut BytesMut, version: Version) -> Result<(), EncodeError> {
        self.0.put(out, version)
    }

    fn get(
        &mut self,
        input: &mut Bytes,
        version: Version,
        room: &mut Room,
    ) -> Result<(), DecodeError> {
        self.0.get(input, version, room)
    }

    #[cfg(any(test, feature = "reflect"))]
    fn slot(&mut self) -> Slot<'_> {
        self.0.slot()
    }
}

impl Field for String {
    fn put(&self, out: &mut BytesMut, version: Version) -> Result<(), EncodeError> {
        wire::put_str(Some(self), out, version)
    }

    fn get(
        &mut self,
        input: &mut Bytes,
        version: Version,
        _: &mut Room,
    ) -> Result<(), DecodeError> {
        let mut rest = input.as_ref();
        wire::get_str(&mut rest, version)?.clone_into(self);
        input.advance(input.len() - rest.len());
        Ok(())
    }

    #[cfg(any(test, feature = "reflect"))]
    fn slot(&mut self) -> Slot<'_> {
        Slot::String(self)
    }
}

impl Nullable for String {
    const PREFIX: Option<Prefix> = Some(Prefix::Short);
}

impl Field for Bytes {
    fn put(&self, out: &mut BytesMut, version: Version) -> Result<(), EncodeError> {
        Prefix::Long.put(Some(self.len()), out, version)?;
        out.put_slice(self);
        Ok(())
    }

    fn get(
        &mut self,
        input: &mut Bytes,
        version: Version,
        _: &mut Room,
    ) -> Result<(), DecodeError> {
        // Null is against the schema here, but it can only mean that there are no bytes.
        let len = Prefix::Long.get(input, version)?.unwrap_or(0);
        *self = wire::take(input, len)?;
        Ok(())
    }

    #[cfg(any(test, feature = "reflect"))]
    fn slot(&mut self) -> Slot<'_> {
        Slot::Bytes(self)
    }
}

impl Nullable for Bytes {
    const PREFIX: Option<Prefix> = Some(Prefix::Long);
}

impl<T: Field + Default> Field for Vec<T> {
    fn put(&self, out: &mut BytesMut, version: Version) -> Result<(), EncodeError> {
        Prefix::Long.put(Some(self.len()), out, version)?;
        self.iter().try_for_each(|item| item.put(out, version))
    }

    fn get(
        &mut self,
        input: &mut Bytes,
        version: Version,
        room: &mut Room,
    ) -> Result<(), DecodeError> {
        // Null is against the schema here too. Tansu sends it for the topics of OffsetFetch.
        let count = Prefix::Long.get(input, version)?.unwrap_or(0);
        if count > input.len() {
            return Err(Problem::Length(count as i64).into());
        }
        room.take(count.saturating_mul(size_of::<T>()))?;
        *self = Vec::with_capacity(count.min(TRUSTED_COUNT));
        for _ in 0..count {
            let mut item = T::default();
            item.get(input, version, room)?;
            self.push(item);
        }
        Ok(())
    }

    #[cfg(any(test, feature = "reflect"))]
    fn slot(&mut self) -> Slot<'_> {
        Slot::List(self)
    }
}

impl<T: Field + Default> Nullable for Vec<T> {
    const PREFIX: Option<Prefix> = Some(Prefix::Long);
}

impl<T: Nullable> Field for Option<T> {
    fn put(&self, out: &mut BytesMut, version: Version) -> Result<(), EncodeError> {
        match (self, T::PREFIX) {
            (Some(value), Some(_)) => value.put(out, version),
            (None, Some(prefix)) => prefix.put(None, out, version),
            (Some(value), None) => {
                out.put_i8(1);
                value.put(out, version)
            }
            (None, None) => (-1i8).put(out, version),
        }
    }

    fn get(
        &mut self,
        input: &mut Bytes,
        version: Version,
        room: &mut Room,
    ) -> Result<(), DecodeError> {
        let present = match T::PREFIX {
            Some(prefix) => {
                let mut rest = input.as_ref();
                let present = prefix.get(&mut rest, version)?.is_some();
                if !present {
                    input.advance(input.len() - rest.len());
                }
                present
            }
            None => input.try_get_i8()? >= 0,
        };
        *self = present.then(T::default);
        self.as_mut()
            .map_or(Ok(()), |value| value.get(input, version, room))
    }

    fn is_null(&self) -> bool {
        self.is_none()
    }

    #[cfg(any(test, feature = "reflect"))]
    fn slot(&mut self) -> Slot<'_> {
        Slot::Optional(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_inside_lists_share_one_limit() {
        let (lists, version) = (vec![vec![7_i64; 10]; 10], Version::classic(0));
        let mut bytes = BytesMut::new();
        lists.put(&mut bytes, version).unwrap();
        let read = |room| {
            let mut read = Vec::<Vec<i64>>::new();
            read.get(&mut bytes.clone().freeze(), version, &mut Room(room))
                .map(|()| read)
        };
        let size = 10 * size_of::<Vec<i64>>() + 100 * size_of::<i64>();
        assert_eq!(read(size), Ok(lists));
        assert_eq!(read(size - 1), Err(Problem::Crowded.into()));
    }
}
