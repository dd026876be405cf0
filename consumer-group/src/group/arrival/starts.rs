//! The rule for a partition that has never had an offset.
//!
//! "The end" is the end of now only in a group that has no offsets at all. In any other group it
//! is the time of the group's last committed record. The first member to find such a partition
//! fixes that time before it delivers anything, and tells the others in its commits.

use std::collections::BTreeSet;
use std::task::{Context, Poll};
use std::time::{Duration, UNIX_EPOCH};

use steady_kafka_client::internal::Cluster;
use steady_kafka_client::{Error, ErrorKind, Result};
use tokio::time::Instant;

use super::history::History;
use super::memory::Memory;
use super::timestamps::{LastRecord, LastRecords, Limits, PATIENCE, last_records};
use crate::group::commit::{Offsets, StartAt};
use crate::support::Pending;
use crate::{Position, Start, TopicPartition};

/// How many milliseconds a producer's clock may be ahead before its timestamps prove nothing.
const CLOCK_SKEW: i64 = 10_000;

pub(super) enum Verdict {
    Begin(Position),
    /// Why the partition has no start.
    Refuse(&'static str),
    /// Its timestamps have yet to be read.
    Wait,
}

pub(super) struct Starts {
    start: Start,
    cluster: Cluster,
    pub(super) history: History,
    /// Whether the group had no offsets at the last look.
    is_group_new: bool,
    /// Whether this member has seen it so, and some partitions have had no offset since.
    saw_group_new: bool,
    /// Whether the brokers can find an offset by time.
    has_time_index: bool,
    records: LastRecords,
    reading: Pending<LastRecords>,
    reading_since: Option<Instant>,
}

impl Starts {
    pub(super) fn new(
        start: Start,
        cluster: Cluster,
        history: History,
        has_time_index: bool,
    ) -> Self {
        Self {
            start,
            cluster,
            history,
            is_group_new: false,
            saw_group_new: false,
            has_time_index,
            records: LastRecords::new(),
            reading: Pending::default(),
            reading_since: None,
        }
    }

    /// Notes whether the group is new.
    pub(super) fn learn(&mut self, offsets: &Offsets, memory: &Memory) {
        self.is_group_new = self.start.depends_on_group()
            && memory.offsets().next().is_none()
            && offsets.doubt().is_none();
        if self.is_group_new {
            // A record of this very millisecond is as likely to be history.
            let now = self.cluster.environment().now_millis() + 1;
            let began_at = *self.history.began_at.get_or_insert(now);
            if self.start.is_latest() {
                self.history.start_at.get_or_insert(StartAt::Time(began_at));
            }
            self.saw_group_new = true;
        }
        self.forget_if_all_started();
    }

    pub(super) fn forget_if_all_started(&mut self) {
        if self.history.unstarted.is_empty() {
            (self.history.start_at, self.saw_group_new) = (None, false);
            (self.records, self.reading_since) = Default::default();
        }
    }

    /// Fixes the time to start at, and begins to read the timestamps that are still needed.
    ///
    /// # Errors
    ///
    /// While the time is not fixed. No partition may be read, as its commits would move that time.
    pub(super) fn prepare(
        &mut self,
        arriving: &BTreeSet<TopicPartition>,
        offsets: &Offsets,
        memory: &Memory,
        now: Instant,
    ) -> Result<()> {
        // One who must choose a start after an error may yet choose the end.
        let may_need_time = self.start.is_latest() || self.start == Start::Committed;
        if self.is_group_new || !may_need_time || self.history.unstarted.is_empty() {
            return Ok(());
        }
        if self.history.start_at.is_none() {
            if let Some(error) = offsets
                .doubt()
                .filter(|_| memory.offsets().next().is_none())
            {
                return Err(error);
            }
            let is_overdue = now >= *self.reading_since.get_or_insert(now) + PATIENCE;
            self.history.start_at = self.last_committed_time(memory, is_overdue);
        }
        let is_fixed = self.history.start_at.is_some();
        let committed = memory
            .offsets()
            .filter(|&(_, offset)| !is_fixed && offset > 0);
        let unstarted = arriving.intersection(&self.history.unstarted);
        let limits: Limits = (committed.map(|(at, offset)| (at, Some(offset))))
            .chain(
                unstarted
                    .filter(|_| self.start.is_latest())
                    .map(|at| (at, None)),
            )
            .filter(|(at, _)| !self.records.contains_key(at))
            .map(|(at, limit)| (at.clone(), limit))
            .collect();
        if !limits.is_empty() {
            (self.reading).start(last_records(self.cluster.clone(), limits));
        }
        is_fixed.then_some(()).ok_or_else(unread)
    }

    /// The time of the group's last committed record, or `None` while that cannot be told yet.
    /// A partition that is left out can only make the time earlier, which skips nothing.
    fn last_committed_time(&self, memory: &Memory, is_overdue: bool) -> Option<StartAt> {
        let now = self.cluster.environment().now_millis();
        let (mut latest, mut is_complete) = (None, true);
        for (partition, _) in memory.offsets().filter(|&(_, offset)| offset > 0) {
            match self.records.get(partition) {
                Some(&LastRecord::Stamped(time)) if time <= now + CLOCK_SKEW => {
                    latest = latest.max(Some(time.min(now)));
                }
                Some(_) => {}
                None => is_complete = false,
            }
        }
        // When the group began is enough by itself only if it has never committed a record.
        if latest.is_some() || memory.offsets().all(|(_, offset)| offset == 0) {
            latest = latest.max(self.history.began_at);
        }
        match latest {
            Some(time) => (is_complete || is_overdue).then_some(StartAt::Time(time)),
            None => is_complete.then_some(StartAt::Unknown),
        }
    }

    pub(super) fn decide(&mut self, partition: &TopicPartition) -> Verdict {
        if self.history.is_added(partition) {
            return Verdict::Begin(Position::Beginning);
        }
        let Some(position) = self.start.position() else {
            return Verdict::Refuse("it never had one, or it expired");
        };
        if !self.start.is_latest() || self.is_group_new {
            return Verdict::Begin(position);
        }
        match (self.records.remove(partition), self.history.start_at) {
            (None, _) => Verdict::Wait,
            (Some(LastRecord::Absent), _) => Verdict::Begin(Position::Beginning),
            // In a new group, a record of the past that is stamped in the future must not count.
            (Some(LastRecord::Stamped(last)), Some(StartAt::Time(time)))
                if self.has_time_index && (last >= time || !self.saw_group_new) =>
            {
                let time = Duration::from_millis(time.try_into().unwrap_or(0));
                Verdict::Begin(Position::Time(UNIX_EPOCH + time))
            }
            // The group's other offsets are those of members that began together with this one.
            _ if self.saw_group_new => Verdict::Begin(position),
            _ => Verdict::Refuse(
                "it has offsets for other partitions, and no timestamp tells which records of this \
                 one were written since",
            ),
        }
    }

    pub(super) fn is_reading(&self) -> bool {
        !self.reading.is_idle()
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.reading
            .poll(cx)
            .map(|found| self.records.extend(found))
    }
}

pub(super) fn unread() -> Error {
    let message = "a partition has no offset, and the timestamps that tell where it starts cannot \
                   be read. Check the leaders of the group's partitions";
    Error::new(ErrorKind::Timeout, message)
}
