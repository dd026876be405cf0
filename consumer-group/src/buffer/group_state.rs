//! What a group member's driver shares with the handles that commit offsets.
//!
//! The member's identity is read under the same lock as its ownership of partitions. So the offsets
//! for a transaction name a generation in which the member owned them, and a coordinator that has
//! since given a partition to another member refuses them (KIP-447).

use std::collections::BTreeMap;
use std::sync::Arc;

use steady_kafka_client::internal::{Finding, OngoingError};
use steady_kafka_client::{GroupOffsets, Result, TopicPartition};
use tokio::sync::oneshot;

use super::subscription_changes::SubscriptionChanges;
use super::user_metadata::{TextLimit, UserText};
use super::{AssignedPartition, CommitMetadata};

/// A member's place in its group, from [`Control::identity`](crate::Control::identity).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberIdentity {
    pub(crate) member_id: String,
    pub(crate) generation: i32,
    pub(crate) instance_id: Option<String>,
}

impl MemberIdentity {
    /// The id by which the coordinator knows the member, as in a description of the group.
    pub fn member_id(&self) -> &str {
        &self.member_id
    }

    /// The group's generation under the classic protocol, and the member epoch under KIP-848.
    pub fn generation(&self) -> i32 {
        self.generation
    }

    /// The id of a static member.
    pub fn instance_id(&self) -> Option<&str> {
        self.instance_id.as_deref()
    }
}

/// What the member's next commits store beside their offsets.
#[derive(Clone, Debug, Default)]
pub(crate) struct MetadataTemplate {
    /// The part that is the same for every topic.
    pub(crate) common: CommitMetadata,
    pub(crate) began_with: Arc<BTreeMap<Arc<str>, i32>>,
}

impl MetadataTemplate {
    /// It is the same for all partitions of a topic.
    pub(crate) fn text_for(&self, partition: &AssignedPartition) -> String {
        let began_with = self.began_with.get(partition.name().topic());
        let metadata = CommitMetadata {
            began_with: Some(began_with.copied().unwrap_or(0)),
            topic: partition.position.topic_checksum(),
            ..self.common
        };
        metadata.to_string()
    }
}

/// From which offset to which a transaction has moved the group, and the application's text there.
#[derive(Debug)]
pub(crate) struct CommitStep {
    pub(crate) from: Option<i64>,
    pub(crate) to: i64,
    pub(crate) user: UserText,
}

/// How the commits fare when offsets are stored by transactions.
///
/// An acknowledgement then means only that a record was taken into the open transaction. A
/// revocation waits for that to commit or be rewound, as it waits for any uncommitted work.
#[derive(Debug, Default)]
pub(crate) struct TransactionalCommits {
    /// Whether the member has all the partitions that it is going to get.
    pub(crate) is_assignment_final: bool,
    /// Why no transaction has committed lately.
    pub(crate) error: Option<OngoingError>,
    /// Why the commit that is under way has not ended.
    pub(crate) delay: Option<Finding>,
    /// The last commit of each partition.
    pub(crate) last_steps: BTreeMap<TopicPartition, CommitStep>,
    /// Set once no transaction will follow, so that there is no commit to wait for.
    pub(crate) have_ended: bool,
}

#[derive(Debug, Default)]
pub(crate) struct GroupState {
    member: Option<(Arc<str>, MemberIdentity)>,
    pub(crate) metadata: MetadataTemplate,
    /// The callers who wait for a commit to begin.
    pub(crate) commit_requests: Vec<oneshot::Sender<Result<()>>>,
    pub(crate) text_limit: TextLimit,
    pub(crate) changes: SubscriptionChanges,
    pub(crate) transactional: TransactionalCommits,
}

impl GroupState {
    /// To be called under the same hold of the lock as any change of ownership.
    pub(crate) fn set_member(&mut self, group: &Arc<str>, identity: Option<&MemberIdentity>) {
        if self.identity() != identity {
            self.member = identity.map(|identity| (group.clone(), identity.clone()));
        }
    }

    pub(crate) fn identity(&self) -> Option<&MemberIdentity> {
        self.member.as_ref().map(|(_, identity)| identity)
    }

    /// The application's text to commit with an offset of the partition.
    pub(crate) fn user_text_for(&self, partition: &AssignedPartition, offset: i64) -> UserText {
        self.text_limit.apply(partition.committed.user.at(offset))
    }

    pub(crate) fn is_member(&self) -> bool {
        self.member.is_some()
    }

    /// An empty list of offsets in this member's name, if it has a place in its group.
    pub(crate) fn offsets_as_member(&self) -> Option<GroupOffsets> {
        let (group, member) = self.member.as_ref()?;
        let instance = member.instance_id.as_deref();
        Some(GroupOffsets::new(group).member(&member.member_id, member.generation, instance))
    }
}
