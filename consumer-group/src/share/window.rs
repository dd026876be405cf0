//! How many records to acquire at once.
//!
//! What one member has acquired no other can have, so it asks for only as many as it has shown
//! that it takes in a moment.

use std::time::Duration;

use tokio::time::Instant;

/// How long one fetch's records should last.
const SUPPLY: Duration = Duration::from_millis(250);
const GROWTH: usize = 4;

#[derive(Debug)]
pub(super) struct Window {
    size: usize,
    most: usize,
    /// When the application began on the present supply, and how many it has taken.
    run: Option<(Instant, usize)>,
}

impl Window {
    pub fn new(most: usize) -> Self {
        Self {
            size: 1,
            most,
            run: None,
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn took_one(&mut self, now: Instant) {
        self.run.get_or_insert((now, 0)).1 += 1;
    }

    /// The application came for a record and found none.
    pub fn ran_dry(&mut self, now: Instant) {
        if let Some((began, taken)) = self.run.take() {
            let lasts = taken as f64 * SUPPLY.div_duration_f64(now - began);
            let proven = self.size.max(taken * GROWTH);
            self.size = (lasts as usize).min(proven).clamp(1, self.most);
        }
    }
}
