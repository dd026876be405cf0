//! The runner's own task. It starts workers, takes their ends, and keeps the time.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use steady_kafka_client::Result;
use steady_kafka_client::internal::{inherit_gate, lock};
use tokio::task::{JoinSet, coop};
use tokio::time::{Instant, Sleep};

use super::call::{Handle, Handler, abrupt};
use super::engine::{Engine, WorkerEnd};
use super::worker::Workplace;
use crate::Control;

/// How long handlers that are cut off get to be dropped. Only one that blocks its thread needs more.
const DROP_TIME: Duration = Duration::from_millis(250);

type Workers = JoinSet<WorkerEnd>;

/// Returns once the runner holds nothing more, or can wait no longer. The consumer is yet to be closed.
pub(super) async fn run<S: Send + Sync + 'static, H: Handle<S>>(
    engine: Engine<S>,
    handler: Handler<H>,
    control: &Control,
) -> Result<()> {
    let engine = Mutex::new(Some(engine));
    let place = Arc::new(Workplace { engine, handler });
    let closer = Closer(&place.engine);
    let driver = Driver {
        place: place.clone(),
        workers: Workers::new(),
        timer: Box::pin(tokio::time::sleep(Duration::ZERO)),
    };
    // The caller is often `main`, which is on no worker thread, and so would wake one for each record.
    let mut driver = JoinSet::from_iter([inherit_gate(driver.run(control.clone()))]);
    let ended = driver.join_next().await.transpose();
    let mut workers = (ended.map_err(|error| abrupt("the runner's", &error))?).unwrap_or_default();
    let engine = closer.take();
    if let Some(handlers @ 1..) = engine.as_ref().map(|it| it.dispatcher.unfinished()) {
        tracing::warn!(
            target: "steady_kafka::runner",
            event = "handlers_cut_off",
            handlers,
            "{handlers} handlers were still running at the end, and have been stopped. \
             Their records are not acknowledged",
        );
    }
    let _ = tokio::time::timeout(DROP_TIME, workers.shutdown()).await;
    engine.map_or(Ok(()), |engine| engine.result())
}

/// Takes the engine away from the workers, at the latest when it is dropped.
struct Closer<'a, S>(&'a Mutex<Option<Engine<S>>>);

impl<S> Closer<'_, S> {
    fn take(&self) -> Option<Engine<S>> {
        lock(self.0).take()
    }
}

impl<S> Drop for Closer<'_, S> {
    fn drop(&mut self) {
        self.take();
    }
}

struct Driver<S, H> {
    place: Arc<Workplace<S, H>>,
    workers: Workers,
    timer: Pin<Box<Sleep>>,
}

impl<S: Send + Sync + 'static, H: Handle<S>> Driver<S, H> {
    /// Returns the workers that are left, which it has aborted.
    async fn run(mut self, control: Control) -> Workers {
        let (place, mut changed) = (self.place.clone(), pin!(control.shared.changed()));
        let drive = |cx: &mut Context<'_>| {
            while changed.as_mut().poll(cx).is_ready() {
                changed.set(control.shared.changed());
            }
            let mut engine = lock(&place.engine);
            (engine.as_mut()).map_or(Poll::Ready(()), |engine| self.poll(engine, cx))
        };
        poll_fn(drive).await;
        self.workers.abort_all();
        self.workers
    }

    /// Ready when the runner is over.
    fn poll(&mut self, engine: &mut Engine<S>, cx: &mut Context<'_>) -> Poll<()> {
        engine.set_driver(cx.waker());
        let mut first_end = None;
        loop {
            while let Some(ended) = first_end.take().or_else(|| self.workers.try_join_next()) {
                match ended {
                    Ok(end) => engine.handle_end(end),
                    Err(error) => {
                        engine.stop(abrupt("a handler's", &error));
                        return Poll::Ready(());
                    }
                }
            }
            while let Some((call, streak)) = engine.first_call(self.workers.len()) {
                // Boxed, because spawning moves a future several times.
                let work = Box::pin(self.place.clone().work(call, streak));
                self.workers.spawn(inherit_gate(work));
            }
            if engine.is_over() {
                return Poll::Ready(());
            }
            let is_due = |at| poll_unconstrained(cx, |cx| self.poll_timer(at, cx)).is_ready();
            if engine.poll_timeout().is_some_and(is_due) {
                let is_out_of_time = engine.handle_timeout(Instant::now());
                if is_out_of_time {
                    return Poll::Ready(());
                }
            } else if let Poll::Ready(Some(ended)) = self.workers.poll_join_next(cx) {
                first_end = Some(ended);
            } else {
                ready!(poll_unconstrained(cx, |cx| engine.poll_other_tasks(cx)));
            }
        }
    }

    fn poll_timer(&mut self, at: Instant, cx: &mut Context<'_>) -> Poll<()> {
        if at != self.timer.deadline() {
            self.timer.as_mut().reset(at);
        }
        self.timer.as_mut().poll(cx)
    }
}

/// Polls outside tokio's budget for the task. Receiving can spend all of that at every turn, which
/// would put off retries and the ends of other tasks for as long as there is a backlog.
fn poll_unconstrained(
    cx: &mut Context<'_>,
    poll: impl FnMut(&mut Context<'_>) -> Poll<()>,
) -> Poll<()> {
    pin!(coop::unconstrained(poll_fn(poll))).poll(cx)
}
