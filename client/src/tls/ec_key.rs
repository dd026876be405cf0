//! Completes an elliptic-curve private key that was stored without its public key.
//!
//! Java's keytool stores keys that way, and ring reads only whole pairs. The certificate has the
//! public key, and ring checks that the two belong together.

use pkcs8::der::Encode;
use pkcs8::{PrivateKeyInfoRef, SubjectPublicKeyInfoRef};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::ParsedCertificate;
use sec1::EcPrivateKey;

/// The pair as in RFC 5915, if `key` is PKCS#8 around an elliptic-curve key without a public key.
pub(super) fn with_public_key(
    key: &PrivateKeyDer<'_>,
    certificate: &CertificateDer<'_>,
) -> Option<PrivateKeyDer<'static>> {
    let info = PrivateKeyInfoRef::try_from(key.secret_der()).ok()?;
    let key = EcPrivateKey::try_from(info.private_key.as_bytes()).ok()?;
    if key.public_key.is_some() {
        return None;
    }
    let public = (ParsedCertificate::try_from(certificate).ok()?).subject_public_key_info();
    let public = SubjectPublicKeyInfoRef::try_from(&*public).ok()?;
    let pair = EcPrivateKey {
        public_key: Some(public.subject_public_key.raw_bytes()),
        ..key
    };
    Some(PrivateKeyDer::Sec1(pair.to_der().ok()?.into()))
}
