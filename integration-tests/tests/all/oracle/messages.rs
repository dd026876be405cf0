//! Every declared message, in every version, against Apache's schemas and generated classes.
//!
//! Kafka 4 dropped the oldest versions, so it takes two releases to reach them all.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};
use steady_kafka_integration_tests::{V3_9, V4_4, Version};
use steady_kafka_protocol::messages::consumer_protocol;
use steady_kafka_protocol::reflect::{self, Format};
use steady_kafka_protocol::{ApiKey, VersionRange};

use super::schema::{Walk, stable_versions};
use super::{ask, from_base64, items, to_base64};

const PROGRAM: &str = include_str!("Messages.java");
const SEEDS: u64 = 8;

struct Declared {
    name: String,
    /// The message whose schema says which versions are stable.
    versioned_by: String,
    key: Option<ApiKey>,
    versions: VersionRange,
    format: Format,
}

fn declared() -> Vec<Declared> {
    let apis = reflect::APIS.iter().flat_map(|api| {
        [("Request", api.request), ("Response", api.response)].map(|(side, format)| Declared {
            name: format!("{}{side}", api.key),
            versioned_by: format!("{}Request", api.key),
            key: Some(api.key),
            versions: api.versions,
            format,
        })
    });
    let embedded = [
        ("ConsumerProtocolSubscription", reflect::SUBSCRIPTION),
        ("ConsumerProtocolAssignment", reflect::ASSIGNMENT),
    ];
    let embedded = embedded.map(|(name, format)| Declared {
        name: name.into(),
        versioned_by: name.into(),
        key: None,
        versions: consumer_protocol::VERSIONS,
        format,
    });
    apis.chain(embedded).collect()
}

/// Compares all that `release` has, and returns the names and versions of that.
async fn compare_with(release: Version, declared: &[Declared]) -> BTreeSet<(String, i16)> {
    let names: Vec<_> = declared.iter().map(|message| json!(message.name)).collect();
    let schemas = ask(release, PROGRAM, &["schemas"], &names).await;
    let schemas: BTreeMap<_, _> = declared
        .iter()
        .map(|message| &message.name)
        .zip(items(&schemas))
        .collect();

    let (mut cases, mut questions) = (Vec::new(), Vec::new());
    for message in declared {
        let (name, schema) = (&message.name, schemas[&message.name]);
        for version in stable_versions(schemas[&message.versioned_by]) {
            assert!(
                message.versions.contains(version),
                "{name} lacks v{version}, which {release} has"
            );
            for seed in 0..SEEDS {
                let sample = (message.format.sample)(version, seed);
                let json = |hide_records| {
                    Walk {
                        schema,
                        version,
                        hide_records,
                    }
                    .json(&sample.value)
                };
                let mut question = json!({
                    "name": name,
                    "version": version,
                    "value": json(false),
                    "bytes": to_base64(sample.bytes.as_ref().unwrap()),
                    "correlationId": reflect::CORRELATION_ID,
                    "clientId": reflect::CLIENT_ID,
                });
                if let Some(key) = message.key {
                    question["key"] = json!(key.0);
                }
                questions.push(question);
                cases.push((message, version, seed, json(true), sample));
            }
        }
    }

    let answers = ask(release, PROGRAM, &["convert"], &questions).await;
    assert_eq!(items(&answers).len(), cases.len());
    let mut compared = BTreeSet::new();
    for ((message, version, seed, value, sample), answer) in cases.into_iter().zip(items(&answers))
    {
        let case = format!("{} v{version}, seed {seed}, Kafka {release}", message.name);
        assert_eq!(answer["error"], Json::Null, "{case}");
        assert_eq!(
            answer["value"], value,
            "what Java read from our bytes: {case}"
        );
        let theirs = from_base64(&answer["bytes"]);
        assert_eq!(
            Ok(&theirs),
            sample.bytes.as_ref(),
            "what Java wrote for our values: {case}"
        );
        assert_eq!(
            (message.format.read)(theirs, version),
            Ok(sample),
            "what we read from Java's bytes: {case}"
        );
        compared.insert((message.name.clone(), version));
    }
    compared
}

#[tokio::test]
async fn every_message_and_version_agrees_with_apache_both_ways() {
    let declared = declared();
    let (old, new) = tokio::join!(compare_with(V3_9, &declared), compare_with(V4_4, &declared));
    for Declared { name, versions, .. } in declared {
        for version in versions.min..=versions.max {
            let pair = (name.clone(), version);
            assert!(
                old.contains(&pair) || new.contains(&pair),
                "no release has a stable {name} v{version}"
            );
        }
    }
}
