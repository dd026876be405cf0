//! The topic of one run, and the checks that the run did its work.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use steady_kafka::TopicPartition;
use steady_kafka::admin::{NewTopic, OffsetAt};

use crate::broker::Broker;
use crate::workload::Workload;

/// How many records are read back.
const SAMPLE: i64 = 5000;

pub struct Topic<'a> {
    pub name: String,
    broker: &'a Broker,
    workload: &'a Workload,
}

impl<'a> Topic<'a> {
    /// Lends `work` a new topic, and deletes it whether that succeeds or fails.
    pub async fn with<T>(
        broker: &'a Broker,
        workload: &'a Workload,
        work: impl AsyncFnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let topic = Self {
            name: unique_name(),
            broker,
            workload,
        };
        let plan = NewTopic::new(&topic.name)
            .partitions(workload.partitions)
            .config("file.delete.delay.ms", "0");
        broker.admin.create_topics([plan]).await.all()?;
        // Every partition has a leader once it can say where it ends.
        let result = async {
            topic.ends().await?;
            work(&topic).await
        }
        .await;
        let deleted = broker.admin.delete_topics([&topic.name]).await.all();
        let value = result?;
        deleted?;
        broker.await_removal(&topic.name).await;
        Ok(value)
    }

    async fn ends(&self) -> Result<BTreeMap<TopicPartition, i64>> {
        let places = (0..)
            .take(self.workload.partitions as usize)
            .map(|index| (TopicPartition::new(&self.name, index), OffsetAt::End));
        Ok(self.broker.admin.list_offsets(places).await.all()?)
    }

    /// Checks that the log has as many records as were sent. Then kcat, which shares no code with
    /// steady-kafka, reads the end of the longest partition.
    pub async fn check_log(&self, values: &[String]) -> Result<()> {
        let (ends, sent) = (self.ends().await?, self.workload.records);
        let stored: i64 = ends.values().sum();
        ensure!(
            stored as u64 == sent,
            "the log has {stored} records of {sent}"
        );

        let (longest, &end) = ends
            .iter()
            .max_by_key(|(_, end)| **end)
            .context("no partition")?;
        let count = end.min(SAMPLE);
        let flags = format!(
            "-C -q -e -K = -X check.crcs=true -X fetch.wait.max.ms=10 -t {} -p {} -o {}",
            self.name,
            longest.partition(),
            end - count
        );
        let flags: Vec<_> = flags.split(' ').collect();
        let text = String::from_utf8(self.broker.kcat().run(&flags, b"").await)?;
        let read = text.lines().count();
        ensure!(read as i64 == count, "kcat read {read} records of {count}");
        check_order(&text, values, self.workload.keys)
    }

    pub async fn check_committed(&self, group: &str) -> Result<()> {
        let committed: i64 = self.broker.admin.group_offsets(group).await?.values().sum();
        let all = self.workload.records;
        ensure!(
            committed as u64 == all,
            "the group committed {committed} records of {all}"
        );
        Ok(())
    }

    /// The size of one replica of each partition.
    pub async fn bytes(&self) -> Result<i64> {
        let brokers = self.broker.admin.describe_log_dirs().await?.all()?;
        let sizes: BTreeMap<_, _> = (brokers.values().flatten())
            .flat_map(|dir| dir.replicas())
            .filter(|replica| replica.partition().topic() == self.name)
            .map(|replica| (replica.partition().partition(), replica.bytes()))
            .collect();
        Ok(sizes.values().sum())
    }
}

/// For a topic or a group.
pub fn unique_name() -> String {
    format!("steady-bench-{:016x}", fastrand::u64(..))
}

/// Keys and values are both sent in a cycle, so each value of a key tells which must come next.
/// That finds a record that is altered, lost, repeated or out of order.
fn check_order(lines: &str, values: &[String], keys: usize) -> Result<()> {
    let places: BTreeMap<_, _> = values.iter().map(String::as_str).zip(0..).collect();
    let mut latest = BTreeMap::new();
    for line in lines.lines() {
        let (key, &place) = (line.split_once('='))
            .and_then(|(key, value)| Some((key.strip_prefix("key-")?, places.get(value)?)))
            .with_context(|| format!("the log has a record that was not sent: {line:?}"))?;
        if let Some(before) = latest.insert(key, place) {
            ensure!(
                (before + keys) % values.len() == place,
                "key-{key} is out of sequence"
            );
        }
    }
    Ok(())
}
