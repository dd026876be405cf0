//! The ConsumerProtocol subscriptions and assignments that members and their leader exchange, with
//! the variations that other clients write.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use steady_kafka_client::internal::SharedName;
use steady_kafka_protocol::messages::consumer_protocol::{
    Assignment, Subscription, TopicPartitions,
};
use steady_kafka_protocol::messages::sticky_user_data::StickyUserData;
use steady_kafka_protocol::messages::{join_group, sync_group};
use steady_kafka_protocol::{DecodeError, EncodeError, Room};

use super::offered::AnyAssignor;
use crate::TopicPartition;
use crate::settings::Assignor;
use steady_kafka_client::internal::by_topic;

const VERSION_0: [u8; 2] = [0, 0];

/// What a member tells the leader about itself.
#[derive(Clone, Copy, Debug)]
pub struct Offer<'a> {
    /// The topics that it subscribes to.
    pub topics: &'a BTreeSet<Arc<str>>,
    /// The partitions that it owns now.
    pub owned: &'a BTreeSet<TopicPartition>,
    /// Its last assignment.
    pub previous: &'a BTreeSet<TopicPartition>,
    /// The generation of that assignment, or -1.
    pub generation: i32,
    /// Its rack, if it has been given one.
    pub rack: Option<&'a str>,
}

/// A member's metadata for one assignor.
pub fn subscription(assignor: Assignor, offer: &Offer<'_>) -> Result<Bytes, EncodeError> {
    let user_data = match assignor {
        Assignor::Sticky => Some(sticky_user_data(listed(offer.previous), offer.generation)?),
        // Java before 3.4 looks for the generation here.
        Assignor::CooperativeSticky => Some(offer.generation.to_be_bytes().to_vec().into()),
        _ => None,
    };
    let mut owned_partitions = listed(offer.owned);
    if assignor == Assignor::Sticky && owned_partitions.is_empty() {
        // A topic without partitions claims nothing, and tells `may_be_sarama` that this is not sarama.
        owned_partitions.extend(offer.topics.first().map(|topic| TopicPartitions {
            topic: topic.to_string(),
            partitions: Vec::new(),
        }));
    }
    let is_cooperative = assignor == Assignor::CooperativeSticky;
    encode(user_data, owned_partitions, is_cooperative, offer)
}

/// A member's metadata for an assignor of the application's.
pub(super) fn custom_subscription(
    user_data: Option<Bytes>,
    is_cooperative: bool,
    offer: &Offer<'_>,
) -> Result<Bytes, EncodeError> {
    encode(user_data, listed(offer.owned), is_cooperative, offer)
}

fn encode(
    user_data: Option<Bytes>,
    owned_partitions: Vec<TopicPartitions>,
    is_cooperative: bool,
    offer: &Offer<'_>,
) -> Result<Bytes, EncodeError> {
    // Some leaders refuse a version newer than their own, so use the lowest that has every field.
    let version = match offer.rack {
        Some(_) => 3,
        None if is_cooperative => 2,
        None => i16::from(!owned_partitions.is_empty()),
    };
    let subscription = Subscription {
        topics: offer.topics.iter().map(ToString::to_string).collect(),
        user_data,
        owned_partitions,
        generation_id: offer.generation,
        rack_id: offer.rack.map(str::to_owned),
    };
    subscription.to_bytes(version)
}

/// The partitions that a leader gave this member.
pub fn parse_assignment(bytes: &[u8]) -> Result<BTreeSet<TopicPartition>, DecodeError> {
    Ok(parse_assignment_and_data(bytes)?.0)
}

/// The same, and the user data that came with them.
pub(crate) fn parse_assignment_and_data(
    bytes: &[u8],
) -> Result<(BTreeSet<TopicPartition>, Option<Bytes>), DecodeError> {
    let assignment = Assignment::from_bytes(bytes)?;
    let partitions = assignment
        .assigned_partitions
        .into_iter()
        .flat_map(|listed| {
            let topic = Arc::<str>::from(listed.topic);
            (listed.partitions.into_iter())
                .map(move |index| TopicPartition::shared(topic.clone(), index))
        });
    Ok((partitions.collect(), assignment.user_data))
}

/// The topics in a member's metadata.
pub(crate) fn parse_topics(bytes: &[u8]) -> Result<BTreeSet<Arc<str>>, DecodeError> {
    let subscription = read_subscription(bytes, &mut Room::default())?;
    Ok(subscription.topics.into_iter().map(Arc::from).collect())
}

fn listed(partitions: &BTreeSet<TopicPartition>) -> Vec<TopicPartitions> {
    by_topic(partitions.iter().map(|at| (at.topic(), at.partition())))
        .into_iter()
        .map(|(topic, partitions)| TopicPartitions {
            topic: topic.to_string(),
            partitions,
        })
        .collect()
}

fn sticky_user_data(
    previous_assignment: Vec<TopicPartitions>,
    generation: i32,
) -> Result<Bytes, EncodeError> {
    let data = StickyUserData {
        previous_assignment,
        generation,
    };
    data.to_bytes()
}

/// One member, as the leader sees it.
#[derive(Debug)]
pub(super) struct Member {
    pub id: String,
    pub instance_id: Option<String>,
    pub topics: Vec<String>,
    /// The partitions that the member says it owned in `generation`.
    pub claims: Vec<TopicPartitions>,
    pub generation: i32,
    pub rack: Option<String>,
    pub user_data: Option<Bytes>,
    /// Under the sticky assignor, sarama remembers nothing itself: it repeats the user data of its
    /// last assignment. A member that cannot be sarama gets none, because any user data stops a
    /// broker from converting the group to the protocol of KIP-848.
    wants_echo: bool,
}

impl Member {
    pub fn parse(strategy: &AnyAssignor, joined: &join_group::Member, room: &mut Room) -> Self {
        let subscription = read_subscription(&joined.metadata, room).unwrap_or_else(|error| {
            tracing::warn!(
                member = ?joined.member_id,
                "a member gets no partitions, because its subscription cannot be read: {error}"
            );
            Subscription::default()
        });
        let wants_echo =
            *strategy == Assignor::Sticky.into() && may_be_sarama(&joined.metadata, &subscription);
        let user_data = subscription.user_data.clone().unwrap_or_default();
        let mut sticky = || StickyUserData::from_bytes_in(&user_data, room).unwrap_or_default();
        let (claims, generation) = match strategy {
            AnyAssignor::BuiltIn(Assignor::Sticky) => {
                let data = sticky();
                (data.previous_assignment, data.generation)
            }
            AnyAssignor::BuiltIn(Assignor::CooperativeSticky) => {
                // Before version 2, Java sent the bare number and librdkafka the sticky layout.
                let generation = match (subscription.generation_id, user_data[..].try_into()) {
                    (stated @ 0.., _) => stated,
                    (_, Ok(bare)) => i32::from_be_bytes(bare),
                    _ => sticky().generation,
                };
                (subscription.owned_partitions, generation)
            }
            AnyAssignor::Custom(custom) if custom.is_cooperative => {
                (subscription.owned_partitions, subscription.generation_id)
            }
            _ => (Vec::new(), -1),
        };
        Self {
            id: joined.member_id.clone(),
            instance_id: joined.group_instance_id.clone(),
            topics: subscription.topics,
            claims,
            generation,
            rack: subscription.rack_id.filter(|rack| !rack.is_empty()),
            user_data: subscription.user_data,
            wants_echo,
        }
    }

    pub fn assignment(
        &self,
        partitions: Vec<TopicPartitions>,
        user_data: Option<Bytes>,
        generation: i32,
    ) -> Result<sync_group::MemberAssignment, EncodeError> {
        let echo = || sticky_user_data(partitions.clone(), generation);
        let assignment = Assignment {
            user_data: self.wants_echo.then(echo).transpose()?.or(user_data),
            assigned_partitions: partitions,
        };
        Ok(sync_group::MemberAssignment {
            member_id: self.id.clone(),
            assignment: assignment.to_bytes(0)?,
        })
    }
}

/// sarama 1.62 writes version 0, 1 or 2, by the Kafka release in its configuration, and lists no
/// owned topic under an eager assignor. Java since 3.4 and franz-go write version 3.
fn may_be_sarama(bytes: &[u8], subscription: &Subscription) -> bool {
    matches!(bytes, [0, 0..=2, ..]) && subscription.owned_partitions.is_empty()
}

/// Some clients state a version and leave its fields out, so the oldest layout is tried too.
fn read_subscription(bytes: &[u8], room: &mut Room) -> Result<Subscription, DecodeError> {
    Subscription::from_bytes_in(bytes, room).or_else(|error| {
        let body = bytes.get(VERSION_0.len()..).unwrap_or_default();
        Subscription::from_bytes_in(&[&VERSION_0, body].concat(), room).map_err(|_| error)
    })
}
