//! The application's own text beside the offsets.

use steady_kafka::admin::Admin;
use steady_kafka::{
    Consumer, ConsumerBuilder, Ended, ErrorKind, Event, Pipe, Runner, Start, TopicPartition,
};
use steady_kafka_testkit::{Api, Fault, Release, TestCluster};
use tokio::time::sleep;

use crate::consuming::*;

fn filled(release: Release) -> (TestCluster, TopicPartition) {
    let cluster = TestCluster::builder()
        .release(release)
        .topic("t", 1)
        .build();
    cluster.partition("t", 0).append(numbers(0..4));
    (cluster, TopicPartition::new("t", 0))
}

async fn member(cluster: &TestCluster) -> ConsumerBuilder {
    Consumer::builder(&cluster.client().await, "g", Start::Earliest).topic("t")
}

/// A member, and the text that its assignment came with.
async fn assigned(cluster: &TestCluster) -> (Consumer, Option<String>) {
    let mut consumer = member(cluster).await.join().await.unwrap();
    let Some(Event::Assigned(gained)) = consumer.next_event().await.unwrap() else {
        panic!("the first event is not an assignment");
    };
    let text = gained.commit_metadata(&gained.partitions()[0]);
    (consumer, text)
}

async fn stored(cluster: &TestCluster) -> (i64, String) {
    let admin = Admin::new(&cluster.client().await);
    let (_, commit) = admin.group_commits("g").await.unwrap().pop_first().unwrap();
    (commit.offset(), commit.metadata().into())
}

#[tokio::test(start_paused = true)]
async fn a_text_is_committed_beside_ours_and_kept_by_later_owners_until_it_is_removed() {
    const TEXT: &str = "{\"file\": \"ü 100%\"} began_with=9\n";
    for release in [Release::V0_9, Release::V4_4] {
        let (cluster, at) = filled(release);
        let (first, text) = assigned(&cluster).await;
        assert_eq!(text, None);
        sleep(5 * SECOND).await;
        first.control().set_commit_metadata(&at, TEXT).unwrap();
        first.control().commit().await.unwrap();
        assert_eq!(stored(&cluster).await, (0, TEXT.into()));
        let raw = cluster.group("g").commit_metadata("t", 0).unwrap();
        assert!(raw.starts_with("steady began_with=1 "), "{raw}");
        first.close(DEADLINE).await.unwrap();

        let (mut second, text) = assigned(&cluster).await;
        assert_eq!(text.as_deref(), Some(TEXT));
        take(&mut second, 2).await;
        cluster.group("g").delete_offset("t", 0);
        cluster
            .group("g")
            .expel(second.control().identity().unwrap().member_id());
        sleep(60 * SECOND).await;
        assert_eq!(stored(&cluster).await, (2, TEXT.into()));
        second.control().set_commit_metadata(&at, "").unwrap();
        second.close(DEADLINE).await.unwrap();
        assert_eq!(stored(&cluster).await, (2, String::new()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_text_for_an_offset_is_stored_only_once_every_earlier_record_is_finished() {
    let (cluster, at) = filled(Release::V4_4);
    let mut consumer = member(&cluster).await.join().await.unwrap();
    let (control, mut held) = (consumer.control(), Vec::new());
    for _ in 0..3 {
        let delivery = consumer.recv().await.unwrap().unwrap();
        let (next, text) = (delivery.offset() + 1, text(&delivery));
        control.set_commit_metadata_from(&at, next, &text).unwrap();
        held.push(delivery);
    }
    for (index, offset, text) in [(2, 0, ""), (0, 1, "0"), (0, 3, "2")] {
        held.remove(index).ack();
        control.commit().await.unwrap();
        assert_eq!(stored(&cluster).await, (offset, text.into()));
    }
    let early = control.set_commit_metadata_from(&at, 4, "early");
    assert_eq!(early.unwrap_err().kind(), ErrorKind::UnknownPartition);
    let _unfinished = consumer.recv().await.unwrap();
    control.set_commit_metadata_from(&at, 4, "never").unwrap();
    control.seek(&at, 4).unwrap();
    control.commit().await.unwrap();
    assert_eq!(stored(&cluster).await, (4, "2".into()));
}

#[tokio::test(start_paused = true)]
async fn an_offset_that_waits_for_a_flush_is_stored_with_its_own_text() {
    let (cluster, at) = filled(Release::V4_4);
    cluster.partition("t", 0).append(numbers(4..100));
    let consumer = member(&cluster).await.join().await.unwrap();
    let control = consumer.control();
    let runner =
        Runner::new(consumer).partition_state(|_| async { Ok(()) }, |_, _| async { Ok(()) });
    tokio::spawn(runner.run_with(move |message, _| {
        let next = message.offset() + 1;
        (control.set_commit_metadata_from(&at, next, &next.to_string())).unwrap();
        async {
            sleep(SECOND / 5).await;
            Ok(())
        }
    }));
    sleep(8 * SECOND).await;
    for _ in 0..20 {
        let (offset, text) = stored(&cluster).await;
        assert_eq!(text.parse().unwrap_or(0), offset);
        sleep(2 * SECOND).await;
    }
    assert_eq!(stored(&cluster).await, (100, "100".into()));
}

#[tokio::test(start_paused = true)]
async fn a_text_that_is_set_during_a_commit_or_a_revocation_is_not_lost() {
    let (cluster, at) = filled(Release::V2_8);
    let (mut consumer, _) = assigned(&cluster).await;
    let control = consumer.control();
    sleep(3 * SECOND).await;
    cluster.inject(Fault::delay_reply(Api::OFFSET_COMMIT, 3 * SECOND));
    for text in ["sent", "later"] {
        control.set_commit_metadata(&at, text).unwrap();
        sleep(2 * SECOND).await;
    }
    sleep(4 * SECOND).await;
    assert_eq!(stored(&cluster).await.1, "later");

    control.shutdown(DEADLINE);
    let revoked = consumer.next_event().await.unwrap();
    assert!(matches!(revoked, Some(Event::Revoked(_))));
    control.set_commit_metadata(&at, "last").unwrap();
    drop(revoked);
    consumer.close(DEADLINE).await.unwrap();
    assert_eq!(stored(&cluster).await.1, "last");
    let gone = control.set_commit_metadata(&at, "x").unwrap_err();
    assert_eq!(gone.kind(), ErrorKind::UnknownPartition);
}

#[tokio::test(start_paused = true)]
async fn another_clients_text_is_read_and_kept_unless_it_would_block_the_commit() {
    let long = "x".repeat(4090);
    for (theirs, read, kept) in [
        ("host 7", Some("host 7"), "host 7"),
        (&*long, Some(&*long), ""),
        ("steady began_with=1 cluster=5e1a07c2", None, ""),
    ] {
        let (cluster, _) = filled(Release::V4_4);
        cluster.group("g").commit_with("t", 0, 1, None, theirs);
        assert_eq!(stored(&cluster).await.1, read.unwrap_or_default());
        let (mut consumer, text) = assigned(&cluster).await;
        assert_eq!(text.as_deref(), read);
        take(&mut consumer, 1).await;
        consumer.close(DEADLINE).await.unwrap();
        assert_eq!(stored(&cluster).await, (2, kept.into()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_text_that_is_too_long_is_refused_and_the_longest_is_stored() {
    let (cluster, at) = filled(Release::V4_4);
    let (consumer, _) = assigned(&cluster).await;
    let (control, longest) = (consumer.control(), "x".repeat(3840));
    control.set_commit_metadata(&at, &longest).unwrap();
    for text in ["x".repeat(3841), " ".repeat(1281)] {
        let error = control.set_commit_metadata(&at, &text).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TooLarge);
    }
    sleep(5 * SECOND).await;
    assert_eq!(stored(&cluster).await.1, longest);
}

#[tokio::test(start_paused = true)]
async fn a_pipe_stores_a_text_with_its_transaction_or_not_at_all() {
    let (cluster, at) = filled(Release::V4_4);
    let mut pipe = Pipe::new(member(&cluster).await, "x").await.unwrap();
    let control = pipe.control();
    for (text, commits) in [(Some("kept"), true), (Some("aborted"), false), (None, true)] {
        let mut transaction = pipe.begin().await.unwrap().unwrap();
        let next = transaction.next().await.unwrap().unwrap().offset() + 1;
        if let Some(text) = text {
            control.set_commit_metadata_from(&at, next, text).unwrap();
        }
        if commits {
            assert_eq!(transaction.commit().await.unwrap(), Ended::Committed);
        }
    }
    assert_eq!(stored(&cluster).await, (2, "kept".into()));
    control.set_commit_metadata(&at, "closing").unwrap();
    pipe.close(DEADLINE).await.unwrap();
    assert_eq!(stored(&cluster).await, (2, "closing".into()));
}
