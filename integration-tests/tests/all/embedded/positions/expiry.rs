//! Offsets that would expire, or have.

use steady_kafka::admin::Admin;
use steady_kafka::{Client, ErrorKind, Event, Pipe, Position, Producer, Record};
use steady_kafka_testkit::{Api, Fault};

use super::*;

fn expiring(release: Release) -> TestCluster {
    let builder = TestCluster::builder().release(release);
    let builder = builder.offsets_retention_minutes(2);
    builder.topic("t", 1).topic("out", 1).build()
}

async fn copy(mut pipe: Pipe) -> steady_kafka::Result<()> {
    while let Some(mut transaction) = pipe.begin().await? {
        while let Some(record) = transaction.next().await? {
            let copy = Record::to("out").nullable_value(record.value());
            transaction.enqueue(copy).await?;
        }
        transaction.commit().await?;
    }
    pipe.close(DEADLINE).await
}

#[tokio::test(start_paused = true)]
async fn a_quiet_partition_keeps_its_offset_for_the_whole_retention_after_a_close() {
    for release in [Release::V0_9, Release::V2_8, Release::V4_4] {
        let cluster = expiring(release);
        let consumer = member(&cluster, Start::Latest).await.join().await.unwrap();
        sleep(615 * SECOND).await;
        consumer.close(DEADLINE).await.unwrap();
        cluster.partition("t", 0).append(["meanwhile"]);
        sleep(115 * SECOND).await;
        let again = member(&cluster, Start::Latest).await;
        assert_eq!(run(again).await, ["meanwhile"], "{release:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_partition_keeps_its_offset_over_a_crash() {
    let cluster = expiring(Release::V4_4);
    let client = cluster.client_builder().client_id("crashed").connect();
    let builder = Consumer::builder(&client.await.unwrap(), "g", Start::Latest);
    let _crashed = builder.topic("t").join().await.unwrap();
    sleep(600 * SECOND).await;
    cluster.inject(Fault::cut_off("crashed"));
    let group = cluster.group("g");
    (cluster.wait_until("its session to end", || group.members().is_empty())).await;
    sleep(SECOND).await;
    assert_eq!(group.committed("t"), [Some(0)]);
}

#[tokio::test(start_paused = true)]
async fn an_offset_is_renewed_as_soon_as_its_partition_is_assigned() {
    let cluster = expiring(Release::V4_4);
    cluster.group("g").commit("t", 0, 0);
    let _consumer = member(&cluster, Start::Latest).await.join().await.unwrap();
    sleep(SECOND / 2).await;
    assert_eq!(cluster.commits().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_idle_pipe_keeps_its_offsets_for_the_whole_retention_after_a_close() {
    let cluster = expiring(Release::V4_4);
    for (value, idle) in [("before", 615), ("after", 10)] {
        cluster.partition("t", 0).append([value]);
        let pipe = Pipe::new(member(&cluster, Start::Earliest).await, "x");
        let pipe = pipe.await.unwrap();
        let (control, copying) = (pipe.control(), tokio::spawn(copy(pipe)));
        sleep(idle * SECOND).await;
        control.shutdown(DEADLINE);
        copying.await.unwrap().unwrap();
        sleep(115 * SECOND).await;
    }
    assert_eq!(cluster.topic("out").committed_values(), ["before", "after"]);
}

/// The manual's loop for offsets without a pipe.
async fn forward(kafka: Client, mut input: Consumer) -> steady_kafka::Result<()> {
    let mut producer = Producer::builder(&kafka).transactional("x").await?;
    let mut renewal = tokio::time::interval(20 * SECOND);
    loop {
        let event = tokio::select! {
            biased;
            _ = renewal.tick() => {
                if let Some(offsets) = input.control().offsets_to_renew() {
                    let transaction = producer.begin().await?;
                    transaction.add_offsets(offsets);
                    transaction.commit().await?;
                }
                continue;
            }
            event = input.next_event() => event?,
        };
        match event {
            Some(Event::Assigned(assigned)) => {
                let (admin, partitions) = (Admin::new(&kafka), assigned.partitions().to_vec());
                let stored = admin.stable_group_offsets("g", partitions.clone()).await?;
                assigned.resume_from(partitions.into_iter().map(|at| {
                    let start = stored.get(&at).map(|&next| next.into());
                    (at, start.unwrap_or(Position::Beginning))
                }));
            }
            Some(Event::Batch(batch)) => {
                let transaction = producer.begin().await?;
                for record in &batch {
                    transaction.enqueue(record.to_record("out")).await?;
                }
                transaction.add_offsets(batch.offsets()?);
                transaction.commit().await?;
                batch.ack();
            }
            Some(_) => {}
            None => return Ok(()),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_transaction_loop_repeats_nothing_after_a_restart() {
    for release in RELEASES {
        let cluster = expiring(release);
        for (value, idle) in [("before", 300), ("after", 10)] {
            cluster.partition("t", 0).append([value]);
            let input = member(&cluster, Start::Earliest).await.external_offsets();
            let input = input.join().await.unwrap();
            let control = input.control();
            let forwarding = tokio::spawn(forward(cluster.client().await, input));
            sleep(idle * SECOND + SECOND / 2).await;
            control.shutdown(DEADLINE);
            forwarding.await.unwrap().unwrap();
            sleep(60 * SECOND).await;
        }
        assert_eq!(cluster.topic("out").committed_values(), ["before", "after"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_renewal_leaves_out_a_delivery_in_hand_and_a_seek_past_the_end() {
    let cluster = expiring(Release::V4_4);
    cluster.partition("t", 0).append(["a", "b"]);
    let input = member(&cluster, Start::Earliest).await.external_offsets();
    let mut input = input.join().await.unwrap();
    let control = input.control();
    assert_eq!(control.offsets_to_renew(), None);
    let batch = first_batch_from(&mut input, 0).await;
    let offsets = batch.offsets().unwrap();
    assert_eq!(control.offsets_to_renew(), None);
    batch.ack();
    assert_eq!(control.offsets_to_renew(), Some(offsets));
    let partition = steady_kafka::TopicPartition::new("t", 0);
    control.seek(&partition, 3).unwrap();
    assert_eq!(control.offsets_to_renew(), None);
}

/// Keeps the group's member from its coordinator until its offset has expired.
async fn lose_session_and_offset(cluster: &TestCluster) {
    let group = cluster.group("g");
    (cluster.wait_until("the commit", || group.committed("t") == [Some(1)])).await;
    let leader = group.offsets_partition().leader().unwrap();
    cluster.broker(leader).stop();
    sleep(300 * SECOND).await;
    group.delete_offset("t", 0);
    cluster.partition("t", 0).append(["meanwhile"]);
    cluster.broker(leader).start();
}

#[tokio::test(start_paused = true)]
async fn a_member_whose_offset_expired_with_its_session_goes_on_where_it_was() {
    for release in RELEASES {
        for start in [Start::Earliest, Start::Latest, Start::Committed] {
            let cluster = expiring(release);
            cluster.group("g").commit("t", 0, 0);
            cluster.partition("t", 0).append(["before"]);
            let mut consumer = member(&cluster, start).await.join().await.unwrap();
            take(&mut consumer, 1).await;
            lose_session_and_offset(&cluster).await;
            assert_eq!(drain(&mut consumer).await.0, ["meanwhile"], "{start:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pipe_whose_offset_expired_with_its_session_doubles_nothing() {
    let cluster = expiring(Release::V4_4);
    cluster.partition("t", 0).append(["before"]);
    let input = member(&cluster, Start::Earliest).await;
    let pipe = Pipe::new(input.stall_timeout(3600 * SECOND), "x").await;
    let mut pipe = pipe.unwrap();
    for is_first in [true, false] {
        let mut transaction = pipe.begin().await.unwrap().unwrap();
        while let Some(record) = transaction.next().await.unwrap() {
            let copy = Record::to("out").nullable_value(record.value());
            transaction.enqueue(copy).await.unwrap();
        }
        transaction.commit().await.unwrap();
        if is_first {
            lose_session_and_offset(&cluster).await;
        }
    }
    let copies = cluster.topic("out").committed_values();
    assert_eq!(copies, ["before", "meanwhile"]);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_made_anew_is_a_gap_however_long_it_was_gone() {
    for release in [Release::V0_11, Release::V2_8, Release::V4_4] {
        let cluster = cluster(release, 1);
        cluster.partition("t", 0).append(numbers(0..10));
        let builder = Consumer::builder(&cluster.client().await, "g", Start::Earliest);
        let mut consumer = builder.pattern("t").join().await.unwrap();
        take(&mut consumer, 1).await;
        cluster.topic("t").delete();
        sleep(100 * SECOND).await;
        cluster.topic("t").create(1);
        cluster.partition("t", 0).append(numbers(100..120));
        let control = consumer.control();
        problem(&control, steady_kafka::ProblemKind::Gap).await;
        let (values, errors) = drain(&mut consumer).await;
        assert_eq!(values, [""; 0], "{release:?}");
        assert_eq!(errors[0].kind(), ErrorKind::Gap, "{}", errors[0]);
        assert_eq!(cluster.group("g").committed("t"), [None]);
    }
}

#[tokio::test(start_paused = true)]
async fn closing_succeeds_if_only_a_renewal_fails() {
    let cluster = cluster(Release::V4_4, 1);
    let consumer = member(&cluster, Start::Latest).await.join().await.unwrap();
    sleep(SECOND).await;
    cluster.inject(Fault::lose_request(Api::OFFSET_COMMIT).always());
    sleep(100 * SECOND).await;
    consumer.close(DEADLINE).await.unwrap();
}
