//! A broker with a listener for each kind of security, and the CA behind it.

use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::sync::OnceCell;

use super::Cluster;
use crate::process::Scratch;
use crate::{Kdc, V4_4};

/// A certificate authority that lasts as long as a test.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

fn subject(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn authority(name: &str) -> CertificateParams {
    let mut params = subject(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

impl Authority {
    /// A root.
    pub fn new(name: &str) -> Self {
        Self(CertifiedIssuer::self_signed(authority(name), KeyPair::generate().unwrap()).unwrap())
    }

    /// An intermediate CA below this one.
    pub fn delegate(&self, name: &str) -> Self {
        let key = KeyPair::generate().unwrap();
        Self(CertifiedIssuer::signed_by(authority(name), key, &self.0).unwrap())
    }

    /// Its own certificate.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for `name` and its new P-256 key, both as PEM.
    pub fn issue(&self, name: &str) -> (String, String) {
        let key = KeyPair::generate().unwrap().serialize_pem();
        (self.certify(name, &key), key)
    }

    /// A certificate for a key in PKCS#8 PEM.
    pub fn certify(&self, name: &str, key: &str) -> String {
        let key = KeyPair::from_pem(key).unwrap();
        subject(name).signed_by(&key, &self.0).unwrap().pem()
    }
}

/// One Kafka 4.4 broker, whose certificate names `localhost` alone.
///
/// | Listener | Needs |
/// |---|---|
/// | `TLS` | TLS |
/// | `MUTUAL`, `MUTUAL12` | a client certificate, in TLS 1.3 and 1.2 |
/// | `SASL` | TLS and any mechanism; tokens are unsigned JWTs |
/// | `BRIEF` | the same, and a login lasts 2 s |
/// | `CLEAR` | PLAIN without TLS |
/// | `KERBEROS` | a ticket from the shared [`Kdc`], without TLS, and a login lasts 2 s |
/// | `KERBEROSTLS` | TLS and such a ticket |
pub struct SecureBroker {
    /// The broker, whose usual listener is plaintext.
    pub kafka: Cluster,
    /// The CA that it trusts and is signed by.
    pub ca: Authority,
    dir: Scratch,
}

impl SecureBroker {
    /// A user of PLAIN and SCRAM.
    pub const USER: &str = "orders";
    /// That user's password, with characters that SCRAM must leave alone.
    pub const PASSWORD: &str = "s3cr et/pa$s=w0rd+";
    /// A second user of PLAIN and that user's password.
    pub const OTHER: (&str, &str) = ("billing", "an0ther");

    /// The one that all tests share, started on first use.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<SecureBroker> = OnceCell::const_new();
        SHARED.get_or_init(Self::start).await
    }

    /// A listener's address.
    pub fn address(&self, listener: &str) -> String {
        format!("localhost:{}", self.kafka.listener_port(0, listener))
    }

    /// The CA's certificate, as a PEM file.
    pub fn ca_file(&self) -> PathBuf {
        self.dir.path().join("ca.pem")
    }

    async fn start() -> Self {
        let (dir, ca) = (Scratch::new(), Authority::new("test-ca"));
        let [ca_file, key_store] = ["ca.pem", "broker.pem"].map(|name| dir.path().join(name));
        let (certificate, key) = ca.issue("localhost");
        std::fs::write(&ca_file, ca.pem()).unwrap();
        std::fs::write(&key_store, key + &certificate).unwrap();
        let mut plan = Cluster::builder(V4_4)
            .listener("TLS", "SSL")
            .listener("MUTUAL", "SSL")
            .listener("MUTUAL12", "SSL")
            .listener("SASL", "SASL_SSL")
            .listener("BRIEF", "SASL_SSL")
            .listener("CLEAR", "SASL_PLAINTEXT")
            .property("ssl.keystore.type", "PEM")
            .property("ssl.keystore.location", key_store.display())
            .property("ssl.truststore.type", "PEM")
            .property("ssl.truststore.location", ca_file.display())
            .property("delegation.token.secret.key", "made up for the tests")
            .property("listener.name.mutual.ssl.client.auth", "required")
            .property("listener.name.mutual12.ssl.client.auth", "required")
            .property("listener.name.mutual12.ssl.enabled.protocols", "TLSv1.2")
            .property(
                "sasl.enabled.mechanisms",
                "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            )
            .property("listener.name.clear.sasl.enabled.mechanisms", "PLAIN");

        let (user, password, (other, other_password)) = (Self::USER, Self::PASSWORD, Self::OTHER);
        let users = format!("user_{user}=\"{password}\" user_{other}=\"{other_password}\"");
        let modules = [
            ("plain", "plain.Plain", &*users),
            ("scram-sha-256", "scram.Scram", ""),
            ("scram-sha-512", "scram.Scram", ""),
            (
                "oauthbearer",
                "oauthbearer.OAuthBearer",
                "unsecuredLoginStringClaim_sub=\"broker\"",
            ),
        ];
        for (mechanism, module, options) in modules {
            let jaas =
                format!("org.apache.kafka.common.security.{module}LoginModule required {options};");
            for listener in ["sasl", "brief", "clear"] {
                let key = format!("listener.name.{listener}.{mechanism}.sasl.jaas.config");
                plan = plan.property(&key, &jaas);
            }
            let key = format!("listener.name.brief.{mechanism}.connections.max.reauth.ms");
            plan = plan.property(&key, 2000);
        }
        for bits in [256, 512] {
            let credential = format!("SCRAM-SHA-{bits}=[name={user},password=\"{password}\"]");
            plan = plan.format_flags(["--add-scram", &credential]);
        }
        let kdc = Kdc::shared().await;
        let plan = kdc.listener(plan, "KERBEROSTLS", "SASL_SSL");
        let plan = kdc.listener(plan, "KERBEROS", "SASL_PLAINTEXT").property(
            "listener.name.kerberos.gssapi.connections.max.reauth.ms",
            2000,
        );
        let kafka = plan.launch(None).await;
        Self { kafka, ca, dir }
    }
}
