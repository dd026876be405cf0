//! Lists of partitions, as requests want them.

use std::sync::Arc;

use steady_kafka_client::TopicPartition;
use steady_kafka_client::internal::SharedName;

/// Groups consecutive items of the same topic, as requests list them.
pub(crate) fn by_topic<'a, T>(
    items: impl IntoIterator<Item = (&'a TopicPartition, T)>,
) -> Vec<(Arc<str>, Vec<T>)> {
    let mut runs: Vec<(Arc<str>, Vec<T>)> = Vec::new();
    for (at, item) in items {
        match runs.last_mut() {
            Some((topic, run)) if topic == at.name() => run.push(item),
            _ => runs.push((at.name().clone(), vec![item])),
        }
    }
    runs
}
