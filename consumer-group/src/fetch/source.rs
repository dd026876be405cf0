//! One broker that partitions are read from: the fetch under way, and what its end means.

use super::ingest::{Ingest, Rules};
use super::session::Session;
use crate::buffer::{Inbox, Shared};
use crate::support::Pending;
use std::task::{Context, Poll};
use std::time::Duration;
use steady_kafka_client::internal::{Backoff, Broker, Connection, FetchReply, broker_error};
use steady_kafka_client::{Error, Result};
use steady_kafka_protocol::ErrorCode;
use tokio::time::Instant;

/// The pauses between fetches that come back at once with nothing.
const EMPTY_MIN: Duration = Duration::from_millis(1);
const EMPTY_MAX: Duration = Duration::from_millis(500);

/// A broker that partitions are read from.
pub(super) struct Source {
    pub(super) broker: Broker,
    pub(super) dial: Pending<Result<Connection>>,
    pub(super) exchange: Option<Exchange>,
    pub(super) session: Session,
    pub(super) batch_size: usize,
    pub(super) not_before: Option<Instant>,
    empties: Backoff,
    /// When it last showed life, or was first waited for.
    pub(super) heard_at: Instant,
    /// When it last brought a batch, or a part of one.
    pub(super) busy_at: Option<Instant>,
}

/// A fetch under way.
pub(super) struct Exchange {
    pub(super) connection: Connection,
    pub(super) reply: FetchReply,
    pub(super) ingest: Ingest,
    pub(super) size: usize,
    /// From when an empty reply shows that the broker waited, if it was asked to.
    pub(super) waited_by: Option<Instant>,
    pub(super) received: u64,
}

impl Source {
    pub(super) fn new(broker: Broker, seed: u64, now: Instant) -> Self {
        Self {
            broker,
            dial: Pending::default(),
            exchange: None,
            session: Session::default(),
            batch_size: 0,
            not_before: None,
            empties: Backoff::new(EMPTY_MIN, EMPTY_MAX, seed),
            heard_at: now,
            busy_at: None,
        }
    }

    /// Gives up the fetch under way. What is left is a session that the next fetch will replace.
    pub(super) fn abandon(mut self, inbox: &mut Inbox, now: Instant) -> Session {
        self.session.reset();
        if let Some(Exchange { ingest, .. }) = self.exchange {
            self.session.handle_failure(ingest.session_id);
            ingest.abandon(inbox, None, now);
        }
        self.session
    }

    pub(super) fn fail_all(&self, error: &Error, inbox: &mut Inbox, now: Instant) {
        for cursor in inbox.slots.iter_mut().map(|slot| &mut slot.cursor) {
            if cursor.asked.is_none() && cursor.source().is_some_and(|b| b.id == self.broker.id) {
                cursor.fail(error.clone(), now);
            }
        }
    }

    /// Ready when a dial or a fetch has ended, with whether the metadata still looks right.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        shared: &Shared,
        rules: &mut Rules,
    ) -> Poll<bool> {
        if let Poll::Ready(dialed) = self.dial.poll(cx) {
            if let Err(error) = &dialed {
                shared.with(|inbox| self.fail_all(error, inbox, Instant::now()));
            }
            return Poll::Ready(dialed.is_ok());
        }
        let failure = loop {
            let Some(exchange) = &mut self.exchange else {
                return Poll::Pending;
            };
            let events = match std::task::ready!(exchange.reply.poll_events(cx)) {
                Ok(events) => events,
                Err(error) => break Some(error),
            };
            let now = Instant::now();
            shared.with(|inbox| {
                events
                    .into_iter()
                    .for_each(|e| exchange.ingest.handle(e, inbox, rules, now))
            });
            if exchange.ingest.has_ended {
                break None;
            }
        };
        let Some(exchange) = self.exchange.take() else {
            return Poll::Pending;
        };
        Poll::Ready(shared.with(|inbox| self.conclude(&exchange, failure, inbox, Instant::now())))
    }

    fn conclude(
        &mut self,
        exchange: &Exchange,
        failure: Option<Error>,
        inbox: &mut Inbox,
        now: Instant,
    ) -> bool {
        let ingest = &exchange.ingest;
        if let Some(mean) = ingest.bytes.checked_div(ingest.batches) {
            (self.batch_size, self.busy_at) = (mean, Some(now));
        }
        if ingest.batches > 0 || exchange.waited_by.is_some_and(|at| now >= at) {
            self.empties.reset();
        } else {
            self.not_before = Some(now + self.empties.next_delay());
        }
        if !ingest.throttle.is_zero() {
            self.busy_at = Some(now + ingest.throttle);
        }
        let failure = failure.or_else(|| {
            let refusal = || exchange.connection.locate(broker_error(ingest.error));
            (ingest.error != ErrorCode::NONE).then(refusal)
        });
        let Some(error) = failure else {
            self.session.handle_reply(ingest.session_id);
            ingest.complete(inbox);
            return !ingest.wants_metadata;
        };
        self.session.handle_failure(ingest.session_id);
        // A link that is cut again and again is no trouble for as long as batches get through.
        let reason = (ingest.batches == 0).then_some(&error);
        ingest.abandon(inbox, reason, now);
        reason.is_none()
    }
}
