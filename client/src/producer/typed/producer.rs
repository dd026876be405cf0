//! A producer for one topic, with its codecs.

use std::fmt;

use super::{TypedRecord, TypedTopic};
use crate::codec::Codec;
use crate::error::Result;
use crate::producer::{Producer, Receipt, Stored};

/// Sends typed keys and values to one topic. Clones are cheap.
///
/// It is a clone of the [`Producer`] that made it, so flush and close that one.
///
/// ```no_run
/// # use steady_kafka_client::{Producer, codec};
/// # async fn run(producer: Producer) -> steady_kafka_client::Result<()> {
/// let stock = producer.typed("stock", codec::Utf8, codec::I64).await?;
/// stock.send("apples", &12).await?;
/// stock.send_record(stock.record().key("pears").value(&3).header("source", "web")).await?;
/// stock.delete("apples").await?;
/// # Ok(()) }
/// ```
pub struct TypedProducer<K, V> {
    producer: Producer,
    topic: TypedTopic<K, V>,
}

impl Producer {
    /// Checks that the codecs can write to `topic`, and gives a producer of their types. For a
    /// schema registry's codec that means that the schema is registered.
    ///
    /// # Errors
    ///
    /// If the topic's name is not valid or a codec's [check](Codec::check) fails.
    /// [`ErrorKind::Unavailable`](crate::ErrorKind::Unavailable) if a service that a codec needs
    /// is down for the whole connect timeout.
    ///
    /// # Cancellation
    ///
    /// A codec that was told to register its schema may have done so.
    pub async fn typed<K: Codec, V: Codec>(
        &self,
        topic: &str,
        key: K,
        value: V,
    ) -> Result<TypedProducer<K, V>> {
        Ok(TypedProducer {
            topic: TypedTopic::check(self, topic, key, value).await?,
            producer: self.clone(),
        })
    }
}

impl<K: Codec, V: Codec> TypedProducer<K, V> {
    /// Sends a key and a value, and waits until they are stored.
    ///
    /// # Errors
    ///
    /// Those of [`send_record`](Self::send_record).
    ///
    /// # Cancellation
    ///
    /// The record may still be sent.
    pub async fn send(&self, key: &K::Borrowed, value: &V::Borrowed) -> Result<Stored> {
        self.send_record(self.record().key(key).value(value)).await
    }

    /// Queues a key and a value, and returns the promise of their result.
    ///
    /// # Errors
    ///
    /// Those of [`enqueue_record`](Self::enqueue_record).
    ///
    /// # Cancellation
    ///
    /// Nothing was queued.
    pub async fn enqueue(&self, key: &K::Borrowed, value: &V::Borrowed) -> Result<Receipt> {
        (self.enqueue_record(self.record().key(key).value(value))).await
    }

    /// Sends a tombstone, which deletes `key` from a compacted topic, and waits until it is stored.
    ///
    /// # Errors
    ///
    /// Those of [`send_record`](Self::send_record).
    ///
    /// # Cancellation
    ///
    /// The record may still be sent.
    pub async fn delete(&self, key: &K::Borrowed) -> Result<Stored> {
        self.send_record(self.record().key(key)).await
    }

    /// A record for this topic, which can have headers, a null key, a partition or a timestamp.
    pub fn record(&self) -> TypedRecord<'_, K, V> {
        self.topic.record()
    }

    /// Encodes a record, and sends it as [`Producer::send`] does.
    ///
    /// # Errors
    ///
    /// Those of [`enqueue_record`](Self::enqueue_record) and of `Producer::send`.
    ///
    /// # Cancellation
    ///
    /// The record may still be sent.
    pub async fn send_record(&self, record: TypedRecord<'_, K, V>) -> Result<Stored> {
        let encoded = record.encode().await?;
        self.producer.send(record.into_record(&encoded)).await
    }

    /// Encodes a record, and queues it as [`Producer::enqueue`] does.
    ///
    /// While a service that a codec needs is down, it retries, and [`Producer::health`] says so.
    ///
    /// # Errors
    ///
    /// The record was not taken: [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) if it does not
    /// encode, [`ErrorKind::Unavailable`](crate::ErrorKind::Unavailable) if the service is still
    /// down at the record's deadline or else after the delivery timeout, or an error of `Producer::enqueue`.
    ///
    /// # Cancellation
    ///
    /// Nothing was queued.
    pub async fn enqueue_record(&self, record: TypedRecord<'_, K, V>) -> Result<Receipt> {
        let encoded = record.encode().await?;
        self.producer.enqueue(record.into_record(&encoded)).await
    }

    /// The producer that it sends with.
    pub fn producer(&self) -> &Producer {
        &self.producer
    }
}

impl<K, V> Clone for TypedProducer<K, V> {
    fn clone(&self) -> Self {
        let (producer, topic) = (self.producer.clone(), self.topic.clone());
        Self { producer, topic }
    }
}

impl<K, V> fmt::Debug for TypedProducer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TypedProducer").field(&self.topic).finish()
    }
}
