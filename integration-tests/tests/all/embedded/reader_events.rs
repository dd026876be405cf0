//! A reader's catching up, and changes of its partitions.

use steady_kafka::{
    ErrorKind, Isolation, Position, Producer, Reader, ReaderEvent, Record, TopicPartition,
};
use steady_kafka_testkit::{Release, TestCluster, TestRecord};
use tokio::time::{sleep, timeout};

use crate::consuming::*;

/// What comes until the reader has been quiet for 10 s: values, `t0` for that partition's catching
/// up, `all` for the reader's, and `end`.
async fn events(reader: &mut Reader) -> String {
    let mut seen = Vec::new();
    while let Ok(event) = timeout(10 * SECOND, reader.next_event()).await {
        match event.unwrap() {
            Some(ReaderEvent::Batch(batch)) => {
                let values = batch.iter().map(|it| it.value().unwrap_or_default());
                seen.extend(values.map(|it| String::from_utf8_lossy(it).into_owned()));
            }
            Some(ReaderEvent::PartitionCaughtUp(it)) => {
                seen.push(format!("{}{}", it.topic(), it.partition()))
            }
            Some(ReaderEvent::CaughtUp) => seen.push("all".into()),
            Some(other) => panic!("{other:?}"),
            None => return seen.join(" ") + " end",
        }
    }
    seen.join(" ")
}

#[tokio::test(start_paused = true)]
async fn it_catches_up_once_for_each_beginning() {
    for release in [Release::V0_9, Release::V4_4] {
        let cluster = TestCluster::builder()
            .release(release)
            .topic("t", 2)
            .build();
        cluster.partition("t", 1).append(["a", "b"]);
        let builder = Reader::builder(&cluster.client().await).topic("t");
        let mut reader = builder.clone().open().await.unwrap();
        assert_eq!(events(&mut reader).await, "t0 a b t1 all");
        cluster.partition("t", 1).append(["c"]);
        assert_eq!(events(&mut reader).await, "c");
        reader
            .control()
            .seek(&TopicPartition::new("t", 1), 1)
            .unwrap();
        assert_eq!(events(&mut reader).await, "b c t1 all");

        let mut reader = builder.clone().stop_at_end().open().await.unwrap();
        assert_eq!(events(&mut reader).await, "t0 a b c t1 all end");
        let mut reader = builder.clone().open().await.unwrap();
        reader.control().shutdown(SECOND);
        sleep(SECOND).await;
        assert_eq!(events(&mut reader).await, " end");
    }
}

#[tokio::test(start_paused = true)]
async fn it_catches_up_behind_an_open_transaction_only_once_that_has_ended() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    let client = cluster.client().await;
    let mut producer = Producer::builder(&client).transactional("x").await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction
        .send(Record::to("t").value("aborted"))
        .await
        .unwrap();
    cluster.partition("t", 0).append(["hidden"]);

    let builder = Reader::builder(&client).topic("t");
    let uncommitted = builder.clone().isolation(Isolation::ReadUncommitted);
    assert_eq!(
        events(&mut uncommitted.open().await.unwrap()).await,
        "aborted hidden t0 all"
    );
    let mut stopping = builder.clone().stop_at_end().open().await.unwrap();
    assert_eq!(events(&mut stopping).await, "");
    let mut reader = builder.clone().open().await.unwrap();
    assert_eq!(events(&mut reader).await, "");
    transaction.abort().await.unwrap();
    assert_eq!(events(&mut reader).await, "hidden t0 all");
    assert_eq!(events(&mut stopping).await, "hidden t0 all end");

    // The log now ends with an aborted batch and its marker.
    let transaction = producer.begin().await.unwrap();
    transaction
        .send(Record::to("t").value("aborted"))
        .await
        .unwrap();
    transaction.abort().await.unwrap();
    assert_eq!(
        events(&mut builder.open().await.unwrap()).await,
        "hidden t0 all"
    );
}

#[tokio::test(start_paused = true)]
async fn it_catches_up_with_a_log_whose_last_records_are_gone_and_with_no_log() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    let (client, log) = (cluster.client().await, cluster.partition("t", 0));
    let keyed = [
        TestRecord::new("a").with_key("a"),
        TestRecord::default().with_key("b"),
    ];
    log.append_in_batches(1, keyed);
    log.compact_and_drop_tombstones();
    let builder = Reader::builder(&client).topic("t");
    assert_eq!(
        events(&mut builder.clone().open().await.unwrap()).await,
        "a t0 all"
    );
    log.delete_records_before(2);
    assert_eq!(events(&mut builder.open().await.unwrap()).await, "t0 all");
    let unmatched = Reader::builder(&client).pattern("none");
    assert_eq!(events(&mut unmatched.open().await.unwrap()).await, "all");
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_never_rests_catches_up_too() {
    let cluster = TestCluster::builder().topic("t", 1).build();
    let log = cluster.partition("t", 0);
    log.append_in_batches(1, numbers(0..20));
    let builder = Reader::builder(&cluster.client().await).topic("t");
    let (mut reader, mut count) = (builder.open().await.unwrap(), 0);
    while let Some(ReaderEvent::Batch(batch)) = reader.next_event().await.unwrap() {
        count += batch.len();
        assert!(count <= 20);
        log.append(["more", "more"]);
        sleep(SECOND).await;
    }
    assert_eq!(count, 20);
}

#[tokio::test(start_paused = true)]
async fn partitions_are_added_and_removed_while_it_runs() {
    let cluster = TestCluster::builder().topic("t", 1).topic("u", 2).build();
    let [t0, u0, u1] = [("t", 0), ("u", 0), ("u", 1)].map(|(t, p)| TopicPartition::new(t, p));
    cluster.partition("t", 0).append(["a", "b", "c"]);
    cluster.partition("u", 1).append(["old"]);
    let builder = Reader::builder(&cluster.client().await).topic("t");
    let mut reader = builder.open().await.unwrap();
    let partitions = reader.partitions();
    assert_eq!(read(&mut reader, 1).await, ["a"]);

    partitions.remove(&t0).unwrap();
    partitions.add(&u1, Position::End).await.unwrap();
    cluster.partition("u", 1).append(["new"]);
    assert_eq!(events(&mut reader).await, "new u1 all");
    // New metadata does not bring the removed partition back.
    cluster.topic("t").grow_to(2);
    sleep(120 * SECOND).await;
    assert_eq!(partitions.list(), [TopicPartition::new("t", 1), u1.clone()]);
    partitions.add(&t0, 2).await.unwrap();
    assert_eq!(events(&mut reader).await, "t1 c t0 all");

    assert_eq!(
        partitions.remove(&u0).unwrap_err().kind(),
        ErrorKind::UnknownPartition
    );
    for (partition, kind) in [
        (u1, ErrorKind::Config),
        (TopicPartition::new("u", 2), ErrorKind::UnknownPartition),
        (TopicPartition::new("v", 0), ErrorKind::UnknownTopic),
    ] {
        assert_eq!(
            partitions.add(&partition, 0).await.unwrap_err().kind(),
            kind
        );
    }
    assert!(reader.control().health().is_healthy());
    drop(reader);
    assert_eq!(
        partitions.add(&u0, 0).await.unwrap_err().kind(),
        ErrorKind::Closed
    );
}
