//! `steady groups describe`: the figures of `top` for one group, once or again and again.

use std::time::Duration;

use serde_json::json;
use steady_kafka::admin::{GroupLag, LagMonitor, MemberInfo};
use tokio::time::{Instant, timeout};

use super::Common;
use super::listing::Listing;
use crate::exit::Result;
use crate::lag::{self, StuckAfter};
use crate::stderr;
use crate::stdout::{Flushed, Stdout};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
/// The time between looks while a group is measured once.
const MEASURE_INTERVAL: Duration = Duration::from_secs(1);
/// How soon `--watch` notices that figures have become stale.
const GLANCE: Duration = Duration::from_millis(250);
/// How long `--watch` waits for a silent leader before it shows what it has.
const FIRST_LOOK: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// The group
    group: String,

    /// Show it again and again, until interrupted
    #[arg(short, long)]
    pub watch: bool,

    /// How often --watch shows it
    #[arg(
        long,
        value_name = "DURATION",
        default_value = "2s",
        requires = "watch"
    )]
    #[arg(value_parser = crate::lag::interval)]
    interval: Duration,

    #[command(flatten)]
    stuck_after: StuckAfter,

    #[command(flatten)]
    common: Common,
}

impl Args {
    pub async fn run(self) -> Result {
        let monitor = LagMonitor::new(&self.common.admin().await?).group(&self.group);
        let monitor = monitor.stuck_after(self.stuck_after.time());
        if self.watch {
            return self.watch(monitor).await;
        }
        let mut monitor = monitor.interval(MEASURE_INTERVAL);
        monitor.look().await;
        if !monitor.lag_of(&self.group)?.members().is_empty() {
            self.stuck_after.announce();
            monitor.measure().await;
        }
        let rows = self.listing(&monitor, &monitor.lag_of(&self.group)?);
        rows.print(self.common.json).await
    }

    /// Only the first look can end the command with an error. Watching goes on through an outage.
    async fn watch(&self, monitor: LagMonitor) -> Result {
        let interval = self.interval;
        let (mut monitor, mut stdout) = (monitor.interval(interval), Stdout::new());
        if timeout(FIRST_LOOK, monitor.look()).await.is_err()
            && monitor.lag_of(&self.group).is_err()
        {
            monitor.look().await;
        }
        monitor.lag_of(&self.group)?;
        let (mut due, mut was_stale) = (Instant::now(), false);
        loop {
            let group = monitor.lag_of(&self.group);
            let is_stale = !group
                .as_ref()
                .is_ok_and(|it| it.progress().stale_for().is_none());
            if Instant::now() >= due || is_stale != was_stale {
                (due, was_stale) = (Instant::now() + interval, is_stale);
                let rows = group.map(|group| self.listing(&monitor, &group));
                let text =
                    |form: fn(&Listing) -> String| rows.as_ref().map(form).unwrap_or_default();
                stdout.buffer = match (self.common.json, Stdout::is_terminal()) {
                    (true, _) => text(Listing::as_json),
                    (false, true) => format!("{CLEAR_SCREEN}{}", text(Listing::as_table)),
                    (false, false) => text(Listing::as_table) + "\n",
                }
                .into();
                if stdout.flush().await? == Flushed::PipeClosed {
                    return Ok(());
                }
                if let Err(failure) = rows.map_err(Into::into).and_then(Listing::verdict) {
                    stderr::say(format!("warning: {failure}"));
                }
            }
            monitor.watch_for(GLANCE.min(due - Instant::now())).await;
        }
    }

    fn listing(&self, monitor: &LagMonitor, group: &GroupLag) -> Listing {
        let mut rows = Listing::new(match self.common.json {
            true => {
                "topic partition offset end lag owners state rate_in rate_out oldest_unread_seconds \
                 catch_up_seconds hosts client_ids stalled_seconds stale_seconds transaction"
            }
            false => {
                "topic partition offset end lag owners state in/s out/s age eta hosts client_ids"
            }
        });
        let partitions = group.partitions().iter();
        for it in partitions.filter(|it| it.offset().is_some() || !it.owners().is_empty()) {
            let (at, progress) = (it.partition(), it.progress());
            let mut cells = vec![json!(at.topic()), json!(at.partition())];
            cells.extend([it.offset(), it.end(), it.lag()].map(|it| json!(it)));
            cells.extend([json!(it.owners()), json!(lag::state(progress))]);
            let owners = [MemberInfo::host, MemberInfo::client_id];
            let owners = owners.map(|fact| group.owners(it).map(fact).collect());
            if self.common.json {
                let rounded =
                    |number: Option<f64>| json!(number.map(|it| (it * 1000.0).round() / 1000.0));
                let seconds = |time: Option<Duration>| rounded(time.map(|it| it.as_secs_f64()));
                cells.extend([progress.rate_in(), progress.rate_out()].map(rounded));
                cells.extend([progress.oldest_unread(), progress.time_to_catch_up()].map(seconds));
                cells.extend(owners);
                cells.extend([it.stalled_for(), progress.stale_for()].map(seconds));
                cells.push(json!(it.transaction().map(|open| json!({
                    "offset": open.offset(),
                    "producer_id": open.producer_id(),
                    "transactional_id": open.transactional_id(),
                }))));
            } else {
                cells.extend(lag::figures(progress).map(Into::into));
                cells.extend(owners);
            }
            rows.push(cells);
            it.error()
                .into_iter()
                .for_each(|error| rows.fail(error.clone()));
        }
        group
            .error()
            .into_iter()
            .for_each(|error| rows.fail(error.clone()));
        let mut ends = group.partitions().iter().map(|it| it.end());
        if group.progress().stale_for().is_some() || ends.any(|end| end.is_none()) {
            monitor
                .problems()
                .into_iter()
                .for_each(|error| rows.fail(error));
        }
        rows
    }
}
