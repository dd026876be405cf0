//! Properties for producers.

use crate::Partitioning;
use crate::config::field::Field::{Budget, Count, Custom, Fixed, Millis, Switch};
use crate::config::field::{Unit, choose, from_kibibytes};
use crate::config::{Acks, Compression, Property, Settings};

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
        "max.request.size message.max.bytes",
        "The largest request, before compression. A record that does not fit is refused. Unset, only a request with one large record passes 1,046,528 bytes.",
        Custom {
            values: "a number from 1 to 2147483647",
            default: "",
            set: |s, value| {
                s.producer.request_max_bytes = Some(Unit::Count.parse(value)? as usize);
                Ok(())
            },
        },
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
        "compression.level",
        "Sets the next three, as librdkafka does. -1 is the default, and gzip takes more than 9 as 9.",
        Custom {
            values: "-1 to 12",
            default: "",
            set: |s, value| s.producer.compression_levels.set_all(value),
        },
    ),
    Property::new(
        "compression.gzip.level",
        "How hard gzip tries. Unset or -1: 3.",
        Custom {
            values: "-1 to 9",
            default: "",
            set: |s, value| s.producer.compression_levels.set_gzip(value),
        },
    ),
    Property::new(
        "compression.zstd.level",
        "How hard zstd tries. Unset or 0: 3.",
        Custom {
            values: "-131072 to 22",
            default: "",
            set: |s, value| s.producer.compression_levels.set_zstd(value),
        },
    ),
    Property::new(
        "compression.lz4.level",
        "No effect: lz4 is always written in its fast mode, and snappy has no levels either.",
        Custom {
            values: "1 to 17",
            default: "",
            set: |s, value| s.producer.compression_levels.set_lz4(value),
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
        "partitioner partitioner.class",
        "How keys are placed: as Java, sarama, sarama's reference hash or librdkafka does, or in turn whatever the key. Unset, it is murmur2, but a topic that another rule wrote is refused.",
        Custom {
            values: "murmur2, fnv1a, fnv1a_reference, consistent_random or round_robin",
            default: "",
            set: partitioning,
        },
    ),
    Property::new(
        "gapless enable.gapless.guarantee",
        "Whether a partition stops at its first failed record.",
        Switch(|s| &mut s.producer.gapless),
    ),
    Property::new(
        "require.idempotence",
        "Whether a broker that cannot prevent duplicates is an error, and not just a warning.",
        Switch(|s| &mut s.producer.require_idempotence),
    ),
    Property::new(
        "transactional.id",
        "A property does not start transactions. With one, only a transactional producer can be built.",
        Custom {
            values: "nothing",
            default: "",
            set: transactional_id,
        },
    ),
    Property::new(
        "transaction.timeout.ms",
        "How long a transaction may be open, from its first record, before it is aborted.",
        Millis(1, |s| &mut s.producer.transaction_timeout),
    ),
    Property::new(
        "allow.unfenced.offsets",
        "Whether a pipe may run on brokers before 2.5, where a second member can double records.",
        Switch(|s| &mut s.producer.allow_unfenced_offsets),
    ),
    Property::new(
        "acks request.required.acks",
        "Which replicas must have a record before it counts as stored. 1 needs the next property.",
        Custom {
            values: "all, -1 or 1",
            default: "all",
            set: acks,
        },
    ),
    Property::new(
        "acks.unsafe.allow.leader.only",
        "Allows acks=1, with which a stored record is lost if its leader fails before a follower has it.",
        Custom {
            values: "true or false",
            default: "false",
            set: allow_leader_only_acks,
        },
    ),
    Property::new(
        "enable.idempotence",
        "Retries make no duplicates wherever the broker can prevent them.",
        Fixed(&["true"]),
    ),
    Property::new(
        "partitioner.ignore.keys",
        "Keys are ignored only with partitioner=round_robin.",
        Fixed(&["false"]),
    ),
];

fn acks(settings: &mut Settings, value: &str) -> Result<(), String> {
    settings.producer.acks = Acks::All;
    if value == "0" {
        return Err("without an answer from the broker, no result could be true. Give all".into());
    }
    let choices = [("all", Acks::All), ("-1", Acks::All), ("1", Acks::Leader)];
    settings.producer.acks = choose(value, &choices)?;
    Ok(settings.producer.check_acks()?)
}

fn allow_leader_only_acks(settings: &mut Settings, value: &str) -> Result<(), String> {
    Switch(|s| &mut s.producer.allow_leader_only_acks).set(settings, value)?;
    if settings.producer.acks == Acks::Leader && settings.producer.check_acks().is_ok() {
        settings.producer.mistakes.forget("acks");
    }
    Ok(())
}

fn compression(settings: &mut Settings, value: &str) -> Result<(), String> {
    // librdkafka's word for leaving a topic with the producer's codec.
    if value.eq_ignore_ascii_case("inherit") {
        return Ok(());
    }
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

fn partitioning(settings: &mut Settings, value: &str) -> Result<(), String> {
    if value.is_empty() {
        settings.producer.partitioning = None;
        return Ok(());
    }
    // librdkafka's `_random` is about records without a key, which we always spread.
    let name = match value.to_ascii_lowercase().as_str() {
        "murmur2_random" | "org.apache.kafka.clients.producer.internals.defaultpartitioner" => {
            "murmur2"
        }
        "fnv1a_random" => "fnv1a",
        "roundrobin" | "org.apache.kafka.clients.producer.roundrobinpartitioner" => "round_robin",
        _ => value,
    };
    let choices = [
        ("murmur2", Partitioning::Murmur2),
        ("fnv1a", Partitioning::Fnv1a),
        ("fnv1a_reference", Partitioning::Fnv1aReference),
        ("consistent_random", Partitioning::ConsistentRandom),
        ("round_robin", Partitioning::RoundRobin),
    ];
    settings.producer.partitioning = Some(choose(name, &choices)?);
    Ok(())
}

fn transactional_id(_: &mut Settings, value: &str) -> Result<(), String> {
    let why = "a property does not start transactions, and records would be sent outside one. \
               Give --transactional-id, or in a program build a transactional producer";
    value.is_empty().then_some(()).ok_or_else(|| why.into())
}

fn kibibytes(settings: &mut Settings, value: &str) -> Result<(), String> {
    Budget(|s| &mut s.producer.memory_max_bytes).set(settings, &from_kibibytes(value)?)
}
