//! The settings of topics, brokers and groups.

use crate::ErrorCode;
use crate::schema::schema;

schema! {
    api DESCRIBE_CONFIGS: DescribeConfigsRequest => DescribeConfigsResponse,
        versions 0..=4, flexible 4.., client_throttles 2..;

    /// Asks for settings.
    struct DescribeConfigsRequest {
        resources: Vec<RequestResource> [0..],
        include_synonyms: bool [1..],
        include_documentation: bool [3..],
    }

    /// One thing whose settings are wanted.
    struct RequestResource {
        /// 2 for a topic, 4 for a broker, 32 for a group.
        resource_type: i8 [0..],
        resource_name: String [0..],
        /// `None` means all.
        configuration_keys: Option<Vec<String>> [0..] = Some(Vec::new()),
    }

    /// The settings found.
    struct DescribeConfigsResponse {
        throttle_time_ms: i32 [0..],
        results: Vec<ResponseResource> [0..],
    }

    /// The settings of one thing.
    struct ResponseResource {
        error_code: ErrorCode [0..],
        error_message: Option<String> [0..] = Some(String::new()),
        resource_type: i8 [0..],
        resource_name: String [0..],
        configs: Vec<Config> [0..],
    }

    /// One setting.
    struct Config {
        name: String [0..],
        value: Option<String> [0..] = Some(String::new()),
        read_only: bool [0..],
        is_default: bool [0..=0],
        config_source: i8 [1.., ignorable] = -1,
        is_sensitive: bool [0..],
        synonyms: Vec<Synonym> [1.., ignorable],
        config_type: i8 [3.., ignorable],
        documentation: Option<String> [3.., ignorable] = Some(String::new()),
    }

    /// A place that the value could come from, the strongest first.
    struct Synonym {
        name: String [1..],
        value: Option<String> [1..] = Some(String::new()),
        source: i8 [1..],
    }
}
