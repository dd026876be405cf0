//! The formats that certificates and keys come in, told apart by their content.
//!
//! No error quotes the input, which may be a key.

use std::path::Path;

use pkcs8::EncryptedPrivateKeyInfoRef;
use pkcs8::der::asn1::AnyRef;
use pkcs8::der::{Reader, SliceReader, Tag, Tagged};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::config::mistake;
use super::pem::{Damaged, Encryption, Pem};
use crate::error::Result;
use crate::file;

/// The first bytes of Java's own key stores.
const JAVA_STORES: [(&str, [u8; 4]); 2] = [
    ("JKS", [0xfe, 0xed, 0xfe, 0xed]),
    ("JCEKS", [0xce, 0xce, 0xce, 0xce]),
];

#[derive(Default)]
pub(super) struct Contents {
    /// A key's own certificate comes first.
    pub(super) certificates: Vec<CertificateDer<'static>>,
    pub(super) key: Option<PrivateKeyDer<'static>>,
}

/// Reads `bytes`, which came from `path` if from a file. Keys are skipped unless they are wanted.
pub(super) fn parse(
    bytes: &[u8],
    password: Option<&str>,
    wants_key: bool,
    path: Option<&Path>,
) -> Result<Contents> {
    if let Some((format, _)) = (JAVA_STORES.iter()).find(|(_, magic)| bytes.starts_with(magic)) {
        return Err(mistake(conversion(format, path)));
    }
    if let Some(pem) = Pem::find(&file::text(bytes)) {
        return from_pem(&pem, password, wants_key);
    }
    match first_field(bytes) {
        // A PKCS#12 store opens with its version, 3 (RFC 7292). No key has that version.
        Some(version) if version.decode_as() == Ok(3_u8) => pkcs12(bytes, password, wants_key),
        Some(_) => from_der(bytes, password, wants_key),
        None => Err(mistake(
            "it is not PEM, DER or PKCS#12, or is cut short. PEM must be UTF-8, or UTF-16 with a \
             byte order mark",
        )),
    }
}

/// The first field of the DER sequence that `bytes` start with. Every binary format here is one.
fn first_field(bytes: &[u8]) -> Option<AnyRef<'_>> {
    let first = |bytes| SliceReader::new(bytes).ok()?.decode::<AnyRef<'_>>().ok();
    let sequence = first(bytes).filter(|outer| outer.tag() == Tag::Sequence)?;
    first(sequence.value())
}

#[cfg(feature = "fuzzing")]
type Der = Vec<u8>;

/// The certificates and the key in a file.
#[cfg(feature = "fuzzing")]
pub fn read_store(
    bytes: &[u8],
    password: Option<&str>,
    wants_key: bool,
) -> Result<(Vec<Der>, Option<Der>)> {
    let Contents { certificates, key } = parse(bytes, password, wants_key, None)?;
    let completed = |key| super::ec_key::with_public_key(key, certificates.first()?);
    let key = key.as_ref().and_then(completed).or(key);
    let certificates = certificates.iter().map(|it| it.to_vec()).collect();
    Ok((certificates, key.map(|key| key.secret_der().to_vec())))
}

/// The advice for a store in one of Java's own formats.
fn conversion(format: &str, path: Option<&Path>) -> String {
    let from = path.unwrap_or(Path::new("store"));
    let mut to = from.with_extension("p12");
    if to == from {
        to.set_extension("new.p12");
    }
    let [from, to] = [from, &to].map(|path| {
        let text = path.display().to_string().replace(char::is_control, "?");
        if text
            .chars()
            .all(|c| c.is_alphanumeric() || "/._-".contains(c))
        {
            return text;
        }
        format!("'{}'", text.replace('\'', r"'\''"))
    });
    format!(
        "it is in Java's {format} format. Convert it, and name the new file instead: \
         keytool -importkeystore -srckeystore {from} -srcstoretype {format} \
         -destkeystore {to} -deststoretype PKCS12"
    )
}

fn from_der(bytes: &[u8], password: Option<&str>, wants_key: bool) -> Result<Contents> {
    let mut contents = Contents::default();
    if !wants_key {
        contents.certificates.push(bytes.to_vec().into());
    } else if EncryptedPrivateKeyInfoRef::try_from(bytes).is_ok() {
        contents.key = Some(decrypt(bytes, password)?);
    } else {
        contents.key = PrivateKeyDer::try_from(bytes.to_vec()).ok();
    }
    Ok(contents)
}

fn from_pem(pem: &Pem, password: Option<&str>, wants_key: bool) -> Result<Contents> {
    let damaged = |Damaged| mistake("one of its PEM sections is cut short or damaged");
    let certificates = pem.sections().map_err(damaged)?;
    let keys: Vec<PrivateKeyDer<'static>> = pem.sections().map_err(damaged)?;
    let key = match (keys.into_iter().find(|_| wants_key), pem.encryption()) {
        (Some(key), Some(Encryption::Pkcs8)) => Some(decrypt(key.secret_der(), password)?),
        (Some(_), Some(Encryption::Traditional)) => return Err(outdated_encryption()),
        (key, _) => key,
    };
    Ok(Contents { certificates, key })
}

fn decrypt(der: &[u8], password: Option<&str>) -> Result<PrivateKeyDer<'static>> {
    let encrypted = EncryptedPrivateKeyInfoRef::try_from(der).ok();
    let encrypted = encrypted.filter(|key| key.encryption_algorithm.pbes2().is_some());
    let encrypted = encrypted.ok_or_else(outdated_encryption)?;
    let password = password.ok_or_else(|| mistake("it is encrypted. Set ssl.key.password"))?;
    let key = (encrypted.decrypt(password))
        .map_err(|_| mistake("the password does not open it. Check ssl.key.password"))?;
    Ok(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into()))
}

fn outdated_encryption() -> crate::Error {
    mistake(
        "its key is encrypted in a way older than PBES2. Convert it: \
         openssl pkcs8 -topk8 -v2 aes-256-cbc -in OLD.key -out NEW.key",
    )
}

#[cfg(feature = "pkcs12")]
fn pkcs12(bytes: &[u8], password: Option<&str>, wants_key: bool) -> Result<Contents> {
    use p12_keystore::error::Error::{MacError, Pkcs5Error, UnpadError};

    let archive = p12_keystore::Pkcs12Archive::from_pkcs12(bytes, password.unwrap_or_default());
    let archive = archive.map_err(|error| match (error, password) {
        (MacError(_), None) => mistake("it needs a password"),
        (MacError(_), Some(_)) => mistake("the password does not open it"),
        (Pkcs5Error(_) | UnpadError, _) => {
            mistake("the password does not open its key, which must have the same one as the store")
        }
        (other, _) => mistake(format!("it cannot be read as PKCS#12: {other}")),
    })?;
    let owned = |bag: &p12_keystore::CertificateBag| bag.cert.as_der().to_vec().into();
    let key = match &archive.keys[..] {
        [key] if wants_key => key,
        [_, _, ..] if wants_key => {
            return Err(mistake("it holds several keys. Keep only the client's"));
        }
        _ => {
            let certificates = archive.certs.iter().map(owned).collect();
            return Ok(Contents {
                certificates,
                key: None,
            });
        }
    };

    // Bags have no order, and a Java store also holds trusted certificates of other chains.
    let id = key.local_key_id.as_ref().map(AsRef::as_ref);
    let own = archive
        .certs
        .iter()
        .find(|bag| bag.local_key_id.as_deref() == id);
    let chain = std::iter::successors(own.or(archive.certs.first()), |bag| {
        let issuer = Some(bag.cert.issuer()).filter(|&issuer| issuer != bag.cert.subject())?;
        archive
            .certs
            .iter()
            .find(|other| other.cert.subject() == issuer)
    });
    Ok(Contents {
        certificates: chain.take(archive.certs.len()).map(owned).collect(),
        key: Some(PrivateKeyDer::Pkcs8(key.key.as_der().to_vec().into())),
    })
}

#[cfg(not(feature = "pkcs12"))]
fn pkcs12(_bytes: &[u8], _password: Option<&str>, _wants_key: bool) -> Result<Contents> {
    Err(crate::error::left_out("A PKCS#12 store", "pkcs12"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CLEAN: &str = "-----BEGIN CERTIFICATE-----\nAQID\nBAUG\n-----END CERTIFICATE-----\n\
                         -----BEGIN PRIVATE KEY-----\nBwgJ\n-----END PRIVATE KEY-----\n";

    #[test]
    fn pem_is_read_however_it_was_saved() {
        let utf16 = format!("\u{feff}{CLEAN}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let texts = [
            CLEAN.replace('\n', "\r\n"),
            CLEAN.replace('\n', " "),
            CLEAN.replace('\n', ""),
            CLEAN.replace('\n', "\\r\\n"),
            CLEAN.replace('\n', "\r"),
            CLEAN.replace('\n', "\n\u{a0} "),
            format!("------- chain -------\n{CLEAN}0 more"),
            format!("\u{feff}Bag Attributes\n    friendlyName: é\n{CLEAN}"),
        ];
        for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
            let contents = parse(&bytes, None, true, None).unwrap();
            assert_eq!(contents.certificates, [vec![1, 2, 3, 4, 5, 6].into()]);
            assert_eq!(contents.key.unwrap().secret_der(), [7, 8, 9]);
        }
    }

    #[test]
    fn a_section_without_an_end_is_not_joined_to_the_next() {
        let text = format!("-----BEGIN CERTIFICATE-----\nAQID\n{CLEAN}");
        let error = parse(text.as_bytes(), None, false, None).err().unwrap();
        assert!(error.to_string().contains("cut short"), "{error}");
    }

    #[test]
    fn a_der_key_of_under_128_bytes_is_read() {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
        let contents = parse(key.serialized_der(), None, true, None).unwrap();
        assert_eq!(contents.key.unwrap().secret_der(), key.serialized_der());
    }

    #[test]
    fn a_certificate_is_found_beside_a_key_that_cannot_be_opened() {
        let headers = "KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-256-CBC,00\n\nBwgJ";
        let text = CLEAN.replace("KEY-----\nBwgJ", headers);
        let read = |wants_key| parse(text.as_bytes(), None, wants_key, None);
        assert_eq!(read(false).unwrap().certificates.len(), 1);
        assert!(
            read(true)
                .err()
                .unwrap()
                .to_string()
                .contains("openssl pkcs8")
        );
    }

    #[test]
    fn a_path_in_the_keytool_command_stays_one_word() {
        let command = conversion("JKS", Some(Path::new("my $(keys)'.jks")));
        assert!(
            command.contains(r"-srckeystore 'my $(keys)'\''.jks' "),
            "{command}"
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn pem_that_is_cut_short_never_gives_part_of_a_key(length in 0..CLEAN.len()) {
            match parse(&CLEAN.as_bytes()[..length], None, true, None) {
                Ok(contents) => prop_assert!(contents.key.is_none_or(|key| key.secret_der() == [7, 8, 9])),
                Err(error) => prop_assert!(!error.to_string().contains("Bwg")),
            }
        }

        #[test]
        fn noise_is_no_key_store(noise in prop::collection::vec(any::<u8>(), 0..200)) {
            let bytes = [&[0x30, 0x81, noise.len() as u8 + 3, 2, 1, 3], &noise[..]].concat();
            prop_assert!(parse(&bytes, Some("password"), true, None).is_err());
        }
    }
}
