use proptest::prelude::*;

use super::*;

// The example in RFC 7677, section 3.
const NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
const BOTH_NONCES: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";
const PROOF: &str = "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
const SIGNATURE: &str = "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

fn begun(hash: &'static Hash, username: &str, password: &str) -> (Exchange, String) {
    let mut exchange = Exchange::new(hash, username, Secret::new(password), NONCE.into());
    let first = reply(&mut exchange, "").unwrap().unwrap();
    (exchange, first)
}

fn reply(exchange: &mut Exchange, to: &str) -> Result<Option<String>> {
    let message = exchange.step(to.as_bytes())?;
    Ok(message.map(|bytes| String::from_utf8(bytes).unwrap()))
}

fn completes(hash: &'static Hash, password: &str, proof: &str, signature: &str) {
    let (mut exchange, first) = begun(hash, "user", password);
    assert_eq!(first, format!("n,,n=user,r={NONCE}"));
    let last = reply(&mut exchange, &format!("r={BOTH_NONCES},s={SALT},i=4096"));
    assert_eq!(
        last.unwrap().unwrap(),
        format!("c=biws,r={BOTH_NONCES},p={proof}")
    );
    assert_eq!(
        reply(&mut exchange, &format!("v={signature}")).unwrap(),
        None
    );
}

#[test]
fn the_exchange_of_rfc_7677_is_reproduced() {
    completes(&SHA_256, "pencil", PROOF, SIGNATURE);
}

/// The expected values are from Python's hashlib. SASLprep would drop the soft hyphen.
#[test]
fn a_password_is_neither_escaped_nor_normalised() {
    let proof =
        "XgS+NeDEtl0VsoIYJ06rcUa8+gMgoXPnQGMtzRhT0dT1ZdF7KkuzOIJ6jHGE8+7q4wV685dCx6Mqykkf/Oy95A==";
    let signature =
        "gpkfq5muUNmCXD5txipNBECufSENtxWoQ+uKnUTedckwxT+XFw88LxgNo2I8XKl38pRCWi2AycZjtp/24ANykQ==";
    completes(&SHA_512, "pä=ss,\u{ad}word", proof, signature);
}

#[test]
fn a_challenge_that_would_weaken_or_stall_the_login_is_refused() {
    let challenges = [
        (format!("r=other{NONCE},s={SALT},i=4096"), "nonce"),
        (format!("r={NONCE},s={SALT},i=4096"), "nonce"),
        (format!("r={BOTH_NONCES},s={SALT},i=1"), "iterations"),
        (
            format!("r={BOTH_NONCES},s={SALT},i=4000000000"),
            "iterations",
        ),
        (format!("r={BOTH_NONCES},s=*,i=4096"), "malformed"),
        (
            format!("m=must,r={BOTH_NONCES},s={SALT},i=4096"),
            "malformed",
        ),
        (format!("v={SIGNATURE}"), "malformed"),
        (String::new(), "malformed"),
    ];
    for (challenge, named) in challenges {
        let (mut exchange, _) = begun(&SHA_256, "user", "pencil");
        let error = reply(&mut exchange, &challenge).unwrap_err();
        assert!(error.to_string().contains(named), "{challenge}: {error}");
        assert!(reply(&mut exchange, "").is_err());
    }
}

#[test]
fn a_broker_that_does_not_know_the_password_is_refused() {
    for verdict in ["", "v=", &format!("v={PROOF}"), "e=invalid-proof"] {
        let (mut exchange, _) = begun(&SHA_256, "user", "pencil");
        reply(&mut exchange, &format!("r={BOTH_NONCES},s={SALT},i=4096")).unwrap();
        let error = reply(&mut exchange, verdict).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Authentication);
    }
}

#[tokio::test]
async fn each_login_has_a_nonce_of_its_own() {
    let scram = Scram(&SHA_256, Credentials::new("user", "pencil"));
    let first = async || {
        scram
            .start(crate::LoginContext::new("host"))
            .await
            .unwrap()
            .step(b"")
            .unwrap()
    };
    assert_ne!(first().await, first().await);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_user_name_stays_one_field(username in "([a-zé=,]|=2C|=3D|,r=){1,12}") {
        let (_, first) = begun(&SHA_256, &username, "pencil");
        let fields: Vec<_> = first.split(',').collect();
        prop_assert_eq!(fields.len(), 4);
        prop_assert_eq!(fields[2][2..].replace("=2C", ",").replace("=3D", "="), username);
    }

    #[test]
    fn a_challenge_without_the_nonce_gets_no_proof(
        challenge in "([rsime]=[ -~]{0,8},?|i=4096|s=c2FsdA==,|\\PC){0,6}",
    ) {
        prop_assert!(reply(&mut begun(&SHA_256, "user", "pencil").0, &challenge).is_err());
    }

    #[test]
    fn only_the_exact_signature_passes(
        expected in any::<[u8; 32]>(), bit in 0usize..256, length in 0usize..32,
    ) {
        let passes = |signature: &[u8]| verify(&format!("v={}", BASE64.encode(signature)), &expected).is_ok();
        let mut flipped = expected;
        flipped[bit / 8] ^= 1 << (bit % 8);
        prop_assert!(passes(&expected) && !passes(&flipped) && !passes(&expected[..length]));
    }
}
