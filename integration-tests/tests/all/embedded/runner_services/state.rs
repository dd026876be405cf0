//! State for each partition, and offsets that are stored with it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;

/// The records of a partition that have been handled, and the offset after them.
#[derive(Clone, Debug, Default)]
struct Stored {
    numbers: Vec<usize>,
    next: Option<i64>,
}

type State = Mutex<Stored>;

/// A database in which each call takes a second.
#[derive(Clone)]
struct Database {
    stored: Arc<Mutex<BTreeMap<TopicPartition, Stored>>>,
    flushes: Log<FlushReason>,
    is_down: Arc<AtomicBool>,
}

impl Database {
    fn new() -> Self {
        Self {
            stored: Arc::default(),
            flushes: Log::new(),
            is_down: Arc::default(),
        }
    }

    async fn reach(&self) -> Result<(), HandlerError> {
        sleep(SECOND).await;
        if self.is_down.load(Relaxed) {
            Err("down".into())
        } else {
            Ok(())
        }
    }

    fn behind(&self, runner: Runner) -> Runner<State> {
        let (opening, flushing) = (self.clone(), self.clone());
        runner.partition_state(
            move |partition| {
                let db = opening.clone();
                async move {
                    db.reach().await?;
                    let stored = db.stored.lock().unwrap().get(&partition).cloned();
                    Ok(Mutex::new(stored.unwrap_or_default()))
                }
            },
            move |state, flush| {
                let db = flushing.clone();
                async move {
                    db.reach().await?;
                    let mut stored = state.lock().unwrap().clone();
                    stored.next = flush.next_offset().or(stored.next);
                    db.stored
                        .lock()
                        .unwrap()
                        .insert(flush.partition().clone(), stored);
                    db.flushes.push(flush.reason());
                    Ok(())
                }
            },
        )
    }

    fn resuming(&self, runner: Runner) -> Runner<State> {
        (self.behind(runner)).resume_from(|state| {
            (state.lock().unwrap().next).map_or(Position::Beginning, Position::Offset)
        })
    }

    fn numbers(&self) -> Vec<usize> {
        sorted(
            self.stored
                .lock()
                .unwrap()
                .values()
                .flat_map(|it| it.numbers.clone()),
        )
    }

    async fn reaches(&self, count: usize) {
        within(2 * HOUR, "the flush", async || {
            self.numbers().len() >= count
        })
        .await;
    }
}

fn counting(runner: Runner<State>, done: &Log<Vec<usize>>) -> Service {
    Service::batches(runner.batches(10, SECOND), done, |batch, context| {
        for message in batch {
            let state = context.state_of(message).unwrap();
            state.lock().unwrap().numbers.push(number(message));
        }
        Ok(())
    })
}

#[tokio::test(start_paused = true)]
async fn state_moves_with_its_partition_and_no_commit_passes_its_flush() {
    for order in [Order::Partition, Order::Key] {
        let (cluster, db, done) = (holding(4000, 4), Database::new(), Log::new());
        let start = async || {
            counting(
                db.behind(runner(&cluster).await.order(order).concurrency(3)),
                &done,
            )
        };
        let watch = async |time: Duration| {
            for _ in 0..time.as_secs() * 10 {
                sleep(SECOND / 10).await;
                assert!(committed(&cluster) <= db.numbers().len() as i64);
            }
        };
        let first = start().await;
        watch(20 * SECOND).await;
        let second = start().await;
        watch(20 * SECOND).await;
        first.stop().await.unwrap();
        assert!((1..4000).contains(&committed(&cluster)));
        commits(&cluster, 4000).await;
        assert_eq!(db.numbers(), sorted(0..4000));
        let flushes = db.flushes.all();
        use FlushReason::*;
        assert!(
            [Interval, Revoked, Shutdown]
                .iter()
                .all(|it| flushes.contains(it))
        );

        watch(MINUTE).await;
        assert_eq!(db.flushes.all(), flushes);
        assert_eq!(second.control.metrics().problems_started(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_state_of_a_lost_partition_is_discarded_and_its_records_come_again() {
    let (cluster, db, done) = (holding(100, 2), Database::new(), Log::new());
    let service = counting(
        db.behind(runner(&cluster).await.flush_interval(HOUR)),
        &done,
    );
    within(HOUR, "all", async || done.all().concat().len() == 100).await;
    let group = cluster.group("g");
    group.expel(group.members()[0].id());
    within(HOUR, "all again", async || done.all().concat().len() == 200).await;
    assert!(db.flushes.all().is_empty() && committed(&cluster) == 0);
    service.stop().await.unwrap();
    assert_eq!((db.numbers(), committed(&cluster)), (sorted(0..100), 100));
}

#[tokio::test(start_paused = true)]
async fn with_external_offsets_each_record_counts_once_through_crashes_and_retries() {
    let (cluster, db) = (holding(3000, 3), Database::new());
    let start = async || {
        let runner = Runner::new(
            member(&cluster)
                .await
                .external_offsets()
                .join()
                .await
                .unwrap(),
        );
        let runner = runner
            .retry_topics([("soon", 10 * SECOND)])
            .allow_reordering();
        let runner = db.resuming(runner.batches(10, SECOND));
        Service::batches(runner, &Log::new(), |batch, context| {
            let is_bad =
                |it: &Message| number(it) == 7 && context.read_from(it).unwrap().0.topic() == "t";
            if let Some(index) = batch.iter().position(is_bad) {
                return Err(HandlerError::from("not yet").at(index));
            }
            for message in batch {
                let state = context.state_of(message).unwrap();
                state.lock().unwrap().numbers.push(number(message));
            }
            Ok(())
        })
    };
    for seconds in [23, 17, 29] {
        let service = start().await;
        sleep(seconds * SECOND + SECOND / 3).await;
        service.task.abort();
    }
    assert!((1..3000).contains(&db.numbers().len()));
    let service = start().await;
    db.reaches(3000).await;
    service.stop().await.unwrap();
    assert_eq!((db.numbers(), committed(&cluster)), (sorted(0..3000), 0));
}

#[tokio::test(start_paused = true)]
async fn a_state_that_cannot_be_opened_or_flushed_is_reported_and_holds_its_partition() {
    let (cluster, db, done) = (holding(500, 1), Database::new(), Log::new());
    db.is_down.store(true, Relaxed);
    let service = counting(db.behind(runner(&cluster).await), &done);
    for _ in 0..2 {
        db.is_down.store(true, Relaxed);
        sleep(MINUTE).await;
        let before = (done.all().len(), committed(&cluster));
        sleep(LONG).await;
        assert_eq!(kinds(&service.control), [ProblemKind::StateFailing]);
        assert_eq!((done.all().len(), committed(&cluster)), before);
        db.is_down.store(false, Relaxed);
        done.reaches(before.0 + 10).await;
        assert!(kinds(&service.control).is_empty());
    }
    db.is_down.store(true, Relaxed);
    sleep(3 * SECOND).await;
    assert_eq!(service.stop().await.unwrap_err().kind(), ErrorKind::Handler);
    assert_eq!(db.numbers(), sorted(0..committed(&cluster) as usize));
}

#[tokio::test(start_paused = true)]
async fn every_way_of_ending_flushes_the_state() {
    for way in 0..3 {
        let (cluster, db) = (holding(60, 2), Database::new());
        let reader = Reader::builder(&cluster.client().await)
            .topic("t")
            .stop_at_end();
        let runner = match way {
            0 => db.behind(Runner::new(
                member(&cluster).await.stop_at_end().join().await.unwrap(),
            )),
            1 => db.behind(runner(&cluster).await.stop_after(60)),
            _ => db.resuming(Runner::from_reader(reader.open().await.unwrap())),
        };
        let (service, began) = (
            counting(runner.flush_interval(HOUR), &Log::new()),
            Instant::now(),
        );
        service.ended().await.unwrap();
        assert!(began.elapsed() < MINUTE);
        assert_eq!(db.numbers(), sorted(0..60));
        assert!(
            db.stored
                .lock()
                .unwrap()
                .values()
                .all(|it| it.next == Some(30))
        );
        assert_eq!(committed(&cluster), if way == 2 { 0 } else { 60 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_stops_at_its_groups_end_cannot_resume_from_a_state() {
    let (cluster, db) = (holding(10, 1), Database::new());
    let member = member(&cluster).await.stop_at_end().join().await.unwrap();
    let service = counting(db.resuming(Runner::new(member)), &Log::new());
    let error = service.ended().await.unwrap_err();
    assert!(error.to_string().contains("from_reader"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_that_ends_before_the_last_flush_is_an_error() {
    for count in [0, 10] {
        let (cluster, done) = (holding(count, 1), Log::new());
        let runner = (runner(&cluster).await.flush_interval(HOUR))
            .partition_state(async |_| Ok(()), |_, _| std::future::pending());
        let service = Service::each(runner, &done, |_, _| Ok(()));
        sleep(20 * SECOND).await;
        let result = service.stop().await.map_err(|error| error.kind());
        assert_eq!(result.err(), (count > 0).then_some(ErrorKind::Timeout));
        assert_eq!((done.all().len(), committed(&cluster)), (count, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_start_at_the_end_is_stored_before_any_record_is_handled() {
    let (cluster, db) = (holding(10, 1), Database::new());
    let start = async |done: &Log<Vec<usize>>| {
        let member = member(&cluster).await.external_offsets();
        let runner = db.behind(Runner::new(member.join().await.unwrap()));
        let stored = |state: &State| state.lock().unwrap().next;
        let runner =
            runner.resume_from(move |it| stored(it).map_or(Position::End, Position::Offset));
        counting(runner, done)
    };
    let done = Log::new();
    let first = start(&done).await;
    sleep(20 * SECOND).await;
    add(&cluster, 10..15);
    done.reaches(1).await;
    first.task.abort();
    add(&cluster, 15..20);
    let _second = start(&done).await;
    sleep(MINUTE).await;
    assert_eq!(db.numbers(), sorted(10..20));
}

#[tokio::test(start_paused = true)]
async fn records_that_a_seek_repeats_are_not_committed_before_their_flush() {
    let (cluster, db, done) = (holding(100, 1), Database::new(), Log::new());
    let runner = db.behind(runner(&cluster).await.flush_interval(MINUTE));
    let service = counting(runner, &done);
    commits(&cluster, 100).await;
    add(&cluster, 100..110);
    done.reaches(11).await;
    (service.control.seek(&TopicPartition::new("t", 0), 20)).unwrap();
    done.reaches(20).await;
    sleep(10 * SECOND).await;
    assert_eq!((db.flushes.all().len(), committed(&cluster)), (1, 20));
    commits(&cluster, 110).await;
}

#[tokio::test(start_paused = true)]
async fn commit_metadata_waits_for_the_flush_of_its_record() {
    let (cluster, db, done) = (holding(10, 1), Database::new(), Log::new());
    let start = async || {
        let runner = db.behind(runner(&cluster).await.flush_interval(MINUTE));
        let control = runner.control();
        Service::each(runner, &done, move |message, context| {
            let (partition, offset) = context.read_from(message).unwrap();
            let before = control.commit_metadata(partition);
            assert_eq!(before, (offset > 0).then(|| format!("below-{offset}")));
            let text = format!("below-{}", offset + 1);
            Ok(control.set_commit_metadata_from(partition, offset + 1, &text)?)
        })
    };
    let first = start().await;
    commits(&cluster, 10).await;
    add(&cluster, 10..20);
    done.reaches(20).await;
    // The second flush fails, so the last commit repeats the offset of the first.
    db.is_down.store(true, Relaxed);
    first.stop().await.unwrap_err();
    db.is_down.store(false, Relaxed);
    let _second = start().await;
    within(LONG, "the commit", async || committed(&cluster) == 20).await;
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_is_taken_from_a_reader_is_flushed() {
    let (cluster, db, done) = (holding(60, 2), Database::new(), Log::new());
    let reader = Reader::builder(&cluster.client().await).topic("t");
    let reader = reader.open().await.unwrap();
    let partitions = reader.partitions();
    let runner = Runner::from_reader(reader).flush_interval(HOUR);
    let _service = counting(db.behind(runner), &done);
    within(MINUTE, "all", async || done.all().concat().len() == 60).await;
    partitions.remove(&TopicPartition::new("t", 0)).unwrap();
    within(MINUTE, "the release", async || partitions.list().len() == 1).await;
    assert_eq!(db.numbers(), sorted((0..60).step_by(2)));
    assert_eq!(db.flushes.all(), [FlushReason::Revoked]);
}
