//! A broker on ZooKeeper that has restarted, and calls every topic unknown until the controller
//! fills its metadata cache. A new controller first sends only the brokers, and then the topics.

use steady_kafka::{Ended, ErrorKind, Pipe, Producer, Record};
use steady_kafka_testkit::{Fault, code};
use tokio::time::sleep;

use super::*;
use crate::consuming::*;

/// The responses of a broker that has got the list of brokers, and no topic yet.
fn without_topics(api: Api) -> Fault {
    Fault::error(api, code::UNKNOWN_TOPIC_OR_PARTITION).times(2)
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

        if lists_brokers {
            cluster.inject(without_topics(Api::TXN_OFFSET_COMMIT));
            cluster.inject(without_topics(Api::METADATA));
        } else {
            cluster.broker(0).set_metadata_cache_empty(true);
        }
        let failover = async {
            sleep(3 * SECOND).await;
            cluster.broker(0).set_metadata_cache_empty(false);
        };
        let (ended, ()) = tokio::join!(open.commit(), failover);
        assert!(matches!(ended, Ok(Ended::Committed)), "{ended:?}");
        assert_eq!(cluster.group("g").committed("t"), [Some(1)]);
    }
}
