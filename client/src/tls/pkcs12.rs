//! Reads PKCS#12 stores with `p12-keystore`.

use p12_keystore::error::Error::{
    MacError, Pkcs5Error, UnpadError, UnsupportedEncryptionScheme, UnsupportedMacAlgorithm,
};
use p12_keystore::{CertificateBag, Pkcs12Archive, PrivateKeyBag};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::contents::{Contents, KeyEntry, Request};
use super::mistake;
use crate::error::Result;

pub(super) fn parse(bytes: &[u8], request: Request<'_>) -> Result<Contents> {
    let password = request.store_password.or(request.key_password);
    let archive = Pkcs12Archive::from_pkcs12(bytes, password.unwrap_or_default());
    let archive = archive.map_err(|error| match (error, password) {
        (MacError(_), None) => mistake("it needs a password"),
        (MacError(_), Some(_)) => mistake("the password does not open it"),
        (Pkcs5Error(_) | UnpadError, _) => {
            mistake("the password does not open its key, which must have the same one as the store")
        }
        (UnsupportedEncryptionScheme | UnsupportedMacAlgorithm, _) => mistake(
            "it is protected with an algorithm that is not supported. Export it again with AES",
        ),
        (other, _) => mistake(format!("it cannot be read as PKCS#12: {other}")),
    })?;
    let entry = |bag: &PrivateKeyBag| KeyEntry {
        alias: bag.friendly_name.clone(),
        key: PrivateKeyDer::Pkcs8(bag.key.as_der().to_vec().into()),
        chain: chain(bag, &archive.certs),
    };
    let keys = archive.keys.iter().filter(|_| request.wants_keys);
    Ok(Contents {
        certificates: archive.certs.iter().map(owned).collect(),
        keys: keys.map(entry).collect(),
    })
}

/// Bags have no order, and a store also holds the certificates of other chains.
fn chain(key: &PrivateKeyBag, all: &[CertificateBag]) -> Vec<CertificateDer<'static>> {
    let id = key.local_key_id.as_ref().map(AsRef::as_ref);
    let own = all.iter().find(|bag| bag.local_key_id.as_deref() == id);
    let chain = std::iter::successors(own.or(all.first()), |bag| {
        let issuer = Some(bag.cert.issuer()).filter(|&issuer| issuer != bag.cert.subject())?;
        all.iter().find(|other| other.cert.subject() == issuer)
    });
    chain.take(all.len()).map(owned).collect()
}

fn owned(bag: &CertificateBag) -> CertificateDer<'static> {
    bag.cert.as_der().to_vec().into()
}
