//! The task that keeps a client's metadata fresh.

use std::sync::{Arc, Mutex};

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{MetadataRequest, metadata};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::any_broker::{AnyBroker, HEDGE_DELAY};
use super::refresh::{Query, Refresher};
use super::{CoordinatorKey, Topic, View, coordinator_key};
use crate::error::{Annotate, Result, broker_error};
use crate::latest::Latest;
use crate::net::{Connection, Dialer};
use crate::task::lock;

/// Before this version, naming a topic creates it.
const FIRST_THAT_CAN_DECLINE_CREATION: i16 = 4;

/// What the task shares with the handles.
#[derive(Debug)]
pub(super) struct ClusterState {
    pub(super) dialer: Arc<Dialer>,
    pub(super) any_broker: AnyBroker,
    pub(super) refresher: Mutex<Refresher>,
    pub(super) wake: Notify,
    /// The last key whose coordinator a group member or a transactional producer has found.
    pub(super) coordinated: Mutex<Option<CoordinatorKey>>,
    /// Set only by [`publish`](Self::publish).
    pub(super) view: Latest<Arc<View>>,
}

impl ClusterState {
    /// Publishes the view that `next` makes of the latest, if it makes one. The refresher's lock is
    /// held meanwhile, so a refresh and a leader hint cannot undo each other.
    pub(super) fn publish(&self, next: impl FnOnce(&mut Refresher, &View) -> Option<View>) {
        let mut refresher = lock(&self.refresher);
        let old = self.view.get();
        let Some(view) = next(&mut refresher, &old) else {
            return;
        };
        for &gone in (old.brokers.keys()).filter(|id| !view.brokers.contains_key(id)) {
            self.any_broker.pool.forget(gone);
        }
        self.view.set(Arc::new(view));
    }
}

pub(super) async fn run(shared: Arc<ClusterState>) {
    loop {
        let query = lock(&shared.refresher).poll_query(Instant::now());
        let Some(query) = query else {
            let due = lock(&shared.refresher).due();
            let _ = tokio::time::timeout_at(due, shared.wake.notified()).await;
            continue;
        };
        if query.try_another_broker {
            shared.any_broker.rotate();
        }
        let view = shared.view.get();
        let key = lock(&shared.coordinated).clone();
        let ask = |connection| answer(connection, &query, &view, key.as_ref());
        let answer = shared.any_broker.ask(&view, HEDGE_DELAY, ask).await;
        let now = Instant::now();
        shared.publish(|refresher, old| Some(refresher.handle_answer(&query, answer, old, now)));
    }
}

/// One broker's answer to `query`. `key` is one that is known to have a coordinator.
async fn answer(
    connection: Connection,
    query: &Query,
    old: &View,
    key: Option<&CoordinatorKey>,
) -> Result<View> {
    let had_topics = match query.all_topics {
        true => old.topics.values().any(exists),
        false => (query.topics.iter()).any(|name| old.topics.get(name).is_some_and(exists)),
    };
    if let Some(key) = key.filter(|_| had_topics) {
        return describe_confirmed(connection, &query.topics, query.all_topics, key).await;
    }
    // A new client wants only the brokers, and the handshake has already asked for those.
    let is_first = old.brokers.is_empty();
    if is_first
        && query.topics.is_empty()
        && !query.all_topics
        && let Some(reply) = connection.first_metadata()
    {
        let version = connection.highest_version::<MetadataRequest>()?;
        let view = View::from_reply(reply.clone(), version, &[]);
        if !view.brokers.is_empty() {
            return Ok(view);
        }
    }
    describe(connection, &query.topics, query.all_topics, is_first).await
}

fn exists(topic: &Arc<Topic>) -> bool {
    !topic.partitions.is_empty()
}

/// As [`describe`], for a caller that gives up offsets or fencing once a topic is deleted.
///
/// On ZooKeeper, a new controller sends a restarted broker the list of brokers before the topics.
/// In between, the broker's response looks as if every topic had been deleted. But such a broker
/// cannot name the coordinator of `key` either, since that is the leader of an internal topic.
/// Unlike a request for that topic's metadata, this test needs no further ACL.
pub(super) async fn describe_confirmed(
    connection: Connection,
    topics: &[Arc<str>],
    all_topics: bool,
    key: &CoordinatorKey,
) -> Result<View> {
    let view = describe(connection.clone(), topics, all_topics, false).await?;
    if view.topics.values().any(exists) {
        return Ok(view);
    }
    if let Err(error) = coordinator_key::find(connection.clone(), key).await?
        && error.code() == Some(ErrorCode::COORDINATOR_NOT_AVAILABLE.0)
    {
        let message = format!(
            "it lists none of the topics and no coordinator for {key}, so it may have no topics \
             from the controller yet. If this lasts, check the controller"
        );
        let error = broker_error(ErrorCode::LEADER_NOT_AVAILABLE).reworded(message);
        return Err(connection.locate(error));
    }
    // The topics may have reached the broker just after its first response.
    describe(connection, topics, all_topics, false).await
}

/// Asks one broker about `topics`, or about all of them, in a way that creates none. `is_first` says
/// that the client has yet to learn of any broker.
pub(super) async fn describe(
    connection: Connection,
    topics: &[Arc<str>],
    all_topics: bool,
    is_first: bool,
) -> Result<View> {
    let version = connection.versions().highest::<MetadataRequest>()?;
    let can_decline = version >= FIRST_THAT_CAN_DECLINE_CREATION;
    let by_name = |name: &Arc<str>| metadata::RequestTopic {
        name: Some(name.to_string()),
        ..Default::default()
    };
    let request = MetadataRequest {
        topics: match version {
            0 => Some(Vec::new()),
            _ if all_topics || !(can_decline || topics.is_empty()) => None,
            _ => Some(topics.iter().map(by_name).collect()),
        },
        // An older version has no such field, and can only be encoded with its default.
        allow_auto_topic_creation: !can_decline,
        ..Default::default()
    };
    let reply = connection.call(&request).await?;
    if !reply.error_code.is_ok() {
        return Err(connection.locate(broker_error(reply.error_code)));
    }
    // On ZooKeeper, a broker that has just started answers from an empty cache until the controller
    // fills it, so every topic looks missing. Kafka 0.9 also answers so until it has a topic.
    if reply.brokers.is_empty() && !(version == 0 && is_first) {
        let message = "it lists no brokers, so it has no metadata from the controller yet. \
                       If this lasts, check the controller";
        let error = broker_error(ErrorCode::LEADER_NOT_AVAILABLE).reworded(message.into());
        return Err(connection.locate(error));
    }
    Ok(View::from_reply(reply, version, topics))
}
