//! Real brokers from a compose file's own settings, without Docker.
//!
//! Each service's variables go through the program that Apache's image starts with, which writes
//! the broker's properties and formats its storage. Only addresses and paths are changed.

mod file;
mod network;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

use self::file::Service;
use self::network::Network;
use crate::process::{self, Scratch, Server};
use crate::{PATIENCE, V4_4, cluster, java, within};

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/compose");
const DATA: &str = "/var/lib/kafka/data";
const ADDRESSES: [&str; 3] = [
    "KAFKA_LISTENERS",
    "KAFKA_ADVERTISED_LISTENERS",
    "KAFKA_CONTROLLER_QUORUM_VOTERS",
];

/// The running services of a file in `compose/`. They end when this is dropped, or with the process.
pub struct Composed {
    // Fields drop in this order: processes end before their files and ports are given up.
    brokers: Vec<Server>,
    services: Vec<Service>,
    dir: Scratch,
    network: Network,
    _turn: Arc<OwnedSemaphorePermit>,
}

impl Composed {
    /// Starts the services of a file such as `one.yaml`, and waits for their health checks to pass.
    pub async fn up(file: &str) -> Self {
        let services = file::services(&Path::new(FILES).join(file));
        let mut up = Self {
            _turn: cluster::turn().await,
            brokers: Vec::new(),
            dir: Scratch::new(),
            network: Network::new(&services),
            services,
        };
        if up.has_secrets() {
            up.make_secrets().await;
        }
        for service in &up.services {
            up.brokers.push(up.start(service).await);
        }
        for index in 0..up.brokers.len() {
            up.await_health(index).await;
        }
        up
    }

    /// The value of [`CLUSTER_VARIABLE`](crate::CLUSTER_VARIABLE) that leads here.
    pub fn locator(&self) -> String {
        if self.has_secrets() {
            return self.client_properties().display().to_string();
        }
        let ports = self.services.iter().flat_map(|service| &service.ports);
        let each = ports.map(|(host, _)| self.network.resolve("", &format!("127.0.0.1:{host}")));
        each.collect::<Vec<_>>().join(",")
    }

    fn has_secrets(&self) -> bool {
        self.services.iter().any(|s| !s.volumes.is_empty())
    }

    fn client_properties(&self) -> PathBuf {
        self.dir.path().join("secrets/client.properties")
    }

    async fn make_secrets(&self) {
        let script = self.dir.path().join("make-secrets");
        fs::copy(Path::new(FILES).join("make-secrets"), &script).unwrap();
        let made = process::run(&["sh".into(), script.into()], b"").await;
        made.unwrap_or_else(|why| panic!("make-secrets: {why}"));
        let properties = fs::read_to_string(self.client_properties()).unwrap();
        let lines = properties.lines().map(|line| match line.split_once('=') {
            Some((key @ "bootstrap.servers", list)) => {
                format!("{key}={}\n", self.network.resolve_all("", list))
            }
            _ => format!("{line}\n"),
        });
        fs::write(self.client_properties(), lines.collect::<String>()).unwrap();
    }

    /// The value of one of a service's variables, with the addresses and paths that stand in.
    fn localized(&self, service: &Service, name: &str, value: &str) -> String {
        if ADDRESSES.contains(&name) {
            return self.network.resolve_all(&service.name, value);
        }
        let data = (format!("{}/data", service.name), DATA.to_owned());
        let mounts = service.volumes.iter().chain([&data]);
        mounts.fold(value.to_owned(), |value, (host, container)| {
            value.replace(container, self.dir.path().join(host).to_str().unwrap())
        })
    }

    async fn start(&self, service: &Service) -> Server {
        assert_eq!(service.image, format!("apache/kafka:{V4_4}"));
        let home = self.dir.path().join(&service.name);
        fs::create_dir(&home).unwrap();
        let java = java::command_line(V4_4, "WARN").await;

        let mut path = OsString::from("PATH=");
        path.extend(std::env::var_os("PATH"));
        let mut setup = vec!["env".into(), "-i".into(), path];
        let mut options = Vec::new();
        for (name, value) in &service.environment {
            let value = self.localized(service, name, value);
            if ["KAFKA_OPTS", "KAFKA_HEAP_OPTS"].contains(&&**name) {
                options.push(value.clone().into());
            }
            setup.push(format!("{name}={value}").into());
        }
        setup.extend(java.clone());
        setup.extend(["kafka.docker.KafkaDockerWrapper", "setup"].map(OsString::from));
        for (kind, dir) in [
            ("default", self.dir.path()),
            ("mounted", self.dir.path()),
            ("final", &home),
        ] {
            setup.extend([format!("--{kind}-configs-dir").into(), dir.into()]);
        }
        let done = process::run(&setup, b"").await;
        done.unwrap_or_else(|why| panic!("setting up {}: {why}", service.name));

        let main = ["kafka.Kafka".into(), home.join("server.properties").into()];
        Server::spawn(&[&java[..], &options, &main].concat(), &home.join("log"))
    }

    async fn await_health(&mut self, index: usize) {
        let (service, broker) = (&self.services[index], &mut self.brokers[index]);
        let [kind, tool, flag, address] = &service.health_check[..] else {
            panic!("{} has no health check of the usual form", service.name);
        };
        assert_eq!(
            [kind, tool],
            ["CMD", "/opt/kafka/bin/kafka-broker-api-versions.sh"]
        );
        let main = "org.apache.kafka.tools.BrokerApiVersionsCommand";
        let address = self.network.resolve("", address);
        let log = self.dir.path().join(&service.name).join("log");
        within(3 * PATIENCE, "a health check to pass", async || {
            assert!(!broker.has_ended(), "{}", fs::read_to_string(&log).unwrap());
            // The tool takes seconds, so it is not run before it has a chance.
            TcpStream::connect(address).await.is_ok()
                && java::try_run(V4_4, main, &[flag, address], b"")
                    .await
                    .is_ok()
        })
        .await;
    }
}
