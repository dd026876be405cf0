use proptest::prelude::*;
use steady_kafka_protocol::messages::join_group::Protocol;
use steady_kafka_protocol::messages::{
    FindCoordinatorRequest, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest,
};
use tokio::sync::oneshot::error::TryRecvError;
use tokio::time::{Instant, sleep};

use super::*;
use crate::model::group::{Classic, Member};

const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(300);

fn join_request(instance: Option<&str>) -> JoinGroupRequest {
    JoinGroupRequest {
        group_id: "g".into(),
        session_timeout_ms: SESSION.as_millis() as i32,
        rebalance_timeout_ms: REBALANCE.as_millis() as i32,
        group_instance_id: instance.map(Into::into),
        protocol_type: "consumer".into(),
        protocols: vec![Protocol {
            name: "range".into(),
            metadata: Bytes::new(),
        }],
        ..Default::default()
    }
}

impl Peer {
    async fn join(&mut self, instance: Option<&str>) -> JoinGroupResponse {
        let joined = self
            .call(
                &join_request(instance),
                if instance.is_some() { 5 } else { 3 },
            )
            .await;
        let sync = SyncGroupRequest {
            group_id: "g".into(),
            generation_id: joined.generation_id,
            member_id: joined.member_id.clone(),
            ..Default::default()
        };
        assert_eq!(self.call(&sync, 3).await.error_code, ErrorCode::NONE);
        joined
    }

    async fn heartbeat(&mut self, joined: &JoinGroupResponse, instance: Option<&str>) -> ErrorCode {
        let request = HeartbeatRequest {
            group_id: "g".into(),
            generation_id: joined.generation_id,
            member_id: joined.member_id.clone(),
            group_instance_id: instance.map(Into::into),
        };
        self.call(&request, 3).await.error_code
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_lasts_as_long_as_its_heartbeats() {
    let cluster = one_topic();
    let mut peer = Peer::to(&cluster, 0).await;
    let joined = peer.join(None).await;
    for _ in 0..3 {
        sleep(SESSION - Duration::from_millis(1)).await;
        assert_eq!(peer.heartbeat(&joined, None).await, ErrorCode::NONE);
    }
    sleep(SESSION).await;
    assert_eq!(cluster.group("g").members(), []);
    assert_eq!(
        peer.heartbeat(&joined, None).await,
        ErrorCode::UNKNOWN_MEMBER_ID
    );
}

#[tokio::test(start_paused = true)]
async fn a_rebalance_waits_a_session_for_a_silent_member() {
    let cluster = one_topic();
    Peer::to(&cluster, 0).await.join(None).await;
    let (joined, time) = timed(Peer::to(&cluster, 0).await.join(None)).await;
    assert_eq!(
        (joined.generation_id, joined.members.len(), time),
        (2, 1, SESSION)
    );
}

#[tokio::test(start_paused = true)]
async fn a_member_that_only_heartbeats_is_out_after_the_rebalance_timeout() {
    let cluster = one_topic();
    let (mut slow, mut newcomer) = (Peer::to(&cluster, 0).await, Peer::to(&cluster, 0).await);
    let joined = slow.join(None).await;
    let heartbeats = async {
        while slow.heartbeat(&joined, None).await != ErrorCode::UNKNOWN_MEMBER_ID {
            sleep(SESSION / 3).await;
        }
    };
    let ((joined, time), ()) = tokio::join!(timed(newcomer.join(None)), heartbeats);
    assert_eq!((joined.members.len(), time), (1, REBALANCE));
}

#[tokio::test(start_paused = true)]
async fn a_static_member_restarts_without_a_rebalance_and_fences_its_old_self() {
    let cluster = one_topic();
    let (mut old, mut new) = (Peer::to(&cluster, 0).await, Peer::to(&cluster, 0).await);
    let before = old.join(Some("a")).await;
    assert_eq!(
        new.join(Some("a")).await.generation_id,
        before.generation_id
    );
    assert_eq!(
        old.heartbeat(&before, Some("a")).await,
        ErrorCode::FENCED_INSTANCE_ID
    );
}

#[tokio::test(start_paused = true)]
async fn a_group_outlasts_an_hour_without_a_coordinator() {
    let cluster = TestCluster::builder().brokers(3).build();
    let offsets = cluster.group("g").offsets_partition();
    offsets.move_leader(0);
    let mut peer = Peer::to(&cluster, 0).await;
    let joined = peer.join(None).await;

    offsets.remove_leader();
    sleep(HOUR).await;
    let find = FindCoordinatorRequest {
        key: "g".into(),
        ..Default::default()
    };
    assert_eq!(
        peer.call(&find, 0).await.error_code,
        ErrorCode::COORDINATOR_NOT_AVAILABLE
    );

    offsets.move_leader(2);
    assert_eq!(
        peer.heartbeat(&joined, None).await,
        ErrorCode::NOT_COORDINATOR
    );
    assert_eq!(peer.call(&find, 0).await.node_id.0, 2);
    assert_eq!(
        Peer::to(&cluster, 2).await.heartbeat(&joined, None).await,
        ErrorCode::NONE
    );
}

#[test]
fn a_group_lives_where_javas_hash_puts_it() {
    let cluster = one_topic();
    // Java hashes these to 99162322, i32::MIN and 1772899.
    let places = ["hello", "polygenelubricants", "😀"]
        .map(|id| cluster.group(id).offsets_partition().index());
    assert_eq!(places, [22, 0, 49]);
}

/// Plays joins, syncs, departures and pauses of four members. Gives the generation and the members
/// after each step, having looked at the clock every `tick` seconds.
fn play(steps: &[(u8, u8, u64)], tick: usize) -> Vec<(i32, Vec<String>)> {
    let (mut group, mut now) = (Classic::default(), Instant::now());
    let (mut joins, mut syncs, mut story) = (Vec::new(), Vec::new(), Vec::new());
    for &(action, who, pause) in steps {
        let id = who.to_string();
        match action {
            0 | 1 => {
                let is_new = group.members.iter().all(|member| member.id != id);
                let member = Member::new(now, id, "peer", join_request(None));
                joins.push(group.join(now, "consumer", member, is_new).unwrap());
            }
            2 | 3 => {
                let request = SyncGroupRequest {
                    member_id: id,
                    generation_id: group.generation,
                    ..Default::default()
                };
                syncs.extend(group.sync(now, &request));
            }
            4 => drop(group.leave(now, &id, None)),
            _ => {
                for second in (0..pause).step_by(tick).chain([pause]) {
                    group.advance(now + Duration::from_secs(second));
                }
                now += Duration::from_secs(pause);
            }
        }
        story.push((
            group.generation,
            group
                .members
                .iter()
                .map(|member| member.id.clone())
                .collect(),
        ));
    }
    group.advance(now + HOUR);
    assert!(group.members.is_empty() && group.next_deadline().is_none());
    assert!(joins.iter_mut().all(|join| join.try_recv().is_ok()));
    assert!(
        syncs
            .iter_mut()
            .all(|sync| sync.try_recv() != Err(TryRecvError::Empty))
    );
    story
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_group_answers_everybody_however_often_it_is_looked_at(
        steps in prop::collection::vec((0..6u8, 0..4u8, 0..25u64), 0..40),
    ) {
        let story = play(&steps, 1);
        prop_assert!(story.is_sorted_by_key(|(generation, _)| generation));
        prop_assert_eq!(story, play(&steps, 100));
    }
}
