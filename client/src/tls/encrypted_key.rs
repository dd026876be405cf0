//! Decrypts a PKCS#8 key (RFC 5958). No error quotes the input.

use der::asn1::{AnyRef, OctetStringRef};
use der::{Decode, Sequence, Tag, Tagged};
use pkcs8::AlgorithmIdentifierRef;
use pkcs8::pkcs5::{self, EncryptionScheme, pbes2};
use zeroize::Zeroizing;

use super::contents::wrong_key_password;
use super::mistake;
use crate::error::{Error, Result};

/// An `EncryptedPrivateKeyInfo`, whatever its algorithm.
#[derive(Sequence)]
pub(super) struct EncryptedKey<'a> {
    pub(super) algorithm: AlgorithmIdentifierRef<'a>,
    pub(super) data: &'a OctetStringRef,
}

impl EncryptedKey<'_> {
    pub(super) fn decrypt(&self, password: &str) -> Result<Zeroizing<Vec<u8>>> {
        if self.algorithm.oid != pbes2::PBES2_OID {
            return cfg_select! {
                feature = "legacy-keys" => super::legacy_key::decrypt_pbes1(self, password),
                _ => Err(crate::error::left_out("A key encrypted with PBES1", "legacy-keys")),
            };
        }
        let scheme = EncryptionScheme::try_from(self.algorithm).map_err(|_| unsupported())?;
        match scheme.decrypt(password, self.data.as_bytes()) {
            Err(pkcs5::Error::UnsupportedAlgorithm { .. }) => Err(unsupported()),
            result => checked(result.ok().map(Zeroizing::new)),
        }
    }
}

/// A wrong password leaves valid padding once in 256 times, so the result must also be DER.
pub(super) fn checked(decrypted: Option<Zeroizing<Vec<u8>>>) -> Result<Zeroizing<Vec<u8>>> {
    decrypted
        .filter(|key| AnyRef::from_der(key).is_ok_and(|it| it.tag() == Tag::Sequence))
        .ok_or_else(wrong_key_password)
}

pub(super) fn unsupported() -> Error {
    mistake(
        "its key is encrypted in a way that is not supported. Convert it: \
         openssl pkcs8 -topk8 -v2 aes-256-cbc -in OLD.key -out NEW.key",
    )
}
