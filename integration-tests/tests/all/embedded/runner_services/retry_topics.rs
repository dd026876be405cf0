//! Records that wait in retry topics.

use super::*;

fn with_tiers(runner: Runner) -> Runner {
    let tiers = [("soon", 3 * SECOND), ("later", LONG)];
    (runner.retry_topics(tiers).allow_reordering()).dead_letter("dead")
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_its_time_across_a_restart_and_holds_up_nothing() {
    let (cluster, done, calls) = (holding(0, 1), Log::new(), Log::new());
    let start = async || {
        let member = member_of(&cluster, "g", Start::Latest).await;
        let (runner, calls) = (Runner::new(member.join().await.unwrap()), calls.clone());
        Service::each(with_tiers(runner), &done, move |message, context| {
            if number(message) != 77 {
                return Ok(());
            }
            assert_eq!((message.topic(), message.offset()), ("t", 0));
            assert_eq!(
                (message.timestamp_millis(), message.headers().len()),
                (Some(1234), 1)
            );
            let (read_from, _) = context.read_from(message).unwrap();
            calls.push((
                context.attempt(),
                read_from.topic().to_owned(),
                Instant::now(),
            ));
            Err("not yet".into())
        })
    };
    let first = start().await;
    sleep(20 * SECOND).await;
    let bad = TestRecord::new("77").with_header("retry.topic", "its own");
    cluster
        .partition("t", 0)
        .append([bad.with_timestamp_millis(1234)]);
    add(&cluster, 0..50);
    sleep(LONG - MINUTE).await;
    assert_eq!((done.all(), committed(&cluster)), (sorted(0..50), 51));
    let health = first.control.health();
    assert!(
        health
            .partitions()
            .iter()
            .any(|it| it.state() == PartitionState::Delayed)
    );
    assert_eq!(first.control.metrics().problems_started(), 0);

    let began = Instant::now();
    first.stop().await.unwrap();
    assert!(began.elapsed() < SECOND);
    let _second = start().await;
    within(HOUR, "the dead letter", async || {
        cluster.topic("dead").end_offsets() == [1]
    })
    .await;
    let calls = calls.all();
    assert!((calls.iter().map(|it| (it.0, &*it.1))).eq([(1, "t"), (2, "soon"), (3, "later")]));
    for (pair, delay) in calls.windows(2).zip([3 * SECOND, LONG]) {
        assert!((delay..delay + 2 * SECOND).contains(&(pair[1].2 - pair[0].2)));
    }
    let letter = cluster.topic("dead").records().remove(0);
    assert_eq!(
        (letter.header("retry.topic"), letter.header("retry.due")),
        (Some(&b"its own"[..]), None)
    );
    let letter = DeadLetter::parse(&letter.to_message("dead", 0)).unwrap();
    assert_eq!(
        (letter.topic(), letter.attempts(), letter.timestamp_millis()),
        ("t", 3, Some(1234))
    );
}

#[tokio::test(start_paused = true)]
async fn groups_that_share_retry_topics_handle_only_their_own_retries() {
    let (cluster, mut services) = (holding(24, 2), Vec::new());
    for (group, flaky) in [("g", 0), ("h", 1)] {
        let member = member_of(&cluster, group, Start::Earliest).await;
        let (runner, done) = (Runner::new(member.join().await.unwrap()), Log::new());
        let service =
            Service::each(with_tiers(runner), &done, move |message, context| {
                match number(message) % 3 == flaky && context.attempt() < 3 {
                    true => Err("not yet".into()),
                    false => Ok(()),
                }
            });
        services.push((service, done));
    }
    sleep(LONG + MINUTE).await;
    for (service, done) in services {
        service.stop().await.unwrap();
        assert_eq!(sorted(done.all()), sorted(0..24));
    }
    assert_eq!(cluster.group("h").committed("later"), [Some(16)]);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_of_retries_that_are_not_due_leaves_the_memory_to_new_records() {
    let (cluster, done) = (holding(0, 1), Log::new());
    cluster.topic("later").grow_to(16);
    for n in 0..600 {
        let record = TestRecord::new(format!("{n:0>20000}")).with_key(n.to_string());
        cluster.partition("t", 0).append([record]);
    }
    let member = member(&cluster).await.memory_max_bytes(1 << 20);
    let runner = Runner::new(member.join().await.unwrap()).order(Order::None);
    let service = Service::each(
        runner.retry_topics([("later", 3 * MINUTE)]),
        &done,
        |message, context| match number(message) < 500 && context.attempt() == 1 {
            true => Err("not yet".into()),
            false => Ok(()),
        },
    );
    sleep(MINUTE).await;
    assert_eq!(
        (sorted(done.all()), committed(&cluster)),
        (sorted(500..600), 600)
    );
    let sent = || cluster.brokers().map(|it| it.bytes_sent()).sum::<u64>();
    let before = sent();
    sleep(MINUTE).await;
    assert!(sent() - before < 200_000);
    done.reaches(600).await;
    assert_eq!(
        (
            sorted(done.all()),
            service.control.metrics().problems_started()
        ),
        (sorted(0..600), 0)
    );
}

#[tokio::test(start_paused = true)]
async fn an_error_chooses_its_topic_and_a_strangers_record_is_not_skipped() {
    let (cluster, done) = (holding(2, 1), Log::new());
    let from_the_future = [
        ("retry.topic", "t"),
        ("retry.partition", "0"),
        ("retry.offset", "9"),
        ("retry.group", "g"),
        ("retry.attempts", "1"),
        ("retry.due", "99999999999999"),
        ("retry.delay", "3000"),
    ];
    let early =
        (from_the_future.iter()).fold(TestRecord::new("8"), |it, (n, v)| it.with_header(*n, *v));
    cluster
        .partition("soon", 0)
        .append([early, TestRecord::new("9")]);
    let _service =
        Service::each(
            with_tiers(runner(&cluster).await),
            &done,
            |message, _| match number(message) {
                0 => Err(HandlerError::permanent("bad")),
                1 => Err(HandlerError::retry_after(MINUTE, "busy")),
                _ => Ok(()),
            },
        );
    sleep(MINUTE).await;
    assert_eq!(done.all(), [8, 9]);
    let values = |topic| cluster.topic(topic).committed_values();
    assert_eq!(
        [values("soon"), values("later"), values("dead")],
        [&["8", "9"][..], &["1"], &["0"]]
    );
}

#[tokio::test(start_paused = true)]
async fn only_the_bad_record_of_a_batch_goes_to_a_retry_topic() {
    let (cluster, done) = (holding(300, 3), Log::new());
    let runner = with_tiers(runner(&cluster).await).batches(64, SECOND);
    let _service = Service::batches(runner, &done, |batch, context| {
        let is_bad =
            |it: &Message| number(it) % 100 == 7 && context.read_from(it).unwrap().0.topic() == "t";
        if batch.iter().any(is_bad) {
            Err("not yet".into())
        } else {
            Ok(())
        }
    });
    within(HOUR, "all", async || done.all().concat().len() == 300).await;
    assert_eq!(sorted(done.all().concat()), sorted(0..300));
    assert_eq!(cluster.topic("soon").records().len(), 3);
}
