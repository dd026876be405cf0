//! Sending a record that has had its last attempt to a retry topic or to the dead-letter topic.
//!
//! The record is acknowledged only once its copy is stored. An outage of Kafka is waited out.

use std::sync::Arc;
use std::time::Duration;

use steady_kafka_client::internal::{self, Annotate, Finding};
use steady_kafka_client::{Error, ErrorKind, Outcome, Producer, ProducerBuilder, Record, Result};
use tokio::time::{Instant, sleep};

use super::context::CallRecord;
use super::handler_error::{Cause, FailureKind, HandlerError};
use super::retry_topics::RetryTopics;
use super::scheduler::DRAIN_RETRIES;
use crate::buffer::{ConsumerState, Ownership};
use crate::{Control, DeadLetter, DeadLetterReason, Message};

/// How often a send that has not ended is looked at, and one that has failed is repeated.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Forwarder {
    producer: Producer,
    retry_topics: Option<Arc<RetryTopics>>,
    dead_letter: Option<String>,
    group: Option<Arc<str>>,
    control: Control,
}

pub(super) enum Forwarded {
    Stored,
    /// Kafka is out of reach, and the partition's next owner cannot wait for it.
    Abandoned,
    /// It can be neither finished nor skipped, so the runner must stop.
    Stuck(Error),
}

/// Says which record has failed, and how.
pub(super) fn describe(message: &Message, attempt: u32, error: &HandlerError) -> Error {
    let (partition, offset) = (&message.batch.partition, message.offset());
    let how = if error.is_permanent() {
        " permanently"
    } else {
        ""
    };
    let text = error.summary();
    let what = format!("{partition} offset {offset} failed{how} on attempt {attempt}: {text}");
    Error::new(ErrorKind::Handler, what).with_partition(message.topic(), message.partition())
}

/// The runner's own error, for a record that has failed and has nowhere to go.
pub(super) fn nowhere_to_go(failed: Error, cause: Cause) -> Forwarded {
    let advice = "Nothing was skipped. Mend the handler, or give such records a dead-letter topic";
    Forwarded::Stuck(failed.with_source(cause).advice(advice))
}

impl Forwarder {
    /// Finds a mistake at the start, instead of at the first bad record.
    pub(super) async fn open(
        producer: ProducerBuilder,
        retry_topics: Option<Arc<RetryTopics>>,
        dead_letter: Option<String>,
        (group, control): (Option<Arc<str>>, Control),
    ) -> Result<Self> {
        // These topics have no order to keep, so another client's keys must not stop the runner.
        let producer = internal::without_key_check(producer).build()?;
        let retries = retry_topics.iter().flat_map(|it| it.names());
        let topics = retries.map(|topic| ("retry", topic));
        for (role, topic) in
            Vec::from_iter(topics.chain(dead_letter.as_deref().map(|it| ("dead-letter", it))))
        {
            let unusable = match producer.guarantees(topic).await {
                Ok(guarantees) if guarantees.headers() => continue,
                Ok(_) => {
                    let message = "a record's origin is kept in headers, which this topic cannot \
                                   store. Use a topic that can, on Kafka 0.11 or later";
                    Error::new(ErrorKind::Unsupported, message).with_topic(topic)
                }
                // A leader that is away now may well be back before it is needed.
                Err(error) if error.is_retriable() => continue,
                Err(error) => error,
            };
            return Err(unusable.context(format_args!("{role} topic {topic:?}")));
        }
        Ok(Self {
            producer,
            retry_topics,
            dead_letter,
            group,
            control,
        })
    }

    /// A copy is stamped anew, or retention could delete it before anybody has looked.
    pub(super) async fn forward<S>(
        &self,
        record: CallRecord<S>,
        attempt: u32,
        error: HandlerError,
        cause: Cause,
    ) -> Forwarded {
        let (original, text) = (record.original(), error.summary());
        let failed = describe(original, attempt, &error);
        let at_least = match error.kind() {
            FailureKind::RetryAfter(delay) => delay,
            _ => Duration::ZERO,
        };
        let retry_topics = self.retry_topics.as_ref().filter(|_| !error.is_permanent());
        let retried = record.retried.as_deref();
        if let Some((topic, headers)) =
            retry_topics.and_then(|it| it.next(original, retried, (attempt, &text), at_least))
        {
            let headers = (headers.iter()).map(|(name, value)| (*name, Some(value.as_bytes())));
            let copy = original.to_record(topic).headers(headers);
            let forwarded = self
                .store(copy, ("retry", topic), &record.read, &failed)
                .await;
            if let Forwarded::Stored = forwarded {
                (self.control.shared).with(|state| state.counts.sent_to_retry_topics += 1);
                tracing::debug!(
                    target: "steady_kafka::runner",
                    event = "retry_topic",
                    "{failed}. It has gone to retry topic {topic:?}",
                );
            }
            return forwarded;
        }

        let Some(topic) = self.dead_letter.as_deref() else {
            return nowhere_to_go(failed, cause);
        };
        if original.topic() == topic {
            return Forwarded::Stuck(failed.advice(
                "It came from the dead-letter topic, and would go round for ever. Choose another",
            ));
        }
        let reason = match error.is_permanent() {
            true => DeadLetterReason::Permanent,
            false => DeadLetterReason::Attempts,
        };
        let mut letter = DeadLetter::new(original, reason, text).with_attempts(attempt);
        if let Some(group) = &self.group {
            letter = letter.with_group(group);
        }
        let copy = letter.to_record(original, topic);
        let forwarded = self
            .store(copy, ("dead-letter", topic), &record.read, &failed)
            .await;
        if let Forwarded::Stored = forwarded {
            (self.control.shared).with(|state| state.counts.dead_letters += 1);
            tracing::warn!(
                target: "steady_kafka::runner",
                event = "dead_letter",
                topic = original.topic(),
                partition = original.partition(),
                offset = original.offset(),
                "{failed}. It has gone to dead-letter topic {topic:?}",
            );
        }
        forwarded
    }

    async fn store(
        &self,
        copy: Record<'_>,
        (role, topic): (&str, &str),
        read: &Message,
        failed: &Error,
    ) -> Forwarded {
        let sending = async {
            loop {
                match self.producer.send(copy.clone()).await {
                    // A second copy is better than none.
                    Err(error) if error.is_retriable() => sleep(LOOK_INTERVAL).await,
                    Err(error) if error.outcome() == Outcome::Unknown && !error.is_fatal() => {
                        sleep(LOOK_INTERVAL).await;
                    }
                    result => return result,
                }
            }
        };
        tokio::select! {
            biased;
            result = sending => match result {
                Ok(_) => Forwarded::Stored,
                Err(error) => Forwarded::Stuck(error.context(format_args!(
                    "{failed}. It stays unacknowledged, because sending it to {role} topic {topic:?} failed"
                ))),
            },
            () = self.watch((role, topic), read) => Forwarded::Abandoned,
        }
    }

    /// Reports a send that does not end. Returns if a revocation or a shutdown waits for it in vain.
    async fn watch(&self, (role, topic): (&str, &str), read: &Message) {
        let since = Instant::now();
        sleep(DRAIN_RETRIES).await;
        let notice = self.control.notices.reserve();
        let is_awaited = |state: &mut ConsumerState| {
            let origin = read.batch.origin.as_ref();
            let partition = origin.and_then(|it| state.buffer.partitions().assigned(it.assignment));
            state.lifecycle.shutdown_by().is_some()
                || partition.is_some_and(|it| it.ownership() == Ownership::Revoking)
        };
        loop {
            let health = self.producer.health();
            if let Some(problem) = health.problems().first() {
                if self.control.shared.with(is_awaited) {
                    return;
                }
                let (partition, offset) = (&read.batch.partition, read.offset());
                let context = format_args!(
                    "{partition} offset {offset} waits to be stored in {role} topic {topic:?}"
                );
                let cause = problem.cause().clone().context(context);
                notice.set(Some(Finding {
                    kind: problem.kind(),
                    cause: cause.with_partition(read.topic(), read.partition()),
                    since,
                }));
            }
            sleep(LOOK_INTERVAL).await;
        }
    }
}
