//! Properties for consumers and readers. The consumer crate gives them their effect.

use crate::config::consumer::Syntax::{Assignors, Number, OneOf, Text};
use crate::config::field::Field::{Consumer, Custom, Fixed};
use crate::config::field::Unit::{Bytes, Count, Millis};
use crate::config::field::from_kibibytes;
use crate::config::{Property, Settings};

pub(super) const ROWS: &[Property] = &[
    Property::new(
        "isolation.level",
        "Whether records of open and aborted transactions are delivered.",
        Consumer(
            OneOf(&["read_committed", "read_uncommitted"]),
            "read_committed",
        ),
    ),
    Property::new(
        "consumer.memory.max.bytes",
        "The memory that a consumer may use for records that are fetched and not yet acknowledged, including their decompressed bytes.",
        Consumer(Number(Bytes), "67108864"),
    ),
    Property::new(
        "queued.max.messages.kbytes",
        "Sets consumer.memory.max.bytes in KiB, as librdkafka does.",
        Custom {
            values: "KiB",
            default: "",
            set: kibibytes,
        },
    ),
    Property::new(
        "inflated.max.bytes",
        "The largest size in bytes to which one batch may decompress.",
        Consumer(Number(Count), "134217728"),
    ),
    Property::new(
        "fetch.max.bytes",
        "The most bytes that one fetch asks for. Fetches are smaller at low bandwidth and under a quota.",
        Consumer(Number(Count), "52428800"),
    ),
    Property::new(
        "max.partition.fetch.bytes fetch.message.max.bytes",
        "The most bytes that one fetch asks for from one partition.",
        Consumer(Number(Count), "52428800"),
    ),
    Property::new(
        "fetch.min.bytes",
        "How many bytes a broker waits for before it answers a fetch.",
        Consumer(Number(Count), "1"),
    ),
    Property::new(
        "fetch.max.wait.ms fetch.wait.max.ms",
        "How long a broker may wait for fetch.min.bytes.",
        Consumer(Number(Millis(0)), "500"),
    ),
    Property::new(
        "max.poll.records",
        "The most records in one delivered batch.",
        Consumer(Number(Count), "10000"),
    ),
    Property::new(
        "run.ahead.records",
        "How many records of a partition may be delivered past its lowest unacknowledged one.",
        Consumer(Number(Count), "50000"),
    ),
    Property::new(
        "stall.timeout.ms",
        "How long a consumer may be unable to work before that is an error.",
        Consumer(Number(Millis(1)), "60000"),
    ),
    Property::new(
        "session.timeout.ms",
        "How long the group waits for a member's heartbeat before it removes the member. If this is not set, it is 45 s, or the nearest time that the broker allows.",
        Consumer(Number(Millis(1)), ""),
    ),
    Property::new(
        "heartbeat.interval.ms",
        "The time between heartbeats, which is at most a third of the session timeout. If this is not set, it is 3 s.",
        Consumer(Number(Millis(1)), ""),
    ),
    Property::new(
        "max.poll.interval.ms",
        "How long a member may make no progress before it leaves the group, so that another member gets its partitions.",
        Consumer(Number(Millis(1)), "300000"),
    ),
    Property::new(
        "auto.commit.interval.ms",
        "How often acknowledged records are committed.",
        Consumer(Number(Millis(1)), "1000"),
    ),
    Property::new(
        "group.protocol",
        "The rebalance protocol: classic, or consumer for KIP-848. If this is not set, an existing group keeps its protocol, and a new group gets the newest that the broker has.",
        Consumer(OneOf(&["classic", "consumer"]), ""),
    ),
    Property::new(
        "partition.assignment.strategy",
        "The assignors to offer to a classic group, in order of preference. If this is not set, all are offered.",
        Consumer(Assignors, ""),
    ),
    Property::new(
        "group.remote.assignor",
        "The broker's assignor to ask for, such as uniform or range. Setting it selects the consumer protocol.",
        Consumer(Text, ""),
    ),
    Property::new(
        "group.instance.id",
        "The identity that makes a member static, so that a restart causes no rebalance.",
        Consumer(Text, ""),
    ),
    Property::new(
        "check.crcs",
        "Only true is accepted, because every batch's checksum is verified.",
        Fixed(&["true"]),
    ),
    Property::new(
        "allow.auto.create.topics",
        "Only false is accepted, because the client never creates a topic by using it.",
        Fixed(&["false"]),
    ),
];

fn kibibytes(settings: &mut Settings, value: &str) -> Result<(), String> {
    let bytes = from_kibibytes(value)?;
    settings.consumer.set("consumer.memory.max.bytes", &bytes)
}
