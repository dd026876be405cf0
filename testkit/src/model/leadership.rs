//! Who leads each partition, and so who coordinates each group.
//!
//! A leader is always a running replica, and every change of leader starts a new epoch.

use std::cmp::Ordering;
use std::io;

use steady_kafka_protocol::{BrokerId, ErrorCode, LeaderEpoch};

use super::group::{OFFSETS_TOPIC, offsets_partition};
use super::share::SharePartition;
use super::{Model, Partition, invalid};

impl Model {
    pub(crate) fn stop_broker(&mut self, id: BrokerId) {
        self.broker_mut(id).stop();
        (self.quotas.values_mut()).for_each(|quotas| quotas.forget_broker(id));
        self.hold_elections();
    }

    pub(crate) fn start_broker(&mut self, id: BrokerId) {
        self.broker_mut(id).running = true;
        self.hold_elections();
    }

    /// Sets or removes a leader at a test's wish.
    pub(crate) fn appoint(
        &mut self,
        topic: &str,
        index: i32,
        leader: Option<i32>,
    ) -> io::Result<()> {
        if let Some(id) = leader
            && !self.find_broker(id)?.running
        {
            return Err(invalid(format!(
                "broker {id} is stopped and cannot lead: start it first"
            )));
        }
        let leader = leader.map(BrokerId);
        let partition = self.find_partition(topic, index)?;
        partition.vacated = leader.is_none();
        if let Some(id) = leader.filter(|id| !partition.replicas.contains(id)) {
            partition.replicas[0] = id;
        }
        self.set_leader(topic, index, leader);
        Ok(())
    }

    fn hold_elections(&mut self) {
        let mut results = Vec::new();
        for (name, topic) in &self.topics {
            for (index, partition) in (0..).zip(&topic.partitions) {
                let serves = partition.leader.is_some_and(|id| self.broker(id).running);
                let successor = self.in_sync(partition).first().copied();
                if !serves && successor != partition.leader {
                    results.push((name.clone(), index, successor));
                }
            }
        }
        for (topic, index, leader) in results {
            self.set_leader(&topic, index, leader);
        }
    }

    fn set_leader(&mut self, topic: &str, index: i32, leader: Option<BrokerId>) {
        let Ok(partition) = self.find_partition(topic, index) else {
            return;
        };
        partition.leader = leader;
        partition.log.start_epoch();
        if topic == OFFSETS_TOPIC {
            let moved = self
                .groups
                .iter_mut()
                .filter(|(id, _)| offsets_partition(id) == index);
            moved.for_each(|(_, group)| group.hand_over(self.now, leader.is_some()));
        }
        let partition = (self.topics[topic].id, index);
        for (id, group) in &mut self.share_groups {
            if topic == OFFSETS_TOPIC && offsets_partition(id) == index {
                group.membership.hand_over(self.now, leader.is_some());
            }
            if let Some(state) = group.partitions.get_mut(&partition) {
                state.take_if(|it| !it.is_stored);
                state.iter_mut().for_each(SharePartition::fail_over);
            }
        }
    }

    pub(crate) fn in_sync(&self, partition: &Partition) -> Vec<BrokerId> {
        let replicas = partition.replicas.iter().copied();
        replicas
            .filter(|&id| self.broker(id).running && !partition.vacated)
            .collect()
    }

    /// A partition, if `broker` leads it in the epoch that the client believes in.
    pub(crate) fn led_by(
        &self,
        broker: BrokerId,
        topic: &str,
        index: i32,
        epoch: LeaderEpoch,
    ) -> Result<&Partition, ErrorCode> {
        self.check_cache(broker)?;
        let partition = self.partition(topic, index)?;
        let checks_epoch = epoch != LeaderEpoch::NONE && partition.replicas.contains(&broker);
        match epoch.cmp(&partition.log.epoch()) {
            Ordering::Less if checks_epoch => Err(ErrorCode::FENCED_LEADER_EPOCH),
            Ordering::Greater if checks_epoch => Err(ErrorCode::UNKNOWN_LEADER_EPOCH),
            _ if partition.leader != Some(broker) => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
            _ => Ok(partition),
        }
    }

    /// Where to send a client that was refused with `error` for asking the wrong broker (KIP-951).
    pub(crate) fn leader_hint(
        &self,
        topic: &str,
        index: i32,
        error: ErrorCode,
    ) -> Option<(BrokerId, LeaderEpoch)> {
        let misdirected = matches!(
            error,
            ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::FENCED_LEADER_EPOCH
        );
        let partition = self.partition(topic, index).ok().filter(|_| misdirected)?;
        Some((partition.leader?, partition.log.epoch()))
    }

    pub(crate) fn coordinator(&self, group: &str) -> Option<BrokerId> {
        self.partition(OFFSETS_TOPIC, offsets_partition(group))
            .ok()?
            .leader
    }
}
