//! The memory of one group member that holds 100,000 partitions, at each stage of its life.
//!
//! The heap is counted as the bytes that the member's thread has asked the allocator for, its
//! client's metadata included. Counting slows the allocator, so this is a program of its own.

#![allow(clippy::panic, clippy::unwrap_used)]

mod support;

use std::time::Duration;

use steady_kafka::{Client, Consumer, Producer, Record, Result, Start};
use steady_kafka_client::internal;
use steady_kafka_integration_tests::PATIENCE;
use steady_kafka_testkit::TestCluster;

use support::{arguments, gain, peak_kibibytes, run_self, runtime};

const PARTITIONS: usize = 100_000;
/// Long enough for the first fetches of all partitions, and their commits.
const SETTLING: Duration = Duration::from_secs(10);
/// Long enough for a renewal of every offset, and a check of the end of every log.
const IDLE: Duration = Duration::from_secs(70);

fn main() -> Result<()> {
    match Vec::from_iter(arguments().iter().map(String::as_str))[..] {
        [] => runtime().block_on(serve()),
        // The rest are the processes that it starts.
        ["member", bootstrap] => measure(bootstrap),
        ["visitor", bootstrap] => runtime().block_on(visit(bootstrap)),
        _ => panic!("give no argument"),
    }
}

/// Serves a topic with one record in each partition, and has a member measured.
async fn serve() -> Result<()> {
    let plan = TestCluster::builder().brokers(3).listen(0);
    let cluster = plan.topic("wide", PARTITIONS as i32).build();
    let producer = Producer::builder(&connect(&cluster.bootstrap()).await?).build()?;
    for at in 0..PARTITIONS as i32 {
        let record = Record::to("wide").partition(at).value(&[b'v'; 100]);
        drop(producer.enqueue(record).await?);
    }
    producer.flush().await?;
    drop(producer);
    println!("MiB of a member with {PARTITIONS} partitions\n");
    println!("| Stage | Heap after it | Peak of the heap | Peak of resident memory so far |");
    println!("|---|--:|--:|--:|");
    run_self(&["member", &cluster.bootstrap()]).await;
    Ok(())
}

fn measure(bootstrap: &str) -> Result<()> {
    let mut meter = HeapMeter {
        runtime: runtime(),
        held: 0,
    };
    let (client, mut member) = meter.stage("Join, and read a record of each partition", async {
        let client = connect(bootstrap).await?;
        let mut member = join(&client).await?;
        for _ in 0..PARTITIONS {
            member.recv().await?.unwrap().ack();
        }
        member.control().commit().await?;
        idle(&mut member, SETTLING).await;
        Ok((client, member))
    })?;
    meter.stage("Idle", async {
        idle(&mut member, IDLE).await;
        Ok(())
    })?;
    meter.stage("Refresh the metadata", async {
        internal::cluster(&client).refreshed().await;
        idle(&mut member, Duration::from_secs(1)).await;
        Ok(())
    })?;
    meter.stage("Give up half, and get it back", async {
        let args = ["visitor", bootstrap];
        let ((), gained) = tokio::join!(run_self(&args), gain(&mut member, PARTITIONS / 2));
        idle(&mut member, SETTLING).await;
        gained
    })?;
    meter.runtime.block_on(member.close(PATIENCE))
}

/// Joins the group, and leaves it as soon as it has half of the partitions.
async fn visit(bootstrap: &str) -> Result<()> {
    let mut visitor = join(&connect(bootstrap).await?).await?;
    gain(&mut visitor, PARTITIONS / 2).await?;
    visitor.close(PATIENCE).await
}

async fn connect(bootstrap: &str) -> Result<Client> {
    Client::builder().bootstrap(bootstrap).connect().await
}

async fn join(client: &Client) -> Result<Consumer> {
    let member = Consumer::builder(client, "group", Start::Earliest);
    member.topic("wide").join().await
}

async fn idle(member: &mut Consumer, time: Duration) {
    if let Ok(result) = tokio::time::timeout(time, member.recv()).await {
        panic!(
            "a record came twice, or the member failed: {:?}",
            result.err()
        );
    }
}

struct HeapMeter {
    runtime: tokio::runtime::Runtime,
    held: i64,
}

impl HeapMeter {
    /// Runs `work`, and prints its row.
    fn stage<T>(&mut self, name: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut result = None;
        let counted = allocation_counter::measure(|| result = Some(self.runtime.block_on(work)));
        let peak = self.held + counted.bytes_max as i64;
        self.held += counted.bytes_current;
        let [held, peak, resident] = [self.held, peak, (peak_kibibytes() << 10) as i64]
            .map(|bytes| bytes as f64 / f64::from(1 << 20));
        println!("| {name} | {held:.1} | {peak:.1} | {resident:.1} |");
        result.unwrap()
    }
}
