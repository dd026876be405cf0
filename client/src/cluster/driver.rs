//! The task that keeps a client's metadata fresh.

use std::sync::{Arc, Mutex};

use steady_kafka_protocol::messages::{MetadataRequest, metadata};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::View;
use super::any_broker::AnyBroker;
use super::refresh::Refresher;
use crate::error::Result;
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
    pub(super) view: Latest<Arc<View>>,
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
        let old = shared.view.get();
        let ask = |connection| describe(connection, &query.topics, query.all_topics);
        let answer = shared.any_broker.ask(&old, ask).await;
        let view = lock(&shared.refresher).handle_answer(&query, answer, &old, Instant::now());
        for &gone in old
            .brokers
            .keys()
            .filter(|id| !view.brokers.contains_key(id))
        {
            shared.any_broker.pool.forget(gone);
        }
        shared.view.set(Arc::new(view));
    }
}

/// Asks one broker about `topics`, or about all of them, in a way that creates none.
pub(super) async fn describe(
    connection: Connection,
    topics: &[Arc<str>],
    all_topics: bool,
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
        return Err(connection.locate(crate::error::broker_error(reply.error_code)));
    }
    Ok(View::from_reply(reply, version, topics))
}
