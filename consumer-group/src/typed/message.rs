//! Decoding one received record.

use std::fmt;

use steady_kafka_client::Result;
use steady_kafka_client::codec::{Codec, Field, Headers};
use steady_kafka_client::internal::Annotate;

use crate::message::{Message, MessageRef};

/// A received record with its key and value decoded. Each is `None` if it is null.
///
/// ```no_run
/// # use steady_kafka_client::{Result, codec};
/// # use steady_kafka_consumer_group::Message;
/// # async fn example(message: Message) -> Result<()> {
/// let stock = message.decode(&codec::Utf8, &codec::I64).await?;
/// println!("{:?}: {:?} at offset {}", stock.key(), stock.value(), stock.message().offset());
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Decoded<K, V> {
    key: Option<K>,
    value: Option<V>,
    message: Message,
}

impl<K, V> Decoded<K, V> {
    /// Its key, unless that is null.
    pub fn key(&self) -> Option<&K> {
        self.key.as_ref()
    }

    /// Its value, or `None` for a tombstone.
    pub fn value(&self) -> Option<&V> {
        self.value.as_ref()
    }

    /// The record as it was received, with its place, timestamp and headers.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// Takes its value.
    pub fn into_value(self) -> Option<V> {
        self.value
    }

    /// Takes its key and its value.
    pub fn into_parts(self) -> (Option<K>, Option<V>) {
        (self.key, self.value)
    }
}

/// Shows where the record is, and none of its content.
impl<K, V> fmt::Debug for Decoded<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

macro_rules! decoding {
    ($type:ty) => {
        impl $type {
            /// Decodes its key, which is `None` if it is null.
            ///
            /// # Errors
            ///
            /// As for [`decode_value`](Self::decode_value).
            ///
            /// # Cancellation
            ///
            /// It changes nothing.
            pub async fn decode_key<C: Codec>(&self, codec: &C) -> Result<Option<C::Owned>> {
                self.decode_field(codec, self.key(), Field::key(self.topic()))
                    .await
            }

            /// Decodes its value, which is `None` for a tombstone.
            ///
            /// # Errors
            ///
            /// [`ErrorKind::Invalid`](steady_kafka_client::ErrorKind::Invalid) if the bytes are
            /// wrong. Any other error, such as an unavailable schema registry, is not the record's
            /// fault: do not acknowledge the record, and it comes again.
            ///
            /// # Cancellation
            ///
            /// It changes nothing.
            pub async fn decode_value<C: Codec>(&self, codec: &C) -> Result<Option<C::Owned>> {
                self.decode_field(codec, self.value(), Field::value(self.topic()))
                    .await
            }

            async fn decode_field<C: Codec>(
                &self,
                codec: &C,
                bytes: Option<&[u8]>,
                field: Field<'_>,
            ) -> Result<Option<C::Owned>> {
                let Some(bytes) = bytes else { return Ok(None) };
                codec
                    .decode(bytes, field, self)
                    .await
                    .map(Some)
                    .map_err(|error| {
                        let (part, topic) = (field.part(), field.topic());
                        let (partition, offset) = (self.partition(), self.offset());
                        (error.with_partition(topic, partition)).context(format_args!(
                            "the {part} at offset {offset} of {topic}-{partition} was not decoded"
                        ))
                    })
            }
        }

        impl Headers for $type {
            fn last(&self, name: &str) -> Option<&[u8]> {
                self.header(name)
            }
        }
    };
}

decoding!(Message);
decoding!(MessageRef<'_>);

impl Message {
    /// Decodes its key and its value.
    ///
    /// # Errors
    ///
    /// As for [`decode_value`](Self::decode_value).
    ///
    /// # Cancellation
    ///
    /// It changes nothing.
    pub async fn decode<K: Codec, V: Codec>(
        &self,
        key: &K,
        value: &V,
    ) -> Result<Decoded<K::Owned, V::Owned>> {
        let record = self.borrowed();
        Ok(Decoded {
            key: record.decode_key(key).await?,
            value: record.decode_value(value).await?,
            message: self.clone(),
        })
    }
}
