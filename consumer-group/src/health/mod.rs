//! Telling whether a consumer works, and if not, why.

mod handler_time;
mod metrics;
mod notices;
mod report;
mod snapshot;
mod watch;
mod watchdog;

pub(crate) use handler_time::{CallSampler, CallTimer, HandlerTimes};
pub use metrics::ConsumerMetrics;
pub(crate) use metrics::metrics_source;
pub(crate) use notices::{Notice, Notices};
pub(crate) use report::{Report, RunningTime, Timeouts};
pub(crate) use snapshot::Published;
pub use snapshot::{Health, PartitionHealth, PartitionState};
pub(crate) use watch::stuck_record;
pub(crate) use watchdog::Watchdog;
