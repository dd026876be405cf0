//! For a consumer that stops at the end: whether its whole group has got there.
//!
//! The high watermarks of a topic are listed once, when the member starts or subscribes to it, so a
//! busy topic has an end too. Only the group's committed offsets decide, and they are asked for only
//! once this member has finished its own partitions.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::commit::FetchedOffsets;
use super::subscription::Topics;
use crate::TopicPartition;
use crate::buffer::{Approach, AssignedPartition, FetchBuffer, Ownership};
use crate::position::OffsetAndEpoch;
use crate::support::Alarm;

const CHECK_INTERVAL: Duration = Duration::from_millis(200);

pub(super) type Logs = BTreeMap<TopicPartition, Range<i64>>;

pub(super) enum EndRequest {
    /// Where do the logs of the subscribed partitions begin and end, apart from these topics' logs?
    ListOffsets(Arc<Logs>),
    /// What has the group committed in these partitions?
    FetchOffsets(Arc<Logs>),
}

pub(super) enum EndReply {
    Logs(Logs),
    Offsets(FetchedOffsets),
    Failed,
}

#[derive(Default)]
pub(super) struct StopAtEnd {
    logs: Arc<Logs>,
    /// Whether `logs` has every topic.
    is_listed: bool,
    is_asking: bool,
    next_check: Option<Instant>,
    is_reached: bool,
}

impl StopAtEnd {
    pub(super) fn is_reached(&self) -> bool {
        self.is_reached
    }

    pub(super) fn logs(&self) -> Arc<Logs> {
        self.logs.clone()
    }

    /// The application has changed the subscription. No request is in flight any more.
    pub(super) fn handle_subscription(&mut self, topics: &Topics) {
        let mut logs = std::mem::take(&mut self.logs);
        Arc::make_mut(&mut logs).retain(|partition, _| topics.contains(partition.topic()));
        *self = Self {
            logs,
            ..Self::default()
        };
    }

    pub(super) fn approach(&self, buffer: &FetchBuffer) -> Approach {
        let is_short = |reached: fn(&AssignedPartition) -> Option<OffsetAndEpoch>| {
            let partitions = buffer.partitions();
            partitions.active().chain(partitions.all()).any(|it| {
                let end = self.logs.get(it.name()).map(|log| log.end);
                it.ownership() == Ownership::Owned && reached(it).map(|at| at.offset) < end
            })
        };
        if is_short(AssignedPartition::undelivered) {
            Approach::Unhurried
        } else if is_short(AssignedPartition::finished) {
            Approach::Delivered
        } else if is_short(AssignedPartition::committable) {
            Approach::Finished
        } else {
            Approach::Unhurried
        }
    }

    pub(super) fn poll_request(
        &mut self,
        buffer: &FetchBuffer,
        alarm: &mut Alarm,
    ) -> Option<EndRequest> {
        if self.is_asking || !alarm.reached(self.next_check) {
            return None;
        }
        self.next_check = Some(alarm.now + CHECK_INTERVAL);
        alarm.reached(self.next_check);
        let logs = &self.logs;
        let request = match self.is_listed {
            false => Some(EndRequest::ListOffsets(logs.clone())),
            true => {
                let is_done = |partition: &AssignedPartition| {
                    let end = logs.get(partition.name()).map(|log| log.end);
                    partition.ownership() == Ownership::Lost
                        || partition.finished().map(|at| at.offset) >= end
                };
                // While there is work, an active partition settles this without a look at the rest.
                let partitions = buffer.partitions();
                (partitions.active().chain(partitions.all()).all(is_done))
                    .then(|| EndRequest::FetchOffsets(logs.clone()))
            }
        };
        self.is_asking = request.is_some();
        request
    }

    pub(super) fn handle_reply(&mut self, reply: EndReply) {
        self.is_asking = false;
        match reply {
            EndReply::Logs(logs) => {
                Arc::make_mut(&mut self.logs).extend(logs);
                self.is_listed = true;
            }
            EndReply::Offsets(offsets) => {
                self.is_reached |= self.logs.iter().all(|(partition, log)| {
                    let committed = offsets.get(partition);
                    committed.is_ok_and(|it| it.map_or(log.start, |it| it.at.offset) >= log.end)
                });
            }
            EndReply::Failed => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::group::tests::{SECOND, add_idle, at, finish, with_state};

    #[test]
    fn the_end_is_reached_when_the_group_has_committed_every_log_that_has_records() {
        with_state(|state| {
            let (mut stop, start) = (StopAtEnd::default(), Instant::now());
            let after = |seconds| Alarm::new(start + seconds * SECOND);
            let own = add_idle(state, 0, 3);
            let first = stop.poll_request(&state.buffer, &mut after(0));
            assert!(matches!(first, Some(EndRequest::ListOffsets(_))));
            assert!(stop.poll_request(&state.buffer, &mut after(1)).is_none());
            stop.handle_reply(EndReply::Logs(
                [(at(0), 0..5), (at(1), 0..7), (at(2), 4..4)].into(),
            ));
            assert!(stop.poll_request(&state.buffer, &mut after(2)).is_none());

            finish(state, own, 5);
            for (seconds, others, is_reached) in
                [(3, None, false), (4, Some(6), false), (5, Some(7), true)]
            {
                let request = stop.poll_request(&state.buffer, &mut after(seconds));
                assert!(matches!(request, Some(EndRequest::FetchOffsets(_))));
                stop.handle_reply(EndReply::Offsets(FetchedOffsets::of(&[
                    Some(5),
                    others,
                    None,
                ])));
                assert_eq!(stop.is_reached(), is_reached);
            }
        });
    }
}
