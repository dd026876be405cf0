//! Counts of the faults that struck and of each outcome, which show what a run has put to the test.

use std::collections::BTreeMap;
use std::fmt;

use crate::history::{Answer, Entry, Event};
use crate::service::{Fault, ServiceEvent};
use crate::share::{LOCK_DURATION, ShareEvent};

/// Counts by heading and name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally(BTreeMap<(&'static str, String), u64>);

impl Tally {
    /// The counts of a history.
    pub fn of(history: &[Entry]) -> Self {
        let (mut tally, mut frequent) = (Self::default(), BTreeMap::new());
        for entry in history {
            let key = match &entry.event {
                Event::Sending { .. } => ("records", "sent"),
                Event::Settled(_, Answer::Stored(..)) => ("records", "stored"),
                Event::Settled(_, Answer::NotStored) => ("records", "not_stored"),
                Event::Settled(_, Answer::Unknown) => ("records", "unknown"),
                Event::Withdrawn(_) => ("records", "withdrawn"),
                Event::Delivered { .. } => ("records", "delivered"),
                Event::Finished(..) => ("records", "acknowledged"),
                Event::Copying(..) => ("records", "piped"),
                Event::Committing(_) => ("transactions", "commit_called"),
                Event::Decided {
                    committed: true, ..
                } => ("transactions", "committed"),
                Event::Decided { .. } => ("transactions", "aborted"),
                Event::Service(event) => match event {
                    ServiceEvent::Called(call) if call.records.len() > 1 => ("services", "batches"),
                    ServiceEvent::Called(_) => ("services", "single_calls"),
                    ServiceEvent::Failed(Fault::Outage, _) => ("services", "calls_in_an_outage"),
                    ServiceEvent::Opened(..) => ("services", "states"),
                    ServiceEvent::Flushed {
                        is_stored: true, ..
                    } => ("services", "external_flushes"),
                    ServiceEvent::Flushed { .. } => ("services", "flushes"),
                    ServiceEvent::Planned(plan) => {
                        tally.add("features", plan.features(), 1);
                        tally.add("services", "undisturbed_seeds", plan.is_undisturbed.into());
                        ("services", "seeds")
                    }
                    _ => continue,
                },
                Event::Share(event) => match *event {
                    ShareEvent::Planned(plan) => {
                        tally.add("share", "undisturbed_seeds", plan.is_undisturbed.into());
                        tally.add("share", "seeds_without_renewal", (!plan.may_renew).into());
                        ("share", "seeds")
                    }
                    ShareEvent::Delivered { is_last: true, .. } => ("share", "last_deliveries"),
                    ShareEvent::Delivered {
                        delivery_count: 1, ..
                    } => ("share", "first_deliveries"),
                    ShareEvent::Delivered { .. } => ("share", "redeliveries"),
                    ShareEvent::Settling(_, action, held_for) => {
                        if held_for > LOCK_DURATION {
                            tally.add("share", "held_beyond_lock_duration", 1);
                        }
                        ("share", action.name())
                    }
                    ShareEvent::Confirmed(ref places) => {
                        tally.add("share", "confirmed", places.len() as u64);
                        continue;
                    }
                },
                Event::Fault(kind, _) => ("faults", *kind),
                Event::Reported(report) => ("problems", report.kind.as_str()),
                Event::Truncated(lost) => {
                    tally.add("records", "truncated", lost.len() as u64);
                    ("faults", "truncate")
                }
                Event::Failed { kind, is_fatal, .. } => {
                    let heading = if *is_fatal { "fatal errors" } else { "errors" };
                    tally.add(heading, format!("{kind:?}"), 1);
                    continue;
                }
                _ => continue,
            };
            *frequent.entry(key).or_insert(0) += 1;
        }
        for ((heading, name), count) in frequent {
            tally.add(heading, name, count);
        }
        tally
    }

    /// Raises one count.
    pub fn add(&mut self, heading: &'static str, name: impl Into<String>, count: u64) {
        *self.0.entry((heading, name.into())).or_default() += count;
    }

    /// Adds all the counts of another.
    pub fn merge(&mut self, other: Self) {
        for ((heading, name), count) in other.0 {
            self.add(heading, name, count);
        }
    }

    /// One count.
    pub fn get(&self, heading: &'static str, name: &str) -> u64 {
        let count = self.0.get(&(heading, name.to_owned()));
        count.copied().unwrap_or(0)
    }
}

/// A line for each heading.
impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut last = None;
        for ((heading, name), count) in &self.0 {
            match last.replace(heading) {
                None => write!(f, "{heading}: ")?,
                Some(last) if last != heading => write!(f, "\n{heading}: ")?,
                Some(_) => f.write_str(", ")?,
            }
            write!(f, "{name} {count}")?;
        }
        Ok(())
    }
}
