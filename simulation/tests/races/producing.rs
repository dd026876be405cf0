//! Threads that send, enqueue, flush, cancel and close on one producer, whose budget is mostly full.

use std::collections::BTreeMap;
use std::pin::pin;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use futures::FutureExt;
use steady_kafka_client::{ErrorKind, Outcome, Producer, Receipt, Record, Result, Stored};
use steady_kafka_integration_tests::PATIENCE;
use steady_kafka_simulation::history::Id;
use steady_kafka_simulation::payload;
use steady_kafka_testkit::TestCluster;

use crate::{in_context, rounds, until, wait};

const TOPIC: &str = "orders";
const PARTITIONS: i32 = 3;
const THREADS: u64 = 6;
const RECORDS: u64 = 300;
/// The ids of one thread ascend within a range of this size.
const IDS: u64 = 1 << 32;

#[derive(Clone, Copy, PartialEq)]
enum Close {
    Afterwards,
    Meanwhile,
    /// Meanwhile, and with no time to send what is left.
    Abruptly,
}

/// What a thread has been told of a record.
#[derive(Debug, PartialEq)]
enum Fate {
    At(i32, i64),
    Absent,
    Unknown,
}

#[test]
fn racing_threads_get_each_record_stored_once_and_in_their_order() {
    rounds(|seed| race(seed, Close::Afterwards));
}

#[test]
fn a_close_amid_racing_threads_stores_all_that_was_taken() {
    rounds(|seed| race(seed, Close::Meanwhile));
}

#[test]
fn an_abrupt_close_amid_racing_threads_tells_each_the_truth() {
    rounds(|seed| race(seed, Close::Abruptly));
}

fn race(seed: u64, close: Close) {
    let mut rng = Rng::with_seed(seed);
    let cluster = TestCluster::builder().brokers(2);
    let cluster = cluster.topic(TOPIC, PARTITIONS).build();
    let producer = Producer::builder(&wait("a client", cluster.client()))
        .memory_max_bytes(4 << 10)
        .batch_max_bytes(1000)
        .linger(Duration::from_millis(seed % 2))
        .build()
        .unwrap();
    let fates: BTreeMap<Id, Fate> = thread::scope(|scope| {
        let mut threads = Vec::new();
        for index in 0..THREADS {
            let writer = Writer {
                producer: producer.clone(),
                rng: rng.fork(),
                close,
                receipts: Vec::new(),
                fates: Vec::new(),
            };
            threads.push(scope.spawn(in_context(move || writer.run(index * IDS))));
        }
        if close != Close::Afterwards {
            let enough = rng.u64(1..RECORDS);
            until("records", || producer.metrics().records_stored() >= enough);
            match close {
                Close::Abruptly => drop(wait("the close", producer.close(Duration::ZERO))),
                _ => wait("the close", producer.close(PATIENCE)).unwrap(),
            }
        }
        let fates = threads.into_iter().map(|thread| thread.join().unwrap());
        fates.flatten().collect()
    });
    if close == Close::Afterwards {
        wait("the last flush", producer.flush()).unwrap();
    }
    until("the memory to be given back", || {
        producer.metrics().buffered_bytes() == 0
    });
    let stored = judge(&cluster, &fates);
    if close != Close::Abruptly {
        wait("the close", producer.close(PATIENCE)).unwrap();
        assert_eq!(producer.metrics().records_stored(), stored);
    }
}

/// Gives the number of records in the log.
fn judge(cluster: &TestCluster, fates: &BTreeMap<Id, Fate>) -> u64 {
    let mut places = BTreeMap::new();
    for index in 0..PARTITIONS {
        let mut last = BTreeMap::new();
        for record in cluster.partition(TOPIC, index).records() {
            let id = record.value().and_then(payload::id).expect("a whole value");
            assert!(fates.contains_key(&id), "nobody sent {id}");
            let twin = places.insert(id, Fate::At(index, record.offset()));
            assert_eq!(twin, None, "{id} is stored twice");
            let before = last.insert(id / IDS, id);
            assert!(before < Some(id), "{id} is stored after {before:?}");
        }
    }
    for (id, fate) in fates.iter().filter(|(_, fate)| **fate != Fate::Unknown) {
        assert_eq!(places.get(id).unwrap_or(&Fate::Absent), fate, "of {id}");
    }
    assert!(!places.is_empty());
    places.len() as u64
}

/// Polls a future, lets the other threads make it ready, and then drops it.
fn cancel<T>(future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    let result = future.as_mut().now_or_never();
    thread::yield_now();
    result
}

struct Writer {
    producer: Producer,
    rng: Rng,
    close: Close,
    receipts: Vec<(Id, Receipt)>,
    fates: Vec<(Id, Fate)>,
}

impl Writer {
    fn run(mut self, first: Id) -> Vec<(Id, Fate)> {
        // Where a close is to come, only that ends the work.
        let count = match self.close {
            Close::Afterwards => RECORDS,
            _ => IDS,
        };
        for id in first..first + count {
            if self.write(id) == Some(ErrorKind::Closed) {
                break;
            }
            match self.rng.u8(..60) {
                0 => self.flush(),
                1 => drop(cancel(self.producer.flush())),
                2 => drop((self.producer.health(), self.producer.metrics())),
                _ => {}
            }
        }
        for (id, receipt) in std::mem::take(&mut self.receipts) {
            self.settle(id, wait("a receipt", receipt));
        }
        self.fates
    }

    /// Says why, if the record was refused.
    fn write(&mut self, id: Id) -> Option<ErrorKind> {
        let (producer, value) = (self.producer.clone(), payload::of(id));
        let record = Record::to(TOPIC).value(&value);
        let record = match self.rng.bool() {
            true => record.partition(self.rng.i32(0..PARTITIONS)),
            false => record,
        };
        let taken = match self.rng.u8(..16) {
            way @ 0..2 => {
                let sent = match way {
                    0 => Some(wait("a send", producer.send(record))),
                    _ => cancel(producer.send(record)),
                };
                match sent {
                    None => self.fates.push((id, Fate::Unknown)),
                    Some(Err(error)) if self.close == Close::Meanwhile => {
                        return self.refuse(id, error.kind());
                    }
                    Some(sent) => self.settle(id, sent),
                }
                return None;
            }
            2..5 => cancel(producer.enqueue(record)),
            5..8 => Some(producer.try_enqueue(record)),
            _ => Some(wait("room", producer.enqueue(record))),
        };
        match taken {
            Some(Ok(receipt)) => self.receipts.push((id, receipt)),
            Some(Err(error)) => return self.refuse(id, error.kind()),
            None => self.fates.push((id, Fate::Absent)),
        }
        None
    }

    fn refuse(&mut self, id: Id, kind: ErrorKind) -> Option<ErrorKind> {
        let is_closed = kind == ErrorKind::Closed && self.close != Close::Afterwards;
        assert!(is_closed || kind == ErrorKind::Full, "{id} got {kind:?}");
        self.fates.push((id, Fate::Absent));
        Some(kind)
    }

    fn flush(&mut self) {
        let flushed = wait("a flush", self.producer.flush());
        if self.close != Close::Abruptly {
            flushed.unwrap();
        }
        for (id, mut receipt) in std::mem::take(&mut self.receipts) {
            let result = receipt.try_result();
            self.settle(id, result.expect("a flush settles all that came before"));
        }
    }

    fn settle(&mut self, id: Id, result: Result<Stored>) {
        let fate = match result {
            Ok(stored) => Fate::At(stored.partition(), stored.offset().unwrap()),
            Err(error) if self.close != Close::Abruptly => panic!("{id} failed: {error}"),
            Err(error) if error.outcome() == Outcome::NotStored => Fate::Absent,
            Err(_) => Fate::Unknown,
        };
        self.fates.push((id, fate));
    }
}
