//! What the tests of share groups have in common. Their records' values are numbers.

use steady_kafka::{ProblemKind, ShareConsumer, ShareDelivery};
use steady_kafka_integration_tests::{PATIENCE, in_time, soon};

pub async fn next(consumer: &ShareConsumer) -> ShareDelivery {
    in_time("a record", consumer.recv()).await.unwrap().unwrap()
}

/// Its value and its delivery count.
pub fn seen(delivery: &ShareDelivery) -> (u32, u32) {
    let text = str::from_utf8(delivery.value().unwrap()).unwrap();
    (text.parse().unwrap(), delivery.delivery_count())
}

/// Accepts the next `count` records, and returns what was [`seen`] of them, sorted.
pub async fn accept(consumer: &ShareConsumer, count: usize) -> Vec<(u32, u32)> {
    let mut all = Vec::new();
    for _ in 0..count {
        let delivery = next(consumer).await;
        all.push(seen(&delivery));
        delivery.accept();
    }
    all.sort_unstable();
    all
}

/// Accepts the next record, closes the consumer and returns the record's value.
pub async fn first_of(consumer: ShareConsumer) -> u32 {
    let (value, _) = accept(&consumer, 1).await[0];
    consumer.close(PATIENCE).await.unwrap();
    value
}

pub fn has(consumer: &ShareConsumer, kind: ProblemKind) -> bool {
    (consumer.health().problems().iter()).any(|problem| problem.kind() == kind)
}

pub async fn shows(consumer: &ShareConsumer, kind: ProblemKind) {
    soon(kind.as_str(), async || has(consumer, kind)).await;
}
