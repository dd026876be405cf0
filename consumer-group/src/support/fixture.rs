//! A cluster's metadata, for unit tests.

use std::sync::Arc;

use steady_kafka_client::internal::{Broker, Partition, Topic, View};
use steady_kafka_protocol::{BrokerId, ErrorCode, LeaderEpoch, TopicId};

pub(crate) fn broker(id: BrokerId) -> Broker {
    Broker::advertised(id, "localhost", 9090 + id.0, None).unwrap()
}

/// A topic whose partitions are all led by `leader`, in the leader epoch of the same number.
pub(crate) fn topic(name: &str, id: TopicId, partitions: usize, leader: BrokerId) -> Topic {
    let partition = Partition {
        leader: Some(leader),
        epoch: LeaderEpoch(leader.0),
        replicas: [leader].into(),
        in_sync: [leader].into(),
    };
    Topic {
        name: name.into(),
        id,
        internal: false,
        error: ErrorCode::NONE,
        partitions: vec![partition; partitions],
    }
}

/// Brokers 0 to 2, with `topics`.
pub(crate) fn view(topics: impl IntoIterator<Item = Topic>) -> Arc<View> {
    let mut view = View::default();
    view.brokers = [0, 1, 2]
        .map(|id| (BrokerId(id), broker(BrokerId(id))))
        .into();
    (view.topics).extend(topics.into_iter().map(|it| (it.name.clone(), Arc::new(it))));
    Arc::new(view)
}
