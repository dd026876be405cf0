//! TLS, on rustls with ring. The provider is passed in, and never installed for the process.

mod settings;

pub(crate) use settings::Source;
pub use settings::Tls;

#[cfg(feature = "tls")]
mod config;
#[cfg(feature = "tls")]
mod connector;
#[cfg(feature = "tls")]
mod explain;
#[cfg(feature = "tls")]
mod formats;
#[cfg(not(feature = "tls"))]
mod left_out;
#[cfg(feature = "tls")]
mod public_half;
#[cfg(feature = "tls")]
mod verifier;

#[cfg(not(feature = "tls"))]
pub(crate) use left_out::{Prepared, TlsConnector, rejection};
#[cfg(feature = "tls")]
pub(crate) use {
    connector::{Prepared, TlsConnector},
    explain::rejection,
};
