//! What the client costs as partitions and topics multiply.
//!
//! Each shape gets a process of its own with one thread, so neither the cluster nor an earlier
//! shape counts toward its CPU time and memory. With the argument `real`, a real broker serves.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod support;

use std::time::Duration;

use steady_kafka::{Client, Consumer, Producer, Record, Result, Start};
use steady_kafka_client::internal;
use steady_kafka_integration_tests::{Cluster, PATIENCE, V4_4};
use steady_kafka_testkit::TestCluster;

use support::{arguments, first_number, gain, peak_kibibytes, run_self, runtime};

/// How many topics, and how many partitions each has.
const SHAPES: [(usize, usize); 4] = [(1, 1000), (1, 10_000), (1000, 1), (4000, 1)];
/// Every shape has batches of the same size, since what a batch costs would hide all else.
const RECORDS_A_BATCH: usize = 10;
const BATCHES_A_PARTITION: usize = 10;
const REFRESHES: u32 = 5;
const IDLE_SECONDS: u32 = 10;

fn main() -> Result<()> {
    match Vec::from_iter(arguments().iter().map(String::as_str))[..] {
        [] => runtime().block_on(serve(false)),
        ["real"] => runtime().block_on(serve(true)),
        [bootstrap, topics, partitions] => {
            let (topics, partitions) = (topics.parse().unwrap(), partitions.parse().unwrap());
            runtime().block_on(measure(bootstrap, topics, partitions))
        }
        _ => panic!("give no argument, or `real`"),
    }
}

async fn serve(is_real: bool) -> Result<()> {
    println!("Milliseconds of CPU, and the peak of resident memory\n");
    println!(
        "| Topics | Partitions | First records | Produce | Join and consume | Rebalance | Refresh | Idle second | MiB |"
    );
    println!("|{}", "--:|".repeat(9));
    if is_real {
        let kafka = Cluster::builder(V4_4).start().await;
        kafka.topic(&name(0)).partitions(1000).create().await;
        run_client(&kafka.bootstrap(), SHAPES[0]).await;
        return Ok(());
    }
    for (topics, partitions) in SHAPES {
        let plan = TestCluster::builder().brokers(3).listen(0);
        let plan = (0..topics).fold(plan, |plan, at| plan.topic(name(at), partitions as i32));
        let cluster = plan.build();
        run_client(&cluster.bootstrap(), (topics, partitions)).await;
    }
    Ok(())
}

fn name(topic: usize) -> String {
    format!("topic-{topic}")
}

async fn run_client(bootstrap: &str, (topics, partitions): (usize, usize)) {
    run_self(&[bootstrap, &topics.to_string(), &partitions.to_string()]).await;
}

async fn measure(bootstrap: &str, topics: usize, partitions: usize) -> Result<()> {
    let client = Client::builder().bootstrap(bootstrap).connect().await?;
    let (names, total): (Vec<_>, _) = ((0..topics).map(name).collect(), topics * partitions);
    let producer = Producer::builder(&client).build()?;
    let produce = async |rounds| {
        for _ in 0..rounds {
            for (name, at) in names
                .iter()
                .flat_map(|it| (0..partitions).map(move |at| (it, at)))
            {
                let record = Record::to(name).partition(at as i32).value(&[b'v'; 100]);
                for _ in 0..RECORDS_A_BATCH {
                    drop(producer.enqueue(record.clone()).await?);
                }
            }
            producer.flush().await?;
        }
        Result::<()>::Ok(())
    };
    let join = || {
        let member = Consumer::builder(&client, "group", Start::Earliest);
        names
            .iter()
            .fold(member, |member, name| member.topic(name))
            .join()
    };
    print!("| {topics} | {total} |");
    let mut meter = Meter(cpu_time());

    produce(1).await?;
    meter.lap(1);
    produce(BATCHES_A_PARTITION - 1).await?;
    meter.lap(1);

    let mut first = join().await?;
    let mut left = total * BATCHES_A_PARTITION * RECORDS_A_BATCH;
    while left > 0 {
        first.recv().await?.unwrap().ack();
        left -= 1;
    }
    first.control().commit().await?;
    meter.lap(1);

    let mut second = join().await?;
    tokio::select! {
        biased;
        result = gain(&mut second, total / 2) => result?,
        result = first.recv() => panic!("a record came twice: {:?}", result.err()),
    }
    meter.lap(1);

    tokio::time::sleep(Duration::from_secs(2)).await;
    meter = Meter(cpu_time());
    for _ in 0..REFRESHES {
        internal::cluster(&client).refreshed().await;
    }
    // The others take the last view in when they are next run.
    tokio::time::sleep(Duration::from_millis(1)).await;
    meter.lap(REFRESHES);

    tokio::time::sleep(Duration::from_secs(IDLE_SECONDS.into())).await;
    meter.lap(IDLE_SECONDS);
    println!(" {} |", peak_kibibytes() >> 10);
    tokio::try_join!(first.close(PATIENCE), second.close(PATIENCE)).map(drop)
}

struct Meter(Duration);

impl Meter {
    /// Prints the CPU time since the last lap, shared among `count`.
    fn lap(&mut self, count: u32) {
        let began = std::mem::replace(&mut self.0, cpu_time());
        print!(" {:.1} |", ((self.0 - began) / count).as_secs_f64() * 1e3);
    }
}

fn cpu_time() -> Duration {
    // The scheduler brings its count up to date when it is called.
    std::thread::yield_now();
    first_number(
        &std::fs::read_to_string("/proc/thread-self/schedstat").unwrap(),
        Duration::from_nanos,
    )
}
