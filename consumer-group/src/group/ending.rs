//! For a consumer that stops at the end: whether the whole group has got there.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use steady_kafka_client::Isolation;
use steady_kafka_client::internal::{Cluster, Connection, View};
use tokio::time::Instant;

use super::Subscription;
use crate::TopicPartition;
use crate::buffer::{ConsumerState, Ownership};
use crate::fetch::log_ranges;
use crate::fetch::warn_if_hiding;
use crate::group::commit::fetch_offsets;
use crate::support::Alarm;
use crate::support::Pending;

const INTERVAL: Duration = Duration::from_millis(200);

type Logs = BTreeMap<TopicPartition, Range<i64>>;

enum Learnt {
    Logs(Logs),
    Reached,
    Nothing,
}

pub(super) struct Ending {
    group: Arc<str>,
    cluster: Cluster,
    isolation: Isolation,
    /// The logs as they were at the start, so that a busy topic has an end too.
    logs: Option<Arc<Logs>>,
    asking: Pending<Learnt>,
    not_before: Option<Instant>,
    pub(super) is_reached: bool,
}

impl Ending {
    pub(super) fn new(group: Arc<str>, cluster: Cluster, isolation: Isolation) -> Self {
        Self {
            group,
            cluster,
            isolation,
            logs: None,
            asking: Pending::default(),
            not_before: None,
            is_reached: false,
        }
    }

    /// Returns whether this member has finished its own part, which is then worth a commit.
    pub(super) fn step(
        &mut self,
        coordinator: &Connection,
        subscription: &Subscription,
        view: &View,
        state: &ConsumerState,
        alarm: &mut Alarm,
    ) -> bool {
        if !self.asking.is_idle() || !alarm.reached(self.not_before) {
            return false;
        }
        self.not_before = Some(alarm.now + INTERVAL);
        alarm.reached(self.not_before);
        let Some(logs) = self.logs.clone() else {
            let (cluster, isolation) = (self.cluster.clone(), self.isolation);
            let (partitions, is_complete) = (
                subscription.partitions(view),
                subscription.missing.is_empty(),
            );
            self.asking.start(async move {
                // Asked first, so that records which arrive meanwhile do not look hidden.
                let whole =
                    log_ranges(&cluster, partitions.iter(), Isolation::ReadUncommitted).await;
                let logs = log_ranges(&cluster, whole.keys(), isolation).await;
                if is_complete && logs.len() == partitions.len() {
                    for ((partition, log), whole) in logs.iter().zip(whole.values()) {
                        warn_if_hiding(partition, log.end, whole.end);
                    }
                    Learnt::Logs(logs)
                } else {
                    Learnt::Nothing
                }
            });
            return false;
        };
        let is_done = state
            .buffer
            .partitions()
            .all()
            .filter(|assigned| assigned.ownership() != Ownership::Lost)
            .all(|assigned| {
                let end = logs.get(&assigned.name()).map(|log| log.end);
                assigned.finished().map(|mark| mark.offset) >= end
            });
        if is_done {
            let (coordinator, group) = (coordinator.clone(), self.group.clone());
            self.asking.start(async move {
                let partitions = logs.keys().cloned().collect();
                let Ok(offsets) = fetch_offsets(&coordinator, &group, &partitions).await else {
                    return Learnt::Nothing;
                };
                let is_read = |(partition, log): (&TopicPartition, &Range<i64>)| {
                    offsets
                        .get(partition)
                        .is_ok_and(|c| c.map_or(log.start, |c| c.mark.offset) >= log.end)
                };
                if logs.iter().all(is_read) {
                    Learnt::Reached
                } else {
                    Learnt::Nothing
                }
            });
        }
        is_done
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.asking.poll(cx).map(|learnt| match learnt {
            Learnt::Logs(logs) => self.logs = Some(Arc::new(logs)),
            Learnt::Reached => self.is_reached = true,
            Learnt::Nothing => {}
        })
    }
}
