//! Administration and the doctor under faults. Every time here is simulated.

use std::time::Duration;

use steady_kafka::admin::{Admin, NewPartitions, NewTopic, OffsetAt};
use steady_kafka::doctor::{Doctor, Status, Step};
use steady_kafka::{ErrorKind, TopicPartition, code};
use steady_kafka_testkit::{Api, Fault, Release, TestCluster};
use tokio::time::{Instant, sleep};

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_a_new_leader_and_one_that_never_comes_fails_only_its_item() {
    let cluster = TestCluster::builder().brokers(2).topic("t", 2).build();
    let admin = Admin::new(&cluster.client().await);
    cluster.partition("t", 0).append(["a", "b"]);
    (0..2).for_each(|index| cluster.partition("t", index).remove_leader());
    let places = [0, 1].map(|index| (TopicPartition::new("t", index), OffsetAt::End));
    let call = tokio::spawn(async move { admin.list_offsets(places).await });
    sleep(Duration::from_secs(5)).await;
    cluster.partition("t", 0).move_leader(1);
    let results: Vec<_> = call
        .await
        .unwrap()
        .into_iter()
        .map(|(_, result)| result)
        .collect();
    assert_eq!(results[0].clone().unwrap(), 2);
    assert!(
        results[1]
            .clone()
            .unwrap_err()
            .to_string()
            .contains("t partition 1 has no leader")
    );
}

#[tokio::test(start_paused = true)]
async fn a_change_that_is_safe_to_repeat_survives_a_lost_reply_and_a_moving_coordinator() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    let admin = Admin::new(&cluster.client().await);
    cluster.inject(Fault::error(Api::OFFSET_COMMIT, 16).times(2));
    cluster.inject(Fault::lose_reply(Api::OFFSET_COMMIT));
    let admin = admin.retry_for(Duration::from_secs(120));
    let call = tokio::spawn(async move {
        admin
            .alter_group_offsets("g", [(TopicPartition::new("t", 0), 7)])
            .await
    });
    call.await.unwrap().all().unwrap();
    assert_eq!(
        (cluster.group("g").committed("t"), cluster.pending_faults()),
        (vec![Some(7)], 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_thin_link_is_measured_in_bounded_time_even_inside_one_huge_batch() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    cluster.partition("t", 0).append(["x".repeat(900_000)]);
    cluster.broker(0).set_rate(Some(8000));
    let began = Instant::now();
    let doctor = tokio::spawn(Doctor::new(cluster.client_builder()).topic("t").run());
    let report = doctor.await.unwrap().unwrap();
    assert!(began.elapsed() < Duration::from_secs(25));
    report.require_no_failure().unwrap();
    let link = report
        .warnings()
        .find(|check| check.step() == Step::Link)
        .unwrap();
    assert!(
        (6000..10_000).contains(&link.bytes_per_second().unwrap()),
        "{report}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_hung_broker_is_named_and_the_others_are_still_examined() {
    let cluster = TestCluster::builder()
        .brokers(3)
        .broker_release(1, Release::V0_9)
        .topic("t", 3)
        .build();
    cluster.broker(2).stall();
    let report = Doctor::new(cluster.client_builder()).run().await.unwrap();
    let failure = report.first_failure().unwrap();
    assert_eq!(failure.error().unwrap().broker(), Some(2), "{report}");
    assert!(
        report
            .warnings()
            .any(|check| check.message().contains("mixed ages")),
        "{report}"
    );
    assert!(
        report
            .checks()
            .iter()
            .any(|c| (c.step(), c.status()) == (Step::Leaders, Status::Ok))
    );
    assert!(cluster.misunderstood().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_dead_offsets_partition_is_found_without_naming_a_group() {
    let cluster = TestCluster::builder().brokers(2).build();
    let partition = cluster.group("g").offsets_partition();
    partition.remove_leader();
    let report = Doctor::new(cluster.client_builder()).run().await.unwrap();
    let error = report.require_no_failure().unwrap_err().to_string();
    assert!(
        error.contains(&format!(
            "__consumer_offsets partition {} ",
            partition.index()
        )),
        "{error}"
    );
    assert!(
        cluster
            .requests()
            .iter()
            .all(|request| request.api() != Api::FIND_COORDINATOR)
    );
}

#[tokio::test(start_paused = true)]
async fn replicas_go_where_they_are_assigned_and_a_flawed_assignment_changes_nothing() {
    let cluster = TestCluster::builder().brokers(3).build();
    let admin = Admin::new(&cluster.client().await);
    let topic = |lists: &[&[i32]]| {
        NewTopic::new("t").replica_assignment(lists.iter().map(|it| it.to_vec()))
    };
    for flawed in [
        topic(&[]),
        topic(&[&[]]),
        topic(&[&[-1]]),
        topic(&[&[1, 1]]),
        topic(&[&[0, 1], &[2]]),
        topic(&[&[0]]).partitions(2),
        topic(&[&[0]]).replicas(2),
    ] {
        let error = admin.create_topics([flawed]).await.all().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    }
    let error = admin
        .create_topics([topic(&[&[7]])])
        .await
        .all()
        .unwrap_err();
    assert_eq!(error.code(), Some(code::INVALID_REPLICA_ASSIGNMENT));

    let sound = topic(&[&[2, 0], &[2, 1]]).partitions(2);
    admin.create_topics([sound]).await.all().unwrap();
    let more = |total| NewPartitions::new("t", total).replica_assignment([[1, 0]]);
    let error = admin.add_partitions([more(4)]).await.all().unwrap_err();
    assert_eq!(error.code(), Some(code::INVALID_REPLICA_ASSIGNMENT));
    admin
        .validate_only()
        .add_partitions([more(3)])
        .await
        .all()
        .unwrap();
    admin.add_partitions([more(3)]).await.all().unwrap();
    let described = admin.describe_topics(["t"]).await.all().unwrap();
    let partitions = described["t"].partitions().iter();
    let placed = Vec::from_iter(partitions.map(|it| (it.leader().unwrap(), it.replicas())));
    assert_eq!(placed, [(2, &[2, 0][..]), (2, &[2, 1]), (1, &[1, 0])]);
}

#[tokio::test(start_paused = true)]
async fn a_time_in_another_unit_than_milliseconds_finds_no_offset() {
    let cluster = TestCluster::builder().topic("t", 3).build();
    let now = cluster.now_millis();
    let places = (0..).zip([now / 1000, now, now * 1000]);
    let places =
        places.map(|(at, time)| (TopicPartition::new("t", at), OffsetAt::TimeMillis(time)));
    let found = Admin::new(&cluster.client().await)
        .list_offsets(places)
        .await;
    let found = Vec::from_iter(found.into_iter().map(|(_, it)| it.map_err(|e| e.kind())));
    assert_eq!(
        found,
        [Err(ErrorKind::Config), Ok(0), Err(ErrorKind::Config)]
    );
}
