//! Sending dead letters back.

use std::time::Duration;

use steady_kafka::{
    Consumer, DeadLetter, DeadLetterReason, ErrorKind, Redrive, RedriveBuilder, RedriveSummary,
    Result, Start,
};
use steady_kafka_testkit::{Api, Fault, Release, TestCluster, TestProcess, TestRecord};
use tokio::time::sleep;

use crate::consuming::{SECOND, numbers};

fn cluster(release: Release) -> TestCluster {
    let builder = TestCluster::builder().release(release).brokers(2);
    builder
        .topic("dead", 2)
        .topic("t", 2)
        .topic("other", 1)
        .build()
}

fn letter(value: &str, topic: &str, partition: i32, group: &str) -> TestRecord {
    let record = TestRecord::from(value)
        .with_key("k")
        .with_header("trace", "1");
    let message = record.to_message(topic, partition);
    let letter = DeadLetter::new(&message, DeadLetterReason::Attempts, "down").with_group(group);
    (letter.headers()).fold(record, |it, (name, value)| {
        it.with_header(name, value.unwrap().to_vec())
    })
}

fn letters(range: std::ops::Range<usize>) -> Vec<TestRecord> {
    numbers(range)
        .iter()
        .map(|value| letter(value, "t", 1, "g"))
        .collect()
}

async fn builder(cluster: &TestCluster) -> RedriveBuilder {
    Redrive::builder(&cluster.client().await, "dead", "redrive")
}

async fn run(builder: RedriveBuilder) -> Result<RedriveSummary> {
    let mut redrive = builder.open().await?;
    redrive.run().await?;
    Ok(redrive.summary().clone())
}

fn routes(summary: &RedriveSummary) -> Vec<(&str, Option<i32>, Option<&str>, u64)> {
    (summary.routes())
        .map(|(it, count)| (it.topic(), it.partition(), it.group(), count))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_changes_nothing_and_a_run_sends_each_letter_home_once() {
    for release in [Release::V0_11, Release::V4_4] {
        let cluster = cluster(release);
        cluster
            .partition("dead", 0)
            .append([letter("a", "t", 1, "g"), letter("b", "other", 0, "h")]);
        cluster
            .partition("dead", 1)
            .append([letter("c", "t", 0, "g")]);
        let builder = builder(&cluster).await;
        let planned = run(builder.clone().dry_run(true)).await.unwrap();
        let expected = [
            ("other", Some(0), Some("h"), 1),
            ("t", Some(0), Some("g"), 1),
            ("t", Some(1), Some("g"), 1),
        ];
        assert_eq!(routes(&planned), expected);
        let writes = [
            Api::INIT_PRODUCER_ID,
            Api::PRODUCE,
            Api::OFFSET_COMMIT,
            Api::JOIN_GROUP,
            Api::CONSUMER_GROUP_HEARTBEAT,
        ];
        assert!(
            !cluster
                .requests()
                .iter()
                .any(|it| writes.contains(&it.api()))
        );

        let first = run(builder.clone()).await.unwrap();
        assert!(routes(&first) == expected && !first.is_resumed());
        let second = run(builder).await.unwrap();
        assert!(second.sent() == 0 && second.is_resumed());
        for (topic, partition, value) in [("t", 0, "c"), ("t", 1, "a"), ("other", 0, "b")] {
            let [copy] = &cluster.partition(topic, partition).records()[..] else {
                panic!("one record in {topic} {partition}");
            };
            assert_eq!((copy.key(), &*copy.text()), (Some(&b"k"[..]), value));
            assert!(copy.headers().eq([("trace", Some(&b"1"[..]))]));
        }
        assert_eq!(
            cluster.group("redrive").committed("dead"),
            [Some(2), Some(1)]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_letter_that_arrives_during_a_run_waits_for_the_next() {
    let cluster = cluster(Release::V4_4);
    cluster.partition("dead", 0).append(letters(0..3));
    cluster.inject(Fault::delay_request(Api::FETCH, SECOND).times(4));
    let builder = builder(&cluster).await;
    let mut redrive = builder.clone().open().await.unwrap();
    cluster.partition("dead", 0).append(letters(3..4));
    cluster.partition("dead", 1).append(letters(4..5));
    redrive.run().await.unwrap();
    assert_eq!(cluster.topic("t").committed_values(), numbers(0..3));
    assert_eq!(redrive.run().await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(run(builder).await.unwrap().sent(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_freezes_at_any_moment_and_is_replaced_doubles_nothing() {
    let mut resumed_midway = 0;
    for release in [Release::V2_8, Release::V4_4] {
        for millis in (20..700).step_by(40) {
            let cluster = cluster(release);
            cluster.partition("dead", 0).append(letters(0..1100));
            (cluster.brokers()).for_each(|broker| broker.set_delay(Duration::from_millis(5)));
            let (process, client) = (TestProcess::new(), cluster.client_builder());
            let first = tokio::spawn(process.run(async move {
                run(Redrive::builder(
                    &client.connect().await?,
                    "dead",
                    "redrive",
                ))
                .await
            }));
            sleep(Duration::from_millis(millis)).await;
            process.freeze();
            let sent = run(builder(&cluster).await).await.unwrap().sent();
            resumed_midway += usize::from(sent > 0 && sent < 1100);
            process.thaw();
            if let Err(error) = first.await.unwrap() {
                assert_eq!(error.kind(), ErrorKind::Fenced, "{error}");
            }
            assert!(
                cluster.topic("t").committed_values() == numbers(0..1100),
                "after {millis} ms"
            );
        }
    }
    assert!(resumed_midway > 0);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_cannot_go_back_stops_the_run_there_until_it_is_skipped() {
    for (bad, why) in [
        (TestRecord::new("plain"), "is not a dead letter"),
        (letter("x", "gone", 0, "g"), "does not exist"),
        (letter("x", "t", 2, "g"), "only partitions 0 to 1"),
        (letter("x", "dead", 0, "g"), "the dead-letter topic itself"),
    ] {
        let cluster = cluster(Release::V4_4);
        let (log, builder) = (cluster.partition("dead", 1), builder(&cluster).await);
        log.append([letters(0..2), vec![bad], letters(2..3)].concat());
        for is_dry_run in [true, false, false] {
            let error = run(builder.clone().dry_run(is_dry_run)).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidDeadLetter);
            assert_eq!((error.topic(), error.partition()), (Some("dead"), Some(1)));
            assert!(
                ["offset 2 ", why]
                    .iter()
                    .all(|it| error.to_string().contains(it)),
                "{error}"
            );
        }
        assert_eq!(cluster.topic("t").committed_values(), numbers(0..2));
        let rest = run(builder.skip_invalid(true)).await.unwrap();
        assert_eq!((rest.sent(), rest.skipped()), (1, 1));
        assert_eq!(cluster.topic("t").committed_values(), numbers(0..3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_is_refused_is_named_and_those_before_it_are_sent_once() {
    for has_transactions in [true, false] {
        let mut cluster = TestCluster::builder().topic("dead", 1).topic("t", 2);
        if !has_transactions {
            cluster = cluster.without_api(Api::INIT_PRODUCER_ID);
        }
        let cluster = cluster.build();
        cluster.topic("t").set_config("max.message.bytes", 1000);
        let large = vec![letter(&"x".repeat(2000), "t", 0, "g")];
        cluster
            .partition("dead", 0)
            .append([letters(0..2), large, letters(2..3)].concat());
        let builder = builder(&cluster).await.skip_invalid(true);
        for _ in 0..2 {
            let error = run(builder.clone()).await.unwrap_err();
            assert_eq!(
                (error.kind(), error.topic()),
                (ErrorKind::TooLarge, Some("dead"))
            );
            assert!(error.to_string().contains("offset 2 "), "{error}");
            assert_eq!(cluster.topic("t").committed_values(), numbers(0..2));
        }
        cluster.topic("t").set_config("max.message.bytes", 10_000);
        assert_eq!(run(builder).await.unwrap().sent(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn groups_that_share_a_topic_each_need_a_place_of_their_own() {
    let cluster = cluster(Release::V4_4);
    let shared = [letter("a", "gone", 0, "g"), letter("b", "t", 0, "h")];
    cluster.partition("dead", 0).append(shared);
    let builder = builder(&cluster).await;
    let of_g = run(builder.clone().only_group("g").to("other"))
        .await
        .unwrap();
    assert_eq!(
        (routes(&of_g), of_g.of_other_groups()),
        (vec![("other", None, Some("g"), 1)], 1)
    );
    let stored = cluster.group("redrive").commit_metadata("dead", 0);
    assert_eq!(stored.unwrap(), "steady-redrive only_group=01d41b76");

    for other in [
        builder.clone(),
        builder.clone().only_group("h"),
        builder.to("dead"),
    ] {
        assert_eq!(run(other).await.unwrap_err().kind(), ErrorKind::Config);
    }
    let own = Redrive::builder(&cluster.client().await, "dead", "redrive-h");
    run(own.only_group("h")).await.unwrap();
    assert_eq!(cluster.topic("other").committed_values(), ["a"]);
    assert_eq!(cluster.topic("t").committed_values(), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn a_group_with_members_and_letters_that_expired_unsent_are_errors() {
    let cluster = cluster(Release::V4_4);
    let (client, builder) = (cluster.client().await, builder(&cluster).await);
    let member = Consumer::builder(&client, "redrive", Start::Earliest).topic("t");
    let member = member.join().await.unwrap();
    sleep(10 * SECOND).await;
    assert_eq!(
        run(builder.clone()).await.unwrap_err().kind(),
        ErrorKind::Config
    );
    member.close(10 * SECOND).await.unwrap();

    run(builder.clone()).await.unwrap();
    cluster
        .partition("dead", 0)
        .append_in_batches(1, letters(0..3));
    cluster.partition("dead", 0).delete_records_before(2);
    let gap = run(builder).await.unwrap_err();
    assert_eq!(gap.kind(), ErrorKind::Gap);
    assert!(advises_a_reset(&gap.to_string()), "{gap}");
    assert!(cluster.topic("t").records().is_empty());
}

fn advises_a_reset(message: &str) -> bool {
    message.contains("reset the offset") && !message.contains("seek")
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_batch_ends_a_run_with_advice_that_its_caller_can_follow() {
    let cluster = cluster(Release::V4_4);
    let dead = cluster.partition("dead", 0);
    dead.append_in_batches(2, letters(0..6));
    dead.corrupt(2);
    let error = run(builder(&cluster).await).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Corrupt);
    assert!(advises_a_reset(&error.to_string()), "{error}");
    assert!(error.to_string().contains("ends with offset 3"), "{error}");
    assert_eq!(cluster.topic("t").committed_values(), numbers(0..2));
}

#[tokio::test(start_paused = true)]
async fn letters_are_not_sent_again_once_the_offsets_have_expired() {
    let plan = TestCluster::builder().offsets_retention_minutes(10);
    let cluster = plan.topic("dead", 2).topic("t", 2).build();
    let (log, builder) = (cluster.partition("dead", 1), builder(&cluster).await);
    log.append(letters(0..2));
    sleep(8 * 60 * SECOND).await;
    assert_eq!(run(builder.clone()).await.unwrap().sent(), 2);

    sleep(30 * 60 * SECOND).await;
    assert_eq!(cluster.group("redrive").committed("dead"), [None, None]);
    log.append(letters(2..3));
    for is_dry_run in [true, false] {
        let error = run(builder.clone().dry_run(is_dry_run)).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.partition()),
            (ErrorKind::NoOffset, Some(1))
        );
    }
    cluster.group("redrive").commit("dead", 1, 2);
    run(builder).await.unwrap();
    assert_eq!(cluster.topic("t").committed_values(), numbers(0..3));
}

#[tokio::test(start_paused = true)]
async fn an_offsets_retention_that_cannot_be_read_is_taken_to_be_a_day() {
    for (hours, expected) in [(20, Ok(1)), (24, Err(ErrorKind::NoOffset))] {
        let plan = TestCluster::builder().without_api(Api::DESCRIBE_CONFIGS);
        let cluster = plan.topic("dead", 1).topic("t", 2).build();
        let written = cluster.now_millis() - hours * 3_600_000;
        let old = letter("a", "t", 0, "g").with_timestamp_millis(written);
        cluster.partition("dead", 0).append([old]);
        let result = run(builder(&cluster).await).await;
        assert_eq!(result.map(|it| it.sent()).map_err(|it| it.kind()), expected);
    }
}
