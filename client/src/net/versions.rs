//! Which requests one connection's broker has shown that it understands.

use std::collections::BTreeMap;

use steady_kafka_protocol::messages::ApiVersionsResponse;
use steady_kafka_protocol::{ApiKey, Request, VersionRange};

use crate::error::{Error, ErrorKind, Result};

/// What 0.9.0.1 accepts from clients, as the highest version of each API. It cannot be asked.
const KAFKA_0_9: [(ApiKey, i16); 13] = [
    (ApiKey::PRODUCE, 1),
    (ApiKey::FETCH, 1),
    (ApiKey::LIST_OFFSETS, 0),
    (ApiKey::METADATA, 0),
    (ApiKey::OFFSET_COMMIT, 2),
    (ApiKey::OFFSET_FETCH, 1),
    (ApiKey::FIND_COORDINATOR, 0),
    (ApiKey::JOIN_GROUP, 0),
    (ApiKey::HEARTBEAT, 0),
    (ApiKey::LEAVE_GROUP, 0),
    (ApiKey::SYNC_GROUP, 0),
    (ApiKey::DESCRIBE_GROUPS, 0),
    (ApiKey::LIST_GROUPS, 0),
];

/// The version table of one connection.
#[derive(Clone, Debug, Default)]
pub struct Versions {
    apis: BTreeMap<ApiKey, VersionRange>,
    features: BTreeMap<String, i16>,
}

impl Versions {
    /// A table that allows one request of the handshake and nothing else.
    pub(super) fn only(key: ApiKey, version: i16) -> Self {
        let apis = [(key, VersionRange::new(version, version))].into();
        Self {
            apis,
            ..Self::default()
        }
    }

    /// The table of a broker that is too old for ApiVersions.
    pub fn kafka_0_9() -> Self {
        let apis = KAFKA_0_9
            .map(|(key, max)| (key, VersionRange::new(0, max)))
            .into();
        Self {
            apis,
            ..Self::default()
        }
    }

    /// The table that a broker answered with.
    pub fn advertised(reply: &ApiVersionsResponse) -> Self {
        let apis = reply.api_keys.iter();
        let features = reply.finalized_features.iter();
        Self {
            apis: apis
                .map(|api| {
                    (
                        api.api_key,
                        VersionRange::new(api.min_version, api.max_version),
                    )
                })
                .collect(),
            features: features
                .map(|f| (f.name.clone(), f.max_version_level))
                .collect(),
        }
    }

    /// The versions of an API that the broker has.
    pub fn range(&self, key: ApiKey) -> Option<VersionRange> {
        self.apis.get(&key).copied()
    }

    /// The cluster-wide level of a feature such as `transaction.version`, or 0.
    pub fn feature(&self, name: &str) -> i16 {
        self.features.get(name).copied().unwrap_or(0)
    }

    /// The highest version of `R` that both sides have.
    pub fn highest<R: Request>(&self) -> Result<i16> {
        self.highest_up_to::<R>(i16::MAX)
    }

    /// The same, for a caller that lacks what versions above `limit` need, such as a topic id.
    pub fn highest_up_to<R: Request>(&self, limit: i16) -> Result<i16> {
        let ours = VersionRange::new(R::VERSIONS.min, R::VERSIONS.max.min(limit));
        let shared = self.range(R::KEY).and_then(|theirs| theirs.intersect(ours));
        shared
            .map(|range| range.max)
            .ok_or_else(|| self.lacks(R::KEY, ours))
    }

    /// Refuses a request that the broker has not shown that it understands.
    pub(super) fn check(&self, key: ApiKey, version: i16) -> Result<()> {
        match self.range(key) {
            Some(range) if range.contains(version) => Ok(()),
            _ => Err(self.lacks(key, VersionRange::new(version, version))),
        }
    }

    fn lacks(&self, key: ApiKey, wanted: VersionRange) -> Error {
        let message = match self.range(key) {
            None => format!("the broker does not offer the {key} request"),
            Some(has) => format!(
                "the broker has {key} v{} to v{}, and this needs v{} to v{}",
                has.min, has.max, wanted.min, wanted.max
            ),
        };
        Error::new(ErrorKind::Unsupported, message)
    }
}

#[cfg(test)]
mod tests {
    use steady_kafka_protocol::messages::{FetchRequest, InitProducerIdRequest};

    use super::*;

    #[test]
    fn an_old_broker_is_offered_only_what_it_has() {
        let old = Versions::kafka_0_9();
        assert_eq!(old.highest::<FetchRequest>().unwrap(), 1);
        assert_eq!(old.highest_up_to::<FetchRequest>(0).unwrap(), 0);
        let error = old.highest::<InitProducerIdRequest>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(old.check(ApiKey::API_VERSIONS, 0).is_err());
        assert!(old.check(ApiKey::FETCH, 2).is_err());
    }
}
