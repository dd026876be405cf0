//! The offsets before which a reader or a consumer was told to stop.

use std::collections::BTreeMap;
use std::sync::Arc;

use steady_kafka_client::TopicPartition;

/// By default there are none. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct StopOffsets(Arc<BTreeMap<String, BTreeMap<i32, i64>>>);

impl StopOffsets {
    pub(crate) fn extend(&mut self, offsets: impl IntoIterator<Item = (TopicPartition, i64)>) {
        let topics = Arc::make_mut(&mut self.0);
        for (at, offset) in offsets {
            let partitions = topics.entry(at.topic().into()).or_default();
            partitions.insert(at.partition(), offset.max(0));
        }
    }

    /// A partition that its topic has gained since the offsets were chosen lies wholly past them.
    pub(crate) fn of(&self, at: &TopicPartition) -> Option<i64> {
        let partitions = self.0.get(at.topic())?;
        Some(partitions.get(&at.partition()).copied().unwrap_or(0))
    }
}
