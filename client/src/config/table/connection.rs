//! Properties for connections and metadata.

use crate::address::Address;
use crate::config::field::Field::{Budget, Custom, Hidden, MaybeText, Millis, Switch, Text};
use crate::config::{Property, Settings};
use crate::route::Rewrite;

pub(super) const ROWS: &[Property] = &[
    Property::new(
        "bootstrap.servers metadata.broker.list",
        "The brokers to contact first. The client returns to them if no known broker can be reached.",
        Custom {
            values: "host:port, separated by commas",
            default: "",
            set: bootstrap,
        },
    ),
    Property::new(
        "client.id",
        "The name that brokers see in their logs and quotas.",
        Text(|s| &mut s.client.client_id),
    ),
    Property::new(
        "client.rack",
        "The client's rack, which lets a consumer fetch from a nearby replica (KIP-392).",
        MaybeText(|s| &mut s.client.rack),
    ),
    Property::new(
        "request.timeout.ms socket.timeout.ms",
        "How long to wait for a response. The time is extended while the response's bytes keep arriving.",
        Millis(1, |s| &mut s.client.request_timeout),
    ),
    Property::new(
        "connect.timeout.ms",
        "How long to keep trying to reach the first broker, and to reach a group's coordinator.",
        Millis(1, |s| &mut s.client.connect_timeout),
    ),
    Property::new(
        "missing.topic.timeout.ms topic.metadata.propagation.max.ms",
        "How long a topic may be missing before that is an error.",
        Millis(0, |s| &mut s.client.missing_topic_timeout),
    ),
    Property::new(
        "metadata.max.age.ms topic.metadata.refresh.interval.ms",
        "How often metadata is refreshed if no error prompts a refresh.",
        Millis(1, |s| &mut s.client.metadata_max_age),
    ),
    Property::new(
        "metadata.cluster.check.enable",
        "Whether a broker from 4.4 is asked to confirm its id on each connection. The cluster's id is always checked.",
        Switch(|s| &mut s.client.checks_broker_id),
    ),
    Property::new(
        "enable.metrics.push",
        "Whether producers and consumers send metrics to a cluster that subscribes to them (KIP-714).",
        Switch(|s| &mut s.client.pushes_metrics),
    ),
    Property::new(
        "broker.version.min",
        "The oldest Kafka version in the cluster. With 0.10 or later, the client skips the request by which it detects a 0.9 broker.",
        Custom {
            values: "a Kafka version, such as 2.8",
            default: "0.9",
            set: oldest_broker,
        },
    ),
    Property::new(
        "broker.address.rewrite",
        "Where to connect in place of a broker's address. TLS and SASL still use the broker's name.",
        Custom {
            values: "host:port=host:port, separated by commas",
            default: "",
            set: rewrites,
        },
    ),
    Property::new(
        "socks5.proxy",
        "A SOCKS5 proxy through which to reach the brokers. The proxy resolves their host names.",
        Custom {
            values: "host:port",
            default: "",
            set: |s, value| Ok(s.client.route.set_proxy(value)?),
        },
    ),
    Property::new(
        "socks5.username",
        "The user name for the SOCKS5 proxy.",
        Hidden(|s| &mut s.client.route.proxy_username),
    )
    .secret(),
    Property::new(
        "socks5.password",
        "The password for the SOCKS5 proxy.",
        Hidden(|s| &mut s.client.route.proxy_password),
    )
    .secret(),
    Property::new(
        "memory.max.bytes",
        "Sets both producer.memory.max.bytes and consumer.memory.max.bytes.",
        Custom {
            values: "bytes",
            default: "",
            set: memory,
        },
    ),
];

fn bootstrap(settings: &mut Settings, value: &str) -> Result<(), String> {
    // The parser's own message would quote the text, which may be a line that ran on.
    let list = Address::parse_list(value)
        .ok()
        .filter(|list| !list.is_empty());
    settings.client.bootstrap = list.ok_or("give host:port, or several separated by commas")?;
    Ok(())
}

fn rewrites(settings: &mut Settings, value: &str) -> Result<(), String> {
    settings.client.route.listed_rewrites = Rewrite::parse_list(value)?;
    Ok(())
}

fn oldest_broker(settings: &mut Settings, value: &str) -> Result<(), String> {
    let parts: Option<Vec<u16>> = value.split('.').map(|part| part.parse().ok()).collect();
    let version = parts.filter(|parts| parts[..] >= [0, 9][..]);
    let version = version.ok_or("give a Kafka version from 0.9 on, such as 2.8")?;
    settings.client.skip_probe = version[..] >= [0, 10][..];
    Ok(())
}

fn memory(settings: &mut Settings, value: &str) -> Result<(), String> {
    Budget(|s| &mut s.producer.memory_max_bytes).set(settings, value)?;
    settings.consumer.set("consumer.memory.max.bytes", value)
}
