//! One run on the embedded cluster, on paused time. Its seed decides everything that happens.

mod foreign;
mod hardship;
mod logs;
mod nemesis;
mod panics;
mod requests;
mod scenario;
mod services;
mod share_group;
mod situation;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use steady_kafka_testkit::TestCluster;
use tokio::time::{Instant, sleep, sleep_until};

use self::foreign::Foreigners;
use self::hardship::Hardship;
use self::nemesis::Nemesis;
use self::scenario::Scenario;
use self::situation::{RETENTION, Situation};
use crate::checker::{self, Aftermath, Commit, Rule, Verdict};
use crate::history::{Actor, Cause, Entry, Event, Group, History, Topic};
use crate::tally::Tally;
use crate::workload::Workload;

/// How long the work may take once the faults have stopped. In the consumer protocol, a member
/// that has crashed keeps its partitions for 45 s of that.
const PATIENCE: Duration = Duration::from_secs(180);
/// The same for a run with long timeouts, in which a quota or a slow broker sets the pace.
const PATIENCE_IN_TIMEOUTS: u32 = 100;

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
        let (cluster, hardship) = (self.cluster.clone(), self.scenario.hardship);
        let client = move |actor| {
            hardship.inspect(|hardship| hardship.set_quotas(&cluster, actor));
            cluster.client_builder()
        };
        let workload = Workload::start(self.scenario.plan.clone(), self.history.clone(), client);
        let storm = async {
            self.disturb(&workload, rng).await;
            self.finishes(&workload).await && self.goes_on_under_hardship(&workload).await
        };
        let is_finished = tokio::select! {
            biased;
            is_finished = storm => is_finished,
            never = foreigners.take_part() => match never {},
            never = services::share_retry_topics(&self.cluster, &self.scenario) => match never {},
            never = workload.probe_health() => match never {},
        };
        (workload, is_finished)
    }

    /// Returns when the last fault has ended and the last process has thawed.
    async fn disturb(&self, workload: &Workload, rng: Rng) {
        let Self {
            cluster,
            scenario,
            history,
        } = self;
        let began = history.now();
        let is_quiet_at = Nemesis::new(cluster, scenario, history, rng).rage().await;
        (scenario.hardship).inspect(|hardship| hardship.after_storm(cluster, history));
        workload.calm();
        sleep_until(is_quiet_at).await;
        cluster.wait_until("a thaw", || !workload.is_frozen()).await;
        if scenario.is_stormy() {
            // An error may tell of a fault that is as old as the longest timeout of the workload.
            let forgotten_at = history.now() + scenario.plan.timeout * 10;
            history.record(
                Actor::NEMESIS,
                Event::Cause(Cause::Storm, began..forgotten_at),
            );
        }
    }

    /// Once a hardship has had its full effect, new records must still get through wherever they can.
    async fn goes_on_under_hardship(&self, workload: &Workload) -> bool {
        let Some(hardship) = self.scenario.hardship else {
            return true;
        };
        hardship.after_catching_up(&self.cluster, &self.history);
        sleep(self.scenario.plan.timeout * 2).await;
        for partition in self
            .scenario
            .partitions()
            .filter(|(topic, _)| *topic != Topic::Copies)
        {
            foreign::append(
                &self.cluster,
                &self.history,
                partition,
                6,
                2,
                Duration::ZERO,
            );
        }
        self.finishes(workload).await
    }

    /// Whether the time comes when all work is either finished or excused.
    async fn finishes(&self, workload: &Workload) -> bool {
        let Self {
            cluster,
            scenario,
            history,
        } = self;
        let give_up = Instant::now() + PATIENCE.max(scenario.plan.timeout * PATIENCE_IN_TIMEOUTS);
        let (mut pause, mut last_seen) = (Duration::from_millis(200), None);
        while Instant::now() < give_up {
            sleep(pause).await;
            pause = (pause + pause / 4).min(Duration::from_secs(2));
            // A producer never closes while one of its partitions has no leader.
            let is_written =
                workload.is_written() || matches!(scenario.hardship, Some(Hardship::NoLeader(_)));
            if !is_written || !looks_settled(cluster, scenario) {
                continue;
            }
            // Reading every log is dear, and of no use while nothing happens.
            let (events, commits) = (history.read(<[_]>::len), cluster.commits().len());
            let state = Some((events, commits, share_group::start_offsets(cluster)));
            if last_seen != state {
                last_seen = state;
                let (aftermath, problems) = (read(cluster, scenario, history), workload.problems());
                if history.read(|all| checker::unexcused(all, &aftermath, &problems).is_empty()) {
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
    (scenario.hardship).inspect(|hardship| hardship.prepare(cluster, scenario, history));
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
    let left = (!is_finished).then(|| (read(cluster, scenario, history), workload.problems()));
    let ended_at = history.now();
    // Delays add up on an abandoned connection, and what landed now would be work that nobody does.
    cluster.brokers().for_each(|broker| broker.cut());
    history.begin_lasting(Cause::Storm);
    workload.stop().await;

    if tracing::enabled!(tracing::Level::DEBUG) {
        history.interleave(cluster.requests().into_iter().map(logs::of_request));
    }
    let (aftermath, history) = (read(cluster, scenario, history), history.take());
    let mut verdict = checker::check(&history, &aftermath);
    if let Some((left, problems)) = left.filter(|_| verdict.violations.is_empty()) {
        let work = checker::unexcused(&history, &left, &problems);
        let work = Vec::from_iter(work.iter().map(ToString::to_string));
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
    let lacks_ids = !scenario.gives_producer_ids;
    tally.add("clusters", "without_producer_ids", lacks_ids.into());
    tally.add("situations", scenario.situation.name(), 1);
    if let Some(hardship) = scenario.hardship {
        tally.add("hardships", hardship.name(), 1);
        tally.add(
            "excused",
            hardship.name(),
            (!verdict.excused.is_empty()).into(),
        );
    }
    let has_group = scenario.plan.readers() > 0;
    tally.add(
        "protocols",
        format!("{:?}", scenario.plan.protocol),
        has_group.into(),
    );
    for (((topic, _), _), copy) in &aftermath.forwarded {
        let is_foreign = copy.is_some_and(|copy| copy.is_foreign);
        tally.add(
            "forwarded",
            if is_foreign { "foreign" } else { topic.name() },
            1,
        );
    }
    for known in aftermath.share_records.values() {
        tally.add("share records", format!("{:?}", known.state), 1);
    }
    tally.add("runs", "requests", cluster.requests().len() as u64);
    tally.add("runs", "commits_judged", aftermath.commits.len() as u64);
    tally.add("runs", "simulated_seconds", ended_at.as_secs());
    tally.add("runs", "seeds", 1);
    tally.add("runs", "failed", (!verdict.violations.is_empty()).into());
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

fn read(cluster: &TestCluster, scenario: &Scenario, history: &History) -> Aftermath {
    let mut aftermath = Aftermath {
        forwarded: services::read_forwarded(cluster, scenario, history),
        ..Aftermath::default()
    };
    if scenario.plan.share_group.is_some() {
        aftermath.share_records = share_group::read(cluster);
    }
    for (topic, index) in scenario.partitions() {
        let log = cluster.partition(topic.name(), index);
        (aftermath.leaders).extend(log.leader().map(|leader| ((topic, index), leader)));
        for record in log.committed_records() {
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
