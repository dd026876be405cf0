//! The formats of the serializers that come with Java's client.

use super::{Codec, Field, Headers, Output, invalid};
use crate::error::Result;

/// Bytes as they are, like Java's `ByteArraySerializer`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bytes;

impl Codec for Bytes {
    type Borrowed = [u8];
    type Owned = Vec<u8>;

    async fn encode(&self, value: &[u8], _: Field<'_>, output: &mut Output<'_>) -> Result<()> {
        output.buffer().extend_from_slice(value);
        Ok(())
    }

    async fn decode(&self, bytes: &[u8], _: Field<'_>, _: &dyn Headers) -> Result<Vec<u8>> {
        Ok(bytes.to_vec())
    }
}

/// Text, like Java's `StringSerializer`. Bytes that are not UTF-8 are an error, where Java
/// replaces them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Utf8;

impl Codec for Utf8 {
    type Borrowed = str;
    type Owned = String;

    async fn encode(&self, value: &str, _: Field<'_>, output: &mut Output<'_>) -> Result<()> {
        output.buffer().extend_from_slice(value.as_bytes());
        Ok(())
    }

    async fn decode(&self, bytes: &[u8], _: Field<'_>, _: &dyn Headers) -> Result<String> {
        let text = str::from_utf8(bytes)
            .map_err(|error| invalid(format_args!("byte {} is not UTF-8", error.valid_up_to())))?;
        Ok(text.into())
    }
}

macro_rules! integer {
    ($codec:ident, $type:ty, $java:literal) => {
        #[doc = concat!("A big-endian `", stringify!($type), "`, like Java's `", $java, "`.")]
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $codec;

        impl Codec for $codec {
            type Borrowed = $type;
            type Owned = $type;

            async fn encode(
                &self,
                value: &$type,
                _: Field<'_>,
                output: &mut Output<'_>,
            ) -> Result<()> {
                output.buffer().extend_from_slice(&value.to_be_bytes());
                Ok(())
            }

            async fn decode(&self, bytes: &[u8], _: Field<'_>, _: &dyn Headers) -> Result<$type> {
                bytes.try_into().map(<$type>::from_be_bytes).map_err(|_| {
                    let (name, size, found) = (stringify!($type), size_of::<$type>(), bytes.len());
                    invalid(format_args!("an {name} has {size} bytes, not {found}"))
                })
            }
        }
    };
}

integer!(I16, i16, "ShortSerializer");
integer!(I32, i32, "IntegerSerializer");
integer!(I64, i64, "LongSerializer");
