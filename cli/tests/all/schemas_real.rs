//! The command with a real registry and a real broker, and Confluent's serializers at the other end.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use steady_kafka_integration_tests::{Apicurio, Cluster, Confluent, Encoded, V4_4, unique};
use tempfile::TempDir;

use crate::run::{Run, command};

const AVRO: &str = r#"{"type":"record","name":"Order","fields":[{"name":"id","type":"int"},{"name":"item","type":"string"}]}"#;
const JSON: &str = r#"{"$schema":"http://json-schema.org/draft-07/schema#","title":"Order","type":"object","properties":{"id":{"type":"integer"}}}"#;
const PROTO: &str = r#"syntax = "proto3"; package shop; message Other {} message Order { int32 id = 1; string item = 2; }"#;

fn parsed(lines: &str) -> Vec<Value> {
    (lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap()))
    .collect()
}

/// The value of a line of `consume --json`.
fn value_of(line: &Value) -> Encoded {
    Encoded::from(match &line["value"] {
        Value::String(text) => text.clone().into_bytes(),
        other => (BASE64_STANDARD.decode(other["base64"].as_str().unwrap())).unwrap(),
    })
}

#[tokio::test]
async fn each_format_goes_both_ways_with_confluent_s_serializers() {
    let (kafka, registry) = tokio::join!(Cluster::shared(V4_4), Apicurio::shared());
    let (url, order) = (registry.url(), json!({ "id": 7, "item": "naïve" }));
    for format in ["avro", "json", "protobuf"] {
        let topic = kafka.fresh_topic(format, 1).await;
        let (witness, message) = match format {
            "avro" => (Confluent::avro(&url, &topic).schema(AVRO), ""),
            "json" => (Confluent::json(&url, &topic).schema(JSON), ""),
            _ => (
                Confluent::protobuf(&url, &topic, PROTO, "shop.Order"),
                "--value-message shop.Order",
            ),
        };
        let start =
            |flags: &str| Run::start(&format!("{flags} -b {} -t {topic}", kafka.bootstrap()));
        let theirs = witness.encode(std::slice::from_ref(&order)).await.remove(0);
        let line = json!({ "value": { "base64": BASE64_STANDARD.encode(theirs.bytes) } });
        start("produce --json")
            .fed(line.to_string())
            .await
            .expect(0, "");
        let ours = start(&format!("produce -r {url} --value-schema latest {message}"));
        let ended = ours.fed(format!("{order}\n{{\"id\":\"text\"}}\n")).await;
        ended.expect(1, "line 2 not stored");

        let both = vec![order.clone(); 2];
        let decoded = start(&format!("consume -e -r {url} -s value=registry"))
            .end()
            .await;
        assert_eq!(parsed(&decoded.stdout), both, "{decoded:?}");
        let stored = parsed(&start("consume -e --json").end().await.stdout);
        let stored = Vec::from_iter(stored.iter().map(value_of));
        assert_eq!(witness.decode(&stored).await, both);
    }
}

#[tokio::test]
async fn a_registered_file_is_shown_checked_and_read_by_a_share_group() {
    let (kafka, registry) = tokio::join!(Cluster::shared(V4_4), Apicurio::shared());
    let (topic, dir) = (
        kafka.fresh_topic("schemas", 1).await,
        TempDir::new().unwrap(),
    );
    let (subject, place) = (
        format!("{topic}-value"),
        format!("-b {} -t {topic}", kafka.bootstrap()),
    );
    let start = |flags: String| {
        let mut command = command(&format!("{flags} -r {}", registry.url()));
        Run::of(command.current_dir(dir.path()))
    };
    let with_field = |field: &str| AVRO.replace("}]}", &format!("}},{field}]}}"));
    for (name, text) in [
        ("order.avsc", AVRO.into()),
        (
            "optional.avsc",
            with_field(r#"{"name":"n","type":"int","default":0}"#),
        ),
        ("required.avsc", with_field(r#"{"name":"n","type":"int"}"#)),
    ] {
        fs::write(dir.path().join(name), text).unwrap();
    }
    kafka.kcat().produce(&topic, ["garbage"]).await;
    let order = r#"{"id":1,"item":"a"}"#;
    let produce = start(format!(
        "produce {place} --value-schema order.avsc --register"
    ));
    produce.fed(order).await.expect(0, "");
    registry.require_backward_compatibility(&subject).await;

    let schemas = async |action: String| start(format!("schemas {action}")).end().await;
    let subjects = schemas("list".into()).await.quiet();
    assert!(subjects.lines().any(|line| line == subject), "{subjects}");
    assert_eq!(
        parsed(&schemas(format!("show {subject}")).await.quiet()),
        parsed(AVRO)
    );
    let fits = schemas(format!("check {subject} optional.avsc")).await;
    assert_eq!(fits.quiet(), "compatible\n");
    (schemas(format!("check {subject} required.avsc")).await).expect(1, "not compatible");
    let versions = parsed(&schemas(format!("versions {subject} --json")).await.quiet());
    assert_eq!((versions.len(), &versions[0]["type"]), (1, &json!("AVRO")));

    let group = unique("schemas");
    let flags = format!("consume {place} -G {group} --share -c 2 -s value=registry");
    let ended = start(format!("{flags} --attempts 3 --exec cat"))
        .end()
        .await;
    ended.expect(0, "rejected after attempt 1");
    assert_eq!(ended.stdout, order);
}
