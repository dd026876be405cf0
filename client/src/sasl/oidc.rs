//! The settings of an OAuth token endpoint, and of how a client proves who it is to it.

use super::Assertion;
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
    pub(super) client_id: Option<String>,
    pub(super) grant: Grant,
    pub(super) scope: Option<String>,
    pub(super) extensions: Vec<(String, Secret)>,
    pub(super) tls: Tls,
    pub(super) proxy: Option<Secret>,
    /// RFC 6749 wants the id and secret form-encoded inside the header. Kafka's other clients send
    /// them as they are, and users' secrets are known to work that way.
    pub(crate) encode_header: bool,
}

/// What the client presents in exchange for a token.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "oidc"), expect(dead_code))]
pub(crate) enum Grant {
    ClientSecret(Secret),
    ClientAssertion(Assertion),
    JwtBearer(Assertion),
}

impl Grant {
    pub(crate) const JWT_BEARER: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
}

impl Oidc {
    /// The client-credentials grant with a secret. It asks `token_endpoint`, an `https` or `http`
    /// URL, with HTTP basic authentication.
    pub fn new(
        token_endpoint: impl Into<String>,
        client_id: impl Into<String>,
        client_secret: impl Into<String>,
    ) -> Self {
        let grant = Grant::ClientSecret(Secret::new(client_secret));
        Self::with_grant(token_endpoint, grant).client_id(client_id)
    }

    /// The client-credentials grant with an assertion in place of the secret (KIP-1258), which
    /// issuers call `private_key_jwt`.
    pub fn client_assertion(token_endpoint: impl Into<String>, assertion: Assertion) -> Self {
        Self::with_grant(token_endpoint, Grant::ClientAssertion(assertion))
    }

    /// The JWT bearer grant (KIP-1139), which exchanges an assertion for a token for its subject.
    pub fn jwt_bearer(token_endpoint: impl Into<String>, assertion: Assertion) -> Self {
        Self::with_grant(token_endpoint, Grant::JwtBearer(assertion))
    }

    fn with_grant(token_endpoint: impl Into<String>, grant: Grant) -> Self {
        Self {
            url: Secret::new(token_endpoint),
            client_id: None,
            grant,
            scope: None,
            extensions: Vec::new(),
            tls: Tls::new(),
            proxy: None,
            encode_header: false,
        }
    }

    /// The client id, which some issuers want beside an assertion.
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.client_id = Some(id.into());
        self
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

    /// Reaches the token endpoint through the HTTP proxy at `http://[user:password@]host:port`, or
    /// directly if this is `none`. By default `HTTPS_PROXY` and `NO_PROXY` decide for an `https`
    /// endpoint on another machine. Connections to brokers are not affected.
    pub fn proxy(mut self, url: impl Into<String>) -> Self {
        self.proxy = Some(Secret::new(url));
        self
    }
}
