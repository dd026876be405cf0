//! Quotas: who waits, what a throttled Fetch holds, and what is counted.
//!
//! A note about time either is a lower bound, or compares with a throttle time of 20 s or more.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use steady_kafka::Client;
use steady_kafka::admin::{Admin, QuotaEntity};
use steady_kafka_integration_tests::*;
use steady_kafka_protocol::Request;
use steady_kafka_protocol::messages::*;
use steady_kafka_testkit::{Release, TestCluster};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Side, assert_alike};

/// Both byte rates. Ten seconds of it are 100 kB.
const RATE: u64 = 10_000;

/// What a request under a quota came to.
struct Throttled<T> {
    response: T,
    throttle: Duration,
    /// Whether the reply took the throttle time to come.
    is_late: bool,
    stream: TcpStream,
}

impl Side {
    /// Calls as the client whose id is the topic's name, which has the quotas.
    async fn call_limited<R: Request>(&self, request: &R) -> Throttled<R::Response> {
        let mut stream = TcpStream::connect(&self.address).await.unwrap();
        let began = Instant::now();
        let response = self.call_on(&mut stream, &self.topic, request).await;
        let throttle = Duration::from_millis(R::throttle_ms(&response) as u64);
        Throttled {
            response,
            throttle,
            // A broker's clock counts whole milliseconds.
            is_late: began.elapsed() + Duration::from_millis(2) >= throttle,
            stream,
        }
    }

    async fn is_muted(&self, stream: &mut TcpStream) -> bool {
        let request = ApiVersionsRequest::default();
        let reply = self.call_on(stream, &self.topic, &request);
        timeout(Duration::from_millis(300), reply).await.is_err()
    }

    fn write_of(&self, partition: i32, size: usize) -> ProduceRequest {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        self.produce_request(partition, self.batch(now.as_millis() as i64, size, None))
    }

    fn read_of(&self, partition: usize, max_bytes: i32) -> FetchRequest {
        let mut request = self.fetch_request(0, max_bytes);
        request.topics[0].partitions.remove(1 - partition);
        request
    }
}

fn bytes_in(response: &FetchResponse) -> usize {
    let parts = response.responses.iter().flat_map(|t| &t.partitions);
    parts.flat_map(|part| &part.records).map(|r| r.len()).sum()
}

async fn byte_rates(side: &mut Side) {
    side.call(&side.write_of(1, 405_000)).await;
    for _ in 0..14 {
        side.call(&side.write_of(0, 30_000)).await;
    }
    soon("the quotas to take effect", async || {
        let written = side.call_limited(&side.write_of(0, 11_500)).await;
        !written.throttle.is_zero()
    })
    .await;

    if side.version < V2_3 {
        let read = side.call_limited(&side.read_of(0, 119_000)).await;
        let seen = (bytes_in(&read.response), read.throttle.as_secs());
        return side.note("a fetch above the window", (seen, read.is_late));
    }
    let mut written = side.call_limited(&side.write_of(0, 400_000)).await;
    let code = written.response.responses[0].partition_responses[0].error_code;
    let seen = (
        code,
        written.is_late,
        side.is_muted(&mut written.stream).await,
    );
    side.note("a write above the window", seen);

    let opening = FetchRequest {
        session_epoch: 0,
        ..side.read_of(1, 1000)
    };
    let mut read = side.call_limited(&opening).await;
    let reply = (read.response.responses.len(), read.response.session_id);
    let timing = (read.throttle.as_secs(), read.is_late);
    let seen = (reply, timing, side.is_muted(&mut read.stream).await);
    side.note("a batch above the window", seen);

    let read = side.call_limited(&side.read_of(0, 50_000)).await;
    let seen = (bytes_in(&read.response), read.throttle);
    side.note("a fetch that fits, after one that did not", seen);

    let read = side.call_limited(&side.read_of(0, 400_000)).await;
    side.note("a large fetch is cut down", read.throttle.as_secs() < 15);
}

async fn request_quota(side: &mut Side) {
    let (request, mut longest) = (ApiVersionsRequest::default(), Duration::ZERO);
    soon("the request quota's longest throttle time", async || {
        longest = side.call_limited(&request).await.throttle;
        longest >= Duration::from_secs(1)
    })
    .await;
    let next = side.call_limited(&request).await;
    side.note("the request quota", (longest, next.throttle));
}

pub async fn set_quotas(kafka: &Cluster, client_id: &str, limits: &[(&str, f64)]) {
    if kafka.version() >= V2_8 {
        let client = Client::builder().bootstrap(kafka.bootstrap());
        let admin = Admin::new(&client.connect().await.unwrap()).retry_for(PATIENCE);
        let entity = QuotaEntity::new().client_id(Some(client_id));
        let changes = (limits.iter()).map(|&(name, limit)| (entity.clone(), name, Some(limit)));
        admin.alter_quotas(changes).await.all().unwrap();
        return;
    }
    let limits = Vec::from_iter(limits.iter().map(|(name, limit)| format!("{name}={limit}")));
    let line = format!(
        "--zookeeper {} --alter --entity-type clients --entity-name {client_id} --add-config {}",
        kafka.zookeeper(),
        limits.join(",")
    );
    let args = Vec::from_iter(line.split(' '));
    java::run(kafka.version(), "kafka.admin.ConfigCommand", &args, b"").await;
}

async fn compare(version: Version, release: Release) {
    let kafka = Cluster::shared(version).await;
    let name = kafka.fresh_topic("quota", 2).await;
    let mut real = Side::new(version, kafka.address(0), &name).await;
    let rates = ["producer_byte_rate", "consumer_byte_rate"].map(|name| (name, RATE as f64));
    set_quotas(kafka, &name, &rates).await;
    byte_rates(&mut real).await;
    set_quotas(kafka, &name, &[("request_percentage", 0.0001)]).await;
    request_quota(&mut real).await;

    let cluster = TestCluster::builder().release(release).topic(&name, 2);
    let cluster = cluster.listen(0).build();
    let mut embedded = Side::new(version, cluster.bootstrap(), &name).await;
    cluster.quota(&name).set_producer_byte_rate(Some(RATE));
    cluster.quota(&name).set_consumer_byte_rate(Some(RATE));
    byte_rates(&mut embedded).await;
    cluster.quota(&name).set_request_rate(Some(1));
    request_quota(&mut embedded).await;

    assert_alike(&real.notes, &embedded.notes);
}

#[tokio::test]
async fn before_2_0_a_quota_delays_the_reply_on_both() {
    compare(V1_1, Release::V0_11).await;
}

#[tokio::test]
async fn on_2_3_a_quota_mutes_and_empties_a_fetch_on_both() {
    compare(V2_3, Release::V2_3).await;
}

#[tokio::test]
async fn from_2_8_a_quota_also_cuts_a_fetch_down_on_both() {
    compare(V2_8, Release::V2_8).await;
    compare(V4_4, Release::V4_4).await;
}
