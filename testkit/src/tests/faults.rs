use steady_kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest};
use tokio::time::{sleep, timeout};

use super::*;
use crate::{Api, Fault, Release};

const OK: ErrorCode = ErrorCode::NONE;
const FAILED: ErrorCode = ErrorCode::NOT_ENOUGH_REPLICAS;

#[tokio::test(start_paused = true)]
async fn a_fault_counts_requests_and_not_partitions() {
    let cluster = one_topic();
    let mut peer = Peer::to(&cluster, 0).await;
    cluster.inject(Fault::error(Api::PRODUCE, FAILED.0).after(1).times(2));
    for expected in [OK, FAILED, FAILED, OK] {
        assert_eq!(peer.produce(&[0, 1]).await, [expected; 2]);
    }
    assert_eq!(
        (cluster.topic("t").end_offsets(), cluster.pending_faults()),
        (vec![2, 2], 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_fault_waits_for_its_partition_broker_and_client() {
    let cluster = one_topic();
    let mut peer = Peer::to(&cluster, 0).await;
    cluster.inject(Fault::error(Api::PRODUCE, FAILED.0).at_broker(1));
    cluster.inject(Fault::error(Api::PRODUCE, FAILED.0).for_client("another"));
    cluster.inject(Fault::partition_error(Api::PRODUCE, "t", 1, FAILED.0));
    assert_eq!(peer.produce(&[0]).await, [OK]);
    assert_eq!(peer.produce(&[0, 1]).await, [OK, FAILED]);
    assert_eq!(cluster.pending_faults(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_was_stored_and_a_lost_request_was_not() {
    for (fault, stored) in [
        (Fault::lose_reply(Api::PRODUCE), 1),
        (Fault::lose_request(Api::PRODUCE), 0),
    ] {
        let cluster = one_topic();
        let mut peer = Peer::to(&cluster, 0).await;
        cluster.inject(fault);
        peer.send(&produce_to(&[0]), 9).await;
        assert!(peer.receive::<ProduceRequest>(9).await.is_none());
        assert_eq!(cluster.partition("t", 0).end_offset(), stored);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_can_follow_the_append() {
    let cluster = one_topic();
    cluster.inject(Fault::error_after_storing(ErrorCode::REQUEST_TIMED_OUT.0));
    assert_eq!(
        Peer::to(&cluster, 0).await.produce(&[0]).await,
        [ErrorCode::REQUEST_TIMED_OUT]
    );
    assert_eq!(cluster.partition("t", 0).end_offset(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_delayed_request_lands_after_its_sender_has_gone() {
    let cluster = one_topic();
    cluster.inject(Fault::delay_request(Api::PRODUCE, HOUR));
    Peer::to(&cluster, 0).await.send(&produce_to(&[0]), 9).await;
    for stored in [0, 1] {
        sleep(HOUR * 2 / 3).await;
        assert_eq!(cluster.partition("t", 0).end_offset(), stored);
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttle_delays_an_old_reply_and_mutes_after_a_new_one() {
    for (version, first, second) in [(5, HOUR, Duration::ZERO), (6, Duration::ZERO, HOUR)] {
        let cluster = one_topic();
        let mut peer = Peer::to(&cluster, 0).await;
        cluster.inject(Fault::throttle(Api::PRODUCE, HOUR));
        let (response, time) = timed(peer.call(&produce_to(&[0]), version)).await;
        assert_eq!((response.throttle_time_ms, time), (3_600_000, first));
        assert_eq!(timed(peer.produce(&[0])).await.1, second);
    }
}

#[tokio::test(start_paused = true)]
async fn kafka_0_9_takes_the_probe_and_never_answers_api_versions() {
    let cluster = TestCluster::builder()
        .release(Release::V0_9)
        .topic("t", 1)
        .build();
    let mut peer = Peer::to(&cluster, 0).await;
    peer.send(&MetadataRequest::default(), 1).await;
    assert_eq!(
        peer.receive::<MetadataRequest>(0)
            .await
            .unwrap()
            .topics
            .len(),
        2
    );
    assert!(cluster.misunderstood().is_empty());

    peer.send(&ApiVersionsRequest::default(), 0).await;
    assert!(
        timeout(HOUR, peer.receive::<ApiVersionsRequest>(0))
            .await
            .is_err()
    );
    assert!(cluster.misunderstood()[0].contains("ApiVersions v0"));
}

#[tokio::test(start_paused = true)]
async fn a_version_that_the_release_lacks_is_recorded_and_hung_up_on() {
    for (release, version) in [(Release::V0_11, 4), (Release::V4_4, 2)] {
        let cluster = one_topic();
        cluster.broker(0).restart_as(release);
        let mut peer = Peer::to(&cluster, 0).await;
        peer.send(&produce_to(&[0]), version).await;
        assert!(peer.receive::<ProduceRequest>(version).await.is_none());
        assert!(cluster.misunderstood()[0].contains(&format!("Produce v{version}")));
    }
}
