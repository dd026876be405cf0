//! The settings of OAuth's client-credentials flow.

use crate::secret::Secret;
use crate::tls::Tls;

/// Where and as whom [`Sasl::oidc`](crate::Sasl::oidc) asks for tokens.
///
/// ```
/// # use steady_kafka_client::{Oidc, Sasl};
/// let oidc = Oidc::new("https://login.example.com/token", "orders", "secret").scope("kafka");
/// let sasl = Sasl::oidc(oidc);
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "oidc"), expect(dead_code))]
#[must_use]
pub struct Oidc {
    /// Hidden because a URL may hold a password or a key.
    pub(super) url: Secret,
    pub(super) client_id: String,
    pub(super) client_secret: Secret,
    pub(super) scope: Option<String>,
    pub(super) extensions: Vec<(String, Secret)>,
    pub(super) tls: Tls,
    /// RFC 6749 wants the id and secret form-encoded inside the header. Kafka's other clients send
    /// them as they are, and users' secrets are known to work that way.
    pub(crate) encode_header: bool,
}

impl Oidc {
    /// Asks `token_endpoint`, an `https` or `http` URL, with HTTP basic authentication.
    pub fn new(
        token_endpoint: impl Into<String>,
        client_id: impl Into<String>,
        client_secret: impl Into<String>,
    ) -> Self {
        Self {
            url: Secret::new(token_endpoint),
            client_id: client_id.into(),
            client_secret: Secret::new(client_secret),
            scope: None,
            extensions: Vec::new(),
            tls: Tls::new(),
            encode_header: false,
        }
    }

    /// The scopes to ask for, separated by spaces.
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.scope = Some(scope.into());
        self
    }

    /// Sends a SASL extension to the broker with each token, such as `logicalCluster`.
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.push((name.into(), Secret::new(value)));
        self
    }

    /// TLS for the token endpoint. The default trusts the system's roots, whatever brokers use.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = tls;
        self
    }
}
