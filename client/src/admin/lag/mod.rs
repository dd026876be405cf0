//! How far groups are behind, and why. The doctor, `steady top` and `steady groups describe` all
//! show the figures of one [`LagMonitor`].
//!
//! `monitor` decides when to ask, and `jobs` asks, through `requests` and `probe`. `model`, `group`,
//! `partition` and `meter` turn the answers into `figures`. Those do no I/O, and take the time as an argument.

mod figures;
mod group;
mod jobs;
mod meter;
mod model;
mod monitor;
mod partition;
mod probe;
mod requests;

use std::time::Duration;

pub use figures::{GroupLag, LagProgress, LagState, OpenTransaction, PartitionLag};
pub use monitor::LagMonitor;

use super::Admin;
use crate::error::Result;

/// How soon a single look asks again after an error.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

impl Admin {
    /// Every partition in which a group of any kind has an offset or an owner, sorted. This is one
    /// look that reads no record. A [`LagMonitor`] adds ages, rates and causes.
    ///
    /// # Errors
    ///
    /// With the code `GROUP_ID_NOT_FOUND` if there is no such group. Also see [`Admin`].
    pub async fn group_lag(&self, group: &str) -> Result<Vec<PartitionLag>> {
        let monitor = LagMonitor::new(self).group(group).read_records(false);
        let mut monitor = monitor.interval(RETRY_INTERVAL).on_shared_connections();
        monitor.look().await;
        let mut partitions = monitor.lag_of(group)?.partitions;
        partitions.retain(|it| it.offset.is_some() || !it.owners.is_empty());
        Ok(partitions)
    }
}
