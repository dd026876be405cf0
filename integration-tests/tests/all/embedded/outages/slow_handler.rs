//! Finished work counts, however slow the handler.

use std::time::Duration;

use steady_kafka::{Consumer, Event, ProblemKind, Start};
use steady_kafka_integration_tests::{soon, within};
use steady_kafka_testkit::{Release, TestCluster};
use tokio::time::sleep;

use crate::consuming::*;

const PER_RECORD: Duration = Duration::from_secs(10);

fn filled(release: Release, partitions: i32, each: usize) -> TestCluster {
    let cluster = TestCluster::builder()
        .release(release)
        .topic("t", partitions)
        .build();
    for index in 0..partitions as usize {
        let values = numbers(index * each..(index + 1) * each);
        cluster
            .partition("t", index as i32)
            .append_in_batches(500, values);
    }
    cluster
}

async fn join(cluster: &TestCluster) -> Consumer {
    let builder = Consumer::builder(&cluster.client().await, "g", Start::Earliest);
    builder.topic("t").join().await.unwrap()
}

fn committed(cluster: &TestCluster) -> usize {
    cluster
        .group("g")
        .committed("t")
        .iter()
        .flatten()
        .sum::<i64>() as usize
}

#[tokio::test(start_paused = true)]
async fn five_hundred_records_of_ten_seconds_are_each_handled_and_committed_once() {
    for release in [Release::V0_9, Release::V4_4] {
        let cluster = filled(release, 1, 500);
        let mut consumer = join(&cluster).await;
        for n in 0..500 {
            let delivery = consumer.recv().await.unwrap().unwrap();
            sleep(PER_RECORD).await;
            assert_eq!((delivery.offset() as usize, committed(&cluster)), (n, n));
            delivery.ack();
        }
        let metrics = consumer.control().metrics();
        assert_eq!((metrics.assignments(), metrics.problems_started()), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn batches_stay_small_enough_to_finish_in_time() {
    for release in [Release::V0_9, Release::V4_4] {
        let cluster = filled(release, 1, 500);
        let (mut consumer, mut handled) = (join(&cluster).await, 0);
        while handled < 500 {
            if let Some(Event::Batch(batch)) = consumer.next_event().await.unwrap() {
                sleep(PER_RECORD * batch.len() as u32).await;
                assert_eq!(committed(&cluster), handled);
                handled += batch.len();
                batch.ack();
            }
        }
        assert_eq!(consumer.control().metrics().assignments(), 1);
    }
}

/// The handover must end within the session timeout there, and a batch within the handover.
#[tokio::test(start_paused = true)]
async fn slow_batches_are_handed_over_in_time_on_0_9() {
    let (cluster, handled) = (filled(Release::V0_9, 4, 50), Handled::default());
    for _ in 0..4 {
        let (mut consumer, handled) = (join(&cluster).await, handled.clone());
        tokio::spawn(async move {
            while let Some(event) = consumer.next_event().await.unwrap() {
                let Event::Batch(batch) = event else { continue };
                sleep(PER_RECORD * batch.len() as u32).await;
                batch
                    .iter()
                    .for_each(|r| handled.push(String::from_utf8_lossy(r.value().unwrap()).into()));
                batch.ack();
            }
        });
        sleep(97 * SECOND).await;
    }
    within(2000 * SECOND, "the commits", async || {
        committed(&cluster) == 200
    })
    .await;
    assert_eq!(sorted(handled.values()), numbers(0..200));
}

#[tokio::test(start_paused = true)]
async fn slow_members_that_come_and_go_repeat_nothing() {
    for release in [Release::V0_9, Release::V4_4] {
        let (cluster, handled) = (filled(release, 4, 125), Handled::default());
        let mut workers = Vec::new();
        for _ in 0..3 {
            workers.push(Worker::start(join(&cluster).await, PER_RECORD, &handled));
            sleep(333 * SECOND).await;
        }
        workers.remove(0).stop().await;
        within(5000 * SECOND, "the commits", async || {
            committed(&cluster) == 500
        })
        .await;
        assert_eq!(sorted(handled.values()), numbers(0..500));
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_never_returns_is_named_and_another_member_takes_over() {
    for release in [Release::V2_8, Release::V4_4] {
        let (cluster, handled) = (filled(release, 1, 20), Handled::default());
        let mut stuck = join(&cluster).await;
        take(&mut stuck, 7).await;
        let _held = stuck.recv().await.unwrap();
        let problem = problem(&stuck.control(), ProblemKind::HandlerStuck).await;
        assert!(
            problem.to_string().contains("t partition 0 offset 7"),
            "{problem}"
        );
        assert!(problem.restart_may_help() && problem.age() >= 299 * SECOND);
        soon("it to leave", async || {
            cluster.group("g").members().is_empty()
        })
        .await;
        let _other = Worker::start(join(&cluster).await, SECOND, &handled);
        soon("the rest", async || handled.values() == numbers(7..20)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_stops_receiving_steps_aside_until_it_asks_again() {
    for release in [Release::V2_8, Release::V4_4] {
        let cluster = filled(release, 1, 20);
        let mut consumer = join(&cluster).await;
        take(&mut consumer, 7).await;
        problem(&consumer.control(), ProblemKind::NotReceiving).await;
        soon("it to leave", async || {
            cluster.group("g").members().is_empty()
        })
        .await;
        assert_eq!(take(&mut consumer, 13).await, numbers(7..20));
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_advances_even_when_every_record_outlasts_the_poll_interval() {
    for (release, members) in [
        (Release::V0_9, 1),
        (Release::V4_4, 1),
        (Release::V0_9, 3),
        (Release::V4_4, 3),
    ] {
        let (cluster, handled) = (filled(release, 1, 5), Handled::default());
        let mut workers = Vec::new();
        for _ in 0..members {
            workers.push(Worker::start(join(&cluster).await, 400 * SECOND, &handled));
        }
        within(8000 * SECOND, "the commits", async || {
            committed(&cluster) == 5
        })
        .await;
        assert!(
            members > 1 || handled.values() == numbers(0..5),
            "{:?}",
            handled.values()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_outlasts_the_poll_interval_and_then_closes_is_committed() {
    for release in [Release::V2_8, Release::V4_4] {
        let cluster = filled(release, 1, 5);
        let mut consumer = join(&cluster).await;
        let delivery = consumer.recv().await.unwrap().unwrap();
        sleep(400 * SECOND).await;
        delivery.ack();
        consumer.close(DEADLINE).await.unwrap();
        assert_eq!(committed(&cluster), 1);
    }
}
