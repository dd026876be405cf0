//! IAM logins against those of AWS's `aws-msk-iam-auth`, with made-up keys.
//!
//! That library's clock cannot be set, so ours is set to the second in which it signed.

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::*;
use serde_json::{Value as Json, json};
use steady_kafka_client::AwsCredentials;
use steady_kafka_client::simulation::sign_for_msk;
use steady_kafka_integration_tests::{aws_sandbox, java};

use super::items;

/// The parts of a URL, whose order is not signed. Nor is the user agent.
fn parts(url: &str) -> BTreeSet<&str> {
    let parts = url.split(['?', '&']).map(|part| part.trim_end_matches('/'));
    BTreeSet::from_iter(parts.filter(|part| !part.starts_with("User-Agent=")))
}

#[tokio::test]
async fn both_forms_are_signed_as_by_the_library_for_java() {
    let hosts = [
        "b-1.orders.a1b2c3.c2.kafka.eu-west-1.amazonaws.com",
        "boot-a1b2c3.c1.kafka-serverless.ap-southeast-2.amazonaws.com",
        "b-2.from-us-east-1.a1b2c3.c4.kafka.cn-northwest-1.amazonaws.com.cn",
        "b-3.orders.a1b2c3.c2.kafka.us-gov-west-1.amazonaws.com",
        "Kafka-us-east-2.Example.com",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut text = |length| String::from_iter((0..length).map(|_| rng.char('!'..='~')));
    let cases = Vec::from_iter((0..50).map(|n| {
        let (secret, token) = (text(1 + 2 * n), text(n % 2 * 900));
        json!({"host": hosts[n % 5], "id": format!("MADEUP{n}"), "secret": secret, "token": token})
    }));
    let dir = tempfile::tempdir().unwrap();
    let answers = java::run_source_on_library(
        ("software.amazon.msk", "aws-msk-iam-auth", "2.4.0"),
        &aws_sandbox("MADEUP", dir.path()),
        include_str!("MskSigner.java"),
        &serde_json::to_vec(&cases).unwrap(),
    )
    .await;
    let answers: Json = serde_json::from_slice(&answers).unwrap();
    assert_eq!(items(&answers).len(), cases.len());

    for (case, theirs) in cases.iter().zip(items(&answers)) {
        let field = |name| case[name].as_str().unwrap();
        let key = AwsCredentials::new(field("id"), field("secret")).session_token(field("token"));
        let time = UNIX_EPOCH + Duration::from_secs(theirs["second"].as_u64().unwrap());
        let (payload, token) = sign_for_msk(&key, field("host"), time).unwrap();

        let mut payload: Json = serde_json::from_str(&payload).unwrap();
        payload["user-agent"] = "agent".into();
        assert_eq!(payload, theirs["payload"]);
        let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
        assert_eq!(parts(&url), parts(theirs["url"].as_str().unwrap()));
    }
}
