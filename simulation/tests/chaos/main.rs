//! The simulation's workload and checker, on three real brokers that are killed, frozen and
//! restarted under it.
//!
//! `STEADY_CHAOS_SECONDS` makes the storm last at least that long, and `STEADY_CHAOS_SEED` chooses
//! the faults and the workload's settings. Real time does not replay, so a run that fails leaves its
//! evidence in a directory that it names.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod evidence;
mod nemesis;
mod witness;

use std::env::{self, VarError};
use std::time::Duration;

use steady_kafka_client::Client;
use steady_kafka_consumer_group::{GroupProtocol, Start};
use steady_kafka_integration_tests::{Cluster, V2_8, V4_4, Version};
use steady_kafka_simulation::checker::{self, Aftermath, Rule, Violation};
use steady_kafka_simulation::history::{Cause, History, Topic};
use steady_kafka_simulation::tally::Tally;
use steady_kafka_simulation::workload::{Mishap, Plan, Workload};
use tokio::time::{Instant, sleep};

use self::nemesis::Nemesis;
use self::witness::Witness;

const BROKERS: i32 = 3;
const PARTITIONS: i32 = 3;
/// How long brokers may take to start on a busy machine, and the workload to get on or finish.
const PATIENCE: Duration = Duration::from_secs(360);

/// What must happen both before the first fault and amid the faults, or the run proves nothing.
const WORK: [(&str, &str); 4] = [
    ("records", "stored"),
    ("records", "acknowledged"),
    ("records", "piped"),
    ("transactions", "committed"),
];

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
        members: 3,
        pipes: 2,
        services: None,
        protocol,
        start: Start::Earliest,
        offers_fallback: false,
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
    let bootstrap = kafka.bootstrap();
    // On a busy machine, a real broker may be slow to answer at any time.
    history.begin_lasting(Cause::Storm);
    let client = move |_| Client::builder().bootstrap(&bootstrap);
    let workload = Workload::start(plan, history.clone(), client);
    let mut witness = Witness::new(&kafka, &history);
    let mut violations = Vec::new();

    let rage = async {
        let worked_before = works(&history, 0).await;
        let (first_fault, began) = (history.read(<[_]>::len), Instant::now());
        Nemesis::new(&kafka, &history, seed).rage(storm).await;
        println!("Kafka {version}: faults for {:.0?}", began.elapsed());
        worked_before && works(&history, first_fault).await
    };
    let has_worked = tokio::select! {
        biased;
        has_worked = rage => has_worked,
        never = witness.follow_commits() => match never {},
    };
    if !has_worked {
        violations.push(stalled("some kind of work was never done in the storm"));
    }
    workload.calm();
    // Closing commits, which must not make up for a member that had stopped committing.
    if !finishes(&workload, &history, &mut witness).await {
        violations.push(stalled("the work did not end once the faults had stopped"));
    }
    workload.stop().await;

    let (history, aftermath) = (history.take(), witness.read().await);
    let verdict = checker::check(&history, &aftermath);
    violations.extend(verdict.violations);
    violations.extend(evidence::panics());
    let mut tally = Tally::of(&history);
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

fn stalled(detail: &str) -> Violation {
    Violation {
        rule: Rule::Progress,
        detail: detail.to_owned(),
    }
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
    for topic in Topic::ALL {
        let topic = kafka.topic(topic.name()).partitions(PARTITIONS);
        topic.replicas(BROKERS as i16).create().await;
    }
    kafka
}

/// Whether the history comes to show every kind of [`WORK`], from its entry `first` on.
async fn works(history: &History, mut first: usize) -> bool {
    let (give_up, mut tally) = (Instant::now() + PATIENCE, Tally::default());
    while Instant::now() < give_up {
        history.read(|entries| {
            tally.merge(Tally::of(&entries[first..]));
            first = entries.len();
        });
        if WORK.iter().all(|(what, name)| tally.get(what, name) > 0) {
            return true;
        }
        sleep(Duration::from_millis(200)).await;
    }
    false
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
