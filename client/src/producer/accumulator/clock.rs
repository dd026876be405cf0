//! The time to stamp on a record.
//!
//! Reading the wall clock costs as much as copying a small record. So in a flood, a reading serves
//! a few more records, unless the system's coarse clock shows that the caller has been away. Only
//! the first records after a flood can thus be stamped early, and by less than one tick of that clock.

use std::cell::Cell;

use crate::environment::Environment;

/// This many records in one millisecond are a flood.
const FLOOD: u32 = 256;
const REUSES: u32 = 31;

#[derive(Clone, Copy)]
struct Clock {
    millis: i64,
    /// How many readings in a row have given `millis`.
    readings: u32,
    tick: Option<i64>,
    reuses_left: u32,
}

/// Milliseconds since the Unix epoch. Each thread has a clock of its own, which needs no lock.
#[inline(always)]
pub(super) fn now(environment: &Environment) -> i64 {
    thread_local!(static CLOCK: Cell<Clock> = const { Cell::new(Clock::UNREAD) });
    let mut clock = CLOCK.get();
    let millis = clock.read(|| environment.tick(), || environment.now_millis());
    CLOCK.set(clock);
    millis
}

impl Clock {
    const UNREAD: Self = Self {
        millis: 0,
        readings: 0,
        tick: None,
        reuses_left: 0,
    };

    #[inline(always)]
    fn read(&mut self, tick: impl Fn() -> Option<i64>, exact: impl Fn() -> i64) -> i64 {
        if self.reuses_left > 0 && tick() == self.tick {
            self.reuses_left -= 1;
            return self.millis;
        }
        // Read first, so that it is no later than the time that it vouches for.
        self.tick = (self.readings >= FLOOD).then(tick).flatten();
        let millis = exact();
        if std::mem::replace(&mut self.millis, millis) != millis {
            (self.readings, self.tick) = (0, None);
        }
        self.readings = self.readings.saturating_add(1);
        self.reuses_left = self.tick.map_or(0, |_| REUSES);
        millis
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_record_is_stamped_exactly_unless_there_is_a_flood_and_a_coarse_clock() {
        for (per_milli, tick) in [(i64::from(FLOOD), Some(0)), (10_000, None)] {
            let mut clock = Clock::UNREAD;
            for millis in (0..100_000).map(|n| n / per_milli) {
                assert_eq!(clock.read(|| tick, || millis), millis);
            }
        }
    }

    #[test]
    fn a_flood_shares_readings_until_the_coarse_clock_ticks() {
        let (mut clock, readings) = (Clock::UNREAD, Cell::new(0));
        for _ in 0..10_000 {
            let exact = || {
                readings.update(|count| count + 1);
                7
            };
            clock.read(|| Some(0), exact);
        }
        assert!(readings.get() < 600, "{readings:?}");
        assert_eq!(clock.read(|| Some(0), || 8), 7);
        assert_eq!(clock.read(|| Some(1), || 60_000), 60_000);
    }
}
