//! The copy of a record that has failed for good.
//!
//! The headers that are appended are a stored format: names may be added, and none may change.

use std::sync::Arc;

use steady_kafka_client::internal::{self, Annotate};
use steady_kafka_client::{Error, ErrorKind, Producer, ProducerBuilder, Result};

use super::attempt::Failure;
use crate::Message;

pub(super) struct DeadLetter {
    topic: String,
    producer: Producer,
    group: Option<Arc<str>>,
}

impl DeadLetter {
    /// Finds a mistake at the start, instead of at the first bad record.
    pub(super) async fn open(
        topic: String,
        producer: ProducerBuilder,
        group: Option<Arc<str>>,
    ) -> Result<Self> {
        // Dead letters have no order to keep, so another client's keys must not stop the runner.
        let producer = internal::without_key_check(producer).build()?;
        let unusable = match producer.guarantees(&topic).await {
            Ok(guarantees) if guarantees.headers() => None,
            Ok(_) => {
                let message = "a dead letter has its origin in headers, which this topic cannot \
                               store. Use a topic that can, on Kafka 0.11 or later";
                Some(Error::new(ErrorKind::Unsupported, message).with_topic(&topic))
            }
            // A leader that is away now may well be back before it is needed.
            Err(error) if error.is_retriable() => None,
            Err(error) => Some(error),
        };
        match unusable {
            Some(error) => Err(error.context(format_args!("dead-letter topic {topic:?}"))),
            None => Ok(Self {
                topic,
                producer,
                group,
            }),
        }
    }

    /// Returns once the copy is stored.
    pub(super) async fn store(&self, message: &Message, failure: &Failure) -> Result<()> {
        let topic = &self.topic;
        if message.topic() == topic {
            return Err(failure.about(message).advice(
                "It came from the dead-letter topic, and would go round for ever. Choose another",
            ));
        }
        let reason = if failure.is_permanent {
            "permanent"
        } else {
            "attempts"
        };
        let appended = [
            ("dead-letter.topic", Some(message.topic().to_owned())),
            (
                "dead-letter.partition",
                Some(message.partition().to_string()),
            ),
            ("dead-letter.offset", Some(message.offset().to_string())),
            (
                "dead-letter.timestamp",
                message.timestamp_millis().map(|at| at.to_string()),
            ),
            (
                "dead-letter.group",
                self.group.as_deref().map(str::to_owned),
            ),
            ("dead-letter.attempts", Some(failure.attempt.to_string())),
            ("dead-letter.reason", Some(reason.to_owned())),
            ("dead-letter.error", Some(failure.text.clone())),
        ];
        let appended = appended
            .iter()
            .filter_map(|(name, value)| Some((*name, Some(value.as_ref()?.as_bytes()))));
        // It is stamped anew, or retention could delete it before anybody has looked.
        let record = message.to_record(topic).headers(appended);
        let failed = failure.about(message);
        if let Err(error) = self.producer.send(record).await {
            return Err(error.context(format_args!(
                "{failed}. It stays unacknowledged, because sending it to dead-letter topic {topic:?} failed"
            )));
        }
        tracing::warn!(
            target: "steady_kafka::runner",
            event = "dead_letter",
            topic = message.topic(),
            partition = message.partition(),
            offset = message.offset(),
            "{failed}. It has gone to dead-letter topic {topic:?}",
        );
        Ok(())
    }
}
