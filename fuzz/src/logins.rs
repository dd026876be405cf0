//! What a new connection reads: a SOCKS5 proxy's replies, a broker's certificates and its SCRAM and
//! Kerberos tokens, a ticket cache, a token endpoint's address and reply, and certificates and keys in
//! PEM, DER, PKCS#12, JKS and JCEKS. Nothing here opens a file or a socket.
//!
//! An input's first byte chooses a check, and its second a variant.

use std::io::Cursor;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::FutureExt;
use steady_kafka_client::rustls::pki_types::{CertificateDer, UnixTime};
use steady_kafka_client::{Credentials, LoginContext, Oidc, Sasl, Tls, fuzzing};
use tokio::io::{self, AsyncReadExt};

use crate::{assert_harmless, joined, pieces};

const SCRAM: u8 = 0;
const ENDPOINT: u8 = 1;
const TOKEN: u8 = 2;
const STORE: u8 = 3;
const CERTIFICATES: u8 = 4;
const KERBEROS: u8 = 5;
const SOCKS: u8 = 6;
const PROXY: u8 = 7;

/// The year 2100, in which the seeds' certificates are valid.
const NOW: Duration = Duration::from_secs(4_102_444_800);

/// The password of every login and store.
pub const PASSWORD: &str = "pencil-sharpener";

/// An impostor never completes a login, and no message holds a secret or can steer a terminal.
pub fn check(data: &[u8]) {
    let &[kind, variant, ref data @ ..] = data else {
        return;
    };
    match kind % 8 {
        SCRAM => scram(variant, data),
        ENDPOINT => url(data, |url| Oidc::new(url, "id", PASSWORD)),
        TOKEN => token([200, 302, 401, 503][usize::from(variant % 4)], data),
        STORE => store(variant, data),
        CERTIFICATES => certificates(variant, data),
        KERBEROS => kerberos(data),
        SOCKS => socks(variant % 2 == 1, data),
        _ => url(data, |url| {
            Oidc::new("https://host/", "id", PASSWORD).proxy(url)
        }),
    }
}

/// The inputs for a file of certificates and keys.
pub fn file(bytes: &[u8]) -> [Vec<u8>; 5] {
    [0, 1, 2, 3, 6].map(|variant| [&[STORE, variant], bytes].concat())
}

/// The inputs for a trusted certificate, a broker's own and its intermediates, in DER.
pub fn chain(certificates: &[Vec<u8>]) -> [Vec<u8>; 2] {
    let counted = |der: &Vec<u8>| [&(der.len() as u16).to_be_bytes(), &der[..]].concat();
    let all = Vec::from_iter(certificates.iter().flat_map(counted));
    [0, 1].map(|variant| [&[CERTIFICATES, variant], &all[..]].concat())
}

/// All but the files and chains, which OpenSSL and keytool make.
pub fn seeds() -> Vec<Vec<u8>> {
    let refusal = format!(r#"{{"error":"invalid_client","error_description":"{PASSWORD}?"}}"#);
    let offer = [&[5, 4, 1, 0xff, 0, 12][..], &[0; 26]].concat();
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
        joined(&[KERBEROS, 0], &[&ticket_cache(), b"", &offer]),
        [
            &[SOCKS, 0],
            &b"\x05\0\x05\0\0\x01\x7f\0\0\x01\0\x01rest"[..],
        ]
        .concat(),
        [
            &[SOCKS, 1],
            &b"\x05\x02\x01\0\x05\0\0\x03\x01a\0\x01rest"[..],
        ]
        .concat(),
        [&[PROXY, 0], &b"http://a%40:b@proxy:3128"[..]].concat(),
    ]
}

/// One ticket with a 128-bit AES key, in version 4 of MIT's format.
fn ticket_cache() -> Vec<u8> {
    let principal = b"\0\0\0\x01\0\0\0\x01\0\0\0\x01R\0\0\0\x01p";
    let key = [&b"\0\x11\0\0\0\x10"[..], &[7; 16]].concat();
    let (times_and_flags, ticket) = ([0; 29], b"\0\0\0\x01t\0\0\0\0");
    let principals = principal.repeat(3);
    [
        &b"\x05\x04\0\0"[..],
        &principals,
        &key,
        &times_and_flags,
        ticket,
    ]
    .concat()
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
fn url(url: &[u8], settings: fn(&str) -> Oidc) {
    let refusal = |url: &str| {
        let mechanism = fuzzing::mechanism(&Sasl::oidc(settings(url)));
        mechanism.err().map(|error| error.to_string())
    };
    if let Some(message) = refusal(&String::from_utf8_lossy(url)) {
        assert_eq!(Some(message), refusal("://"));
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
    let passwords = [4, 1].map(|bit| (variant & bit != 0).then_some(PASSWORD));
    let wants_key = variant & 2 != 0;
    match fuzzing::read_store(bytes, passwords, wants_key) {
        Ok((certificates, key)) => {
            assert!(wants_key || key.is_none());
            let section = |der| {
                let body = BASE64_STANDARD.encode(der);
                format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n")
            };
            let pem: String = certificates.iter().map(section).collect();
            let again = fuzzing::read_store(pem.as_bytes(), [None; 2], true).unwrap_or_default();
            assert_eq!(again, (certificates, None));
        }
        Err(error) => assert_harmless(&error),
    }
}

/// A certificate that is accepted for its issuer is refused after any change, although the client
/// rewrites some certificates before they are checked.
fn certificates(variant: u8, mut data: &[u8]) {
    let mut all = std::iter::from_fn(|| {
        let len = u16::from_be_bytes(data.split_off(..2)?.try_into().unwrap());
        data.split_off(..data.len().min(len.into()))
    });
    let (Some(trusted), Some(own)) = (all.next(), all.next()) else {
        return;
    };
    let intermediates = Vec::from_iter(all.take(4).map(CertificateDer::from));
    let settings = match variant % 2 {
        0 => Tls::new(),
        _ => Tls::new().match_common_name(),
    };
    let is_accepted = |own: &[u8]| {
        let now = UnixTime::since_unix_epoch(NOW);
        let verdict = fuzzing::verify_broker(&settings, trusted, (own, &intermediates), now);
        verdict.is_ok_and(|verdict| verdict.is_ok())
    };
    if is_accepted(own) {
        let choice = crc32c::crc32c_append(variant.into(), own) as usize;
        let mut changed = own.to_vec();
        changed[choice / 8 % own.len()] ^= 1 << (choice % 8);
        assert!(changed == trusted || !is_accepted(&changed));
    }
}

/// The first piece is a ticket cache, and the others are the tokens of a broker that lacks the key.
fn kerberos(data: &[u8]) {
    let mut pieces = pieces(data);
    let mut exchange = match fuzzing::kerberos_exchange(pieces.next().unwrap_or_default()) {
        Ok(exchange) => exchange,
        Err(error) => return assert_harmless(error),
    };
    assert!(exchange.step(b"").unwrap().is_some());
    for token in pieces {
        if let Err(error) = exchange.step(token) {
            assert_harmless(error);
        }
        assert!(!exchange.is_complete());
    }
}

/// A tunnel opens only after a whole reply of success, and all that follows it is the broker's.
fn socks(has_login: bool, replies: &[u8]) {
    let stream = io::join(Cursor::new(replies.to_vec()), io::sink());
    let login = if has_login {
        ("user", PASSWORD)
    } else {
        ("", "")
    };
    let mut tunnel = match fuzzing::socks5_connect(stream, login)
        .now_or_never()
        .unwrap()
    {
        Ok(tunnel) => tunnel,
        Err(error) => return assert_harmless(error),
    };
    let mut from_broker = Vec::new();
    tunnel
        .read_to_end(&mut from_broker)
        .now_or_never()
        .unwrap()
        .unwrap();
    let ([5, 0, 5, 0, 0, address @ ..] | [5, 2, 1, 0, 5, 0, 0, address @ ..]) = replies else {
        panic!("a tunnel opened without the proxy's consent");
    };
    let address_and_port = match *address {
        [1, ..] => 1 + 4 + 2,
        [3, len, ..] => 2 + usize::from(len) + 2,
        _ => 1 + 16 + 2,
    };
    assert_eq!(from_broker, address[address_and_port..]);
}
