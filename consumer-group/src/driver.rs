//! The one background task of a consumer or reader.
//!
//! It runs every state machine in turn, sleeps until a reply, a command or an alarm, and repeats.
//! No code of the caller's runs here, so a slow handler delays neither heartbeats nor commits.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use steady_kafka_client::internal::{
    Cluster, Finding, Latest, Meter, ProblemBoard, Task, View, lock,
};
use steady_kafka_client::{ProblemKind, Result};
use tokio::time::Instant;

use crate::Control;
use crate::buffer::{Inbox, Shared};
use crate::fetch::{Fetcher, Policy};
use crate::group::Group;
use crate::health::{Published, Report, Timeouts, Watchdog, read_metrics};
use crate::reader::assignment::ManualAssignment;
use crate::settings::ConsumerSettings;
use crate::support::Alarm;

/// How often progress and health are looked at.
const TICK: Duration = Duration::from_millis(250);

/// How long the end may wait for brokers to hear that their fetch sessions are over.
const FAREWELL: Duration = Duration::from_millis(250);

/// Who decides which partitions are read.
pub(crate) enum Role {
    Reader(Box<ManualAssignment>),
    Member(Box<Group>),
}

struct Driver {
    shared: Arc<Shared>,
    published: Arc<Mutex<Published>>,
    views: Latest<Arc<View>>,
    role: Role,
    fetcher: Fetcher,
    watchdog: Watchdog,
    patience: Timeouts,
    meter: Meter,
    next_tick: Instant,
    /// When the caller was last given the stall error, while the stall lasts.
    stall_raised_at: Option<Instant>,
}

/// Starts the task. It ends by a shutdown, or by an error that every handle then returns.
pub(crate) fn spawn(
    cluster: &Cluster,
    settings: &ConsumerSettings,
    policy: Policy,
    role: Role,
    group: Option<&str>,
) -> Control {
    let name = group.map_or("reader".into(), |group| format!("group {group}"));
    let meter = Meter::new(vec![
        ("client_id", cluster.settings().client.client_id.clone()),
        ("group", group.unwrap_or_default().into()),
    ]);
    let (shared, patience, now) = (
        Shared::new(Inbox::new(settings)),
        Timeouts::new(settings),
        Instant::now(),
    );
    let published = Arc::new(Mutex::new(Published {
        board: ProblemBoard::new(name),
        at: now,
        has_ended: false,
    }));
    let commits = matches!(&role, Role::Member(group) if group.commits());
    let control = Control {
        shared,
        published,
        cluster: cluster.clone(),
        patience,
        commits,
    };
    let views = cluster.watch();
    let driver = Driver {
        shared: control.shared.clone(),
        published: control.published.clone(),
        views,
        role,
        fetcher: Fetcher::new(cluster.clone(), settings, policy),
        watchdog: Watchdog::new(patience),
        patience,
        meter,
        next_tick: now,
        stall_raised_at: None,
    };
    let (on_end, on_death) = (control.clone(), control.clone());
    let work = async move { finish(&on_end, driver.run().await) };
    // Detached, so that a consumer that is dropped still commits and leaves its group.
    Task::spawn("consumer", work, move |error| finish(&on_death, Err(error))).detach();
    control
}

fn finish(control: &Control, result: Result<()>) {
    let now = Instant::now();
    // A runtime that shuts down after the consumer was dropped is nobody's problem.
    let is_unexpected = control.shared.with(|inbox| inbox.shutdown_by().is_none());
    let cause = result.clone().err().filter(|_| is_unexpected);
    let mut published = lock(&control.published);
    published.has_ended = true;
    published.board.update(
        cause.map(|cause| Finding {
            kind: ProblemKind::Stopped,
            cause,
            since: now,
        }),
        now,
    );
    drop(published);
    control.shared.with(|inbox| inbox.finish(result));
}

impl Driver {
    async fn run(mut self) -> Result<()> {
        let result = self.drive().await;
        self.publish();
        result
    }

    fn publish(&mut self) {
        let Self { meter, shared, .. } = self;
        meter.publish(|readings| shared.with(|inbox| read_metrics(inbox, readings)));
    }

    async fn drive(&mut self) -> Result<()> {
        let (shared, mut views) = (self.shared.clone(), self.views.clone());
        let mut timer = pin!(tokio::time::sleep(TICK));
        loop {
            if self.views.has_changed() {
                self.handle_view()?;
            }
            let mut alarm = Alarm::new(Instant::now());
            if alarm.now >= self.next_tick {
                self.tick(alarm.now);
                self.publish();
            }
            if let Some(result) = shared.with(|inbox| self.step(inbox, &mut alarm)) {
                if let Some(by) = shared.with(|inbox| inbox.shutdown_by()) {
                    let by = by.min(alarm.now + FAREWELL);
                    let _ = tokio::time::timeout_at(by, self.fetcher.close()).await;
                }
                return result;
            }
            let wake_at = alarm
                .next()
                .map_or(self.next_tick, |at| at.min(self.next_tick));
            if wake_at != timer.deadline() {
                timer.as_mut().reset(wake_at);
            }
            tokio::select! {
                biased;
                () = poll_fn(|cx| self.poll(cx)) => {}
                () = shared.wake_driver.notified() => {}
                _ = views.next() => {}
                () = &mut timer => {}
            }
        }
    }

    fn handle_view(&mut self) -> Result<()> {
        let view = self.views.take();
        if let Some(failure) = view.failure.as_ref().filter(|failure| failure.is_fatal()) {
            return Err(failure.clone());
        }
        match &mut self.role {
            Role::Reader(roster) => self.shared.with(|inbox| roster.handle_view(&view, inbox)),
            Role::Member(group) => group.handle_view(view.clone(), Instant::now()),
        }
        self.shared
            .with(|inbox| self.fetcher.handle_view(view, inbox));
        Ok(())
    }

    fn step(&mut self, inbox: &mut Inbox, alarm: &mut Alarm) -> Option<Result<()>> {
        let end = match &mut self.role {
            Role::Reader(roster) => roster.step(inbox),
            Role::Member(group) => group.step(inbox, alarm),
        };
        self.fetcher.step(inbox, alarm);
        if let Some(next_retry) = inbox.handle_retry_timeouts(alarm.now) {
            alarm.reached(next_retry);
        }
        end
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let group = match &mut self.role {
            Role::Reader(_) => Poll::Pending,
            Role::Member(group) => group.poll(cx, &self.shared),
        };
        match (group, self.fetcher.poll(cx, &self.shared)) {
            (Poll::Pending, Poll::Pending) => Poll::Pending,
            _ => Poll::Ready(()),
        }
    }

    fn tick(&mut self, now: Instant) {
        self.next_tick = now + TICK;
        let mut report = Report::default();
        self.shared.clone().with(|inbox| {
            match &mut self.role {
                Role::Reader(roster) => roster.tick(&mut report, &self.patience, inbox, now),
                Role::Member(group) => {
                    group.tick(inbox, now);
                    group.inspect(&mut report, &self.patience, inbox, now);
                }
            }
            self.watchdog
                .inspect(&mut report, inbox, &mut self.fetcher, now);
            inbox.rotate();
            // The error is withdrawn if the stall ends unseen, and repeated for as long as it lasts.
            let stall = report.stall(self.patience.stall, inbox.counters.settlements, now);
            if stall.is_none()
                || self
                    .stall_raised_at
                    .is_none_or(|at| now >= at + self.patience.stall)
            {
                self.stall_raised_at = stall.is_some().then_some(now);
                inbox.set_stall(stall);
            }
        });
        let mut published = lock(&self.published);
        published.at = now;
        published.board.update(report.findings, now);
    }
}
