//! Groups that are shared with, or taken over from, real members on other clients.

mod commits;
mod fallback;
mod partitioners;
mod sharing;
mod sticky;
mod takeover;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use futures::future::try_join_all;
use steady_kafka::admin::{Admin, GroupInfo};
use steady_kafka::{Client, Consumer, ConsumerBuilder, GroupProtocol, Producer, Record, Start};
use steady_kafka_integration_tests::*;

use super::consumer::connect;
use crate::consuming::*;

const SARAMA: Library = Library::Sarama(&["-assignor=range"]);
const SARAMA_STICKY: Library = Library::Sarama(&["-assignor=sticky"]);
const SARAMA_COOPERATIVE: Library = Library::Sarama(&["-assignor=cooperative-sticky"]);
const FRANZ_GO: Library = Library::FranzGo(&["-assignor=cooperative-sticky"]);
const FRANZ_GO_KIP_848: Library = Library::FranzGo(&["-assignor=server"]);

/// Each member's partitions, by its client id.
type Assignments = BTreeMap<String, BTreeSet<i32>>;

/// A group and its one topic.
struct Group<'a> {
    kafka: &'a Cluster,
    client: Client,
    producer: Producer,
    id: String,
    topic: String,
    partitions: usize,
}

impl<'a> Group<'a> {
    async fn new(partitions: usize) -> Self {
        Self::on(Cluster::shared(V4_4).await, partitions).await
    }

    async fn on(kafka: &'a Cluster, partitions: usize) -> Self {
        let client = connect(kafka).await;
        let id = unique("mixed");
        // Some clients give up if the coordinator takes long to appear.
        kafka.coordinator(&id).await;
        Self {
            kafka,
            producer: Producer::builder(&client).build().unwrap(),
            client,
            id,
            topic: kafka.fresh_topic("mixed", partitions as i32).await,
            partitions,
        }
    }

    /// One of our members, with every setting at its default.
    fn consumer(&self, start: Start) -> ConsumerBuilder {
        Consumer::builder(&self.client, &self.id, start).topic(&self.topic)
    }

    /// The first member of a new classic group. By default it would make a group of KIP-848.
    fn classic_consumer(&self) -> ConsumerBuilder {
        self.consumer(Start::Earliest)
            .protocol(GroupProtocol::Classic)
    }

    async fn peer(&self, library: Library<'_>, client_id: &str) -> Peer {
        Peer::join(library, self.kafka, &self.id, &self.topic, client_id).await
    }

    async fn worker(&self, consumer: ConsumerBuilder, handled: &Handled) -> Worker {
        Worker::start(consumer.join().await.unwrap(), Duration::ZERO, handled)
    }

    /// Stores the numbers in the partitions in turn.
    async fn produce(&self, range: Range<usize>) {
        let send = async |number: usize| {
            let value = number.to_string();
            let record = Record::to(&self.topic).partition((number % self.partitions) as i32);
            self.producer.send(record.value(&value)).await
        };
        try_join_all(range.map(send)).await.unwrap();
    }

    async fn committed(&self) -> Vec<Option<i64>> {
        self.kafka.committed(&self.id, &self.topic).await
    }

    /// Waits until the group is stable, and `members` have equal shares of all partitions.
    async fn balanced(&self, members: usize) -> GroupInfo {
        let admin = Admin::new(&self.client);
        let mut group = None;
        soon(&format!("{members} members in {}", self.id), async || {
            let described = admin.describe_groups([&self.id]).await.all();
            group = described.ok().and_then(|mut all| all.remove(&self.id));
            group.as_ref().is_some_and(|group| {
                let shares = group.members().iter().map(|it| it.partitions().len());
                group.state() == "Stable" && shares.eq(vec![self.partitions / members; members])
            })
        })
        .await;
        group.unwrap()
    }

    /// What each member has, once the group is [`balanced`](Self::balanced).
    async fn assignments(&self, members: usize) -> Assignments {
        let group = self.balanced(members).await;
        let assignments = group.members().iter().map(|member| {
            let partitions = member.partitions().iter().map(|it| it.partition());
            (member.client_id().to_owned(), partitions.collect())
        });
        assignments.collect()
    }
}
