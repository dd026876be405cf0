//! The formats that certificates and keys come in, told apart by their content.
//!
//! No error quotes the input, which may be a key.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use zeroize::Zeroizing;

use super::config::mistake;
use crate::error::Result;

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
    match bytes {
        [0xfe, 0xed, 0xfe, 0xed, ..] => Err(mistake(conversion("JKS", path))),
        [0xce, 0xce, 0xce, 0xce, ..] => Err(mistake(conversion("JCEKS", path))),
        // A sequence with a long length, which is not text.
        [0x30, length @ 0x80..=0x84, rest @ ..] => {
            match rest.get(usize::from(length & 0x7f)..).unwrap_or_default() {
                [0x02, 0x01, 0x03, ..] => pkcs12(bytes, password, wants_key),
                _ => der(bytes, password, wants_key),
            }
        }
        _ => pem(bytes, password, wants_key),
    }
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
    let completed = |key| super::public_half::completed(key, certificates.first()?);
    let key = key.as_ref().and_then(completed).or(key);
    let certificates = certificates.iter().map(|it| it.to_vec()).collect();
    Ok((certificates, key.map(|key| key.secret_der().to_vec())))
}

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

fn der(bytes: &[u8], password: Option<&str>, wants_key: bool) -> Result<Contents> {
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

/// More lenient than RFC 7468, because PEM in a properties file or an environment variable has
/// lost its line breaks, or has them as `\n`. Dropping NUL bytes reads UTF-16 as well.
fn pem(bytes: &[u8], password: Option<&str>, wants_key: bool) -> Result<Contents> {
    let ascii = bytes.iter().filter(|byte| matches!(byte, 1..=127));
    let text = Zeroizing::new(ascii.map(|&byte| char::from(byte)).collect::<String>());
    if !text.contains("-----BEGIN ") {
        return Err(mistake("it is not PEM, DER or PKCS#12"));
    }
    let mut contents = Contents::default();
    for (number, section) in (1..).zip(text.split("-----BEGIN ").skip(1)) {
        let damaged = || mistake(format!("its PEM section {number} is cut short or damaged"));
        let (label, rest) = section.split_once("-----").ok_or_else(damaged)?;
        let (body, _) = rest.split_once("-----END ").ok_or_else(damaged)?;
        let decode = || {
            let lines = body.split("\\n").flat_map(|line| line.split("\\r"));
            let digits: Zeroizing<String> =
                Zeroizing::new(lines.flat_map(str::split_whitespace).collect());
            BASE64.decode(&*digits).map_err(|_| damaged())
        };
        contents.key = Some(match label {
            "CERTIFICATE" => {
                contents.certificates.push(decode()?.into());
                continue;
            }
            _ if !wants_key || contents.key.is_some() => continue,
            _ if body.contains("Proc-Type:") => return Err(outdated_encryption()),
            "PRIVATE KEY" => PrivateKeyDer::Pkcs8(decode()?.into()),
            "RSA PRIVATE KEY" => PrivateKeyDer::Pkcs1(decode()?.into()),
            "EC PRIVATE KEY" => PrivateKeyDer::Sec1(decode()?.into()),
            "ENCRYPTED PRIVATE KEY" => decrypt(&decode()?, password)?,
            _ => continue,
        });
    }
    Ok(contents)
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
            format!("\u{feff}Bag Attributes\n    friendlyName: é\n{CLEAN}"),
        ];
        for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
            let contents = parse(&bytes, None, true, None).unwrap();
            assert_eq!(contents.certificates, [vec![1, 2, 3, 4, 5, 6].into()]);
            assert_eq!(contents.key.unwrap().secret_der(), [7, 8, 9]);
        }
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
