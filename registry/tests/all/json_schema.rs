//! JSON Schema, in both directions against Confluent's serializers.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use steady_kafka_client::ErrorKind;
use steady_kafka_integration_tests::{Apicurio, Confluent, Encoded, unique};
use steady_kafka_registry::{Registry, Schema, SubjectStrategy};
use steady_kafka_testkit::TestRegistry;

use crate::support::{decode, encode};

const DRAFT: &str = "http://json-schema.org/draft-07/schema#";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: i64,
    item: Option<String>,
}

fn schema(id: Value) -> String {
    let properties = json!({ "id": id, "item": { "type": ["null", "string"] } });
    json!({ "$schema": DRAFT, "title": "Order", "required": ["id"], "properties": properties })
        .to_string()
}

fn positive() -> Value {
    json!({ "type": "integer", "minimum": 1 })
}

async fn assert_agree(registry: &Registry, witness: Confluent, topic: &str) {
    let order = Order {
        id: i64::MAX,
        item: Some("naïve “tea”".into()),
    };
    let theirs = witness.encode(&[json!(order)]).await.remove(0);
    let (typed, dynamic) = (registry.json_schema().latest(), registry.dynamic().latest());
    assert_eq!(
        decode(&typed, topic, &theirs).await.ok().as_ref(),
        Some(&order)
    );
    let text = decode(&dynamic, topic, &theirs).await.unwrap();
    assert_eq!(text.parse::<Value>().unwrap(), json!(order));

    let ours = [
        encode(&typed, topic, &order).await,
        encode(&dynamic, topic, &text).await,
    ];
    assert_eq!(
        witness.decode(&ours.map(Result::unwrap)).await,
        [json!(order), json!(order)]
    );
    let refused = [
        encode(&typed, topic, &Order { id: 0, item: None }).await,
        encode(&dynamic, topic, r#"{"id":"text"}"#).await,
    ];
    assert_eq!(
        refused.map(|it| it.unwrap_err().kind()),
        [ErrorKind::Invalid; 2]
    );
}

#[tokio::test]
async fn what_confluent_writes_is_read_and_what_is_written_it_reads() {
    let (url, topic) = (Apicurio::shared().await.url(), unique("json"));
    let registry = Registry::builder().url(&url).build().unwrap();
    let witness = Confluent::json(&url, &topic).schema(&schema(positive()));
    assert_agree(&registry, witness, &topic).await;
}

#[tokio::test]
async fn references_are_followed_in_both_directions() {
    let (url, topic, subject) = (Apicurio::shared().await.url(), unique("json"), unique("id"));
    let (registry, mut id) = (Registry::builder().url(&url).build().unwrap(), positive());
    id["$schema"] = DRAFT.into();
    registry
        .register(&subject, &Schema::json(id.to_string()))
        .await
        .unwrap();
    let witness = Confluent::json(&url, &topic).schema(&schema(json!({ "$ref": "id.json" })));
    assert_agree(&registry, witness.reference("id.json", &subject, 1), &topic).await;
}

#[tokio::test(start_paused = true)]
async fn a_record_that_breaks_its_schema_is_read_only_if_that_is_asked_for() {
    let embedded = TestRegistry::new();
    let codec = embedded.client().json_schema::<Order>();
    let writer = (codec.clone().schema(Schema::json(schema(positive()))))
        .subject_strategy(SubjectStrategy::RecordName)
        .register();
    let written = encode(&writer, "t", &Order { id: 1, item: None })
        .await
        .unwrap();
    assert_eq!(embedded.subjects(), ["Order"]);

    let broken = Encoded::from([&written.bytes[..5], br#"{"id":0}"#].concat());
    assert_eq!(
        decode(&codec, "t", &broken).await.unwrap_err().kind(),
        ErrorKind::Invalid
    );
    let read = decode(&codec.read_without_validation(), "t", &broken).await;
    assert_eq!(read.unwrap().id, 0);
}
