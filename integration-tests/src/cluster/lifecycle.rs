//! Starting, stopping and freezing the processes of a cluster.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Cluster, inspect};
use crate::process::Server;
use crate::{V0_9, Version, java, soon};

impl Cluster {
    /// Ends a broker with SIGKILL. The others notice after its session timeout, 6 s.
    pub async fn kill(&self, broker: i32) {
        self.stop(broker, "KILL").await;
    }

    /// Shuts a broker down in good order, so that it hands its partitions over first.
    pub async fn terminate(&self, broker: i32) {
        self.stop(broker, "TERM").await;
    }

    /// Suspends a broker. Its sockets stay open and say nothing.
    pub fn freeze(&self, broker: i32) {
        self.signal(broker, "STOP");
        self.broker(broker).run().frozen = true;
    }

    /// Lets a frozen broker go on.
    pub fn thaw(&self, broker: i32) {
        self.signal(broker, "CONT");
        self.broker(broker).run().frozen = false;
    }

    /// Starts a broker again on its ports and data, and waits until it answers.
    /// One that is still running is terminated first.
    pub async fn restart(&self, broker: i32) {
        let version = self.broker(broker).run().version;
        self.restart_as(broker, version).await;
    }

    /// [`restart`](Self::restart) on other jars, as in a rolling upgrade. Both releases must use
    /// ZooKeeper, or both KRaft.
    pub async fn restart_as(&self, broker: i32, version: Version) {
        if self.pid(broker).is_some() {
            self.terminate(broker).await;
        }
        self.broker(broker).run().version = version;
        self.spawn_broker(broker).await;
        self.await_broker(broker).await;
    }

    /// The process id of a broker, unless it was stopped.
    pub fn pid(&self, broker: i32) -> Option<u32> {
        self.broker(broker).run().server.as_ref().map(Server::pid)
    }

    async fn stop(&self, id: i32, signal: &str) {
        self.thaw(id);
        self.signal(id, signal);
        self.until("a broker to end", || async {
            self.has_ended(id).then_some(())
        })
        .await;
        self.broker(id).run().server = None;
    }

    fn signal(&self, id: i32, signal: &str) {
        assert!(
            self.turn.is_some(),
            "other tests use the shared broker; start a cluster of your own"
        );
        self.broker(id)
            .run()
            .server
            .as_mut()
            .expect("a running broker")
            .signal(signal);
    }

    fn has_ended(&self, id: i32) -> bool {
        self.broker(id)
            .run()
            .server
            .as_mut()
            .is_none_or(Server::has_ended)
    }

    pub(super) async fn spawn_controller(&self) -> Option<Server> {
        let version = self.settings.version;
        if version.uses_kraft() && !self.settings.separate_controller {
            return None;
        }
        let properties = self.controller_properties();
        let main = if version.uses_kraft() {
            self.format(version, &properties).await;
            "kafka.Kafka"
        } else {
            "org.apache.zookeeper.server.ZooKeeperServerMain"
        };
        let mut server = self.spawn("controller", version, main, &properties).await;
        let address = (Ipv4Addr::LOCALHOST, self.controller_port);
        soon("the controller to start", async || {
            assert!(
                !server.has_ended(),
                "the controller cannot start\n{}",
                self.logs()
            );
            TcpStream::connect(address).await.is_ok()
        })
        .await;
        Some(server)
    }

    pub(super) async fn spawn_broker(&self, id: i32) {
        let version = self.broker(id).run().version;
        let properties = self.broker_properties(id);
        if version.uses_kraft() && !self.dir().join(format!("data-{id}")).exists() {
            self.format(version, &properties).await;
        }
        let server = self
            .spawn(&format!("broker-{id}"), version, "kafka.Kafka", &properties)
            .await;
        self.broker(id).run().server = Some(server);
    }

    /// Waits until a broker answers and lists every live broker.
    pub(super) async fn await_broker(&self, id: i32) {
        let broker = self.broker(id);
        let ready = || async {
            if self.has_ended(id) {
                // ZooKeeper holds a killed broker's id until its session expires.
                let log = self.log(id);
                let last_run = log.rsplit(RUN_MARK).next().unwrap_or_default();
                let too_soon = ["NodeExists", "already registered"]
                    .iter()
                    .any(|s| last_run.contains(s));
                assert!(
                    too_soon,
                    "broker {id} of Kafka {} cannot start\n{}",
                    self.version(),
                    self.logs()
                );
                self.spawn_broker(id).await;
            }
            let view = inspect::metadata(broker.port).await?;
            // 0.9 lists no brokers until the cluster has a topic.
            let mute = self.version() == V0_9 && !self.has_data() && self.is_registered(id).await?;
            let complete =
                view.brokers.contains(&id) && view.brokers.len() >= self.live_ports().len();
            (complete || mute).then_some(())
        };
        self.until(&format!("broker {id} to start"), ready).await;
    }

    /// Asks ZooKeeper. A broker answers before it has registered, and would miss a new topic.
    async fn is_registered(&self, id: i32) -> Option<bool> {
        let address = (Ipv4Addr::LOCALHOST, self.controller_port);
        let (mut stream, mut nodes) = (TcpStream::connect(address).await.ok()?, String::new());
        stream.write_all(b"dump").await.ok()?;
        stream.read_to_string(&mut nodes).await.ok()?;
        Some(nodes.contains(&format!("/brokers/ids/{id}\n")))
    }

    fn has_data(&self) -> bool {
        let dirs = self
            .ids()
            .filter_map(|id| self.dir().join(format!("data-{id}")).read_dir().ok());
        dirs.flatten().flatten().any(|entry| entry.path().is_dir())
    }

    async fn format(&self, version: Version, properties: &Path) {
        let mut args = vec![
            "format",
            "--cluster-id",
            &self.id,
            "--config",
            properties.to_str().unwrap(),
        ];
        args.extend(self.settings.format_flags.iter().map(String::as_str));
        java::run(version, "kafka.tools.StorageTool", &args, b"").await;
    }

    async fn spawn(&self, name: &str, version: Version, main: &str, properties: &Path) -> Server {
        let mut line = java::command_line(version, self.settings.log_level).await;
        line.extend(self.settings.jvm_flags.iter().map(OsString::from));
        line.extend([main.into(), properties.into()]);
        let log = self.dir().join(format!("{name}.log"));
        std::fs::write(&log, format!("{}{RUN_MARK} {version}\n", self.log_of(name))).unwrap();
        Server::spawn(&line, &log)
    }
}

/// Opens each run in a process's log.
const RUN_MARK: &str = "=== starting on Kafka";
