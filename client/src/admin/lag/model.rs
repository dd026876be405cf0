//! The groups that are watched. It takes each broker's answer to the groups that it concerns, and
//! says what is to be asked next, and of whom.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use steady_kafka_protocol::{BrokerId, ErrorCode};
use tokio::time::Instant;

use super::group::{GroupTrack, Reading};
use super::partition::{Clock, Commit, Extent, PartitionTrack};
use super::probe::{FirstUnread, Probe};
use crate::TopicPartition;
use crate::admin::groups::{DESCRIBE, no_such_group};
use crate::admin::{GroupKind, GroupListing};
use crate::cluster::View;
use crate::error::{Annotate, Error, Result};
use crate::net::Broker;

/// What each group has committed in each partition.
pub(super) type Commits = BTreeMap<TopicPartition, BTreeMap<Arc<str>, Commit>>;

/// A probe, and the groups that share it because they are at the same offset.
pub(super) struct SharedProbe {
    pub(super) partition: TopicPartition,
    pub(super) probe: Probe,
    groups: Vec<Arc<str>>,
}

#[derive(Default)]
pub(super) struct LagModel {
    /// Whether the groups were named. Otherwise they are those that the brokers list.
    pub(super) is_named: bool,
    /// Topics whose partitions are listed even if a group has not used them.
    pub(super) more_topics: Vec<Arc<str>>,
    pub(super) view: View,
    pub(super) groups: BTreeMap<Arc<str>, GroupTrack>,
    /// Commits whose leaders have yet to be asked.
    waiting: Commits,
}

impl LagModel {
    pub(super) fn topics(&self) -> Vec<Arc<str>> {
        let used = self.groups.values().flat_map(|it| it.partitions.keys());
        let used = used.chain(self.waiting.keys()).map(|at| &at.topic);
        let topics = BTreeSet::from_iter(used.chain(&self.more_topics));
        topics.into_iter().cloned().collect()
    }

    /// Whether a partition has an error that new metadata may mend.
    pub(super) fn has_lost_leader(&self) -> bool {
        let tracks = self.groups.values().flat_map(|it| it.partitions.values());
        tracks.flat_map(|it| &it.error).any(Error::is_retriable)
    }

    /// Whether commits wait for the first metadata of their topic.
    pub(super) fn lacks_topic(&self) -> bool {
        self.waiting.keys().any(|at| self.is_new(at))
    }

    fn is_new(&self, at: &TopicPartition) -> bool {
        !self.view.topics.contains_key(&at.topic) && self.view.failure.is_none()
    }

    /// The groups whose coordinators are to be looked up. A broker's list tells where a group has
    /// moved to, so only a named one is looked up for being stale.
    pub(super) fn lost_groups(&self, clock: &Clock) -> Vec<String> {
        let is_lost =
            |it: &GroupTrack| it.coordinator.is_none() || self.is_named && it.is_stale(clock);
        let lost = self.groups.iter().filter(|(_, it)| is_lost(it));
        lost.map(|(id, _)| id.to_string()).collect()
    }

    /// The wanted groups of each coordinator. Share groups are apart, and marked with `true`.
    pub(super) fn by_coordinator(
        &self,
        is_wanted: impl Fn(&GroupTrack) -> bool,
    ) -> impl Iterator<Item = (&Broker, bool, Vec<String>)> {
        let mut batches = BTreeMap::new();
        for (id, group) in self.groups.iter().filter(|(_, it)| is_wanted(it)) {
            if let Some(broker) = &group.coordinator {
                let batch = batches.entry((broker.id, group.is_share));
                let (.., ids) = batch.or_insert((broker, group.is_share, Vec::new()));
                ids.push(id.to_string());
            }
        }
        batches.into_values()
    }

    /// Takes the waiting commits for each leader that is not busy. A partition without a leader
    /// gets its error.
    pub(super) fn take_waiting(
        &mut self,
        is_busy: impl Fn(BrokerId) -> bool,
    ) -> Vec<(Broker, Commits)> {
        let mut batches = BTreeMap::new();
        for (at, commits) in std::mem::take(&mut self.waiting) {
            match self.view.leader(&at.topic, at.partition) {
                Ok((leader, _)) if !is_busy(leader.id) => {
                    let batch = batches.entry(leader.id);
                    let (_, batch) = batch.or_insert_with(|| (leader.clone(), Commits::new()));
                    batch.insert(at, commits);
                }
                Err(error) if !self.is_new(&at) => self.handle_extent(&at, &commits, Err(error)),
                _ => drop(self.waiting.insert(at, commits)),
            }
        }
        batches.into_values().collect()
    }

    /// The probes that are due among these commits, the most urgent first.
    pub(super) fn wanted_probes(&self, commits: &Commits, clock: &Clock) -> Vec<SharedProbe> {
        let mut wanted = BTreeMap::new();
        for (at, id, track) in self.tracks(commits) {
            if let Some((rank, probe)) = track.wanted_probe(clock) {
                let (partition, groups) = (at.clone(), Vec::new());
                let shared = SharedProbe {
                    partition,
                    probe,
                    groups,
                };
                let (_, shared) = wanted.entry((at, probe.from)).or_insert((rank, shared));
                shared.groups.push(id.clone());
            }
        }
        let mut wanted = Vec::from_iter(wanted.into_values());
        wanted.sort_by(|(a, _), (b, _)| a.cmp(b));
        wanted.into_iter().map(|(_, shared)| shared).collect()
    }

    /// The producers that hold these commits up, and whose transactional ids are not known.
    pub(super) fn unnamed_producers(&self, commits: &Commits, clock: &Clock) -> BTreeSet<i64> {
        let tracks = self.tracks(commits);
        (tracks.filter_map(|(.., it)| it.unnamed_producer(clock.stuck_after))).collect()
    }

    fn tracks<'a>(
        &'a self,
        commits: &'a Commits,
    ) -> impl Iterator<Item = (&'a TopicPartition, &'a Arc<str>, &'a PartitionTrack)> {
        let pairs = (commits.iter()).flat_map(|(at, groups)| groups.keys().map(move |id| (at, id)));
        pairs.filter_map(|(at, id)| Some((at, id, self.groups.get(id)?.partitions.get(at)?)))
    }

    pub(super) fn handle_view(&mut self, view: View) {
        self.view = view;
        // A topic may have more partitions than those that its groups have used.
        for (id, group) in &mut self.groups {
            for (at, commit) in group.commits(&self.view, &self.more_topics) {
                let is_new = |it: &PartitionTrack| !it.has_sample() && it.error.is_none();
                if group.partitions.get(&at).is_some_and(is_new) {
                    self.waiting
                        .entry(at)
                        .or_default()
                        .insert(id.clone(), commit);
                }
            }
        }
    }

    pub(super) fn handle_coordinator(&mut self, id: &str, broker: Result<Broker>) {
        match (self.groups.get_mut(id), broker) {
            (Some(group), Ok(broker)) => group.coordinator = Some(broker),
            (Some(group), Err(error)) => group.error = Some(error),
            (None, _) => {}
        }
    }

    pub(super) fn handle_listing(&mut self, broker: &Broker, listed: Vec<GroupListing>) {
        for listing in listed {
            let group = self.groups.entry(listing.id.into()).or_default();
            group.coordinator = Some(broker.clone());
            group.is_share = listing.kind == GroupKind::Share;
        }
    }

    pub(super) fn handle_reading(
        &mut self,
        broker: BrokerId,
        id: String,
        reading: Result<Reading>,
    ) {
        // A former coordinator may answer after its successor.
        let is_its = |it: &&mut GroupTrack| it.coordinator.as_ref().map(|it| it.id) == Some(broker);
        let Some(group) = self.groups.get_mut(&*id).filter(is_its) else {
            return;
        };
        let failed = |error: Error| Some(DESCRIBE.failed(&id, error.with_broker(broker)));
        match reading {
            Ok(reading) if reading.info.is_some() || !reading.offsets.is_empty() => {
                group.is_share = reading.info.as_ref().map(|it| it.kind) == Some(GroupKind::Share);
                (group.reading, group.error) = (Some(reading), None);
                let id = Arc::<str>::from(id);
                for (at, commit) in group.commits(&self.view, &self.more_topics) {
                    self.waiting
                        .entry(at)
                        .or_default()
                        .insert(id.clone(), commit);
                }
            }
            Ok(_) if self.is_named => {
                *group = GroupTrack::default();
                group.error = failed(no_such_group());
            }
            Ok(_) => drop(self.groups.remove(&*id)),
            Err(error) => {
                let has_moved = error.code() == Some(ErrorCode::NOT_COORDINATOR.0);
                if has_moved || !self.view.brokers.contains_key(&broker) {
                    group.coordinator = None;
                }
                group.error = failed(error);
            }
        }
    }

    pub(super) fn handle_extent(
        &mut self,
        at: &TopicPartition,
        commits: &BTreeMap<Arc<str>, Commit>,
        extent: Result<Extent>,
    ) {
        for (id, &commit) in commits {
            if let Some(track) = self.track(id, at) {
                track.observe(commit, extent.clone());
            }
        }
    }

    pub(super) fn handle_probe(
        &mut self,
        shared: &SharedProbe,
        result: &Result<FirstUnread>,
        now: Instant,
    ) {
        for id in &shared.groups {
            if let Some(track) = self.track(id, &shared.partition) {
                track.probed(result.clone(), now);
            }
        }
    }

    pub(super) fn handle_name(&mut self, producer: i64, name: &str) {
        let tracks = (self.groups.values_mut()).flat_map(|it| it.partitions.values_mut());
        tracks.for_each(|it| it.name_producer(producer, name));
    }

    fn track(&mut self, group: &str, at: &TopicPartition) -> Option<&mut PartitionTrack> {
        self.groups.get_mut(group)?.partitions.get_mut(at)
    }
}
