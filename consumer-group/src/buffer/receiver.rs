//! The caller's end of the inbox, shared by the consumer and the reader.
//!
//! Taking a record and returning it happen in one poll, so cancelling a receive loses nothing.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use steady_kafka_client::Result;
use tokio::task::coop;

use crate::buffer::decoder::Opener;
use crate::buffer::{Amount, Handed, Notice, Shared, Streak, Take};
use crate::message::Message;

/// After a batch of this many records the receiver yields, so that fetching goes on beside a
/// handler that never does.
const YIELD_AFTER: usize = 256;

pub(crate) enum Received {
    Records(Handed),
    Notice(Box<Notice>),
}

pub(crate) struct Receiver {
    pub(crate) shared: Arc<Shared>,
    opener: Opener,
    owes_yield: bool,
    streak: Option<Streak>,
}

impl Receiver {
    pub(crate) fn new(shared: Arc<Shared>, opener: Opener) -> Self {
        Self {
            shared,
            opener,
            owes_yield: false,
            streak: None,
        }
    }

    /// The next record, and which attempt at it this is.
    #[inline(always)]
    pub(crate) fn poll_record(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<(Message, u32)>>> {
        if let Some(streak) = &mut self.streak {
            let turn = ready!(coop::poll_proceed(cx));
            if let Some(message) = streak.next() {
                turn.made_progress();
                return Poll::Ready(Ok(Some((message, 1))));
            }
        }
        self.poll_records(cx, Amount::Streak)
            .map_ok(|handed| handed.map(Handed::into_message))
    }

    #[inline(never)]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        amount: Amount,
    ) -> Poll<Result<Option<Received>>> {
        if std::mem::take(&mut self.owes_yield) {
            // Unlike a plain wake-up, this has the runtime see to its sockets and timers first.
            ready!(pin!(tokio::task::yield_now()).poll(cx));
        }
        self.streak = None;
        let turn = ready!(coop::poll_proceed(cx));
        let received = loop {
            ready!(self.opener.poll_done(cx));
            match self.shared.with(|inbox| inbox.take(amount, cx.waker())) {
                Take::Records(handed) => {
                    self.owes_yield = handed.piece.span.len() >= YIELD_AFTER;
                    break Ok(Some(Received::Records(handed)));
                }
                Take::Streak(first, streak) => {
                    self.streak = Some(streak);
                    break Ok(Some(Received::Records(first)));
                }
                Take::Open(sealed) => self.opener.begin(*sealed, &self.shared),
                Take::Notice(notice) => break Ok(Some(Received::Notice(notice))),
                Take::Error(error) => break Err(error),
                Take::End => break Ok(None),
                Take::Nothing => return Poll::Pending,
            }
        };
        turn.made_progress();
        Poll::Ready(received)
    }

    /// For the amounts that come without notices.
    #[inline]
    pub(crate) fn poll_records(
        &mut self,
        cx: &mut Context<'_>,
        amount: Amount,
    ) -> Poll<Result<Option<Handed>>> {
        self.poll(cx, amount).map_ok(|received| match received? {
            Received::Records(handed) => Some(handed),
            Received::Notice(_) => None,
        })
    }
}
