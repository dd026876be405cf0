//! Lets a test stop all tasks of one program while the runtime goes on, as SIGSTOP stops a process.
//!
//! Every task that the client spawns goes through [`inherit`], so it runs only while the task
//! that spawned it may run. Outside tests no task has a gate.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::future::Either;

/// Is asked before each poll of a task. If it answers `Pending`, it must wake the task later.
pub type Gate = Arc<dyn Fn(&Context<'_>) -> Poll<()> + Send + Sync>;

tokio::task_local! {
    static GATE: Gate;
}

/// Polls `work`, and the tasks that the client spawns from it, only while `gate` is open.
pub fn behind_gate<F: Future>(gate: Gate, work: F) -> Pin<Box<impl Future<Output = F::Output>>> {
    let (inherited, mut work) = (gate.clone(), Box::pin(work));
    let gated = poll_fn(move |cx| {
        ready!(gate(cx));
        work.as_mut().poll(cx)
    });
    Box::pin(GATE.scope(inherited, gated))
}

/// Puts `work` behind the gate of the current task, if it has one.
pub(crate) fn inherit<F: Future>(work: F) -> impl Future<Output = F::Output> {
    match GATE.try_with(Gate::clone) {
        Ok(gate) => Either::Left(behind_gate(gate, work)),
        Err(_) => Either::Right(work),
    }
}
