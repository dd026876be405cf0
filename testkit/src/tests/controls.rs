use steady_kafka_protocol::messages::{
    DescribeConfigsRequest, ListGroupsRequest, MetadataRequest, describe_configs, metadata,
};

use super::*;
use crate::{Release, TestClusterBuilder};

#[tokio::test(start_paused = true)]
async fn the_real_client_connects_to_every_release_and_sends_nothing_strange() {
    for release in [
        Release::V0_9,
        Release::V0_10_2,
        Release::V0_11,
        Release::V2_8,
        Release::V4_4,
    ] {
        let cluster = TestCluster::builder().brokers(3).release(release).build();
        let _client = cluster.client().await;
        assert!(!cluster.requests().is_empty());
        assert_eq!(cluster.misunderstood(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn leadership_follows_the_running_replicas() {
    let cluster = TestCluster::builder()
        .brokers(3)
        .replicas(2)
        .topic("t", 1)
        .build();
    let partition = cluster.partition("t", 0);
    cluster.topic("t").set_config("min.insync.replicas", 2);
    let refused = ErrorCode::NOT_LEADER_OR_FOLLOWER;
    assert_eq!(Peer::to(&cluster, 1).await.produce(&[0]).await, [refused]);

    cluster.broker(0).stop();
    assert!(
        Peer::at(&cluster, &cluster.broker(0).address())
            .await
            .is_err()
    );
    assert_eq!(
        Peer::to(&cluster, 1).await.produce(&[0]).await,
        [ErrorCode::NOT_ENOUGH_REPLICAS]
    );
    cluster.broker(1).stop();
    assert_eq!(partition.leader(), None);
    cluster.broker(0).start();
    assert_eq!(partition.leader(), Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_comes_back_is_another_topic() {
    let cluster = one_topic();
    let mut request = fetch_from(0);
    request.topics[0].topic_id = cluster.shared.look(|model| model.topics["t"].id);
    cluster.partition("t", 0).append(["old"]);
    cluster.group("g").commit("t", 0, 1);

    cluster.topic("t").delete();
    cluster.topic("t").create(1);
    cluster.topic("t").grow_to(3);
    assert_eq!(cluster.topic("t").end_offsets(), [0; 3]);
    assert_eq!(cluster.group("g").committed("t"), [None; 3]);
    let response = Peer::to(&cluster, 0).await.call(&request, 13).await;
    assert_eq!(
        response.responses[0].partitions[0].error_code,
        ErrorCode::UNKNOWN_TOPIC_ID
    );
}

#[test]
fn an_impossible_plan_is_refused_with_its_reason() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let plan = TestClusterBuilder::default;
    for (plan, reason) in [
        (plan().brokers(0), "1 to 100 brokers"),
        (plan().replicas(2), "1 to 1 replicas"),
        (plan().topic("t", i32::MAX), "1 to 100000 partitions"),
        (plan().topic("no spaces", 1), "no spaces"),
        (plan().topic("t", 1).topic("t", 1), "exists already"),
        (plan().broker_release(1, Release::V0_9), "no broker 1"),
        (
            plan().listen(taken.local_addr().unwrap().port()),
            "Choose another port",
        ),
    ] {
        let error = plan.try_build().unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
#[should_panic(expected = "topic \"t\" has no partition 2")]
fn naming_what_does_not_exist_fails_the_test() {
    one_topic().partition("t", 2).append(["lost"]);
}

#[tokio::test(start_paused = true)]
async fn naming_a_topic_creates_it_unless_the_request_declines() {
    let cluster = TestCluster::builder().build();
    cluster.set_cluster_id("another");
    let mut peer = Peer::to(&cluster, 0).await;
    for allow_auto_topic_creation in [false, true] {
        let topics = Some(vec![metadata::RequestTopic {
            name: Some("new".into()),
            ..Default::default()
        }]);
        let response = peer
            .call(
                &MetadataRequest {
                    topics,
                    allow_auto_topic_creation,
                    ..Default::default()
                },
                4,
            )
            .await;
        assert_eq!(response.cluster_id.as_deref(), Some("another"));
        assert_eq!(cluster.topic("new").exists(), allow_auto_topic_creation);
    }
}

#[tokio::test(start_paused = true)]
async fn settings_and_groups_can_be_listed() {
    let cluster = one_topic();
    cluster.topic("t").set_config("retention.ms", 1000);
    cluster.group("g").commit("t", 0, 0);
    let mut peer = Peer::to(&cluster, 0).await;
    assert_eq!(
        peer.call(&ListGroupsRequest::default(), 5).await.groups[0].group_id,
        "g"
    );

    let resources = vec![describe_configs::RequestResource {
        resource_type: 2,
        resource_name: "t".into(),
        configuration_keys: Some(vec!["min.insync.replicas".into(), "retention.ms".into()]),
    }];
    let request = DescribeConfigsRequest {
        resources,
        ..Default::default()
    };
    let configs = peer.call(&request, 4).await.results.remove(0).configs;
    let values: Vec<_> = configs
        .into_iter()
        .filter_map(|config| config.value)
        .collect();
    assert_eq!(values, ["1", "1000"]);
}
