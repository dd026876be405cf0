//! Which APIs and versions a broker speaks.

use crate::schema::schema;
use crate::{ApiKey, BrokerId, ErrorCode};

schema! {
    api API_VERSIONS: ApiVersionsRequest => ApiVersionsResponse,
        versions 0..=5, flexible 3.., client_throttles 2..;

    /// Asks what the broker speaks. Never send it to Kafka 0.9, which it harms.
    struct ApiVersionsRequest {
        client_software_name: String [3.., ignorable],
        client_software_version: String [3.., ignorable],
        /// The cluster that the client expects to have reached (KIP-1242).
        cluster_id: Option<String> [5.., ignorable],
        /// The broker that the client expects to have reached.
        node_id: BrokerId [5.., ignorable] = BrokerId::NONE,
    }

    /// The broker's APIs and features.
    struct ApiVersionsResponse {
        error_code: ErrorCode [0..],
        api_keys: Vec<ApiVersion> [0..],
        throttle_time_ms: i32 [1.., ignorable],
        supported_features: Vec<SupportedFeature> [3.., tag 0, ignorable],
        finalized_features_epoch: i64 [3.., tag 1, ignorable] = -1,
        finalized_features: Vec<FinalizedFeature> [3.., tag 2, ignorable],
        zk_migration_ready: bool [3.., tag 3, ignorable],
    }

    /// The versions of one API.
    struct ApiVersion {
        api_key: ApiKey [0..],
        min_version: i16 [0..],
        max_version: i16 [0..],
    }

    /// The levels of a feature that this broker could run at.
    struct SupportedFeature {
        name: String [3..],
        min_version: i16 [3..],
        max_version: i16 [3..],
    }

    /// The level of a feature that the whole cluster runs at.
    struct FinalizedFeature {
        name: String [3..],
        max_version_level: i16 [3..],
        min_version_level: i16 [3..],
    }
}
