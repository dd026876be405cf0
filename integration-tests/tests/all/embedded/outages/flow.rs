//! Work that is stuck, slow, throttled or frozen in one place goes on everywhere else, and is named
//! for its true cause.

use std::collections::BTreeSet;

use steady_kafka::{
    Client, Consumer, Control, Ended, ErrorKind, Event, HandlerError, Message, Order,
    PartitionState, Pipe, ProblemKind, Reader, Record, Runner, Start,
};
use steady_kafka_integration_tests::within;
use steady_kafka_testkit::{Api, Fault, Release, TestCluster, TestProcess};
use tokio::time::{Instant, sleep, timeout};

use crate::consuming::*;

const BUDGET: usize = 4 << 20;

/// Partition 0 of topic "t" has this many records of 1,000 bytes. The other partitions are empty.
fn backlog(release: Release, partitions: i32, records: usize, per_batch: usize) -> TestCluster {
    let builder = TestCluster::builder().release(release);
    let cluster = builder.topic("t", partitions).topic("out", 1).build();
    fill(&cluster, 0, records, per_batch);
    cluster
}

fn fill(cluster: &TestCluster, partition: i32, records: usize, per_batch: usize) {
    let values = (0..records).map(|n| format!("{n:0>1000}"));
    (cluster.partition("t", partition)).append_in_batches(per_batch, values);
}

async fn client(cluster: &TestCluster) -> Client {
    let builder = cluster.client_builder().client_id("limited");
    builder.connect().await.unwrap()
}

async fn member(cluster: &TestCluster) -> Consumer {
    let member = Consumer::builder(&client(cluster).await, "g", Start::Earliest).topic("t");
    member.memory_max_bytes(BUDGET).join().await.unwrap()
}

async fn reader(cluster: &TestCluster) -> Reader {
    let reader = Reader::builder(&client(cluster).await).topic("t");
    reader.open().await.unwrap()
}

fn kinds(control: &Control) -> Vec<ProblemKind> {
    let health = control.health();
    health.problems().iter().map(|it| it.kind()).collect()
}

#[tokio::test(start_paused = true)]
async fn records_that_keep_failing_hold_up_only_their_own_partitions() {
    for order in [Order::Partition, Order::Key] {
        let cluster = backlog(Release::V4_4, 5, 8000, 100);
        cluster.broker(0).set_delay(SECOND / 50);
        let runner = Runner::new(member(&cluster).await)
            .order(order)
            .concurrency(8);
        let (control, handled) = (runner.control(), Handled::default());
        let seen = handled.clone();
        tokio::spawn(runner.run(move |message: Message| {
            let seen = seen.clone();
            async move {
                match message.partition() {
                    4 => seen.push(text(&message)),
                    _ => return Err(HandlerError::from(std::io::Error::other("it always fails"))),
                }
                Ok(())
            }
        }));
        for partition in 1..4 {
            sleep(10 * SECOND).await;
            fill(&cluster, partition, 8000, 100);
        }
        sleep(10 * SECOND).await;
        fill(&cluster, 4, 5000, 100);
        within(30 * SECOND, "the good partition", async || {
            handled.count() == 5000
        })
        .await;
        assert_eq!(kinds(&control), [ProblemKind::RepeatedRetries; 4]);

        // What was dropped for lack of room is not fetched again and again.
        let fetched = control.metrics().bytes_fetched();
        sleep(60 * SECOND).await;
        assert_eq!(control.metrics().bytes_fetched(), fetched);
        assert!(control.metrics().buffered_bytes() <= BUDGET + 110_000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_runner_that_is_crowded_behind_failing_keys_still_serves_other_partitions() {
    let cluster = backlog(Release::V4_4, 3, 0, 1);
    for partition in 0..2 {
        (cluster.partition("t", partition)).append_in_batches(5000, vec!["bad"; 51_000]);
    }
    let consumer = Consumer::builder(&client(&cluster).await, "g", Start::Earliest).topic("t");
    let runner = Runner::new(consumer.join().await.unwrap()).order(Order::Key);
    let control = runner.control();
    tokio::spawn(runner.concurrency(4).run(|message: Message| async move {
        match message.partition() {
            2 => Ok(()),
            _ => Err(HandlerError::from(std::io::Error::other("it always fails"))),
        }
    }));
    sleep(10 * SECOND).await;
    assert_eq!(control.metrics().records_delivered(), 100_000);
    fill(&cluster, 2, 20, 20);
    sleep(5 * SECOND).await;
    assert_eq!(control.metrics().records_acknowledged(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_behind_a_slow_handler_keeps_no_other_partition_waiting() {
    let (cluster, handled) = (backlog(Release::V4_4, 2, 20_000, 100), Handled::default());
    cluster.broker(0).set_delay(SECOND / 50);
    let mut consumer = member(&cluster).await;
    take(&mut consumer, 8000).await;
    let worker = Worker::start(consumer, SECOND, &handled);
    sleep(10 * SECOND).await;
    cluster.partition("t", 1).append(["news"]);
    let has_news = async || handled.values().contains(&"news".into());
    within(5 * SECOND, "the other partition", has_news).await;
    sleep(600 * SECOND).await;
    assert!(worker.control.metrics().bytes_fetched() < 8_700_000 + 2 * BUDGET as u64);
}

#[tokio::test(start_paused = true)]
async fn more_slow_partitions_than_the_budget_holds_are_not_fetched_again_and_again() {
    let cluster = backlog(Release::V4_4, 60, 0, 100);
    (0..60).for_each(|partition| fill(&cluster, partition, 300, 100));
    let runner = Runner::new(member(&cluster).await).order(Order::Partition);
    let control = runner.control();
    tokio::spawn(runner.concurrency(60).run(|_| async {
        sleep(SECOND / 2).await;
        Ok(())
    }));
    sleep(120 * SECOND).await;
    let metrics = control.metrics();
    assert!(metrics.records_acknowledged() > 5000, "{metrics:?}");
    let needed = metrics.records_acknowledged() * 1000 + BUDGET as u64;
    assert!(metrics.bytes_fetched() < 2 * needed, "{metrics:?}");
}

#[tokio::test(start_paused = true)]
async fn a_quota_on_requests_does_not_make_fetches_smaller() {
    let cluster = backlog(Release::V4_4, 1, 5000, 1);
    cluster.quota("limited").set_request_rate(Some(2));
    let mut reader = reader(&cluster).await;
    // An idle reader's long polls alone exceed this quota.
    read(&mut reader, 5000).await;
    sleep(300 * SECOND).await;
    let before = reader.control().metrics().fetches();
    fill(&cluster, 0, 5000, 1);
    read(&mut reader, 5000).await;
    assert!(cluster.quota("limited").throttled_requests() > 0);
    assert!(reader.control().metrics().fetches() - before < 50);
}

#[tokio::test(start_paused = true)]
async fn refused_fetches_do_not_use_up_a_quota_on_requests() {
    let cluster = backlog(Release::V4_4, 1, 2000, 10);
    cluster.quota("limited").set_request_rate(Some(1));
    let readers = [(); 2].map(async |()| read(&mut reader(&cluster).await, 2000).await);
    futures::future::join_all(readers).await;
    assert!(cluster.quota("limited").throttled_requests() > 0);
}

#[tokio::test(start_paused = true)]
async fn the_pause_between_refused_fetches_counts_as_throttled() {
    let cluster = backlog(Release::V4_4, 1, 1, 1);
    let mut reader = reader(&cluster).await;
    read(&mut reader, 1).await;
    cluster.inject(Fault::throttle(Api::FETCH, SECOND).always());
    let control = reader.control();
    problem(&control, ProblemKind::Throttled).await;
    let before = control.metrics().fetches();
    for _ in 0..90 {
        assert_eq!(kinds(&control), [ProblemKind::Throttled]);
        sleep(SECOND).await;
    }
    assert!(control.metrics().fetches() - before < 20);
    assert_eq!(control.metrics().restarts(), 0);
    cluster.clear_faults();
    healthy(&control).await;
}

#[tokio::test(start_paused = true)]
async fn a_throttle_time_that_a_broker_before_2_0_has_waited_is_not_waited_again() {
    let cluster = backlog(Release::V0_11, 1, 1, 1);
    let mut reader = reader(&cluster).await;
    read(&mut reader, 1).await;
    cluster.inject(Fault::throttle(Api::FETCH, SECOND).always());
    let before = reader.control().metrics().fetches();
    sleep(30 * SECOND).await;
    // Each fetch takes its long poll of half a second, and the broker's delay.
    let fetches = reader.control().metrics().fetches() - before;
    assert!((19..=21).contains(&fetches), "{fetches}");
}

#[tokio::test(start_paused = true)]
async fn batches_grow_for_a_sink_that_acknowledges_only_when_it_flushes() {
    let cluster = backlog(Release::V4_4, 1, 2000, 500);
    let (mut consumer, mut held, mut records) = (member(&cluster).await, Vec::new(), 0);
    while records < 2000 {
        if let Some(Event::Batch(batch)) = consumer.next_event().await.unwrap() {
            records += batch.len();
            held.push(batch);
        }
    }
    assert!(held.len() < 50, "{} batches", held.len());
}

#[tokio::test(start_paused = true)]
async fn fetches_shrink_to_fit_a_quota_and_the_quota_is_named() {
    const RATE: u64 = 50_000;
    for release in [Release::V0_11, Release::V2_3, Release::V4_4] {
        let cluster = backlog(release, 1, 20_000, 16);
        cluster.quota("limited").set_consumer_byte_rate(Some(RATE));
        let (mut reader, began) = (reader(&cluster).await, Instant::now());
        let control = reader.control();
        let reading = tokio::spawn(async move { read(&mut reader, 10_000).await });
        let throttle = problem(&control, ProblemKind::Throttled).await;
        assert_eq!(throttle.cause().broker(), Some(0));
        while !reading.is_finished() {
            assert!(
                kinds(&control)
                    .iter()
                    .all(|&it| it == ProblemKind::Throttled)
            );
            sleep(SECOND).await;
        }
        reading.await.unwrap();
        let rate = 10_000_000 / began.elapsed().as_secs();
        assert!(rate >= RATE * 3 / 4, "{rate} bytes a second on {release:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_no_batch_fits_is_the_cause_of_the_stall() {
    let cluster = backlog(Release::V4_4, 1, 900, 900);
    cluster
        .quota("limited")
        .set_consumer_byte_rate(Some(20_000));
    let mut consumer = member(&cluster).await;
    let error = consumer.recv().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Stalled);
    assert!(error.to_string().contains("consumer_byte_rate"), "{error}");
    let control = consumer.control();
    let state = control.health().partitions()[0].state();
    assert_eq!(state, PartitionState::Stuck(ProblemKind::Throttled));
    assert_eq!(kinds(&control), [ProblemKind::Throttled]);
    assert_eq!(control.metrics().restarts(), 0);

    cluster.quota("limited").set_consumer_byte_rate(None);
    take(&mut consumer, 900).await;
    healthy(&control).await;
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_fits_no_quota_holds_up_only_its_own_partition() {
    let cluster = backlog(Release::V4_4, 2, 900, 900);
    fill(&cluster, 1, 500, 10);
    cluster
        .quota("limited")
        .set_consumer_byte_rate(Some(20_000));
    let mut reader = reader(&cluster).await;
    read(&mut reader, 500).await;
    let health = reader.control().health();
    assert_eq!(
        health.partitions()[0].state(),
        PartitionState::Stuck(ProblemKind::Throttled)
    );
    assert!(
        health
            .problems()
            .iter()
            .any(|it| it.cause().partition() == Some(0))
    );

    cluster.quota("limited").set_consumer_byte_rate(None);
    read(&mut reader, 900).await;
}

#[tokio::test(start_paused = true)]
async fn a_process_that_was_frozen_goes_on_and_blames_nobody() {
    for release in [Release::V0_10_2, Release::V2_8, Release::V4_4] {
        for frozen in [70, 400] {
            let (cluster, process) = (backlog(release, 1, 10, 10), TestProcess::new());
            let (mut consumer, mut reader) = process
                .run(async { (member(&cluster).await, reader(&cluster).await) })
                .await;
            let controls = [consumer.control(), reader.control()];
            let reading = tokio::spawn(process.run(async move {
                for offset in 0..20 {
                    let (delivery, message) = tokio::join!(consumer.recv(), reader.recv());
                    let (delivery, message) =
                        (delivery.unwrap().unwrap(), message.unwrap().unwrap());
                    assert_eq!([delivery.offset(), message.offset()], [offset; 2]);
                    delivery.ack();
                }
                (consumer, reader)
            }));
            sleep(5 * SECOND).await;
            process.freeze_for(frozen * SECOND).await;
            sleep(30 * SECOND).await;
            fill(&cluster, 0, 10, 10);
            let _handles = timeout(DEADLINE, reading).await.unwrap().unwrap();
            assert_eq!(controls.map(|it| it.metrics().problems_started()), [0, 0]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pipes_transactions_follow_the_rate_at_which_its_output_drains() {
    fn quota(cluster: &TestCluster, rate: u64) {
        cluster.quota("limited").set_producer_byte_rate(Some(rate));
    }
    type SlowDown = fn(&TestCluster);
    let slow_downs: [(SlowDown, u32, &[ProblemKind]); 4] = [
        (|it| it.broker(0).set_rates(Some(30_000), None), 400, &[]),
        (|it| quota(it, 30_000), 400, &[ProblemKind::Throttled]),
        (|it| quota(it, 10_000), 800, &[ProblemKind::Throttled]),
        (
            |it| it.broker(0).set_ack_delay(5 * SECOND),
            400,
            &[ProblemKind::SlowAcknowledgements],
        ),
    ];
    for (slow_down, seconds, expected) in slow_downs {
        let cluster = backlog(Release::V4_4, 1, 6000, 100);
        slow_down(&cluster);
        let input = Consumer::builder(&client(&cluster).await, "g", Start::Earliest).topic("t");
        let mut pipe = Pipe::new(input.stop_at_end(), "x").await.unwrap();
        let (control, mut reported) = (pipe.control(), BTreeSet::new());
        let watching = async {
            loop {
                sleep(SECOND / 4).await;
                reported.extend(kinds(&control));
            }
        };
        let copying = async {
            while let Some(mut transaction) = pipe.begin().await.unwrap() {
                let began = Instant::now();
                while let Some(message) = transaction.next().await.unwrap() {
                    let record: Record<'_> = message.to_record("out");
                    transaction.enqueue(record).await.unwrap();
                }
                assert_eq!(transaction.commit().await.unwrap(), Ended::Committed);
                let took = began.elapsed();
                assert!(took <= 30 * SECOND, "{took:?} with {expected:?}");
            }
        };
        tokio::select! {
            copied = timeout(seconds * SECOND, copying) => copied.unwrap(),
            () = watching => {}
        }
        assert_eq!(Vec::from_iter(reported), expected);
        assert_eq!(cluster.topic("out").committed_records().len(), 6000);
    }
}
