//! The two requests that read offsets, ListOffsets and OffsetFetch, in every version.
//!
//! Each partition that was asked about has an entry in the result. One that the reply leaves out
//! has an error, so a missing answer is never taken for "no offset".

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::messages::{
    ListOffsetsRequest, OffsetFetchRequest, list_offsets, offset_fetch,
};
use steady_kafka_protocol::{BrokerId, ErrorCode, LeaderEpoch};

use crate::config::Isolation;
use crate::error::{Error, ErrorKind, Result, broker_error};
use crate::net::Connection;
use crate::topic_partition::{SharedName, TopicPartition, by_topic};

/// The timestamp that asks ListOffsets for the log start offset.
pub const EARLIEST_TIMESTAMP: i64 = -2;
/// The timestamp that asks ListOffsets for the high watermark, or for the last stable offset under
/// read-committed isolation.
pub const LATEST_TIMESTAMP: i64 = -1;

/// How long a broker may search tiered storage for a timestamp (KIP-1075).
const REMOTE_SEARCH_MS: i32 = 20_000;
/// The first ListOffsets with an isolation level. An older broker has no transactions.
const FIRST_WITH_ISOLATION: i16 = 2;
/// The first OffsetFetch that can ask for every offset of a group (KIP-88).
const FIRST_THAT_LISTS: i16 = 2;
/// The first OffsetFetch that can refuse while a transaction holds newer offsets (KIP-447).
const FIRST_STABLE: i16 = 7;
/// The first OffsetFetch that has a list of groups (KIP-709).
const FIRST_BATCHED: i16 = 8;
/// The last OffsetFetch that names topics instead of giving their ids.
const LAST_BY_NAME: i16 = 9;

/// Bounds a reply, and the time for which a request occupies the coordinator.
pub(crate) const GROUPS_PER_REQUEST: usize = 200;

/// An answer or an error for each partition.
pub type PerPartition<T> = BTreeMap<TopicPartition, Result<T>>;

/// Asks a leader for the offset at a timestamp in each partition. `wanted` is sorted by topic, and
/// gives the leader epoch that the caller knows.
///
/// An answer is `None` only if a real timestamp was given and no record is that late.
/// With nothing wanted, nothing is sent.
pub async fn list_offsets(
    connection: &Connection,
    wanted: &[(&TopicPartition, LeaderEpoch, i64)],
    isolation: Isolation,
) -> Result<PerPartition<Option<i64>>> {
    let version = connection.highest_version::<ListOffsetsRequest>()?;
    let (mut offsets, mut entries) = (BTreeMap::new(), Vec::new());
    for &(at, current_leader_epoch, timestamp) in wanted {
        // Version 0 would answer with the start of a log segment, which may be far off.
        if version == 0 && timestamp >= 0 {
            let message = "it cannot find an offset by time, as Kafka can from 0.10.1";
            let error = connection.locate(Error::new(ErrorKind::Unsupported, message));
            offsets.insert(at.clone(), Err(error));
            continue;
        }
        let entry = list_offsets::RequestPartition {
            partition_index: at.partition(),
            current_leader_epoch,
            timestamp,
            ..Default::default()
        };
        entries.push((at.topic(), entry));
    }
    if entries.is_empty() {
        return Ok(offsets);
    }
    let topic = |(name, partitions): (&str, _)| list_offsets::RequestTopic {
        name: name.into(),
        partitions,
    };
    let reads_committed = version >= FIRST_WITH_ISOLATION && isolation == Isolation::ReadCommitted;
    let request = ListOffsetsRequest {
        replica_id: BrokerId::NONE,
        isolation_level: reads_committed.into(),
        topics: by_topic(entries).into_iter().map(topic).collect(),
        timeout_ms: REMOTE_SEARCH_MS,
    };
    let reply = connection.send(&request, version, Duration::ZERO).await?;
    let mut answers = BTreeMap::new();
    for topic in &reply.topics {
        let partitions = topic.partitions.iter();
        answers.extend(partitions.map(|p| ((&*topic.name, p.partition_index), p)));
    }
    for &(at, _, timestamp) in wanted {
        let answer = answers.get(&(at.topic(), at.partition()));
        let read = || listed_offset(answer.ok_or_else(left_out)?, timestamp);
        offsets.entry(at.clone()).or_insert_with(read);
    }
    Ok(offsets)
}

fn listed_offset(answer: &list_offsets::ResponsePartition, timestamp: i64) -> Result<Option<i64>> {
    let offset = *answer.old_style_offsets.first().unwrap_or(&answer.offset);
    match answer.error_code {
        ErrorCode::NONE if offset >= 0 => Ok(Some(offset)),
        ErrorCode::NONE if timestamp >= 0 => Ok(None),
        // Every partition has a start and an end, so the leader is not ready to answer.
        ErrorCode::NONE => Err(broker_error(ErrorCode::OFFSET_NOT_AVAILABLE)),
        code => Err(broker_error(code)),
    }
}

/// The offset that a group has committed in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommittedOffset {
    /// The next offset to read.
    pub offset: i64,
    /// The leader epoch that the committer gave.
    pub leader_epoch: LeaderEpoch,
    /// The committer's own text.
    pub metadata: String,
}

/// A coordinator's reply to OffsetFetch.
#[derive(Debug)]
pub struct CommittedOffsets {
    /// The code for the group as a whole. Unless it is `NONE`, `partitions` means nothing.
    pub error_code: ErrorCode,
    /// `Ok(None)` only if the coordinator said for certain that there is no offset.
    pub partitions: PerPartition<Option<CommittedOffset>>,
    /// Whether the coordinator refused the partitions in which a transaction holds a newer offset.
    pub is_stable: bool,
}

/// Whether [`fetch_committed_offsets`] can ask this broker for all offsets of a group.
pub fn can_list_committed_offsets(connection: &Connection) -> bool {
    let version = connection.highest_version::<OffsetFetchRequest>();
    version.is_ok_and(|version| version >= FIRST_THAT_LISTS)
}

/// Asks a coordinator for the offsets of `group` in `partitions`, or for all of them if `None`.
/// `require_stable` takes effect from Kafka 2.5.
pub async fn fetch_committed_offsets(
    connection: &Connection,
    group: &str,
    partitions: Option<&BTreeSet<TopicPartition>>,
    require_stable: bool,
) -> Result<CommittedOffsets> {
    let version = (connection.highest_version::<OffsetFetchRequest>()?).min(LAST_BY_NAME);
    let topic = |(name, partition_indexes): (&str, _)| offset_fetch::RequestTopic {
        name: name.into(),
        partition_indexes,
        ..Default::default()
    };
    let topics = partitions.map(|partitions| {
        let topics = by_topic(partitions.iter().map(|at| (at.topic(), at.partition())));
        topics.into_iter().map(topic).collect()
    });
    let mut request = OffsetFetchRequest {
        require_stable: require_stable && version >= FIRST_STABLE,
        ..Default::default()
    };
    if version >= FIRST_BATCHED {
        request.groups = vec![offset_fetch::RequestGroup {
            group_id: group.into(),
            topics,
            ..Default::default()
        }];
    } else {
        (request.group_id, request.topics) = (group.into(), topics);
    }
    let mut reply = connection.send(&request, version, Duration::ZERO).await?;
    let (error_code, topics) = match reply.groups.pop() {
        Some(group) => (group.error_code, group.topics),
        None if version >= FIRST_BATCHED => return Err(connection.locate(left_out())),
        None => (reply.error_code, reply.topics),
    };
    Ok(committed_offsets(
        error_code,
        topics,
        partitions,
        request.require_stable,
    ))
}

/// As [`fetch_committed_offsets`] for each of `groups`, in their order, and in as few requests as
/// the coordinator allows.
pub(crate) async fn fetch_offsets_of_groups(
    connection: &Connection,
    groups: &[String],
    partitions: Option<&BTreeSet<TopicPartition>>,
) -> Result<Vec<CommittedOffsets>> {
    let version = (connection.highest_version::<OffsetFetchRequest>()?).min(LAST_BY_NAME);
    let mut all = Vec::new();
    for groups in groups.chunks(GROUPS_PER_REQUEST) {
        if version < FIRST_BATCHED || partitions.is_some() {
            let fetch = |id| fetch_committed_offsets(connection, id, partitions, false);
            let fetches = Vec::from_iter(groups.iter().map(String::as_str).map(fetch));
            all.extend(futures::future::try_join_all(fetches).await?);
            continue;
        }
        let every_topic = |id: &String| offset_fetch::RequestGroup {
            group_id: id.clone(),
            topics: None,
            ..Default::default()
        };
        let request = OffsetFetchRequest {
            groups: groups.iter().map(every_topic).collect(),
            ..Default::default()
        };
        let reply = connection.send(&request, version, Duration::ZERO).await?;
        let answers =
            (reply.groups.into_iter()).map(|it| (it.group_id, (it.error_code, it.topics)));
        let mut answers = BTreeMap::from_iter(answers);
        for id in groups {
            let (code, topics) = answers
                .remove(id)
                .ok_or_else(|| connection.locate(left_out()))?;
            all.push(committed_offsets(code, topics, None, false));
        }
    }
    Ok(all)
}

fn committed_offsets(
    error_code: ErrorCode,
    topics: Vec<offset_fetch::ResponseTopic>,
    partitions: Option<&BTreeSet<TopicPartition>>,
    is_stable: bool,
) -> CommittedOffsets {
    // Kafka says of a group that does not exist that it has no offsets. kfake answers with this code.
    let (error_code, unanswered) = match error_code {
        ErrorCode::GROUP_ID_NOT_FOUND => (ErrorCode::NONE, Ok(None)),
        code => (code, Err(left_out())),
    };
    let mut partitions: PerPartition<_> = (partitions.into_iter().flatten())
        .map(|at| (at.clone(), unanswered.clone()))
        .collect();
    for topic in topics {
        let name = Arc::<str>::from(topic.name);
        for answer in topic.partitions {
            let at = TopicPartition::shared(name.clone(), answer.partition_index);
            partitions.insert(at, committed_offset(answer));
        }
    }
    CommittedOffsets {
        error_code,
        partitions,
        is_stable,
    }
}

fn committed_offset(answer: offset_fetch::ResponsePartition) -> Result<Option<CommittedOffset>> {
    if !answer.error_code.is_ok() {
        return Err(broker_error(answer.error_code));
    }
    Ok((answer.committed_offset >= 0).then(|| CommittedOffset {
        offset: answer.committed_offset,
        leader_epoch: answer.committed_leader_epoch,
        metadata: answer.metadata.unwrap_or_default(),
    }))
}

/// The error for an item that a request named and its reply does not.
pub fn left_out() -> Error {
    Error::new(ErrorKind::Protocol, "the broker's reply leaves it out")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_search_by_time_may_find_no_offset() {
        let nothing = list_offsets::ResponsePartition::default();
        assert_eq!(listed_offset(&nothing, 0).unwrap(), None);
        for edge in [EARLIEST_TIMESTAMP, LATEST_TIMESTAMP] {
            assert!(listed_offset(&nothing, edge).unwrap_err().is_retriable());
        }
    }

    #[test]
    fn version_0_gives_its_offset_in_a_list() {
        let answer = list_offsets::ResponsePartition {
            old_style_offsets: vec![7, 0],
            ..Default::default()
        };
        assert_eq!(listed_offset(&answer, LATEST_TIMESTAMP).unwrap(), Some(7));
    }

    #[test]
    fn a_refused_partition_is_not_taken_for_one_without_a_commit() {
        let answer = |error_code| offset_fetch::ResponsePartition {
            committed_offset: -1,
            error_code,
            ..Default::default()
        };
        assert_eq!(committed_offset(answer(ErrorCode::NONE)).unwrap(), None);
        assert!(committed_offset(answer(ErrorCode::UNSTABLE_OFFSET_COMMIT)).is_err());
    }
}
