//! Calls the user's providers of credentials. One that is slow, fails or panics gives an error,
//! and never ends a connection's task.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};

use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::pause::Stopwatch;

/// A renewal holds back heartbeats, so this is well inside a group's session timeout.
pub(super) const DEADLINE: Duration = Duration::from_secs(10);

pub(super) type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// An async source of credentials.
#[derive(Clone)]
pub(super) struct Provider<T> {
    name: Arc<str>,
    call: Arc<dyn Fn() -> BoxFuture<'static, Result<T>> + Send + Sync>,
}

impl<T: 'static> Provider<T> {
    pub(super) fn new<F, E>(name: &str, call: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        E: Into<AnyError>,
    {
        Self {
            name: name.into(),
            call: Arc::new(move || call().map_err(|error| adopt(error.into())).boxed()),
        }
    }

    pub(super) async fn get(&self) -> Result<T> {
        let failed = |error: Error| error.context(format_args!("{} failed", self.name));
        let calling = async { (self.call)().await.map_err(failed) };
        guarded(&self.name, DEADLINE, calling).await
    }
}

impl<T> fmt::Debug for Provider<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

fn adopt(error: AnyError) -> Error {
    match error.downcast::<Error>() {
        Ok(ours) => *ours,
        Err(other) => Error::new(ErrorKind::Credentials, other.to_string()).with_source(other),
    }
}

/// The result of `work`, unless it panics or outlasts `limit`.
pub(super) async fn guarded<T>(
    name: &str,
    limit: Duration,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let work = AssertUnwindSafe(work).catch_unwind();
    let message = match Stopwatch::start().timeout(limit, work).await {
        Some(Ok(result)) => return result,
        Some(Err(_)) => format!("{name} panicked"),
        None => format!("{name} did not answer in {} s", limit.as_secs()),
    };
    Err(Error::new(ErrorKind::Credentials, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn failure_of<F>(call: fn() -> F) -> Error
    where
        F: Future<Output = Result<(), AnyError>> + Send + 'static,
    {
        Provider::new("the vault", call).get().await.unwrap_err()
    }

    #[tokio::test(start_paused = true)]
    async fn a_provider_that_hangs_fails_or_panics_is_named_and_tried_again() {
        let failures = [
            failure_of(std::future::pending).await,
            failure_of(|| async { Err("sealed".into()) }).await,
            failure_of(|| async { panic!("on purpose") }).await,
        ];
        assert!(failures.iter().all(Error::is_retriable));
        let expected = [
            "the vault did not answer in 10 s",
            "the vault failed: sealed",
            "the vault panicked",
        ];
        assert_eq!(failures.map(|error| error.to_string()), expected);
    }

    #[tokio::test]
    async fn the_providers_own_error_is_the_source() {
        let error = failure_of(|| async { Err(fmt::Error.into()) }).await;
        let source = std::error::Error::source(&error).unwrap();
        assert!(source.is::<fmt::Error>());
    }

    #[tokio::test]
    async fn a_provider_can_say_that_trying_again_is_useless() {
        let error = failure_of(|| async { Err(crate::sasl::failure("revoked").into()) }).await;
        assert!(!error.is_retriable());
    }
}
