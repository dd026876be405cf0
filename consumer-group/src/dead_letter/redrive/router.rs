//! Where each dead letter goes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use steady_kafka_client::internal::{Cluster, Topic};
use steady_kafka_client::{Error, ErrorKind, Record, Result};

use super::summary::RedriveRoute;
use crate::Message;
use crate::dead_letter::headers::{self, LastSet};

#[derive(Clone, Debug, Default)]
pub(super) struct Routing {
    pub(super) to: Option<String>,
    pub(super) only_group: Option<String>,
    pub(super) skips_invalid: bool,
}

/// A record of the dead-letter topic, and what becomes of it.
pub(super) struct Letter {
    pub(super) message: Message,
    pub(super) fate: Fate,
}

pub(super) enum Fate {
    Sent(RedriveRoute),
    OfAnotherGroup,
    Skipped(Error),
}

impl Letter {
    pub(super) fn is_sent(&self) -> bool {
        matches!(self.fate, Fate::Sent(_))
    }

    /// The record to send for it, if there is one.
    pub(super) fn copy(&self) -> Result<Option<Record<'_>>> {
        let Fate::Sent(route) = &self.fate else {
            return Ok(None);
        };
        let record = Record::to(&route.topic)
            .nullable_key(self.message.key())
            .nullable_value(self.message.value())
            .headers(LastSet::of(&self.message)?.other_headers());
        Ok(Some(
            route.partition.into_iter().fold(record, Record::partition),
        ))
    }
}

pub(super) struct Router {
    cluster: Cluster,
    routing: Routing,
    /// The topics that dead letters have named, and `None` for those that do not exist.
    origins: BTreeMap<String, Option<Arc<Topic>>>,
}

impl Router {
    pub(super) fn new(cluster: Cluster, routing: Routing) -> Self {
        Self {
            cluster,
            routing,
            origins: BTreeMap::new(),
        }
    }

    pub(super) async fn route(&mut self, message: &Message) -> Result<Letter> {
        let fate = match self.fate(message).await {
            Err(error)
                if error.kind() == ErrorKind::InvalidDeadLetter && self.routing.skips_invalid =>
            {
                Fate::Skipped(error)
            }
            fate => fate?,
        };
        Ok(Letter {
            message: message.clone(),
            fate,
        })
    }

    async fn fate(&mut self, message: &Message) -> Result<Fate> {
        let set = LastSet::of(message)?;
        let (topic, group) = (set.topic()?, set.text(headers::GROUP)?);
        let partition = set.count(headers::PARTITION)?;
        if (self.routing.only_group.as_deref()).is_some_and(|only| Some(only) != group) {
            return Ok(Fate::OfAnotherGroup);
        }
        let (topic, partition) = match self.routing.to.clone() {
            Some(to) => (to, None),
            None => {
                self.check_origin(message, topic, partition).await?;
                (topic.to_owned(), Some(partition))
            }
        };
        let group = group.map(str::to_owned);
        Ok(Fate::Sent(RedriveRoute {
            topic,
            partition,
            group,
        }))
    }

    async fn check_origin(&mut self, message: &Message, topic: &str, partition: i32) -> Result<()> {
        let fault = match self.origin(topic).await? {
            _ if topic == message.topic() => "which is the dead-letter topic itself".to_owned(),
            None => "and that topic does not exist".to_owned(),
            Some(it) if it.partition(partition).is_none() => {
                format!(
                    "and that topic now has only partitions 0 to {}",
                    it.partitions.len() - 1
                )
            }
            Some(_) => return Ok(()),
        };
        let fault = format_args!("came from {topic} partition {partition}, {fault}");
        Err(headers::invalid(message, fault))
    }

    async fn origin(&mut self, name: &str) -> Result<Option<Arc<Topic>>> {
        if let Some(known) = self.origins.get(name) {
            return Ok(known.clone());
        }
        let topic = match self.cluster.follow(&BTreeSet::from([name.into()])).await {
            Ok(_interests) => Some(self.cluster.view().topic(name)?.clone()),
            Err(error) if error.kind() == ErrorKind::UnknownTopic => None,
            Err(error) => return Err(error),
        };
        self.origins.insert(name.to_owned(), topic.clone());
        Ok(topic)
    }
}
