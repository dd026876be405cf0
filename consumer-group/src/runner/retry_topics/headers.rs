//! The headers that a record has in a retry topic.
//!
//! They are a stored format: names may be added, and none may change.

use std::str::FromStr;
use std::sync::Arc;

use steady_kafka_client::TopicPartition;
use steady_kafka_client::internal::check_topic_name;
use steady_kafka_protocol::record::Records;

use crate::Message;
use crate::buffer::DecodedBatch;
use crate::header_set::HeaderSet;

const PREFIX: &str = "retry.";
/// The first header of a set.
const TOPIC: &str = "retry.topic";
const PARTITION: &str = "retry.partition";
const OFFSET: &str = "retry.offset";
const TIMESTAMP: &str = "retry.timestamp";
const GROUP: &str = "retry.group";
const ATTEMPTS: &str = "retry.attempts";
const DUE: &str = "retry.due";
const DELAY: &str = "retry.delay";
const ERROR: &str = "retry.error";

/// Whose retry a record is, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Schedule<'a> {
    pub(super) group: &'a str,
    /// The attempts that have been made.
    pub(super) attempts: u32,
    /// In milliseconds since the Unix epoch.
    pub(super) due: i64,
    /// How many milliseconds ahead that was when the record was written.
    pub(super) delay: i64,
}

impl<'a> Schedule<'a> {
    /// The headers to append to a copy of `original`.
    pub(super) fn headers(&self, original: &Message, error: &str) -> Vec<(&'static str, String)> {
        let headers = [
            (TOPIC, Some(original.topic().to_owned())),
            (PARTITION, Some(original.partition().to_string())),
            (OFFSET, Some(original.offset().to_string())),
            (
                TIMESTAMP,
                original.timestamp_millis().map(|at| at.to_string()),
            ),
            (GROUP, Some(self.group.to_owned())),
            (ATTEMPTS, Some(self.attempts.to_string())),
            (DUE, Some(self.due.to_string())),
            (DELAY, Some(self.delay.to_string())),
            (ERROR, Some(error.to_owned())),
        ];
        let present = |(name, value): (_, Option<_>)| Some((name, value?));
        headers.into_iter().filter_map(present).collect()
    }

    /// Reads the last set of a copy, if it has a whole one.
    pub(super) fn of(copy: &'a Message) -> Option<Self> {
        let set = HeaderSet::last(copy, PREFIX, TOPIC)?;
        Some(Self {
            group: text(set, GROUP)?,
            attempts: number(set, ATTEMPTS)?,
            due: number(set, DUE)?,
            delay: number(set, DELAY)?,
        })
    }
}

/// The record that `copy` was made from, with its place, its timestamp and its own headers.
pub(super) fn original(copy: &Message) -> Option<Message> {
    let set = HeaderSet::last(copy, PREFIX, TOPIC)?;
    let topic = text(set, TOPIC).filter(|it| check_topic_name(it).is_ok())?;
    // A dead letter with a negative partition or offset could not be read.
    let partition = TopicPartition::new(topic, number(set, PARTITION).filter(|&it| it >= 0)?);
    let offset = number(set, OFFSET).filter(|&it| it >= 0)?;
    let (timestamp, headers) = (number(set, TIMESTAMP), set.other_headers());
    let records = Records::single(offset, timestamp, copy.key(), copy.value(), headers).ok()?;
    let span = records.all();
    let batch = DecodedBatch {
        records,
        partition,
        origin: None,
    };
    Message::first_of(Arc::new(batch), span)
}

fn text<'a>(set: HeaderSet<'a>, name: &str) -> Option<&'a str> {
    str::from_utf8(set.values(name).next()??).ok()
}

fn number<T: FromStr>(set: HeaderSet<'_>, name: &str) -> Option<T> {
    text(set, name)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn message<V: AsRef<str>>(offset: i64, at: Option<i64>, headers: &[(&str, V)]) -> Message {
        let headers = (headers.iter()).map(|(n, v)| (n.as_bytes(), Some(v.as_ref().as_bytes())));
        let records = Records::single(offset, at, Some(b"k"), None, headers).unwrap();
        let (span, partition) = (records.all(), TopicPartition::new("t", 3));
        let batch = DecodedBatch {
            records,
            partition,
            origin: None,
        };
        Message::first_of(Arc::new(batch), span).unwrap()
    }

    #[test]
    fn the_stored_sample_opens_beside_headers_that_are_not_known() {
        let sample = [
            ("trace", "1"),
            ("retry.topic", "orders"),
            ("retry.partition", "7"),
            ("retry.offset", "42"),
            ("retry.timestamp", "1700000000000"),
            ("retry.group", "billing"),
            ("retry.attempts", "2"),
            ("retry.due", "1700000060000"),
            ("retry.delay", "60000"),
            ("retry.error", "no"),
            ("retry.of-a-later-version", ""),
            ("added", "by an interceptor"),
        ];
        let copy = message(0, None, &sample);
        let (schedule, original) = (Schedule::of(&copy).unwrap(), original(&copy).unwrap());
        let written = schedule.headers(&original, "no");
        assert!((written.iter().map(|(name, value)| (*name, &**value))).eq(sample[1..10].to_vec()));
        assert!((original.headers().map(|(name, _)| name)).eq([b"trace", b"added"]));
    }

    #[test]
    fn a_negative_partition_or_offset_names_no_original() {
        let is_copy = |partition, offset| {
            let headers = [(TOPIC, "orders"), (PARTITION, partition), (OFFSET, offset)];
            original(&message(0, None, &headers)).is_some()
        };
        assert!(is_copy("0", "0"));
        assert!(!is_copy("-1", "0") && !is_copy("0", "-1"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_copy_gives_back_its_original_whatever_headers_that_had(
            own in prop::collection::vec(
                (prop::sample::select(&["a", TOPIC, GROUP, TIMESTAMP, DUE]), "[0-9a-z]{0,3}"),
                0..6,
            ),
            (offset, at) in (0..1_i64 << 60, prop::option::of(0..1_i64 << 50)),
        ) {
            let first = message(offset, at, &own);
            let schedule = Schedule { group: "g", attempts: 1, due: 2, delay: 3 };
            let copy = message(0, Some(9), &[own, schedule.headers(&first, "")].concat());
            let back = original(&copy).unwrap();
            prop_assert_eq!(Schedule::of(&copy), Some(schedule));
            prop_assert!(back.headers().eq(first.headers()));
            prop_assert_eq!(
                (back.offset(), back.timestamp_millis(), back.key(), back.value()),
                (offset, at, first.key(), None)
            );
        }
    }
}
