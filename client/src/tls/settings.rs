//! The TLS settings: which CAs to trust, and which client certificate to present. Nothing
//! is read until the client connects.

use std::path::PathBuf;

use crate::secret::Secret;

/// How a client encrypts its connections. Give it to
/// [`ClientBuilder::tls`](crate::ClientBuilder::tls). Needs the `tls` or `tls-no-provider` feature.
///
/// A file's format is told from its content. Files are read again for each new connection, so
/// rotated certificates take effect without a restart.
///
/// ```
/// # use steady_kafka_client::Tls;
/// let public = Tls::new();
/// let mutual = Tls::new().ca_file("ca.pem").identity_files("client.pem", "client.key");
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Tls {
    pub(crate) trust: Option<Source>,
    pub(crate) trust_password: Option<Secret>,
    pub(crate) certificate: Option<Source>,
    /// If there is no `certificate`, this holds the chain too.
    pub(crate) key: Option<Source>,
    pub(crate) store_password: Option<Secret>,
    pub(crate) key_password: Option<Secret>,
    pub(crate) match_common_name: bool,
    pub(crate) skip_name_check: bool,
    pub(crate) only_1_3: bool,
    #[cfg(feature = "tls-no-provider")]
    pub(super) custom: Option<Custom>,
}

/// Where certificates or a key come from.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "tls-no-provider"), expect(dead_code))]
pub(crate) enum Source {
    File(PathBuf),
    Inline(Secret),
}

impl Source {
    /// PEM that was put where a path belongs is taken as PEM, since a path would be printed.
    pub(crate) fn file(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        match path.to_str() {
            Some(text) if text.contains("-----BEGIN") => Self::Inline(Secret::new(text)),
            _ => Self::File(path),
        }
    }
}

impl Tls {
    /// Trusts the system's root certificates, and checks each broker's name.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses `config` as it is. It cannot be combined with the other settings.
    #[cfg(feature = "tls-no-provider")]
    pub fn from_rustls(config: std::sync::Arc<rustls::ClientConfig>) -> Self {
        Self {
            custom: Some(Custom(config)),
            ..Self::default()
        }
    }

    /// Trusts only the certificates in a PEM or DER file, or in a directory of such files.
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.trust = Some(Source::file(path));
        self
    }

    /// Trusts only the certificates in `pem`.
    pub fn ca_pem(mut self, pem: impl Into<String>) -> Self {
        self.trust = Some(Source::Inline(Secret::new(pem)));
        self
    }

    /// Trusts only the certificates in a PKCS#12, JKS or JCEKS store. Needs the `pkcs12` or `jks`
    /// feature.
    pub fn trust_store(mut self, path: impl Into<PathBuf>, password: impl Into<String>) -> Self {
        self.trust_password = Some(Secret::new(password));
        self.ca_file(path)
    }

    /// Presents a client certificate, followed by its chain. Both paths may name the same file.
    pub fn identity_files(mut self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        (self.certificate, self.key) = (Some(Source::file(chain)), Some(Source::file(key)));
        self
    }

    /// Presents a client certificate that is given as PEM text.
    pub fn identity_pem(mut self, chain: impl Into<String>, key: impl Into<String>) -> Self {
        self.certificate = Some(Source::Inline(Secret::new(chain)));
        self.key = Some(Source::Inline(Secret::new(key)));
        self
    }

    /// Presents a client certificate from a PKCS#12, JKS or JCEKS store. Needs the `pkcs12` or `jks`
    /// feature. Of several, it presents one whose issuer and kind of key the broker asks for.
    pub fn key_store(mut self, path: impl Into<PathBuf>, password: impl Into<String>) -> Self {
        (self.certificate, self.key) = (None, Some(Source::file(path)));
        self.store_password = Some(Secret::new(password));
        self
    }

    /// The password of an encrypted key, or of a key in a JKS or JCEKS store if it is not the store's.
    pub fn key_password(mut self, password: impl Into<String>) -> Self {
        self.key_password = Some(Secret::new(password));
        self
    }

    /// Matches a broker's host name with its certificate's common name, if the certificate has no
    /// DNS name among its alternative names. Java and librdkafka always do that.
    ///
    /// A CA often puts a user's name there, so use this only if nobody but a broker can get a
    /// certificate whose common name is that broker's host name.
    pub fn match_common_name(mut self) -> Self {
        self.match_common_name = true;
        self
    }

    /// Accepts a certificate that was issued for another name. Whoever holds any certificate from
    /// a trusted CA can then pose as a broker, and read passwords and records.
    pub fn unsafe_skip_name_check(mut self) -> Self {
        self.skip_name_check = true;
        self
    }
}

/// The user's own configuration, whose `Debug` output is hidden since it might show a secret.
#[cfg(feature = "tls-no-provider")]
#[derive(Clone)]
pub(super) struct Custom(pub(super) std::sync::Arc<rustls::ClientConfig>);

#[cfg(feature = "tls-no-provider")]
impl std::fmt::Debug for Custom {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ClientConfig").finish_non_exhaustive()
    }
}
