//! Certificates from the recipes that people really follow, on both sides of a real broker.

use steady_kafka_client::ErrorKind;
use steady_kafka_integration_tests::{Cluster, V4_4};

use super::files::{Files, admitted};
use super::refused;

const RSA: &str = "-newkey rsa:2048";
const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
const P384: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-384";
const P521: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-521";
const NAMED: &str = "-addext subjectAltName=DNS:localhost";
const CA: &str = "-addext basicConstraints=critical,CA:TRUE";

/// Each certificate: its name, its issuer's name, and the options of `openssl req`.
fn recipes(version_1: &str) -> Vec<(&'static str, &'static str, String)> {
    vec![
        ("ca", "ca", format!("{RSA} {CA}")),
        ("ca521", "ca521", format!("{P521} {CA}")),
        ("ca384", "ca384", format!("{P384} {CA}")),
        ("ca1024", "ca1024", format!("-newkey rsa:1024 {CA}")),
        ("middle", "ca", format!("{P256} {CA}")),
        ("old", "ca", format!("{P256} {version_1}")),
        ("marked", "ca", format!("{P256} {NAMED} {CA}")),
        ("own", "own", format!("{P256} {NAMED} {CA}")),
        ("leaf521", "ca", format!("{P521} {NAMED}")),
        ("below521", "ca521", format!("{P256} {NAMED} -sha256")),
        ("longhash", "ca384", format!("{P384} {NAMED} -sha512")),
        ("nochain", "middle", format!("{P256} {NAMED}")),
        ("sha1", "ca", format!("{P256} {NAMED} -sha1")),
        ("below1024", "ca1024", format!("{P256} {NAMED}")),
        ("rsa1024", "ca", format!("-newkey rsa:1024 {NAMED}")),
        ("dsa", "ca", format!("-newkey dsa:dsa.params {NAMED}")),
    ]
}

async fn make(files: &Files) {
    // No extension is added unasked. Without any, OpenSSL before 3.2 writes version 1.
    files.write("empty.cnf", "[req]\ndistinguished_name=name\n[name]\n");
    let has_flag = files.run("openssl req -help").await.contains("-x509v1");
    files.run("openssl dsaparam -out dsa.params 2048").await;
    for (name, issuer, options) in recipes(if has_flag { "-x509v1" } else { "" }) {
        let subject = if name == "old" { "localhost" } else { name };
        let signer = match issuer == name {
            true => String::new(),
            false => format!("-CA {issuer}.pem -CAkey {issuer}.key"),
        };
        let line = format!(
            "openssl req -x509 -config empty.cnf -nodes -subj /CN={subject} {signer} {options} \
             -keyout {name}.key -out {name}.pem"
        );
        files.run(&line).await;
        let both = files.read(&format!("{name}.key")) + &files.read(&format!("{name}.pem"));
        files.write(&format!("{name}.both"), &both);
    }
    let text = files.run("openssl x509 -noout -text -in old.pem").await;
    assert!(text.contains("Version: 1 "), "{text}");
    let roots = ["ca", "ca521", "ca384", "ca1024"].map(|name| files.read(&format!("{name}.pem")));
    files.write("roots.pem", &roots.concat());
}

/// Each listener is named for its certificate. A name that ends in `_12` has only TLS 1.2.
const LISTENERS: &str = "old old_12 marked own leaf521 leaf521_12 below521 longhash longhash_12 \
                         nochain sha1 below1024 rsa1024 dsa dsa_12";

async fn start(files: &Files) -> Cluster {
    let mut plan = Cluster::builder(V4_4)
        .property("ssl.keystore.type", "PEM")
        .property("ssl.truststore.type", "PEM")
        .property("ssl.truststore.location", files.path("roots.pem").display());
    for listener in LISTENERS.split_whitespace() {
        let name = listener.trim_end_matches("_12");
        let key = |name| format!("listener.name.{listener}.ssl.{name}");
        let store = files.path(&format!("{name}.both"));
        plan = (plan.listener(&listener.to_uppercase(), "SSL"))
            .property(&key("keystore.location"), store.display());
        if name != listener {
            plan = plan.property(&key("enabled.protocols"), "TLSv1.2");
        }
        if name == "longhash" {
            plan = plan.property(&key("client.auth"), "required");
        }
    }
    plan.start().await
}

#[tokio::test]
async fn what_java_and_openssl_take_is_taken_or_refused_for_a_true_reason() {
    let files = Files::empty();
    make(&files).await;
    let kafka = start(&files).await;
    let client = |listener: &str, properties: &str| {
        let port = kafka.listener_port(0, &listener.to_uppercase());
        let properties = format!("ssl.ca.location=@roots.pem {properties}");
        files.client(&format!("localhost:{port}"), &properties)
    };

    let mut accepted = vec![
        ("old", "ssl.match.common.name=true"),
        ("old_12", "ssl.match.common.name=true"),
        ("old", "ssl.unsafe.skip.name.check=true"),
        ("marked", ""),
        ("own", "ssl.ca.location=@own.pem"),
        ("leaf521", ""),
        ("leaf521_12", ""),
        ("below521", ""),
        ("nochain", "ssl.ca.location=@middle.pem"),
    ];
    // keytool stores an elliptic-curve key without its public key.
    files
        .run("openssl ec -no_public -in old.key -out half.key")
        .await;
    for listener in ["longhash", "longhash_12"] {
        let identities = [
            "ssl.keystore.location=@old.both",
            "ssl.keystore.location=@leaf521.both",
            "ssl.keystore.location=@below521.both",
            "ssl.certificate.location=@old.pem ssl.key.location=@half.key",
        ];
        accepted.extend(identities.map(|identity| (listener, identity)));
    }
    for (listener, properties) in accepted {
        admitted(
            client(listener, properties),
            &format!("{listener} {properties}"),
        )
        .await;
    }

    for (listener, properties, named) in [
        ("old", "", "ssl.match.common.name=true"),
        (
            "old",
            "ssl.match.common.name=true ssl.ca.location=@ca521.pem",
            "\"CN=ca\"",
        ),
        ("marked", "ssl.ca.location=@ca521.pem", "\"CN=ca\""),
        ("own", "", "self-signed \"CN=own\""),
        (
            "nochain",
            "",
            "\"CN=middle\". If that is an intermediate CA",
        ),
        ("sha1", "", "sha1WithRSAEncryption"),
        ("below1024", "", "1024-bit RSA key of \"CN=ca1024\""),
        ("rsa1024", "", "1024-bit RSA key of \"CN=rsa1024\""),
        ("dsa", "", "not DSA"),
        ("dsa_12", "", "not DSA"),
    ] {
        let error = refused(client(listener, properties), named).await;
        assert_eq!(error.kind(), ErrorKind::Tls, "{error}");
        // The OIDs of RSA and ECDSA begin with these bytes.
        let shown = format!("{error} {:?}", std::error::Error::source(&error));
        assert!(
            !shown.contains("PLAINTEXT") && !shown.contains("42, 134"),
            "{shown}"
        );
    }
    let mismatch = "ssl.certificate.location=@old.pem ssl.key.location=@marked.key";
    refused(client("longhash", mismatch), "does not belong").await;
}
