//! Completes an elliptic-curve key that was stored without its public half.
//!
//! Java stores them so, and ring reads only whole pairs. The certificate has the missing half, and
//! ring checks that the two belong together.

use pkcs8::{PrivateKeyInfoRef, SubjectPublicKeyInfoRef};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::ParsedCertificate;

/// The pair as in RFC 5915, if `key` is PKCS#8 around a lone private number.
pub(super) fn completed(
    key: &PrivateKeyDer<'_>,
    certificate: &CertificateDer<'_>,
) -> Option<PrivateKeyDer<'static>> {
    let info = PrivateKeyInfoRef::try_from(key.secret_der()).ok()?;
    let [0x30, _, fields @ ..] = info.private_key.as_bytes() else {
        return None;
    };
    if !matches!(fields, [2, 1, 1, 4, size, number @ ..] if number.len() == usize::from(*size)) {
        return None;
    }
    let public = (ParsedCertificate::try_from(certificate).ok()?).subject_public_key_info();
    let public = SubjectPublicKeyInfoRef::try_from(&*public).ok()?;
    let bits = tagged(
        0x03,
        &[&[0], public.subject_public_key.raw_bytes()].concat(),
    )?;
    let pair = tagged(0x30, &[fields, &tagged(0xa1, &bits)?].concat())?;
    Some(PrivateKeyDer::Sec1(pair.into()))
}

/// A DER value of under 256 bytes, which every key of P-256 and P-384 is.
fn tagged(tag: u8, content: &[u8]) -> Option<Vec<u8>> {
    Some(match u8::try_from(content.len()).ok()? {
        short @ ..0x80 => [&[tag, short], content].concat(),
        long => [&[tag, 0x81, long], content].concat(),
    })
}
