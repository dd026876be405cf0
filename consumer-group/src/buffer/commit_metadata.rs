//! The text that is stored with each committed offset.
//!
//! It is the word `steady` and then `key=value` pairs, all separated by spaces. A reader ignores
//! keys that it does not know, so later releases can add some. Together the keys tell a member
//! where to start a partition that has no offset. The application's own text follows them.

use std::fmt;

use steady_kafka_client::internal::COMMIT_PREFIX;

const UNKNOWN: &str = "unknown";

/// Times are in milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CommitMetadata {
    /// How many partitions the topic had when the group began to read it.
    pub(crate) began_with: Option<i32>,
    /// When the group had no offsets yet.
    pub(crate) began_at: Option<i64>,
    /// Stated only while some partitions of the subscription have yet to get an offset.
    pub(crate) start_at: Option<StartAt>,
    /// A checksum of the topics and patterns that `start_at` is for. Without that time, it says
    /// that every topic which matched them had offsets.
    pub(crate) subscription: Option<u32>,
    /// A checksum of the cluster's id, since offsets are copied to other clusters with this text.
    pub(crate) cluster: Option<u32>,
    /// A checksum of the topic's id, since a commit by name can land on a topic recreated.
    pub(crate) topic: Option<u32>,
}

/// The time from which the group must read the partitions that have no offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StartAt {
    Time(i64),
    /// No timestamp could tell. The group's later commits must not be taken to tell either.
    Unknown,
}

impl CommitMetadata {
    /// Returns `None` for another client's text.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        words.next().filter(|&word| word == COMMIT_PREFIX)?;
        let value = |key: &str| {
            let mut words = words.clone();
            words.find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
        };
        let checksum = |key| u32::from_str_radix(value(key)?, 16).ok();
        Some(Self {
            began_with: value("began_with").and_then(|count| count.parse().ok()),
            began_at: value("began_at").and_then(|time| time.parse().ok()),
            start_at: value("start_at")
                .map(|time| time.parse().map_or(StartAt::Unknown, StartAt::Time)),
            subscription: checksum("subscription"),
            cluster: checksum("cluster"),
            topic: checksum("topic"),
        })
    }
}

impl fmt::Display for CommitMetadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(COMMIT_PREFIX)?;
        if let Some(count) = self.began_with {
            write!(f, " began_with={count}")?;
        }
        if let Some(time) = self.began_at {
            write!(f, " began_at={time}")?;
        }
        match self.start_at {
            Some(StartAt::Time(time)) => write!(f, " start_at={time}")?,
            Some(StartAt::Unknown) => write!(f, " start_at={UNKNOWN}")?,
            None => {}
        }
        let checksums = [
            ("subscription", self.subscription),
            ("cluster", self.cluster),
            ("topic", self.topic),
        ];
        let mut stated = checksums
            .into_iter()
            .filter_map(|(key, sum)| Some((key, sum?)));
        stated.try_for_each(|(key, sum)| write!(f, " {key}={sum:x}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_text_of_the_first_release_is_read() {
        let expected = CommitMetadata {
            began_with: Some(6),
            ..Default::default()
        };
        assert_eq!(CommitMetadata::parse("steady began_with=6"), Some(expected));
        assert_eq!(CommitMetadata::parse("steady"), Some(Default::default()));
    }

    #[test]
    fn the_stored_form_is_fixed() {
        let metadata = CommitMetadata {
            began_with: Some(6),
            began_at: Some(1000),
            start_at: Some(StartAt::Time(2000)),
            subscription: Some(0xa1),
            cluster: Some(0xb2),
            topic: Some(0xc3),
        };
        let text =
            "steady began_with=6 began_at=1000 start_at=2000 subscription=a1 cluster=b2 topic=c3";
        assert_eq!(metadata.to_string(), text);
    }

    #[test]
    fn later_keys_are_ignored_and_another_clients_text_is_not_ours() {
        let later = CommitMetadata::parse("steady new=1 began_with=6 x").unwrap();
        assert_eq!(later.began_with, Some(6));
        for text in ["", "began_with=6", "steadying began_with=6"] {
            assert_eq!(CommitMetadata::parse(text), None);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_written_is_read(
            began_with: Option<i32>,
            began_at: Option<i64>,
            start_at: Option<Option<i64>>,
            checksums: [Option<u32>; 3],
            more in "( [a-z]{1,5}=[^ ]{0,9})*",
        ) {
            let start_at = start_at.map(|time| time.map_or(StartAt::Unknown, StartAt::Time));
            let [subscription, cluster, topic] = checksums;
            let metadata = CommitMetadata { began_with, began_at, start_at, subscription, cluster, topic };
            prop_assert_eq!(CommitMetadata::parse(&format!("{metadata}{more}")), Some(metadata));
        }
    }
}
