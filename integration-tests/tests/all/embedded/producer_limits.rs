//! The producer on services with limits of their own, and with `acks=1`.

use futures::future::join_all;
use steady_kafka::*;
use steady_kafka_protocol::ErrorCode;
use steady_kafka_testkit::{Api, Fault, Release, TestCluster};
use tokio::time::{Instant, sleep};

use super::producer::*;

const EVENT_HUBS_LIMIT: usize = 1_046_528;

fn refusal(code: ErrorCode) -> Fault {
    Fault::error(Api::PRODUCE, code.0)
}

async fn with_properties(cluster: &TestCluster, text: &str) -> ProducerBuilder {
    let client = cluster.client_builder().properties(text).unwrap().connect();
    Producer::builder(&client.await.unwrap())
}

#[tokio::test(start_paused = true)]
async fn no_request_passes_the_limit_whatever_the_names_and_the_codec() {
    let (topic, mut rng) = ("t".repeat(249), fastrand::Rng::with_seed(1));
    let mut noise = vec![0; 4000];
    for (properties, limit, partitions) in [
        ("batch.size=5000000", EVENT_HUBS_LIMIT, 1),
        ("", EVENT_HUBS_LIMIT, 500),
        ("compression.type=snappy", EVENT_HUBS_LIMIT, 3),
        ("max.request.size=20000\ncompression.type=lz4", 20_000, 1),
        ("message.max.bytes=20000", 20_000, 50),
    ] {
        let cluster = TestCluster::builder().topic(&topic, partitions).build();
        let text = format!(
            "linger.ms=1000\nclient.id={}\n{properties}",
            "c".repeat(900)
        );
        let producer = with_properties(&cluster, &text).await.build().unwrap();
        for n in 0..1000 {
            rng.fill(&mut noise);
            let record = Record::to(&topic).value(&noise).partition(n % partitions);
            producer.enqueue(record).await.unwrap();
        }
        producer.flush().await.unwrap();
        let largest = produced(&cluster).into_iter().max().unwrap();
        assert!(
            (limit / 2..=limit).contains(&largest),
            "{properties}: {largest}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_framing_of_many_small_compressed_batches_counts_against_the_limit() {
    let (mut noise, mut rng) = ([0; 100], fastrand::Rng::with_seed(1));
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        let cluster = TestCluster::builder().brokers(1).topic("t", 600).build();
        let text = format!("linger.ms=1000\nmax.request.size=10000\ncompression.type={codec}");
        let producer = with_properties(&cluster, &text).await.build().unwrap();
        for partition in 0..600 {
            rng.fill(&mut noise);
            let record = Record::to("t").value(&noise).partition(partition);
            producer.enqueue(record).await.unwrap();
        }
        producer.flush().await.unwrap();
        let largest = produced(&cluster).into_iter().max().unwrap();
        assert!((8000..=10_000).contains(&largest), "{codec}: {largest}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_request_passes_the_limit_in_the_larger_formats_before_0_11() {
    let mut rng = fastrand::Rng::with_seed(1);
    for release in [Release::V0_9, Release::V0_10_2] {
        for partitions in [1, 20] {
            let plan = TestCluster::builder().release(release).brokers(1);
            let cluster = plan.topic("t", partitions).build();
            let builder = with_properties(&cluster, "linger.ms=1000\nmax.request.size=10000");
            let producer = builder.await.build().unwrap();
            for n in 0..3000 {
                let value = vec![0; if rng.u8(..100) == 0 { 2000 } else { 1 }];
                let record = Record::to("t").value(&value).partition(n % partitions);
                producer.enqueue(record).await.unwrap();
            }
            producer.flush().await.unwrap();
            assert_eq!(cluster.topic("t").records().len(), 3000);
            let largest = produced(&cluster).into_iter().max().unwrap();
            assert!((7000..=10_000).contains(&largest), "{release:?}: {largest}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_default_limit_also_holds_in_the_larger_formats() {
    let plan = TestCluster::builder().release(Release::V0_10_2).brokers(1);
    let cluster = plan.topic("t", 2).build();
    let builder = with_properties(&cluster, "linger.ms=1000");
    let producer = builder.await.build().unwrap();
    for n in 0..30_000 {
        let record = Record::to("t").value(&[0; 20]).partition(n % 2);
        producer.enqueue(record).await.unwrap();
    }
    producer.flush().await.unwrap();
    assert_eq!(cluster.topic("t").records().len(), 30_000);
    let largest = produced(&cluster).into_iter().max().unwrap();
    assert!(largest <= EVENT_HUBS_LIMIT, "{largest}");
}

#[tokio::test(start_paused = true)]
async fn a_record_is_refused_only_if_it_does_not_fit_the_request_size() {
    let cluster = one_partition();
    let producer = builder(&cluster)
        .await
        .request_max_bytes(5000)
        .build()
        .unwrap();
    producer.send(to_t(&"x".repeat(4800))).await.unwrap();
    let error = producer.send(to_t(&"x".repeat(4950))).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.outcome()),
        (ErrorKind::TooLarge, Outcome::NotStored)
    );
    assert_eq!(produced(&cluster).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_the_broker_hangs_up_on_fails_alone_and_soon() {
    let cluster = TestCluster::builder().brokers(1).topic("t", 1).build();
    cluster
        .broker(0)
        .set_request_max_bytes(Some(EVENT_HUBS_LIMIT));
    let (producer, began) = (producer(&cluster).await, Instant::now());
    producer.send(to_t("first")).await.unwrap();
    let large = "x".repeat(1_100_000);
    let values = ["a", &large, "b", &large, "c"].map(str::to_owned);
    let results = join_all(enqueue_all(&producer, &values).await).await;
    let kinds = results
        .iter()
        .map(|result| result.as_ref().err().map(Error::kind));
    assert!(
        kinds.eq(values.map(|value| (value == large).then_some(ErrorKind::TooLarge))),
        "{results:?}"
    );
    assert_eq!(cluster.partition("t", 0).values(), ["first", "a", "b", "c"]);
    assert!(began.elapsed() < 5 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_only_the_headers_take_over_the_limit_fails_as_too_large() {
    let cluster = one_partition();
    cluster
        .broker(0)
        .set_request_max_bytes(Some(EVENT_HUBS_LIMIT));
    let (producer, value) = (producer(&cluster).await, "x".repeat(EVENT_HUBS_LIMIT - 80));
    let error = producer.send(to_t(&value)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge, "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_large_record_survives_lost_connections_on_a_broker_that_takes_it() {
    let cluster = one_partition();
    cluster
        .topic("t")
        .set_config("max.message.bytes", 5_000_000);
    let (producer, large) = (producer(&cluster).await, "x".repeat(2_000_000));
    for losses in [2, 6] {
        cluster.inject(Fault::lose_reply(Api::PRODUCE).times(losses));
        producer.send(to_t(&large)).await.unwrap();
    }
    assert_eq!(cluster.topic("t").end_offsets(), [2]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_codec_is_named_and_not_taken_for_an_old_format() {
    for code in [
        ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT,
        ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
    ] {
        let cluster = one_partition();
        cluster.inject(refusal(code).always());
        let producer = builder(&cluster)
            .await
            .compression(Compression::Lz4)
            .build()
            .unwrap();
        for record in [to_t("a"), to_t("b").header("h", "v")] {
            let error = producer.send(record).await.unwrap_err();
            assert_eq!(
                (error.kind(), error.outcome()),
                (ErrorKind::Unsupported, Outcome::NotStored)
            );
            assert!(error.to_string().contains("compressed with lz4"), "{error}");
        }
        assert!(producer.guarantees("t").await.unwrap().idempotence());
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_format_is_still_found_when_batches_are_compressed() {
    let cluster = TestCluster::builder()
        .release(Release::V2_8)
        .topic("t", 1)
        .build();
    cluster.inject(refusal(ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT));
    let producer = builder(&cluster)
        .await
        .compression(Compression::Lz4)
        .build()
        .unwrap();
    producer.send(to_t("a")).await.unwrap();
    assert!(!producer.guarantees("t").await.unwrap().idempotence());
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_on_redpanda_is_waited_out_and_stores_nothing() {
    let cluster = one_partition();
    let producer = builder(&cluster)
        .await
        .delivery_timeout(60 * SECOND)
        .build()
        .unwrap();
    cluster.inject(refusal(ErrorCode::BROKER_NOT_AVAILABLE).always());
    let error = producer.send(to_t("lost")).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.outcome()),
        (ErrorKind::Timeout, Outcome::NotStored)
    );

    let receipt = producer.enqueue(to_t("kept")).await.unwrap();
    sleep(30 * SECOND).await;
    assert_eq!(
        producer.health().problems()[0].kind(),
        ProblemKind::PartitionFailing
    );
    cluster.clear_faults();
    receipt.await.unwrap();
    assert_eq!(cluster.partition("t", 0).values(), ["kept"]);
}

#[tokio::test(start_paused = true)]
async fn acks_1_needs_the_unsafe_property_in_either_order() {
    let cluster = one_partition();
    let allow = "acks.unsafe.allow.leader.only=true";
    for (text, expected) in [
        ("acks=1".to_owned(), None),
        (format!("acks=1\nacks=0\n{allow}"), None),
        (
            format!("{allow}\nacks=1\nacks.unsafe.allow.leader.only=false"),
            None,
        ),
        (allow.to_owned(), Some(Acks::All)),
        (format!("{allow}\nacks=1"), Some(Acks::Leader)),
        (
            format!("request.required.acks=1\n{allow}"),
            Some(Acks::Leader),
        ),
    ] {
        let acks = match with_properties(&cluster, &text).await.build() {
            Ok(producer) => Ok(producer.send(to_t("a")).await.unwrap().acks()),
            Err(error) => Err(error.kind()),
        };
        assert_eq!(acks, expected.ok_or(ErrorKind::Config), "{text}");
    }
}
