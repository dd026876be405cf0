//! Copying a topic to another cluster.

use std::ops::Range;
use std::time::Duration;

use steady_kafka::{ErrorKind, Mirror, MirrorBuilder, MirrorTransaction, OnGap, Remedy, Result};
use steady_kafka_testkit::{Api, Fault, Release, TestCluster, TestRecord};
use tokio::time::{sleep, timeout};

const MINUTE: Duration = Duration::from_secs(60);

/// The topic `t` of one cluster, and `out` of another, which has one partition.
struct Clusters {
    old: TestCluster,
    new: TestCluster,
}

impl Clusters {
    fn new(old: Release, new: Release, partitions: i32) -> Self {
        let old = TestCluster::builder().release(old).topic("t", partitions);
        let new = TestCluster::builder().release(new).topic("out", 1);
        let (old, new) = (old.build(), new.offsets_retention_minutes(2).build());
        new.set_cluster_id("new");
        Self { old, new }
    }

    fn modern() -> Self {
        Self::new(Release::V4_4, Release::V4_4, 1)
    }

    fn append(&self, partition: i32, numbers: Range<usize>) {
        let records = numbers.map(|n| TestRecord::new(n.to_string()));
        self.old.partition("t", partition).append(records);
    }

    async fn builder(&self) -> MirrorBuilder {
        self.builder_for("t").await
    }

    async fn builder_for(&self, topic: &str) -> MirrorBuilder {
        let (old, new) = (self.old.client().await, self.new.client().await);
        Mirror::builder((&old, topic), (&new, "out"), "g").stop_at_end(true)
    }

    async fn copy(&self) -> Result<()> {
        run(self.builder().await, "x").await
    }

    #[track_caller]
    fn assert_copied(&self, expected: impl IntoIterator<Item = usize>) {
        let values = self.new.topic("out").committed_values();
        let mut numbers: Vec<usize> = values.iter().map(|it| it.parse().unwrap()).collect();
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(expected));
    }
}

async fn fill(transaction: &mut MirrorTransaction<'_>) -> Result<()> {
    while let Some(message) = transaction.next_message() {
        let copy = message.to_record("out");
        let copy = copy.original_timestamp_millis(message.timestamp_millis());
        transaction.enqueue(copy).await?;
    }
    Ok(())
}

async fn drive(mirror: &mut Mirror) -> Result<()> {
    while let Some(mut transaction) = mirror.begin().await? {
        fill(&mut transaction).await?;
        transaction.commit().await?;
    }
    Ok(())
}

async fn run(builder: MirrorBuilder, id: &str) -> Result<()> {
    let mut mirror = builder.open(id).await?;
    drive(&mut mirror).await?;
    mirror.close(MINUTE).await
}

#[tokio::test(start_paused = true)]
async fn a_wide_source_that_grows_is_resumed_and_no_group_of_that_name_is_touched() {
    for release in [Release::V0_9, Release::V4_4] {
        let both = Clusters::new(release, Release::V4_4, 49);
        both.old.group("g").commit("t", 48, 1);
        both.append(48, 0..10);
        both.copy().await.unwrap();
        both.old.topic("t").grow_to(120);
        both.append(48, 10..20);
        both.append(119, 20..30);
        for _ in 0..2 {
            both.copy().await.unwrap();
            both.assert_copied(0..30);
        }
        assert_eq!(both.old.group("g").committed("t")[48], Some(1));
        assert_eq!(both.new.group("g").committed("out"), [None]);
        assert!(!both.new.topic("t").exists());

        both.new.group("g.steady-copy.2").delete_offset("out", 0);
        assert_eq!(both.copy().await.unwrap_err().kind(), ErrorKind::NoOffset);
    }
}

#[tokio::test(start_paused = true)]
async fn a_place_of_the_first_version_is_resumed() {
    let both = Clusters::new(Release::V0_9, Release::V4_4, 2);
    both.append(0, 0..5);
    both.append(1, 5..8);
    let text = "steady-copy version=1 source=t partitions=2 at=3,1";
    (both.new.group("g.steady-copy.0")).commit_with("out", 0, 0, None, text);
    both.copy().await.unwrap();
    both.assert_copied([3, 4, 6, 7]);
}

#[tokio::test(start_paused = true)]
async fn lost_requests_and_replies_double_nothing() {
    for release in [Release::V2_8, Release::V4_4] {
        for api in [
            Api::PRODUCE,
            Api::TXN_OFFSET_COMMIT,
            Api::OFFSET_FETCH,
            Api::END_TXN,
        ] {
            for fault in [Fault::lose_request(api), Fault::lose_reply(api)] {
                let both = Clusters::new(Release::V4_4, release, 1);
                both.append(0, 0..6000);
                let mut mirror = both.builder().await.open("x").await.unwrap();
                both.new.inject(fault);
                drive(&mut mirror).await.unwrap();
                assert_eq!(both.new.pending_faults(), 0);
                both.assert_copied(0..6000);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_transaction_comes_again_and_a_cancelled_commit_does_not() {
    let both = Clusters::modern();
    both.append(0, 0..10);
    let mut mirror = both.builder().await.open("x").await.unwrap();
    let mut dropped = mirror.begin().await.unwrap().unwrap();
    fill(&mut dropped).await.unwrap();
    drop(dropped);
    let mut cancelled = mirror.begin().await.unwrap().unwrap();
    fill(&mut cancelled).await.unwrap();
    both.new
        .inject(Fault::delay_reply(Api::END_TXN, MINUTE / 10));
    timeout(MINUTE / 60, cancelled.commit()).await.unwrap_err();
    drive(&mut mirror).await.unwrap();
    both.assert_copied(0..10);
}

#[tokio::test(start_paused = true)]
async fn a_later_mirror_stops_the_earlier_whatever_its_id() {
    for id in ["x", "y"] {
        let both = Clusters::modern();
        both.append(0, 0..10);
        let mut first = both.builder().await.open("x").await.unwrap();
        let mut open = first.begin().await.unwrap().unwrap();
        fill(&mut open).await.unwrap();
        run(both.builder().await, id).await.unwrap();
        let stopped = open.commit().await.map(drop);
        let stopped = stopped.and(drive(&mut first).await).unwrap_err();
        assert_eq!(stopped.kind(), ErrorKind::Fenced, "{stopped}");
        first.close(MINUTE).await.ok();
        both.assert_copied(0..10);
    }
}

#[tokio::test(start_paused = true)]
async fn a_mirror_with_another_id_waits_for_a_commit_that_has_passed_its_check() {
    let both = Clusters::modern();
    both.append(0, 0..10);
    let mut first = both.builder().await.open("x").await.unwrap();
    let mut open = first.begin().await.unwrap().unwrap();
    fill(&mut open).await.unwrap();
    both.new
        .inject(Fault::delay_request(Api::END_TXN, MINUTE / 6));
    let second = async {
        sleep(MINUTE / 60).await;
        run(both.builder().await, "y").await
    };
    let (committed, second) = tokio::join!(open.commit(), second);
    committed.and(second).unwrap();
    both.assert_copied(0..10);
}

#[tokio::test(start_paused = true)]
async fn a_place_is_kept_while_idle_and_once_expired_nothing_is_copied_unasked() {
    let both = Clusters::modern();
    both.append(0, 0..3);
    let endless = both.builder().await.stop_at_end(false);
    let mut mirror = endless.open("x").await.unwrap();
    timeout(15 * MINUTE, drive(&mut mirror)).await.unwrap_err();
    mirror.close(MINUTE).await.unwrap();
    both.copy().await.unwrap();

    sleep(15 * MINUTE).await;
    assert_eq!(
        both.copy().await.unwrap_err().remedy(),
        Some(Remedy::Append)
    );
    both.assert_copied(0..3);
    run(both.builder().await.append(true), "x").await.unwrap();
    both.assert_copied([0, 0, 1, 1, 2, 2]);
}

#[tokio::test(start_paused = true)]
async fn another_source_is_refused_and_stops_no_mirror_that_runs() {
    let both = Clusters::modern();
    both.append(0, 0..3);
    both.copy().await.unwrap();
    both.append(0, 3..6);
    let mut running = both.builder().await.open("x").await.unwrap();

    both.old.topic("u").create(1);
    let error = run(both.builder_for("u").await, "x").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    let other = TestCluster::builder().topic("t", 1).build();
    other.set_cluster_id("other");
    let (other, new) = (other.client().await, both.new.client().await);
    let error = run(Mirror::builder((&other, "t"), (&new, "out"), "g"), "x").await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Config);
    let error = run(Mirror::builder((&new, "out"), (&new, "out"), "h"), "x").await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Config);

    drive(&mut running).await.unwrap();
    both.assert_copied(0..6);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_was_made_again_is_refused_with_or_without_ids() {
    for release in [Release::V0_9, Release::V4_4] {
        for refilled in [100..102, 100..120] {
            let both = Clusters::new(release, Release::V4_4, 1);
            both.append(0, 0..5);
            both.copy().await.unwrap();
            both.old.topic("t").delete();
            both.old.topic("t").create(1);
            both.append(0, refilled);
            let skipping = both.builder().await.on_gap(OnGap::SkipToEarliest);
            assert_eq!(run(skipping, "x").await.unwrap_err().kind(), ErrorKind::Gap);
            both.assert_copied(0..5);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn records_that_the_source_has_deleted_are_skipped_only_if_asked() {
    let both = Clusters::modern();
    both.append(0, 0..3);
    both.copy().await.unwrap();
    both.append(0, 3..9);
    both.old.partition("t", 0).delete_records_before(6);
    assert_eq!(
        both.copy().await.unwrap_err().remedy(),
        Some(Remedy::SkipGap)
    );
    both.assert_copied(0..3);
    let skipping = both.builder().await.on_gap(OnGap::SkipToEarliest);
    run(skipping, "x").await.unwrap();
    both.copy().await.unwrap();
    both.assert_copied([0, 1, 2, 6, 7, 8]);
}

#[tokio::test(start_paused = true)]
async fn a_mirror_that_has_met_a_gap_fails_however_often_it_is_asked() {
    let both = Clusters::new(Release::V0_9, Release::V4_4, 2);
    both.append(0, 0..5);
    both.append(1, 5..6);
    let endless = both.builder().await.stop_at_end(false);
    let mut mirror = endless.open("x").await.unwrap();
    timeout(MINUTE / 6, drive(&mut mirror)).await.unwrap_err();
    both.old.topic("t").delete();
    both.old.topic("t").create(2);
    both.append(1, 100..101);
    for number in 101..103 {
        let stopped = timeout(MINUTE, drive(&mut mirror)).await.unwrap();
        assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Gap);
        both.append(1, number..number + 1);
    }
    both.assert_copied(0..6);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_the_target_would_delete_or_restamp_waits_for_consent() {
    let both = Clusters::modern();
    let old = TestRecord::new("1").with_timestamp_millis(both.old.now_millis() - 7_200_000);
    both.append(0, 0..1);
    both.old.partition("t", 0).append([old]);
    both.new.topic("out").set_config("retention.ms", 3_600_000);
    assert_eq!(
        both.copy().await.unwrap_err().remedy(),
        Some(Remedy::AllowExpiry)
    );
    both.assert_copied(0..1);
    run(both.builder().await.allow_expiry(true), "x")
        .await
        .unwrap();

    both.append(0, 2..3);
    (both.new.topic("out")).set_config("message.timestamp.type", "LogAppendTime");
    let error = both.copy().await.unwrap_err();
    assert_eq!(error.remedy(), Some(Remedy::AllowRestamping));
    run(both.builder().await.allow_restamping(true), "x")
        .await
        .unwrap();
    both.assert_copied(0..3);
}

#[tokio::test(start_paused = true)]
async fn a_target_that_keeps_less_than_the_source_or_cannot_tell_waits_for_consent() {
    for setting in [
        Some(("cleanup.policy", "compact")),
        Some(("retention.bytes", "1000000")),
        None,
    ] {
        let both = Clusters::modern();
        both.old
            .partition("t", 0)
            .append([TestRecord::new("0").with_key("k")]);
        let denial = steady_kafka::code::TOPIC_AUTHORIZATION_FAILED;
        match setting {
            Some((name, value)) => both.new.topic("out").set_config(name, value),
            None => both
                .new
                .inject(Fault::error(Api::DESCRIBE_CONFIGS, denial).always()),
        }
        let error = both.copy().await.unwrap_err();
        assert_eq!(error.remedy(), Some(Remedy::AllowExpiry), "{error}");
        both.assert_copied([]);
        run(both.builder().await.allow_expiry(true), "x")
            .await
            .unwrap();
        both.assert_copied([0]);
        if let Some((name, value)) = setting {
            both.old.topic("t").set_config(name, value);
            both.copy().await.unwrap();
        }
    }
}
