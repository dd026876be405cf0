//! The producer id of a producer without transactions, and when to ask for one.
//!
//! One id serves for the producer's life, since each costs the brokers memory. Partitions raise
//! their own epochs under it, and another id is needed only when one has used them all.

use std::time::Duration;

use steady_kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use steady_kafka_protocol::{BrokerId, ErrorCode};
use tokio::time::Instant;

use super::topic::TopicSender;
use crate::error::{Annotate, Error, ErrorKind, Result, broker_error};
use crate::producer::partition::{BaseSequence, BatchLimits, PartitionQueue};
use crate::retry::RetryState;

/// How long one broker has to answer before another is asked as well.
const HEAD_START: Duration = Duration::from_secs(2);
/// A right may be granted, or an upgrade finished, while the producer runs.
const AFTER_DENIAL: Duration = Duration::from_secs(60);

/// It asks until it has an id, and never replaces one that is in use.
pub(super) struct ProducerIdState {
    /// Where a sequence begins, or why the cluster gives no id.
    known: Option<Result<BaseSequence>>,
    retry: RetryState,
    not_before: Instant,
    is_required: bool,
    has_warned: bool,
}

impl ProducerIdState {
    pub(super) fn new(is_required: bool, seed: u64, now: Instant) -> Self {
        Self {
            known: None,
            retry: RetryState::new(seed),
            not_before: now,
            is_required,
            has_warned: false,
        }
    }

    /// Batches wait until this is known.
    pub(super) fn get(&self) -> Option<&Result<BaseSequence>> {
        self.known.as_ref()
    }

    /// Why batches are still waiting.
    pub(super) fn error(&self) -> Option<&Error> {
        self.retry.error().filter(|_| self.known.is_none())
    }

    /// When to ask next.
    pub(super) fn due(&self) -> Option<Instant> {
        (!matches!(self.known, Some(Ok(_)))).then_some(self.not_before)
    }

    pub(super) fn poll_request(&mut self, now: Instant) -> Option<InitProducerIdRequest> {
        self.due().filter(|due| *due <= now)?;
        self.not_before = now + HEAD_START;
        Some(InitProducerIdRequest {
            transactional_id: None,
            transaction_timeout_ms: i32::MAX,
            ..Default::default()
        })
    }

    pub(super) fn handle_response(&mut self, reply: Result<InitProducerIdResponse>, now: Instant) {
        let error = match reply {
            _ if self.due().is_none() => return,
            Ok(reply) if reply.error_code.is_ok() && reply.producer_id.0 >= 0 => {
                let first = BaseSequence::first(reply.producer_id, reply.producer_epoch);
                (self.known, self.not_before) = (Some(Ok(first)), now);
                return self.retry.succeed();
            }
            Ok(reply) if reply.error_code == ErrorCode::CLUSTER_AUTHORIZATION_FAILED => {
                broker_error(reply.error_code).advice("Grant this principal IDEMPOTENT_WRITE on the cluster or, from Kafka 2.8, WRITE on a topic")
            }
            Ok(reply) => broker_error(reply.error_code),
            Err(error) => error,
        };
        let error = error.context("the cluster gives no producer id");
        if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported) {
            (self.known, self.not_before) = (Some(Err(error)), now + AFTER_DENIAL);
        } else {
            self.retry.fail(error, now);
            self.not_before = now + self.retry.remaining(now);
        }
    }

    /// Gives `limits` the sequence that a partition starts from. If `obstacle` or the cluster rules
    /// that out, the batch goes without one or fails. `None` while an id is awaited.
    pub(super) fn apply(
        &mut self,
        mut limits: BatchLimits,
        queue: &PartitionQueue,
        obstacle: Option<Error>,
        topic: &TopicSender,
        broker: BrokerId,
    ) -> Option<BatchLimits> {
        let obstacle = match obstacle.map(Err).or_else(|| self.known.clone())? {
            Err(obstacle) => obstacle,
            // The partitions that write under the old id go on with it.
            Ok(first) if queue.has_exhausted(first.id) => {
                self.known = None;
                return None;
            }
            Ok(first) => {
                limits.first_sequence = Some(first);
                return Some(limits);
            }
        };
        if self.is_required {
            limits.unsupported = Some(obstacle.context("idempotence is required"));
        } else if limits.unsupported.is_none()
            // A first attempt can make no duplicate, and may show that nothing has to be done without.
            && (queue.may_have_landed() || !topic.is_format_in_doubt())
        {
            self.warn(&obstacle, topic, broker);
        }
        Some(limits)
    }

    #[cfg(test)]
    pub(super) fn has_warned(&self) -> bool {
        self.has_warned
    }

    /// Says, the first time, that batches go without sequence numbers.
    pub(super) fn warn(&mut self, obstacle: &Error, topic: &TopicSender, broker: BrokerId) {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                target: "steady_kafka::producer",
                event = "idempotence_unavailable",
                broker = broker.0,
                topic = &**topic.name(),
                "producing without idempotence, so a retry may store a record twice: {obstacle}.{}",
                if topic.has_old_format() { " Below 0.10, timestamps are dropped too." } else { "" },
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_passing_error_holds_batches_up_and_a_denial_does_not_but_is_asked_about_again() {
        let now = Instant::now();
        let mut state = ProducerIdState::new(false, 1, now);
        assert!(state.poll_request(now).is_some() && state.poll_request(now).is_none());
        state.handle_response(Err(Error::new(ErrorKind::Network, "cut")), now);
        assert!(state.get().is_none() && state.error().is_some());
        assert!(state.due() < Some(now + HEAD_START));
        state.handle_response(Err(Error::new(ErrorKind::Denied, "no right")), now);
        assert!(matches!(state.get(), Some(Err(_))) && state.error().is_none());
        assert_eq!(state.due(), Some(now + AFTER_DENIAL));
    }
}
