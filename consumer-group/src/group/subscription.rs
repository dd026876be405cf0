//! The topics that a member reads: those that it named, and those that match its patterns.
//!
//! The topics and the view always belong together. A topic that the application has unsubscribed
//! from stays in the view until its last partition is released, or it would look deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use steady_kafka_client::internal::{Annotate, Cluster, Interest, OngoingError, View};
use steady_kafka_client::{Error, ErrorKind, Result};
use tokio::time::Instant;

use crate::TopicPartition;
use crate::options::pattern::{Patterns, no_match};

/// An unchanged subscription keeps its allocation, so that comparing it costs nothing.
pub(super) type Topics = Arc<BTreeSet<Arc<str>>>;

pub(crate) struct Subscription {
    named: BTreeSet<Arc<str>>,
    /// The topics that start at their beginning, whatever the member's start is.
    from_earliest: BTreeSet<Arc<str>>,
    patterns: Patterns,
    /// The topics that were taken out while the member ran. No pattern matches them.
    unsubscribed: BTreeSet<Arc<str>>,
    /// Those of them of which the member may still hold partitions.
    leaving: BTreeSet<Arc<str>>,
    view: Arc<View>,
    topics: Topics,
    missing: BTreeMap<Arc<str>, OngoingError>,
    unmatched: Option<OngoingError>,
    interests: BTreeMap<Arc<str>, Interest>,
    _all_topics: Option<Interest>,
}

impl Subscription {
    /// Waits until the named topics are known to exist, and the patterns have been tried.
    pub(crate) async fn open(
        cluster: &Cluster,
        named: BTreeSet<Arc<str>>,
        patterns: Patterns,
    ) -> Result<Self> {
        let all = (!patterns.is_empty()).then(|| cluster.track_all());
        let interests = cluster.follow(&named).await?;
        let view = cluster.view();
        if let Some(failure) = view.failure.as_ref().filter(|_| all.is_some()) {
            return Err(failure.clone().context("cannot list the topics to match"));
        }
        Ok(Self {
            interests: named.iter().cloned().zip(interests).collect(),
            _all_topics: all,
            ..Self::new(named, patterns, view)
        })
    }

    #[cfg(test)]
    pub(super) fn of_topic(name: &str, view: Arc<View>) -> Self {
        let patterns = Patterns::compile(&[], BTreeSet::new()).unwrap();
        Self::new([name.into()].into(), patterns, view)
    }

    fn new(named: BTreeSet<Arc<str>>, patterns: Patterns, view: Arc<View>) -> Self {
        let mut subscription = Self {
            named,
            from_earliest: BTreeSet::new(),
            patterns,
            unsubscribed: BTreeSet::new(),
            leaving: BTreeSet::new(),
            view: view.clone(),
            topics: Topics::default(),
            missing: BTreeMap::new(),
            unmatched: None,
            interests: BTreeMap::new(),
            _all_topics: None,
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

    pub(super) fn topics_from_earliest(&self) -> &BTreeSet<Arc<str>> {
        &self.from_earliest
    }

    /// The named topics that have no partitions.
    pub(super) fn missing(&self) -> &BTreeMap<Arc<str>, OngoingError> {
        &self.missing
    }

    /// Set while there are only patterns, and they match no topic.
    pub(super) fn unmatched(&self) -> Option<&OngoingError> {
        self.unmatched.as_ref()
    }

    /// Takes effect with the next view.
    pub(super) fn add(&mut self, name: Arc<str>, interest: Interest, from_earliest: bool) {
        self.unsubscribed.remove(&name);
        self.leaving.remove(&name);
        self.interests.insert(name.clone(), interest);
        match from_earliest {
            true => self.from_earliest.insert(name),
            false => self.named.insert(name),
        };
    }

    /// Takes effect with the next view.
    pub(super) fn remove(&mut self, name: Arc<str>) -> Result<()> {
        if self.from_earliest.contains(&name) {
            let message = format!(
                "cannot unsubscribe from {name:?}, since the runner reads its retries from there"
            );
            return Err(Error::new(ErrorKind::Config, message).with_topic(&name));
        }
        if !self.topics.contains(&name) {
            let message = format!("this member does not subscribe to {name:?}");
            return Err(Error::new(ErrorKind::UnknownTopic, message).with_topic(&name));
        }
        self.named.remove(&name);
        self.unsubscribed.insert(name.clone());
        self.leaving.insert(name);
        Ok(())
    }

    /// The group may go on assigning such a topic until it has heard of the change.
    pub(super) fn is_unsubscribed(&self, topic: &str) -> bool {
        self.unsubscribed.contains(topic)
    }

    /// Stops tracking the unsubscribed topics that are no longer held, and returns them.
    pub(super) fn release(&mut self, is_held: impl Fn(&str) -> bool) -> Vec<Arc<str>> {
        let released = Vec::from_iter(self.leaving.extract_if(.., |name| !is_held(name)));
        for name in &released {
            self.interests.remove(name);
        }
        released
    }

    pub(super) fn handle_view(&mut self, view: Arc<View>, now: Instant) {
        let matching = self.patterns.matching(&view).map(|topic| &topic.name);
        let matching = matching.filter(|name| !self.is_unsubscribed(name));
        let named = self.named.union(&self.from_earliest);
        let topics: BTreeSet<_> = matching.chain(named.clone()).cloned().collect();
        if topics != *self.topics {
            self.topics = Arc::new(topics);
        }
        let before = std::mem::take(&mut self.missing);
        for name in named {
            if let Err(error) = view.topic(name) {
                let since = before.get(name).map_or(now, |known| known.since);
                self.missing
                    .insert(name.clone(), OngoingError { error, since });
            }
        }
        if self.topics.is_empty() && self.has_patterns() {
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
    /// It leaves out the topics that were added from their beginning, which no start concerns.
    pub(super) fn checksum(&self) -> u32 {
        let names = self.named.iter().map(ToString::to_string);
        let mut texts: BTreeSet<_> = names.chain(self.patterns.texts()).collect();
        let exceptions = self.unsubscribed.iter();
        let exceptions = exceptions.filter(|name| self.patterns.matches(name));
        texts.extend(exceptions.map(|name| format!("!{name}")));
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
