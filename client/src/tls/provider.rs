//! Chooses the crypto provider.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

use crate::error::Result;

/// The process's provider, or else ring: of rustls's own two it needs the least to build.
///
/// Nothing is added to the process's provider, since its algorithms may be a policy, as with FIPS.
pub(super) fn provider() -> Result<Arc<CryptoProvider>> {
    if let Some(installed) = CryptoProvider::get_default() {
        return Ok(installed.clone());
    }
    cfg_select! {
        feature = "p521" => Ok(super::p521::RING_WITH_P521.clone()),
        feature = "tls" => Ok(Arc::new(ring())),
        _ => Err(super::mistake(
            "TLS needs a crypto provider, and this build has none. Turn on steady-kafka's \"tls\" \
             feature, or call `install_default` on a rustls provider before connecting",
        )),
    }
}

#[cfg(feature = "tls")]
#[allow(
    deprecated,
    reason = "rustls marks ring for its lack of post-quantum key exchange"
)]
pub(super) fn ring() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}
