//! The Kafka releases that the tests run against.

use std::fmt;

/// A release of Apache Kafka. Later releases compare greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version([u8; 4]);

/// 0.9.0.1: no ApiVersions, record format 0.
pub const V0_9: Version = Version([0, 9, 0, 1]);
/// 0.10.0.1: the first with ApiVersions and record format 1.
pub const V0_10_0: Version = Version([0, 10, 0, 1]);
/// 0.10.2.2: the last without record format 2.
pub const V0_10_2: Version = Version([0, 10, 2, 2]);
/// 0.11.0.3: the first with headers, idempotence and transactions.
pub const V0_11: Version = Version([0, 11, 0, 3]);
/// 1.1.1: the first with fetch sessions.
pub const V1_1: Version = Version([1, 1, 1, 0]);
/// 2.3.1: the last without flexible versions.
pub const V2_3: Version = Version([2, 3, 1, 0]);
/// 2.8.2: the last that runs here on ZooKeeper.
pub const V2_8: Version = Version([2, 8, 2, 0]);
/// 3.9.2: the last that accepts every old request version.
pub const V3_9: Version = Version([3, 9, 2, 0]);
/// 4.4.0: the newest.
pub const V4_4: Version = Version([4, 4, 0, 0]);

impl Version {
    /// Every release above, oldest first.
    pub const ALL: [Self; 9] = [V0_9, V0_10_0, V0_10_2, V0_11, V1_1, V2_3, V2_8, V3_9, V4_4];

    pub(crate) fn uses_kraft(self) -> bool {
        self >= V3_9
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [0, major, minor, patch] => write!(f, "0.{major}.{minor}.{patch}"),
            [major, minor, patch, _] => write!(f, "{major}.{minor}.{patch}"),
        }
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
