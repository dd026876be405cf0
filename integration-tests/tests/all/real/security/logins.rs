//! Every mechanism, from code and from both kinds of properties file.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use steady_kafka_client::admin::{Admin, NewToken};
use steady_kafka_client::{BearerToken, Credentials, ErrorKind, Oidc, Sasl, Tls};
use steady_kafka_integration_tests::{Cluster, SecureBroker, V0_10_2, V1_1, Version, java};

use super::token_server::{TokenServer, jwt};
use super::{PASSWORD, USER, WRONG, credentials, mismatched, patient, refused, store, trusting};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn passwords_log_in_from_java_and_librdkafka_files() {
    let broker = SecureBroker::shared().await;
    let topic = broker.kafka.fresh_topic("passwords", 1).await;
    let ca = broker.ca_file().display().to_string();
    let mut stored = Vec::new();
    for (mechanism, module) in [
        ("PLAIN", "Plain"),
        ("SCRAM-SHA-256", "Scram"),
        ("SCRAM-SHA-512", "Scram"),
    ] {
        let java = format!(
            "security.protocol = SASL_SSL\r\nssl.truststore.type=PEM\r\n\
             ssl.truststore.location={ca}\r\nsasl.mechanism={mechanism}\r\n\
             sasl.jaas.config={module}LoginModule required \\\r\n  \
             username='{USER}' password=\"{PASSWORD}\";\r\n"
        );
        let librdkafka = format!(
            "security.protocol=sasl_ssl\nssl.ca.location={ca}\nsasl.mechanisms={mechanism}\n\
             sasl.username={USER}\nsasl.password={PASSWORD}\n"
        );
        for (style, file) in [("Java", java), ("librdkafka", librdkafka)] {
            let builder = patient(&broker.address("SASL")).properties(file).unwrap();
            store(
                builder,
                &topic,
                stored.push_mut(format!("{style} {mechanism}")),
            )
            .await;
        }
    }
    let clear = patient(&broker.address("CLEAR")).sasl(Sasl::plain(credentials()));
    store(clear, &topic, stored.push_mut("without TLS".into())).await;
    assert_eq!(broker.kafka.kcat().values(&topic).await, stored);
}

#[tokio::test]
async fn tokens_come_from_a_provider_a_file_or_an_endpoint() {
    let broker = SecureBroker::shared().await;
    let topic = broker.kafka.fresh_topic("tokens", 1).await;
    let builder = || patient(&broker.address("SASL")).tls(trusting(broker));
    let provider = Sasl::oauth_bearer(|| async {
        let token = BearerToken::new(jwt(SystemTime::now() + HOUR));
        std::io::Result::Ok(token.extension("logicalCluster", "one"))
    });
    store(builder().sasl(provider), &topic, "provider").await;

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, jwt(SystemTime::now() + HOUR) + "\n").unwrap();
    let server = TokenServer::start(Some(&broker.ca), HOUR).await;
    let (url, ca) = (&server.url, broker.ca_file().display().to_string());
    let files = [
        ("file", format!("file://{}", file.path().display())),
        (
            "Java",
            format!(
                "{url}\nsasl.jaas.config=OAuthBearerLoginModule required clientId='{USER}' \
                 clientSecret='{PASSWORD}' scope='kafka' extension_pool='a' \
                 ssl.truststore.location='{ca}';"
            ),
        ),
        (
            "librdkafka",
            format!(
                "{url}\nsasl.oauthbearer.method=oidc\nsasl.oauthbearer.client.id={USER}\n\
                 sasl.oauthbearer.client.secret={PASSWORD}\nsasl.oauthbearer.scope=kafka\n\
                 sasl.oauthbearer.extensions=pool=a,zone=b\nhttps.ca.location={ca}"
            ),
        ),
    ];
    for (name, rest) in files {
        let text = format!(
            "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n\
             sasl.oauthbearer.token.endpoint.url={rest}"
        );
        store(builder().properties(text).unwrap(), &topic, name).await;
    }
    assert_eq!(
        server.issued.load(Relaxed),
        2,
        "a client's connections share a token"
    );
    let stored = broker.kafka.kcat().values(&topic).await;
    assert_eq!(stored, ["provider", "file", "Java", "librdkafka"]);
}

#[tokio::test]
async fn a_token_endpoint_that_is_down_is_waited_for_and_one_that_refuses_is_not() {
    let broker = SecureBroker::shared().await;
    let server = TokenServer::start(Some(&broker.ca), HOUR).await;
    let builder = |url: &str, secret, tls| {
        let sasl = Sasl::oidc(Oidc::new(url, USER, secret).scope("kafka").tls(tls));
        patient(&broker.address("SASL"))
            .tls(trusting(broker))
            .sasl(sasl)
    };
    let (url, stranger) = (
        &*server.url,
        steady_kafka_integration_tests::Authority::new("other"),
    );
    refused(builder(url, WRONG, trusting(broker)), "invalid_client").await;
    refused(
        builder(&format!("{url}s"), PASSWORD, trusting(broker)),
        "404",
    )
    .await;
    refused(
        builder(url, PASSWORD, Tls::new().ca_pem(stranger.pem())),
        "trusted CA",
    )
    .await;
    server.outage.store(1, Relaxed);
    builder(url, PASSWORD, trusting(broker))
        .connect()
        .await
        .unwrap();
    assert_eq!(
        [server.outage.load(Relaxed), server.issued.load(Relaxed)],
        [0, 1]
    );
}

async fn old_broker_takes_plain_and_scram(version: Version, refusal: &str) {
    let jaas = tempfile::NamedTempFile::new().unwrap();
    let modules = format!(
        "KafkaServer {{
            org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}=\"{PASSWORD}\";
            org.apache.kafka.common.security.scram.ScramLoginModule required;
        }};"
    );
    std::fs::write(&jaas, modules).unwrap();
    let kafka = Cluster::builder(version)
        .listener("CLEAR", "SASL_PLAINTEXT")
        .property(
            "sasl.enabled.mechanisms",
            "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        )
        .property("delegation.token.master.key", "made up for the tests")
        .jvm_flag(&format!(
            "-Djava.security.auth.login.config={}",
            jaas.path().display()
        ))
        .jvm_flag("-Dzookeeper.sasl.client=false")
        .start()
        .await;
    // The old tool cannot take "=" in a password.
    let scram = "SCRAM-SHA-256=[password=s3cret],SCRAM-SHA-512=[password=s3cret]";
    let zookeeper = kafka.zookeeper();
    let args = [
        "--zookeeper",
        &zookeeper,
        "--alter",
        "--add-config",
        scram,
        "--entity-type",
        "users",
        "--entity-name",
        USER,
    ];
    java::run(version, "kafka.admin.ConfigCommand", &args, b"").await;
    let address = format!("localhost:{}", kafka.listener_port(0, "CLEAR"));
    let scram = |password| Credentials::new(USER, password);
    steady_kafka_integration_tests::soon("the broker to learn the credentials", async || {
        patient(&address)
            .sasl(Sasl::scram_sha_512(scram("s3cret")))
            .connect()
            .await
            .is_ok()
    })
    .await;

    let topic = kafka.fresh_topic("old", 1).await;
    let logins = [
        ("PLAIN", Sasl::plain(credentials())),
        ("SCRAM-SHA-256", Sasl::scram_sha_256(scram("s3cret"))),
        ("SCRAM-SHA-512", Sasl::scram_sha_512(scram("s3cret"))),
    ];
    for (name, sasl) in logins.clone() {
        store(patient(&address).sasl(sasl), &topic, name).await;
    }
    assert_eq!(
        kafka.kcat().values(&topic).await,
        logins.map(|(name, _)| name)
    );
    for sasl in [Sasl::plain(scram(WRONG)), Sasl::scram_sha_256(scram(WRONG))] {
        let error = refused(patient(&address).sasl(sasl), refusal).await;
        assert_eq!(error.kind(), ErrorKind::Authentication);
    }

    let owner = patient(&address).sasl(Sasl::plain(credentials()));
    let admin = Admin::new(&owner.connect().await.unwrap());
    let for_another = admin.create_delegation_token(NewToken::new().owner("User:job"));
    assert_eq!(
        for_another.await.unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    if version >= V1_1 {
        let token = admin
            .create_delegation_token(NewToken::new())
            .await
            .unwrap();
        assert_eq!(token.requester(), format!("User:{USER}"));
        let by_token = patient(&address).sasl(Sasl::scram_sha_256(token.credentials()));
        store(by_token, &topic, "token").await;
        let renewed = admin.renew_delegation_token(token.hmac(), Some(HOUR)).await;
        assert!(renewed.unwrap() < token.expiry_millis());
        assert_eq!(admin.describe_delegation_tokens().await.unwrap().len(), 1);
        admin.expire_delegation_token(token.hmac()).await.unwrap();
    }
    mismatched(patient(&address), "needs SASL").await;
}

#[tokio::test]
async fn a_broker_before_1_0_takes_bare_tokens() {
    old_broker_takes_plain_and_scram(V0_10_2, "brokers before 1.0").await;
}

#[tokio::test]
async fn a_broker_from_before_renewals_takes_framed_tokens() {
    old_broker_takes_plain_and_scram(V1_1, "the broker says").await;
}

#[tokio::test]
async fn a_file_for_strimzis_handler_logs_in() {
    let broker = SecureBroker::shared().await;
    let server = TokenServer::start(Some(&broker.ca), Duration::from_secs(60)).await;
    let (url, ca) = (&server.url, broker.ca_file().display().to_string());
    let properties = format!(
        r#"security.protocol=SASL_SSL
        ssl.truststore.location={ca}
        sasl.mechanism=OAUTHBEARER
        sasl.login.callback.handler.class=io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler
        sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
          oauth.token.endpoint.uri="{url}" oauth.scope="kafka" \
          oauth.client.id="{USER}" oauth.client.secret="{PASSWORD}" \
          oauth.ssl.truststore.location="{ca}" oauth.ssl.truststore.type="PEM" ;"#
    );
    let builder = patient(&broker.address("SASL")).properties(properties);
    let topic = broker.kafka.fresh_topic("strimzi", 1).await;
    store(builder.unwrap(), &topic, "by token").await;
}
