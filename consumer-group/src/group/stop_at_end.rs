//! For a consumer that stops at the end: whether its whole group has got there.
//!
//! The log ends are listed once, so a busy topic has an end too. Only the group's committed offsets
//! decide, and they are asked for only once this member has finished its own partitions.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::commit::FetchedOffsets;
use crate::TopicPartition;
use crate::buffer::{AssignedPartition, FetchBuffer, Ownership};
use crate::support::Alarm;

const CHECK_INTERVAL: Duration = Duration::from_millis(200);

pub(super) type Logs = BTreeMap<TopicPartition, Range<i64>>;

pub(super) enum EndRequest {
    /// Where do the logs of the subscribed partitions begin and end?
    ListOffsets,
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
    logs: Option<Arc<Logs>>,
    is_asking: bool,
    next_check: Option<Instant>,
    is_reached: bool,
}

impl StopAtEnd {
    pub(super) fn is_reached(&self) -> bool {
        self.is_reached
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
        let request = match &self.logs {
            None => Some(EndRequest::ListOffsets),
            Some(logs) => {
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
        match (reply, &self.logs) {
            (EndReply::Logs(logs), _) => self.logs = Some(Arc::new(logs)),
            (EndReply::Offsets(offsets), Some(logs)) => {
                self.is_reached |= logs.iter().all(|(partition, log)| {
                    let committed = offsets.get(partition);
                    committed.is_ok_and(|it| it.map_or(log.start, |it| it.at.offset) >= log.end)
                });
            }
            _ => {}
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
            assert!(matches!(first, Some(EndRequest::ListOffsets)));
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
