//! Batches: their size, their one bad record, and their end at a revocation.

use super::*;

fn fails_on(bad: usize, batch: &[Message]) -> Option<usize> {
    batch.iter().position(|message| number(message) == bad)
}

#[tokio::test(start_paused = true)]
async fn batches_fill_across_partitions_and_keep_the_order_that_was_asked_for() {
    for (order, lanes) in [(Order::Partition, 6), (Order::Key, 12)] {
        let (cluster, done) = (holding(3000, 6), Log::new());
        let runner = runner(&cluster).await.order(order).concurrency(3);
        let service = Service::batches(runner.batches(100, 5 * SECOND), &done, |_, _| Ok(()));
        commits(&cluster, 3000).await;
        let (sizes, mut all) = (
            Vec::from_iter(done.all().iter().map(Vec::len)),
            done.all().concat(),
        );
        assert!(
            sizes.iter().all(|&size| size <= 100) && sizes.len() <= 33,
            "{sizes:?}"
        );
        all.sort_by_key(|n| n % lanes);
        assert!(
            all.into_iter()
                .eq((0..lanes).flat_map(|lane| (lane..3000).step_by(lanes)))
        );

        add(&cluster, 3000..3006);
        sleep(5 * SECOND).await;
        assert_eq!(done.all().len(), sizes.len());
        sleep(2 * SECOND).await;
        assert_eq!(sorted(done.all().remove(sizes.len())), sorted(3000..3006));
        service.stop().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn one_bad_record_is_a_dead_letter_and_the_rest_go_through_once_in_order() {
    for (is_permanent, is_named, most_calls) in [
        (true, true, 3),
        (true, false, 20),
        (false, false, 22),
        (false, true, 7),
    ] {
        let (cluster, done, calls) = (holding(400, 1), Log::new(), Log::new());
        let runner = runner(&cluster).await.retry(Retry::default().attempts(3));
        let noted = calls.clone();
        let service = Service::batches(runner.dead_letter("dead"), &done, move |batch, _| {
            noted.push(());
            let Some(index) = fails_on(123, batch) else {
                return Ok(());
            };
            let error = if is_permanent {
                HandlerError::permanent("bad")
            } else {
                "bad".into()
            };
            Err(if is_named { error.at(index) } else { error })
        });
        commits(&cluster, 400).await;
        assert!(
            done.all()
                .concat()
                .into_iter()
                .eq((0..400).filter(|&n| n != 123))
        );
        let [letter] = &cluster.topic("dead").records()[..] else {
            panic!("one dead letter")
        };
        let letter = DeadLetter::parse(&letter.to_message("dead", 0)).unwrap();
        assert_eq!(
            (letter.offset(), letter.attempts()),
            (123, if is_permanent { 1 } else { 3 })
        );
        assert!(calls.all().len() <= most_calls, "{}", calls.all().len());
        service.stop().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_search_that_outlasts_the_poll_interval_is_progress() {
    let (cluster, done) = (holding(8, 1), Log::new());
    let runner = runner(&cluster)
        .await
        .timeout(2 * MINUTE)
        .dead_letter("dead");
    let noted = done.clone();
    let service = Service::start(runner.retry(Retry::default().attempts(1)), |runner| {
        runner.run_batches(move |batch, _| {
            let done = noted.clone();
            async move {
                if fails_on(0, &batch).is_some() {
                    std::future::pending::<()>().await;
                }
                batch.iter().for_each(|message| done.push(number(message)));
                Ok(())
            }
        })
    });
    commits(&cluster, 8).await;
    assert_eq!(
        (done.all(), service.control.metrics().problems_started()),
        (sorted(1..8), 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_is_not_full_is_handled_at_a_revocation_and_at_a_shutdown() {
    let (cluster, done) = (holding(10, 2), Log::new());
    let start = async || {
        Service::batches(
            runner(&cluster).await.batches(500, 2 * MINUTE),
            &done,
            |_, _| Ok(()),
        )
    };
    let first = start().await;
    sleep(20 * SECOND).await;
    assert!(done.all().is_empty());
    let second = start().await;
    sleep(20 * SECOND).await;
    assert_eq!(
        (sorted(done.all().concat()), committed(&cluster)),
        (sorted(0..10), 10)
    );

    add(&cluster, 10..20);
    sleep(5 * SECOND).await;
    let (first, second) = tokio::join!(first.stop(), second.stop());
    first.and(second).unwrap();
    assert_eq!(
        (sorted(done.all().concat()), committed(&cluster)),
        (sorted(0..20), 20)
    );
}

#[tokio::test(start_paused = true)]
async fn members_that_come_and_go_repeat_no_record_of_a_batch() {
    for order in [Order::Partition, Order::Key, Order::None] {
        let (cluster, done) = (holding(6000, 6), Log::new());
        let start = async || {
            let runner = runner(&cluster).await.order(order).concurrency(2);
            Service::batches(runner.batches(30, SECOND), &done, |_, _| Ok(()))
        };
        let mut old = start().await;
        for _ in 0..3 {
            sleep(7 * SECOND).await;
            let new = start().await;
            sleep(9 * SECOND).await;
            std::mem::replace(&mut old, new).stop().await.unwrap();
        }
        assert!(committed(&cluster) < 6000);
        commits(&cluster, 6000).await;
        assert_eq!(sorted(done.all().concat()), sorted(0..6000));
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_batch_of_a_reader_does_not_wait_and_is_not_dropped() {
    let cluster = holding(25, 2);
    for stops_at_end in [true, false] {
        let (reader, done) = (
            Reader::builder(&cluster.client().await).topic("t"),
            Log::new(),
        );
        let reader = if stops_at_end {
            reader.stop_at_end()
        } else {
            reader
        };
        let runner = Runner::from_reader(reader.open().await.unwrap()).batches(10, 2 * MINUTE);
        let service = Service::batches(runner, &done, |_, _| Ok(()));
        sleep(10 * SECOND).await;
        assert_eq!(service.task.is_finished(), stops_at_end);
        service.stop().await.unwrap();
        assert_eq!(sorted(done.all().concat()), sorted(0..25));
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_batch_of_a_member_that_stops_at_the_end_does_not_wait() {
    let (cluster, done, began) = (holding(25, 2), Log::new(), Instant::now());
    let member = member(&cluster).await.stop_at_end().join().await.unwrap();
    let runner = Runner::new(member).batches(10, 2 * MINUTE);
    let service = Service::batches(runner, &done, |_, _| Ok(()));
    service.ended().await.unwrap();
    assert!(began.elapsed() < 20 * SECOND);
    assert!(done.all().iter().take(2).all(|batch| batch.len() == 10));
    assert_eq!(sorted(done.all().concat()), sorted(0..25));
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_the_rate_limit_holds_back_does_not_hold_up_a_rebalance() {
    let (cluster, done) = (holding(40, 2), Log::new());
    let start = async || {
        let runner = runner(&cluster).await.order(Order::None);
        Service::batches(runner.rate_limit(10, HOUR), &done, |_, _| Ok(()))
    };
    let first = start().await;
    done.reaches(1).await;
    sleep(SECOND).await;
    let (second, began) = (start().await, Instant::now());
    done.reaches(2).await;
    sleep(SECOND).await;
    first.stop().await.unwrap();
    second.stop().await.unwrap();
    assert!(began.elapsed() < 18 * SECOND, "{:?}", began.elapsed());
    assert_eq!((done.all().concat().len(), committed(&cluster)), (20, 20));
}
