//! A process that is a whole service on the runner: with batches, retry topics and partition state,
//! alone or together, and with a database that is sometimes down.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use steady_kafka_client::internal::lock;
use steady_kafka_client::{ErrorKind, Result, TopicPartition};
use steady_kafka_consumer_group::{
    Control, Flush, FlushReason, HandlerContext, HandlerError, Message, Order, Position, Retry,
    Runner,
};
use tokio::time::{sleep, timeout};

use super::process::{Process, identify};
use super::{Stage, World};
use crate::history::{Actor, Event, Group, Id, Partition, Place, Topic};
use crate::service::{Call, Fault, Handed, Offsets, ServiceEvent, ServicePlan};

/// The longest that a call, an open or a flush usually takes.
const WORK: Duration = Duration::from_millis(30);

/// The offsets that services keep outside Kafka. It refuses one that is lower than what it has.
#[derive(Default)]
pub(super) struct OffsetStore(Mutex<BTreeMap<Partition, i64>>);

/// The records whose effects are in one partition's state, and in no flush yet.
struct State {
    id: Id,
    partition: Partition,
    unflushed: Mutex<Vec<Place>>,
}

/// What a handler's context has for state. A service without any has `()`.
trait MaybeState: Send + Sync + 'static {
    fn state(&self) -> Option<&State>;
}

impl MaybeState for () {
    fn state(&self) -> Option<&State> {
        None
    }
}

impl MaybeState for State {
    fn state(&self) -> Option<&State> {
        Some(self)
    }
}

struct Service {
    world: Arc<World>,
    plan: ServicePlan,
    actor: Actor,
    control: Control,
    order: Order,
    batch_max: usize,
    rng: Mutex<Rng>,
    has_failed_a_flush: AtomicBool,
}

pub(super) async fn run(process: &mut Process, plan: ServicePlan) -> Result<()> {
    let client = process.connect().await?;
    let (mut builder, allowed) = process.consumer(&client, Group::Services);
    if plan.state == Some(Offsets::External) {
        builder = builder.external_offsets();
    }
    let consumer = builder.join().await?;
    let control = consumer.control();
    process.watch(&control);

    let limit = process.plan().timeout;
    let order = process.pick([Order::Partition, Order::Partition, Order::Key, Order::None]);
    let (concurrency, flush_interval) = (process.pick([1, 4, 16]), process.pick([50, 400, 3000]));
    let (batch_max, wait) = match plan.has_batches {
        true => (process.pick([2, 5, 40]), process.pick([0, 20, 400])),
        false => (1, 0),
    };
    process.record(Event::Started(format!(
        "{order:?}, {concurrency}, batches of {batch_max} in {wait}, flush every {flush_interval}"
    )));
    let mut retry = Retry::exponential(limit / 50, limit / 2);
    let mut runner = Runner::new(consumer)
        .order(order)
        .concurrency(concurrency)
        .timeout(limit * 2)
        .flush_interval(Duration::from_millis(flush_interval));
    if plan.has_batches {
        runner = runner.batches(batch_max, Duration::from_millis(wait));
    }
    if let Some(attempts) = plan.attempts {
        retry = retry.attempts(attempts);
        let producer = process.producer(&client).builder;
        runner = (runner.dead_letter(Topic::Dead.name())).dead_letter_producer(producer);
    }
    if let Some(delays) = plan.retry_delays {
        let tiers = Topic::RETRIES.map(Topic::name).into_iter().zip(delays);
        runner = runner.retry_topics(tiers).allow_reordering();
    }
    let service = Arc::new(Service {
        world: process.world().clone(),
        plan,
        actor: process.actor,
        control: control.clone(),
        order,
        batch_max,
        rng: Mutex::new(process.rng.fork()),
        has_failed_a_flush: AtomicBool::new(false),
    });

    let deadline = match plan.is_undisturbed {
        true => limit * 9,
        false => process.deadline(),
    };
    let running = service.clone().run(runner.retry(retry));
    tokio::pin!(running);
    let mut has_left = false;
    let result = loop {
        tokio::select! {
            biased;
            result = timeout(limit, &mut running) => match result {
                Ok(result) => break result,
                Err(_) => process.hold(control.metrics().buffered_bytes(), allowed),
            },
            () = process.leaving(), if !has_left => {
                has_left = true;
                control.shutdown(deadline);
            }
        }
    };
    // A last flush that keeps failing is rightly an error.
    let is_own_fault = service.has_failed_a_flush.load(Ordering::Relaxed);
    result.or_else(|error| match error.kind() {
        ErrorKind::Handler if is_own_fault => Ok(()),
        _ => Err(error),
    })
}

impl Service {
    async fn run(self: Arc<Self>, runner: Runner) -> Result<()> {
        let Some(offsets) = self.plan.state else {
            return self.serve(runner).await;
        };
        let (opener, flusher, world) = (self.clone(), self.clone(), self.world.clone());
        let mut runner = runner.partition_state(
            move |partition| opener.clone().open(partition),
            move |state, flush| flusher.clone().flush(state, flush),
        );
        if offsets == Offsets::External {
            runner = runner.resume_from(move |state| {
                let stored = lock(&world.offset_store.0).get(&state.partition).copied();
                stored.map_or(Position::Beginning, Position::Offset)
            });
        }
        self.serve(runner).await
    }

    async fn serve<S: MaybeState>(self: Arc<Self>, runner: Runner<S>) -> Result<()> {
        if self.plan.has_batches {
            let handler = move |batch, context| self.clone().handle(batch, context);
            return runner.run_batches(handler).await;
        }
        let handler = move |message, context| self.clone().handle(vec![message], context);
        runner.run_with(handler).await
    }

    fn record(&self, event: ServiceEvent) {
        self.world.history.record(self.actor, Event::Service(event));
    }

    fn is_stormy(&self) -> bool {
        self.world.stage.get() == Stage::Storm
    }

    /// True one time in `n` during the storm, and far more rarely where nothing may be repeated.
    fn misbehaves(&self, n: u32) -> bool {
        let n = if self.plan.is_undisturbed { n * 4 } else { n };
        self.is_stormy() && lock(&self.rng).u32(..n) == 0
    }

    fn is_down(&self) -> bool {
        self.world.is_database_down(self.plan.outage_millis)
    }

    async fn work(&self) {
        let share = lock(&self.rng).f64();
        sleep(WORK.mul_f64(share.powi(3))).await;
    }

    async fn handle<S: MaybeState>(
        self: Arc<Self>,
        batch: Vec<Message>,
        context: HandlerContext<S>,
    ) -> Result<(), HandlerError> {
        let state_of = |message| context.state_of(message).and_then(S::state);
        let records = Vec::from_iter(batch.iter().map(|message| {
            let ((origin, id), read) = (identify(&message.borrowed()), context.read_from(message));
            Handed {
                read: read.map_or(origin, |(partition, offset)| (locate(partition), offset)),
                origin,
                id,
                state: state_of(message).map(|state| state.id),
            }
        }));
        self.record(ServiceEvent::Called(Call {
            records: records.clone(),
            attempt: context.attempt(),
            batch_max: self.batch_max,
            is_in_order: self.order == Order::Partition,
        }));
        let origins = |records: &[Handed]| records.iter().map(|it| it.origin).collect();
        if !self.plan.is_undisturbed && self.misbehaves(200) {
            self.record(ServiceEvent::Failed(Fault::Passing, origins(&records)));
            std::future::pending::<()>().await;
        }
        // A runner queues records only behind a call that is still running, and a revocation must
        // find such records. But it may then run out of time, and rightly repeat some.
        if !self.plan.is_undisturbed && self.misbehaves(6) {
            let share = lock(&self.rng).f64();
            // In two steps, so that a call is still unfinished after a freeze.
            for _ in 0..2 {
                sleep(self.world.plan.timeout.mul_f64(share / 2.0)).await;
            }
        } else {
            self.work().await;
        }
        let fault_of = |record: &Handed| self.plan.fault_of(record.id?, context.attempt());
        let faulty = records
            .iter()
            .enumerate()
            .find_map(|(n, it)| Some((n, fault_of(it)?)));
        let (fault, culprits) = match faulty {
            _ if self.is_down() => (Fault::Outage, &records[..]),
            Some((index, fault)) => (fault, &records[index..=index]),
            None if self.misbehaves(25) => (Fault::Passing, &records[..]),
            None => {
                for (message, record) in batch.iter().zip(&records) {
                    state_of(message).inspect(|state| lock(&state.unflushed).push(record.read));
                }
                self.record(ServiceEvent::Handled(records));
                return Ok(());
            }
        };
        self.record(ServiceEvent::Failed(fault, origins(culprits)));
        let mut rng = lock(&self.rng);
        let error = match fault {
            Fault::Outage => return Err(HandlerError::unavailable("the database is down")),
            Fault::Permanent => HandlerError::permanent("the record is malformed"),
            // A batch stays whole under this error, so each of its records spends an attempt.
            Fault::Passing if faulty.is_none() && rng.u8(..3) == 0 => {
                HandlerError::retry_after(WORK, "the database is busy")
            }
            Fault::Passing => HandlerError::from("the handler failed"),
        };
        Err(match faulty {
            Some((index, _)) if rng.bool() => error.at(index),
            _ => error,
        })
    }

    async fn open(self: Arc<Self>, partition: TopicPartition) -> Result<State, HandlerError> {
        self.work().await;
        if self.is_down() {
            return Err(HandlerError::unavailable("the database is down"));
        }
        let (id, partition) = (self.world.history.fresh_id(), locate(&partition));
        self.record(ServiceEvent::Opened(id, partition));
        let unflushed = Mutex::default();
        Ok(State {
            id,
            partition,
            unflushed,
        })
    }

    async fn flush(self: Arc<Self>, state: Arc<State>, flush: Flush) -> Result<(), HandlerError> {
        let health = self.control.health();
        let is_owned = (health.partitions().iter()).any(|it| it.partition() == flush.partition());
        self.record(ServiceEvent::Flushing(state.id, is_owned));
        let records = lock(&state.unflushed).clone();
        self.work().await;
        if self.is_down() || self.misbehaves(10) {
            self.has_failed_a_flush.store(true, Ordering::Relaxed);
            let fault = Event::Fault("fail_flush", String::new());
            self.world.history.record(self.actor, fault);
            return Err(HandlerError::from("the flush failed"));
        }
        lock(&state.unflushed).drain(..records.len());
        let next_offset = flush.next_offset();
        let is_stored = self.plan.state == Some(Offsets::External);
        if let Some(offset) = next_offset.filter(|_| is_stored) {
            let mut store = lock(&self.world.offset_store.0);
            let stored = store.entry(state.partition).or_insert(offset);
            *stored = offset.max(*stored);
        }
        self.record(ServiceEvent::Flushed {
            state: state.id,
            records,
            next: next_offset.map(|offset| (state.partition, offset)),
            is_stored,
            is_exact: self.order == Order::Partition,
            is_last: flush.reason() != FlushReason::Interval,
        });
        Ok(())
    }
}

/// A topic that nobody reads stands in for an unknown one, so that the checker objects.
fn locate(partition: &TopicPartition) -> Partition {
    let topic = Topic::named(partition.topic()).unwrap_or(Topic::Copies);
    (topic, partition.partition())
}
