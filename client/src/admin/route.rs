//! Which broker takes an item. Every attempt asks afresh, so it follows whatever has moved.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use steady_kafka_protocol::messages::MetadataRequest;
use steady_kafka_protocol::{BrokerId, ErrorCode};

use crate::TopicPartition;
use crate::cluster::{Cluster, CoordinatorKey, check_topic_name};
use crate::error::{Annotate, Result, broker_error};
use crate::net::{Broker, Connection};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Route {
    Any,
    Controller,
    Broker(i32),
    Leader(TopicPartition),
    Coordinator(CoordinatorKey),
}

impl Route {
    pub(super) fn leader(at: &TopicPartition) -> Self {
        Self::Leader(at.clone())
    }

    pub(super) fn group(id: &str) -> Self {
        Self::Coordinator(CoordinatorKey::Group(id.into()))
    }

    pub(super) fn transaction(id: &str) -> Self {
        Self::Coordinator(CoordinatorKey::Transaction(id.into()))
    }
}

/// The broker for each route, from at most one request for metadata.
pub(super) async fn resolve(
    cluster: &Cluster,
    routes: BTreeSet<Route>,
) -> BTreeMap<Route, Result<Broker>> {
    let (mut topics, mut needs_view) = (Vec::new(), false);
    for route in &routes {
        needs_view |= matches!(
            route,
            Route::Controller | Route::Broker(_) | Route::Leader(_)
        );
        if let Route::Leader(at) = route
            && check_topic_name(&at.topic).is_ok()
        {
            topics.push(at.topic.clone());
        }
    }
    topics.dedup();
    let view = &match needs_view {
        true => cluster.describe(Some(&topics)).await,
        false => Ok(Default::default()),
    };
    let find = |route: Route| async move {
        let view = view.as_ref().map_err(Clone::clone);
        let broker = async {
            if let Route::Coordinator(key) = &route {
                return cluster.find_coordinator(key).await;
            }
            let view = view?;
            match &route {
                Route::Leader(at) => {
                    check_topic_name(&at.topic)?;
                    Ok(view.leader(&at.topic, at.partition)?.0.clone())
                }
                Route::Broker(id) => view.brokers.get(&BrokerId(*id)).cloned().ok_or_else(|| {
                    let live: Vec<_> = view.brokers.keys().map(|id| id.0).collect();
                    let message = format!("broker {id} is not among the live ones, {live:?}");
                    broker_error(ErrorCode::BROKER_NOT_AVAILABLE).reworded(message)
                }),
                // Without a controller, any broker's error says why there is none.
                _ => match view.controller.and_then(|id| view.brokers.get(&id)) {
                    Some(controller) if route == Route::Controller => Ok(controller.clone()),
                    _ => cluster.ask_any(answering).await,
                },
            }
        };
        let broker = broker.await;
        (route, broker)
    };
    join_all(routes.into_iter().map(find))
        .await
        .into_iter()
        .collect()
}

/// The broker of `connection`, once it has answered a request. An open connection does not prove that.
async fn answering(connection: Connection) -> Result<Broker> {
    connection.call(&MetadataRequest::default()).await?;
    Ok(connection.broker().clone())
}
