//! SCRAM (RFC 5802), as Kafka speaks it: no channel binding, and the password as raw UTF-8
//! without SASLprep.
//!
//! A login is complete only once the broker has proved that it knows the password too.

use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::{BoxFuture, Credentials, LoginContext, SaslExchange, SaslMechanism, failure};
use crate::error::{Error, ErrorKind, Result, printable};
use crate::secret::Secret;

/// Fewer iterations would make the proof cheap to crack. Kafka allows at most 16,384, and many
/// more would block the thread for long.
const ITERATIONS: RangeInclusive<u32> = 4096..=65_536;

type Key = Zeroizing<Vec<u8>>;

/// The functions of RFC 5802 for one hash.
pub(super) struct Hash {
    mechanism: &'static str,
    digest: fn(&[u8]) -> Key,
    hmac: fn(&[u8], &[u8]) -> Key,
    salted: fn(&[u8], &[u8], u32) -> Key,
}

pub(super) const SHA_256: Hash = Hash::of::<Sha256>("SCRAM-SHA-256");
pub(super) const SHA_512: Hash = Hash::of::<Sha512>("SCRAM-SHA-512");

impl Hash {
    const fn of<D: EagerHash>(mechanism: &'static str) -> Self {
        Self {
            mechanism,
            digest: |data| D::digest(data).to_vec().into(),
            hmac: |key, data| match Hmac::<D>::new_from_slice(key) {
                Ok(mac) => mac.chain_update(data).finalize().as_bytes().to_vec().into(),
                Err(_) => unreachable!("HMAC takes a key of any length"),
            },
            salted: |password, salt, iterations| {
                let mut key = Key::new(vec![0; <D as Digest>::output_size()]);
                pbkdf2::pbkdf2_hmac::<D>(password, salt, iterations, &mut key);
                key
            },
        }
    }
}

pub(super) struct Scram(pub(super) &'static Hash, pub(super) Credentials);

impl SaslMechanism for Scram {
    fn name(&self) -> &str {
        self.0.mechanism
    }

    fn start<'a>(&'a self, _: LoginContext<'a>) -> BoxFuture<'a, Result<Box<dyn SaslExchange>>> {
        Box::pin(async {
            let (username, password) = self.1.current().await?;
            // Never the client's injected seed: a nonce must not repeat.
            let mut nonce = [0; 24];
            getrandom::fill(&mut nonce).map_err(|error| {
                Error::new(ErrorKind::Credentials, format!("no random nonce: {error}"))
            })?;
            let mut exchange = Exchange::new(self.0, &username, password, BASE64.encode(nonce));
            if self.1.is_token {
                // KIP-48: the broker then looks the name up among its delegation tokens.
                exchange.first += ",tokenauth=true";
            }
            Ok(Box::new(exchange) as _)
        })
    }
}

struct Exchange {
    hash: &'static Hash,
    password: Secret,
    nonce: String,
    /// The first message, without its header.
    first: String,
    state: State,
}

enum State {
    Start,
    AwaitingChallenge,
    AwaitingSignature(Key),
    Over,
}

impl Exchange {
    fn new(hash: &'static Hash, username: &str, password: Secret, nonce: String) -> Self {
        let username = username.replace('=', "=3D").replace(',', "=2C");
        Self {
            hash,
            password,
            first: format!("n={username},r={nonce}"),
            nonce,
            state: State::Start,
        }
    }

    /// The final message, and the signature that the broker must answer it with.
    fn prove(&self, challenge: &str) -> Result<(String, Key)> {
        let malformed = || failure("the broker's SCRAM challenge is malformed");
        let mut fields = challenge.split(',');
        let mut field =
            |name| (fields.next().and_then(|f| f.strip_prefix(name))).ok_or_else(malformed);
        let nonce = field("r=")?;
        let salt = BASE64.decode(field("s=")?).map_err(|_| malformed())?;
        let iterations = field("i=")?.parse().map_err(|_| malformed())?;
        if !nonce.starts_with(&self.nonce) || nonce == self.nonce {
            return Err(failure(
                "the broker's SCRAM nonce does not extend the client's",
            ));
        }
        if !ITERATIONS.contains(&iterations) {
            let (least, most) = ITERATIONS.into_inner();
            return Err(failure(format!(
                "the broker asks for {iterations} SCRAM iterations. \
                 Store the credential again with {least} to {most}"
            )));
        }

        let Hash {
            digest,
            hmac,
            salted,
            ..
        } = self.hash;
        let salted = salted(self.password.expose().as_bytes(), &salt, iterations);
        // "biws" is the header "n,," in base 64.
        let unproved = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{unproved}", self.first);
        let client_key = hmac(&salted, b"Client Key");
        let signature = hmac(&digest(&client_key), transcript.as_bytes());
        let proof: Vec<_> = client_key
            .iter()
            .zip(&*signature)
            .map(|(a, b)| a ^ b)
            .collect();
        let expected = hmac(&hmac(&salted, b"Server Key"), transcript.as_bytes());
        Ok((format!("{unproved},p={}", BASE64.encode(proof)), expected))
    }
}

fn verify(verdict: &str, expected: &[u8]) -> Result<()> {
    let first = verdict.split(',').next().unwrap_or_default();
    if let Some(reason) = first.strip_prefix("e=") {
        return Err(failure(printable(reason)));
    }
    match first.strip_prefix("v=").map(|text| BASE64.decode(text)) {
        Some(Ok(signature)) if signature.ct_eq(expected).into() => Ok(()),
        _ => Err(failure(
            "the broker could not prove that it knows the password, so it may be an impostor",
        )),
    }
}

impl SaslExchange for Exchange {
    fn step(&mut self, from_broker: &[u8]) -> Result<Option<Vec<u8>>> {
        let state = std::mem::replace(&mut self.state, State::Over);
        let text = str::from_utf8(from_broker)
            .map_err(|_| failure("the broker's SCRAM message is not text"))?;
        let (message, next) = match state {
            State::Start => (format!("n,,{}", self.first), State::AwaitingChallenge),
            State::AwaitingChallenge => {
                let (message, expected) = self.prove(text)?;
                (message, State::AwaitingSignature(expected))
            }
            State::AwaitingSignature(expected) => return verify(text, &expected).map(|()| None),
            State::Over => return Err(failure("the SCRAM exchange is over")),
        };
        self.state = next;
        Ok(Some(message.into()))
    }
}

#[cfg(test)]
mod tests;
