//! A group id or a transactional id: how to ask for its coordinator, and why it may have none.

use std::fmt;
use std::sync::Arc;

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::FindCoordinatorRequest;

use super::View;
use crate::error::{Annotate, Error, ErrorKind, Result, broker_error};
use crate::net::{Broker, Connection};

/// The first version that asks about several keys at once (KIP-699).
const FIRST_BATCHED: i16 = 4;

/// Something that has a coordinator.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CoordinatorKey {
    /// A group id.
    Group(Arc<str>),
    /// A transactional id.
    Transaction(Arc<str>),
}

impl CoordinatorKey {
    /// The id itself.
    pub fn id(&self) -> &str {
        let (Self::Group(id) | Self::Transaction(id)) = self;
        id
    }

    /// The topic whose leaders are the coordinators.
    pub fn topic(&self) -> &'static str {
        match self {
            Self::Group(_) => "__consumer_offsets",
            Self::Transaction(_) => "__transaction_state",
        }
    }

    /// The partition of that topic which holds this key, by Java's `String.hashCode`.
    pub fn partition(&self, partitions: usize) -> i32 {
        let units = self.id().encode_utf16();
        let hash = units.fold(0i32, |hash, unit| {
            hash.wrapping_mul(31).wrapping_add(unit.into())
        });
        (hash.checked_abs().unwrap_or(0) as usize % partitions.max(1)) as i32
    }

    /// Says what `view` shows to be behind `cause`, a failure to use the coordinator.
    pub fn explain(&self, cause: Error, view: &View) -> Error {
        let name = self.topic();
        let explained = match view.topic(name) {
            Ok(topic) => {
                let index = self.partition(topic.partitions.len());
                match view.leader(name, index) {
                    Err(leaderless) => leaderless,
                    Ok((leader, _)) => cause
                        .context(format_args!(
                            "{name} partition {index} is led by {leader}, but"
                        ))
                        .advice("Check that broker and its log")
                        .with_partition(name, index),
                }
            }
            Err(why) if why.kind() == ErrorKind::UnknownTopic => cause.advice(format_args!(
                "{name} is not listed. Brokers create it on first use, but only if there are as \
                 many of them as its replication factor"
            )),
            Err(why) if why.kind() == ErrorKind::Denied => cause.advice(format_args!(
                "This principal may not describe {name}. With the default of 50 partitions, \
                 have the leader of {name} partition {} checked",
                self.partition(50)
            )),
            Err(_) => cause,
        };
        explained.context(format_args!("{self} has no coordinator"))
    }
}

impl fmt::Display for CoordinatorKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group(id) => write!(f, "group {id:?}"),
            Self::Transaction(id) => write!(f, "transactional id {id:?}"),
        }
    }
}

/// Sends FindCoordinator. The outer error is a failure of this broker, and the inner one is the
/// cluster's answer.
pub(super) async fn find(connection: Connection, key: &CoordinatorKey) -> Result<Result<Broker>> {
    let mut request = FindCoordinatorRequest {
        key_type: matches!(key, CoordinatorKey::Transaction(_)).into(),
        ..Default::default()
    };
    match connection.versions().highest::<FindCoordinatorRequest>()? {
        FIRST_BATCHED.. => request.coordinator_keys = vec![key.id().into()],
        _ => request.key = key.id().into(),
    }
    let reply = connection.call(&request).await?;
    let (code, broker) = match reply.coordinators.first() {
        Some(c) => (
            c.error_code,
            Broker::advertised(c.node_id, &c.host, c.port, None),
        ),
        None => (
            reply.error_code,
            Broker::advertised(reply.node_id, &reply.host, reply.port, None),
        ),
    };
    Ok(match code {
        ErrorCode::NONE => broker.ok_or_else(|| broker_error(ErrorCode::COORDINATOR_NOT_AVAILABLE)),
        code => Err(broker_error(code)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn partition(group: &str) -> i32 {
        CoordinatorKey::Group(group.into()).partition(50)
    }

    #[test]
    fn groups_hash_as_java_strings_do() {
        assert_eq!(partition("hello"), 99_162_322 % 50);
        // One code point, two UTF-16 units.
        assert_eq!(partition("\u{1F600}"), (0xD83D * 31 + 0xDE00) % 50);
        // Its hash is i32::MIN, which has no absolute value.
        assert_eq!(partition("polygenelubricants"), 0);
    }
}
