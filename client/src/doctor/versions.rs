//! Checks the brokers' releases. A broker does not report its release, so that is inferred from its
//! highest Fetch version.

use std::collections::BTreeMap;

use steady_kafka_protocol::ApiKey;

use super::report::some_of;
use super::{Check, Step};
use crate::net::Connection;

/// Nearly every release has raised the highest version of at least one of these APIs.
const VERSIONED_APIS: [ApiKey; 5] = [
    ApiKey::FETCH,
    ApiKey::PRODUCE,
    ApiKey::METADATA,
    ApiKey::LIST_OFFSETS,
    ApiKey::OFFSET_FETCH,
];

fn release(fetch: i16) -> &'static str {
    match fetch {
        ..=1 => "0.9",
        2 => "0.10.0",
        3 => "0.10.1 or 0.10.2",
        4..=5 => "0.11",
        6 => "1.0",
        7 => "1.1",
        8 => "2.0",
        9..=10 => "2.1 or 2.2",
        11 => "2.3 to 2.6",
        12 => "2.7 to 3.0",
        13 => "3.1 to 3.4",
        14..=15 => "3.5 or 3.6",
        16 => "3.7 or 3.8",
        17 => "3.9 or 4.0",
        18.. => "4.1 or later",
    }
}

fn shortcoming(fetch: i16) -> Option<&'static str> {
    match fetch {
        ..=3 => Some(
            "it has no idempotence, headers or transactions, so a retried send can be stored twice",
        ),
        4..=8 => Some(
            "it has no zstd, and a consumer cannot tell when a new leader has truncated the log",
        ),
        9.. => None,
    }
}

pub(super) fn check(connections: &[&Connection]) -> Vec<Check> {
    let mut ages = BTreeMap::<_, Vec<_>>::new();
    for connection in connections {
        let newest = |key| {
            connection
                .versions()
                .range(key)
                .map_or(-1, |range| range.max)
        };
        ages.entry(VERSIONED_APIS.map(newest))
            .or_default()
            .push(connection.broker());
    }
    let mut checks = Vec::new();
    for (&[fetch, ..], brokers) in &ages {
        let found = format!("Kafka {} on {}", release(fetch), some_of(brokers));
        checks.push(match shortcoming(fetch) {
            Some(what) => Check::warning(
                Step::Versions,
                format!("{found} is old: {what}. Plan an upgrade"),
            ),
            None => Check::ok(Step::Versions, found),
        });
    }
    if ages.len() > 1 {
        let message = "the brokers are of mixed ages, so what a partition can do depends on its \
                       leader of the moment. Finish the upgrade";
        checks.push(Check::warning(Step::Versions, message));
    }
    checks
}
