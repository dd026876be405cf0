//! kcat, and with it librdkafka, as a witness.

use std::ffi::OsString;

use serde_json::Value;

use crate::{Peer, V0_9, Version, process};

/// kcat, set up for one cluster. Every method panics if kcat fails.
pub struct Kcat {
    line: Vec<OsString>,
}

/// A record as kcat saw it. Keys, values and headers must be text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct KcatRecord {
    pub partition: i32,
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub key: Option<String>,
    pub value: Option<String>,
    pub headers: Vec<(String, Option<String>)>,
}

impl Kcat {
    /// For the cluster at `bootstrap`, whose oldest broker is of `version`.
    pub fn new(bootstrap: &str, version: Version) -> Self {
        // An empty configuration file keeps the user's own, and the brokers it names, out.
        let mut line = vec!["kcat", "-F", "/dev/null", "-b", bootstrap, "-m", "60"];
        if version == V0_9 {
            line.extend(["-X", "api.version.request=false"]);
            line.extend(["-X", "broker.version.fallback=0.9.0"]);
            line.extend(["-X", "session.timeout.ms=10000"]);
        }
        Self {
            line: line.into_iter().map(OsString::from).collect(),
        }
    }

    /// Adds arguments to every run, such as `["-z", "lz4"]`, `["-K", ":"]` or `["-p", "0"]`.
    #[must_use]
    pub fn args<'a>(mut self, args: impl IntoIterator<Item = &'a str>) -> Self {
        self.line.extend(args.into_iter().map(OsString::from));
        self
    }

    /// Stores one record for each line.
    pub async fn produce(&self, topic: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        let input: String = lines
            .into_iter()
            .map(|line| format!("{}\n", line.as_ref()))
            .collect();
        // With more in flight, a retry could change the order.
        let args = ["-P", "-t", topic, "-X", "max.in.flight=1"];
        self.run(&args, input.as_bytes()).await;
    }

    /// Reads a topic to its end. The records are sorted by partition and offset.
    pub async fn consume(&self, topic: &str) -> Vec<KcatRecord> {
        let args = [
            "-C",
            "-t",
            topic,
            "-eqJ",
            "-X",
            "check.crcs=true",
            "-X",
            "fetch.wait.max.ms=20",
        ];
        let output = self.run(&args, b"").await;
        let lines = serde_json::Deserializer::from_slice(&output).into_iter();
        let mut records: Vec<_> = lines
            .map(|json| KcatRecord::from_json(&json.unwrap()))
            .collect();
        records.sort_by_key(|record| (record.partition, record.offset));
        records
    }

    /// The values of [`consume`](Self::consume), where none is null.
    pub async fn values(&self, topic: &str) -> Vec<String> {
        let records = self.consume(topic).await.into_iter();
        records
            .map(|record| record.value.expect("a value, not a tombstone"))
            .collect()
    }

    /// Joins a group, and stays. A partition without an offset starts at its beginning.
    pub fn join(self, group: &str, topic: &str) -> Peer {
        let kcat = self.args(["-X", "auto.offset.reset=earliest", "-u", "-G", group, topic]);
        Peer::spawn(&kcat.line)
    }

    /// Runs kcat with any arguments and returns what it printed.
    pub async fn run(&self, args: &[&str], input: &[u8]) -> Vec<u8> {
        let mut line = self.line.clone();
        line.extend(args.iter().map(OsString::from));
        process::run(&line, input)
            .await
            .unwrap_or_else(|why| panic!("{line:?}: {why}"))
    }
}

impl KcatRecord {
    fn from_json(json: &Value) -> Self {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let headers = json["headers"].as_array().map_or(&[][..], Vec::as_slice);
        Self {
            partition: json["partition"].as_i64().unwrap().try_into().unwrap(),
            offset: json["offset"].as_i64().unwrap(),
            timestamp: json["ts"].as_i64().filter(|&ms| ms > 0),
            key: text(&json["key"]),
            value: text(&json["payload"]),
            headers: headers
                .chunks(2)
                .map(|pair| (text(&pair[0]).unwrap(), text(&pair[1])))
                .collect(),
        }
    }
}
