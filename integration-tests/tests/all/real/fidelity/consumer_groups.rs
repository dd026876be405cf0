//! A group under the consumer protocol: a handover step by step, fencing, and static members.
//!
//! Which partition an assignor picks is its own affair, so the notes only count them.

use std::collections::BTreeMap;

use steady_kafka_integration_tests::*;
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::consumer_group_heartbeat::TopicPartitions;
use steady_kafka_protocol::messages::*;

use super::Side;
use super::transactions::{Holder, init, settled};

/// A member as it sees itself.
#[derive(Clone, Default)]
struct Member {
    id: &'static str,
    instance_id: Option<&'static str>,
    epoch: i32,
    owned: Vec<i32>,
}

impl Member {
    fn new(id: &'static str, instance_id: Option<&'static str>) -> Self {
        Self {
            id,
            instance_id,
            ..Self::default()
        }
    }

    fn in_epoch(&self, epoch: i32) -> Self {
        let owned = self.owned.iter().copied().filter(|_| epoch != 0).collect();
        Self {
            epoch,
            owned,
            ..self.clone()
        }
    }
}

pub async fn script(side: &mut Side) {
    if side.version < V4_4 {
        return;
    }
    let producer = init(side, Holder::default()).await;
    let (mut one, mut two) = (Member::new("one", None), Member::new("two", None));
    side.survey("an empty classic group").await;
    side.report("before any join", &mut one.in_epoch(1)).await;
    for epoch in [-3, -2] {
        side.report("a bad epoch", &mut one.in_epoch(epoch)).await;
    }
    side.settle("the first member", &mut one).await;
    side.describe("under the consumer protocol").await;
    let alone = one.clone();

    side.settle("the second, while all is held", &mut two).await;
    side.report("told to give one up", &mut one).await;
    side.report("holding on", &mut alone.clone()).await;
    side.report("still waiting", &mut two).await;
    side.survey("in the handover").await;
    let (kept, moved) = (one.owned[0], 1 - one.owned[0]);
    side.fence("what it is giving up", producer, &one, moved)
        .await;
    side.report("given up", &mut one).await;
    side.report("after a lost reply", &mut one.in_epoch(alone.epoch))
        .await;
    side.report("claiming too much", &mut alone.clone()).await;
    side.report("from the future", &mut one.in_epoch(99)).await;
    side.report("taking over", &mut two).await;
    side.survey("after the handover").await;

    let stranger = Member::new("ghost", None).in_epoch(one.epoch);
    side.report("a stranger", &mut stranger.clone()).await;
    for (what, member, partition) in [
        ("its own", &one, kept),
        ("another's", &one, moved),
        ("kept since an old epoch", &alone, kept),
        ("lost since an old epoch", &alone, moved),
        ("gained since", &two.in_epoch(alone.epoch), moved),
        ("from the future", &one.in_epoch(99), kept),
        ("a stranger", &stranger, kept),
        ("a tool", &Member::default().in_epoch(-1), kept),
    ] {
        side.fence(what, producer, member, partition).await;
    }
    side.report("joining again", &mut one.in_epoch(0)).await;

    side.report("leaving", &mut one.in_epoch(-1)).await;
    side.report("having left", &mut one).await;
    side.settle("the one left behind", &mut two).await;
    side.report("the last", &mut two.in_epoch(-1)).await;
    side.survey("abandoned").await;
    side.list("abandoned under the consumer protocol").await;

    static_members(side).await;
}

async fn static_members(side: &mut Side) {
    let mut old = Member::new("old", Some("pod"));
    let mut new = Member::new("new", Some("pod"));
    side.settle("a static member", &mut old).await;
    side.report("its twin", &mut new).await;
    side.report("itself, anew", &mut old.in_epoch(0)).await;
    side.report("stepping out", &mut old.in_epoch(-2)).await;
    side.survey("with a place kept").await;
    side.report("its successor", &mut new).await;
    side.report("the replaced", &mut old).await;
    side.survey("with the place taken").await;
    side.report("leaving for good", &mut new.in_epoch(-1)).await;
    side.survey("with no place kept").await;
}

impl Side {
    /// A heartbeat that says everything. The member takes up what it is told.
    async fn tell(&self, member: &mut Member) -> (ErrorCode, i32, Option<usize>, i32) {
        let owned = (!member.owned.is_empty()).then(|| TopicPartitions {
            topic_id: self.topic_id,
            partitions: member.owned.clone(),
        });
        let request = ConsumerGroupHeartbeatRequest {
            group_id: self.group.clone(),
            member_id: member.id.to_owned(),
            member_epoch: member.epoch,
            instance_id: member.instance_id.map(str::to_owned),
            rebalance_timeout_ms: 300_000,
            subscribed_topic_names: Some(vec![self.topic.clone()]),
            topic_partitions: Some(Vec::from_iter(owned)),
            ..Default::default()
        };
        let reply = self.call(&request).await;
        let assigned = reply.assignment.map(|assignment| {
            let topics = assignment.topic_partitions.into_iter();
            member.owned = topics.flat_map(|topic| topic.partitions).collect();
            member.epoch = reply.member_epoch;
            member.owned.len()
        });
        let interval = reply.heartbeat_interval_ms;
        (reply.error_code, reply.member_epoch, assigned, interval)
    }

    async fn report(&mut self, who: &str, member: &mut Member) {
        let answer = self.tell(member).await;
        self.note(&format!("heartbeat, {who}"), answer);
    }

    /// A real coordinator works out targets in the background, and not more than once a second.
    async fn settle(&mut self, who: &str, member: &mut Member) {
        soon("an assignment", async || {
            self.tell(member).await;
            let group = self.consumer_group().await;
            group.assignment_epoch == group.group_epoch
        })
        .await;
        self.report(who, member).await;
    }

    async fn consumer_group(&self) -> consumer_group_describe::Group {
        let request = ConsumerGroupDescribeRequest {
            group_ids: vec![self.group.clone()],
            ..Default::default()
        };
        self.call(&request).await.groups.remove(0)
    }

    async fn survey(&mut self, when: &str) {
        let group = self.consumer_group().await;
        let count = |assignment: &consumer_group_describe::Assignment| -> usize {
            let topics = assignment.topic_partitions.iter();
            topics.map(|topic| topic.partitions.len()).sum()
        };
        let members = group.members.iter().map(|member| {
            let counts = (count(&member.assignment), count(&member.target_assignment));
            let kind = (&member.instance_id, member.member_type);
            (&member.member_id, (member.member_epoch, counts, kind))
        });
        let members: BTreeMap<_, _> = members.collect();
        let epochs = (group.group_epoch, group.assignment_epoch);
        let names = (&group.group_state, &group.assignor_name);
        self.note(when, (group.error_code, names, epochs, members));

        let listed = self.call(&ListGroupsRequest::default()).await.groups;
        let listed = listed.into_iter().find(|g| g.group_id == self.group);
        self.note(&format!("listed, {when}"), listed);
    }

    /// Whether the member may commit a partition, commit it in a transaction, and read offsets.
    async fn fence(&mut self, what: &str, producer: Holder, member: &Member, partition: i32) {
        let plain = self.store_at(member.id, member.epoch, partition).await;
        let request = TxnOffsetCommitRequest {
            transactional_id: self.group.clone(),
            group_id: self.group.clone(),
            producer_id: producer.0,
            producer_epoch: producer.1,
            generation_id_or_member_epoch: member.epoch,
            member_id: member.id.to_owned(),
            topics: vec![txn_offset_commit::RequestTopic {
                name: self.topic.clone(),
                topic_id: self.topic_id,
                partitions: vec![txn_offset_commit::RequestPartition {
                    partition_index: partition,
                    ..Default::default()
                }],
            }],
            ..Default::default()
        };
        let (transactional, ()) = settled(async || {
            let reply = self.call(&request).await;
            (reply.topics[0].partitions[0].error_code, ())
        })
        .await;
        let request = OffsetFetchRequest {
            groups: vec![offset_fetch::RequestGroup {
                group_id: self.group.clone(),
                member_id: Some(member.id.to_owned()).filter(|id| !id.is_empty()),
                member_epoch: member.epoch,
                topics: None,
            }],
            ..Default::default()
        };
        let read = self.call(&request).await.groups[0].error_code;
        self.note(&format!("offsets, {what}"), (plain, transactional, read));
    }
}
