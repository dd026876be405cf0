//! Brokers that are not Apache Kafka. The portable scenarios also run with every quirk.

use steady_kafka::doctor::{Doctor, Status, Step};
use steady_kafka::*;
use steady_kafka_testkit::{Api, Fault, Quirk, Release, TestCluster, TestClusterBuilder};
use tokio::time::sleep;

use super::{member, reader};
use crate::consuming::*;

/// The releases that have the versions of other implementations: classic, flexible and the newest.
const RELEASES: [Release; 3] = [Release::V2_3, Release::V2_8, Release::V4_4];

fn plan(release: Release) -> TestClusterBuilder {
    TestCluster::builder().release(release).topic("t", 1)
}

#[tokio::test(start_paused = true)]
async fn no_quirk_of_a_reply_makes_a_broker_unusable_or_look_older() {
    for quirk in [
        Quirk::ListsEveryTopic,
        Quirk::SpareByte,
        Quirk::NullOffsetList,
        Quirk::MissingGroupIsAnError,
    ] {
        for release in RELEASES {
            let cluster = plan(release).quirk(quirk).build();
            let client = cluster.client().await;
            let producer = Producer::builder(&client).build().unwrap();
            assert!(producer.guarantees("t").await.unwrap().idempotence());
            producer.send(Record::to("t").value("a")).await.unwrap();
            let offsets = admin::Admin::new(&client).group_offsets("g").await;
            assert!(offsets.unwrap().is_empty());
            let mut consumer = member(&client).join().await.unwrap();
            assert_eq!(take(&mut consumer, 1).await, ["a"]);
            consumer.close(DEADLINE).await.unwrap();
            assert_eq!(cluster.group("g").committed("t"), [Some(1)]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn records_and_the_end_of_the_log_are_found_without_a_fetch_that_has_no_wait() {
    let cluster = plan(Release::V4_4)
        .quirk(Quirk::EmptyFetchWithoutWait)
        .build();
    cluster.partition("t", 0).append(numbers(0..10));
    for wait in ["500", "0"] {
        let client = cluster.client_builder().property("fetch.max.wait.ms", wait);
        let client = client.unwrap().connect().await.unwrap();
        let mut reader = Reader::builder(&client)
            .topic("t")
            .stop_at_end()
            .open()
            .await
            .unwrap();
        assert_eq!(read(&mut reader, usize::MAX).await, numbers(0..10));
    }
}

#[tokio::test(start_paused = true)]
async fn the_doctor_measures_a_link_without_a_fetch_that_has_no_wait() {
    let cluster = plan(Release::V4_4)
        .quirk(Quirk::EmptyFetchWithoutWait)
        .build();
    (cluster.partition("t", 0)).append_in_batches(1, vec!["x".repeat(2000); 100]);
    cluster.broker(0).set_rate(Some(8_000));
    let report = Doctor::new(cluster.client_builder())
        .topic("t")
        .run()
        .await
        .unwrap();
    let rate = report
        .checks()
        .iter()
        .find_map(|check| check.bytes_per_second());
    assert!((6000..10_000).contains(&rate.unwrap()), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_missing_api_costs_only_its_feature_and_is_not_put_down_to_age() {
    let cluster = plan(Release::V4_4).without_api(Api::INIT_PRODUCER_ID);
    let cluster = cluster.without_api(Api::INCREMENTAL_ALTER_CONFIGS).build();
    let client = cluster.client().await;
    let producer = Producer::builder(&client).build().unwrap();
    let has = producer.guarantees("t").await.unwrap();
    assert!(!has.idempotence() && has.headers() && has.zstd());
    producer
        .send(Record::to("t").value("a").header("h", "1"))
        .await
        .unwrap();

    let strict = Producer::builder(&client).require(Guarantee::Idempotence);
    let resource = admin::ConfigResource::Topic("t".into());
    let changes = [(
        resource,
        admin::ConfigChanges::new().set("retention.ms", "1"),
    )];
    for error in [
        strict
            .build()
            .unwrap()
            .send(Record::to("t"))
            .await
            .unwrap_err(),
        Producer::builder(&client)
            .transactional("x")
            .await
            .unwrap_err(),
        admin::Admin::new(&client)
            .alter_configs(changes)
            .await
            .all()
            .unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        let said = error.to_string();
        assert!(
            said.contains("does not offer") && !said.contains("too old"),
            "{said}"
        );
    }

    let report = Doctor::new(cluster.client_builder()).run().await.unwrap();
    let versions = report
        .checks()
        .iter()
        .find(|it| it.step() == Step::Versions)
        .unwrap();
    assert_eq!(versions.status(), Status::Warning);
    let said = versions.message();
    assert!(
        said.contains("lacks idempotence") && !said.contains("headers"),
        "{said}"
    );
    assert_eq!(cluster.misunderstood(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_placeholder_for_the_cluster_id_is_neither_pinned_nor_refused() {
    let cluster = plan(Release::V2_3).build();
    cluster.set_cluster_id("redpanda.initializing");
    let client = cluster.client().await;
    assert_eq!(client.cluster_id(), None);
    let producer = Producer::builder(&client).build().unwrap();
    for id in ["redpanda.7f3a", "redpanda.initializing"] {
        cluster.set_cluster_id(id);
        producer.send(Record::to("t").value(id)).await.unwrap();
        assert_eq!(client.cluster_id(), Some("redpanda.7f3a"));
    }
}

#[tokio::test(start_paused = true)]
async fn connections_that_are_closed_for_being_idle_cause_no_error_and_no_delay() {
    for release in RELEASES {
        let cluster = plan(release).connections_max_idle(240 * SECOND).build();
        let client = cluster
            .client_builder()
            .property("metadata.max.age.ms", "3600000");
        let client = client.unwrap().connect().await.unwrap();
        let producer = Producer::builder(&client).build().unwrap();
        let mut transactor = Producer::builder(&client).transactional("x").await.unwrap();
        let mut consumer = member(&client).join().await.unwrap();
        let (mut reader, admin) = (reader(&client).await, admin::Admin::new(&client));
        let admin = admin.retry_for(std::time::Duration::ZERO);
        for round in 0..3 {
            let began = tokio::time::Instant::now();
            reader.control().resume_all();
            producer.send(Record::to("t").value("a")).await.unwrap();
            let transaction = transactor.begin().await.unwrap();
            transaction.send(Record::to("t").value("b")).await.unwrap();
            transaction.commit().await.unwrap();
            assert_eq!(take(&mut consumer, 2).await, ["a", "b"]);
            assert_eq!(read(&mut reader, 2).await, ["a", "b"]);
            admin.describe_groups(["g"]).await.all().unwrap();
            assert!(round == 0 || began.elapsed() < SECOND);

            reader.control().pause_all();
            let open = cluster.broker(0).connections();
            for _ in 0..300 {
                sleep(SECOND).await;
                assert!(producer.health().is_healthy() && reader.control().health().is_healthy());
                assert!(consumer.control().health().is_healthy());
            }
            assert!(cluster.broker(0).connections() < open);
        }
        assert_eq!(producer.metrics().batches_retried(), 0);
        assert_eq!(cluster.group("g").generation(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_abort_that_uses_no_epoch_fences_a_late_write_and_a_predecessor_all_the_same() {
    for release in RELEASES {
        let cluster = plan(release).quirk(Quirk::AbortUsesNoEpoch).build();
        let client = cluster.client().await;
        let start = async || Producer::builder(&client).transactional("x").await.unwrap();
        let record = |value| Record::to("t").value(value);

        let mut old = start().await;
        let aborted = old.begin().await.unwrap();
        aborted.send(record("aborted")).await.unwrap();
        cluster.inject(Fault::delay_request(Api::PRODUCE, 60 * SECOND));
        aborted.enqueue(record("late")).await.unwrap();
        cluster
            .wait_until("the write to leave", || cluster.pending_faults() == 0)
            .await;
        aborted.abort().await.unwrap();
        let kept = old.begin().await.unwrap();
        kept.send(record("kept")).await.unwrap();
        kept.commit().await.unwrap();
        sleep(60 * SECOND).await;

        let fenced = old.begin().await.unwrap();
        fenced.send(record("fenced")).await.unwrap();
        let mut new = start().await;
        let last = new.begin().await.unwrap();
        last.send(record("last")).await.unwrap();
        assert_eq!(fenced.commit().await.unwrap_err().kind(), ErrorKind::Fenced);
        last.commit().await.unwrap();
        assert_eq!(cluster.topic("t").committed_values(), ["kept", "last"]);
    }
}
