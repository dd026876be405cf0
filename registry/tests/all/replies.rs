//! Replies that no sound registry gives, and the limits on them.

use serde_json::json;
use steady_kafka_client::codec::{Codec, Field};
use steady_kafka_client::{Error, ErrorKind};
use steady_kafka_registry::Registry;

use crate::support::{Scripted, decode, ok, order, record};

fn client(server: &Scripted) -> Registry {
    let builder = Registry::builder().url("http://me:hunter2@registry.test");
    builder.connector(server.clone()).build().unwrap()
}

async fn failure(server: &Scripted) -> Error {
    decode(&client(server).dynamic(), "t", &record(1))
        .await
        .unwrap_err()
}

/// A registry in which the subject `n` references the subjects that `next` gives. The record's
/// schema is number 0.
fn with_references(
    padding: usize,
    next: impl Fn(u32) -> Vec<u32> + Send + Sync + 'static,
) -> Scripted {
    Scripted::new(move |target| {
        let subject = target
            .strip_prefix("/subjects/")
            .and_then(|rest| rest.split('/').next());
        let number = subject.map_or(0, |subject| subject.parse().unwrap());
        let references = next(number).into_iter().map(|n| n.to_string());
        let references = references.map(|n| json!({ "name": n, "subject": n, "version": 1 }));
        let text = format!(
            "syntax = 'proto3'; message M{number} {{ int32 id = 1; }}{}",
            " ".repeat(padding)
        );
        ok(
            json!({ "schema": text, "schemaType": "PROTOBUF", "references": Vec::from_iter(references) }),
        )
    })
}

#[tokio::test(start_paused = true)]
async fn references_are_followed_to_their_limits_and_each_is_fetched_once() {
    let chain = with_references(0, |n| Vec::from_iter((n < 32).then_some(n + 1)));
    let fan = with_references(0, |n| Vec::from_iter((1..=256).filter(|_| n == 0)));
    let lattice = with_references(0, |n| Vec::from_iter(n + 1..=30));
    for (server, schemas) in [(chain, 33), (fan, 257), (lattice, 31)] {
        decode(&client(&server).dynamic(), "t", &record(1))
            .await
            .unwrap();
        assert_eq!(server.heard().len(), schemas);
    }
}

#[tokio::test(start_paused = true)]
async fn references_past_a_limit_are_refused_and_are_no_records_fault() {
    for (server, requests) in [
        (with_references(0, |n| vec![n % 3 + 1]), 4),
        (with_references(0, |n| vec![n + 1]), 33),
        (
            with_references(0, |n| Vec::from_iter((1..5000).filter(|_| n == 0))),
            257,
        ),
        (with_references(6 << 20, |n| vec![n + 1]), 3),
    ] {
        assert_eq!(failure(&server).await.kind(), ErrorKind::Unsupported);
        assert_eq!(server.heard().len(), requests);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_huge_cut_short_or_not_a_schema_is_no_records_fault() {
    let huge = ok(json!({ "schema": " ".repeat(8 << 20) }));
    let cut_short = ok(json!({ "schema": "\"int\"" })).replace("\"}", "");
    for (reply, kind) in [
        (huge, ErrorKind::Protocol),
        (cut_short, ErrorKind::Unavailable),
        ("SSH-2.0\r\n".into(), ErrorKind::Unavailable),
        (ok("<html>Sign in</html>"), ErrorKind::Protocol),
        (ok("[]"), ErrorKind::Protocol),
        (
            ok(json!({ "schema": "message {", "schemaType": "PROTOBUF" })),
            ErrorKind::Unsupported,
        ),
    ] {
        let error = failure(&Scripted::new(move |_| reply.clone())).await;
        assert_eq!(error.kind(), kind, "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_redirect_is_not_followed() {
    let server =
        Scripted::new(|_| "HTTP/1.1 307 Moved\r\nLocation: http://other.test/\r\n\r\n".into());
    assert_eq!(failure(&server).await.kind(), ErrorKind::Config);
    assert_eq!(server.heard().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn rules_that_would_not_be_run_stop_a_writer_and_fail_no_record() {
    let with_rules = |kind: &'static str| {
        let rules = json!({ kind: [{ "type": "ENCRYPT", "mode": "WRITEREAD" }] });
        let text = order("int32 id = 1;").text().to_owned();
        Scripted::new(move |_| {
            ok(json!({ "schema": text, "schemaType": "PROTOBUF", "ruleSet": rules }))
        })
    };
    let codec = client(&with_rules("domainRules")).dynamic().id(1);
    assert_eq!(
        codec.check(Field::value("t")).await.unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    decode(&codec, "t", &record(1)).await.unwrap();
    codec.ignore_rules().check(Field::value("t")).await.unwrap();
    assert_eq!(
        failure(&with_rules("encodingRules")).await.kind(),
        ErrorKind::Unsupported
    );
}
