//! A record's own deadline, and pings.

use std::time::Duration;

use futures::future::join_all;
use steady_kafka::*;
use steady_kafka_testkit::{Api, Fault, Release, TestCluster};
use tokio::time::{Instant, sleep};

use super::interceptors::{Brief, brief, not_stored, watched};
use super::producer::{HOUR, SECOND, builder, one_partition, produced, producer, to_t};

const WITHDRAWN: Brief = Err((ErrorKind::Timeout, Outcome::NotStored));
const UNKNOWN: Brief = Err((ErrorKind::Timeout, Outcome::Unknown));

fn timed(value: &str) -> Record<'_> {
    to_t(value).deadline(SECOND)
}

/// The result of `work`, which must come after `time`.
async fn after<T>(time: Duration, work: impl Future<Output = T>) -> T {
    let start = Instant::now();
    let result = work.await;
    assert!(
        start.elapsed().abs_diff(time) < SECOND / 100,
        "{:?}",
        start.elapsed()
    );
    result
}

/// A producer that has stored "first", and whose broker has then stopped.
async fn cut_off(cluster: &TestCluster, builder: ProducerBuilder) -> Producer {
    let producer = builder.build().unwrap();
    producer.send(to_t("first")).await.unwrap();
    cluster.broker(0).stop();
    sleep(SECOND / 10).await;
    producer
}

#[tokio::test(start_paused = true)]
async fn records_that_have_not_left_are_withdrawn_and_the_others_go_as_one_batch() {
    for (release, compression) in [
        (Release::V0_9, Compression::Gzip),
        (Release::V4_4, Compression::None),
    ] {
        let cluster = TestCluster::builder()
            .release(release)
            .topic("t", 1)
            .build();
        let producer = cut_off(&cluster, builder(&cluster).await.compression(compression)).await;
        let values = Vec::from_iter((0..100).map(|n| n.to_string()));
        let (mut late, mut others) = (Vec::new(), Vec::new());
        for pair in values.chunks(2) {
            late.push(producer.enqueue(timed(&pair[0])).await.unwrap());
            others.push(producer.enqueue(to_t(&pair[1])).await.unwrap());
        }
        let late = after(SECOND, join_all(late)).await;
        assert!(
            late.iter().all(|result| brief(result) == WITHDRAWN),
            "{late:?}"
        );

        cluster.broker(0).start();
        let offsets = Vec::from_iter(join_all(others).await.iter().map(brief));
        assert_eq!(offsets, Vec::from_iter((1..=50).map(|n| Ok(Some(n)))));
        let log = cluster.partition("t", 0).values();
        assert!(log[1..].iter().eq(values.iter().skip(1).step_by(2)));
        assert_eq!(produced(&cluster).len(), 2);
        producer.close(SECOND).await.unwrap();
        assert_eq!(producer.metrics().buffered_bytes(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_has_left_is_unknown_at_its_deadline_and_has_no_second_result() {
    let cluster = one_partition();
    let (builder, witness) = watched(&cluster).await;
    let producer = builder.build().unwrap();
    cluster.inject(Fault::delay_reply(Api::PRODUCE, 5 * SECOND));
    let [_, late, _] =
        [to_t("a"), timed("late"), to_t("b")].map(|it| producer.try_enqueue(it).unwrap());
    assert_eq!(brief(&after(SECOND, late).await), UNKNOWN);
    producer.flush().await.unwrap();
    witness.saw(&[("late", UNKNOWN), ("a", Ok(Some(0))), ("b", Ok(Some(2)))]);
    assert_eq!(cluster.partition("t", 0).values(), ["a", "late", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_record_is_withdrawn_from_a_batch_that_the_broker_has_refused() {
    let cluster = one_partition();
    let producer = producer(&cluster).await;
    producer.send(to_t("first")).await.unwrap();
    cluster.inject(Fault::error(Api::PRODUCE, code::NOT_ENOUGH_REPLICAS).always());
    let [_, late, _] =
        [to_t("a"), timed("late"), to_t("b")].map(|it| producer.try_enqueue(it).unwrap());
    let late = after(SECOND, late).await;
    assert_eq!(brief(&late), WITHDRAWN);
    assert_eq!(late.unwrap_err().code(), Some(code::NOT_ENOUGH_REPLICAS));
    cluster.clear_faults();
    producer.flush().await.unwrap();
    assert_eq!(cluster.partition("t", 0).values(), ["first", "a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn it_bounds_the_waits_for_metadata_and_for_memory() {
    let cluster = one_partition();
    let (builder, witness) = watched(&cluster).await;
    let producer = cut_off(&cluster, builder.memory_max_bytes(8192)).await;
    cluster.topic("new").create(1);
    let new = |value| Record::to("new").value(value).deadline(SECOND);
    let error = after(SECOND, producer.send(new("waiting"))).await;
    assert!(error.unwrap_err().to_string().contains("metadata"));
    let parked = producer.try_enqueue(new("parked")).unwrap();
    assert_eq!(brief(&after(SECOND, parked).await), WITHDRAWN);
    assert_eq!(producer.metrics().buffered_bytes(), 0);

    let large = format!("{:5000}", "large");
    producer.enqueue(to_t(&large)).await.unwrap();
    let error = after(SECOND, producer.enqueue(timed(&large))).await;
    assert!(error.unwrap_err().to_string().contains("memory"));
    cluster.broker(0).start();
    producer.close(HOUR).await.unwrap();
    witness.saw(&[
        ("first", Ok(Some(0))),
        ("waiting", WITHDRAWN),
        ("parked", WITHDRAWN),
        ("large", WITHDRAWN),
        ("large", Ok(Some(1))),
    ]);
    assert_eq!(cluster.topic("new").end_offsets(), [0]);
}

#[tokio::test(start_paused = true)]
async fn it_cuts_a_linger_short_and_the_extremes_mean_never_and_none() {
    let cluster = one_partition();
    let producer = builder(&cluster).await.linger(60 * SECOND).build().unwrap();
    producer.send(to_t("first")).await.unwrap();
    let patient = producer
        .enqueue(to_t("patient").deadline(Duration::MAX))
        .await;
    let hurried = producer.enqueue(timed("hurried")).await.unwrap();
    after(SECOND / 2, hurried).await.unwrap();
    patient.unwrap().await.unwrap();
    let never = producer.send(to_t("never").deadline(Duration::ZERO)).await;
    assert_eq!(brief(&never), WITHDRAWN);
    producer.close(SECOND).await.unwrap();
    assert_eq!(cluster.partition("t", 0).end_offset(), 3);
}

#[tokio::test(start_paused = true)]
async fn health_names_an_outage_in_which_no_record_waits_for_long() {
    let cluster = one_partition();
    let producer = cut_off(&cluster, builder(&cluster).await).await;
    for _ in 0..6 {
        assert_eq!(brief(&producer.send(timed("late")).await), WITHDRAWN);
    }
    assert_eq!(
        producer.health().problems()[0].kind(),
        ProblemKind::BrokerUnreachable
    );
    cluster.broker(0).start();
    producer.send(to_t("last")).await.unwrap();
    sleep(SECOND).await;
    assert!(producer.health().problems().is_empty());
}

#[tokio::test(start_paused = true)]
async fn it_stops_a_gapless_partition_even_before_that_is_known() {
    for is_known in [true, false] {
        let cluster = one_partition();
        let producer = builder(&cluster).await.gapless(true).build().unwrap();
        if is_known {
            producer.send(to_t("first")).await.unwrap();
        }
        cluster.broker(0).stop();
        sleep(SECOND / 10).await;
        let [late, behind] =
            [timed("late"), to_t("behind")].map(|it| producer.try_enqueue(it).unwrap());
        assert_eq!(brief(&after(SECOND, late).await), WITHDRAWN);
        cluster.broker(0).start();
        assert_eq!(brief(&behind.await), not_stored(ErrorKind::Gap));
        assert!(producer.resume(&TopicPartition::new("t", 0)));
        let next = producer.send(to_t("next")).await;
        assert_eq!(brief(&next), Ok(Some(is_known.into())));
    }
}

#[tokio::test(start_paused = true)]
async fn it_aborts_a_transaction_and_leaves_the_next_one_whole() {
    for release in [Release::V2_8, Release::V4_4] {
        let cluster = TestCluster::builder()
            .release(release)
            .topic("t", 1)
            .build();
        let mut producer = builder(&cluster).await.transactional("id").await.unwrap();
        let transaction = producer.begin().await.unwrap();
        transaction.send(timed("aborted")).await.unwrap();
        cluster.inject(Fault::delay_request(Api::PRODUCE, 5 * SECOND));
        assert_eq!(
            brief(&after(SECOND, transaction.send(timed("late"))).await),
            UNKNOWN
        );
        assert_eq!(
            transaction.commit().await.unwrap_err().outcome(),
            Outcome::NotStored
        );

        let transaction = producer.begin().await.unwrap();
        transaction.send(to_t("next")).await.unwrap();
        transaction.commit().await.unwrap();
        assert_eq!(cluster.topic("t").committed_values(), ["next"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_ping_is_one_small_request_that_every_release_understands() {
    for release in [
        Release::V0_9,
        Release::V0_10_2,
        Release::V2_8,
        Release::V4_4,
    ] {
        let cluster = TestCluster::builder()
            .release(release)
            .topic("t", 500)
            .build();
        let client = cluster.client().await;
        client.ping(SECOND).await.unwrap();
        let before = (cluster.requests().len(), cluster.broker(0).bytes_sent());
        client.ping(SECOND).await.unwrap();
        assert_eq!(cluster.requests().len(), before.0 + 1);
        assert!(cluster.broker(0).bytes_sent() < before.1 + 200);
        assert_eq!(cluster.misunderstood(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_ping_needs_one_broker_that_answers_and_says_in_time_that_there_is_none() {
    let cluster = TestCluster::builder().brokers(3).build();
    let client = cluster.client().await;
    for broker in cluster.brokers() {
        broker.stall();
        client.ping(SECOND).await.unwrap();
        broker.resume();
    }
    cluster.brokers().for_each(|broker| broker.stall());
    let silence = after(SECOND, client.ping(SECOND)).await.unwrap_err();
    assert_eq!(silence.kind(), ErrorKind::Timeout);
    cluster.brokers().for_each(|broker| broker.resume());

    let producer = Producer::builder(&client).build().unwrap();
    producer.ping(Duration::MAX).await.unwrap();
    producer.close(SECOND).await.unwrap();
    assert_eq!(
        producer.ping(SECOND).await.unwrap_err().kind(),
        ErrorKind::Closed
    );
    cluster.brokers().for_each(|broker| broker.stop());
    assert_eq!(
        client.ping(HOUR).await.unwrap_err().kind(),
        ErrorKind::Network
    );
}
