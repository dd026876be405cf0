//! Decides when each broker is asked.
//!
//! A round asks every coordinator for its groups, then every leader for the partitions that those
//! read, and then fetches the few records that are wanted. No broker waits long for another.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use steady_kafka_protocol::BrokerId;
use tokio::time::{Instant, sleep_until, timeout};

use super::figures::GroupLag;
use super::group::GroupTrack;
use super::jobs::{Answer, Job, Jobs};
use super::model::{Commits, LagModel};
use super::partition::{Clock, PartitionTrack};
use super::probe::Allowance;
use crate::admin::call::answer_for;
use crate::admin::groups::{self, no_such_group};
use crate::admin::{Admin, offsets};
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::net::Broker;

/// How long the leaders' requests wait for all coordinators, so that one serves every group.
const GATHER: Duration = Duration::from_millis(500);
/// An answer that takes longer is late, and the figures that it would renew are stale.
const LATE: Duration = Duration::from_millis(1500);
/// While nothing is wrong, metadata is asked for this often.
const METADATA_INTERVAL: Duration = Duration::from_secs(30);
/// How often the brokers are asked for a producer's transactional id.
const NAMING_INTERVAL: Duration = Duration::from_secs(30);

/// Watches how far groups are behind, how fast they read, and why they do not.
///
/// ```no_run
/// # async fn example(admin: steady_kafka_client::admin::Admin) {
/// # use steady_kafka_client::admin::{LagMonitor, LagState};
/// let mut monitor = LagMonitor::new(&admin);
/// monitor.measure().await;
/// for group in monitor.groups() {
///     if group.progress().state() == LagState::Stuck {
///         println!("{} is stuck with a lag of {:?}", group.id(), group.progress().lag());
///     }
/// }
/// # }
/// ```
///
/// It changes nothing, and works only while one of its async methods is awaited. Those never fail:
/// an error is in the figures that it concerns, or in [`problems`](Self::problems), and the next
/// round asks again. A slow broker makes only its own groups and partitions
/// [stale](super::LagProgress::stale_for).
///
/// A round takes a few requests for each broker, however many groups there are. Before Kafka 3.0,
/// and for share groups, it takes one more for each group. Records are fetched at 256 KiB/s from
/// each broker, after a first 16 MiB, and the record at an offset is fetched once.
#[must_use]
pub struct LagMonitor {
    admin: Admin,
    interval: Duration,
    stuck_after: Duration,
    reads_records: bool,
    model: LagModel,
    jobs: Jobs,
    next_round: Option<Instant>,
    view_at: Option<Instant>,
    /// Why a job that concerns no one group has failed the last time.
    failures: BTreeMap<Job, Error>,
    allowances: BTreeMap<BrokerId, Allowance>,
    named_at: BTreeMap<i64, Instant>,
}

impl LagMonitor {
    /// Watches every group that this principal may describe. Does no I/O.
    pub fn new(admin: &Admin) -> Self {
        Self {
            admin: admin.clone(),
            interval: Duration::from_secs(2),
            stuck_after: Self::STUCK_AFTER,
            reads_records: true,
            model: LagModel::default(),
            jobs: Jobs::new(admin),
            next_round: None,
            view_at: None,
            failures: BTreeMap::new(),
            allowances: BTreeMap::new(),
            named_at: BTreeMap::new(),
        }
    }

    /// The default of [`stuck_after`](Self::stuck_after): two of the commits that most clients make
    /// every 5 s, and some slack.
    pub const STUCK_AFTER: Duration = Duration::from_secs(12);

    /// Watches this group in place of all. It may be called for several.
    pub fn group(mut self, id: impl Into<String>) -> Self {
        self.model.is_named = true;
        self.model.groups.entry(id.into().into()).or_default();
        self
    }

    /// Asks leaders on the admin's connections, so that each single look does not open its own.
    pub(super) fn on_shared_connections(mut self) -> Self {
        self.jobs.share_connections();
        self
    }

    pub(crate) fn topics(mut self, names: Vec<Arc<str>>) -> Self {
        self.model.more_topics = names;
        self
    }

    /// The time between rounds, which is kept between 100 ms and a day. The default is 2 s.
    pub fn interval(mut self, time: Duration) -> Self {
        self.interval = time.clamp(Duration::from_millis(100), Duration::from_secs(86_400));
        self
    }

    /// How long an offset may stand still before its partition is stuck. A group that has been seen
    /// to commit less often gets twice the time between its commits, up to ten times this. With
    /// zero, nothing is called stuck.
    pub fn stuck_after(mut self, time: Duration) -> Self {
        self.stuck_after = time;
        self
    }

    /// Whether to fetch the oldest unread record, which it does by default. Without that there are
    /// no ages, and markers and aborted records count as unread.
    pub fn read_records(mut self, is_wanted: bool) -> Self {
        self.reads_records = is_wanted;
        self
    }

    /// The figures of every group as of now, by id.
    pub fn groups(&self) -> Vec<GroupLag> {
        let clock = self.clock();
        let groups = self.model.groups.iter();
        groups.map(|(id, it)| it.figures(id, &clock)).collect()
    }

    /// The figures of one group as of now.
    ///
    /// # Errors
    ///
    /// If its offsets have not been read: with the code `GROUP_ID_NOT_FOUND` if there is no such group.
    pub fn lag_of(&self, id: &str) -> Result<GroupLag> {
        let error = match self.model.groups.get(id) {
            Some(group) if group.reading.is_some() => return Ok(group.figures(id, &self.clock())),
            Some(GroupTrack {
                error: Some(error), ..
            }) => return Err(error.clone()),
            Some(_) => Error::new(ErrorKind::Timeout, "its coordinator has not answered"),
            None => no_such_group(),
        };
        Err(groups::DESCRIBE.failed(&id.to_owned(), error))
    }

    /// The brokers that are late with an answer, and those that fail to give metadata or to list
    /// their groups. While there are any, figures may be stale and groups may be missing.
    pub fn problems(&self) -> Vec<Error> {
        let mut late = BTreeMap::<_, Duration>::new();
        for (job, started) in self.jobs.all() {
            let age = started.elapsed();
            if age > LATE && !job.is_detail() {
                let longest = late.entry(job.broker()).or_default();
                *longest = age.max(*longest);
            }
        }
        let late = late.into_iter().rev().map(|(broker, age)| {
            let whom = broker.map_or("the cluster".into(), |id| format!("broker {}", id.0));
            let message = format!(
                "{whom} has not answered a request sent {} s ago",
                age.as_secs()
            );
            let error = Error::new(ErrorKind::Timeout, message);
            broker.into_iter().fold(error, Error::with_broker)
        });
        late.chain(self.failures.values().cloned()).collect()
    }

    /// Works for this long.
    ///
    /// # Cancellation
    ///
    /// It is safe to cancel. The requests in flight go on at the next call.
    pub async fn watch_for(&mut self, time: Duration) {
        let work = async {
            loop {
                self.step().await;
            }
        };
        let _: Result<(), _> = timeout(time, work).await;
    }

    /// Works until every partition has been looked at once, which gives lags and ages. It waits
    /// for retriable errors to pass as [`Admin::retry_for`] says.
    ///
    /// # Cancellation
    ///
    /// As for [`watch_for`](Self::watch_for).
    pub async fn look(&mut self) {
        self.work_until(PartitionTrack::has_sample).await;
    }

    /// Takes a [`look`](Self::look) if there has been none, and then works until each partition that lags
    /// has committed twice or stood still for [`stuck_after`](Self::stuck_after). That gives states and rates. It
    /// stops after twice that time and two intervals, and what a broker has not renewed is then stale.
    ///
    /// # Cancellation
    ///
    /// As for [`watch_for`](Self::watch_for).
    pub async fn measure(&mut self) {
        if self.next_round.is_none() {
            self.look().await;
        }
        let stuck_after = self.stuck_after;
        let limit = stuck_after.saturating_add(self.interval).saturating_mul(2);
        let _ = timeout(limit, self.work_until(|it| it.is_measured(stuck_after))).await;
    }

    async fn work_until(&mut self, is_done: impl Fn(&PartitionTrack) -> bool) {
        let began = Instant::now();
        while !self.has_looked(&is_done, began.elapsed() < self.admin.retry_for) {
            self.step().await;
        }
        // Each of these has a time limit. Those that start later are not waited for.
        let done = Instant::now();
        while (self.jobs.all()).any(|(job, started)| job.is_detail() && started <= done) {
            self.step().await;
        }
    }

    /// Whether each group and partition is done, or has an error that is not waited out.
    fn has_looked(&self, is_done: impl Fn(&PartitionTrack) -> bool, may_retry: bool) -> bool {
        let is_final = |error: &Error| !(may_retry && error.is_retriable());
        let has_failed = |error: &Option<Error>| error.as_ref().is_some_and(is_final);
        let is_settled = |it: &PartitionTrack| {
            has_failed(&it.error) || it.is_unused && it.error.is_some() || is_done(it)
        };
        let is_group_settled = |it: &GroupTrack| {
            has_failed(&it.error) || it.reading.is_some() && it.partitions.values().all(is_settled)
        };
        let may_find_more = |(job, _)| {
            matches!(job, Job::Metadata | Job::ListGroups(_)) && !self.failures.contains_key(&job)
        };
        self.next_round.is_some()
            && !self.jobs.all().any(may_find_more)
            && self.failures.values().all(is_final)
            && self.model.groups.values().all(is_group_settled)
    }

    fn clock(&self) -> Clock {
        Clock {
            now: Instant::now(),
            now_millis: self.admin.cluster.environment().now_millis(),
            stuck_after: self.stuck_after,
            stale_after: self.interval + LATE,
        }
    }

    /// Takes one answer, or begins a round, and starts the jobs that follow from it.
    async fn step(&mut self) {
        let round = self.next_round.unwrap_or_else(Instant::now);
        let wake = self.gathering_until().map_or(round, |it| it.min(round));
        tokio::select! {
            biased;
            Some((job, answer)) = self.jobs.next() => self.handle(job, answer),
            () = sleep_until(wake) => if wake == round {
                self.begin_round();
            },
        }
        if self.gathering_until().is_none() {
            self.ask_leaders();
        }
    }

    /// Until when the leaders' requests wait for coordinators that are being asked.
    fn gathering_until(&self) -> Option<Instant> {
        let is_for_groups = |job| matches!(job, Job::Groups(_) | Job::ShareGroups(_));
        let jobs = self.jobs.all().filter(|&(job, _)| is_for_groups(job));
        let until = jobs.map(|(_, started)| started).max()? + GATHER.min(self.interval / 2);
        (until > Instant::now()).then_some(until)
    }

    fn begin_round(&mut self) {
        let clock = self.clock();
        self.next_round = Some(clock.now + self.interval);
        (self.named_at).retain(|_, at| clock.now - *at < NAMING_INTERVAL);
        (self.model.groups.values_mut()).for_each(|it| it.extend_history(&clock));
        let is_old = |at| clock.now - at >= METADATA_INTERVAL;
        if self.view_at.is_none_or(is_old)
            || self.model.has_lost_leader()
            || !self.problems().is_empty()
        {
            self.jobs.metadata(self.model.topics());
        }
        self.jobs.find_coordinators(self.model.lost_groups(&clock));
        self.list_groups();
        self.ask_coordinators(|_| true);
    }

    fn list_groups(&mut self) {
        if !self.model.is_named {
            let brokers = self.model.view.brokers.values();
            brokers.for_each(|broker| self.jobs.list_groups(broker.clone()));
        }
    }

    fn ask_coordinators(&mut self, is_wanted: impl Fn(&GroupTrack) -> bool) {
        for (broker, is_share, ids) in self.model.by_coordinator(is_wanted) {
            self.jobs.read_groups(broker, is_share, ids);
        }
    }

    fn ask_leaders(&mut self) {
        let is_busy = |leader| self.jobs.is_running(Job::Extents(leader));
        for (leader, commits) in self.model.take_waiting(is_busy) {
            self.jobs.read_extents(leader, commits);
        }
        if !self.jobs.is_running(Job::Metadata) && self.model.lacks_topic() {
            self.jobs.metadata(self.model.topics());
        }
    }

    /// Asks for the records and the transactional ids that would explain these commits.
    fn ask_for_details(&mut self, leader: Broker, commits: &Commits) {
        let clock = self.clock();
        for producer in self.model.unnamed_producers(commits, &clock) {
            if *self.named_at.entry(producer).or_insert(clock.now) == clock.now {
                let brokers = self.model.view.brokers.values();
                brokers.for_each(|broker| self.jobs.name_producer(broker, producer));
            }
        }
        let allowance = self.allowances.entry(leader.id);
        let bytes = (allowance.or_insert(Allowance::full(clock.now))).available(clock.now);
        if self.reads_records && bytes > 0 {
            let wanted = self.model.wanted_probes(commits, &clock);
            self.jobs.probe(leader, wanted, bytes);
        }
    }

    fn handle(&mut self, job: Job, answer: Answer) {
        self.failures.remove(&job);
        match answer {
            Answer::Metadata(Ok(view)) => {
                let is_live = |id| view.brokers.contains_key(&id);
                (self.failures).retain(|job, _| job.broker().is_none_or(is_live));
                self.model.handle_view(view);
                if self.view_at.replace(Instant::now()).is_none() {
                    self.list_groups();
                }
            }
            Answer::Metadata(Err(error)) => {
                self.model.view.failure = Some(error.clone());
                (self.failures).insert(job, error.context("cannot get metadata"));
            }
            Answer::Coordinators(found) => {
                for (id, broker) in found {
                    self.model.handle_coordinator(&id, broker);
                }
                self.ask_coordinators(|it| it.reading.is_none());
            }
            Answer::Listing(broker, Ok(listed)) => {
                self.model.handle_listing(&broker, listed);
                self.ask_coordinators(|it| it.reading.is_none() && it.error.is_none());
            }
            Answer::Listing(broker, Err(error)) => {
                (self.failures).insert(job, groups::LIST.failed(&broker.id.0, error));
            }
            Answer::Groups {
                broker,
                ids,
                mut readings,
            } => {
                for id in ids {
                    let reading = answer_for(&mut readings, &id);
                    self.model.handle_reading(broker, id, reading);
                }
            }
            Answer::Extents(leader, commits, mut extents) => {
                for (at, of_groups) in &commits {
                    let failed =
                        |error: Error| offsets::LIST.failed(at, error.with_broker(leader.id));
                    let extent = answer_for(&mut extents, at).map_err(failed);
                    self.model.handle_extent(at, of_groups, extent);
                }
                self.ask_for_details(leader, &commits);
            }
            Answer::Probes {
                broker,
                results,
                bytes,
            } => {
                (self.allowances.entry(broker)).and_modify(|it| it.spend(bytes));
                for (shared, result) in results {
                    self.model.handle_probe(&shared, &result, Instant::now());
                }
            }
            Answer::Name(producer, Some(name)) => self.model.handle_name(producer, &name),
            Answer::Name(_, None) => {}
        }
    }
}

impl fmt::Debug for LagMonitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LagMonitor({} groups)", self.model.groups.len())
    }
}
