//! A reader whose topics are chosen by a pattern.

use steady_kafka::{Client, ErrorKind, Position, ProblemKind, Reader};
use steady_kafka_testkit::{Api, Fault, TestCluster, code};
use tokio::time::{Instant, sleep, timeout};

use crate::consuming::*;

/// Each topic holds one record, which is its name.
fn holding(topics: &[&str]) -> TestCluster {
    let cluster = TestCluster::builder().build();
    topics.iter().for_each(|name| add(&cluster, name));
    cluster
}

fn add(cluster: &TestCluster, name: &str) {
    cluster.topic(name).create(2);
    cluster.partition(name, 1).append([name]);
}

async fn client(cluster: &TestCluster) -> Client {
    let builder = cluster.client_builder();
    let builder = builder.property("metadata.max.age.ms", "1000").unwrap();
    builder.connect().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn whole_names_match_and_the_end_takes_no_later_topic() {
    let cluster = holding(&["a-1", "a-2", "a-2-old", "b", "c"]);
    let builder = Reader::builder(&client(&cluster).await).stop_at_end();
    let refused = builder.clone().pattern("a)(").open().await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Config);

    let builder = builder.pattern(r"a-\d").topics(["a-1", "b"]);
    let mut reader = builder.open().await.unwrap();
    add(&cluster, "a-3");
    sleep(5 * SECOND).await;
    let mut all = read(&mut reader, usize::MAX).await;
    all.sort();
    assert_eq!(all, ["a-1", "a-2", "b"]);
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_a_first_match_and_reads_that_from_its_beginning() {
    let (cluster, began) = (holding(&["b"]), Instant::now());
    let builder = Reader::builder(&client(&cluster).await).pattern("a.*");
    let mut reader = builder.from(Position::End).open().await.unwrap();
    assert!(began.elapsed() < SECOND);
    problem(&reader.control(), ProblemKind::TopicMissing).await;
    assert!(timeout(120 * SECOND, reader.recv()).await.is_err());
    add(&cluster, "a");
    assert_eq!(read(&mut reader, 1).await, ["a"]);
    healthy(&reader.control()).await;
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_is_dropped_once_its_fetched_records_are_delivered() {
    let cluster = holding(&["a", "b"]);
    let builder = Reader::builder(&client(&cluster).await).pattern(".*");
    let mut reader = builder.open().await.unwrap();
    sleep(SECOND).await;
    cluster.topic("a").delete();
    sleep(30 * SECOND).await;
    let mut fetched = read(&mut reader, 2).await;
    fetched.sort();
    assert_eq!(fetched, ["a", "b"]);
    healthy(&reader.control()).await;
    assert_eq!(reader.control().health().partitions().len(), 2);

    add(&cluster, "a");
    assert_eq!(read(&mut reader, 1).await, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_the_metadata_lacks_for_a_moment_is_not_read_again() {
    let cluster = holding(&["a"]);
    let builder = Reader::builder(&client(&cluster).await).pattern("a");
    let mut reader = builder.open().await.unwrap();
    assert_eq!(read(&mut reader, 1).await, ["a"]);
    let missing = Fault::topic_error(Api::METADATA, "a", code::UNKNOWN_TOPIC_OR_PARTITION);
    cluster.inject(missing.times(3));
    sleep(30 * SECOND).await;
    assert_eq!(cluster.pending_faults(), 0);
    cluster.partition("a", 1).append(["next"]);
    assert_eq!(read(&mut reader, 1).await, ["next"]);
}
