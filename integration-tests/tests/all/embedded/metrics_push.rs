//! When metrics are sent to brokers (KIP-714), on which connections, and that they hold nothing up.

use std::collections::BTreeSet;
use std::time::Duration;

use steady_kafka::{Client, Consumer, Producer, Reader, Record, ShareConsumer, Start, code};
use steady_kafka_integration_tests::{PATIENCE, within};
use steady_kafka_testkit::{Api, Fault, LoggedRequest, TestCluster};
use tokio::time::{Instant, sleep};

const GET: Api = Api::GET_TELEMETRY_SUBSCRIPTIONS;
const PUSH: Api = Api::PUSH_TELEMETRY;
const INTERVAL: Duration = Duration::from_secs(4);

fn subscribed(prefix: &str) -> TestCluster {
    let cluster = TestCluster::builder()
        .metrics_plugin()
        .topic("t", 1)
        .build();
    cluster.subscribe_to_metrics(&[prefix], INTERVAL);
    cluster
}

async fn producer(kafka: &Client) -> Producer {
    let producer = Producer::builder(kafka).build().unwrap();
    producer.send(Record::to("t")).await.unwrap();
    // The producer has taken the bootstrap connection. Its replacement is not one for metrics.
    kafka.ping(PATIENCE).await.unwrap();
    producer
}

fn requests(cluster: &TestCluster, api: Api) -> Vec<LoggedRequest> {
    Vec::from_iter(cluster.requests().into_iter().filter(|it| it.api() == api))
}

fn connections(cluster: &TestCluster) -> usize {
    BTreeSet::from_iter(cluster.requests().iter().map(LoggedRequest::connection)).len()
}

async fn pushes(cluster: &TestCluster, count: usize) {
    (cluster.wait_until("pushes", || cluster.pushed_metrics().len() >= count)).await;
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_without_a_plugin_or_when_it_is_turned_off() {
    let without_plugin = TestCluster::builder().topic("t", 1).build();
    for (cluster, setting) in [(without_plugin, "true"), (subscribed("*"), "false")] {
        let kafka = cluster
            .client_builder()
            .property("enable.metrics.push", setting);
        let producer = producer(&kafka.unwrap().connect().await.unwrap()).await;
        sleep(Duration::from_secs(400)).await;
        let closing = Instant::now();
        producer.close(PATIENCE).await.unwrap();
        assert_eq!(closing.elapsed(), Duration::ZERO);
        assert_eq!(
            [requests(&cluster, GET), requests(&cluster, PUSH)],
            [[], []]
        );
        assert_eq!(producer.metrics().client_instance_id(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn no_connection_stays_open_without_a_subscription_or_after_a_drop() {
    let cluster = TestCluster::builder().metrics_plugin().brokers(1);
    let cluster = cluster.topic("t", 1).build();
    let open = || cluster.brokers().map(|it| it.connections()).sum::<usize>();
    let producer = producer(&cluster.client().await).await;
    let before = open();
    sleep(Duration::from_secs(10)).await;
    assert_eq!((requests(&cluster, GET).len(), open()), (1, before));

    cluster.subscribe_to_metrics(&["*"], INTERVAL);
    sleep(Duration::from_secs(300)).await;
    assert_eq!(open(), before + 1);
    drop(producer);
    sleep(INTERVAL).await;
    assert_eq!(open(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_request_for_the_subscription_that_gets_no_answer_holds_up_no_other() {
    let cluster = subscribed("*");
    cluster.inject(Fault::delay_reply(GET, PATIENCE).always());
    let kafka = cluster.client().await;
    let _producer = producer(&kafka).await;
    (cluster.wait_until("the request", || !requests(&cluster, GET).is_empty())).await;
    let start = Instant::now();
    kafka.ping(PATIENCE).await.unwrap();
    assert!(start.elapsed() < Duration::from_millis(10));
}

#[tokio::test(start_paused = true)]
async fn one_connection_serves_a_short_interval_before_and_after_a_metric_is_wanted() {
    let cluster = subscribed("org.apache.kafka.consumer.");
    let producer = producer(&cluster.client().await).await;
    assert_eq!(requests(&cluster, GET), [], "the first record goes first");
    let before = connections(&cluster);
    sleep(INTERVAL * 3).await;
    assert_eq!(requests(&cluster, GET).len(), 3);
    assert!(producer.metrics().client_instance_id().is_some());

    cluster.subscribe_to_metrics(&["org.apache.kafka.producer."], INTERVAL);
    pushes(&cluster, 3).await;
    assert_eq!(connections(&cluster), before + 1);
    let sent = requests(&cluster, PUSH);
    assert_eq!((sent.len(), sent[2].at() - sent[1].at()), (3, INTERVAL));
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_handle_is_an_instance_that_ends_with_one_terminating_push() {
    let cluster = subscribed("*");
    let kafka = cluster.client().await;
    let producer = producer(&kafka).await;
    let consumer = Consumer::builder(&kafka, "g", Start::Latest).topic("t");
    let consumer = consumer.join().await.unwrap();
    let reader = Reader::builder(&kafka).topic("t").open().await.unwrap();
    let share = ShareConsumer::builder(&kafka, "s").topic("t");
    let share = share.join().await.unwrap();
    sleep(INTERVAL * 2).await;
    let ids = [
        producer.metrics().client_instance_id(),
        consumer.control().metrics().client_instance_id(),
        share.client_instance_id(),
        reader.control().metrics().client_instance_id(),
    ];
    let terminated = || {
        let last = cluster
            .pushed_metrics()
            .into_iter()
            .filter(|it| it.is_terminating());
        Vec::from_iter(last.map(|it| Some(it.client_instance_id().to_owned())))
    };
    producer.close(PATIENCE).await.unwrap();
    assert_eq!(terminated(), ids[..1]);
    consumer.close(PATIENCE).await.unwrap();
    assert_eq!(terminated(), ids[..2]);
    share.close(PATIENCE).await.unwrap();
    assert_eq!(terminated(), ids[..3]);
    drop(reader);
    sleep(INTERVAL * 3).await;
    assert_eq!(terminated(), ids);
    assert_eq!(BTreeSet::from(ids).len(), 4);
    let taken = cluster.pushed_metrics();
    assert!(taken.last().unwrap().is_terminating());
    assert_eq!(
        taken.len(),
        requests(&cluster, PUSH).len(),
        "none was refused"
    );
}

#[tokio::test(start_paused = true)]
async fn a_plugin_that_hangs_holds_up_no_request_and_a_close_for_a_tenth_of_a_second() {
    for (deadline, wait) in [
        (PATIENCE, Duration::from_millis(100)),
        (Duration::ZERO, Duration::ZERO),
    ] {
        let cluster = subscribed("*");
        cluster.inject(Fault::delay_reply(PUSH, PATIENCE).always());
        let kafka = cluster.client().await;
        let producer = producer(&kafka).await;
        pushes(&cluster, 1).await;
        let start = Instant::now();
        kafka.ping(PATIENCE).await.unwrap();
        producer.send(Record::to("t")).await.unwrap();
        assert!(start.elapsed() < Duration::from_millis(10));
        let closing = Instant::now();
        producer.close(deadline).await.unwrap();
        assert_eq!(closing.elapsed(), wait);
    }
}

#[tokio::test(start_paused = true)]
async fn pushes_go_on_after_a_passing_fault_and_stop_after_a_final_one() {
    let passing = [
        code::UNKNOWN_SUBSCRIPTION_ID,
        code::UNSUPPORTED_COMPRESSION_TYPE,
        code::TELEMETRY_TOO_LARGE,
        code::THROTTLING_QUOTA_EXCEEDED,
    ];
    let last = [
        code::INVALID_REQUEST,
        code::INVALID_RECORD,
        code::UNSUPPORTED_VERSION,
        -1,
    ];
    for api in [GET, PUSH] {
        let faults = (passing
            .map(|code| (Fault::error(api, code), true))
            .into_iter())
        .chain(last.map(|code| (Fault::error(api, code), false)))
        .chain([(Fault::lose_request(api), true)]);
        for (fault, goes_on) in faults {
            let (cluster, what) = (subscribed("*"), format!("{fault:?}"));
            cluster.inject(fault);
            let producer = producer(&cluster.client().await).await;
            // Without a subscription, the interval is five minutes.
            sleep(Duration::from_secs(if api == GET { 320 } else { 20 })).await;
            assert!(producer.health().problems().is_empty());
            producer.close(PATIENCE).await.unwrap();
            assert_eq!(cluster.pushed_metrics().len() > 1, goes_on, "{what}");
            assert_eq!(requests(&cluster, api).len() > 1, goes_on, "{what}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn pushes_move_from_a_broker_that_stops_or_stalls_under_the_same_id() {
    for stalls in [false, true] {
        let cluster = TestCluster::builder().metrics_plugin().brokers(3);
        let cluster = cluster.topic("t", 1).build();
        cluster.subscribe_to_metrics(&["*"], INTERVAL);
        let producer = producer(&cluster.client().await).await;
        pushes(&cluster, 2).await;
        let first = requests(&cluster, PUSH)[0].broker();
        match stalls {
            true => cluster.broker(first).stall(),
            false => cluster.broker(first).stop(),
        }
        within(Duration::from_secs(120), "another broker", async || {
            (requests(&cluster, PUSH).iter()).any(|it| it.broker() != first)
        })
        .await;
        let id = producer.metrics().client_instance_id().unwrap();
        assert!((cluster.pushed_metrics().iter()).all(|it| it.client_instance_id() == id));
    }
}
