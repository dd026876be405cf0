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
    /// The topics that are read whole, and so may gain partitions, and how many each has had.
    growing: BTreeMap<Arc<str>, i32>,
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
        let interests = cluster.follow(&named).await?;
        let view = cluster.view();
        for partition in initial.keys() {
            view.topic(partition.topic())?
                .require(partition.partition())?;
        }
        let mut growing = BTreeMap::new();
        for name in topics {
            let count = view.topic(&name)?.partitions.len() as i32;
            for index in 0..count {
                initial
                    .entry(TopicPartition::shared(name.clone(), index))
                    .or_insert(from);
            }
            growing.extend((!stop_at_end).then_some((name, count)));
        }
        let environment = cluster.environment().clone();
        Ok(Self {
            initial,
            growing,
            stop_at_end,
            environment,
            _interests: interests,
        })
    }

    /// Takes up the first partitions, and from their beginning those that are added later.
    pub(crate) fn handle_view(&mut self, view: &View, inbox: &mut Inbox) {
        let added = self.growing.iter_mut().flat_map(|(name, known)| {
            let count = view
                .topics
                .get(name)
                .map_or(0, |t| t.partitions.len() as i32);
            let added = std::mem::replace(known, count.max(*known))..count;
            added.map(|index| {
                (
                    TopicPartition::shared(name.clone(), index),
                    Position::Beginning,
                )
            })
        });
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
