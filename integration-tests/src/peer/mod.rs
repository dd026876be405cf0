//! Group members on other clients, and another implementation of the brokers, each in a process of its own.

mod kfake;
pub(crate) mod programs;
mod reporting;

use std::ffi::OsString;
use std::fs::{self, File};

pub use self::kfake::Kfake;
pub use self::reporting::{ReportedRecord, Reporter, ReportingPeer};
use crate::process::{Scratch, Server};
use crate::{Cluster, soon};

/// A client library, and how a member on it is set up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library<'a> {
    /// sarama, with flags of `go/main.go` such as `-assignor=range`.
    Sarama(&'a [&'a str]),
    /// franz-go, with flags of `go/main.go`.
    FranzGo(&'a [&'a str]),
    /// kafkajs, with its one assignor.
    KafkaJs,
}

/// A member that prints the value of each record. It is killed when it is dropped, and its log is
/// shown if the test is failing then.
pub struct Peer {
    process: Server,
    dir: Scratch,
}

impl Peer {
    /// Starts a member on `library`. The first use on a machine downloads and builds the library.
    pub async fn join(
        library: Library<'_>,
        kafka: &Cluster,
        group: &str,
        topic: &str,
        client_id: &str,
    ) -> Self {
        let brokers = kafka.bootstrap();
        let go = async |name, flags: &[&str]| {
            let mut line = vec![programs::go().await.into()];
            let args = [
                ["-library", name],
                ["-brokers", &brokers],
                ["-group", group],
                ["-topic", topic],
                ["-client-id", client_id],
            ];
            line.extend(args.iter().flatten().chain(flags).map(OsString::from));
            line
        };
        let line = match library {
            Library::Sarama(flags) => go("sarama", flags).await,
            Library::FranzGo(flags) => go("franz-go", flags).await,
            Library::KafkaJs => {
                let mut line = vec!["node".into(), programs::node().await.into()];
                line.extend([&brokers, group, topic, client_id].map(OsString::from));
                line
            }
        };
        Self::spawn(&line)
    }

    pub(crate) fn spawn(line: &[OsString]) -> Self {
        let dir = Scratch::new();
        let create = |name| File::create(dir.path().join(name)).unwrap();
        let process = Server::spawn_to(line, create("values"), create("log"));
        Self { process, dir }
    }

    /// The values that it has handled so far.
    pub fn values(&self) -> Vec<String> {
        let printed = self.read("values");
        let lines = printed.split_inclusive('\n');
        let complete = lines.filter_map(|line| line.strip_suffix('\n'));
        complete.map(str::to_owned).collect()
    }

    /// Makes it commit and leave its group, and returns all the values that it handled.
    pub async fn stop(mut self) -> Vec<String> {
        /// How a JVM exits after SIGTERM, once its shutdown hooks have run.
        const JVM_TERMINATED: i32 = 143;
        assert_eq!(self.process.exit_status(), None, "the peer ended early");
        self.process.signal("TERM");
        soon("the peer to end", async || self.process.has_ended()).await;
        let status = self.process.exit_status().unwrap();
        let is_clean = matches!(status.code(), Some(0 | JVM_TERMINATED));
        assert!(is_clean, "the peer ended with {status}");
        self.values()
    }

    fn read(&self, name: &str) -> String {
        let bytes = fs::read(self.dir.path().join(name)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.read("log");
            let start = log.ceil_char_boundary(log.len().saturating_sub(6000));
            eprintln!("--- log of a peer ---\n{}", &log[start..]);
        }
    }
}
