//! One token for all of a client's connections.
//!
//! At most one call to the provider is under way. A token is replaced after two thirds of its
//! life, before any login that used it is renewed. If that fails, it is used until it expires.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::time::Instant;

use super::BearerToken;
use super::provider::Provider;
use crate::error::{Error, ErrorKind, Result};
use crate::task::lock;

/// How long after a failure the provider is not called again.
const RETRY_BACKOFF: Duration = Duration::from_secs(2);
/// No token is kept for longer, whatever it claims.
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// A token, a Kerberos ticket, or temporary AWS credentials.
pub(super) trait Expiring: Clone + Send + Sync + 'static {
    /// How long it stays valid from when the provider gave it. Without that it is not kept.
    fn lifetime(&self) -> Option<Duration>;
}

impl Expiring for BearerToken {
    fn lifetime(&self) -> Option<Duration> {
        self.lifetime
    }
}

pub(super) struct TokenCache<T = BearerToken> {
    provider: Provider<T>,
    state: Arc<Mutex<CacheState<T>>>,
}

struct CacheState<T> {
    cached: Option<CachedToken<T>>,
    failure: Option<(Error, Instant)>,
    call: Option<Shared<BoxFuture<'static, Result<T>>>>,
}

struct CachedToken<T> {
    token: T,
    stale_at: Instant,
    expires_at: Instant,
}

impl<T: Expiring> CacheState<T> {
    /// The answer, if the provider need not be called for it.
    fn known(&self, now: Instant) -> Option<Result<T>> {
        let valid = self
            .cached
            .as_ref()
            .filter(|cached| now < cached.expires_at);
        let failure = self
            .failure
            .as_ref()
            .filter(|(_, at)| now < *at + RETRY_BACKOFF);
        match (valid, failure) {
            (Some(cached), _) if now < cached.stale_at || failure.is_some() => {
                Some(Ok(cached.token.clone()))
            }
            (_, failure) => failure.map(|(error, _)| Err(error.clone())),
        }
    }

    fn handle_answer(&mut self, answer: Result<T>, asked: Instant, now: Instant) -> Result<T> {
        self.call = None;
        self.failure = answer.as_ref().err().map(|error| (error.clone(), now));
        match &answer {
            Ok(token) => {
                let lifetime = token.lifetime().map(|lifetime| lifetime.min(MAX_LIFETIME));
                self.cached = lifetime.map(|lifetime| CachedToken {
                    token: token.clone(),
                    stale_at: asked + lifetime * 2 / 3,
                    expires_at: asked + lifetime,
                });
                answer
            }
            Err(error) => {
                tracing::warn!(target: "steady_kafka::sasl", event = "token_failed", "{error}");
                self.known(now).unwrap_or(answer)
            }
        }
    }
}

impl<T: Expiring> TokenCache<T> {
    pub(super) fn new(provider: Provider<T>) -> Self {
        let state = CacheState {
            cached: None,
            failure: None,
            call: None,
        };
        Self {
            provider,
            state: Arc::new(state.into()),
        }
    }

    pub(super) async fn get(&self) -> Result<T> {
        let call = {
            let mut state = lock(&self.state);
            if let Some(answer) = state.known(Instant::now()) {
                return answer;
            }
            // A call whose runtime has shut down has ended without removing itself from the state.
            state.call.take_if(|call| call.peek().is_some());
            state
                .call
                .get_or_insert_with(|| self.call().shared())
                .clone()
        };
        call.await
    }

    pub(super) fn forget(&self) {
        lock(&self.state).cached = None;
    }

    /// Calls the provider in a task of its own, since the login that asked first may be cancelled.
    fn call(&self) -> BoxFuture<'static, Result<T>> {
        let (provider, state) = (self.provider.clone(), self.state.clone());
        let task = tokio::spawn(async move {
            let asked = Instant::now();
            let answer = provider.get().await;
            lock(&state).handle_answer(answer, asked, Instant::now())
        });
        let lost = |_| {
            Err(Error::new(
                ErrorKind::Credentials,
                "the runtime has shut down",
            ))
        };
        task.map(move |ended| ended.unwrap_or_else(lost)).boxed()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Tokens are named for the number of the call. Calls after `last_good` fail.
    fn counting(lifetime: Option<Duration>, last_good: u32) -> (TokenCache, Arc<AtomicU32>) {
        let calls = Arc::new(AtomicU32::new(0));
        let counter = calls.clone();
        let provider = Provider::new("the issuer", move || {
            let number = counter.fetch_add(1, Ordering::Relaxed) + 1;
            async move {
                sleep(SECOND).await;
                let mut token = BearerToken::new(number.to_string());
                token.lifetime = lifetime;
                (number <= last_good).then_some(token).ok_or("down")
            }
        });
        (TokenCache::new(provider), calls)
    }

    async fn token(cache: &TokenCache) -> String {
        cache.get().await.unwrap().value.expose().to_owned()
    }

    #[tokio::test(start_paused = true)]
    async fn logins_share_a_token_until_it_is_stale_or_refused() {
        let (cache, _) = counting(Some(90 * SECOND), u32::MAX);
        let together = futures::future::join_all((0..5).map(|_| token(&cache))).await;
        assert_eq!(together, ["1"; 5]);
        sleep(58 * SECOND).await;
        assert_eq!(token(&cache).await, "1");
        sleep(2 * SECOND).await;
        assert_eq!(token(&cache).await, "2");
        cache.forget();
        assert_eq!(token(&cache).await, "3");
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_without_a_lifetime_is_not_kept() {
        let (cache, _) = counting(None, u32::MAX);
        assert_eq!([token(&cache).await, token(&cache).await], ["1", "2"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stale_token_bridges_an_outage_until_it_expires() {
        let (cache, calls) = counting(Some(90 * SECOND), 1);
        token(&cache).await;
        sleep(70 * SECOND).await;
        for _ in 0..100 {
            assert_eq!(token(&cache).await, "1");
        }
        assert_eq!(calls.load(Ordering::Relaxed), 2);
        sleep(20 * SECOND).await;
        assert!(cache.get().await.unwrap_err().is_retriable());
    }
}
