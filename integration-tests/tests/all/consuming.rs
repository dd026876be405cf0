//! What the tests of consumers share, on real brokers and on the embedded cluster.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use steady_kafka::{Batch, Consumer, Control, Error, Event, Message, Problem, ProblemKind, Reader};
use steady_kafka_integration_tests::{in_time, within};
use tokio::task::JoinHandle;

pub const SECOND: Duration = Duration::from_secs(1);
pub const DEADLINE: Duration = Duration::from_secs(25);

pub fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|n| n.to_string()).collect()
}

pub fn text(message: &Message) -> String {
    String::from_utf8_lossy(message.value().unwrap_or_default()).into_owned()
}

pub fn sorted(mut values: Vec<String>) -> Vec<String> {
    values.sort_by_key(|value| value.parse::<usize>().unwrap());
    values
}

/// Receives and acknowledges `count` records.
pub async fn take(consumer: &mut Consumer, count: usize) -> Vec<String> {
    let mut values = Vec::new();
    while values.len() < count {
        let delivery = in_time("a record", consumer.recv()).await.unwrap().unwrap();
        values.push(text(&delivery));
        delivery.ack();
    }
    values
}

/// The first batch of a member with external offsets, whose partitions all start at `offset`.
pub async fn first_batch_from(consumer: &mut Consumer, offset: i64) -> Batch {
    loop {
        match in_time("an event", consumer.next_event()).await.unwrap() {
            Some(Event::Assigned(assigned)) => {
                let partitions = assigned.partitions().to_vec();
                assigned.resume_from(partitions.into_iter().map(|at| (at, offset)));
            }
            Some(Event::Batch(batch)) => return batch,
            other => panic!("{other:?}"),
        }
    }
}

/// Reads `count` records, or fewer if the reader ends.
pub async fn read(reader: &mut Reader, count: usize) -> Vec<String> {
    let mut values = Vec::new();
    while values.len() < count
        && let Some(message) = in_time("a record", reader.recv()).await.unwrap()
    {
        values.push(text(&message));
    }
    values
}

pub async fn problem(control: &Control, kind: ProblemKind) -> Problem {
    let find = || {
        control
            .health()
            .problems()
            .iter()
            .find(|p| p.kind() == kind)
            .cloned()
    };
    within(400 * SECOND, kind.as_str(), async || find().is_some()).await;
    find().unwrap()
}

pub async fn healthy(control: &Control) {
    within(120 * SECOND, "health", async || {
        control.health().is_healthy()
    })
    .await;
}

/// The values that the members of a group have handled, in the order they finished.
#[derive(Clone, Default)]
pub struct Handled(Arc<Mutex<Vec<String>>>);

impl Handled {
    pub fn push(&self, value: String) {
        self.0.lock().unwrap().push(value);
    }

    pub fn values(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }
}

/// A member in a task of its own, which takes `pause` over each record.
pub struct Worker {
    pub control: Control,
    task: JoinHandle<Result<(), Error>>,
}

impl Worker {
    pub fn start(mut consumer: Consumer, pause: Duration, handled: &Handled) -> Self {
        let (control, handled) = (consumer.control(), handled.clone());
        let task = tokio::spawn(async move {
            while let Some(delivery) = consumer.recv().await? {
                if !pause.is_zero() {
                    tokio::time::sleep(pause).await;
                }
                handled.push(text(&delivery));
                delivery.ack();
            }
            consumer.close(DEADLINE).await
        });
        Self { control, task }
    }

    pub fn partitions(&self) -> Vec<i32> {
        let health = self.control.health();
        health
            .partitions()
            .iter()
            .map(|p| p.partition().partition())
            .collect()
    }

    pub async fn stop(self) {
        self.control.shutdown(DEADLINE);
        self.task.await.unwrap().unwrap();
    }
}
