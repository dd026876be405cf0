//! Readers and members that stop before given offsets.

use std::time::Duration;

use steady_kafka::{Consumer, Position, Reader, Start, TopicPartition};
use steady_kafka_testkit::TestCluster;

/// Three partitions, each with the offsets 0 to 9 in batches of four.
fn cluster() -> TestCluster {
    let cluster = TestCluster::builder().topic("t", 3).build();
    for index in 0..3 {
        cluster
            .partition("t", index)
            .append_in_batches(4, ["v"; 10]);
    }
    cluster
}

/// Within a batch, past the end of the log, and none for the third partition.
fn stops() -> [(TopicPartition, i64); 2] {
    [(0, 6), (1, 99)].map(|(index, offset)| (TopicPartition::new("t", index), offset))
}

#[tokio::test(start_paused = true)]
async fn a_reader_stops_before_its_offsets_also_after_a_seek() {
    let cluster = cluster();
    let builder = Reader::builder(&cluster.client().await).topic("t");
    let mut reader = builder
        .from(Position::End)
        .stop_before(stops())
        .open()
        .await
        .unwrap();
    for index in 0..3 {
        reader
            .control()
            .seek(&TopicPartition::new("t", index), 5)
            .unwrap();
    }
    let mut read = Vec::new();
    while let Some(record) = reader.recv().await.unwrap() {
        read.push((record.partition(), record.offset()));
    }
    read.sort_unstable();
    assert_eq!(read, [(0, 5), (1, 5), (1, 6), (1, 7), (1, 8), (1, 9)]);
}

#[tokio::test(start_paused = true)]
async fn members_commit_nothing_from_their_offsets_on() {
    let cluster = cluster();
    let member = async || {
        let builder = Consumer::builder(&cluster.client().await, "g", Start::Earliest);
        let mut consumer = builder
            .topic("t")
            .stop_before(stops())
            .join()
            .await
            .unwrap();
        let mut count = 0;
        while let Some(delivery) = consumer.recv().await.unwrap() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            delivery.ack();
            count += 1;
        }
        consumer.close(Duration::from_secs(25)).await.unwrap();
        count
    };
    let (first, second) = tokio::join!(biased; member(), member());
    assert_eq!(first + second, 16);
    assert_eq!(
        cluster.group("g").committed("t"),
        [Some(6), Some(10), Some(0)]
    );
}
