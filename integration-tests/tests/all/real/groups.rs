//! Groups of several members on real brokers, with Apache's consumer among them.

use std::time::Duration;

use steady_kafka::admin::Admin;
use steady_kafka::{
    Assignor, Client, Consumer, ConsumerBuilder, ErrorKind, GroupProtocol, Reader, Start,
};
use steady_kafka_integration_tests::*;

use super::consumer::connect;
use crate::assignor::Weighted;
use crate::consuming::*;

const SPREAD: [&str; 2] = ["-X", "sticky.partitioning.linger.ms=0"];

struct Stage {
    kafka: &'static Cluster,
    client: Client,
    topic: String,
    group: String,
    handled: Handled,
}

impl Stage {
    async fn new(version: Version) -> Self {
        let kafka = Cluster::shared(version).await;
        let (client, topic) = (connect(kafka).await, kafka.fresh_topic("shared", 4).await);
        Self {
            kafka,
            client,
            topic,
            group: unique("group"),
            handled: Handled::default(),
        }
    }

    fn member(&self) -> ConsumerBuilder {
        Consumer::builder(&self.client, &self.group, Start::Earliest).topic(&self.topic)
    }

    async fn start(&self, member: ConsumerBuilder) -> Worker {
        Worker::start(
            member.join().await.unwrap(),
            Duration::from_millis(2),
            &self.handled,
        )
    }

    async fn produce(&self, range: std::ops::Range<usize>) {
        self.kafka
            .kcat()
            .args(SPREAD)
            .produce(&self.topic, numbers(range))
            .await;
    }

    /// The values that a Java member reads, until it is told to stop.
    async fn java(&self, setting: &str) -> Vec<String> {
        let servers = format!("bootstrap.servers={}", self.kafka.bootstrap());
        let args = [
            &*self.topic,
            &servers,
            &format!("group.id={}", self.group),
            setting,
        ];
        let output = java::run_source(V4_4, include_str!("Member.java"), &args, b"").await;
        let lines = String::from_utf8(output).unwrap();
        lines
            .lines()
            .filter_map(|line| line.strip_prefix("value ").map(String::from))
            .collect()
    }

    /// Shares the topic with Java, and then takes over from it. Nothing is lost or repeated.
    async fn share_with_java(&self, ours: Option<ConsumerBuilder>, setting: &str) {
        let leading = match ours {
            Some(member) => {
                let worker = self.start(member).await;
                soon("an assignment", async || worker.partitions().len() == 4).await;
                Some(worker)
            }
            None => None,
        };
        let sharing = async {
            let worker = match leading {
                Some(worker) => worker,
                None => {
                    // Only a member that has been given its partitions commits.
                    let committed = async || self.kafka.committed(&self.group, &self.topic).await;
                    soon("Java to join", async || {
                        committed().await.iter().all(Option::is_some)
                    })
                    .await;
                    self.start(self.member()).await
                }
            };
            let mut ours = Vec::new();
            soon("half of the partitions", async || {
                ours = worker.partitions();
                ours.len() == 2
            })
            .await;
            self.produce(0..400).await;
            let stop = (0..4).find(|p| !ours.contains(p)).unwrap().to_string();
            self.kafka
                .kcat()
                .args(["-p", &stop])
                .produce(&self.topic, ["stop"])
                .await;
            worker
        };
        let (mut values, worker) = tokio::join!(self.java(setting), sharing);
        values.retain(|value| value != "stop");
        assert!(!values.is_empty());
        self.produce(400..500).await;
        soon("the rest", async || {
            self.handled.count() + values.len() >= 500
        })
        .await;
        worker.stop().await;
        values.extend(self.handled.values());
        assert_eq!(sorted(values), numbers(0..500));
    }
}

/// Shares the topic with a Java member that has the same custom assignor, and three times the weight.
async fn share_by_weight(is_cooperative: bool, leads: bool) {
    let (stage, assignor) = (Stage::new(V4_4).await, Weighted::new(1, is_cooperative));
    let (kafka, topic) = (stage.kafka, &stage.topic);
    let member = stage.member().heartbeat_interval(SECOND / 3);
    let member = member.custom_assignor(assignor.clone());
    let mut worker = None;
    if leads {
        worker = Some(stage.start(member.clone()).await);
        soon("an assignment", async || assignor.told().0.len() == 4).await;
    }
    let (servers, mode) = (kafka.bootstrap(), is_cooperative.to_string());
    let args = [&*servers, &stage.group, topic, &mode];
    let java = java::run_source(V4_4, include_str!("Weighted.java"), &args, b"");
    let leader = format!("led by {}", if leads { 1 } else { 3 });
    let sharing = async {
        soon("the first member's commits", async || {
            (kafka.committed(&stage.group, topic).await.iter()).all(Option::is_some)
        })
        .await;
        let worker = match worker {
            Some(worker) => worker,
            None => stage.start(member).await,
        };
        soon("our share", async || {
            assignor.told() == (vec![0], leader.clone())
        })
        .await;
        stage.produce(0..100).await;
        kafka
            .kcat()
            .args(["-p", "3"])
            .produce(topic, ["stop"])
            .await;
        worker
    };
    let (output, worker) = tokio::join!(java, sharing);
    let output = String::from_utf8(output).unwrap();
    let printed = |word| {
        output
            .lines()
            .filter_map(move |line| line.strip_prefix(word))
    };
    assert_eq!(printed("told ").next_back(), Some(&*leader));
    let mut values = Vec::from_iter(
        printed("value ")
            .filter(|&it| it != "stop")
            .map(String::from),
    );
    soon("the rest", async || {
        stage.handled.count() + values.len() >= 100
    })
    .await;
    worker.stop().await;
    values.extend(stage.handled.values());
    assert_eq!(sorted(values), numbers(0..100));
}

#[tokio::test]
async fn a_custom_assignor_exchanges_user_data_with_javas_whichever_leads() {
    tokio::join!(
        share_by_weight(false, true),
        share_by_weight(false, false),
        share_by_weight(true, true),
        share_by_weight(true, false),
    );
}

#[tokio::test]
async fn the_broker_uses_the_assignor_that_is_asked_for_and_refuses_an_unknown_one() {
    let stage = Stage::new(V4_4).await;
    let worker = stage.start(stage.member().remote_assignor("range")).await;
    soon("an assignment", async || worker.partitions().len() == 4).await;
    let described = Admin::new(&stage.client)
        .describe_groups([&stage.group])
        .await;
    assert_eq!(
        described.all().unwrap()[&stage.group].assignor(),
        Some("range")
    );

    let mut wrong = stage
        .member()
        .remote_assignor("ragne")
        .join()
        .await
        .unwrap();
    let error = in_time("the error", wrong.recv()).await.unwrap_err();
    assert_eq!(error.code(), Some(steady_kafka::code::UNSUPPORTED_ASSIGNOR));
    assert!(error.is_fatal());
}

#[tokio::test]
async fn a_running_member_changes_its_topics_on_old_and_new_brokers() {
    let change = async |version, assignors: &[Assignor]| {
        let stage = Stage::new(version).await;
        let (kafka, added) = (stage.kafka, stage.kafka.fresh_topic("added", 1).await);
        stage.produce(0..8).await;
        kafka.kcat().produce(&added, numbers(8..12)).await;
        let member = stage.member().assignors(assignors.to_vec());
        let mut consumer = member.join().await.unwrap();
        let control = consumer.control();
        control.subscribe(&added).await.unwrap();
        assert_eq!(sorted(take(&mut consumer, 12).await), numbers(0..12));

        for topic in [&stage.topic, &added] {
            control.unsubscribe(topic).await.unwrap();
        }
        let admin = Admin::new(&stage.client);
        soon("a member without partitions", async || {
            let group = admin.describe_groups([&stage.group]).await.all().unwrap();
            let (group, identity) = (&group[&stage.group], control.identity().unwrap());
            matches!(group.members(), [only] if only.id() == identity.member_id() && only.partitions().is_empty())
                && group.state() == "Stable"
        })
        .await;
        assert_eq!(kafka.committed(&stage.group, &added).await, [Some(4)]);
        stage.produce(12..16).await;
        kafka.kcat().produce(&added, ["16"]).await;
        control.subscribe(&added).await.unwrap();
        assert_eq!(take(&mut consumer, 1).await, ["16"]);
        consumer.close(DEADLINE).await.unwrap();
    };
    tokio::join!(
        change(V0_9, &[Assignor::Range]),
        change(V2_8, &[]),
        change(V4_4, &[]),
    );
}

/// The first member holds a record, so the newcomer's first JoinGroup is still unanswered.
#[tokio::test]
async fn a_first_join_that_is_sent_again_with_another_topic_leaves_no_member_behind() {
    let add = async |version| {
        let stage = Stage::new(version).await;
        let added = stage.kafka.fresh_topic("added", 1).await;
        stage.produce(0..1).await;
        stage.kafka.kcat().produce(&added, ["1"]).await;
        let member = stage.member().assignors([Assignor::Range]);
        let member = member.heartbeat_interval(SECOND / 3);
        let mut slow = member.clone().join().await.unwrap();
        let held = in_time("a record", slow.recv()).await.unwrap().unwrap();
        let mut newcomer = member.join().await.unwrap();
        soon("the rebalance", async || held.is_revoked()).await;
        newcomer.control().subscribe(&added).await.unwrap();
        held.ack();
        assert_eq!(take(&mut newcomer, 1).await, ["1"]);
        let described = Admin::new(&stage.client)
            .describe_groups([&stage.group])
            .await;
        described.all().unwrap()[&stage.group].members().len()
    };
    assert_eq!(tokio::join!(add(V2_8), add(V4_4)), (2, 2));
}

fn strategy(class: &str) -> String {
    format!("partition.assignment.strategy=org.apache.kafka.clients.consumer.{class}Assignor")
}

#[tokio::test]
async fn it_leads_javas_members() {
    let lead = async |class| {
        let stage = Stage::new(V4_4).await;
        stage
            .share_with_java(
                Some(stage.member().protocol(GroupProtocol::Classic)),
                &strategy(class),
            )
            .await;
    };
    tokio::join!(lead("Range"), lead("Sticky"), lead("CooperativeSticky"));
}

#[tokio::test]
async fn with_no_setting_it_follows_javas_members_under_either_protocol() {
    let follow = async |setting: String, is_classic| {
        let stage = Stage::new(V4_4).await;
        stage.share_with_java(None, &setting).await;
        let state = stage.kafka.group(&stage.group).await.state;
        assert_eq!(state == "Empty", is_classic, "{state}");
    };
    tokio::join!(
        follow(strategy("RoundRobin"), true),
        follow(strategy("CooperativeSticky"), true),
        follow("group.protocol=consumer".into(), false),
    );
}

#[tokio::test]
async fn a_clean_handover_repeats_nothing_on_old_and_new_brokers() {
    let hand_over = async |version| {
        let stage = Stage::new(version).await;
        let slowly = async || {
            Worker::start(
                stage.member().join().await.unwrap(),
                Duration::from_millis(20),
                &stage.handled,
            )
        };
        stage.produce(0..1000).await;
        let first = slowly().await;
        soon("work", async || stage.handled.count() > 20).await;
        let second = slowly().await;
        soon("the handover", async || second.partitions().len() == 2).await;
        first.stop().await;
        soon("all work", async || stage.handled.count() >= 1000).await;
        second.stop().await;
        assert_eq!(sorted(stage.handled.values()), numbers(0..1000));
    };
    tokio::join!(hand_over(V0_9), hand_over(V2_8), hand_over(V4_4));
}

#[tokio::test]
async fn a_static_member_comes_back_to_its_partitions_without_disturbing_the_others() {
    let restart = async |version| {
        let stage = Stage::new(version).await;
        let fixed = stage.start(stage.member().instance_id("a")).await;
        let other = stage.start(stage.member().instance_id("b")).await;
        soon("a fair share", async || {
            fixed.partitions().len() == 2 && other.partitions().len() == 2
        })
        .await;
        let (partitions, assignments) = (fixed.partitions(), other.control.metrics().assignments());
        fixed.stop().await;
        let again = stage.start(stage.member().instance_id("a")).await;
        soon("the same partitions", async || {
            again.partitions() == partitions
        })
        .await;
        assert_eq!(other.control.metrics().assignments(), assignments);
    };
    tokio::join!(restart(V2_8), restart(V4_4));
}

/// Only the later release tells a leader's successor that it leads (KIP-814).
#[tokio::test]
async fn a_static_leader_may_restart_while_its_group_turns_eager() {
    for version in [V2_8, V4_4] {
        let stage = Stage::new(version).await;
        let classic = || stage.member().protocol(GroupProtocol::Classic);
        let mut leader = classic().instance_id("a").join().await.unwrap();
        drop(in_time("partitions", leader.next_event()).await.unwrap());
        let eager = stage.start(classic().assignors([Assignor::Range])).await;
        let revoked = in_time("their revocation", leader.next_event()).await;
        leader.control().shutdown(PATIENCE);
        drop(revoked.unwrap());
        leader.close(PATIENCE).await.unwrap();

        let successor = stage.start(classic().instance_id("a")).await;
        let shares = || [&successor, &eager].map(|worker| worker.partitions().len());
        soon("an owner for each partition", async || shares() == [2, 2]).await;
    }
}

#[tokio::test]
async fn a_static_member_is_fenced_by_its_double() {
    let stage = Stage::new(V2_8).await;
    stage.produce(0..1).await;
    let mut first = stage.member().instance_id("a").join().await.unwrap();
    take(&mut first, 1).await;
    let _second = stage.member().instance_id("a").join().await.unwrap();
    let error = in_time("the error", first.recv()).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.is_fatal()),
        (ErrorKind::Fenced, true),
        "{error}"
    );
}

#[tokio::test]
async fn a_pattern_finds_a_later_topic_under_either_protocol() {
    let kafka = Cluster::shared(V4_4).await;
    let client = Client::builder()
        .bootstrap(kafka.bootstrap())
        .property("metadata.max.age.ms", "500");
    let client = client.unwrap().connect().await.unwrap();
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        let prefix = unique("matched");
        let consumer = Consumer::builder(&client, unique("g"), Start::Latest).protocol(protocol);
        let mut consumer = consumer
            .pattern(format!("{prefix}-.*"))
            .join()
            .await
            .unwrap();
        let topic = kafka.fresh_topic(&prefix, 2).await;
        kafka.kcat().produce(&topic, ["first"]).await;
        assert_eq!(take(&mut consumer, 1).await, ["first"]);
    }
}

#[tokio::test]
async fn a_reader_fetches_from_the_replica_in_its_rack() {
    let selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let kafka = Cluster::builder(V3_9)
        .size(2)
        .relayed()
        .property("broker.rack", "rack-{id}")
        .property("replica.selector.class", selector);
    let kafka = kafka.start().await;
    let topic = kafka.topic("t").assignment(&[&[0, 1]]).create().await;
    let lines = vec!["x".repeat(1000); 500];
    kafka.kcat().produce(&topic, &lines).await;
    let client = Client::builder()
        .bootstrap(kafka.bootstrap())
        .property("client.rack", "rack-1");
    let client = client.unwrap().connect().await.unwrap();
    let mut reader = Reader::builder(&client).topic("t").open().await.unwrap();
    assert_eq!(read(&mut reader, 500).await, lines);
    assert!(kafka.relay(0).bytes_down() < 100_000 && kafka.relay(1).bytes_down() > 500_000);
}
