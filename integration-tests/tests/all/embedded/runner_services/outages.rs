//! Outages of a handler's dependency, and of Kafka.

use steady_kafka_testkit::{Api, Fault};

use super::*;

#[tokio::test(start_paused = true)]
async fn an_outage_of_a_dependency_is_probed_and_spends_no_attempt() {
    for size in [1, 50] {
        let (cluster, done, calls) = (holding(600, 6), Log::new(), Log::new());
        let runner = (runner(&cluster)
            .await
            .order(Order::Key)
            .batches(size, SECOND))
        .retry_topics([("soon", SECOND)])
        .allow_reordering()
        .dead_letter("dead");
        let (mended_at, noted) = (Instant::now() + LONG + MINUTE, calls.clone());
        let service = Service::batches(runner, &done, move |_, context| {
            noted.push(context.attempt());
            match Instant::now() < mended_at {
                true => Err(HandlerError::unavailable("the database is down")),
                false => Ok(()),
            }
        });
        sleep(MINUTE).await;
        let generation = cluster.group("g").generation();
        while Instant::now() < mended_at - MINUTE {
            assert_eq!(
                kinds(&service.control),
                [ProblemKind::DependencyUnavailable]
            );
            sleep(7 * SECOND).await;
        }
        let (health, stuck) = (service.control.health(), ProblemKind::DependencyUnavailable);
        assert!(
            health.problems()[0]
                .cause()
                .to_string()
                .ends_with("the database is down")
        );
        assert!(
            health
                .partitions()
                .iter()
                .any(|it| it.state() == PartitionState::Stuck(stuck))
        );
        assert!(calls.all().len() < 50 && cluster.group("g").generation() == generation);

        commits(&cluster, 600).await;
        assert_eq!(sorted(done.all().concat()), sorted(0..600));
        assert!(calls.all().iter().all(|&attempt| attempt == 1));
        assert!(cluster.topic("soon").records().is_empty() && kinds(&service.control).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_a_dependency_does_not_hold_up_a_shutdown() {
    let (cluster, done) = (holding(600, 6), Log::new());
    let runner = runner(&cluster).await.order(Order::Key).batches(20, SECOND);
    let service = Service::batches(runner, &done, |batch, _| match number(&batch[0]) % 5 {
        0 => Err(HandlerError::unavailable("down")),
        _ => Ok(()),
    });
    sleep(2 * MINUTE).await;
    let began = Instant::now();
    service.control.shutdown(HOUR);
    service.ended().await.unwrap();
    assert!(began.elapsed() < 8 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_kafka_is_reported_and_waited_out_with_a_dead_letter_in_hand() {
    for before in [0, 10] {
        let (cluster, done) = (Arc::new(holding(before, 1)), Log::new());
        let to_stop = cluster.clone();
        let runner = runner(&cluster).await.dead_letter("dead");
        let service = Service::each(runner, &done, move |message, _| {
            if number(message) != 5 || to_stop.topic("t").end_offsets() != [10] {
                return Ok(());
            }
            to_stop.brokers().for_each(|broker| broker.stop());
            Err(HandlerError::permanent("bad"))
        });
        sleep(10 * SECOND).await;
        cluster.brokers().for_each(|broker| broker.stop());
        for _ in 0..12 {
            sleep(37 * SECOND).await;
            assert!(!kinds(&service.control).is_empty() && needs_no_restart(&service.control));
        }
        cluster.brokers().for_each(|broker| broker.start());
        add(&cluster, before..20);
        commits(&cluster, 20).await;
        assert_eq!(
            done.all(),
            sorted((0..20).filter(|&n| before == 0 || n != 5))
        );
        assert_eq!(cluster.partition("dead", 0).values().len(), before / 10);
        service.stop().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_topic_without_a_leader_is_reported_and_holds_up_no_shutdown() {
    let cluster = holding(3, 1);
    let runner = runner(&cluster).await.dead_letter("dead");
    cluster.partition("dead", 0).remove_leader();
    let service = Service::each(runner, &Log::new(), |message, _| match number(message) {
        1 => Err(HandlerError::permanent("bad")),
        _ => Ok(()),
    });
    sleep(LONG).await;
    assert_eq!(kinds(&service.control), [ProblemKind::NoLeader]);
    let began = Instant::now();
    service.stop().await.unwrap();
    assert!(began.elapsed() < 10 * SECOND && committed(&cluster) == 1);
}

#[tokio::test(start_paused = true)]
async fn a_denial_ends_a_runner_only_if_it_has_never_worked() {
    const TOPIC_AUTHORIZATION_FAILED: i16 = 29;
    let deny = |cluster: &TestCluster| {
        cluster.inject(Fault::error(Api::FETCH, TOPIC_AUTHORIZATION_FAILED).times(1_000_000));
    };
    let (cluster, done) = (holding(3, 1), Log::new());
    let service = Service::each(runner(&cluster).await, &done, |_, _| Ok(()));
    done.reaches(3).await;
    deny(&cluster);
    sleep(3 * MINUTE).await;
    assert_eq!(kinds(&service.control), [ProblemKind::Denied]);
    service.stop().await.unwrap();

    let service = Service::each(runner(&cluster).await, &done, |_, _| Ok(()));
    assert_eq!(
        service.ended().await.unwrap_err().kind(),
        ErrorKind::Stalled
    );
}

#[tokio::test(start_paused = true)]
async fn a_record_that_always_times_out_does_not_make_an_outage_last() {
    for size in [1, 50] {
        let (cluster, done) = (holding(12, 3), Log::new());
        let runner = runner(&cluster).await.timeout(SECOND).batches(size, SECOND);
        let runner = runner.retry(Retry::default().attempts(3));
        let (mended_at, noted) = (Instant::now() + MINUTE, done.clone());
        let service = Service::start(runner.dead_letter("dead"), |runner| {
            runner.run_batches(move |batch, _| {
                let done = noted.clone();
                async move {
                    if Instant::now() < mended_at {
                        return Err(HandlerError::unavailable("down"));
                    } else if batch.iter().any(|it| number(it) < 2) {
                        std::future::pending::<()>().await;
                    }
                    batch.iter().for_each(|message| done.push(number(message)));
                    Ok(())
                }
            })
        });
        within(LONG, "the commit", async || committed(&cluster) == 12).await;
        assert_eq!(sorted(done.all()), sorted(2..12));
        assert_eq!(cluster.topic("dead").end_offsets(), [2]);
        service.stop().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_keeps_its_deadline_while_the_start_waits_for_kafka() {
    let cluster = holding(1, 1);
    let runner = runner(&cluster).await.order(Order::None);
    let runner = runner.retry_topics([("soon", SECOND)]).dead_letter("dead");
    cluster.brokers().for_each(|broker| broker.stop());
    let service = Service::each(runner, &Log::new(), |_, _| Ok(()));
    sleep(SECOND).await;
    let began = Instant::now();
    service.control.shutdown(2 * SECOND);
    service.ended().await.unwrap();
    assert!(began.elapsed() < 3 * SECOND, "{:?}", began.elapsed());
}
