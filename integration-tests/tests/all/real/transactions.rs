//! Transactions on real brokers of each generation of the protocol, with kcat as witness.
//!
//! Each release gets one cluster, on which the stories run side by side where they can.

use std::time::Duration;

use steady_kafka::*;
use steady_kafka_client::internal::{self, CoordinatorKey};
use steady_kafka_integration_tests::*;
use steady_kafka_protocol::ApiKey;

const END_TXN: i16 = ApiKey::END_TXN.0;

async fn connect(kafka: &Cluster, name: &str) -> Client {
    let builder = Client::builder()
        .bootstrap(kafka.bootstrap())
        .client_id(name);
    builder.connect_timeout(PATIENCE).connect().await.unwrap()
}

async fn start(kafka: &Cluster, id: &str) -> TransactionalProducer {
    let builder = Producer::builder(&connect(kafka, id).await);
    builder.transactional(id).await.unwrap()
}

async fn send(transaction: &Transaction<'_>, topic: &str, value: &str) -> i64 {
    let stored = transaction.send(Record::to(topic).key(value).value(value));
    stored.await.unwrap().offset().unwrap()
}

async fn written<'a>(
    producer: &'a mut TransactionalProducer,
    topic: &str,
    value: &str,
) -> Transaction<'a> {
    let transaction = producer.begin().await.unwrap();
    send(&transaction, topic, value).await;
    transaction
}

/// Markers are written after a commit is answered, so the last value takes a moment to show.
async fn expect(kafka: &Cluster, topic: &str, values: &[&str]) {
    let mut seen = Vec::new();
    soon("the last commit to show", async || {
        seen = kafka.kcat().values(topic).await;
        seen.iter().any(|value| Some(&&**value) == values.last())
    })
    .await;
    assert_eq!(seen, values);
}

async fn a_failed_record_aborts(kafka: &Cluster) {
    let topic = kafka
        .topic("small")
        .config("max.message.bytes", 500)
        .create()
        .await;
    let mut producer = start(kafka, "failing").await;
    let transaction = written(&mut producer, &topic, "torn").await;
    transaction
        .enqueue(Record::to(&topic).value(&[0; 1000]))
        .await
        .unwrap();
    assert_eq!(
        transaction.commit().await.unwrap_err().kind(),
        ErrorKind::TooLarge
    );
    written(&mut producer, &topic, "next")
        .await
        .commit()
        .await
        .unwrap();
    expect(kafka, &topic, &["next"]).await;
}

async fn a_successor_fences(kafka: &Cluster) {
    let topic = kafka.fresh_topic("fenced", 1).await;
    let mut old = start(kafka, "twice").await;
    let doomed = written(&mut old, &topic, "old").await;
    let mut new = start(kafka, "twice").await;
    let kept = written(&mut new, &topic, "new").await;
    doomed
        .enqueue(Record::to(&topic).value("zombie"))
        .await
        .unwrap();
    let error = doomed.commit().await.unwrap_err();
    assert_eq!(
        (error.kind(), error.outcome()),
        (ErrorKind::Fenced, Outcome::NotStored)
    );
    assert!(old.begin().await.unwrap_err().is_fatal());
    kept.commit().await.unwrap();
    expect(kafka, &topic, &["new"]).await;
}

async fn offsets_are_refused_unless_they_can_be_fenced(kafka: &Cluster) {
    let topic = kafka.fresh_topic("offsets", 1).await;
    kafka.kcat().produce(&topic, ["a", "b"]).await;
    let (client, mut producer) = (
        connect(kafka, "member").await,
        start(kafka, "offsets").await,
    );
    let member = Consumer::builder(&client, &topic, Start::Earliest).topic(&topic);
    let mut member = member.external_offsets().join().await.unwrap();
    let batch = loop {
        match in_time("an event", member.next_event()).await.unwrap() {
            Some(Event::Assigned(assigned)) => {
                let control = member.control();
                control
                    .seek(&assigned.partitions()[0], Position::Offset(0))
                    .unwrap();
            }
            Some(Event::Batch(batch)) => break batch,
            other => panic!("{other:?}"),
        }
    };
    let mut commit = async |offsets| {
        let transaction = producer.begin().await.unwrap();
        transaction.add_offsets(offsets);
        transaction.commit().await.map_err(|error| error.kind())
    };
    let unfenced = GroupOffsets::new(&topic).offset(&topic, 0, 2);
    assert_eq!(commit(unfenced.clone()).await, Err(ErrorKind::Config));
    assert_eq!(kafka.committed(&topic, &topic).await, [None]);
    let expected = match kafka.version() {
        V0_11 => Err(ErrorKind::Unsupported),
        _ => Ok(()),
    };
    assert_eq!(commit(batch.offsets().unwrap()).await, expected);
    batch.ack();
    member.close(PATIENCE).await.unwrap();
    assert_eq!(commit(unfenced).await, Ok(()));
    soon("the offset", async || {
        kafka.committed(&topic, &topic).await == [Some(2)]
    })
    .await;
}

async fn the_log_ends_at_the_high_watermark_behind_an_open_transaction(kafka: &Cluster) {
    let topic = kafka.fresh_topic("ends", 1).await;
    let (client, mut producer) = (connect(kafka, "ends").await, start(kafka, "ends").await);
    kafka.kcat().produce(&topic, ["before"]).await;
    let open = written(&mut producer, &topic, "open").await;
    kafka.kcat().produce(&topic, ["behind"]).await;
    let member = |group: &str| Consumer::builder(&client, group, Start::Earliest).topic(&topic);
    let consuming = async {
        let mut consumer = member("ending").stop_at_end().join().await.unwrap();
        let mut offsets = Vec::new();
        while let Some(delivery) = in_time("a record", consumer.recv()).await.unwrap() {
            offsets.push(delivery.offset());
            delivery.ack();
        }
        offsets
    };
    let seeking = async {
        let mut consumer = member("seeking").join().await.unwrap();
        let (control, at) = (consumer.control(), TopicPartition::new(&topic, 0));
        drop(in_time("a record", consumer.recv()).await.unwrap());
        control.seek(&at, 4).unwrap();
        let error = in_time("the gap", consumer.recv()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Gap);
        control.commit().await.unwrap();
        assert_eq!(kafka.committed("seeking", &topic).await, [Some(0)]);
        control.seek(&at, 3).unwrap();
        consumer.close(PATIENCE).await.unwrap();
        assert_eq!(kafka.committed("seeking", &topic).await, [Some(3)]);
        open.commit().await.unwrap();
    };
    let (read, consumed, ()) = tokio::join!(read(&client, &topic, 0), consuming, seeking);
    assert!(read.iter().map(|(offset, _)| *offset).eq(0..3), "{read:?}");
    assert_eq!(consumed, [0, 1, 2]);
}

async fn read(client: &Client, topic: &str, from: i64) -> Vec<(i64, String)> {
    let builder = Reader::builder(client).partition_from(topic, 0, Position::Offset(from));
    let (mut reader, mut seen) = (builder.stop_at_end().open().await.unwrap(), Vec::new());
    while let Some(message) = in_time("a record", reader.recv()).await.unwrap() {
        let value = String::from_utf8_lossy(message.value().unwrap());
        seen.push((message.offset(), value.into_owned()));
    }
    seen
}

async fn reading_agrees_with_kcat_from_every_offset(kafka: &Cluster, topic: &str) -> usize {
    let records = kafka.kcat().consume(topic).await.into_iter();
    let expected: Vec<_> = records.map(|r| (r.offset, r.value.unwrap())).collect();
    assert!(expected.iter().all(|(_, value)| value.starts_with("kept")));
    let client = connect(kafka, "reader").await;
    for from in 0..kafka.end_offsets(topic).await[0] {
        let rest = expected.iter().filter(|(offset, _)| *offset >= from);
        assert_eq!(
            read(&client, topic, from).await,
            Vec::from_iter(rest.cloned())
        );
    }
    expected.len()
}

async fn interleaved_and_compacted_logs_read_right(kafka: &Cluster) {
    let (mut a, mut b) = (start(kafka, "a").await, start(kafka, "b").await);
    let plain = kafka.fresh_topic("interleaved", 1).await;
    let compacted = (kafka.topic("compacted").config("cleanup.policy", "compact"))
        .config("segment.ms", 100)
        .config("min.cleanable.dirty.ratio", 0.0)
        .config("delete.retention.ms", 0);
    let compacted = compacted.create().await;
    for topic in [&plain, &compacted] {
        for round in 0..2 {
            let (long, short) = if round == 0 {
                (&mut a, &mut b)
            } else {
                (&mut b, &mut a)
            };
            let aborted = written(long, topic, "aborted").await;
            written(short, topic, "kept").await.commit().await.unwrap();
            written(short, topic, "aborted")
                .await
                .abort()
                .await
                .unwrap();
            let kept = written(short, topic, &format!("kept {round}")).await;
            send(&aborted, topic, "aborted").await;
            aborted.abort().await.unwrap();
            send(&kept, topic, "kept").await;
            kept.commit().await.unwrap();
        }
    }
    expect(
        kafka,
        &plain,
        &["kept", "kept 0", "kept", "kept", "kept 1", "kept"],
    )
    .await;
    assert_eq!(
        reading_agrees_with_kcat_from_every_offset(kafka, &plain).await,
        6
    );

    let everything = kafka
        .kcat()
        .args(["-X", "isolation.level=read_uncommitted"]);
    soon("the cleaner", async || {
        let is_clean = !everything
            .values(&compacted)
            .await
            .contains(&"aborted".into());
        // A write rolls the segment, which lets the cleaner at it.
        kafka
            .kcat()
            .args(["-K", ":"])
            .produce(&compacted, ["k:kept last"])
            .await;
        is_clean
    })
    .await;
    let client = connect(kafka, "reader").await;
    // The cleaner is still at work, and may remove any record whose key repeats.
    let is_lasting = |(_, value): &(i64, String)| value == "kept 0" || value == "kept 1";
    let witnessed = kafka.kcat().consume(&compacted).await.into_iter();
    let lasting: Vec<_> = witnessed
        .map(|r| (r.offset, r.value.unwrap()))
        .filter(is_lasting)
        .collect();
    assert_eq!(lasting.len(), 2);
    for from in 0..20 {
        let seen = read(&client, &compacted, from).await;
        assert!(seen.iter().all(|(_, value)| value.starts_with("kept")));
        let rest = lasting.iter().filter(|(offset, _)| *offset >= from);
        assert!(seen.iter().filter(|record| is_lasting(record)).eq(rest));
    }
}

/// Makes the producer give up on a request that a relay holds, and returns that.
async fn stranded(kafka: &Cluster, key: i16, action: impl Future) -> Vec<Held> {
    let mut held: Vec<_> = kafka.relays().map(|relay| relay.hold_next(key)).collect();
    let cut = async {
        let caught = held.iter_mut().map(|held| Box::pin(held.caught()));
        futures::future::select_all(caught).await;
        kafka.relays().for_each(Relay::heal);
    };
    tokio::join!(action, cut);
    held
}

async fn impatient(kafka: &Cluster, id: &str) -> ProducerBuilder {
    let builder = Client::builder().bootstrap(kafka.bootstrap()).client_id(id);
    let client = builder.request_timeout(Duration::from_secs(2)).connect();
    Producer::builder(&client.await.unwrap())
}

async fn late_requests_harm_no_later_transaction(kafka: &Cluster) {
    let topic = kafka.fresh_topic("late", 1).await;
    let mut producer = impatient(kafka, "late")
        .await
        .transactional("late")
        .await
        .unwrap();
    let first = written(&mut producer, &topic, "first").await;
    let late = stranded(kafka, END_TXN, async { first.commit().await.unwrap() }).await;
    let second = written(&mut producer, &topic, "torn").await;
    drop(late);
    // Time for the late commit to do its harm, if it can.
    kafka.kcat().values(&topic).await;
    let late = stranded(
        kafka,
        key::PRODUCE,
        second.enqueue(Record::to(&topic).value("torn")),
    )
    .await;
    second.abort().await.unwrap();
    drop(late);
    kafka.kcat().values(&topic).await;
    written(&mut producer, &topic, "last")
        .await
        .commit()
        .await
        .unwrap();
    expect(kafka, &topic, &["first", "last"]).await;
}

/// Nothing is aborted before the producer asks for its next epoch, so a crash then tears nothing.
async fn a_write_that_lands_during_its_abort_is_aborted_too(kafka: &Cluster) {
    let topic = kafka.fresh_topic("between", 1).await;
    let builder = Producer::builder(&connect(kafka, "between").await);
    let mut producer = builder.transactional("between").await.unwrap();
    let transaction = written(&mut producer, &topic, "aborted").await;
    let enqueued = transaction.enqueue(Record::to(&topic).value("late"));
    let late = stranded(kafka, key::PRODUCE, enqueued).await;
    let abort = async { drop(transaction.abort()) };
    let next_epoch = stranded(kafka, key::INIT_PRODUCER_ID, abort).await;
    assert_eq!(kafka.end_offsets(&topic).await, [1], "there is no marker");
    drop(late);
    soon("the late write", async || {
        kafka.end_offsets(&topic).await == [2]
    })
    .await;
    drop(next_epoch);
    let next = written(&mut producer, &topic, "next").await;
    next.commit().await.unwrap();
    expect(kafka, &topic, &["next"]).await;
}

/// Only transaction version 2 tells the producer its next epoch.
async fn the_coordinators_timeout_aborts(kafka: &Cluster) {
    let topic = kafka.fresh_topic("expired", 1).await;
    let builder = Producer::builder(&connect(kafka, "expired").await);
    let builder = builder.transaction_timeout(Duration::from_secs(12));
    let mut producer = builder.transactional("expired").await.unwrap();
    let transaction = written(&mut producer, &topic, "expired").await;
    let held = stranded(kafka, END_TXN, async { drop(transaction.commit()) }).await;
    soon("the marker", async || {
        kafka.end_offsets(&topic).await == [2]
    })
    .await;
    drop(held);
    let error = producer.outcome().await.unwrap_err();
    assert_eq!(error.outcome(), Outcome::NotStored, "{error:?}");
    assert_eq!(error.is_fatal(), kafka.version() != V4_4, "{error:?}");
    if error.is_fatal() {
        assert_eq!(error.kind(), ErrorKind::Fenced);
        producer = start(kafka, "expired").await;
    }
    written(&mut producer, &topic, "next")
        .await
        .commit()
        .await
        .unwrap();
    expect(kafka, &topic, &["next"]).await;
}

async fn a_pipe_is_exact_through_lost_replies_and_a_dead_coordinator(kafka: &Cluster) {
    let replicas = kafka.relays().count() as i16;
    let topic = |name| kafka.topic(name).partitions(2).replicas(replicas).create();
    let (input, output) = (topic("in").await, topic("out").await);
    let numbers: Vec<_> = (0..400).map(|n| format!("{n:03}")).collect();
    kafka.kcat().produce(&input, &numbers).await;
    for relay in kafka.relays() {
        let mut counts = [0; 32];
        relay.on_each(move |request| {
            let is_write = request.client_id == "pipe" && matches!(request.key, 0 | 22..=28);
            let count = counts.get_mut(request.key as usize).filter(|_| is_write)?;
            *count += 1;
            (*count % 4 == 1).then_some(Fault::LoseReply)
        });
    }
    let client = connect(kafka, "pipe").await;
    let consumer = Consumer::builder(&client, "g", Start::Earliest).topic(&*input);
    let consumer = consumer.stall_timeout(PATIENCE).stop_at_end();
    let producer = Producer::builder(&client).allow_unfenced_offsets(kafka.version() == V0_11);
    let pipe = Pipe::with_producer(consumer, producer.transactional("pipe").await.unwrap());
    let (mut pipe, mut round) = (pipe.await.unwrap(), 0);
    while let Some(mut transaction) = in_time("a transaction", pipe.begin()).await.unwrap() {
        for _ in 0..40 {
            let Some(message) = transaction.next().await.unwrap() else {
                break;
            };
            let value = message.value().unwrap();
            let record = Record::to(&output).key(value).value(value);
            transaction.enqueue(record).await.unwrap();
        }
        round += 1;
        if round == 4 {
            let key = CoordinatorKey::Transaction("pipe".into());
            let broker = internal::cluster(&client).find_coordinator(&key).await;
            let commit = transaction.commit();
            let death = async {
                let broker = broker.unwrap().id.0;
                kafka.kill(broker).await;
                if replicas == 1 {
                    kafka.restart(broker).await;
                }
            };
            tokio::join!(commit, death).0.unwrap();
        } else if round % 3 != 0 {
            transaction.commit().await.unwrap();
        }
    }
    pipe.close(PATIENCE).await.unwrap();
    let mut seen = Vec::new();
    soon("the last commit to show", async || {
        seen = kafka.kcat().values(&output).await;
        seen.len() >= numbers.len()
    })
    .await;
    seen.sort();
    assert_eq!(seen, numbers);
}

async fn stories(version: Version, brokers: i32) {
    let kafka = (Cluster::builder(version).size(brokers).relayed())
        .property(
            "transaction.abort.timed.out.transaction.cleanup.interval.ms",
            200,
        )
        .property("log.cleaner.backoff.ms", 200);
    let kafka = &kafka.start().await;
    tokio::join!(
        a_failed_record_aborts(kafka),
        a_successor_fences(kafka),
        offsets_are_refused_unless_they_can_be_fenced(kafka),
        interleaved_and_compacted_logs_read_right(kafka),
        the_log_ends_at_the_high_watermark_behind_an_open_transaction(kafka),
    );
    late_requests_harm_no_later_transaction(kafka).await;
    // In transaction version 2 the abort itself raises the epoch (KIP-890).
    if version <= V2_8 {
        a_write_that_lands_during_its_abort_is_aborted_too(kafka).await;
    }
    the_coordinators_timeout_aborts(kafka).await;
    a_pipe_is_exact_through_lost_replies_and_a_dead_coordinator(kafka).await;
    let adds: usize = kafka
        .relays()
        .map(|r| r.count(ApiKey::ADD_PARTITIONS_TO_TXN.0))
        .sum();
    assert_eq!(
        adds == 0,
        version == V4_4,
        "only 4.x has transaction version 2"
    );
}

#[tokio::test]
async fn nothing_is_lost_doubled_or_torn_on_0_11() {
    stories(V0_11, 1).await;
}

#[tokio::test]
async fn nothing_is_lost_doubled_or_torn_on_2_8() {
    stories(V2_8, 2).await;
}

#[tokio::test]
async fn nothing_is_lost_doubled_or_torn_on_4_4() {
    stories(V4_4, 1).await;
}
