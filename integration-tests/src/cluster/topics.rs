//! Creating, growing, trimming and deleting topics. Each call returns once its effect is visible
//! on every live broker. Releases without the admin request get Apache's ZooKeeper tool instead.

use std::fmt::Display;

use super::{Cluster, inspect, unique};
use crate::wire::{Call, Reply, key};
use crate::{V0_10_2, V0_11, V1_1, java};

const TIMEOUT_MS: i32 = 10_000;

const UNKNOWN_TOPIC: i16 = 3;
const REQUEST_TIMED_OUT: i16 = 7;
const TOPIC_ALREADY_EXISTS: i16 = 36;
const INVALID_REPLICATION_FACTOR: i16 = 38;
const NOT_CONTROLLER: i16 = 41;

/// The plan of a topic: one partition with one replica, unless told otherwise.
#[must_use = "nothing happens until `create`"]
pub struct NewTopic<'a> {
    cluster: &'a Cluster,
    name: String,
    partitions: i32,
    replicas: i16,
    assignment: Vec<(i32, Vec<i32>)>,
    configs: Vec<(String, String)>,
}

impl NewTopic<'_> {
    /// The number of partitions.
    pub fn partitions(mut self, partitions: i32) -> Self {
        self.partitions = partitions;
        self
    }

    /// The replication factor.
    pub fn replicas(mut self, replicas: i16) -> Self {
        self.replicas = replicas;
        self
    }

    /// The brokers of each partition, leader first, instead of counts.
    pub fn assignment(mut self, partitions: &[&[i32]]) -> Self {
        self.assignment = (0..)
            .zip(partitions.iter().map(|brokers| brokers.to_vec()))
            .collect();
        self.partitions = partitions.len().try_into().unwrap();
        self
    }

    /// A topic setting, such as `min.insync.replicas`.
    pub fn config(mut self, name: &str, value: impl Display) -> Self {
        self.configs.push((name.to_owned(), value.to_string()));
        self
    }

    /// Creates the topic, waits until its leaders answer, and returns its name.
    pub async fn create(self) -> String {
        if self.cluster.version() < V0_10_2 {
            self.cluster.topic_tool(&self.name, &self.tool_args()).await;
        } else {
            let version = if self.cluster.version() < V0_11 { 0 } else { 2 };
            let error = |reply: &mut Reply| {
                if version == 2 {
                    reply.i32();
                }
                reply.only().i16()
            };
            self.cluster
                .administer(
                    &format!("creating {}", self.name),
                    || self.call(version),
                    error,
                )
                .await;
        }
        self.cluster.await_topic(&self.name, self.partitions).await;
        self.name
    }

    fn call(&self, version: i16) -> Call {
        let call = Call::new(key::CREATE_TOPICS, version)
            .i32(1)
            .string(&self.name);
        let call = match self.assignment.as_slice() {
            [] => call.i32(self.partitions).i16(self.replicas),
            _ => call.i32(-1).i16(-1),
        };
        let call = call
            .array(&self.assignment, |c, (index, brokers)| {
                c.i32(*index).array(brokers, |c, &id| c.i32(id))
            })
            .array(&self.configs, |c, (name, value)| {
                c.string(name).string(value)
            })
            .i32(TIMEOUT_MS);
        if version == 0 { call } else { call.i8(0) }
    }

    fn tool_args(&self) -> Vec<String> {
        let mut args = vec!["--create".to_owned()];
        if self.assignment.is_empty() {
            args.push(format!("--partitions={}", self.partitions));
            args.push(format!("--replication-factor={}", self.replicas));
        } else {
            let list = |brokers: &[i32]| {
                brokers
                    .iter()
                    .map(i32::to_string)
                    .collect::<Vec<_>>()
                    .join(":")
            };
            let lists: Vec<_> = self
                .assignment
                .iter()
                .map(|(_, brokers)| list(brokers))
                .collect();
            args.push(format!("--replica-assignment={}", lists.join(",")));
        }
        for (name, value) in &self.configs {
            args.extend(["--config".to_owned(), format!("{name}={value}")]);
        }
        args
    }
}

impl Cluster {
    /// Plans a topic.
    pub fn topic(&self, name: &str) -> NewTopic<'_> {
        NewTopic {
            cluster: self,
            name: name.to_owned(),
            partitions: 1,
            replicas: 1,
            assignment: Vec::new(),
            configs: Vec::new(),
        }
    }

    /// Creates a topic with a [`unique`] name, and returns that.
    pub async fn fresh_topic(&self, prefix: &str, partitions: i32) -> String {
        self.topic(&unique(prefix))
            .partitions(partitions)
            .create()
            .await
    }

    /// Raises a topic's number of partitions to `total`.
    pub async fn grow_topic(&self, topic: &str, total: i32) {
        if self.version() < V1_1 {
            self.topic_tool(
                topic,
                &["--alter".to_owned(), format!("--partitions={total}")],
            )
            .await;
        } else {
            let call = || {
                Call::new(key::CREATE_PARTITIONS, 0)
                    .i32(1)
                    .string(topic)
                    .i32(total)
                    .i32(-1)
                    .i32(TIMEOUT_MS)
                    .i8(0)
            };
            self.administer(&format!("growing {topic}"), call, |r| {
                (r.i32(), r.only().i16()).1
            })
            .await;
        }
        self.await_topic(topic, total).await;
    }

    /// Deletes a topic. A client that goes on naming it to an old broker creates it again.
    pub async fn delete_topic(&self, topic: &str) {
        if self.version() < V0_11 {
            self.topic_tool(topic, &["--delete".to_owned()]).await;
        } else {
            let call = || {
                Call::new(key::DELETE_TOPICS, 1)
                    .i32(1)
                    .string(topic)
                    .i32(TIMEOUT_MS)
            };
            self.administer(&format!("deleting {topic}"), call, |r| {
                (r.i32(), r.only().i16()).1
            })
            .await;
        }
        self.until(&format!("{topic} to vanish"), || self.all_list(topic, 0))
            .await;
    }

    /// Deletes a partition's records below the offset `before`. Needs 0.11.
    pub async fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        assert!(
            self.version() >= V0_11,
            "Kafka {} cannot delete records",
            self.version()
        );
        let ask = || async {
            let leader = self.leaders(topic).await[partition as usize]?;
            let call = Call::new(key::DELETE_RECORDS, 0)
                .partition(topic, partition)
                .i64(before);
            let mut r = call.i32(TIMEOUT_MS).send(self.broker(leader).port).await?;
            let (_throttle, _low_watermark, error) = (r.i32(), r.partition().i64(), r.i16());
            (error == 0).then_some(())
        };
        self.until(&format!("deleting records of {topic}"), ask)
            .await;
    }

    /// Sets one of a group's settings, such as `share.auto.offset.reset`. Needs 4.0.
    pub async fn configure_group(&self, group: &str, name: &str, value: &str) {
        const GROUP: i8 = 32;
        let call = || {
            let resource = Call::new(key::INCREMENTAL_ALTER_CONFIGS, 0)
                .i32(1)
                .i8(GROUP);
            resource
                .string(group)
                .i32(1)
                .string(name)
                .i8(0)
                .string(value)
                .i8(0)
        };
        self.administer(&format!("setting {name}"), call, |r| {
            (r.i32(), r.i32(), r.i16()).2
        })
        .await;
        let shows = || async {
            for port in self.live_ports() {
                let call = Call::new(key::DESCRIBE_CONFIGS, 1).i32(1).i8(GROUP);
                let call = call.string(group).i32(1).string(name).i8(0);
                let mut r = call.send(port).await?;
                let _head = (r.i32(), r.i32(), r.i16(), r.string(), r.i8(), r.string());
                (r.only().string() == value).then_some(())?;
            }
            Some(())
        };
        self.until(&format!("{name} to show"), shows).await;
    }

    async fn await_topic(&self, topic: &str, partitions: i32) {
        self.until(&format!("{topic} to be listed"), || {
            self.all_list(topic, partitions)
        })
        .await;
        self.end_offsets(topic).await;
    }

    /// Whether every live broker lists that many partitions with a leader.
    async fn all_list(&self, topic: &str, partitions: i32) -> Option<()> {
        for port in self.live_ports() {
            let placements = inspect::metadata(port)
                .await?
                .topics
                .remove(topic)
                .unwrap_or_default();
            let led = placements
                .iter()
                .all(|placement| placement.leader.is_some());
            (led && placements.len() == partitions as usize).then_some(())?;
        }
        Some(())
    }

    /// Offers a request to each broker until the controller takes it.
    async fn administer(
        &self,
        what: &str,
        call: impl Fn() -> Call,
        error: impl Fn(&mut Reply) -> i16,
    ) {
        let ask = || async {
            for port in self.live_ports() {
                match error(&mut call().send(port).await?) {
                    // The caller waits for the effect, so a slow or a repeated request is as good.
                    0 | REQUEST_TIMED_OUT | TOPIC_ALREADY_EXISTS => return Some(()),
                    NOT_CONTROLLER | INVALID_REPLICATION_FACTOR | UNKNOWN_TOPIC => {}
                    code => panic!("{what} failed with error code {code}\n{}", self.logs()),
                }
            }
            None
        };
        self.until(what, ask).await;
    }

    async fn topic_tool(&self, topic: &str, more: &[String]) {
        let zookeeper = format!("127.0.0.1:{}", self.controller_port);
        let mut args = vec!["--zookeeper", &zookeeper, "--topic", topic];
        args.extend(more.iter().map(String::as_str));
        let run = || async {
            match java::try_run(self.version(), "kafka.admin.TopicCommand", &args, b"").await {
                Ok(_) => Some(()),
                // A broker answers a moment before it has registered.
                Err(why) if why.contains("larger than available brokers") => None,
                Err(why) => panic!("kafka-topics {args:?}: {why}"),
            }
        };
        self.until("enough brokers for the topic", run).await;
    }
}
