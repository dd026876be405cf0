//! Which records of a sealed batch have a deadline, and which have passed it.
//!
//! A record is overdue once it has been given its result at its deadline. It stays among the batch's
//! bytes until the batch is rebuilt, and no later result of the batch is its own.

use std::ops::Range;

use tokio::time::Instant;

/// A deadline, and the index of its record in the batch's result.
pub(super) type Deadline = (Instant, u32);

/// Records whose indices follow each other, and how many records of the batch come before them.
pub(super) type Run = (Range<u32>, u32);

/// Only a batch in which some record had a deadline has this.
pub(super) struct Deadlines {
    /// Every record of the batch, in order.
    members: Vec<Member>,
    /// The earliest is last.
    ahead: Vec<Deadline>,
    overdue: usize,
}

#[derive(Clone, Copy)]
struct Member {
    index: u32,
    is_overdue: bool,
}

impl Deadlines {
    pub(super) fn new(count: u32, mut ahead: Vec<Deadline>) -> Self {
        ahead.sort_unstable_by(|a, b| b.cmp(a));
        let is_overdue = false;
        let members = (0..count).map(|index| Member { index, is_overdue });
        Self {
            members: members.collect(),
            ahead,
            overdue: 0,
        }
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.ahead.last().map(|(at, _)| *at)
    }

    pub(super) fn overdue(&self) -> usize {
        self.overdue
    }

    /// One past the index of the last record.
    pub(super) fn end(&self) -> u32 {
        self.members.last().map_or(0, |last| last.index + 1)
    }

    /// Marks the records whose deadlines have passed as overdue, and returns them.
    pub(super) fn pass(&mut self, now: Instant) -> Vec<Run> {
        let mut passed = Vec::new();
        while let Some((_, index)) = self.ahead.pop_if(|(at, _)| *at <= now) {
            let position = self.members.partition_point(|it| it.index < index);
            self.members[position].is_overdue = true;
            passed.push((position, index));
        }
        self.overdue += passed.len();
        passed.sort_unstable();
        runs(passed)
    }

    /// The records that still wait for the batch's result.
    pub(super) fn waiting(&self) -> Vec<Run> {
        let members = self.members.iter().enumerate();
        runs(members.filter_map(|(position, it)| (!it.is_overdue).then_some((position, it.index))))
    }

    pub(super) fn is_overdue(&self, position: usize) -> bool {
        self.members[position].is_overdue
    }

    /// For a batch that has been rebuilt without its overdue records.
    pub(super) fn remove_overdue(&mut self) {
        self.members.retain(|member| !member.is_overdue);
        self.overdue = 0;
    }

    /// Keeps the first `count` records, and returns the rest.
    pub(super) fn split_off(&mut self, count: usize) -> Self {
        let members = self.members.split_off(count);
        let end = self.end();
        let ahead = self.ahead.extract_if(.., |(_, index)| *index >= end);
        let overdue = members.iter().filter(|it| it.is_overdue).count();
        self.overdue -= overdue;
        Self {
            members,
            ahead: ahead.collect(),
            overdue,
        }
    }
}

/// Joins the records, given in order by position and index, whose indices follow each other.
fn runs(records: impl IntoIterator<Item = (usize, u32)>) -> Vec<Run> {
    let mut runs = Vec::<Run>::new();
    for (position, index) in records {
        match runs.last_mut() {
            Some((run, _)) if run.end == index => run.end += 1,
            _ => runs.push((index..index + 1, position as u32)),
        }
    }
    runs
}
