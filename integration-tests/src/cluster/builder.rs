//! What a cluster shall look like, and its first start.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;

use super::{Broker, Cluster, Run, sharing};
use crate::ports::Ports;
use crate::process::Scratch;
use crate::{Relay, Version};

/// The plan of a [`Cluster`].
#[must_use]
pub struct ClusterBuilder {
    pub(crate) version: Version,
    pub(super) size: i32,
    pub(super) separate_controller: bool,
    pub(super) properties: Vec<(String, String)>,
    pub(super) listeners: Vec<(String, String)>,
    /// The listeners that advertise another address than their own.
    pub(super) advertised: BTreeMap<String, String>,
    pub(super) format_flags: Vec<String>,
    pub(super) jvm_flags: Vec<String>,
    pub(super) log_level: &'static str,
    pub(super) patience: Duration,
    exceptions: Vec<(i32, Version)>,
    relayed: bool,
}

impl ClusterBuilder {
    pub(super) fn new(version: Version) -> Self {
        Self {
            version,
            size: 1,
            separate_controller: false,
            properties: Vec::new(),
            listeners: Vec::new(),
            advertised: BTreeMap::new(),
            format_flags: Vec::new(),
            jvm_flags: Vec::new(),
            log_level: "WARN",
            patience: crate::PATIENCE,
            exceptions: Vec::new(),
            relayed: false,
        }
    }

    /// The number of brokers.
    pub fn size(mut self, brokers: i32) -> Self {
        self.size = brokers;
        self
    }

    /// Starts one broker on other jars. A newer one needs `inter.broker.protocol.version` and
    /// `log.message.format.version` set to the cluster's release.
    pub fn broker_version(mut self, broker: i32, version: Version) -> Self {
        self.exceptions.push((broker, version));
        self
    }

    /// Puts a [`Relay`] in front of each broker. Before 0.10.2 brokers have a single plaintext
    /// listener, so their traffic among themselves crosses the relays too.
    pub fn relayed(mut self) -> Self {
        self.relayed = true;
        self
    }

    /// Gives the KRaft controller a process of its own. Without this it lives in broker 0, and no
    /// leader is elected while that one is down. ZooKeeper is always separate.
    pub fn separate_controller(mut self) -> Self {
        self.separate_controller = true;
        self
    }

    /// Sets a property on every broker, overriding the harness's own choice.
    /// `{id}` in the value stands for the broker's id.
    pub fn property(mut self, name: &str, value: impl Display) -> Self {
        self.properties.push((name.to_owned(), value.to_string()));
        self
    }

    /// Adds a listener to every broker, such as `("SECURE", "SASL_SSL")`, advertised as `localhost`.
    pub fn listener(mut self, name: &str, security_protocol: &str) -> Self {
        self.listeners
            .push((name.to_owned(), security_protocol.to_owned()));
        self
    }

    /// Makes a [listener](Self::listener) advertise `address`, where it does not listen.
    pub fn advertise(mut self, listener: &str, address: &str) -> Self {
        self.advertised.insert(listener.into(), address.into());
        self
    }

    /// Adds arguments to KRaft's `kafka-storage format`, such as `--feature` or `--add-scram`.
    pub fn format_flags<'a>(mut self, flags: impl IntoIterator<Item = &'a str>) -> Self {
        self.format_flags
            .extend(flags.into_iter().map(str::to_owned));
        self
    }

    /// Adds an option to every broker's JVM.
    pub fn jvm_flag(mut self, flag: &str) -> Self {
        self.jvm_flags.push(flag.to_owned());
        self
    }

    /// The brokers' log level, in log4j's words.
    pub fn log_level(mut self, level: &'static str) -> Self {
        self.log_level = level;
        self
    }

    /// How long the brokers may take to start, stop or answer, instead of [`PATIENCE`](crate::PATIENCE).
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// Waits for this test's turn, starts the cluster and waits until every broker answers.
    pub async fn start(self) -> Cluster {
        self.launch(Some(sharing::turn().await)).await
    }

    pub(super) async fn launch(self, turn: Option<Arc<OwnedSemaphorePermit>>) -> Cluster {
        let mut ports = Ports::reserve();
        let mut cluster = Cluster {
            brokers: (0..self.size)
                .map(|id| self.plan_broker(id, &mut ports))
                .collect(),
            controller: None,
            controller_port: ports.take(),
            // 22 base-64 digits whose last four bits are zero, as in an encoded UUID.
            id: format!("steady{:010}{:05}A", std::process::id(), ports.take()),
            settings: self,
            dir: Scratch::new(),
            _ports: ports,
            turn,
        };
        cluster.controller = cluster.spawn_controller().await;
        for id in cluster.ids() {
            cluster.spawn_broker(id).await;
        }
        for id in cluster.ids() {
            cluster.await_broker(id).await;
        }
        cluster
    }

    fn plan_broker(&self, id: i32, ports: &mut Ports) -> Broker {
        let exception = self.exceptions.iter().find(|(broker, _)| *broker == id);
        let version = exception.map_or(self.version, |&(_, version)| version);
        let port = ports.take();
        Broker {
            run: Mutex::new(Run {
                version,
                server: None,
                frozen: false,
            }),
            port,
            inner_port: ports.take(),
            extra_ports: self.listeners.iter().map(|_| ports.take()).collect(),
            relay: self.relayed.then(|| Relay::to(port)),
        }
    }
}
