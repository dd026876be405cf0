//! The partitions of a reader, which no group decides.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Context, Poll};

use steady_kafka_client::internal::{Annotate, Cluster, Interest, OngoingError, SharedName, View};
use steady_kafka_client::{ErrorKind, ProblemKind, Result, TopicPartition};
use tokio::time::Instant;

use crate::buffer::{AssignedPartition, FetchBuffer, Ownership, Shared};
use crate::driver::Assignment;
use crate::health::Report;
use crate::options::pattern::{self, Patterns};
use crate::position::{OffsetStore, Position};
use crate::support::Alarm;

pub(super) struct ManualAssignment {
    cluster: Cluster,
    /// The partitions to begin with, until the driver takes them.
    initial: BTreeMap<TopicPartition, Position>,
    /// The topics that are read whole, and so may gain partitions, and how many each has had.
    growing: BTreeMap<Arc<str>, i32>,
    named: BTreeSet<Arc<str>>,
    patterns: Patterns,
    /// The topics that are read only because they match a pattern.
    matched: BTreeMap<Arc<str>, Matched>,
    /// Set while there is no topic to read.
    unmatched: Option<OngoingError>,
    stop_at_end: bool,
    _interests: Vec<Interest>,
}

struct Matched {
    /// Since when the brokers have said that the topic does not exist.
    missing_since: Option<Instant>,
    _interest: Interest,
}

impl ManualAssignment {
    /// Waits until every topic and partition is known to exist, and the patterns have been tried.
    pub(super) async fn open(
        cluster: &Cluster,
        mut topics: BTreeSet<Arc<str>>,
        patterns: Patterns,
        mut initial: BTreeMap<TopicPartition, Position>,
        from: Position,
        stop_at_end: bool,
    ) -> Result<Self> {
        let named: BTreeSet<_> = initial
            .keys()
            .map(|p| p.name())
            .chain(&topics)
            .cloned()
            .collect();
        let all = (!patterns.is_empty()).then(|| cluster.track_all());
        let mut interests = cluster.follow(&named).await?;
        let view = cluster.view();
        if let Some(failure) = view.failure.as_ref().filter(|_| all.is_some()) {
            return Err(failure.clone().context("cannot list the topics to match"));
        }
        interests.extend(all);
        for partition in initial.keys() {
            view.topic(partition.topic())?
                .require(partition.partition())?;
        }
        topics.extend(patterns.matching(&view).map(|topic| topic.name.clone()));
        let mut growing = BTreeMap::new();
        for name in &topics {
            let count = view.topic(name)?.partitions.len() as i32;
            for index in 0..count {
                initial
                    .entry(TopicPartition::shared(name.clone(), index))
                    .or_insert(from);
            }
            growing.extend((!stop_at_end).then_some((name.clone(), count)));
        }
        let matched = (topics.difference(&named))
            .map(|name| (name.clone(), Matched::new(cluster, name)))
            .collect();
        Ok(Self {
            cluster: cluster.clone(),
            initial,
            growing,
            named,
            patterns,
            matched,
            unmatched: None,
            stop_at_end,
            _interests: interests,
        })
    }

    /// Whether there is no topic to read, since none matches a pattern.
    fn is_empty(&self) -> bool {
        self.named.is_empty() && self.matched.is_empty()
    }

    /// Takes up the first partitions, and from their beginning those that are added later.
    fn add_partitions(&mut self, view: &View, buffer: &mut FetchBuffer) {
        let added = self.growing.iter_mut().flat_map(|(name, known)| {
            let count = view.partition_count(name) as i32;
            let added = std::mem::replace(known, count.max(*known))..count;
            added.map(|index| {
                (
                    TopicPartition::shared(name.clone(), index),
                    Position::Beginning,
                )
            })
        });
        for (partition, position) in std::mem::take(&mut self.initial).into_iter().chain(added) {
            if buffer.partitions().named(&partition).is_none() {
                buffer.assign(partition, |partition| partition.seek(position));
            }
        }
    }

    /// Notes the topics that have begun to match, and those that no longer exist.
    fn follow_patterns(&mut self, view: &View) {
        if !self.stop_at_end {
            for name in self.patterns.matching(view).map(|topic| &topic.name) {
                self.growing.entry(name.clone()).or_insert(0);
                if !self.named.contains(name) {
                    (self.matched.entry(name.clone()))
                        .or_insert_with(|| Matched::new(&self.cluster, name));
                }
            }
        }
        for (name, matched) in &mut self.matched {
            let is_missing =
                (view.topic(name)).is_err_and(|error| error.kind() == ErrorKind::UnknownTopic);
            matched.missing_since =
                is_missing.then(|| matched.missing_since.unwrap_or_else(Instant::now));
        }
    }

    /// One broker's metadata may lack a topic for a moment. Forgetting the topic then would have it
    /// read again from its beginning, so it must stay missing for the missing-topic timeout.
    fn forget_deleted(&mut self, buffer: &mut FetchBuffer, now: Instant) {
        let timeout = self.cluster.settings().client.missing_topic_timeout;
        self.matched.retain(|name, matched| {
            if (matched.missing_since).is_none_or(|since| now < since + timeout) {
                return true;
            }
            // What was fetched before the deletion is still delivered.
            let holds_records =
                |it: &AssignedPartition| it.has_records() || it.acks().outstanding() > 0;
            if buffer.partitions().of_topic(name).any(holds_records) {
                return true;
            }
            let ids: Vec<_> = buffer
                .partitions()
                .of_topic(name)
                .map(|it| it.id())
                .collect();
            ids.into_iter().for_each(|id| buffer.remove(id));
            self.growing.remove(name);
            tracing::warn!(
                target: "steady_kafka::consumer",
                event = "topic_deleted",
                topic = &**name,
                "topic {name:?}, which matched a pattern, no longer exists and is no longer read",
            );
            false
        });
    }
}

impl Assignment for ManualAssignment {
    fn group(&self) -> Option<(&str, OffsetStore)> {
        None
    }

    fn handle_view(&mut self, view: &Arc<View>, shared: &Shared, _: Instant) {
        self.follow_patterns(view);
        shared.with(|state| {
            if state.buffer.catch_up.is_none() {
                state.buffer.catch_up = Some(Default::default());
                state.buffer.wakers.wake_watchers();
            }
            self.add_partitions(view, &mut state.buffer);
            if self.stop_at_end {
                state.stop_at_end();
            }
        });
    }

    /// Stops reading matched topics that were deleted, and reports patterns that match nothing.
    fn tick(&mut self, shared: &Shared, report: &mut Report<'_>) {
        let has_partitions = shared.with(|state| {
            self.forget_deleted(&mut state.buffer, report.now);
            let is_released =
                |it: &AssignedPartition| it.ownership() == Ownership::Revoking && !it.is_in_use();
            for id in state.buffer.partitions().active_ids(is_released) {
                state.buffer.remove(id);
            }
            state.buffer.partitions().len() > 0
        });
        if has_partitions || !self.is_empty() {
            self.unmatched = None;
            return;
        }
        let unmatched = self.unmatched.get_or_insert_with(|| OngoingError {
            error: pattern::no_match(),
            since: report.now,
        });
        if report.is_lasting(unmatched) {
            report.add(unmatched.finding(ProblemKind::TopicMissing), false);
        }
    }

    fn step(&mut self, shared: &Shared, _: bool, alarm: &mut Alarm) -> Option<Result<()>> {
        shared.with(|state| {
            let deadline = state.lifecycle.shutdown_by()?;
            (!state.is_receiver_finishing() || alarm.reached(deadline)).then_some(Ok(()))
        })
    }

    fn poll(&mut self, _: &mut Context<'_>, _: &Shared) -> Poll<()> {
        Poll::Pending
    }
}

impl Matched {
    fn new(cluster: &Cluster, name: &Arc<str>) -> Self {
        Self {
            missing_since: None,
            // A view calls a topic missing only if the topic was asked for by name.
            _interest: cluster.track(name.clone()),
        }
    }
}
