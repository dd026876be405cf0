//! Where `consume` ends by itself, and so what it means if a signal comes first.

use crate::exit::Result;
use crate::signal::Stop;

/// `-c` and `-e`. With neither, the command is endless.
#[derive(Clone, Copy)]
pub struct Goal {
    pub count: Option<u64>,
    pub at_end: bool,
}

impl Goal {
    /// The most records to take.
    pub fn limit(self) -> u64 {
        self.count.unwrap_or(u64::MAX)
    }

    pub fn is_endless(self) -> bool {
        self.count.is_none() && !self.at_end
    }

    /// The result of a command that a signal has stopped after `done` records.
    pub fn stopped_after(self, done: u64, stop: &Stop) -> Result {
        let how_far = match self.count {
            Some(count) if done >= count => return Ok(()),
            Some(count) => format!("after {done} of {count} records"),
            None if self.at_end => format!("before the end, after {done} records"),
            None => return Ok(()),
        };
        Err(stop.cut_short(how_far))
    }
}
