//! The configuration files of brokers, the controller and ZooKeeper.
//!
//! They differ from Kafka's defaults only to start faster, idle cheaply and fail over sooner.
//! Topic auto-creation stays on, so that a client which creates a topic by accident is caught.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;

use super::Cluster;
use crate::V0_10_2;

const SEPARATE_CONTROLLER_ID: i32 = 1000;

#[derive(Default)]
struct Properties(BTreeMap<String, String>);

impl Properties {
    fn set(&mut self, name: &str, value: impl Display) {
        self.0.insert(name.to_owned(), value.to_string());
    }

    /// Adds to a list that is separated by commas.
    fn push(&mut self, name: &str, item: impl Display) {
        let list = self.0.entry(name.to_owned()).or_default();
        *list += &format!("{}{item}", if list.is_empty() { "" } else { "," });
    }

    fn listen(&mut self, name: &str, protocol: &str, port: u16, advertised: &str) {
        self.push("listeners", format!("{name}://127.0.0.1:{port}"));
        self.push("advertised.listeners", format!("{name}://{advertised}"));
        self.push(
            "listener.security.protocol.map",
            format!("{name}:{protocol}"),
        );
    }
}

impl Cluster {
    pub(super) fn broker_properties(&self, id: i32) -> PathBuf {
        let broker = self.broker(id);
        let replicas = self.settings.size.min(3);
        let mut p = Properties::default();
        p.set("offsets.topic.num.partitions", 5);
        p.set("offsets.topic.replication.factor", replicas);
        for log in ["transaction.state.log", "share.coordinator.state.topic"] {
            p.set(&format!("{log}.num.partitions"), 3);
            p.set(&format!("{log}.replication.factor"), replicas);
            p.set(&format!("{log}.min.isr"), 1);
        }
        p.set("group.initial.rebalance.delay.ms", 0);
        p.set("group.min.session.timeout.ms", 1000);
        p.set("delete.topic.enable", true);
        p.set("log.cleaner.dedupe.buffer.size", 4 << 20);
        p.set("log.index.size.max.bytes", 1 << 20);
        p.set("num.io.threads", 4);
        p.set("background.threads", 2);

        p.listen("PLAINTEXT", "PLAINTEXT", broker.port, &self.address(id));
        if self.settings.version >= V0_10_2 {
            let port = broker.inner_port;
            p.listen("INNER", "PLAINTEXT", port, &format!("127.0.0.1:{port}"));
            p.set("inter.broker.listener.name", "INNER");
        }
        for ((name, protocol), &port) in self.settings.listeners.iter().zip(&broker.extra_ports) {
            let own = format!("localhost:{port}");
            let advertised = self.settings.advertised.get(name).unwrap_or(&own);
            p.listen(name, protocol, port, advertised);
        }

        if self.settings.version.uses_kraft() {
            p.push("process.roles", "broker");
            self.join_quorum(&mut p, id);
        } else {
            p.set("broker.id", id);
            p.set(
                "zookeeper.connect",
                format!("127.0.0.1:{}", self.controller_port),
            );
            p.set("zookeeper.connection.timeout.ms", 60_000);
            p.set("zookeeper.session.timeout.ms", self.session_ms());
        }
        p.set("log.dirs", self.dir().join(format!("data-{id}")).display());
        for (name, value) in &self.settings.properties {
            p.set(name, value.replace("{id}", &id.to_string()));
        }
        self.write(&format!("broker-{id}"), &p)
    }

    pub(super) fn controller_properties(&self) -> PathBuf {
        let mut p = Properties::default();
        let data = self.dir().join("data-controller");
        if self.settings.version.uses_kraft() {
            self.join_quorum(&mut p, SEPARATE_CONTROLLER_ID);
            p.set("log.dirs", data.display());
            p.0.extend(self.settings.properties.iter().cloned());
        } else {
            p.set("dataDir", data.display());
            p.set("clientPortAddress", "127.0.0.1");
            p.set("clientPort", self.controller_port);
            p.set("tickTime", 500);
            p.set("maxSessionTimeout", 60_000);
            p.set("forceSync", "no");
            p.set("preAllocSize", 1024);
            p.set("admin.enableServer", false);
        }
        self.write("controller", &p)
    }

    /// How soon a silent broker counts as dead. A shared one is never stopped, only starved.
    fn session_ms(&self) -> u32 {
        if self.turn.is_some() { 6000 } else { 60_000 }
    }

    fn join_quorum(&self, p: &mut Properties, node: i32) {
        let voter = if self.settings.separate_controller {
            SEPARATE_CONTROLLER_ID
        } else {
            0
        };
        let address = format!("127.0.0.1:{}", self.controller_port);
        if node == voter {
            p.push("process.roles", "controller");
            p.push("listeners", format!("CONTROLLER://{address}"));
        }
        p.set("node.id", node);
        p.set("controller.quorum.voters", format!("{voter}@{address}"));
        p.set("controller.listener.names", "CONTROLLER");
        p.push("listener.security.protocol.map", "CONTROLLER:PLAINTEXT");
        p.set("broker.heartbeat.interval.ms", 1000);
        p.set("broker.session.timeout.ms", self.session_ms());
        p.set("metadata.max.idle.interval.ms", 0);
    }

    fn write(&self, name: &str, properties: &Properties) -> PathBuf {
        let path = self.dir().join(format!("{name}.properties"));
        let line = |(name, value): (_, &String)| {
            format!(
                "{name}={}\n",
                value.replace('\\', "\\\\").replace('\n', "\\n")
            )
        };
        std::fs::write(&path, properties.0.iter().map(line).collect::<String>()).unwrap();
        path
    }
}
