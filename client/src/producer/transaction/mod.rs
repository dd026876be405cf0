//! Transactions.
//!
//! A [`TransactionalProducer`] is an ordinary producer whose sender asks the `machine` before it
//! writes to a partition. The machine decides every `call` to the coordinators, the `exchange` puts
//! it on the wire, and the `driver` is the task around the two.

mod call;
mod driver;
mod exchange;
mod handle;
mod machine;
mod offsets;
mod open;

use std::sync::{Arc, Mutex};

pub use handle::{TransactionalProducer, producer_drain_time, require_member_fencing};
pub(super) use machine::Machine;
pub use offsets::{FromMember, GroupOffsets};
pub use open::{Transaction, transaction_drain_time};
use tokio::sync::Notify;

use super::drain::DrainEstimate;
use crate::health::ProblemBoard;
use crate::task::lock;

/// What the handles, the sender and the driver share. No other lock is taken under the machine's.
pub(super) struct Transactions {
    pub(super) id: Arc<str>,
    pub(super) drain: DrainEstimate,
    machine: Mutex<Machine>,
    board: Mutex<ProblemBoard>,
    wake_driver: Notify,
    /// Tells callers that the driver has moved the machine on.
    changed: Notify,
}

impl Transactions {
    fn new(id: Arc<str>, machine: Machine) -> Arc<Self> {
        Arc::new(Self {
            board: Mutex::new(ProblemBoard::new(format!("transactional id {id}"))),
            id,
            drain: DrainEstimate::default(),
            machine: Mutex::new(machine),
            wake_driver: Notify::new(),
            changed: Notify::new(),
        })
    }

    /// Runs `change` on the machine, and wakes the driver if that gave it something to do.
    pub(super) fn with<T>(&self, change: impl FnOnce(&mut Machine) -> T) -> T {
        let mut machine = lock(&self.machine);
        let result = change(&mut machine);
        if machine.take_news() {
            self.wake_driver.notify_one();
        }
        result
    }

    async fn wait_for<T>(&self, check: impl Fn(&mut Machine) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(result) = self.with(&check) {
                return result;
            }
            changed.await;
        }
    }
}
