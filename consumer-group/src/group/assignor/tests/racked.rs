//! A cluster to assign in. The benchmark, the fuzzer and the oracle tests compile this file too.

use std::sync::Arc;

use steady_kafka_client::internal::{Broker, Partition, Topic, View};
use steady_kafka_protocol::{BrokerId, ErrorCode, LeaderEpoch, TopicId};

/// One broker in each of `racks`, and `topics` with their counts of partitions. Partition 0 has
/// its `replicas` on the first brokers, and each later partition begins one broker further on.
pub fn view(
    racks: &[&str],
    replicas: i32,
    topics: impl IntoIterator<Item = (impl Into<Arc<str>>, i32)>,
) -> View {
    let mut view = View::default();
    for (id, rack) in (0..).map(BrokerId).zip(racks) {
        let broker = Broker::advertised(id, "localhost", 1, Some(rack));
        view.brokers.extend(broker.map(|broker| (id, broker)));
    }
    let broker = |place| BrokerId(place % racks.len() as i32);
    for (name, count) in topics {
        let partitions = (0..count).map(|index| Partition {
            leader: None,
            epoch: LeaderEpoch::NONE,
            replicas: (index..index + replicas).map(broker).collect(),
            in_sync: [].into(),
        });
        let topic = Topic {
            name: name.into(),
            id: TopicId::NONE,
            internal: false,
            error: ErrorCode::NONE,
            partitions: partitions.collect(),
        };
        view.topics.insert(topic.name.clone(), Arc::new(topic));
    }
    view
}
