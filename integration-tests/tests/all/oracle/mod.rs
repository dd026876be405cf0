//! Our codecs against Apache's own Java classes.
//!
//! Each test sends one JSON array of cases to a small Java program and checks its answers.

mod assignors;
mod messages;
mod msk;
mod names;
mod providers;
mod records;
mod schema;
mod serializers;

use base64::prelude::*;
use serde_json::Value as Json;
use steady_kafka_integration_tests::{Version, java};

async fn ask(release: Version, source: &str, args: &[&str], cases: &[Json]) -> Json {
    let input = serde_json::to_vec(cases).unwrap();
    serde_json::from_slice(&java::run_source(release, source, args, &input).await).unwrap()
}

/// Bytes as Jackson writes them.
fn to_base64(bytes: &[u8]) -> Json {
    BASE64_STANDARD.encode(bytes).into()
}

fn from_base64(json: &Json) -> bytes::Bytes {
    BASE64_STANDARD
        .decode(json.as_str().unwrap())
        .unwrap()
        .into()
}

fn items(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}
