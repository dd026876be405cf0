//! The program's state for each partition.
//!
//! Each partition that the consumer owns has a task that keeps its state. The fetch buffer delivers
//! no record before the state is open, and commits none before the state is flushed.

mod flush;
mod keeper;
mod keepers;

use std::sync::Arc;
use std::task::{Context, Poll};

use steady_kafka_client::{BoxFuture, Result, TopicPartition};
use tokio::sync::{Notify, RwLock, RwLockWriteGuard, Semaphore};

pub use self::flush::{Flush, FlushReason};
use self::keeper::Keeping;
use self::keepers::Keepers;
use super::{HandlerError, Order, Plan};
use crate::buffer::AssignmentId;
use crate::{Control, Position};

type Hook<T> = BoxFuture<'static, Result<T, HandlerError>>;
pub(super) type ResumeFrom<S> = Box<dyn Fn(&S) -> Position + Send + Sync>;

/// The program's functions for its state.
pub(super) struct StateHooks<S> {
    pub(super) open: Box<dyn Fn(TopicPartition) -> Hook<S> + Send + Sync>,
    pub(super) flush: Box<dyn Fn(Arc<S>, Flush) -> Hook<()> + Send + Sync>,
}

pub(super) enum StateSource<S> {
    /// The program keeps no state, and every handler gets this.
    None(S),
    Kept(StateHooks<S>),
}

/// A partition's state, as its handlers and its keeper share it.
pub(super) struct OpenState<S> {
    state: Arc<S>,
    /// A handler holds this until its records are acknowledged, so that a flush sees a state and
    /// an offset that agree.
    in_use: Option<Arc<RwLock<()>>>,
    dirty: Notify,
}

impl<S> OpenState<S> {
    fn new(state: S, is_exclusive: bool) -> Self {
        Self {
            state: Arc::new(state),
            in_use: is_exclusive.then(Arc::default),
            dirty: Notify::new(),
        }
    }

    pub(super) fn get(&self) -> &S {
        &self.state
    }

    pub(super) fn in_use(&self) -> Option<&Arc<RwLock<()>>> {
        self.in_use.as_ref()
    }

    async fn exclude_handlers(&self) -> Option<RwLockWriteGuard<'_, ()>> {
        Some(self.in_use.as_ref()?.write().await)
    }
}

/// The states of all partitions. Without state, every step does nothing.
pub(super) enum States<S> {
    None(Arc<OpenState<S>>),
    Kept(Keepers<S>),
}

impl<S: Send + Sync + 'static> States<S> {
    pub(super) fn new(
        source: StateSource<S>,
        resume_from: Option<ResumeFrom<S>>,
        plan: Plan,
        retry_topics: Vec<String>,
        control: &Control,
    ) -> Self {
        match source {
            StateSource::None(unit) => Self::None(Arc::new(OpenState::new(unit, false))),
            StateSource::Kept(hooks) => Self::Kept(Keepers::new(Keeping {
                hooks,
                resume_from,
                // In another order, a flush that waited for one slow key would hold up all the others.
                is_exclusive: plan.order == Order::Partition,
                turns: Semaphore::new(plan.concurrency.min(Semaphore::MAX_PERMITS)),
                plan,
                retry_topics,
                control: control.clone(),
            })),
        }
    }

    /// Whether any state has yet to be flushed for the last time.
    pub(super) fn is_busy(&self) -> bool {
        matches!(self, Self::Kept(keepers) if keepers.is_busy())
    }

    /// Fails if the shutdown has ended with records that no flush has covered.
    pub(super) fn check_flushed(&self) -> Result<()> {
        match self {
            Self::None(_) => Ok(()),
            Self::Kept(keepers) => keepers.check_flushed(),
        }
    }

    /// Whether no partition is yet to be moved by its state.
    pub(super) fn have_chosen_positions(&self) -> bool {
        !matches!(self, Self::Kept(keepers) if !keepers.have_chosen_positions())
    }

    pub(super) fn handle_change(&mut self) {
        if let Self::Kept(keepers) = self {
            keepers.handle_change();
        }
    }

    #[inline(always)]
    pub(super) fn release_settled(&mut self) {
        if let Self::Kept(keepers) = self {
            keepers.release_settled();
        }
    }

    /// The state for a record that has just been delivered, unless its partition is lost by now.
    #[inline(always)]
    pub(super) fn admit(&self, assignment: AssignmentId) -> Option<Arc<OpenState<S>>> {
        match self {
            Self::None(unit) => Some(unit.clone()),
            Self::Kept(keepers) => keepers.admit(assignment),
        }
    }

    /// The result of the next keeper that ends.
    pub(super) fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        match self {
            Self::None(_) => Poll::Pending,
            Self::Kept(keepers) => keepers.poll_end(cx),
        }
    }
}
