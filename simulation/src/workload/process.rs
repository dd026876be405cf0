//! What every process has: a client, its share of the history, and the habits that all roles share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use steady_kafka_client::internal::{Latest, lock};
use steady_kafka_client::{
    Client, Compression, Error, ErrorKind, Outcome, Problem, Producer, ProducerBuilder, Result,
    Stored,
};
use steady_kafka_consumer_group::{
    Assignor, Consumer, ConsumerBuilder, Control, GroupProtocol, MessageRef,
};
use steady_kafka_testkit::TestProcess;
use tokio::time::{sleep, timeout};

use super::plug::Plug;
use super::{Plan, Stage, World};
use crate::history::{Actor, Answer, Event, Group, History, Id, Place, Topic};
use crate::payload;

/// No batch is larger, before or after compression: the producers' limit, and one record more.
const LARGEST_BATCH: usize = BATCH_LIMIT + payload::LONGEST + 200;
const BATCH_LIMIT: usize = 1500;

type Health = Box<dyn Fn() -> Vec<Problem> + Send>;

/// How to ask a process what is wrong.
pub(super) struct Witness {
    tasks: TestProcess,
    health: Option<Health>,
}

impl Witness {
    pub(super) fn is_frozen(&self) -> bool {
        self.tasks.is_frozen()
    }

    /// A frozen process answers no question.
    pub(super) fn problems(&self) -> Vec<Problem> {
        let health = self.health.as_ref().filter(|_| !self.is_frozen());
        health.map_or_else(Vec::new, |health| health())
    }
}

pub(super) struct Process {
    pub(super) rng: Rng,
    pub(super) actor: Actor,
    pub(super) has_recovered: bool,
    world: Arc<World>,
    plug: Plug,
    leave: Latest<bool>,
    /// The most bytes that it has held, under each limit.
    peaks: BTreeMap<usize, usize>,
}

/// A producer that is ready to be built.
pub(super) struct Outfit {
    pub(super) builder: ProducerBuilder,
    pub(super) budget: usize,
    /// The most that it may hold: its budget, and the copies made in splitting or compressing.
    pub(super) allowed: usize,
    pub(super) compression: Compression,
}

impl Process {
    pub(super) fn new(
        world: Arc<World>,
        actor: Actor,
        plug: Plug,
        tasks: TestProcess,
        leave: Latest<bool>,
        rng: Rng,
    ) -> Self {
        world.history.record(actor, Event::Started(String::new()));
        lock(&world.witnesses).insert(
            actor,
            Witness {
                tasks,
                health: None,
            },
        );
        Self {
            rng,
            actor,
            has_recovered: false,
            world,
            plug,
            leave,
            peaks: BTreeMap::new(),
        }
    }

    pub(super) fn world(&self) -> &Arc<World> {
        &self.world
    }

    pub(super) fn plan(&self) -> &Plan {
        &self.world.plan
    }

    pub(super) fn history(&self) -> &History {
        &self.world.history
    }

    pub(super) fn record(&self, event: Event) {
        self.history().record(self.actor, event);
    }

    pub(super) fn note(&self, error: &Error) {
        self.record(Event::failed(error));
        self.note_blame(error);
    }

    fn note_blame(&self, error: &Error) {
        use ErrorKind::{Network, Stalled, Timeout};
        if let (Network | Stalled | Timeout, Some(broker)) = (error.kind(), error.broker()) {
            self.record(Event::Blamed(broker, error.to_string()));
        }
    }

    /// Writes down what a producer has said of a record.
    pub(super) fn settle(&self, id: Id, result: &Result<Stored>) {
        let answer = match result.as_ref().map_err(Error::outcome) {
            Ok(stored) => Answer::Stored(stored.partition(), stored.offset()),
            Err(Outcome::NotStored) => Answer::NotStored,
            Err(Outcome::Unknown) => Answer::Unknown,
        };
        self.record(Event::Settled(id, answer));
        if let Err(error) = result {
            self.note_blame(error);
        }
    }

    /// Notes an error that the process can go on after, and returns any other.
    pub(super) fn survive<T>(&self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.is_fatal() => Err(error),
            Err(error) => {
                self.note(&error);
                Ok(None)
            }
        }
    }

    pub(super) fn ask_health(&self, health: impl Fn() -> Vec<Problem> + Send + 'static) {
        if let Some(witness) = lock(&self.world.witnesses).get_mut(&self.actor) {
            witness.health = Some(Box::new(health));
        }
    }

    pub(super) fn hold(&mut self, bytes: usize, allowed: usize) {
        let peak = self.peaks.entry(allowed).or_default();
        if bytes > *peak {
            *peak = bytes;
            self.record(Event::Holding { bytes, allowed });
        }
    }

    pub(super) fn recover(&mut self) {
        self.has_recovered = true;
        self.record(Event::Recovered);
    }

    pub(super) fn is_stormy(&self) -> bool {
        self.world.stage.get() == Stage::Storm
    }

    /// True one time in `n` during the storm, and never after it.
    pub(super) fn misbehaves(&mut self, n: u32) -> bool {
        self.is_stormy() && self.rng.u32(..n) == 0
    }

    /// The same, for a task that outlives this borrow.
    pub(super) fn storm_watch(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        let stage = self.world.stage.clone();
        move || stage.get() == Stage::Storm
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.leave.get()
    }

    /// Ends when the process is asked to close.
    pub(super) fn leaving(&self) -> impl Future<Output = ()> + Send + use<> {
        let leave = self.leave.clone();
        async move { leave.wait_for(|&leave| leave).await }
    }

    pub(super) fn fault(&self, kind: &'static str) {
        self.record(Event::Fault(kind, String::new()));
    }

    /// Awaits a future, but now and then cancels it.
    pub(super) async fn fickle<T>(&mut self, future: impl Future<Output = T>) -> Option<T> {
        if !self.misbehaves(6) {
            return Some(future.await);
        }
        let random = self.rng.f64();
        self.cancel_soon(random, future).await
    }

    /// Cancels a future after a wait that is mostly short. `random` is between 0 and 1.
    pub(super) async fn cancel_soon<T>(
        &self,
        random: f64,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let patience = self.plan().timeout.mul_f64(random.powi(6));
        let result = timeout(patience, future).await.ok();
        if result.is_none() {
            self.fault("cancel");
        }
        result
    }

    /// A writer's pause between bursts.
    pub(super) async fn pause(&mut self) {
        let scale = if self.is_stormy() { 2.0 } else { 0.2 };
        sleep(self.plan().pause.mul_f64(scale * self.rng.f64())).await;
    }

    pub(super) fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.rng.usize(..N)]
    }

    fn budget(&mut self, choices: [usize; 3]) -> usize {
        self.pick(choices).min(self.plan().largest_budget)
    }

    /// How long closing may take.
    pub(super) fn deadline(&mut self) -> Duration {
        let is_hasty = self.misbehaves(3);
        (self.plan().timeout).mul_f64(if is_hasty { 0.01 } else { 5.0 })
    }

    pub(super) async fn connect(&mut self) -> Result<Client> {
        let limit = self.plan().timeout;
        let builder = self.plug.fit((self.world.client)(self.actor));
        builder
            .client_id(self.actor.to_string())
            .request_timeout(limit)
            .connect_timeout(limit * 10)
            .property("fetch.max.wait.ms", (limit * 2).as_millis().to_string())?
            .connect()
            .await
    }

    pub(super) fn producer(&mut self, client: &Client) -> Outfit {
        use Compression::{Gzip, Lz4, None, Snappy, Zstd};
        let zstd = if self.plan().is_modern { Zstd } else { Lz4 };
        // Setting up gzip or zstd costs more than all else that is done for a small batch.
        let compression = match self.rng.u8(..40) {
            0 => Gzip,
            1 => zstd,
            2..6 => Snappy,
            6..8 => Lz4,
            _ => None,
        };
        let budget = self.budget([4 << 10, 16 << 10, 1 << 20]);
        let smallest = if self.plan().has_tiny_batches {
            300
        } else {
            BATCH_LIMIT
        };
        let (batch, linger) = (self.pick([smallest, BATCH_LIMIT]), self.pick([0, 5, 50]));
        let (delivery, transaction) = (self.pick([1, 3, 8]), self.pick([2, 4, 8]));
        self.record(Event::Started(format!(
            "{compression:?}, budget {budget}, batch {batch}, linger {linger}, \
             delivery timeout {delivery}x, transaction timeout {transaction}x"
        )));
        let builder = Producer::builder(client)
            .compression(compression)
            .memory_max_bytes(budget)
            .batch_max_bytes(batch)
            .linger(Duration::from_millis(linger))
            .delivery_timeout(self.plan().timeout * delivery)
            .transaction_timeout(self.plan().timeout * transaction);
        Outfit {
            builder,
            budget,
            allowed: budget + 4 * LARGEST_BATCH,
            compression,
        }
    }

    /// A consumer's budget, and the most that it may hold. A broker sends one batch whatever the
    /// room, and one is inflated whatever the room.
    pub(super) fn consumer_budget(&mut self) -> (usize, usize) {
        let budget = self.budget([4 << 10, 4 << 10, 1 << 20]);
        (budget, budget + 4 * LARGEST_BATCH)
    }

    /// Also gives the most that it may hold.
    pub(super) fn consumer(&mut self, client: &Client, group: Group) -> (ConsumerBuilder, usize) {
        let plan = self.plan().clone();
        let (budget, allowed) = self.consumer_budget();
        let (run_ahead, commit) = (self.pick([3, 20, 50_000]), self.pick([50, 300, 1000]));
        // What the whole group has to agree on follows from the plan's seed.
        let mut shared = Rng::with_seed(plan.seed ^ group as u64);
        let is_static = plan.is_modern && shared.u8(..4) == 0;
        let assignors = match shared.u8(..6) {
            _ if plan.offers_fallback => vec![Assignor::CooperativeSticky, Assignor::Range],
            0 => vec![Assignor::Range],
            1 => vec![Assignor::RoundRobin],
            2 => vec![Assignor::Sticky],
            _ => vec![Assignor::CooperativeSticky],
        };
        self.record(Event::Started(format!(
            "budget {budget}, run ahead {run_ahead}, commit every {commit}, {assignors:?}, static {is_static}"
        )));
        let mut builder = Consumer::builder(client, group.name(), plan.start)
            .protocol(plan.protocol)
            .memory_max_bytes(budget)
            .run_ahead(run_ahead)
            .commit_interval(Duration::from_millis(commit))
            .max_poll_interval(Duration::from_secs(6).max(plan.timeout * 4))
            .stall_timeout(plan.timeout * 10);
        for topic in group.topics() {
            builder = builder.topic(topic.name());
        }
        if plan.protocol == GroupProtocol::Classic {
            builder = builder
                .assignors(assignors)
                .session_timeout(Duration::from_secs(6))
                .heartbeat_interval(Duration::from_secs(1));
        }
        if is_static {
            builder = builder.instance_id(self.name());
        }
        (builder, allowed)
    }

    pub(super) fn watch(&self, control: &Control) {
        let control = control.clone();
        self.ask_health(move || control.health().problems().to_vec());
    }

    /// What it has in common with its predecessors and successors.
    pub(super) fn name(&self) -> String {
        format!("{:?}-{}", self.actor.role, self.actor.index)
    }

    /// Writes down that a new record is about to be sent, and gives its id and value.
    pub(super) fn sending(&self, topic: Topic, transaction: Option<Id>) -> (Id, Vec<u8>) {
        let id = self.history().fresh_id();
        self.record(Event::Sending {
            id,
            topic,
            transaction,
        });
        (id, payload::of(id))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let witness = lock(&self.world.witnesses).remove(&self.actor);
        drop(witness);
    }
}

/// Where a delivered record says it is from, and its id. A topic that nobody reads stands in for
/// an unknown one, so that the checker objects.
pub(super) fn identify(message: &MessageRef<'_>) -> (Place, Option<Id>) {
    let topic = Topic::named(message.topic()).unwrap_or(Topic::Copies);
    let place = ((topic, message.partition()), message.offset());
    (place, message.value().and_then(payload::id))
}
