//! What the hot paths allocate. This is a binary of its own because it replaces the allocator.
//!
//! Allocations are counted on the client's thread, which runs all its tasks. The cluster has its own.

#![allow(clippy::unwrap_used)]

use std::time::Duration;

use steady_kafka::{Client, Consumer, Event, Position, Producer, Reader, Record, Start, Table};
use steady_kafka_testkit::TestCluster;
use tokio::runtime::{Builder, Runtime};

const RECORDS: usize = 100_000;
/// Batches, requests and commits do allocate. Records must not.
const MOST_FOR_EACH_RECORD: f64 = 0.05;

struct Rig {
    client: Client,
    runtime: Runtime,
    _cluster: (TestCluster, Runtime),
}

impl Rig {
    fn new() -> Self {
        let far = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let cluster =
            far.block_on(async { TestCluster::builder().topic("t", 2).listen(0).build() });
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        // With a linger this long, batches are as large on a slow machine as on a fast one.
        let builder = Client::builder().bootstrap(cluster.bootstrap());
        let builder = builder.property("linger.ms", "20000").unwrap();
        let client = runtime.block_on(builder.connect()).unwrap();
        Self {
            client,
            runtime,
            _cluster: (cluster, far),
        }
    }

    /// Returns the allocations for each record.
    fn fill(&self) -> f64 {
        self.count(async {
            let producer = Producer::builder(&self.client).build().unwrap();
            for n in 0..RECORDS {
                let key = n.to_be_bytes();
                let record = Record::to("t").key(&key).value(&[7; 100]);
                producer.enqueue(record).await.unwrap();
            }
            producer.close(Duration::from_secs(600)).await.unwrap();
        })
    }

    fn count(&self, work: impl Future<Output = ()>) -> f64 {
        let counted = allocation_counter::measure(|| self.runtime.block_on(work));
        assert!(counted.count_total > 0, "the allocator counts nothing");
        counted.count_total as f64 / RECORDS as f64
    }

    async fn join(&self, group: &str) -> Consumer {
        let builder = Consumer::builder(&self.client, group, Start::Earliest);
        builder.topic("t").join().await.unwrap()
    }
}

#[test]
fn neither_producing_nor_consuming_allocates_for_a_record() {
    let rig = Rig::new();
    let enqueue = rig.fill();
    let one_by_one = rig.count(async {
        let mut consumer = rig.join("one-by-one").await;
        for _ in 0..RECORDS {
            let delivery = consumer.recv().await.unwrap().unwrap();
            assert_eq!(delivery.value(), Some(&[7; 100][..]));
            delivery.ack();
        }
    });
    let by_batch = rig.count(async {
        let (mut consumer, mut seen) = (rig.join("by-batch").await, 0);
        while seen < RECORDS {
            if let Event::Batch(batch) = consumer.next_event().await.unwrap().unwrap() {
                seen += batch.iter().filter_map(|record| record.key()).count();
                batch.ack();
            }
        }
    });
    let reading = rig.count(async {
        let builder = Reader::builder(&rig.client).topic("t");
        let mut reader = builder.from(Position::Beginning).open().await.unwrap();
        for _ in 0..RECORDS {
            assert!(reader.recv().await.unwrap().unwrap().key().is_some());
        }
    });
    let counts = [enqueue, one_by_one, by_batch, reading];
    println!("{counts:?}");
    assert!(
        counts.iter().all(|&count| count < MOST_FOR_EACH_RECORD),
        "{counts:?}"
    );
}

#[test]
fn a_table_counts_at_least_the_memory_that_it_holds() {
    /// The most that common allocators add to a small allocation.
    const MALLOC_OVERHEAD: i64 = 24;
    let rig = Rig::new();
    rig.fill();
    let (snapshot, counted) = rig.runtime.block_on(async {
        let table = Table::builder(&rig.client, "t").open().await.unwrap();
        table.ready().await.unwrap();
        (table.snapshot().unwrap(), table.memory_bytes())
    });
    // With the table's task gone, the snapshot alone has the contents.
    drop(rig);
    assert_eq!(snapshot.len(), RECORDS);
    let freed = allocation_counter::measure(|| drop(snapshot));
    let held = -(freed.bytes_current + MALLOC_OVERHEAD * freed.count_current) as usize;
    assert!(
        (held..held * 3 / 2).contains(&counted),
        "{counted} counted, {held} held"
    );
}
