//! The producer id, and when to ask for one.
//!
//! One id serves for the producer's life, since each costs the brokers memory. Partitions raise
//! their own epochs under it, and another is needed only when one has used them all.

use std::time::Duration;

use steady_kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use steady_kafka_protocol::{ErrorCode, ProducerId};
use tokio::time::Instant;

use super::partition::Stamp;
use crate::backoff::Backoff;
use crate::error::{Annotate, Error, ErrorKind, Result, broker_error};

/// How long one broker has to answer before another is asked as well.
const HEAD_START: Duration = Duration::from_secs(2);
/// A right may be granted, or an upgrade finished, while the producer runs.
const AFTER_REFUSAL: Duration = Duration::from_secs(60);

pub(super) struct Identity {
    origin: Option<Stamp>,
    /// Why the cluster gives none.
    refusal: Option<Error>,
    /// Why the last attempt failed, if that may pass.
    failure: Option<Error>,
    not_before: Instant,
    backoff: Backoff,
}

impl Identity {
    pub(super) fn new(seed: u64, now: Instant) -> Self {
        let backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1), seed);
        Self {
            origin: None,
            refusal: None,
            failure: None,
            not_before: now,
            backoff,
        }
    }

    /// Where a sequence begins, or why there is to be none. Batches wait until this is known.
    pub(super) fn get(&self) -> Option<Result<Stamp, &Error>> {
        self.origin.map(Ok).or(self.refusal.as_ref().map(Err))
    }

    pub(super) fn failure(&self) -> Option<&Error> {
        self.failure.as_ref().filter(|_| self.get().is_none())
    }

    /// When to ask next.
    pub(super) fn due(&self) -> Option<Instant> {
        self.origin.is_none().then_some(self.not_before)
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

    pub(super) fn handle_reply(&mut self, reply: Result<InitProducerIdResponse>, now: Instant) {
        if self.origin.is_some() {
            return;
        }
        let error = match reply {
            Ok(reply) if reply.error_code.is_ok() && reply.producer_id.0 >= 0 => {
                let (id, epoch) = (reply.producer_id, reply.producer_epoch);
                self.origin = Some(Stamp { id, epoch, sequence: 0 });
                (self.refusal, self.failure, self.not_before) = (None, None, now);
                return;
            }
            Ok(reply) if reply.error_code == ErrorCode::CLUSTER_AUTHORIZATION_FAILED => {
                broker_error(reply.error_code).advice("Grant this principal IDEMPOTENT_WRITE on the cluster or, from Kafka 2.8, WRITE on a topic")
            }
            Ok(reply) => broker_error(reply.error_code),
            Err(error) => error,
        };
        let error = error.context("the cluster gives no producer id");
        if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported) {
            (self.refusal, self.not_before) = (Some(error), now + AFTER_REFUSAL);
        } else {
            (self.failure, self.not_before) = (Some(error), now + self.backoff.next_delay());
        }
    }

    /// Stops offering `id` to partitions. Those that write under it go on.
    pub(super) fn retire(&mut self, id: ProducerId) {
        self.origin.take_if(|origin| origin.id == id);
    }
}
