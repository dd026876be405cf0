//! One attempt at one broker, and the parts that requests and replies have in common.

use std::time::Duration;

use steady_kafka_protocol::{BrokerId, ErrorCode, Request};

use crate::TopicPartition;
use crate::error::{Annotate, Error, ErrorKind, Outcome, Result};
use crate::net::{Connection, RequestError};
use crate::topic_partition::{SharedName, by_topic};

/// How long a broker may work on a change before it has to answer.
const BROKER_TIMEOUT: Duration = Duration::from_secs(20);
pub(super) const BROKER_TIMEOUT_MS: i32 = BROKER_TIMEOUT.as_millis() as i32;

/// A broker's answer for each item. The outer error applies to all of them.
pub(super) type Answers<K, V = ()> = Result<Vec<(K, Result<V>)>>;

/// The connection that an attempt was routed to.
pub(super) struct BrokerCall {
    pub(super) connection: Connection,
    pub(super) changes: bool,
}

impl BrokerCall {
    /// The highest version of `R` that both sides have.
    pub(super) fn version<R: Request>(&self) -> Result<i16> {
        self.connection.highest_version::<R>()
    }

    pub(super) async fn send<R: Request>(&self, request: &R) -> Result<R::Response> {
        self.send_up_to(request, i16::MAX).await
    }

    /// A change that was written and not answered has an unknown outcome.
    pub(super) async fn send_up_to<R: Request>(
        &self,
        request: &R,
        limit: i16,
    ) -> Result<R::Response> {
        let version = self.version::<R>()?.min(limit);
        let wait = if self.changes {
            BROKER_TIMEOUT
        } else {
            Duration::ZERO
        };
        let reply = self.connection.send(request, version, wait).await;
        reply.map_err(
            |RequestError { error, written }| match written && self.changes {
                true => error.with_outcome(Outcome::Unknown),
                false => error,
            },
        )
    }
}

/// The error for a code in a reply, if it is one.
pub(super) fn check(code: ErrorCode) -> Result<()> {
    check_with(code, None)
}

/// The same, with the broker's own text if the reply has any.
pub(super) fn check_with(code: ErrorCode, message: Option<String>) -> Result<()> {
    match code {
        ErrorCode::NONE => Ok(()),
        code => Err(Error::from_broker(code, message.as_deref())),
    }
}

pub(super) fn invalid_argument(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}

/// Items that are nothing but their names.
pub(super) fn names(names: impl IntoIterator<Item: Into<String>>) -> Vec<(String, ())> {
    keys(names.into_iter().map(Into::into))
}

/// Items that are nothing but their keys.
pub(super) fn keys<K>(keys: impl IntoIterator<Item = K>) -> Vec<(K, ())> {
    keys.into_iter().map(|key| (key, ())).collect()
}

/// Nests sorted partitions as a request lists them. `partition` and `topic` build its entries.
pub(super) fn request_topics<I, P, T>(
    items: &[(TopicPartition, I)],
    partition: impl Fn(i32, &I) -> P,
    topic: impl Fn(String, Vec<P>) -> T,
) -> Vec<T> {
    let entries = (items.iter()).map(|(at, input)| (at.topic(), partition(at.partition, input)));
    let topics = by_topic(entries).into_iter();
    topics
        .map(|(name, partitions)| topic(name.into(), partitions))
        .collect()
}

/// Flattens the topics of a reply. `topic` and `partition` take its entries apart.
pub(super) fn by_partition<T, P, V>(
    topics: Vec<T>,
    topic: impl Fn(T) -> (String, Vec<P>),
    partition: impl Fn(P) -> (i32, V),
) -> Vec<(TopicPartition, V)> {
    let mut all = Vec::new();
    for (name, entries) in topics.into_iter().map(topic) {
        let name = std::sync::Arc::<str>::from(name);
        let entries = entries.into_iter().map(&partition);
        all.extend(
            entries.map(|(index, value)| (TopicPartition::shared(name.clone(), index), value)),
        );
    }
    all
}

/// The partitions that a reply lists by topic, sorted.
pub(super) fn listed<T>(
    topics: Vec<T>,
    topic: impl Fn(T) -> (String, Vec<i32>),
) -> Vec<TopicPartition> {
    let all = by_partition(topics, topic, |index| (index, ()));
    let mut all: Vec<_> = all.into_iter().map(|(at, ())| at).collect();
    all.sort();
    all
}

pub(super) fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|id| id.0).collect()
}

/// The protocol's -1 as `None`.
pub(super) fn known(number: i64) -> Option<i64> {
    (number >= 0).then_some(number)
}

/// The protocol's empty string as `None`.
pub(super) fn given(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}
