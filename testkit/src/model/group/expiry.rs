//! When a group's committed offsets expire.
//!
//! A real coordinator looks for expired offsets every ten minutes. A client cannot know when, so
//! this one removes an offset at the first moment at which a real one could.

use std::collections::BTreeSet;
use std::time::Duration;

use steady_kafka_protocol::messages::consumer_protocol::Subscription;
use tokio::time::Instant;

use super::classic::Phase;
use super::{Group, offsets_partition};
use crate::Release;
use crate::model::Model;

/// What decides about the expiry of one group's offsets.
#[derive(Clone, Copy)]
struct Retention {
    period: Duration,
    /// Before Kafka 2.1 (KIP-211), only the time of the last commit counts.
    spares_members: bool,
}

impl Model {
    /// A broker's `offsets.retention.minutes`.
    pub(crate) fn offsets_retention(&self, release: Release) -> Duration {
        self.offsets_retention
            .unwrap_or(release.offsets_retention())
    }

    /// Lets the time until now pass for every group.
    pub(in crate::model) fn advance_groups(&mut self) {
        let now = self.now;
        let mut groups = std::mem::take(&mut self.groups);
        groups.retain(|id, group| {
            let Some(retention) = self.retention_of(id) else {
                group.advance(now);
                return true;
            };
            // Each change of a classic group's state changes the rule, so none may be stepped over.
            while let Some(at) = group.classic.next_deadline().filter(|&at| at <= now) {
                group.expire_offsets(at, retention);
                group.advance(at);
            }
            group.advance(now);
            let has_lost_some = group.expire_offsets(now, retention);
            let is_long_empty =
                (group.empty_since()).is_some_and(|at| at + retention.period <= now);
            if (has_lost_some || is_long_empty) && group.is_unused() {
                (group.classic, group.consumer) = Default::default();
                // The producers' epochs belong to the partition of the offsets topic, which stays.
                return !group.epochs.is_empty();
            }
            true
        });
        self.groups = groups;
    }

    /// `None` while nothing can expire: the cluster is too young, or the group has no coordinator.
    fn retention_of(&self, group: &str) -> Option<Retention> {
        let offsets = self.partition(super::OFFSETS_TOPIC, offsets_partition(group));
        let release = self.brokers.get(offsets.ok()?.leader?.0 as usize)?.release;
        let period = self.offsets_retention(release);
        (self.now - self.journal.started >= period).then_some(Retention {
            period,
            spares_members: release >= Release::V2_3,
        })
    }
}

impl Group {
    /// Says whether any offset has expired.
    fn expire_offsets(&mut self, now: Instant, retention: Retention) -> bool {
        let empty_since = self.empty_since().filter(|_| retention.spares_members);
        let mut expired = Vec::new();
        for (topic, partitions) in &self.offsets {
            let old = partitions.iter().filter(|&(&index, stored)| {
                empty_since.unwrap_or(stored.at) + retention.period <= now
                    && !self.is_pending(topic, index)
            });
            expired.extend(old.map(|(&index, _)| (topic.clone(), index)));
        }
        if retention.spares_members && !expired.is_empty() {
            let subscribed = self.subscribed_topics();
            expired.retain(|(topic, _)| subscribed.as_ref().is_some_and(|s| !s.contains(topic)));
        }
        for (topic, index) in &expired {
            self.delete_offset(topic, *index);
        }
        !expired.is_empty()
    }

    /// When a classic group lost its last member. The consumer protocol keeps no such time, so its
    /// offsets may be past their retention at the very moment at which the last member leaves.
    fn empty_since(&self) -> Option<Instant> {
        let classic = &self.classic;
        classic.emptied_at.filter(|_| classic.phase == Phase::Empty)
    }

    /// `None` if the coordinator cannot tell, and then it keeps every offset.
    fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        if let Some(group) = &self.consumer {
            let topics = group.members.iter().flat_map(|member| &member.topics);
            return Some(topics.cloned().collect());
        }
        let (classic, mut topics) = (&self.classic, BTreeSet::new());
        if !matches!(classic.phase, Phase::Empty | Phase::Stable) {
            return None;
        }
        for member in &classic.members {
            let bytes = member.subscription(&classic.protocol)?;
            topics.extend(Subscription::from_bytes(bytes).ok()?.topics);
        }
        Some(topics)
    }

    fn is_unused(&self) -> bool {
        self.is_empty()
            && self.classic.invited.is_empty()
            && self.offsets.is_empty()
            && self.pending.is_empty()
    }
}
