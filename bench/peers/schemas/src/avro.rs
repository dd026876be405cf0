//! Bare is apache-avro's serde writer and reader, which skip its `Value`.

use std::hint::black_box;

use anyhow::Result;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::writer::datum::GenericDatumWriter;
use schema_registry_converter::async_impl::avro::{AvroDecoder, AvroEncoder};

use crate::meter::{compare, compare_decoding};
use crate::{Order, Setup, decode, encode, subject, warm};

const TOPIC: &str = "steady-bench-avro";
const SCHEMA: &str = r#"{"type": "record", "name": "Order", "namespace": "shop", "fields": [
    {"name": "id", "type": "long"}, {"name": "customer", "type": "string"},
    {"name": "item", "type": "string"}, {"name": "count", "type": "int"},
    {"name": "price", "type": "double"}, {"name": "paid", "type": "boolean"},
    {"name": "note", "type": ["null", "string"]},
    {"name": "tags", "type": {"type": "array", "items": "string"}}]}"#;

pub async fn run(
    Setup {
        registry,
        rival,
        order,
    }: &Setup,
) -> Result<()> {
    let schema = apache_avro::Schema::parse_str(SCHEMA)?;
    let writer = GenericDatumWriter::builder(&schema).build()?;
    let reader = GenericDatumReader::builder(&schema).build()?;
    let codec = registry.avro_with::<Order>(SCHEMA).register();
    let (encoder, decoder) = (
        AvroEncoder::new(rival.clone()),
        AvroDecoder::new(rival.clone()),
    );
    let (record, subject) = (encode(&codec, TOPIC, order).await?, subject(TOPIC));
    assert_eq!(record, encoder.encode_struct(order, &subject).await?);
    decode(&codec, TOPIC, &record).await?;
    decoder.decode(Some(&record)).await?;

    compare(
        "Avro, encode",
        || {
            let mut datum = Vec::with_capacity(128);
            writer.write_ser(&mut datum, black_box(order)).unwrap();
            datum
        },
        || warm(encode(&codec, TOPIC, black_box(order))),
        || warm(encoder.encode_struct(black_box(order), &subject)),
    );
    compare_decoding(
        "Avro, decode",
        order,
        || reader.read_deser(&mut black_box(&record[5..])).unwrap(),
        || warm(decode(&codec, TOPIC, black_box(&record))),
        || {
            apache_avro_of_rival::from_value(&warm(decoder.decode(Some(black_box(&record)))).value)
                .unwrap()
        },
    );
    Ok(())
}
