//! The topics that a member reads: those that it named, and those that match its patterns.
//!
//! The topics and the view always belong together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use steady_kafka_client::Result;
use steady_kafka_client::internal::{Annotate, Cluster, Interest, OngoingError, View};
use tokio::time::Instant;

use crate::TopicPartition;
use crate::options::pattern::{Patterns, no_match};

/// An unchanged subscription keeps its allocation, so that comparing it costs nothing.
pub(super) type Topics = Arc<BTreeSet<Arc<str>>>;

pub(crate) struct Subscription {
    named: BTreeSet<Arc<str>>,
    patterns: Patterns,
    view: Arc<View>,
    topics: Topics,
    missing: BTreeMap<Arc<str>, OngoingError>,
    unmatched: Option<OngoingError>,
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
        Ok(Self::new(named, patterns, interests, view))
    }

    #[cfg(test)]
    pub(super) fn of_topic(name: &str, view: Arc<View>) -> Self {
        let patterns = Patterns::compile(&[], BTreeSet::new()).unwrap();
        Self::new([name.into()].into(), patterns, Vec::new(), view)
    }

    fn new(
        named: BTreeSet<Arc<str>>,
        patterns: Patterns,
        interests: Vec<Interest>,
        view: Arc<View>,
    ) -> Self {
        let mut subscription = Self {
            named,
            patterns,
            view: view.clone(),
            topics: Topics::default(),
            missing: BTreeMap::new(),
            unmatched: None,
            _interests: interests,
        };
        subscription.handle_view(view, Instant::now());
        subscription
    }

    pub(super) fn view(&self) -> &View {
        &self.view
    }

    pub(super) fn topics(&self) -> &Topics {
        &self.topics
    }

    /// The named topics that have no partitions.
    pub(super) fn missing(&self) -> &BTreeMap<Arc<str>, OngoingError> {
        &self.missing
    }

    /// Set while there are only patterns, and they match no topic.
    pub(super) fn unmatched(&self) -> Option<&OngoingError> {
        self.unmatched.as_ref()
    }

    pub(super) fn handle_view(&mut self, view: Arc<View>, now: Instant) {
        let matching = self.patterns.matching(&view).map(|topic| &topic.name);
        let topics: BTreeSet<_> = matching.chain(&self.named).cloned().collect();
        if topics != *self.topics {
            self.topics = Arc::new(topics);
        }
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
        self.view = view;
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

    pub(super) fn partitions(&self) -> BTreeSet<TopicPartition> {
        self.view.partitions(self.topics.iter())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::group::tests::{SECOND, view};

    #[test]
    fn a_named_topic_stays_subscribed_while_it_is_missing() {
        let (mut subscription, now) = (Subscription::of_topic("t", view(2)), Instant::now());
        let topics = subscription.topics().clone();
        subscription.handle_view(view(0), now);
        subscription.handle_view(view(0), now + SECOND);
        assert_eq!(subscription.missing()["t"].since, now);
        subscription.handle_view(view(3), now + SECOND);
        assert!(subscription.missing().is_empty() && subscription.partitions().len() == 3);
        assert!(Arc::ptr_eq(&topics, subscription.topics()));
    }
}
