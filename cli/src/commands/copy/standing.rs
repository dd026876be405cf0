//! How far a copy to another cluster is behind its source, which no group's lag shows.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use steady_kafka::{Control, PartitionHealth};
use tokio::time::{Instant, sleep};

use crate::stderr::{self, Progress};

const LOOK: Duration = Duration::from_millis(250);
const BETWEEN_NOTES: Duration = Duration::from_secs(30);

/// Keeps the lag beside the counter. A copy that `is_endless` also notes when it has first caught
/// up, and from time to time how it stands if that has changed.
pub async fn show(
    control: &Control,
    copied: &Cell<u64>,
    progress: &Progress,
    is_endless: bool,
) -> Infallible {
    let (mut noted, mut noted_at, mut has_caught_up) = (None, Instant::now(), false);
    loop {
        sleep(LOOK).await;
        let (copied, lag) = (copied.get(), lag(control, copied.get()));
        progress.set_lag(lag);
        let is_first = lag == Some(0) && !std::mem::replace(&mut has_caught_up, true);
        let is_due = is_first || noted_at.elapsed() >= BETWEEN_NOTES;
        if is_endless && is_due && noted != Some((copied, lag)) {
            (noted, noted_at) = (Some((copied, lag)), Instant::now());
            stderr::note(match lag {
                Some(0) => format!("{copied} records copied, caught up"),
                Some(lag) => format!("{copied} records copied, lag {lag}"),
                None => format!("{copied} records copied, lag unknown"),
            });
        }
    }
}

/// The offsets that have not been read, and the records that have been read and not committed.
fn lag(control: &Control, copied: u64) -> Option<u64> {
    let health = control.health();
    let lags = health.partitions().iter().map(PartitionHealth::lag);
    let unread = lags.reduce(|sum, lag| Some(sum? + lag?))??;
    let lag = unread + (control.metrics().records_acknowledged()).saturating_sub(copied);
    // A source that does not answer may have grown.
    (lag > 0 || health.is_healthy()).then_some(lag)
}
