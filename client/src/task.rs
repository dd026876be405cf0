//! Background tasks that cannot end unnoticed, and what their drivers share.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::error::{Annotate, Error, ErrorKind};

/// A background task, aborted when this is dropped.
#[derive(Debug)]
pub struct Task(Option<AbortHandle>);

impl Task {
    /// Spawns `work`. If it panics, is aborted or loses its runtime, `on_failure` gets a fatal error
    /// to pass to whoever depends on it.
    pub fn spawn(
        name: &'static str,
        work: impl Future<Output = ()> + Send + 'static,
        on_failure: impl FnOnce(Error) + Send + 'static,
    ) -> Self {
        let guard = ExitGuard {
            name,
            notify: Some(on_failure),
        };
        let handle = tokio::spawn(inherit_gate(async move {
            work.await;
            guard.disarm();
        }));
        Self(Some(handle.abort_handle()))
    }

    /// Lets the task run until it ends by itself.
    pub fn detach(mut self) {
        self.0 = None;
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if let Some(task) = &self.0 {
            task.abort();
        }
    }
}

struct ExitGuard<F: FnOnce(Error)> {
    name: &'static str,
    notify: Option<F>,
}

impl<F: FnOnce(Error)> ExitGuard<F> {
    fn disarm(mut self) {
        self.notify = None;
    }
}

impl<F: FnOnce(Error)> Drop for ExitGuard<F> {
    fn drop(&mut self) {
        if let Some(notify) = self.notify.take() {
            let message = format!(
                "the {} task has ended: its owner was dropped, its runtime shut down, or it panicked",
                self.name
            );
            notify(Error::new(ErrorKind::Closed, message).fatal());
        }
    }
}

/// The deadline of a shutdown that was given none: inside the 30 s that Kubernetes allows.
pub const DEFAULT_SHUTDOWN: Duration = Duration::from_secs(25);
/// No deadline is taken to be later than this, so that `Duration::MAX` can stand for none.
pub const FAR: Duration = Duration::from_secs(365 * 86_400);

/// Locks a mutex even after a panic under it, which [`Task`] has already turned into an error.
#[inline(always)]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sleeps until `deadline`, or for ever if there is none.
pub async fn sleep_until_some(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// Wraps a future that is about to be spawned, so that a test which freezes the current task freezes
/// the new one too. Without the `simulation` feature this is `work` itself.
pub fn inherit_gate<F: Future>(work: F) -> impl Future<Output = F::Output> {
    cfg_select! {
        feature = "simulation" => crate::gate::inherit(work),
        _ => work,
    }
}
