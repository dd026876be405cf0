//! The state of a producer's transactions, which its handles and both of its tasks share.

mod machine;
pub(super) mod offsets;
pub(super) mod request;

use std::sync::{Arc, Mutex};

pub(super) use machine::{TxnMachine, TxnStatus};
pub use offsets::{FromMember, GroupOffsets, taken_over};
use tokio::sync::Notify;

use crate::task::lock;

/// The machine behind its lock. No other lock is taken under that one.
pub(super) struct Transactions {
    id: Arc<str>,
    machine: Mutex<TxnMachine>,
    has_news: Notify,
    changed: Notify,
}

impl Transactions {
    pub(super) fn new(id: Arc<str>, machine: TxnMachine) -> Arc<Self> {
        Arc::new(Self {
            id,
            machine: Mutex::new(machine),
            has_news: Notify::new(),
            changed: Notify::new(),
        })
    }

    pub(super) fn id(&self) -> &Arc<str> {
        &self.id
    }

    /// Runs `change` on the machine, and wakes its driver if that gave it something to do.
    pub(super) fn with<T>(&self, change: impl FnOnce(&mut TxnMachine) -> T) -> T {
        let mut machine = lock(&self.machine);
        let result = change(&mut machine);
        if machine.take_news() {
            self.has_news.notify_one();
        }
        result
    }

    pub(super) async fn wait_for_news(&self) {
        self.has_news.notified().await;
    }

    /// Has those in [`wait_for`](Self::wait_for) check again.
    pub(super) fn wake_callers(&self) {
        self.changed.notify_waiters();
    }

    pub(super) async fn wait_for<T>(&self, check: impl Fn(&mut TxnMachine) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(result) = self.with(&check) {
                return result;
            }
            changed.await;
        }
    }
}
