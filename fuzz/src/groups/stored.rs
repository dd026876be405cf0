//! The formats that this client stores in Kafka, where any other client can have changed them.
//!
//! An input is read both as commit metadata and as a record's headers, with `name=value` on each line.

use steady_kafka::{DeadLetter, DeadLetterReason, ErrorKind, Message, TopicPartition};
use steady_kafka_client::internal::{user_pair, user_text};
use steady_kafka_consumer_group::testing;
use steady_kafka_protocol::record::Records;

use crate::assert_harmless;
use crate::commit_metadata::CommitMetadata;
use crate::place::{Page, Place};

type Header<'a> = (&'a [u8], Option<&'a [u8]>);

pub(super) const SEEDS: [&str; 5] = [
    "steady began_with=6 later=1",
    "steady began_with=6 began_at=1 start_at=2 subscription=a1 cluster=b2 topic=c3 user=a%20%C3%A9",
    "steady-copy version=1 source=t cluster=a source_id=b target_id=c partitions=2 at=7/6/d,0",
    "own\ndead-letter.topic=t\ndead-letter.partition=1\ndead-letter.offset=2\n\
     dead-letter.timestamp=3\ndead-letter.group=g\ndead-letter.attempts=4\n\
     dead-letter.reason=attempts\ndead-letter.error=no\nlater=1",
    "own\nretry.topic=t\nretry.partition=1\nretry.offset=2\nretry.timestamp=3\nretry.group=g\n\
     retry.attempts=4\nretry.due=5\nretry.delay=6\nretry.error=no\nlater=1",
];

/// What is read can be written, and reads the same again.
pub(super) fn check(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    commit_metadata(&text);
    mirror_progress(&text);

    let lines = data.split(|&byte| byte == b'\n');
    let record = message(lines.map(|line| {
        let mut parts = line.splitn(2, |&byte| byte == b'=');
        (parts.next().unwrap(), parts.next())
    }));
    match DeadLetter::parse(&record) {
        Ok(letter) => assert_reads_back(&letter, &record),
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::InvalidDeadLetter);
            assert_harmless(error);
        }
    }
    retry(&record);
}

/// No text of the application's changes the client's own part.
fn commit_metadata(text: &str) {
    let own = CommitMetadata::parse(text).unwrap_or_default();
    for user in [text, &user_text(text)] {
        let written = format!("{own}{}", user_pair(user));
        assert_eq!(CommitMetadata::parse(&written), Some(own));
        assert_eq!(user_text(&written), user);
    }
}

fn mirror_progress(text: &str) {
    let Ok(page) = Page::parse(text) else {
        return;
    };
    let place = Place {
        identity: page.identity,
        partitions: page.partitions,
    };
    let mut partitions = Vec::new();
    for text in place.pages() {
        let page = Page::parse(&text).unwrap();
        assert_eq!(page.identity, place.identity);
        assert_eq!(page.total, place.partitions.len());
        partitions.extend(page.partitions);
    }
    assert_eq!(partitions, place.partitions);
}

/// The original of a retry survives another retry, and can become a dead letter that is readable.
fn retry(copy: &Message) {
    let Some((original, written)) = testing::read_retry(copy) else {
        return;
    };
    let appended = (written.iter()).map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
    let (again, rewritten) =
        testing::read_retry(&message(original.headers().chain(appended))).unwrap();
    assert!(again.headers().eq(original.headers()));
    assert_eq!(rewritten, written);
    assert_reads_back(
        &DeadLetter::new(&original, DeadLetterReason::Attempts, ""),
        &original,
    );
}

fn assert_reads_back(letter: &DeadLetter, record: &Message) {
    let appended = letter
        .headers()
        .map(|(name, value)| (name.as_bytes(), value));
    let written = message(record.headers().chain(appended));
    assert_eq!(&DeadLetter::parse(&written).unwrap(), letter);
}

fn message<'a>(headers: impl Iterator<Item = Header<'a>>) -> Message {
    let headers = Vec::from_iter(headers);
    let records = Records::single(0, None, None, None, headers.into_iter()).unwrap();
    testing::message(TopicPartition::new("t", 0), records).unwrap()
}
