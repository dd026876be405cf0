//! The runner, on paused time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use steady_kafka::*;
use steady_kafka_integration_tests::within;
use steady_kafka_testkit::{Api, Fault, Release, TestCluster, TestRecord};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

/// Record `n` has the value `n` and the key `n % keys`, which decides its partition.
fn holding(count: usize, keys: usize, partitions: i32) -> TestCluster {
    let builder = TestCluster::builder().topic("t", partitions);
    let cluster = builder.topic("dead", 1).build();
    for partition in 0..partitions {
        let here = (0..count).filter(|n| (n % keys) as i32 % partitions == partition);
        let record = |n: usize| TestRecord::new(n.to_string()).with_key((n % keys).to_string());
        cluster.partition("t", partition).append(here.map(record));
    }
    cluster
}

async fn member(cluster: &TestCluster) -> ConsumerBuilder {
    super::speak(Consumer::builder(&cluster.client().await, "g", Start::Earliest).topic("t"))
}

async fn runner(cluster: &TestCluster) -> Runner {
    Runner::new(member(cluster).await.stop_at_end().join().await.unwrap())
}

fn committed(cluster: &TestCluster) -> i64 {
    cluster
        .group("g")
        .committed("t")
        .into_iter()
        .flatten()
        .sum()
}

fn number(message: &Message) -> usize {
    str::from_utf8(message.value().unwrap())
        .unwrap()
        .parse()
        .unwrap()
}

fn kinds(control: &Control) -> Vec<ProblemKind> {
    control
        .health()
        .problems()
        .iter()
        .map(Problem::kind)
        .collect()
}

/// The records that were handled, in the order in which they were finished.
#[derive(Clone, Default)]
struct Done(Arc<Mutex<Vec<usize>>>);

impl Done {
    /// Runs a handler that takes as long as `behave` says, or fails as it says.
    fn start(
        &self,
        runner: Runner,
        behave: impl Fn(usize) -> Result<Duration, HandlerError> + Send + Sync + 'static,
    ) -> (Control, JoinHandle<Result<()>>) {
        let (done, control) = (self.clone(), runner.control());
        let running = runner.run(move |message| {
            let (done, behaviour) = (done.clone(), behave(number(&message)));
            async move {
                sleep(behaviour?).await;
                done.0.lock().unwrap().push(number(&message));
                Ok(())
            }
        });
        (control, tokio::spawn(running))
    }

    fn all(&self) -> Vec<usize> {
        self.0.lock().unwrap().clone()
    }

    async fn reaches(&self, count: usize) {
        let is_reached = async || self.0.lock().unwrap().len() >= count;
        within(2 * HOUR, "records to be handled", is_reached).await;
        // On paused time this lets the next record begin.
        sleep(SECOND / 100).await;
    }

    #[track_caller]
    fn assert_once_each_in_key_order(&self, count: usize, keys: usize) {
        let mut done = self.all();
        done.sort_by_key(|n| n % keys);
        let expected: Vec<_> = (0..keys)
            .flat_map(|key| (key..count).step_by(keys))
            .collect();
        assert_eq!(done, expected);
    }
}

async fn ended(running: JoinHandle<Result<()>>) -> Result<()> {
    tokio::time::timeout(2 * HOUR, running)
        .await
        .expect("the runner ends")
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn five_hundred_records_of_ten_seconds_are_handled_once_and_committed_on_the_way() {
    let (cluster, done) = (holding(500, 1, 1), Done::default());
    let (control, running) = done.start(runner(&cluster).await, |_| Ok(10 * SECOND));
    done.reaches(1).await;
    let generation = cluster.group("g").generation();
    for count in (50..500).step_by(50) {
        done.reaches(count).await;
        assert!(committed(&cluster) >= count as i64 - 1);
        assert_eq!(
            (kinds(&control), cluster.group("g").generation()),
            (vec![], generation)
        );
    }
    ended(running).await.unwrap();
    done.assert_once_each_in_key_order(500, 1);
    assert_eq!(committed(&cluster), 500);
}

#[tokio::test(start_paused = true)]
async fn slow_records_are_handled_once_while_members_come_and_go() {
    for (assignor, order, keys, partitions) in [
        (Assignor::Range, Order::Partition, 1, 1),
        (Assignor::Range, Order::Key, 20, 4),
        (Assignor::CooperativeSticky, Order::Key, 20, 4),
    ] {
        let (cluster, done, mut members) =
            (holding(500, keys, partitions), Done::default(), Vec::new());
        for mark in [40, 120, 200] {
            let consumer = member(&cluster).await.assignors([assignor]);
            let runner = Runner::new(consumer.join().await.unwrap())
                .order(order)
                .concurrency(4);
            members.push(done.start(runner, |n| Ok(10 * SECOND + SECOND * (n % 7) as u32)));
            done.reaches(mark).await;
        }
        members[0].0.shutdown(120 * SECOND);
        done.reaches(500).await;
        for (control, running) in members {
            control.shutdown(25 * SECOND);
            ended(running).await.unwrap();
        }
        done.assert_once_each_in_key_order(500, keys);
        assert_eq!(committed(&cluster), 500);
    }
}

#[tokio::test(start_paused = true)]
async fn it_advances_even_when_every_record_outlasts_the_poll_interval() {
    for order in [Order::Partition, Order::Key] {
        let (cluster, done) = (holding(4, 1, 1), Done::default());
        let (control, running) =
            done.start(runner(&cluster).await.order(order), |_| Ok(400 * SECOND));
        sleep(350 * SECOND).await;
        assert_eq!(kinds(&control), [ProblemKind::HandlerStuck]);
        assert!(cluster.group("g").members().is_empty());
        ended(running).await.unwrap();
        done.assert_once_each_in_key_order(4, 1);
        assert_eq!(committed(&cluster), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_finds_no_free_handler_does_not_hide_one_that_hangs() {
    let (cluster, done) = (holding(2, 2, 1), Done::default());
    let runner = runner(&cluster).await.order(Order::Key).concurrency(1);
    let (control, _running) = done.start(runner, |n| match n {
        0 => Err("refused".into()),
        _ => Ok(HOUR),
    });
    sleep(350 * SECOND).await;
    assert!(kinds(&control).contains(&ProblemKind::HandlerStuck));
    assert!(cluster.group("g").members().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_behind_a_slow_handler_is_no_problem() {
    let (cluster, done) = (holding(50, 1, 1), Done::default());
    let consumer = member(&cluster).await.run_ahead(5).join().await.unwrap();
    let (control, running) =
        done.start(
            Runner::new(consumer).order(Order::Key),
            |_| Ok(200 * SECOND),
        );
    done.reaches(3).await;
    assert!(!running.is_finished());
    assert_eq!(control.metrics().problems_started(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_retried_and_reported_and_the_member_stays() {
    let (cluster, done, mended_at) = (
        holding(30, 3, 1),
        Done::default(),
        Instant::now() + HOUR / 2,
    );
    // The waits grow to twice the poll interval.
    let retry = Retry::exponential(SECOND, 600 * SECOND);
    let runner = runner(&cluster)
        .await
        .order(Order::Key)
        .retry(retry)
        .dead_letter("dead");
    let (control, running) = done.start(runner, move |n| {
        match n == 4 && Instant::now() < mended_at {
            true => Err("the database is down".into()),
            false => Ok(SECOND),
        }
    });
    done.reaches(21).await;
    let generation = cluster.group("g").generation();
    sleep(HOUR / 2 - 60 * SECOND).await;
    assert_eq!((done.all().len(), committed(&cluster)), (21, 4));
    assert_eq!(kinds(&control), [ProblemKind::RepeatedRetries]);
    assert_eq!(control.metrics().problems_started(), 1);
    let cause = control.health().problems()[0].cause().to_string();
    assert!(
        cause.contains("offset 4 failed") && cause.ends_with("the database is down"),
        "{cause}"
    );
    assert_eq!(cluster.group("g").generation(), generation);

    ended(running).await.unwrap();
    done.assert_once_each_in_key_order(30, 3);
    assert_eq!(cluster.topic("dead").end_offsets(), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_is_stuck_leaves_memory_for_the_others() {
    let (cluster, done) = (holding(0, 1, 2), Done::default());
    for partition in 0..2 {
        for n in 0..500 {
            let record =
                TestRecord::new(format!("{:0>4000}", partition * 500 + n)).with_key(n.to_string());
            cluster.partition("t", partition).append([record]);
        }
    }
    let consumer = member(&cluster)
        .await
        .memory_max_bytes(1 << 20)
        .join()
        .await
        .unwrap();
    done.start(Runner::new(consumer).order(Order::Key), |n| match n {
        0 => Err("never".into()),
        _ => Ok(SECOND),
    });
    within(HOUR, "the other partition", async || {
        committed(&cluster) == 500
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_record_that_keeps_failing_does_not_hold_up_a_shutdown() {
    let (cluster, done) = (holding(10, 10, 1), Done::default());
    let runner = runner(&cluster).await.order(Order::Key);
    let (control, running) = done.start(runner, |n| {
        if n == 3 {
            Err("never".into())
        } else {
            Ok(SECOND)
        }
    });
    done.reaches(9).await;
    control.shutdown(24 * HOUR);
    tokio::time::timeout(20 * SECOND, ended(running))
        .await
        .unwrap()
        .unwrap();
    assert_eq!(committed(&cluster), 3);
}

#[tokio::test(start_paused = true)]
async fn errors_panics_and_timeouts_become_dead_letters_with_their_origin() {
    let (cluster, done) = (holding(0, 1, 1), Done::default());
    let record = |n: i64| {
        TestRecord::new(n.to_string())
            .with_header("trace", "abc")
            .with_timestamp_millis(n + 1)
    };
    cluster.partition("t", 0).append((0..4).map(record));
    let runner = runner(&cluster)
        .await
        .timeout(5 * SECOND)
        .retry(Retry::default().attempts(2));
    let (_, running) = done.start(runner.dead_letter("dead"), |n| match n {
        0 => Err(HandlerError::permanent("not an order")),
        1 => panic!("bug {n}"),
        2 => Ok(HOUR),
        _ => Ok(SECOND),
    });
    ended(running).await.unwrap();
    assert_eq!((done.all(), committed(&cluster)), (vec![3], 4));

    let ends = [
        (1, "permanent", "not an order"),
        (2, "attempts", "the handler panicked: bug 1"),
        (2, "attempts", "the handler did not finish within 5s"),
    ];
    let letters = cluster.topic("dead").records();
    assert_eq!(letters.len(), ends.len());
    for (n, (letter, (attempts, reason, error))) in letters.iter().zip(ends).enumerate() {
        assert_eq!((letter.key(), letter.text()), (None, n.to_string()));
        let headers = letter
            .headers()
            .map(|(name, value)| format!("{name}={}", str::from_utf8(value.unwrap()).unwrap()));
        let expected = format!(
            "trace=abc,dead-letter.topic=t,dead-letter.partition=0,dead-letter.offset={n},\
             dead-letter.timestamp={},dead-letter.group=g,dead-letter.attempts={attempts},\
             dead-letter.reason={reason},dead-letter.error={error}",
            n + 1
        );
        assert_eq!(headers.collect::<Vec<_>>().join(","), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn another_clients_keys_in_the_dead_letter_topic_do_not_stop_it() {
    const KCAT: Partitioning = Partitioning::ConsistentRandom;
    for chosen in [None, Some(KCAT)] {
        let (cluster, done) = (holding(10, 10, 1), Done::default());
        cluster.topic("dead").grow_to(6);
        let builder = Producer::builder(&cluster.client().await);
        let kcat = builder.clone().partitioning(KCAT).build().unwrap();
        for key in (0..50).map(|n| n.to_string()) {
            let record = Record::to("dead").key(&key).value("old");
            kcat.send(record).await.unwrap();
        }
        let mut runner = runner(&cluster).await.dead_letter("dead");
        if let Some(rule) = chosen {
            runner = runner.dead_letter_producer(builder.clone().partitioning(rule));
        }
        ended(done.start(runner, poisoned).1).await.unwrap();
        assert_eq!(committed(&cluster), 10);

        let probe = builder
            .partitioning(chosen.unwrap_or_default())
            .build()
            .unwrap();
        let stored = probe.send(Record::to("dead").key("6").value("probe")).await;
        let values = cluster
            .partition("dead", stored.unwrap().partition())
            .values();
        assert!(values.contains(&"6".into()), "{chosen:?}: {values:?}");
    }
}

fn poisoned(n: usize) -> Result<Duration, HandlerError> {
    match n {
        6 => Err(HandlerError::permanent("poison")),
        _ => Ok(SECOND),
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_dead_letter_it_commits_the_rest_and_stops() {
    let (cluster, done) = (holding(100, 2, 2), Done::default());
    let error = ended(done.start(runner(&cluster).await, poisoned).1)
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.partition()),
        (ErrorKind::Handler, Some(0))
    );
    let source = std::error::Error::source(&error).unwrap();
    assert_eq!(source.to_string(), "poison");
    assert_eq!(cluster.group("g").committed("t")[0], Some(3));
    assert_eq!(committed(&cluster), done.all().len() as i64);
    assert!(cluster.group("g").members().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_that_is_not_stored_is_not_acknowledged() {
    const TOPIC_AUTHORIZATION_FAILED: i16 = 29;
    let (cluster, done) = (holding(10, 1, 1), Done::default());
    cluster.inject(Fault::error(Api::PRODUCE, TOPIC_AUTHORIZATION_FAILED).times(1000));
    let (_, running) = done.start(runner(&cluster).await.dead_letter("dead"), poisoned);
    assert_eq!(ended(running).await.unwrap_err().kind(), ErrorKind::Denied);
    assert_eq!((done.all().len(), committed(&cluster)), (6, 6));
}

#[tokio::test(start_paused = true)]
async fn mistakes_are_found_before_any_record_is_handled() {
    let old = TestCluster::builder()
        .release(Release::V0_9)
        .topic("t", 1)
        .topic("dead", 1)
        .build();
    old.partition("t", 0).append(["0"]);
    let (cluster, done) = (holding(1, 1, 1), Done::default());
    let mut errors = Vec::new();
    for (cluster, topic, concurrency) in [
        (&old, "dead", 1),
        (&cluster, "deaf", 1),
        (&cluster, "dead", 0),
    ] {
        let runner = runner(cluster)
            .await
            .dead_letter(topic)
            .concurrency(concurrency);
        errors.push(
            ended(done.start(runner, poisoned).1)
                .await
                .unwrap_err()
                .kind(),
        );
    }
    assert_eq!(
        errors,
        [
            ErrorKind::Unsupported,
            ErrorKind::UnknownTopic,
            ErrorKind::Config
        ]
    );
    assert!(done.all().is_empty());
}

#[tokio::test(start_paused = true)]
async fn after_a_seek_queued_records_are_dropped_and_a_key_waits_for_its_old_handler() {
    let (cluster, done) = (holding(5, 1, 1), Done::default());
    let runner = runner(&cluster).await.order(Order::Key);
    let (control, running) = done.start(runner, |n| Ok(if n == 2 { 60 * SECOND } else { SECOND }));
    done.reaches(2).await;
    control.seek(&TopicPartition::new("t", 0), 0).unwrap();
    ended(running).await.unwrap();
    assert_eq!(done.all(), [0, 1, 2, 0, 1, 2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn work_finished_while_the_partition_was_lost_is_not_repeated() {
    let (cluster, done) = (holding(12, 2, 1), Done::default());
    let (_, running) = done.start(
        runner(&cluster).await.order(Order::Key),
        |_| Ok(30 * SECOND),
    );
    done.reaches(4).await;
    let group = cluster.group("g");
    group.expel(group.members()[0].id());
    ended(running).await.unwrap();
    done.assert_once_each_in_key_order(12, 2);
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_back_queued_records_too() {
    let (cluster, done) = (holding(20, 1, 1), Done::default());
    let (control, running) = done.start(runner(&cluster).await.order(Order::Key), |_| Ok(SECOND));
    done.reaches(3).await;
    for _ in 0..4 {
        let before = done.all().len();
        control.pause_all();
        sleep(400 * SECOND).await;
        assert_eq!(done.all().len(), before + 1);
        control.resume_all();
        done.reaches(before + 2).await;
    }
    ended(running).await.unwrap();
    done.assert_once_each_in_key_order(20, 1);
    assert_eq!(control.metrics().problems_started(), 0);
}

#[tokio::test(start_paused = true)]
async fn handlers_stop_at_the_deadline_and_when_the_run_is_dropped() {
    for is_dropped in [false, true] {
        let (cluster, done) = (holding(5, 1, 1), Done::default());
        let behave = |n| Ok(if n < 2 { SECOND } else { 100 * SECOND });
        let (control, running) = done.start(runner(&cluster).await, behave);
        done.reaches(2).await;
        match is_dropped {
            true => running.abort(),
            false => control.shutdown(25 * SECOND),
        }
        sleep(26 * SECOND).await;
        assert!(running.is_finished() && cluster.group("g").members().is_empty());
        sleep(200 * SECOND).await;
        assert_eq!((done.all().len(), committed(&cluster)), (2, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_is_run_to_its_end() {
    let (cluster, done) = (holding(300, 9, 3), Done::default());
    let reader = Reader::builder(&cluster.client().await)
        .topic("t")
        .stop_at_end();
    let runner = Runner::from_reader(reader.open().await.unwrap()).order(Order::Key);
    ended(done.start(runner, |_| Ok(SECOND)).1).await.unwrap();
    done.assert_once_each_in_key_order(300, 9);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn handlers_run_on_several_threads_at_once() {
    let cluster = holding(2, 2, 1);
    let (sender, receiver) = std::sync::mpsc::channel();
    let receiver = Arc::new(Mutex::new(receiver));
    let running = runner(&cluster)
        .await
        .order(Order::Key)
        .run(move |message| {
            // Blocks its thread until the other record has run.
            let met = match number(&message) {
                0 => receiver.lock().unwrap().recv_timeout(60 * SECOND).is_ok(),
                _ => sender.send(()).is_ok(),
            };
            std::future::ready(
                met.then_some(())
                    .ok_or_else(|| HandlerError::permanent("alone")),
            )
        });
    running.await.unwrap();
}

/// A panic stands for all that the program's code could do to the task that runs it.
#[tokio::test(start_paused = true)]
async fn an_error_that_panics_when_it_is_shown_or_dropped_is_a_failed_attempt_like_any_other() {
    #[derive(Debug)]
    struct Hostile;
    impl std::error::Error for Hostile {}
    impl std::fmt::Display for Hostile {
        fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            panic!("in Display")
        }
    }
    impl Drop for Hostile {
        fn drop(&mut self) {
            assert!(std::thread::panicking(), "in Drop");
        }
    }

    let cluster = holding(3, 1, 1);
    let running = runner(&cluster)
        .await
        .run_with(async |_, context| match context.attempt() {
            1 => Err(Hostile.into()),
            _ => Ok(()),
        });
    running.await.unwrap();
    assert_eq!(committed(&cluster), 3);
}
