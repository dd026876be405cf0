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
        "A consumer's budget for records that are not yet settled, decompressed bytes included.",
        Consumer(Number(Bytes), "67108864"),
    ),
    Property::new(
        "queued.max.messages.kbytes",
        "The same budget in librdkafka's unit.",
        Custom {
            values: "KiB",
            default: "",
            set: kibibytes,
        },
    ),
    Property::new(
        "inflated.max.bytes",
        "The most that one compressed batch may decompress to.",
        Consumer(Number(Count), "134217728"),
    ),
    Property::new(
        "fetch.max.bytes",
        "The most that one fetch asks for. Fetches follow the bandwidth up to it.",
        Consumer(Number(Count), "52428800"),
    ),
    Property::new(
        "max.partition.fetch.bytes fetch.message.max.bytes",
        "The most that one fetch asks of one partition.",
        Consumer(Number(Count), "52428800"),
    ),
    Property::new(
        "fetch.min.bytes",
        "How much a broker gathers before it answers a fetch.",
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
        "How long a group waits for a silent member. Unset: 45 s, or the nearest allowed.",
        Consumer(Number(Millis(1)), ""),
    ),
    Property::new(
        "heartbeat.interval.ms",
        "The time between heartbeats, at most a third of the session timeout. Unset: 3 s.",
        Consumer(Number(Millis(1)), ""),
    ),
    Property::new(
        "max.poll.interval.ms",
        "How long a member may make no progress before it lets another one try.",
        Consumer(Number(Millis(1)), "300000"),
    ),
    Property::new(
        "auto.commit.interval.ms",
        "How often acknowledged records are committed.",
        Consumer(Number(Millis(1)), "1000"),
    ),
    Property::new(
        "group.protocol",
        "Who assigns partitions. Unset: as a live group's members do, else the broker's best.",
        Consumer(OneOf(&["classic", "consumer"]), ""),
    ),
    Property::new(
        "partition.assignment.strategy",
        "The assignors on offer to a classic group, best first. Unset: all of them.",
        Consumer(Assignors, ""),
    ),
    Property::new(
        "group.remote.assignor",
        "The broker's assignor to ask for, such as uniform or range. It chooses the consumer protocol.",
        Consumer(Text, ""),
    ),
    Property::new(
        "group.instance.id",
        "The identity that makes a member static, so that a restart causes no rebalance.",
        Consumer(Text, ""),
    ),
    Property::new(
        "check.crcs",
        "Every batch's checksum is checked.",
        Fixed(&["true"]),
    ),
    Property::new(
        "allow.auto.create.topics",
        "A topic is never created by using it.",
        Fixed(&["false"]),
    ),
];

fn kibibytes(settings: &mut Settings, value: &str) -> Result<(), String> {
    let bytes = from_kibibytes(value)?;
    settings.consumer.set("consumer.memory.max.bytes", &bytes)
}
