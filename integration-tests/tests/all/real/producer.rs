//! What the producer writes to real brokers, as other clients read it.

use std::ops::Range;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use steady_kafka::*;
use steady_kafka_integration_tests::*;

async fn builder(kafka: &Cluster) -> ProducerBuilder {
    let client = Client::builder().bootstrap(kafka.bootstrap()).connect();
    Producer::builder(&client.await.unwrap())
}

/// Values of 90 bytes.
fn numbers(range: Range<usize>) -> Vec<String> {
    range.map(|n| format!("{n:0>90}")).collect()
}

async fn enqueue_all(producer: &Producer, topic: &str, values: &[String]) -> Vec<Receipt> {
    let mut receipts = Vec::new();
    for value in values {
        receipts.push(
            producer
                .enqueue(Record::to(topic).value(value))
                .await
                .unwrap(),
        );
    }
    receipts
}

/// The codec of the first batch on a broker's disk.
fn codec_on_disk(kafka: &Cluster, topic: &str) -> usize {
    let log = std::fs::read(kafka.dir().join(format!("data-0/{topic}-0/{:020}.log", 0))).unwrap();
    usize::from(log[if log[16] == 2 { 22 } else { 17 }] & 7)
}

async fn kcat_reads_every_codec_and_feature(version: Version) {
    use Compression::{Gzip, Lz4, Snappy, Zstd};
    let kafka = Cluster::shared(version).await;
    for (number, compression) in [Compression::None, Gzip, Snappy, Lz4, Zstd]
        .into_iter()
        .enumerate()
    {
        let topic = kafka.fresh_topic("codec", 1).await;
        let producer = builder(kafka)
            .await
            .compression(compression)
            .build()
            .unwrap();
        let stored = try_join_all(enqueue_all(&producer, &topic, &numbers(0..3000)).await).await;
        if compression == Zstd && version < V2_3 {
            assert_eq!(stored.unwrap_err().kind(), ErrorKind::Unsupported);
            continue;
        }
        assert!(
            stored
                .unwrap()
                .iter()
                .map(|at| at.offset().unwrap())
                .eq(0..3000)
        );
        assert!(
            kafka.kcat().values(&topic).await == numbers(0..3000),
            "{compression:?}"
        );
        assert_eq!(codec_on_disk(kafka, &topic), number);
    }

    let (topic, producer) = (
        kafka.fresh_topic("features", 1).await,
        builder(kafka).await.build().unwrap(),
    );
    // Recent, so that retention leaves it alone.
    let millis = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 60_000;
    let to = || Record::to(&topic);
    let records = [
        to(),
        to().key("").value(""),
        to().timestamp_millis(millis),
        to().header("h", "1").headers([("h", None)]),
    ];
    let results = join_all(records.map(|record| producer.try_enqueue(record).unwrap())).await;
    let stored: Vec<_> = results.iter().map(Result::is_ok).collect();
    assert_eq!(stored, [true, true, version > V0_9, version >= V0_11]);
    let can = producer.guarantees(&topic).await.unwrap();
    assert_eq!(
        [can.timestamps(), can.headers(), can.idempotence()],
        [stored[2], stored[3], stored[3]]
    );

    let log = kafka.kcat().consume(&topic).await;
    assert_eq!(log.len(), results.iter().flatten().count());
    assert_eq!((&log[0].key, &log[0].value), (&None, &None));
    assert_eq!(
        (log[1].key.as_deref(), log[1].value.as_deref()),
        (Some(""), Some(""))
    );
    if stored[2] {
        assert!(log[0].timestamp > Some(millis + 50_000) && log[2].timestamp == Some(millis));
    }
    if stored[3] {
        assert_eq!(
            log[3].headers,
            [("h".into(), Some("1".into())), ("h".into(), None)]
        );
    }
}

macro_rules! on_each_release {
    ($($name:ident $version:ident),*) => {$(
        #[tokio::test]
        async fn $name() {
            kcat_reads_every_codec_and_feature($version).await;
        }
    )*};
}

on_each_release!(
    kcat_reads_what_was_written_to_0_9 V0_9,
    kcat_reads_what_was_written_to_0_10 V0_10_2,
    kcat_reads_what_was_written_to_0_11 V0_11,
    kcat_reads_what_was_written_to_2_8 V2_8,
    kcat_reads_what_was_written_to_3_9 V3_9,
    kcat_reads_what_was_written_to_4_4 V4_4
);

#[tokio::test]
async fn the_java_consumer_reads_every_codec_in_full_batches() {
    use Compression::*;
    let kafka = Cluster::shared(V4_4).await;
    let (topic, values) = (kafka.fresh_topic("java", 1).await, numbers(0..60_000));
    for (compression, values) in [None, Gzip, Snappy, Lz4, Zstd]
        .into_iter()
        .zip(values.chunks(12_000))
    {
        let producer = builder(kafka)
            .await
            .compression(compression)
            .build()
            .unwrap();
        enqueue_all(&producer, &topic, values).await;
        producer.close(PATIENCE).await.unwrap();
    }
    assert!(kafka.console().consume(&topic, values.len()).await == values);
}

#[tokio::test]
async fn keys_land_where_librdkafka_puts_them() {
    let kafka = Cluster::shared(V4_4).await;
    let keys: Vec<_> = (0..500)
        .map(|n| format!("{}{n}", "é-user".repeat(n % 3)))
        .collect();
    let rules = [
        (Partitioning::Murmur2, "partitioner=murmur2"),
        (Partitioning::Fnv1a, "partitioner=fnv1a"),
        (
            Partitioning::ConsistentRandom,
            "partitioner=consistent_random",
        ),
    ];
    for (partitioning, setting) in rules {
        let topic = kafka.fresh_topic("keys", 7).await;
        let kcat = kafka.kcat().args(["-K", ":", "-X", setting]);
        kcat.produce(&topic, keys.iter().map(|key| format!("{key}:x")))
            .await;
        let theirs = kafka.kcat().consume(&topic).await;
        assert_eq!(theirs.len(), keys.len());
        let producer = builder(kafka)
            .await
            .partitioning(partitioning)
            .build()
            .unwrap();
        let ours = theirs
            .iter()
            .map(|record| producer.send(Record::to(&topic).key(record.key.as_ref().unwrap())));
        let ours = try_join_all(ours).await.unwrap();
        assert!(
            ours.iter()
                .map(Stored::partition)
                .eq(theirs.iter().map(|r| r.partition)),
            "{setting}"
        );
    }
}

#[tokio::test]
async fn keys_that_kcat_placed_do_not_move_because_nobody_chose_a_partitioner() {
    for (version, codec, keys) in [
        (V0_9, "none", 200),
        (V0_9, "gzip", 200),
        (V0_11, "lz4", 200),
        (V4_4, "snappy", 50_000),
        (V4_4, "zstd", 50_000),
    ] {
        let kafka = Cluster::shared(version).await;
        for (rule, expected) in [
            ("consistent_random", Err(ErrorKind::Config)),
            ("murmur2", Ok(())),
        ] {
            let (topic, setting) = (
                kafka.fresh_topic("placed", 6).await,
                format!("partitioner={rule}"),
            );
            let kcat = kafka.kcat().args(["-K", ":", "-z", codec, "-X", &setting]);
            kcat.produce(&topic, (0..keys).map(|n| format!("key{n}:v")))
                .await;
            let producer = builder(kafka).await.build().unwrap();
            let sent = producer.send(Record::to(&topic).key("key7")).await;
            assert_eq!(
                sent.map(drop).map_err(|e| e.kind()),
                expected,
                "{version:?} {codec}"
            );
        }
    }
}

#[tokio::test]
async fn a_few_keys_that_kcat_repeats_in_large_batches_do_not_move() {
    let kafka = Cluster::shared(V4_4).await;
    // In the last case, each batch is larger than its partition's share of the bytes.
    for (partitions, keys, value_bytes) in [(6, 30, 1), (2, 30, 1), (4, 24, 1), (8, 40, 500)] {
        let topic = kafka.fresh_topic("repeated", partitions).await;
        let value = "v".repeat(value_bytes);
        let lines = (0..3000).map(|n| format!("key{}:{value}", n % keys));
        let kcat = kafka.kcat().args(["-K", ":", "-X", "linger.ms=200"]);
        kcat.produce(&topic, lines).await;
        let producer = builder(kafka).await.build().unwrap();
        let sent = producer.send(Record::to(&topic).key("key7")).await;
        assert_eq!(
            sent.map(drop).map_err(|error| error.kind()),
            Err(ErrorKind::Config),
            "{keys} keys in {partitions} partitions"
        );
    }
}

#[tokio::test]
async fn an_oversized_record_fails_alone() {
    for version in [V0_9, V0_11, V4_4] {
        let kafka = Cluster::shared(version).await;
        let topic = kafka
            .topic(&unique("small"))
            .config("max.message.bytes", 10_000)
            .create()
            .await;
        let producer = builder(kafka).await.build().unwrap();
        let mut values = numbers(0..3000);
        values[1500] = "x".repeat(20_000);
        let mut results = join_all(enqueue_all(&producer, &topic, &values).await).await;
        let error = results.remove(1500).unwrap_err();
        assert_eq!(
            (error.kind(), error.outcome()),
            (ErrorKind::TooLarge, Outcome::NotStored)
        );
        assert!(
            results
                .into_iter()
                .map(|at| at.unwrap().offset().unwrap())
                .eq(0..2999)
        );
        values.remove(1500);
        assert!(kafka.kcat().values(&topic).await == values, "{version}");
    }
}

#[tokio::test]
async fn on_a_compacted_topic_only_the_records_without_a_key_fail() {
    let kafka = Cluster::shared(V4_4).await;
    let topic = kafka
        .topic(&unique("compact"))
        .config("cleanup.policy", "compact")
        .create()
        .await;
    let producer = builder(kafka).await.build().unwrap();
    let keys = [None, Some("a"), Some("b"), None, None, Some("c"), None];
    let record = |key: Option<&'static str>| {
        Record::to(&topic)
            .nullable_key(key.map(str::as_bytes))
            .value(key.unwrap_or("-"))
    };
    let results = join_all(keys.map(|key| producer.try_enqueue(record(key)).unwrap())).await;
    let outcomes = results
        .iter()
        .map(|result| result.as_ref().err().map(Error::outcome));
    assert!(outcomes.eq(keys.map(|key| key.is_none().then_some(Outcome::NotStored))));
    assert_eq!(kafka.kcat().values(&topic).await, ["a", "b", "c"]);
}

#[tokio::test]
async fn a_topic_in_an_old_format_gets_records_without_idempotence_and_never_loses_a_header() {
    for version in [V0_11, V2_8] {
        let kafka = Cluster::shared(version).await;
        let topic = kafka
            .topic(&unique("old"))
            .config("message.format.version", "0.10.2")
            .create()
            .await;
        let producer = builder(kafka).await.build().unwrap();
        let to = |value| Record::to(&topic).value(value);
        let records = [to("a"), to("b").header("h", "v"), to("c")];
        let results = join_all(records.map(|record| producer.try_enqueue(record).unwrap())).await;
        let errors: Vec<_> = results
            .into_iter()
            .map(|r| r.err().map(|e| (e.kind(), e.outcome())))
            .collect();
        assert_eq!(
            errors,
            [
                None,
                Some((ErrorKind::Unsupported, Outcome::NotStored)),
                None
            ],
            "{version}"
        );
        assert!(!producer.guarantees(&topic).await.unwrap().idempotence());
        let strict = builder(kafka)
            .await
            .require(Guarantee::Idempotence)
            .build()
            .unwrap();
        assert_eq!(
            strict.send(to("d")).await.unwrap_err().kind(),
            ErrorKind::Unsupported
        );
        assert_eq!(kafka.kcat().values(&topic).await, ["a", "c"]);
    }
}

#[tokio::test]
async fn a_broker_that_forgot_the_producer_with_its_records_is_written_to_again() {
    // Only 1.0 to 2.4 answer UNKNOWN_PRODUCER_ID.
    for version in [V0_11, V1_1, V4_4] {
        let kafka = Cluster::shared(version).await;
        let (topic, producer) = (
            kafka.fresh_topic("forgot", 1).await,
            builder(kafka).await.build().unwrap(),
        );
        producer.send(Record::to(&topic).value("a")).await.unwrap();
        kafka.delete_records(&topic, 0, 1).await;
        producer.send(Record::to(&topic).value("b")).await.unwrap();
        assert_eq!(kafka.kcat().values(&topic).await, ["b"]);
    }
}

#[tokio::test]
async fn lost_replies_leave_one_copy_and_a_record_that_expires_unanswered_is_unknown() {
    for version in [V0_11, V4_4] {
        let kafka = Cluster::builder(version).relayed().start().await;
        let topic = kafka.fresh_topic("lossy", 1).await;
        let producer = builder(&kafka).await.batch_max_bytes(2000).build().unwrap();
        let mut seen = 0;
        kafka.relay(0).on_each(move |request| {
            seen += usize::from(request.key == key::PRODUCE);
            (request.key == key::PRODUCE && seen % 20 == 0).then_some(Fault::LoseReply)
        });
        enqueue_all(&producer, &topic, &numbers(0..5000)).await;
        producer.flush().await.unwrap();
        assert!(producer.metrics().batches_retried() >= 10);

        let producer = builder(&kafka)
            .await
            .delivery_timeout(Duration::from_secs(12))
            .build()
            .unwrap();
        let values = numbers(0..5003);
        kafka.relay(0).heal();
        producer
            .send(Record::to(&topic).value(&values[5000]))
            .await
            .unwrap();
        kafka
            .relay(0)
            .on_each(|request| (request.key == key::PRODUCE).then_some(Fault::LoseReply));
        let error = producer
            .send(Record::to(&topic).value(&values[5001]))
            .await
            .unwrap_err();
        assert_eq!(error.outcome(), Outcome::Unknown);
        kafka.relay(0).heal();
        producer
            .send(Record::to(&topic).value(&values[5002]))
            .await
            .unwrap();
        assert!(kafka.kcat().values(&topic).await == values, "{version}");
    }
}

/// Enqueues numbers until `fault` has run its course, and returns them once all are stored.
async fn flow_through(
    producer: &Producer,
    topic: &str,
    fault: impl Future<Output = ()>,
) -> Vec<String> {
    let mut sent = Vec::new();
    let flow = async {
        loop {
            let value = format!("{:0>90}", sent.len());
            producer
                .enqueue(Record::to(topic).value(&value))
                .await
                .unwrap();
            sent.push(value);
            if sent.len() % 20 == 0 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
    };
    tokio::select! {
        biased;
        () = fault => {}
        () = flow => {}
    }
    producer.flush().await.unwrap();
    sent
}

async fn stores_more(producer: &Producer) {
    let goal = producer.metrics().records_stored() + 2000;
    soon("more records to be stored", async || {
        producer.metrics().records_stored() >= goal
    })
    .await;
}

#[tokio::test]
async fn a_leader_that_is_killed_under_load_costs_no_record_and_doubles_none() {
    let kafka = Cluster::builder(V4_4).size(3).start().await;
    let topic = kafka
        .topic("t")
        .assignment(&[&[1, 2, 0]])
        .config("min.insync.replicas", 2)
        .create()
        .await;
    let producer = builder(&kafka).await.build().unwrap();
    let sent = flow_through(&producer, &topic, async {
        stores_more(&producer).await;
        kafka.kill(1).await;
        soon("another leader", async || {
            kafka.leaders(&topic).await[0].is_some_and(|id| id != 1)
        })
        .await;
        stores_more(&producer).await;
    })
    .await;
    assert!(kafka.kcat().values(&topic).await == sent);
}

#[tokio::test]
async fn a_partition_that_moves_from_a_0_10_broker_to_a_0_9_broker_loses_nothing() {
    let kafka = Cluster::builder(V0_9)
        .size(2)
        .broker_version(1, V0_10_2)
        .property("inter.broker.protocol.version", "0.9.0")
        .property("log.message.format.version", "0.9.0")
        .start()
        .await;
    let topic = kafka.topic("t").assignment(&[&[1, 0]]).create().await;
    let producer = builder(&kafka)
        .await
        .compression(Compression::Gzip)
        .build()
        .unwrap();
    let sent = flow_through(&producer, &topic, async {
        stores_more(&producer).await;
        assert!(producer.guarantees(&topic).await.unwrap().timestamps());
        kafka.terminate(1).await;
        stores_more(&producer).await;
    })
    .await;
    assert!(!producer.guarantees(&topic).await.unwrap().timestamps());
    let (mut log, mut seen) = (
        kafka.kcat().values(&topic).await,
        std::collections::BTreeSet::new(),
    );
    log.retain(|value| seen.insert(value.clone()));
    assert!(log == sent);
    assert!(!kafka.log(0).contains("ArrayIndexOutOfBounds"));
}

#[tokio::test]
async fn a_batch_in_doubt_on_a_slowed_link_goes_in_pieces_only_if_it_has_not_landed() {
    for version in [V0_11, V4_4] {
        let kafka = Cluster::builder(version).relayed().start().await;
        for lands in [false, true] {
            let topic = kafka.fresh_topic("probe", 1).await;
            let client = Client::builder()
                .bootstrap(kafka.bootstrap())
                .request_timeout(Duration::from_secs(8));
            let builder = Producer::builder(&client.connect().await.unwrap());
            let producer = builder.linger(Duration::from_secs(60)).build().unwrap();
            // Shows the link to be fast, so that the records below make one batch.
            let large = "x".repeat(900_000);
            for _ in 0..2 {
                producer
                    .send(Record::to(&topic).value(&large))
                    .await
                    .unwrap();
            }
            let _held = (!lands).then(|| kafka.relay(0).hold_next(key::PRODUCE));
            if lands {
                let too_late = Fault::DelayReply(Duration::from_secs(60));
                kafka.relay(0).on_next(key::PRODUCE, too_late);
            }
            let before = kafka.relay(0).requests().len();
            let receipts = enqueue_all(&producer, &topic, &numbers(0..500)).await;
            producer.flush().await.unwrap();
            let stored = try_join_all(receipts).await.unwrap();
            assert!(stored.iter().map(|at| at.offset().unwrap()).eq(2..502));
            assert_eq!(kafka.end_offsets(&topic).await, [502]);
            let requests = kafka.relay(0).requests().split_off(before);
            let sizes: Vec<_> = requests
                .iter()
                .filter(|r| r.key == key::PRODUCE)
                .map(|r| r.size)
                .collect();
            assert!(sizes[0] > 45_000 && sizes[1] < 500, "no probe in {sizes:?}");
            assert_eq!(sizes[2] == sizes[0], lands, "{sizes:?}");
        }
    }
}
