//! Completes an elliptic-curve private key that was stored without its public key.
//!
//! Java's keytool stores keys that way, and ring reads only whole pairs. The certificate has the
//! public key, and the crypto provider checks that the two belong together.

use der::Encode;
use pkcs8::PrivateKeyInfoRef;
use rustls::pki_types::PrivateKeyDer;
use sec1::EcPrivateKey;

use super::certificate::Certificate;

/// The pair as in RFC 5915, if `key` is an elliptic-curve key without a public key.
pub(super) fn with_public_key(
    key: &PrivateKeyDer<'_>,
    certificate: &Certificate<'_>,
) -> Option<PrivateKeyDer<'static>> {
    let info = PrivateKeyInfoRef::try_from(key.secret_der());
    let key = info.map_or(key.secret_der(), |info| info.private_key.as_bytes());
    let key = EcPrivateKey::try_from(key).ok()?;
    if key.public_key.is_some() {
        return None;
    }
    let pair = EcPrivateKey {
        public_key: Some(certificate.public_key()?.subject_public_key.raw_bytes()),
        ..key
    };
    Some(PrivateKeyDer::Sec1(pair.to_der().ok()?.into()))
}
