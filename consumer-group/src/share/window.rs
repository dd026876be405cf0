//! Whether the application wants records, and how many to acquire at once.
//!
//! No other member can have a record that this one has acquired. So the window is only as large as
//! the number of records that the application has shown it takes in [`SUPPLY`].

use std::time::Duration;

use tokio::time::Instant;

/// How long one fetch's records should last.
const SUPPLY: Duration = Duration::from_millis(250);
/// The factor by which the window may exceed the number of records last taken.
const GROWTH: usize = 4;

/// The size is always between 1 and the maximum.
#[derive(Debug)]
pub(super) struct AcquireWindow {
    size: usize,
    max: usize,
    /// When the application took the first of the acquired records, and how many it has taken.
    run: Option<(Instant, usize)>,
    waiting_since: Option<Instant>,
}

impl AcquireWindow {
    pub fn new(max: usize) -> Self {
        Self {
            size: 1,
            max,
            run: None,
            waiting_since: None,
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Since when the application has been waiting for a new record.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.waiting_since
    }

    pub fn took_one(&mut self, now: Instant) {
        self.run.get_or_insert((now, 0)).1 += 1;
        self.end_wait();
    }

    /// A new record is at hand, though its batch may have to be decoded first.
    pub fn end_wait(&mut self) {
        self.waiting_since = None;
    }

    /// The application asked for a new record, and there was none.
    pub fn found_none(&mut self, now: Instant) {
        self.waiting_since.get_or_insert(now);
        if let Some((began, taken)) = self.run.take() {
            let per_supply = taken as f64 * SUPPLY.div_duration_f64(now - began);
            let proven = self.size.max(taken * GROWTH);
            self.size = (per_supply as usize).min(proven).clamp(1, self.max);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_grows_in_steps_and_shrinks_at_once() {
        let (mut window, now) = (AcquireWindow::new(50), Instant::now());
        let mut drain = |time| {
            (0..window.size()).for_each(|_| window.took_one(now));
            window.found_none(now + time);
            window.size()
        };
        let quick = SUPPLY / 100;
        assert_eq!(
            [quick, quick, quick, SUPPLY * 100].map(&mut drain),
            [4, 16, 50, 1]
        );
    }
}
