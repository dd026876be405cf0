//! What keeps a replaced member, or a write of an aborted transaction, from taking effect.

use steady_kafka::*;
use steady_kafka_integration_tests::{soon, within};
use steady_kafka_testkit::{Api, Fault, Release, TestCluster};

use super::transactions::is_open;
use crate::consuming::{SECOND, first_batch_from};

fn cluster(release: Release) -> TestCluster {
    let cluster = TestCluster::builder().release(release);
    let cluster = cluster.topic("in", 1).topic("out", 1).build();
    cluster.partition("in", 0).append(["a", "b"]);
    cluster
}

fn member(client: &Client) -> ConsumerBuilder {
    Consumer::builder(client, "g", Start::Earliest).topic("in")
}

async fn start(client: &Client) -> TransactionalProducer {
    Producer::builder(client).transactional("x").await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_pipe_before_2_5_is_refused_before_it_joins_its_group() {
    let cluster = cluster(Release::V0_11);
    let error = Pipe::new(member(&cluster.client().await), "x")
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("allow.unfenced.offsets"));
    assert!(cluster.group("g").members().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_record_whose_partition_went_to_another_member_gives_no_offsets() {
    for release in [Release::V2_8, Release::V4_4] {
        let cluster = cluster(release);
        let client = cluster.client_builder().client_id("replaced").connect();
        let replaced = member(&client.await.unwrap()).external_offsets();
        let mut replaced = replaced.join().await.unwrap();
        let delivery = first_batch_from(&mut replaced, 0).await;
        let earlier = delivery.offsets().unwrap();

        cluster.inject(Fault::cut_off("replaced"));
        let (group, client) = (cluster.group("g"), cluster.client().await);
        group.expel(group.members()[0].id());
        let mut successor = member(&client).join().await.unwrap();
        crate::consuming::take(&mut successor, 2).await;
        successor.control().commit().await.unwrap();
        cluster.clear_faults();
        let has_rejoined = async || group.members().len() == 2 && group.is_stable();
        within(300 * SECOND, "the member to rejoin", has_rejoined).await;

        let error = delivery.offsets().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnknownPartition);
        let mut producer = start(&client).await;
        let transaction = producer.begin().await.unwrap();
        transaction.add_offsets(earlier);
        transaction.commit().await.unwrap_err();
        assert_eq!(group.committed("in"), [Some(2)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_commits_by_itself_gives_no_offsets() {
    let cluster = cluster(Release::V4_4);
    let mut consumer = member(&cluster.client().await).join().await.unwrap();
    let delivery = consumer.recv().await.unwrap().unwrap();
    assert_eq!(delivery.offsets().unwrap_err().kind(), ErrorKind::Config);
}

#[tokio::test(start_paused = true)]
async fn stable_offsets_wait_for_the_transaction_that_is_changing_them() {
    let (cluster, at) = (cluster(Release::V4_4), TopicPartition::new("in", 0));
    let client = cluster.client().await;
    let mut producer = start(&client).await;
    let transaction = producer.begin().await.unwrap();
    transaction.add_offsets(GroupOffsets::new("g").offset("in", 0, 2));
    cluster.inject(Fault::delay_request(Api::END_TXN, 5 * SECOND));
    let (committed, offsets) = tokio::join!(transaction.commit(), async {
        soon("the commit to leave", async || {
            cluster.pending_faults() == 0
        })
        .await;
        (admin::Admin::new(&client).stable_group_offsets("g", [at.clone()])).await
    });
    committed.unwrap();
    assert_eq!(offsets.unwrap(), [(at, 2)].into());
}

#[tokio::test(start_paused = true)]
async fn a_write_that_lands_while_its_transaction_is_being_aborted_is_aborted_too() {
    for release in [Release::V0_11, Release::V2_8] {
        let cluster = cluster(release);
        let mut producer = start(&cluster.client().await).await;
        let transaction = producer.begin().await.unwrap();
        transaction
            .send(Record::to("out").value("aborted"))
            .await
            .unwrap();
        cluster.inject(Fault::delay_request(Api::PRODUCE, 5 * SECOND));
        transaction
            .enqueue(Record::to("out").value("late"))
            .await
            .unwrap();
        soon("the write to leave", async || cluster.pending_faults() == 0).await;
        cluster.inject(Fault::delay_request(Api::INIT_PRODUCER_ID, 10 * SECOND));
        transaction.abort().await.unwrap();
        assert_eq!(cluster.partition("out", 0).values(), ["aborted", "late"]);
        assert!(!is_open(&cluster, "out"));

        let transaction = producer.begin().await.unwrap();
        transaction
            .send(Record::to("out").value("next"))
            .await
            .unwrap();
        transaction.commit().await.unwrap();
        assert_eq!(cluster.topic("out").committed_values(), ["next"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_abort_ends_though_the_topic_of_an_unanswered_write_was_deleted() {
    let cluster = cluster(Release::V2_8);
    let mut producer = start(&cluster.client().await).await;
    let transaction = producer.begin().await.unwrap();
    cluster.inject(Fault::delay_request(Api::PRODUCE, 20 * SECOND));
    transaction
        .enqueue(Record::to("out").value("late"))
        .await
        .unwrap();
    soon("the write to leave", async || cluster.pending_faults() == 0).await;
    cluster.topic("out").delete();
    transaction.abort().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_meets_the_loss_of_its_partitions_is_not_fenced() {
    let cluster = cluster(Release::V2_8);
    let mut consumer = member(&cluster.client().await).join().await.unwrap();
    crate::consuming::take(&mut consumer, 2).await;
    let group = cluster.group("g");
    group.expel(group.members()[0].id());
    let error = consumer.control().commit().await.unwrap_err();
    assert_eq!(
        (error.kind(), error.is_fatal()),
        (ErrorKind::UnknownPartition, false)
    );
}
