//! Checks what the brokers offer. A broker reports neither its release nor who made it, so a finding
//! names the Kafka release that has the same Fetch versions, and judges each feature by its own API.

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

/// What a broker can do only if it has this version of this API, and what the lack of it means.
const FEATURES: [(ApiKey, i16, &str); 5] = [
    (
        ApiKey::INIT_PRODUCER_ID,
        0,
        "idempotence (a retried send can be stored twice)",
    ),
    (ApiKey::PRODUCE, 3, "headers"),
    (ApiKey::END_TXN, 0, "transactions"),
    (ApiKey::PRODUCE, 7, "zstd"),
    (
        ApiKey::FETCH,
        9,
        "leader epochs (a consumer cannot tell when a new leader has truncated the log)",
    ),
];

pub(super) fn check(connections: &[&Connection]) -> Vec<Check> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for connection in connections {
        let newest = |key| connection.versions().range(key).map_or(-1, |it| it.max);
        let lacking = FEATURES
            .iter()
            .filter(|&&(key, first, _)| newest(key) < first);
        let lacking = Vec::from_iter(lacking.map(|&(.., feature)| feature));
        (kinds
            .entry((VERSIONED_APIS.map(newest), lacking))
            .or_default())
        .push(connection.broker());
    }
    let mut checks = Vec::new();
    for (([fetch, ..], lacking), brokers) in &kinds {
        let found = format!(
            "the protocol of Kafka {} on {}",
            release(*fetch),
            some_of(brokers)
        );
        checks.push(match lacking.is_empty() {
            true => Check::ok(Step::Versions, found),
            false => Check::warning(
                Step::Versions,
                format!(
                    "{found} lacks {}. If it is Apache Kafka, plan an upgrade",
                    lacking.join(", ")
                ),
            ),
        });
    }
    if kinds.len() > 1 {
        let message = "the brokers offer different API versions, so what a partition can do depends \
                       on its leader of the moment. If they are of mixed ages, finish the upgrade";
        checks.push(Check::warning(Step::Versions, message));
    }
    checks
}
