//! Taking records from the consumer: how many, with which state, and which are not due yet.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::task::{Context, Poll};

use steady_kafka_client::{Error, ErrorKind, Problem, ProblemKind, Result};
use tokio::sync::RwLock;
use tokio::time::Instant;

use super::context::CallRecord;
use super::retry_topics::{Arrival, Retried, RetryTopics};
use super::scheduler::{History, Place};
use super::source::Source;
use super::state::{OpenState, States};
use super::{Order, Plan};
use crate::buffer::{AssignmentId, PartitionId};
use crate::{Control, Delivery, Message};

/// Once this many records wait in a runner, it takes more only from partitions that have fewer in
/// it than its handlers can take. The memory budget counts their bytes, and this bounds their bookkeeping.
const WAITING_MAX: usize = 100_000;

/// A record that the runner has taken on.
pub(super) struct Held<S> {
    pub(super) delivery: Delivery,
    retried: Option<Arc<Retried>>,
    state: Arc<OpenState<S>>,
}

impl<S> Held<S> {
    pub(super) fn original(&self) -> &Message {
        (self.retried.as_ref()).map_or(self.delivery.message(), |it| &it.original)
    }

    /// The number of its next attempt, counted across retry topics.
    pub(super) fn attempt(&self, history: History) -> u32 {
        let earlier = self.retried.as_ref().map_or(0, |it| it.attempts);
        earlier.saturating_add(history.failures).saturating_add(1)
    }

    /// The lock that keeps its partition's state from being flushed, if there is one.
    pub(super) fn state_lock(&self) -> Option<(PartitionId, Arc<RwLock<()>>)> {
        let lock = self.state.in_use()?.clone();
        Some((self.delivery.assignment()?.partition, lock))
    }

    pub(super) fn for_call(&self) -> CallRecord<S> {
        CallRecord {
            read: self.delivery.message().clone(),
            retried: self.retried.clone(),
            state: self.state.clone(),
        }
    }
}

pub(super) struct Intake {
    source: Source,
    control: Control,
    plan: Plan,
    retry_topics: Option<Arc<RetryTopics>>,
    /// How many records of one partition the buffer has been told to hand over at a time.
    outstanding_max: usize,
    is_crowded: bool,
    /// When the runner started, until its first record.
    starting_since: Option<Instant>,
}

impl Intake {
    pub(super) fn new(source: Source, plan: Plan, retry_topics: Option<Arc<RetryTopics>>) -> Self {
        Self {
            control: source.control(),
            source,
            plan,
            retry_topics,
            outstanding_max: 0,
            is_crowded: false,
            starting_since: Some(Instant::now()),
        }
    }

    /// Bounds what each partition delivers, given how many records are `waiting` in the runner.
    #[inline(always)]
    pub(super) fn limit_read_ahead(&mut self, waiting: usize) {
        self.is_crowded = waiting >= WAITING_MAX || (self.is_crowded && waiting >= WAITING_MAX / 2);
        let max = match (self.plan.order, self.plan.batch_max()) {
            (Order::Partition, 1) => 1,
            // The next batch waits its time while this one is handled.
            (Order::Partition, batch) => batch.saturating_mul(2),
            (_, batch) if self.is_crowded => batch.saturating_mul(self.plan.concurrency),
            (Order::Key | Order::None, _) => usize::MAX,
        };
        if std::mem::replace(&mut self.outstanding_max, max) != max {
            (self.control.shared).with(|state| state.buffer.read_ahead(max));
        }
    }

    #[inline(always)]
    pub(super) fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Delivery>>> {
        self.source.poll_recv(cx)
    }

    /// A stall is waited out, since a restart mends no cluster, and health reports it. It ends only a
    /// runner that has never worked, for a reason that is likely its own set-up.
    pub(super) fn ends_the_runner(&self, error: &Error) -> bool {
        use ProblemKind::{Denied, NoPosition, RebalanceStuck, TopicMissing};
        let is_a_mistake = |started: Instant, problem: &Problem| {
            matches!(
                problem.kind(),
                Denied | NoPosition | RebalanceStuck | TopicMissing
            ) && started.elapsed() < problem.age() + self.control.timeouts.stall
        };
        error.kind() != ErrorKind::Stalled
            || error.is_fatal()
            || self.starting_since.is_some_and(|started| {
                let health = self.control.health();
                health.problems().iter().any(|it| is_a_mistake(started, it))
            })
    }

    /// Takes on a record, unless it is another group's retry, is not yet due, or has been lost.
    #[inline(always)]
    pub(super) fn admit<S: Send + Sync + 'static>(
        &mut self,
        mut delivery: Delivery,
        states: &States<S>,
    ) -> Option<(Place<AssignmentId>, Held<S>)> {
        self.starting_since = None;
        let partition = delivery.assignment()?;
        let Some(state) = states.admit(partition) else {
            delivery.put_back();
            return None;
        };
        let retried = match self.retry_topics.as_ref().map(|it| it.sort(&delivery)) {
            None | Some(Arrival::New) => None,
            Some(Arrival::Foreign) => {
                delivery.ack();
                return None;
            }
            Some(Arrival::Retry(retried, wait)) => {
                if let Some(wait) = wait {
                    delivery = delivery.defer(Instant::now() + wait).err()?;
                }
                Some(Arc::new(retried))
            }
        };
        let place = Place {
            partition,
            offset: delivery.offset(),
            lane: lane(self.plan.order, &delivery),
        };
        let held = Held {
            delivery,
            retried,
            state,
        };
        Some((place, held))
    }
}

/// Two keys with the same hash would only wait for each other, so the key itself need not be kept.
#[inline(always)]
fn lane(order: Order, message: &Message) -> Option<u64> {
    let key = match order {
        Order::Partition => None,
        Order::Key => message.key(),
        Order::None => return None,
    };
    Some(foldhash::quality::FixedState::default().hash_one((&message.batch.partition, key)))
}
