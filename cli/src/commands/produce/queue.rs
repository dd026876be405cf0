//! The lines that have been sent and not yet followed, between the two halves of one task.
//!
//! A line costs a push and a pop. Either half is woken only when the other has ended its wait.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use steady_kafka::{Error, Receipt};
use tokio::sync::Notify;

/// How far reading may run ahead of the oldest line that is not settled, give or take a chunk.
const MAX_UNSETTLED: usize = 1 << 18;

/// A line that was given to the producer, or refused on the way.
pub struct Sent {
    pub line: u64,
    pub receipt: Result<Receipt, Error>,
}

#[derive(Default)]
pub struct Queue {
    sent: RefCell<VecDeque<Sent>>,
    is_finished: Cell<bool>,
    is_closed: Cell<bool>,
    changed: Notify,
}

impl Queue {
    #[inline]
    pub fn push(&self, line: Sent) {
        let mut sent = self.sent.borrow_mut();
        sent.push_back(line);
        if sent.len() == 1 {
            self.changed.notify_waiters();
        }
    }

    #[inline]
    pub fn pop(&self) -> Option<Sent> {
        let mut sent = self.sent.borrow_mut();
        if sent.len() == MAX_UNSETTLED {
            self.changed.notify_waiters();
        }
        sent.pop_front()
    }

    /// Says that nothing more will be pushed.
    pub fn finish(&self) {
        self.is_finished.set(true);
        self.changed.notify_waiters();
    }

    /// Asks that nothing more be sent. What is pushed all the same is still followed.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.changed.notify_waiters();
    }

    pub async fn closed(&self) {
        self.until(|| self.is_closed.get()).await;
    }

    pub async fn has_room(&self) {
        self.until(|| self.len() < MAX_UNSETTLED).await;
    }

    /// Waits for a line, or gives `false` if none will come.
    pub async fn has_more(&self) -> bool {
        self.until(|| self.len() > 0 || self.is_finished.get())
            .await;
        self.len() > 0
    }

    fn len(&self) -> usize {
        self.sent.borrow().len()
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        while !holds() {
            self.changed.notified().await;
        }
    }
}
