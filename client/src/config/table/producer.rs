//! Properties for producers.

use crate::config::field::Field::{Budget, Count, Custom, Fixed, Millis};
use crate::config::field::choose;
use crate::config::{Compression, Property, Settings};

pub(super) const ROWS: &[Property] = &[
    Property::new(
        "linger.ms queue.buffering.max.ms",
        "How long a batch waits for more records.",
        Millis(0, |s| &mut s.producer.linger),
    ),
    Property::new(
        "batch.size",
        "The largest batch in bytes, before compression. Batches follow the bandwidth up to it.",
        Count(|s| &mut s.producer.batch_max_bytes),
    ),
    Property::new(
        "delivery.timeout.ms message.timeout.ms",
        "How long a partition may store nothing before its records fail.",
        Millis(1, |s| &mut s.producer.delivery_timeout),
    ),
    Property::new(
        "compression.type compression.codec",
        "How batches are compressed. zstd needs brokers from 2.1.",
        Custom {
            values: "none, gzip, snappy, lz4 or zstd",
            default: "none",
            set: compression,
        },
    ),
    Property::new(
        "producer.memory.max.bytes buffer.memory",
        "A producer's budget for records that are not yet settled.",
        Budget(|s| &mut s.producer.memory_max_bytes),
    ),
    Property::new(
        "queue.buffering.max.kbytes",
        "The same budget in librdkafka's unit.",
        Custom {
            values: "KiB",
            default: "",
            set: kibibytes,
        },
    ),
    Property::new(
        "acks request.required.acks",
        "A record counts as stored only when every in-sync replica has it.",
        Fixed(&["all", "-1"]),
    ),
    Property::new(
        "enable.idempotence",
        "Retries make no duplicates wherever the broker can prevent them.",
        Fixed(&["true"]),
    ),
    Property::new(
        "partitioner.ignore.keys",
        "Records with the same key always go to the same partition.",
        Fixed(&["false"]),
    ),
];

fn compression(settings: &mut Settings, value: &str) -> Result<(), String> {
    let choices = [
        ("none", Compression::None),
        ("gzip", Compression::Gzip),
        ("snappy", Compression::Snappy),
        ("lz4", Compression::Lz4),
        ("zstd", Compression::Zstd),
    ];
    settings.producer.compression = choose(value, &choices)?;
    Ok(())
}

fn kibibytes(settings: &mut Settings, value: &str) -> Result<(), String> {
    Budget(|s| &mut s.producer.memory_max_bytes).set_kibibytes(settings, value)
}
