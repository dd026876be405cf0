//! The cluster that is measured against, and the ways to reach it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use steady_kafka::Client;
use steady_kafka::admin::Admin;
use steady_kafka_integration_tests::{Authority, Cluster, Kcat, V4_4, soon};
use tempfile::TempDir;

use crate::workload::Link;

const ONE_WAY: Duration = Duration::from_millis(50);

pub struct Broker {
    pub admin: Admin,
    address: String,
    /// None if the cluster was given.
    own: Option<Cluster>,
    files: TempDir,
}

impl Broker {
    pub async fn at(address: &str) -> Result<Self> {
        Self::connect(address.to_owned(), None, TempDir::new()?).await
    }

    /// Starts one broker. Only a `relayed` one offers [`Link::Distant`].
    pub async fn start(relayed: bool) -> Result<Self> {
        eprintln!("Starting Kafka {V4_4}");
        let (files, ca) = (TempDir::new()?, Authority::new("bench-ca"));
        let (certificate, key) = ca.issue("localhost");
        let key_store = files.path().join("broker.pem");
        std::fs::write(&key_store, key + &certificate)?;
        std::fs::write(files.path().join("ca.pem"), ca.pem())?;
        let plan = Cluster::builder(V4_4)
            // The tests' brokers are set up to start fast, and this one must run fast.
            .jvm_flag("-Xms2g")
            .jvm_flag("-Xmx2g")
            .jvm_flag("-XX:TieredStopAtLevel=4")
            .property("auto.create.topics.enable", false)
            .property("log.initial.task.delay.ms", 0)
            .property("log.segment.delete.delay.ms", 0)
            .listener("TLS", "SSL")
            .property("ssl.keystore.type", "PEM")
            .property("ssl.keystore.location", key_store.display());
        let cluster = if relayed { plan.relayed() } else { plan }.start().await;
        Self::connect(cluster.bootstrap(), Some(cluster), files).await
    }

    async fn connect(address: String, own: Option<Cluster>, files: TempDir) -> Result<Self> {
        let client = Client::builder().bootstrap(&address).connect().await?;
        Ok(Self {
            admin: Admin::new(&client),
            address,
            own,
            files,
        })
    }

    /// Calls `run` with the flags that take a client over `link`.
    pub fn over<T>(&self, link: Link, run: impl FnOnce(&[&str]) -> T) -> T {
        match (link, &self.own) {
            (Link::Plain, _) => run(&["-b", &self.address]),
            (Link::Tls, Some(cluster)) => {
                let address = format!("localhost:{}", cluster.listener_port(0, "TLS"));
                let ca = format!("ssl.ca.location={}", self.file("ca.pem").display());
                run(&["-b", &address, "-X", "security.protocol=ssl", "-X", &ca])
            }
            (Link::Distant, Some(cluster)) => {
                cluster.relay(0).set_delay(ONE_WAY);
                let result = run(&["-b", &self.address]);
                cluster.relay(0).set_delay(Duration::ZERO);
                result
            }
            (_, None) => unreachable!("such workloads are refused with --bootstrap"),
        }
    }

    pub fn kcat(&self) -> Kcat {
        Kcat::new(&self.address, V4_4)
    }

    /// A place for a file that lasts as long as this.
    pub fn file(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    /// Waits until a deleted topic has left the disk, so that the next run does not share the
    /// machine with that work.
    pub async fn await_removal(&self, topic: &str) {
        let Some(cluster) = &self.own else { return };
        let (logs, prefix) = (cluster.dir().join("data-0"), format!("{topic}-"));
        soon("a topic's files to go", async || {
            let mut entries = logs.read_dir().into_iter().flatten().flatten();
            !entries.any(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))
        })
        .await;
    }
}
