//! One run on the embedded cluster, on paused time. Its seed decides everything that happens.

mod foreign;
mod logs;
mod nemesis;
mod panics;
mod requests;
mod scenario;
mod situation;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use steady_kafka_testkit::TestCluster;
use tokio::time::{Instant, sleep, sleep_until};

use self::foreign::Foreigners;
use self::nemesis::Nemesis;
use self::scenario::Scenario;
use self::situation::{RETENTION, Situation};
use crate::checker::{self, Aftermath, Commit, Rule, Verdict};
use crate::history::{Actor, Entry, Event, Group, History, Topic};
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

/// A cluster with the plan and the history of its run.
struct Simulation {
    cluster: Arc<TestCluster>,
    scenario: Scenario,
    history: History,
}

impl Simulation {
    /// Starts the workload, disturbs it, and waits for its work. Says whether that was finished.
    async fn storm(&self, foreigners: &mut Foreigners<'_>, rng: Rng) -> (Workload, bool) {
        let (cluster, plan) = (self.cluster.clone(), self.scenario.plan.clone());
        let workload =
            Workload::start(plan, self.history.clone(), move || cluster.client_builder());
        let storm = async {
            let nemesis = Nemesis::new(&self.cluster, &self.scenario, &self.history, rng);
            let is_quiet_at = nemesis.rage().await;
            workload.calm();
            sleep_until(is_quiet_at).await;
            self.finishes(&workload).await
        };
        let is_finished = tokio::select! {
            biased;
            is_finished = storm => is_finished,
            never = foreigners.take_part() => match never {},
        };
        (workload, is_finished)
    }

    async fn finishes(&self, workload: &Workload) -> bool {
        let Self {
            cluster,
            scenario,
            history,
        } = self;
        let (give_up, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(200));
        let mut last_seen = None;
        while Instant::now() < give_up {
            sleep(pause).await;
            pause = (pause + pause / 4).min(Duration::from_secs(2));
            if !workload.is_written() || !looks_settled(cluster, scenario) {
                continue;
            }
            // Reading every log is dear, and of no use while nothing happens.
            let state = Some((history.read(<[_]>::len), cluster.commits().len()));
            if std::mem::replace(&mut last_seen, state) != state {
                let aftermath = read(cluster, scenario);
                if history.read(|entries| checker::unfinished(entries, &aftermath).is_empty()) {
                    return true;
                }
            }
        }
        false
    }

    /// Lets a finished workload idle for longer than offsets are kept, ends it, and waits until its
    /// groups are empty.
    async fn outlast_retention(&self, workload: Workload, ends_in_a_crash: bool) {
        sleep(RETENTION + Duration::from_secs(5)).await;
        for (group, (topic, index)) in self.scenario.inputs() {
            let records = self
                .cluster
                .partition(topic.name(), index)
                .committed_records();
            let offset = records.last().map_or(0, |record| record.offset() + 1);
            let passed = Event::Passed(group, ((topic, index), offset));
            self.history.record(Actor::NEMESIS, passed);
        }
        match ends_in_a_crash {
            true => drop(workload),
            false => workload.stop().await,
        }
        let is_empty = |group: Group| self.cluster.group(group.name()).members().is_empty();
        let are_empty = || Group::ALL.into_iter().all(is_empty);
        self.cluster.wait_until("empty groups", are_empty).await;
        sleep(Duration::from_secs(1)).await;
    }
}

async fn simulate(seed: u64, history: History) -> Run {
    let mut rng = Rng::with_seed(seed);
    let scenario = Scenario::draw(&mut rng);
    let simulation = Simulation {
        cluster: Arc::new(scenario.cluster(seed)),
        scenario,
        history,
    };
    let Simulation {
        cluster,
        scenario,
        history,
    } = &simulation;
    let mut foreigners = Foreigners::prepare(cluster, scenario, history, rng.fork());
    let (mut workload, mut is_finished) = simulation.storm(&mut foreigners, rng.fork()).await;
    if let Situation::Expiry { ends_in_a_crash } = scenario.situation
        && is_finished
    {
        simulation
            .outlast_retention(workload, ends_in_a_crash)
            .await;
        foreigners.write_everywhere(3, Duration::ZERO);
        (workload, is_finished) = simulation.storm(&mut foreigners, rng).await;
    }
    // Closing commits, which must not make up for a member that had stopped committing.
    let left = (!is_finished).then(|| read(cluster, scenario));
    let ended_at = history.now();
    // Delays add up on an abandoned connection, and what landed now would be work that nobody does.
    cluster.brokers().for_each(|broker| broker.cut());
    workload.stop().await;

    if tracing::enabled!(tracing::Level::DEBUG) {
        history.interleave(cluster.requests().into_iter().map(logs::of_request));
    }
    let (history, aftermath) = (history.take(), read(cluster, scenario));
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
    tally.add("situations", scenario.situation.name(), 1);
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
