//! Error codes and API keys against Apache's tables.

use serde_json::json;
use steady_kafka_integration_tests::V4_4;
use steady_kafka_protocol::{ApiKey, ErrorCode};

use super::{ask, items};

#[tokio::test]
async fn error_codes_and_api_keys_agree_with_apache() {
    let theirs = ask(V4_4, include_str!("Names.java"), &[], &[]).await;

    let unknown = ErrorCode(i16::MAX).name();
    let codes = (i16::MIN..=i16::MAX)
        .map(ErrorCode)
        .filter(|code| code.name() != unknown);
    let ours: Vec<_> = codes
        .map(|code| json!([code.0, code.name(), code.is_retriable()]))
        .collect();
    assert_eq!(ours, items(&theirs["errors"]));

    let keys = (0..=i16::MAX).map(|key| (key, ApiKey(key).to_string()));
    for (key, name) in keys.filter(|(key, name)| *name != format!("API {key}")) {
        assert!(
            items(&theirs["keys"]).contains(&json!([key, name])),
            "{name} is not key {key}"
        );
    }
}
