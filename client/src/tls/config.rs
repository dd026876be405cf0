//! Reads the files that the TLS settings name, and builds a rustls configuration from them.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use zeroize::Zeroizing;

use super::contents::{Contents, KeyEntry, Request};
use super::identity::{self, Identities, Unusable};
use super::provider::provider;
use super::verifier::Verifier;
use super::{Source, Tls, formats, mistake};
use crate::error::{Annotate, Error, Result, printable};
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
    bytes: Zeroizing<Vec<u8>>,
}

impl Input {
    fn read(role: &str, source: &Source) -> Result<Self> {
        let (name, bytes) = match source {
            Source::Inline(text) => (
                format!("the inline {role}"),
                Zeroizing::new(text.expose().into()),
            ),
            Source::File(path) => {
                let name = format!("the {role} {path:?}");
                let bytes = file::read(path, MAX_FILE_BYTES).map_err(|e| {
                    mistake(file::unreadable(&format!("the {role}"), path, &e)).with_source(e)
                })?;
                (name, bytes)
            }
        };
        Ok(Self { name, bytes })
    }

    fn parse(&self, request: Request<'_>) -> Result<Contents> {
        formats::parse(&self.bytes, request).map_err(|e| e.context(&self.name))
    }

    /// At least one.
    fn certificates(&self, password: Option<&Secret>) -> Result<Vec<CertificateDer<'static>>> {
        let contents = self.parse(Request {
            wants_keys: false,
            store_password: password.map(Secret::expose),
            key_password: None,
        })?;
        (Some(contents.certificates).filter(|all| !all.is_empty()))
            .ok_or_else(|| self.lacks("certificate"))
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
        // A Java store opens without its password, but lying here does not make it trusted.
        .filter(|input| !formats::is_java_store(&input.bytes) && input.certificates(None).is_ok())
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
            let changes_name_check = settings.skip_name_check || settings.match_common_name;
            if !self.trust.is_empty() || self.key.is_some() || changes_name_check {
                return Err(mistake(
                    "a rustls configuration cannot be combined with other TLS settings",
                ));
            }
            return Ok(custom.0.clone());
        }
        let provider = provider()?;
        let verifier = Verifier::new(self.roots(settings)?, &provider, settings)?;
        let identities = self.identities(settings, &provider)?;
        let versions = match settings.only_1_3 {
            true => &[&rustls::version::TLS13],
            false => rustls::DEFAULT_VERSIONS,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .map_err(|error| mistake(error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(Arc::new(match identities {
            Some(identities) => builder.with_client_cert_resolver(Arc::new(identities)),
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
            roots.extend(input.certificates(settings.trust_password.as_ref())?);
        }
        Ok(roots)
    }

    fn identities(&self, settings: &Tls, provider: &CryptoProvider) -> Result<Option<Identities>> {
        // One PEM file often holds both.
        let Some(key_input) = self.key.as_ref().or(self.certificate.as_ref()) else {
            return Ok(None);
        };
        let (store_password, key_password) = (&settings.store_password, &settings.key_password);
        let contents = key_input.parse(Request {
            wants_keys: true,
            store_password: store_password.as_ref().map(Secret::expose),
            key_password: key_password.as_ref().map(Secret::expose),
        })?;
        let password = store_password.as_ref().or(key_password.as_ref());
        let given_chain = self
            .certificate
            .as_ref()
            .map(|it| it.certificates(password));
        let given_chain = given_chain.transpose()?;
        let chain_input = self.certificate.as_ref().unwrap_or(key_input);

        let (mut usable, mut errors) = (Vec::new(), Vec::new());
        for KeyEntry { alias, key, chain } in contents.keys {
            let alias = alias.map(|alias| format!("the entry {:?} of ", printable(&alias)));
            let name = alias.unwrap_or_default() + &key_input.name;
            match identity::load(key, given_chain.clone().unwrap_or(chain), provider) {
                Ok(identity) => usable.push(identity),
                Err(Unusable::NoCertificate) => errors.push(chain_input.lacks("certificate")),
                Err(Unusable::KindOfKey) => errors.push(mistake(format!(
                    "{name} holds no usable key for its certificate: RSA of 2048 to 4096 bits, \
                     P-256, P-384, Ed25519, or P-521 with the \"p521\" feature and no other provider"
                ))),
                Err(Unusable::Mismatch) => errors.push(mistake(format!(
                    "{name} does not belong to the first certificate in {}",
                    chain_input.name
                ))),
            }
        }
        if usable.is_empty() {
            let first = errors.into_iter().next();
            return Err(first.unwrap_or_else(|| key_input.lacks("private key")));
        }
        for error in errors {
            tracing::warn!(target: "steady_kafka::tls", event = "key_skipped", "one key is left out: {error}");
        }
        Ok(Some(Identities(usable)))
    }
}
