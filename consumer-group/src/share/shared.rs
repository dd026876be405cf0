//! The mutex around a member, and the wake-ups between its task and its callers.
//!
//! No batch is decoded while the mutex is held, so acknowledgements, lock renewals and heartbeats
//! never wait for decompression.

use std::sync::{Arc, Mutex, MutexGuard};

use steady_kafka_client::internal::lock;
use steady_kafka_client::{Error, ErrorKind, Result};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::batch::ShareDecodeJob;
use super::member::{Next, ShareMember};
use super::sessions::Taken;

pub(super) struct SharedMember {
    member: Mutex<ShareMember>,
    driver: Notify,
    callers: Notify,
    /// The runtime whose blocking threads decode heavy batches. A simulation has none.
    runtime: Option<Handle>,
}

impl SharedMember {
    pub fn new(member: ShareMember, runtime: Option<Handle>) -> Arc<Self> {
        Arc::new(Self {
            member: Mutex::new(member),
            driver: Notify::new(),
            callers: Notify::new(),
            runtime,
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, ShareMember> {
        lock(&self.member)
    }

    pub fn wake_driver(&self) {
        self.driver.notify_one();
    }

    pub async fn driver_woken(&self) {
        self.driver.notified().await;
    }

    pub fn wake_callers(&self) {
        self.callers.notify_waiters();
    }

    /// Ends the member at once, and tells everybody who waits for it.
    pub fn abort(&self, error: Error) {
        self.lock().abort(error, Instant::now());
        self.wake_driver();
        self.wake_callers();
    }

    /// Calls `check` now, and after each change until it returns something.
    pub async fn until<T>(&self, mut check: impl FnMut(&mut ShareMember) -> Option<T>) -> T {
        loop {
            let changed = self.callers.notified();
            if let Some(found) = check(&mut self.lock()) {
                return found;
            }
            changed.await;
        }
    }

    /// The next record, or `None` once the member is closing. A decoded batch goes straight to the
    /// member, so cancelling this loses nothing.
    pub async fn receive(self: &Arc<Self>) -> Result<Option<Taken>> {
        loop {
            tokio::task::coop::consume_budget().await;
            let next = self.until(|member| {
                let had_demand = member.has_demand();
                let next = member.take(Instant::now()).transpose();
                if member.has_demand() && !had_demand {
                    self.wake_driver();
                }
                next
            });
            match next.await? {
                Next::Record(taken) => return Ok(Some(taken)),
                Next::Closed => return Ok(None),
                Next::Decode(job) => self.decode(job),
            }
        }
    }

    fn decode(self: &Arc<Self>, job: ShareDecodeJob) {
        let runtime = self.runtime.as_ref().filter(|_| job.is_heavy());
        let guard = AbortUnlessDecoded(Some(self.clone()));
        match runtime {
            Some(runtime) => drop(runtime.spawn_blocking(move || guard.run(job))),
            None => guard.run(job),
        }
    }
}

/// Every caller waits for the one decode job. If the job is dropped, as when its runtime shuts
/// down, they get an error instead.
struct AbortUnlessDecoded(Option<Arc<SharedMember>>);

impl AbortUnlessDecoded {
    fn run(mut self, job: ShareDecodeJob) {
        let result = job.run();
        if let Some(shared) = self.0.take() {
            shared.lock().handle_decoded(result, Instant::now());
            shared.wake_callers();
        }
    }
}

impl Drop for AbortUnlessDecoded {
    fn drop(&mut self) {
        if let Some(shared) = self.0.take() {
            let message = "the decoding of a batch was interrupted";
            shared.abort(Error::new(ErrorKind::Closed, message));
        }
    }
}
