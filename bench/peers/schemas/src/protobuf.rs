//! Bare is prost. The rival frames prost's bytes, which is its fastest way.

use std::hint::black_box;

use anyhow::Result;
use prost::Message;
use schema_registry_converter::async_impl::proto_raw::{ProtoRawDecoder, ProtoRawEncoder};
use steady_kafka_registry::Schema;

use crate::meter::{compare, compare_decoding};
use crate::{Order, Setup, decode, encode, subject, warm};

const TOPIC: &str = "steady-bench-protobuf";
const SCHEMA: &str = r#"syntax = "proto3"; package shop; message Order {
    int64 id = 1; string customer = 2; string item = 3; int32 count = 4; double price = 5;
    bool paid = 6; optional string note = 7; repeated string tags = 8; }"#;

impl prost::Name for Order {
    const NAME: &str = "Order";
    const PACKAGE: &str = "shop";
}

pub async fn run(
    Setup {
        registry,
        rival,
        order,
    }: &Setup,
) -> Result<()> {
    let codec = registry
        .protobuf::<Order>()
        .schema(Schema::protobuf(SCHEMA))
        .register();
    let (encoder, decoder) = (
        ProtoRawEncoder::new(rival.clone()),
        ProtoRawDecoder::new(rival.clone()),
    );
    let (record, message) = (encode(&codec, TOPIC, order).await?, order.encode_to_vec());
    assert_eq!(
        record,
        encoder
            .encode_single_message(&message, subject(TOPIC))
            .await?
    );
    decode(&codec, TOPIC, &record).await?;
    decoder.decode(Some(&record)).await?;

    compare(
        "Protobuf, encode",
        || black_box(order).encode_to_vec(),
        || warm(encode(&codec, TOPIC, black_box(order))),
        || warm(encoder.encode_single_message(&black_box(order).encode_to_vec(), subject(TOPIC))),
    );
    compare_decoding(
        "Protobuf, decode",
        order,
        || Order::decode(black_box(&message[..])).unwrap(),
        || warm(decode(&codec, TOPIC, black_box(&record))),
        || {
            Order::decode(
                &warm(decoder.decode(Some(black_box(&record))))
                    .unwrap()
                    .bytes[..],
            )
            .unwrap()
        },
    );
    Ok(())
}
