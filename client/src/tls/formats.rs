//! The formats that certificates and keys come in, told apart by their content.
//!
//! No error quotes the input, which may be a key.

use der::asn1::AnyRef;
use der::{Decode, Reader, SliceReader, Tag, Tagged};
use rustls::pki_types::PrivateKeyDer;

use super::contents::{Contents, Request};
use super::encrypted_key::EncryptedKey;
use super::mistake;
use super::pem::{Damaged, Encryption, Pem};
use crate::error::Result;
use crate::file;

/// The first bytes of a JKS store and of a JCEKS store.
const JAVA_STORES: [[u8; 4]; 2] = [[0xfe, 0xed, 0xfe, 0xed], [0xce, 0xce, 0xce, 0xce]];

pub(super) fn is_java_store(bytes: &[u8]) -> bool {
    JAVA_STORES.iter().any(|magic| bytes.starts_with(magic))
}

pub(super) fn parse(bytes: &[u8], request: Request<'_>) -> Result<Contents> {
    if is_java_store(bytes) {
        return cfg_select! {
            feature = "jks" => super::jks::parse(bytes, request),
            _ => Err(crate::error::left_out("A JKS or JCEKS store", "jks")),
        };
    }
    if let Some(pem) = Pem::find(&file::text(bytes)) {
        return from_pem(&pem, request);
    }
    match first_field(bytes) {
        // A PKCS#12 store opens with its version, 3 (RFC 7292). No key has that version.
        Some(version) if version.decode_as() == Ok(3_u8) => cfg_select! {
            feature = "pkcs12" => super::pkcs12::parse(bytes, request),
            _ => Err(crate::error::left_out("A PKCS#12 store", "pkcs12")),
        },
        Some(_) => from_der(bytes, request),
        None => Err(mistake(
            "it is not PEM, DER, PKCS#12 or JKS, or is cut short. PEM must be UTF-8, or UTF-16 \
             with a byte order mark",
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

/// The certificates and the first key in a file.
#[cfg(feature = "fuzzing")]
pub fn read_store(
    bytes: &[u8],
    [store_password, key_password]: [Option<&str>; 2],
    wants_keys: bool,
) -> Result<(Vec<Der>, Option<Der>)> {
    let request = Request {
        wants_keys,
        store_password,
        key_password,
    };
    let Contents { certificates, keys } = parse(bytes, request)?;
    let key = keys.first().map(|entry| {
        let own = (entry.chain.first()).and_then(|der| super::certificate::Certificate::parse(der));
        let completed = own.and_then(|own| super::ec_key::with_public_key(&entry.key, &own));
        completed
            .as_ref()
            .unwrap_or(&entry.key)
            .secret_der()
            .to_vec()
    });
    Ok((certificates.iter().map(|it| it.to_vec()).collect(), key))
}

fn from_der(bytes: &[u8], request: Request<'_>) -> Result<Contents> {
    if !request.wants_keys {
        return Ok(Contents::plain(vec![bytes.to_vec().into()], None));
    }
    let key = match EncryptedKey::from_der(bytes) {
        Ok(encrypted) => Some(decrypt(&encrypted, request)?),
        Err(_) => PrivateKeyDer::try_from(bytes.to_vec()).ok(),
    };
    Ok(Contents::plain(Vec::new(), key))
}

fn from_pem(pem: &Pem, request: Request<'_>) -> Result<Contents> {
    let damaged = |Damaged| mistake("one of its PEM sections is cut short or damaged");
    let certificates = pem.sections().map_err(damaged)?;
    // These are not read as plain ones, because they may also list what is to be distrusted.
    if certificates.is_empty() && !request.wants_keys && pem.has_section("TRUSTED CERTIFICATE") {
        return Err(mistake(
            "its certificates have OpenSSL's trust settings, which are not read. Give a plain \
             bundle, or convert one certificate: openssl x509 -in OLD -out NEW",
        ));
    }
    let keys: Vec<PrivateKeyDer<'static>> = pem.sections().map_err(damaged)?;
    let key = match (
        keys.into_iter().find(|_| request.wants_keys),
        pem.encryption(),
    ) {
        (Some(key), Some(Encryption::Pkcs8)) => {
            let encrypted = EncryptedKey::from_der(key.secret_der());
            Some(decrypt(&encrypted.map_err(|_| damaged(Damaged))?, request)?)
        }
        #[cfg(feature = "legacy-keys")]
        (Some(key), Some(Encryption::Traditional { cipher, iv })) => {
            let (data, password) = (key.secret_der(), request.password_of_key()?);
            let key = super::legacy_key::decrypt_traditional(cipher, iv, data, password)?;
            PrivateKeyDer::try_from(key.to_vec()).ok()
        }
        #[cfg(not(feature = "legacy-keys"))]
        (Some(_), Some(Encryption::Traditional { .. })) => {
            return Err(crate::error::left_out(
                "A key in OpenSSL's traditional encryption",
                "legacy-keys",
            ));
        }
        (key, _) => key,
    };
    Ok(Contents::plain(certificates, key))
}

fn decrypt(encrypted: &EncryptedKey<'_>, request: Request<'_>) -> Result<PrivateKeyDer<'static>> {
    let key = encrypted.decrypt(request.password_of_key()?)?;
    Ok(PrivateKeyDer::Pkcs8(key.to_vec().into()))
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
            let contents = parse(&bytes, KEYS).unwrap();
            assert_eq!(contents.certificates, [vec![1, 2, 3, 4, 5, 6].into()]);
            assert_eq!(contents.keys[0].key.secret_der(), [7, 8, 9]);
        }
    }

    #[test]
    fn a_section_without_an_end_is_not_joined_to_the_next() {
        let text = format!("-----BEGIN CERTIFICATE-----\nAQID\n{CLEAN}");
        let error = parse(text.as_bytes(), KEYS).err().unwrap();
        assert!(error.to_string().contains("cut short"), "{error}");
    }

    #[test]
    fn a_certificate_with_trust_settings_is_refused_by_name() {
        let text = CLEAN.replace("CERTIFICATE", "TRUSTED CERTIFICATE");
        let certificates = Request {
            wants_keys: false,
            ..KEYS
        };
        let error = parse(text.as_bytes(), certificates).err().unwrap();
        assert!(error.to_string().contains("trust settings"), "{error}");
    }

    #[test]
    fn a_der_key_of_under_128_bytes_is_read() {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
        let contents = parse(key.serialized_der(), KEYS).unwrap();
        assert_eq!(contents.keys[0].key.secret_der(), key.serialized_der());
    }

    #[test]
    fn a_certificate_is_found_beside_a_key_that_cannot_be_opened() {
        let headers = "KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: RC4,00\n\nBwgJ";
        let text = CLEAN.replace("KEY-----\nBwgJ", headers);
        let certificates = Request {
            wants_keys: false,
            ..KEYS
        };
        assert_eq!(
            parse(text.as_bytes(), certificates)
                .unwrap()
                .certificates
                .len(),
            1
        );
        assert!(parse(text.as_bytes(), KEYS).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn pem_that_is_cut_short_never_gives_part_of_a_key(length in 0..CLEAN.len()) {
            match parse(&CLEAN.as_bytes()[..length], KEYS) {
                Ok(contents) => prop_assert!(contents.keys.iter().all(|it| it.key.secret_der() == [7, 8, 9])),
                Err(error) => prop_assert!(!error.to_string().contains("Bwg")),
            }
        }

        #[test]
        fn noise_is_no_key_store(noise in prop::collection::vec(any::<u8>(), 0..200)) {
            let bytes = [&[0x30, 0x81, noise.len() as u8 + 3, 2, 1, 3], &noise[..]].concat();
            prop_assert!(parse(&bytes, KEYS).is_err());
        }
    }
}
