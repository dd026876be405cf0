//! Decrypts keys from before PBES2: OpenSSL's traditional PEM, and PBES1 (RFC 8018 and RFC 7292).
//!
//! These are weak, and are only ever read. The ciphers and digests are RustCrypto's.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, InnerIvInit, KeyInit};
use der::Sequence;
use der::asn1::OctetStringRef;
use md5::{Digest, Md5};
use pkcs8::pkcs5::pbes1;
use pkcs12::kdf::{Pkcs12KeyType, derive_key_utf8};
use sha1::Sha1;
use zeroize::Zeroizing;

use super::contents::wrong_key_password;
use super::encrypted_key::{EncryptedKey, checked, unsupported};
use super::mistake;
use crate::error::Result;

/// Java's limit for a key in a store.
const MAX_ITERATIONS: u32 = 5_000_000;

type Bytes = Zeroizing<Vec<u8>>;

/// A block cipher in CBC mode.
#[derive(Clone, Copy)]
pub(super) enum Cipher {
    Des,
    TwoKeyTripleDes,
    TripleDes,
    Rc2,
    Aes128,
    Aes192,
    Aes256,
}

impl Cipher {
    pub(super) fn decrypt(self, key: &[u8], iv: &[u8], data: &[u8]) -> Result<Bytes> {
        fn cbc<C: BlockCipherDecrypt + KeyInit>(
            key: &[u8],
            iv: &[u8],
            data: &[u8],
        ) -> Option<Bytes> {
            let mode =
                cbc::Decryptor::inner_iv_slice_init(C::new_from_slice(key).ok()?, iv).ok()?;
            mode.decrypt_padded_vec::<Pkcs7>(data).ok().map(Bytes::new)
        }
        checked(match self {
            Self::Des => cbc::<des::Des>(key, iv, data),
            Self::TwoKeyTripleDes => cbc::<des::TdesEde2>(key, iv, data),
            Self::TripleDes => cbc::<des::TdesEde3>(key, iv, data),
            Self::Rc2 => cbc::<rc2::Rc2>(key, iv, data),
            Self::Aes128 => cbc::<aes::Aes128>(key, iv, data),
            Self::Aes192 => cbc::<aes::Aes192>(key, iv, data),
            Self::Aes256 => cbc::<aes::Aes256>(key, iv, data),
        })
    }
}

/// `cipher` and `iv` are the two parts of the `DEK-Info` header.
pub(super) fn decrypt_traditional(
    cipher: &str,
    iv: &str,
    data: &[u8],
    password: &str,
) -> Result<Bytes> {
    let (cipher, key_bytes) = match cipher {
        "DES-CBC" => (Cipher::Des, 8),
        "DES-EDE3-CBC" => (Cipher::TripleDes, 24),
        "AES-128-CBC" => (Cipher::Aes128, 16),
        "AES-192-CBC" => (Cipher::Aes192, 24),
        "AES-256-CBC" => (Cipher::Aes256, 32),
        _ => return Err(unsupported()),
    };
    let iv = hex::decode(iv).unwrap_or_default();
    let salt = iv
        .get(..8)
        .ok_or_else(|| mistake("its DEK-Info header is damaged"))?;
    // OpenSSL's EVP_BytesToKey, with MD5 and one round.
    let digest = |last: &[u8]| {
        Md5::new_with_prefix(last)
            .chain_update(password)
            .chain_update(salt)
    };
    let first = digest(&[]).finalize();
    let key = Bytes::new([first, digest(&first).finalize()].concat());
    cipher.decrypt(&key[..key_bytes], &iv, data)
}

pub(super) fn decrypt_pbes1(encrypted: &EncryptedKey<'_>, password: &str) -> Result<Bytes> {
    let (salt, iterations) = salt_and_iterations(encrypted)?;
    let data = encrypted.data.as_bytes();
    let pkcs5 =
        |cipher: Cipher, derived: Bytes| cipher.decrypt(&derived[..8], &derived[8..16], data);
    let pkcs12 = |cipher: Cipher, key_bytes| {
        let derive = |purpose, length| {
            let derived =
                derive_key_utf8::<Sha1>(password, salt, purpose, iterations as i32, length);
            derived.map(Bytes::new).map_err(|_| wrong_key_password())
        };
        let key = derive(Pkcs12KeyType::EncryptionKey, key_bytes)?;
        cipher.decrypt(&key, &derive(Pkcs12KeyType::Iv, 8)?, data)
    };
    let md5 = || pbkdf1::<Md5>(password, salt, iterations);
    let sha1 = || pbkdf1::<Sha1>(password, salt, iterations);
    match encrypted.algorithm.oid {
        pbes1::PBE_WITH_MD5_AND_DES_CBC_OID => pkcs5(Cipher::Des, md5()),
        pbes1::PBE_WITH_MD5_AND_RC2_CBC_OID => pkcs5(Cipher::Rc2, md5()),
        pbes1::PBE_WITH_SHA1_AND_DES_CBC_OID => pkcs5(Cipher::Des, sha1()),
        pbes1::PBE_WITH_SHA1_AND_RC2_CBC_OID => pkcs5(Cipher::Rc2, sha1()),
        pkcs12::PKCS_12_PBE_WITH_SHAAND3_KEY_TRIPLE_DES_CBC => pkcs12(Cipher::TripleDes, 24),
        pkcs12::PKCS_12_PBE_WITH_SHAAND2_KEY_TRIPLE_DES_CBC => pkcs12(Cipher::TwoKeyTripleDes, 16),
        pkcs12::PKCS_12_PBE_WITH_SHAAND128_BIT_RC2_CBC => pkcs12(Cipher::Rc2, 16),
        pkcs12::PKCS_12_PBEWITH_SHAAND40_BIT_RC2_CBC => pkcs12(Cipher::Rc2, 5),
        _ => Err(unsupported()),
    }
}

pub(super) fn salt_and_iterations<'a>(encrypted: &EncryptedKey<'a>) -> Result<(&'a [u8], u32)> {
    #[derive(Sequence)]
    struct Parameters<'a> {
        salt: &'a OctetStringRef,
        iterations: u32,
    }
    let parameters = (encrypted.algorithm.parameters).and_then(|it| it.decode_as().ok());
    let Parameters { salt, iterations } = parameters.ok_or_else(unsupported)?;
    if !(1..=MAX_ITERATIONS).contains(&iterations) {
        return Err(mistake(format!(
            "its key is encrypted with {iterations} iterations, and the limit is 1 to {MAX_ITERATIONS}"
        )));
    }
    Ok((salt.as_bytes(), iterations))
}

/// RFC 8018, section 5.1.
fn pbkdf1<D: Digest>(password: &str, salt: &[u8], iterations: u32) -> Bytes {
    let first = D::new_with_prefix(password).chain_update(salt).finalize();
    Bytes::new(
        (1..iterations)
            .fold(first, |last, _| D::digest(last))
            .to_vec(),
    )
}
