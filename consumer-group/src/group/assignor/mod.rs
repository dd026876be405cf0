//! How the leader of a classic group divides the partitions.
//!
//! No partition goes to two members, or to one that did not subscribe to its topic. The result of a
//! built-in assignor depends only on the members' metadata and the view, not on the order they are
//! listed in.

mod balance;
mod claims;
mod custom;
mod layout;
mod locality;
mod metadata;
mod offered;
mod range;
mod round_robin;
mod sticky;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use steady_kafka_client::internal::{Annotate, View};
use steady_kafka_client::{Error, ErrorKind, Result};
use steady_kafka_protocol::messages::{join_group, sync_group};
use steady_kafka_protocol::{EncodeError, Room};

use layout::{Layout, Owners};
use metadata::Member;

use crate::settings::Assignor;
#[cfg(any(test, feature = "testing"))]
pub use metadata::subscription;
pub use metadata::{Offer, parse_assignment};
pub(crate) use metadata::{parse_assignment_and_data, parse_topics};
pub use offered::AnyAssignor;
pub(crate) use offered::OfferedAssignors;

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
#[cfg(any(test, feature = "testing"))]
pub fn name(assignor: Assignor) -> &'static str {
    assignor.name()
}

/// The built-in assignor that has this name on the wire.
#[cfg(any(test, feature = "testing"))]
pub fn by_name(wanted: &str) -> Option<Assignor> {
    let standard = DEFAULTS.into_iter().find(|&it| name(it) == wanted);
    standard.or((wanted == KAFKAJS_ROUND_ROBIN).then_some(Assignor::RoundRobin))
}

/// Whether members keep their partitions while they rejoin (KIP-429).
pub fn is_cooperative(assignor: Assignor) -> bool {
    assignor == Assignor::CooperativeSticky
}

/// The members of one generation, as its leader sees them.
#[derive(Debug)]
pub struct Members {
    strategy: AnyAssignor,
    /// Static members come first, by instance id, so that a restart does not change their place.
    members: Vec<Member>,
}

impl Members {
    /// A member whose metadata cannot be read subscribes to nothing. So does one whose lists no
    /// longer fit into the memory that all members share.
    pub fn parse(strategy: impl Into<AnyAssignor>, joined: &[join_group::Member]) -> Self {
        Self::parse_in(strategy.into(), joined, Room::default())
    }

    fn parse_in(strategy: AnyAssignor, joined: &[join_group::Member], mut room: Room) -> Self {
        let mut joined: Vec<_> = joined.iter().collect();
        joined.sort_by_key(|member| {
            let instance = member.group_instance_id.as_ref();
            (instance.is_none(), instance, &member.member_id)
        });
        let members = joined
            .iter()
            .map(|member| Member::parse(&strategy, member, &mut room));
        Self {
            members: members.collect(),
            strategy,
        }
    }

    pub(in crate::group) fn strategy(&self) -> &AnyAssignor {
        &self.strategy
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
    ///
    /// # Errors
    ///
    /// A custom assignor's own error. Any other is fatal.
    pub fn assign(&self, view: &View) -> Result<Vec<sync_group::MemberAssignment>> {
        let layout = Layout::new(&self.members, view);
        let (owners, user_data) = match &self.strategy {
            AnyAssignor::BuiltIn(assignor) => (self.divide(*assignor, &layout), Vec::new()),
            AnyAssignor::Custom(custom) => custom.assign(&layout, &self.members, view)?,
        };
        let mut user_data = user_data.into_iter();
        // The leader is not told the new generation. Any number above every claim serves.
        let latest = self.members.iter().map(|member| member.generation).max();
        let generation = latest.unwrap_or(-1).saturating_add(1);
        (self.members.iter().zip(layout.by_member(&owners)))
            .map(|(member, partitions)| {
                let assignment =
                    member.assignment(partitions, user_data.next().flatten(), generation);
                assignment.map_err(unwritable)
            })
            .collect()
    }

    fn divide(&self, assignor: Assignor, layout: &Layout<'_>) -> Owners {
        match assignor {
            Assignor::CooperativeSticky => sticky::assign_cooperatively(layout, &self.members),
            Assignor::Sticky => sticky::assign(layout, &self.members),
            Assignor::RoundRobin => round_robin::assign(layout),
            Assignor::Range => range::assign(layout),
        }
    }
}

fn unwritable(error: EncodeError) -> Error {
    Error::new(ErrorKind::Config, error.to_string()).fatal()
}
