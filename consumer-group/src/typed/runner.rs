//! A runner whose handler takes decoded records.

use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::codec::{self, Codec};
use steady_kafka_client::{Error, ErrorKind, Result};

use super::Decoded;
use crate::message::Message;
use crate::runner::{HandlerContext, HandlerError, Runner};

impl<S: Send + Sync + 'static> Runner<S> {
    /// As [`run_with`](Self::run_with), with the same errors and cancellation, for a handler that
    /// takes a decoded key and value. A tombstone's value is `None`.
    ///
    /// A record that does not decode has failed [permanently](HandlerError::permanent), and goes to
    /// the dead-letter topic as it was. Any other error of a codec, such as a schema registry that
    /// is down, counts as [unavailable](HandlerError::unavailable) and spends no attempt.
    ///
    /// ```no_run
    /// # use steady_kafka_client::{Result, codec};
    /// # use steady_kafka_consumer_group::{Consumer, Runner};
    /// # async fn example(consumer: Consumer) -> Result<()> {
    /// Runner::new(consumer)
    ///     .run_typed(codec::Utf8, codec::I64, |stock, _context| async move {
    ///         println!("{:?} is now {:?}", stock.key(), stock.value());
    ///         Ok(())
    ///     })
    ///     .await
    /// # }
    /// ```
    pub async fn run_typed<K, V, H, F>(self, key: K, value: V, handler: H) -> Result<()>
    where
        K: Codec,
        V: Codec,
        H: Fn(Decoded<K::Owned, V::Owned>, HandlerContext<S>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        let typed = Typed::new(key, value, handler, self.attempt_timeout());
        self.run_with(move |message, context| {
            let typed = typed.clone();
            async move {
                let decoded = typed.in_time(typed.decode(&message)).await?;
                (typed.handler)(decoded, context).await
            }
        })
        .await
    }

    /// As [`run_typed`](Self::run_typed), for a handler that takes [batches](Self::run_batches).
    /// Only the record that does not decode fails, and the handler gets the others without it.
    pub async fn run_typed_batches<K, V, H, F>(self, key: K, value: V, handler: H) -> Result<()>
    where
        K: Codec,
        V: Codec,
        H: Fn(Vec<Decoded<K::Owned, V::Owned>>, HandlerContext<S>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        let typed = Typed::new(key, value, handler, self.attempt_timeout());
        self.run_batches(move |messages, context| {
            let typed = typed.clone();
            async move {
                let batch = typed.in_time(typed.decode_all(&messages)).await?;
                (typed.handler)(batch, context).await
            }
        })
        .await
    }
}

struct Typed<K, V, H> {
    key: K,
    value: V,
    handler: H,
    /// How long decoding may wait. Were it the attempt's timeout that ended the wait, a silent
    /// registry would use up the attempts of good records.
    limit: Option<Duration>,
}

impl<K: Codec, V: Codec, H> Typed<K, V, H> {
    fn new(key: K, value: V, handler: H, attempt_timeout: Option<Duration>) -> Arc<Self> {
        Arc::new(Self {
            key,
            value,
            handler,
            limit: attempt_timeout.map(|timeout| timeout / 2),
        })
    }

    async fn decode(&self, message: &Message) -> Result<Decoded<K::Owned, V::Owned>, HandlerError> {
        message.decode(&self.key, &self.value).await.map_err(blame)
    }

    async fn decode_all(
        &self,
        messages: &[Message],
    ) -> Result<Vec<Decoded<K::Owned, V::Owned>>, HandlerError> {
        let mut batch = Vec::with_capacity(messages.len());
        for (index, message) in messages.iter().enumerate() {
            batch.push(
                self.decode(message)
                    .await
                    .map_err(|error| error.at(index))?,
            );
        }
        Ok(batch)
    }

    async fn in_time<T>(
        &self,
        decoding: impl Future<Output = Result<T, HandlerError>>,
    ) -> Result<T, HandlerError> {
        let Some(limit) = self.limit else {
            return decoding.await;
        };
        let decoded = tokio::time::timeout(limit, decoding).await;
        decoded.unwrap_or_else(|_| {
            Err(blame(codec::unavailable(format_args!(
                "a codec has had no answer for {limit:?} from a service that it needs, such as a \
                 schema registry"
            ))))
        })
    }
}

fn blame(error: Error) -> HandlerError {
    match error.kind() {
        ErrorKind::Invalid => HandlerError::permanent(error),
        _ => HandlerError::unavailable(error),
    }
}
