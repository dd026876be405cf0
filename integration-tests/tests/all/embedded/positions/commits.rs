//! Other clients' commits, and commits that a broker cannot store.

use steady_kafka::{ErrorKind, OnGap, Pipe};
use steady_kafka_testkit::{Api, Fault};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_stale_epoch_in_another_clients_commit_is_no_gap_now_or_after_our_renewal() {
    let cluster = TestCluster::builder()
        .brokers(2)
        .replicas(2)
        .topic("t", 1)
        .build();
    let partition = cluster.partition("t", 0);
    let stale = partition.leader_epoch();
    partition.append(numbers(0..10));
    partition.move_leader(1 - partition.leader().unwrap());
    partition.append(numbers(10..20));
    cluster.group("g").commit_with("t", 0, 15, Some(stale), "");
    let idle = (member(&cluster, Start::Committed).await.join().await).unwrap();
    sleep(SECOND).await;
    idle.close(DEADLINE).await.unwrap();
    assert_eq!(
        run(member(&cluster, Start::Committed).await).await,
        numbers(15..20)
    );
}

#[tokio::test(start_paused = true)]
async fn a_truncation_below_another_clients_commit_is_found_once_we_have_been_there() {
    let cluster = cluster(Release::V4_4, 1);
    cluster.partition("t", 0).append(numbers(0..10));
    cluster.group("g").commit("t", 0, 10);
    run(member(&cluster, Start::Committed).await).await;
    cluster.partition("t", 0).truncate(0);
    cluster.partition("t", 0).append(numbers(100..120));
    let mut next = (member(&cluster, Start::Committed).await.join().await).unwrap();
    assert_eq!(next.recv().await.unwrap_err().kind(), ErrorKind::Gap);
}

fn with_small_commits(release: Release) -> TestCluster {
    let cluster = cluster(release, 50);
    (0..50).for_each(|index| cluster.partition("t", index).append(["record"]));
    (cluster.topic("__consumer_offsets")).set_config("max.message.bytes", 700);
    cluster
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_is_too_large_is_split_and_answered_when_all_of_it_is_stored() {
    for release in RELEASES {
        let cluster = with_small_commits(release);
        let mut consumer = (member(&cluster, Start::Earliest).await.join().await).unwrap();
        take(&mut consumer, 50).await;
        consumer.control().commit().await.unwrap();
        assert_eq!(cluster.group("g").committed("t"), [Some(1); 50]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pipe_splits_its_offsets_too() {
    for release in RELEASES {
        let cluster = with_small_commits(release);
        let input = member(&cluster, Start::Earliest).await.stop_at_end();
        let mut pipe = Pipe::new(input, "x").await.unwrap();
        while let Some(mut transaction) = pipe.begin().await.unwrap() {
            while transaction.next().await.unwrap().is_some() {}
            transaction.commit().await.unwrap();
        }
        assert_eq!(cluster.group("g").committed("t"), [Some(1); 50]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_fails_neither_a_commit_nor_a_close() {
    for (release, commits) in RELEASES.into_iter().flat_map(|r| [(r, false), (r, true)]) {
        let cluster = cluster(release, 1);
        cluster.topic("doomed").create(1);
        cluster.partition("doomed", 0).append(["doomed"]);
        cluster.partition("t", 0).append(["kept"]);
        let builder = member(&cluster, Start::Earliest).await.topic("doomed");
        let mut consumer = builder.join().await.unwrap();
        take(&mut consumer, 2).await;
        cluster.topic("doomed").delete();
        if commits {
            consumer.control().commit().await.unwrap();
        }
        consumer.close(DEADLINE).await.unwrap();
        assert_eq!(cluster.group("g").committed("t"), [Some(1)]);
    }
}

#[tokio::test(start_paused = true)]
async fn closing_needs_no_coordinator_if_an_unanswered_commit_held_the_present_offset() {
    let cluster = cluster(Release::V2_8, 1);
    cluster.partition("t", 0).append(["only"]);
    let mut consumer = (member(&cluster, Start::Earliest).await.join().await).unwrap();
    take(&mut consumer, 1).await;
    cluster.inject(Fault::lose_reply(Api::OFFSET_COMMIT));
    consumer.control().commit().await.unwrap();
    cluster.inject(Fault::lose_request(Api::OFFSET_COMMIT).always());
    consumer.close(DEADLINE).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn closing_fails_if_the_member_is_expelled_before_it_can_write_over_an_unanswered_commit() {
    let cluster = cluster(Release::V2_8, 1);
    cluster.partition("t", 0).append(numbers(0..2));
    let mut consumer = (member(&cluster, Start::Earliest).await.join().await).unwrap();
    take(&mut consumer, 1).await;
    cluster.inject(Fault::lose_reply(Api::OFFSET_COMMIT));
    consumer.control().commit().await.unwrap();
    take(&mut consumer, 1).await;
    consumer.control().commit().await.unwrap();
    let group = cluster.group("g");
    group.expel(group.members()[0].id());
    let error = consumer.close(DEADLINE).await.unwrap_err();
    assert!(error.to_string().contains("uncommitted"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_renewal_that_lands_on_a_topic_made_anew_is_a_gap_for_the_next_member() {
    let cluster = cluster(Release::V2_8, 1);
    cluster.partition("t", 0).append(numbers(0..10));
    let mut consumer = (member(&cluster, Start::Earliest).await.join().await).unwrap();
    take(&mut consumer, 10).await;
    consumer.control().pause_all();
    sleep(5 * SECOND).await;
    cluster.topic("t").delete();
    cluster.topic("t").create(1);
    cluster.partition("t", 0).append(numbers(0..30));
    consumer.close(DEADLINE).await.unwrap();
    assert_eq!(cluster.group("g").committed("t"), [Some(10)]);

    let mut next = (member(&cluster, Start::Earliest).await.join().await).unwrap();
    assert_eq!(next.recv().await.unwrap_err().kind(), ErrorKind::Gap);
    next.close(DEADLINE).await.unwrap();
    for expected in [30, 0] {
        let skipping = member(&cluster, Start::Earliest).await;
        let values = run(skipping.on_gap(OnGap::SkipToEarliest)).await;
        assert_eq!(values.len(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_does_not_fail_a_pipe_that_has_yet_to_hear_of_it() {
    for release in RELEASES {
        let cluster = cluster(release, 1);
        let input = member(&cluster, Start::Earliest).await;
        let mut pipe = Pipe::new(input, "x").await.unwrap();
        pipe.control().pause_all();
        assert!(timeout(5 * SECOND, pipe.begin()).await.is_err());
        cluster.topic("t").delete();
        pipe.close(DEADLINE).await.unwrap();
    }
}
