//! Whether a stored place still describes the source and the target.

use std::collections::BTreeMap;

use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind, Isolation, Remedy, Result, TopicPartition};

use super::endpoint::{Description, Endpoint, differ};
use super::place::{Identity, LastRecord, Place, Progress};
use super::store::{ANOTHER_GROUP, Store};
use crate::Reader;

pub(super) enum Start {
    Resumed(Place),
    /// The target has never had a record.
    New(Place),
    /// There is no place, although the target has had records.
    Unknown(Place),
}

/// Reads the place, and checks it against both topics as they are now.
pub(super) async fn find(
    source: &Endpoint,
    target: &Endpoint,
    store: &Store,
    is_stable: bool,
) -> Result<Start> {
    // A running mirror stores a place before its first record, and a record before the next place.
    // So the target is looked at before the place is read, and the source after.
    let to = target.describe().await?;
    let stored = store.read(is_stable).await.map_err(|it| target.blame(it))?;
    let from = source.describe().await?;
    let is_one_cluster = from.cluster.is_some() && from.cluster == to.cluster;
    if is_one_cluster && source.topic == target.topic && !differ(from.id, to.id) {
        let message = format!(
            "the source and the target are topic {:?} of clusters with the same id, so each copy \
             would be copied again",
            source.topic
        );
        return Err(Error::new(ErrorKind::Config, message));
    }
    let identity = Identity {
        source: source.topic.to_string(),
        cluster: from.cluster,
        source_id: from.id,
        target_id: to.id,
    };
    let Some(mut place) = stored else {
        let start = |&(next, _): &(i64, i64)| Progress { next, last: None };
        let partitions = from.logs.iter().map(start).collect();
        let place = Place {
            identity,
            partitions,
        };
        return Ok(match to.logs.iter().all(|&(_, end)| end == 0) {
            true => Start::New(place),
            false => Start::Unknown(place),
        });
    };
    compare(&place.identity, &identity)?;
    check_logs(source, &place, &from).await?;
    place.identity = identity;
    (place.partitions).resize(from.logs.len(), Progress::default());
    Ok(Start::Resumed(place))
}

/// The error for [`Start::Unknown`].
pub(super) fn no_place(group: &str, target: &Endpoint) -> Error {
    let message = format!(
        "topic {:?} of the target has had records, and group {group:?} has no place for it. If \
         they are from an earlier copy, whose place has expired or was deleted, copying from the \
         beginning would double them",
        target.topic
    );
    let advice = "To copy from the beginning all the same, call append";
    Error::new(ErrorKind::NoOffset, message).with_remedy(Remedy::Append, advice)
}

fn compare(stored: &Identity, now: &Identity) -> Result<()> {
    let (kind, what) = if stored.source != now.source {
        let what = format!("is in topic {:?}, not in {:?}", stored.source, now.source);
        (ErrorKind::Config, what)
    } else if differ(stored.cluster, now.cluster) {
        let what = format!("is in topic {:?} of another cluster", stored.source);
        (ErrorKind::Config, what)
    } else if differ(stored.source_id, now.source_id) {
        return Err(replaced(&now.source, "it has another id"));
    } else if differ(stored.target_id, now.target_id) {
        let what = "is for a target topic that has since been deleted and made again".into();
        (ErrorKind::Gap, what)
    } else {
        return Ok(());
    };
    let message = format!("the place that this group has stored {what}");
    Err(Error::new(kind, message).advice(ANOTHER_GROUP))
}

pub(super) fn replaced(topic: &str, evidence: &str) -> Error {
    let message = format!(
        "topic {topic:?} of the source is not the one that was copied so far: {evidence}. That \
         happens if it is deleted and made again, is truncated, or is of another cluster"
    );
    let error = Error::new(ErrorKind::Gap, message).with_topic(topic);
    error.advice(ANOTHER_GROUP).fatal()
}

/// Topics have ids only from Kafka 2.8, and no id shows a truncation. So this reads the last copied
/// record of each partition again, unless retention or compaction has removed it.
async fn check_logs(source: &Endpoint, place: &Place, now: &Description) -> Result<()> {
    let refuse = |evidence: String| Err(replaced(&source.topic, &evidence));
    let mut expected = BTreeMap::new();
    for (index, progress) in place.partitions.iter().enumerate() {
        let Some(&(start, end)) = now.logs.get(index) else {
            return refuse(format!("it has no partition {index}"));
        };
        if end < progress.next {
            let next = progress.next;
            return refuse(format!("partition {index} ends at {end}, before {next}"));
        }
        let kept = progress.last.filter(|last| last.offset >= start);
        expected.extend(kept.map(|last| (index as i32, last)));
    }
    match find_changed(source, expected).await {
        Ok(None) => Ok(()),
        Ok(Some((index, offset))) => refuse(format!(
            "partition {index} has another record at offset {offset}"
        )),
        Err(error) => Err(source.blame(error)),
    }
}

async fn find_changed(
    source: &Endpoint,
    mut expected: BTreeMap<i32, LastRecord>,
) -> Result<Option<(i32, i64)>> {
    if expected.is_empty() {
        return Ok(None);
    }
    // These records were committed, so no open transaction need be waited for.
    let mut builder = Reader::builder(&source.client).isolation(Isolation::ReadUncommitted);
    for (&index, last) in &expected {
        builder = builder.partition_from(&source.topic, index, last.offset);
    }
    let mut reader = builder.stop_at_end().open().await?;
    while !expected.is_empty()
        && let Some(message) = reader.recv().await?
    {
        let (index, found) = (message.partition(), LastRecord::of(&message));
        if (expected.remove(&index))
            .is_some_and(|last| last.offset == found.offset && last != found)
        {
            return Ok(Some((index, found.offset)));
        }
        (reader.partitions()).remove(&TopicPartition::new(&source.topic, index))?;
    }
    Ok(None)
}
