//! Listing, describing and deleting groups of every kind.

use std::fmt;

use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::{DeleteGroupsRequest, ListGroupsRequest};

use super::call::{Answers, BrokerCall, check, check_with, given, names};
use super::facts::facts;
use super::group_kinds::describe_each;
use super::operation::Operation;
use super::route::Route;
use super::{Admin, Results};
use crate::TopicPartition;
use crate::error::{Annotate, Error, Result, broker_error};

pub(super) const LIST: Operation =
    Operation::reads("list the groups of broker", "Describe on the cluster");
pub(super) const DESCRIBE: Operation =
    Operation::reads("describe group", "Describe on the group and its topics");
const DELETE: Operation = Operation::once("delete group", "Delete on the group");

/// The protocol that a group's members speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GroupKind {
    /// One of the members assigns the partitions. Also a group that only stores offsets.
    Classic,
    /// The broker assigns them (KIP-848).
    Consumer,
    /// Members share partitions, record by record (KIP-932).
    Share,
    /// Another, such as that of Kafka Streams. Its members are not shown.
    Other,
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Classic => "classic",
            Self::Consumer => "consumer",
            Self::Share => "share",
            Self::Other => "other",
        })
    }
}

facts! {
    /// A group in a broker's list.
    struct GroupListing {
        /// Its id.
        id: String => &str,
        /// Its protocol.
        kind: GroupKind,
        /// Its state as the broker names it, from Kafka 2.6.
        state: Option<String> => Option<&str>,
    }

    /// A group and its members.
    struct GroupInfo {
        /// Its id.
        id: String => &str,
        /// Its protocol.
        kind: GroupKind,
        /// Its state as the broker names it, such as `Stable` or `Empty`.
        state: String => &str,
        /// The assignor in use.
        assignor: Option<String> => Option<&str>,
        /// The broker that coordinates it.
        coordinator: i32,
        /// Its members, by id.
        members: Vec<MemberInfo> => &[MemberInfo],
    }

    /// A member of a group.
    struct MemberInfo {
        /// The id that it has in this group.
        id: String => &str,
        /// Its `group.instance.id`.
        instance_id: Option<String> => Option<&str>,
        /// Its `client.id`.
        client_id: String => &str,
        /// The address that it connects from.
        host: String => &str,
        /// The partitions that it reads, sorted.
        partitions: Vec<TopicPartition> => &[TopicPartition],
    }
}

impl GroupInfo {
    /// Whether it has members, or is about to.
    pub fn is_live(&self) -> bool {
        !matches!(&*self.state, "Empty" | "Dead")
    }
}

impl Admin {
    /// The groups that each live broker coordinates, as far as this principal may describe them.
    ///
    /// # Errors
    ///
    /// If no broker says which brokers there are.
    pub async fn list_groups(&self) -> Result<Results<i32, Vec<GroupListing>>> {
        self.run_everywhere(LIST, |call| async move { list(&call).await })
            .await
    }

    /// Describes groups of any kind. One that is missing has the code `GROUP_ID_NOT_FOUND`.
    pub async fn describe_groups(
        &self,
        groups: impl IntoIterator<Item: Into<String>>,
    ) -> Results<String, GroupInfo> {
        self.run(
            DESCRIBE,
            names(groups),
            |id| Route::group(id),
            describe_each,
        )
        .await
    }

    /// Deletes groups and their offsets. One that has members is refused. Needs Kafka 1.1.
    pub async fn delete_groups(
        &self,
        groups: impl IntoIterator<Item: Into<String>>,
    ) -> Results<String> {
        self.run(DELETE, names(groups), |id| Route::group(id), delete)
            .await
    }

    /// The group, or `None` if its coordinator does not know it. Before Kafka 0.10.1 that includes
    /// a group which has offsets and no members.
    pub(super) async fn find_group(&self, id: &str) -> Result<Option<GroupInfo>> {
        match self.describe_groups([id]).await.only() {
            Err(error) if error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND.0) => Ok(None),
            group => group.map(Some),
        }
    }
}

pub(super) fn no_such_group() -> Error {
    let message = "there is no such group. Check the id; a group also expires with its offsets";
    broker_error(ErrorCode::GROUP_ID_NOT_FOUND).reworded(message.into())
}

pub(super) async fn list(call: &BrokerCall) -> Result<Vec<GroupListing>> {
    let reply = call.send(&ListGroupsRequest::default()).await?;
    check(reply.error_code)?;
    let groups = reply.groups.into_iter().map(|group| GroupListing {
        id: group.group_id,
        kind: match &*group.group_type.to_ascii_lowercase() {
            "" | "classic" => GroupKind::Classic,
            "consumer" => GroupKind::Consumer,
            "share" => GroupKind::Share,
            _ => GroupKind::Other,
        },
        state: given(group.group_state),
    });
    let mut groups: Vec<_> = groups.collect();
    groups.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(groups)
}

async fn delete(call: BrokerCall, groups: Vec<(String, ())>) -> Answers<String> {
    let groups_names = groups.into_iter().map(|(id, ())| id).collect();
    let reply = call
        .send(&DeleteGroupsRequest { groups_names })
        .await?
        .results
        .into_iter();
    Ok(reply
        .map(|g| (g.group_id, check_with(g.error_code, g.error_message)))
        .collect())
}
