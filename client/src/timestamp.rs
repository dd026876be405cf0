//! Telling milliseconds since 1970 from the same time in another unit.

/// As seconds, 2001 to 2286. As milliseconds, early 1970, which retention deletes at its next check.
pub(crate) const FIRST_IN_SECONDS: i64 = 1_000_000_000;
pub(crate) const LAST_IN_SECONDS: i64 = 9_999_999_999;

/// As microseconds, 1973. As milliseconds, the year 5138, which retention never reaches.
pub(crate) const FIRST_IN_MICROSECONDS: i64 = 100_000_000_000_000;
