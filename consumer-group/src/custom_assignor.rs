//! An application's own rule for dividing the partitions of a classic group.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use steady_kafka_client::TopicPartition;

/// Divides the partitions of a group that uses the classic protocol.
///
/// Every member offers it with [`custom_assignor`](crate::ConsumerBuilder::custom_assignor), and
/// the member that leads a rebalance calls [`assign`](Self::assign). The other members may run on
/// another client, with an assignor of the same name that understands the same user data.
///
/// A panic in any method ends the consumer with a fatal error, after it has left its group.
///
/// ```
/// # use steady_kafka_consumer_group::{GroupAssignment, GroupSubscription, PartitionAssignor};
/// /// Gives all partitions of a topic to one member, and keeps the others as standbys.
/// struct Failover {
///     priority: u8,
/// }
///
/// impl PartitionAssignor for Failover {
///     fn name(&self) -> &str {
///         "failover"
///     }
///
///     fn user_data(&self, _topics: &[&str]) -> Option<Vec<u8>> {
///         Some(vec![self.priority])
///     }
///
///     fn assign(
///         &self,
///         group: &GroupSubscription,
///     ) -> Result<GroupAssignment, Box<dyn std::error::Error + Send + Sync>> {
///         let mut assignment = GroupAssignment::new();
///         for partition in group.partitions() {
///             let candidates = group.subscribers(partition.topic());
///             let best = candidates.max_by_key(|member| member.user_data());
///             assignment.assign(best.ok_or("no subscriber")?.member_id(), partition.clone());
///         }
///         Ok(assignment)
///     }
/// }
/// ```
pub trait PartitionAssignor: Send + Sync + 'static {
    /// The name by which the members agree on it, of 1 to 255 bytes. It is read once.
    fn name(&self) -> &str;

    /// Whether members keep their partitions while they rejoin (KIP-429). It is read once, and all
    /// members must agree on it. By default they give up everything first.
    ///
    /// A cooperative assignor still names the final owner of every partition. The client withholds
    /// one that another member owns until that member has revoked it, and then calls
    /// [`assign`](Self::assign) again. So the same members must lead to the same owners, or to
    /// their present ones, or the rebalances never end.
    fn is_cooperative(&self) -> bool {
        false
    }

    /// What this member tells the leader, whenever it joins with these `topics`. It must return at
    /// once, since it runs on the task that sends heartbeats.
    fn user_data(&self, topics: &[&str]) -> Option<Vec<u8>> {
        let _ = topics;
        None
    }

    /// Gives each of the group's partitions to one member that subscribes to its topic. It runs on
    /// a thread that may block, for at most the maximum poll interval.
    ///
    /// No member is sent an assignment that has a partition twice, leaves one out, or names a
    /// partition or a subscriber that does not exist. That ends this consumer as a panic does.
    ///
    /// # Errors
    ///
    /// If it cannot assign now. The member reports the error in its health, and joins again after
    /// a back-off.
    fn assign(
        &self,
        group: &GroupSubscription,
    ) -> Result<GroupAssignment, Box<dyn std::error::Error + Send + Sync>>;

    /// Tells every member its whole assignment in a generation, with the leader's user data, before
    /// any new partition is delivered. It must return at once.
    fn on_assignment(
        &self,
        partitions: &[TopicPartition],
        user_data: Option<&[u8]>,
        generation: i32,
    ) {
        let _ = (partitions, user_data, generation);
    }
}

/// The members of a group and the partitions of their topics, for a [`PartitionAssignor`].
#[derive(Debug)]
pub struct GroupSubscription {
    pub(crate) members: Vec<MemberSubscription>,
    pub(crate) partitions: Vec<TopicPartition>,
    /// For each of `partitions`.
    pub(crate) racks: Vec<Vec<Arc<str>>>,
}

impl GroupSubscription {
    /// Static members first, by instance id, and then the others by member id.
    pub fn members(&self) -> &[MemberSubscription] {
        &self.members
    }

    /// The members that subscribe to a topic, in the same order.
    pub fn subscribers(&self, topic: &str) -> impl Iterator<Item = &MemberSubscription> + Clone {
        (self.members.iter()).filter(move |member| member.subscribes_to(topic))
    }

    /// Every partition that is to be assigned, sorted. Each has at least one subscriber.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }

    /// The racks of the live brokers that hold a replica of the partition.
    pub fn replica_racks(&self, partition: &TopicPartition) -> impl Iterator<Item = &str> {
        let index = self.partitions.binary_search(partition).ok();
        let racks = index.and_then(|index| self.racks.get(index));
        racks.into_iter().flatten().map(|rack| &**rack)
    }
}

/// One member of a [`GroupSubscription`]. `Debug` does not show its user data.
pub struct MemberSubscription {
    pub(crate) member_id: String,
    pub(crate) instance_id: Option<String>,
    pub(crate) rack: Option<String>,
    pub(crate) topics: Vec<String>,
    pub(crate) owned: Vec<TopicPartition>,
    pub(crate) user_data: Option<Bytes>,
}

impl MemberSubscription {
    /// The id that the coordinator gave it. It changes when the member restarts.
    pub fn member_id(&self) -> &str {
        &self.member_id
    }

    /// The id of a static member.
    pub fn instance_id(&self) -> Option<&str> {
        self.instance_id.as_deref()
    }

    /// Its `client.rack`.
    pub fn rack(&self) -> Option<&str> {
        self.rack.as_deref()
    }

    /// The topics that it subscribes to, sorted.
    pub fn topics(&self) -> &[String] {
        &self.topics
    }

    /// Whether the topic is one of them.
    pub fn subscribes_to(&self, topic: &str) -> bool {
        self.topics.binary_search_by(|it| (**it).cmp(topic)).is_ok()
    }

    /// The partitions that it owns now, sorted. No two members own the same one, and under an
    /// eager assignor nobody owns any.
    pub fn owned(&self) -> &[TopicPartition] {
        &self.owned
    }

    /// What its assignor's [`user_data`](PartitionAssignor::user_data) returned. It comes from
    /// another process, perhaps of another release, so check it before you rely on it.
    pub fn user_data(&self) -> Option<&[u8]> {
        self.user_data.as_deref()
    }
}

impl fmt::Debug for MemberSubscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemberSubscription")
            .field("member_id", &self.member_id)
            .field("topics", &self.topics)
            .field("owned", &self.owned)
            .finish_non_exhaustive()
    }
}

/// What a [`PartitionAssignor`] has decided. `Debug` does not show its user data.
#[derive(Clone, Default)]
#[must_use]
pub struct GroupAssignment {
    /// Each partition with its member's id, or with `None` if it is left unassigned on purpose.
    pub(crate) owners: Vec<(TopicPartition, Option<String>)>,
    pub(crate) user_data: BTreeMap<String, Bytes>,
}

impl GroupAssignment {
    /// Nothing is assigned yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a partition to a member.
    pub fn assign(&mut self, member_id: &str, partition: TopicPartition) {
        self.owners.push((partition, Some(member_id.into())));
    }

    /// Says that nobody is to read a partition until the next rebalance. The leader logs a warning.
    pub fn leave_unassigned(&mut self, partition: TopicPartition) {
        self.owners.push((partition, None));
    }

    /// Sends a member data for its [`on_assignment`](PartitionAssignor::on_assignment). Kafka does
    /// not convert a live group to KIP-848 while an assignment has any.
    pub fn set_user_data(&mut self, member_id: &str, data: impl Into<Vec<u8>>) {
        self.user_data.insert(member_id.into(), data.into().into());
    }
}

impl fmt::Debug for GroupAssignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GroupAssignment")
            .field(&self.owners)
            .finish()
    }
}

/// An assignor, with the answers that must not change while a member runs.
#[derive(Clone)]
pub struct CustomAssignor {
    pub(crate) name: Arc<str>,
    pub(crate) is_cooperative: bool,
    pub(crate) code: Arc<dyn PartitionAssignor>,
}

impl CustomAssignor {
    pub(crate) fn new(assignor: impl PartitionAssignor) -> Self {
        Self {
            name: assignor.name().into(),
            is_cooperative: assignor.is_cooperative(),
            code: Arc::new(assignor),
        }
    }
}

impl PartialEq for CustomAssignor {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.code, &other.code)
    }
}

impl fmt::Debug for CustomAssignor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
