//! A pipe that is told of the changes of its partitions.

use std::collections::BTreeSet;

use steady_kafka::{Consumer, Pipe, PipeEvent, Record, Start, TopicPartition};
use steady_kafka_integration_tests::within;
use steady_kafka_testkit::{Release, TestCluster};
use tokio::time::sleep;

use crate::consuming::*;

fn filled(release: Release, count: usize) -> TestCluster {
    let builder = TestCluster::builder().release(release);
    let cluster = builder.topic("in", 4).topic("out", 1).build();
    for index in 0..4 {
        let values = numbers(0..count).into_iter().skip(index).step_by(4);
        (cluster.partition("in", index as i32)).append_in_batches(7, values);
    }
    cluster
}

async fn pipe(cluster: &TestCluster, id: &str) -> Pipe {
    let input = Consumer::builder(&cluster.client().await, "g", Start::Earliest).topic("in");
    Pipe::new(input, id).await.unwrap().interval(10 * SECOND)
}

/// Copies records, checks that each is of a partition that the events say it owns, and notes them.
async fn copy(mut pipe: Pipe, events: Handled) {
    let mut owned = BTreeSet::new();
    let indexes = |all: &[TopicPartition]| Vec::from_iter(all.iter().map(|it| it.partition()));
    while let Some(event) = pipe.next_event().await.unwrap() {
        let (word, changed) = match event {
            PipeEvent::Transaction(mut transaction) => {
                while let Some(message) = transaction.next().await.unwrap() {
                    assert!(owned.contains(&message.partition()));
                    sleep(SECOND / 10).await;
                    let record = Record::to("out").value(message.value().unwrap());
                    transaction.enqueue(record).await.unwrap();
                }
                transaction.commit().await.unwrap();
                continue;
            }
            PipeEvent::Assigned(it) => ("assigned", indexes(it.partitions())),
            PipeEvent::Revoked(it) => ("revoked", indexes(it.partitions())),
            PipeEvent::Lost(it) => ("lost", indexes(it.partitions())),
            other => panic!("{other:?}"),
        };
        events.push(format!("{word} {}", changed.len()));
        for index in changed {
            assert!(if word == "assigned" {
                owned.insert(index)
            } else {
                owned.remove(&index)
            });
        }
    }
    pipe.close(DEADLINE).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn every_change_is_reported_between_transactions_and_the_output_stays_exact() {
    for release in [Release::V2_8, Release::V4_4] {
        let (cluster, events) = (filled(release, 2000), Handled::default());
        let after = async |count| {
            within(600 * SECOND, "an event", async || events.count() >= count).await;
            sleep(8 * SECOND).await;
        };
        let first = pipe(&cluster, "a").await;
        let (control, first) = (first.control(), tokio::spawn(copy(first, events.clone())));
        after(1).await;
        let second = pipe(&cluster, "b").await;
        let visitor = second.control();
        let second = tokio::spawn(copy(second, Handled::default()));
        after(2).await;
        visitor.shutdown(DEADLINE);
        second.await.unwrap();
        after(3).await;
        cluster
            .group("g")
            .expel(control.identity().unwrap().member_id());
        let output = || cluster.topic("out").committed_values();
        within(600 * SECOND, "the output", async || {
            sleep(10 * SECOND).await;
            output().len() >= 2000
        })
        .await;
        control.shutdown(DEADLINE);
        first.await.unwrap();

        let expected = "assigned 4, revoked 2, assigned 2, lost 4, assigned 4, revoked 4";
        assert_eq!(events.values().join(", "), expected, "{release:?}");
        assert_eq!(sorted(output()), numbers(0..2000));
    }
}

#[tokio::test(start_paused = true)]
async fn a_revocation_waits_for_its_event_to_be_dropped() {
    let cluster = filled(Release::V4_4, 0);
    let mut first = pipe(&cluster, "a").await;
    first.next_event().await.unwrap();
    let mut second = pipe(&cluster, "b").await;
    let control = second.control();
    tokio::spawn(async move { second.begin().await.map(drop) });
    let Some(PipeEvent::Revoked(leaving)) = first.next_event().await.unwrap() else {
        panic!("nothing was revoked");
    };
    tokio::spawn(async move { first.next_event().await.map(drop) });
    let held = || control.health().partitions().len();
    sleep(30 * SECOND).await;
    assert_eq!(held(), 0);
    drop(leaving);
    within(30 * SECOND, "the handover", async || held() == 2).await;
}
