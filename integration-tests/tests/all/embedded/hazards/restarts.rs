//! A broker on ZooKeeper that has restarted, and calls every topic unknown until the controller
//! fills its metadata cache. A new controller first sends only the brokers, and then the topics.

use steady_kafka::{Ended, ErrorKind, Pipe, Producer, Record};
use steady_kafka_integration_tests::soon;
use steady_kafka_testkit::{Fault, code};
use tokio::time::sleep;

use super::*;
use crate::consuming::*;

/// The responses of a broker that has got the list of brokers, and no topic yet.
fn without_topics(api: Api) -> Fault {
    match api {
        Api::FIND_COORDINATOR => Fault::error(api, code::COORDINATOR_NOT_AVAILABLE),
        _ => Fault::error(api, code::UNKNOWN_TOPIC_OR_PARTITION),
    }
}

/// Runs `work`, during whose first seconds the broker has no topics.
async fn during_failover<T>(cluster: &TestCluster, work: impl Future<Output = T>) -> T {
    for api in [
        Api::METADATA,
        Api::FIND_COORDINATOR,
        Api::OFFSET_COMMIT,
        Api::TXN_OFFSET_COMMIT,
        Api::ADD_PARTITIONS_TO_TXN,
    ] {
        cluster.inject(without_topics(api).always());
    }
    let failover = async {
        sleep(8 * SECOND).await;
        cluster.clear_faults();
    };
    tokio::join!(work, failover).0
}

#[tokio::test(start_paused = true)]
async fn a_topic_does_not_go_missing_while_a_broker_waits_for_the_controller() {
    for release in [Release::V0_9, Release::V2_8] {
        let cluster = filled(release, 0);
        let (old, new) = (cluster.client().await, cluster.client().await);
        let [old, new] = [old, new].map(|client| Producer::builder(&client).build().unwrap());
        old.send(Record::to("t").value("0")).await.unwrap();

        cluster.broker(0).set_metadata_cache_empty(true);
        let failover = async {
            sleep(25 * SECOND).await;
            cluster.inject(without_topics(Api::METADATA).times(4));
            cluster.broker(0).set_metadata_cache_empty(false);
        };
        let (known_topic, new_topic, guarantees, ()) = tokio::join!(
            old.send(Record::to("t").value("1")),
            new.send(Record::to("t").value("2")),
            new.guarantees("t"),
            failover,
        );
        known_topic.unwrap();
        new_topic.unwrap();
        guarantees.unwrap();
        assert_eq!(sorted(cluster.partition("t", 0).values()), numbers(0..3));
        assert_eq!(cluster.pending_faults(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_client_passes_over_brokers_that_have_no_metadata() {
    for informed in 0..3 {
        let builder = TestCluster::builder().release(Release::V2_8).brokers(3);
        let cluster = builder.topic("t", 1).build();
        for broker in cluster.brokers() {
            broker.set_metadata_cache_empty(broker.id() != informed);
        }
        let builder = cluster.client_builder();
        let builder = builder.property("missing.topic.timeout.ms", "0").unwrap();
        let client = builder.connect().await.unwrap();
        assert_eq!(client.partition_count("t").await.unwrap(), 1);
        let error = client.partition_count("absent").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnknownTopic);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pipe_does_not_commit_its_output_without_the_offsets_that_such_a_broker_refused() {
    for lists_brokers in [false, true] {
        let cluster = filled(Release::V2_8, 1);
        cluster.topic("out").create(1);
        let input = member(&cluster.client().await);
        let mut pipe = Pipe::new(input, "x").await.unwrap();
        let mut open = pipe.begin().await.unwrap().unwrap();
        open.next().await.unwrap().unwrap();
        open.enqueue(Record::to("out").value("0")).await.unwrap();
        let is_written = || !cluster.partition("out", 0).values().is_empty();
        cluster.wait_until("the output", is_written).await;

        cluster.broker(0).set_metadata_cache_empty(!lists_brokers);
        let brokers_arrive = async {
            sleep(3 * SECOND).await;
            cluster.broker(0).set_metadata_cache_empty(false);
        };
        let (ended, ()) = tokio::join!(during_failover(&cluster, open.commit()), brokers_arrive);
        assert!(matches!(ended, Ok(Ended::Committed)), "{ended:?}");
        assert_eq!(cluster.group("g").committed("t"), [Some(1)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_close_waits_until_such_a_broker_takes_the_commit() {
    for release in [Release::V0_9, Release::V2_8] {
        let cluster = filled(release, 5);
        let mut consumer = member(&cluster.client().await).join().await.unwrap();
        take(&mut consumer, 5).await;
        let closed = during_failover(&cluster, consumer.close(DEADLINE)).await;
        closed.unwrap();
        assert_eq!(cluster.group("g").committed("t"), [Some(5)], "{release:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_abort_still_fences_a_late_write_whose_topic_such_a_broker_lacks() {
    let cluster = filled(Release::V2_8, 0);
    let producer = Producer::builder(&cluster.client().await).transactional("x");
    let mut producer = producer.await.unwrap();
    let transaction = producer.begin().await.unwrap();
    cluster.inject(Fault::delay_request(Api::PRODUCE, 60 * SECOND));
    let record = Record::to("t").value("late");
    transaction.enqueue(record).await.unwrap();
    let has_left = async || cluster.pending_faults() == 0;
    soon("the write to leave", has_left).await;

    let aborted = during_failover(&cluster, transaction.abort()).await;
    aborted.unwrap();
    // One request added the partition, and one verified the epoch. The others were refused.
    assert!(count(&cluster, Api::ADD_PARTITIONS_TO_TXN) > 2);
    // EndTxn would write markers with the old epoch, behind which the write could still be stored.
    assert_eq!(count(&cluster, Api::END_TXN), 0);
    sleep(90 * SECOND).await;
    assert!(cluster.partition("t", 0).values().is_empty());
}
