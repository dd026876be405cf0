//! Avro, in both directions against Confluent's serializers.

use std::collections::HashMap;

use apache_avro::AvroSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use steady_kafka_client::ErrorKind;
use steady_kafka_client::codec::{Codec, Field, Output};
use steady_kafka_integration_tests::{Apicurio, Confluent, Encoded, unique};
use steady_kafka_registry::{Registry, Schema};
use steady_kafka_testkit::TestRegistry;

use crate::support::{decode, encode};

const UUID: &str = "123e4567-e89b-12d3-a456-426614174000";

async fn real() -> (String, Registry) {
    let url = Apicurio::shared().await.url();
    let registry = Registry::builder().url(&url).build().unwrap();
    (url, registry)
}

fn record(name: &str, fields: Value) -> Value {
    json!({ "type": "record", "name": name, "namespace": "shop", "fields": fields })
}

fn field(name: &str, kind: Value) -> Value {
    json!({ "name": name, "type": kind })
}

fn logical(kind: &str, name: &str) -> Value {
    json!({ "type": kind, "logicalType": name })
}

/// Each side writes the same bytes for the same value, and reads those of the other.
async fn assert_agree(
    registry: &Registry,
    witness: Confluent,
    topic: &str,
    cases: &[(Value, Value)],
) {
    let (ours, theirs): (Vec<_>, Vec<_>) = cases.iter().cloned().unzip();
    let codec = registry.dynamic().latest();
    for (value, record) in ours.iter().zip(witness.encode(&theirs).await) {
        let read = decode(&codec, topic, &record).await.unwrap();
        assert_eq!(&read.parse::<Value>().unwrap(), value);
        assert_eq!(
            encode(&codec, topic, &read).await.unwrap(),
            record,
            "{read}"
        );
    }
}

#[tokio::test]
async fn every_type_has_the_bytes_that_confluent_gives_it() {
    let ((url, registry), topic) = (real().await, unique("avro"));
    let decimal = json!({ "type": "bytes", "logicalType": "decimal", "precision": 24, "scale": 2 });
    let money = json!({ "type": "fixed", "name": "Money", "size": 8, "logicalType": "decimal", "precision": 18, "scale": 4 });
    let [card, gift] =
        ["Card", "Gift"].map(|name| record(name, json!([field("id", json!("int"))])));
    let size = json!({ "type": "enum", "name": "Size", "symbols": ["S", "L"] });
    let tags = json!({ "type": "map", "values": { "type": "array", "items": "string" } });
    let any = json!([
        "null", "boolean", "int", "long", "double", "string", "bytes", size, card, gift
    ]);
    let schema = record(
        "Order",
        json!([
            field("any", any), field("tags", tags), field("ratio", json!("float")),
            field("price", decimal), field("total", money),
            field("day", logical("int", "date")), field("time", logical("long", "time-micros")),
            field("at", logical("long", "timestamp-millis")),
            field("local", logical("long", "local-timestamp-micros")),
            field("id", logical("string", "uuid")),
            { "name": "currency", "type": "string", "default": "EUR" },
            { "name": "parent", "type": ["null", "Order"], "default": null },
        ]),
    );
    let ours = json!({
        "tags": { "naïve": ["“a”", ""], "none": [] }, "ratio": 1.5,
        "price": "-1234567890123456789012.34", "total": "-0.0001",
        "day": "1969-12-31", "time": "23:59:59.000001", "at": "2024-02-29T13:45:00.25Z",
        "local": "2024-02-29T13:45:00", "id": UUID, "currency": "EUR", "parent": null, "any": null,
    });
    let theirs = json!({
        "tags": ours["tags"], "ratio": 1.5, "any": null,
        "price": { "$decimal": ours["price"] }, "total": { "$decimal": ours["total"] },
        "day": { "$date": ours["day"] }, "time": { "$time": ours["time"] },
        "at": { "$datetime": "2024-02-29T14:45:00.250+01:00" },
        "local": { "$datetime": ours["local"] }, "id": { "$uuid": UUID },
    });
    let with = |value: &Value, name: &str, member: Value| {
        let mut value = value.clone();
        value[name] = member;
        value
    };
    let bare = [
        json!(true),
        json!(-1),
        json!(i64::MIN),
        json!(0.1),
        json!("S"),
        json!({ "id": 1 }),
    ];
    let named = [
        (json!({ "long": 1 }), json!({ "$union": ["long", 1] })),
        (json!({ "bytes": "\0ÿ" }), json!({ "$bytes": "00ff" })),
        (
            json!({ "shop.Size": "L" }),
            json!({ "$union": ["shop.Size", "L"] }),
        ),
        (
            json!({ "shop.Gift": { "id": 1 } }),
            json!({ "$union": ["shop.Gift", { "id": 1 }] }),
        ),
    ];
    let mut cases: Vec<_> = (bare.map(|it| (it.clone(), it)).into_iter().chain(named))
        .map(|(a, b)| (with(&ours, "any", a), with(&theirs, "any", b)))
        .collect();
    cases.push((
        with(&ours, "parent", ours.clone()),
        with(&theirs, "parent", theirs.clone()),
    ));
    let witness = Confluent::avro(&url, &topic).schema(&schema.to_string());
    assert_agree(&registry, witness, &topic, &cases).await;
}

#[tokio::test]
async fn a_schema_of_plain_bytes_has_no_length() {
    let ((url, registry), topic) = (real().await, unique("avro"));
    let witness = Confluent::avro(&url, &topic).schema(r#"{"type":"bytes"}"#);
    let cases = [(json!("a\0"), json!({ "$bytes": "6100" }))];
    assert_agree(&registry, witness, &topic, &cases).await;
}

/// As Kafka Connect writes a key that is a `NUMERIC` column.
#[tokio::test]
async fn a_schema_of_a_bare_decimal_has_no_length_either() {
    let ((url, registry), topic) = (real().await, unique("avro"));
    let schema = r#"{"type":"bytes","logicalType":"decimal","precision":9,"scale":0}"#;
    let witness = Confluent::avro(&url, &topic).schema(schema);
    let cases = [(json!("513"), json!({ "$bytes": "0201" }))];
    assert_agree(&registry, witness, &topic, &cases).await;
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Line {
    item: Item,
    spare: Option<Item>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Item {
    id: apache_avro::Uuid,
    #[serde(with = "apache_avro::serde::bytes")]
    price: Vec<u8>,
}

#[tokio::test]
async fn references_are_followed_in_both_directions() {
    let ((url, registry), topic, subject) = (real().await, unique("avro"), unique("item"));
    let decimal = json!({ "type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2 });
    let price = json!({ "name": "price", "type": decimal, "default": "\0" });
    let item = record(
        "Item",
        json!([field("id", logical("string", "uuid")), price]),
    );
    registry
        .register(&subject, &Schema::avro(item.to_string()))
        .await
        .unwrap();
    let fields = json!([
        field("item", json!("shop.Item")),
        field("spare", json!(["shop.Item", "null"]))
    ]);
    let text = record("Line", fields).to_string();
    let witness = Confluent::avro(&url, &topic)
        .schema(&text)
        .reference("shop.Item", &subject, 1);
    let ours = json!({ "item": { "id": UUID, "price": "2.56" }, "spare": null });
    let theirs = json!({ "item": { "id": { "$uuid": UUID }, "price": { "$decimal": "2.56" } }, "spare": null });
    assert_agree(
        &registry,
        witness.clone(),
        &topic,
        &[(ours, theirs.clone())],
    )
    .await;

    let own = Schema::avro(&text).reference("shop.Item", &subject, 1);
    let codec = registry.avro_with::<Line>(text).schema(own);
    let item = Item {
        id: UUID.parse().unwrap(),
        price: vec![1, 0],
    };
    let line = Line { item, spare: None };
    let written = encode(&codec, &topic, &line).await.unwrap();
    assert_eq!(decode(&codec, &topic, &written).await.unwrap(), line);
    assert_eq!(witness.decode(&[written]).await, [theirs]);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, AvroSchema)]
#[avro(namespace = "shop")]
struct Order {
    #[serde(alias = "name")]
    item: String,
    id: i64,
    #[avro(default = "1")]
    count: i32,
    note: Option<String>,
    size: Size,
    totals: HashMap<String, f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, AvroSchema)]
#[avro(namespace = "shop")]
enum Size {
    Small,
    Large,
}

fn order() -> Order {
    Order {
        item: "tea".into(),
        id: 17,
        count: 1,
        note: None,
        size: Size::Large,
        totals: [("net".into(), 2.0)].into(),
    }
}

#[tokio::test]
async fn an_evolved_schema_is_resolved_as_confluent_resolves_it() {
    let ((url, registry), topic) = (real().await, unique("avro"));
    let old = record(
        "Order",
        json!([
            field("id", json!("int")),
            field("dropped", json!({ "type": "array", "items": "string" })),
            field(
                "size",
                json!({ "type": "enum", "name": "Size", "symbols": ["Large", "Small"] })
            ),
            field("name", json!("string")),
            field("totals", json!({ "type": "map", "values": "int" })),
        ]),
    );
    let value = json!({ "id": 17, "dropped": ["x"], "size": "Large", "name": "tea", "totals": { "net": 2 } });
    let witness = Confluent::avro(&url, &topic);
    let mut records = witness
        .clone()
        .schema(&old.to_string())
        .encode(&[value])
        .await;

    let codec = registry.avro::<Order>();
    assert_eq!(decode(&codec, &topic, &records[0]).await.unwrap(), order());
    let unregistered = codec.check(Field::value(&topic)).await.unwrap_err();
    assert_eq!(unregistered.kind(), ErrorKind::Config);
    records.push(
        encode(&codec.clone().register(), &topic, &order())
            .await
            .unwrap(),
    );
    let found = encode(&registry.avro(), &topic, &order()).await.unwrap();
    assert_eq!(found, records[1]);

    let new = serde_json::to_string(&Order::get_schema()).unwrap();
    let read = witness.schema(&new).decode(&records).await;
    assert_eq!(read, [json!(order()), json!(order())]);
}

#[tokio::test(start_paused = true)]
async fn the_latest_version_is_written_only_if_it_holds_the_whole_type() {
    let embedded = TestRegistry::new();
    let (registry, mut schema) = (embedded.client(), json!(Order::get_schema()));
    let added = json!({ "name": "added", "type": "string", "default": "new" });
    schema["fields"].as_array_mut().unwrap().insert(0, added);
    embedded.register("wider-value", &Schema::avro(schema.to_string()));
    schema["fields"].as_array_mut().unwrap().pop();
    embedded.register("narrower-value", &Schema::avro(schema.to_string()));

    let codec = registry.avro::<Order>().latest();
    let written = encode(&codec, "wider", &order()).await.unwrap();
    assert_eq!(decode(&codec, "wider", &written).await.unwrap(), order());
    let text = decode(&registry.dynamic(), "wider", &written)
        .await
        .unwrap();
    assert!(
        text.starts_with(r#"{"added":"new","item":"tea","#),
        "{text}"
    );
    let error = codec.check(Field::value("narrower")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(
        error.to_string().contains("lacks the field totals"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_cut_short_or_goes_on_is_invalid_and_its_schema_is_named() {
    let embedded = TestRegistry::new();
    let codec = embedded.client().avro::<Order>().register();
    let Encoded { bytes, .. } = encode(&codec, "t", &order()).await.unwrap();
    let huge = [&bytes[..5], &[0xfe, 0xff, 0xff, 0xff, 0x01]].concat();
    let cut = (5..bytes.len()).map(|size| bytes[..size].to_vec());
    for bad in cut.chain([[&bytes[..], &[0]].concat(), huge]) {
        let error = decode(&codec, "t", &bad.into()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().starts_with("schema 1: "), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_type_that_does_not_match_its_own_schema_is_no_fault_of_the_record() {
    let embedded = TestRegistry::new();
    let registry = embedded.client();
    let written = encode(&registry.avro().register(), "t", &order()).await;
    let codec = registry.avro_with::<Line>(json!(Order::get_schema()).to_string());
    let error = decode(&codec, "t", &written.unwrap()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
}

#[tokio::test(start_paused = true)]
async fn nor_is_a_field_or_a_symbol_that_only_one_of_them_has() {
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Cup {
        size: Size,
    }

    let embedded = TestRegistry::new();
    let size = json!({ "type": "enum", "name": "Size", "symbols": ["Huge"] });
    for (fields, json, words) in [
        (json!([]), "{}", "missing field `size`"),
        (
            json!([field("sise", json!("int"))]),
            r#"{"sise":1}"#,
            "unknown field `sise`",
        ),
        (
            json!([field("size", size)]),
            r#"{"size":"Huge"}"#,
            "unknown variant `Huge`",
        ),
    ] {
        let (registry, schema) = (embedded.client(), record("Cup", fields).to_string());
        let writer = registry.dynamic().schema(Schema::avro(&schema)).register();
        let written = encode(&writer, "t", json).await.unwrap();
        let codec = registry.avro_with::<Cup>(schema);
        let error = decode(&codec, "t", &written).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_type_reads_and_writes_a_schema_whose_namespace_has_a_hyphen() {
    let embedded = TestRegistry::new();
    let schema = json!(Order::get_schema()).to_string();
    let schema = schema.replace("shop", "db-1.shop");
    embedded.register("t-value", &Schema::avro(&schema));
    let codec = embedded.client().avro::<Order>().latest();
    let written = encode(&codec, "t", &order()).await.unwrap();
    assert_eq!(decode(&codec, "t", &written).await.unwrap(), order());

    let codec = embedded.client().avro_with::<Order>(schema);
    let error = decode(&codec, "t", &written).await.unwrap_err().to_string();
    assert!(error.contains("the codec's own schema"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn what_an_outer_codec_has_written_stays() {
    let embedded = TestRegistry::new();
    let (codec, mut output) = (embedded.client().avro().register(), Output::new());
    output.buffer().push(7);
    (codec.encode(&order(), Field::value("t"), &mut output).await).unwrap();
    assert_eq!(output.bytes()[..6], [7, 0, 0, 0, 0, 1]);
}

#[derive(Debug, Serialize, Deserialize, AvroSchema)]
struct List {
    next: Option<Box<List>>,
}

#[tokio::test(start_paused = true)]
async fn a_serde_type_nests_as_deeply_as_the_manual_says() {
    let embedded = TestRegistry::new();
    let codec = embedded.client().avro::<List>().register();
    let Encoded { bytes, .. } = encode(&codec, "t", &List { next: None }).await.unwrap();
    for (records, fits) in [(16, true), (17, false), (1_000_000, false)] {
        let record = [&bytes[..5], &vec![2; records - 1], &[0]].concat();
        let decoded = decode(&codec, "t", &record.into()).await;
        let kind = decoded.err().map(|error| error.kind());
        assert_eq!(kind, (!fits).then_some(ErrorKind::Invalid), "{records}");
    }
}
