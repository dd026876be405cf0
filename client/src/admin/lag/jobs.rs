//! The monitor's requests in flight. A job is not started again before it has ended, so nothing
//! piles up at a slow broker.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use steady_kafka_protocol::BrokerId;
use tokio::time::{Instant, timeout};

use super::group::Reading;
use super::model::{Commits, SharedProbe};
use super::partition::Extent;
use super::probe::{self, FirstUnread};
use super::requests;
use crate::admin::call::{BrokerCall, keys};
use crate::admin::route::Route;
use crate::admin::{Admin, GroupListing, Results, groups};
use crate::cluster::View;
use crate::error::Result;
use crate::net::{Broker, Lane, Pool};
use crate::offsets::PerPartition;

/// How long a broker has to give a producer's transactional id.
const NAMING_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Job {
    Metadata,
    FindCoordinators,
    ListGroups(BrokerId),
    Groups(BrokerId),
    /// Apart from other groups, since the coordinator has to ask other brokers for their offsets.
    ShareGroups(BrokerId),
    Extents(BrokerId),
    Probes(BrokerId),
    NameProducer(BrokerId, i64),
}

impl Job {
    /// Whether figures are whole without it.
    pub(super) fn is_detail(self) -> bool {
        matches!(self, Self::Probes(_) | Self::NameProducer(..))
    }

    pub(super) fn broker(self) -> Option<BrokerId> {
        match self {
            Self::Metadata | Self::FindCoordinators => None,
            Self::ListGroups(id)
            | Self::Groups(id)
            | Self::ShareGroups(id)
            | Self::Extents(id)
            | Self::Probes(id)
            | Self::NameProducer(id, _) => Some(id),
        }
    }
}

pub(super) enum Answer {
    Metadata(Result<View>),
    Coordinators(Results<String, Broker>),
    Listing(Broker, Result<Vec<GroupListing>>),
    Groups {
        broker: BrokerId,
        ids: Vec<String>,
        readings: Result<BTreeMap<String, Result<Reading>>>,
    },
    Extents(Broker, Commits, Result<PerPartition<Extent>>),
    Probes {
        broker: BrokerId,
        results: Vec<(SharedProbe, Result<FirstUnread>)>,
        bytes: i64,
    },
    Name(i64, Option<String>),
}

pub(super) struct Jobs {
    /// It makes one attempt. The next round is the retry.
    admin: Admin,
    /// A broker answers the requests of a connection in turn, so each kind of job has its own.
    group_pool: Pool,
    share_pool: Pool,
    leader_pool: Pool,
    probe_pool: Pool,
    started: BTreeMap<Job, Instant>,
    running: FuturesUnordered<BoxFuture<'static, (Job, Answer)>>,
}

impl Jobs {
    pub(super) fn new(admin: &Admin) -> Self {
        Self {
            admin: admin.clone().retry_for(Duration::ZERO),
            group_pool: admin.read_pool.clone(),
            share_pool: admin.cluster.pool(Lane::General),
            leader_pool: admin.cluster.pool(Lane::General),
            probe_pool: admin.cluster.pool(Lane::Fetch),
            started: BTreeMap::new(),
            running: FuturesUnordered::new(),
        }
    }

    pub(super) fn share_connections(&mut self) {
        self.share_pool = self.group_pool.clone();
        self.leader_pool = self.group_pool.clone();
    }

    pub(super) fn is_running(&self, job: Job) -> bool {
        self.started.contains_key(&job)
    }

    /// Each job, and when it started.
    pub(super) fn all(&self) -> impl Iterator<Item = (Job, Instant)> {
        self.started.iter().map(|(&job, &at)| (job, at))
    }

    /// The next job to end, or `None` at once if there is none. Safe to cancel.
    pub(super) async fn next(&mut self) -> Option<(Job, Answer)> {
        let (job, answer) = self.running.next().await?;
        self.started.remove(&job);
        Some((job, answer))
    }

    pub(super) fn metadata(&mut self, topics: Vec<Arc<str>>) {
        let cluster = self.admin.cluster.clone();
        let work = async move { Answer::Metadata(cluster.describe(Some(&topics)).await) };
        self.start(Job::Metadata, work);
    }

    pub(super) fn find_coordinators(&mut self, ids: Vec<String>) {
        let admin = self.admin.clone();
        self.start(Job::FindCoordinators, async move {
            let found = |call: BrokerCall, ids: Vec<(String, ())>| {
                let with_broker = |(id, ())| (id, Ok(call.connection.broker().clone()));
                std::future::ready(Ok(ids.into_iter().map(with_broker).collect()))
            };
            let route = |id: &String| Route::group(id);
            Answer::Coordinators(admin.run(groups::DESCRIBE, keys(ids), route, found).await)
        });
    }

    pub(super) fn list_groups(&mut self, broker: Broker) {
        let call = connect(&self.group_pool, &broker);
        self.start(Job::ListGroups(broker.id), async move {
            Answer::Listing(broker, async { groups::list(&call.await?).await }.await)
        });
    }

    pub(super) fn read_groups(&mut self, broker: &Broker, is_share: bool, ids: Vec<String>) {
        let (job, pool) = match is_share {
            true => (Job::ShareGroups(broker.id), &self.share_pool),
            false => (Job::Groups(broker.id), &self.group_pool),
        };
        let (call, broker, cluster) =
            (connect(pool, broker), broker.id, self.admin.cluster.clone());
        self.start(job, async move {
            let readings = async { requests::groups(&cluster, call.await?, &ids).await }.await;
            Answer::Groups {
                broker,
                ids,
                readings,
            }
        });
    }

    pub(super) fn read_extents(&mut self, leader: Broker, commits: Commits) {
        let call = connect(&self.leader_pool, &leader);
        self.start(Job::Extents(leader.id), async move {
            let partitions = commits.keys().cloned().collect();
            let extents = async { requests::extents(call.await?, partitions).await }.await;
            Answer::Extents(leader, commits, extents)
        });
    }

    /// Runs as many of the probes as fit in `bytes`.
    pub(super) fn probe(&mut self, leader: Broker, wanted: Vec<SharedProbe>, bytes: i64) {
        let (broker, pool) = (leader.id, self.probe_pool.clone());
        let probes = Vec::from_iter(wanted.iter().map(|it| (it.partition.clone(), it.probe)));
        self.start(Job::Probes(broker), async move {
            let (results, bytes) = probe::run(pool, leader, probes, bytes).await;
            let results = wanted.into_iter().zip(results).collect();
            Answer::Probes {
                broker,
                results,
                bytes,
            }
        });
    }

    /// A broker that is too old, or does not tell this principal, gives no name.
    pub(super) fn name_producer(&mut self, broker: &Broker, producer: i64) {
        let call = connect(&self.probe_pool, broker);
        self.start(Job::NameProducer(broker.id, producer), async move {
            let ask = async { requests::transactional_id(call.await?, producer).await };
            let name = timeout(NAMING_TIME, ask).await.ok();
            Answer::Name(producer, name.and_then(Result::ok).flatten())
        });
    }

    fn start(&mut self, job: Job, work: impl Future<Output = Answer> + Send + 'static) {
        if let Entry::Vacant(entry) = self.started.entry(job) {
            entry.insert(Instant::now());
            self.running.push(work.map(move |it| (job, it)).boxed());
        }
    }
}

fn connect(pool: &Pool, broker: &Broker) -> impl Future<Output = Result<BrokerCall>> + use<> {
    let (pool, broker) = (pool.clone(), broker.clone());
    async move {
        Ok(BrokerCall {
            connection: pool.connect(&broker).await?,
            changes: false,
        })
    }
}
