//! The one background task of a consumer or reader.
//!
//! It runs every state machine in turn, sleeps until a reply, a command or an alarm, and repeats.
//! Of the application's code only a custom assignor's quick methods run here, so a slow handler delays
//! neither heartbeats nor commits.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use steady_kafka_client::Result;
use steady_kafka_client::internal::{Cluster, Meter, MetricsReporter, Task, View, lock};
use tokio::time::Instant;

use crate::buffer::decoder::BatchDecoder;
use crate::buffer::{Receiver, Shared};
use crate::control::Control;
use crate::fetch::{FetchPolicy, Fetcher};
use crate::health::{
    HandlerTimes, Notices, Published, Report, RunningTime, Timeouts, Watchdog, metrics_source,
};
use crate::position::OffsetStore;
use crate::settings::ConsumerSettings;
use crate::support::Alarm;

/// How often progress and health are looked at. The end waits as long for brokers to hear that
/// their fetch sessions are closed.
const TICK: Duration = Duration::from_millis(250);

/// Who decides which partitions are read: a group, or a reader's own list.
pub(crate) trait Assignment: Send + 'static {
    /// The group's name, and where its offsets are kept.
    fn group(&self) -> Option<(&str, OffsetStore)>;

    fn handle_view(&mut self, view: &Arc<View>, shared: &Shared, now: Instant);

    /// Does what is due a few times a second, and adds what is wrong to `report`.
    fn tick(&mut self, shared: &Shared, report: &mut Report<'_>);

    /// Starts whatever is due. Returns how the consumer ended, once it has. `was_paused` says that
    /// the process did not run for a while since the last step.
    fn step(&mut self, shared: &Shared, was_paused: bool, alarm: &mut Alarm) -> Option<Result<()>>;

    /// Applies the replies that have come. Ready if there were any.
    fn poll(&mut self, cx: &mut Context<'_>, shared: &Shared) -> Poll<()>;
}

struct Driver<A> {
    control: Control,
    assignment: A,
    fetcher: Fetcher,
    watchdog: Watchdog,
    running: RunningTime,
    meter: Meter,
    reporter: MetricsReporter,
    fetch_max_wait: Duration,
    /// When the application was last given the stall error, while the stall lasts.
    stall_raised_at: Option<Instant>,
}

/// Starts the task. It ends by a shutdown, or by an error that every handle then returns.
pub(crate) fn spawn(
    cluster: &Cluster,
    settings: &ConsumerSettings,
    policy: FetchPolicy,
    assignment: impl Assignment,
) -> (Control, Receiver) {
    let (group, store) = assignment.group().unzip();
    let owner = group.map_or("reader".into(), |group| format!("group {group}"));
    let meter = Meter::new(vec![
        ("client_id", cluster.settings().client.client_id.clone()),
        ("group", group.unwrap_or_default().into()),
    ]);
    let (shared, now) = (Shared::new(settings), Instant::now());
    let reporter = MetricsReporter::start(cluster, metrics_source(group, settings, &shared));
    let control = Control {
        shared: shared.clone(),
        published: Arc::new(Mutex::new(Published::new(owner, now))),
        notices: Notices::default(),
        handler_times: HandlerTimes::default(),
        cluster: cluster.clone(),
        timeouts: Timeouts::new(settings),
        store,
    };
    let driver = Driver {
        control: control.clone(),
        assignment,
        fetcher: Fetcher::new(shared.clone(), cluster.clone(), settings, policy),
        watchdog: Watchdog::default(),
        running: RunningTime::new(now),
        meter,
        reporter,
        fetch_max_wait: settings.fetch_max_wait,
        stall_raised_at: None,
    };
    let (on_end, on_death) = (control.clone(), control.clone());
    let work = async move { finish(&on_end, driver.run().await) };
    // Detached, so that a consumer that is dropped still commits and leaves its group.
    Task::spawn("consumer", work, move |error| finish(&on_death, Err(error))).detach();
    let may_use_threads = cluster.environment().is_real();
    let decoder = BatchDecoder::new(settings.inflated_max_bytes, may_use_threads);
    (control, Receiver::new(shared, decoder))
}

fn finish(control: &Control, result: Result<()>) {
    // A runtime that shuts down after the consumer was dropped is nobody's problem.
    let is_unexpected = (control.shared).with(|state| state.lifecycle.shutdown_by().is_none());
    let cause = result.clone().err().filter(|_| is_unexpected);
    lock(&control.published).finish(cause, Instant::now());
    control.shared.with(|state| state.finish(result));
}

impl<A: Assignment> Driver<A> {
    async fn run(mut self) -> Result<()> {
        let result = self.drive().await;
        self.publish_metrics();
        if let Some(deadline) = (self.control.shared).with(|state| state.lifecycle.shutdown_by()) {
            self.reporter.close(deadline).await;
        }
        result
    }

    async fn drive(&mut self) -> Result<()> {
        let (shared, mut views) = (self.control.shared.clone(), self.control.cluster.watch());
        let (mut view, mut next_tick) = (Some(views.take()), Instant::now());
        let mut timer = pin!(tokio::time::sleep(TICK));
        loop {
            let mut alarm = Alarm::new(Instant::now());
            let was_paused = self.running.observe(alarm.now);
            if let Some(view) = view
                .take()
                .or_else(|| views.has_changed().then(|| views.take()))
            {
                self.handle_view(view, alarm.now)?;
            }
            if alarm.now >= next_tick {
                self.tick(alarm.now);
                // Counted from its end, so that a long tick over many partitions leaves time for work.
                next_tick = Instant::now() + TICK;
            }
            if let Some(result) = self.assignment.step(&shared, was_paused, &mut alarm) {
                if let Some(by) = shared.with(|state| state.lifecycle.shutdown_by()) {
                    let by = by.min(alarm.now + TICK);
                    let _ = tokio::time::timeout_at(by, self.fetcher.close()).await;
                }
                return result;
            }
            let next_retry = shared.with(|state| state.buffer.handle_timeout(alarm.now));
            alarm.reached(next_retry);
            self.fetcher.step(&mut alarm);

            let wake_at = alarm.next().map_or(next_tick, |at| at.min(next_tick));
            if wake_at != timer.deadline() {
                timer.as_mut().reset(wake_at);
            }
            tokio::select! {
                biased;
                () = poll_fn(|cx| self.poll(cx, &shared)) => {}
                () = shared.work_for_driver() => {}
                next = views.next() => view = Some(next),
                () = &mut timer => {}
            }
        }
    }

    fn handle_view(&mut self, view: Arc<View>, now: Instant) -> Result<()> {
        if let Some(failure) = view.failure.as_ref().filter(|failure| failure.is_fatal()) {
            return Err(failure.clone());
        }
        self.assignment
            .handle_view(&view, &self.control.shared, now);
        self.fetcher.handle_view(view);
        Ok(())
    }

    fn poll(&mut self, cx: &mut Context<'_>, shared: &Shared) -> Poll<()> {
        match (self.assignment.poll(cx, shared), self.fetcher.poll(cx)) {
            (Poll::Pending, Poll::Pending) => Poll::Pending,
            _ => Poll::Ready(()),
        }
    }

    fn tick(&mut self, now: Instant) {
        let (shared, timeouts) = (&self.control.shared, self.control.timeouts);
        let mut report = Report::new(timeouts, &self.running, now);
        self.assignment.tick(shared, &mut report);
        let silence = timeouts.silence + self.fetch_max_wait;
        self.fetcher
            .tick(|since| report.has_lasted(since, silence), now);
        self.watchdog
            .inspect(&mut report, shared, &mut self.fetcher);
        shared.with(|state| {
            self.control.notices.report(&state.buffer, &mut report);
            state.buffer.tick();
            // The error is withdrawn if the stall ends unseen, and repeated for as long as it lasts.
            let stall = report.stall(state.buffer.counts().settlements);
            let is_due = (self.stall_raised_at).is_none_or(|at| now >= at + timeouts.stall);
            if stall.is_none() || is_due {
                self.stall_raised_at = stall.is_some().then_some(now);
                state.set_stall(stall);
            }
        });
        lock(&self.control.published).update(report);
        self.publish_metrics();
    }

    fn publish_metrics(&mut self) {
        (self.meter).publish(|readings| self.control.metrics().read(readings));
    }
}
