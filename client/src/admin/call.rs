//! One attempt at one broker, and the parts that requests and replies have in common.

use std::time::Duration;

use steady_kafka_protocol::{BrokerId, ErrorCode, Request};

use crate::TopicPartition;
use crate::error::{Annotate, Error, ErrorKind, Outcome, Result, broker_error};
use crate::net::{Connection, RequestError};
use crate::topic_partition::SharedName;

/// How long a broker may work on a change before it has to answer.
const BROKER_TIMEOUT: Duration = Duration::from_secs(20);
pub(super) const BROKER_TIMEOUT_MS: i32 = BROKER_TIMEOUT.as_millis() as i32;

/// A broker's answer for each item. The outer error goes for all of them.
pub(super) type Answers<K, V = ()> = Result<Vec<(K, Result<V>)>>;

/// The connection that an attempt was routed to.
pub(super) struct Call {
    pub(super) connection: Connection,
    pub(super) changes: bool,
}

impl Call {
    /// The highest version of `R` that both sides have.
    pub(super) fn version<R: Request>(&self) -> Result<i16> {
        let version = self.connection.versions().highest::<R>();
        version.map_err(|error| self.connection.locate(error))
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

/// The same, in the broker's own words where it has any.
pub(super) fn check_with(code: ErrorCode, message: Option<String>) -> Result<()> {
    const LONGEST: usize = 500;
    if code.is_ok() {
        return Ok(());
    }
    let error = broker_error(code);
    // A denial's text is a dump of the request, which may hold secrets.
    match message.filter(|text| !text.is_empty() && error.kind() != ErrorKind::Denied) {
        Some(text) => {
            let visible = |c: char| if c.is_control() { ' ' } else { c };
            let text: String = text.chars().take(LONGEST).map(visible).collect();
            Err(error.reworded(format!("{code:?}: {text}")))
        }
        None => Err(error),
    }
}

pub(super) fn left_out() -> Error {
    Error::new(ErrorKind::Protocol, "the broker's reply leaves it out")
}

pub(super) fn mistake(message: impl Into<String>) -> Error {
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

/// Sorted partitions as requests list them: `topic` around runs of `partition`.
pub(super) fn by_topic<I, P, T>(
    items: &[(TopicPartition, I)],
    partition: impl Fn(i32, &I) -> P,
    topic: impl Fn(String, Vec<P>) -> T,
) -> Vec<T> {
    let runs = items.chunk_by(|(a, _), (b, _)| a.topic == b.topic);
    runs.filter_map(|run| {
        let partitions = run.iter().map(|(at, input)| partition(at.partition, input));
        Some(topic(
            run.first()?.0.topic.to_string(),
            partitions.collect(),
        ))
    })
    .collect()
}

/// The reverse, for replies: `topic` opens each run and `partition` reads each entry.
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
