//! A cluster that is somebody else's: a test may only add to it under names of its own, and what it
//! has added is removed when it ends, passed or failed.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Mutex;
use std::time::Duration;

use futures::FutureExt;
use steady_kafka::admin::{Admin, ConfigChanges, ConfigResource, NewTopic, OffsetAt};
use steady_kafka::{
    Client, Error, ErrorKind, Message, Position, Producer, Reader, Record, TopicPartition,
};

use crate::{Cluster, Kfake, PATIENCE, V4_4, in_time, soon};

/// Names a running cluster, by its bootstrap addresses or by the path of a `.properties` file.
pub const CLUSTER_VARIABLE: &str = "STEADY_KAFKA_CLUSTER";

const GROUP_ID_NOT_FOUND: i16 = 69;

/// Any cluster, as a client sees it.
pub struct AnyCluster {
    client: Client,
    admin: Admin,
    locator: String,
    prefix: String,
    topics: Mutex<Vec<String>>,
    groups: Mutex<Vec<String>>,
}

impl AnyCluster {
    /// Runs a test on the cluster that [`CLUSTER_VARIABLE`] names, or else on the shared 4.4 broker.
    pub async fn lend(test: impl AsyncFnOnce(&Self)) {
        let locator = match std::env::var_os(CLUSTER_VARIABLE).filter(|value| !value.is_empty()) {
            Some(value) => value.into_string().expect("the variable is UTF-8"),
            None => Cluster::shared(V4_4).await.bootstrap(),
        };
        Self::lend_through(Self::connect(&locator).await, locator, test).await;
    }

    /// Runs a test on a cluster of kfake.
    pub async fn lend_kfake(kfake: Kfake, test: impl AsyncFnOnce(&Self)) {
        let locator = kfake.bootstrap().await;
        Self::lend_through(Self::connect(&locator).await, locator, test).await;
    }

    /// A client of the cluster that a value of [`CLUSTER_VARIABLE`] names.
    pub async fn connect(locator: &str) -> Client {
        let builder = match locator.ends_with(".properties") {
            true => Client::builder().properties_file(locator),
            false => Ok(Client::builder().bootstrap(locator)),
        };
        let connected = async { builder?.connect().await }.await;
        connected.unwrap_or_else(|error| panic!("the cluster at {locator}: {error}"))
    }

    /// [`lend`](Self::lend) for the cluster behind a client.
    pub async fn lend_through(client: Client, locator: String, test: impl AsyncFnOnce(&Self)) {
        let cluster = Self {
            admin: Admin::new(&client).retry_for(PATIENCE),
            prefix: format!("steady-test-{:016x}", RandomState::new().hash_one(())),
            client,
            locator,
            topics: Mutex::default(),
            groups: Mutex::default(),
        };
        let ended = AssertUnwindSafe(test(&cluster)).catch_unwind().await;
        cluster.clean_up().await;
        ended.unwrap_or_else(|panic| resume_unwind(panic));
    }

    /// A client with default settings.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Its administration.
    pub fn admin(&self) -> &Admin {
        &self.admin
    }

    /// The value of [`CLUSTER_VARIABLE`] that leads a child process here.
    pub fn locator(&self) -> &str {
        &self.locator
    }

    /// A name of this test's own. For a transactional id, which Kafka lets expire by itself.
    pub fn name(&self, name: &str) -> String {
        format!("{}-{name}", self.prefix)
    }

    /// The id of a group, which will be deleted.
    pub fn group(&self, name: &str) -> String {
        self.groups.lock().unwrap().push(self.name(name));
        self.name(name)
    }

    /// The name of a topic, which will be deleted if the test creates it.
    pub fn topic_name(&self, name: &str) -> String {
        self.topics.lock().unwrap().push(self.name(name));
        self.name(name)
    }

    /// Creates a topic, waits until its leaders answer, and returns its name.
    pub async fn topic(&self, name: &str, partitions: u32) -> String {
        let name = self.topic_name(name);
        let topic = NewTopic::new(&name).partitions(partitions);
        self.admin.create_topics([topic]).await.all().unwrap();
        soon("the leaders", async || {
            let ends =
                (0..partitions as i32).map(|p| (TopicPartition::new(&name, p), OffsetAt::End));
            self.admin.list_offsets(ends).await.all().is_ok()
        })
        .await;
        name
    }

    /// Stores a record for each line. What comes before a colon is its key.
    pub async fn produce(&self, topic: &str, lines: impl IntoIterator<Item: AsRef<str>>) {
        self.produce_with(topic, &[], lines).await;
    }

    /// [`produce`](Self::produce) with the same headers on every record.
    pub async fn produce_with(
        &self,
        topic: &str,
        headers: &[(&str, &str)],
        lines: impl IntoIterator<Item: AsRef<str>>,
    ) {
        let producer = Producer::builder(&self.client).build().unwrap();
        for line in lines {
            let record = match line.as_ref().split_once(':') {
                Some((key, value)) => Record::to(topic).key(key).value(value),
                None => Record::to(topic).value(line.as_ref()),
            };
            let record =
                (headers.iter()).fold(record, |record, (name, value)| record.header(name, value));
            drop(producer.enqueue(record).await.unwrap());
        }
        producer.close(PATIENCE).await.unwrap();
    }

    /// The committed records of a topic, by partition and offset.
    pub async fn read(&self, topic: &str) -> Vec<Message> {
        let builder = Reader::builder(&self.client).topic(topic);
        let builder = builder.from(Position::Beginning).stop_at_end();
        let (mut reader, mut messages) = (builder.open().await.unwrap(), Vec::new());
        while let Some(message) = in_time("a record", reader.recv()).await.unwrap() {
            messages.push(message);
        }
        messages.sort_by_key(|message| (message.partition(), message.offset()));
        messages
    }

    /// The values of [`read`](Self::read) as text, once there are at least `count`. A transaction's
    /// records show a moment after its commit.
    pub async fn values(&self, topic: &str, count: usize) -> Vec<String> {
        let mut messages = Vec::new();
        soon("the records", async || {
            messages = self.read(topic).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
            messages.len() >= count
        })
        .await;
        let text = |message: &Message| String::from_utf8_lossy(message.value().unwrap()).into();
        messages.iter().map(text).collect()
    }

    /// What a group has committed.
    pub async fn committed(&self, group: &str) -> BTreeMap<TopicPartition, i64> {
        self.admin.group_offsets(group).await.unwrap()
    }

    /// The settings that a group has of its own. There are none before Kafka 4.0.
    pub async fn group_overrides(&self, group: &str) -> Vec<(String, String)> {
        let found = self
            .admin
            .describe_configs([ConfigResource::Group(group.into())]);
        let entries = found
            .await
            .all()
            .into_iter()
            .flat_map(BTreeMap::into_values);
        (entries.flatten().filter(|entry| entry.is_override()))
            .map(|entry| (entry.name().to_owned(), entry.value().unwrap().to_owned()))
            .collect()
    }

    /// Sets one of a group's settings, and waits until a broker shows it.
    pub async fn configure_group(&self, group: &str, name: &str, value: &str) {
        let change = (
            ConfigResource::Group(group.into()),
            ConfigChanges::new().set(name, value),
        );
        self.admin.alter_configs([change]).await.all().unwrap();
        let setting = (name.to_owned(), value.to_owned());
        soon(name, async || {
            self.group_overrides(group).await.contains(&setting)
        })
        .await;
    }

    async fn clean_up(&self) {
        let [groups, topics] = [&self.groups, &self.topics].map(|all| all.lock().unwrap().clone());
        for group in &groups {
            let is_missing = |error: Error| error.code() == Some(GROUP_ID_NOT_FOUND);
            soon(&format!("group {group} to be deleted"), async || {
                // A member that was killed, or a static one, has not left.
                if let Ok(described) = self.admin.describe_groups([group]).await.all() {
                    let members = described[group].members().iter().map(|member| member.id());
                    drop(self.admin.remove_members(group, members).await);
                }
                let deleted = self.admin.delete_groups([group]).await.all();
                deleted.err().is_none_or(is_missing)
            })
            .await;
            // A group's settings outlast it.
            for (name, _) in self.group_overrides(group).await {
                let change = (
                    ConfigResource::Group(group.clone()),
                    ConfigChanges::new().unset(name),
                );
                self.admin.alter_configs([change]).await.all().unwrap();
            }
        }
        let is_missing = |error: Error| error.kind() == ErrorKind::UnknownTopic;
        soon(&format!("{topics:?} to be deleted"), async || {
            let mut results = self.admin.delete_topics(&topics).await.into_iter();
            results.all(|(_, deleted)| deleted.err().is_none_or(is_missing))
        })
        .await;
    }
}
