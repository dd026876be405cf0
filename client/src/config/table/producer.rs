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
        "The largest batch in bytes, before compression. Batches are smaller at low bandwidth.",
        Count(|s| &mut s.producer.batch_max_bytes),
    ),
    Property::new(
        "max.request.size message.max.bytes",
        "The largest Produce request in bytes, before compression. A record that does not fit is refused. If this is not set, only a request with a single large record exceeds 1,046,528 bytes.",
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
        "How long a partition may go without storing any record before its waiting records fail.",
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
        "Sets the level for gzip, zstd and lz4 at once, as in librdkafka. -1 selects each codec's default, and gzip treats a level above 9 as 9.",
        Custom {
            values: "-1 to 12",
            default: "",
            set: |s, value| s.producer.compression_levels.set_all(value),
        },
    ),
    Property::new(
        "compression.gzip.level",
        "The compression level for gzip. If this is -1 or not set, the level is 3.",
        Custom {
            values: "-1 to 9",
            default: "",
            set: |s, value| s.producer.compression_levels.set_gzip(value),
        },
    ),
    Property::new(
        "compression.zstd.level",
        "The compression level for zstd. If this is 0 or not set, the level is 3.",
        Custom {
            values: "-131072 to 22",
            default: "",
            set: |s, value| s.producer.compression_levels.set_zstd(value),
        },
    ),
    Property::new(
        "compression.lz4.level",
        "Has no effect, because lz4 is always written in its fast mode. snappy has no levels either.",
        Custom {
            values: "1 to 17",
            default: "",
            set: |s, value| s.producer.compression_levels.set_lz4(value),
        },
    ),
    Property::new(
        "producer.memory.max.bytes buffer.memory",
        "The memory that a producer may use for records that have not yet been stored or failed.",
        Budget(|s| &mut s.producer.memory_max_bytes),
    ),
    Property::new(
        "queue.buffering.max.kbytes",
        "Sets producer.memory.max.bytes in KiB, as librdkafka does.",
        Custom {
            values: "KiB",
            default: "",
            set: kibibytes,
        },
    ),
    Property::new(
        "partitioner partitioner.class",
        "How a record's key chooses its partition: as in Java (murmur2), sarama (fnv1a, fnv1a_reference) or librdkafka (consistent_random). round_robin ignores keys. If this is not set, murmur2 is used, but keyed records fail for a topic whose keys another partitioner placed.",
        Custom {
            values: "murmur2, fnv1a, fnv1a_reference, consistent_random or round_robin",
            default: "",
            set: partitioning,
        },
    ),
    Property::new(
        "gapless enable.gapless.guarantee",
        "Whether a partition takes no more records once one has failed, so that its log has no gap.",
        Switch(|s| &mut s.producer.gapless),
    ),
    Property::new(
        "require.idempotence",
        "Whether records fail if the broker cannot prevent duplicates. Otherwise the producer only logs a warning.",
        Switch(|s| &mut s.producer.require_idempotence),
    ),
    Property::new(
        "transactional.id",
        "Must be empty, because a property cannot start transactions. If it is set, only a transactional producer can be built, and that takes its id in code or from --transactional-id.",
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
        "Whether a pipe may run on brokers before 2.5, where a second member of its group can duplicate records.",
        Switch(|s| &mut s.producer.allow_unfenced_offsets),
    ),
    Property::new(
        "acks request.required.acks",
        "Which replicas must have a record before it counts as stored. 1 needs acks.unsafe.allow.leader.only.",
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
        "Only true is accepted, because the producer is idempotent wherever the broker allows it.",
        Fixed(&["true"]),
    ),
    Property::new(
        "partitioner.ignore.keys",
        "Only false is accepted. To ignore keys, set partitioner=round_robin.",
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
