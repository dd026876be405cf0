//! The usual mistakes are named, and not waited out.

use std::time::{Duration, SystemTime};

use steady_kafka_client::{BearerToken, Credentials, ErrorKind, Sasl, Tls};
use steady_kafka_integration_tests::{Authority, SecureBroker};

use super::token_server::jwt;
use super::{USER, WRONG, credentials, mismatched, patient, refused, trusting};

#[tokio::test]
async fn a_login_that_fails_is_named() {
    let broker = SecureBroker::shared().await;
    let secure = || patient(&broker.address("SASL")).tls(trusting(broker));
    let wrong = || Credentials::new(USER, WRONG);
    let expired = Sasl::oauth_bearer(|| async {
        std::io::Result::Ok(BearerToken::new(jwt(
            SystemTime::now() - Duration::from_secs(60)
        )))
    });
    let mistakes = [
        (
            secure().sasl(Sasl::plain(wrong())),
            "PLAIN authentication failed",
        ),
        (
            secure().sasl(Sasl::scram_sha_256(wrong())),
            "SCRAM-SHA-256 authentication failed",
        ),
        (
            secure().sasl(Sasl::scram_sha_512(wrong())),
            "SCRAM-SHA-512 authentication failed",
        ),
        (secure().sasl(expired), "invalid_token"),
        (
            patient(&broker.address("CLEAR")).sasl(Sasl::scram_sha_256(credentials())),
            "only PLAIN",
        ),
        (
            patient(&broker.kafka.bootstrap()).sasl(Sasl::plain(credentials())),
            "expects no SASL",
        ),
    ];
    for (builder, named) in mistakes {
        assert_eq!(
            refused(builder, named).await.kind(),
            ErrorKind::Authentication
        );
    }
}

#[tokio::test]
async fn a_bootstrap_broker_that_is_down_does_not_hide_a_wrong_password() {
    let broker = SecureBroker::shared().await;
    let down = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let list = format!("{},{}", down.local_addr().unwrap(), broker.address("CLEAR"));
    tokio::spawn(async move { while down.accept().await.is_ok() {} });
    let sasl = Sasl::plain(Credentials::new(USER, WRONG));
    refused(patient(&list).sasl(sasl), "authentication failed").await;
}

#[tokio::test]
async fn the_wrong_security_protocol_is_named() {
    let broker = SecureBroker::shared().await;
    let at = |listener| patient(&broker.address(listener));
    tokio::join!(
        mismatched(at("TLS"), "TLS"),
        mismatched(at("SASL").sasl(Sasl::plain(credentials())), "TLS"),
        mismatched(at("CLEAR"), "needs SASL"),
        mismatched(
            at("CLEAR").property("broker.version.min", "3.0").unwrap(),
            "needs SASL"
        ),
        mismatched(at("SASL").tls(trusting(broker)), "needs a SASL login"),
        mismatched(
            patient(&broker.kafka.bootstrap()).tls(trusting(broker)),
            "has no TLS"
        ),
        mismatched(
            at("CLEAR")
                .tls(trusting(broker))
                .sasl(Sasl::plain(credentials())),
            "has no TLS"
        ),
    );
}

#[tokio::test]
async fn a_certificate_that_either_side_refuses_is_named() {
    let broker = SecureBroker::shared().await;
    let at = |listener| patient(&broker.address(listener));
    let by_address = patient(&broker.address("TLS").replace("localhost", "127.0.0.1"));
    let stranger = Authority::new("stranger");
    let (certificate, key) = stranger.issue("client");
    let foreign = trusting(broker).identity_pem(certificate, key);
    let distrusting = Tls::new().ca_pem(stranger.pem());
    let mistakes = [
        (
            by_address.clone().tls(trusting(broker)),
            "certificate is not for \"127.0.0.1\"",
        ),
        (
            at("TLS").tls(distrusting.clone()),
            "does not lead to a trusted CA",
        ),
        (
            at("TLS").tls(distrusting.unsafe_skip_name_check()),
            "does not lead to a trusted CA",
        ),
        (at("TLS").tls(Tls::new()), "does not lead to a trusted CA"),
        (at("MUTUAL").tls(trusting(broker)), "client certificate"),
        (at("MUTUAL").tls(foreign.clone()), "client certificate"),
        (at("MUTUAL12").tls(trusting(broker)), "client certificate"),
        (at("MUTUAL12").tls(foreign), "client certificate"),
        (
            at("MUTUAL12")
                .properties("security.protocol=SSL\nssl.enabled.protocols=TLSv1.3")
                .unwrap(),
            "no TLS version",
        ),
    ];
    for (builder, named) in mistakes {
        let error = refused(builder, named).await;
        assert_eq!(error.kind(), ErrorKind::Tls);
        let source = std::error::Error::source(&error).and_then(|it| it.downcast_ref());
        let cause = source.and_then(std::io::Error::get_ref);
        assert!(
            cause.is_some_and(|it| it.is::<steady_kafka::rustls::Error>()),
            "{error}"
        );
    }
    by_address
        .tls(trusting(broker).unsafe_skip_name_check())
        .connect()
        .await
        .unwrap();
}
