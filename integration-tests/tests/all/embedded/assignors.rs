//! Assignors of the application's own, and the choice of the broker's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use steady_kafka::{
    Assignor, Consumer, ConsumerBuilder, ErrorKind, Event, GroupAssignment, GroupProtocol,
    GroupSubscription, PartitionAssignor, ProblemKind, Start, TopicPartition,
};
use steady_kafka_integration_tests::within;
use steady_kafka_testkit::{Release, TestCluster};
use tokio::time::Instant;

use crate::assignor::{Failure, Weighted};
use crate::consuming::*;

fn filled(release: Release, count: usize) -> TestCluster {
    let builder = TestCluster::builder().release(release);
    let cluster = builder.topic("t", 6).topic("u", 1).topic("v", 1).build();
    for index in 0..6 {
        let values = numbers(0..count).into_iter().skip(index).step_by(6);
        (cluster.partition("t", index as i32)).append_in_batches(25, values);
    }
    cluster
}

async fn member(cluster: &TestCluster) -> ConsumerBuilder {
    Consumer::builder(&cluster.client().await, "g", Start::Earliest).topic("t")
}

async fn start(member: ConsumerBuilder, handled: &Handled) -> Worker {
    Worker::start(member.join().await.unwrap(), SECOND / 20, handled)
}

async fn until(what: &str, condition: impl Fn() -> bool) {
    within(600 * SECOND, what, async || condition()).await;
}

struct Rule<F>(&'static str, F);

impl<F> PartitionAssignor for Rule<F>
where
    F: Fn(&GroupSubscription) -> Result<GroupAssignment, Failure> + Send + Sync + 'static,
{
    fn name(&self) -> &str {
        self.0
    }

    fn assign(&self, group: &GroupSubscription) -> Result<GroupAssignment, Failure> {
        self.1(group)
    }
}

fn all_to_the_first(group: &GroupSubscription) -> Result<GroupAssignment, Failure> {
    let mut assignment = GroupAssignment::new();
    for partition in group.partitions() {
        assignment.assign(group.members()[0].member_id(), partition.clone());
    }
    Ok(assignment)
}

#[tokio::test(start_paused = true)]
async fn user_data_goes_both_ways_and_a_handover_repeats_nothing() {
    for release in [Release::V0_9, Release::V4_4] {
        for is_cooperative in [false, true] {
            let (cluster, handled) = (filled(release, 900), Handled::default());
            let [light, heavy] = [1, 2].map(|weight| Weighted::new(weight, is_cooperative));
            let first = member(&cluster).await.custom_assignor(light.clone());
            let first = start(first, &handled).await;
            until("some records", || handled.count() >= 100).await;
            let second = member(&cluster).await.custom_assignor(heavy.clone());
            let _second = start(second, &handled).await;
            until("all records", || handled.count() >= 900).await;

            assert_eq!(light.told(), (vec![0, 3], "led by 1".into()));
            assert_eq!(heavy.told(), (vec![1, 2, 4, 5], "led by 1".into()));
            assert_eq!(first.partitions(), [0, 3]);
            assert_eq!(sorted(handled.values()), numbers(0..900));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cooperative_member_revokes_only_what_moves_and_holds_up_its_new_owner() {
    for fallback in [&[][..], &[Assignor::Range]] {
        let cluster = filled(Release::V2_8, 0);
        let member = async |weight| {
            let member = member(&cluster).await.assignors(fallback.to_vec());
            member.custom_assignor(Weighted::new(weight, true))
        };
        let mut first = member(1).await.join().await.unwrap();
        first.next_event().await.unwrap();
        let second = start(member(2).await, &Handled::default()).await;
        let Some(Event::Revoked(leaving)) = first.next_event().await.unwrap() else {
            panic!("nothing was revoked");
        };
        let indexes = leaving.partitions().iter().map(TopicPartition::partition);
        assert_eq!(Vec::from_iter(indexes), [1, 2, 4, 5]);
        tokio::time::sleep(30 * SECOND).await;
        assert_eq!(second.partitions(), [0; 0]);
        drop(leaving);
        until("the handover", || second.partitions() == [1, 2, 4, 5]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_running_group_moves_to_a_custom_assignor_one_member_at_a_time() {
    let (cluster, handled) = (filled(Release::V2_8, 1200), Handled::default());
    let upgraded = async |weight| {
        let member = member(&cluster).await.assignors([Assignor::Range]);
        let member = member.custom_assignor(Weighted::new(weight, true));
        start(member, &handled).await
    };
    let old = start(member(&cluster).await, &handled).await;
    let first = upgraded(1).await;
    until("a range", || first.partitions().len() == 3).await;
    let _second = upgraded(2).await;
    until("some records", || handled.count() >= 500).await;
    old.stop().await;
    until("all records", || handled.count() >= 1200).await;
    assert_eq!(first.partitions(), [0, 3]);
    assert_eq!(sorted(handled.values()), numbers(0..1200));
}

#[tokio::test(start_paused = true)]
async fn a_wrong_or_panicking_assignor_ends_its_member_which_leaves_at_once() {
    type Mistake = fn(&mut GroupAssignment, &str);
    let mistakes: [(Mistake, &str); 5] = [
        (|_, _| panic!("boom"), "panicked: boom"),
        (
            |all, _| *all = GroupAssignment::new(),
            "leaves out t partition 0",
        ),
        (
            |all, me| all.assign(me, TopicPartition::new("t", 1)),
            "names t partition 1 twice",
        ),
        (
            |all, me| all.assign(me, TopicPartition::new("t", 6)),
            "names t partition 6, which",
        ),
        (
            |all, _| all.set_user_data("ghost", "x"),
            "\"ghost\", which is not in the group",
        ),
    ];
    for (mistake, words) in mistakes {
        let (cluster, began) = (filled(Release::V2_8, 6), Instant::now());
        let rule = Rule("wrong", move |group: &GroupSubscription| {
            let mut assignment = all_to_the_first(group)?;
            mistake(&mut assignment, group.members()[0].member_id());
            Ok(assignment)
        });
        let member = member(&cluster).await.custom_assignor(rule);
        let error = member.join().await.unwrap().recv().await.unwrap_err();
        assert!(
            error.is_fatal() && error.kind() == ErrorKind::Config,
            "{error}"
        );
        let text = error.to_string();
        assert!(
            text.contains("assignor \"wrong\"") && text.contains(words),
            "{error}"
        );
        assert!(cluster.group("g").members().is_empty() && began.elapsed() < 5 * SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn an_assignor_that_returns_an_error_is_reported_and_asked_again() {
    let (cluster, is_down) = (filled(Release::V2_8, 6), Arc::new(AtomicBool::new(true)));
    let flag = is_down.clone();
    let rule = Rule("directory", move |group: &GroupSubscription| {
        match flag.load(Ordering::Relaxed) {
            true => Err("the directory is down".into()),
            false => all_to_the_first(group),
        }
    });
    let member = member(&cluster).await.custom_assignor(rule);
    let mut consumer = member.join().await.unwrap();
    let stuck = problem(&consumer.control(), ProblemKind::RebalanceStuck).await;
    assert!(stuck.cause().to_string().contains("the directory is down"));
    is_down.store(false, Ordering::Relaxed);
    assert_eq!(sorted(take(&mut consumer, 6).await), numbers(0..6));
    healthy(&consumer.control()).await;
}

#[tokio::test(start_paused = true)]
async fn settings_that_contradict_each_other_are_refused_before_joining() {
    let cluster = filled(Release::V4_4, 0);
    let (plain, named) = (member(&cluster).await, |name| Rule(name, all_to_the_first));
    let with = |name| plain.clone().custom_assignor(named(name));
    for builder in [
        with(""),
        with("a").custom_assignor(named("a")),
        with("range").assignors([Assignor::Range]),
        with("a").protocol(GroupProtocol::Consumer),
        with("a").remote_assignor("range"),
        plain.clone().remote_assignor(""),
        (plain.clone().remote_assignor("range")).protocol(GroupProtocol::Classic),
    ] {
        assert_eq!(builder.join().await.unwrap_err().kind(), ErrorKind::Config);
    }
}

#[tokio::test(start_paused = true)]
async fn the_brokers_assignor_is_chosen_by_a_property_and_must_exist() {
    let (cluster, handled) = (filled(Release::V4_4, 0), Handled::default());
    let client = cluster
        .client_builder()
        .property("group.remote.assignor", "range");
    let client = client.unwrap().connect().await.unwrap();
    let member = Consumer::builder(&client, "g", Start::Earliest).topics(["u", "v"]);
    let _workers = [
        start(member.clone(), &handled).await,
        start(member.clone(), &handled).await,
    ];
    tokio::time::sleep(30 * SECOND).await;
    let members = cluster.group("g").members();
    let shares = members.iter().map(|it| it.partitions().len());
    assert_eq!(
        (members.len(), shares.max()),
        (2, Some(2)),
        "range keeps equal indexes together"
    );

    let mut wrong = member.remote_assignor("ragne").join().await.unwrap();
    let error = wrong.recv().await.unwrap_err();
    assert!(
        error.is_fatal() && error.to_string().contains("\"ragne\""),
        "{error}"
    );
}
