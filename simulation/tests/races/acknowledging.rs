//! Threads that acknowledge, retry and drop deliveries, while one receives and another pauses,
//! seeks, commits and asks for health.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use steady_kafka_client::TopicPartition;
use steady_kafka_consumer_group::{Consumer, Control, Delivery, Position, Start};
use steady_kafka_integration_tests::PATIENCE;
use steady_kafka_testkit::TestCluster;

use crate::{in_context, rounds, until, wait};

const TOPIC: &str = "orders";
const GROUP: &str = "billing";
const PARTITIONS: usize = 3;
/// The records of each partition that are there from the start.
const HEAD: usize = 1000;
/// With those that come after the last seek, so that a commit of the end is final.
const RECORDS: usize = HEAD + 20;

#[derive(Clone, Copy, PartialEq)]
enum Handlers {
    /// The receiver itself, in order. This and the next take the path without a lock.
    Receiver,
    /// One other thread, in order.
    One,
    /// Several threads, each out of order.
    Many,
}

#[test]
fn acknowledgements_in_order_survive_a_race_with_steering() {
    rounds(|seed| race(seed, Handlers::Receiver));
}

#[test]
fn acknowledgements_in_order_survive_a_race_with_receiving() {
    rounds(|seed| race(seed, Handlers::One));
}

#[test]
fn acknowledgements_out_of_order_survive_a_race_with_each_other() {
    rounds(|seed| race(seed, Handlers::Many));
}

struct Round {
    cluster: TestCluster,
    control: Control,
    /// For each record, raised just before it is acknowledged.
    finished: [Vec<AtomicU32>; PARTITIONS],
    /// For each partition, an offset below which all is finished, to save looking again.
    frontiers: [AtomicUsize; PARTITIONS],
    /// For each partition, odd only while it is certain to be paused.
    pauses: [AtomicU64; PARTITIONS],
    /// The deliveries that other threads have yet to settle.
    out: AtomicU32,
}

/// Ends the other threads, also after a panic.
struct Shutdown<'a>(&'a Control);

impl Drop for Shutdown<'_> {
    fn drop(&mut self) {
        self.0.shutdown(PATIENCE);
    }
}

fn race(seed: u64, handlers: Handlers) {
    let (mut rng, seeks) = (Rng::with_seed(seed), seed % 2 * 20);
    let cluster = TestCluster::builder().topic(TOPIC, PARTITIONS as i32);
    let cluster = cluster.build();
    let client = wait("a client", cluster.client());
    let consumer = Consumer::builder(&client, GROUP, Start::Earliest)
        .topic(TOPIC)
        .memory_max_bytes([16 << 10, 1 << 20][rng.usize(..2)])
        .run_ahead([50_000, 50_000, 8][seed as usize % 3])
        .commit_interval(Duration::from_millis(10));
    append(&cluster, 0..HEAD);
    let consumer = wait("the group", consumer.join()).unwrap();
    let round = &Round {
        cluster,
        control: consumer.control(),
        finished: [(); PARTITIONS].map(|()| (0..RECORDS).map(|_| AtomicU32::new(0)).collect()),
        frontiers: Default::default(),
        pauses: Default::default(),
        out: AtomicU32::new(0),
    };
    thread::scope(|scope| {
        let _shutdown = Shutdown(&round.control);
        let (threads, held) = match handlers {
            Handlers::Receiver => (0, 0),
            Handlers::One => (1, 0),
            Handlers::Many => (4, 6),
        };
        let mut queues = Vec::new();
        for _ in 0..threads {
            let ((queue, deliveries), rng) = (channel(), rng.fork());
            scope.spawn(in_context(move || round.handle(&deliveries, held, rng)));
            queues.push(queue);
        }
        let own = rng.fork();
        scope.spawn(in_context(move || round.receive(consumer, queues, own)));
        round.steer(seeks, rng);
        append(&round.cluster, HEAD..RECORDS);
        until("all to be committed", || round.is_committed());
        round.catch_up();
        until("the memory to be given back", || {
            round.control.metrics().buffered_bytes() == 0
        });
    });
    assert!(round.is_committed());
    // Only a seek may bring back a record that was acknowledged.
    let mut counts = round.finished.iter().flatten();
    assert!(seeks > 0 || counts.all(|count| count.load(SeqCst) == 1));
}

fn append(cluster: &TestCluster, offsets: Range<usize>) {
    for index in 0..PARTITIONS {
        let values = offsets.clone().map(|offset| format!("{index}-{offset}"));
        let partition = cluster.partition(TOPIC, index as i32);
        partition.append(values);
    }
}

impl Round {
    fn receive(&self, mut consumer: Consumer, queues: Vec<Sender<Delivery>>, mut rng: Rng) {
        loop {
            let pauses = self.pauses.each_ref().map(|pause| pause.load(SeqCst));
            let Some(delivery) = wait("a delivery", consumer.recv()).unwrap() else {
                break;
            };
            let (index, offset) = (delivery.partition() as usize, delivery.offset());
            let is_paused = pauses[index] % 2 == 1;
            assert!(
                !is_paused || self.pauses[index].load(SeqCst) != pauses[index],
                "{index}-{offset} was delivered in a pause"
            );
            let value = format!("{index}-{offset}");
            assert_eq!(delivery.value(), Some(value.as_bytes()));
            match rng.choice(&queues) {
                Some(queue) => {
                    self.out.fetch_add(1, SeqCst);
                    queue.send(delivery).unwrap();
                }
                None => self.settle(delivery, &mut rng),
            }
            // The path without a lock is only entered while nothing is out.
            if rng.u8(..30) == 0 {
                self.catch_up();
            }
        }
        drop(queues);
        wait("the close", consumer.close(PATIENCE)).unwrap();
    }

    fn catch_up(&self) {
        until("deliveries to be settled", || self.out.load(SeqCst) == 0);
    }

    /// Holds back up to `most` deliveries, for as long as more keep coming.
    fn handle(&self, deliveries: &Receiver<Delivery>, most: usize, mut rng: Rng) {
        while let Ok(first) = deliveries.recv() {
            let mut held = vec![first];
            while !held.is_empty() {
                held.extend(deliveries.try_iter().take(most + 1 - held.len()));
                self.settle(held.swap_remove(rng.usize(..held.len())), &mut rng);
                self.out.fetch_sub(1, SeqCst);
            }
        }
    }

    fn settle(&self, delivery: Delivery, rng: &mut Rng) {
        match rng.u32(..2000) {
            0 => return delivery.retry(),
            1 => return drop(delivery),
            // Gives a commit every chance to pass a record that is still held.
            2..10 => self.commit(),
            10..50 => thread::yield_now(),
            _ => {}
        }
        let finished = &self.finished[delivery.partition() as usize];
        finished[delivery.offset() as usize].fetch_add(1, SeqCst);
        delivery.ack();
    }

    /// Goes on until the head of each partition is finished. On a busy machine that may take any
    /// time, so the deadline is for each step forward.
    fn steer(&self, mut seeks: u64, mut rng: Rng) {
        let finished = || {
            (0..PARTITIONS)
                .map(|index| self.first_unfinished(index))
                .sum::<usize>()
        };
        let mut before = 0;
        while before < PARTITIONS * HEAD {
            until("another record to be finished", || {
                self.meddle(&mut seeks, &mut rng);
                finished() > before
            });
            before = finished();
            thread::sleep(Duration::from_micros(rng.u64(..400)));
        }
    }

    fn meddle(&self, seeks: &mut u64, rng: &mut Rng) {
        let index = rng.usize(..PARTITIONS);
        let partition = TopicPartition::new(TOPIC, index as i32);
        let unfinished = self.first_unfinished(index);
        match rng.u8(..8) {
            0 => {
                self.control.pause(&partition);
                self.pauses[index].fetch_add(1, SeqCst);
                thread::sleep(Duration::from_micros(rng.u64(..500)));
                self.pauses[index].fetch_add(1, SeqCst);
                self.control.resume(&partition);
            }
            // Never past an unfinished record, so no commit has an excuse for passing one.
            1 if *seeks > 0 && unfinished > 0 => {
                *seeks -= 1;
                let offset = unfinished.saturating_sub(rng.usize(..20));
                let position = Position::Offset(offset as i64);
                self.control.seek(&partition, position).unwrap();
            }
            2 if unfinished > 0 => self.commit(),
            3 => drop(self.control.health()),
            4 => drop(self.control.metrics()),
            _ => drop(self.is_committed()),
        }
    }

    fn commit(&self) {
        wait("a commit", self.control.commit()).unwrap();
        self.is_committed();
    }

    /// Whether everything is. Panics if a commit has passed an unfinished record.
    fn is_committed(&self) -> bool {
        let offsets = self.cluster.group(GROUP).committed(TOPIC);
        for (index, offset) in offsets.iter().enumerate() {
            let (offset, unfinished) = (offset.unwrap_or(0), self.first_unfinished(index));
            assert!(
                offset <= unfinished as i64,
                "partition {index} is committed at {offset}, past {unfinished}"
            );
        }
        offsets == [Some(RECORDS as i64); PARTITIONS]
    }

    fn first_unfinished(&self, index: usize) -> usize {
        let known = self.frontiers[index].load(SeqCst);
        let counts = self.finished[index][known..].iter();
        let first = known + counts.take_while(|count| count.load(SeqCst) > 0).count();
        self.frontiers[index].fetch_max(first, SeqCst);
        first
    }
}
