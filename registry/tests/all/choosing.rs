//! Which schema a codec writes with, and what it asks of the registry.

use std::time::Duration;

use futures::future::join_all;
use steady_kafka_client::ErrorKind;
use steady_kafka_client::codec::{Codec, Field, Output};
use steady_kafka_registry::{Schema, SubjectStrategy};
use steady_kafka_testkit::{RegistryOutage, TestRegistry};
use tokio::time::timeout;

use crate::support::{decode, encode, encode_field, order, record};

const SEVEN: &str = r#"{"id":7}"#;

#[tokio::test(start_paused = true)]
async fn nothing_is_registered_unless_that_is_asked_for() {
    let schemas = TestRegistry::new();
    schemas.register("t-value", &order("int32 other = 1;"));
    let (registry, own) = (schemas.client(), order("int32 id = 1;"));
    for codec in [
        registry.dynamic(),
        registry.dynamic().schema(own.clone()),
        registry.dynamic().latest().subject("none"),
        registry.dynamic().id(9),
    ] {
        let error = codec.check(Field::value("t")).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.topic()),
            (ErrorKind::Config, Some("t")),
            "{error}"
        );
    }
    assert_eq!(registry.versions("t-value").await.unwrap(), [1]);
    let registering = registry.dynamic().schema(own).register();
    assert_eq!(encode(&registering, "t", SEVEN).await.unwrap(), record(2));
}

#[tokio::test(start_paused = true)]
async fn a_schema_that_differs_only_in_its_text_is_found_and_not_registered_again() {
    let schemas = TestRegistry::new();
    let id = schemas.register(
        "t-value",
        &order("\n  // The order's number.\n  int32 id = 1;\n"),
    );
    schemas.register("t-value", &order("int32 id = 1; string note = 2;"));
    let own = schemas.client().dynamic().schema(order("int32 id = 1;"));
    for codec in [own.clone(), own.register()] {
        assert_eq!(encode(&codec, "t", SEVEN).await.unwrap(), record(id));
    }
}

#[tokio::test(start_paused = true)]
async fn a_schema_that_is_refused_or_does_not_compile_is_no_values_fault() {
    let schemas = TestRegistry::new();
    schemas.refuse_changes("closed-value");
    let registering = |fields| schemas.client().dynamic().schema(order(fields)).register();
    let refused = encode(&registering("int32 id = 1;"), "closed", SEVEN).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Config);
    let broken = encode(&registering("Missing id = 1;"), "t", SEVEN).await;
    assert_eq!(broken.unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(schemas.subjects(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn the_latest_version_is_chosen_once() {
    let schemas = TestRegistry::new();
    schemas.register("t-value", &order("int32 old = 1;"));
    let id = schemas.register("t-value", &order("int32 id = 1;"));
    let codec = schemas.client().dynamic().latest();
    codec.check(Field::value("t")).await.unwrap();
    schemas.register("t-value", &order("int32 new = 1;"));
    tokio::time::sleep(Duration::from_secs(86_400)).await;
    assert_eq!(encode(&codec, "t", SEVEN).await.unwrap(), record(id));
}

#[tokio::test(start_paused = true)]
async fn each_strategy_names_its_subject() {
    use SubjectStrategy::*;
    let schemas = TestRegistry::new();
    let codec = schemas
        .client()
        .dynamic()
        .schema(order("int32 id = 1;"))
        .register();
    for strategy in [TopicName, RecordName, TopicRecordName] {
        for field in [Field::key("t"), Field::value("t")] {
            let codec = codec.clone().subject_strategy(strategy);
            encode_field(&codec, field, SEVEN).await.unwrap();
        }
    }
    assert_eq!(
        schemas.subjects(),
        ["shop.Order", "t-key", "t-shop.Order", "t-value"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_header_from_another_record_does_not_outlive_a_prefix() {
    let schemas = TestRegistry::new();
    let id = schemas.register("t-value", &order("int32 id = 1;"));
    let stale = Some(&[1; 17][..]);
    let mut output = Output::with_headers([
        (&b"__value_schema_id"[..], stale),
        (b"__key_schema_id", stale),
    ]);
    let codec = schemas.client().dynamic().id(id);
    codec
        .encode(SEVEN, Field::value("t"), &mut output)
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(output.headers()),
        [(&b"__key_schema_id"[..], stale)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_wrong_value_or_wrong_bytes_are_invalid_and_name_the_schema() {
    let schemas = TestRegistry::new();
    schemas.register("other", &Schema::avro("\"int\""));
    let codec = schemas
        .client()
        .dynamic()
        .id(schemas.register("t-value", &order("string id = 1;")));
    let errors = [
        encode(&codec, "t", SEVEN).await.unwrap_err(),
        decode(&codec, "t", &record(2)).await.unwrap_err(),
    ];
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains("schema 2"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_misses_share_one_request_even_if_the_first_caller_is_cancelled() {
    let schemas = TestRegistry::new();
    let record = record(schemas.register("t-value", &order("int32 id = 1;")));
    let codec = schemas.client().dynamic();
    schemas.set_outage(Some(RegistryOutage::Silent));
    let first = timeout(Duration::from_secs(1), decode(&codec, "t", &record));
    let others = join_all((0..100).map(|_| decode(&codec, "t", &record)));
    let impatient = async {
        assert!(first.await.is_err());
        schemas.set_outage(None);
    };
    let ((), others) = tokio::join!(biased; impatient, others);
    assert!(others.into_iter().all(|json| json.unwrap() == SEVEN));
    assert_eq!(schemas.requests(), ["GET /schemas/ids/1?subject=t-value"]);
}

#[tokio::test(start_paused = true)]
async fn many_schemas_stay_apart_and_only_a_full_cache_asks_again() {
    let schemas = TestRegistry::new();
    for n in 1..=60 {
        schemas.register("t-value", &order(&format!("int32 f{n} = 1;")));
    }
    let requests_for_two_rounds = async |capacity| {
        let registry = schemas
            .client_builder()
            .cache_capacity(capacity)
            .build()
            .unwrap();
        let codec = registry.dynamic();
        for n in (1..=60).chain(1..=60) {
            assert_eq!(
                decode(&codec, "t", &record(n)).await.unwrap(),
                format!(r#"{{"f{n}":7}}"#)
            );
        }
        registry.health().requests()
    };
    assert_eq!(requests_for_two_rounds(1000).await, 60);
    assert!(requests_for_two_rounds(1).await > 100);
}
