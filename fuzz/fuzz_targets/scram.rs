//! A broker that does not know the password never completes a SCRAM login.

#![no_main]

use futures::FutureExt;
use libfuzzer_sys::fuzz_target;
use steady_kafka_client::{Credentials, LoginContext, Sasl, internal};

fuzz_target!(|input: (bool, bool, &[u8], &[u8])| {
    let (is_512, is_valid, challenge, verdict) = input;
    let scram = [Sasl::scram_sha_256, Sasl::scram_sha_512][usize::from(is_512)];
    let mechanism = internal::mechanism(&scram(Credentials::new("user", "pencil"))).unwrap();
    let mut exchange = mechanism
        .start(LoginContext::new("host"))
        .now_or_never()
        .unwrap()
        .unwrap();
    let first = exchange.step(b"").unwrap().unwrap();

    // The nonce is random, so the target echoes it. A valid start lets the verdict be reached.
    let nonce = first.strip_prefix(b"n,,n=user,").unwrap();
    let start: &[u8] = if is_valid {
        b"x,s=c2FsdA==,i=4096"
    } else {
        b""
    };
    if let Ok(proof) = exchange.step(&[nonce, start, challenge].concat()) {
        assert!(proof.is_some());
        assert!(exchange.step(verdict).is_err());
    }
});
