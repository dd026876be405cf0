//! Which partitions are active, who leads them, and which broker's queue each is in.
//!
//! Idle partitions are only stored. Nothing walks over them, and new metadata touches only the active
//! partitions of the topics that changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::BrokerId;
use steady_kafka_protocol::compression::Codec;
use tokio::time::Instant;

use super::broker::BrokerQueue;
use super::partition::PartitionSender;
use super::table::PartitionTable;
use super::topic::TopicSender;
use crate::cluster::View;
use crate::error::Error;
use crate::producer::PartitionKey;
use crate::producer::verdict::Verdict;
use crate::producer::window::{Linger, SentBatch};

/// An active partition knows its leader in the present view, and is in no other broker's queue.
pub(super) struct Router {
    view: Arc<View>,
    topics: BTreeMap<usize, TopicSender>,
    numbers: BTreeMap<Arc<str>, usize>,
    /// The topics that [have an old format](TopicSender::has_old_format).
    old_format: BTreeSet<Arc<str>>,
    partitions: PartitionTable,
    /// The partitions that have records, or have had an error lately.
    active: BTreeSet<PartitionKey>,
    brokers: BTreeMap<BrokerId, BrokerQueue>,
    codec: Codec,
    rng: fastrand::Rng,
}

impl Router {
    pub(super) fn new(codec: Codec, seed: u64) -> Self {
        Self {
            view: Arc::default(),
            topics: BTreeMap::new(),
            numbers: BTreeMap::new(),
            old_format: BTreeSet::new(),
            partitions: PartitionTable::default(),
            active: BTreeSet::new(),
            brokers: BTreeMap::new(),
            codec,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// When brokers were last asked about a partition's topic, and answered.
    pub(super) fn refreshed_at(&self, key: PartitionKey) -> Option<Instant> {
        self.view.asked_at.get(self.topic(key).name()).copied()
    }

    pub(super) fn active(&self) -> &BTreeSet<PartitionKey> {
        &self.active
    }

    pub(super) fn old_format(&self) -> &BTreeSet<Arc<str>> {
        &self.old_format
    }

    pub(super) fn brokers(&self) -> &BTreeMap<BrokerId, BrokerQueue> {
        &self.brokers
    }

    pub(super) fn brokers_mut(&mut self) -> impl Iterator<Item = &mut BrokerQueue> {
        self.brokers.values_mut()
    }

    pub(super) fn update_broker(&mut self, id: BrokerId, change: impl FnOnce(&mut BrokerQueue)) {
        if let Some(queue) = self.brokers.get_mut(&id) {
            change(queue);
        }
    }

    pub(super) fn topic(&self, key: PartitionKey) -> &TopicSender {
        &self.topics[&key.topic]
    }

    pub(super) fn topic_mut(&mut self, key: PartitionKey) -> Option<&mut TopicSender> {
        self.topics.get_mut(&key.topic)
    }

    pub(super) fn partition(&self, key: PartitionKey) -> &PartitionSender {
        &self.partitions[key]
    }

    pub(super) fn partition_mut(&mut self, key: PartitionKey) -> &mut PartitionSender {
        &mut self.partitions[key]
    }

    /// A key must have been given to this before it is used with any other method.
    pub(super) fn activate(&mut self, key: PartitionKey, name: Arc<str>, now: Instant) {
        // A partition that has records is active, which saves most searches of that set.
        let new = || PartitionSender::new(self.rng.u64(..));
        if !self.partitions.get_or_insert_with(key, new).has_records() && self.active.insert(key) {
            self.topics.entry(key.topic).or_insert_with(|| {
                self.numbers.insert(name.clone(), key.topic);
                TopicSender::new(name, self.codec, &self.view, now)
            });
            self.find_leader(key);
        }
    }

    /// Stops watching the partitions that have neither records nor a recent error.
    pub(super) fn retire(&mut self, now: Instant) {
        (self.active).retain(|key| !self.partitions[*key].retire(now));
        self.drop_unlisted();
    }

    /// Takes the partitions that are no longer listed out of the brokers' queues, in one pass.
    fn drop_unlisted(&mut self) {
        for queue in self.brokers.values_mut() {
            queue.retain(|key| self.partitions[*key].is_listed());
        }
    }

    /// Returns the active partitions whose topics have changed. They have to be scheduled again.
    pub(super) fn handle_metadata(&mut self, view: Arc<View>, now: Instant) -> Vec<PartitionKey> {
        let mut keys = Vec::new();
        for name in view.changed_since(&self.view) {
            if let Some(&topic) = self.numbers.get(&name)
                && let Some(sender) = self.topics.get_mut(&topic)
            {
                sender.handle_metadata(&view, now);
                if !sender.has_old_format() {
                    self.old_format.remove(&name);
                }
                let [first, last] =
                    [0, i32::MAX].map(|partition| PartitionKey { topic, partition });
                keys.extend(self.active.range(first..=last));
            }
        }
        for (id, broker) in &view.brokers {
            self.update_broker(*id, |queue| queue.handle_metadata(broker));
        }
        self.view = view;
        keys.iter().for_each(|key| self.find_leader(*key));
        if !keys.is_empty() {
            self.drop_unlisted();
        }
        keys
    }

    /// Forgets the brokers that have left the cluster and that `is_idle`, and returns them.
    pub(super) fn remove_departed(&mut self, is_idle: impl Fn(BrokerId) -> bool) -> Vec<BrokerId> {
        let is_gone = |id: &BrokerId, queue: &mut BrokerQueue| {
            let is_unused = is_idle(*id) && !queue.is_setting_up() && queue.ready().is_empty();
            is_unused && !self.view.brokers.contains_key(id)
        };
        (self.brokers.extract_if(.., is_gone).map(|(id, _)| id)).collect()
    }

    fn find_leader(&mut self, key: PartitionKey) {
        let listed = self.view.topics.get(self.topic(key).name());
        let leader = listed.and_then(|topic| topic.partition(key.partition)?.leader);
        let leader = leader.filter(|id| self.view.brokers.contains_key(id));
        self.partition_mut(key).set_leader(leader);
    }

    /// Notes what a broker's answer to a batch of `size` shows about its partition and its topic.
    pub(super) fn learn_from(
        &mut self,
        verdict: Verdict,
        batch: SentBatch,
        now: Instant,
    ) -> Verdict {
        self.partition_mut(batch.key).note_answer(&verdict, now);
        let Some(topic) = self.topics.get_mut(&batch.key.topic) else {
            return verdict;
        };
        let verdict = topic.learn_from(verdict, batch, now);
        match topic.has_old_format() {
            true => self.old_format.insert(topic.name().clone()),
            false => self.old_format.remove(topic.name()),
        };
        verdict
    }

    /// Moves every clock forward by the time for which this process did not run.
    pub(super) fn handle_pause(&mut self, pause: Duration, now: Instant) {
        for topic in self.topics.values_mut() {
            topic.handle_pause(pause, now);
        }
        for key in self.active.clone() {
            if let Some(since) = self.stalled_since(key) {
                (self.partition_mut(key)).set_earliest_stall(now.min(since + pause));
            }
        }
    }

    /// Why a partition has no leader.
    pub(super) fn no_leader(&self, key: PartitionKey) -> Option<Error> {
        self.view
            .leader(self.topic(key).name(), key.partition)
            .err()
    }

    /// See [`PartitionSender::stalled_since`].
    pub(super) fn stalled_since(&self, key: PartitionKey) -> Option<Instant> {
        let partition = self.partition(key);
        let queue = partition.broker().and_then(|id| self.brokers.get(&id));
        partition.stalled_since(queue.and_then(BrokerQueue::last_stored))
    }

    /// Puts a partition in its leader's queue, if it has a batch that it may send.
    pub(super) fn schedule(&mut self, key: PartitionKey, linger: Linger, now: Instant) {
        let partition = &mut self.partitions[key];
        if let Some((due, is_awaited)) = partition.due(linger, now)
            && let Some(broker) = partition.leader().and_then(|id| self.view.brokers.get(&id))
        {
            let new = || BrokerQueue::new(broker.clone());
            let queue = self.brokers.entry(broker.id).or_insert_with(new);
            let was_listed = partition.set_listed(true);
            queue.add((!was_listed).then_some(key), due, is_awaited);
        }
    }
}
