//! Partitions that have no offset.

use steady_kafka::{ErrorKind, GroupOffsets, OnGap, Position, Producer, Record};
use steady_kafka_testkit::{Api, Fault, TestRecord, code};

use super::*;

const SINCE: [&str; 3] = ["since-0", "since-1", "since-2"];

/// A group in which another client has committed one record of partition 1, and nothing else.
async fn left_by_another_client(release: Release) -> TestCluster {
    let builder = TestCluster::builder().release(release).brokers(3);
    let cluster = builder.topic("t", 3).build();
    for index in 0..3 {
        write(&cluster, "t", index, "history").await;
    }
    write(&cluster, "t", 1, "handled").await;
    cluster.group("g").commit("t", 1, 2);
    for (index, value) in (0..).zip(SINCE) {
        write(&cluster, "t", index, value).await;
    }
    cluster
}

fn refused(errors: &[Error]) -> Vec<i32> {
    assert!(
        errors.iter().all(|e| e.kind() == ErrorKind::NoOffset),
        "{errors:?}"
    );
    let mut partitions: Vec<_> = errors.iter().filter_map(Error::partition).collect();
    partitions.sort_unstable();
    partitions
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_group_that_has_offsets_is_its_last_committed_record() {
    for release in [Release::V0_10_2, Release::V2_8, Release::V4_4] {
        let cluster = left_by_another_client(release).await;
        assert_eq!(run(member(&cluster, Start::Latest).await).await, SINCE);
    }
}

#[tokio::test(start_paused = true)]
async fn that_time_is_not_moved_by_what_an_earlier_member_has_committed_since() {
    for release in RELEASES {
        let cluster = left_by_another_client(release).await;
        cluster.partition("t", 0).remove_leader();
        assert_eq!(run(member(&cluster, Start::Latest).await).await, SINCE[1..]);
        cluster.partition("t", 0).move_leader(0);
        assert_eq!(run(member(&cluster, Start::Latest).await).await, SINCE[..1]);
        let metadata = cluster.group("g").commit_metadata("t", 1);
        assert!(!metadata.unwrap().contains("start_at"));
    }
}

#[tokio::test(start_paused = true)]
async fn stored_offsets_refuse_the_others_and_the_end_may_be_chosen_afterwards() {
    let cluster = left_by_another_client(Release::V4_4).await;
    let mut strict = (member(&cluster, Start::Committed).await.join().await).unwrap();
    let (values, errors) = drain(&mut strict).await;
    assert_eq!(
        (values, refused(&errors)),
        (vec!["since-1".into()], vec![0, 2])
    );
    strict.close(DEADLINE).await.unwrap();
    let latest = member(&cluster, Start::Latest).await;
    assert_eq!(run(latest).await, ["since-0", "since-2"]);
}

#[tokio::test(start_paused = true)]
async fn where_no_timestamp_can_tell_the_start_is_an_error_at_every_restart() {
    let without_timestamps = left_by_another_client(Release::V0_9).await;
    let deleted = left_by_another_client(Release::V4_4).await;
    deleted.partition("t", 1).delete_records_before(2);
    let future = left_by_another_client(Release::V4_4).await;
    let next_year = future.now_millis() + 365 * 86_400_000;
    (future.partition("t", 1)).append([TestRecord::new("").with_timestamp_millis(next_year)]);
    future.group("g").commit("t", 1, 4);
    for cluster in [without_timestamps, deleted, future] {
        for _ in 0..2 {
            write(&cluster, "t", 1, "more").await;
            let mut consumer = member(&cluster, Start::Latest).await.join().await.unwrap();
            assert_eq!(refused(&drain(&mut consumer).await.1), [0, 2]);
            consumer.close(DEADLINE).await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_partition_needs_no_timestamp() {
    let cluster = cluster(Release::V0_9, 2);
    cluster.group("g").commit("t", 0, 0);
    run(member(&cluster, Start::Latest).await).await;
    assert_eq!(cluster.group("g").committed("t"), [Some(0); 2]);
}

#[tokio::test(start_paused = true)]
async fn members_that_begin_a_group_together_replay_no_history() {
    for release in [Release::V0_9, Release::V2_8] {
        let cluster = cluster(release, 2);
        for index in [0, 1, 0, 1] {
            write(&cluster, "t", index, "history").await;
        }
        let eager = async || {
            let builder = member(&cluster, Start::Latest).await;
            run(builder.assignors([steady_kafka::Assignor::Range])).await
        };
        // Each looks once as it joins. One's next look then comes after the other's first commit.
        cluster.inject(Fault::delay_request(Api::OFFSET_FETCH, SECOND).after(5));
        assert_eq!(tokio::join!(eager(), eager()), (vec![], vec![]));
        assert_eq!(cluster.group("g").committed("t"), [Some(2); 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_added_to_the_subscription_starts_at_the_last_committed_record() {
    let cluster = cluster(Release::V4_4, 1);
    cluster.topic("added").create(1);
    run(member(&cluster, Start::Latest).await).await;
    write(&cluster, "added", 0, "history").await;
    write(&cluster, "t", 0, "handled").await;
    assert_eq!(
        run(member(&cluster, Start::Latest).await).await,
        ["handled"]
    );
    write(&cluster, "added", 0, "since").await;
    let swapped = Consumer::builder(&cluster.client().await, "g", Start::Latest);
    assert_eq!(run(swapped.topic("added")).await, ["since"]);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_came_to_match_during_a_restart_is_read_whole_whatever_its_timestamps() {
    for start in [Start::Latest, Start::Committed] {
        let cluster = cluster(Release::V4_4, 1);
        cluster.topic("unrelated").create(1);
        write(&cluster, "unrelated", 0, "history").await;
        let client = cluster.client().await;
        let matching = |start, pattern| Consumer::builder(&client, "g", start).pattern(pattern);
        run(matching(Start::Latest, "t.*")).await;
        cluster.topic("t2").create(1);
        (cluster.partition("t2", 0)).append([TestRecord::new("old").with_timestamp_millis(1)]);
        assert_eq!(run(matching(start, "t.*")).await, ["old"]);
        assert_eq!(run(matching(Start::Latest, ".*")).await, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_offset_that_only_a_transaction_holds_makes_the_group_an_existing_one() {
    let cluster = cluster(Release::V4_4, 2);
    write(&cluster, "t", 1, "history").await;
    write(&cluster, "t", 0, "handled").await;
    write(&cluster, "t", 1, "since").await;
    let client = cluster.client().await;
    let mut producer = Producer::builder(&client).transactional("x").await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.add_offsets(GroupOffsets::new("g").offset("t", 0, 1));
    cluster.inject(Fault::delay_request(Api::END_TXN, 10 * SECOND));
    let joining = async {
        sleep(SECOND).await;
        run(member(&cluster, Start::Latest).await).await
    };
    let (committed, values) = tokio::join!(transaction.commit(), joining);
    committed.unwrap();
    assert_eq!(values, ["since"]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_delivered_until_the_start_is_committed() {
    let cluster = cluster(Release::V4_4, 1);
    let refusal = Fault::error(Api::OFFSET_COMMIT, code::REBALANCE_IN_PROGRESS);
    cluster.inject(refusal.times(20));
    let mut consumer = member(&cluster, Start::Latest).await.join().await.unwrap();
    write(&cluster, "t", 0, "first").await;
    let first = consumer.recv().await.unwrap().unwrap();
    assert_eq!(text(&first), "first");
    assert_eq!(cluster.group("g").committed("t"), [Some(0)]);
}

#[tokio::test(start_paused = true)]
async fn a_partition_whose_only_offset_is_aborted_starts_where_the_group_stood_before() {
    let cluster = cluster(Release::V4_4, 2);
    write(&cluster, "t", 0, "handled").await;
    cluster.group("g").commit("t", 0, 1);
    write(&cluster, "t", 1, "since-1").await;
    write(&cluster, "t", 0, "since-0").await;
    let client = cluster
        .client_builder()
        .client_id("crashed")
        .connect()
        .await;
    let mut producer = Producer::builder(&client.unwrap())
        .transactional("x")
        .await
        .unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.add_offsets(GroupOffsets::new("g").offset("t", 1, 1));
    cluster.inject(
        Fault::lose_request(Api::END_TXN)
            .for_client("crashed")
            .always(),
    );
    timeout(40 * SECOND, transaction.commit()).await.ok();
    cluster.inject(Fault::cut_off("crashed"));
    assert_eq!(run(member(&cluster, Start::Latest).await).await, SINCE[..2]);
}

#[tokio::test(start_paused = true)]
async fn a_record_is_found_behind_any_number_of_transaction_markers() {
    let cluster = cluster(Release::V4_4, 2);
    let client = cluster.client().await;
    write(&cluster, "t", 1, "history").await;
    let mut producers = Vec::new();
    for id in numbers(0..10) {
        producers.push(Producer::builder(&client).transactional(id).await.unwrap());
    }
    let mut transactions = Vec::new();
    for producer in &mut producers {
        let transaction = producer.begin().await.unwrap();
        let record = Record::to("t").partition(0).value("handled");
        transaction.enqueue(record).await.unwrap();
        transactions.push(transaction);
    }
    sleep(SECOND).await;
    for transaction in transactions {
        transaction.commit().await.unwrap();
    }
    write(&cluster, "t", 1, "since").await;
    assert_eq!(cluster.partition("t", 0).end_offset(), 20);
    cluster.group("g").commit("t", 0, 20);
    assert_eq!(run(member(&cluster, Start::Latest).await).await, ["since"]);
}

#[tokio::test(start_paused = true)]
async fn a_start_time_is_not_used_for_another_subscription() {
    let cluster = left_by_another_client(Release::V4_4).await;
    cluster.topic("added").create(1);
    cluster.partition("t", 0).remove_leader();
    write(&cluster, "added", 0, "history").await;
    write(&cluster, "t", 1, "handled").await;
    run(member(&cluster, Start::Latest).await).await;
    write(&cluster, "added", 0, "since").await;
    let wider = member(&cluster, Start::Latest).await.topic("added");
    assert_eq!(run(wider).await, ["since"]);
}

#[tokio::test(start_paused = true)]
async fn a_topic_without_an_id_that_is_missing_for_a_moment_is_not_a_new_one() {
    let cluster = cluster(Release::V0_11, 1);
    let mut consumer = member(&cluster, Start::Latest).await.join().await.unwrap();
    sleep(SECOND).await;
    let missing = Fault::topic_error(Api::METADATA, "t", code::UNKNOWN_TOPIC_OR_PARTITION);
    cluster.inject(missing);
    (cluster.wait_until("a refresh", || cluster.pending_faults() == 0)).await;
    assert!(drain(&mut consumer).await.1.is_empty());
    let metadata = cluster.group("g").commit_metadata("t", 0).unwrap();
    assert!(metadata.contains("began_with=1"), "{metadata}");
}

#[tokio::test(start_paused = true)]
async fn a_start_past_the_end_of_the_log_is_a_gap_and_is_never_committed() {
    for release in [Release::V0_9, Release::V4_4] {
        let cluster = cluster(release, 3);
        for (index, values) in [(0, &["a"][..]), (1, &["b", "c"]), (2, &["d", "e", "f"])] {
            cluster.partition("t", index).append(values.iter().copied());
        }
        let member = member(&cluster, Start::At(Position::Offset(2))).await;
        let mut consumer = member.clone().join().await.unwrap();
        let (values, errors) = drain(&mut consumer).await;
        let errors = Vec::from_iter(errors.iter().map(|it| (it.kind(), it.partition())));
        assert_eq!(
            (values, errors),
            (vec!["f".into()], vec![(ErrorKind::Gap, Some(0))])
        );
        consumer.close(DEADLINE).await.unwrap();
        assert_eq!(cluster.group("g").committed("t"), [None, Some(2), Some(3)]);
        assert_eq!(run(member.on_gap(OnGap::SkipToEarliest)).await, ["a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_seek_past_the_end_of_the_log_is_a_gap_and_is_never_committed() {
    let at = steady_kafka::TopicPartition::new("t", 0);
    for release in [Release::V0_9, Release::V4_4] {
        let cluster = cluster(release, 1);
        cluster.partition("t", 0).append(["a", "b"]);
        let member = member(&cluster, Start::Earliest).await;
        let mut consumer = member.clone().join().await.unwrap();
        drain(&mut consumer).await;
        let control = consumer.control();
        control.pause(&at);
        control.seek(&at, 3).unwrap();
        control.commit().await.unwrap();
        assert_eq!(cluster.group("g").committed("t"), [Some(2)]);
        control.resume(&at);
        assert_eq!(consumer.recv().await.unwrap_err().kind(), ErrorKind::Gap);

        // The revocation waits for the check, and commits only the offset that the log reaches.
        control.seek(&at, 1).unwrap();
        consumer.close(DEADLINE).await.unwrap();
        assert_eq!(cluster.group("g").committed("t"), [Some(1)]);
        let mut consumer = member.clone().join().await.unwrap();
        drain(&mut consumer).await;
        consumer.control().seek(&at, 3).unwrap();
        consumer.close(DEADLINE).await.unwrap();
        assert_eq!(cluster.group("g").committed("t"), [Some(2)]);

        let skipping = member.on_gap(OnGap::SkipToEarliest);
        let mut consumer = skipping.join().await.unwrap();
        drain(&mut consumer).await;
        consumer.control().seek(&at, 3).unwrap();
        assert_eq!(drain(&mut consumer).await.0, ["a", "b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_of_the_first_release_resumes_and_reads_an_added_partition_whole() {
    for release in RELEASES {
        for start in [Start::Latest, Start::Committed] {
            let cluster = cluster(release, 2);
            write(&cluster, "t", 1, "added").await;
            write(&cluster, "t", 0, "handled").await;
            write(&cluster, "t", 0, "since").await;
            (cluster.group("g")).commit_with("t", 0, 1, None, "steady began_with=1");
            assert_eq!(run(member(&cluster, start).await).await, ["added", "since"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_whose_offsets_take_several_requests_resumes_in_every_partition() {
    let cluster = cluster(Release::V4_4, 2001);
    for (start, value) in [(Start::Earliest, "old"), (Start::Committed, "new")] {
        for partition in [0, 1999, 2000] {
            cluster.partition("t", partition).append([value]);
        }
        assert_eq!(run(member(&cluster, start).await).await, [value; 3]);
    }
}
