//! The settings of a signed assertion (RFC 7523), which proves who a client is to a token endpoint.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::secret::Secret;
use crate::tls::Source;

/// A JSON Web Token that stands in for a client secret. Give it to
/// [`Oidc::client_assertion`](crate::Oidc::client_assertion) or
/// [`Oidc::jwt_bearer`](crate::Oidc::jwt_bearer).
///
/// Files are read again for each request to the token endpoint, so they can rotate.
///
/// ```
/// # use steady_kafka_client::{Assertion, Oidc, Sasl};
/// let url = "https://login.example.com/token";
/// let signed = Assertion::from_key_file("orders.key").issuer("orders").subject("orders").audience(url);
/// let sasl = Sasl::oidc(Oidc::client_assertion(url, signed));
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "oidc"), expect(dead_code))]
#[must_use]
pub struct Assertion {
    pub(super) origin: AssertionOrigin,
    pub(super) key_password: Option<Secret>,
    pub(super) header: BTreeMap<&'static str, String>,
    pub(super) claims: BTreeMap<&'static str, String>,
    pub(super) template: Option<PathBuf>,
    pub(super) lifetime: Duration,
    /// How far `nbf` lies in the past, for an issuer whose clock is behind.
    pub(crate) backdating: Duration,
    pub(crate) has_unique_id: bool,
    /// The algorithm that a properties file names. The key decides, and must agree with it.
    pub(crate) algorithm: Option<&'static str>,
}

#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "oidc"), expect(dead_code))]
pub(super) enum AssertionOrigin {
    File(PathBuf),
    Key(Source),
}

impl Assertion {
    /// One that another program signs and keeps in a file, as Kubernetes does for a service
    /// account. It is sent as it is, so the other settings have no effect.
    pub fn from_file(path: impl Into<PathBuf>) -> Self {
        Self::new(AssertionOrigin::File(path.into()))
    }

    /// One that is signed anew for each request, with the private key in a file. An RSA key signs
    /// with RS256, and a P-256 key with ES256.
    pub fn from_key_file(path: impl Into<PathBuf>) -> Self {
        Self::from_key(Source::file(path))
    }

    /// The same, with a key that is given as PEM text.
    pub fn from_key_pem(pem: impl Into<String>) -> Self {
        Self::from_key(Source::Inline(Secret::new(pem)))
    }

    pub(crate) fn from_key(key: Source) -> Self {
        Self::new(AssertionOrigin::Key(key))
    }

    fn new(origin: AssertionOrigin) -> Self {
        Self {
            origin,
            key_password: None,
            header: BTreeMap::new(),
            claims: BTreeMap::new(),
            template: None,
            lifetime: Duration::from_secs(300),
            backdating: Duration::from_secs(60),
            has_unique_id: true,
            algorithm: None,
        }
    }

    /// The password of an encrypted key.
    pub fn key_password(mut self, password: impl Into<String>) -> Self {
        self.key_password = Some(Secret::new(password));
        self
    }

    /// The `kid` header, by which the token endpoint finds the public key.
    pub fn key_id(mut self, id: impl Into<String>) -> Self {
        self.header.insert("kid", id.into());
        self
    }

    /// The `iss` claim. For a client assertion it is the client id.
    pub fn issuer(mut self, issuer: impl Into<String>) -> Self {
        self.claims.insert("iss", issuer.into());
        self
    }

    /// The `sub` claim. For a client assertion it is the client id.
    pub fn subject(mut self, subject: impl Into<String>) -> Self {
        self.claims.insert("sub", subject.into());
        self
    }

    /// The `aud` claim, which is usually the token endpoint's URL.
    pub fn audience(mut self, audience: impl Into<String>) -> Self {
        self.claims.insert("aud", audience.into());
        self
    }

    /// How long each assertion is valid. The default is five minutes.
    pub fn lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = lifetime;
        self
    }

    /// A JSON file with further members, as `{"header": {...}, "payload": {...}}`.
    pub fn template_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.template = Some(path.into());
        self
    }
}
