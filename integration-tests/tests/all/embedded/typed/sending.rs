use steady_kafka::codec::I32;
use steady_kafka::*;
use steady_kafka_integration_tests::within;
use steady_kafka_testkit::{TestCluster, TestRecord};
use tokio::time::{Instant, sleep};

use super::*;

async fn start() -> (TestCluster, Client, Framed) {
    let cluster = TestCluster::builder()
        .topic("in", 1)
        .topic("out", 1)
        .build();
    let client = cluster.client().await;
    (cluster, client, Framed::default())
}

fn committed(cluster: &TestCluster) -> Vec<String> {
    let records = cluster.topic("out").committed_records();
    records.iter().map(TestRecord::text).collect()
}

fn kinds(problems: &[Problem]) -> Vec<ProblemKind> {
    problems.iter().map(Problem::kind).collect()
}

#[tokio::test(start_paused = true)]
async fn keys_values_nulls_and_headers_go_both_ways() {
    let (cluster, client, codec) = start().await;
    let producer = Producer::builder(&client).build().unwrap();
    let out = producer.typed("out", I32, codec.clone()).await.unwrap();
    out.enqueue(&1, "one").await.unwrap();
    out.delete(&1).await.unwrap();
    let record = out.record().value("").timestamp_millis(7);
    let record = record.header(FRAMING, "copied").header("trace", "t");
    out.send_record(record).await.unwrap();

    let last = cluster.partition("out", 0).records().pop().unwrap();
    let headers = [("trace", Some(&b"t"[..])), (FRAMING, Some(b"value"))];
    assert_eq!(Vec::from_iter(last.headers()), headers);
    assert_eq!(last.timestamp_millis(), Some(7));
    let consumer = Consumer::builder(&client, "g", Start::Earliest).topic("out");
    let mut consumer = consumer.join().await.unwrap();
    for (key, value) in [(Some(1), Some("one")), (Some(1), None), (None, Some(""))] {
        let delivery = consumer.recv().await.unwrap().unwrap();
        let decoded = delivery.decode(&I32, &codec).await.unwrap();
        assert_eq!(decoded.into_parts(), (key, value.map(String::from)));
        delivery.ack();
    }

    let in_seconds = Some(1_700_000_000);
    let copy = out.record().original_timestamp_millis(in_seconds);
    out.send_record(copy).await.unwrap();
    let last = cluster.partition("out", 0).records().pop().unwrap();
    assert_eq!(last.timestamp_millis(), in_seconds);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_value_and_a_wrong_setup_fail_at_once() {
    let (cluster, client, codec) = start().await;
    let (producer, started) = (Producer::builder(&client).build().unwrap(), Instant::now());
    let out = producer.typed("out", Utf8, codec.clone()).await.unwrap();
    let error = out.send("k", "bad").await.unwrap_err();
    assert_eq!(
        (error.kind(), error.topic()),
        (ErrorKind::Invalid, Some("out"))
    );
    codec.set(Service::Denying);
    let error = producer.typed("out", codec, Utf8).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied);
    assert!(started.elapsed() < SECOND && committed(&cluster).is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_waited_out_and_shown_in_health() {
    for outage in [Service::Refusing, Service::Silent] {
        let (cluster, client, codec) = start().await;
        let producer = Producer::builder(&client).build().unwrap();
        let out = producer.typed("out", Utf8, codec.clone()).await.unwrap();
        codec.set(outage);
        let [cancelled, kept] = ["cancelled", "kept"].map(|value| {
            let out = out.clone();
            tokio::spawn(async move { out.send("k", value).await })
        });
        sleep(SECOND).await;
        assert!(producer.health().is_healthy());
        sleep(9 * SECOND).await;
        cancelled.abort();
        cancelled.await.unwrap_err();
        let health = producer.health();
        assert_eq!(kinds(health.problems()), [ProblemKind::RegistryUnavailable]);
        assert_eq!(health.problems()[0].age(), 10 * SECOND);
        codec.set(Service::Up);
        kept.await.unwrap().unwrap();
        assert!(producer.health().is_healthy());
        assert_eq!(committed(&cluster), ["kept"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_that_lasts_ends_a_check_and_a_send_at_their_deadlines() {
    for outage in [Service::Refusing, Service::Silent] {
        let (_cluster, client, codec) = start().await;
        let producer = Producer::builder(&client).build().unwrap();
        let out = producer.typed("out", Utf8, codec.clone()).await.unwrap();
        codec.set(outage);
        let started = Instant::now();
        let check = producer.typed("out", Utf8, codec).await.unwrap_err();
        assert_eq!(started.elapsed().as_secs(), 30);
        let send = out.send("k", "v").await.unwrap_err();
        assert_eq!(started.elapsed().as_secs(), 30 + 120);
        let hurried = out.record().value("v").deadline(2 * SECOND);
        let hurried = out.send_record(hurried).await.unwrap_err();
        assert_eq!(started.elapsed().as_secs(), 30 + 120 + 2);
        for error in [check, send, hurried] {
            assert!(error.kind() == ErrorKind::Unavailable && error.is_retriable());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_a_codec_counts_against_the_deadline_of_its_record() {
    let (cluster, client, codec) = start().await;
    let producer = Producer::builder(&client).build().unwrap();
    let out = producer.typed("out", Utf8, codec.clone()).await.unwrap();
    codec.set(Service::Silent);
    cluster.brokers().for_each(|broker| broker.stall());
    let (started, record) = (Instant::now(), out.record().deadline(5 * SECOND));
    let (sent, ()) = tokio::join!(out.send_record(record.value("v")), async {
        sleep(4 * SECOND).await;
        codec.set(Service::Up);
    });
    assert_eq!(sent.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(started.elapsed().as_secs(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_does_not_encode_aborts_its_transaction() {
    let (cluster, client, codec) = start().await;
    let mut producer = Producer::builder(&client).transactional("t").await.unwrap();
    let out = producer.typed("out", Utf8, codec).await.unwrap();
    for (second, is_committed) in [("bad", false), ("good", true)] {
        let transaction = producer.begin().await.unwrap();
        let sent = transaction.send_typed(out.record().value("first")).await;
        sent.unwrap();
        let _ = transaction.enqueue_typed(out.record().value(second)).await;
        assert_eq!(transaction.commit().await.is_ok(), is_committed);
    }
    assert_eq!(committed(&cluster), ["first", "good"]);
}

#[tokio::test(start_paused = true)]
async fn a_pipe_rides_out_an_outage_that_is_longer_than_its_transactions() {
    let (cluster, client, codec) = start().await;
    cluster.partition("in", 0).append(["a", "b"]);
    let input = Consumer::builder(&client, "g", Start::Earliest).topic("in");
    let mut pipe = Pipe::new(input, "t").await.unwrap();
    let out = pipe.typed("out", Utf8, codec.clone()).await.unwrap();
    let control = pipe.control();
    codec.set(Service::Refusing);
    let running = tokio::spawn(async move {
        loop {
            let mut transaction = match pipe.begin().await {
                Ok(Some(transaction)) => transaction,
                Ok(None) => return Ok::<_, Error>(()),
                Err(error) if error.kind() == ErrorKind::Stalled => continue,
                Err(error) => panic!("{error}"),
            };
            while let Some(message) = transaction.next().await? {
                let text = message.decode_value(&Utf8).await?;
                let record = out.record().nullable_value(text.as_deref());
                transaction.enqueue_typed(record).await?;
            }
            transaction.commit().await?;
        }
    });
    sleep(20 * SECOND).await;
    let health = control.health();
    assert_eq!(kinds(health.problems()), [ProblemKind::RegistryUnavailable]);
    sleep(600 * SECOND).await;
    assert!(!running.is_finished(), "{:?}", running.await);
    codec.set(Service::Up);
    within(HOUR, "the output", async || committed(&cluster).len() >= 2).await;
    within(HOUR, "health", async || {
        control.health().problems().is_empty()
    })
    .await;
    control.shutdown(SECOND);
    running.await.unwrap().unwrap();
    assert_eq!(committed(&cluster), ["a", "b"]);
}
