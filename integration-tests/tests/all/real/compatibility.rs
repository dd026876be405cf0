//! Keeps the table in `docs/compatibility.md` true, by trying each of its cells.

use std::time::UNIX_EPOCH;

use steady_kafka::{
    Client, Compression, Consumer, ConsumerBuilder, ErrorKind, GroupProtocol, Position, Producer,
    Reader, Record, Result, ShareConsumer, Start,
};
use steady_kafka_client::internal;
use steady_kafka_integration_tests::*;
use steady_kafka_protocol::{LeaderEpoch, TopicId};

use super::consumer::connect;

const PAGE: &str = include_str!("../../../../docs/compatibility.md");

fn cells(line: &str) -> Vec<&str> {
    line.split('|').map(str::trim).collect()
}

async fn column_is_true(version: Version) {
    let table = PAGE
        .lines()
        .skip_while(|line| !line.starts_with("| Feature"));
    let table: Vec<_> = table
        .take_while(|line| !line.is_empty())
        .map(cells)
        .collect();
    let column = table[0]
        .iter()
        .position(|cell| *cell == version.to_string())
        .unwrap();
    let kafka = Cluster::shared(version).await;
    let trial = Trial {
        client: connect(kafka).await,
        topic: kafka.fresh_topic("table", 1).await,
    };
    assert!(table.len() > 10);
    for row in &table[2..] {
        let found = match in_time(row[1], trial.has(row[1])).await {
            Ok(true) => "yes",
            Ok(false) => "no",
            Err(error) if error.kind() == ErrorKind::Unsupported => "no",
            Err(error) => panic!("{}: {error}", row[1]),
        };
        assert_eq!(found, row[column], "{} on {version}", row[1]);
    }
}

struct Trial {
    client: Client,
    topic: String,
}

impl Trial {
    async fn has(&self, feature: &str) -> Result<bool> {
        let Self { client, topic } = self;
        let record = || Record::to(topic).value("value");
        let member = || Consumer::builder(client, unique("g"), Start::Earliest).topic(topic);
        let metadata = async || {
            let view = internal::cluster(client)
                .describe(Some(&[topic.as_str().into()]))
                .await?;
            view.topic(topic).cloned()
        };
        match feature {
            "Groups and commits" => {
                self.send(Compression::None, record()).await?;
                consumes(member()).await
            }
            "gzip, snappy, lz4" => {
                self.send(Compression::Gzip, record()).await?;
                self.send(Compression::Snappy, record()).await?;
                self.send(Compression::Lz4, record()).await
            }
            "Timestamps" => {
                self.send(Compression::None, record().timestamp_millis(1))
                    .await
            }
            "Starting at a time" => {
                let reader = Reader::builder(client)
                    .topic(topic)
                    .from(Position::Time(UNIX_EPOCH));
                Ok(reader.open().await?.recv().await?.is_some())
            }
            "Cluster identity" => Ok(client.cluster_id().is_some()),
            "Headers" => {
                self.send(Compression::None, record().header("name", "value"))
                    .await
            }
            "Idempotence" => {
                let guarantees = Producer::builder(client).build()?.guarantees(topic).await?;
                Ok(guarantees.idempotence())
            }
            "Transactions" => {
                let mut producer = Producer::builder(client)
                    .transactional(unique("id"))
                    .await?;
                let transaction = producer.begin().await?;
                transaction.enqueue(record()).await?;
                transaction.commit().await.map(|()| true)
            }
            "zstd" => self.send(Compression::Zstd, record()).await,
            "Static membership" => consumes(member().instance_id("a")).await,
            "Leader epochs" => Ok(metadata().await?.partitions[0].epoch != LeaderEpoch::NONE),
            "Topic ids" => Ok(metadata().await?.id != TopicId::NONE),
            "Consumer protocol" => consumes(member().protocol(GroupProtocol::Consumer)).await,
            "Share groups" => {
                let consumer = ShareConsumer::builder(client, unique("g"))
                    .topic(topic)
                    .join()
                    .await?;
                consumer.close(PATIENCE).await.map(|()| true)
            }
            _ => panic!("the row {feature:?} has no trial"),
        }
    }

    async fn send(&self, compression: Compression, record: Record<'_>) -> Result<bool> {
        let producer = Producer::builder(&self.client)
            .compression(compression)
            .build()?;
        producer.send(record).await.map(|_| true)
    }
}

async fn consumes(member: ConsumerBuilder) -> Result<bool> {
    let mut consumer = member.join().await?;
    consumer.recv().await?.unwrap().ack();
    consumer.close(PATIENCE).await.map(|()| true)
}

#[tokio::test]
async fn the_table_of_features_is_true() {
    for version in [V0_9, V0_10_2, V0_11, V2_8, V3_9, V4_4] {
        column_is_true(version).await;
    }
}
