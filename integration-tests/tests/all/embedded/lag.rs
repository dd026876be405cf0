//! Why a group lags, what it costs to find out, and what a failing broker does to the figures.
//! Every time here is simulated.

use std::time::Duration;

use steady_kafka::admin::{Admin, LagMonitor, LagState};
use steady_kafka::doctor::{Doctor, Status, Step};
use steady_kafka::{Assignor, Producer, Record, ShareConsumer, code};
use steady_kafka_testkit::{Api, Fault, ForeignMember, Release, TestCluster, TestRecord};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

async fn monitor(cluster: &TestCluster) -> LagMonitor {
    LagMonitor::new(&Admin::new(&cluster.client().await))
}

async fn member(cluster: &TestCluster, group: &str) -> ForeignMember {
    let member = cluster.foreign_member(group, ["t"], [Assignor::Range]);
    let is_assigned = || !member.partitions().is_empty();
    cluster.wait_until("an assignment", is_assigned).await;
    member
}

async fn findings(cluster: &TestCluster) -> Vec<(Status, String)> {
    let doctor = Doctor::new(cluster.client_builder()).group("g");
    let doctor = doctor.stuck_after(LagMonitor::STUCK_AFTER);
    let report = doctor.run().await.unwrap();
    let checks = report.checks().iter().filter(|it| it.step() == Step::Lag);
    checks
        .map(|it| (it.status(), it.message().into()))
        .collect()
}

#[track_caller]
fn says(finding: &(Status, String), status: Status, words: &[&str]) {
    let has_all = words.iter().all(|word| finding.1.contains(word));
    assert!(finding.0 == status && has_all, "{finding:?}");
}

fn count(cluster: &TestCluster, api: Api) -> usize {
    let requests = cluster.requests();
    requests.iter().filter(|it| it.api() == api).count()
}

#[tokio::test(start_paused = true)]
async fn the_doctor_names_a_stuck_partition_a_group_without_members_and_missing_offsets() {
    for release in [
        Release::V0_9,
        Release::V0_10_2,
        Release::V2_8,
        Release::V4_4,
    ] {
        let cluster = TestCluster::builder()
            .release(release)
            .topic("t", 3)
            .build();
        cluster.partition("t", 1).append(["v"; 500]);
        cluster.partition("t", 2).append(["v"; 7]);
        (0..2).for_each(|index| cluster.group("g").commit("t", index, 0));
        let member = member(&cluster, "g").await;

        let found = findings(&cluster).await;
        let stuck = [
            "is stuck",
            "t partition 1 (offset 0, lag 500",
            "\"foreign\" at 127.0.0.1",
        ];
        says(&found[0], Status::Warning, &stuck);
        assert_eq!(
            found[0].1.contains("oldest unread"),
            release != Release::V0_9
        );
        says(
            &found[1],
            Status::Warning,
            &["no offset in t partition 2", "its first record"],
        );
        says(&found[2], Status::Ok, &["caught up in 1 partition"]);

        drop(member);
        let found = findings(&cluster).await;
        says(&found[0], Status::Warning, &["no members", "lag of 500"]);
        assert_eq!(cluster.misunderstood(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_doctor_raises_no_alarm_for_commits_every_five_seconds_with_or_without_members() {
    for has_member in [true, false] {
        let cluster = TestCluster::builder().topic("t", 1).build();
        cluster.partition("t", 0).append(["v"; 1000]);
        let _member = if has_member {
            Some(member(&cluster, "g").await)
        } else {
            None
        };
        let commit = async {
            for offset in (0..).step_by(50) {
                cluster.group("g").commit("t", 0, offset);
                sleep(5 * SECOND).await;
            }
        };
        let found = tokio::select! {
            biased;
            () = commit => unreachable!(),
            found = findings(&cluster) => found,
        };
        assert_eq!(found.len(), 1, "{found:?}");
        says(&found[0], Status::Ok, &["is reading"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_transaction_is_named_and_what_an_abort_leaves_is_no_backlog() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    let builder = Producer::builder(&cluster.client().await);
    let mut producer = builder.transactional("writer").await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.send(Record::to("t").value("a")).await.unwrap();
    transaction.commit().await.unwrap();
    cluster.group("g").commit("t", 0, 1);
    let _member = member(&cluster, "g").await;
    let began = Instant::now();
    says(
        &findings(&cluster).await[0],
        Status::Ok,
        &["caught up", "lag of 1"],
    );
    assert!(began.elapsed() < 5 * SECOND);

    let transaction = producer.begin().await.unwrap();
    transaction.send(Record::to("t").value("b")).await.unwrap();
    let words = ["open transaction", "producer ", "from offset 2"];
    says(&findings(&cluster).await[0], Status::Warning, &words);
    transaction.abort().await.unwrap();
    says(
        &findings(&cluster).await[0],
        Status::Ok,
        &["caught up", "lag of 3"],
    );

    cluster.inject(Fault::error(Api::FETCH, code::TOPIC_AUTHORIZATION_FAILED).always());
    cluster.group("g").commit("t", 0, 3);
    says(
        &findings(&cluster).await[0],
        Status::Unknown,
        &["cannot be told"],
    );
}

#[tokio::test(start_paused = true)]
async fn the_oldest_unread_record_is_found_inside_a_batch_and_past_compacted_offsets() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    let now = cluster.now_millis();
    let records = [("a", 900), ("b", 800), ("b", 700), ("c", 600)].map(|(key, age)| {
        let record = TestRecord::new("v").with_key(key);
        record.with_timestamp_millis(now - age * 1000)
    });
    cluster.partition("t", 0).append(records);
    cluster.partition("t", 0).compact();
    cluster.group("g").commit("t", 0, 1);
    let mut monitor = monitor(&cluster).await;
    monitor.look().await;
    let age = monitor.lag_of("g").unwrap().progress().oldest_unread();
    assert_eq!(age.unwrap().as_secs(), 700);
}

#[tokio::test(start_paused = true)]
async fn rates_and_the_time_to_catch_up_follow_from_commits_in_steps() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    cluster.partition("t", 0).append(["v"; 5000]);
    let mut monitor = monitor(&cluster).await;
    for second in 0..60 {
        cluster.partition("t", 0).append(["v"; 10]);
        cluster.group("g").commit("t", 0, second / 5 * 5 * 30);
        monitor.watch_for(SECOND).await;
    }
    let group = monitor.lag_of("g").unwrap();
    let is_near = |figure: Option<f64>, to: f64| (figure.unwrap() / to - 1.0).abs() < 0.1;
    let (progress, history) = (group.progress(), group.history());
    let left = progress.time_to_catch_up().map(|it| it.as_secs_f64());
    assert!(
        is_near(progress.rate_in(), 10.0) && is_near(progress.rate_out(), 30.0),
        "{progress:?}"
    );
    assert!(is_near(left, (5600.0 - 1650.0) / 20.0), "{progress:?}");
    assert!(
        history.len() >= 28 && history.first() > history.last(),
        "{history:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_share_group_that_finishes_nothing_is_stuck_and_one_that_is_done_is_caught_up() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    cluster.partition("t", 0).append(["v"; 3]);
    let builder = ShareConsumer::builder(&cluster.client().await, "g");
    let consumer = builder.topic("t").join().await.unwrap();
    consumer.recv().await.unwrap().unwrap().accept();
    let held = consumer.recv().await.unwrap().unwrap();
    consumer.flush().await.unwrap();
    says(
        &findings(&cluster).await[0],
        Status::Warning,
        &["is stuck", "offset 1"],
    );
    held.accept();
    consumer.recv().await.unwrap().unwrap().accept();
    consumer.flush().await.unwrap();
    says(&findings(&cluster).await[0], Status::Ok, &["caught up"]);
}

#[tokio::test(start_paused = true)]
async fn a_round_costs_the_same_for_many_groups_and_a_record_is_fetched_once() {
    let cluster = TestCluster::builder().topic("t", 2).build();
    for index in 0..2 {
        cluster.partition("t", index).append(["v"; 10]);
        (0..150).for_each(|n| cluster.group(&format!("g{n}")).commit("t", index, 3));
    }
    let mut monitor = monitor(&cluster).await;
    monitor.watch_for(19 * SECOND).await;
    let groups = monitor.groups();
    let has_age = |it: &&steady_kafka::admin::GroupLag| it.progress().oldest_unread().is_some();
    assert_eq!(groups.iter().filter(has_age).count(), 150);
    let apis = [
        Api::DESCRIBE_GROUPS,
        Api::OFFSET_FETCH,
        Api::LIST_OFFSETS,
        Api::FETCH,
        Api::FIND_COORDINATOR,
    ];
    assert_eq!(apis.map(|api| count(&cluster, api)), [10, 10, 30, 2, 0]);
    let before = count(&cluster, Api::METADATA);
    monitor.watch_for(60 * SECOND).await;
    // The client refreshes its own metadata once a minute too.
    assert_eq!(count(&cluster, Api::METADATA) - before, 2 + 1);
}

#[tokio::test(start_paused = true)]
async fn large_batches_are_fetched_within_the_allowance() {
    let cluster = TestCluster::builder().topic("t", 40).build();
    for index in 0..40 {
        cluster.partition("t", index).append([vec![0; 1_000_000]]);
        cluster.group("g").commit("t", index, 0);
    }
    let mut monitor = monitor(&cluster).await;
    monitor.watch_for(20 * SECOND).await;
    let sent = cluster.broker(0).bytes_sent() >> 20;
    assert!((16..=16 + 5 + 4).contains(&sent), "{sent} MiB");
    monitor.watch_for(100 * SECOND).await;
    assert_eq!(count(&cluster, Api::FETCH), 40);
}

#[tokio::test(start_paused = true)]
async fn a_frozen_broker_makes_only_its_own_groups_stale_and_one_that_dies_is_left_behind() {
    let builder = TestCluster::builder().brokers(2).replicas(2);
    let cluster = builder.topic("t", 1).topic("u", 1).build();
    for (topic, broker) in [("t", 0), ("u", 1)] {
        cluster.partition(topic, 0).move_leader(broker);
        cluster.partition(topic, 0).append(["v"; 10]);
    }
    let groups = [("free", "t", 0), ("led", "u", 0), ("coordinated", "t", 1)];
    for (group, topic, coordinator) in groups {
        cluster
            .group(group)
            .offsets_partition()
            .move_leader(coordinator);
        cluster.group(group).commit(topic, 0, 1);
    }
    let named = groups
        .iter()
        .fold(monitor(&cluster).await, |it, (id, ..)| it.group(*id));
    let mut monitors = [monitor(&cluster).await, named];
    let mut after = async |time| {
        let [all, named] = &mut monitors;
        tokio::join!(biased; all.watch_for(time), named.watch_for(time));
        let [all, named] = monitors.each_ref().map(|monitor| {
            let progress = groups.map(|(id, ..)| monitor.lag_of(id).unwrap().progress().clone());
            let problems = monitor.problems().into_iter();
            let late = Vec::from_iter(problems.filter_map(|it| it.broker()).take(1));
            (
                progress.map(|it| it.lag().filter(|_| it.stale_for().is_none())),
                late,
            )
        });
        assert_eq!(all.0, named.0);
        all
    };
    assert_eq!(after(SECOND).await, ([Some(9); 3], vec![]));

    cluster.broker(1).stall();
    cluster.partition("t", 0).append(["v"]);
    assert_eq!(after(3 * SECOND).await, ([Some(10), None, None], vec![1]));
    for _ in 0..90 {
        assert_eq!(after(SECOND).await.0, [Some(10), None, None]);
    }
    cluster.broker(1).stop();
    assert_eq!(
        after(45 * SECOND).await,
        ([Some(10), Some(9), Some(10)], vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn groups_come_and_go_and_an_error_marks_figures_at_once() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    let mut monitor = monitor(&cluster).await;
    monitor.look().await;
    assert!(monitor.groups().is_empty());
    cluster.group("g").commit("t", 0, 5);
    monitor.watch_for(3 * SECOND).await;
    assert_eq!(monitor.groups()[0].progress().state(), LagState::PastEnd);

    cluster.inject(Fault::error(
        Api::OFFSET_FETCH,
        code::GROUP_AUTHORIZATION_FAILED,
    ));
    monitor.watch_for(2 * SECOND).await;
    let group = monitor.lag_of("g").unwrap();
    assert!(
        group.progress().stale_for().is_some() && group.error().is_some(),
        "{group:?}"
    );

    let admin = Admin::new(&cluster.client().await);
    admin.delete_groups(["g"]).await.all().unwrap();
    monitor.watch_for(3 * SECOND).await;
    assert_eq!(
        monitor.lag_of("g").unwrap_err().code(),
        Some(code::GROUP_ID_NOT_FOUND)
    );
}

#[tokio::test(start_paused = true)]
async fn a_service_that_checks_its_group_at_the_start_is_neither_held_up_nor_failed() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    cluster.partition("t", 0).append(["v"; 10]);
    cluster.group("g").commit("t", 0, 1);
    let began = Instant::now();
    let doctor = Doctor::new(cluster.client_builder()).topic("t").group("g");
    doctor.run().await.unwrap().require_no_failure().unwrap();
    assert!(began.elapsed() < 5 * SECOND, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_reset_is_not_taken_for_reading_nor_deleted_records_for_read_ones() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    cluster.partition("t", 0).append(["v"; 100]);
    let mut monitor = monitor(&cluster).await;
    let mut after = async |offset, seconds| {
        cluster.group("g").commit("t", 0, offset);
        monitor.watch_for(seconds * SECOND).await;
        monitor.lag_of("g").unwrap().progress().state()
    };
    for (offset, seconds) in [(50, 30), (10, 3), (10, 30), (20, 16)] {
        assert_eq!(
            after(offset, seconds).await,
            LagState::NoMembers,
            "{offset}"
        );
    }
    cluster.partition("t", 0).delete_records_before(100);
    assert_eq!(after(20, 3).await, LagState::Expired);
    let words = ["deleted before offset 100", "lag of 80 was deleted unread"];
    says(&findings(&cluster).await[0], Status::Warning, &words);
    assert_eq!(after(99, 16).await, LagState::CaughtUp);
}

#[tokio::test(start_paused = true)]
async fn a_group_that_keeps_up_is_given_no_time_to_catch_up() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    let mut monitor = monitor(&cluster).await;
    for second in 0..60 {
        cluster.partition("t", 0).append(["v"; 10]);
        cluster.group("g").commit("t", 0, second / 5 * 50);
        monitor.watch_for(SECOND).await;
        for group in monitor.groups() {
            assert_eq!(group.progress().time_to_catch_up(), None, "at {second}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_is_unknown_and_not_stale() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    cluster.group("g").commit("t", 0, 0);
    let mut monitor = monitor(&cluster).await;
    monitor.look().await;
    // Old brokers keep the offsets of a deleted topic.
    cluster.inject(Fault::error(Api::LIST_OFFSETS, code::UNKNOWN_TOPIC_OR_PARTITION).always());
    monitor.watch_for(10 * SECOND).await;
    let group = monitor.lag_of("g").unwrap();
    let progress = group.progress();
    assert_eq!(
        (progress.state(), progress.stale_for()),
        (LagState::Unknown, None)
    );
    assert!(group.partitions()[0].error().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_measurement_ends_on_time_when_the_broker_freezes() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    cluster.partition("t", 0).append(["v"; 10]);
    cluster.group("g").commit("t", 0, 1);
    let mut monitor = monitor(&cluster).await.stuck_after(3 * SECOND);
    monitor.look().await;
    cluster.broker(0).stall();
    let began = Instant::now();
    monitor.measure().await;
    assert!(began.elapsed() < 11 * SECOND, "{:?}", began.elapsed());
    assert!(monitor.groups()[0].progress().stale_for().is_some());
}

#[tokio::test(start_paused = true)]
async fn one_look_opens_no_connection_and_does_not_wait_for_a_partition_that_the_group_does_not_use()
 {
    let cluster = TestCluster::builder().topic("t", 2).build();
    cluster.group("g").commit("t", 0, 0);
    cluster.partition("t", 1).remove_leader();
    let admin = Admin::new(&cluster.client().await);
    admin.group_lag("g").await.unwrap();
    let (began, handshakes) = (Instant::now(), count(&cluster, Api::API_VERSIONS));
    assert_eq!(admin.group_lag("g").await.unwrap().len(), 1);
    assert!(began.elapsed() < SECOND, "{:?}", began.elapsed());
    assert_eq!(count(&cluster, Api::API_VERSIONS), handshakes);
}
