//! Where the driver and the caller meet.
//!
//! The [`Inbox`] is a synchronous state machine behind one lock. The driver puts batches in, the
//! receiver takes records out, and acknowledgements and seeks arrive from any thread. Nothing slow
//! happens under the lock: batches are checked and inflated outside it, and tasks are woken after it.

mod budget;
mod charges;
pub(crate) mod commit_metadata;
pub(crate) mod decoder;
mod hand_out;
mod ledger;
mod member;
mod pace;
mod piece;
mod piped;
pub(crate) mod receiver;
mod scheduled;
mod slot;
mod slots;
mod state;
mod streak;
mod tenure;

use std::sync::{Arc, Mutex};

pub(crate) use budget::Budget;
pub(crate) use hand_out::{Amount, Sealed, Take};
pub(crate) use piece::{Handed, Piece};
pub(crate) use piped::{Claim, Marks, Taken};
pub(crate) use scheduled::{Failing, Failures, Leave};
pub(crate) use slot::{Slot, Tenure};
pub(crate) use slots::{FetchTicket, SlotId, Ticket};
pub(crate) use state::{Counters, Inbox, Notice, Stall};
use steady_kafka_client::internal::lock;
pub(crate) use streak::{Progress, Streak};
use tokio::sync::Notify;

/// The inbox, and the means to wake whoever waits on it.
pub(crate) struct Shared {
    inbox: Mutex<Inbox>,
    pub(crate) wake_driver: Notify,
    /// Fires when a partition is revoked, paused or moved, and when the consumer closes or ends.
    pub(crate) changed: Notify,
}

impl Shared {
    pub(crate) fn new(inbox: Inbox) -> Arc<Self> {
        let (wake_driver, changed) = (Notify::new(), Notify::new());
        Arc::new(Self {
            inbox: Mutex::new(inbox),
            wake_driver,
            changed,
        })
    }

    #[inline]
    pub(crate) fn with<T>(&self, change: impl FnOnce(&mut Inbox) -> T) -> T {
        let mut inbox = lock(&self.inbox);
        if inbox.has_streak {
            inbox.end_streak();
        }
        let result = change(&mut inbox);
        if inbox.signals.any() {
            let signals = std::mem::take(&mut inbox.signals);
            drop(inbox);
            if let Some(receiver) = signals.receiver {
                receiver.wake();
            }
            if signals.driver {
                self.wake_driver.notify_one();
            }
            if signals.changed {
                self.changed.notify_waiters();
            }
        }
        result
    }

    /// Waits for a result of a revocation, a seek or the consumer's end.
    pub(crate) async fn wait_for<T>(&self, check: impl Fn(&mut Inbox) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(result) = self.with(&check) {
                return result;
            }
            changed.await;
        }
    }
}

/// The inbox and the tenure of a partition that a batch was delivered under.
pub(crate) struct Origin {
    pub(crate) shared: Arc<Shared>,
    pub(crate) ticket: Ticket,
    pub(crate) progress: Progress,
}

impl Origin {
    /// Finishes one record that was handed out by itself.
    #[inline(always)]
    pub(crate) fn acknowledge(&self, offset: i64) {
        if !self.progress.acknowledge(offset) {
            self.acknowledge_in_ledger(offset);
        }
    }

    #[inline(never)]
    fn acknowledge_in_ledger(&self, offset: i64) {
        self.shared
            .with(|inbox| inbox.acknowledge(self.ticket, offset, 1));
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.shared.with(|inbox| !inbox.is_owned(self.ticket))
    }

    pub(crate) async fn revoked(&self) {
        self.shared
            .wait_for(|inbox| (!inbox.is_owned(self.ticket)).then_some(()))
            .await;
    }
}

#[cfg(test)]
mod tests;
