//! A cluster of real brokers. Their ids count from 0.

mod builder;
mod elections;
mod inspect;
mod lifecycle;
mod msk;
mod properties;
mod quotas;
mod secure;
mod sharing;
mod topics;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::OwnedSemaphorePermit;

pub use self::builder::ClusterBuilder;
pub use self::inspect::GroupState;
pub use self::msk::{MskBroker, aws_sandbox};
pub use self::secure::{Authority, SecureBroker};
pub(crate) use self::sharing::turn;
pub use self::sharing::unique;
pub use self::topics::NewTopic;
use crate::ports::Ports;
use crate::process::{Scratch, Server};
use crate::{Console, Kcat, Relay, Version};

/// Real brokers on loopback. They end when this is dropped, or with the process.
///
/// What it asks of the brokers itself bypasses the relays.
pub struct Cluster {
    // Fields drop in this order: processes end before their files and ports are given up.
    brokers: Vec<Broker>,
    /// ZooKeeper or a separate KRaft controller.
    controller: Option<Server>,
    controller_port: u16,
    settings: ClusterBuilder,
    id: String,
    dir: Scratch,
    _ports: Ports,
    /// A shared cluster has none.
    turn: Option<Arc<OwnedSemaphorePermit>>,
}

struct Broker {
    run: Mutex<Run>,
    port: u16,
    inner_port: u16,
    /// One for each of the builder's extra listeners.
    extra_ports: Vec<u16>,
    relay: Option<Relay>,
}

struct Run {
    version: Version,
    server: Option<Server>,
    frozen: bool,
}

impl Broker {
    fn run(&self) -> MutexGuard<'_, Run> {
        self.run.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn advertised_port(&self) -> u16 {
        self.relay.as_ref().map_or(self.port, Relay::port)
    }
}

impl Cluster {
    /// Plans a cluster for one test alone: one broker of `version`, unless told otherwise.
    pub fn builder(version: Version) -> ClusterBuilder {
        ClusterBuilder::new(version)
    }

    /// The release of the oldest broker.
    pub fn version(&self) -> Version {
        self.brokers
            .iter()
            .map(|broker| broker.run().version)
            .min()
            .unwrap()
    }

    /// Every broker's address, joined by commas.
    pub fn bootstrap(&self) -> String {
        self.ids()
            .map(|id| self.address(id))
            .collect::<Vec<_>>()
            .join(",")
    }

    /// The address that a broker advertises: its relay's, if it has one.
    pub fn address(&self, broker: i32) -> String {
        format!("127.0.0.1:{}", self.broker(broker).advertised_port())
    }

    /// The port of a listener that was added with [`ClusterBuilder::listener`].
    pub fn listener_port(&self, broker: i32, name: &str) -> u16 {
        let index = self
            .settings
            .listeners
            .iter()
            .position(|(known, _)| known == name);
        self.broker(broker).extra_ports[index.expect("a listener of that name")]
    }

    /// ZooKeeper's address, for the tools of releases that have it.
    pub fn zookeeper(&self) -> String {
        format!("127.0.0.1:{}", self.controller_port)
    }

    /// The relay in front of a broker.
    pub fn relay(&self, broker: i32) -> &Relay {
        self.broker(broker)
            .relay
            .as_ref()
            .expect("a cluster built with `relayed`")
    }

    /// Every broker's relay.
    pub fn relays(&self) -> impl Iterator<Item = &Relay> {
        self.ids().map(|id| self.relay(id))
    }

    /// Where the brokers keep their files. Broker N's logs are in `data-N`.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// What a broker has logged in all of its runs: warnings and errors, by default.
    pub fn log(&self, broker: i32) -> String {
        self.log_of(&format!("broker-{broker}"))
    }

    /// kcat, pointed at this cluster. It goes through the relays like any client.
    pub fn kcat(&self) -> Kcat {
        Kcat::new(&self.bootstrap(), self.version())
    }

    /// The console tools of this cluster's release. They go through the relays like any client.
    pub fn console(&self) -> Console {
        Console::new(&self.bootstrap(), self.version())
    }

    fn log_of(&self, name: &str) -> String {
        let log = std::fs::read(self.dir().join(format!("{name}.log"))).unwrap_or_default();
        String::from_utf8_lossy(&log).into_owned()
    }

    /// The end of every process's log, to explain a failure.
    fn logs(&self) -> String {
        let names = self
            .ids()
            .map(|id| format!("broker-{id}"))
            .chain(["controller".to_owned()]);
        let tail = |name: String| {
            let log = self.log_of(&name);
            let start = log.ceil_char_boundary(log.len().saturating_sub(6000));
            format!("--- log of {name} ---\n{}", &log[start..])
        };
        names.map(tail).collect()
    }

    fn ids(&self) -> impl Iterator<Item = i32> + use<> {
        0..self.settings.size
    }

    fn broker(&self, id: i32) -> &Broker {
        let broker = usize::try_from(id)
            .ok()
            .and_then(|index| self.brokers.get(index));
        broker.unwrap_or_else(|| panic!("this cluster has no broker {id}"))
    }

    /// The direct ports of the brokers that should answer.
    fn live_ports(&self) -> Vec<u16> {
        let live = |broker: &&Broker| {
            let run = broker.run();
            run.server.is_some() && !run.frozen
        };
        self.brokers
            .iter()
            .filter(live)
            .map(|broker| broker.port)
            .collect()
    }

    /// Tries until there is a result, and fails with the brokers' logs if none comes.
    async fn until<T, F: Future<Output = Option<T>>>(
        &self,
        what: &str,
        attempt: impl Fn() -> F,
    ) -> T {
        let deadline = tokio::time::Instant::now() + self.settings.patience;
        loop {
            if let Some(result) = attempt().await {
                return result;
            }
            let late = tokio::time::Instant::now() > deadline;
            assert!(
                !late,
                "Kafka {}: waited in vain for {what}\n{}",
                self.version(),
                self.logs()
            );
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    }
}
