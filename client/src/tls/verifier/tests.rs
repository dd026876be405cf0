//! Every kind of broker certificate is accepted when it is sound, and refused when it is not.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use der::asn1::{AnyRef, BitStringRef};
use der::{Decode, Encode, Tag};
use p521::ecdsa::signature::hazmat::PrehashSigner;
use p521::pkcs8::EncodePublicKey;
use proptest::prelude::*;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, NameConstraints, date_time_ymd,
};
use rustls::pki_types::{PrivateKeyDer, alg_id};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ServerConfig};
use sha2::{Digest, Sha256, Sha384, Sha512};

use super::*;
use crate::tls::certificate::Signed;
use crate::tls::provider::provider;
use crate::tls::{explain, handshake};

const HOST: &str = "broker.example";
const IS_CA: IsCa = IsCa::Ca(BasicConstraints::Unconstrained);

type Hash = fn(&[u8]) -> Vec<u8>;

/// A curve's size and a seed.
#[derive(Clone, Copy, Debug)]
struct Key(u16, u8);

macro_rules! with_key {
    ($key:expr, |$secret:ident, $curve:ident| $body:expr) => {
        match $key.0 {
            256 => with_key!(p256, $key, $secret, $curve, $body),
            384 => with_key!(p384, $key, $secret, $curve, $body),
            _ => with_key!(p521, $key, $secret, $curve, $body),
        }
    };
    ($name:ident, $key:expr, $secret:ident, $curve:ident, $body:expr) => {{
        use $name as $curve;
        let $secret = $curve::SecretKey::from_slice(&[$key.1; 32]).unwrap();
        $body
    }};
}

impl Key {
    fn public(self) -> Vec<u8> {
        with_key!(self, |secret, curve| secret
            .public_key()
            .to_public_key_der())
        .unwrap()
        .into_vec()
    }

    fn private(self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::Sec1(
            with_key!(self, |secret, curve| secret.to_sec1_der())
                .unwrap()
                .to_vec()
                .into(),
        )
    }

    fn sign(self, digest: &[u8]) -> Vec<u8> {
        with_key!(self, |secret, curve| {
            let signature: curve::ecdsa::Signature = curve::ecdsa::SigningKey::from(secret)
                .sign_prehash(digest)
                .unwrap();
            signature.to_der().as_bytes().to_vec()
        })
    }
}

/// All that goes into a certificate, apart from its issuer.
#[derive(Clone, Debug)]
struct Party {
    params: CertificateParams,
    key: Key,
    is_version_1: bool,
    /// The size of the hash that it signs with.
    hash: u16,
}

impl Party {
    fn new(common_name: &str, names: &[&str], is_ca: IsCa, key: Key) -> Self {
        let mut params =
            CertificateParams::new(Vec::from_iter(names.iter().map(|&it| it.into()))).unwrap();
        params
            .distinguished_name
            .push(DnType::CommonName, common_name);
        params.is_ca = is_ca;
        let (is_version_1, hash) = (false, 256);
        Self {
            params,
            key,
            is_version_1,
            hash,
        }
    }

    fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut changed = self.clone();
        change(&mut changed);
        changed
    }

    /// rcgen lays out the fields. It has neither version 1 nor these algorithms.
    fn issue(&self, subject: &Self) -> CertificateDer<'static> {
        static ANY_KEY: LazyLock<KeyPair> = LazyLock::new(|| KeyPair::generate().unwrap());
        let issuer = Issuer::from_params(&self.params, &*ANY_KEY);
        let draft = subject.params.signed_by(&*ANY_KEY, &issuer).unwrap();
        let (id, digest): (_, Hash) = match self.hash {
            256 => (alg_id::ECDSA_SHA256, |it| Sha256::digest(it).to_vec()),
            384 => (alg_id::ECDSA_SHA384, |it| Sha384::digest(it).to_vec()),
            _ => (alg_id::ECDSA_SHA512, |it| Sha512::digest(it).to_vec()),
        };
        let (algorithm, public_key) = (
            AnyRef::new(Tag::Sequence, &id).unwrap(),
            subject.key.public(),
        );
        let mut body = Certificate::parse(draft.der()).unwrap();
        body.serial_number = AnyRef::new(Tag::Integer, &[1]).unwrap();
        (body.algorithm, body.public_key) = (algorithm, AnyRef::from_der(&public_key).unwrap());
        if subject.is_version_1 {
            (body.version, body.extensions) = (None, None);
        }
        let body = body.to_der().unwrap();
        let signature = self.key.sign(&digest(&body));
        let signature = BitStringRef::from_bytes(&signature)
            .unwrap()
            .to_der()
            .unwrap();
        let [body, signature] = [&body, &signature].map(|der| AnyRef::from_der(der).unwrap());
        Signed {
            body,
            algorithm,
            signature,
        }
        .to_der()
        .unwrap()
        .into()
    }

    fn self_signed(&self) -> CertificateDer<'static> {
        self.issue(self)
    }
}

fn ca(name: &str, seed: u8) -> Party {
    Party::new(name, &[], IS_CA, Key(256, seed))
}

/// An ordinary certificate, and each kind that needs a stand-in.
fn brokers() -> [Party; 5] {
    let broker = |names, is_ca| Party::new(HOST, names, is_ca, Key(256, 9));
    [
        broker(&[HOST], IsCa::NoCa),
        broker(&[HOST], IS_CA),
        broker(&[], IsCa::ExplicitNoCa),
        broker(&[], IS_CA),
        broker(&[], IsCa::NoCa).with(|it| it.is_version_1 = true),
    ]
}

fn lenient() -> Tls {
    Tls::new().match_common_name()
}

fn verifier(tls: &Tls, trusted: &CertificateDer<'static>) -> Verifier {
    Verifier::new(vec![trusted.clone()], &provider().unwrap(), tls).unwrap()
}

/// The message of the error, or nothing if `chain` is accepted.
fn judge(
    tls: &Tls,
    trusted: &CertificateDer<'static>,
    chain: &[CertificateDer<'_>],
    host: &str,
) -> String {
    let (name, now) = (
        host.try_into().unwrap(),
        UnixTime::since_unix_epoch(Duration::from_secs(1_800_000_000)),
    );
    let result = verifier(tls, trusted).verify_server_cert(&chain[0], &chain[1..], &name, &[], now);
    let explained = |error| explain::failed_handshake(&std::io::Error::other(error), host, true);
    result
        .err()
        .map(|error| explained(error).to_string())
        .unwrap_or_default()
}

#[track_caller]
fn assert_refused(message: String, named: &str) {
    assert!(message.contains(named), "{named:?} is not in {message:?}");
}

#[test]
fn every_kind_is_accepted_from_a_root_an_intermediate_or_the_trust_store() {
    let (root, middle) = (ca("root", 1), ca("middle", 2));
    let old_root = root.with(|it| it.is_version_1 = true);
    for broker in brokers() {
        let accepted =
            |trusted, chain: &[_]| assert_eq!(judge(&lenient(), &trusted, chain, HOST), "");
        accepted(root.self_signed(), &[root.issue(&broker)]);
        accepted(
            old_root.self_signed(),
            &[root.issue(&broker), old_root.self_signed()],
        );
        accepted(
            root.self_signed(),
            &[middle.issue(&broker), root.issue(&middle)],
        );
        accepted(broker.self_signed(), &[broker.self_signed()]);
        accepted(
            root.issue(&broker),
            &[root.issue(&broker), root.self_signed()],
        );
    }
}

#[test]
fn every_kind_needs_a_sound_chain_whether_or_not_names_are_checked() {
    let (root, middle) = (ca("root", 1), ca("middle", 2));
    let expire = |it: &mut Party| it.params.not_after = date_time_ymd(2001, 1, 1);
    let postpone = |it: &mut Party| it.params.not_before = date_time_ymd(2999, 1, 1);
    let not_cas = [
        middle.with(|it| it.params.is_ca = IsCa::NoCa),
        middle.with(|it| it.params.is_ca = IsCa::ExplicitNoCa),
        middle.with(|it| it.is_version_1 = true),
        middle.with(|it| it.params.key_usages = vec![KeyUsagePurpose::DigitalSignature]),
    ];
    let last_ca =
        ca("last", 3).with(|it| it.params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
    let trusted = root.self_signed();
    for (broker, tls) in brokers()
        .iter()
        .flat_map(|it| [(it, lenient()), (it, Tls::new().unsafe_skip_name_check())])
    {
        let refused =
            |chain: &[_], named| assert_refused(judge(&tls, &trusted, chain, HOST), named);
        let below = middle.issue(broker);
        refused(&[ca("root", 4).issue(broker)], "did not make");
        refused(
            &[below.clone(), ca("root", 4).issue(&middle)],
            "did not make",
        );
        refused(&[broker.self_signed()], "self-signed");
        refused(
            std::slice::from_ref(&below),
            "before the issuer \"CN=middle\"",
        );
        refused(&[root.issue(&broker.with(expire))], "expired");
        refused(&[root.issue(&broker.with(postpone))], "not valid yet");
        refused(
            &[below.clone(), root.issue(&middle.with(expire))],
            "expired",
        );
        refused(
            &[below.clone(), last_ca.issue(&middle), root.issue(&last_ca)],
            "PathLen",
        );
        for not_ca in &not_cas {
            refused(&[below.clone(), root.issue(not_ca)], "may not sign");
        }
        if !broker.is_version_1 {
            let usage = vec![ExtendedKeyUsagePurpose::ClientAuth];
            let client = broker.with(|it| it.params.extended_key_usages = usage);
            refused(&[root.issue(&client)], "not for servers");
            let pinned = [client.self_signed()];
            assert_refused(judge(&tls, &pinned[0], &pinned, HOST), "not for servers");
        }
        let expired = [broker.with(expire).self_signed()];
        assert_refused(judge(&tls, &expired[0], &expired, HOST), "expired");
        let impostor = [broker.with(|it| it.key.1 = 5).self_signed()];
        assert_refused(
            judge(&tls, &broker.self_signed(), &impostor, HOST),
            "made again",
        );
    }
}

#[test]
fn a_trusted_certificate_that_is_not_a_ca_vouches_only_for_itself() {
    let peer = ca("peer", 1);
    for broker in brokers() {
        for not_ca in [
            peer.with(|it| it.params.is_ca = IsCa::NoCa).self_signed(),
            peer.with(|it| it.params.is_ca = IsCa::ExplicitNoCa)
                .self_signed(),
            peer.with(|it| it.params.key_usages = vec![KeyUsagePurpose::DigitalSignature])
                .self_signed(),
            ca("root", 2).issue(&peer.with(|it| it.is_version_1 = true)),
        ] {
            let message = judge(&lenient(), &not_ca, &[peer.issue(&broker)], HOST);
            assert_refused(message, "may not sign");
        }
    }
}

#[test]
fn every_kind_needs_its_name() {
    let root = ca("root", 1);
    for broker in brokers() {
        for (trusted, shown) in [
            (root.self_signed(), root.issue(&broker)),
            (broker.self_signed(), broker.self_signed()),
        ] {
            let judge = |tls, host| judge(&tls, &trusted, std::slice::from_ref(&shown), host);
            assert_refused(judge(lenient(), "other.example"), "is not for");
            assert_refused(judge(Tls::new(), "other.example"), "is not for");
            assert_eq!(
                judge(Tls::new().unsafe_skip_name_check(), "other.example"),
                ""
            );
            match broker.params.subject_alt_names.is_empty() {
                true => assert_refused(judge(Tls::new(), HOST), "ssl.match.common.name"),
                false => assert_eq!(judge(Tls::new(), HOST), ""),
            }
        }
    }
}

#[test]
fn a_common_name_counts_only_as_a_dns_name_and_only_without_another() {
    let root = ca("root", 1);
    let accepts = |common_name, names: &[&str], host| {
        let shown = root.issue(&Party::new(common_name, names, IsCa::NoCa, Key(256, 9)));
        judge(&lenient(), &root.self_signed(), &[shown], host).is_empty()
    };
    assert!(accepts(HOST, &["10.0.0.1"], HOST));
    assert!(accepts("Kafka broker", &["10.0.0.1"], "10.0.0.1"));
    assert!(accepts("*.Kafka.example", &[], "one.kafka.example"));
    assert!(!accepts("*.kafka.example", &[], "two.one.kafka.example"));
    assert!(!accepts(HOST, &["other.example"], HOST));
    assert!(!accepts("10.0.0.1", &[], "10.0.0.1"));
    assert!(!accepts("broker.example\0.other.example", &[], HOST));
}

#[test]
fn name_constraints_bind_every_kind_and_the_common_name_too() {
    for broker in brokers() {
        for (domain, accepted) in [("example", true), ("elsewhere", false)] {
            let root = ca("root", 1).with(|it| {
                it.params.name_constraints = Some(NameConstraints {
                    permitted_subtrees: vec![GeneralSubtree::DnsName(domain.into())],
                    excluded_subtrees: Vec::new(),
                });
            });
            let message = judge(
                &lenient(),
                &root.self_signed(),
                &[root.issue(&broker)],
                HOST,
            );
            assert_eq!(message.is_empty(), accepted, "{message}");
        }
    }
}

#[test]
fn a_certificate_for_an_address_needs_no_common_name_that_is_a_host_name() {
    let root = ca("root", 1).with(|it| {
        it.params.name_constraints = Some(NameConstraints {
            permitted_subtrees: vec![GeneralSubtree::DnsName("elsewhere".into())],
            excluded_subtrees: Vec::new(),
        });
    });
    let shown = [root.issue(&Party::new(HOST, &["10.0.0.1"], IsCa::NoCa, Key(256, 9)))];
    assert_eq!(
        judge(&lenient(), &root.self_signed(), &shown, "10.0.0.1"),
        ""
    );
    assert_refused(
        judge(&Tls::new(), &root.self_signed(), &shown, HOST),
        "but for 10.0.0.1",
    );
}

#[test]
fn a_ca_may_sign_with_any_curve_and_hash() {
    let [broker, .., old_broker] = brokers();
    for (curve, hash) in [256, 384, 521]
        .into_iter()
        .flat_map(|curve| [256, 384, 512].map(|hash| (curve, hash)))
    {
        let root = ca("root", 1).with(|it| (it.key.0, it.hash) = (curve, hash));
        let (trusted, forger) = (root.self_signed(), root.with(|it| it.key.1 = 2));
        for broker in [&broker, &old_broker] {
            assert_eq!(judge(&lenient(), &trusted, &[root.issue(broker)], HOST), "");
            assert_refused(
                judge(&lenient(), &trusted, &[forger.issue(broker)], HOST),
                "did not make",
            );
        }
    }
}

#[tokio::test]
async fn every_kind_needs_its_own_key_in_the_handshake() {
    let (root, provider) = (ca("root", 1), provider().unwrap());
    let p521 = brokers()[0].with(|it| it.key.0 = 521);
    for broker in brokers().into_iter().chain([p521]) {
        let impostor = Key(broker.key.0, 5);
        for (version, key) in [&TLS12, &TLS13]
            .into_iter()
            .flat_map(|it| [(it, broker.key), (it, impostor)])
        {
            let signer = provider
                .key_provider
                .load_private_key(key.private())
                .unwrap();
            let shown = CertifiedKey::new(vec![root.issue(&broker)], signer);
            let server = (ServerConfig::builder_with_provider(provider.clone())
                .with_protocol_versions(&[version]))
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(shown)));
            let client = (ClientConfig::builder_with_provider(provider.clone())
                .with_protocol_versions(&[version]))
            .unwrap()
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier(&lenient(), &root.self_signed())))
            .with_no_client_auth();
            let (near, far) = tokio::io::duplex(1 << 16);
            let serve = tokio_rustls::TlsAcceptor::from(Arc::new(server)).accept(far);
            let (result, _) =
                tokio::join!(handshake::run(client.into(), Box::new(near), HOST), serve);
            let message = result
                .err()
                .map(|it| it.error.to_string())
                .unwrap_or_default();
            match key.1 == broker.key.1 {
                true => assert_eq!(message, ""),
                false => assert_refused(message, "the key that signed the handshake"),
            }
        }
    }
}

#[test]
fn no_kind_is_accepted_with_a_changed_byte() {
    let root = ca("root", 1);
    let (trusted, sound) = (
        root.self_signed(),
        brokers().map(|broker| root.issue(&broker)),
    );
    let tls = Tls::new().unsafe_skip_name_check();
    proptest!(crate::seeded(), |(place: prop::sample::Index, change in 1..=255_u8)| {
        for certificate in &sound {
            let mut bytes = certificate.to_vec();
            *place.get_mut(&mut bytes) ^= change;
            let chain = [bytes.into()];
            for tls in [&lenient(), &tls] {
                let message = judge(tls, &trusted, &chain, HOST);
                prop_assert!(!message.is_empty() && !message.contains(", 134, "), "{message}");
            }
        }
    });
}
