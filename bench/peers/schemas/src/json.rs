//! All three validate in both directions. Bare is serde_json, and jsonschema on the text.

use std::hint::black_box;

use anyhow::Result;
use jsonschema::json::JsonText;
use schema_registry_converter::async_impl::json::{JsonDecoder, JsonEncoder};
use steady_kafka_registry::Schema;

use crate::meter::{compare, compare_decoding};
use crate::{Order, Setup, decode, encode, subject, warm};

const TOPIC: &str = "steady-bench-json";
const SCHEMA: &str = r#"{"$schema": "http://json-schema.org/draft-07/schema#", "type": "object",
    "required": ["id", "customer", "item"], "properties": {
    "id": {"type": "integer"}, "customer": {"type": "string"}, "item": {"type": "string"},
    "count": {"type": "integer", "minimum": 1}, "price": {"type": "number"},
    "paid": {"type": "boolean"}, "note": {"type": ["null", "string"]},
    "tags": {"type": "array", "items": {"type": "string"}}}}"#;

pub async fn run(
    Setup {
        registry,
        rival,
        order,
    }: &Setup,
) -> Result<()> {
    let validator = jsonschema::options_for::<JsonText>().build(&SCHEMA.parse()?)?;
    let validate = |json: &[u8]| assert!(validator.is_valid(JsonText::parse(json).unwrap().root()));
    let codec = registry
        .json_schema::<Order>()
        .schema(Schema::json(SCHEMA))
        .register();
    let (encoder, decoder) = (
        JsonEncoder::new(rival.clone()),
        JsonDecoder::new(rival.clone()),
    );
    let record = encode(&codec, TOPIC, order).await?;
    let theirs = encoder
        .encode(&serde_json::to_value(order)?, subject(TOPIC))
        .await?;
    assert_eq!(&decode(&codec, TOPIC, &theirs).await?, order);
    decoder.decode(Some(&record)).await?;

    compare(
        "JSON Schema, encode",
        || {
            let mut json = Vec::with_capacity(128);
            serde_json::to_writer(&mut json, black_box(order)).unwrap();
            validate(&json);
            json
        },
        || warm(encode(&codec, TOPIC, black_box(order))),
        || {
            warm(encoder.encode(
                &serde_json::to_value(black_box(order)).unwrap(),
                subject(TOPIC),
            ))
        },
    );
    compare_decoding(
        "JSON Schema, decode",
        order,
        || {
            validate(black_box(&record[5..]));
            serde_json::from_slice(&record[5..]).unwrap()
        },
        || warm(decode(&codec, TOPIC, black_box(&record))),
        || {
            let decoded = warm(decoder.decode(Some(black_box(&record)))).unwrap();
            decoder.validate(&decoded.schema, &decoded.value).unwrap();
            serde_json::from_value(decoded.value).unwrap()
        },
    );
    Ok(())
}
