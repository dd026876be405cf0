//! The life of one partition's state: opened, flushed at intervals, and flushed once more at the end.
//!
//! Each step first checks, under the consumer's lock, that the partition has not been lost since
//! this began. So the state of a lost partition is never used or flushed again.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use steady_kafka_client::internal::{Annotate, Finding};
use steady_kafka_client::{Error, ErrorKind, ProblemKind, Result, TopicPartition};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep};

use super::{Flush, FlushReason, OpenState, ResumeFrom, StateHooks};
use crate::buffer::{Approach, AssignedPartition, ConsumerState, Ownership, PartitionId};
use crate::health::Notice;
use crate::runner::call::guarded;
use crate::runner::scheduler::DRAIN_RETRIES;
use crate::runner::{HandlerError, Plan};
use crate::{Control, Position};

/// The wait before a flush that others wait for, and between looks at a start that is being found.
const SOON: Duration = Duration::from_millis(100);

/// What the keepers of all partitions share.
pub(super) struct Keeping<S> {
    pub(super) hooks: StateHooks<S>,
    pub(super) resume_from: Option<ResumeFrom<S>>,
    pub(super) plan: Plan,
    /// Whether a flush waits for the partition's handler, and the next handler for the flush.
    pub(super) is_exclusive: bool,
    /// Bounds the opens and flushes that run at a time.
    pub(super) turns: Semaphore,
    pub(super) retry_topics: Vec<String>,
    pub(super) control: Control,
}

/// What the runner and one keeper share.
pub(super) struct Slot<S> {
    /// How often the partition had been lost when this began.
    pub(super) losses: u32,
    pub(super) state: OnceLock<Arc<OpenState<S>>>,
    /// Whether the state has had records since its last flush. It changes under the consumer's lock.
    pub(super) is_unflushed: AtomicBool,
    /// Asks for the last flush.
    pub(super) release: Notify,
}

pub(super) struct Keeper<S> {
    keeping: Arc<Keeping<S>>,
    slot: Arc<Slot<S>>,
    id: PartitionId,
    name: TopicPartition,
    notice: Notice,
    /// How many calls in a row have failed, and when the first of them began.
    failures: Option<(u32, Instant)>,
    rng: fastrand::Rng,
}

impl<S> Keeper<S> {
    pub(super) fn new(
        keeping: Arc<Keeping<S>>,
        slot: Arc<Slot<S>>,
        of: &AssignedPartition,
    ) -> Self {
        Self {
            notice: keeping.control.notices.reserve(),
            rng: fastrand::Rng::with_seed(keeping.control.cluster.environment().seed()),
            keeping,
            slot,
            id: of.id(),
            name: of.name().clone(),
            failures: None,
        }
    }

    /// An error ends the runner.
    pub(super) async fn run(mut self) -> Result<()> {
        let slot = self.slot.clone();
        let opened = tokio::select! {
            biased;
            () = slot.release.notified() => None,
            opened = self.open() => opened?,
        };
        let Some((state, mut has_new_start)) = opened else {
            return Ok(());
        };
        let mut last_try_by = None;
        loop {
            let back_off = self.back_off();
            let due = async {
                match back_off {
                    Some(back_off) => sleep(back_off).await,
                    None if std::mem::take(&mut has_new_start) => self.start_found().await,
                    None => self.interval_over(&state).await,
                }
            };
            tokio::select! {
                biased;
                () = slot.release.notified(), if last_try_by.is_none() => {
                    last_try_by = Some(Instant::now() + DRAIN_RETRIES);
                }
                () = due => {}
            }
            let reason = match last_try_by {
                None => FlushReason::Interval,
                Some(_) if self.is_shutting_down() => FlushReason::Shutdown,
                Some(_) => FlushReason::Revoked,
            };
            let error = match self.flush(&state, reason).await {
                Ok(()) if last_try_by.is_some() => return Ok(()),
                Ok(()) => continue,
                Err(error) => error,
            };
            let retry_at = Instant::now() + self.back_off().unwrap_or_default();
            if error.is_permanent() || last_try_by.is_some_and(|by| retry_at > by) {
                return self.give_up(error, reason);
            }
        }
    }

    async fn start_found(&self) {
        while self.update(|it| it.finished().is_some()) != Some(true) {
            sleep(SOON).await;
        }
    }

    /// The interval begins with a record, and is cut short if only this keeps the member from its end.
    async fn interval_over(&self, state: &OpenState<S>) {
        state.dirty.notified().await;
        let is_awaited =
            |it: &mut ConsumerState| (it.lifecycle.approach == Approach::Finished).then_some(());
        let awaited = async {
            self.keeping.control.shared.wait_for(is_awaited).await;
            sleep(SOON).await;
        };
        let _ = tokio::time::timeout(self.keeping.plan.flush_interval, awaited).await;
    }

    /// The state, unless its partition is going by now, and whether its start must be flushed first.
    async fn open(&mut self) -> Result<Option<(Arc<OpenState<S>>, bool)>> {
        let keeping = self.keeping.clone();
        let (state, position) = loop {
            let name = self.name.clone();
            let opening = async {
                let state = (keeping.hooks.open)(name).await?;
                let position = keeping.resume_from.as_ref().map(|choose| choose(&state));
                Ok((state, position))
            };
            match self.call("open", opening).await {
                Ok(opened) => break opened,
                Err(error) if error.is_permanent() => {
                    return Err(self.failure("open", &error).with_source(error.into_cause()));
                }
                Err(_) => sleep(self.back_off().unwrap_or_default()).await,
            }
        };
        // Whatever start suits the program's own topics, no retry may be passed over.
        let is_retry_topic = keeping
            .retry_topics
            .iter()
            .any(|it| it == self.name.topic());
        let position = position.map(|position| match position {
            Position::Offset(_) => position,
            _ if is_retry_topic => Position::Beginning,
            _ => position,
        });
        let state = Arc::new(OpenState::new(state, keeping.is_exclusive));
        let state = self.slot.state.get_or_init(|| state).clone();
        // After a crash such a position would be found anew, past the records that came meanwhile.
        let has_new_start =
            position.is_some_and(|it| !matches!(it, Position::Offset(_) | Position::Beginning));
        let opened = self.update(|partition| {
            (partition.ownership() == Ownership::Owned).then(|| {
                match has_new_start {
                    true => partition.state.await_flush(),
                    false => partition.state.open(),
                }
                if let Some(position) = position {
                    partition.seek(position);
                }
            })
        });
        Ok(opened.flatten().map(|()| (state, has_new_start)))
    }

    async fn flush(
        &mut self,
        state: &OpenState<S>,
        reason: FlushReason,
    ) -> Result<(), HandlerError> {
        let _alone = state.exclude_handlers().await;
        let (keeping, mut to) = (self.keeping.clone(), None);
        let (id, losses, partition) = (self.id, self.slot.losses, self.name.clone());
        // This begins only once it has its turn, and by then the partition may have been lost.
        let flushing = async {
            let begun = update(&keeping.control, id, losses, |it| {
                let in_hand = it.acks().outstanding();
                it.state.begin_flush(in_hand);
                (it.assignment(), it.finished())
            });
            let Some((assignment, finished)) = begun else {
                return Ok(());
            };
            to = finished.map(|at| (assignment, at));
            let flush = Flush {
                partition,
                reason,
                next_offset: finished.map(|it| it.offset),
            };
            (keeping.hooks.flush)(state.state.clone(), flush).await
        };
        let result = self.call("flush", flushing).await;
        self.update(|partition| {
            if result.is_err() {
                return partition.state.await_flush();
            }
            // After a seek, that offset says nothing of the records that follow.
            let to = to.filter(|(assignment, _)| *assignment == partition.assignment());
            let is_unflushed = partition.state.end_flush(to.map(|(_, at)| at));
            self.slot.is_unflushed.store(is_unflushed, Relaxed);
            if is_unflushed {
                state.dirty.notify_one();
            }
        });
        result
    }

    /// Runs the program's code, and has health show it if that fails or takes long.
    async fn call<T>(
        &mut self,
        verb: &str,
        work: impl Future<Output = Result<T, HandlerError>>,
    ) -> Result<T, HandlerError> {
        let keeping = self.keeping.clone();
        let (failures, since) = self.failures.unwrap_or((0, Instant::now()));
        let post = |cause| {
            let kind = ProblemKind::StateFailing;
            self.notice.set(Some(Finding { kind, cause, since }));
        };
        let mut working = pin!(async {
            let _turn = keeping.turns.acquire().await;
            guarded(keeping.plan.timeout, || work).await
        });
        let result =
            match tokio::time::timeout(keeping.control.timeouts.standstill, &mut working).await {
                Ok(result) => result,
                Err(_) => {
                    post(self.failure(verb, &"the call has not returned yet".into()));
                    working.await
                }
            };
        match &result {
            Ok(_) => self.notice.set(None),
            Err(error) => post(self.failure(verb, error)),
        }
        self.failures = result
            .is_err()
            .then_some((failures.saturating_add(1), since));
        result
    }

    /// The group must not wait for ever, and a program that ends must hear of work that is undone.
    fn give_up(&self, error: HandlerError, reason: FlushReason) -> Result<()> {
        let failure = self.failure("flush", &error);
        let failure = failure.advice("The records since its last flush will be handled again");
        if error.is_permanent() || reason == FlushReason::Shutdown {
            return Err(failure.with_source(error.into_cause()));
        }
        tracing::warn!(target: "steady_kafka::runner", event = "state_discarded", "{failure}");
        Ok(())
    }

    fn failure(&self, verb: &str, error: &HandlerError) -> Error {
        let name = &self.name;
        let message = format!("cannot {verb} the state of {name}: {}", error.summary());
        Error::new(ErrorKind::Handler, message).with_partition(name.topic(), name.partition())
    }

    fn back_off(&mut self) -> Option<Duration> {
        let (failures, _) = self.failures?;
        Some(self.keeping.plan.retry.delay(failures, &mut self.rng))
    }

    fn is_shutting_down(&self) -> bool {
        (self.keeping.control.shared).with(|state| state.lifecycle.shutdown_by().is_some())
    }

    fn update<T>(&self, change: impl FnOnce(&mut AssignedPartition) -> T) -> Option<T> {
        update(&self.keeping.control, self.id, self.slot.losses, change)
    }
}

/// Changes a partition, unless it has been lost more often than `losses`.
fn update<T>(
    control: &Control,
    id: PartitionId,
    losses: u32,
    change: impl FnOnce(&mut AssignedPartition) -> T,
) -> Option<T> {
    control.shared.with(|state| {
        state.buffer.wakers.wake_driver();
        let change = |it: &mut AssignedPartition| (it.state.losses() == losses).then(|| change(it));
        state.buffer.update(id, change).flatten()
    })
}

/// However the keeper ends, a revocation must not go on waiting for it.
impl<S> Drop for Keeper<S> {
    fn drop(&mut self) {
        self.update(|partition| partition.state.close());
    }
}
