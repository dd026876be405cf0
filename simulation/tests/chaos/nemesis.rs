//! What is done to the brokers. Each fault is mended before the next.
//!
//! None of them excuses a loss: automatic unclean elections are off, and what a killed broker has
//! written stays in the page cache.

use std::time::Duration;

use fastrand::Rng;
use futures::future::join_all;
use steady_kafka_integration_tests::{Cluster, within};
use steady_kafka_simulation::history::{Actor, Event, History, Topic};
use tokio::time::{Instant, sleep, timeout};

use crate::{BROKERS, PATIENCE};

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// SIGKILL, and a restart once others lead its partitions.
    Kill,
    /// SIGSTOP until others lead its partitions. It wakes up believing that it still does, with
    /// stale requests in its sockets.
    Freeze,
    /// SIGTERM, and a restart.
    Restart,
    /// SIGSTOP for less than its session, so that requests time out and then take effect.
    Pause,
    /// Leaves too few replicas for any write.
    FreezeTwo,
    /// The same, by SIGKILL.
    KillTwo,
    /// SIGKILL for the whole cluster, apart from ZooKeeper or the KRaft controller.
    KillAll,
}

/// Even the shortest storm has these.
pub const ALWAYS: [Kind; 3] = [Kind::Kill, Kind::Freeze, Kind::Restart];

/// Longer ones go on to draw from these.
const DECK: [Kind; 12] = {
    use Kind::*;
    [
        Kill, Kill, Freeze, Freeze, Freeze, Restart, Pause, Pause, Pause, FreezeTwo, KillTwo,
        KillAll,
    ]
};

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kill => "kill_broker",
            Self::Freeze => "freeze_broker",
            Self::Restart => "restart_broker",
            Self::Pause => "pause_broker",
            Self::FreezeTwo => "freeze_two_brokers",
            Self::KillTwo => "kill_two_brokers",
            Self::KillAll => "kill_all_brokers",
        }
    }

    fn victims(self) -> i32 {
        match self {
            Self::Kill | Self::Freeze | Self::Restart | Self::Pause => 1,
            Self::FreezeTwo | Self::KillTwo => 2,
            Self::KillAll => BROKERS,
        }
    }
}

pub struct Nemesis<'a> {
    kafka: &'a Cluster,
    history: &'a History,
    rng: Rng,
}

impl<'a> Nemesis<'a> {
    pub fn new(kafka: &'a Cluster, history: &'a History, seed: u64) -> Self {
        Self {
            kafka,
            history,
            rng: Rng::with_seed(seed),
        }
    }

    /// Strikes for at least `storm`, and leaves every broker running.
    pub async fn rage(mut self, storm: Duration) {
        let (end, mut hand) = (Instant::now() + storm, Vec::new());
        for kind in ALWAYS {
            self.strike(kind).await;
        }
        while Instant::now() < end {
            if hand.is_empty() {
                hand = DECK.to_vec();
                self.rng.shuffle(&mut hand);
            }
            self.wait_up_to(20).await;
            self.strike(hand.pop().unwrap()).await;
        }
    }

    async fn strike(&mut self, kind: Kind) {
        let kafka = self.kafka;
        let leaders = self.leaders().await;
        let first = self.rng.choice(leaders).unwrap_or(0);
        let victims: Vec<_> = (0..kind.victims()).map(|n| (first + n) % BROKERS).collect();
        let (version, at) = (kafka.version(), self.history.now());
        println!("Kafka {version}, {at:.0?}: {kind:?} {victims:?}");
        self.record(Event::Fault(kind.name(), format!("{victims:?}")));
        match kind {
            Kind::Kill | Kind::KillTwo | Kind::KillAll => {
                join_all(victims.iter().map(|&id| kafka.kill(id))).await;
                self.outage(&victims).await;
                join_all(victims.iter().map(|&id| kafka.restart(id))).await;
            }
            Kind::Freeze | Kind::FreezeTwo => {
                victims.iter().for_each(|&id| kafka.freeze(id));
                self.outage(&victims).await;
                victims.iter().for_each(|&id| kafka.thaw(id));
            }
            Kind::Restart => kafka.restart(first).await,
            Kind::Pause => {
                kafka.freeze(first);
                self.wait_up_to(5).await;
                kafka.thaw(first);
            }
        }
        self.record(Event::Log(format!("brokers {victims:?} are back")));
        // A replica that is slow to catch up only makes the next fault worse.
        let _ = timeout(Duration::from_secs(30), self.replicas_in_sync()).await;
    }

    /// Lasts until the cluster has noticed, and somewhat longer.
    async fn outage(&mut self, victims: &[i32]) {
        if let [victim] = victims {
            within(PATIENCE, "the broker to lose its partitions", async || {
                !self.leaders().await.contains(victim)
            })
            .await;
        } else {
            // There may be nobody left to ask. This outlasts a broker's session.
            sleep(Duration::from_secs(8)).await;
        }
        self.wait_up_to(4).await;
    }

    async fn leaders(&self) -> Vec<i32> {
        let mut leaders = Vec::new();
        for topic in Topic::ALL {
            leaders.extend(self.kafka.leaders(topic.name()).await.into_iter().flatten());
        }
        leaders
    }

    async fn replicas_in_sync(&self) {
        while !is_in_sync(self.kafka).await {
            sleep(Duration::from_millis(250)).await;
        }
    }

    async fn wait_up_to(&mut self, seconds: u64) {
        sleep(Duration::from_secs(seconds).mul_f64(self.rng.f64())).await;
    }

    fn record(&self, event: Event) {
        self.history.record(Actor::NEMESIS, event);
    }
}

/// Whether every broker is in the ISR of every partition of the workload.
pub async fn is_in_sync(kafka: &Cluster) -> bool {
    let is_whole = |replicas: &Vec<i32>| replicas.len() == BROKERS as usize;
    for topic in Topic::ALL {
        if !kafka.in_sync(topic.name()).await.iter().all(is_whole) {
            return false;
        }
    }
    true
}
