//! Tokens for signed assertions. OpenSSL makes the keys, and jose4j checks what they sign.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value as Json, json};
use steady_kafka::{Assertion, Oidc, Sasl};
use steady_kafka_integration_tests::{SecureBroker, V4_4, java};

use super::token_server::TokenServer;
use super::{PASSWORD, WRONG, patient, refused, store, trusting};

const HOUR: Duration = Duration::from_secs(3600);
const JWT_BEARER: &str = "grant_type=urn%3Aietf%3Aparams%3Aoauth%3Agrant-type%3Ajwt-bearer\
                          &assertion=*&scope=kafka";
const CLIENT_ASSERTION: &str = "grant_type=client_credentials&client_assertion_type=\
                                urn%3Aietf%3Aparams%3Aoauth%3Aclient-assertion-type%3Ajwt-bearer\
                                &client_assertion=*&client_id=orders&scope=kafka";

async fn openssl(dir: &Path, arguments: &str) -> String {
    let mut command = tokio::process::Command::new("openssl");
    command.args(arguments.split(' ')).env("PASSWORD", PASSWORD);
    let output = command.current_dir(dir).output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn both_grants_log_in_from_code_and_from_both_spellings() {
    let (broker, dir) = (SecureBroker::shared().await, tempfile::tempdir().unwrap());
    let topic = broker.kafka.fresh_topic("assertions", 1).await;
    let server = TokenServer::start(Some(&broker.ca), HOUR).await;
    let (url, dir) = (&server.url, dir.path());
    let curve = "ecparam -genkey -name prime256v1 -out ec.key";
    let encrypt = "pkcs8 -topk8 -in rsa.key -passout env:PASSWORD -out locked.key";
    for arguments in ["genrsa -out rsa.key 2048", curve, encrypt] {
        openssl(dir, arguments).await;
    }
    let rsa = openssl(dir, "pkey -pubout -in rsa.key").await;
    let ec = openssl(dir, "pkey -pubout -in ec.key").await;
    fs::write(dir.join("template"), r#"{"header": {"kid": "k2"}}"#).unwrap();

    let builder = || patient(&broker.address("SASL")).tls(trusting(broker));
    let from_code =
        |oidc: Oidc| builder().sasl(Sasl::oidc(oidc.scope("kafka").tls(trusting(broker))));
    let signed = |key: &str| {
        let assertion = Assertion::from_key_file(dir.join(key)).key_id("k1");
        (assertion.issuer("orders").subject("orders")).audience("the issuer")
    };
    let from_file = |lines: &str| {
        let text = format!(
            "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\nhttps.ca.location={}\n\
             ~token.endpoint.url={url}\n~scope=kafka\n~assertion.claim.iss=orders\n\
             ~assertion.claim.sub=orders\n~assertion.claim.aud=the issuer\n{lines}",
            broker.ca_file().display(),
        );
        let text = text.replace('~', "sasl.oauthbearer.");
        let text = text.replace("DIR", dir.to_str().unwrap());
        builder().properties(text).unwrap()
    };
    let java = from_file(&format!(
        "sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;\n\
         ~jwt.retriever.class=org.apache.kafka.common.security.oauthbearer.JwtBearerJwtRetriever\n\
         ~assertion.algorithm=RS256\n~assertion.template.file=DIR/template\n\
         ~assertion.private.key.file=DIR/locked.key\n~assertion.private.key.passphrase={PASSWORD}"
    ));
    let java_client = from_file(
        "~client.credentials.client.id=orders\n~client.credentials.client.secret=unused\n\
         ~assertion.private.key.file=DIR/ec.key\n~assertion.claim.exp.seconds=600",
    );
    let librdkafka = from_file(&format!(
        "~method=oidc\n~grant.type=urn:ietf:params:oauth:grant-type:jwt-bearer\n\
         ~assertion.algorithm=ES256\n~assertion.jwt.template.file=DIR/template\n\
         ~assertion.private.key.pem={}",
        fs::read_to_string(dir.join("ec.key"))
            .unwrap()
            .replace('\n', "\\n"),
    ));
    let bearer = from_code(Oidc::jwt_bearer(url, signed("ec.key")));
    let client = from_code(Oidc::client_assertion(url, signed("rsa.key")).client_id("orders"));
    let cases = [
        (bearer, JWT_BEARER, &ec, json!(["ES256", "k1", 300])),
        (client, CLIENT_ASSERTION, &rsa, json!(["RS256", "k1", 300])),
        (java, JWT_BEARER, &rsa, json!(["RS256", "k2", 300])),
        (
            java_client,
            CLIENT_ASSERTION,
            &ec,
            json!(["ES256", null, 600]),
        ),
        (librdkafka, JWT_BEARER, &ec, json!(["ES256", "k2", 300])),
    ];
    let (mut sent, mut expected) = (Vec::new(), Vec::new());
    for (builder, form, key, facts) in cases {
        store(builder, &topic, "signed").await;
        sent.push(json!({"assertion": server.take_assertion(form), "key": key}));
        expected.push(facts);
    }
    let (source, input) = (include_str!("Assertions.java"), json!(sent).to_string());
    let checked = java::run_source(V4_4, source, &[], input.as_bytes()).await;
    let facts = |it: &Json| {
        let time = |name| it["claims"][name].as_i64().unwrap();
        json!([
            it["header"]["alg"],
            it["header"]["kid"],
            time("exp") - time("iat")
        ])
    };
    let checked: Vec<Json> = serde_json::from_slice(&checked).unwrap();
    assert_eq!(Vec::from_iter(checked.iter().map(facts)), expected);

    // A file is read for each request, so that whoever writes it can replace it.
    let settings = from_file("~client.id=orders\n~assertion.file=DIR/assertion");
    for assertion in ["a.b.first", "a.b.second"] {
        fs::write(dir.join("assertion"), format!("\u{feff}{assertion}\r\n")).unwrap();
        store(settings.clone(), &topic, "from a file").await;
        assert_eq!(server.take_assertion(CLIENT_ASSERTION), assertion);
    }
    assert_eq!(broker.kafka.kcat().values(&topic).await.len(), 7);

    let locked = Oidc::jwt_bearer(url, signed("locked.key").key_password(WRONG));
    refused(from_code(locked), "assertion.private.key.passphrase").await;
    fs::write(dir.join("assertion"), format!("a.b.{WRONG}")).unwrap();
    refused(settings, "<hidden> is not trusted").await;
}
