//! The topics that a member reads: those it named, and those that match its patterns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use regex_lite::Regex;
use steady_kafka_client::internal::{Annotate, Cluster, Interest, View};
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::TopicId;
use tokio::time::Instant;

use crate::TopicPartition;
use crate::trouble::Trouble;

pub(crate) struct Subscription {
    named: BTreeSet<Arc<str>>,
    patterns: Vec<Regex>,
    pub(super) topics: BTreeSet<Arc<str>>,
    /// How many partitions each topic had when the group began to read it, as far as is known.
    /// Those above were added later, and are read from their beginning.
    pub(super) began_with: BTreeMap<Arc<str>, i32>,
    /// The named topics that have no partitions.
    pub(super) missing: BTreeMap<Arc<str>, Trouble>,
    pub(super) unmatched: Option<Trouble>,
    ids: BTreeMap<Arc<str>, TopicId>,
    _interests: Vec<Interest>,
}

impl Subscription {
    /// Waits until the named topics are known to exist, and the patterns have been tried.
    pub(crate) async fn open(
        cluster: &Cluster,
        named: BTreeSet<Arc<str>>,
        patterns: &[String],
    ) -> Result<Self> {
        let compile = |pattern: &String| {
            // Compiled alone first, so that a stray bracket cannot pair up with the anchors' own.
            Regex::new(pattern)
                .and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
                .map_err(|why| {
                    Error::new(
                        ErrorKind::Config,
                        format!("{pattern:?} is not a topic pattern: {why}"),
                    )
                })
        };
        let patterns = patterns.iter().map(compile).collect::<Result<Vec<_>>>()?;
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
            began_with: BTreeMap::new(),
            missing: BTreeMap::new(),
            unmatched: None,
            ids: BTreeMap::new(),
            _interests: interests,
        };
        subscription.handle_view(&view, Instant::now());
        for (name, count) in &mut subscription.began_with {
            *count = view
                .topic(name)
                .map_or(0, |topic| topic.partitions.len() as i32);
        }
        Ok(subscription)
    }

    pub(super) fn handle_view(&mut self, view: &View, now: Instant) {
        let matching = view.topics.values().filter(|topic| {
            let matches = || {
                self.patterns
                    .iter()
                    .any(|pattern| pattern.is_match(&topic.name))
            };
            !topic.internal && !topic.partitions.is_empty() && matches()
        });
        self.topics = matching
            .map(|topic| &topic.name)
            .chain(&self.named)
            .cloned()
            .collect();
        for name in &self.topics {
            // All of a topic that appears later is new.
            let began_with = self.began_with.entry(name.clone()).or_insert(0);
            let id = view.topics.get(name).map(|topic| topic.id);
            if let Some(id) = id.filter(|&id| id != TopicId::NONE)
                && self
                    .ids
                    .insert(name.clone(), id)
                    .is_some_and(|known| known != id)
            {
                *began_with = 0;
                tracing::warn!(
                    target: "steady_kafka::consumer",
                    event = "topic_replaced",
                    topic = &**name,
                    "topic {name:?} was deleted and made anew. Whatever the group had not read of \
                     it is gone, and the new one counts from its beginning",
                );
            }
        }
        let before = std::mem::take(&mut self.missing);
        for name in &self.named {
            if let Err(error) = view.topic(name) {
                let since = before.get(name).map_or(now, |known| known.since);
                self.missing.insert(name.clone(), Trouble { error, since });
            }
        }
        if self.topics.is_empty() {
            let error = Error::new(ErrorKind::UnknownTopic, "no topic matches the pattern yet");
            Trouble::note(&mut self.unmatched, error, now);
        } else {
            self.unmatched = None;
        }
    }

    pub(crate) fn partitions(&self, view: &View) -> BTreeSet<TopicPartition> {
        view.partitions(&self.topics)
    }
}
