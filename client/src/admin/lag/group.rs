//! One group: its coordinator's latest answer, a track for each partition, and their sum.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use tokio::time::Instant;

use super::figures::{GroupLag, LagProgress, LagState};
use super::partition::{Clock, Commit, Ownership, PartitionTrack};
use crate::TopicPartition;
use crate::admin::group_offsets::GroupOffset;
use crate::admin::{GroupInfo, GroupKind};
use crate::cluster::View;
use crate::error::Error;
use crate::net::Broker;

const HISTORY: usize = 120;

/// What a coordinator said of a group.
#[derive(Debug)]
pub(super) struct Reading {
    pub(super) at: Instant,
    pub(super) info: Option<GroupInfo>,
    pub(super) offsets: BTreeMap<TopicPartition, GroupOffset>,
}

impl Reading {
    fn owners(&self) -> BTreeMap<&TopicPartition, Vec<String>> {
        let mut owners = BTreeMap::<_, Vec<_>>::new();
        for member in self.info.iter().flat_map(|info| &info.members) {
            for at in &member.partitions {
                owners.entry(at).or_default().push(member.id.clone());
            }
        }
        owners
    }

    /// The ownership of a partition that no member is shown to have.
    fn vacancy(&self) -> Ownership {
        let Some(info) = self.info.as_ref().filter(|info| info.is_live()) else {
            return Ownership::NoMembers;
        };
        match (info.kind, &*info.state) {
            // Its members are not shown.
            (GroupKind::Other, "Stable") => Ownership::Owned,
            (_, "Stable") => Ownership::Unowned,
            _ => Ownership::Rebalancing,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct GroupTrack {
    pub(super) coordinator: Option<Broker>,
    pub(super) is_share: bool,
    pub(super) reading: Option<Reading>,
    pub(super) error: Option<Error>,
    pub(super) partitions: BTreeMap<TopicPartition, PartitionTrack>,
    history: VecDeque<Option<i64>>,
}

impl GroupTrack {
    /// Keeps a track for each partition of the group's topics and of `more_topics`, and for no
    /// other. Gives what the latest reading says of each.
    pub(super) fn commits(
        &mut self,
        view: &View,
        more_topics: &[Arc<str>],
    ) -> Vec<(TopicPartition, Commit)> {
        let Some(reading) = &self.reading else {
            return Vec::new();
        };
        let (owners, vacancy) = (reading.owners(), reading.vacancy());
        let used = || reading.offsets.keys().chain(owners.keys().copied());
        let topics = BTreeSet::from_iter(used().map(|at| &at.topic).chain(more_topics));
        let mut all = view.partitions(topics);
        all.extend(used().cloned());
        self.partitions.retain(|at, _| all.contains(at));
        let commits = all.into_iter().map(|at| {
            self.partitions.entry(at.clone()).or_default();
            let stored = reading.offsets.get(&at);
            let commit = Commit {
                at: reading.at,
                offset: stored.map(|it| it.offset),
                unfinished: stored.and_then(|it| it.lag),
                ownership: owners.get(&at).map_or(vacancy, |_| Ownership::Owned),
            };
            (at, commit)
        });
        commits.collect()
    }

    pub(super) fn is_stale(&self, clock: &Clock) -> bool {
        let stale_for = |reading: &Reading| clock.stale_for(reading.at, self.error.is_some());
        self.reading
            .as_ref()
            .is_none_or(|it| stale_for(it).is_some())
    }

    pub(super) fn extend_history(&mut self, clock: &Clock) {
        let progress = self.progress(clock);
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        if progress.lag.is_some() || !self.history.is_empty() {
            let is_live = progress.stale_for.is_none();
            self.history.push_back(progress.lag.filter(|_| is_live));
        }
    }

    fn progress(&self, clock: &Clock) -> LagProgress {
        let Some(reading) = &self.reading else {
            return LagProgress::UNKNOWN;
        };
        let (mut sum, mut state) = (LagProgress::UNKNOWN, None);
        sum.stale_for = clock.stale_for(reading.at, self.error.is_some());
        for track in self.partitions.values() {
            let part = track.progress(clock);
            sum.stale_for = sum.stale_for.max(part.stale_for);
            // sarama and librdkafka commit only in partitions that have had a record.
            if !(part.state == LagState::NoOffset && track.is_empty()) {
                state = state.max(Some(part.state));
            }
            if let Some(lag) = part.lag {
                let add = |sum: Option<f64>, part| sum.into_iter().chain(part).reduce(|a, b| a + b);
                sum.lag = Some(sum.lag.unwrap_or(0).saturating_add(lag.max(0)));
                sum.rate_in = add(sum.rate_in, part.rate_in);
                sum.rate_out = add(sum.rate_out, part.rate_out);
                sum.oldest_unread = sum.oldest_unread.max(part.oldest_unread);
            }
        }
        sum.state = state.unwrap_or(LagState::NoOffset);
        sum.with_estimate()
    }

    pub(super) fn figures(&self, id: &str, clock: &Clock) -> GroupLag {
        let reading = self.reading.as_ref();
        let mut owners = reading.map(Reading::owners).unwrap_or_default();
        let partitions = self.partitions.iter().map(|(at, track)| {
            let offset = reading.and_then(|it| Some(it.offsets.get(at)?.offset));
            let owners = owners.remove(at).unwrap_or_default();
            track.figures(at.clone(), offset, owners, clock)
        });
        GroupLag {
            id: id.into(),
            info: reading.and_then(|it| it.info.clone()),
            progress: self.progress(clock),
            history: self.history.iter().copied().collect(),
            partitions: partitions.collect(),
            error: self.error.clone(),
        }
    }
}
