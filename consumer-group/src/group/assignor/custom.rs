//! Calls an application's assignor, and holds it to the rules that every assignor keeps.
//!
//! A panic or a broken rule is a fatal error, since it is a bug and would recur. An error that the
//! assignor returns is not fatal.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use steady_kafka_client::internal::{Annotate, SharedName, View};
use steady_kafka_client::{Error, ErrorKind, Result};

use super::claims::Claims;
use super::layout::{Layout, Owners};
use super::metadata::Member;
use crate::TopicPartition;
use crate::custom_assignor::{
    CustomAssignor, GroupAssignment, GroupSubscription, MemberSubscription, PartitionAssignor,
};
use crate::support::panic_text;

impl CustomAssignor {
    pub(super) fn user_data(&self, topics: &BTreeSet<Arc<str>>) -> Result<Option<Bytes>> {
        let topics = Vec::from_iter(topics.iter().map(|topic| &**topic));
        Ok(self.call(|it| it.user_data(&topics))?.map(Bytes::from))
    }

    pub(in crate::group) fn on_assignment(
        &self,
        partitions: &BTreeSet<TopicPartition>,
        user_data: Option<&[u8]>,
        generation: i32,
    ) -> Result<()> {
        let partitions = Vec::from_iter(partitions.iter().cloned());
        self.call(|it| it.on_assignment(&partitions, user_data, generation))
    }

    /// The owner of each slot in this generation, and the user data for each member.
    pub(super) fn assign(
        &self,
        layout: &Layout<'_>,
        members: &[Member],
        view: &View,
    ) -> Result<(Owners, Vec<Option<Bytes>>)> {
        let claims = Claims::settle(layout, members);
        let group = describe(layout, members, &claims, view);
        let mut assignment = self.call(|it| it.assign(&group))?.map_err(|why| {
            let message = format!("the assignor {:?} failed: {why}", self.name);
            Error::new(ErrorKind::Config, message)
        })?;
        let mut owners = check(&assignment, &group).map_err(|why| self.fault(&why))?;
        let mut unassigned = assignment.owners.iter().filter(|(_, to)| to.is_none());
        if let Some((first, _)) = unassigned.next() {
            tracing::warn!(
                target: "steady_kafka::consumer",
                event = "partitions_unassigned",
                assignor = &*self.name,
                "the assignor {:?} leaves {first} and {} other partitions unassigned, so nobody reads them",
                self.name,
                unassigned.count(),
            );
        }
        claims.withhold_moved(&mut owners);
        let user_data = members.iter().map(|it| assignment.user_data.remove(&it.id));
        Ok((owners, user_data.collect()))
    }

    fn call<T>(&self, method: impl FnOnce(&dyn PartitionAssignor) -> T) -> Result<T> {
        catch_unwind(AssertUnwindSafe(|| method(&*self.code)))
            .map_err(|panic| self.fault(&format!("panicked: {}", panic_text(&*panic))))
    }

    /// `what` completes "the assignor ...".
    pub(in crate::group) fn fault(&self, what: &str) -> Error {
        let message = format!("the assignor {:?} {what}", self.name);
        Error::new(ErrorKind::Config, message).fatal()
    }
}

/// The partitions are in the order of their slots.
fn describe(
    layout: &Layout<'_>,
    members: &[Member],
    claims: &Claims,
    view: &View,
) -> GroupSubscription {
    let member = |member: &Member| MemberSubscription {
        member_id: member.id.clone(),
        instance_id: member.instance_id.clone(),
        rack: member.rack.clone(),
        topics: Vec::from_iter(BTreeSet::from_iter(member.topics.iter().cloned())),
        owned: Vec::new(),
        user_data: member.user_data.clone(),
    };
    let mut group = GroupSubscription {
        members: members.iter().map(member).collect(),
        partitions: Vec::with_capacity(layout.slots),
        racks: Vec::with_capacity(layout.slots),
    };
    let racks: BTreeMap<_, Arc<str>> = (view.brokers.iter())
        .filter_map(|(id, broker)| Some((id, broker.rack.as_deref()?.into())))
        .collect();
    for topic in layout
        .topics
        .iter()
        .filter_map(|it| view.topics.get(it.name))
    {
        for (index, partition) in (0..).zip(&topic.partitions) {
            let name = TopicPartition::shared(topic.name.clone(), index);
            if let Some(owner) = claims.owner(group.partitions.len()) {
                group.members[owner].owned.push(name.clone());
            }
            group.partitions.push(name);
            let replicas = partition.replicas.iter();
            (group.racks).push(replicas.filter_map(|id| racks.get(id).cloned()).collect());
        }
    }
    group
}

/// The owner of each slot, or the first rule that `assignment` breaks.
fn check(assignment: &GroupAssignment, group: &GroupSubscription) -> Result<Owners, String> {
    let numbers: BTreeMap<_, _> = group
        .members
        .iter()
        .map(|it| &it.member_id)
        .zip(0..)
        .collect();
    let number_of = |id| {
        let found = numbers.get(id).copied();
        found.ok_or_else(|| format!("names the member {id:?}, which is not in the group"))
    };
    let mut decided = vec![None; group.partitions.len()];
    for (partition, member_id) in &assignment.owners {
        let slot = group.partitions.binary_search(partition).map_err(|_| {
            format!("names {partition}, which is not one of the partitions that it was given")
        })?;
        let owner: Option<usize> = member_id.as_ref().map(number_of).transpose()?;
        if let Some(member) = owner.map(|number| &group.members[number])
            && !member.subscribes_to(partition.topic())
        {
            return Err(format!(
                "gives {partition} to the member {:?}, which does not subscribe to that topic",
                member.member_id
            ));
        }
        if decided[slot].replace(owner).is_some() {
            return Err(format!("names {partition} twice"));
        }
    }
    for member_id in assignment.user_data.keys() {
        number_of(member_id)?;
    }
    let owners = decided.into_iter().zip(&group.partitions).map(|(owner, partition)| {
        owner.ok_or_else(|| {
            format!("leaves out {partition}. Assign it, or call leave_unassigned if nobody is to read it")
        })
    });
    owners.collect()
}
