//! What a login reads: a broker's SCRAM messages, a token endpoint's address and reply, and
//! certificates and keys in PEM, DER and PKCS#12. Nothing here opens a file or a socket.
//!
//! An input's first byte chooses a check, and its second a variant.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::FutureExt;
use steady_kafka_client::{Credentials, Error, LoginContext, Oidc, Sasl, fuzzing};

use crate::{joined, pieces};

const SCRAM: u8 = 0;
const ENDPOINT: u8 = 1;
const TOKEN: u8 = 2;
const STORE: u8 = 3;

/// The password of every login and store.
pub const PASSWORD: &str = "pencil-sharpener";

/// An impostor never completes a login, and no message holds a secret or can steer a terminal.
pub fn check(data: &[u8]) {
    let &[kind, variant, ref data @ ..] = data else {
        return;
    };
    match kind % 4 {
        SCRAM => scram(variant, data),
        ENDPOINT => endpoint(&String::from_utf8_lossy(data)),
        TOKEN => token([200, 302, 401, 503][usize::from(variant % 4)], data),
        _ => store(variant, data),
    }
}

/// The inputs for a file of certificates and keys.
pub fn file(bytes: &[u8]) -> [Vec<u8>; 4] {
    [0, 1, 2, 3].map(|variant| [&[STORE, variant], bytes].concat())
}

/// All but the files, which OpenSSL makes.
pub fn seeds() -> Vec<Vec<u8>> {
    let refusal = format!(r#"{{"error":"invalid_client","error_description":"{PASSWORD}?"}}"#);
    vec![
        joined(&[SCRAM, 0], &[b"x,s=c2FsdA==,i=4096", b"v=c2lnbmF0dXJl"]),
        joined(
            &[SCRAM, 1],
            &[b"x,s=c2FsdA==,i=4096,x=y", b"e=invalid-proof"],
        ),
        joined(&[SCRAM, 0], &[b"x,s=c2FsdA==,i=1"]),
        [&[ENDPOINT, 0], &b"https://localhost:8443/token?a=b"[..]].concat(),
        [&[ENDPOINT, 0], &b"http://id:secret@[::1]/"[..]].concat(),
        [
            &[TOKEN, 0],
            &br#"{"access_token":"a.b","expires_in":300}"#[..],
        ]
        .concat(),
        [
            &[TOKEN, 0],
            &br#"{"access_token":"a.b","expires_in":"3599"}"#[..],
        ]
        .concat(),
        [&[TOKEN, 2], refusal.as_bytes()].concat(),
    ]
}

fn assert_harmless(error: &Error) {
    let message = error.to_string();
    assert!(!message.contains(char::is_control), "{message:?}");
}

fn scram(variant: u8, data: &[u8]) {
    let scram = [Sasl::scram_sha_256, Sasl::scram_sha_512][usize::from(variant % 2)];
    let mechanism = fuzzing::mechanism(&scram(Credentials::new("user", PASSWORD))).unwrap();
    let mut exchange = mechanism
        .start(LoginContext::new("host"))
        .now_or_never()
        .unwrap()
        .unwrap();
    let first = exchange.step(b"").unwrap().unwrap();

    // The nonce is random, so the target echoes it.
    let nonce = first.strip_prefix(b"n,,n=user,").unwrap();
    let nonce = if variant == u8::MAX { &[] } else { nonce };
    let mut messages = pieces(data);
    let error = match exchange.step(&[nonce, messages.next().unwrap_or_default()].concat()) {
        Ok(proof) => {
            assert!(proof.is_some());
            exchange
                .step(messages.next().unwrap_or_default())
                .unwrap_err()
        }
        Err(error) => error,
    };
    assert_harmless(&error);
    assert!(exchange.step(b"").is_err());
}

/// A URL may hold a secret, so every refusal has the same words.
fn endpoint(url: &str) {
    let refusal = |url| {
        let mechanism = fuzzing::mechanism(&Sasl::oidc(Oidc::new(url, "id", PASSWORD)));
        mechanism.err().map(|error| error.to_string())
    };
    if let Some(message) = refusal(url) {
        assert_eq!(Some(message), refusal(""));
    }
}

fn token(status: u16, body: &[u8]) {
    let settings = Oidc::new("http://localhost/", "id", PASSWORD);
    match fuzzing::read_token_reply(settings, status, body) {
        Ok(_) => assert_eq!(status, 200),
        Err(error) => {
            assert_harmless(&error);
            assert!(!error.to_string().contains(PASSWORD), "{error}");
        }
    }
}

/// Certificates that were found are found again when they are written as PEM.
fn store(variant: u8, bytes: &[u8]) {
    let (password, wants_key) = ((variant & 1 != 0).then_some(PASSWORD), variant & 2 != 0);
    match fuzzing::read_store(bytes, password, wants_key) {
        Ok((certificates, key)) => {
            assert!(wants_key || key.is_none());
            let section = |der| {
                let body = BASE64_STANDARD.encode(der);
                format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n")
            };
            let pem: String = certificates.iter().map(section).collect();
            let again = fuzzing::read_store(pem.as_bytes(), None, true).unwrap_or_default();
            assert_eq!(again, (certificates, None));
        }
        Err(error) => assert_harmless(&error),
    }
}
