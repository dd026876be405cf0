//! How the leader of a classic group divides the partitions.
//!
//! No partition goes to two members, or to one that did not subscribe to its topic. The result
//! depends only on the members' metadata and the view, not on the order they are listed in.

mod balance;
mod layout;
mod locality;
mod metadata;
mod range;
mod round_robin;
mod sticky;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use steady_kafka_client::internal::View;
use steady_kafka_protocol::messages::{join_group, sync_group};
use steady_kafka_protocol::{EncodeError, Room};

use layout::Layout;
use metadata::Member;

use crate::settings::Assignor;
pub(crate) use metadata::parse_topics;
pub use metadata::{Offer, parse_assignment, subscription};

/// The default assignors, best first. With these a member can join a group of any common client.
pub const DEFAULTS: [Assignor; 4] = [
    Assignor::CooperativeSticky,
    Assignor::Range,
    Assignor::RoundRobin,
    Assignor::Sticky,
];

/// kafkajs has one assignor, round robin, and offers it only under this name.
const KAFKAJS_ROUND_ROBIN: &str = "RoundRobinAssigner";

/// The name that Java, librdkafka, sarama and franz-go know an assignor by.
pub fn name(assignor: Assignor) -> &'static str {
    assignor.name()
}

/// The assignor that has this name on the wire.
pub fn by_name(wanted: &str) -> Option<Assignor> {
    names(&DEFAULTS).find_map(|(name, assignor)| (name == wanted).then_some(assignor))
}

/// The protocols of a JoinGroup request that offers `assignors`.
pub fn protocols(
    assignors: &[Assignor],
    offer: &Offer<'_>,
) -> Result<Vec<join_group::Protocol>, EncodeError> {
    let protocols = names(assignors).map(|(name, assignor)| {
        Ok(join_group::Protocol {
            name: name.into(),
            metadata: subscription(assignor, offer)?,
        })
    });
    protocols.collect()
}

/// A member votes for the first of its protocols that every member offers. kafkajs's name comes
/// last, so it gets that vote only in a group that has no other protocol in common.
fn names(assignors: &[Assignor]) -> impl Iterator<Item = (&'static str, Assignor)> {
    let standard = assignors.iter().map(|&assignor| (name(assignor), assignor));
    let has_round_robin = assignors.contains(&Assignor::RoundRobin);
    standard.chain(has_round_robin.then_some((KAFKAJS_ROUND_ROBIN, Assignor::RoundRobin)))
}

/// Whether members keep their partitions while they rejoin (KIP-429).
pub fn is_cooperative(assignor: Assignor) -> bool {
    assignor == Assignor::CooperativeSticky
}

/// The members of one generation, as its leader sees them.
#[derive(Debug)]
pub struct Members {
    assignor: Assignor,
    /// Static members come first, by instance id, so that a restart does not change their place.
    members: Vec<Member>,
}

impl Members {
    /// A member whose metadata cannot be read subscribes to nothing. So does one whose lists no
    /// longer fit into the memory that all members share.
    pub fn parse(assignor: Assignor, joined: &[join_group::Member]) -> Self {
        Self::parse_in(assignor, joined, Room::default())
    }

    fn parse_in(assignor: Assignor, joined: &[join_group::Member], mut room: Room) -> Self {
        let mut joined: Vec<_> = joined.iter().collect();
        joined.sort_by_key(|member| {
            let instance = member.group_instance_id.as_ref();
            (instance.is_none(), instance, &member.member_id)
        });
        let members = joined
            .iter()
            .map(|member| Member::parse(assignor, member, &mut room));
        Self {
            assignor,
            members: members.collect(),
        }
    }

    /// Every topic that some member subscribes to.
    pub fn topics(&self) -> BTreeSet<Arc<str>> {
        let mut topics = BTreeSet::new();
        for alike in self.members.chunk_by(|a, b| a.topics == b.topics) {
            for topic in &alike[0].topics {
                if !topics.contains(topic.as_str()) {
                    topics.insert(Arc::from(topic.as_str()));
                }
            }
        }
        topics
    }

    /// An assignment for every member. Topics that have no partitions in `view` are left out.
    pub fn assign(&self, view: &View) -> Result<Vec<sync_group::MemberAssignment>, EncodeError> {
        let layout = Layout::new(&self.members, view);
        let owners = match self.assignor {
            Assignor::CooperativeSticky => sticky::assign_cooperatively(&layout, &self.members),
            Assignor::Sticky => sticky::assign(&layout, &self.members),
            Assignor::RoundRobin => round_robin::assign(&layout),
            _ => range::assign(&layout),
        };
        // The leader is not told the new generation. Any number above every claim serves.
        let latest = self.members.iter().map(|member| member.generation).max();
        let generation = latest.unwrap_or(-1).saturating_add(1);
        (self.members.iter().zip(layout.by_member(&owners)))
            .map(|(member, partitions)| member.assignment(partitions, generation))
            .collect()
    }
}
