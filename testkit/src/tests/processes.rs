use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use steady_kafka_client::{Producer, Record};
use steady_kafka_consumer_group::{Consumer, Runner, Start};
use tokio::time::sleep;

use super::*;
use crate::TestProcess;

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test(start_paused = true)]
async fn a_frozen_member_sends_nothing_and_loses_its_partitions_to_one_that_runs() {
    let cluster = one_topic();
    let join = async |name: &str| {
        let client = cluster.client_builder().client_id(name).connect().await;
        let builder = Consumer::builder(&client.unwrap(), "g", Start::Earliest);
        builder.topic("t").join().await.unwrap()
    };
    let receive = async |mut consumer: Consumer| while consumer.recv().await.is_ok() {};
    let process = TestProcess::new();
    tokio::spawn(process.run(receive(process.run(join("frozen")).await)));
    tokio::spawn(receive(join("running").await));
    sleep(MINUTE).await;
    assert_eq!(cluster.group("g").members().len(), 2);

    process.freeze();
    // The broker may still take up what had been written.
    sleep(MINUTE).await;
    let (before, received) = (cluster.requests().len(), cluster.broker(0).bytes_received());
    sleep(MINUTE).await;
    let since = cluster.requests().split_off(before);
    assert!(since.iter().all(|request| request.client_id() == "running"));
    assert!(cluster.broker(0).bytes_received() > received);
    assert_eq!(cluster.group("g").members().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_frozen_producer_keeps_a_record_past_its_linger_and_sends_it_when_thawed() {
    let (cluster, process) = (one_topic(), TestProcess::new());
    let start = async {
        let builder = Producer::builder(&cluster.client().await).linger(Duration::from_secs(1));
        let producer = builder.build().unwrap();
        producer.send(Record::to("t").partition(0)).await.unwrap();
        producer
    };
    let producer = process.run(start).await;
    process.freeze();
    let sending = tokio::spawn(async move { producer.send(Record::to("t").partition(0)).await });
    sleep(MINUTE / 6).await;
    assert_eq!(cluster.partition("t", 0).end_offset(), 1);
    process.thaw();
    sending.await.unwrap().unwrap();
    assert_eq!(cluster.partition("t", 0).end_offset(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_handlers_of_a_runner_freeze_with_it() {
    let (cluster, process) = (one_topic(), TestProcess::new());
    cluster.partition("t", 0).append(["x"]);
    let ticks = Arc::new(AtomicU32::new(0));
    let (client, counter) = (cluster.client_builder(), ticks.clone());
    tokio::spawn(process.run(async move {
        let builder = Consumer::builder(&client.connect().await?, "g", Start::Earliest);
        let runner = Runner::new(builder.topic("t").join().await?);
        let handler = move |_| {
            let counter = counter.clone();
            async move {
                loop {
                    counter.fetch_add(1, Ordering::Relaxed);
                    sleep(Duration::from_millis(100)).await;
                }
            }
        };
        runner.run(handler).await
    }));
    let count = || ticks.load(Ordering::Relaxed);
    cluster.wait_until("the handler", || count() > 0).await;
    let before = count();
    process.freeze_for(Duration::from_secs(2)).await;
    assert_eq!(count(), before);
    cluster.wait_until("the handler", || count() > before).await;
}

#[tokio::test(start_paused = true)]
async fn a_poll_limit_ends_a_busy_loop_and_spares_a_task_that_waits() {
    let process = TestProcess::with_poll_limit(100);
    let waiting = tokio::spawn(process.run(async {
        for _ in 0..1000 {
            sleep(MINUTE).await;
        }
    }));
    waiting.await.unwrap();
    let spinning = tokio::spawn(process.run(async {
        loop {
            tokio::task::yield_now().await;
        }
    }));
    assert!(spinning.await.unwrap_err().is_panic());
}
