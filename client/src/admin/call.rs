//! One attempt at one broker, and the parts that requests and replies have in common.

use std::collections::BTreeMap;
use std::time::Duration;

use steady_kafka_protocol::{ApiKey, BrokerId, ErrorCode, Request};

use super::operation::Mode;
use crate::TopicPartition;
use crate::error::{Annotate, Error, ErrorKind, Outcome, Result};
use crate::net::{Connection, RequestError, Versions};
use crate::offsets::left_out;
use crate::topic_partition::{SharedName, by_topic};

/// How long a broker may work on a change before it has to answer.
const BROKER_TIMEOUT: Duration = Duration::from_secs(20);
pub(super) const BROKER_TIMEOUT_MS: i32 = BROKER_TIMEOUT.as_millis() as i32;

/// Only brokers in KRaft mode offer it.
const DESCRIBE_QUORUM: ApiKey = ApiKey(55);

/// A broker's answer for each item. The outer error applies to all of them.
pub(super) type Answers<K, V = ()> = Result<Vec<(K, Result<V>)>>;

/// The connection that an attempt was routed to.
#[derive(Clone)]
pub(super) struct BrokerCall {
    pub(super) connection: Connection,
    pub(super) changes: bool,
}

impl BrokerCall {
    /// The highest version of `R` that both sides have.
    pub(super) fn version<R: Request>(&self) -> Result<i16> {
        self.connection.highest_version::<R>()
    }

    /// The value of a request's `validate_only`, unless this broker might disregard it.
    pub(super) fn validate_only(&self, mode: Mode) -> Result<bool> {
        match mode {
            Mode::Validate if is_kraft_preview(self.connection.versions()) => Err(cannot_validate(
                "since Kafka before 3.3 in KRaft mode may make the change all the same",
            )),
            _ => Ok(mode == Mode::Validate),
        }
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

/// Such a controller creates partitions that it should only validate (KAFKA-13861), and before 3.1
/// also topics (KAFKA-13324). Every later one reports its metadata version.
fn is_kraft_preview(versions: &Versions) -> bool {
    versions.range(DESCRIBE_QUORUM).is_some() && versions.feature("metadata.version") == 0
}

pub(super) fn cannot_validate(why: &str) -> Error {
    let message = format!("this broker cannot only validate a change, {why}. Nothing was sent");
    Error::new(ErrorKind::Unsupported, message)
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

/// Takes one item's result out of a reply, whose own error applies to every item.
pub(super) fn answer_for<K: Ord, V>(
    reply: &mut Result<BTreeMap<K, Result<V>>>,
    key: &K,
) -> Result<V> {
    let answers = reply.as_mut().map_err(|error| error.clone())?;
    answers.remove(key).unwrap_or_else(|| Err(left_out()))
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

#[cfg(test)]
mod tests {
    use steady_kafka_protocol::messages::ApiVersionsResponse;

    use super::*;

    #[test]
    fn only_a_kraft_broker_without_a_metadata_version_is_not_trusted_to_validate() {
        let mut reply = ApiVersionsResponse::default();
        assert!(!is_kraft_preview(&Versions::advertised(&reply)));
        reply.api_keys.push(Default::default());
        reply.api_keys[0].api_key = DESCRIBE_QUORUM;
        assert!(is_kraft_preview(&Versions::advertised(&reply)));
        reply.finalized_features.push(Default::default());
        reply.finalized_features[0].name = "metadata.version".into();
        reply.finalized_features[0].max_version_level = 7;
        assert!(!is_kraft_preview(&Versions::advertised(&reply)));
    }
}
