//! A group's lag in each partition, and the members that own the partition.

use std::collections::BTreeMap;

use super::facts::facts;
use super::groups::no_such_group;
use super::{Admin, OffsetAt};
use crate::TopicPartition;
use crate::error::{Annotate, Error, Result};

facts! {
    /// A group's offset and lag in one partition.
    struct PartitionLag {
        /// The partition.
        partition: TopicPartition => &TopicPartition,
        /// The next offset that the group will read, if it has stored one.
        offset: Option<i64>,
        /// The end of the partition, unless there is an [`error`](Self::error).
        end: Option<i64>,
        /// The offsets in between. Compaction and transaction markers make that more than the records.
        lag: Option<i64>,
        /// The ids of the members that read it: one at most, except in a share group.
        owners: Vec<String> => &[String],
        /// Why the end is not known.
        error: Option<Error> => Option<&Error>,
    }
}

impl Admin {
    /// Every partition in which a group of any kind has an offset or an owner, sorted.
    ///
    /// # Errors
    ///
    /// With the code `GROUP_ID_NOT_FOUND` if there is no such group. Also see [`Admin`].
    pub async fn group_lag(&self, group: &str) -> Result<Vec<PartitionLag>> {
        let info = self.find_group(group).await?;
        // The offsets are read before the ends, so that a group which keeps up never seems past the end.
        let stored = self.stored(group, info.as_ref()).await?;
        if info.is_none() && stored.is_empty() {
            return Err(no_such_group().context(format_args!("cannot describe group {group:?}")));
        }
        let mut owners: BTreeMap<_, _> = stored.keys().map(|at| (at.clone(), Vec::new())).collect();
        for member in info.iter().flat_map(|info| &info.members) {
            for at in &member.partitions {
                owners
                    .entry(at.clone())
                    .or_default()
                    .push(member.id.clone());
            }
        }
        let places: Vec<_> = owners
            .keys()
            .map(|at| (at.clone(), OffsetAt::End))
            .collect();
        let ends = self.list_offsets(places).await;
        let all = ends.into_iter().map(|(partition, end)| {
            let stored = stored.get(&partition);
            let between = stored
                .zip(end.as_ref().ok())
                .map(|(stored, end)| end - stored.offset);
            PartitionLag {
                offset: stored.map(|stored| stored.offset),
                lag: stored.and_then(|stored| stored.lag).or(between),
                owners: owners.remove(&partition).unwrap_or_default(),
                end: end.as_ref().ok().copied(),
                error: end.err(),
                partition,
            }
        });
        Ok(all.collect())
    }
}
