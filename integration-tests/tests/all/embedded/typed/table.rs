use futures::StreamExt;
use steady_kafka::codec::I32;
use steady_kafka::*;
use steady_kafka_testkit::{TestCluster, TestRecord};
use tokio::time::{sleep, timeout};

use super::*;

async fn start(
    codec: &Framed,
) -> (
    TestCluster,
    TypedProducer<I32, Framed>,
    TypedTable<I32, Framed>,
) {
    let cluster = TestCluster::builder().topic("t", 1).build();
    let client = cluster.client().await;
    let producer = Producer::builder(&client).build().unwrap();
    let typed = producer.typed("t", I32, Framed::default()).await.unwrap();
    let table = Table::builder(&client, "t").open().await.unwrap();
    table.ready().await.unwrap();
    (cluster, typed, table.typed(I32, codec.clone()))
}

#[tokio::test(start_paused = true)]
async fn a_tombstone_is_none_and_a_bad_record_spoils_only_its_key() {
    let (cluster, typed, table) = start(&Framed::default()).await;
    let mut changes = table.changes();
    typed.send(&1, "one").await.unwrap();
    let unframed = TestRecord::new("two").with_key(vec![0, 0, 0, 2]);
    cluster.partition("t", 0).append([unframed]);
    typed.send(&3, "three").await.unwrap();
    typed.delete(&1).await.unwrap();
    table.table().catch_up().await.unwrap();

    let kind = |error: Error| error.kind();
    let (one, three) = (Some("one".into()), String::from("three"));
    assert_eq!(table.get(&1).await.map_err(kind), Ok(None));
    assert_eq!(table.get(&2).await.map_err(kind), Err(ErrorKind::Invalid));
    assert_eq!(table.get(&3).await.map_err(kind), Ok(Some(three.clone())));
    let all = table.snapshot().unwrap().map(|entry| entry.map_err(kind));
    let all: Vec<_> = all.collect().await;
    assert_eq!(all, [Err(ErrorKind::Invalid), Ok((3, three.clone()))]);
    for change in [
        Ok((1, one)),
        Err(ErrorKind::Invalid),
        Ok((3, Some(three))),
        Ok((1, None)),
    ] {
        assert_eq!(changes.recv().await.map_err(kind), change);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_shows_in_health_and_loses_no_change() {
    let codec = Framed::default();
    let (_cluster, typed, table) = start(&codec).await;
    let mut changes = table.changes();
    codec.set(Service::Refusing);
    typed.send(&1, "one").await.unwrap();
    assert!(timeout(SECOND, changes.recv()).await.is_err());
    assert_eq!(
        changes.recv().await.unwrap_err().kind(),
        ErrorKind::Unavailable
    );

    let waiting = tokio::spawn(async move { changes.recv().await });
    sleep(10 * SECOND).await;
    let kinds: Vec<_> = table
        .health()
        .problems()
        .iter()
        .map(Problem::kind)
        .collect();
    assert_eq!(kinds, [ProblemKind::RegistryUnavailable]);
    codec.set(Service::Up);
    assert_eq!(waiting.await.unwrap().unwrap(), (1, Some("one".into())));
    assert!(table.health().is_healthy());
}
