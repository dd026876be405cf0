//! The partitions of a reader, which no group decides.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use steady_kafka_client::Result;
use steady_kafka_client::internal::{Cluster, Environment, Interest, SharedName, View};

use crate::fetch::Cursor;
use crate::inbox::Inbox;
use crate::{Position, TopicPartition};

pub(crate) struct Roster {
    /// The partitions to begin with, until the driver takes them.
    initial: BTreeMap<TopicPartition, Position>,
    /// The topics that are read whole, and so may gain partitions.
    topics: BTreeSet<Arc<str>>,
    stop_at_end: bool,
    environment: Environment,
    _interests: Vec<Interest>,
}

impl Roster {
    /// Waits until every topic and partition is known to exist.
    pub(crate) async fn open(
        cluster: &Cluster,
        topics: BTreeSet<Arc<str>>,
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
        let interests = named
            .iter()
            .map(|name| cluster.track(name.clone()))
            .collect();
        // Another user of the client may have left an older count of partitions in the view.
        cluster.refreshed().await;
        for name in &named {
            let topic = cluster.wait_for_topic(name).await?;
            for partition in initial.keys().filter(|partition| partition.name() == name) {
                topic.require(partition.partition())?;
            }
            if topics.contains(name) {
                for index in 0..topic.partitions.len() as i32 {
                    initial
                        .entry(TopicPartition::shared(name.clone(), index))
                        .or_insert(from);
                }
            }
        }
        let environment = cluster.environment().clone();
        Ok(Self {
            initial,
            topics,
            stop_at_end,
            environment,
            _interests: interests,
        })
    }

    /// Takes up the first partitions, and from their beginning those that are added later.
    pub(crate) fn handle_view(&mut self, view: &View, inbox: &mut Inbox) {
        let growing = self.topics.iter().filter(|_| !self.stop_at_end);
        let added = TopicPartition::all_of(growing, view)
            .into_iter()
            .map(|p| (p, Position::Beginning));
        for (partition, position) in std::mem::take(&mut self.initial).into_iter().chain(added) {
            if inbox.slots.named(&partition).is_none() {
                inbox
                    .add(partition, Cursor::unplaced(self.environment.seed()))
                    .cursor
                    .seek(position);
            }
        }
    }

    /// Returns how the reader ended, once it has.
    pub(crate) fn step(&self, inbox: &mut Inbox) -> Option<Result<()>> {
        let is_exhausted =
            self.stop_at_end && inbox.slots.iter_mut().all(|s| s.cursor.has_stopped());
        inbox.set_exhausted(is_exhausted);
        inbox.shutdown_by().map(|_| Ok(()))
    }
}
