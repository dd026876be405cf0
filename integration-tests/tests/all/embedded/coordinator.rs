//! What a member asks of its coordinator, and whom it blames when that is slow.

use std::time::Duration;

use steady_kafka::{Consumer, ConsumerBuilder, GroupProtocol, ProblemKind, Start};
use steady_kafka_testkit::{Api, Fault, TestCluster, TestProcess};
use tokio::time::sleep;

use crate::consuming::*;

const PROTOCOLS: [(GroupProtocol, Api); 2] = [
    (GroupProtocol::Classic, Api::HEARTBEAT),
    (GroupProtocol::Consumer, Api::CONSUMER_GROUP_HEARTBEAT),
];

fn cluster() -> TestCluster {
    let cluster = TestCluster::builder().topic("t", 1).build();
    cluster.partition("t", 0).append(["0"]);
    cluster
}

async fn member(cluster: &TestCluster) -> ConsumerBuilder {
    Consumer::builder(&cluster.client().await, "g", Start::Earliest).topic("t")
}

fn count(cluster: &TestCluster, api: Api) -> usize {
    let requests = cluster.requests();
    requests.iter().filter(|it| it.api() == api).count()
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_that_throttles_is_not_said_to_be_missing() {
    // The longer time outlasts the session.
    for seconds in [20, 100] {
        for (protocol, heartbeat) in PROTOCOLS {
            let cluster = cluster();
            let mut consumer = member(&cluster)
                .await
                .protocol(protocol)
                .join()
                .await
                .unwrap();
            take(&mut consumer, 1).await;
            sleep(10 * SECOND).await;
            cluster.inject(Fault::throttle(heartbeat, seconds * SECOND));
            let mut kinds = Vec::new();
            for _ in 0..seconds + 20 {
                sleep(SECOND).await;
                let health = consumer.control().health();
                kinds.extend(health.problems().iter().map(|it| it.kind()));
            }
            kinds.dedup();
            assert_eq!(kinds, [ProblemKind::Throttled], "{protocol:?} {seconds}");
            cluster.partition("t", 0).append(["1"]);
            assert_eq!(take(&mut consumer, 1).await, ["1"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_waited_for_a_frozen_process_does_not_renew_its_session() {
    for (protocol, heartbeat) in PROTOCOLS {
        let (cluster, process) = (cluster(), TestProcess::new());
        let joining = async { member(&cluster).await.protocol(protocol).join().await };
        let mut consumer = process.run(joining).await.unwrap();
        take(&mut consumer, 1).await;
        sleep(30 * SECOND).await;
        let before = count(&cluster, heartbeat);
        // The reply falls due before the consumer's next tick, so it is read first after the thaw.
        cluster.inject(Fault::delay_reply(heartbeat, SECOND / 200));
        while count(&cluster, heartbeat) == before {
            sleep(SECOND / 1000).await;
        }

        process.freeze_for(70 * SECOND).await;
        assert!(cluster.group("g").members().is_empty());
        sleep(SECOND).await;
        assert_eq!(cluster.group("g").members().len(), 1, "{protocol:?}");
        cluster.partition("t", 0).append(["1"]);
        assert_eq!(take(&mut consumer, 1).await, ["1"]);
        sleep(30 * SECOND).await;
        assert_eq!(consumer.control().metrics().problems_started(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_right_after_a_freeze_does_not_blame_the_coordinator() {
    let (cluster, process) = (cluster(), TestProcess::new());
    let joining = async { member(&cluster).await.join().await };
    let mut consumer = process.run(joining).await.unwrap();
    let delivery = consumer.recv().await.unwrap().unwrap();
    process.freeze();
    delivery.ack();
    sleep(70 * SECOND).await;
    process.thaw();
    let error = consumer
        .close(Duration::ZERO)
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("uncommitted") && !error.contains("coordinator"),
        "{error}"
    );
}
