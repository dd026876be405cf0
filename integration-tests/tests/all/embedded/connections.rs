//! What all handles share: connections under quotas and pauses, metadata, and coordinators.

use std::error::Error as _;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka::admin::{Admin, NewTopic, OffsetAt};
use steady_kafka::{ProblemKind, Reader, TopicPartition, code};
use steady_kafka_client::internal::{self, CoordinatorClient, CoordinatorKey, Lane};
use steady_kafka_protocol::messages::HeartbeatRequest;
use steady_kafka_testkit::{Api, Fault, Release, TestCluster, TestProcess};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);
const FREEZE: Duration = Duration::from_secs(70);

fn one_broker() -> TestCluster {
    TestCluster::builder().brokers(1).topic("t", 1).build()
}

fn count(cluster: &TestCluster, api: Api) -> usize {
    let requests = cluster.requests();
    requests.iter().filter(|it| it.api() == api).count()
}

async fn end_of_t(admin: Admin) -> steady_kafka::Result<i64> {
    let place = (TopicPartition::new("t", 0), OffsetAt::End);
    let ends = admin.list_offsets([place]).await.all()?;
    Ok(ends.into_values().sum())
}

async fn create(admin: &Admin, name: &str) -> steady_kafka::Result<()> {
    let topic = NewTopic::new(name).partitions(1).replicas(1);
    admin.create_topics([topic]).await.all().map(drop)
}

#[tokio::test(start_paused = true)]
async fn a_request_in_flight_does_not_time_out_for_a_pause_of_the_process() {
    let (cluster, process) = (one_broker(), TestProcess::new());
    let client = process.run(cluster.client()).await;
    cluster.inject(Fault::delay_reply(Api::LIST_OFFSETS, FREEZE + 10 * SECOND));
    let call = tokio::spawn(process.run(end_of_t(Admin::new(&client).retry_for(Duration::ZERO))));
    sleep(SECOND).await;
    process.freeze_for(FREEZE).await;
    assert_eq!(call.await.unwrap().unwrap(), 0);
    assert!(client.links()[0].round_trip().unwrap() < SECOND / 10);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_stays_silent_after_a_pause_still_times_out() {
    let (cluster, process) = (one_broker(), TestProcess::new());
    let client = process.run(cluster.client()).await;
    cluster.inject(Fault::delay_reply(Api::LIST_OFFSETS, 3600 * SECOND));
    let call = tokio::spawn(process.run(end_of_t(Admin::new(&client).retry_for(Duration::ZERO))));
    sleep(SECOND).await;
    process.freeze_for(FREEZE).await;
    let thawed = Instant::now();
    let error = call.await.unwrap().unwrap_err();
    assert_eq!(error.kind(), steady_kafka::ErrorKind::Timeout);
    assert!((28..=31).contains(&thawed.elapsed().as_secs()));
}

#[tokio::test(start_paused = true)]
async fn waits_for_a_broker_a_topic_and_a_leader_leave_out_a_pause_of_the_process() {
    let (cluster, process) = (one_broker(), TestProcess::new());
    let freeze = async || {
        sleep(SECOND).await;
        process.freeze_for(FREEZE).await;
        sleep(3 * SECOND).await;
    };

    cluster.broker(0).stop();
    let connecting = tokio::spawn(process.run(cluster.client_builder().connect()));
    freeze().await;
    cluster.broker(0).start();
    let client = connecting.await.unwrap().unwrap();

    let asking = client.clone();
    let counting = tokio::spawn(process.run(async move { asking.partition_count("new").await }));
    freeze().await;
    cluster.topic("new").create(2);
    assert_eq!(counting.await.unwrap().unwrap(), 2);

    cluster.partition("t", 0).remove_leader();
    let listing = tokio::spawn(process.run(end_of_t(Admin::new(&client))));
    freeze().await;
    cluster.partition("t", 0).move_leader(0);
    assert_eq!(listing.await.unwrap().unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_change_waits_for_a_throttle_that_is_longer_than_the_request_timeout() {
    let cluster = one_broker();
    let admin = Admin::new(&cluster.client().await);
    cluster.inject(Fault::throttle(Api::CREATE_TOPICS, 45 * SECOND));
    create(&admin, "a").await.unwrap();
    create(&admin, "b").await.unwrap();
    assert_eq!(count(&cluster, Api::CREATE_TOPICS), 2);
}

#[tokio::test(start_paused = true)]
async fn a_throttle_that_outlasts_the_retries_is_named_and_holds_up_no_read() {
    let cluster = one_broker();
    let admin = Admin::new(&cluster.client().await);
    cluster.inject(Fault::throttle(Api::CREATE_TOPICS, 200 * SECOND));
    create(&admin, "a").await.unwrap();
    let start = Instant::now();
    end_of_t(admin.clone()).await.unwrap();
    assert!(start.elapsed() < SECOND);

    let error = create(&admin, "b").await.unwrap_err();
    assert_eq!(error.code(), Some(code::THROTTLING_QUOTA_EXCEEDED));
    assert!(error.is_retriable() && start.elapsed() < 32 * SECOND);
    assert!(!cluster.topic("b").exists());
}

#[tokio::test(start_paused = true)]
async fn a_throttle_is_obeyed_and_reported_across_a_new_connection() {
    let cluster = one_broker();
    let client = cluster.client().await;
    let shared = internal::cluster(&client);
    let broker = shared.view().brokers.values().next().unwrap().clone();
    let (pool, request) = (shared.pool(Lane::Coordinator), HeartbeatRequest::default());
    let call = async || pool.connect(&broker).await?.call(&request).await;

    cluster.inject(Fault::throttle(Api::HEARTBEAT, 100 * SECOND));
    call().await.unwrap();
    let start = Instant::now();
    pool.forget(broker.id);
    let finding = pool.throttles(start)[0].finding();
    assert_eq!(finding.kind, ProblemKind::Throttled);
    call().await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 100);

    sleep(5 * SECOND).await;
    assert!(pool.throttles(Instant::now()).is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_old_broker_that_delays_every_fetch_past_the_request_timeout_is_still_read() {
    let cluster = TestCluster::builder().brokers(1).release(Release::V0_11);
    let cluster = cluster.topic("t", 1).build();
    let values = ["a", "b"].map(|letter| letter.repeat(900_000));
    cluster
        .partition("t", 0)
        .append_in_batches(1, values.clone());
    cluster.quota("q").set_consumer_byte_rate(Some(15_000));
    let client = cluster
        .client_builder()
        .client_id("q")
        .connect()
        .await
        .unwrap();
    let mut reader = Reader::builder(&client).topic("t").open().await.unwrap();
    let mut received = Vec::new();
    let reading = async {
        while received.len() < values.len() {
            // A stall is an error that the reader survives.
            if let Ok(Some(message)) = reader.recv().await {
                received.push(message.offset());
            }
        }
    };
    tokio::time::timeout(600 * SECOND, reading).await.unwrap();
    assert_eq!(received, [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn refreshing_one_of_a_thousand_topics_transfers_and_changes_only_that_one() {
    let names: Vec<Arc<str>> = (0..1000).map(|n| format!("t{n}").into()).collect();
    let plan = TestCluster::builder().brokers(1);
    let cluster = (names.iter())
        .fold(plan, |plan, name| plan.topic(&**name, 20))
        .build();
    let client = cluster.client().await;
    let shared = internal::cluster(&client);
    let _interests = shared.follow(&names.into_iter().collect()).await.unwrap();
    let mut views = shared.watch();
    let (old, sent) = (views.take(), cluster.broker(0).bytes_sent());

    cluster.topic("t7").grow_to(21);
    shared.refresh_topic("t7");
    let new = views.next().await;
    assert_eq!(new.changed_since(&old), ["t7".into()].into());
    assert!(cluster.broker(0).bytes_sent() - sent < 2000);

    let all = shared.refreshed().await;
    let mut pairs = all.topics.values().zip(new.topics.values());
    assert!(all.topics.len() == 1000 && pairs.all(|(a, b)| Arc::ptr_eq(a, b)));
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_is_kept_until_it_fails_and_a_lasting_error_is_explained() {
    let cluster = one_broker();
    let client = cluster.client().await;
    let key = CoordinatorKey::Group("g".into());
    let coordinator = CoordinatorClient::new(internal::cluster(&client), key);
    coordinator.wait_until_connected().await.unwrap();
    let found = count(&cluster, Api::FIND_COORDINATOR);
    coordinator.connect().await.unwrap();
    assert_eq!(count(&cluster, Api::FIND_COORDINATOR), found);

    let (start, offsets) = (Instant::now(), cluster.group("g").offsets_partition());
    offsets.remove_leader();
    coordinator.fail(CoordinatorClient::no_answer(), start);
    while start.elapsed() < 10 * SECOND {
        coordinator.connect().await.unwrap_err();
    }
    assert!(count(&cluster, Api::FIND_COORDINATOR) - found < 25);
    let ongoing = coordinator.ongoing_error().unwrap();
    assert_eq!(ongoing.since, start);
    assert_eq!(ongoing.error.topic(), Some("__consumer_offsets"));
    assert_eq!(ongoing.error.code(), Some(code::LEADER_NOT_AVAILABLE));

    offsets.move_leader(0);
    coordinator.connect().await.unwrap();
    assert!(coordinator.ongoing_error().is_some());
    coordinator.succeed();
    assert!(coordinator.ongoing_error().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_that_throttles_is_not_suspected_of_silence() {
    let cluster = one_broker();
    let client = cluster.client().await;
    let key = CoordinatorKey::Group("g".into());
    let coordinator = CoordinatorClient::new(internal::cluster(&client), key);
    coordinator.wait_until_connected().await.unwrap();
    cluster.inject(Fault::throttle(Api::HEARTBEAT, 20 * SECOND));
    coordinator
        .call(&HeartbeatRequest::default())
        .await
        .unwrap();
    let start = Instant::now();
    for (waited, is_suspected) in [(15 * SECOND, false), (40 * SECOND, true)] {
        coordinator.suspect(start, start + waited);
        assert_eq!(coordinator.ongoing_error().is_some(), is_suspected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_source_of_a_failed_connect_is_the_io_error_alone() {
    let cluster = one_broker();
    cluster.broker(0).stop();
    let error = cluster.client_builder().connect().await.unwrap_err();
    let source = error.source().unwrap();
    let kind = source.downcast_ref().map(io::Error::kind);
    assert_eq!(kind, Some(io::ErrorKind::ConnectionRefused));
    assert!(source.source().is_none());
}
