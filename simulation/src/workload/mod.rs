//! Programs that use the client as a service would, on any cluster and any clock.
//!
//! A run has three stages. In the storm, processes crash, freeze, are cut off and restart, cancel
//! their futures and give records back. After [`Workload::calm`] they behave, and only a fatal error
//! restarts one. [`Workload::stop`] closes them.
//!
//! ```text
//! let workload = Workload::start(plan, history.clone(), |_| Client::builder().bootstrap(..));
//! // Disturb the cluster, then mend it.
//! workload.calm();
//! // Wait, up to a deadline, until `workload.is_written()` and `checker::unexcused(..)` is empty.
//! workload.stop().await;
//! let verdict = checker::check(&history.take(), &aftermath);
//! ```

mod member;
mod pipe;
mod plug;
mod process;
mod producer;
mod service;
mod share_member;
mod supervisor;
mod transactor;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use steady_kafka_client::ClientBuilder;
use steady_kafka_client::internal::{Latest, lock};
use steady_kafka_consumer_group::{GroupProtocol, Start};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use self::process::Witness;
use self::service::OffsetStore;
pub use self::supervisor::Mishap;
use crate::history::{Actor, Event, History, Place, Report, Role};
use crate::service::{ServiceEvent, ServicePlan};
use crate::share::{ShareEvent, SharePlan};

/// How often [`Workload::probe_health`] asks each process what is wrong.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// A problem that lasts is written down again this often.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

/// What to run. Each process draws its own settings from the seed.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Seeds every choice of the workload.
    pub seed: u64,
    /// How many partitions each topic has.
    pub partitions: i32,
    /// How many producers run at a time.
    pub producers: usize,
    /// How many transactional producers. They need brokers from 0.11.
    pub transactors: usize,
    /// How many members.
    pub members: usize,
    /// How many pipes. They need brokers from 0.11, and more than one needs 2.5.
    pub pipes: usize,
    /// The services, if there are any. Their group must start at the beginning.
    pub services: Option<ServicePlan>,
    /// The share group, if there is one. It needs brokers from 4.2, which must have its settings.
    pub share_group: Option<SharePlan>,
    /// The protocol of all consumer groups. The consumer protocol needs brokers from 4.0.
    pub protocol: GroupProtocol,
    /// Where the groups begin a partition without an offset.
    pub start: Start,
    /// Whether every reader of a classic group offers the cooperative assignor and then an eager
    /// one. Otherwise each group has a single assignor, drawn from the seed.
    pub offers_fallback: bool,
    /// Whether zstd and static membership are used, which need brokers from 2.3.
    pub is_modern: bool,
    /// Whether only some brokers have idempotence, so that a producer's guarantees may change with
    /// any leader. Only those that require idempotence are then held to it.
    pub idempotence_varies: bool,
    /// The mean pause of a writer between its bursts of about six records.
    pub pause: Duration,
    /// The longest that a member usually takes over a record during the storm.
    pub handling: Duration,
    /// The mean time between the mishaps of one process, if there are to be any.
    pub mishap_every: Option<Duration>,
    /// What a mishap can be. Each entry is as likely as any other.
    pub mishaps: &'static [Mishap],
    /// No memory budget of a producer or a consumer is larger. The smallest is 4 KiB.
    pub largest_budget: usize,
    /// Whether some producers keep their batches to two or three records.
    pub has_tiny_batches: bool,
    /// A record on which the members fail every time.
    pub poison: Option<Place>,
    /// The request timeout. Delivery and transaction timeouts are drawn from one to eight times it.
    pub timeout: Duration,
}

impl Plan {
    /// How many processes read in a consumer group.
    pub fn readers(&self) -> usize {
        self.members + self.pipes + self.services.map_or(0, |it| it.count)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Storm,
    Calm,
    Stop,
}

/// What all processes share.
struct World {
    plan: Plan,
    history: History,
    client: Box<dyn Fn(Actor) -> ClientBuilder + Send + Sync>,
    stage: Latest<Stage>,
    witnesses: Mutex<BTreeMap<Actor, Witness>>,
    offset_store: OffsetStore,
}

impl World {
    async fn reached(&self, stage: Stage) {
        self.stage.wait_for(|now| *now >= stage).await;
    }

    /// The database is down for all processes at once, for a quarter of the storm's periods.
    fn is_database_down(&self, period_millis: u64) -> bool {
        let period = self.history.now().as_millis() as u64 / period_millis;
        let mut rng = fastrand::Rng::with_seed(self.plan.seed ^ period);
        self.stage.get() == Stage::Storm && rng.u8(..4) == 0
    }
}

/// A running workload. Dropping it ends every process.
pub struct Workload {
    world: Arc<World>,
    supervisors: Vec<(Role, JoinHandle<()>)>,
}

impl Workload {
    /// Starts every process. `client` gives each a builder that is pointed at the cluster. If
    /// the history has an earlier workload, these processes are its successors.
    pub fn start(
        plan: Plan,
        history: History,
        client: impl Fn(Actor) -> ClientBuilder + Send + Sync + 'static,
    ) -> Self {
        let counts = [
            (Role::Producer, plan.producers),
            (Role::Transactor, plan.transactors),
            (Role::Member, plan.members),
            (Role::Pipe, plan.pipes),
            (Role::Service, plan.services.map_or(0, |it| it.count)),
            (Role::ShareMember, plan.share_group.map_or(0, |it| it.count)),
        ];
        if let Some(group) = plan.share_group {
            history.record(Actor::NEMESIS, Event::Share(ShareEvent::Planned(group)));
        }
        if let Some(services) = plan.services {
            history.record(
                Actor::NEMESIS,
                Event::Service(ServiceEvent::Planned(services)),
            );
        }
        let mut rng = fastrand::Rng::with_seed(plan.seed);
        let world = Arc::new(World {
            plan,
            history,
            client: Box::new(client),
            stage: Latest::new(Stage::Storm),
            witnesses: Mutex::default(),
            offset_store: OffsetStore::default(),
        });
        let mut supervisors = Vec::new();
        for (role, count) in counts {
            for index in 0..count {
                let supervisor = supervisor::run(world.clone(), role, index, rng.fork());
                supervisors.push((role, tokio::spawn(supervisor)));
            }
        }
        Self { world, supervisors }
    }

    /// Ends the storm. Each writer goes on until it has shown that it works again, and then closes.
    pub fn calm(&self) {
        self.world.stage.set(Stage::Calm);
    }

    /// Whether every writer has closed.
    pub fn is_written(&self) -> bool {
        let writes = |role: &Role| matches!(role, Role::Producer | Role::Transactor);
        let mut writers = self.supervisors.iter().filter(|(role, _)| writes(role));
        writers.all(|(_, supervisor)| supervisor.is_finished())
    }

    /// Whether any process is frozen. A freeze may outlast the storm.
    pub fn is_frozen(&self) -> bool {
        lock(&self.world.witnesses).values().any(Witness::is_frozen)
    }

    /// What the processes that are running say to be wrong.
    pub fn problems(&self) -> Vec<(Actor, Report)> {
        let witnesses = lock(&self.world.witnesses);
        let of = |(&actor, witness): (&Actor, &Witness)| {
            (witness.problems().into_iter()).map(move |problem| (actor, Report::from(&problem)))
        };
        witnesses.iter().flat_map(of).collect()
    }

    /// Keeps asking for [`problems`](Self::problems), as a liveness probe would, and writes them down.
    pub async fn probe_health(&self) -> Infallible {
        let mut written_at = BTreeMap::new();
        loop {
            sleep(PROBE_INTERVAL).await;
            for (actor, report) in self.problems() {
                let key = (
                    actor,
                    report.kind,
                    report.broker,
                    report.topic,
                    report.partition,
                );
                let is_due = |at: &Instant| at.elapsed() >= REPORT_INTERVAL;
                if written_at.get(&key).is_none_or(is_due) {
                    written_at.insert(key, Instant::now());
                    self.world.history.record(actor, Event::Reported(report));
                }
            }
        }
    }

    /// Writes down what each process says to be wrong, and closes them all.
    pub async fn stop(mut self) {
        for (actor, report) in self.problems() {
            self.world.history.record(actor, Event::Problem(report));
        }
        self.world.stage.set(Stage::Stop);
        for (_, supervisor) in &mut self.supervisors {
            if let Err(error) = supervisor.await {
                std::panic::resume_unwind(error.into_panic());
            }
        }
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.supervisors.iter().for_each(|(_, task)| task.abort());
    }
}
