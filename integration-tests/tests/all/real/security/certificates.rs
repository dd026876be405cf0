//! Keys and stores as OpenSSL and keytool write them.

use std::path::PathBuf;
use std::sync::Arc;

use steady_kafka_client::internal::{self, Lane};
use steady_kafka_client::{Client, ErrorKind, Result, Tls};
use steady_kafka_integration_tests::{Authority, SecureBroker};
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::{WRONG, patient, refused, trusting};

/// A directory with `ca.pem`, `client.key`, and `client.pem`, whose chain has an intermediate CA.
struct Files(tempfile::TempDir);

impl Files {
    fn new(broker: &SecureBroker) -> Self {
        let files = Self(tempfile::tempdir().unwrap());
        let intermediate = broker.ca.delegate("intermediate");
        let (certificate, key) = intermediate.issue("client");
        files.write("ca.pem", &broker.ca.pem());
        files.write("client.pem", &(certificate + &intermediate.pem()));
        files.write("client.key", &key);
        files
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    async fn run(&self, line: &str) {
        let (program, args) = line.split_once(' ').unwrap();
        let in_jdk =
            std::env::var_os("JAVA_HOME").map(|home| PathBuf::from(home).join("bin").join(program));
        let program = in_jdk
            .filter(|path| path.exists())
            .unwrap_or(program.into());
        let mut command = tokio::process::Command::new(program);
        command.env(
            "JAVA_TOOL_OPTIONS",
            "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        );
        let output = command
            .args(args.split_whitespace())
            .current_dir(&self.0)
            .output();
        let output = output.await.unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
    }

    /// Connects with properties that are separated by spaces, and where `@` is this directory.
    async fn admit(&self, broker: &SecureBroker, listener: &str, properties: &str) {
        let text = properties
            .replace(' ', "\n")
            .replace('@', &format!("{}/", self.0.path().display()));
        let builder = patient(&broker.address(listener));
        let builder = builder
            .properties(format!("security.protocol=SSL\n{text}"))
            .unwrap();
        builder
            .connect()
            .await
            .unwrap_or_else(|error| panic!("{properties}: {error}"));
    }
}

const EXPORT: &str =
    "openssl pkcs12 -export -in client.pem -inkey client.key -passout pass:changeit";

#[tokio::test]
async fn every_kind_of_key_is_accepted() {
    let broker = SecureBroker::shared().await;
    let files = Files::new(broker);
    for (name, algorithm) in [
        ("rsa", "RSA -pkeyopt rsa_keygen_bits:2048"),
        ("ed", "ED25519"),
    ] {
        files
            .run(&format!(
                "openssl genpkey -out {name}.key -algorithm {algorithm}"
            ))
            .await;
        let certificate = broker.ca.certify(name, &files.read(&format!("{name}.key")));
        files.write(&format!("{name}.pem"), &certificate);
    }
    let encrypt = "openssl pkcs8 -topk8 -in client.key -passout pass:changeit";
    files
        .run(&format!("{encrypt} -v2 aes-256-cbc -out aes.key"))
        .await;
    files
        .run(&format!(
            "{encrypt} -v2 des3 -v2prf hmacWithSHA1 -out des.key"
        ))
        .await;
    files
        .run(&format!(
            "{encrypt} -v2 aes-128-cbc -outform DER -out aes.der"
        ))
        .await;
    files
        .run("openssl pkey -in client.key -traditional -out sec1.key")
        .await;
    files
        .run("openssl pkey -in client.key -outform DER -out key.der")
        .await;
    files
        .run("openssl pkey -in rsa.key -traditional -out pkcs1.key")
        .await;
    let pairs = [
        "client.key",
        "aes.key",
        "des.key",
        "aes.der",
        "sec1.key",
        "key.der",
    ]
    .map(|key| ("client", key));
    for (owner, key) in
        pairs
            .into_iter()
            .chain([("rsa", "rsa.key"), ("rsa", "pkcs1.key"), ("ed", "ed.key")])
    {
        let properties = format!(
            "ssl.ca.location=@ca.pem ssl.certificate.location=@{owner}.pem \
             ssl.key.location=@{key} ssl.key.password=changeit"
        );
        files.admit(broker, "MUTUAL", &properties).await;
    }

    files.write(
        "both.pem",
        &(files.read("aes.key") + &files.read("client.pem")),
    );
    let both = "ssl.ca.location=@ca.pem ssl.keystore.location=@both.pem ssl.key.password=changeit";
    files.admit(broker, "MUTUAL12", both).await;

    let [ca, chain, key] =
        ["ca.pem", "client.pem", "aes.key"].map(|f| files.read(f).trim().replace('\n', " \\\n "));
    let inline = format!(
        "security.protocol=SSL\nssl.truststore.certificates={ca}\n\
         ssl.keystore.certificate.chain={chain}\nssl.keystore.key={key}\nssl.key.password=changeit"
    );
    patient(&broker.address("MUTUAL"))
        .properties(inline)
        .unwrap()
        .connect()
        .await
        .unwrap();
}

#[tokio::test]
async fn every_kind_of_store_is_accepted() {
    let broker = SecureBroker::shared().await;
    let files = Files::new(broker);
    let import = "-importcert -noprompt -file ca.pem -storepass changeit -storetype PKCS12";
    let copy = "-importkeystore -srckeystore openssl.p12 -srcstorepass changeit \
                -deststorepass changeit -deststoretype PKCS12";
    files.run(&format!("{EXPORT} -out openssl.p12")).await;
    files
        .run("openssl pkcs12 -export -nokeys -in ca.pem -passout pass:changeit -out openssl.trust")
        .await;
    // Java 8 wrote stores with RC2, triple DES and SHA-1.
    for (name, flag) in [("keytool", ""), ("legacy", "-J-Dkeystore.pkcs12.legacy")] {
        files
            .run(&format!("keytool {flag} {import} -keystore {name}.trust"))
            .await;
        files
            .run(&format!("keytool {flag} {copy} -destkeystore {name}.p12"))
            .await;
    }
    files
        .run(&format!("keytool {import} -keystore keytool.p12"))
        .await;
    for name in ["openssl", "keytool", "legacy"] {
        let properties = format!(
            "ssl.truststore.location=@{name}.trust ssl.truststore.password=changeit \
             ssl.keystore.location=@{name}.p12 ssl.keystore.password=changeit"
        );
        files.admit(broker, "MUTUAL", &properties).await;
    }
    files
        .run("openssl x509 -in ca.pem -outform DER -out ca.der")
        .await;
    files.admit(broker, "TLS", "ssl.ca.location=@ca.der").await;
    files.admit(broker, "TLS", "ssl.ca.location=@").await;
}

#[tokio::test]
async fn an_elliptic_curve_key_that_keytool_made_is_accepted() {
    let broker = SecureBroker::shared().await;
    for bits in [256, 384] {
        let files = Files::new(broker);
        let generate = format!(
            "keytool -genkeypair -keyalg EC -groupname secp{bits}r1 -dname CN=client \
             -storetype PKCS12 -storepass changeit -keystore java.p12"
        );
        // The CA signs for a whole pair, which OpenSSL works out.
        for line in [
            &generate,
            "openssl pkcs12 -in java.p12 -passin pass:changeit -nodes -nocerts -out half.key",
            "openssl ec -in half.key -out pair.key",
            "openssl pkcs8 -topk8 -nocrypt -in pair.key -out client.key",
        ] {
            files.run(line).await;
        }
        let certificate = broker.ca.certify("client", &files.read("client.key"));
        files.write("client.pem", &certificate);
        let properties = "ssl.ca.location=@ca.pem ssl.certificate.location=@client.pem \
                          ssl.keystore.location=@java.p12 ssl.keystore.password=changeit";
        files.admit(broker, "MUTUAL", properties).await;
    }
}

#[tokio::test]
async fn a_jks_store_is_refused_with_a_command_that_works() {
    let broker = SecureBroker::shared().await;
    let files = Files::new(broker);
    files.run("keytool -importcert -noprompt -file ca.pem -storepass changeit -storetype JKS -keystore trust.jks").await;
    let builder = |name| {
        patient(&broker.address("TLS")).tls(Tls::new().trust_store(files.path(name), "changeit"))
    };
    let message = refused(builder("trust.jks"), "JKS").await.to_string();
    let command = &message[message.find("keytool").unwrap()..];
    files
        .run(&format!(
            "{command} -srcstorepass changeit -deststorepass changeit"
        ))
        .await;
    builder("trust.p12").connect().await.unwrap();
}

#[tokio::test]
async fn a_file_that_cannot_be_used_is_named() {
    let broker = SecureBroker::shared().await;
    let files = Files::new(broker);
    let encrypt = "-in client.key -passout pass:changeit";
    files
        .run(&format!(
            "openssl pkcs8 -topk8 -v2 aes-256-cbc {encrypt} -out aes.key"
        ))
        .await;
    files
        .run(&format!(
            "openssl pkey -traditional -aes256 {encrypt} -out old.key"
        ))
        .await;
    files.run(&format!("{EXPORT} -out client.p12")).await;
    files.write("other.key", &broker.ca.issue("other").1);
    let with_key =
        |name| trusting(broker).identity_files(files.path("client.pem"), files.path(name));
    let mistakes = [
        (with_key("missing.key"), "cannot read"),
        (with_key("ca.pem"), "holds no private key"),
        (with_key("other.key"), "does not belong"),
        (with_key("aes.key"), "Set ssl.key.password"),
        (with_key("aes.key").key_password(WRONG), "does not open"),
        (with_key("old.key").key_password(WRONG), "openssl pkcs8"),
        (
            trusting(broker).key_store(files.path("client.p12"), WRONG),
            "does not open",
        ),
        (
            Tls::new().ca_file(files.path("client.key")),
            "holds no certificate",
        ),
        (
            Tls::new().ca_file(files.read("client.key")),
            "holds no certificate",
        ),
    ];
    for (tls, named) in mistakes {
        let error = refused(patient(&broker.address("MUTUAL")).tls(tls), named).await;
        assert_eq!(error.kind(), ErrorKind::Config);
    }
}

async fn new_connection(client: &Client) -> Result<()> {
    let cluster = internal::cluster(client);
    let broker = cluster.view().brokers.values().next().unwrap().clone();
    cluster.pool(Lane::General).connect(&broker).await.map(drop)
}

#[tokio::test]
async fn rotated_files_are_used_once_they_fit_together() {
    let broker = SecureBroker::shared().await;
    let files = Files::new(broker);
    let tls = trusting(broker).identity_files(files.path("client.pem"), files.path("client.key"));
    let client = patient(&broker.address("MUTUAL"))
        .tls(tls)
        .connect()
        .await
        .unwrap();

    // The broker's refusal is what shows that the new certificate is in use.
    let (certificate, key) = Authority::new("stranger").issue("client");
    files.write("client.pem", &certificate);
    new_connection(&client).await.unwrap();
    std::fs::remove_file(files.path("client.key")).unwrap();
    new_connection(&client).await.unwrap();
    files.write("client.key", &key);
    new_connection(&client).await.unwrap_err();

    let (certificate, key) = broker.ca.issue("client");
    files.write("client.pem", &certificate);
    files.write("client.key", &key);
    new_connection(&client).await.unwrap();
}

#[tokio::test]
async fn a_rustls_configuration_is_used_as_it_is() {
    let broker = SecureBroker::shared().await;
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_file(broker.ca_file()).unwrap())
        .unwrap();
    #[allow(deprecated, reason = "the client uses ring too")]
    let provider = tokio_rustls::rustls::crypto::ring::default_provider();
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let (builder, tls) = (
        patient(&broker.address("TLS")),
        Tls::from_rustls(Arc::new(config)),
    );
    builder.clone().tls(tls.clone()).connect().await.unwrap();
    refused(
        builder.clone().tls(tls.unsafe_skip_name_check()),
        "cannot be combined",
    )
    .await;

    builder.tls(trusting(broker)).connect().await.unwrap();
    assert!(tokio_rustls::rustls::crypto::CryptoProvider::get_default().is_none());
}
