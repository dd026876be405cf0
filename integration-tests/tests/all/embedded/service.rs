//! A user's service, tested with nothing but the public surface of the two crates.

use std::time::Duration;

use steady_kafka::admin::{Admin, NewTopic};
use steady_kafka::{Client, Consumer, ErrorKind, GroupProtocol, Outcome, Pipe, Record, Start};
use steady_kafka_testkit::{Api, Fault, TestCluster, TestError, TestRecord, code};
use tokio::time::{Instant, sleep};

use crate::consuming::{numbers, sorted};

/// Makes its own output topic, and copies orders there exactly once.
async fn billing(kafka: Client, id: &str, protocol: GroupProtocol) -> steady_kafka::Result<()> {
    let created = Admin::new(&kafka)
        .create_topics([NewTopic::new("invoices").replicas(3)])
        .await;
    match created.all() {
        Err(error) if error.code() != Some(code::TOPIC_ALREADY_EXISTS) => return Err(error),
        _ => {}
    }
    let orders = Consumer::builder(&kafka, "billing", Start::Earliest).topic("orders");
    let mut pipe = Pipe::new(orders.protocol(protocol), id).await?;
    while let Some(mut transaction) = pipe.begin().await? {
        while let Some(order) = transaction.next().await? {
            sleep(Duration::from_secs(1)).await;
            let invoice = Record::to("invoices").nullable_value(order.value());
            transaction.enqueue(invoice).await?;
        }
        transaction.commit().await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_crashes_is_replaced_when_its_session_ends() {
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        let cluster = TestCluster::builder().brokers(3).topic("orders", 2).build();
        cluster.partition("orders", 0).append(numbers(0..40));
        cluster.partition("orders", 1).append(numbers(40..80));
        cluster.inject(Fault::error(Api::PRODUCE, code::NOT_ENOUGH_REPLICAS).times(3));
        for id in ["a", "b"] {
            let client = cluster.client_builder().client_id(id).connect().await;
            tokio::spawn(billing(client.unwrap(), id, protocol));
        }
        let group = cluster.group("billing");
        let shares = || Vec::from_iter(group.members().iter().map(|m| m.partitions().len()));
        cluster
            .wait_until("both to work", || {
                shares() == [1, 1] && group.backlog("orders") < 70
            })
            .await;
        assert_eq!(group.protocol(), Some(protocol));

        cluster.inject(Fault::cut_off("a"));
        let crashed = Instant::now();
        cluster.wait_until("the takeover", || shares() == [2]).await;
        assert!(crashed.elapsed() > Duration::from_secs(30));
        assert_eq!(group.members()[0].client_id(), "b");
        cluster
            .wait_until("the rest", || group.backlog("orders") == 0)
            .await;
        assert_eq!(
            sorted(cluster.topic("invoices").committed_values()),
            numbers(0..80)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_with_more_replicas_than_brokers_is_refused_with_the_reason() {
    let cluster = TestCluster::builder().build();
    let started = billing(cluster.client().await, "a", GroupProtocol::Consumer).await;
    let error = started.unwrap_err().to_string();
    assert!(error.contains("has 1 broker"), "{error}");
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "in vain for the orders")]
async fn a_wait_that_cannot_end_fails_the_test() {
    let cluster = TestCluster::builder().topic("orders", 1).build();
    cluster.partition("orders", 0).append(["unread"]);
    let group = cluster.group("billing");
    cluster
        .wait_until("the orders", || group.backlog("orders") == 0)
        .await;
}

#[test]
fn a_message_can_be_made_for_a_handler() {
    let record = TestRecord::default()
        .with_key("")
        .with_header("h", "1")
        .with_null_header("h");
    let message = record
        .with_offset(41)
        .with_timestamp_millis(7)
        .to_message("orders", 3);
    assert_eq!(
        (message.topic(), message.partition(), message.offset()),
        ("orders", 3, 41)
    );
    assert_eq!((message.key(), message.value()), (Some(&b""[..]), None));
    assert_eq!(message.timestamp_millis(), Some(7));
    assert_eq!(
        Vec::from_iter(message.headers()),
        [(&b"h"[..], Some(&b"1"[..])), (b"h", None)]
    );
    assert_eq!(TestRecord::new("v").to_message("t", 0).timestamp(), None);
}

#[test]
fn an_error_can_be_made_for_the_code_that_handles_it() {
    let timeout = TestError::new(ErrorKind::Timeout).message("too slow");
    assert!(timeout.clone().build().is_retriable());
    assert!(timeout.clone().fatal().build().is_fatal());
    let unknown = timeout.outcome(Outcome::Unknown).build();
    assert_eq!(
        (unknown.outcome(), &*unknown.to_string()),
        (Outcome::Unknown, "too slow")
    );
}
