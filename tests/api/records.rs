//! Consumers as streams, and records that are passed on.

use std::time::{Duration, UNIX_EPOCH};

use futures::{FutureExt, StreamExt, TryStreamExt};
use steady_kafka::{ErrorKind, Message, Producer, Reader, Record, ShareConsumer};
use steady_kafka_integration_tests::{Cluster, PATIENCE, V4_4, in_time, unique};
use steady_kafka_testkit::TestCluster;

#[tokio::test(start_paused = true)]
async fn a_message_passed_on_keeps_its_content_and_is_stamped_anew() {
    crate::log::start();
    let cluster = TestCluster::builder().topic("a", 1).topic("b", 1).build();
    let kafka = cluster.client().await;
    let producer = Producer::builder(&kafka).build().unwrap();
    let read = async |topic| -> Message {
        let reader = Reader::builder(&kafka).topics([topic]).open().await;
        reader.unwrap().try_next().await.unwrap().unwrap()
    };
    let time = UNIX_EPOCH + Duration::from_millis(1234);
    let record = Record::to("a").key("k").headers([("h", None)]);
    producer.send(record.timestamp(time)).await.unwrap();

    let original = read("a").await;
    let record = original.to_record("b").header("more", "1");
    producer.send(record).await.unwrap();
    let copy = read("b").await;
    assert_eq!((copy.key(), copy.value()), (Some(&b"k"[..]), None));
    let headers = [(&b"h"[..], None), (b"more", Some(&b"1"[..]))];
    assert_eq!(copy.headers().collect::<Vec<_>>(), headers);
    assert_eq!(original.timestamp(), Some(time));
    assert!(copy.timestamp() > Some(time));

    let early = Record::to("a").timestamp(UNIX_EPOCH - Duration::from_micros(1));
    let refusal = producer.send(early).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Config);
}

#[tokio::test]
async fn a_share_consumer_is_a_stream_that_survives_cancelling_and_ends_on_close() {
    crate::log::start();
    let (kafka, queue) = (Cluster::shared(V4_4).await, unique("streamed"));
    kafka.topic(&queue).create().await;
    let client = steady_kafka::Client::builder().bootstrap(kafka.bootstrap());
    let builder = ShareConsumer::builder(&client.connect().await.unwrap(), &queue);
    let mut consumer = builder.topic(&queue).join().await.unwrap();

    assert!(consumer.next().now_or_never().is_none());
    kafka.kcat().produce(&queue, ["job"]).await;
    let delivery = in_time("a record", consumer.next()).await.unwrap().unwrap();
    assert_eq!(delivery.value(), Some(&b"job"[..]));
    delivery.accept();
    consumer.clone().close(PATIENCE).await.unwrap();
    assert!(consumer.next().await.is_none());
}
