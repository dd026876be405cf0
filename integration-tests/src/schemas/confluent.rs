//! Confluent's own serializers, from PyPI. `python/witness.py` runs them.

use std::ffi::OsString;
use std::process::Command;

use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::process;

const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/python");
const WITNESS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python/witness.py");

/// A serializer and a deserializer for the values of one topic. As is their default, the serializer
/// registers its schema. Each call starts Python, which takes about a second, so give it many values.
///
/// Values are JSON. Protobuf has its canonical mapping. Avro's unions are bare, and what JSON lacks
/// is an object with one member:
///
/// | Member | Value |
/// |---|---|
/// | `$bytes` | Hexadecimal digits |
/// | `$decimal`, `$uuid` | The usual text |
/// | `$date`, `$time`, `$datetime` | ISO 8601, as Python writes it |
/// | `$union` | `[branch, value]`, to choose the branch that is written |
#[derive(Clone, Debug)]
#[must_use]
pub struct Confluent(Value);

/// A key or value, and the headers of its record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Encoded {
    /// The key or value.
    pub bytes: Vec<u8>,
    /// Names and values.
    pub headers: Vec<(String, Vec<u8>)>,
}

impl From<Vec<u8>> for Encoded {
    fn from(bytes: Vec<u8>) -> Self {
        let headers = Vec::new();
        Self { bytes, headers }
    }
}

impl Confluent {
    /// For Avro, with the registry at `url`.
    pub fn avro(url: &str, topic: &str) -> Self {
        Self::new("avro", url, topic)
    }

    /// For JSON Schema.
    pub fn json(url: &str, topic: &str) -> Self {
        Self::new("json", url, topic)
    }

    /// For the message with this full name in the text of a `.proto` file, which `protoc` compiles.
    pub fn protobuf(url: &str, topic: &str, schema: &str, message: &str) -> Self {
        (Self::new("protobuf", url, topic).schema(schema)).set("message", message)
    }

    fn new(format: &str, url: &str, topic: &str) -> Self {
        Self(json!({
            "format": format, "url": url, "topic": topic, "is_key": false, "schema": null,
            "references": [], "imports": {}, "message": "", "strategy": "TOPIC",
            "header_framing": false, "config": {},
        }))
    }

    /// The schema to write with, and the reader's schema. Without one it reads with the writer's.
    pub fn schema(self, text: &str) -> Self {
        self.set("schema", text)
    }

    /// Adds a reference to an Avro schema or a JSON Schema.
    pub fn reference(mut self, name: &str, subject: &str, version: u32) -> Self {
        (self.0["references"].as_array_mut().unwrap()).push(json!([name, subject, version]));
        self
    }

    /// Adds a `.proto` file that the schema imports.
    pub fn import(mut self, name: &str, text: &str) -> Self {
        self.0["imports"][name] = text.into();
        self
    }

    /// Works on keys.
    pub fn keys(self) -> Self {
        self.set("is_key", true)
    }

    /// The subject strategy: `TOPIC`, `RECORD` or `TOPIC_RECORD`.
    pub fn strategy(self, name: &str) -> Self {
        self.set("strategy", name)
    }

    /// Names the schema by its GUID, in a header. srfake gives no GUID for a registration, so with
    /// it the schema must be registered already, and `auto.register.schemas` be false.
    pub fn header_framing(self) -> Self {
        self.set("header_framing", true)
    }

    /// Sets one of their properties, such as `use.latest.version`.
    pub fn config(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0["config"][key] = value.into();
        self
    }

    /// What the serializer makes of each value. Panics if it fails.
    pub async fn encode(&self, values: &[Value]) -> Vec<Encoded> {
        let records = self
            .ask("encode", values.into())
            .await
            .unwrap_or_else(failed);
        let decode = |mut record: Value| Encoded {
            bytes: serde_json::from_value(record["bytes"].take()).unwrap(),
            headers: serde_json::from_value(record["headers"].take()).unwrap(),
        };
        records.into_iter().map(decode).collect()
    }

    /// What the deserializer makes of each record. Panics if it fails.
    pub async fn decode(&self, records: &[Encoded]) -> Vec<Value> {
        self.try_decode(records).await.unwrap_or_else(failed)
    }

    /// [`decode`](Self::decode) for records that it may refuse. The error holds what it printed.
    pub async fn try_decode(&self, records: &[Encoded]) -> Result<Vec<Value>, String> {
        let records = records.iter();
        let records = records.map(|it| json!({ "bytes": it.bytes, "headers": it.headers }));
        self.ask("decode", records.collect()).await
    }

    /// The `FileDescriptorSet` that `protoc` makes of the schema, as `main.proto`, and its imports.
    pub async fn descriptors(&self) -> Vec<u8> {
        let bytes = self
            .ask("descriptors", json!([]))
            .await
            .unwrap_or_else(failed);
        serde_json::from_value(bytes.into()).unwrap()
    }

    /// The `FileDescriptorSet` of the files that Confluent's clients import without a reference.
    pub async fn built_in_descriptors() -> Vec<u8> {
        Self::new("protobuf", "", "").descriptors().await
    }

    fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0[name] = value.into();
        self
    }

    async fn ask(&self, action: &str, items: Value) -> Result<Vec<Value>, String> {
        install().await;
        let request = self.clone().set("action", action).set("items", items).0;
        let line = [PYTHON, WITNESS].map(OsString::from);
        let answer = process::run(&line, request.to_string().as_bytes()).await?;
        Ok(serde_json::from_slice(&answer).unwrap())
    }
}

fn failed<T>(why: String) -> T {
    panic!("Confluent's serializers failed: {why}")
}

/// The first use on a machine downloads the packages, which has no deadline.
async fn install() {
    static INSTALLED: OnceCell<()> = OnceCell::const_new();
    let run = || Command::new(PYTHON).arg("-V").output().unwrap();
    let install = async || {
        let output = tokio::task::spawn_blocking(run).await.unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success(),
            "{said}\nscripts/test installs Python"
        );
    };
    INSTALLED.get_or_init(install).await;
}
