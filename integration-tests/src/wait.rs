//! Waiting for a condition, with a deadline that only a broken test reaches.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long anything may take on a busy machine before it counts as never.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Asks `check` again and again until it holds. Panics after [`PATIENCE`].
pub async fn soon(what: &str, check: impl AsyncFnMut() -> bool) {
    within(PATIENCE, what, check).await;
}

/// [`soon`] with a limit of the caller's choice, for stories that span minutes of paused time.
pub async fn within(limit: Duration, what: &str, mut check: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !check().await {
            sleep(limit / 2400).await;
        }
    };
    assert!(
        timeout(limit, poll).await.is_ok(),
        "waited {limit:?} in vain for {what}"
    );
}

/// The result of `work`. Panics if there is none after [`PATIENCE`].
pub async fn in_time<T>(what: &str, work: impl Future<Output = T>) -> T {
    timeout(PATIENCE, work)
        .await
        .unwrap_or_else(|_| panic!("waited {PATIENCE:?} in vain for {what}"))
}
