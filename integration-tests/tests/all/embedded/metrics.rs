//! Histograms, and the counts of throttle time and dead letters. Paused time makes them exact.

use std::time::Duration;

use steady_kafka::{Consumer, HandlerError, Order, Producer, Record, Runner, Start};
use steady_kafka_integration_tests::PATIENCE;
use steady_kafka_testkit::{Api, Fault, TestCluster};
use tokio::time::sleep;

const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[tokio::test(start_paused = true)]
async fn a_producer_measures_its_own_requests_batches_and_throttles() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    let kafka = cluster.client().await;
    let [producer, other] = [(); 2].map(|()| Producer::builder(&kafka).build().unwrap());
    cluster.inject(Fault::delay_reply(Api::PRODUCE, millis(200)));
    cluster.inject(Fault::throttle(Api::PRODUCE, millis(700)).after(1));
    for size in [100, 100, 3000] {
        producer
            .send(Record::to("t").value(&vec![0; size]))
            .await
            .unwrap();
    }
    assert_eq!(cluster.pending_faults(), 0);

    let metrics = producer.metrics();
    let (latency, sizes) = (metrics.request_latency(), metrics.batch_size());
    assert_eq!(metrics.throttle_time(), millis(700));
    assert_eq!((latency.count(), sizes.count()), (3, 3));
    assert!(latency.sum() >= 0.2 && latency.quantile(0.0) < Some(0.01));
    assert_eq!(sizes.sum(), metrics.bytes_sent() as f64);
    assert_eq!(
        [0.5, 1.0].map(|it| sizes.quantile(it)),
        [256.0, 4096.0].map(Some)
    );
    assert_eq!(other.metrics().request_latency().count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_runner_times_its_handler_and_counts_where_failed_records_went() {
    let topics = TestCluster::builder().topic("t", 1).topic("retry", 1);
    let cluster = topics.topic("dead", 1).build();
    cluster
        .partition("t", 0)
        .append(["good", "good", "bad", "failing"]);
    cluster.inject(Fault::throttle(Api::FETCH, millis(300)));
    cluster.inject(Fault::delay_reply(Api::OFFSET_COMMIT, millis(40)).always());
    let kafka = cluster.client().await;
    let consumer = Consumer::builder(&kafka, "g", Start::Earliest).topic("t");
    let runner = Runner::new(consumer.join().await.unwrap())
        .order(Order::None)
        .retry_topics([("retry", millis(100))])
        .dead_letter("dead")
        .stop_after(5);
    let control = runner.control();
    let run = runner.run(async |message| {
        sleep(millis(20)).await;
        match message.value().unwrap() {
            b"good" => Ok(()),
            b"bad" => Err(HandlerError::permanent("bad")),
            _ => Err("failing".into()),
        }
    });
    tokio::time::timeout(PATIENCE, run).await.unwrap().unwrap();

    let metrics = control.metrics();
    assert_eq!(
        (metrics.retry_topic_records(), metrics.dead_letters()),
        (1, 2)
    );
    assert_eq!(cluster.topic("dead").end_offsets(), [2]);
    assert_eq!(
        (metrics.handler_time().count(), metrics.handler_time().sum()),
        (5, 0.1)
    );
    assert_eq!(metrics.throttle_time(), millis(300));
    assert_eq!(metrics.commit_latency().count(), metrics.commits());
    assert_eq!(metrics.commit_latency().quantile(0.0), Some(0.05));
    assert!((1..=metrics.fetches()).contains(&metrics.fetch_latency().count()));
}
