//! A classic group's life: one member, a second, a rebalance, and their leaving.

use bytes::Bytes;
use steady_kafka_integration_tests::*;
use steady_kafka_protocol::ErrorCode;
use steady_kafka_protocol::messages::consumer_protocol::{Assignment, Subscription};
use steady_kafka_protocol::messages::*;

use super::Side;

/// The most that 0.9 allows, so that no session ends however slowly the script runs.
const SESSION_MS: i32 = 30_000;

pub async fn script(side: &mut Side) {
    side.describe("no group").await;
    side.commit("a member of no group", "ghost", 1).await;
    for session in [100, 30_001, 300_001, 1_800_001] {
        let refused = side
            .call(&side.join_request("ghost", "range", session))
            .await
            .error_code;
        side.note(
            &format!("a session of {session} ms"),
            refused == ErrorCode::INVALID_SESSION_TIMEOUT,
        );
    }

    let first = side.join("").await;
    let (one, generation) = (first.member_id.as_str(), first.generation_id);
    side.note(
        "the first join",
        (
            first.error_code,
            generation,
            first.leader == one,
            first.members.len(),
        ),
    );
    // A real coordinator answers a join before it has stored the new group, and describes it after.
    soon("the group", async || side.description().await.2 > 0).await;
    side.describe("before the assignment").await;
    side.heartbeat("before the assignment", one, generation)
        .await;
    side.commit("before the assignment", one, generation).await;
    side.sync("the leader", one, generation).await;
    side.describe("stable").await;
    for (who, member, generation) in [
        ("a member", one, generation),
        ("another generation", one, 9),
        ("a stranger", "ghost", generation),
    ] {
        side.heartbeat(who, member, generation).await;
        side.commit(who, member, generation).await;
    }
    side.commit("a tool", "", -1).await;
    let foreign = side
        .call(&side.join_request("", "foreign", SESSION_MS))
        .await;
    side.note("no common assignor", foreign.error_code);

    let rejoin = async {
        soon("the rebalance", async || {
            side.beat(one, generation).await == ErrorCode::REBALANCE_IN_PROGRESS
        })
        .await;
        (
            side.store_at(one, generation, 0).await,
            side.join(one).await,
        )
    };
    let (second, (last_commit, first)) = tokio::join!(side.join(""), rejoin);
    let (two, generation) = (second.member_id.as_str(), first.generation_id);
    side.note("a commit in a rebalance", last_commit);
    side.note(
        "the second generation",
        (
            generation,
            first.leader == one,
            first.members.len(),
            second.members.len(),
        ),
    );
    side.sync("the old generation", two, generation - 1).await;
    side.sync("the leader", one, generation).await;
    side.sync("a late follower", two, generation).await;
    let unchanged = side.join(two).await;
    side.note(
        "a follower joins again",
        (unchanged.error_code, unchanged.generation_id),
    );

    side.leave("a stranger", "ghost").await;
    side.leave("the leader", one).await;
    side.heartbeat("the one left behind", two, generation).await;
    side.sync("the one left behind", two, generation).await;
    side.leave("the last", two).await;
    side.describe("abandoned").await;
    side.commit("a tool", "", -1).await;
    side.offsets().await;
    if side.version >= V2_3 {
        side.list("abandoned").await;
        static_member(side).await;
    }
}

/// A static leader restarts with another subscription, and gets its old assignment.
async fn static_member(side: &mut Side) {
    let mut request = side.join_request("", "range", SESSION_MS);
    request.group_instance_id = Some("pod".to_owned());
    let before = side.call(&request).await;
    side.sync("a static leader", &before.member_id, before.generation_id)
        .await;
    request.protocols[0].metadata = Subscription::default().to_bytes(0).unwrap();
    let after = side.call(&request).await;
    side.note(
        "a static leader returns",
        (
            after.generation_id - before.generation_id,
            after.leader == after.member_id,
            after.skip_assignment,
            after.members.len(),
        ),
    );
    side.sync("the returned leader", &after.member_id, after.generation_id)
        .await;
    side.leave("the returned leader", &after.member_id).await;
    soon("the departure", async || side.description().await.2 == 0).await;
}

impl Side {
    fn join_request(
        &self,
        member_id: &str,
        assignor: &str,
        session_timeout_ms: i32,
    ) -> JoinGroupRequest {
        let subscription = Subscription {
            topics: vec![self.topic.clone()],
            ..Default::default()
        };
        JoinGroupRequest {
            group_id: self.group.clone(),
            session_timeout_ms,
            rebalance_timeout_ms: 60_000,
            member_id: member_id.to_owned(),
            protocol_type: "consumer".to_owned(),
            protocols: vec![join_group::Protocol {
                name: assignor.to_owned(),
                metadata: subscription.to_bytes(0).unwrap(),
            }],
            ..Default::default()
        }
    }

    pub async fn join(&self, member_id: &str) -> JoinGroupResponse {
        let response = self
            .call(&self.join_request(member_id, "range", SESSION_MS))
            .await;
        match response.error_code {
            ErrorCode::MEMBER_ID_REQUIRED => {
                self.call(&self.join_request(&response.member_id, "range", SESSION_MS))
                    .await
            }
            _ => response,
        }
    }

    /// A leader assigns something to itself, and forgets everybody else.
    async fn sync(&mut self, who: &str, member_id: &str, generation_id: i32) {
        let assignment = Assignment {
            user_data: Some(Bytes::from_static(b"mine")),
            ..Default::default()
        };
        let own = sync_group::MemberAssignment {
            member_id: member_id.to_owned(),
            assignment: assignment.to_bytes(0).unwrap(),
        };
        let request = SyncGroupRequest {
            group_id: self.group.clone(),
            generation_id,
            member_id: member_id.to_owned(),
            protocol_type: Some("consumer".to_owned()),
            protocol_name: Some("range".to_owned()),
            assignments: vec![own],
            ..Default::default()
        };
        let response = self.call(&request).await;
        self.note(
            &format!("sync, {who}"),
            (response.error_code, response.assignment),
        );
    }

    async fn beat(&self, member_id: &str, generation_id: i32) -> ErrorCode {
        let request = HeartbeatRequest {
            group_id: self.group.clone(),
            generation_id,
            member_id: member_id.to_owned(),
            group_instance_id: None,
        };
        self.call(&request).await.error_code
    }

    async fn heartbeat(&mut self, who: &str, member_id: &str, generation: i32) {
        self.note(
            &format!("heartbeat, {who}"),
            self.beat(member_id, generation).await,
        );
    }

    pub async fn store_at(&self, member_id: &str, generation: i32, partition: i32) -> ErrorCode {
        let partitions = vec![offset_commit::RequestPartition {
            partition_index: partition,
            committed_offset: 2,
            committed_metadata: Some("note".to_owned()),
            ..Default::default()
        }];
        let request = OffsetCommitRequest {
            group_id: self.group.clone(),
            generation_id_or_member_epoch: generation,
            member_id: member_id.to_owned(),
            topics: vec![offset_commit::RequestTopic {
                name: self.topic.clone(),
                topic_id: self.topic_id,
                partitions,
            }],
            ..Default::default()
        };
        self.call(&request).await.topics[0].partitions[0].error_code
    }

    async fn commit(&mut self, who: &str, member_id: &str, generation: i32) {
        self.note(
            &format!("commit, {who}"),
            self.store_at(member_id, generation, 0).await,
        );
    }

    async fn leave(&mut self, who: &str, member_id: &str) {
        let mut request = LeaveGroupRequest {
            group_id: self.group.clone(),
            ..Default::default()
        };
        if self.newest::<LeaveGroupRequest>() < 3 {
            request.member_id = member_id.to_owned();
        } else {
            request.members.push(leave_group::RequestMember {
                member_id: member_id.to_owned(),
                ..Default::default()
            });
        }
        let response = self.call(&request).await;
        let each: Vec<_> = response
            .members
            .iter()
            .map(|member| member.error_code)
            .collect();
        self.note(&format!("leave, {who}"), (response.error_code, each));
    }

    pub async fn describe(&mut self, when: &str) {
        self.note(&format!("describe, {when}"), self.description().await);
    }

    pub async fn list(&mut self, when: &str) {
        let groups = self.call(&ListGroupsRequest::default()).await.groups;
        let own = groups
            .into_iter()
            .find(|group| group.group_id == self.group);
        let types = own.map(|group| (group.group_type, group.protocol_type));
        self.note(&format!("list, {when}"), types);
    }

    /// The error, the state and the number of members.
    async fn description(&self) -> (ErrorCode, String, usize) {
        let request = DescribeGroupsRequest {
            groups: vec![self.group.clone()],
            ..Default::default()
        };
        let group = self.call(&request).await.groups.remove(0);
        (group.error_code, group.group_state, group.members.len())
    }

    async fn offsets(&mut self) {
        let topic = offset_fetch::RequestTopic {
            name: self.topic.clone(),
            topic_id: self.topic_id,
            partition_indexes: vec![0, 1],
        };
        let (group_id, topics) = (self.group.clone(), Some(vec![topic]));
        let mut topics = if self.newest::<OffsetFetchRequest>() < 8 {
            self.call(&OffsetFetchRequest {
                group_id,
                topics,
                ..Default::default()
            })
            .await
            .topics
        } else {
            let groups = vec![offset_fetch::RequestGroup {
                group_id,
                topics,
                ..Default::default()
            }];
            self.call(&OffsetFetchRequest {
                groups,
                ..Default::default()
            })
            .await
            .groups
            .remove(0)
            .topics
        };
        topics[0]
            .partitions
            .sort_by_key(|part| part.partition_index);
        self.note("offsets", &topics[0].partitions);
    }
}
