//! ApiVersions: the APIs that are served, in the versions of the broker's release.

use steady_kafka_protocol::messages::api_versions::{ApiVersion, FinalizedFeature};
use steady_kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use steady_kafka_protocol::{ApiKey, BrokerId, ErrorCode};

use super::{Answer, Call, Serve};
use crate::model::Model;
use crate::{Api, Release};

impl Serve for ApiVersionsRequest {
    fn serve(self, model: &mut Model, call: &Call) -> Answer<ApiVersionsResponse> {
        // KIP-1242: a client may say whom it expects to find here.
        let misrouted = self.cluster_id.is_some_and(|id| id != model.cluster_id)
            || ![BrokerId::NONE, call.broker].contains(&self.node_id);
        let refused = model
            .script
            .check(call)
            .err()
            .or(misrouted.then_some(ErrorCode::REBOOTSTRAP_REQUIRED));
        Answer::Now(match refused {
            Some(error_code) => ApiVersionsResponse {
                error_code,
                ..Default::default()
            },
            None => ApiVersionsResponse {
                api_keys: advertised(call.release)
                    .filter(|it| !model.missing_apis.contains(&Api(it.api_key)))
                    .collect(),
                finalized_features: features(model, call),
                ..Default::default()
            },
        })
    }
}

fn features(model: &Model, call: &Call) -> Vec<FinalizedFeature> {
    let shown = model.has_new_features() && call.version >= 3;
    let levels = [
        ("group.version", 1),
        ("share.version", 1),
        ("transaction.version", 2),
    ];
    levels
        .into_iter()
        .filter(|_| shown)
        .map(|(name, level)| FinalizedFeature {
            name: name.into(),
            max_version_level: level,
            min_version_level: level,
        })
        .collect()
}

/// The answer to a version that is too new. Since 2.4 it says which would do.
pub(super) fn refusal(release: Release) -> ApiVersionsResponse {
    let usable = |api: &ApiVersion| api.api_key == ApiKey::API_VERSIONS && release >= Release::V2_8;
    ApiVersionsResponse {
        error_code: ErrorCode::UNSUPPORTED_VERSION,
        api_keys: advertised(release).filter(usable).collect(),
        ..Default::default()
    }
}

fn advertised(release: Release) -> impl Iterator<Item = ApiVersion> {
    release.apis().map(|(api_key, versions)| ApiVersion {
        api_key,
        // Kafka 4 advertises Produce versions that it refuses, for the sake of old librdkafka.
        min_version: if api_key == ApiKey::PRODUCE {
            0
        } else {
            versions.min
        },
        max_version: versions.max,
    })
}
