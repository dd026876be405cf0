//! A pipe takes effect exactly once for each input record, whatever ends its transactions.

use std::ops::Range;
use std::time::Duration;

use futures::FutureExt;
use steady_kafka::*;
use steady_kafka_integration_tests::within;
use steady_kafka_testkit::{Api, Fault, Release, TestCluster, code};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::transactions::{RELEASES, count, is_open};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

fn cluster(release: Release, partitions: i32, records: usize) -> TestCluster {
    let builder = TestCluster::builder()
        .brokers(3)
        .replicas(3)
        .release(release);
    let cluster = builder.topic("in", partitions).topic("out", 2).build();
    feed(&cluster, 0..records);
    cluster
}

fn feed(cluster: &TestCluster, numbers: Range<usize>) {
    let partitions = cluster.topic("in").end_offsets().len();
    for index in 0..partitions {
        let share = numbers.clone().filter(|n| n % partitions == index);
        let partition = cluster.partition("in", index as i32);
        partition.append_in_batches(7, share.map(|n| n.to_string()));
    }
}

async fn input(cluster: &TestCluster) -> ConsumerBuilder {
    let client = client_builder(cluster).connect().await.unwrap();
    Consumer::builder(&client, "g", Start::Earliest).topic("in")
}

/// The tests also run on 0.11.
fn client_builder(cluster: &TestCluster) -> ClientBuilder {
    let builder = cluster.client_builder();
    builder.property("allow.unfenced.offsets", "true").unwrap()
}

fn output(cluster: &TestCluster) -> Vec<usize> {
    let records = cluster.topic("out").committed_records();
    let mut numbers: Vec<_> = records.iter().map(|r| r.text().parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

#[track_caller]
fn assert_exact(cluster: &TestCluster, numbers: Range<usize>) {
    assert_eq!(output(cluster), Vec::from_iter(numbers));
    assert_eq!(count(cluster, Api::OFFSET_COMMIT), 0);
    assert_eq!(cluster.misunderstood(), [""; 0]);
}

/// Copies up to `most` records, each after the time that `work` gives for it.
async fn fill(
    transaction: &mut PipeTransaction<'_>,
    most: usize,
    work: impl Fn(i64) -> Duration,
) -> Result<()> {
    for _ in 0..most {
        let Some(message) = transaction.next().await? else {
            break;
        };
        sleep(work(message.offset())).await;
        let value = message.value().unwrap();
        transaction
            .enqueue(Record::to("out").key(value).value(value))
            .await?;
    }
    Ok(())
}

/// Returns how many transactions were rewound.
async fn copy(mut pipe: Pipe, work: impl Fn(i64) -> Duration + Copy) -> Result<usize> {
    let mut rewound = 0;
    while let Some(mut transaction) = pipe.begin().await? {
        fill(&mut transaction, usize::MAX, work).await?;
        rewound += usize::from(transaction.commit().await? == Ended::Rewound);
    }
    pipe.close(SECOND * 25).await.map(|()| rewound)
}

async fn copy_to_end(input: ConsumerBuilder, work: impl Fn(i64) -> Duration + Copy) -> usize {
    let pipe = Pipe::new(input.stop_at_end(), "x").await.unwrap();
    timeout(HOUR, copy(pipe, work)).await.unwrap().unwrap()
}

fn at_once(_: i64) -> Duration {
    Duration::ZERO
}

fn spawn(pipe: Pipe) -> (Control, JoinHandle<Result<usize>>) {
    (pipe.control(), tokio::spawn(copy(pipe, |_| SECOND / 20)))
}

#[tokio::test(start_paused = true)]
async fn a_dropped_transaction_has_its_input_read_again() {
    for release in RELEASES {
        let cluster = cluster(release, 3, 200);
        let input = input(&cluster).await.stop_at_end();
        let (mut pipe, mut round) = (Pipe::new(input, "x").await.unwrap(), 0);
        while let Some(mut transaction) = pipe.begin().await.unwrap() {
            round += 1;
            fill(&mut transaction, round % 5 * 9, at_once)
                .await
                .unwrap();
            match round % 3 {
                0 => sleep(SECOND).await,
                _ => assert_eq!(transaction.commit().await.unwrap(), Ended::Committed),
            }
        }
        pipe.close(SECOND).await.unwrap();
        assert_exact(&cluster, 0..200);
        assert!(cluster.topic("out").records().len() > 200);
        let group = cluster.group("g");
        assert_eq!(group.committed("in"), [Some(67), Some(67), Some(66)]);
        let metadata = group.commit_metadata("in", 0).unwrap();
        assert!(metadata.starts_with("steady began_with=3 "), "{metadata}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_pipe_only_renews_its_offsets() {
    let cluster = cluster(Release::V2_8, 2, 10);
    let (control, _task) = spawn(Pipe::new(input(&cluster).await, "x").await.unwrap());
    within(HOUR, "the copy", async || output(&cluster).len() == 10).await;
    let ended = count(&cluster, Api::END_TXN);
    sleep(SECOND * 400).await;
    assert!(!is_open(&cluster, "out") && control.health().is_healthy());
    assert_eq!(count(&cluster, Api::END_TXN), ended + 400 / 20);
}

#[tokio::test(start_paused = true)]
async fn a_start_at_the_end_does_not_move_on_when_the_first_transaction_fails() {
    let cluster = cluster(Release::V4_4, 1, 10);
    let latest = Consumer::builder(&cluster.client().await, "g", Start::Latest).topic("in");

    let mut pipe = Pipe::new(latest.clone(), "x").await.unwrap();
    assert!(timeout(SECOND * 10, pipe.begin()).await.is_err());
    feed(&cluster, 10..20);
    let mut transaction = pipe.begin().await.unwrap().unwrap();
    fill(&mut transaction, 5, at_once).await.unwrap();
    drop(transaction);
    drop(pipe);
    copy_to_end(latest, at_once).await;
    assert_exact(&cluster, 10..20);
}

#[tokio::test(start_paused = true)]
async fn a_handover_ends_the_open_transaction_early_and_waits_for_it() {
    for release in RELEASES {
        let cluster = cluster(release, 4, 1200);
        let start = async |id| {
            let pipe = Pipe::new(input(&cluster).await, id).await.unwrap();
            spawn(pipe.interval(HOUR))
        };
        let first = start("first").await;
        within(HOUR, "a transaction", async || is_open(&cluster, "out")).await;
        let (began, second) = (Instant::now(), start("second").await);
        within(HOUR, "the handover", async || {
            !second.0.health().partitions().is_empty()
        })
        .await;
        assert!(began.elapsed() < SECOND * 12, "the interval is 15 s");
        sleep(SECOND * 5).await;
        first.0.shutdown(SECOND * 25);
        let is_done = async || cluster.group("g").committed("in") == [Some(300); 4];
        within(SECOND * 200, "the copy", is_done).await;
        second.0.shutdown(SECOND * 25);
        for (_, task) in [first, second] {
            assert_eq!(task.await.unwrap().unwrap(), 0, "{release:?}");
        }
        assert_exact(&cluster, 0..1200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_was_replaced_cannot_commit_what_it_had_read() {
    for release in RELEASES {
        let cluster = cluster(release, 1, 50);
        let mut zombie = Pipe::new(input(&cluster).await, "zombie").await.unwrap();
        let mut transaction = zombie.begin().await.unwrap().unwrap();
        fill(&mut transaction, 20, at_once).await.unwrap();
        for api in [
            Api::HEARTBEAT,
            Api::JOIN_GROUP,
            Api::CONSUMER_GROUP_HEARTBEAT,
        ] {
            // The same client id would strike the successor too.
            cluster.inject(Fault::lose_request(api).for_client("steady-kafka").always());
        }
        let group = cluster.group("g");
        group.expel(group.members()[0].id());
        let client = client_builder(&cluster).client_id("successor").connect();
        let input = Consumer::builder(&client.await.unwrap(), "g", Start::Earliest).topic("in");
        copy_to_end(input, at_once).await;
        if release == Release::V0_11 {
            // Its coordinator cannot refuse the offsets. The member must find out by itself.
            cluster.clear_faults();
            sleep(SECOND * 10).await;
        }
        assert_eq!(transaction.commit().await.unwrap(), Ended::Rewound);
        within(HOUR, "the abort", async || !is_open(&cluster, "out")).await;
        assert_exact(&cluster, 0..50);
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_outlasts_the_transaction_timeout_gets_a_transaction_of_its_own() {
    for release in RELEASES {
        let cluster = cluster(release, 1, 30);
        let work = |offset| SECOND * if offset % 10 == 5 { 90 } else { 0 };
        assert_eq!(copy_to_end(input(&cluster).await, work).await, 3);
        assert_exact(&cluster, 0..30);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pipe_advances_though_every_record_outlasts_the_poll_interval() {
    for release in RELEASES {
        let cluster = cluster(release, 1, 4);
        let input = input(&cluster).await.max_poll_interval(SECOND * 10);
        assert_eq!(copy_to_end(input, |_| SECOND * 100).await, 0);
        assert!(
            cluster.group("g").generation() > 8,
            "it left for each record"
        );
        assert_exact(&cluster, 0..4);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_read_on_until_an_unknown_or_cancelled_commit_is_settled() {
    for release in RELEASES {
        let cluster = cluster(release, 1, 30);
        let mut pipe = Pipe::new(input(&cluster).await.stop_at_end(), "x")
            .await
            .unwrap();
        let mut transaction = pipe.begin().await.unwrap().unwrap();
        fill(&mut transaction, 10, at_once).await.unwrap();
        assert!(transaction.commit().now_or_never().is_none());

        let mut transaction = pipe.begin().await.unwrap().unwrap();
        fill(&mut transaction, 10, at_once).await.unwrap();
        cluster.inject(Fault::lose_reply(Api::END_TXN).always());
        assert_eq!(
            transaction.commit().await.unwrap_err().outcome(),
            Outcome::Unknown
        );
        assert_eq!(pipe.begin().await.unwrap_err().outcome(), Outcome::Unknown);
        let health = pipe.control().health();
        assert_eq!(health.problems()[0].kind(), ProblemKind::CommitFailing);
        cluster.clear_faults();
        copy(pipe, at_once).await.unwrap();
        assert_exact(&cluster, 0..30);
    }
}

#[tokio::test(start_paused = true)]
async fn an_output_record_that_is_refused_is_an_error_and_moves_no_offset() {
    let cluster = cluster(Release::V4_4, 1, 30);
    cluster.topic("out").set_config("max.message.bytes", 10);
    let pipe = Pipe::new(input(&cluster).await, "x").await.unwrap();
    assert_eq!(
        copy(pipe, at_once).await.unwrap_err().kind(),
        ErrorKind::TooLarge
    );
    assert!(cluster.group("g").committed("in")[0] <= Some(0));
}

#[tokio::test(start_paused = true)]
async fn offsets_that_a_transaction_holds_are_waited_for() {
    let cluster = cluster(Release::V2_8, 1, 30);
    let builder = Producer::builder(&cluster.client().await);
    let mut other = builder.transactional("other").await.unwrap();
    let transaction = other.begin().await.unwrap();
    transaction.add_offsets(GroupOffsets::new("g").offset("in", 0, 20));
    cluster.inject(Fault::delay_request(Api::END_TXN, SECOND * 20));
    drop(transaction.commit());
    within(HOUR, "the offsets", async || cluster.pending_faults() == 0).await;
    copy_to_end(input(&cluster).await, at_once).await;
    assert_exact(&cluster, 20..30);
}

#[tokio::test(start_paused = true)]
async fn random_faults_and_restarts_lose_and_double_nothing() {
    const APIS: [Api; 7] = [
        Api::PRODUCE,
        Api::END_TXN,
        Api::TXN_OFFSET_COMMIT,
        Api::ADD_PARTITIONS_TO_TXN,
        Api::ADD_OFFSETS_TO_TXN,
        Api::INIT_PRODUCER_ID,
        Api::OFFSET_FETCH,
    ];
    for seed in 0..9 {
        let (release, mut rng) = (RELEASES[seed % 3], fastrand::Rng::with_seed(seed as u64));
        let cluster = cluster(release, 3, 600);
        // Without KIP-447 only one id is safe.
        let ids = if release == Release::V0_11 { 1 } else { 2 };
        let mut running: [Option<JoinHandle<_>>; 2] = [None, None];
        for _ in 0..30 {
            let (api, id) = (APIS[rng.usize(..APIS.len())], rng.usize(..ids));
            if running[id].as_ref().is_none_or(|task| task.is_finished()) || rng.u8(..6) == 0 {
                running[id].take().inspect(JoinHandle::abort);
                let input = input(&cluster).await;
                running[id] = Some(tokio::spawn(async move {
                    copy(Pipe::new(input, id.to_string()).await?, |_| SECOND / 10).await
                }));
            }
            match rng.u8(..5) {
                0 => cluster.inject(Fault::lose_request(api)),
                1 => cluster.inject(Fault::delay_request(api, SECOND * rng.u32(1..50))),
                2 => cluster.broker(rng.i32(0..3)).cut(),
                _ => cluster.inject(Fault::lose_reply(api)),
            }
            sleep(SECOND * rng.u32(1..6)).await;
        }
        running.iter().flatten().for_each(JoinHandle::abort);
        cluster.clear_faults();
        sleep(SECOND * 120).await;
        assert!(!output(&cluster).is_empty(), "seed {seed}");
        copy_to_end(input(&cluster).await, at_once).await;
        assert!(
            output(&cluster).into_iter().eq(0..600),
            "seed {seed}: {:?}",
            output(&cluster)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_pipe_renews_its_offsets_where_they_would_expire() {
    let cluster = cluster(Release::V0_11, 2, 10);
    let _running = spawn(Pipe::new(input(&cluster).await, "x").await.unwrap());
    within(HOUR, "the copy", async || output(&cluster).len() == 10).await;
    let before = count(&cluster, Api::TXN_OFFSET_COMMIT);
    sleep(SECOND * 100).await;
    let renewals = count(&cluster, Api::TXN_OFFSET_COMMIT) - before;
    assert!((4..=6).contains(&renewals), "{renewals}");
    assert_exact(&cluster, 0..10);
}

#[tokio::test(start_paused = true)]
async fn commits_that_keep_being_refused_are_tried_at_growing_intervals() {
    let cluster = cluster(Release::V4_4, 1, 1);
    let mut pipe = Pipe::new(input(&cluster).await, "x").await.unwrap();
    drop(pipe.begin().await.unwrap());
    let refusal = Fault::error(Api::TXN_OFFSET_COMMIT, code::UNKNOWN_MEMBER_ID);
    cluster.inject(refusal.times(10));
    let began = Instant::now();
    for expected in [Ended::Rewound; 10].into_iter().chain([Ended::Committed]) {
        let mut transaction = pipe.begin().await.unwrap().unwrap();
        fill(&mut transaction, 1, at_once).await.unwrap();
        assert_eq!(transaction.commit().await.unwrap(), expected);
    }
    assert!(began.elapsed() > 5 * SECOND, "{:?}", began.elapsed());
    assert_exact(&cluster, 0..1);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_rejoins_during_its_commit_does_not_go_back_to_the_offset_before() {
    let cluster = cluster(Release::V0_11, 1, 50);
    let input = input(&cluster).await.stop_at_end();
    let mut pipe = Pipe::new(input, "x").await.unwrap();
    let mut transaction = pipe.begin().await.unwrap().unwrap();
    fill(&mut transaction, 20, at_once).await.unwrap();
    cluster.inject(Fault::delay_request(Api::END_TXN, 8 * SECOND));
    cluster.inject(Fault::delay_reply(Api::OFFSET_FETCH, 12 * SECOND).times(2));
    let group = cluster.group("g");
    group.expel(group.members()[0].id());
    assert_eq!(transaction.commit().await.unwrap(), Ended::Committed);
    timeout(HOUR, copy(pipe, at_once)).await.unwrap().unwrap();
    assert_exact(&cluster, 0..50);
}
