//! Properties for consumers and readers.

use crate::config::field::Field::{Budget, Count, Custom, Fixed, MaybeMillis, MaybeText, Millis};
use crate::config::field::choose;
use crate::config::{Assignor, GroupProtocol, Isolation, Property, Settings};

pub(super) const ROWS: &[Property] = &[
    Property::new(
        "isolation.level",
        "Whether records of open and aborted transactions are delivered.",
        Custom {
            values: "read_committed or read_uncommitted",
            default: "read_committed",
            set: isolation,
        },
    ),
    Property::new(
        "consumer.memory.max.bytes",
        "A consumer's budget for records that are not yet settled, inflated bytes included.",
        Budget(|s| &mut s.consumer.memory_max_bytes),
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
        "The most that one compressed batch may inflate to.",
        Count(|s| &mut s.consumer.inflated_max_bytes),
    ),
    Property::new(
        "fetch.max.bytes",
        "The most that one fetch asks for. Fetches follow the bandwidth up to it.",
        Count(|s| &mut s.consumer.fetch_max_bytes),
    ),
    Property::new(
        "max.partition.fetch.bytes fetch.message.max.bytes",
        "The most that one fetch asks of one partition.",
        Count(|s| &mut s.consumer.partition_fetch_max_bytes),
    ),
    Property::new(
        "fetch.min.bytes",
        "How much a broker gathers before it answers a fetch.",
        Count(|s| &mut s.consumer.fetch_min_bytes),
    ),
    Property::new(
        "fetch.max.wait.ms fetch.wait.max.ms",
        "How long a broker may wait for fetch.min.bytes.",
        Millis(0, |s| &mut s.consumer.fetch_max_wait),
    ),
    Property::new(
        "max.poll.records",
        "The most records in one delivered batch.",
        Count(|s| &mut s.consumer.batch_max_records),
    ),
    Property::new(
        "run.ahead.records",
        "How many records of a partition may be delivered past its lowest unacknowledged one.",
        Count(|s| &mut s.consumer.run_ahead),
    ),
    Property::new(
        "stall.timeout.ms",
        "How long a consumer may be unable to work before that is an error.",
        Millis(1, |s| &mut s.consumer.stall_timeout),
    ),
    Property::new(
        "session.timeout.ms",
        "How long a group waits for a silent member. Unset: 45 s, or the nearest allowed.",
        MaybeMillis(|s| &mut s.consumer.session_timeout),
    ),
    Property::new(
        "heartbeat.interval.ms",
        "The time between heartbeats, at most a third of the session timeout. Unset: 3 s.",
        MaybeMillis(|s| &mut s.consumer.heartbeat_interval),
    ),
    Property::new(
        "max.poll.interval.ms",
        "How long a member may make no progress before it lets another one try.",
        Millis(1, |s| &mut s.consumer.max_poll_interval),
    ),
    Property::new(
        "auto.commit.interval.ms",
        "How often acknowledged records are committed.",
        Millis(1, |s| &mut s.consumer.commit_interval),
    ),
    Property::new(
        "group.protocol",
        "Who assigns partitions. Unset: as a live group's members do, else the broker's best.",
        Custom {
            values: "classic or consumer",
            default: "",
            set: group_protocol,
        },
    ),
    Property::new(
        "partition.assignment.strategy",
        "The assignors on offer to a classic group, best first. Unset: all of them.",
        Custom {
            values: "a list of range, roundrobin, sticky, cooperative-sticky, or Java's classes",
            default: "",
            set: assignors,
        },
    ),
    Property::new(
        "group.instance.id",
        "The identity that makes a member static, so that a restart causes no rebalance.",
        MaybeText(|s| &mut s.consumer.instance_id),
    ),
    Property::new(
        "check.crcs",
        "Every batch's checksum is checked.",
        Fixed(&["true"]),
    ),
];

fn isolation(settings: &mut Settings, value: &str) -> Result<(), String> {
    let choices = [
        ("read_committed", Isolation::ReadCommitted),
        ("read_uncommitted", Isolation::ReadUncommitted),
    ];
    settings.consumer.isolation = choose(value, &choices)?;
    Ok(())
}

fn kibibytes(settings: &mut Settings, value: &str) -> Result<(), String> {
    Budget(|s| &mut s.consumer.memory_max_bytes).set_kibibytes(settings, value)
}

fn group_protocol(settings: &mut Settings, value: &str) -> Result<(), String> {
    let choices = [
        ("classic", GroupProtocol::Classic),
        ("consumer", GroupProtocol::Consumer),
    ];
    settings.consumer.group_protocol = Some(choose(value, &choices)?);
    Ok(())
}

fn assignors(settings: &mut Settings, value: &str) -> Result<(), String> {
    let choices = [
        ("range", Assignor::Range),
        ("roundrobin", Assignor::RoundRobin),
        ("sticky", Assignor::Sticky),
        ("cooperative-sticky", Assignor::CooperativeSticky),
    ];
    let mut assignors = Vec::new();
    for name in value.split([',', ' ']).filter(|name| !name.is_empty()) {
        let name = name.to_ascii_lowercase();
        let name = name.trim_start_matches("org.apache.kafka.clients.consumer.");
        let name = name
            .trim_end_matches("assignor")
            .replace("ivesticky", "ive-sticky");
        let assignor = choose(&name, &choices)?;
        if !assignors.contains(&assignor) {
            assignors.push(assignor);
        }
    }
    settings.consumer.assignors = assignors;
    Ok(())
}
