//! The application's end of the buffer, which the consumer, the reader and the runner share.
//!
//! Taking a record and returning it happen in one poll, so cancelling a receive loses nothing.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use steady_kafka_client::Result;
use steady_kafka_protocol::record::Slot;
use tokio::task::coop;
use tokio::time::Instant;

use super::decoder::BatchDecoder;
use super::fetch_buffer::Taken;
use super::in_order::InOrderRun;
use super::state::Take;
use super::{Attempt, ConsumerState, DecodedBatch, PartitionEvent, Shared};

/// After a batch of this many records the receiver yields, so that fetching goes on beside a
/// handler that never does.
const YIELD_AFTER: usize = 256;
/// Tokio has a task yield after 128 receives, which costs a system call. While this many records
/// take less than [`QUICK`], they count as one receive.
const QUICK_RECORDS: u32 = 32;
const QUICK: Duration = Duration::from_micros(10);

pub(crate) enum Received {
    Records(Attempt),
    Event(Box<PartitionEvent>),
}

/// A record's batch, its place there, and the number of the attempt at it.
type OneRecord = (Arc<DecodedBatch>, Slot, u32);

pub(crate) struct Receiver {
    shared: Arc<Shared>,
    decoder: BatchDecoder,
    owes_yield: bool,
    in_order: Option<InOrderRun>,
    /// How many more records of a run do not count as a receive, and when the last one did.
    uncounted: u32,
    counted_at: Instant,
}

impl Receiver {
    pub(crate) fn new(shared: Arc<Shared>, decoder: BatchDecoder) -> Self {
        Self {
            shared,
            decoder,
            owes_yield: false,
            in_order: None,
            uncounted: 0,
            counted_at: Instant::now(),
        }
    }

    /// The next record, for an application that will likely acknowledge in order.
    #[inline(always)]
    pub(crate) fn poll_record(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<OneRecord>>> {
        if self.in_order.is_some() {
            match self.uncounted {
                0 => ready!(self.count_a_receive(cx)),
                _ => self.uncounted -= 1,
            }
            if let Some((batch, slot)) = self.in_order.as_mut().and_then(InOrderRun::next) {
                return Poll::Ready(Ok(Some((batch, slot, 1))));
            }
        }
        let received = self.poll(cx, false, |state| state.buffer.take(1, true));
        received.map_ok(|received| {
            let Attempt { run, number } = received?.into_records()?;
            Some((run.batch, run.span.slot(), number))
        })
    }

    #[inline(never)]
    fn count_a_receive(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        ready!(coop::poll_proceed(cx)).made_progress();
        let now = Instant::now();
        if now - std::mem::replace(&mut self.counted_at, now) < QUICK {
            self.uncounted = QUICK_RECORDS - 1;
        }
        Poll::Ready(())
    }

    /// Up to `max` records of one partition.
    #[inline]
    pub(crate) fn poll_records(
        &mut self,
        cx: &mut Context<'_>,
        max: usize,
    ) -> Poll<Result<Option<Attempt>>> {
        let received = self.poll(cx, false, |state| state.buffer.take(max, false));
        received.map_ok(|received| received?.into_records())
    }

    /// The next event, or one record.
    pub(crate) fn poll_event_or_record(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Received>>> {
        self.poll(cx, true, |state| state.buffer.take(1, false))
    }

    /// The next event, or as many records as the application can finish in time.
    pub(crate) fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Received>>> {
        self.poll(cx, true, |state| {
            let taken = state.buffer.take(state.batch_sizer.limit(), false);
            if let Some(Taken::Records(attempt)) = &taken {
                state.batch_sizer.batch_delivered(attempt.run.span.len());
            }
            taken
        })
    }

    #[inline(never)]
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        wants_events: bool,
        take: impl Fn(&mut ConsumerState) -> Option<Taken>,
    ) -> Poll<Result<Option<Received>>> {
        if std::mem::take(&mut self.owes_yield) {
            // Unlike a plain wake-up, this has the runtime see to its sockets and timers first.
            ready!(pin!(tokio::task::yield_now()).poll(cx));
        }
        self.in_order = None;
        let turn = ready!(coop::poll_proceed(cx));
        let received = loop {
            ready!(self.decoder.poll_done(cx));
            match (self.shared).with(|state| state.take(wants_events, &take, cx.waker())) {
                Take::Buffered(Taken::Records(attempt)) => {
                    self.owes_yield = attempt.run.span.len() >= YIELD_AFTER;
                    break Ok(Some(Received::Records(attempt)));
                }
                Take::Buffered(Taken::InOrder(run, rest)) => {
                    self.in_order = Some(rest);
                    break Ok(Some(Received::Records(Attempt { run, number: 1 })));
                }
                Take::Buffered(Taken::Decode(job)) => self.decoder.begin(*job, &self.shared),
                Take::Event(event) => break Ok(Some(Received::Event(event))),
                Take::Buffered(Taken::Halt(error)) | Take::Error(error) => break Err(error),
                Take::End => break Ok(None),
                Take::Nothing => return Poll::Pending,
            }
        };
        turn.made_progress();
        Poll::Ready(received)
    }
}

impl Received {
    #[inline]
    fn into_records(self) -> Option<Attempt> {
        match self {
            Self::Records(attempt) => Some(attempt),
            Self::Event(_) => None,
        }
    }
}
