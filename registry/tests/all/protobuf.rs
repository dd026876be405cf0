//! Protobuf, in both directions against Confluent's serializers and `protoc`.

use std::collections::BTreeMap;

use prost_reflect::{DescriptorPool, FieldDescriptor, Kind};
use serde_json::{Value, json};
use steady_kafka_client::ErrorKind;
use steady_kafka_client::codec::{Codec, Field};
use steady_kafka_integration_tests::{Apicurio, Confluent, Encoded, srfake_url, unique};
use steady_kafka_registry::{Framing, Registry, Schema, SubjectStrategy};
use steady_kafka_testkit::TestRegistry;

use crate::support::{HeadersOf, decode, encode, encode_field, order, patient, record};

const ITEM: &str = r#"
    syntax = "proto3";
    package shop;
    import "shop/unit.proto";
    message Item { string name = 1; Unit unit = 2; }
"#;
const UNIT: &str = r#"syntax = "proto3"; package shop; enum Unit { PIECE = 0; KILOGRAM = 1; }"#;
const SHOP: &str = r#"
    syntax = "proto3";
    package shop;
    import "confluent/meta.proto";
    import "google/protobuf/timestamp.proto";
    import "shop/item.proto";
    message Refund { int32 id = 1; }
    message Cart {
        message Empty {}
        message Order {
            int32 id = 1;
            repeated Item items = 2;
            map<string, sint64> totals = 3;
            google.protobuf.Timestamp placed_at = 4;
            optional string note = 5 [(confluent.field_meta) = { tags: ["PII"] }];
            oneof payment { bytes token = 6; double cash = 7; }
        }
    }
"#;

/// Some of the fields of `shop.Cart.Order`, as prost-build would generate them.
#[derive(Clone, PartialEq, prost::Message)]
struct Order {
    #[prost(int32, tag = "1")]
    id: i32,
    #[prost(message, repeated, tag = "2")]
    items: Vec<Item>,
    #[prost(btree_map = "string, sint64", tag = "3")]
    totals: BTreeMap<String, i64>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Item {
    #[prost(string, tag = "1")]
    name: String,
}

impl prost::Name for Order {
    const NAME: &str = "Cart.Order";
    const PACKAGE: &str = "shop";
}

fn typed_order() -> (Order, Value) {
    let order = Order {
        id: -17,
        items: vec![Item {
            name: "naïve “tea”".into(),
        }],
        totals: [("net".into(), i64::MIN)].into(),
    };
    let json = json!({ "id": -17, "items": [{ "name": "naïve “tea”" }], "totals": { "net": i64::MIN.to_string() } });
    (order, json)
}

fn orders() -> Vec<Value> {
    vec![
        typed_order().1,
        json!({}),
        json!({ "items": [{}, { "unit": "KILOGRAM" }], "note": "", "token": "AP8=" }),
        json!({ "placedAt": "2026-02-03T04:05:06.007Z", "cash": 1.5 }),
    ]
}

fn witness(url: &str, topic: &str, message: &str) -> Confluent {
    let witness = Confluent::protobuf(url, topic, SHOP, message);
    (witness.import("shop/item.proto", ITEM)).import("shop/unit.proto", UNIT)
}

fn client(url: &str) -> Registry {
    patient(url).build().unwrap()
}

async fn to_json(registry: &Registry, topic: &str, records: &[Encoded]) -> Vec<Value> {
    let (codec, mut values) = (registry.dynamic(), Vec::new());
    for record in records {
        values.push(
            decode(&codec, topic, record)
                .await
                .unwrap()
                .parse()
                .unwrap(),
        );
    }
    values
}

#[tokio::test]
async fn what_confluent_has_registered_and_written_is_read_and_written_byte_for_byte() {
    let embedded = TestRegistry::listen(0).unwrap();
    for url in [Apicurio::shared().await.url(), embedded.url()] {
        let (topic, registry) = (unique("orders"), client(&url));
        let theirs = witness(&url, &topic, "shop.Cart.Order")
            .encode(&orders())
            .await;
        assert_eq!(to_json(&registry, &topic, &theirs).await, orders());

        let dynamic = registry.dynamic().latest().message("shop.Cart.Order");
        for (value, record) in orders().iter().zip(&theirs) {
            assert_eq!(
                &encode(&dynamic, &topic, &value.to_string()).await.unwrap(),
                record
            );
        }
        let (typed, order) = (registry.protobuf::<Order>().latest(), typed_order().0);
        assert_eq!(decode(&typed, &topic, &theirs[0]).await.unwrap(), order);
        assert_eq!(encode(&typed, &topic, &order).await.unwrap(), theirs[0]);
    }
}

#[tokio::test]
async fn a_type_registers_its_descriptors_and_imports_and_confluent_reads_it() {
    let (url, topic) = (Apicurio::shared().await.url(), unique("orders"));
    let (witness, registry) = (witness(&url, &topic, "shop.Cart.Order"), client(&url));
    let codec = registry
        .protobuf::<Order>()
        .descriptors(witness.descriptors().await);
    let (order, json) = typed_order();
    assert_eq!(
        encode(&codec, &topic, &order).await.unwrap_err().kind(),
        ErrorKind::Config
    );

    let record = encode(&codec.clone().register(), &topic, &order)
        .await
        .unwrap();
    assert_eq!(witness.decode(std::slice::from_ref(&record)).await, [json]);
    let schema = registry
        .version(&format!("{topic}-value"), 1)
        .await
        .unwrap()
        .unwrap();
    let references = Vec::from_iter(schema.schema().references().iter().map(|it| it.subject()));
    assert_eq!(references, ["shop/item.proto"]);
    let looking_up = codec.subject(schema.subject());
    assert_eq!(encode(&looking_up, &topic, &order).await.unwrap(), record);
}

#[tokio::test]
async fn a_type_finds_its_schema_among_versions_that_were_registered_as_text() {
    let schemas = TestRegistry::new();
    schemas.register("unit", &Schema::protobuf(UNIT));
    schemas.register(
        "item",
        &Schema::protobuf(ITEM).reference("shop/unit.proto", "unit", 1),
    );
    let version = |text: &str| {
        schemas.register(
            "t-value",
            &Schema::protobuf(text).reference("shop/item.proto", "item", 1),
        )
    };
    let without_items = version(&SHOP.replace("repeated Item items = 2;", ""));
    let other_encoding = version(&SHOP.replace("int32 id", "sint32 id"));
    let same = version(SHOP);
    let moved = version(
        &SHOP
            .replace("message Empty {}", "")
            .replace("double cash = 7;", "double cash = 7; bool gift = 8;"),
    );

    let descriptors = witness("", "t", "").descriptors().await;
    let (codec, order) = (
        schemas
            .client()
            .protobuf::<Order>()
            .descriptors(descriptors),
        typed_order().0,
    );
    let frame = |id: u32, index| [&[0][..], &id.to_be_bytes(), &[4, 2, index]].concat();
    for (writer, frame) in [
        (codec.clone(), frame(same, 2)),
        (codec.clone().latest(), frame(moved, 0)),
    ] {
        let record = encode(&writer, "t", &order).await.unwrap();
        assert!(record.bytes.starts_with(&frame), "{record:?}");
        assert_eq!(decode(&codec, "t", &record).await.unwrap(), order);
    }
    for id in [without_items, other_encoding] {
        let error = codec
            .clone()
            .id(id)
            .check(Field::value("t"))
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    }
    let seven = |id| Encoded::from([frame(id, 2), vec![8, 7]].concat());
    assert_eq!(
        decode(&codec, "t", &seven(without_items)).await.unwrap().id,
        7
    );
    assert_eq!(
        decode(&codec, "t", &seven(other_encoding))
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::Invalid
    );
}

#[tokio::test]
async fn a_record_of_another_message_or_format_is_invalid_and_not_garbage() {
    let schemas = TestRegistry::listen(0).unwrap();
    let refund = witness(&schemas.url(), "t", "shop.Refund")
        .encode(&[json!({ "id": 7 })])
        .await
        .remove(0);
    let mut nowhere = refund.clone();
    nowhere.bytes.splice(5..6, [2, 18]);
    let renamed = record(schemas.register("others", &order("int32 id = 1;")));
    let avro = record(schemas.register("avro", &Schema::avro("\"int\"")));

    let codec = schemas.client().protobuf::<Order>();
    for (record, named) in [
        (&refund, "shop.Refund"),
        (&nowhere, "[9]"),
        (&renamed, "shop.Order"),
        (&avro, "Avro"),
    ] {
        let error = decode(&codec, "t", record).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(named), "{error}");
    }
    assert_eq!(
        decode(&codec.message("shop.Order"), "t", &renamed)
            .await
            .unwrap()
            .id,
        7
    );
}

#[tokio::test]
async fn a_key_with_its_guid_in_a_header_goes_both_ways_under_a_record_name() {
    let (url, topic) = (srfake_url().await, unique("orders"));
    let witness = witness(&url, &topic, "shop.Cart.Order")
        .keys()
        .strategy("TOPIC_RECORD");
    let (order, json) = typed_order();
    let values = [json];
    witness.encode(&values).await;
    let witness = witness
        .header_framing()
        .config("auto.register.schemas", false);
    let theirs = witness.encode(&values).await.remove(0);
    assert_eq!(theirs.headers[0].0, "__key_schema_id");

    let (codec, field) = (
        client(&url).protobuf::<Order>().latest(),
        Field::key(&topic),
    );
    let codec = codec
        .framing(Framing::Header)
        .subject_strategy(SubjectStrategy::TopicRecordName);
    assert_eq!(
        codec
            .decode(&theirs.bytes, field, &HeadersOf(&theirs))
            .await
            .unwrap(),
        order
    );
    assert_eq!(encode_field(&codec, field, &order).await.unwrap(), theirs);
}

/// A value of this field that is not its default.
fn sample(field: &FieldDescriptor) -> Value {
    let one = match field.kind() {
        Kind::String | Kind::Bytes => json!("AAAA"),
        Kind::Int64 => json!("-5"),
        Kind::Int32 => json!(-5),
        Kind::Uint32 => json!(5),
        Kind::Message(inner) if inner.name() == "Duration" => json!("5s"),
        Kind::Message(inner) if inner.name() == "TimeZone" => json!({}),
        _ => json!(0.5),
    };
    if field.is_list() { json!([one]) } else { one }
}

#[tokio::test]
async fn the_built_in_types_are_those_of_confluents_client() {
    let theirs = DescriptorPool::decode(&*Confluent::built_in_descriptors().await).unwrap();
    let imports = theirs
        .files()
        .map(|file| format!("import \"{}\";", file.name()));
    let (mut fields, mut values) = (String::new(), Vec::new());
    let mut add = |type_name: &str, samples: Vec<Value>| {
        let number = values.len() + 1;
        fields += &format!("{type_name} f{number} = {number};");
        values.extend(
            samples
                .into_iter()
                .map(|it| json!({ format!("f{number}"): it })),
        );
    };
    let is_ours = |package: &str| ["google.type", "confluent.type"].contains(&package);
    for message in theirs
        .all_messages()
        .filter(|it| is_ours(it.package_name()))
    {
        let samples = message
            .fields()
            .map(|field| json!({ field.json_name(): sample(&field) }));
        add(message.full_name(), samples.collect());
    }
    for declared in theirs.all_enums().filter(|it| is_ours(it.package_name())) {
        add(
            declared.full_name(),
            declared
                .values()
                .skip(1)
                .map(|it| json!(it.name()))
                .collect(),
        );
    }
    assert!(values.len() > 70);

    let schemas = TestRegistry::listen(0).unwrap();
    let text = format!(
        "syntax = \"proto3\"; {} message All {{ {fields} }}",
        String::from_iter(imports)
    );
    let records = Confluent::protobuf(&schemas.url(), "t", &text, "All")
        .encode(&values)
        .await;
    assert_eq!(to_json(&schemas.client(), "t", &records).await, values);
}
