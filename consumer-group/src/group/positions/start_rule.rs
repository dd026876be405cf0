//! The rule for a partition that has never had an offset.
//!
//! `Start::Latest` means the present end of the log only in a group that has no offsets at all. In
//! any other group it means the time of the group's last committed record. The first member to find
//! such a partition fixes that time before it delivers anything, and tells the others in its commits.

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use steady_kafka_client::{Error, ErrorKind, Result};
use tokio::time::Instant;

use super::history::GroupHistory;
use super::known_offsets::KnownOffsets;
use super::timestamps::{LOOKUP_TIMEOUT, LastRecord, LastRecords, Limits};
use crate::buffer::StartAt;
use crate::group::commit::FetchedOffsets;
use crate::{Position, Start, TopicPartition};

/// How many milliseconds a producer's clock may be ahead before its timestamps prove nothing.
const MAX_CLOCK_SKEW_MS: i64 = 10_000;

pub(super) enum StartDecision {
    At(Position),
    /// Why the partition has no start.
    Refuse(&'static str),
}

pub(in crate::group) struct StartRule {
    start: Start,
    /// Whether the brokers can find an offset by time.
    has_time_index: bool,
    /// Whether the group had no offsets when they were last read.
    is_group_new: bool,
    /// When that was, in milliseconds since the Unix epoch.
    read_at: i64,
    /// Whether this member has seen the group without offsets, and some partitions still have none.
    saw_group_new: bool,
    /// When the application added a topic, until all partitions have offsets. The member goes on
    /// committing in its other topics meanwhile, which must not move the added topic's start.
    subscribed_at: Option<i64>,
    records: LastRecords,
    /// The timestamps that are needed, until their look-up has ended.
    wanted: Option<Limits>,
    first_lookup_at: Option<Instant>,
}

impl StartRule {
    pub(in crate::group) fn new(start: Start, has_time_index: bool) -> Self {
        Self {
            start,
            has_time_index,
            is_group_new: false,
            read_at: 0,
            saw_group_new: false,
            subscribed_at: None,
            records: LastRecords::new(),
            wanted: None,
            first_lookup_at: None,
        }
    }

    pub(super) fn start(&self) -> Start {
        self.start
    }

    /// This includes [`Start::Committed`], since a user who gets its error may then choose the end.
    pub(super) fn may_start_at_a_time(&self) -> bool {
        self.start.is_latest() || self.start == Start::Committed
    }

    pub(super) fn note_added_topic(&mut self, wall_millis: i64) {
        self.subscribed_at.get_or_insert(wall_millis);
    }

    /// Notes whether the group is new.
    pub(super) fn handle_offsets(
        &mut self,
        offsets: &FetchedOffsets,
        known: &KnownOffsets,
        history: &mut GroupHistory,
        wall_millis: i64,
    ) {
        self.read_at = wall_millis;
        self.is_group_new = self.start.depends_on_group()
            && known.offsets().next().is_none()
            && offsets.uncertainty().is_none();
        if self.is_group_new {
            // A record with this very timestamp may be older than the group, so it is left out.
            let began_at = history.note_new_group(wall_millis + 1);
            if self.start.is_latest() && history.start_at().is_none() {
                history.set_start_at(Some(StartAt::Time(began_at)));
            }
            self.saw_group_new = true;
        }
        if history.unstarted().is_empty() && offsets.uncertainty().is_none() {
            self.subscribed_at = None;
        }
        self.forget_if_all_started(history);
    }

    pub(super) fn forget_if_all_started(&mut self, history: &mut GroupHistory) {
        if history.unstarted().is_empty() {
            history.set_start_at(None);
            (self.saw_group_new, self.records, self.first_lookup_at) = Default::default();
        }
    }

    /// Fixes the time to start at, and works out which timestamps are still needed.
    ///
    /// # Errors
    ///
    /// While the time is not fixed. No partition may be read then, since its commits would move it.
    pub(super) fn prepare(
        &mut self,
        partitions: &BTreeSet<TopicPartition>,
        offsets: &FetchedOffsets,
        known: &KnownOffsets,
        history: &mut GroupHistory,
        now: Instant,
    ) -> Result<()> {
        if self.is_group_new || !self.may_start_at_a_time() || history.unstarted().is_empty() {
            return Ok(());
        }
        if history.start_at().is_none() {
            if let Some(error) = offsets
                .uncertainty()
                .filter(|_| known.offsets().next().is_none())
            {
                return Err(error);
            }
            let is_overdue = now >= *self.first_lookup_at.get_or_insert(now) + LOOKUP_TIMEOUT;
            let time = self.last_committed_time(known, history, is_overdue);
            history.set_start_at(time);
        }
        let is_fixed = history.start_at().is_some();
        let committed = known
            .offsets()
            .filter(|&(_, offset)| !is_fixed && offset > 0);
        let unstarted = partitions.intersection(history.unstarted());
        let limits: Limits = (committed.map(|(at, offset)| (at, Some(offset))))
            .chain(
                unstarted
                    .filter(|_| self.start.is_latest())
                    .map(|at| (at.clone(), None)),
            )
            .filter(|(at, _)| !self.records.contains_key(at))
            .collect();
        self.wanted = (!limits.is_empty()).then_some(limits);
        is_fixed.then_some(()).ok_or_else(timestamps_unread)
    }

    /// The time of the group's last committed record, or `None` while that cannot be told yet.
    /// A partition that is left out can only make the time earlier, which skips nothing.
    fn last_committed_time(
        &self,
        known: &KnownOffsets,
        history: &GroupHistory,
        is_overdue: bool,
    ) -> Option<StartAt> {
        let (mut latest, mut is_complete) = (None, true);
        for (partition, _) in known.offsets().filter(|&(_, offset)| offset > 0) {
            match self.records.get(&partition) {
                Some(&LastRecord::At(time)) if time <= self.read_at + MAX_CLOCK_SKEW_MS => {
                    latest = latest.max(Some(time.min(self.read_at)));
                }
                Some(_) => {}
                None => is_complete = false,
            }
        }
        // The time at which the group began suffices alone only if it has never committed a record.
        if latest.is_some() || known.offsets().all(|(_, offset)| offset == 0) {
            latest = latest.max(history.began_at());
        }
        match latest.map(|time| time.min(self.subscribed_at.unwrap_or(time))) {
            Some(time) => (is_complete || is_overdue).then_some(StartAt::Time(time)),
            None => is_complete.then_some(StartAt::Unknown),
        }
    }

    /// Fails while the timestamp that it needs has not been read.
    pub(super) fn decide(
        &mut self,
        partition: &TopicPartition,
        history: &GroupHistory,
    ) -> Result<StartDecision> {
        if history.is_added(partition) {
            return Ok(StartDecision::At(Position::Beginning));
        }
        let Some(position) = self.start.position() else {
            return Ok(StartDecision::Refuse("it never had one, or it expired"));
        };
        if !self.start.is_latest() || self.is_group_new {
            return Ok(StartDecision::At(position));
        }
        Ok(match (self.records.remove(partition), history.start_at()) {
            (None, _) => return Err(timestamps_unread()),
            (Some(LastRecord::Absent), _) => StartDecision::At(Position::Beginning),
            // In a new group, an old record with a timestamp in the future must not count.
            (Some(LastRecord::At(last)), Some(StartAt::Time(time)))
                if self.has_time_index && (last >= time || !self.saw_group_new) =>
            {
                let time = Duration::from_millis(time.try_into().unwrap_or(0));
                StartDecision::At(Position::Time(UNIX_EPOCH + time))
            }
            // The group's other offsets are those of members that began together with this one.
            _ if self.saw_group_new => StartDecision::At(position),
            _ => StartDecision::Refuse(
                "it has offsets for other partitions, and no timestamp tells which records of this \
                 one were written since",
            ),
        })
    }

    pub(super) fn wanted_timestamps(&self) -> Option<&Limits> {
        self.wanted.as_ref()
    }

    pub(super) fn handle_last_records(&mut self, found: LastRecords) {
        self.records.extend(found);
        self.wanted = None;
    }
}

fn timestamps_unread() -> Error {
    let message = "a partition has no offset, and the timestamps that tell where it starts cannot \
                   be read. Check the leaders of the group's partitions";
    Error::new(ErrorKind::Timeout, message)
}
