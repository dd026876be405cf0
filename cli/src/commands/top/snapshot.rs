//! The monitor's figures at one moment, in the order in which they are shown.

use std::cmp::Reverse;

use steady_kafka::admin::{GroupLag, LagMonitor, LagProgress, LagState, PartitionLag};

#[derive(Default)]
pub struct Snapshot {
    pub groups: Vec<GroupLag>,
    /// Why some figures are stale or missing, if any are.
    pub problem: Option<String>,
}

impl Snapshot {
    pub fn of(monitor: &LagMonitor) -> Self {
        let mut groups = monitor.groups();
        groups.sort_by_key(|it| rank(it.progress()));
        let of_groups = groups.iter().filter_map(GroupLag::error);
        let of_partitions =
            (groups.iter().flat_map(GroupLag::partitions)).filter_map(PartitionLag::error);
        let problems = monitor.problems();
        let first = problems.iter().chain(of_groups).chain(of_partitions).next();
        Self {
            problem: first.map(ToString::to_string),
            groups,
        }
    }
}

pub fn partitions(group: &GroupLag) -> Vec<&PartitionLag> {
    let mut partitions = Vec::from_iter(group.partitions());
    partitions.sort_by_key(|it| rank(it.progress()));
    partitions
}

/// What is blocked comes first, and then the largest lag. A group without members is not put first,
/// since most clusters have many that were abandoned. What has caught up is last, below what has no lag to show.
fn rank(progress: &LagProgress) -> impl Ord + use<> {
    let blocked = Some(progress.state()).filter(|&it| it >= LagState::OpenTransaction);
    Reverse((
        blocked,
        progress.state() != LagState::CaughtUp,
        progress.lag(),
    ))
}
