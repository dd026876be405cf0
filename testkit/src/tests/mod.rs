//! The cluster as a bare connection sees it, on paused time.

mod consumer_groups;
mod controls;
mod faults;
mod groups;
mod links;
mod logs;
mod offsets;
mod processes;
mod quotas;
mod share_partitions;

use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use proptest::test_runner::{Config, RngSeed};
use steady_kafka_client::simulation::{Address, Network, Stream};
use steady_kafka_protocol::messages::{FetchRequest, ProduceRequest, fetch, produce};
use steady_kafka_protocol::{ErrorCode, Request, frame};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::model::Batch;
use crate::net::MemoryNetwork;
use crate::{TestCluster, TestRecord};

const HOUR: Duration = Duration::from_secs(3600);

struct Peer(Box<dyn Stream>);

impl Peer {
    async fn at(cluster: &TestCluster, address: &str) -> io::Result<Self> {
        let address = &Address::parse_list(address).unwrap()[0];
        MemoryNetwork(cluster.shared.clone())
            .connect(address)
            .await
            .map(Self)
    }

    async fn to(cluster: &TestCluster, broker: i32) -> Self {
        Self::at(cluster, &cluster.broker(broker).address())
            .await
            .unwrap()
    }

    async fn send<R: Request>(&mut self, request: &R, version: i16) {
        let mut out = BytesMut::new();
        frame::encode_request(&mut out, request, version, 1, "peer").unwrap();
        self.0.write_all(&out).await.unwrap();
    }

    /// `None` if the connection closes first.
    async fn receive<R: Request>(&mut self, version: i16) -> Option<R::Response> {
        let mut frame = vec![0; self.0.read_u32().await.ok()? as usize];
        self.0.read_exact(&mut frame).await.ok()?;
        Some(frame::decode_response_exactly::<R>(Bytes::from(frame).slice(4..), version).unwrap())
    }

    async fn call<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        self.send(request, version).await;
        self.receive::<R>(version).await.unwrap()
    }

    async fn produce(&mut self, partitions: &[i32]) -> Vec<ErrorCode> {
        let response = self.call(&produce_to(partitions), 9).await;
        response.responses[0]
            .partition_responses
            .iter()
            .map(|part| part.error_code)
            .collect()
    }

    async fn fetch(&mut self, offset: i64) -> fetch::ResponsePartition {
        self.call(&fetch_from(offset), 12)
            .await
            .responses
            .remove(0)
            .partitions
            .remove(0)
    }
}

fn one_topic() -> TestCluster {
    TestCluster::builder().topic("t", 2).build()
}

fn produce_to(partitions: &[i32]) -> ProduceRequest {
    let batch = Batch::of_records(&[TestRecord::new("x")], 2)
        .unwrap()
        .remove(0)
        .bytes;
    let data = |&index: &i32| produce::RequestPartition {
        index,
        records: Some(batch.clone()),
    };
    let partition_data = partitions.iter().map(data).collect();
    let topic = produce::RequestTopic {
        name: "t".into(),
        partition_data,
        ..Default::default()
    };
    ProduceRequest {
        acks: -1,
        topic_data: vec![topic],
        ..Default::default()
    }
}

/// All of partition 0 from `offset`, waiting up to a minute.
fn fetch_from(fetch_offset: i64) -> FetchRequest {
    let partition = fetch::RequestPartition {
        fetch_offset,
        partition_max_bytes: i32::MAX,
        ..Default::default()
    };
    let topic = fetch::RequestTopic {
        topic: "t".into(),
        partitions: vec![partition],
        ..Default::default()
    };
    FetchRequest {
        max_wait_ms: 60_000,
        min_bytes: 1,
        topics: vec![topic],
        ..Default::default()
    }
}

/// The result of `work`, and the simulated time that it took.
async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let start = tokio::time::Instant::now();
    (work.await, start.elapsed())
}

fn seeded() -> Config {
    Config {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
