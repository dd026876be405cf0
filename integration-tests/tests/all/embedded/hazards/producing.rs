//! Sequences, epochs and buffers, where a mistake doubles or drops a record.

use steady_kafka::{Compression, Outcome, Producer, Record};
use steady_kafka_protocol::messages::*;
use steady_kafka_protocol::{ErrorCode, ProducerEpoch};
use steady_kafka_testkit::{Api, Fault, Release, TestCluster};
use tokio::time::{sleep, timeout};

use super::proxy::Proxy;
use super::*;
use crate::consuming::*;

fn to(partition: i32, value: &str) -> Record<'_> {
    Record::to("t").partition(partition).value(value)
}

#[tokio::test(start_paused = true)]
async fn a_batch_whose_answer_is_omitted_or_doubled_is_sent_again_byte_for_byte() {
    let cluster = filled(Release::V4_4, 0);
    let (proxy, mut round) = (Proxy::to(&cluster), 0);
    proxy.rewrite::<ProduceRequest>(move |_, reply| {
        let answers = &mut reply.responses[0].partition_responses;
        round += 1;
        match round {
            1 => answers.clear(),
            2 => answers.push(produce::ResponsePartition {
                base_offset: 77,
                ..answers[0].clone()
            }),
            3 => answers[0].index = 9,
            _ => {}
        }
    });
    let builder = Producer::builder(&proxy.client().await);
    let producer = builder.compression(Compression::Gzip).build().unwrap();
    assert_eq!(producer.send(to(0, "v")).await.unwrap().offset(), Some(0));
    assert_eq!(cluster.partition("t", 0).values(), ["v"]);
    let asked = proxy.asked::<ProduceRequest>();
    assert_eq!((asked.len(), asked[0].request.acks), (4, -1));
    assert!(asked.iter().all(|again| again.request == asked[0].request));
}

#[tokio::test(start_paused = true)]
async fn the_sequence_of_a_cancelled_or_expired_send_goes_to_no_other_record() {
    let timed_out = Fault::error_after_storing(ErrorCode::REQUEST_TIMED_OUT.0);
    for fault in [Fault::lose_reply(Api::PRODUCE), timed_out] {
        for patience in [SECOND, 600 * SECOND] {
            let cluster = filled(Release::V4_4, 0);
            let producer = Producer::builder(&cluster.client().await).build().unwrap();
            cluster.inject(fault.clone().always());
            if let Ok(result) = timeout(patience, producer.send(to(0, "0"))).await {
                assert_eq!(result.unwrap_err().outcome(), Outcome::Unknown);
            }
            cluster.clear_faults();
            assert_eq!(producer.send(to(0, "1")).await.unwrap().offset(), Some(1));
            assert_eq!(cluster.partition("t", 0).values(), numbers(0..2));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_epoch_in_one_partition_does_not_double_a_batch_in_doubt_in_another() {
    for code in [
        ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
        ErrorCode::UNKNOWN_PRODUCER_ID,
    ] {
        let cluster = TestCluster::builder().brokers(2).topic("t", 2).build();
        let producer = Producer::builder(&cluster.client().await).build().unwrap();
        for partition in 0..2 {
            producer.send(to(partition, "0")).await.unwrap();
        }
        cluster.inject(Fault::lose_reply(Api::PRODUCE).at_broker(1).always());
        let in_doubt = producer.enqueue(to(1, "1")).await.unwrap();
        sleep(SECOND).await;
        cluster.inject(Fault::partition_error(Api::PRODUCE, "t", 0, code.0));
        producer.send(to(0, "1")).await.unwrap();
        assert_eq!(
            (cluster.pending_faults(), in_doubt.is_settled()),
            (1, false)
        );
        cluster.clear_faults();
        assert_eq!(in_doubt.await.unwrap().offset(), Some(1));
        for partition in 0..2 {
            assert_eq!(cluster.partition("t", partition).values(), numbers(0..2));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn clones_and_failures_take_no_new_producer_id_until_the_epochs_run_out() {
    let cluster = filled(Release::V4_4, 0);
    cluster.topic("t").set_config("max.message.bytes", 500);
    let (proxy, mut first) = (Proxy::to(&cluster), Some(ProducerEpoch(i16::MAX - 10)));
    proxy.rewrite::<InitProducerIdRequest>(move |_, reply| {
        reply.producer_epoch = first.take().unwrap_or(reply.producer_epoch);
    });
    let producer = Producer::builder(&proxy.client().await).build().unwrap();
    for (failures, value) in (1..).zip(numbers(0..15)) {
        let clone = producer.clone();
        clone.send(to(0, &"x".repeat(1000))).await.unwrap_err();
        clone.send(to(0, &value)).await.unwrap();
        assert_eq!(
            count(&cluster, Api::INIT_PRODUCER_ID),
            if failures <= 10 { 1 } else { 2 }
        );
    }
    assert_eq!(cluster.partition("t", 0).values(), numbers(0..15));
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_expires_half_written_is_not_overwritten_by_the_next() {
    let cluster = filled(Release::V4_4, 0);
    let client = cluster
        .client_builder()
        .request_timeout(600 * SECOND)
        .connect();
    let builder = Producer::builder(&client.await.unwrap());
    let producer = builder.delivery_timeout(10 * SECOND).build().unwrap();
    let values = ["a", "b", "c"].map(|letter| letter.repeat(900_000));
    producer.send(to(0, &values[0])).await.unwrap();
    cluster.broker(0).stall();
    let error = producer.send(to(0, &values[1])).await.unwrap_err();
    assert_eq!(error.outcome(), Outcome::Unknown);
    let next = producer.enqueue(to(0, &values[2])).await.unwrap();
    sleep(SECOND).await;
    cluster.broker(0).resume();
    next.await.unwrap();
    assert!(cluster.partition("t", 0).values() == values);
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_that_is_still_ending_a_transaction_is_waited_for() {
    let cluster = filled(Release::V2_8, 0);
    for api in [
        Api::INIT_PRODUCER_ID,
        Api::ADD_PARTITIONS_TO_TXN,
        Api::END_TXN,
    ] {
        cluster.inject(Fault::error(api, ErrorCode::CONCURRENT_TRANSACTIONS.0).times(5));
    }
    let builder = Producer::builder(&cluster.client().await);
    let mut producer = builder.transactional("x").await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.send(to(0, "v")).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(cluster.pending_faults(), 0);
    assert_eq!(cluster.topic("t").committed_records().len(), 1);
}
