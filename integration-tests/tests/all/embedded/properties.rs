//! Properties that have their effect only in a producer or a consumer.

use std::time::Duration;

use steady_kafka::doctor::{Doctor, Step};
use steady_kafka::{Client, Compression, Consumer, ErrorKind, Producer, Reader, Record, Start};
use steady_kafka_testkit::TestCluster;

fn one_broker() -> TestCluster {
    TestCluster::builder().brokers(1).topic("t", 1).build()
}

async fn client(cluster: &TestCluster, text: &str) -> Client {
    let settings = cluster.client_builder().properties(text).unwrap();
    settings.connect().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_error_is_returned_by_the_kind_of_client_that_it_concerns() {
    let cluster = one_broker();
    let for_readers = client(&cluster, "\ntransactional.id=x").await;
    Reader::builder(&for_readers)
        .topic("t")
        .open()
        .await
        .unwrap();
    Producer::builder(&for_readers)
        .transactional("x")
        .await
        .unwrap();
    let no_producer = Producer::builder(&for_readers).build().unwrap_err();

    let for_producers = client(&cluster, "\ncheck.crcs=false").await;
    Producer::builder(&for_producers).build().unwrap();
    let no_reader = Reader::builder(&for_producers)
        .topic("t")
        .open()
        .await
        .unwrap_err();
    for error in [no_producer, no_reader] {
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("line 2"), "{error}");
    }

    let doctor = Doctor::new(cluster.client_builder().property("acks", "0").unwrap());
    let report = doctor.run().await.unwrap();
    assert_eq!(report.warnings().next().unwrap().step(), Step::Settings);
}

#[tokio::test(start_paused = true)]
async fn records_flow_with_every_special_value() {
    let cluster = one_broker();
    let text = "message.timeout.ms=0\ntopic.metadata.refresh.interval.ms=-1\nbatch.size=0\n\
                buffer.memory=9223372036854775807\nauto.commit.interval.ms=0\n\
                fetch.min.bytes=0\nfetch.max.bytes=0\nmax.partition.fetch.bytes=0";
    let client = client(&cluster, text).await;
    let producer = Producer::builder(&client).build().unwrap();
    producer.send(Record::to("t").value("a")).await.unwrap();
    cluster.brokers().for_each(|broker| broker.stop());
    let outage = async {
        tokio::time::sleep(Duration::from_secs(400)).await;
        cluster.brokers().for_each(|broker| broker.start());
    };
    let (stored, ()) = tokio::join!(producer.send(Record::to("t").value("b")), outage);
    stored.unwrap();
    let joining = Consumer::builder(&client, "g", Start::Earliest)
        .topic("t")
        .join();
    let mut consumer = joining.await.unwrap();
    for value in [b"a", b"b"] {
        let delivery = consumer.recv().await.unwrap().unwrap();
        assert_eq!(delivery.value(), Some(&value[..]));
        delivery.ack();
    }
    consumer.close(Duration::from_secs(10)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_higher_compression_level_sends_fewer_bytes() {
    let value: String = (0..9000u32)
        .map(|n| format!("order {} ", n * n % 1009))
        .collect();
    for (codec, low) in [
        (Compression::Gzip, "gzip.level=0"),
        (Compression::Zstd, "zstd.level=-99"),
    ] {
        let mut sizes = Vec::new();
        for level in [None, Some(9)] {
            let cluster = one_broker();
            let client = client(&cluster, &format!("compression.{low}")).await;
            let builder = Producer::builder(&client).compression(codec);
            let builder = level
                .into_iter()
                .fold(builder, |it, level| it.compression_level(level));
            builder
                .build()
                .unwrap()
                .send(Record::to("t").value(&value))
                .await
                .unwrap();
            assert_eq!(cluster.partition("t", 0).values(), [&*value]);
            sizes.extend(cluster.brokers().map(|broker| broker.bytes_received()));
        }
        assert!(sizes[0] > 2 * sizes[1], "{codec:?}: {sizes:?}");
    }
}
