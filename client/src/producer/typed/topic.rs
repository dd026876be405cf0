//! A topic with the codecs of its keys and values.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::TypedRecord;
use crate::cluster::check_topic_name;
use crate::codec::{Codec, Field, Output};
use crate::codec_outages::CodecOutages;
use crate::error::{Annotate, Error, Result};
use crate::producer::Producer;

/// A topic whose key and value codecs have passed their checks. It makes the records of
/// [transactions](crate::TransactionalProducer::typed) and pipes. Clones are cheap.
///
/// ```no_run
/// # use steady_kafka_client::{Result, TransactionalProducer, codec};
/// # async fn example(mut producer: TransactionalProducer) -> Result<()> {
/// let balances = producer.typed("balances", codec::Utf8, codec::I64).await?;
/// let transaction = producer.begin().await?;
/// transaction.enqueue_typed(balances.record().key("ann").value(&95)).await?;
/// transaction.enqueue_typed(balances.record().key("bob").value(&105)).await?;
/// transaction.commit().await?;
/// # Ok(()) }
/// ```
pub struct TypedTopic<K, V>(Arc<Inner<K, V>>);

struct Inner<K, V> {
    name: String,
    key: K,
    value: V,
    outages: Arc<CodecOutages>,
    delivery_timeout: Duration,
}

impl<K: Codec, V: Codec> TypedTopic<K, V> {
    pub(super) async fn check(producer: &Producer, name: &str, key: K, value: V) -> Result<Self> {
        check_topic_name(name)?;
        let shared = &producer.shared;
        let check = || async {
            let (keys, values) = (Field::key(name), Field::value(name));
            let failed = |field: Field<'_>, error: Error| {
                let part = field.part();
                error.context(format_args!("the {part} codec cannot write to {name}"))
            };
            key.check(keys).await.map_err(|e| failed(keys, e))?;
            value.check(values).await.map_err(|e| failed(values, e))
        };
        let limit = shared.cluster.settings().client.connect_timeout;
        shared.codec_outages.retry(name, limit, check).await?;
        Ok(Self(Arc::new(Inner {
            name: name.into(),
            key,
            value,
            outages: shared.codec_outages.clone(),
            delivery_timeout: shared.timeouts.delivery,
        })))
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// A record for this topic. Its key and value are null until they are set.
    pub fn record(&self) -> TypedRecord<'_, K, V> {
        TypedRecord::new(self)
    }

    /// Retries `attempt` until `deadline`, or else for the delivery timeout.
    pub(super) fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        deadline: Option<Duration>,
        attempt: impl Fn() -> F,
    ) -> impl Future<Output = Result<T>> {
        let limit = deadline.unwrap_or(self.0.delivery_timeout);
        self.0.outages.retry(self.name(), limit, attempt)
    }

    pub(super) async fn encode_key(
        &self,
        key: Option<&K::Borrowed>,
        output: &mut Output<'_>,
    ) -> Result<Option<Vec<u8>>> {
        encode(&self.0.key, key, Field::key(self.name()), output).await
    }

    pub(super) async fn encode_value(
        &self,
        value: Option<&V::Borrowed>,
        output: &mut Output<'_>,
    ) -> Result<Option<Vec<u8>>> {
        encode(&self.0.value, value, Field::value(self.name()), output).await
    }
}

async fn encode<C: Codec>(
    codec: &C,
    value: Option<&C::Borrowed>,
    field: Field<'_>,
    output: &mut Output<'_>,
) -> Result<Option<Vec<u8>>> {
    let Some(value) = value else { return Ok(None) };
    codec.encode(value, field, output).await.map_err(|error| {
        let (part, topic) = (field.part(), field.topic());
        error.context(format_args!("a {part} for {topic} was not encoded"))
    })?;
    Ok(Some(output.take_bytes()))
}

impl<K, V> Clone for TypedTopic<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V> fmt::Debug for TypedTopic<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TypedTopic").field(&self.0.name).finish()
    }
}
