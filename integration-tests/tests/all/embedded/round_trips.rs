//! How many round trips a new client needs for its first record. The clock is paused, so only the
//! links' delay makes it advance, and the counts are exact.

use std::collections::BTreeSet;
use std::time::Duration;

use steady_kafka::{Client, Producer, Reader, Record};
use steady_kafka_client::internal::{self, Lane};
use steady_kafka_testkit::{Api, Release, TestCluster};
use tokio::time::{Instant, sleep};

use crate::consuming::{SECOND, read};

const ROUND_TRIP: Duration = Duration::from_millis(200);

/// Two distant brokers, of which broker 0 leads the one partition of `t`.
fn distant(release: Release) -> TestCluster {
    let plan = TestCluster::builder().release(release).brokers(2);
    let cluster = plan.topic("t", 1).build();
    (cluster.brokers()).for_each(|broker| broker.set_delay(ROUND_TRIP / 2));
    cluster
}

async fn connect(cluster: &TestCluster, bootstrap: i32) -> Client {
    let builder = cluster.client_builder();
    let builder = builder.bootstrap(cluster.broker(bootstrap).address());
    builder.connect().await.unwrap()
}

async fn store(client: &Client) -> Producer {
    let producer = Producer::builder(client).build().unwrap();
    producer.send(Record::to("t").value("v")).await.unwrap();
    producer
}

/// The round trips until a record is stored and until it is read, each by a new client. They include
/// one for each TCP handshake that is waited for.
async fn round_trips(release: Release, bootstrap: i32) -> (u128, u128) {
    let cluster = distant(release);
    let since = |start: Instant| start.elapsed().as_millis() / ROUND_TRIP.as_millis();

    let start = Instant::now();
    store(&connect(&cluster, bootstrap).await).await;
    let stored = since(start);

    let start = Instant::now();
    let client = connect(&cluster, bootstrap).await;
    let mut reader = Reader::builder(&client).topic("t").open().await.unwrap();
    assert_eq!(read(&mut reader, 1).await, ["v"]);
    assert_eq!(cluster.misunderstood(), [""; 0]);
    (stored, since(start))
}

#[tokio::test(start_paused = true)]
async fn a_leader_at_the_bootstrap_address_takes_one_handshake() {
    for (release, stored, read) in [
        (Release::V4_4, 6, 6),
        (Release::V2_8, 6, 6),
        (Release::V0_10_2, 5, 6),
        (Release::V0_9, 4, 5),
    ] {
        let expected = (1 + stored, 1 + read);
        assert_eq!(round_trips(release, 0).await, expected, "{release:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_elsewhere_takes_a_second_handshake_which_hides_the_wait_for_a_producer_id() {
    assert_eq!(round_trips(Release::V4_4, 1).await, (2 + 8, 2 + 9));
}

fn connections_of(cluster: &TestCluster, api: Api) -> BTreeSet<u64> {
    let requests = cluster.requests().into_iter();
    (requests
        .filter(|it| it.api() == api)
        .map(|it| it.connection()))
    .collect()
}

#[tokio::test(start_paused = true)]
async fn a_reused_connection_has_one_owner_and_counts_as_its_brokers() {
    let cluster = distant(Release::V4_4);
    let client = connect(&cluster, 0).await;
    let _producer = store(&client).await;
    // The second is the replacement for metadata, which nothing has asked for yet.
    assert_eq!(cluster.broker(0).connections(), 2);
    let link = &client.links()[0];
    assert!(link.broker() == 0 && link.round_trip().unwrap() >= ROUND_TRIP);

    let (reused, asked) = (
        connections_of(&cluster, Api::PRODUCE),
        cluster.requests().len(),
    );
    let mut reader = Reader::builder(&client).topic("t").open().await.unwrap();
    read(&mut reader, 1).await;
    let later = cluster.requests().split_off(asked);
    assert!(later.iter().all(|it| !reused.contains(&it.connection())));
}

#[tokio::test(start_paused = true)]
async fn a_bootstrap_connection_that_has_been_quiet_is_not_reused() {
    let cluster = distant(Release::V4_4);
    let client = connect(&cluster, 0).await;
    let shared = internal::cluster(&client);
    let _interests = shared.follow(&["t".into()].into()).await.unwrap();
    let bootstrap = connections_of(&cluster, Api::METADATA);
    sleep(10 * SECOND).await;
    let leader = shared.view().leader("t", 0).unwrap().0.clone();
    let pool = shared.pool_for_records(Lane::Produce);
    let _connection = pool.connect(&leader).await.unwrap();
    assert_eq!(cluster.broker(0).connections(), bootstrap.len() + 1);
}

#[tokio::test(start_paused = true)]
async fn a_producer_id_is_asked_for_early_only_on_a_connection_that_has_just_answered() {
    for (quiet, asked) in [(Duration::ZERO, 1), (10 * SECOND, 0)] {
        let cluster = distant(Release::V4_4);
        let client = connect(&cluster, 1).await;
        let topics = ["t".into()].into();
        let _interests = internal::cluster(&client).follow(&topics).await.unwrap();
        sleep(quiet).await;
        store(&client).await;
        let mut requests = cluster.requests();
        requests.retain(|it| it.api() == Api::INIT_PRODUCER_ID);
        assert_eq!(
            Vec::from_iter(requests.iter().map(|it| it.broker())),
            [asked]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_brokers_offsets_are_listed_in_at_most_four_parts() {
    let cluster = TestCluster::builder().brokers(1).topic("t", 8001).build();
    cluster.partition("t", 8000).append(["v"]);
    let reader = Reader::builder(&cluster.client().await).topic("t");
    assert_eq!(read(&mut reader.open().await.unwrap(), 1).await, ["v"]);
    let requests = cluster.requests().into_iter();
    // Each part takes one request for the beginnings, and one for the ends.
    assert_eq!(
        requests.filter(|it| it.api() == Api::LIST_OFFSETS).count(),
        2 * 4
    );
}
