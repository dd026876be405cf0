//! What a seed makes of the cluster, the workload and the faults.
//!
//! Each seed leaves out some roles and some kinds of fault. A few kinds that strike often reach
//! states that all kinds together would keep the client from reaching.

use std::time::Duration;

use fastrand::Rng;
use steady_kafka_consumer_group::{GroupProtocol, Start};
use steady_kafka_testkit::{Api, Release, TestCluster};

use super::hardship::Hardship;
use super::nemesis::Kind;
use super::situation::{RETENTION_MINUTES, Situation};
use super::{services, share_group};
use crate::history::{Group, Partition, Topic};
use crate::workload::{Mishap, Plan};

#[derive(Debug)]
pub(super) struct Scenario {
    /// One for each broker, at the start.
    pub(super) releases: Vec<Release>,
    pub(super) replicas: i32,
    /// Whether the brokers answer InitProducerId, if their release has it.
    pub(super) gives_producer_ids: bool,
    pub(super) plan: Plan,
    pub(super) situation: Situation,
    pub(super) hardship: Option<Hardship>,
    pub(super) kinds: Vec<Kind>,
    pub(super) storm: Duration,
    /// The mean time between faults.
    pub(super) fault_every: Duration,
    /// The one-way delay of a healthy link.
    pub(super) delay: Duration,
}

pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Scenario {
    pub(super) fn draw(rng: &mut Rng) -> Self {
        use Release::*;
        let millis = Duration::from_millis;
        let (oldest, newest) = match rng.u8(..22) {
            0 => (V0_9, V0_9),
            1 => (V0_9, V0_10_2),
            2 => (V0_10_2, V0_11),
            3..5 => (V0_11, V0_11),
            5..7 => (V0_11, V2_8),
            7..11 => (V2_8, V2_8),
            11..13 => (V2_8, V4_4),
            13..15 => (V2_3, V2_3),
            _ => (V4_4, V4_4),
        };
        let brokers = pick(rng, &[2, 2, 3]);
        let mut releases = vec![oldest, newest, pick(rng, &[oldest, newest])];
        releases.truncate(brokers);
        rng.shuffle(&mut releases);

        let has_transactions = oldest >= V0_11 && rng.bool();
        let (transactors, pipes) = match has_transactions {
            true => pick(rng, &[(1, 0), (2, 0), (1, 1), (0, 1), (0, 2), (1, 2)]),
            false => (0, 0),
        };
        let mut plan = Plan {
            seed: rng.u64(..),
            partitions: pick(rng, &[1, 2, 2, 3]),
            producers: if transactors > 0 {
                rng.usize(..2)
            } else {
                rng.usize(1..3)
            },
            transactors,
            members: if pipes > 0 {
                rng.usize(..2)
            } else {
                pick(rng, &[0, 1, 2, 2, 3])
            },
            pipes: if oldest >= V2_8 { pipes } else { pipes.min(1) },
            services: None,
            share_group: None,
            protocol: match oldest >= V4_4 && rng.u8(..3) > 0 {
                true => GroupProtocol::Consumer,
                false => GroupProtocol::Classic,
            },
            start: Start::Earliest,
            offers_fallback: false,
            is_modern: oldest >= V2_8,
            idempotence_varies: oldest < V0_11 && newest >= V0_11,
            pause: millis(pick(rng, &[300, 600])),
            handling: Duration::ZERO,
            mishap_every: pick(rng, &[None, Some(millis(2500)), Some(millis(6000))]),
            mishaps: Mishap::ALL,
            largest_budget: usize::MAX,
            has_tiny_batches: true,
            poison: None,
            timeout: millis(pick(rng, &[500, 1000])),
        };
        let situation = Situation::draw(rng, &mut plan, oldest);
        let hardship =
            Hardship::draw(rng, &plan, &releases).filter(|_| situation == Situation::Ordinary);
        // Only from 2.4 can a consumer tell that a log which has grown back was truncated.
        let may_truncate = oldest >= V2_8
            && situation.allows_truncation()
            && hardship.is_none()
            && rng.u8(..3) == 0;
        let mut kinds = vec![Kind::Request; rng.usize(1..8)];
        kinds.extend(Kind::OF_THE_CLUSTER.into_iter().filter(|_| rng.bool()));
        kinds.extend(may_truncate.then_some(Kind::Truncate));
        let mut scenario = Self {
            releases,
            replicas: pick(rng, &[1, 2, 2, brokers as i32]),
            gives_producer_ids: true,
            plan,
            situation,
            hardship,
            kinds,
            storm: match situation {
                // A fall back takes three rebalances to come about.
                Situation::ForeignLeader { falls_back: true } => millis(9000),
                _ => millis(pick(rng, &[2000, 4000, 4000, 9000])),
            },
            fault_every: millis(pick(rng, &[80, 200, 500])),
            delay: millis(pick(rng, &[0, 1, 1, 10])),
        };
        if let Some(hardship) = hardship {
            scenario.adapt_to(hardship, rng);
        }
        // A gap would end a runner, and only the other roles know the other situations. The batch
        // that shuts the members out would reach any other reader, and is above its memory budget.
        let is_shut_out = matches!(hardship, Some(Hardship::ShutOut(_)));
        let may_add_readers = !may_truncate && !is_shut_out;
        let mut features = Rng::with_seed(!scenario.plan.seed);
        // A share group has no leader epochs by which to notice a truncation, and would only idle
        // while offsets expire.
        let may_share = may_add_readers
            && scenario.oldest() >= V4_4
            && !matches!(situation, Situation::Expiry { .. });
        if may_share && features.bool() {
            scenario.add_share_group(&mut features);
        } else if situation == Situation::Ordinary && may_add_readers && rng.u8(..5) < 3 {
            scenario.add_services(rng);
        }
        // The releases that lack idempotence take one batch of a partition at a time anyway. Only
        // on a newer broker without producer ids must the producer itself keep from pipelining.
        scenario.gives_producer_ids =
            scenario.oldest() < V2_3 || has_transactions || features.u8(..4) > 0;
        scenario
    }

    fn add_share_group(&mut self, rng: &mut Rng) {
        let (is_ordinary, is_stormy) = (self.situation == Situation::Ordinary, self.is_stormy());
        let has_nothing_else = is_ordinary && self.hardship.is_none();
        let (plan, group) = (&mut self.plan, share_group::draw(rng, has_nothing_else));
        plan.share_group = Some(group);
        if has_nothing_else {
            (plan.members, plan.pipes) = (0, 0);
            plan.producers = plan.producers.max(1);
        } else if is_ordinary {
            plan.members = plan.members.min(1);
        }
        if group.is_undisturbed {
            self.kinds.clear();
            plan.mishap_every = None;
        } else if is_stormy {
            let kinds = Kind::OF_A_SHARE_GROUP.into_iter();
            self.kinds.extend(kinds.filter(|_| rng.u8(..3) > 0));
        }
        // Locks are first renewed after five seconds, and faults must meet that too.
        if has_nothing_else && self.storm < Duration::from_secs(5) {
            (self.storm, self.fault_every) = (self.storm * 4, self.fault_every * 2);
            plan.pause *= 2;
        }
    }

    fn add_services(&mut self, rng: &mut Rng) {
        let (oldest, plan) = (self.oldest(), &mut self.plan);
        let may_be_undisturbed = self.hardship.is_none() && !plan.idempotence_varies;
        let services = services::draw(rng, oldest, may_be_undisturbed);
        (plan.services, plan.members) = (Some(services), plan.members.min(1));
        if services.is_undisturbed {
            self.kinds.clear();
            (plan.members, plan.pipes, plan.timeout) = (0, 0, Duration::from_secs(1));
            (plan.mishaps, plan.mishap_every) = (&[Mishap::Restart], Some(plan.timeout * 4));
            // Under the consumer protocol, a handover takes up to two heartbeats of 5 s.
            self.storm = Duration::from_secs(15);
        }
    }

    /// The topics that its services forward records to.
    pub(super) fn forwarding_topics(&self) -> &'static [Topic] {
        match self.plan.services {
            Some(services) if services.retry_delays.is_some() => &Topic::FORWARDING,
            Some(services) if services.attempts.is_some() => &[Topic::Dead],
            _ => &[],
        }
    }

    fn adapt_to(&mut self, hardship: Hardship, rng: &mut Rng) {
        let plan = &mut self.plan;
        // In a storm almost any complaint is true, so half of the seeds have none.
        if hardship == Hardship::Freezes || rng.bool() {
            self.kinds.clear();
            plan.mishaps = &[Mishap::Freeze];
            // Replacing a broker is a fault too.
            if plan.idempotence_varies {
                self.releases.fill(Release::V0_11);
                plan.idempotence_varies = false;
            }
        }
        if rng.u8(..4) > 0 {
            plan.largest_budget = 4 << 10;
        }
        match hardship {
            Hardship::Poison(place) => {
                (plan.poison, plan.largest_budget) = (Some(place), pick(rng, &[4 << 10, 16 << 10]));
                // The other partitions must share a budget with the stuck one, and their records
                // must take long enough to come that it could take their room meanwhile.
                plan.members = plan.members.min(pick(rng, &[1, 1, 2]));
                self.delay = Duration::from_millis(pick(rng, &[1, 20, 20]));
            }
            // Only on this release is it up to the client to make a fetch fit the quota.
            Hardship::Quotas { fetch: Some(_), .. }
                if plan.protocol == GroupProtocol::Classic && plan.pipes < 2 && rng.bool() =>
            {
                self.releases.fill(Release::V2_3);
                (plan.idempotence_varies, plan.largest_budget) = (false, usize::MAX);
            }
            Hardship::Freezes => plan.mishap_every = Some(self.storm / 2),
            // With one request in several seconds, tiny batches would carry next to nothing.
            Hardship::SlowAcks(..) => plan.has_tiny_batches = false,
            _ => {}
        }
        if hardship.needs_long_timeouts() {
            plan.timeout = Duration::from_secs(8);
            plan.pause *= 3;
            plan.mishap_every = plan.mishap_every.map(|mean| mean * 4);
            self.storm *= 4;
            self.fault_every *= 8;
        }
    }

    /// Whether anything happens that can make a request or a connection fail.
    pub(super) fn is_stormy(&self) -> bool {
        !self.kinds.is_empty()
    }

    pub(super) fn cluster(&self, seed: u64) -> TestCluster {
        let mut builder = TestCluster::builder()
            .seed(seed)
            .brokers(self.releases.len() as i32)
            .replicas(self.replicas);
        if let Situation::Expiry { .. } = self.situation {
            builder = builder.offsets_retention_minutes(RETENTION_MINUTES);
        }
        if !self.gives_producer_ids {
            builder = builder.without_api(Api::INIT_PRODUCER_ID);
        }
        for (id, &release) in (0..).zip(&self.releases) {
            builder = builder.broker_release(id, release);
        }
        for topic in Topic::ALL.iter().chain(self.forwarding_topics()) {
            builder = builder.topic(topic.name(), self.plan.partitions);
        }
        let cluster = builder.build();
        cluster.brokers().for_each(|b| b.set_delay(self.delay));
        if let Some(group) = self.plan.share_group {
            share_group::configure(&cluster, group);
        }
        cluster
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = Partition> + use<> {
        let count = self.plan.partitions;
        (Topic::ALL.into_iter()).flat_map(move |topic| (0..count).map(move |index| (topic, index)))
    }

    /// Each group that has readers, with each partition that it reads.
    pub(super) fn inputs(&self) -> impl Iterator<Item = (Group, Partition)> {
        let readers = [
            (Group::Members, self.plan.members),
            (Group::Pipes, self.plan.pipes),
        ];
        let groups = readers.into_iter().filter(|&(_, count)| count > 0);
        groups.flat_map(|(group, _)| {
            let read = self
                .partitions()
                .filter(move |(topic, _)| group.topics().contains(topic));
            read.map(move |partition| (group, partition))
        })
    }

    fn oldest(&self) -> Release {
        self.releases.iter().copied().min().unwrap_or_default()
    }

    pub(super) fn newest(&self) -> Release {
        self.releases.iter().copied().max().unwrap_or_default()
    }

    pub(super) fn ages(&self) -> String {
        match self.releases.iter().min() {
            Some(oldest) if *oldest < self.newest() => format!("{oldest:?}+{:?}", self.newest()),
            _ => format!("{:?}", self.newest()),
        }
    }
}
