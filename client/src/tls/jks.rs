//! Reads Java's JKS and JCEKS stores, which differ only in how they encrypt a key.
//!
//! A store is a header, its entries, and a SHA-1 digest of the password and all before it. The
//! formats have no specification but the JDK, so the tests read what `keytool` writes.

use bytes::Buf;
use der::Decode;
use der::asn1::ObjectIdentifier;
use md5::Md5;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sha1::{Digest, Sha1};
use zeroize::Zeroizing;

use super::contents::{Contents, KeyEntry, Request, wrong_key_password};
use super::encrypted_key::EncryptedKey;
use super::legacy_key::{self, Cipher};
use super::mistake;
use crate::error::{Annotate, Error, Result, printable};

const SHA1_BYTES: usize = 20;
const JKS_PROTECTOR: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.42.2.17.1.1");
const JCEKS_PROTECTOR: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.42.2.19.1");

const PRIVATE_KEY: u32 = 1;
const TRUSTED_CERTIFICATE: u32 = 2;
const SECRET_KEY: u32 = 3;

pub(super) fn parse(bytes: &[u8], request: Request<'_>) -> Result<Contents> {
    let (body, digest) = bytes.split_last_chunk::<SHA1_BYTES>().ok_or_else(damaged)?;
    let entries = entries(body)?;
    // As in Java, a store is read without this check if no password is given.
    if let Some(password) = request.store_password {
        let keyed = Sha1::new_with_prefix(utf16(password)).chain_update("Mighty Aphrodite");
        if keyed.chain_update(body).finalize() != *digest {
            return Err(mistake("the password does not open it, or it is damaged"));
        }
    }
    let mut contents = Contents::default();
    for Entry { alias, key, chain } in entries {
        // Java trusts a key's own certificate, and not the rest of its chain.
        contents.certificates.extend(chain.first().cloned());
        if let Some(key) = key.filter(|_| request.wants_keys) {
            let key = decrypt(key, request)
                .map_err(|error| error.context(format_args!("its key {:?}", printable(&alias))))?;
            let alias = Some(alias);
            contents.keys.push(KeyEntry { alias, key, chain });
        }
    }
    Ok(contents)
}

struct Entry<'a> {
    alias: String,
    /// Still encrypted.
    key: Option<&'a [u8]>,
    chain: Vec<CertificateDer<'static>>,
}

fn entries(body: &[u8]) -> Result<Vec<Entry<'_>>> {
    let mut input = Input(body);
    let (_magic, version) = (input.number()?, input.number()?);
    if !matches!(version, 1 | 2) {
        return Err(damaged());
    }
    let mut entries = Vec::new();
    for _ in 0..input.number()? {
        let (tag, alias, _created) = (input.number()?, input.text()?, input.take(8)?);
        let (key, certificates) = match tag {
            PRIVATE_KEY => (Some(input.block()?), input.number()?),
            TRUSTED_CERTIFICATE => (None, 1),
            // It is a serialized Java object, which has no length to skip it by.
            SECRET_KEY => {
                return Err(mistake(format!(
                    "it holds the secret key {:?}, which only Java can read. Convert the store: \
                     keytool -importkeystore -srckeystore OLD -srcstoretype JCEKS \
                     -destkeystore NEW -deststoretype PKCS12",
                    printable(&alias)
                )));
            }
            _ => return Err(damaged()),
        };
        let chain = (0..certificates).map(|_| input.certificate(version));
        let chain = chain.collect::<Result<_>>()?;
        entries.push(Entry { alias, key, chain });
    }
    Some(entries)
        .filter(|_| input.0.is_empty())
        .ok_or_else(damaged)
}

/// What is left to read, in the encodings of Java's `DataOutputStream`.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(damaged)
    }

    fn number(&mut self) -> Result<u32> {
        Ok(self.take(4)?.get_u32())
    }

    fn block(&mut self) -> Result<&'a [u8]> {
        let length = self.number()?;
        self.take(length as usize)
    }

    fn text(&mut self) -> Result<String> {
        let length = self.take(2)?.get_u16();
        Ok(String::from_utf8_lossy(self.take(length.into())?).into())
    }

    fn certificate(&mut self, version: u32) -> Result<CertificateDer<'static>> {
        if version == 2 {
            let _type = self.text()?;
        }
        Ok(self.block()?.to_vec().into())
    }
}

fn damaged() -> Error {
    mistake(
        "it begins as a Java key store, but is cut short or damaged. \
         Check that it was not copied or filtered as text",
    )
}

fn utf16(password: &str) -> Zeroizing<Vec<u8>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(2 * password.len()));
    bytes.extend(password.encode_utf16().flat_map(u16::to_be_bytes));
    bytes
}

fn decrypt(der: &[u8], request: Request<'_>) -> Result<PrivateKeyDer<'static>> {
    let encrypted = EncryptedKey::from_der(der).map_err(|_| damaged())?;
    let password = request.password_of_key()?;
    let key = match encrypted.algorithm.oid {
        JKS_PROTECTOR => decrypt_jks(encrypted.data.as_bytes(), &utf16(password)),
        JCEKS_PROTECTOR => decrypt_jceks(&encrypted, password.as_bytes()),
        _ => encrypted.decrypt(password),
    };
    Ok(PrivateKeyDer::Pkcs8(key?.to_vec().into()))
}

/// `data` is a salt, the key XORed with a stream of digests, and a digest of the key.
fn decrypt_jks(data: &[u8], password: &[u8]) -> Result<Zeroizing<Vec<u8>>> {
    let (salt, rest) = data.split_first_chunk::<SHA1_BYTES>().ok_or_else(damaged)?;
    let (encrypted, check) = rest.split_last_chunk::<SHA1_BYTES>().ok_or_else(damaged)?;
    let digest = |bytes: &[u8]| -> [u8; SHA1_BYTES] {
        (Sha1::new_with_prefix(password)
            .chain_update(bytes)
            .finalize())
        .into()
    };
    let stream = std::iter::successors(Some(digest(salt)), |last| Some(digest(last))).flatten();
    let mut key = Zeroizing::new(encrypted.to_vec());
    key.iter_mut()
        .zip(stream)
        .for_each(|(byte, mask)| *byte ^= mask);
    (digest(&key) == *check)
        .then_some(key)
        .ok_or_else(wrong_key_password)
}

/// Java's `PBEWithMD5AndTripleDES`: each half of the salt gives half of the key and IV.
fn decrypt_jceks(encrypted: &EncryptedKey<'_>, password: &[u8]) -> Result<Zeroizing<Vec<u8>>> {
    let (salt, iterations) = legacy_key::salt_and_iterations(encrypted)?;
    let mut salt: [u8; 8] = salt.try_into().map_err(|_| damaged())?;
    if salt[..4] == salt[4..] {
        salt[..4].reverse();
    }
    let mut secret = Zeroizing::new(Vec::with_capacity(32));
    for half in salt.chunks(4) {
        let digest = |bytes: &[u8]| {
            Md5::new_with_prefix(bytes)
                .chain_update(password)
                .finalize()
        };
        secret.extend((1..iterations).fold(digest(half), |last, _| digest(&last)));
    }
    let (key, iv) = secret.split_at(24);
    Cipher::TripleDes.decrypt(key, iv, encrypted.data.as_bytes())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const KEYS: Request<'_> = Request {
        wants_keys: true,
        store_password: None,
        key_password: Some("password"),
    };

    /// A store of trusted certificates, with a digest of zeros.
    fn store(certificates: &[Vec<u8>]) -> Vec<u8> {
        let mut bytes = b"\xfe\xed\xfe\xed\0\0\0\x02".to_vec();
        bytes.extend((certificates.len() as u32).to_be_bytes());
        for certificate in certificates {
            bytes.extend(b"\0\0\0\x02\0\x02ca\0\0\0\0\0\0\0\0\0\x05X.509");
            bytes.extend((certificate.len() as u32).to_be_bytes());
            bytes.extend(certificate);
        }
        [bytes, vec![0; SHA1_BYTES]].concat()
    }

    fn certificates() -> impl Strategy<Value = Vec<Vec<u8>>> {
        prop::collection::vec(prop::collection::vec(any::<u8>(), 0..40), 1..4)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_store_is_read_whole_or_not_at_all(all in certificates(), cut: prop::sample::Index) {
            let bytes = store(&all);
            let found = parse(&bytes, KEYS).unwrap().certificates;
            prop_assert_eq!(Vec::from_iter(found.iter().map(|it| it.to_vec())), all);
            prop_assert!(parse(&bytes[..cut.index(bytes.len())], KEYS).is_err());
        }

        #[test]
        fn no_changed_byte_gives_a_key_or_a_panic(
            all in certificates(),
            place: prop::sample::Index,
            byte in prop::sample::select(&[0_u8, 1, 3, 0x7f, 0xff]),
        ) {
            let mut bytes = store(&all);
            *place.get_mut(&mut bytes) = byte;
            prop_assert!(parse(&bytes, KEYS).ok().is_none_or(|found| found.keys.is_empty()));
        }
    }
}
