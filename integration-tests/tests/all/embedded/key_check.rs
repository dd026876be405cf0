//! A producer for which nobody chose a partitioner moves no keys, and is not held up for long.

use std::time::Duration;

use steady_kafka::*;
use steady_kafka_testkit::{Api, Fault, Release, TestCluster, code};
use tokio::time::Instant;

use super::transactions::count;
use crate::consuming::{DEADLINE, SECOND, numbers};

const KCAT: Partitioning = Partitioning::ConsistentRandom;

fn cluster(release: Release) -> TestCluster {
    TestCluster::builder()
        .release(release)
        .brokers(2)
        .topic("t", 6)
        .build()
}

async fn builder(cluster: &TestCluster) -> ProducerBuilder {
    Producer::builder(&cluster.client().await)
}

async fn write(builder: ProducerBuilder, keys: std::ops::Range<usize>) {
    let producer = builder.build().unwrap();
    for key in numbers(keys) {
        producer
            .enqueue(Record::to("t").key(&key).value("a value"))
            .await
            .unwrap();
    }
    producer.close(DEADLINE).await.unwrap();
}

/// What becomes of a tombstone, and how long that takes.
async fn delete_a_key(builder: ProducerBuilder) -> (Result<(), ErrorKind>, Duration) {
    let (producer, began) = (builder.build().unwrap(), Instant::now());
    let sent = producer.send(Record::to("t").key("7")).await;
    (
        sent.map(drop).map_err(|error| error.kind()),
        began.elapsed(),
    )
}

#[tokio::test(start_paused = true)]
async fn only_records_that_would_move_a_key_are_refused() {
    for release in [Release::V0_9, Release::V0_10_2, Release::V4_4] {
        for (rule, name) in [(KCAT, "consistent_random"), (Partitioning::Fnv1a, "fnv1a")] {
            let cluster = cluster(release);
            write(builder(&cluster).await.partitioning(rule), 0..200).await;
            let producer = builder(&cluster).await.build().unwrap();
            let parked = producer.try_enqueue(Record::to("t").key("1")).unwrap();
            let error = producer.send(Record::to("t").key("2")).await.unwrap_err();
            assert_eq!(
                (error.kind(), error.outcome()),
                (ErrorKind::Config, Outcome::NotStored)
            );
            assert!(
                error.to_string().contains(&format!("partitioner={name}")),
                "{error}"
            );
            assert_eq!(parked.await.unwrap_err().kind(), ErrorKind::Config);

            producer
                .send(Record::to("t").value("no key"))
                .await
                .unwrap();
            producer
                .send(Record::to("t").key("3").partition(0))
                .await
                .unwrap();
            assert_eq!(cluster.topic("t").records().len(), 202);
            assert_eq!(cluster.misunderstood(), [""; 0]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sampled_with_a_chosen_partitioner_or_without_keys_to_place() {
    let cluster = cluster(Release::V4_4);
    cluster.topic("single").create(1);
    write(builder(&cluster).await.partitioning(KCAT), 0..200).await;
    write(
        builder(&cluster).await.partitioning(Partitioning::Murmur2),
        0..1,
    )
    .await;
    let producer = builder(&cluster).await.build().unwrap();
    for record in [
        Record::to("t"),
        Record::to("t").key("k").partition(1),
        Record::to("single").key("k"),
    ] {
        producer.send(record).await.unwrap();
    }
    assert_eq!(count(&cluster, Api::LIST_OFFSETS), 0);
}

#[tokio::test(start_paused = true)]
async fn unclear_evidence_refuses_nothing() {
    let (few, mixed, grown) = (
        cluster(Release::V4_4),
        cluster(Release::V4_4),
        cluster(Release::V4_4),
    );
    write(builder(&few).await.partitioning(KCAT), 0..4).await;
    write(builder(&mixed).await, 0..100).await;
    write(builder(&mixed).await.partitioning(KCAT), 100..200).await;
    write(builder(&grown).await, 0..200).await;
    grown.topic("t").grow_to(9);
    for cluster in [few, mixed, grown] {
        assert_eq!(delete_a_key(builder(&cluster).await).await.0, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_sample_that_cannot_be_had_holds_records_up_only_briefly() {
    for (fault, limit) in [
        (
            Fault::topic_error(Api::FETCH, "t", code::TOPIC_AUTHORIZATION_FAILED),
            SECOND,
        ),
        (
            Fault::error(Api::LIST_OFFSETS, code::NOT_LEADER_OR_FOLLOWER),
            SECOND,
        ),
        (Fault::delay_reply(Api::FETCH, 600 * SECOND), 6 * SECOND),
    ] {
        let cluster = cluster(Release::V4_4);
        write(builder(&cluster).await.partitioning(KCAT), 0..200).await;
        cluster.inject(fault.always());
        let (sent, took) = delete_a_key(builder(&cluster).await).await;
        assert!(sent.is_ok() && took < limit, "{sent:?} after {took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_front_of_a_huge_batch_is_enough_on_a_slow_link() {
    for (rule, expected) in [
        (KCAT, Err(ErrorKind::Config)),
        (Partitioning::Murmur2, Ok(())),
    ] {
        let cluster = TestCluster::builder().topic("t", 2).build();
        write(builder(&cluster).await.partitioning(rule), 0..200).await;
        for partition in [0, 1].map(|index| cluster.partition("t", index)) {
            let records = partition.records();
            partition.append(records.iter().cycle().take(40_000).cloned());
        }
        let broker = cluster.broker(0);
        broker.set_rate(Some(8_000));
        broker.set_delay(SECOND / 20);
        let before = broker.bytes_sent();
        let (sent, took) = delete_a_key(builder(&cluster).await).await;
        assert!(
            sent == expected && took < 3 * SECOND,
            "{sent:?} after {took:?}"
        );
        tokio::time::sleep(60 * SECOND).await;
        let cost = broker.bytes_sent() - before;
        assert!(cost < 40_000, "{cost} bytes");
    }
}

#[tokio::test(start_paused = true)]
async fn no_record_overtakes_one_that_waits_for_the_sample() {
    let cluster = cluster(Release::V4_4);
    let builder = builder(&cluster).await;
    let first = builder.clone().build().unwrap();
    let partition = first
        .send(Record::to("t").key("k").value("0"))
        .await
        .unwrap()
        .partition();
    cluster.inject(Fault::delay_reply(Api::FETCH, 2 * SECOND));

    let producer = builder.build().unwrap();
    for (n, value) in numbers(1..9).iter().enumerate() {
        let record = match n % 2 {
            0 => Record::to("t").partition(partition),
            _ => Record::to("t").key("k"),
        };
        producer.try_enqueue(record.value(value)).unwrap();
        tokio::time::sleep(SECOND / 10).await;
    }
    producer
        .enqueue(Record::to("t").partition(partition).value("9"))
        .await
        .unwrap();
    producer.flush().await.unwrap();
    assert_eq!(cluster.pending_faults(), 0);
    assert_eq!(cluster.partition("t", partition).values(), numbers(0..10));
}
