//! The simulation's workload and checker, on three real brokers that are killed, frozen and
//! restarted under it. Members on Java and sarama share the group, quotas throttle the clients, and
//! consumers fetch from followers.
//!
//! `STEADY_CHAOS_SECONDS` makes the storm last at least that long, restarts the foreign members in it,
//! and ends it with an unclean leader election. `STEADY_CHAOS_SEED` chooses the faults and the
//! workload's settings. Real time does not replay, so a run that fails leaves its evidence in a
//! directory that it names.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod evidence;
mod foreign;
mod nemesis;
mod proof;
mod quota;
mod traffic;
mod unclean;
mod witness;

use std::env::{self, VarError};
use std::time::Duration;

use steady_kafka_client::{Client, ErrorKind};
use steady_kafka_consumer_group::{GroupProtocol, Start};
use steady_kafka_integration_tests::{Cluster, V2_8, V4_4, Version};
use steady_kafka_simulation::checker::{self, Aftermath, Rule, Violation};
use steady_kafka_simulation::history::{Actor, Cause, Entry, Event, History, Topic};
use steady_kafka_simulation::workload::{Mishap, Plan, Workload};
use tokio::time::{Instant, sleep};

use self::foreign::{Foreign, ForeignMember};
use self::nemesis::Nemesis;
use self::proof::{CONDITIONS, WORK};
use self::traffic::Traffic;
use self::witness::Witness;

const BROKERS: i32 = 3;
/// Enough for the range assignor to give some to every member, with the foreign ones.
const PARTITIONS: i32 = 5;
/// How many of the group's members are on this client.
const MEMBERS: usize = 3;
/// How long brokers may take to start on a busy machine, and the workload to get on or finish.
const PATIENCE: Duration = Duration::from_secs(360);

#[test]
fn nothing_is_lost_in_chaos_on_4_4() {
    run(V4_4, GroupProtocol::Consumer);
}

#[test]
fn nothing_is_lost_in_chaos_on_2_8() {
    run(V2_8, GroupProtocol::Classic);
}

fn setting(name: &str, default: u64) -> u64 {
    match env::var(name) {
        Err(VarError::NotPresent) => default,
        text => (text.ok().and_then(|text| text.trim().parse().ok()))
            .unwrap_or_else(|| panic!("{name} must be a whole number")),
    }
}

fn run(version: Version, protocol: GroupProtocol) {
    let storm = Duration::from_secs(setting("STEADY_CHAOS_SECONDS", 0));
    let plan = Plan {
        seed: setting("STEADY_CHAOS_SEED", 1),
        partitions: PARTITIONS,
        producers: 2,
        transactors: 2,
        members: MEMBERS,
        pipes: 2,
        services: None,
        share_group: None,
        protocol,
        start: Start::Earliest,
        offers_fallback: true,
        is_modern: true,
        idempotence_varies: false,
        // The history stays in memory, and this pace keeps an hour of it below a million entries.
        pause: Duration::from_millis(500),
        handling: Duration::ZERO,
        mishap_every: Some(Duration::from_secs(40)),
        mishaps: Mishap::BRIEF,
        largest_budget: usize::MAX,
        has_tiny_batches: true,
        poison: None,
        timeout: Duration::from_secs(2),
    };
    evidence::runtime().block_on(chaos(version, plan, storm));
}

async fn chaos(version: Version, plan: Plan, storm: Duration) {
    let (kafka, history, seed) = (start(version).await, History::start(), plan.seed);
    let (bootstrap, traffic) = (kafka.bootstrap(), Traffic::default());
    // On a busy machine, a real broker may be slow to answer at any time.
    history.begin_lasting(Cause::Storm);
    let tap = traffic.clone();
    let client = move |actor| {
        let builder = tap.tap(Client::builder().bootstrap(&bootstrap));
        builder.property("client.rack", rack(actor)).unwrap()
    };
    let workload = Workload::start(plan.clone(), history.clone(), client);
    let mut witness = Witness::new(&kafka, &history);

    let disturbed = tokio::select! {
        biased;
        result = disturb(&kafka, &history, &traffic, &plan, storm) => result,
        never = witness.follow_commits() => match never {},
    };
    let mut violations = Vec::from_iter(disturbed.err());
    workload.calm();
    // Closing commits, which must not make up for a member that had stopped committing.
    if !finishes(&workload, &history, &mut witness).await {
        violations.push(Violation {
            rule: Rule::Progress,
            detail: "the work did not end once the faults had stopped".into(),
        });
    }
    workload.stop().await;

    let (history, aftermath) = (history.take(), witness.read().await);
    let verdict = checker::check(&history, &aftermath);
    violations.extend(verdict.violations);
    violations.extend(evidence::panics());
    violations.extend(history.iter().filter_map(denies_a_topic));
    if !storm.is_zero() {
        violations.extend(unclean::check(&history, &aftermath));
    }
    let mut tally = proof::tally(&history);
    tally.merge(traffic.tally());
    tally.add("judged", "entries", history.len() as u64);
    tally.add("judged", "records", aftermath.log.len() as u64);
    tally.add("judged", "commits", aftermath.commits.len() as u64);
    tally.add("judged", "violations", violations.len() as u64);
    println!("Kafka {version}, seed {seed}\n{tally}");

    if !violations.is_empty() {
        let dir = evidence::keep(&kafka, &history, &aftermath, &violations);
        let first: Vec<_> = violations.iter().take(20).map(|v| v.to_string()).collect();
        panic!("{}\nThe evidence is in {}", first.join("\n"), dir.display());
    }
    for kind in nemesis::ALWAYS {
        assert!(tally.get("faults", kind.name()) > 0, "no {kind:?} struck");
    }
    assert!(!aftermath.log.is_empty() && !aftermath.commits.is_empty());
}

/// Brings on every fault, and leaves a whole cluster in which only this client reads.
async fn disturb(
    kafka: &Cluster,
    history: &History,
    traffic: &Traffic,
    plan: &Plan,
    storm: Duration,
) -> Result<(), Violation> {
    let (is_long, seed) = (!storm.is_zero(), plan.seed);
    let demand =
        async |wanted, first, when| proof::demand(wanted, (history, first), traffic, when).await;
    let rage = async {
        demand(WORK, 0, "before the first fault").await?;
        let (first_fault, began) = (history.read(<[_]>::len), Instant::now());
        Nemesis::new(kafka, history, seed).rage(storm).await;
        let version = kafka.version();
        println!("Kafka {version}: faults for {:.0?}", began.elapsed());
        demand(WORK, first_fault, "after the first fault").await?;
        demand(CONDITIONS, first_fault, "after the first fault").await
    };
    let [mut java, mut sarama] =
        Foreign::ALL.map(|it| ForeignMember::new(it, kafka, history, plan));
    let raged = tokio::select! {
        biased;
        result = rage => result,
        never = java.keep_running(is_long) => match never {},
        never = sarama.keep_running(is_long) => match never {},
        never = quota::PRODUCE.vary(kafka, traffic, seed) => match never {},
        never = quota::FETCH.vary(kafka, traffic, seed) => match never {},
    };
    // This client takes their partitions over, so the run does not depend on their recovery.
    tokio::join!(java.leave(), sarama.leave(), quota::restore(kafka));
    raged?;
    if is_long {
        unclean::elect(kafka, history, seed).await;
        demand(WORK, history.read(<[_]>::len), "after the unclean election").await?;
    }
    Ok(())
}

/// Every topic exists for the whole run, whatever a broker says that has just restarted.
fn denies_a_topic(entry: &Entry) -> Option<Violation> {
    let is_denial = matches!(
        &entry.event,
        Event::Failed { kind: ErrorKind::UnknownTopic, text, .. } if text.contains("does not exist")
    );
    is_denial.then(|| Violation {
        rule: Rule::Diagnosis,
        detail: entry.to_string(),
    })
}

/// One process in four is in a rack without a broker, and so fetches from the leaders.
fn rack(actor: Actor) -> String {
    let racks = BROKERS as usize + 1;
    format!("rack-{}", (actor.index + actor.life as usize) % racks)
}

/// The brokers of a partition, with its preferred leader first.
fn replicas(partition: i32) -> [i32; BROKERS as usize] {
    std::array::from_fn(|n| (partition + n as i32) % BROKERS)
}

async fn start(version: Version) -> Cluster {
    let kafka = Cluster::builder(version)
        .size(BROKERS)
        .separate_controller()
        .patience(PATIENCE)
        .property(
            "initial.broker.registration.timeout.ms",
            PATIENCE.as_millis(),
        )
        // The first of these also holds for `__consumer_offsets`.
        .property("min.insync.replicas", 2)
        .property("transaction.state.log.min.isr", 2)
        .property("broker.rack", "rack-{id}")
        .property(
            "replica.selector.class",
            "org.apache.kafka.common.replica.RackAwareReplicaSelector",
        )
        // The rest only make things happen sooner.
        .property("replica.lag.time.max.ms", 10_000)
        .property("leader.imbalance.check.interval.seconds", 20)
        .property(
            "transaction.abort.timed.out.transaction.cleanup.interval.ms",
            2000,
        )
        .property("group.consumer.min.session.timeout.ms", 6000)
        .property("group.consumer.session.timeout.ms", 6000)
        .property("group.consumer.min.heartbeat.interval.ms", 1000)
        .property("group.consumer.heartbeat.interval.ms", 1000)
        .start()
        .await;
    let assignment = Vec::from_iter((0..PARTITIONS).map(replicas));
    let assignment = Vec::from_iter(assignment.iter().map(|brokers| &brokers[..]));
    for topic in Topic::ALL {
        let mut new = kafka.topic(topic.name()).assignment(&assignment);
        if topic != Topic::Plain {
            // A replica that appends several transactions at once can index an abort with too high a
            // last stable offset. It then hides that producer's next abort from a Fetch that ends
            // below that offset, and any client delivers the aborted records. Without an offset index,
            // a broker lists the aborts up to the end of the segment. Short segments keep that cheap.
            new = new.config("index.interval.bytes", i32::MAX);
            new = new.config("segment.ms", 60_000);
        }
        new.create().await;
    }
    quota::restore(&kafka).await;
    kafka
}

/// Whether all that was written comes to be handled and committed.
async fn finishes(workload: &Workload, history: &History, witness: &mut Witness<'_>) -> bool {
    let (give_up, mut last) = (Instant::now() + PATIENCE, Aftermath::default());
    while Instant::now() < give_up {
        sleep(Duration::from_secs(1)).await;
        if !workload.is_written() || witness.sees_open_transactions().await {
            continue;
        }
        let aftermath = witness.read().await;
        // A new leader may hide the end of its log for a moment, so one reading is not enough.
        // The history is copied because the workload stands still while it is read.
        if aftermath.log == last.log
            && checker::unexcused(&history.read(<[_]>::to_vec), &aftermath, &[]).is_empty()
        {
            return true;
        }
        last = aftermath;
    }
    false
}
