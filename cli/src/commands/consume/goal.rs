//! Where `consume` ends by itself, and so what it means if a signal comes first.

use crate::exit::Result;
use crate::signal::Stop;

/// `-c` and `-e`. With neither, the command is endless.
#[derive(Clone, Copy)]
pub struct Goal {
    pub count: Option<u64>,
    pub at_end: bool,
    /// The records that were taken before a wait for open transactions.
    pub earlier: u64,
}

/// How taking records has ended, if it has not failed.
#[derive(Clone, Copy)]
pub enum Ending {
    /// At the end of every partition, after this many records.
    AtEnd(u64),
    /// No more records are wanted: the count is reached, stdout is closed, or a signal has come.
    Enough,
}

impl Goal {
    /// The most records to take.
    pub fn limit(self) -> u64 {
        self.count.map_or(u64::MAX, |count| count - self.earlier)
    }

    pub fn is_endless(self) -> bool {
        self.count.is_none() && !self.at_end
    }

    /// The result of a command that a signal has stopped after `done` records.
    pub fn stopped_after(self, done: u64, stop: &Stop) -> Result {
        let done = self.earlier + done;
        let how_far = match self.count {
            Some(count) if done >= count => return Ok(()),
            Some(count) => format!("after {done} of {count} records"),
            None if self.at_end => format!("before the end, after {done} records"),
            None => return Ok(()),
        };
        Err(stop.cut_short(how_far))
    }
}
