//! Reads the files that the TLS settings name, and builds a rustls configuration from them.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, InconsistentKeys};
use zeroize::Zeroizing;

use super::formats::{self, Contents};
use super::verifier::Verifier;
use super::{Source, Tls, ec_key};
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::file;
use crate::secret::Secret;

/// A bundle of every public root certificate is about 200 KiB.
const MAX_FILE_BYTES: usize = 4 << 20;

/// The bytes of every certificate and key that the settings name, as they were at one moment.
#[derive(PartialEq)]
pub(super) struct TlsFiles {
    /// The CAs: several if they come from a directory, and none if the system's roots are used.
    trust: Vec<Input>,
    certificate: Option<Input>,
    key: Option<Input>,
}

#[derive(PartialEq)]
struct Input {
    /// What errors call it.
    name: String,
    path: Option<Box<Path>>,
    bytes: Zeroizing<Vec<u8>>,
}

impl Input {
    fn read(role: &str, source: &Source) -> Result<Self> {
        let (name, path, bytes) = match source {
            Source::Inline(text) => (
                format!("the inline {role}"),
                None,
                Zeroizing::new(text.expose().into()),
            ),
            Source::File(path) => {
                let name = format!("the {role} {path:?}");
                let bytes = file::read(path, MAX_FILE_BYTES)
                    .map_err(|e| mistake(format!("cannot read {name}: {e}")).with_source(e))?;
                (name, Some(path.as_path().into()), bytes)
            }
        };
        Ok(Self { name, path, bytes })
    }

    fn parse(&self, password: Option<&Secret>, wants_key: bool) -> Result<Contents> {
        let (password, path) = (password.map(Secret::expose), self.path.as_deref());
        formats::parse(&self.bytes, password, wants_key, path).map_err(|e| e.context(&self.name))
    }

    fn lacks(&self, what: &str) -> Error {
        mistake(format!("{} holds no {what}", self.name))
    }
}

/// The PEM certificates among a directory's files, as in OpenSSL's `CApath`.
fn read_directory(path: &Path) -> Result<Vec<Input>> {
    let entries = fs::read_dir(path).map_err(|error| {
        mistake(format!("cannot read the CA directory {path:?}: {error}")).with_source(error)
    })?;
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    files.retain(|path| path.is_file());
    files.sort();
    let inputs: Vec<_> = (files.into_iter())
        .filter_map(|path| Input::read("CA file", &Source::File(path)).ok())
        .filter(|input| {
            input
                .parse(None, false)
                .is_ok_and(|c| !c.certificates.is_empty())
        })
        .collect();
    if inputs.is_empty() {
        return Err(mistake(format!(
            "the CA directory {path:?} holds no certificate"
        )));
    }
    Ok(inputs)
}

impl TlsFiles {
    pub(super) fn read(settings: &Tls) -> Result<Self> {
        let optional = |role, source: &Option<Source>| {
            source.as_ref().map(|s| Input::read(role, s)).transpose()
        };
        Ok(Self {
            trust: match &settings.trust {
                Some(Source::File(path)) if path.is_dir() => read_directory(path)?,
                source => Vec::from_iter(optional("CA or trust store", source)?),
            },
            certificate: optional("client certificate", &settings.certificate)?,
            key: optional("client key or key store", &settings.key)?,
        })
    }

    pub(super) fn configure(&self, settings: &Tls) -> Result<Arc<ClientConfig>> {
        if let Some(custom) = &settings.custom {
            if !self.trust.is_empty() || self.key.is_some() || settings.skip_name_check {
                return Err(mistake(
                    "a rustls configuration cannot be combined with other TLS settings",
                ));
            }
            return Ok(custom.0.clone());
        }
        let provider = provider()?;
        let verifier = Verifier::new(self.roots(settings)?, &provider, !settings.skip_name_check)?;
        let identity = self.identity(settings, &provider)?;
        let versions = match settings.only_1_3 {
            true => &[&rustls::version::TLS13],
            false => rustls::DEFAULT_VERSIONS,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .map_err(|error| mistake(error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(Arc::new(match identity {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        }))
    }

    fn roots(&self, settings: &Tls) -> Result<Vec<CertificateDer<'static>>> {
        if self.trust.is_empty() {
            let roots = rustls_native_certs::load_native_certs().certs;
            if roots.is_empty() {
                return Err(mistake(
                    "this system has no root certificates. \
                     Install them (ca-certificates), or name a CA in ssl.ca.location",
                ));
            }
            return Ok(roots);
        }
        let mut roots = Vec::new();
        for input in &self.trust {
            let found = input
                .parse(settings.trust_password.as_ref(), false)?
                .certificates;
            if found.is_empty() {
                return Err(input.lacks("certificate"));
            }
            roots.extend(found);
        }
        Ok(roots)
    }

    fn identity(&self, settings: &Tls, provider: &CryptoProvider) -> Result<Option<CertifiedKey>> {
        // One PEM file often holds both.
        let Some(key_input) = self.key.as_ref().or(self.certificate.as_ref()) else {
            return Ok(None);
        };
        let password = settings.key_password.as_ref();
        let Contents {
            mut certificates,
            key,
        } = key_input.parse(password, true)?;
        let key = key.ok_or_else(|| key_input.lacks("private key"))?;
        let chain_input = self.certificate.as_ref().unwrap_or(key_input);
        if self.certificate.is_some() {
            certificates = chain_input.parse(password, false)?.certificates;
        }
        let own = certificates.first();
        let own = own.ok_or_else(|| chain_input.lacks("certificate"))?;
        let key = ec_key::with_public_key(&key, own).unwrap_or(key);
        let key = provider.key_provider.load_private_key(key).map_err(|_| {
            key_input.lacks("usable key: RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
        })?;
        let identity = CertifiedKey::new(certificates, key);
        // Any other failure is a certificate that rustls cannot parse, such as X.509 version 1.
        // Brokers take those.
        if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
            return Err(mistake(format!(
                "{} does not belong to the first certificate in {}",
                key_input.name, chain_input.name
            )));
        }
        Ok(Some(identity))
    }
}

/// The process's provider, or else ring: of rustls's own two it needs the least to build.
pub(super) fn provider() -> Result<Arc<CryptoProvider>> {
    if let Some(installed) = CryptoProvider::get_default() {
        return Ok(installed.clone());
    }
    cfg_select! {
        feature = "tls" => {
            #[allow(deprecated, reason = "rustls marks ring for its lack of post-quantum key exchange")]
            let ring = rustls::crypto::ring::default_provider();
            Ok(Arc::new(ring))
        }
        _ => Err(mistake(
            "TLS needs a crypto provider, and this build has none. Turn on steady-kafka's \"tls\" \
             feature, or call `install_default` on a rustls provider before connecting",
        )),
    }
}

pub(super) fn mistake(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}
