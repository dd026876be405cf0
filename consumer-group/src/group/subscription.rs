//! The topics that a member reads: those it named, and those that match its patterns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use steady_kafka_client::Result;
use steady_kafka_client::internal::{Annotate, Cluster, Interest, View};
use tokio::time::Instant;

use crate::TopicPartition;
use crate::options::pattern::{Patterns, no_match};
use crate::support::OngoingError;

pub(crate) struct Subscription {
    named: BTreeSet<Arc<str>>,
    patterns: Patterns,
    pub(super) topics: BTreeSet<Arc<str>>,
    /// The named topics that have no partitions.
    pub(super) missing: BTreeMap<Arc<str>, OngoingError>,
    pub(super) unmatched: Option<OngoingError>,
    _interests: Vec<Interest>,
}

impl Subscription {
    /// Waits until the named topics are known to exist, and the patterns have been tried.
    pub(crate) async fn open(
        cluster: &Cluster,
        named: BTreeSet<Arc<str>>,
        patterns: Patterns,
    ) -> Result<Self> {
        let all = (!patterns.is_empty()).then(|| cluster.track_all());
        let mut interests = cluster.follow(&named).await?;
        let view = cluster.view();
        if let Some(failure) = view.failure.as_ref().filter(|_| all.is_some()) {
            return Err(failure.clone().context("cannot list the topics to match"));
        }
        interests.extend(all);
        let mut subscription = Self {
            topics: named.clone(),
            named,
            patterns,
            missing: BTreeMap::new(),
            unmatched: None,
            _interests: interests,
        };
        subscription.handle_view(&view, Instant::now());
        Ok(subscription)
    }

    pub(super) fn handle_view(&mut self, view: &View, now: Instant) {
        self.topics = (self.patterns.matching(view))
            .map(|topic| &topic.name)
            .chain(&self.named)
            .cloned()
            .collect();
        let before = std::mem::take(&mut self.missing);
        for name in &self.named {
            if let Err(error) = view.topic(name) {
                let since = before.get(name).map_or(now, |known| known.since);
                self.missing
                    .insert(name.clone(), OngoingError { error, since });
            }
        }
        if self.topics.is_empty() {
            OngoingError::note(&mut self.unmatched, no_match(), now);
        } else {
            self.unmatched = None;
        }
    }

    /// The topics that only a pattern has brought in.
    pub(super) fn matched(&self) -> impl Iterator<Item = &Arc<str>> {
        self.topics.difference(&self.named)
    }

    pub(super) fn has_patterns(&self) -> bool {
        !self.patterns.is_empty()
    }

    /// The same for all members that were given the same topics and patterns, in whatever order.
    pub(super) fn checksum(&self) -> u32 {
        let names = self.named.iter().map(ToString::to_string);
        let texts: BTreeSet<_> = names.chain(self.patterns.texts()).collect();
        crc32fast::hash(Vec::from_iter(texts).join("\n").as_bytes())
    }

    pub(crate) fn partitions(&self, view: &View) -> BTreeSet<TopicPartition> {
        view.partitions(&self.topics)
    }
}
