//! Keys and stores as OpenSSL and keytool write them.

use std::sync::Arc;

use steady_kafka_client::internal::{self, Lane};
use steady_kafka_client::{Client, ErrorKind, Result, Tls};
use steady_kafka_integration_tests::{Authority, SecureBroker};
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::files::{Files, admitted};
use super::{WRONG, patient, refused, trusting};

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
async fn a_key_in_an_old_encryption_is_opened_by_its_password_alone() {
    let broker = SecureBroker::shared().await;
    let files = Files::new(broker);
    let traditional = "des des3 aes128 aes192 aes256".split(' ');
    let pbes1 =
        "MD5-DES SHA1-DES MD5-RC2-64 SHA1-RC2-64 SHA1-3DES SHA1-2DES SHA1-RC2-128 SHA1-RC2-40";
    let commands = (traditional.map(|cipher| format!("pkey -traditional -{cipher}")))
        .chain(
            pbes1
                .split(' ')
                .map(|scheme| format!("pkcs8 -topk8 -v1 PBE-{scheme}")),
        )
        .chain(["pkcs8 -topk8 -v2 des".into()]);
    for command in commands {
        let line = format!(
            "openssl {command} -provider legacy -provider default -in client.key \
             -passout pass:sésame -out old.key"
        );
        files.run(&line).await;
        // A properties file leaves no trace of the line breaks.
        for key in [
            files.read("old.key"),
            files.read("old.key").replace('\n', ""),
        ] {
            let tls = trusting(broker).identity_pem(files.read("client.pem"), key);
            let with = |password| {
                patient(&broker.address("MUTUAL")).tls(tls.clone().key_password(password))
            };
            admitted(with("sésame"), &command).await;
            refused(with(WRONG), "does not open").await;
        }
    }
}

#[tokio::test]
async fn java_stores_are_read_as_keytool_writes_them() {
    let broker = SecureBroker::shared().await;
    let files = Files::new(broker);
    files
        .run(&format!("{EXPORT} -name me -out client.p12"))
        .await;
    // JCEKS takes only ASCII for a key's password.
    for (kind, key_password) in [("JKS", "clé-secrète"), ("JCEKS", "own-password")] {
        let lines = [
            format!(
                "keytool -importcert -noprompt -file ca.pem -storepass sésame -storetype {kind} -keystore {kind}"
            ),
            format!(
                "keytool -importkeystore -srckeystore client.p12 -srcstorepass changeit -srcalias me \
                 -destkeystore {kind} -deststoretype {kind} -deststorepass sésame -destkeypass {key_password}"
            ),
        ];
        for line in lines {
            files.run(&line).await;
        }
        let properties = format!(
            "ssl.truststore.type={kind} ssl.truststore.location=@{kind} ssl.keystore.type={kind} \
             ssl.keystore.location=@{kind} ssl.keystore.password=sésame ssl.key.password={key_password}"
        );
        files.admit(broker, "MUTUAL", &properties).await;

        let path = files.path(kind);
        let client = |tls| patient(&broker.address("MUTUAL")).tls(tls);
        let tls = Tls::new()
            .trust_store(&path, "sésame")
            .key_store(&path, "sésame");
        admitted(client(tls.clone().key_password(key_password)), kind).await;
        refused(
            client(tls),
            "its key \"me\": the password does not open it. Check ssl.key.password",
        )
        .await;
        refused(
            client(Tls::new().trust_store(&path, WRONG)),
            "does not open",
        )
        .await;
    }

    files.write("ca.pem", &Authority::new("stranger").pem());
    refused(
        files.client(&broker.address("TLS"), "ssl.ca.location=@"),
        "trusted CA",
    )
    .await;

    files.run("keytool -genseckey -alias aes -keyalg AES -keysize 128 -keypass changeit -storepass sésame -storetype JCEKS -keystore JCEKS").await;
    let client = files.client(&broker.address("TLS"), "ssl.truststore.location=@JCEKS");
    refused(client, "secret key \"aes\"").await;
}

#[tokio::test]
async fn a_key_in_pkcs12_may_have_its_own_password() {
    let broker = SecureBroker::shared().await;
    let files = Files::new(broker);
    // Told that the type is JKS, keytool leaves the store as PKCS#12 and allows a second password.
    for line in [
        &format!("{EXPORT} -name me -certfile ca.pem -out own.p12"),
        "keytool -keypasswd -storetype JKS -keystore own.p12 -storepass changeit -alias me -new own-password",
    ] {
        files.run(line).await;
    }
    let path = files.path("own.p12");
    assert_eq!(std::fs::read(&path).unwrap()[0], 0x30);
    let client = |tls| patient(&broker.address("MUTUAL")).tls(tls);
    let tls = |password| {
        Tls::new()
            .trust_store(&path, "changeit")
            .key_store(&path, password)
    };
    admitted(client(tls("changeit").key_password("own-password")), "own").await;
    refused(client(tls("changeit")), "Check ssl.key.password").await;
    refused(
        client(tls("changeit").key_password(WRONG)),
        "Check ssl.key.password",
    )
    .await;
    refused(
        client(tls(WRONG).key_password("own-password")),
        "does not open it",
    )
    .await;
}

#[tokio::test]
async fn of_several_keys_the_one_that_the_broker_takes_is_shown() {
    let broker = SecureBroker::shared().await;
    let files = Files::new(broker);
    let store = "-storetype PKCS12 -storepass changeit -keystore many.p12";
    // The broker takes neither, and they come first.
    for (alias, options) in [
        ("dsa", "-keyalg DSA -dname CN=dsa"),
        (
            "stranger",
            "-keyalg EC -groupname secp256r1 -dname CN=stranger",
        ),
    ] {
        files
            .run(&format!(
                "keytool -genkeypair -alias {alias} {options} {store}"
            ))
            .await;
    }
    let client = |listener| {
        files.client(&broker.address(listener), "ssl.ca.location=@ca.pem ssl.keystore.location=@many.p12 ssl.keystore.password=changeit")
    };
    refused(client("MUTUAL"), "client certificate").await;

    files
        .run(&format!("{EXPORT} -name me -out client.p12"))
        .await;
    for line in [
        "keytool -importkeystore -srckeystore client.p12 -srcstorepass changeit -destkeystore many.p12 -deststorepass changeit",
        "keytool -importkeystore -srckeystore many.p12 -srcstorepass changeit -destkeystore many.jks -deststorepass changeit -deststoretype JKS",
    ] {
        files.run(line).await;
    }
    for (listener, kind) in [("MUTUAL", "p12"), ("MUTUAL12", "p12"), ("MUTUAL", "jks")] {
        let properties = format!(
            "ssl.ca.location=@ca.pem ssl.keystore.location=@many.{kind} ssl.keystore.password=changeit"
        );
        files.admit(broker, listener, &properties).await;
    }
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
    files
        .run(&format!(
            "openssl pkcs8 -topk8 -v2 camellia128 {encrypt} -out camellia.key"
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
        (with_key("old.key"), "Set ssl.key.password"),
        (with_key("old.key").key_password(WRONG), "does not open"),
        (
            with_key("camellia.key").key_password("changeit"),
            "openssl pkcs8",
        ),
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
