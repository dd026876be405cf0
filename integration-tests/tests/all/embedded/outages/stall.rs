//! No way of being stuck is silent.

use steady_kafka::{Consumer, ConsumerBuilder, ErrorKind, PartitionState, ProblemKind, Start};
use steady_kafka_testkit::code::*;
use steady_kafka_testkit::{Api, Fault, TestCluster};
use tokio::time::{Instant, sleep, timeout};

use crate::consuming::*;

fn cluster() -> TestCluster {
    let cluster = TestCluster::builder()
        .brokers(3)
        .replicas(1)
        .topic("t", 1)
        .build();
    cluster.partition("t", 0).append(["0"]);
    cluster
}

async fn member(cluster: &TestCluster) -> ConsumerBuilder {
    let builder = Consumer::builder(&cluster.client().await, "g", Start::Earliest);
    super::speak(builder).topic("t")
}

/// Breaks a working consumer, and returns the stall error. Then mends it, and sees it go on.
async fn stall(
    kind: ProblemKind,
    harm: impl Fn(&TestCluster),
    mend: impl Fn(&TestCluster),
) -> String {
    let cluster = cluster();
    let mut consumer = member(&cluster).await.join().await.unwrap();
    let control = consumer.control();
    take(&mut consumer, 1).await;
    harm(&cluster);
    let began = Instant::now();
    let error = timeout(400 * SECOND, consumer.recv())
        .await
        .expect("a stall error")
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.is_fatal()),
        (ErrorKind::Stalled, false),
        "{error}"
    );
    assert!(began.elapsed() >= 59 * SECOND);
    let (health, metrics) = (control.health(), control.metrics());
    assert_eq!(health.problems()[0].kind(), kind, "{health:?}");
    assert_eq!(metrics.problems(), health.problems().len());
    assert!(metrics.problems_started() <= 3, "{metrics:?}");
    assert!(
        cluster.requests().len() < 40 * began.elapsed().as_secs() as usize / 4,
        "no hot loop"
    );

    cluster.clear_faults();
    mend(&cluster);
    healthy(&control).await;
    cluster.partition("t", 0).append(["1"]);
    while take(&mut consumer, 1).await != ["1"] {}
    error.to_string()
}

fn always(api: Api, code: i16) -> impl Fn(&TestCluster) {
    move |cluster| cluster.inject(Fault::error(api, code).always())
}

#[tokio::test(start_paused = true)]
async fn a_group_whose_offsets_partition_has_no_leader_is_told_so_at_the_start() {
    let cluster = cluster();
    let partition = cluster.group("g").offsets_partition();
    partition.remove_leader();
    let began = Instant::now();
    let error = member(&cluster).await.join().await.unwrap_err().to_string();
    assert!(began.elapsed() < 31 * SECOND);
    let expected = format!(
        "__consumer_offsets partition {} has no leader",
        partition.index()
    );
    assert!(
        error.contains("group \"g\"") && error.contains(&expected),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_that_goes_later_is_named_too() {
    let error = stall(
        ProblemKind::NoCoordinator,
        |cluster| cluster.group("g").offsets_partition().remove_leader(),
        |cluster| cluster.group("g").offsets_partition().move_leader(0),
    );
    assert!(
        error
            .await
            .contains("__consumer_offsets partition 3 has no leader")
    );
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_that_never_finishes_loading_is_named() {
    let harm = |cluster: &TestCluster| {
        for api in [
            Api::HEARTBEAT,
            Api::JOIN_GROUP,
            Api::CONSUMER_GROUP_HEARTBEAT,
            Api::OFFSET_COMMIT,
        ] {
            always(api, COORDINATOR_LOAD_IN_PROGRESS)(cluster);
        }
    };
    let error = stall(ProblemKind::NoCoordinator, harm, |_| {}).await;
    assert!(
        error.contains("__consumer_offsets partition 3 is led by broker"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_partition_without_a_leader_is_named() {
    let error = stall(
        ProblemKind::NoLeader,
        |cluster| cluster.partition("t", 0).remove_leader(),
        |cluster| cluster.partition("t", 0).move_leader(0),
    );
    assert!(error.await.contains("t partition 0 has no leader"));
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_disappears_is_named() {
    let cluster = cluster();
    let mut consumer = member(&cluster).await.join().await.unwrap();
    take(&mut consumer, 1).await;
    consumer.control().commit().await.unwrap();
    cluster.topic("t").delete();
    let error = consumer.recv().await.unwrap_err();
    assert!(
        error.to_string().contains("topic \"t\" does not exist"),
        "{error}"
    );
    problem(&consumer.control(), ProblemKind::TopicMissing).await;
}

#[tokio::test(start_paused = true)]
async fn denials_are_named() {
    let topic = |cluster: &TestCluster| {
        cluster.inject(Fault::topic_error(Api::FETCH, "t", TOPIC_AUTHORIZATION_FAILED).always());
    };
    assert!(
        stall(ProblemKind::Denied, topic, |_| {})
            .await
            .contains("t partition 0")
    );
    let group = |cluster: &TestCluster| {
        for api in [
            Api::HEARTBEAT,
            Api::JOIN_GROUP,
            Api::CONSUMER_GROUP_HEARTBEAT,
        ] {
            always(api, GROUP_AUTHORIZATION_FAILED)(cluster);
        }
    };
    assert!(
        stall(ProblemKind::Denied, group, |_| {})
            .await
            .contains("group \"g\"")
    );
}

#[tokio::test(start_paused = true)]
async fn commits_that_keep_failing_are_named() {
    let harm = always(Api::OFFSET_COMMIT, UNKNOWN_SERVER_ERROR);
    assert!(
        stall(ProblemKind::CommitFailing, harm, |_| {})
            .await
            .contains("cannot commit")
    );
}

#[tokio::test(start_paused = true)]
async fn a_rebalance_that_does_not_end_is_an_error_past_the_rebalance_timeout() {
    let harm = |cluster: &TestCluster| {
        always(Api::HEARTBEAT, REBALANCE_IN_PROGRESS)(cluster);
        always(Api::SYNC_GROUP, REBALANCE_IN_PROGRESS)(cluster);
        always(Api::CONSUMER_GROUP_HEARTBEAT, FENCED_MEMBER_EPOCH)(cluster);
    };
    let error = stall(ProblemKind::RebalanceStuck, harm, |_| {}).await;
    assert!(
        error.contains("for 305 s") && error.contains("does not end"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_stands_still_without_any_error_is_reported_and_restarted() {
    let cluster = cluster();
    let mut consumer = member(&cluster).await.join().await.unwrap();
    take(&mut consumer, 1).await;
    // Every reply reports success, and holds nothing.
    cluster.inject(Fault::error(Api::FETCH, 0).always());
    sleep(SECOND).await;
    cluster.partition("t", 0).append(["1"]);
    let control = consumer.control();
    assert!(
        problem(&control, ProblemKind::NotAdvancing)
            .await
            .restart_may_help()
    );
    let state = control.health().partitions()[0].state();
    assert_eq!(state, PartitionState::Stuck(ProblemKind::NotAdvancing));
    assert_eq!(control.metrics().restarts(), 1);
    cluster.clear_faults();
    assert_eq!(take(&mut consumer, 1).await, ["1"]);
    healthy(&control).await;
}

#[tokio::test(start_paused = true)]
async fn one_stuck_partition_is_a_problem_and_no_error() {
    let cluster = cluster();
    cluster.topic("t").grow_to(2);
    cluster.partition("t", 1).remove_leader();
    let mut consumer = member(&cluster).await.join().await.unwrap();
    take(&mut consumer, 1).await;
    assert!(timeout(600 * SECOND, consumer.recv()).await.is_err());
    let problem = problem(&consumer.control(), ProblemKind::NoLeader).await;
    assert_eq!(problem.cause().partition(), Some(1));
    assert!(problem.age() >= 600 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn an_idle_topic_and_a_spare_member_are_healthy_and_a_throttle_is_only_that() {
    let (cluster, handled) = (cluster(), Handled::default());
    cluster.inject(Fault::throttle(Api::FETCH, 100 * SECOND).after(50).times(2));
    let mut workers = Vec::new();
    for _ in 0..2 {
        workers.push(Worker::start(
            member(&cluster).await.join().await.unwrap(),
            SECOND,
            &handled,
        ));
    }
    let mut kinds = std::collections::BTreeSet::new();
    for _ in 0..3600 {
        sleep(SECOND).await;
        for health in workers.iter().map(|worker| worker.control.health()) {
            kinds.extend(health.problems().iter().map(|problem| problem.kind()));
        }
    }
    assert_eq!(kinds, [ProblemKind::Throttled].into());
    let started = workers
        .iter()
        .map(|it| it.control.metrics().problems_started());
    assert_eq!(started.sum::<u64>(), 1);
    for worker in workers {
        assert!(worker.control.health().is_healthy());
        worker.stop().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_is_wrong_about_the_coordinator_is_not_the_only_one_asked() {
    for informed in 0..3 {
        let cluster = cluster();
        for broker in (0..3).filter(|&broker| broker != informed) {
            let fault = Fault::error(Api::FIND_COORDINATOR, COORDINATOR_NOT_AVAILABLE);
            cluster.inject(fault.at_broker(broker).always());
        }
        take(&mut member(&cluster).await.join().await.unwrap(), 1).await;
    }
}
