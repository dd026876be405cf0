//! Which broker each assigned partition is fetched from.
//!
//! After [`ShareRouter::route`], every assigned partition has either a leader or an error that says why
//! it has none, and so has every subscribed topic that is missing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use steady_kafka_client::internal::{Broker, OngoingError, SharedName, View};
use steady_kafka_client::{Error, ErrorKind};
use steady_kafka_protocol::{BrokerId, TopicId};
use tokio::time::Instant;

use super::PartitionId;
use crate::TopicPartition;

/// The assigned partitions that one broker leads.
pub(super) type Route = (Broker, BTreeMap<PartitionId, TopicPartition>);

#[derive(Debug)]
pub(super) struct ShareRouter {
    topics: Vec<Arc<str>>,
    view: Arc<View>,
    /// A missing topic is listed with partition -1.
    unrouted: BTreeMap<TopicPartition, OngoingError>,
}

impl ShareRouter {
    pub fn new(topics: Vec<Arc<str>>) -> Self {
        Self {
            topics,
            view: Arc::default(),
            unrouted: BTreeMap::new(),
        }
    }

    pub fn topics(&self) -> &[Arc<str>] {
        &self.topics
    }

    pub fn handle_view(&mut self, view: Arc<View>) {
        self.view = view;
    }

    /// The subscribed topics that exist now.
    pub fn names(&self) -> BTreeMap<TopicId, Arc<str>> {
        let topics = self
            .topics
            .iter()
            .filter_map(|name| self.view.topic(name).ok());
        topics.map(|topic| (topic.id, topic.name.clone())).collect()
    }

    pub fn route(
        &mut self,
        assignment: &BTreeSet<PartitionId>,
        now: Instant,
    ) -> BTreeMap<BrokerId, Route> {
        let (names, mut routes) = (self.names(), BTreeMap::<_, Route>::new());
        let mut before = std::mem::take(&mut self.unrouted);
        let mut fail = |at: TopicPartition, error| {
            let ongoing = OngoingError::after(before.remove(&at), error, now);
            self.unrouted.insert(at, ongoing);
        };
        for name in &self.topics {
            if let Err(error) = self.view.topic(name) {
                fail(TopicPartition::shared(name.clone(), -1), error);
            }
        }
        for &(id, index) in assignment {
            let Some(name) = names.get(&id) else {
                let message = format!("no subscribed topic has the assigned id {id}");
                let error = Error::new(ErrorKind::UnknownTopic, message);
                fail(TopicPartition::new(id.to_string(), index), error);
                continue;
            };
            let at = TopicPartition::shared(name.clone(), index);
            match self.view.leader(name, index) {
                Err(error) => fail(at, error),
                Ok((leader, _)) => {
                    let new = || (leader.clone(), BTreeMap::new());
                    let (_, partitions) = routes.entry(leader.id).or_insert_with(new);
                    partitions.insert((id, index), at);
                }
            }
        }
        routes
    }

    pub fn errors(&self) -> impl ExactSizeIterator<Item = &OngoingError> {
        self.unrouted.values()
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{ID, LEADER, SECOND, view};
    use super::*;

    #[test]
    fn a_partition_has_a_leader_or_an_error_that_dates_from_its_first_failure() {
        let (mut router, now) = (ShareRouter::new(vec!["t".into()]), Instant::now());
        router.handle_view(view());
        let assignment = [(ID, 0), (ID, 1), (TopicId([9; 16]), 0)].into();
        router.route(&assignment, now);
        let routes = router.route(&assignment, now + SECOND);
        assert!(routes[&LEADER].1.keys().eq([&(ID, 0)]));
        assert!(router.errors().map(|error| error.since).eq([now; 2]));
        router.route(&[(ID, 0)].into(), now + SECOND);
        assert_eq!(router.errors().len(), 0);
    }
}
