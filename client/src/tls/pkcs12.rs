//! Reads PKCS#12 stores with `p12-keystore`.

use der::asn1::{AnyRef, ObjectIdentifier, OctetStringRef};
use der::{Decode, Encode, Sequence};
use p12_keystore::error::Error::{
    DerError, InvalidPrivateKey, MacError, Pkcs5Error, UnpadError, UnsupportedEncryptionScheme,
    UnsupportedMacAlgorithm,
};
use p12_keystore::{CertificateBag, Pkcs12Archive, PrivateKeyBag};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::contents::{Contents, KeyEntry, Request};
use super::mistake;
use crate::error::Result;

pub(super) fn parse(bytes: &[u8], request: Request<'_>) -> Result<Contents> {
    let password = request.store_password.or(request.key_password);
    let archive = Pkcs12Archive::from_pkcs12(bytes, password.unwrap_or_default());
    let archive = archive.or_else(|error| match error {
        // The store's checksum has passed, and something inside does not decrypt.
        Pkcs5Error(_) | UnpadError | DerError(_) | InvalidPrivateKey => {
            part_by_part(bytes, request).ok_or(error)
        }
        _ => Err(error),
    });
    let archive = archive.map_err(|error| match (error, password) {
        (MacError(_), None) => mistake("it needs a password"),
        (MacError(_), Some(_)) => mistake("the password does not open it"),
        (Pkcs5Error(_) | UnpadError, _) => {
            mistake("the password does not open all of its keys. Check ssl.key.password")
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

/// A store's outer layer (RFC 7292, section 4).
#[derive(Clone, Copy, Sequence)]
struct Pfx<'a> {
    version: u8,
    parts: Data<'a>,
    mac: Option<AnyRef<'a>>,
}

#[derive(Clone, Copy, Sequence)]
struct Data<'a> {
    kind: ObjectIdentifier,
    #[asn1(context_specific = "0")]
    content: &'a OctetStringRef,
}

/// For a store whose keys have a password of their own. The library takes only one password, but
/// Java keeps keys and certificates in separate parts, so each part is read as a store by itself.
fn part_by_part(bytes: &[u8], request: Request<'_>) -> Option<Pkcs12Archive> {
    let store = Pfx::from_der(bytes).ok()?;
    let mut whole = Pkcs12Archive::default();
    for part in Vec::<AnyRef<'_>>::from_der(store.parts.content.as_bytes()).ok()? {
        let content = [part].to_der().ok()?;
        let mut alone = Pfx { mac: None, ..store };
        alone.parts.content = OctetStringRef::new(&content).ok()?;
        let alone = alone.to_der().ok()?;
        let mut passwords = [request.store_password, request.key_password]
            .into_iter()
            .flatten();
        match passwords.find_map(|it| Pkcs12Archive::from_pkcs12(&alone, it).ok()) {
            Some(found) => {
                whole.keys.extend(found.keys);
                whole.certs.extend(found.certs);
            }
            None if request.wants_keys => return None,
            None => {}
        }
    }
    Some(whole).filter(|whole| !whole.certs.is_empty())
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
