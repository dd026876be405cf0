//! What the cluster holds, learnt without the client under test: the logs through kcat, and the
//! groups' offsets through the harness's own requests.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use steady_kafka_integration_tests::{Cluster, Kcat};
use steady_kafka_simulation::checker::{Aftermath, Commit};
use steady_kafka_simulation::history::{Group, History, Partition, Topic};
use tokio::time::{sleep, timeout};

/// kcat's client id, which is exempt from the quota.
pub const CLIENT_ID: &str = "witness";

pub struct Witness<'a> {
    kafka: &'a Cluster,
    history: &'a History,
    /// When each commit was first seen.
    commits: BTreeMap<(Group, Partition, i64), Duration>,
}

impl<'a> Witness<'a> {
    pub fn new(kafka: &'a Cluster, history: &'a History) -> Self {
        Self {
            kafka,
            history,
            commits: BTreeMap::new(),
        }
    }

    /// The sooner a commit is seen, the less time there is for the work that it passed to be done.
    pub async fn follow_commits(&mut self) -> Infallible {
        loop {
            // The coordinator may be frozen or gone.
            let _ = timeout(Duration::from_secs(3), self.note_commits()).await;
            sleep(Duration::from_millis(400)).await;
        }
    }

    async fn note_commits(&mut self) {
        for group in [Group::Members, Group::Pipes] {
            for &topic in group.topics() {
                let offsets = self.kafka.committed(group.name(), topic.name()).await;
                let now = self.history.now();
                for (index, offset) in (0..).zip(offsets) {
                    let Some(offset) = offset else { continue };
                    let commit = (group, (topic, index), offset);
                    self.commits.entry(commit).or_insert(now);
                }
            }
        }
    }

    /// An open transaction hides all that follows it from [`read`](Self::read).
    pub async fn sees_open_transactions(&self) -> bool {
        for topic in Topic::ALL.map(Topic::name) {
            if self.kafka.stable_offsets(topic).await != self.kafka.end_offsets(topic).await {
                return true;
            }
        }
        false
    }

    /// The committed records of every topic, and each commit that has been seen.
    pub async fn read(&mut self) -> Aftermath {
        let mut aftermath = Aftermath::default();
        for topic in Topic::ALL {
            read_topic(self.kafka.kcat(), topic, &mut aftermath).await;
        }
        self.note_commits().await;
        for (&(group, partition, offset), &at) in &self.commits {
            aftermath.commits.push(Commit {
                at,
                group,
                partition,
                offset,
            });
        }
        aftermath
    }
}

/// Adds the committed records of one topic to `aftermath`.
pub async fn read_topic(kcat: Kcat, topic: Topic, aftermath: &mut Aftermath) {
    let kcat = kcat.args([
        &format!("-Xclient.id={CLIENT_ID}"),
        "-Xisolation.level=read_committed",
        "-Xcheck.crcs=true",
        "-Xfetch.wait.max.ms=20",
    ]);
    let args = ["-C", "-t", topic.name(), "-eq", "-f", "%p %o %s\n"];
    let output = kcat.run(&args, b"").await;
    for line in String::from_utf8_lossy(&output).lines() {
        let (index, rest) = line.split_once(' ').unwrap();
        let (offset, value) = rest.split_once(' ').unwrap();
        let place = ((topic, index.parse().unwrap()), offset.parse().unwrap());
        aftermath.add(place, value.as_bytes());
    }
}
