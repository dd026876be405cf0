//! Futures that are cancelled, handles that are dropped and tasks that die.

use std::time::Duration;

use futures::FutureExt;
use steady_kafka::{Event, Producer, Record};
use steady_kafka_integration_tests::within;
use steady_kafka_testkit::Release;
use tokio::time::{sleep, timeout};

use super::proxy::Proxy;
use super::*;
use crate::consuming::*;

#[tokio::test(start_paused = true)]
async fn a_member_whose_every_wait_is_cancelled_gets_each_record_at_its_first_attempt() {
    let cluster = filled(Release::V4_4, 2000);
    cluster.broker(0).set_rate(Some(20_000));
    let mut consumer = member(&cluster.client().await).join().await.unwrap();
    let mut offsets = Vec::new();
    for round in 0..20_000 {
        if round % 2 == 0 {
            if let Some(delivery) = consumer.recv().now_or_never() {
                let delivery = delivery.unwrap().unwrap();
                assert_eq!(delivery.attempt(), 1);
                offsets.push(delivery.offset());
                delivery.ack();
            }
        } else if let Some(Ok(Some(Event::Batch(batch)))) = consumer.next_event().now_or_never() {
            offsets.extend(batch.iter().map(|record| record.offset()));
            batch.ack();
        }
        sleep(Duration::from_millis(1)).await;
    }
    assert!(offsets.into_iter().eq(0..2000));
}

#[tokio::test(start_paused = true)]
async fn handles_that_are_dropped_with_the_broker_gone_leave_no_task_behind() {
    let cluster = filled(Release::V4_4, 10);
    let client = cluster.client().await;
    let mut consumer = member(&client).join().await.unwrap();
    let (producer, reader) = (
        Producer::builder(&client).build().unwrap(),
        reader(&client).await,
    );
    take(&mut consumer, 5).await;
    cluster.broker(0).stop();
    let receipt = producer.try_enqueue(Record::to("t").value("v")).unwrap();
    // On this runtime's one thread, a drop that waited for a task would never return.
    drop((client, consumer, producer, reader));
    timeout(200 * SECOND, receipt).await.unwrap().unwrap_err();
    let runtime = tokio::runtime::Handle::current().metrics();
    within(200 * SECOND, "the tasks to end", async || {
        runtime.num_alive_tasks() == 0
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_task_that_panics_fails_every_handle() {
    let cluster = filled(Release::V4_4, 0);
    let proxy = Proxy::to(&cluster);
    let client = proxy.client().await;
    let mut consumer = member(&client).join().await.unwrap();
    let (producer, mut reader) = (
        Producer::builder(&client).build().unwrap(),
        reader(&client).await,
    );
    sleep(SECOND).await;
    proxy.panic_on_dial();
    cluster.broker(0).cut();
    let errors = timeout(10 * SECOND, async {
        [
            consumer.recv().await.unwrap_err(),
            reader.recv().await.unwrap_err(),
            producer.send(Record::to("t")).await.unwrap_err(),
        ]
    });
    for error in errors.await.unwrap() {
        assert!(error.is_fatal(), "{error}");
    }
}
