//! Bearer tokens for HTTP, from the same sources and the same cache as those for OAUTHBEARER.

use super::provider::{AnyError, Provider};
use super::token_cache::TokenCache;
use super::{BearerToken, Oidc, token_endpoint};
use crate::error::Result;
use crate::secret::Secret;

/// Gives a valid token, and renews it in time.
pub struct TokenSource(TokenCache);

impl TokenSource {
    /// Tokens from an OAuth token endpoint.
    pub fn oidc(settings: Oidc) -> Result<Self> {
        Ok(Self(TokenCache::new(token_endpoint::provider(settings)?)))
    }

    /// Tokens from the program, as [`Sasl::oauth_bearer`](super::Sasl::oauth_bearer) takes them.
    pub fn provider<F, E>(provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<BearerToken, E>> + Send + 'static,
        E: Into<AnyError>,
    {
        let provider = Provider::new("the token provider", provider);
        Self(TokenCache::new(provider))
    }

    /// The current token. Cancelling this harms no other caller.
    pub async fn get(&self) -> Result<Secret> {
        Ok(self.0.get().await?.value)
    }

    /// Drops the current token, since a server has refused it.
    pub fn forget(&self) {
        self.0.forget();
    }
}
