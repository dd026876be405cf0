//! TLS, on rustls. It uses the process's crypto provider if there is one, and never installs one.

mod settings;

pub(crate) use settings::Source;
pub use settings::Tls;

use crate::error::Error;

#[cfg(feature = "tls-no-provider")]
mod certificate;
#[cfg(feature = "tls-no-provider")]
mod config;
#[cfg(feature = "tls-no-provider")]
mod connector;
#[cfg(feature = "tls-no-provider")]
mod contents;
#[cfg(feature = "tls-no-provider")]
mod ec_key;
#[cfg(feature = "tls-no-provider")]
mod encrypted_key;
#[cfg(feature = "tls-no-provider")]
mod explain;
#[cfg(feature = "tls-no-provider")]
mod formats;
#[cfg(feature = "tls-no-provider")]
mod handshake;
#[cfg(feature = "tls-no-provider")]
mod identity;
#[cfg(feature = "jks")]
mod jks;
#[cfg(feature = "tls-no-provider")]
mod leaf;
#[cfg(not(feature = "tls-no-provider"))]
mod left_out;
#[cfg(feature = "legacy-keys")]
mod legacy_key;
#[cfg(feature = "p521")]
mod p521;
#[cfg(feature = "tls-no-provider")]
mod pem;
#[cfg(feature = "pkcs12")]
mod pkcs12;
#[cfg(feature = "tls-no-provider")]
mod provider;
#[cfg(feature = "tls-no-provider")]
mod refusal;
#[cfg(feature = "oidc")]
mod signing_key;
#[cfg(feature = "tls-no-provider")]
mod verifier;

#[cfg(feature = "fuzzing")]
pub use formats::read_store;
#[cfg(not(feature = "tls-no-provider"))]
pub(crate) use left_out::{Prepared, TlsConnector, rejection};
#[cfg(feature = "oidc")]
pub(crate) use signing_key::signing_key;
#[cfg(feature = "fuzzing")]
pub use verifier::verify_broker;
#[cfg(feature = "tls-no-provider")]
pub(crate) use {
    connector::{Prepared, TlsConnector},
    explain::rejection,
};

/// Why a TLS handshake failed.
pub(crate) struct HandshakeError {
    pub(crate) error: Error,
    /// The peer closed the connection without sending a byte, as a port without TLS does.
    pub(crate) closed_in_silence: bool,
}

#[cfg(feature = "tls-no-provider")]
fn mistake(message: impl Into<String>) -> Error {
    Error::new(crate::ErrorKind::Config, message)
}
