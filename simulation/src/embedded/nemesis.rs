//! Disturbs the cluster for the length of the storm, and then mends everything.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use steady_kafka_testkit::{Api, PartitionControl, TestCluster};
use tokio::time::{Instant, sleep_until};

use super::hardship::Hardship;
use super::requests;
use super::scenario::{Scenario, pick};
use crate::history::{Actor, Event, Group, History, Topic};
use crate::{payload, share};

/// A kind of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Request,
    Cut,
    Stall,
    Thin,
    SlowAcks,
    Restart,
    MoveLeader,
    MoveCoordinator,
    Expel,
    EvictSessions,
    Truncate,
    ExpelShareMember,
    ExpireLocks,
}

impl Kind {
    /// Those that any cluster can suffer, and that lose nothing.
    pub(super) const OF_THE_CLUSTER: [Self; 9] = [
        Self::Cut,
        Self::Stall,
        Self::Thin,
        Self::SlowAcks,
        Self::Restart,
        Self::MoveLeader,
        Self::MoveCoordinator,
        Self::Expel,
        Self::EvictSessions,
    ];
    pub(super) const OF_A_SHARE_GROUP: [Self; 2] = [Self::ExpelShareMember, Self::ExpireLocks];
}

/// Something that is out of order until it is mended.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Damage {
    Stopped(i32),
    Stalled(i32),
    Thin(i32),
    SlowAcks(i32),
    Leaderless(&'static str, i32),
}

pub(super) struct Nemesis<'a> {
    cluster: &'a TestCluster,
    scenario: &'a Scenario,
    history: &'a History,
    rng: Rng,
    targets: Vec<(Api, &'static [i16])>,
    /// With when each is to be mended.
    damage: BTreeMap<Damage, Instant>,
}

impl<'a> Nemesis<'a> {
    pub(super) fn new(
        cluster: &'a TestCluster,
        scenario: &'a Scenario,
        history: &'a History,
        rng: Rng,
    ) -> Self {
        let (targets, damage) = (requests::targets(&scenario.plan), BTreeMap::new());
        Self {
            cluster,
            scenario,
            history,
            rng,
            targets,
            damage,
        }
    }

    /// Returns once all is mended, with the time by which every delayed request has landed.
    pub(super) async fn rage(mut self) -> Instant {
        let (mut next, end) = (Instant::now(), Instant::now() + self.scenario.storm);
        while Instant::now() < end {
            let now = Instant::now();
            self.mend(now);
            if now >= next {
                if let Some(&kind) = self.rng.choice(&self.scenario.kinds) {
                    self.strike(kind);
                }
                next = now + self.scenario.fault_every.mul_f64(2.0 * self.rng.f64());
            }
            sleep_until(self.damage.values().fold(next.min(end), |a, &b| a.min(b))).await;
        }
        self.cluster.clear_faults();
        self.mend(end + Duration::from_secs(3600));
        if self.scenario.plan.idempotence_varies {
            // A producer that requires idempotence cannot recover until the upgrade is over.
            self.cluster
                .brokers()
                .for_each(|b| b.restart_as(self.scenario.newest()));
        }
        tracing::debug!("the faults have stopped");
        end + self.longest_delay()
    }

    fn longest_delay(&self) -> Duration {
        self.scenario.plan.timeout * 3
    }

    fn note(&self, kind: &'static str, detail: String) {
        self.history
            .record(Actor::NEMESIS, Event::Fault(kind, detail));
    }

    /// Says whether the damage is new. Most is brief, and some outlasts a session.
    fn spoil(&mut self, damage: Damage) -> bool {
        let time = Duration::from_secs(8).mul_f64(self.rng.f64().powi(3));
        self.damage.insert(damage, Instant::now() + time).is_none()
    }

    fn strike(&mut self, kind: Kind) {
        let (cluster, plan) = (self.cluster, &self.scenario.plan);
        let id = self.rng.i32(0..self.scenario.releases.len() as i32);
        let broker = cluster.broker(id);
        // A fault of a link that nobody uses would be counted without having struck.
        let is_used = broker.connections() > 0;
        match kind {
            Kind::Request => {
                let (target, longest) = (pick(&mut self.rng, &self.targets), self.longest_delay());
                let fault = requests::draw(&mut self.rng, target, longest);
                tracing::debug!("armed {fault:?}");
                cluster.inject(fault);
            }
            Kind::Cut if is_used => {
                self.note("cut_link", id.to_string());
                broker.cut();
            }
            Kind::Stall if is_used && self.spoil(Damage::Stalled(id)) => {
                self.note("stall_link", id.to_string());
                broker.stall();
            }
            Kind::Thin if is_used && self.spoil(Damage::Thin(id)) => {
                let rates = [None, Some(500), Some(3000), Some(20_000)];
                let (up, down) = (
                    pick(&mut self.rng, &rates[1..]),
                    pick(&mut self.rng, &rates),
                );
                self.note("thin_link", format!("{id}: {up:?} up, {down:?} down"));
                broker.set_rates(up, down);
                broker.set_delay(Duration::from_millis(pick(&mut self.rng, &[1, 20, 100])));
            }
            Kind::SlowAcks if is_used && self.spoil(Damage::SlowAcks(id)) => {
                let delay = self.longest_delay().mul_f64(self.rng.f64());
                self.note("slow_acks", format!("{id}: {delay:.3?}"));
                broker.set_ack_delay(delay);
            }
            Kind::Restart if self.spoil(Damage::Stopped(id)) => {
                self.note("restart_broker", id.to_string());
                broker.stop();
            }
            Kind::MoveLeader => {
                let written = &Topic::ALL[..2 + plan.pipes.min(1)];
                let topic = pick(
                    &mut self.rng,
                    &[written, self.scenario.forwarding_topics()].concat(),
                );
                let index = self.rng.i32(0..plan.partitions);
                self.depose("move_leader", topic.name(), index, id);
            }
            Kind::MoveCoordinator => self.move_coordinator(id),
            Kind::Expel => {
                let groups = &Group::ALL[..2 + usize::from(plan.services.is_some())];
                let group = cluster.group(pick(&mut self.rng, groups).name());
                if let Some(member) = self.rng.choice(group.members()) {
                    self.note("expel_member", member.client_id().to_owned());
                    group.expel(member.id());
                }
            }
            Kind::EvictSessions if is_used && plan.readers() > 0 => {
                self.note("evict_fetch_sessions", id.to_string());
                broker.evict_fetch_sessions();
            }
            Kind::Truncate => self.truncate(),
            Kind::ExpelShareMember => {
                let group = cluster.share_group(share::GROUP);
                if let Some(member) = self.rng.choice(group.members()) {
                    self.note("expel_share_member", member.client_id().to_owned());
                    group.expel(member.id());
                }
            }
            Kind::ExpireLocks => self.expire_locks(),
            _ => {}
        }
    }

    fn move_coordinator(&mut self, to: i32) {
        let plan = &self.scenario.plan;
        let mut keys = Vec::new();
        let services = plan.services.map_or(0, |it| it.count);
        for (count, group) in [plan.members, plan.pipes, services]
            .into_iter()
            .zip(Group::ALL)
        {
            keys.extend((count > 0).then(|| ("__consumer_offsets", group.name().to_owned())));
        }
        keys.extend((plan.share_group).map(|_| ("__consumer_offsets", share::GROUP.to_owned())));
        for (count, role) in [(plan.transactors, "Transactor"), (plan.pipes, "Pipe")] {
            keys.extend((0..count).map(|n| ("__transaction_state", format!("{role}-{n}"))));
        }
        if let Some((topic, key)) = self.rng.choice(keys)
            && self.cluster.topic(topic).exists()
        {
            // Both kinds of id are spread over their topics by the same rule.
            let index = self.cluster.group(&key).offsets_partition().index();
            self.depose("move_coordinator", topic, index, to);
        }
    }

    /// Moves a partition's leader, or if that cannot be, leaves it without one for a time.
    fn depose(&mut self, kind: &'static str, topic: &'static str, index: i32, to: i32) {
        let partition = self.cluster.partition(topic, index);
        if partition.leader() != Some(to) && self.is_running(to) {
            self.note(kind, format!("{topic} {index} to {to}"));
            partition.move_leader(to);
        } else if self.rng.u8(..3) == 0 && self.spoil(Damage::Leaderless(topic, index)) {
            self.note("remove_leader", format!("{topic} {index}"));
            partition.remove_leader();
        }
    }

    fn is_running(&self, broker: i32) -> bool {
        !self.damage.contains_key(&Damage::Stopped(broker))
    }

    fn expire_locks(&self) {
        let group = self.cluster.share_group(share::GROUP);
        let records = (share::TOPICS.iter()).flat_map(|topic| group.records(topic.name()));
        if let locks @ 1.. = records.filter(|record| record.holder().is_some()).count() {
            self.note("expire_locks", locks.to_string());
            group.expire_locks();
        }
    }

    fn truncate(&mut self) {
        let index = self.rng.i32(0..self.scenario.plan.partitions);
        let partition = self.cluster.partition(Topic::Plain.name(), index);
        let before = partition.records();
        if before.is_empty() {
            return;
        }
        partition.truncate((partition.end_offset() - self.rng.i64(1..10)).max(0));
        let end = partition.end_offset();
        let lost = before.iter().filter(|record| record.offset() >= end);
        let lost = lost.filter_map(|record| {
            let id = payload::id(record.value()?)?;
            Some((((Topic::Plain, index), record.offset()), id))
        });
        self.history
            .record(Actor::NEMESIS, Event::Truncated(lost.collect()));
    }

    fn mend(&mut self, now: Instant) {
        let due: Vec<_> = self.damage.extract_if(.., |_, at| *at <= now).collect();
        for (damage, _) in due {
            tracing::debug!("mended {damage:?}");
            match damage {
                Damage::Stopped(id) if self.rng.u8(..4) == 0 => {
                    self.cluster.broker(id).restart_as(self.scenario.newest());
                }
                Damage::Stopped(id) => self.cluster.broker(id).start(),
                Damage::Stalled(id) => self.cluster.broker(id).resume(),
                Damage::Thin(id) => {
                    self.cluster.broker(id).set_rate(None);
                    self.cluster.broker(id).set_delay(self.scenario.delay);
                }
                Damage::SlowAcks(id) => {
                    let lasting = match self.scenario.hardship {
                        Some(Hardship::SlowAcks(slow, delay)) if slow == id => delay,
                        _ => Duration::ZERO,
                    };
                    self.cluster.broker(id).set_ack_delay(lasting);
                }
                Damage::Leaderless(topic, index) => {
                    self.appoint(self.cluster.partition(topic, index), damage)
                }
            }
        }
    }

    fn appoint(&mut self, partition: PartitionControl<'_>, damage: Damage) {
        match (0..self.scenario.releases.len() as i32).find(|&id| self.is_running(id)) {
            Some(id) => partition.move_leader(id),
            None => drop(self.spoil(damage)),
        }
    }
}
