//! Typed records in transactions.

use super::record::Encoded;
use super::{TypedRecord, TypedTopic};
use crate::codec::Codec;
use crate::error::Result;
use crate::producer::{Receipt, Stored, Transaction, TransactionalProducer};

impl TransactionalProducer {
    /// Checks that the codecs can write to `topic`, for [`Transaction::enqueue_typed`].
    ///
    /// ```no_run
    /// # use steady_kafka_client::{TransactionalProducer, codec};
    /// # async fn run(mut producer: TransactionalProducer) -> steady_kafka_client::Result<()> {
    /// let balances = producer.typed("balances", codec::Utf8, codec::I64).await?;
    /// let transaction = producer.begin().await?;
    /// transaction.enqueue_typed(balances.record().key("ann").value(&5)).await?;
    /// transaction.commit().await
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`Producer::typed`](crate::Producer::typed).
    ///
    /// # Cancellation
    ///
    /// A codec that was told to register its schema may have done so.
    pub async fn typed<K: Codec, V: Codec>(
        &self,
        topic: &str,
        key: K,
        value: V,
    ) -> Result<TypedTopic<K, V>> {
        TypedTopic::check(&self.producer, topic, key, value).await
    }
}

impl Transaction<'_> {
    /// Encodes a record, and adds it as [`enqueue`](Self::enqueue) does.
    ///
    /// # Errors
    ///
    /// Those of [`TypedProducer::enqueue_record`](crate::TypedProducer::enqueue_record), or why
    /// the transaction is aborted. Either way it is aborted.
    ///
    /// # Cancellation
    ///
    /// Nothing was queued.
    pub async fn enqueue_typed<K: Codec, V: Codec>(
        &self,
        record: TypedRecord<'_, K, V>,
    ) -> Result<Receipt> {
        let encoded = self.encode(&record).await?;
        self.enqueue(record.into_record(&encoded)).await
    }

    /// Encodes a record, adds it, and waits until it is stored.
    ///
    /// # Errors
    ///
    /// Those of [`TypedProducer::send_record`](crate::TypedProducer::send_record), or why the
    /// transaction is aborted. Either way it is aborted.
    ///
    /// # Cancellation
    ///
    /// The record may still be part of the transaction.
    pub async fn send_typed<K: Codec, V: Codec>(
        &self,
        record: TypedRecord<'_, K, V>,
    ) -> Result<Stored> {
        let encoded = self.encode(&record).await?;
        self.send(record.into_record(&encoded)).await
    }

    async fn encode<'r, K: Codec, V: Codec>(
        &self,
        record: &TypedRecord<'r, K, V>,
    ) -> Result<Encoded<'r>> {
        tokio::select! {
            biased;
            encoded = record.encode() => encoded.inspect_err(|error| self.fail(error)),
            error = self.aborted() => Err(error),
        }
    }
}
