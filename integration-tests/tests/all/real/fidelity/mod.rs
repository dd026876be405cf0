//! The embedded cluster answers as the release that it imitates.
//!
//! Each script talks to a real broker and to an embedded one, in the newest versions that they
//! speak, and notes what it is told. The two sets of notes must be equal.

mod admin;
mod consumer_groups;
mod groups;
mod logs;
mod offsets;
mod quotas;
mod share_groups;
mod share_member;
mod transactions;

use std::fmt::Debug;

use bytes::{Bytes, BytesMut};
use steady_kafka_integration_tests::*;
use steady_kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest, metadata};
use steady_kafka_protocol::{ApiKey, Request, TopicId, frame};
use steady_kafka_testkit::{Release, TestCluster};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// One side of a comparison: a broker with an empty topic of two partitions, and an unused group.
struct Side {
    version: Version,
    address: String,
    topic: String,
    topic_id: TopicId,
    group: String,
    newest: Vec<(ApiKey, i16)>,
    notes: Vec<String>,
}

impl Side {
    async fn new(version: Version, address: String, name: &str) -> Self {
        let (topic, group) = (name.to_owned(), name.to_owned());
        let mut side = Self {
            version,
            address,
            topic,
            group,
            topic_id: TopicId::NONE,
            newest: Vec::new(),
            notes: Vec::new(),
        };
        side.newest = if version == V0_9 {
            vec![
                (ApiKey::PRODUCE, 1),
                (ApiKey::FETCH, 1),
                (ApiKey::OFFSET_COMMIT, 2),
                (ApiKey::OFFSET_FETCH, 1),
            ]
        } else {
            let apis = side.call(&ApiVersionsRequest::default()).await.api_keys;
            apis.iter()
                .map(|api| (api.api_key, api.max_version))
                .collect()
        };
        let topic = metadata::RequestTopic {
            name: Some(name.to_owned()),
            ..Default::default()
        };
        let described = side
            .call(&MetadataRequest {
                topics: Some(vec![topic]),
                ..Default::default()
            })
            .await;
        side.topic_id = described.topics[0].topic_id;
        side
    }

    fn newest<R: Request>(&self) -> i16 {
        let known = self.newest.iter().find(|(key, _)| *key == R::KEY);
        known.map_or(0, |&(_, version)| version.min(R::VERSIONS.max))
    }

    /// On a connection of its own, so that calls can wait side by side.
    async fn call<R: Request>(&self, request: &R) -> R::Response {
        let mut stream = TcpStream::connect(&self.address).await.unwrap();
        self.call_on(&mut stream, "fidelity", request).await
    }

    async fn call_on<R: Request>(
        &self,
        stream: &mut TcpStream,
        client_id: &str,
        request: &R,
    ) -> R::Response {
        let (mut out, version) = (BytesMut::new(), self.newest::<R>());
        frame::encode_request(&mut out, request, version, 1, client_id).unwrap();
        stream.write_all(&out).await.unwrap();
        let mut reply = vec![0; in_time("a reply", stream.read_u32()).await.unwrap() as usize];
        stream.read_exact(&mut reply).await.unwrap();
        frame::decode_response_exactly::<R>(Bytes::from(reply).slice(4..), version).unwrap()
    }

    fn note(&mut self, what: &str, seen: impl Debug) {
        self.notes.push(format!("{what}: {seen:?}"));
    }

    async fn run(mut self) -> Vec<String> {
        logs::script(&mut self).await;
        groups::script(&mut self).await;
        transactions::script(&mut self).await;
        consumer_groups::script(&mut self).await;
        offsets::script(&mut self).await;
        admin::script(&mut self).await;
        self.notes
    }
}

async fn compare(version: Version, release: Release) {
    let kafka = Cluster::shared(version).await;
    let name = kafka
        .topic(&unique("fidelity"))
        .partitions(2)
        .config("max.message.bytes", 2000)
        .create()
        .await;
    kafka.committed(&name, &name).await;
    let real = Side::new(version, kafka.address(0), &name).await;

    let cluster = TestCluster::builder()
        .release(release)
        .topic(&name, 2)
        .listen(0)
        .build();
    cluster.topic(&name).set_config("max.message.bytes", 2000);
    let embedded = Side::new(version, cluster.bootstrap(), &name).await;

    let foreign: Vec<_> = embedded
        .newest
        .iter()
        .filter(|api| !real.newest.contains(api))
        .collect();
    assert!(foreign.is_empty(), "versions that differ: {foreign:?}");

    assert_alike(&real.run().await, &embedded.run().await);
    assert_eq!(cluster.misunderstood(), [""; 0]);
}

fn assert_alike(real: &[String], embedded: &[String]) {
    let differing = real
        .iter()
        .zip(embedded)
        .filter(|(real, embedded)| real != embedded);
    let report: String = differing
        .map(|(real, embedded)| format!("\n    real {real}\nembedded {embedded}"))
        .collect();
    assert!(real == embedded, "{report}");
}

#[tokio::test]
async fn the_embedded_0_9_answers_like_the_real_one() {
    compare(V0_9, Release::V0_9).await;
}

#[tokio::test]
async fn the_embedded_0_10_2_answers_like_the_real_one() {
    compare(V0_10_2, Release::V0_10_2).await;
}

#[tokio::test]
async fn the_embedded_0_11_answers_like_the_real_one() {
    compare(V0_11, Release::V0_11).await;
}

#[tokio::test]
async fn the_embedded_2_3_answers_like_the_real_one() {
    compare(V2_3, Release::V2_3).await;
}

#[tokio::test]
async fn the_embedded_2_8_answers_like_the_real_one() {
    compare(V2_8, Release::V2_8).await;
}

#[tokio::test]
async fn the_embedded_4_4_answers_like_the_real_one() {
    compare(V4_4, Release::V4_4).await;
}
