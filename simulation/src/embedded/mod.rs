//! One run on the embedded cluster, on paused time. Its seed decides everything that happens.

mod logs;
mod nemesis;
mod panics;
mod requests;
mod scenario;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use steady_kafka_testkit::TestCluster;
use tokio::time::{Instant, sleep};

use self::nemesis::Nemesis;
use self::scenario::Scenario;
use crate::checker::{self, Aftermath, Commit, Rule, Verdict};
use crate::history::{Entry, Group, History, Topic};
use crate::tally::Tally;
use crate::workload::Workload;

/// How long the work may take once the faults have stopped. In the consumer protocol, a member
/// that has crashed keeps its partitions for 45 s of that.
const PATIENCE: Duration = Duration::from_secs(180);

/// All that is known of one run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// The cluster, the workload and the kinds of fault.
    pub scenario: String,
    /// What happened.
    pub history: Vec<Entry>,
    /// What the cluster ended with.
    pub aftermath: Aftermath,
    /// What the checker found.
    pub verdict: Verdict,
    /// What was put to the test.
    pub tally: Tally,
}

/// Runs a seed, on this thread and a runtime of its own.
///
/// # Errors
///
/// If no runtime can be made.
pub fn run(seed: u64) -> io::Result<Run> {
    run_then(seed, |_| ())
}

/// The same run, with the client's log lines in its history.
///
/// # Errors
///
/// As for [`run`].
pub fn replay(seed: u64) -> io::Result<Run> {
    run_then(seed, logs::capture)
}

fn run_then<G>(seed: u64, watch: impl FnOnce(History) -> G) -> io::Result<Run> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build()?;
    let (mut run, panics) = panics::counted(|| {
        runtime.block_on(async {
            let history = History::start();
            let _guard = watch(history.clone());
            simulate(seed, history).await
        })
    });
    for message in panics {
        run.verdict.breach(Rule::Sanity, message);
    }
    Ok(run)
}

async fn simulate(seed: u64, history: History) -> Run {
    let mut rng = Rng::with_seed(seed);
    let scenario = Scenario::draw(&mut rng);
    let cluster = Arc::new(scenario.cluster(seed));
    let client = {
        let cluster = cluster.clone();
        move || cluster.client_builder()
    };
    let workload = Workload::start(scenario.plan.clone(), history.clone(), client);
    let is_quiet_at = Nemesis::new(&cluster, &scenario, &history, rng)
        .rage()
        .await;
    workload.calm();
    tokio::time::sleep_until(is_quiet_at).await;

    let (give_up, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(200));
    let mut last_seen = None;
    while Instant::now() < give_up {
        sleep(pause).await;
        pause = (pause + pause / 4).min(Duration::from_secs(2));
        if !workload.is_written() || !looks_settled(&cluster, &scenario) {
            continue;
        }
        // Reading every log is dear, and of no use while nothing happens.
        let state = Some((history.read(<[_]>::len), cluster.commits().len()));
        if std::mem::replace(&mut last_seen, state) != state {
            let aftermath = read(&cluster, &scenario);
            if history.read(|entries| checker::unfinished(entries, &aftermath).is_empty()) {
                break;
            }
        }
    }
    // Closing commits, which must not make up for a member that had stopped committing.
    let left = (Instant::now() >= give_up).then(|| read(&cluster, &scenario));
    let ended_at = history.now();
    // Delays add up on an abandoned connection, and what landed now would be work that nobody does.
    cluster.brokers().for_each(|broker| broker.cut());
    workload.stop().await;

    if tracing::enabled!(tracing::Level::DEBUG) {
        history.interleave(cluster.requests().into_iter().map(logs::of_request));
    }
    let (history, aftermath) = (history.take(), read(&cluster, &scenario));
    let mut verdict = checker::check(&history, &aftermath);
    if let Some(left) = left.filter(|_| verdict == Verdict::default()) {
        let work = checker::unfinished(&history, &left);
        let detail = format!("the work did not end until it was closed: {work:?}");
        verdict.breach(Rule::Progress, detail);
    }
    for complaint in cluster.misunderstood() {
        verdict.breach(Rule::Sanity, complaint);
    }
    let mut tally = Tally::of(&history);
    for (kind, count) in cluster.strikes() {
        tally.add("faults", kind, count);
    }
    tally.add("clusters", scenario.ages(), 1);
    let has_group = scenario.plan.members + scenario.plan.pipes > 0;
    tally.add(
        "protocols",
        format!("{:?}", scenario.plan.protocol),
        has_group.into(),
    );
    tally.add("runs", "requests", cluster.requests().len() as u64);
    tally.add("runs", "commits_judged", aftermath.commits.len() as u64);
    tally.add("runs", "simulated_seconds", ended_at.as_secs());
    tally.add("runs", "seeds", 1);
    tally.add("runs", "failed", (!verdict.violations.is_empty()).into());
    tally.add("runs", "excused", (!verdict.excused.is_empty()).into());
    Run {
        scenario: format!("{scenario:?}"),
        history,
        aftermath,
        verdict,
        tally,
    }
}

/// Whether no transaction is open, which could hide records that are still to be read.
fn looks_settled(cluster: &TestCluster, scenario: &Scenario) -> bool {
    scenario.partitions().all(|(topic, index)| {
        let partition = cluster.partition(topic.name(), index);
        partition.stable_offset() == partition.end_offset()
    })
}

fn read(cluster: &TestCluster, scenario: &Scenario) -> Aftermath {
    let mut aftermath = Aftermath::default();
    for (topic, index) in scenario.partitions() {
        for record in cluster.partition(topic.name(), index).committed_records() {
            let value = record.value().unwrap_or_default();
            aftermath.add(((topic, index), record.offset()), value);
        }
    }
    let commits = cluster.commits().into_iter().filter_map(|commit| {
        Some(Commit {
            at: commit.at(),
            group: Group::named(commit.group())?,
            partition: (Topic::named(commit.topic())?, commit.partition()),
            offset: commit.offset(),
        })
    });
    aftermath.commits.extend(commits);
    aftermath
}
