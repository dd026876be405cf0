//! Apache's console producer and consumer, and with them the Java client, as witnesses.

use std::ffi::OsString;

use crate::version::*;
use crate::{Peer, java};

/// The console tools of one release, set up for one cluster. Every method panics if its tool fails.
pub struct Console {
    bootstrap: String,
    version: Version,
    args: Vec<String>,
}

impl Console {
    /// The tools of `version`, for the cluster at `bootstrap`.
    pub fn new(bootstrap: &str, version: Version) -> Self {
        Self {
            bootstrap: bootstrap.to_owned(),
            version,
            args: Vec::new(),
        }
    }

    /// Adds arguments to every run, such as `["--group", "billing"]`.
    #[must_use]
    pub fn args<'a>(mut self, args: impl IntoIterator<Item = &'a str>) -> Self {
        self.args.extend(args.into_iter().map(str::to_owned));
        self
    }

    /// Stores one record for each line.
    pub async fn produce(&self, topic: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        let main = match self.version {
            v if v >= V4_4 => "org.apache.kafka.tools.ConsoleProducer",
            _ => "kafka.tools.ConsoleProducer",
        };
        let brokers = if self.version >= V2_8 {
            "--bootstrap-server"
        } else {
            "--broker-list"
        };
        let mut args = vec![brokers, &self.bootstrap, "--topic", topic];
        // The defaults are no acknowledgement on old releases, and 1.5 s of patience on all.
        args.extend([
            "--request-required-acks",
            "-1",
            "--request-timeout-ms",
            "30000",
        ]);
        args.extend(self.args.iter().map(String::as_str));
        let input: String = lines
            .into_iter()
            .map(|line| format!("{}\n", line.as_ref()))
            .collect();
        java::run(self.version, main, &args, input.as_bytes()).await;
    }

    /// Joins a group, reads `count` records and returns the lines printed for them.
    /// A group without offsets starts at the beginning.
    pub async fn consume(&self, topic: &str, count: usize) -> Vec<String> {
        let (main, mut args) = self.consumer(topic);
        let count = count.to_string();
        args.extend(["--max-messages", &count]);
        let output = java::run(self.version, main, &args, b"").await;
        String::from_utf8(output)
            .unwrap()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// Joins a group, and stays. A partition without an offset starts at its beginning.
    pub async fn join(&self, group: &str, topic: &str) -> Peer {
        let (main, args) = self.consumer(topic);
        let mut line = java::command_line(self.version, "WARN").await;
        line.extend([main, "--group", group].map(OsString::from));
        line.extend(args.into_iter().map(OsString::from));
        Peer::spawn(&line)
    }

    /// The console consumer's class and arguments.
    fn consumer<'a>(&'a self, topic: &'a str) -> (&'static str, Vec<&'a str>) {
        let main = match self.version {
            v if v >= V3_9 => "org.apache.kafka.tools.consumer.ConsoleConsumer",
            _ => "kafka.tools.ConsoleConsumer",
        };
        let mut args = vec!["--bootstrap-server", &self.bootstrap, "--topic", topic];
        args.push("--from-beginning");
        if self.version < V0_10_2 {
            args.push("--new-consumer");
        }
        args.extend(self.args.iter().map(String::as_str));
        (main, args)
    }
}
