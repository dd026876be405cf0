//! OAUTHBEARER (RFC 7628), with Kafka's extensions (KIP-342).

use std::time::Duration;

use super::provider::Provider;
use super::token_cache::TokenCache;
use super::{BoxFuture, LoginContext, SaslExchange, SaslMechanism, failure};
use crate::error::{Error, ErrorKind, Result, printable};
use crate::secret::Secret;

/// A token for [`Sasl::oauth_bearer`](crate::Sasl::oauth_bearer).
///
/// ```no_run
/// # use std::time::Duration;
/// # use steady_kafka_client::{BearerToken, Sasl};
/// # async fn fetch_token() -> std::io::Result<String> { Ok(String::new()) }
/// let sasl = Sasl::oauth_bearer(|| async {
///     let token = BearerToken::new(fetch_token().await?);
///     std::io::Result::Ok(token.expires_in(Duration::from_secs(3600)))
/// });
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct BearerToken {
    pub(super) value: Secret,
    pub(super) lifetime: Option<Duration>,
    extensions: Vec<(String, Secret)>,
}

impl BearerToken {
    /// A token as its issuer gave it. White space around it is dropped.
    pub fn new(value: impl AsRef<str>) -> Self {
        Self {
            value: Secret::new(value.as_ref().trim()),
            lifetime: None,
            extensions: Vec::new(),
        }
    }

    /// How long the token stays valid from now, which lets the client keep it.
    pub fn expires_in(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }

    /// Sends a SASL extension with the token, such as `logicalCluster`.
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.push((name.into(), Secret::new(value)));
        self
    }

    /// One login with this token.
    pub(super) fn into_exchange(self) -> Result<Box<dyn SaslExchange>> {
        let first = Some(self.message()?);
        Ok(Box::new(Exchange { first, token: self }))
    }

    /// The client's first message. No field can hold the separator, so none can forge another.
    fn message(&self) -> Result<Vec<u8>> {
        let invalid = |message: &str| Err(Error::new(ErrorKind::Config, message));
        let token = self.value.expose();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return invalid(
                "the OAUTHBEARER token is empty or holds a space or a control character. \
                 Give the token alone, without \"Bearer\"",
            );
        }
        let mut message = format!("n,,\x01auth=Bearer {token}\x01");
        for (name, value) in &self.extensions {
            let is_word = !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphabetic());
            let is_text = value.expose().bytes().all(|b| matches!(b, b' '..=b'~'));
            if !is_word || name == "auth" || !is_text {
                return invalid(
                    "an OAUTHBEARER extension needs a name of letters, other than \"auth\", \
                     and a value in printable ASCII",
                );
            }
            message.extend([name, "=", value.expose(), "\x01"]);
        }
        message.push('\x01');
        Ok(message.into())
    }
}

pub(super) struct Bearer(TokenCache);

impl Bearer {
    pub(super) fn new(provider: Provider<BearerToken>) -> Self {
        Self(TokenCache::new(provider))
    }
}

impl SaslMechanism for Bearer {
    fn name(&self) -> &str {
        "OAUTHBEARER"
    }

    fn start<'a>(&'a self, _: LoginContext<'a>) -> BoxFuture<'a, Result<Box<dyn SaslExchange>>> {
        Box::pin(async { self.0.get().await?.into_exchange() })
    }

    fn refused(&self) {
        self.0.forget();
    }
}

struct Exchange {
    first: Option<Vec<u8>>,
    token: BearerToken,
}

impl SaslExchange for Exchange {
    fn step(&mut self, from_broker: &[u8]) -> Result<Option<Vec<u8>>> {
        if from_broker.is_empty() {
            return Ok(self.first.take());
        }
        // RFC 7628 has the client acknowledge an error, but the broker would only repeat its text.
        let reason = String::from_utf8_lossy(from_broker);
        let reason = printable(&reason.replace(self.token.value.expose(), "<hidden>"));
        Err(failure(format!("the broker refused the token: {reason}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extensions_follow_the_token() {
        let token = BearerToken::new("abc.def\r\n").extension("logicalCluster", "lkc-1");
        let expected = b"n,,\x01auth=Bearer abc.def\x01logicalCluster=lkc-1\x01\x01";
        assert_eq!(token.message().unwrap(), expected);
    }

    #[test]
    fn no_field_can_forge_another() {
        let forgeries = [
            BearerToken::new("hunter2\x01a=b"),
            BearerToken::new("hunter2").extension("auth", "Bearer other"),
            BearerToken::new("hunter2").extension("a", "b\x01c=d"),
            BearerToken::new("hunter2").extension("a=b", "c"),
        ];
        for token in forgeries {
            let error = token.message().unwrap_err();
            assert!(!format!("{error:?} {token:?}").contains("hunter2"));
        }
    }
}
