//! What the reader of each file format is given, and what it finds.

use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::mistake;
use crate::error::{Error, Result};

/// What a file is read for.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    /// Keys are skipped unless they are wanted.
    pub(super) wants_keys: bool,
    pub(super) store_password: Option<&'a str>,
    pub(super) key_password: Option<&'a str>,
}

impl<'a> Request<'a> {
    /// As in Java, a key that has no password of its own has the store's.
    pub(super) fn password_of_key(&self) -> Result<&'a str> {
        (self.key_password.or(self.store_password))
            .ok_or_else(|| mistake("it is encrypted. Set ssl.key.password"))
    }
}

pub(super) fn wrong_key_password() -> Error {
    mistake("the password does not open it. Check ssl.key.password")
}

#[derive(Default)]
pub(super) struct Contents {
    /// What the file holds as a trust store, or as a chain.
    pub(super) certificates: Vec<CertificateDer<'static>>,
    pub(super) keys: Vec<KeyEntry>,
}

pub(super) struct KeyEntry {
    pub(super) alias: Option<String>,
    pub(super) key: PrivateKeyDer<'static>,
    /// The key's own certificate comes first.
    pub(super) chain: Vec<CertificateDer<'static>>,
}

impl Contents {
    /// A file that is not a store has at most one key, and its certificates are that key's chain.
    pub(super) fn plain(
        certificates: Vec<CertificateDer<'static>>,
        key: Option<PrivateKeyDer<'static>>,
    ) -> Self {
        let entry = |key| KeyEntry {
            alias: None,
            key,
            chain: certificates.clone(),
        };
        Self {
            keys: Vec::from_iter(key.map(entry)),
            certificates,
        }
    }
}
