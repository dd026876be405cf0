//! TLS, on rustls. It uses the process's crypto provider if there is one, and never installs one.

mod settings;

pub(crate) use settings::Source;
pub use settings::Tls;

#[cfg(feature = "tls-no-provider")]
mod config;
#[cfg(feature = "tls-no-provider")]
mod connector;
#[cfg(feature = "tls-no-provider")]
mod ec_key;
#[cfg(feature = "tls-no-provider")]
mod explain;
#[cfg(feature = "tls-no-provider")]
mod formats;
#[cfg(not(feature = "tls-no-provider"))]
mod left_out;
#[cfg(feature = "tls-no-provider")]
mod pem;
#[cfg(feature = "tls-no-provider")]
mod verifier;

#[cfg(feature = "fuzzing")]
pub use formats::read_store;
#[cfg(not(feature = "tls-no-provider"))]
pub(crate) use left_out::{Prepared, TlsConnector, rejection};
#[cfg(feature = "tls-no-provider")]
pub(crate) use {
    connector::{Prepared, TlsConnector},
    explain::rejection,
};
