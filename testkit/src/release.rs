//! The ages that a broker can pretend, and how they differ.

use std::ops::RangeInclusive;
use std::time::Duration;

use steady_kafka_protocol::{ApiKey, VersionRange};

/// The Kafka release that a broker imitates. Later releases compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Release {
    /// 0.9.0.1. It answers Metadata in version 0 whatever was asked, never answers ApiVersions,
    /// and allows sessions of at most 30 s.
    V0_9,
    /// 0.10.2. Records have timestamps but no headers, and naming a topic creates it.
    V0_10_2,
    /// 0.11.0. Transactions, and idempotent writes, of which only the last is recognised as a duplicate.
    V0_11,
    /// 2.3. Fetch sessions and leader epochs. A fetch that is too large for a quota comes back empty.
    V2_3,
    /// 2.8. Flexible versions, and fetches that are cut down to fit a quota.
    V2_8,
    /// 4.4. Topic ids, and none of the oldest versions. Once every broker is of this release, also
    /// transaction version 2, the consumer group protocol and share groups.
    #[default]
    V4_4,
}

const ABSENT: i16 = -1;

/// For each API that is served: the newest version in each release, then the oldest in 4.4.
const VERSIONS: &[(ApiKey, [i16; 6], i16)] = &[
    (ApiKey::PRODUCE, [1, 2, 3, 7, 9, 13], 3),
    (ApiKey::FETCH, [1, 3, 5, 11, 12, 18], 4),
    (ApiKey::LIST_OFFSETS, [0, 1, 2, 5, 6, 11], 1),
    (ApiKey::METADATA, [0, 2, 4, 8, 11, 13], 0),
    (ApiKey::OFFSET_COMMIT, [2, 2, 3, 7, 8, 10], 2),
    (ApiKey::OFFSET_FETCH, [1, 2, 3, 5, 7, 10], 1),
    (ApiKey::FIND_COORDINATOR, [0, 0, 1, 2, 3, 6], 0),
    (ApiKey::JOIN_GROUP, [0, 1, 2, 5, 7, 9], 0),
    (ApiKey::HEARTBEAT, [0, 0, 1, 3, 4, 4], 0),
    (ApiKey::LEAVE_GROUP, [0, 0, 1, 2, 4, 5], 0),
    (ApiKey::SYNC_GROUP, [0, 0, 1, 3, 5, 5], 0),
    (ApiKey::DESCRIBE_GROUPS, [0, 0, 1, 3, 5, 6], 0),
    (ApiKey::LIST_GROUPS, [0, 0, 1, 2, 4, 5], 0),
    (ApiKey::API_VERSIONS, [ABSENT, 0, 1, 2, 3, 5], 0),
    (ApiKey::INIT_PRODUCER_ID, [ABSENT, ABSENT, 0, 1, 4, 5], 0),
    (
        ApiKey::OFFSET_FOR_LEADER_EPOCH,
        [ABSENT, ABSENT, 0, 3, 4, 4],
        2,
    ),
    (
        ApiKey::ADD_PARTITIONS_TO_TXN,
        [ABSENT, ABSENT, 0, 1, 3, 5],
        0,
    ),
    (ApiKey::ADD_OFFSETS_TO_TXN, [ABSENT, ABSENT, 0, 1, 3, 4], 0),
    (ApiKey::END_TXN, [ABSENT, ABSENT, 0, 1, 3, 5], 0),
    (ApiKey::TXN_OFFSET_COMMIT, [ABSENT, ABSENT, 0, 2, 3, 6], 0),
    (ApiKey::DESCRIBE_CONFIGS, [ABSENT, ABSENT, 0, 2, 4, 4], 1),
    (ApiKey::CREATE_TOPICS, [ABSENT, 1, 2, 3, 7, 7], 2),
    (ApiKey::DELETE_TOPICS, [ABSENT, 0, 1, 3, 6, 6], 1),
    (ApiKey::DELETE_RECORDS, [ABSENT, ABSENT, 0, 1, 2, 2], 0),
    (
        ApiKey::CREATE_PARTITIONS,
        [ABSENT, ABSENT, ABSENT, 1, 3, 3],
        0,
    ),
    (ApiKey::DELETE_GROUPS, [ABSENT, ABSENT, ABSENT, 1, 2, 3], 0),
    (
        ApiKey::INCREMENTAL_ALTER_CONFIGS,
        [ABSENT, ABSENT, ABSENT, 0, 1, 1],
        0,
    ),
    new_in_4(ApiKey::CONSUMER_GROUP_HEARTBEAT, 0, 1),
    new_in_4(ApiKey::CONSUMER_GROUP_DESCRIBE, 0, 1),
    new_in_4(ApiKey::SHARE_GROUP_HEARTBEAT, 1, 1),
    new_in_4(ApiKey::SHARE_GROUP_DESCRIBE, 1, 1),
    new_in_4(ApiKey::SHARE_FETCH, 1, 2),
    new_in_4(ApiKey::SHARE_ACKNOWLEDGE, 1, 2),
    new_in_4(ApiKey::DESCRIBE_SHARE_GROUP_OFFSETS, 0, 1),
    new_in_4(ApiKey::ALTER_SHARE_GROUP_OFFSETS, 0, 0),
    new_in_4(ApiKey::DELETE_SHARE_GROUP_OFFSETS, 0, 0),
    new_in_4(ApiKey::GET_TELEMETRY_SUBSCRIPTIONS, 0, 0),
    new_in_4(ApiKey::PUSH_TELEMETRY, 0, 0),
];

const fn new_in_4(key: ApiKey, oldest: i16, newest: i16) -> (ApiKey, [i16; 6], i16) {
    (
        key,
        [ABSENT, ABSENT, ABSENT, ABSENT, ABSENT, newest],
        oldest,
    )
}

impl Release {
    pub(crate) fn apis(self) -> impl Iterator<Item = (ApiKey, VersionRange)> {
        VERSIONS.iter().filter_map(move |&(key, newest, oldest)| {
            let min = if self >= Self::V4_4 { oldest } else { 0 };
            let max = newest[self as usize];
            (max != ABSENT).then_some((key, VersionRange::new(min, max)))
        })
    }

    pub(crate) fn understands(self, key: ApiKey, version: i16) -> bool {
        self.apis()
            .any(|(known, versions)| known == key && versions.contains(version))
    }

    /// Whether it answers a throttled request at once and then mutes the connection (KIP-219, from 2.0).
    pub(crate) fn mutes_when_throttling(self) -> bool {
        self >= Self::V2_3
    }

    /// The format in which it stores records.
    pub(crate) fn record_format(self) -> i8 {
        match self {
            Self::V0_9 => 0,
            Self::V0_10_2 => 1,
            _ => 2,
        }
    }

    pub(crate) fn session_timeouts(self) -> RangeInclusive<Duration> {
        let longest = match self {
            Self::V0_9 => 30,
            Self::V0_10_2 | Self::V0_11 => 300,
            _ => 1800,
        };
        Duration::from_secs(6)..=Duration::from_secs(longest)
    }

    /// The default of `offsets.retention.minutes`, which Kafka 2.0 raised from a day to a week.
    pub(crate) fn offsets_retention(self) -> Duration {
        let days = if self >= Self::V2_3 { 7 } else { 1 };
        Duration::from_secs(days * 24 * 3600)
    }

    /// The default of each topic setting that the cluster knows.
    pub(crate) fn topic_defaults(self) -> [(&'static str, &'static str); 5] {
        let since = |release, new, old| if self >= release { new } else { old };
        [
            ("cleanup.policy", "delete"),
            ("max.message.bytes", since(Self::V2_8, "1048588", "1000012")),
            ("min.insync.replicas", "1"),
            ("retention.ms", "604800000"),
            (
                "unclean.leader.election.enable",
                since(Self::V0_11, "false", "true"),
            ),
        ]
    }
}
