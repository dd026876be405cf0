//! A value that tasks can wait to see change.
//!
//! tokio's `watch` does this too, but wakes its waiters in a random order, which a simulation cannot repeat.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::task::lock;

/// A handle to the value. Each clone remembers for itself which version it has taken.
#[derive(Clone, Debug)]
pub struct Latest<T> {
    shared: Arc<(Mutex<(T, u64)>, Notify)>,
    taken: Option<u64>,
}

impl<T: Clone> Latest<T> {
    /// A value that counts as changed until it is first taken.
    pub fn new(value: T) -> Self {
        Self {
            shared: Arc::new((Mutex::new((value, 0)), Notify::new())),
            taken: None,
        }
    }

    /// The value.
    pub fn get(&self) -> T {
        lock(&self.shared.0).0.clone()
    }

    /// The value. It no longer counts as changed for this handle.
    pub fn take(&mut self) -> T {
        let (value, version) = lock(&self.shared.0).clone();
        self.taken = Some(version);
        value
    }

    /// Replaces the value, and wakes those who wait in the order in which they came.
    pub fn set(&self, value: T) {
        let mut state = lock(&self.shared.0);
        *state = (value, state.1 + 1);
        drop(state);
        self.shared.1.notify_waiters();
    }

    /// Whether it has been set since this handle last took it.
    pub fn has_changed(&self) -> bool {
        self.taken != Some(lock(&self.shared.0).1)
    }

    /// Waits until it has changed, and takes it. Cancelling takes nothing.
    pub async fn next(&mut self) -> T {
        self.until(|| self.has_changed()).await;
        self.take()
    }

    /// Waits for a value that is as wanted.
    pub async fn wait_for(&self, is_wanted: impl Fn(&T) -> bool) {
        self.until(|| is_wanted(&lock(&self.shared.0).0)).await;
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        loop {
            let set = self.shared.1.notified();
            if holds() {
                return;
            }
            set.await;
        }
    }
}
