//! Reads or signs an assertion (KIP-1139). The cryptography is the TLS provider's.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use pkcs8::der::Decode;
use pkcs8::der::asn1::UintRef;
use rustls::SignatureScheme::{ECDSA_NISTP256_SHA256, RSA_PKCS1_SHA256};
use rustls::sign::Signer;
use serde_json::{Map, Value};
use zeroize::Zeroizing;

use super::Assertion;
use super::assertion::AssertionOrigin;
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::file;
use crate::secret::Secret;
use crate::tls::{self, Source};

const MAX_FILE_BYTES: usize = 1 << 20;

type Members = Map<String, Value>;

/// The assertion for one request.
pub(super) async fn produce(assertion: Assertion) -> Result<Secret> {
    let work = tokio::task::spawn_blocking(move || match &assertion.origin {
        AssertionOrigin::File(path) => read_signed(path),
        AssertionOrigin::Key(key) => sign(&assertion, key),
    });
    (work.await).map_err(|why| Error::new(ErrorKind::Credentials, why.to_string()))?
}

fn read(what: &str, path: &Path) -> Result<Zeroizing<Vec<u8>>> {
    file::read(path, MAX_FILE_BYTES)
        .map_err(|why| mistake(file::unreadable(what, path, &why)).with_source(why))
}

/// Anything but a token stays on this machine: the path may be that of a private key. Errors are
/// retriable, since the program that writes the file may be replacing it.
fn read_signed(path: &Path) -> Result<Secret> {
    let bytes = read("the assertion file", path);
    let text = file::text(&bytes.map_err(|error| error.with_kind(ErrorKind::Credentials))?);
    let token = text.trim();
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.=".contains(&byte);
    if token.bytes().all(is_allowed) && token.matches('.').count() >= 2 {
        return Ok(Secret::new(token));
    }
    let message = format!("the assertion file {path:?} must hold one JSON Web Token and no more");
    Err(Error::new(ErrorKind::Credentials, message))
}

fn sign(assertion: &Assertion, key: &Source) -> Result<Secret> {
    let (signer, algorithm) = signer(assertion, key)?;
    let (mut header, mut claims) = match &assertion.template {
        Some(path) => template(path)?,
        None => Default::default(),
    };
    merge(&mut header, &assertion.header)?;
    merge(&mut claims, &assertion.claims)?;
    header.insert("alg".into(), algorithm.into());
    header.entry("typ").or_insert("JWT".into());

    let now = (SystemTime::now().duration_since(UNIX_EPOCH)).unwrap_or_default();
    let times = [
        ("iat", now),
        ("nbf", now.saturating_sub(assertion.backdating)),
        ("exp", now.saturating_add(assertion.lifetime)),
    ];
    claims.extend(times.map(|(name, time)| (name.into(), time.as_secs().into())));
    if assertion.has_unique_id {
        claims.insert("jti".into(), unique_id()?.into());
    }

    let encoded = |members| URL_SAFE_NO_PAD.encode(Value::Object(members).to_string());
    let signed = [header, claims].map(encoded).join(".");
    let signature = match (signer.sign(signed.as_bytes()).ok(), signer.scheme()) {
        (Some(der), ECDSA_NISTP256_SHA256) => fixed_width(&der),
        (signature, _) => signature,
    };
    let signature = signature.ok_or_else(|| mistake("the assertion could not be signed"))?;
    let signature = URL_SAFE_NO_PAD.encode(signature);
    Ok(Secret::new(format!("{signed}.{signature}")))
}

/// What signs with the key, and the name of its algorithm.
fn signer(assertion: &Assertion, key: &Source) -> Result<(Box<dyn Signer>, &'static str)> {
    const WHAT: &str = "the assertion's key";
    let (name, bytes) = match key {
        Source::File(path) => (format!("{WHAT} {path:?}"), read(WHAT, path)?),
        Source::Inline(pem) => (WHAT.into(), Zeroizing::new(pem.expose().into())),
    };
    let password = assertion.key_password.as_ref().map(Secret::expose);
    let key = tls::signing_key(&bytes, password).map_err(|error| {
        let passphrase = "sasl.oauthbearer.assertion.private.key.passphrase";
        let message = error.to_string().replace("ssl.key.password", passphrase);
        error.reworded(message).context(&name)
    })?;
    let signer = key.and_then(|key| key.choose_scheme(&[RSA_PKCS1_SHA256, ECDSA_NISTP256_SHA256]));
    let signer = signer.ok_or_else(|| {
        mistake(format!(
            "{name} must be an RSA key of 2048 to 4096 bits, or a P-256 key that is stored with \
             its public key, as OpenSSL stores it"
        ))
    })?;
    let algorithm = match signer.scheme() {
        RSA_PKCS1_SHA256 => "RS256",
        _ => "ES256",
    };
    match assertion.algorithm {
        Some(named) if named != algorithm => Err(mistake(format!(
            "{name} signs with {algorithm}, but sasl.oauthbearer.assertion.algorithm is {named}"
        ))),
        _ => Ok((signer, algorithm)),
    }
}

/// The header and the claims in a template file.
fn template(path: &Path) -> Result<(Members, Members)> {
    let text = file::text(&read("the assertion's template", path)?);
    let invalid = |why: &str| {
        mistake(format!(
            "the assertion's template {path:?} {why}. Write it as \
             {{\"header\": {{...}}, \"payload\": {{...}}}}"
        ))
    };
    let mut parts: BTreeMap<String, Members> = serde_json::from_str(&text)
        .map_err(|why| invalid(&format!("is not valid at line {}", why.line())))?;
    let [header, claims] = ["header", "payload"].map(|part| parts.remove(part).unwrap_or_default());
    match parts.is_empty() {
        true => Ok((header, claims)),
        false => Err(invalid("has a member other than header and payload")),
    }
}

/// Where a template and a setting differ, Java takes the first and librdkafka the second. Either
/// choice could name another subject than was meant, so that is an error.
fn merge(template: &mut Members, settings: &BTreeMap<&'static str, String>) -> Result<()> {
    for (&name, value) in settings {
        if template.entry(name).or_insert(value.as_str().into()) != value {
            return Err(mistake(format!(
                "the assertion's template and a setting give different values for {name:?}. \
                 Keep one of the two"
            )));
        }
    }
    Ok(())
}

/// A random UUID, as Java's client sends and Microsoft Entra asks for.
fn unique_id() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|why| mistake(format!("no random numbers: {why}")))?;
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
    let digits = format!("{:032x}", u128::from_be_bytes(bytes));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &digits[range]);
    Ok(groups.join("-"))
}

/// TLS writes an ECDSA signature in DER. A token has its two numbers side by side, in 32 bytes each
/// (RFC 7518, section 3.4).
fn fixed_width(der: &[u8]) -> Option<Vec<u8>> {
    let mut signature = Vec::new();
    for number in Vec::<UintRef<'_>>::from_der(der).ok()? {
        let padding = 32_usize.checked_sub(number.as_bytes().len())?;
        signature.extend(std::iter::repeat_n(0, padding));
        signature.extend(number.as_bytes());
    }
    Some(signature)
}

fn mistake(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}

#[cfg(test)]
#[cfg(feature = "tls")]
mod tests {
    use pkcs8::der::Encode;
    use proptest::prelude::*;
    use serde_json::json;
    use tempfile::NamedTempFile;

    use super::*;

    fn file_with(text: &str) -> NamedTempFile {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        file
    }

    fn key_pem() -> String {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
        key.unwrap().serialize_pem()
    }

    async fn parts(assertion: Assertion) -> [Value; 2] {
        let token = produce(assertion).await.unwrap();
        let mut parts = token.expose().split('.');
        let mut next = || URL_SAFE_NO_PAD.decode(parts.next().unwrap()).unwrap();
        [next(), next()].map(|part| serde_json::from_slice(&part).unwrap())
    }

    #[tokio::test]
    async fn a_template_adds_members_and_cannot_change_the_algorithm_or_the_times() {
        let template = json!({
            "header": {"x5t": "print", "alg": "none"},
            "payload": {"iss": "me", "exp": 1, "groups": ["a"]},
        });
        let template = file_with(&format!("\u{feff}{template}\r\n"));
        let assertion = Assertion::from_key_pem(key_pem()).template_file(template.path());
        let assertion = assertion.key_id("k1").issuer("me").subject("a \"b\"");
        let [header, claims] = parts(assertion.clone()).await;
        assert_eq!(
            header,
            json!({"alg": "ES256", "typ": "JWT", "kid": "k1", "x5t": "print"})
        );
        let (now, id) = (claims["iat"].as_u64().unwrap(), &claims["jti"]);
        let expected = json!({
            "iss": "me", "sub": "a \"b\"", "groups": ["a"],
            "iat": now, "nbf": now - 60, "exp": now + 300, "jti": id,
        });
        assert_eq!(claims, expected);
        assert_ne!(&parts(assertion).await[1]["jti"], id);
    }

    #[tokio::test]
    async fn each_mistake_is_named_and_shows_no_secret() {
        let pem = key_pem();
        let key = || Assertion::from_key_pem(&pem);
        let edwards = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
        let [key_file, other_subject, flat, broken] = [
            &*pem,
            r#"{"payload": {"sub": "other"}}"#,
            r#"{"claims": {}}"#,
            "{\n\"header\": \"hunter2\"}",
        ]
        .map(file_with);
        let mistakes = [
            (Assertion::from_file(key_file.path()), "one JSON Web Token"),
            (Assertion::from_file("hunter2.".repeat(20)), "Give its path"),
            (Assertion::from_key_file("no/such.key"), "no/such.key"),
            (Assertion::from_key_pem("hunter2"), "not PEM"),
            (Assertion::from_key_pem(edwards.serialize_pem()), "P-256"),
            (
                Assertion {
                    algorithm: Some("RS256"),
                    ..key()
                },
                "signs with ES256",
            ),
            (
                key().subject("me").template_file(other_subject.path()),
                "different values for \"sub\"",
            ),
            (key().template_file(flat.path()), "other than header"),
            (key().template_file(broken.path()), "line 2"),
        ];
        for (assertion, named) in mistakes {
            let error = format!("{:?}", produce(assertion).await.unwrap_err());
            assert!(error.contains(named), "{error}");
            assert!(!error.contains("hunter2") && !error.contains(&pem[30..60]));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_number_of_any_length_takes_32_bytes(mut signature in [any::<[u8; 32]>(), any::<[u8; 32]>()], zeros in [0..4_usize, 0..4_usize]) {
            for (number, zeros) in signature.iter_mut().zip(zeros) {
                number[..zeros].fill(0);
            }
            let der = Vec::from_iter(signature.iter().map(|number| UintRef::new(number).unwrap())).to_der();
            prop_assert_eq!(fixed_width(&der.unwrap()), Some(signature.concat()));
        }
    }
}
